"""Coverage of `infer`, `credible_sets` and `link_band`, false discoveries, and their time beside a fit.

python benchmarks/coverage.py [FILE.npz ...] [--trials N] [--seed N] [--only WORD ...]
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import special
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from steinindex import (
    IndexClassifier,
    IndexRegressor,
    NoSignalWarning,
    OutlierWarning,
    credible_sets,
    infer,
    link_band,
    selection_frequencies,
)
from steinindex.datasets import make_index_model

LEVEL, FALSE_DISCOVERY_RATE = 0.95, 0.1
STRONG = (1.0,) * 5


def gaussian(rng, mean, index):
    return mean + rng.standard_normal(len(mean))


def unequal(rng, mean, index):
    return mean + 0.7 * np.exp(0.6 * index.clip(-3, 3)) * rng.standard_normal(len(mean))


def outliers(rng, mean, index):
    return mean + rng.standard_normal(len(mean)) * np.where(rng.random(len(mean)) < 0.05, 50, 1)


def lognormal(rng, mean, index):
    return mean * np.exp(rng.standard_normal(len(mean)) - 0.5)


def classes(rng, mean, index):
    return rng.random(len(mean)) < mean


def overdispersed(rng, mean, index):
    return rng.poisson(mean * rng.gamma(4, 1 / 4, len(mean)))


def curve(u):
    return 2 * u + np.sin(2 * u)


@dataclass(frozen=True)
class Scenario:
    """Columns are centred Gamma(5), or those of `design`. Each index has its own columns, with coefficients `sizes`."""

    name: str
    n: int
    shape: tuple[int, ...]
    link: Callable = curve
    sizes: tuple[float, ...] = STRONG
    noise: Callable = gaussian
    correlation: float = 0.0
    group_size: int = 1
    is_weighted: bool = False
    design: np.ndarray | None = None
    settings: dict = field(default_factory=dict)
    cost: int = 1  # divides the number of trials

    def draw(self, seed):
        rng, d, k = np.random.default_rng(seed), int(np.prod(self.shape)), self.link.__code__.co_argcount
        X = (rng.gamma(5, 1, (self.n, d)) - 5) / 5**0.5 if self.design is None else self.design
        for j in range(1, d if self.correlation else 0):
            X[:, j] = self.correlation * X[:, j - 1] + (1 - self.correlation**2) ** 0.5 * X[:, j]
        groups, shared = None, 0.0
        if self.group_size > 1:
            groups = np.arange(self.n) // self.group_size
            X = (X + rng.standard_normal((groups[-1] + 1, d))[groups]) / 2**0.5
            shared = rng.standard_normal(groups[-1] + 1)[groups]
        truth = np.zeros((k, d))
        if len(self.shape) > 1:
            truth[0] = (rng.standard_normal((self.shape[0], 2)) @ rng.standard_normal((2, self.shape[1]))).ravel()
        else:
            for own, columns in zip(truth, rng.choice(d, (k, len(self.sizes)), replace=False), strict=True):
                own[columns] = self.sizes * rng.choice([-1, 1], len(self.sizes))
        truth /= np.linalg.norm(truth, axis=1, keepdims=True)
        indices = truth @ X.T
        y = self.noise(rng, self.link(*indices), indices[0]) + shared
        weights = rng.lognormal(0, 1, self.n) if self.is_weighted else None
        return X.reshape(self.n, *self.shape), y, {"groups": groups, "sample_weight": weights}, truth


WEAK = (1.0,) * 3 + (0.15,) * 5  # about four standard errors, which the search finds half the time
SCENARIOS = (
    Scenario("Strong coefficients", 400, (300,)),
    Scenario("Weak coefficients", 400, (300,), sizes=WEAK),
    Scenario("Weak, correlation 0.7", 400, (300,), sizes=WEAK, correlation=0.7),
    Scenario("Few rows", 60, (30,), sizes=STRONG[:3]),
    Scenario("Unequal noise variance", 400, (300,), noise=unequal),
    Scenario("5% gross outliers", 400, (300,), noise=outliers),
    Scenario("Skewed y", 400, (50,), lambda u: np.exp(u), STRONG[:3], lognormal, cost=2),
    Scenario("Survey weights", 400, (300,), is_weighted=True, cost=2),
    Scenario(
        "Overdispersed counts",
        400,
        (300,),
        lambda u: np.exp(1 + 0.7 * u),
        noise=overdispersed,
        settings={"loss": "poisson"},
    ),
    Scenario("Two classes", 600, (200,), lambda u: special.expit(2.5 * u), noise=classes),
    Scenario("Two indices", 600, (100,), lambda u, v: 2 * u + v**2, STRONG[:4], cost=2),
    Scenario("40 groups of 10 rows", 400, (50,), group_size=10, cost=3),
    Scenario("Rank 2, 12 × 12", 600, (12, 12), cost=3),
    Scenario(
        "Shrunk, 60 of 80 columns",
        400,
        (80,),
        sizes=(1.0,) * 60,
        correlation=0.5,
        settings={"structure": "dense"},
        cost=3,
    ),
    Scenario("Shrunk, even link", 500, (50,), lambda u: u**2, (1.0,) * 40, settings={"structure": "dense"}, cost=6),
    Scenario(
        "Shrunk, 100 of 400 columns",
        200,
        (400,),
        sizes=(1.0,) * 100,
        correlation=0.5,
        settings={"structure": "dense"},
        cost=3,
    ),
)


def real_designs(paths):
    designs = {"breast_cancer": load_breast_cancer().data} | {path.stem: np.load(path)["X"] for path in paths}
    for name, X in designs.items():
        X = scale(X.astype(float))
        yield Scenario(f"The X of {name}", len(X), X.shape[1:], sizes=STRONG[:3], design=X, cost=2)


def discoveries(model, X, y, per_row, table, matters):
    found = (table["p_adjusted"].to_numpy() < FALSE_DISCOVERY_RATE).reshape(-1, len(matters)).any(axis=0)
    outcomes = {"power": found[matters]}
    if not matters.all():
        sets = credible_sets(model, X, y, level=LEVEL, **per_row).groupby("set")
        outcomes["sets right"] = [matters[members.index].any() for _, members in sets]
        outcomes["zeros with p < 0.05"] = table["p_feature"][: len(matters)][~matters] < 0.05
        outcomes["false discovery rate"] = [(found & ~matters).sum() / max(found.sum(), 1)]
    return outcomes


def trial(scenario, seed):
    """Lists of outcomes by name, whose means over all trials are the figures."""
    X, y, per_row, truth = scenario.draw(seed)
    kind = IndexClassifier if scenario.noise is classes else IndexRegressor
    model = kind(**scenario.settings).fit(X, y, **per_row)
    table = infer(model, X, y, LEVEL, **per_row)
    outcomes = discoveries(model, X, y, per_row, table, truth.any(axis=0))
    if model.n_components_ < len(truth):
        return outcomes | {"no interval": [1], "covered": np.zeros(np.count_nonzero(truth))}
    # Further indices take nothing from the leading ones' intervals, which must still cover.
    table = table[table["component"] < len(truth)]
    overlaps = model.components_[: len(truth)].reshape(truth.shape) @ truth.T
    matches = np.abs(overlaps).argmax(axis=1)
    signs = np.sign(overlaps[np.arange(len(truth)), matches])
    aligned = (signs[:, None] * truth[matches]).ravel()
    nonzero = aligned != 0
    weak = nonzero & (np.abs(aligned) < np.abs(aligned).max() / 2) & (len(set(scenario.sizes)) > 1)
    covered = ((table["lower"] <= aligned) & (aligned <= table["upper"])).to_numpy()
    outcomes |= {
        "no interval": [table["lower"][nonzero].isna().any()],
        "covered": covered[nonzero & ~weak],
        "weak covered": covered[weak],
    }
    if model.n_components_ == 1:
        # The band is for the mean of y at a value of the fitted index, about which the true index still scatters.
        fresh = scenario.draw(seed + 5000)[0]
        fitted, true = model.transform(fresh)[:, 0], fresh.reshape(len(X), -1) @ truth[0]
        points, line = np.quantile(fitted, np.linspace(0.03, 0.97, 25)), np.polyfit(fitted, true, 1)
        means = scenario.link(np.polyval(line, points)[:, None] + true - np.polyval(line, fitted)).mean(axis=1)
        values, cells = np.unique(fitted.round(9), return_inverse=True)
        if len(values) < len(points):  # as with markers, where no line relates the two indices
            points, means = values, np.bincount(cells, scenario.link(true)) / np.bincount(cells)
        for name, simultaneous in ("link covered", False), ("whole link covered", True):
            band = link_band(model, X, y, points, simultaneous=simultaneous, **per_row).tail(len(points))
            is_promised = ~band["note"].str.contains("Outside|needs")
            inside = ((band["lower"] <= means) & (means <= band["upper"]))[is_promised]
            if len(inside):
                outcomes[name] = [inside.all()] if simultaneous else inside
    return outcomes


def seconds(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def timing(paths):
    X, y, _ = make_index_model(1000, 20_000, link="f2", design="gamma")
    fits = [seconds(IndexRegressor().fit, X, y) for _ in range(3)]
    print(f"n = 1000, d = 20,000: fit {min(own for _, own in fits):.2f} s")
    for function in infer, credible_sets:
        print(f"{function.__name__} {min(seconds(function, fits[0][0], X, y)[1] for _ in range(3)):.2f} s")
    for path in paths:
        X, y = (np.load(path)[name] for name in "Xy")
        model, fit = seconds(IndexRegressor().fit, X, y)
        own = seconds(selection_frequencies, model, X, y)[1]
        print(f"{path.stem}: fit {fit:.2f} s, selection_frequencies {own:.2f} s, or {own / fit:.1f} fits")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help=".npz files, in whose X effects are planted")
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=[""], help="words in the names of the scenarios, or 'time'")
    arguments = parser.parse_args()
    names = ["covered", "weak covered", "zeros with p < 0.05", "false discovery rate", "power"]
    names += ["sets right", "link covered", "whole link covered", "no interval"]
    print("| Scenario | n × d | Trials |", " | ".join(map(str.capitalize, names)), "|")
    print("| --- |" + " ---: |" * (len(names) + 2))
    for scenario in *SCENARIOS, *real_designs(arguments.files):
        if any(word in scenario.name for word in arguments.only):
            seeds = 10_000 * arguments.seed + np.arange(max(arguments.trials // scenario.cost, 1))
            trials = [trial(scenario, seed) for seed in seeds]
            pooled = [np.concatenate([own.get(name, []) for own in trials]) for name in names]
            cells = " | ".join(f"{own.mean():.1%}" if len(own) else "" for own in pooled)
            print(
                f"| {scenario.name} | {scenario.n} × {np.prod(scenario.shape)} | {len(seeds)} | {cells} |", flush=True
            )
    if any(word in "time" for word in arguments.only):
        timing(arguments.files)


if __name__ == "__main__":
    for category in NoSignalWarning, OutlierWarning:
        warnings.simplefilter("ignore", category)
    with threadpool_limits(1):
        main()
