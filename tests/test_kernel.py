"""The link of many indices, and the one model that an average of fits becomes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.datasets import make_friedman1
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.metrics import log_loss, r2_score
from tasks import task_of

import steinindex
from steinindex import IndexClassifier, IndexRegressor
from steinindex._likelihoods import Gaussian, Multinomial, class_contrasts
from steinindex._search import constants
from steinindex._search.members import averaging, kernel_fit
from steinindex._search.structures.growth import SPARSE
from steinindex._smooths import Kernel, KernelBasis, along


def table(n, seed=0):
    """Correlated columns with steps that act together, a factor and gaps. Also returns the true mean."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(0.6 * rng.normal(size=(n, 1)) + 0.8 * rng.normal(size=(n, 6)), columns=list("abcdef"))
    X["site"] = rng.choice(list("pqrs"), n)
    steps = 1.0 * (X[list("abcde")] > 0)
    mean = 2 * steps.a * steps.b - 2 * steps.c * steps.d * (X.site != "q") + 1.5 * steps.e * (X.site == "p") + X.a / 2
    X.loc[rng.random(n) < 0.05, "b"] = np.nan
    return X, mean.to_numpy(), rng.normal(size=n)


X, MEAN, NOISE = table(2600)
Y, SEEN, NEW = MEAN + 0.4 * NOISE, slice(600), slice(600, None)


@pytest.fixture(scope="module")
def model():
    return IndexRegressor().fit(X[SEEN], Y[SEEN])


def test_steps_that_act_together_get_a_kernel_that_beats_the_model_without_one(model):
    plain = IndexRegressor(additive=False).fit(X[SEEN], Y[SEEN])
    assert model.structure_ == "kernel"
    assert r2_score(MEAN[NEW], model.predict(X[NEW])) > r2_score(MEAN[NEW], plain.predict(X[NEW])) + 0.02


def test_a_kernel_model_keeps_the_identities_of_any_other(model, tmp_path):
    predictions = model.predict(X[NEW])
    assert_allclose(model.link_(model.transform(X[NEW])), predictions)
    assert_allclose(model.predict_terms(X[NEW]).sum(axis=1), predictions, atol=1e-9)
    assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    assert_allclose(model.predict_terms(X[SEEN]).iloc[:, :-1].mean(), 0, atol=1e-6)
    steinindex.save(model, tmp_path / "model.npz")
    assert np.array_equal(steinindex.load(tmp_path / "model.npz").predict(X[NEW]), predictions)


@pytest.mark.parametrize("kind", ["number", "counts", "classes", "adjusted"])
def test_the_one_model_predicts_what_the_average_does(kind, monkeypatch):
    found, merge = [], averaging.Average.model
    monkeypatch.setattr(averaging.Average, "model", lambda own: found.append(own) or merge(own))
    monkeypatch.setattr(constants, "NEGLIGIBLE_LINK", 0.0)
    counts = np.random.default_rng(0).poisson(np.exp(1 + MEAN / 2))
    y = {"counts": counts, "classes": np.digitize(Y, [-0.5, 1])}.get(kind, Y)[:500]
    model = IndexClassifier() if kind == "classes" else IndexRegressor(adjust_for=["f"] if kind == "adjusted" else None)
    model.fit(X[:500], y)
    eta = model.link_.linear_predictor(model.transform(X[:500]))
    assert_allclose(eta, found[-1].predicted(np.arange(500)), atol=1e-6)


def test_the_terms_hold_the_main_effects(model):
    parts = model.predict_terms(X[NEW])
    for column in "acde":
        slopes = [np.polyfit(X[NEW][column] > 0, parts[name], 1)[0] for name in (column, "(link)")]
        assert abs(slopes[1]) < 0.2 < abs(slopes[0])


def test_indices_come_in_the_order_of_what_they_explain(model):
    values, k = model.transform(X[SEEN]), model.n_components_
    steps = np.eye(k + 1)[:k] * values.std(axis=0) / 2
    changes = [np.mean((model.link_(values + step) - model.link_(values - step)) ** 2) for step in steps]
    assert min(changes[:2]) > 2 * max(changes[-2:])


def test_no_centre_is_a_row():
    X, y = make_friedman1(150, 5, noise=0.3, random_state=0)
    model = IndexRegressor().fit(X, y + 3 * (X[:, 0] > 0.5) * (X[:, 2] > 0.5) * (X[:, 4] > 0.3))
    kernel = model.link_.kernel
    rows = along(model.transform(X)[:, :-1] @ kernel.mixing, kernel.knots, kernel.warps)
    assert cdist(rows, kernel.centres).min() > 1e-6


def test_it_matches_boosted_trees_on_a_smooth_table():
    X, y = make_friedman1(2400, noise=1.0, random_state=0)
    models = IndexRegressor(), GradientBoostingRegressor(random_state=0)
    ours, trees = (model.fit(X[:400], y[:400]).score(X[400:], y[400:]) for model in models)
    assert ours > trees


def test_classes_may_have_more_indices_than_there_are_classes():
    y = np.digitize(Y, [-0.5, 1])
    model = IndexClassifier().fit(X[SEEN], y[SEEN])
    trees = GradientBoostingClassifier(n_estimators=50, random_state=0).fit(pd.get_dummies(X).fillna(0)[SEEN], y[SEEN])
    assert model.n_components_ > 3
    peer = log_loss(y[NEW], trees.predict_proba(pd.get_dummies(X).fillna(0)[NEW]))
    assert log_loss(y[NEW], model.predict_proba(X[NEW])) < peer + 0.05


def test_most_planted_problems_on_correlated_columns_keep_their_one_index():
    kept = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = 0.7 * rng.normal(size=(400, 1)) + 0.7 * rng.normal(size=(400, 10))
        model = IndexRegressor().fit(X, 2 * np.tanh(X[:, :3] @ [1, 0.8, -0.6]) + 0.5 * rng.normal(size=400))
        kept.append((model.n_components_, model.terms_) == (1, {}))
    assert sum(kept) >= 8


@settings(max_examples=20)
@given(seed=st.integers(0, 1000), count=st.integers(1, 12))
def test_the_basis_has_the_kernel_for_its_prior_covariance(seed, count):
    rng = np.random.default_rng(seed)
    centres, points = rng.random((count, 3)), rng.random((7, 3))
    basis, coefficients = KernelBasis(0, centres=centres), rng.normal(size=(count + 1, 2))
    level, own = basis.of_centres(coefficients)
    ends = np.tile([0.0, 1.0], (3, 1))
    kernel = Kernel(np.eye(3), ends, ends, centres, own, np.zeros((3, 2, 2)))
    assert_allclose(level + kernel(points), basis.values(points) @ coefficients, atol=1e-8)
    gram = np.exp(-np.abs(centres[:, None] - centres).sum(axis=2))
    assert_allclose(own.T @ gram @ own, coefficients[1:].T @ coefficients[1:], rtol=1e-2, atol=1e-3)


def test_the_axes_are_stretched_where_y_changes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 4))
    task = task_of(X, Gaussian(2.0 * (X[:, 0] > 0) * (X[:, 1] > 0) + 0.2 * rng.normal(size=500), np.ones(500)))
    kernel = kernel_fit.kernel_fit(task, SPARSE.empty(task), np.ones(4)).kernel
    below, above = along(np.outer([-0.3, 0.3], np.ones(4)), kernel.knots, kernel.warps)
    lengths, at_zero = kernel.warps[:, -1], above - below
    assert lengths[2:].max() < 0.2 * lengths[:2].min()
    assert (at_zero[:2] > 0.6 * lengths[:2]).all()


def test_no_interval_closes_however_level_the_fit_is_across_it():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1))
    task = task_of(X, Gaussian(1.0 * (X[:, 0] > 0), np.ones(300)))
    kernel = kernel_fit.kernel_fit(task, SPARSE.empty(task), np.ones(1)).kernel
    shares, plain = np.diff(kernel.warps) / kernel.warps[0, -1], kernel_fit._plain_widths(kernel.knots)
    least = constants.LEAST_STRETCH / (1 + constants.LEAST_STRETCH)
    assert (shares / (plain / plain.sum())).min() == pytest.approx(1.25 * least, rel=0.2)


def test_centres_follow_the_weights_and_are_as_spread_as_the_rows():
    points = np.random.default_rng(0).normal(size=(3000, 8))
    centres = kernel_fit._centres(points, np.where(points[:, 0] > 0, 4.0, 1.0), 200)
    assert np.mean(centres[:, 0] > 0) == pytest.approx(0.8, abs=0.06)
    assert centres[:, 1:].std() == pytest.approx(1, abs=0.07)
    assert cdist(points, centres).min() > 0.01


def test_shares_of_classes_maximise_the_likelihood_and_are_never_negative():
    rng = np.random.default_rng(0)
    etas = rng.normal(size=(3, 20000, 2))
    y = (np.tensordot([1.5, 0.4, -0.3], etas, 1) @ class_contrasts(3) + rng.gumbel(size=(20000, 3))).argmax(axis=1)
    assert_allclose(averaging.best_shares(Multinomial(y, np.ones(20000), 3), list(etas)), [1.5, 0.4, 0], atol=0.06)


def test_shares_follow_many_rows_and_the_prior_with_few():
    rng = np.random.default_rng(0)
    etas = list(rng.normal(size=(2, 20000, 1)))
    y = (0.9 * etas[0] + 0.1 * etas[1])[:, 0] + rng.normal(size=20000)
    assert_allclose(averaging.best_shares(Gaussian(y, np.ones(20000)), etas), [0.9, 0.1], atol=0.02)
    assert_allclose(averaging.best_shares(Gaussian(y, np.full(20000, 1e-5)), etas), 0.5, atol=0.1)


def test_a_column_that_only_goes_with_an_interaction_is_no_discovery():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(600, 7))
    X[:, 5] = 0.6 * (X[:, 0] + X[:, 1]) + 0.5 * X[:, 5]
    up = X > 0
    y = 2 * up[:, 0] * up[:, 1] - 2 * up[:, 2] * up[:, 3] + 1.5 * (up[:, 4] ^ up[:, 0]) + 0.6 * rng.normal(size=600)
    model = IndexRegressor().fit(X, y)
    assert model.structure_ == "kernel"
    p_values = steinindex.infer(model, X, y).groupby("feature")["p_feature"].min()
    assert np.flatnonzero(p_values < 0.01).tolist() == [0, 1, 2, 3, 4]
    assert {1, 2, 3} <= set(steinindex.credible_sets(model, X, y)["feature"]) <= {0, 1, 2, 3, 4}
