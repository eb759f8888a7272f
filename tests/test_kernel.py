"""The kernel member of the stack."""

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
from steinindex._likelihoods import Gaussian
from steinindex._search import constants
from steinindex._search.members import kernel_fit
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
    assert model.members_["kernel"] > 0.3
    assert r2_score(MEAN[NEW], model.predict(X[NEW])) > r2_score(MEAN[NEW], plain.predict(X[NEW])) + 0.02


def test_a_kernel_model_keeps_the_identities_of_any_other(model, tmp_path):
    predictions = model.predict(X[NEW])
    assert_allclose(model.link_(model.transform(X[NEW])), predictions)
    assert_allclose(model.predict_terms(X[NEW]).sum(axis=1), predictions, atol=1e-9)
    assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    steinindex.save(model, tmp_path / "model.npz")
    assert np.array_equal(steinindex.load(tmp_path / "model.npz").predict(X[NEW]), predictions)


def test_no_centre_is_a_row():
    X, y = make_friedman1(150, 5, noise=0.3, random_state=0)
    model = IndexRegressor().fit(X, y + 3 * (X[:, 0] > 0.5) * (X[:, 2] > 0.5) * (X[:, 4] > 0.3))
    (member,) = (member for member in model._stack if member.link.kernel)
    kernel = member.link.kernel
    rows = along((X - model.mean_) @ member.directions, kernel.knots, kernel.warps)
    assert cdist(rows, kernel.centres).min() > 1e-6


def test_it_matches_boosted_trees_on_a_smooth_table():
    X, y = make_friedman1(2400, noise=1.0, random_state=0)
    models = IndexRegressor(), GradientBoostingRegressor(random_state=0)
    ours, trees = (model.fit(X[:400], y[:400]).score(X[400:], y[400:]) for model in models)
    assert ours > trees


def test_it_matches_boosted_trees_on_classes():
    y = np.digitize(Y, [-0.5, 1])
    model = IndexClassifier().fit(X[SEEN], y[SEEN])
    trees = GradientBoostingClassifier(n_estimators=50, random_state=0).fit(pd.get_dummies(X).fillna(0)[SEEN], y[SEEN])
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
    kernel = kernel_fit.kernel_fit(task, kernel_fit.Axes.of(task, np.eye(4), 0), np.ones(4), 0).kernel
    below, above = along(np.outer([-0.3, 0.3], np.ones(4)), kernel.knots, kernel.warps)
    lengths, at_zero = kernel.warps[:, -1], above - below
    assert lengths[2:].max() < 0.2 * lengths[:2].min()
    assert (at_zero[:2] > 0.6 * lengths[:2]).all()


def test_no_interval_closes_however_level_the_fit_is_across_it():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1))
    task = task_of(X, Gaussian(1.0 * (X[:, 0] > 0), np.ones(300)))
    kernel = kernel_fit.kernel_fit(task, kernel_fit.Axes.of(task, np.eye(1), 0), np.ones(1), 0).kernel
    shares, plain = np.diff(kernel.warps) / kernel.warps[0, -1], kernel_fit._plain_widths(kernel.knots)
    least = constants.LEAST_STRETCH / (1 + constants.LEAST_STRETCH)
    assert (shares / (plain / plain.sum())).min() == pytest.approx(1.25 * least, rel=0.2)


def test_centres_follow_the_weights_and_are_as_spread_as_the_rows():
    points = np.random.default_rng(0).normal(size=(3000, 8))
    centres = kernel_fit._centres(points, (points**2).sum(axis=1), np.where(points[:, 0] > 0, 4.0, 1.0), 200)
    assert np.mean(centres[:, 0] > 0) == pytest.approx(0.8, abs=0.06)
    assert centres[:, 1:].std() == pytest.approx(1, abs=0.07)
    assert cdist(points, centres).min() > 0.01


def test_a_column_that_only_goes_with_an_interaction_is_no_discovery():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(600, 7))
    X[:, 5] = 0.6 * (X[:, 0] + X[:, 1]) + 0.5 * X[:, 5]
    up = X > 0
    y = 2 * up[:, 0] * up[:, 1] - 2 * up[:, 2] * up[:, 3] + 1.5 * (up[:, 4] ^ up[:, 0]) + 0.6 * rng.normal(size=600)
    model = IndexRegressor().fit(X, y)
    p_values = steinindex.infer(model, X, y).groupby("feature")["p_feature"].min()
    assert np.flatnonzero(p_values < 0.01).tolist() == [0, 1, 2, 3, 4]
    assert {1, 2, 3} <= set(steinindex.credible_sets(model, X, y)["feature"]) <= {0, 1, 2, 3, 4}


def test_classes_that_interact_in_a_few_factors_are_found_among_many_columns():
    rng = np.random.default_rng(0)
    corners = rng.choice([-1, 1], (1100, 4))
    X = rng.normal(size=(1100, 310))
    X[:, :20] = 0.1 * X[:, :20] + (corners + 0.3 * rng.normal(size=(1100, 4))) @ rng.normal(size=(4, 20))
    y = corners.prod(axis=1) > 0
    assert IndexClassifier().fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.9
