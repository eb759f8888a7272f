"""Tails stay in, copies are held out together, gaps are filled, and trends are followed."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from steinindex import IndexRegressor, OutlierWarning, SecondOrderStein
from steinindex._design import Design
from steinindex._design.copies import merged_copies
from steinindex._design.imputation import Imputation
from steinindex._design.outliers import spread_of

pytestmark = pytest.mark.filterwarnings("ignore::steinindex.NoSignalWarning", "error::RuntimeWarning")


def draw(n, d=4):
    rng = np.random.default_rng(0)
    return rng, rng.normal(size=(n, d)), rng.normal(size=n)


def coverage(model, X, y):
    lower, upper = model.predict_interval(X).T
    return np.mean((lower <= y) & (y <= upper))


@pytest.mark.parametrize(
    ("far", "are_codes"),
    [
        ([-999] * 50, True),
        ([997, 998, 999, 7777], True),
        ([512.3, -700.1], True),
        ([512.3, 700.1, 650.2], False),
        (np.linspace(4000, 6000, 20), False),
    ],
)
def test_only_codes_and_a_slip_or_two_stand_apart(far, are_codes):
    assert np.isfinite(spread_of(np.r_[draw(200)[2], far][None]).void[0]) == are_codes


@pytest.mark.parametrize("prevented", [0, 0.07])
def test_rare_large_costs_belong_to_the_mean(prevented):
    rng, X, e = draw(1500)
    X[:, 1] = X[:, 1] > 0
    y = 100 + 10 * X[:, 0] + 20 * e + (rng.random(1500) < 0.08 - prevented * X[:, 1]) * rng.normal(5000, 800, 1500)
    model = IndexRegressor().fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.02)
    treated, control = model.predict([[0, 1, 0, 0], [0, 0, 0, 0]])
    assert control - treated == pytest.approx(5000 * prevented, abs=150)
    assert model.selected_[1 if prevented else 0]


@pytest.mark.parametrize("jump", [15, 20, 100])
def test_a_jump_past_a_threshold_is_fitted(jump):
    _, X, e = draw(8000)
    y = X[:, 1] + 0.5 * e + jump * (X[:, 0] > 2.3)
    model = IndexRegressor().fit(X[:4000], y[:4000])
    assert model.loss_ == "squared_error"
    assert model.score(X[4000:], y[4000:]) > 0.8


def test_frequency_weights_on_a_continuous_y_act_as_sampling_weights():
    rng, X, e = draw(200)
    y, counts = X[:, 0] + e, rng.integers(2, 7, 200)
    counted, sampled = (IndexRegressor(weight_kind=kind).fit(X, y, counts) for kind in ("frequency", "sampling"))
    assert_allclose(counted.predict_interval(X), sampled.predict_interval(X), atol=1e-6)


def test_copying_every_row_changes_nothing():
    _, X, e = draw(150)
    once, thrice = (IndexRegressor().fit(np.tile(X, (k, 1)), np.tile(e, k)) for k in (1, 3))
    assert not thrice.support_.any()
    assert_allclose(thrice.predict(X), once.predict(X), atol=1e-6)


def test_rows_that_agree_by_chance_or_as_a_point_mass_are_not_copies():
    _, X, e = draw(500, 6)
    assert merged_copies(Design(1.0 * (X > 0)), 1.0 * (e[:, None] > 1.5), None) is None
    X[:200], e[:200] = 0, 0
    assert merged_copies(Design(X), e[:, None], None) is None
    X[-1], e[-1] = X[-2], e[-2]
    weights = merged_copies(Design(X), e[:, None], None)[0]
    assert_allclose(weights / weights[0], np.r_[np.ones(498), 2, 0])


@given(seed=st.integers(0, 1000))
def test_a_gap_gets_the_mean_and_the_spread_of_its_regression(seed):
    rng = np.random.default_rng(seed)
    X = 3 + rng.normal(size=(20_000, 4)) @ (np.eye(4) + 0.2 * rng.random((4, 4)))
    imputation = Imputation.of(np.arange(4), X, np.ones(len(X)), np.ones(4, bool), np.zeros(4, bool))
    gaps = rng.permutation(4) < rng.integers(1, 4)
    others = np.column_stack([np.ones(len(X)), X[:, ~gaps]])
    expected, new = others @ np.linalg.lstsq(others, X[:, gaps])[0], np.where(gaps, np.nan, X[:5])
    assert_allclose(imputation.filled(new)[:, gaps], expected[:5], atol=0.01)
    errors = np.array(list(imputation.errors(new)))[:, 0]
    assert_allclose(errors[:, gaps].std(axis=0), (X[:, gaps] - expected).std(axis=0), rtol=0.2)
    assert not errors[:, ~gaps].any()


def correlated(n, d):
    rng, X, e = draw(n, d)
    X[:, 1] = 0.8 * X[:, 0] + 0.6 * X[:, 1]
    gappy = X.copy()
    gappy[rng.random(n) < 0.3, 0] = np.nan
    return X, gappy, 2 * X[:, 0] + 0.5 * e


@pytest.mark.parametrize("d", [4, 200])
def test_gaps_in_a_cause_do_not_hand_its_effect_to_a_correlate(d):
    _, gappy, y = correlated(1000, d)
    model = IndexRegressor(link="linear").fit(gappy, y)
    assert model.components_[0, 0] > 0.99
    assert np.corrcoef(model.predict(gappy)[gaps := np.isnan(gappy[:, 0])], y[gaps])[0, 1] > 0.65


def test_every_kind_of_storage_is_filled_alike():
    _, gappy, y = correlated(300, 4)
    expected = IndexRegressor(1).fit(gappy, y).predict(gappy)
    for same in sparse.csr_array(gappy), da.from_array(gappy, (100, 2)), pd.DataFrame(gappy):
        assert_allclose(IndexRegressor(1).fit(same, y).predict(same), expected, atol=1e-6)


@pytest.mark.parametrize("fitted_with_gaps", [False, True])
def test_intervals_cover_both_rows_with_gaps_and_rows_without(fitted_with_gaps):
    X, gappy, y = correlated(3000, 4)
    model = IndexRegressor().fit((gappy if fitted_with_gaps else X)[:800], y[:800])
    lacking = X[800:] * [np.nan, 1, 1, 1]
    assert 0.85 < coverage(model, lacking, y[800:]) < 0.96
    assert 0.85 < coverage(model, X[800:], y[800:]) < 0.96
    assert_allclose(model.predict_interval(lacking[:1]), model.predict_interval(lacking)[:1])


def test_a_straight_trend_is_followed_with_a_warning_and_a_wider_interval():
    rng, X, e = draw(600, 2)
    X[:, 0] = rng.integers(2022, 2025, 600)
    model = IndexRegressor().fit(X, 5 * (X[:, 0] - 2020) + X[:, 1] + e)
    with pytest.warns(OutlierWarning, match="past the fitted range, in column 0"):
        inside, beyond = model.predict_interval([[2023, 0], [2035, 0]])
    assert beyond.mean() == pytest.approx(75, abs=4)
    assert np.ptp(beyond) > 5 * np.ptp(inside)
    with pytest.warns(OutlierWarning, match="count as gaps, in column 0"):
        assert model.predict([[-999, 0], [9999, 0]]) == pytest.approx([15, 15], abs=1)


def test_second_order_stein_says_that_it_cannot_find_columns_of_nearly_all_zeros():
    rng, X, e = draw(2000, 10)
    X[:, 7] *= rng.random(2000) < 0.02
    with pytest.warns(UserWarning, match="one value in column 7. The second-order moment cannot"):
        SecondOrderStein().fit(X, (X[:, 0] + 5 * X[:, 7]) ** 2 + e)
