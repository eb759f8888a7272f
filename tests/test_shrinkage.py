"""Dense signals, against scikit-learn's ridge and lasso, and dependent rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso, Ridge, RidgeCV
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_val_score

from steinindex import IndexRegressor
from steinindex._columns import Columns
from steinindex._design import Design
from steinindex._likelihoods import Gaussian
from steinindex._search import constants, shrinkage
from steinindex._search.growth import SPARSE
from steinindex._search.heldout import given_folds
from steinindex._search.task import Task
from steinindex.datasets import LINKS, subspace_sine

pytestmark = pytest.mark.filterwarnings("ignore::steinindex.NoSignalWarning")


@pytest.fixture(params=[(80, 15), (40, 300)])
def problem(request):
    rng = np.random.default_rng(0)
    n, d = request.param
    X, weights = rng.normal(size=(n, d)), rng.integers(1, 4, n).astype(float)
    y = X[:, :4].sum(axis=1) + rng.normal(size=n)
    task = Task(Design(X, weights), Columns(d), Gaussian(y, weights), "auto", np.zeros(0, int))
    held = np.arange(n)[:, None] % 4 == np.arange(4)
    return shrinkage.LeastSquares(SPARSE.null_fit(task), given_folds(~held, held, None))


def test_ridge_is_ridge(problem, monkeypatch):
    monkeypatch.setattr(constants, "RIDGE_PENALTIES", np.array([0.1]))
    task, found = problem.task, shrinkage.ridge(problem)
    Z, y, weights = task.design.columns(np.arange(task.design.n_columns)), task.likelihood.y, task.likelihood.weights
    # At a ridge solution the gradient is the penalty times the coefficients.
    penalty = np.median(
        Z.T
        @ (weights * (y - np.average(y, weights=weights) - Z @ found.coefficients[:, -1, 0]))
        / found.coefficients[:, -1, 0]
    )
    assert_allclose(found.coefficients[:, -1, 0], Ridge(penalty).fit(Z, y, weights).coef_, atol=1e-4)
    train, test = problem.folds.training[:, 0] > 0, problem.folds.tests[0]
    fold = Ridge(penalty * weights[train].sum() / weights.sum()).fit(Z[train], y[train], weights[train])
    assert_allclose(
        found.held_out[: len(test), 0], fold.predict(Z[test]) - np.average(y[train], weights=weights[train]), atol=1e-3
    )


def test_lasso_is_the_mean_of_lassos(problem, monkeypatch):
    monkeypatch.setattr(constants, "LASSO_COLUMNS", 3)  # so that the working set must grow
    monkeypatch.setattr(shrinkage.LeastSquares, "plausibility", lambda _, errors: 1.0 * (np.arange(len(errors)) == 4))
    task, found = problem.task, shrinkage.lasso(problem).coefficients[:, -1, 0]
    Z, y, weights = task.design.columns(np.arange(task.design.n_columns)), task.likelihood.y, task.likelihood.weights
    largest = max(np.abs(Z.T @ (own * (y - own @ y))).max() for own in problem.shares.T)
    penalty = largest * constants.LASSO_DEPTHS[Z.shape[1] > len(y)] ** (4 / (constants.LASSO_PENALTIES - 1))
    assert found.any()
    sets = problem.folds.with_whole(weights).T
    assert_allclose(found, np.mean([Lasso(penalty, tol=1e-8).fit(Z, y, own).coef_ for own in sets], axis=0), atol=0.02)


def test_a_dense_signal_is_shrunk_as_well_as_ridge_would():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2200, 150))
    y = X @ rng.normal(size=150) + 8 * rng.normal(size=2200)
    model, peer = IndexRegressor().fit(X[:200], y[:200]), RidgeCV(np.logspace(-2, 4, 25)).fit(X[:200], y[:200])
    assert (model.structure_, model.n_components_) == ("dense", 1)
    assert model.score(X[200:], y[200:]) > peer.score(X[200:], y[200:]) - 0.03
    assert model.selected_.sum() < 20 < model.support_.sum()
    assert_allclose(np.diff(model.link_(np.linspace(-9, 9, 7)), 2), 0, atol=1e-8)
    assert IndexRegressor(structure="sparse").fit(X[:200], y[:200]).support_.sum() < 20


def test_a_dense_signal_through_a_curve_beats_ridge():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2400, 100))
    y = np.exp(X.sum(axis=1) / 12) + 0.2 * rng.normal(size=2400)
    peer = RidgeCV(np.logspace(-2, 4, 25)).fit(X[:400], y[:400]).score(X[400:], y[400:])
    assert IndexRegressor().fit(X[:400], y[:400]).score(X[400:], y[400:]) > peer + 0.1


@pytest.mark.parametrize(("link", "n", "bound"), [("f1", 300, 0.12), ("f2", 1000, 0.15)])
def test_a_dense_direction_is_refined_through_the_link(link, n, bound):
    rng = np.random.default_rng(0)
    X, truth = rng.normal(size=(n, 100)), rng.normal(size=(1, 100)) / 10
    model = IndexRegressor().fit(X, LINKS[link](X @ truth[0]) + rng.normal(size=n))
    assert model.structure_ == "dense"
    assert subspace_sine(model.components_, truth) < bound


def test_real_data_matches_ridge():
    X, y = load_diabetes(return_X_y=True)
    ours, peer = (
        cross_val_score(model, X, y, cv=KFold(5)).mean() for model in (IndexRegressor(), RidgeCV(np.logspace(-4, 2)))
    )
    assert ours > peer - 0.02


@pytest.mark.parametrize("cv", [None, GroupKFold(4)])
def test_groups_keep_repeated_subjects_from_passing_for_signal(cv):
    rng = np.random.default_rng(2)
    subjects = np.arange(40).repeat(8)
    X = rng.normal(size=(40, 60))[subjects] + 0.1 * rng.normal(size=(320, 60))
    y = rng.normal(size=40)[subjects] + 0.1 * rng.normal(size=320)
    assert IndexRegressor().fit(X, y).score(X, y) > 0.7
    assert IndexRegressor(cv=cv).fit(X, y, groups=subjects.astype(str)).n_components_ == 0
    assert IndexRegressor(cv=cv).fit(X, y + 5 * X[:, 3], groups=subjects).feature_importances_.argmax() == 3


def test_unrelated_random_walks_are_not_a_signal():
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(300, 21)).cumsum(axis=0)
    X, y, in_time = walks[:, 1:], walks[:, 0], IndexRegressor(cv=TimeSeriesSplit(4))
    assert IndexRegressor().fit(X, y).score(X, y) > 0.8
    assert in_time.fit(X, y).n_components_ == 0
    assert in_time.fit(X, X[:, 3] + rng.normal(size=300)).feature_importances_[3] > 0.8


@pytest.mark.parametrize("loss", ["auto", "poisson", "robust"])
def test_a_fold_with_a_constant_y(loss):
    X, y = np.random.default_rng(0).normal(size=(60, 4)), np.r_[np.zeros(50), np.arange(10.0)]
    assert np.isfinite(IndexRegressor(cv=KFold(3), loss=loss).fit(X, y).predict(X)).all()
