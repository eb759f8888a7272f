"""Error, time and peak memory beside the peers. Rewrites the table in docs/benchmarks.md. Needs Linux.

Name some parts to print only those, and leave the docs alone.
"""

import contextlib
import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import abess
import cvxpy as cp
import numpy as np
import pandas as pd
from measuring import machine, markdown_table, parser_of_parts, publish, resident, timed
from scipy import io, sparse
from sklearn.decomposition import SparsePCA
from sklearn.linear_model import LassoCV, RidgeCV
from sklearn.model_selection import GridSearchCV
from tensorly.regression import CPRegressor

from steinindex import (
    FirstOrderStein,
    IndexClassifier,
    IndexRegressor,
    RobustSparsePCA,
    SecondOrderStein,
    infer,
    solve_fantope,
)
from steinindex.datasets import LINKS, make_index_model, make_spiked, subspace_sine

LIMIT = 25  # seconds for one method on one problem
HEADER = ["Job", "Method", "Error", "Seconds", "Time / first method's", "Peak MB"]


def in_child(call):
    """The result, the time and the growth of resident memory, which also counts what compiled peers allocate."""

    def measure():
        warnings.simplefilter("ignore")
        before = resident("VmRSS")
        sender.send((*timed(call, repeats=5), resident("VmHWM") - before))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=measure)
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(LIMIT) else None
    finally:
        child.kill()
        child.join()


def in_process(*arguments):
    """The output, the time and the whole resident memory of a new process."""
    with tempfile.TemporaryFile("w+") as output:
        start, peak = time.perf_counter(), 0.0
        with subprocess.Popen(list(map(str, arguments)), stdout=output) as process:
            while process.poll() is None:
                with contextlib.suppress(KeyError, OSError):  # it has just ended
                    peak = resident("VmHWM", process.pid)
                time.sleep(0.005)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, arguments)
        output.seek(0)
        return output.read(), time.perf_counter() - start, peak


def rows(job, measurements, error=None):
    """`measurements` maps each method, ours first, to a function that gives its result, time and memory."""
    ours = None
    for method, measure in measurements.items():
        if (measured := measure()) is None:
            yield [job, method, "", f"over {LIMIT}", "", ""]
        else:
            result, seconds, peak = measured
            ratio = "" if ours is None else f"{seconds / ours:.2f}"
            yield [job, method, f"{error(result):.3f}" if error else "", f"{seconds:.3g}", ratio, f"{peak:.0f}"]
            ours = seconds if job else ours
        job = ""


def fits(model, *data, attribute="components_"):
    return partial(in_child, lambda: getattr(model.fit(*data), attribute))


def sine_to(truth):
    return lambda found: subspace_sine(np.reshape(found, (-1, *truth.shape[1:])), truth)


def has_glmnet():
    probe = ["Rscript", "-e", "library(glmnet)"]
    return bool(shutil.which("Rscript")) and not subprocess.run(probe, capture_output=True).returncode


def glmnet(X, y, family):
    with tempfile.TemporaryDirectory() as folder:
        if sparse.issparse(X):
            io.mmwrite(Path(folder, "X.mtx"), X)
        else:
            X.T.tofile(Path(folder, "X.bin"))
        y.astype(float).tofile(Path(folder, "y.bin"))
        output, *_ = in_process("Rscript", Path(__file__).with_name("glmnet.R"), folder, *X.shape, family)
    seconds, peak, *coefficients = map(float, output.split())
    return coefficients, seconds, peak


def linear_peers(X, y, family="gaussian"):
    """abess and the lasso get a shorter path than their default, which makes them faster."""
    subset = abess.LinearRegression if family == "gaussian" else abess.LogisticRegression
    peers = {"abess": fits(subset(support_size=range(min(X.shape[1], 30) + 1)), X, y, attribute="coef_")}
    if family == "gaussian":
        peers["`LassoCV`"] = fits(LassoCV(eps=1e-2), X, y, attribute="coef_")
        peers["`RidgeCV`"] = fits(RidgeCV(np.geomspace(1e-2, 1e6, 17)), X, y, attribute="coef_")
    return peers | ({"R `cv.glmnet`": partial(glmnet, X, y, family)} if has_glmnet() else {})


def regression_rows(name, X, y, truth, stein=FirstOrderStein):
    ours = {
        "`IndexRegressor()`": fits(IndexRegressor(), X, y),
        "`IndexRegressor(1)`": fits(IndexRegressor(1), X, y),
        f"`{stein.__name__}`": fits(stein(), X, y),
    }
    return rows(f"{name}, {X.shape[0]:,} × {X.shape[1]:,}", ours | linear_peers(X, y), sine_to(truth))


def regression():
    yield from regression_rows("Small", *make_index_model(100, 10, link="f2", n_nonzero=3))
    yield from regression_rows("Wide", *make_index_model(1000, 10_000, link="f2", n_nonzero=10, correlation=0.5))
    yield from regression_rows("Tall", *make_index_model(50_000, 300, link="f2", n_nonzero=10))
    yield from regression_rows("Even link", *make_index_model(1000, 1000, link="f3"), stein=SecondOrderStein)
    rng, truth = np.random.default_rng(0), make_index_model(1, 3000)[2]
    X = sparse.csr_matrix(10 * sparse.random_array((10_000, 3000), density=0.01, rng=rng, data_sampler=rng.normal))
    yield from regression_rows("1% nonzero", X, LINKS["f1"](X @ truth[0]) + rng.standard_normal(X.shape[0]), truth)


def classes():
    X, y, truth = make_index_model(1000, 2000, link="f1", noise=4)
    methods = {"`IndexClassifier()`": fits(IndexClassifier(), X, y > 0)} | linear_peers(X, (y > 0) * 1, "binomial")
    return rows("Two classes, 1,000 × 2,000", methods, sine_to(truth))


def matrices():
    X, y, truth = make_index_model(3000, (24, 24), link="f2", rank=2)
    tensorly = CPRegressor(2, random_state=0, verbose=0)
    methods = {
        "`IndexRegressor()`": fits(IndexRegressor(), X, y),
        "`IndexRegressor(1, rank=2)`": fits(IndexRegressor(1, rank=2), X, y),
        "`FirstOrderStein`": fits(FirstOrderStein(), X, y),
        "tensorly `CPRegressor`, given the rank": fits(tensorly, X, y - y.mean(), attribute="weight_tensor_"),
    }
    return rows("Rank 2, 3,000 × 24 × 24", methods, sine_to(truth))


def components():
    for noise, df in ("normal", None), ("t(4)", 4):
        X, truth = make_spiked(500, 2000, n_components=2, df=df)
        methods = {
            "`RobustSparsePCA(2)`": fits(RobustSparsePCA(2), X),
            "`SparsePCA(2, alpha=3)`": fits(SparsePCA(2, alpha=3, method="cd", random_state=0), X),
        }
        yield from rows(f"Two factors, {noise} noise, 500 × 2,000", methods, sine_to(truth))

    X, truth = make_spiked(200, 100)
    S, alpha = X.T @ X / len(X), 0.2

    def by_cvxpy():
        W = cp.Variable(S.shape, PSD=True)  # with trace 1, it is also at most the identity
        objective = cp.Maximize(cp.sum(cp.multiply(S, W)) - alpha * cp.sum(cp.abs(W)))
        cp.Problem(objective, [cp.trace(W) == 1]).solve(cp.SCS, eps=1e-4)
        return np.linalg.eigh(W.value)[1][:, -1]

    methods = {
        "`solve_fantope`": partial(in_child, lambda: solve_fantope(S, 1, alpha).components),
        "cvxpy with SCS": partial(in_child, by_cvxpy),
    }
    yield from rows("Fantope program, d = 100", methods, sine_to(truth))


def afterwards():
    X, y, _ = make_index_model(1000, 10_000, link="f2")
    model, ridge = IndexRegressor().fit(X, y), RidgeCV().fit(X, y)
    methods = {
        "`IndexRegressor.predict`": partial(in_child, partial(model.predict, X)),
        "`RidgeCV.predict`": partial(in_child, partial(ridge.predict, X)),
    }
    yield from rows("Predict, 1,000 × 10,000", methods)
    yield from rows("Intervals, 1,000 × 10,000", {"`infer`": partial(in_child, lambda: len(infer(model, X, y)))})

    def grid(n_jobs):
        search = GridSearchCV(IndexRegressor(1), {"n_nonzero": [3, 5, 8, 12]}, cv=3, n_jobs=n_jobs)
        return (*timed(partial(search.fit, X, y), repeats=2, budget=LIMIT), np.nan)  # the first starts the workers

    methods = {f"`GridSearchCV(n_jobs={n_jobs})`": partial(grid, n_jobs) for n_jobs in (1, -1)}
    for row in rows("13 fits, 1,000 × 10,000", methods):
        yield [*row[:-1], ""]


def commands():
    def first_fit(module, name):
        data = "X = numpy.random.default_rng(0).normal(size=(100, 10))"
        script = f"import numpy, {module}; {data}; {module}.{name}().fit(X, X[:, 0] + X[:, 1] ** 3)"
        return partial(in_process, sys.executable, "-c", script)

    methods = {
        "`IndexRegressor()`": first_fit("steinindex", "IndexRegressor"),
        "abess": first_fit("abess", "LinearRegression"),
        "`LassoCV`": first_fit("sklearn.linear_model", "LassoCV"),
    }
    yield from rows("New process, first fit, 100 × 10", methods)
    X, y, _ = make_index_model(1000, 50, link="f2")
    with tempfile.TemporaryDirectory() as folder:
        table, out = Path(folder, "table.csv"), Path(folder, "fit")
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(table, index=False)
        for name, *arguments in ("fit", table, "--target", "y", "--out", out), ("predict", out, table), ("pca", table):
            command = partial(in_process, sys.executable, "-m", "steinindex", name, *arguments)
            yield from rows("CSV of 1,000 × 50", {f"`steinindex {name}`": command})


def main():
    parts = [regression, classes, matrices, components, afterwards, commands]
    chosen = parser_of_parts(__doc__, parts).parse_args().parts
    table = markdown_table(HEADER, (row for part in chosen for row in part()))
    if chosen == parts:
        publish("benchmarks.md", "table", f"{table}\n\nMeasured on {machine('abess', 'tensorly', 'cvxpy')}.")


if __name__ == "__main__":
    main()
