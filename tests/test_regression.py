"""The formulas of inference, each against a direct computation."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats

from steinindex import IndexRegressor, IndexSurvival, effects, index_effects
from steinindex._design import Design
from steinindex._design.units import Units
from steinindex._estimators.training import Training
from steinindex._inference import credible
from steinindex._inference.estimates import simes
from steinindex._inference.inference import Inference
from steinindex._inference.regression import POOLED_DF, Question, Regression
from steinindex._inference.second_test import Moments
from steinindex._inference.working import Working

STRAIGHT = {"n_components": 1, "structure": "sparse", "link": "linear"}


def least_squares(X, y, groups=None):
    ones = np.ones(len(y))
    return Regression(Working.least_squares(y[:, None], ones, Units(ones, groups)), X)


@pytest.mark.parametrize("sizes", [[1] * 60, [1, 2, 2, 3, 3, 3] * 8, [30, 30, 25, 9, 8, 10]])
def test_the_sandwich_is_bell_and_mccaffreys(sizes):
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    X, y = np.random.default_rng(1).normal(size=(len(groups), 4)), np.random.default_rng(2).normal(size=len(groups))
    y -= (np.bincount(groups, y) / sizes)[groups] * (max(sizes) > 1)  # so that the groups share no noise
    duals, unexplained = np.linalg.pinv(X), np.eye(len(y)) - X @ np.linalg.pinv(X)
    totals = [
        duals[:, rows] @ linalg.fractional_matrix_power(unexplained[np.ix_(rows, rows)], -0.5) @ (unexplained @ y)[rows]
        for rows in np.unique(groups)[:, None] == groups
    ]
    regression = least_squares(X, y, groups if max(sizes) > 1 else None)
    found = regression.errors(duals.T, regression.residuals).totals[:, :, 0]
    assert_allclose(found.T @ found, np.transpose(totals) @ totals, atol=1e-10)


def test_a_sandwich_on_few_quiet_rows_is_raised_towards_the_pooled_variance():
    rng, is_rare = np.random.default_rng(0), np.arange(2000) < 6
    X, y = np.column_stack([np.ones(2000), is_rare]), rng.choice([-1.0, 1.0], 2000) * ~is_rare
    found = least_squares(X, y).contrasts(np.eye(2)[:, 1:])
    assert found.std_error.item() ** 2 == pytest.approx(1 / 6 * POOLED_DF / (POOLED_DF + 6), rel=0.03)
    assert found.df.item() == pytest.approx(8, abs=0.2)


@given(st.integers(0, 1000), st.sets(st.integers(1, 5), max_size=4))
def test_a_question_is_the_regression_that_it_stands_for(seed, dropped):
    rng = np.random.default_rng(seed)
    X, added, (y, shift) = rng.normal(size=(40, 6)), rng.normal(size=(40, 2)), rng.normal(size=(2, 40))
    regression, dropped = least_squares(X, y), np.array(sorted(dropped), int)
    (partial,) = regression.partials([Question(added, shift[:, None], dropped)])
    expected = np.linalg.lstsq(np.hstack([added, np.delete(X, dropped, axis=1)]), y + shift)[0][:2]
    assert_allclose(regression.slopes(partial)[0][:, 0], expected, atol=1e-9)


def test_each_added_column_gets_its_own_least_squares():
    rng = np.random.default_rng(0)
    X = stats.zscore(rng.normal(size=(3000, 4)) @ rng.normal(size=(4, 4)))
    y, held = X[:, 2] + rng.normal(size=3000) * np.abs(X[:, 2]), sm.add_constant(X[:, :2])
    found = least_squares(held, y).each_added(Design(X), np.ones((1, 1, 1)))[0]
    assert np.isnan(found.value[:2]).all()
    expected = sm.OLS(y, np.column_stack([X[:, 3], held])).fit()
    assert found.value[3].item() == pytest.approx(expected.params[0])
    own = X[:, 3] - sm.OLS(X[:, 3], held).fit().predict()
    under_the_null = np.linalg.norm(own * sm.OLS(y, held).fit().resid) / (own @ own)
    assert found.std_error[3].item() == pytest.approx(under_the_null, rel=0.01)


def test_a_column_added_under_risk_sets_gets_what_it_would_inside_the_regression():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 2)) @ [[1, 1], [0, 0.3]]
    y = pd.DataFrame({"event": rng.random(600) < 0.8, "time": rng.exponential(np.exp(-0.2 * X[:, 0]))})
    training = Training.of(IndexSurvival(**STRAIGHT).fit(X, y), X, y)
    working = Working.of(training.likelihood, training.eta, training.units)
    one, both = (Regression(working, working.embed_each(training.design.columns(np.arange(k)))) for k in (1, 2))
    found, expected = one.each_added(training.design, np.ones((1, 1, 1)))[0], both.contrasts(np.eye(2))
    assert found.value[1].item() == pytest.approx(expected.value[1].item(), rel=1e-3)
    assert found.std_error[1].item() == pytest.approx(expected.std_error[1].item(), rel=0.05)


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(0, 1)), min_size=1, max_size=12))
def test_simes_is_the_least_p_value_after_benjamini_and_hochberg(pairs):
    owners, p_values = map(np.array, zip(*pairs, strict=True))
    groups = (p_values[owners == owner] for owner in range(4))
    expected = [stats.false_discovery_control(group).min() if len(group) else np.nan for group in groups]
    assert_allclose(simes(p_values, owners, 4), expected)


def test_an_index_of_one_column_pays_for_its_three_tests():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 1))
    y = 0.2 * X[:, 0] + rng.normal(size=400)
    model = IndexRegressor(loss="squared_error", **STRAIGHT).fit(X, y)
    null = y - y.mean()
    score = stats.zscore(X[:, 0]) * null
    p_value = 2 * stats.norm.sf(abs(score.sum()) / max(np.linalg.norm(score), np.linalg.norm(null)))
    assert index_effects(model, X, y)["p_index"][0] == pytest.approx(3 * p_value, rel=0.25)


def test_the_effect_of_a_skewed_column_is_the_slope_of_least_squares_even_without_noise():
    rng = np.random.default_rng(0)
    X = rng.beta(1, 4, (500, 1))
    y = X[:, 0] ** 2 + 0.0001 * rng.normal(size=500)
    found = effects(IndexRegressor(1, loss="squared_error").fit(X, y), X, y)
    expected = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC2")
    assert found.estimate[0] == pytest.approx(expected.params[1], rel=1e-3)
    assert found.std_error[0] == pytest.approx(expected.bse[1], rel=0.03)


@pytest.mark.parametrize("count", [100, 2000])
def test_an_effect_is_present_with_the_odds_of_its_bayes_factor_over_the_number_of_columns(count):
    n, z = 10_000, 4.0
    moments = Moments(np.array([[1.0]]), np.array([z]), float(n), 0.0, np.ones(n))
    (found,), _ = credible._single_effects(
        moments, SimpleNamespace(n=n, count=count, log_priors=0), np.zeros((1, 1)), 1.0
    )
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
    (shared,) = (
        own
        for own in credible._effects(Inference(Training.of(model, X, y)).linearisation, 0.95)
        if own[[0, 2]].sum() > 0.5
    )
    assert np.log(shared[0] / shared[2]) == pytest.approx(300 * np.log(cost(2) / cost(0)), rel=0.25)
