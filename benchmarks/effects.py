"""How often the intervals of `effects`, `index_effects`, `term_band` and shares cover, and those for new rows.

Usage: python benchmarks/effects.py [--trials N] [--seed N] [--only WORDS] TABLE [--designs FILE.npz …]
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special
from sklearn.preprocessing import SplineTransformer

from steinindex import IndexClassifier, IndexRegressor, effects, index_effects, infer, link_band, term_band

POPULATION, MOST_ENTRIES = 200_000, 20_000_000  # rows from which a true mean is taken


def normal(d, correlation=0.5):
    """Neighbouring columns are correlated."""
    root = np.linalg.cholesky(correlation ** np.abs(np.subtract.outer(np.arange(d), np.arange(d))))
    return lambda rng, n: rng.standard_normal((n, d)) @ root.T


def skewed(d):
    return lambda rng, n: np.exp(0.5 * normal(d)(rng, n))


def with_binary(draw):
    def both(rng, n):
        X = draw(rng, n)
        X[:, 1] = X[:, 1] > np.median(X[:, 1])
        return X

    return both


def noisy(rng, mean, X):
    return mean + rng.standard_normal(len(mean))


def uneven(rng, mean, X):
    return mean + np.exp(0.5 * X[:, 0]) * rng.standard_normal(len(mean))


def clustered(rng, mean, X):
    return noisy(rng, mean, X) + np.repeat(rng.standard_normal(len(mean) // 10), 10)


def in_clusters(draw):
    return lambda rng, n: (draw(rng, n) + np.repeat(draw(rng, n // 10), 10, axis=0)) / np.sqrt(2)


def binary(rng, mean, X):
    return rng.random(len(mean)) < mean


def counts(rng, mean, X):
    return rng.poisson(mean * rng.gamma(3, 1 / 3, len(mean)))


def amounts(rng, mean, X):
    return mean * rng.lognormal(-0.32, 0.8, len(mean))


def u(X):
    return X[:, :4] @ [0.8, 0.5, -0.4, 0.12]


def spread_out(X, count):
    return X[:, :count] @ np.random.default_rng(0).standard_normal(count) / np.sqrt(count)


@dataclass
class Scenario:
    name: str
    n: int
    draw: Callable
    mean: Callable
    noise: Callable = noisy
    settings: dict = field(default_factory=dict)
    grouped: bool = False
    weighted: bool = False

    def fitted(self, rng):
        X = self.draw(rng, self.n)
        y, per_row = self.noise(rng, self.mean(X), X), {}
        if self.grouped:
            per_row["groups"] = np.arange(self.n) // 10
        if self.weighted:
            per_row["sample_weight"] = rng.lognormal(0, 0.7, self.n)
        kind = IndexClassifier if self.noise is binary else IndexRegressor
        return kind(**self.settings).fit(X, y, **per_row), X, y, per_row

    def population(self):
        return self.draw(np.random.default_rng(0), min(POPULATION, MOST_ENTRIES // self.width // 10 * 10))

    @property
    def width(self):
        return self.draw(np.random.default_rng(0), 10).shape[1]


def at(X, column, values):
    X = X.copy()
    X[:, column] = values
    return X


def tanh(X):
    return 2 * np.tanh(u(X))


def tangled(X):
    x = X.T
    return 3 * np.sin(x[0] * x[1]) + x[2] * x[3] / 2 + np.abs(x[4] - x[5]) + np.tanh(x[6] * x[0] - 1)


EFFECTS = [
    Scenario("Straight, few rows", 60, with_binary(normal(8)), u),
    Scenario("Curved link", 500, with_binary(normal(10)), tanh),
    Scenario("Curved link, skewed columns", 500, skewed(10), lambda X: 2 * np.tanh(u(X) - 1)),
    Scenario("Even link", 500, normal(10), lambda X: (u(X) + 0.3) ** 2),
    Scenario("Terms", 500, skewed(8), lambda X: 2 * np.log(X[:, 0]) + np.sin(2 * X[:, 1]) + 0.5 * X[:, 2]),
    Scenario("Interactions", 800, with_binary(normal(8)), lambda X: X[:, 0] * X[:, 1] + np.sin(X[:, 2]) * X[:, 3]),
    Scenario("Many interactions, skewed columns", 600, skewed(8), tangled),
    Scenario("Columns left out", 400, normal(10), tanh, settings={"n_nonzero": 1}),
    Scenario("Unequal noise", 500, normal(10), tanh, uneven),
    Scenario("Heavy tails", 400, normal(10), tanh, lambda rng, mean, X: mean + rng.standard_t(2, len(mean))),
    Scenario("Survey weights", 500, normal(10), tanh, weighted=True),
    Scenario("30 groups of 10 rows", 300, in_clusters(normal(8)), tanh, clustered, grouped=True),
    Scenario("Two classes", 600, with_binary(normal(10)), lambda X: special.expit(1.5 * u(X) - 1), binary),
    Scenario("Two classes, curved", 800, normal(8), lambda X: special.expit(u(X) + 0.6 * u(X) ** 2 - 1), binary),
    Scenario("Overdispersed counts", 500, with_binary(normal(10)), lambda X: np.exp(0.6 * u(X)), counts),
    Scenario("Skewed amounts", 500, normal(10), lambda X: np.exp(0.6 * u(X)), amounts),
    Scenario(
        "Shrunk, 50 of 60 columns",
        300,
        normal(60),
        lambda X: np.tanh(spread_out(X, 50)) * 2,
        settings={"structure": "dense"},
    ),
    Scenario(
        "Shrunk, 100 of 400 columns",
        200,
        normal(400),
        lambda X: 2 * spread_out(X, 100),
        settings={"structure": "dense"},
    ),
    Scenario("Sparse and wide", 300, normal(1000), tanh),
    Scenario("Sparse and wide, two classes", 600, normal(500), lambda X: special.expit(2 * u(X)), binary),
]


def on_real_x(path):
    """Effects are planted in four columns of a data set's standardised X, picked at random."""
    X = np.load(path)["X"].astype(float)
    X = ((X - X.mean(axis=0)) / X.std(axis=0))[:, np.random.default_rng(0).permutation(X.shape[1])]
    return Scenario(f"The X of {path.stem}", len(X), lambda rng, n: X, lambda X: 2 * u(X) + np.tanh(u(X)))


def weighted_slope(scenario, X, j):
    """Σ z (m(x) − m(x with x̂)) / Σ z² in a population, where x̂ is from the other columns and their curves."""
    if len(X) < 1000:  # a real design, which is too wide for that; the planted curve is nearly straight
        return np.mean(scenario.mean(at(X, j, X[:, j] + 1e-4)) - scenario.mean(X)) / 1e-4
    near = np.delete(X[:, :10], j, axis=1)
    others = np.column_stack([np.ones(len(X)), SplineTransformer(4, knots="quantile").fit_transform(near)])
    expected = others @ np.linalg.lstsq(others.T @ others, others.T @ X[:, j], rcond=1e-10)[0]
    z, at_expected = X[:, j] - expected, scenario.mean(at(X, j, expected.clip(X[:, j].min(), X[:, j].max())))
    return z @ (scenario.mean(X) - at_expected) / (z @ z)


def effect_row(scenario, rngs):
    """The first eight columns stand for all. Column 3 is weak, and the later ones matter only in a dense signal."""
    X = scenario.population()
    truth = np.array([weighted_slope(scenario, X, j) for j in range(8)])
    covered, left_out = [], []
    for rng in rngs:
        model, X, y, per_row = scenario.fitted(rng)
        table = effects(model, X, y, **per_row)
        covered.append((table["lower"][:8] <= truth) & (truth <= table["upper"][:8]))
        left_out.append(~model.support_[:8] & (np.abs(truth) > 1e-9))
    covered, left_out, matters = np.array(covered), np.array(left_out), np.abs(truth) > 1e-9
    return {
        "Covered": covered[:, matters].mean(),
        "Worst column": covered.mean(axis=0).min(),
        "When left out": covered[left_out].mean() if left_out.sum() >= 30 else np.nan,
        "Zeros covered": covered[:, ~matters].mean() if not matters.all() else np.nan,
    }


SHARES = np.array([0.35, 0.25, 0.2, 0.1, 0.05, 0.05, 0, 0])


def exposures(rng, n, correlation=0.6, d=8):
    """And last a confounder."""
    age = rng.uniform(-1.7, 1.7, n)
    shared = np.sqrt(correlation) * (0.8 * rng.standard_normal(n) + 0.6 * age)
    return np.column_stack([shared[:, None] + np.sqrt(1 - correlation) * rng.standard_normal((n, d)), age])


def of_age(age):
    return 0.5 * age + 0.3 * (age**2 - 1.7**2 / 3)


def mixture(name, n, curve, noise=noisy, draw=exposures, inverse=lambda eta: eta, **more):
    d = draw(np.random.default_rng(0), 10).shape[1] - 1
    scenario = Scenario(
        name,
        n,
        draw,
        lambda X: inverse(curve(X[:, :8] @ SHARES) + of_age(X[:, -1])),
        noise,
        {"positive": True, "adjust_for": [d]},
        **more,
    )
    return scenario, curve, inverse


MIXTURES = [
    mixture("S-shaped", 1000, lambda u: 2 * np.tanh(1.5 * u)),
    mixture("Straight, falling", 400, lambda u: -u),
    mixture("Slightly curved", 400, lambda u: u + 0.12 * u**2),
    mixture("Weak", 400, lambda u: 0.4 * u),
    mixture("Correlation 0.85", 600, lambda u: np.logaddexp(0, 2 * u), draw=lambda rng, n: exposures(rng, n, 0.85)),
    mixture("20 exposures", 600, lambda u: 2 * np.tanh(u), draw=lambda rng, n: exposures(rng, n, d=20)),
    mixture("50 exposures", 600, lambda u: 2 * np.tanh(u), draw=lambda rng, n: exposures(rng, n, d=50)),
    mixture("Two classes", 1500, lambda u: 1.2 * u - 1, binary, inverse=special.expit),
    mixture("Counts", 600, lambda u: 0.7 * u, counts, inverse=np.exp),
    mixture("60 groups of 10 rows", 600, lambda u: 1.5 * u, clustered, grouped=True),
    mixture("No effect", 400, lambda u: 0 * u),
]


def mixture_row(case, rngs):
    scenario, curve, inverse = case
    X, ages = scenario.population(), np.linspace(-1.5, 1.5, 7)
    low, high = (inverse(curve(end) + of_age(X[:, -1])).mean() for end in np.quantile(X[:, :8] @ SHARES, [0.25, 0.75]))
    rows, some = [], X[:5000]
    for rng in rngs:
        model, X, y, per_row = scenario.fitted(rng)
        whole, band = (
            index_effects(model, X, y, **per_row).iloc[0],
            term_band(model, X, y, X.shape[1] - 1, ages, **per_row),
        )
        row = {"Index found": model.n_components_, "p_index < 0.05": whole["p_index"] < 0.05}
        if model.link_.inverse_link != "softplus":
            term = of_age(ages) - np.average(of_age(X[:, -1]), weights=per_row.get("sample_weight"))
            row["Term covered"] = np.mean((band["lower"] <= term) & (term <= band["upper"]))
        if model.n_components_ and high != low:
            shares = infer(model, X, y, shares=True, **per_row)[:6]
            row["Weights kept"] = model.support_[:6].mean()
            row["Shares covered"] = np.mean((shares["lower"] <= SHARES[:6]) & (SHARES[:6] <= shares["upper"]))
            row["Quartile effect covered"] = whole["lower"] <= high - low <= whole["upper"]
            if "Term covered" in row:
                # The link is of the fitted index, so the truth is the mean over the rows that share a value of that.
                points = np.quantile(model.transform(X)[:, 0], np.linspace(0.05, 0.95, 7))
                table = np.column_stack([model.transform(some)[:, 0], some[:, -1], np.ones(len(some))])
                index = some[:, :8] @ SHARES
                slopes = np.linalg.lstsq(table, index)[0]
                indices = (slopes[0] * points + slopes[2])[:, None] + index - table @ slopes
                truth = inverse(curve(indices) + of_age(X[:, -1]).mean()).mean(axis=1)
                band = link_band(model, X, y, points, **per_row).tail(len(points))
                row["Curve covered"] = np.mean((band["lower"] <= truth) & (truth <= band["upper"]))
        rows.append(row)
    return pd.DataFrame(rows).astype(float).mean().to_dict()


def compound(rng, mean, X):
    return rng.gamma(2 * rng.poisson(mean), 0.5)


PREDICTIONS = [
    Scenario("Straight, few rows", 50, normal(8), u),
    Scenario("Unequal noise", 500, normal(10), tanh, uneven),
    Scenario("Heavy tails", 400, normal(10), tanh, lambda rng, mean, X: mean + rng.standard_t(2, len(mean))),
    Scenario("Survey weights", 500, normal(10), tanh, uneven, weighted=True),
    Scenario("30 groups of 10 rows", 300, in_clusters(normal(8)), tanh, clustered, grouped=True),
    Scenario("Overdispersed counts", 500, normal(10), lambda X: 5 * np.exp(0.7 * u(X)), counts),
    Scenario("Low counts", 500, normal(10), lambda X: 0.5 * np.exp(0.7 * u(X)), counts),
    Scenario("Skewed amounts", 500, normal(10), lambda X: np.exp(u(X)), amounts),
    Scenario("Amounts with zeros", 800, normal(10), lambda X: 2 * np.exp(0.7 * u(X)), compound),
    Scenario(
        "Proportions",
        500,
        normal(10),
        lambda X: special.expit(u(X)),
        lambda rng, mean, X: rng.beta(8 * mean, 8 - 8 * mean),
    ),
    Scenario("Shrunk, 100 of 400 columns", 200, normal(400), lambda X: 2 * spread_out(X, 100)),
    Scenario("Sparse and wide", 150, normal(1000), tanh),
]


def prediction_row(scenario, rngs):
    rows = []
    for rng in rngs:
        model, X = scenario.fitted(rng)[0], scenario.draw(rng, 2000)
        y, order = scenario.noise(rng, scenario.mean(X), X), np.argsort(scenario.mean(X))
        inside = {}
        for level in 0.5, 0.9, 0.99:
            lower, upper = model.predict_interval(X, level).T
            inside[level] = (lower <= y) & (y <= upper)
        fifths = {
            "90%, lowest fifth": inside[0.9][order[:400]].mean(),
            "90%, highest fifth": inside[0.9][order[-400:]].mean(),
        }
        rows.append({f"{level:.0%}": own.mean() for level, own in inside.items()} | fifths)
    return pd.DataFrame(rows).mean().to_dict()


TABLES = {
    "effects": (EFFECTS, effect_row),
    "mixtures": (MIXTURES, mixture_row),
    "predictions": (PREDICTIONS, prediction_row),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="words in the names of the scenarios to run")
    parser.add_argument("--designs", type=Path, nargs="+", default=[], help="npz files with an X, for the effects")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    cases, measure = TABLES[arguments.table]
    rows = {}
    for case in cases + [on_real_x(path) for path in arguments.designs if cases is EFFECTS]:
        scenario = case[0] if isinstance(case, tuple) else case
        if arguments.only in scenario.name:
            rngs = np.random.default_rng(arguments.seed).spawn(arguments.trials)
            name = f"{scenario.name} | {scenario.n} × {scenario.width}"
            rows[name] = measure(case, rngs)
    table = pd.DataFrame(rows.values(), list(rows))
    print("| Scenario | n × d | " + " | ".join(table) + " |\n| --- |" + " ---: |" * (table.shape[1] + 1))
    for name, *values in table.itertuples():
        print(f"| {name} | " + " | ".join("" if np.isnan(own) else f"{own:.1%}" for own in values) + " |")
