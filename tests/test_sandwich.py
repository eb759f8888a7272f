"""The formulas of inference, each against a direct computation."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from steinindex import IndexRegressor, IndexSurvival, effects, index_effects, infer
from steinindex._inference import credible, table
from steinindex._inference.estimates import Estimates
from steinindex._inference.freed import free_each_column
from steinindex._inference.one_step import Regression, Tangent
from steinindex._inference.sandwich import Units
from steinindex._inference.second_test import Moments
from steinindex._inference.training import Training

STRAIGHT = {"n_components": 1, "structure": "sparse", "link": "linear"}


def regression_on(training, columns):
    tangent = Tangent(columns, [training.task.design.columns(columns)], [np.eye(len(columns))])
    return Regression.of(training.null_fit, tangent, training.units)


@pytest.mark.parametrize("sizes", [[1, 2, 2, 3, 3, 3] * 8, [30, 30, 25, 9, 8, 10]])
def test_the_residuals_of_a_group_are_those_of_a_fit_without_it(sizes):
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    X, y = np.random.default_rng(1).normal(size=(len(groups), 4)), np.random.default_rng(2).normal(size=len(groups))
    basis, expected = np.linalg.qr(X)[0], np.zeros(len(y))
    for own in np.unique(groups)[:, None] == groups:
        expected[own] = y[own] - X[own] @ np.linalg.lstsq(X[~own], y[~own])[0]
    found = Units(np.ones(len(y)), groups).unshrunk(basis[:, None], (y - basis @ basis.T @ y)[:, None])
    assert_allclose(found[:, 0], np.sqrt(1 - 4 / len(y)) * expected)


@pytest.mark.parametrize("size", [1, 5])
def test_a_freed_column_has_the_sandwich_of_its_residual_but_no_less_than_the_pooled_variance(size):
    rng, n = np.random.default_rng(0), 200
    units = np.arange(n) // size
    X, spread = rng.standard_normal((n, 4)), rng.uniform(0.1, 2, n // size)[units]
    X[:, 2] = X[:, 0] + 0.3 * spread * rng.standard_normal(n // size)[units]  # its own where the noise is large
    X[:, 3] = X[:, 1] + 0.3 * (spread < 0.7) * X[:, 3]  # and where it is small
    X, groups = stats.zscore(X), units if size > 1 else None
    y = stats.zscore(X[:, 0] + X[:, 1] + spread * rng.standard_normal(n // size)[units])
    training = Training.of(IndexRegressor(loss="squared_error", **STRAIGHT).fit(X, y), X, y, groups=groups)
    freed = free_each_column(regression_on(training, np.arange(2)))

    held, unseen = np.column_stack([np.ones(n), X[:, :2]]), np.zeros(n)
    for own in np.unique(units)[:, None] == units:
        unseen[own] = y[own] - held[own] @ np.linalg.lstsq(held[~own], y[~own])[0]
    *own, residuals = np.column_stack([X[:, 2:], y]).T @ (np.eye(n) - held @ np.linalg.pinv(held))
    sizes = np.square(own).sum(axis=1)
    sandwich = np.array([np.sum(np.bincount(units, one * unseen) ** 2) for one in own]) * (1 - 3 / n) / sizes**2
    pooled = residuals @ residuals / (n - 3) / sizes
    assert (sandwich > pooled).tolist() == [True, False]
    assert_allclose(freed.steps[2:, 0], own @ y / sizes, rtol=1e-4)
    assert_allclose(freed.covariances[2:, 0, 0], np.maximum(sandwich, pooled), rtol=1e-4)


def test_a_column_freed_under_risk_sets_gets_what_it_would_inside_the_regression():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 2)) @ [[1, 1], [0, 0.3]]
    y = pd.DataFrame({"event": rng.random(600) < 0.8, "time": rng.exponential(np.exp(-0.2 * X[:, 0]))})
    training = Training.of(IndexSurvival(**STRAIGHT).fit(X, y), X, y)
    freed, both = free_each_column(regression_on(training, np.arange(1))), regression_on(training, np.arange(2))
    assert_allclose(freed.steps[1], (both.loadings @ both.step)[1], rtol=1e-3)
    assert_allclose(freed.covariances[1], both.covariance_of(both.loadings)[1], rtol=0.05)


def test_the_tests_of_one_column_are_joined_by_bonferroni():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.normal(size=100), "site": rng.choice(list("abcd"), 100), "age": rng.normal(size=100)})
    y = X["dose"] + rng.normal(size=100)
    training = Training.of(IndexRegressor(**STRAIGHT).fit(X, y), X, y)
    singles = np.array([0.01, 0.5, 0.02, 0.3, 0.04])
    found = Estimates(None, stats.f.isf(singles, 1, 50), 1, 50, np.zeros((5, 1)), is_complete=True)
    of_terms = np.array([np.nan, np.nan, 0.1])
    assert_allclose(table._with_second_test(training, found, of_terms)[1], [0.01, *[3 * 0.02] * 3, 2 * 0.04])


def test_an_index_of_one_column_pays_for_its_three_tests():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 1))
    y = 0.2 * X[:, 0] + rng.normal(size=400)
    model = IndexRegressor(loss="squared_error", **STRAIGHT).fit(X, y)
    (p_value,) = infer(model, X, y)["p_value"]
    assert index_effects(model, X, y)["p_index"][0] == pytest.approx(3 * p_value, rel=0.2)


def test_a_mean_slope_has_the_error_of_a_mean_even_without_noise():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 2, (500, 1))
    y = X[:, 0] ** 2 + 0.001 * rng.normal(size=500)
    found = effects(IndexRegressor(1, loss="squared_error").fit(X, y), X, y)
    assert_allclose(found[["estimate", "std_error"]].iloc[0], [2 * X.mean(), 2 * X.std() / 500**0.5], rtol=0.02)


@pytest.mark.parametrize("count", [100, 2000])
def test_an_effect_is_present_with_the_odds_of_its_bayes_factor_over_the_number_of_columns(count):
    n, z = 10_000, 4.0
    moments = Moments(np.array([[1.0]]), np.array([z]), float(n), 0.0, np.ones(n))
    (found,), _ = credible._single_effects(moments, SimpleNamespace(n=n, n_variables=count), np.zeros((1, 1)), 1.0)
    factor = (stats.norm.pdf(z, scale=np.sqrt(1 + n * credible.EFFECT_SIZES)) / stats.norm.pdf(z)).max()
    assert found[0] == pytest.approx(factor / (factor + count), rel=0.02)


def test_twins_under_a_curved_link_have_the_odds_of_their_nonlinear_fits():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 3))
    X[:, 2] = X[:, 0] + 0.03 * X[:, 2]
    y = np.tanh(X[:, 0] + X[:, 1]) + 0.1 * rng.standard_normal(600)

    def cost(column):
        return optimize.least_squares(lambda b: b[0] + b[1] * np.tanh(X[:, [column, 1]] @ b[2:]) - y, np.ones(4)).cost

    model = IndexRegressor(1, structure="sparse", loss="squared_error").fit(X, y)
    (shared,) = (own for own in credible._effects(Training.of(model, X, y), 0.95) if own[1] < 0.5)
    assert np.log(shared[0] / shared[2]) == pytest.approx(300 * np.log(cost(2) / cost(0)), rel=0.25)
