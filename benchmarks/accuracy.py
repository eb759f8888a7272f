"""Accuracy on planted models. Rewrites the tables of docs/accuracy.md."""

import warnings
from contextlib import ExitStack
from unittest import mock

import numpy as np
from measuring import markdown_table, parser_of_parts, publish
from scipy import optimize, special

from steinindex import IndexClassifier, IndexRegressor, NoSignalWarning
from steinindex._search import constants
from steinindex._search.structures import sparse_starts
from steinindex.datasets import LINKS, make_index_model, subspace_sine

TRIALS = 20


def oracle_sine(X, truth, cost):
    """Of the fit that is told the link and the columns, and starts at the truth. `cost` maps indices to residuals."""
    columns = truth.any(axis=0)
    known = truth[:, columns]
    fitted = optimize.least_squares(lambda flat: cost(*flat.reshape(known.shape) @ X[:, columns].T), known.ravel())
    return subspace_sine(fitted.x.reshape(known.shape), known)


def regression_trial(seed, n, d, link, outliers=0.0, **options):
    X, y, truth = make_index_model(n, d, link=link, random_state=seed, **options)
    best = oracle_sine(X, truth, lambda *indices: LINKS[link](*indices) - y)
    rng = np.random.default_rng([seed, 1])
    spoilt = y + 30 * y.std() * rng.standard_normal(n) * (rng.random(n) < outliers)
    return IndexRegressor().fit(X, spoilt), truth, best


def classification_trial(seed, n, d, link):
    X, eta, truth = make_index_model(n, d, link=link, noise=0.0, random_state=seed)
    signs = np.where(np.random.default_rng([seed, 1]).random(n) < special.expit(eta), 1, -1)
    best = oracle_sine(X, truth, lambda index: np.sqrt(np.logaddexp(0, -signs * link(index))))
    return IndexClassifier().fit(X, signs), truth, best


def oracle():
    problems = {
        "f1, Gamma, 300 × 2000": (regression_trial, 300, 2000, "f1", {"design": "gamma"}),
        "f2, Rayleigh, 300 × 2000": (regression_trial, 300, 2000, "f2", {"design": "rayleigh"}),
        "f2, t₅, 1000 × 2000": (regression_trial, 1000, 2000, "f2", {"design": "student_t"}),
        "f2, correlation 0.8, 500 × 2000": (regression_trial, 500, 2000, "f2", {"correlation": 0.8}),
        "f2, 5% gross outliers, 500 × 2000": (regression_trial, 500, 2000, "f2", {"outliers": 0.05}),
        "u², t₅, 600 × 500": (regression_trial, 600, 500, "f3", {"design": "student_t"}),
        "abs(u), 600 × 500": (regression_trial, 600, 500, "f4", {}),
        "2uv, 1000 × 500": (regression_trial, 1000, 500, "saddle", {}),
        "2u + v², 1000 × 500": (regression_trial, 1000, 500, "mixed", {}),
        "Two classes, log odds 3u, 1000 × 500": (classification_trial, 1000, 500, lambda u: 3 * u, {}),
        "Two classes, log odds 3u² − 2, 1000 × 500": (classification_trial, 1000, 500, lambda u: 3 * u**2 - 2, {}),
    }

    def rows():
        for name, (trial, n, d, link, options) in problems.items():
            results = [trial(seed, n, d, link, **options) for seed in range(TRIALS)]
            sines = np.array([subspace_sine(model.components_, truth) for model, truth, _ in results])
            ratios = sines / [best for *_, best in results]
            exact = sum(
                model.n_components_ == len(truth) and (model.support_ == truth.any(axis=0)).all()
                for model, truth, _ in results
            )
            yield name, f"{np.median(sines):.3f}", f"{np.median(ratios):.2f}", f"{exact} of {TRIALS}"

    header = "Link, columns, rows × columns", "Median sine", "Median ratio to the oracle", "Exactly the right columns"
    publish("accuracy.md", "oracle", markdown_table(header, rows()))


def recovered(n, d, link, design="gaussian", n_nonzero=5):
    draws = (
        make_index_model(n, d, link=link, design=design, n_nonzero=n_nonzero, random_state=seed)
        for seed in range(TRIALS)
    )
    model = IndexRegressor(1, structure="sparse")
    return str(sum(subspace_sine(model.fit(X, y).components_, truth) < 0.3 for X, y, truth in draws))


def recovery():
    sizes = 80, 120, 160, 200, 300, 400
    problems = {
        "f2, t₅, 5 of 2000": (2000, "f2", "student_t", 5),
        "u², 5 of 500": (500, "f3", "gaussian", 5),
        "abs(u), 5 of 500": (500, "f4", "gaussian", 5),
        "f5, 10 of 1000": (1000, "f5", "gaussian", 10),
    }
    rows = ([name, *(recovered(n, *problem) for n in sizes)] for name, problem in problems.items())
    publish("accuracy.md", "recovery", markdown_table(["Link, columns", *(f"n = {n}" for n in sizes)], rows))


def starts():
    problems = {
        "f1, Gamma, 150 × 2000": (150, 2000, "f1", "gamma"),
        "f2, t₅, 100 × 2000": (100, 2000, "f2", "student_t"),
        "u², centred Gamma, 160 × 500": (160, 500, "f3", "centred_gamma"),
        "u², Gaussian, 200 × 500": (200, 500, "f3", "gaussian"),
    }
    no_beam = mock.patch.object(sparse_starts, "second_order", side_effect=lambda *_: [])
    no_first = mock.patch.object(sparse_starts, "first_order", side_effect=lambda *_: [])
    no_restarts = mock.patch.object(constants, "NEIGHBOURS", 0)
    variants = {
        "First order only": [no_beam],
        "Beam only": [no_first],
        "Both, no restarts": [no_restarts],
        "**Both (the default)**": [],
    }

    def row(name, patches):
        with ExitStack() as stack:
            for patch in patches:
                stack.enter_context(patch)
            return [name, *(recovered(*problem) for problem in problems.values())]

    rows = (row(*variant) for variant in variants.items())
    publish("accuracy.md", "starts", markdown_table(["Starts", *problems], rows))


if __name__ == "__main__":
    warnings.simplefilter("ignore", NoSignalWarning)
    for part in parser_of_parts(__doc__, [oracle, recovery, starts]).parse_args().parts:
        part()
