"""Prediction intervals, against the quantiles of the noise that was planted."""

from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

from steinindex import IndexRegressor, load, save
from steinindex._predictor.spread import Spread, Variance
from steinindex._search.spread import _tails

N = 1500
rng = np.random.default_rng(0)
X = rng.standard_normal((4 * N, 12))
U, SPREAD = X[:, 0] - 0.5 * X[:, 1], np.exp(0.5 * X[:, 7])
Y = np.tanh(U) + SPREAD * rng.standard_normal(4 * N)


@pytest.fixture(scope="module")
def model():
    return IndexRegressor().fit(X[:N], Y[:N])


def covered(intervals, y):
    return (intervals[:, 0] <= y) & (y <= intervals[:, 1])


def test_the_width_follows_a_column_that_moves_only_the_spread(model):
    intervals, spread = model.predict_interval(X[N:], level=0.8), SPREAD[N:]
    assert not model.support_[7]
    assert_allclose(np.quantile(np.diff(intervals)[:, 0] / spread, [0.1, 0.9]), 2 * stats.norm.ppf(0.9), rtol=0.15)
    for rows in spread < 0.6, spread > 1.6:
        assert covered(intervals, Y[N:])[rows].mean() == pytest.approx(0.8, abs=0.05)


@pytest.mark.filterwarnings("ignore::steinindex.OutlierWarning")
@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(1e-6, 1 - 1e-9), st.floats(1e-6, 1 - 1e-9))
def test_intervals_are_finite_and_nested(model, one, other):
    inner, outer = (model.predict_interval(100 * X[:20] ** 3, level) for level in sorted([one, other]))
    assert np.isfinite(outer).all()
    assert (np.diff(np.column_stack([outer[:, 0], inner, outer[:, 1]])) >= -1e-9).all()


def test_a_factor_that_is_adjusted_for_can_move_the_spread():
    frame = pd.DataFrame({"u": U, "site": np.resize(["a", "b", "c"], 4 * N)})
    y = U + frame.site.map({"a": 3, "b": 1, "c": 1}) * np.random.default_rng(1).standard_normal(4 * N)
    fitted = IndexRegressor(adjust_for=["site"], loss="squared_error").fit(frame[:N], y[:N])
    widths = np.diff(fitted.predict_interval(frame[:3].assign(u=0.0)))[:, 0]
    assert_allclose(widths, np.array([3, 1, 1]) * 2 * stats.norm.ppf(0.95), rtol=0.15)


@pytest.mark.parametrize(
    ("truth", "tolerance"),
    [
        (stats.poisson(np.exp(1 + 0.7 * U)), 0.08),
        (stats.gamma(2, scale=np.exp(0.7 * U)), 0.1),
        (stats.beta(9 * special.expit(U), 9 * special.expit(-U)), 0.1),
    ],
    ids=["counts", "amounts", "proportions"],
)
def test_the_ends_are_the_true_quantiles_and_keep_to_the_support(truth, tolerance):
    y = truth.rvs(random_state=0)
    intervals, expected = IndexRegressor().fit(X[:N], y[:N]).predict_interval(X), np.transpose(truth.interval(0.9))
    assert np.abs(intervals - expected).mean() < tolerance * np.diff(expected).mean()
    assert np.min(truth.support()[0]) <= intervals.min()
    assert intervals.max() <= np.max(truth.support()[1])
    assert (intervals % 1 == 0).all() == (y.dtype.kind == "i")


def test_zeros_are_inside_wherever_they_are_common():
    own, mean = np.random.default_rng(1), np.exp(0.7 * U)
    y = own.gamma(2 * own.poisson(mean), 0.5)
    lower = IndexRegressor().fit(X[:N], y[:N]).predict_interval(X)[:, 0]
    assert (lower[np.exp(-mean) > 0.15] == 0).mean() > 0.97
    assert (lower[np.exp(-mean) < 0.005] > 0).all()


def test_the_skew_of_the_noise_may_change_with_the_mean():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    model = IndexRegressor().fit(X, 3 * X[:, 0] + np.sign(X[:, 0]) * (rng.exponential(size=3000) - 1))
    ends = np.array(stats.expon(-1).interval(0.9))
    assert_allclose(model.predict_interval([[-1, 0, 0], [1, 0, 0]]), [-3 - ends[::-1], 3 + ends], atol=0.3)


def test_tails_allow_for_values_that_a_bound_has_stopped():
    rng, ones = np.random.default_rng(0), np.ones(20_000)
    noise, bounds = rng.normal(size=20_000), -rng.uniform(0.3, 4, 20_000)
    at_bounds = np.column_stack([noise < bounds, ones < 0])
    logits, quantiles = _tails(np.maximum(noise, bounds)[:, None], ones, at_bounds, ones, ones[None], 200)
    expected = stats.norm.ppf((special.expit(logits) * 201 - 0.5) / 200)
    assert_allclose(quantiles[:, 0], [expected, -expected], atol=0.1)


def test_a_logistic_tail_is_continued_past_the_residuals_and_scaled_by_the_variance_function():
    logits, means = np.linspace(-4, 0, 16), np.array([1.0, 10])
    quantiles = np.array([[logits], [-logits]])
    spread = Spread(Variance(1.0, 0.5), None, {}, np.zeros(2), means[:1], logits, quantiles, False, False)
    for level in 0.8, 0.9999:
        expected = stats.logistic(means, stats.nbinom(2, 2 / (2 + means)).std()).interval(level)
        assert_allclose(spread.interval(means, {}, level, np.zeros(2), np.zeros(2)).T, expected)


def test_exposure_and_two_values():
    own = np.random.default_rng(1)
    years = own.uniform(1, 30, 4 * N)
    y = own.poisson(years * np.exp(0.5 * U))
    fitted = IndexRegressor(loss="poisson").fit(X[:N], y[:N], exposure=years[:N])
    assert covered(fitted.predict_interval(X, exposure=years), y).mean() == pytest.approx(0.92, abs=0.025)
    fitted = IndexRegressor(link="monotone").fit(X[:N], np.where(3 * U[:N] > own.logistic(size=N), 7, 2))
    assert fitted.predict_interval(np.outer([-3, 0, 3], np.eye(12)[0])).tolist() == [[2, 2], [2, 7], [7, 7]]


def test_new_groups_are_covered_although_the_fitted_ones_can_be_told_apart():
    def groups_of_ten(seed):
        own, groups = np.random.default_rng(seed), np.arange(400) // 10
        X = own.standard_normal((40, 30))[groups] + 0.05 * own.standard_normal((400, 30))
        return X, 2 * X[:, 0] + own.standard_normal(40)[groups] + 0.2 * own.standard_normal(400), groups

    new_X, new_y = (np.concatenate(own) for own in zip(*(groups_of_ten(seed)[:2] for seed in range(1, 9)), strict=True))
    shares = []
    for X, y, groups in map(groups_of_ten, range(10, 15)):
        fits = (IndexRegressor(link="linear").fit(X, y, groups=own) for own in (groups, None))
        shares.append([covered(own.predict_interval(new_X), new_y).mean() for own in fits])
    aware, unaware = np.mean(shares, axis=0)
    assert aware == pytest.approx(0.9, abs=0.06)
    assert unaware < 0.6


def test_files_and_other_kinds_of_x_give_the_same(model, tmp_path):
    expected = model.predict_interval(X[:50])
    save(model, tmp_path / "model.npz")
    assert_array_equal(load(tmp_path / "model.npz").predict_interval(X[:50]), expected)
    np.save(tmp_path / "X.npy", X[:50])
    for kind in sparse.csr_array(X[:50]), np.load(tmp_path / "X.npy", mmap_mode="r"), da.from_array(X[:50], 25):
        assert_allclose(model.predict_interval(kind), expected)
    with np.load(tmp_path / "model.npz") as arrays:
        assert max(max(arrays[name].shape, default=0) for name in arrays if name != "manifest.json") < N / 2


def test_mistakes(model):
    with pytest.raises(ValueError, match="level must be a number between 0 and 1"):
        model.predict_interval(X, level=90)
    old = load(Path(__file__).parent / "model_files/version_1/regressor.npz")
    with pytest.raises(ValueError, match="without prediction intervals. Fit it again"):
        old.predict_interval(np.zeros((1, old.n_features_in_)))
