# For compare.py: prints the seconds, the growth of resident memory in MB, and the coefficients of cv.glmnet.
# Arguments: a folder with X and y, the numbers of rows and columns, and the family.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
shape <- as.integer(arguments[2:3])
if (file.exists("X.mtx")) {
  X <- as(readMM("X.mtx"), "CsparseMatrix")
} else {
  X <- readBin("X.bin", "double", prod(shape))
  dim(X) <- shape
}
y <- readBin("y.bin", "double", shape[1])

resident <- function(field) as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE))) * 1024 / 1e6
fit <- function(X, y) cv.glmnet(X, y, family = arguments[4], nfolds = 5, lambda.min.ratio = 0.01)

set.seed(0)
invisible(fit(X[1:100, 1:10] + matrix(rnorm(1000), 100), y[1:100])) # the first call loads code
before <- resident("VmRSS")
seconds <- system.time(model <- fit(X, y))[["elapsed"]]
cat(seconds, resident("VmHWM") - before, as.numeric(coef(model, s = "lambda.min"))[-1], sep = "\n")
