"""How often the intervals and tests for subgroups, contrasts, interactions, ordered classes and survival curves hold.

python benchmarks/questions.py [--trials N] [--seed N] [--only WORD]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import special

from steinindex import IndexClassifier, IndexRegressor, IndexSurvival, effects, interactions, proportional_hazards


def correlated(rng, n, d):
    return 0.7 * (rng.standard_normal((n, d)) + rng.standard_normal((n, 1)))


def survival(n, d, risk, group_size=1):
    def trial(rng):
        X, groups = correlated(rng, n + 200, d), np.arange(n + 200) // group_size
        rates, leaving = np.exp(risk(X)), rng.exponential(2, n + 200)
        # Rows of a group are copies but for a little noise, so that the marginal hazards stay proportional.
        X, rates, leaving = X[groups] + 0.01 * rng.standard_normal(X.shape), rates[groups], leaving[groups]
        time = rng.exponential(size=n + 200)[groups] / rates
        y = pd.DataFrame({"event": time < leaving, "time": np.minimum(time, leaving)})[:n]
        given = {"groups": groups[:n]} if group_size > 1 else {}
        model = IndexSurvival().fit(X[:n], y, **given)
        lower, upper = np.moveaxis(model.predict_survival_interval(X[n:], [0.2, 0.7]), 2, 0)
        truth = np.exp(-np.outer(rates[n:], [0.2, 0.7]))
        rejected = proportional_hazards(model, X[:n], y, **given).p_value.iloc[-1] < 0.05
        return {"Covered": np.mean((lower <= truth) & (truth <= upper)), "False alarms": rejected}

    return trial


def straight(X):
    return 0.7 * X[:, 0] - 0.4 * X[:, 1]


def subgroups(group_size):
    def trial(rng):
        X = pd.DataFrame(correlated(rng, 600, 3), columns=list("abc")).assign(sex=rng.choice(["f", "m"], 600))
        groups = np.arange(600) // group_size
        X["treated"] = 1.0 * (rng.random(600) < 0.5)[groups]
        y = X.treated + np.sin(X.a) + X.b + rng.standard_normal(600)[groups] + rng.standard_normal(600)
        given = {"groups": groups} if group_size > 1 else {}
        table = effects(IndexRegressor().fit(X, y, **given), X, y, by="sex", **given).query("feature == 'treated'")
        covered = np.mean((table.lower <= 1) & (table.upper >= 1))
        return {"Covered": covered, "False alarms": table.p_heterogeneity.iloc[0] < 0.05}

    return trial


def contrast(of_classes):
    def trial(rng):
        X = correlated(rng, 800, 5)
        X[:, 0] = rng.poisson(np.exp(X[:, 0]))
        y = np.log1p(X[:, 0]) - 1 + 0.5 * X[:, 1] + rng.logistic(size=800)
        model, y, scale = (IndexClassifier(), y > 0, "ratio") if of_classes else (IndexRegressor(), y, "response")
        row = effects(model.fit(X, y), X, y, scale=scale, between={0: (0, 3)}).iloc[0]
        return {"Covered": row.lower <= (4 if of_classes else np.log(4)) <= row.upper}

    return trial


def additive(n, d, of_classes=False, skewed=False):
    def trial(rng):
        X = np.exp(correlated(rng, n, d)) if skewed else correlated(rng, n, d)
        y = np.sin(X[:, 0]) + np.sqrt(np.abs(X[:, 1] - skewed)) + 0.5 * X[:, 2] - 1 + 0.5 * rng.logistic(size=n)
        model, y = (IndexClassifier(), y > 0) if of_classes else (IndexRegressor(), y)
        return {"False alarms": (interactions(model.fit(X, y), X, y).p_adjusted < 0.05).any()}

    return trial


def ordered(n, d):
    def trial(rng):
        X = correlated(rng, n, d)
        latent = 1.5 * X[:, 0] + np.cos(X[:, 1]) - 0.5 * X[:, 2] + special.logit(rng.random(n))
        y = pd.Categorical(np.digitize(latent, [-1.5, 0, 0.7, 3]), ordered=True)
        table = effects(IndexClassifier().fit(X, y), X, y, scale="ratio").iloc[[0, 2, 3]]
        truth = np.exp([1.5, -0.5, 0])
        return {
            "Covered": np.mean(((table.lower <= truth) & (truth <= table.upper))[:2]),
            "False alarms": table.p_value[3] < 0.05,
        }

    return trial


SCENARIOS = {
    "Survival curves, straight, 600 × 4": survival(600, 4, straight),
    "Survival curves, straight, 150 × 8": survival(150, 8, straight),
    "Survival curves, a U and a step, 600 × 6": survival(600, 6, lambda X: 0.4 * X[:, 0] ** 2 + np.tanh(2 * X[:, 1])),
    "Survival curves, wide, 400 × 500": survival(400, 500, straight),
    "Survival curves, 100 groups of 4 rows": survival(400, 4, straight, 4),
    "Subgroups": subgroups(1),
    "Subgroups, 30 randomised groups": subgroups(20),
    "From 0 to 3 of a skewed count": contrast(False),
    "The same, as an odds ratio": contrast(True),
    "No interactions, 500 × 8": additive(500, 8),
    "No interactions, skewed columns": additive(500, 8, skewed=True),
    "No interactions, two classes": additive(800, 8, True),
    "No interactions, wide, 300 × 1000": additive(300, 1000),
    "Five ordered classes, 500 × 6": ordered(500, 6),
    "Five ordered classes, wide, 400 × 300": ordered(400, 300),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="words in the names of the scenarios to run")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print("| Scenario | Covered | False alarms |\n| --- | ---: | ---: |")
    for name, trial in SCENARIOS.items():
        if arguments.only in name:
            means = pd.DataFrame(map(trial, np.random.default_rng(arguments.seed).spawn(arguments.trials))).mean()
            cells = (f"{means[key]:.1%}" if key in means else "" for key in ("Covered", "False alarms"))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
