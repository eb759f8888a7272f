# Reads the tables that against_r.py wrote to a folder, and writes R's answers beside them.
suppressMessages({library(survival); library(MASS); library(susieR)})
setwd(commandArgs(trailingOnly = TRUE)[1])
save_as <- function(name, values) write.csv(data.frame(name = names(values), value = values), paste0(name, ".out"), row.names = FALSE)

patients <- read.csv("rotterdam.csv")
cox <- coxph(Surv(time, event) ~ ., patients)
save_as("zph", cox.zph(cox)$table[, "p"])
curve <- summary(survfit(cox, patients[1, ], conf.type = "log-log"), times = 3650)
save_as("curve", c(survival = curve$surv, lower = curve$lower, upper = curve$upper))
save_as("quartile", c(time = unname(quantile(survfit(cox, patients[1, ]), 0.25)$quantile)))

gammopathy <- read.csv("mgus2.csv")
save_as("incidence", c(incidence = summary(survfit(Surv(time, factor(event)) ~ 1, gammopathy), times = 360)$pstate[2]))

survey <- read.csv("wvs.csv")
logits <- summary(polr(factor(y) ~ ., survey, Hess = TRUE))$coefficients[seq_len(ncol(survey) - 1), ]
save_as("polr", logits[, 1])
save_as("polr_errors", logits[, 2])

if (file.exists("region.csv")) {
  region <- as.matrix(read.csv("region.csv"))
  save_as("susie", susie(region[, -1], region[, 1])$pip)
}
