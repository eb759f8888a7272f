"""Accuracy and speed of the Stein estimators: `python benchmarks/stein.py [accuracy] [speed] [wide]`."""

from functools import partial

import numpy as np
from measuring import parser_of_parts, timed, traced
from scipy import signal, special, stats

from steinindex import FirstOrderStein, SecondOrderStein
from steinindex.datasets import subspace_sine

GAMMA = stats.gamma(5)
TRIALS = 9
LINKS = {
    "3u + 10 sin u": (FirstOrderStein, lambda u: 3 * u + 10 * np.sin(u)),
    "√2 u + 4 exp(−2u²)": (FirstOrderStein, lambda u: 2**0.5 * u + 4 * np.exp(-2 * u**2)),
    "u²": (SecondOrderStein, np.square),
    "abs(u)": (SecondOrderStein, np.abs),
}


def chain(rng, size):
    """Stationary AR(1) rows with correlation 0.8."""
    return signal.lfilter([0.6], [1, -0.8], rng.standard_normal(size), zi=0.8 * rng.standard_normal((size[0], 1)))[0]


def copula(rng, size):
    grid = np.linspace(-7, 7, 5000)
    return np.interp(chain(rng, size), grid, GAMMA.ppf(special.ndtr(grid)))


DESIGNS = [
    ("normal", 2000, 500, lambda rng, size: rng.standard_normal(size)),
    ("t(3)", 2000, 500, lambda rng, size: rng.standard_t(3, size)),
    ("uniform", 2000, 500, lambda rng, size: rng.uniform(-(3**0.5), 3**0.5, size)),
    ("exponential, centred", 2000, 500, lambda rng, size: rng.exponential(size=size) - 1),
    ("98% zeros", 2000, 500, lambda rng, size: 7 * rng.standard_normal(size) * (rng.random(size) < 0.02)),
    ("AR(1) 0.8", 2000, 500, chain),
    ("AR(1) 0.8", 20_000, 200, chain),
    ("AR(1) 0.8, Gamma(5) margins", 20_000, 200, copula),
    ("the same, standardised", 20_000, 200, lambda rng, size: (copula(rng, size) - 5) / 5**0.5),
]


def sparse_direction(rng, d):
    direction = np.zeros(d)
    direction[rng.choice(d, 5, replace=False)] = rng.choice([-1, 1], 5) / 5**0.5
    return direction


def accuracy():
    print(f"| Columns | n | d | {' | '.join(LINKS)} |\n" + "| --- " * (3 + len(LINKS)) + "|")
    for name, n, d, draw in DESIGNS:
        errors = np.empty((TRIALS, len(LINKS)))
        for trial in range(TRIALS):
            rng = np.random.default_rng(trial)
            X, truth = draw(rng, (n, d)), sparse_direction(rng, d)
            for place, (estimator, link) in enumerate(LINKS.values()):
                model = estimator().fit(X, link(X @ truth) + rng.standard_normal(n))
                errors[trial, place] = subspace_sine(model.components_, truth)
        print(f"| {name} | {n:,} | {d} | {' | '.join(f'{error:.3f}' for error in np.median(errors, axis=0))} |")


def compare(name, model, X, link, reference):
    rng = np.random.default_rng(0)
    y = link(X.reshape(len(X), -1) @ sparse_direction(rng, X[0].size)) + rng.standard_normal(len(X))
    fit, other = (timed(partial(call, X, y), repeats=3, budget=30)[1] for call in (model.fit, reference))
    print(f"{name}, X {X.shape}: {fit:.3f} s against {other:.3f} s, a ratio of {fit / other:.2f}")


def speed():
    rng, known = np.random.default_rng(0), FirstOrderStein(density=GAMMA)
    X = rng.gamma(5, size=(10_000, 4000))
    compare("Known density against y @ X", known, X, np.positive, lambda X, y: y @ X)
    compare("Automatic density against y @ X", FirstOrderStein(), X, np.positive, lambda X, y: y @ X)
    X = rng.gamma(5, size=(4000, 30, 30))
    compare("Low rank against an SVD a sample", known, X, np.positive, lambda X, y: np.linalg.svd(X))
    X = rng.standard_normal((10_000, 1500))
    compare("Second order against (X.T * y) @ X", SecondOrderStein(), X, np.square, lambda X, y: (X.T * y) @ X)


def wide():
    rng = np.random.default_rng(0)
    X, truth = rng.standard_normal((2000, 50_000), dtype=np.float32), sparse_direction(rng, 50_000)
    y = (X[:, truth != 0] @ truth[truth != 0]) ** 2 + rng.standard_normal(len(X))
    for model in (SecondOrderStein(), SecondOrderStein(alpha=0.17)):
        _, seconds, peak = traced(partial(model.fit, X, y))
        error = subspace_sine(model.components_, truth)
        print(f"{model}, X {X.shape}: sine {error:.3f}, {seconds:.0f} s, {peak:.0f} MB allocated", flush=True)


if __name__ == "__main__":
    for part in parser_of_parts(__doc__, [accuracy, speed, wide], [accuracy, speed]).parse_args().parts:
        part()
