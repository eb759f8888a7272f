"""Defaults on skewed, coded and weighted data: never worse than the mean, and no signal in noise."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.metrics import r2_score
from sklearn.model_selection import TimeSeriesSplit

from steinindex import IndexRegressor, OutlierWarning
from steinindex._design import Design
from steinindex._design.outliers import Outliers, spread_of

pytestmark = pytest.mark.filterwarnings(
    "ignore::steinindex.NoSignalWarning", "ignore::steinindex.OutlierWarning", "error::RuntimeWarning"
)


def draw(seed=0, n=2500, d=8):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    return rng, X, X[:, :3].sum(axis=1) / 3**0.5, rng.normal(size=n)


def held_out(X, y, mean):
    model = IndexRegressor().fit(X[:500], y[:500])
    return model, r2_score(mean[500:], model.predict(X[500:]))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("seed", range(3))
def test_a_lognormal_response_is_predicted_on_its_own_side_of_zero(seed, sign):
    _, X, u, e = draw(seed)
    model, score = held_out(X, sign * np.exp(u + e), sign * np.exp(u + 0.5))
    assert model.loss_ == "tweedie"
    assert score > 0.6
    assert (sign * model.predict(5 * X)).min() >= 0
    assert model.predict(X[:500]).mean() == pytest.approx(sign * np.exp(u + e)[:500].mean())
    assert np.diff(IndexRegressor(1).fit(X[:500], sign * np.exp(u + e)[:500]).link_([-1, 0, 1])).min() > 0


def test_overdispersed_visits_with_skewed_columns():
    rng, X, u, _ = draw()
    mean = 1 + 9 * special.expit(2 * u)
    model, score = held_out(np.exp(1.5 * X), rng.poisson(rng.gamma(2, mean / 2)), mean)
    assert model.loss_ in ("poisson", "negative_binomial", "tweedie")
    assert score > 0.7


def test_proportions_stay_proportions():
    rng, X, u, _ = draw()
    mean = special.expit(2 * u)
    model, score = held_out(X, rng.beta(4 * mean, 4 * (1 - mean)), mean)
    assert (model.loss_, score > 0.97) == ("binomial", True)
    assert 0 <= model.predict(5 * X).min() < model.predict(5 * X).max() <= 1


def test_a_far_value_that_no_fitted_row_had_does_not_wreck_a_prediction():
    _, X, u, e = draw(n=140)
    model, new = IndexRegressor().fit(4500 + 50 * X, u + 0.3 * e), np.full((2, 8), 4500.0)
    new[:, 0] = 0, 3500
    with pytest.warns(OutlierWarning, match="column 0"):
        far, nearer = model.predict(new)
    assert abs(far) < 0.3
    assert nearer == pytest.approx(-20 / 3**0.5, rel=0.15)
    line = IndexRegressor(link="linear").fit(4500 + 50 * X, u + 0.3 * e)
    assert line.predict(new)[0] == pytest.approx(-90 / 3**0.5, rel=0.1)


@pytest.mark.parametrize("share", [0.002, 0.01, 0.3])
def test_a_code_is_a_gap_in_the_fit_and_in_predictions(share):
    _, X, u, e = draw()
    coded, gappy = X.copy(), X.copy()
    coded[:: int(1 / share), 0], gappy[:: int(1 / share), 0] = -999, np.nan
    with pytest.warns(OutlierWarning, match="column 0"):
        model, score = held_out(coded, u + 0.3 * e, u)
    assert score > 0.97 - share / 2
    assert_allclose(model.predict(coded), held_out(gappy, u + 0.3 * e, u)[0].predict(gappy), atol=1e-5)


@pytest.mark.parametrize("repeated", [False, True])
def test_a_signal_in_rare_large_values_is_one_straight_index(repeated):
    rng, X, _, e = draw()
    X[:, 0] = np.where(rng.random(2500) < 0.02, 100 if repeated else rng.lognormal(4.6, 0.3, 2500), 0.1 * X[:, 0])
    mean = 0.1 * X[:, 0] + 0.3 * X[:, 1]
    model, score = held_out(X, mean + 0.3 * e, mean)
    assert score > 0.99
    assert (model.n_components_, model.terms_) == (1, {})


def test_a_code_in_y_is_set_aside_unless_the_loss_is_named():
    _, X, u, e = draw(n=500)
    y = np.where(np.arange(500) < 25, -999, u + 0.3 * e)
    with pytest.warns(OutlierWarning, match="Left out 2. rows"):
        assert r2_score(u, IndexRegressor().fit(X, y).predict(X)) > 0.99
    assert IndexRegressor(loss="squared_error").fit(X, y).predict(X).mean() == pytest.approx(y.mean())


def test_a_huge_effect_of_a_rare_flag_is_no_outlier():
    rng, X, u, e = draw()
    X[:, 7] = rng.random(2500) < 0.02
    assert held_out(X, 100 * X[:, 7] + u + e, 100 * X[:, 7] + u)[1] > 0.999


def noise(kind, rng):
    X, e = rng.normal(size=(300, 10)), rng.normal(size=300)
    walks = rng.normal(size=(300, 6)).cumsum(axis=0)
    return {
        "mostly zeros": (IndexRegressor(), X, (rng.random(300) < 0.05) * np.exp(e), None),
        "survey weights": (IndexRegressor(), X, e, rng.lognormal(9, 1.2, 300)),
        "weighted flags": (IndexRegressor(), X[:, :5] > 0, e > 0, rng.uniform(500, 1500, 300)),
        "random walks": (IndexRegressor(cv=TimeSeriesSplit(4)), walks[:, 1:], walks[:, 0], None),
    }[kind]


@pytest.mark.parametrize("kind", ["mostly zeros", "survey weights", "weighted flags", "random walks"])
def test_noise_is_seldom_a_signal(kind):
    fits = (noise(kind, np.random.default_rng(seed)) for seed in range(15))
    assert sum(model.fit(X, y, weights).support_.any() for model, X, y, weights in fits) <= 2


def test_the_scale_of_sampling_weights_changes_nothing_and_that_of_counts_does():
    rng, X, _, e = draw(n=300)
    flags, y, weights = X > 0, 0.15 * (X[:, 0] > 0) + e, rng.uniform(0.5, 1.5, 300)
    light, heavy = (IndexRegressor().fit(flags, y, scale * weights) for scale in (1, 1000))
    assert_allclose(light.predict(flags), heavy.predict(flags), atol=1e-8)
    assert not heavy.support_.any()
    assert IndexRegressor(weight_kind="frequency").fit(flags[:, :3], y > 0, 1000 * weights).support_[0]


def test_a_table_of_counts_gives_its_own_proportions():
    exposed, ill, counts = [[0], [0], [1], [1]], [0, 1, 0, 1], [900, 100, 700, 300]
    model = IndexRegressor(weight_kind="frequency").fit(exposed, ill, counts)
    assert_allclose(model.link_(model.transform([[0], [1]])[:, 0]), [0.1, 0.3], atol=1e-3)
    assert_allclose(model.predict([[0], [1]]), [0.1, 0.3], atol=0.01)


@pytest.mark.parametrize("seed", range(2))
def test_a_dense_even_link_with_too_few_rows_gives_no_false_model(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2150, 100))
    y = (X @ rng.normal(size=100)) ** 2
    assert IndexRegressor().fit(X[:150], y[:150]).score(X[150:], y[150:]) > -0.08


def test_a_rising_link_seldom_gets_a_dip_from_skewed_noise():
    dips = 0
    for seed in range(10):
        _, X, u, e = draw(seed, n=260)
        model = IndexRegressor(additive=False).fit(X, (1 + 9 * special.expit(4 * u)) * np.exp(0.6 * e))
        dips += np.diff(model.link_(np.sort(model.transform(X), axis=0))).min() < -1e-6
    assert dips <= 1


@given(seed=st.integers(0, 1000), scale=st.sampled_from([-1e9, 1e-9, 1.0]), copies=st.integers(1, 200))
def test_an_outlier_is_one_in_any_units_and_however_common(seed, scale, copies):
    values = np.r_[np.random.default_rng(seed).normal(size=50), np.full(copies, 999), np.nan]
    centre, fence, void, _ = spread_of(scale * values[None])
    for reach in fence, void:
        assert np.array_equal(np.abs(scale * values - centre) > reach, values == 999)


def test_outliers_begin_at_ten_radii_and_stand_apart_beyond_a_fourfold_jump():
    bulk = np.arange(1.0, 9)  # with two pairs beyond it there are 21 values, and the nearest 16 lie within 8 of zero
    values = np.array([np.r_[0, bulk, -bulk, far, np.negative(far)] for far in ([30, 100], [30, 270], [9, 70])])
    centre, fence, void, furthest = spread_of(values)
    assert (centre.tolist(), fence.tolist(), furthest.tolist()) == ([0] * 3, [80] * 3, [100, 270, 70])
    assert void == pytest.approx([np.inf, np.sqrt(30 * 270), np.inf])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.csc_array])
def test_a_reading_is_filling_and_clipping(form):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=400), rng.lognormal(0, 2, 400), np.arange(400) < 3, rng.normal(size=400)])
    X[[7, 9], 0], X[:50, 3] = (1e6, -300), np.nan
    weights = rng.integers(0, 3, 400) + 1.0 * np.isin(np.arange(400), [7, 9])
    design = Design(form(X), weights)
    reading = Outliers.of(design).reading
    assert reading.applies.tolist() == [True, True, False, True]
    expected = X.copy()
    expected[[7, 9], 0], expected[:, 1] = np.nan, X[:, 1].clip(max=reading.centre[1] + reading.clip[1])
    expected = (expected - np.ma.average(np.ma.masked_invalid(expected), 0, weights).data).astype(float)
    expected = np.nan_to_num(expected)
    expected /= np.sqrt(np.average(expected**2, 0, weights))
    assert_allclose(design.read_as(reading).columns(np.arange(4)), expected, atol=1e-9)
    assert_allclose(design.read_as(reading).dot(np.eye(4)), expected, atol=1e-9)


@pytest.mark.parametrize(("offset", "unit"), [(5, 1e-6), (-5, -1e-6), (0.5, 1e-6), (1e9, 1), (5, 1e-2), (5, 0.1)])
def test_a_skewed_y_far_from_zero_keeps_its_signal(offset, unit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 10))
    y = offset + unit * (np.exp(0.6 * (X[:, 0] - X[:, 1])) + 0.3 * rng.normal(size=400))
    assert IndexRegressor().fit(X, y).score(X, y) > 0.9
