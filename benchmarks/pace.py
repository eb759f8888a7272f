"""The time of a default fit on the work that users bring, beside a peer. Rewrites that table of docs/benchmarks.md.

python benchmarks/pace.py FOLDER [PART ...]

FOLDER holds the real data sets of docs/accuracy.md as .npz files of X and y. Named parts are only printed.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import command
import numpy as np
import tables
from measuring import machine, markdown_table, parser_of_parts, publish, timed, traced
from scipy import linalg, stats
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LassoCV
from sklearn.model_selection import TimeSeriesSplit
from threadpoolctl import threadpool_limits

from steinindex import IndexClassifier, IndexRegressor, selection_frequencies, solve_fantope
from steinindex.datasets import make_index_model, make_spiked

HEADER = ["Work", "Seconds", "Beside", "Its seconds", "Times as fast"]


def seconds(call, *arguments, **options):
    return timed(partial(call, *arguments, **options), repeats=5)[1]


def fit(*data, classes=False, cv=None, **given):
    return seconds((IndexClassifier if classes else IndexRegressor)(cv=cv, n_jobs=1).fit, *data, **given)


def row(work, ours, peer, theirs):
    return work, f"{ours:.3g}", peer, f"{theirs:.3g}", f"{theirs / ours:.2g}"


def loaded(folder, name):
    with np.load(folder / f"{name}.npz") as arrays:
        return arrays["X"].astype(float), arrays["y"]


def wide(folder):
    data = {name: loaded(folder, name) for name in ("riboflavin", "wheat", "tecator", "residential")}
    for name, (X, y) in (data | {"A planted index": make_index_model(100, 10, link="f2", n_nonzero=3)[:2]}).items():
        lasso = seconds(LassoCV().fit, stats.zscore(X), y)
        yield row(f"{name}, {X.shape[0]:,} × {X.shape[1]:,}", fit(X, y), "`LassoCV`", lasso)


def classes(folder):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 20))
    for count in 3, 10, 30:
        y = (X[:, :5] @ rng.standard_normal((5, count)) + rng.gumbel(size=(3000, count))).argmax(axis=1)
        boosting = seconds(HistGradientBoostingClassifier().fit, X, y)
        yield row(f"{count} classes, 3,000 × 20", fit(X, y, classes=True), "Histogram boosting", boosting)


def tall(folder):
    rng = np.random.default_rng(0)
    X, noise = rng.standard_normal((10**6, 20)), rng.standard_normal(10**6)
    two = np.sin(X[:, 0] + X[:, 1]) + (X[:, 2] - X[:, 3]) ** 2 / 2
    many = np.maximum(X[:, 0], X[:, 1] * X[:, 2]) + np.abs(X[:, 3] * X[:, 4]) + np.sin(X[:, 5:12]).sum(axis=1) / 2
    for name, y in ("two indices", two + noise), ("many interactions", many + noise):
        peak = traced(partial(IndexRegressor(n_jobs=1).fit, X, y))[2] * 1e6 / X.nbytes
        boosting = seconds(HistGradientBoostingRegressor().fit, X, y)
        yield row(f"10⁶ × 20, {name} (memory {peak:.1f} × X)", fit(X, y), "Histogram boosting", boosting)


def corpus(folder):
    times = {}
    for line in tables.development().strip().splitlines():
        X, y, are_classes = tables.load(line.strip())
        boosting = timed(partial(tables.model_for("CatBoost", are_classes).fit, X, y))[1]
        times[line.split()[0]] = fit(X, y, classes=are_classes), boosting
    ours, theirs = stats.gmean(list(times.values()))
    yield row(f"{len(times)} real tables, geometric mean", ours, "CatBoost", theirs)
    worst = max(times, key=lambda name: times[name][0] / times[name][1])
    yield row(f"The worst of those, {worst}", times[worst][0], "CatBoost", times[worst][1])


def dependent(folder):
    planted = [make_index_model(500, 2000, link="f2", random_state=seed)[:2] for seed in range(5)]
    problems = {"A planted index, 500 × 2,000, median of 5": planted, "concrete": [loaded(folder, "concrete")]}
    for name, draws in problems.items():
        given = {}, {"groups": np.arange(len(draws[0][1])) // 10}, {"cv": TimeSeriesSplit(5)}
        plain, grouped, split = np.median([[fit(*data, **own) for own in given] for data in draws], axis=0)
        yield row(f"{name}, with `groups`", grouped, "A plain fit", plain)
        yield row(f"{name}, with a splitter", split, "A plain fit", plain)


def neuron(folder):
    X, y = loaded(folder, "v1_complex")
    boosting = seconds(HistGradientBoostingRegressor(loss="poisson").fit, X.reshape(len(X), -1), y)
    yield row("v1_complex, 30,000 × 10 × 24", fit(X, y), "Histogram boosting", boosting)


def commands(folder):
    for n, d, readings in (200_000, 20, 1), (500, 20_000, 3):
        reading, fitting, whole, peak = command.costs(n, d)
        work = f"`steinindex fit --out`, {n:,} × {d:,} ({peak:.1f} GB)"
        yield row(work, whole, f"{readings} × `read_csv`, and 4 fits", readings * reading + 4 * fitting)


def stability(folder):
    X, y = loaded(folder, "riboflavin")
    own = seconds(selection_frequencies, IndexRegressor().fit(X, y), X, y)
    yield row("`selection_frequencies`, riboflavin", own, "10 fits", 10 * fit(X, y))


def fantope(folder):
    X, _ = make_spiked(5000, 5000, n_components=1, strength=0)
    S = X.T @ X / len(X)
    own = seconds(solve_fantope, S, 1, np.sqrt(np.log(5000) / 5000))
    leading = seconds(linalg.eigh, S, subset_by_index=[4999, 4999])
    yield row("`solve_fantope`, d = 5,000, no signal", own, "One leading eigenvector", leading)


def main():
    # The commands come first, since a new process starts with the peak memory of this one.
    parts = [commands, wide, classes, tall, corpus, dependent, neuron, stability, fantope]
    first = argparse.ArgumentParser(add_help=False)
    first.add_argument("folder", type=Path, nargs="?", default=Path())
    known, rest = first.parse_known_args()
    chosen = parser_of_parts(__doc__, parts).parse_args(rest).parts
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        table = markdown_table(HEADER, (line for part in chosen for line in part(known.folder)))
    if chosen == parts:
        publish("benchmarks.md", "pace", f"{table}\n\nOne thread of {machine('catboost')}.")


if __name__ == "__main__":
    main()
