"""Very many rows: the search sees a sample, and the finish must give what a fit to all the rows would."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

from steinindex import IndexClassifier, IndexRegressor, IndexSurvival, NoSignalWarning, OutlierWarning
from steinindex._search import constants
from steinindex._search.tall import samples
from steinindex.datasets import subspace_sine

N = 8000


@pytest.fixture(autouse=True)
def searched(monkeypatch):
    """Samples of 500 rows, so that these tables count as tall. Gives the sizes that were searched."""
    sizes, search = [], samples.search
    monkeypatch.setattr(constants, "SEARCHED_ROWS", 500)
    monkeypatch.setattr(samples, "search", lambda task, *rest: sizes.append(task.design.n_rows) or search(task, *rest))
    return sizes


def draw(seed=0, d=6):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((N, d))
    return rng, X, (X[:, 0] + X[:, 1]) / np.sqrt(2), rng.standard_normal(N)


def on_every_row(model, *data, **given):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "SEARCHED_ROWS", N)
        return type(model)(**model.get_params()).fit(*data, **given)


def test_a_straight_fit_is_least_squares_on_all_the_rows(searched):
    rng, X, u, e = draw()
    weights = rng.integers(0, 3, N)
    model = IndexRegressor(link="linear").fit(X, u + e, weights)
    assert searched[0] < N / 8
    assert_allclose(model.predict(X), LinearRegression().fit(X[:, :2], u + e, weights).predict(X[:, :2]), atol=0.02)


def test_classes_reach_the_maximum_of_the_likelihood():
    rng, X, _, _ = draw()
    y = (np.column_stack([X[:, 0], X[:, 1], np.zeros(N)]) * 1.5 + rng.gumbel(size=(N, 3))).argmax(axis=1)
    exact = LogisticRegression(C=1e6, tol=1e-8).fit(X[:, :2], y).predict_proba(X[:, :2])
    assert_allclose(IndexClassifier(2, link="linear").fit(X, y).predict_proba(X), exact, atol=0.01)


def test_counts_with_an_exposure_reach_it_too():
    rng, X, u, _ = draw()
    exposure = rng.uniform(0.5, 5, N)
    y = rng.poisson(exposure * np.exp(u / 2))
    exact = PoissonRegressor(alpha=0, tol=1e-8).fit(X[:, :2], y / exposure, exposure).predict(X[:, :2])
    model = IndexRegressor(link="linear", loss="poisson").fit(X, y, exposure=exposure)
    assert_allclose(model.predict(X), exact, rtol=0.02)


def test_survival_agrees_with_a_fit_to_every_row():
    rng, X, u, _ = draw()
    time = rng.exponential(np.exp(-u))
    y = pd.DataFrame({"event": time < 1.5, "time": time.clip(max=1.5)})
    model = IndexSurvival(link="linear").fit(X, y)
    assert_allclose(model.predict_survival(X, [1]), on_every_row(model, X, y).predict_survival(X, [1]), atol=0.01)


def test_two_indices_are_as_exact_as_from_every_row():
    _, X, u, e = draw()
    mean, truth = np.sin(u) + (X[:, 2] - X[:, 3]) ** 2 / 2, np.array([[1, 1, 0, 0, 0, 0], [0, 0, 1, -1, 0, 0]])
    model = IndexRegressor().fit(X, mean + 0.5 * e)
    whole = on_every_row(model, X, mean + 0.5 * e)
    assert subspace_sine(model.components_, whole.components_) < 0.3 * subspace_sine(whole.components_, truth) + 1e-3
    assert np.mean((model.predict(X) - mean) ** 2) < 1.5 * np.mean((whole.predict(X) - mean) ** 2)


def test_a_column_too_weak_for_the_sample_enters_in_the_finish(searched):
    _, X, u, e = draw()
    model = IndexRegressor(structure="sparse").fit(X, 2 * u + 0.07 * X[:, 4] + e)
    assert np.flatnonzero(model.selected_).tolist() == [0, 1, 4]
    assert len(searched) == 1


def test_a_signal_too_weak_for_the_sample_brings_a_larger_search(searched):
    _, X, u, e = draw()
    model = IndexRegressor(structure="sparse").fit(X, 0.08 * u**2 + e)
    assert np.flatnonzero(model.support_).tolist() == [0, 1]
    assert searched[-1] > 2 * searched[0]


def test_noise_is_searched_once(searched):
    _, X, _, e = draw()
    with pytest.warns(NoSignalWarning):
        model = IndexRegressor().fit(X, e)
    assert model.predict(X) == pytest.approx(np.full(N, e.mean()), abs=0.1)
    assert len(searched) == 1


@pytest.mark.parametrize("count", [2, 300])
def test_codes_in_y_are_left_out_whether_or_not_they_are_sampled(count):
    rng, X, u, e = draw()
    y = np.tanh(u) + 0.3 * e
    y[rng.choice(N, count, replace=False)] = 9999
    with pytest.warns(OutlierWarning, match=f"Left out {count} rows"):
        model = IndexRegressor().fit(X, y)
    assert np.abs(model.predict(X) - np.tanh(u)).mean() < 0.02


def test_terms_factors_and_gaps_are_finished_too():
    rng, X, u, e = draw()
    frame, codes = pd.DataFrame(X).add_prefix("x"), rng.choice(5, N, p=[0.4, 0.3, 0.2, 0.099, 0.001])
    frame["site"], is_gap = pd.Categorical(codes), rng.random(N) < 0.1
    frame.loc[is_gap, "x5"] = np.nan
    mean = np.tanh(u) + np.array([0, 1, -1, 0.5, 3])[codes] + np.where(is_gap, 1.5, np.cos(X[:, 5]))
    errors = IndexRegressor(adjust_for=["site", "x5"]).fit(frame, mean + 0.3 * e).predict(frame) - mean
    assert np.sqrt(np.mean(errors**2)) < 0.04
    assert abs(errors[codes == 4].mean()) < 0.4


def test_a_kernel_gains_from_the_rows_beyond_the_sample(searched):
    _, X, _, e = draw()
    mean = np.maximum(X[:, 0], X[:, 1]) * (X[:, 2] > 0) + np.abs(X[:, 3] * X[:, 4]) + np.sin(2 * X[:, 5])
    y = mean + 0.3 * e
    tall, short = (IndexRegressor().fit(X[:n], y[:n]) for n in (6000, 500))
    errors = [np.mean((own.predict(X[6000:]) - mean[6000:]) ** 2) for own in (tall, short)]
    assert searched == [500, 500]
    assert tall.members_["kernel"] > 0.3
    assert errors[0] < 0.7 * errors[1]


def test_constraints_hold_after_the_finish():
    _, X, u, e = draw()
    y = np.tanh(2 * u) - 0.1 * u**2 - 0.1 * X[:, 2] + 0.3 * e
    assert IndexRegressor(positive=True).fit(X, y).components_.min() == 0
    assert np.diff(IndexRegressor(link="monotone").fit(X, y).link_(np.linspace(-4, 4, 200))).min() > -1e-6
    assert IndexRegressor(n_nonzero=2).fit(X, y).support_.sum() == 2


def test_the_link_reaches_as_far_as_the_rows_do():
    rng, _, _, e = draw()
    X = rng.standard_t(4, (N, 6))
    mean = X[:, 0] ** 2 / 4
    model = IndexRegressor().fit(X, mean + e)
    furthest = np.argsort(mean)[-10:]
    assert_allclose(model.predict(X[furthest]), mean[furthest], rtol=0.1)


def test_clusters_do_not_make_their_chance_columns_certain():
    rng, X, u, e = draw(d=10)
    groups = np.arange(N) // 100
    X[:, 2:] = rng.standard_normal((80, 8))[groups]
    model = IndexRegressor(structure="sparse").fit(X, 2 * u + rng.standard_normal(80)[groups] + e, groups=groups)
    assert np.flatnonzero(model.support_).tolist() == [0, 1]


def test_intervals_cover():
    _, X, u, e = draw()
    y = u + special.expit(2 * X[:, 3]) * e
    lower, upper = IndexRegressor().fit(X[:6000], y[:6000]).predict_interval(X[6000:]).T
    assert ((lower <= y[6000:]) & (y[6000:] <= upper)).mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("stored", [sparse.csr_array, lambda X: da.from_array(X, chunks=(3000, 4))])
def test_the_storage_changes_nothing(stored):
    _, X, u, e = draw()
    models = [IndexRegressor().fit(own, np.tanh(u) + 0.3 * e) for own in (X, stored(X))]
    assert_allclose(*(own.predict(X) for own in models), atol=1e-6)


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 1000))
def test_the_order_of_the_rows_changes_nothing(seed):
    rng, X, u, e = draw(seed)
    y, order = np.round(2 * np.tanh(u) + e), rng.permutation(N)
    models = [IndexRegressor(structure="sparse").fit(X[rows], y[rows]) for rows in (order, slice(None))]
    assert_allclose(*(own.predict(X) for own in models), atol=1e-6)


def test_a_table_of_counts_is_never_thinned(searched):
    X = np.array(list(np.ndindex(2, 2, 2, 2)), float).repeat(2, axis=0)
    y, chance = np.arange(32) % 2, special.expit(X[:, 0] - X[:, 1])
    counts = np.round(3000 * np.where(y, chance, 1 - chance))
    model = IndexClassifier(weight_kind="frequency").fit(X, y, counts)
    assert searched == [32]
    assert_allclose(model.predict_proba(X)[:, 1], chance, atol=0.01)


def test_codes_do_not_take_with_them_far_values_that_x_explains():
    rng, X, u, e = draw()
    X[:, 5] = rng.random(N) < 0.02
    y = u + 300 * X[:, 5] + e
    y[rng.choice(N, 200, replace=False)] = -9999
    with pytest.warns(OutlierWarning, match="Left out 200 rows"):
        model = IndexRegressor().fit(X, y)
    assert np.diff(model.predict(np.outer([0, 1], np.arange(6) == 5))) == pytest.approx(300, rel=0.02)
