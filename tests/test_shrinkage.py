"""Dense signals, against scikit-learn's ridge and exact posteriors, and dependent rows."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LassoCV, LogisticRegressionCV, Ridge, RidgeCV
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_val_score
from tasks import task_of

from steinindex import IndexClassifier, IndexRegressor
from steinindex._likelihoods import Gaussian, Multinomial
from steinindex._search import constants
from steinindex._search.members.shrinkage import shrunk_fit
from steinindex._search.members.spectral import Regression
from steinindex._search.structures.growth import SPARSE
from steinindex._solvers import mixture_prior
from steinindex.datasets import LINKS, make_index_model, subspace_sine

pytestmark = pytest.mark.filterwarnings("ignore::steinindex.NoSignalWarning")


def regression_of(n, d):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(n, d)), rng.uniform(0.5, 1.2, n)
    y = X @ rng.normal(size=d) * 2 / d**0.5 + rng.normal(size=n)
    task = task_of(X, Gaussian(y, weights))
    roots = np.sqrt(weights)
    return Regression(task, roots, (roots * y)[:, None], roots[:, None], np.zeros(1)), task.design.columns(np.arange(d))


@pytest.mark.parametrize("shape", [(80, 15), (60, 90)])
def test_ridge_is_ridge_and_so_is_a_row_left_out(shape):
    regression, Z = regression_of(*shape)
    y, weights = regression.task.likelihood.y, regression.task.likelihood.weights
    posterior = mixture_prior.ridge(regression.spectral)
    found, peer = regression.completed(posterior), Ridge(1 / posterior.ratio)
    assert np.abs(found.coefficients).max() > 0.01
    assert_allclose(found.coefficients[:, 0], peer.fit(Z, y, weights).coef_, atol=1e-8)
    unseen = peer.fit(Z[1:], y[1:], weights[1:]).predict(Z[:1])
    assert_allclose(found.residuals[0] / regression.roots[0], y[0] - unseen, atol=1e-8)
    # The left-out index keeps the level, which is the link's to set.
    own_pull = found.residuals[:, 0] / regression.roots - (y - peer.fit(Z, y, weights).predict(Z))
    level_pull = found.residuals[:, 0] * regression.roots / weights.sum()
    assert_allclose((found.indices - found.left_out)[:, 0], own_pull - level_pull, atol=1e-8)


@pytest.mark.parametrize("d", [15, 90])
def test_one_draw_is_left_out_under_unequal_prior_variances(d):
    rng, counts = np.random.default_rng(0), 1.0 + np.arange(60) % 3
    X, y, roots = rng.normal(size=(60, d)), rng.normal(size=60), np.sqrt(counts)
    task, variances = task_of(X, Gaussian(y, counts), counts=counts), np.where(np.arange(d) < 5, 2.0, 0.01)
    regression = Regression(task, roots, (roots * y)[:, None], roots[:, None], np.zeros(1))
    problem, Z = regression.spectral, task.design.columns(np.arange(d)) * np.sqrt(variances)
    found = regression.completed(
        mixture_prior._given_sites(problem, problem.design**2, np.zeros((d, 1)), variances, 0.7)[0]
    )
    for row in range(3):
        unseen = Ridge(0.7).fit(Z, y, counts - (np.arange(60) == row)).predict(Z)[row]
        assert found.residuals[row, 0] / roots[row] == pytest.approx(y[row] - unseen)


@pytest.mark.parametrize("shape", [(80, 15), (60, 90)])
def test_the_ridge_penalty_has_the_most_evidence(shape):
    problem = regression_of(*shape)[0].spectral
    y, found = problem.response[:, 0], mixture_prior.ridge(problem)

    def cost(ratio):
        covariance = np.eye(len(y)) + ratio * problem.design @ problem.design.T
        squares = y @ np.linalg.solve(covariance, y) + problem.outside
        return problem.n * np.log(squares) + np.linalg.slogdet(covariance)[1]

    assert cost(found.ratio) < min(cost(1.5 * found.ratio), cost(found.ratio / 1.5))
    assert found.df == pytest.approx(found.hats.sum())


def test_the_mixture_learns_its_shares_and_gives_the_posterior_mean_and_its_slope():
    rng, variances, even = np.random.default_rng(0), np.array([0.01, 3.0]), np.full(2, 0.5)
    seen, blur = rng.normal(0, np.sqrt(1 + variances[1 * (rng.random(8000) < 0.3)]))[:, None], np.ones(8000)
    prior, gains, slopes = mixture_prior._Mixture(variances, even, even, np.inf).learnt(seen, blur)
    assert_allclose(prior.shares, [0.7, 0.3], atol=0.03)

    def log_density(x):
        return np.log(stats.norm.pdf(x[:, None], scale=np.sqrt(1 + variances)) @ prior.shares)

    def tweedie(x):
        return x + (log_density(x + 1e-4) - log_density(x - 1e-4)) / 2e-4

    x = seen[:50, 0]
    assert_allclose(gains[:50] * x, tweedie(x), atol=1e-6)
    expected = (tweedie(x + 1e-2) - tweedie(x - 1e-2)) / 2e-2
    assert_allclose(slopes[:50], expected.clip(max=mixture_prior.MOST_SLOPE), atol=1e-3)


def test_ridge_from_passes_over_x_is_near_the_exact_one(monkeypatch):
    exact = mixture_prior.ridge(regression_of(600, 400)[0].spectral)
    monkeypatch.setattr(constants, "MOST_RANK", 10)
    problem = regression_of(600, 400)[0].spectral
    found = mixture_prior.ridge(problem)
    assert problem.density is not None
    assert found.df == pytest.approx(exact.df, rel=0.25)
    assert np.linalg.norm(found.mean - exact.mean) < 0.25 * np.linalg.norm(exact.mean)


def test_sites_give_the_normal_posterior():
    rng = np.random.default_rng(1)
    problem = regression_of(30, 50)[0].spectral
    design, means = problem.design, rng.normal(size=(50, 1))
    variances = np.where(np.arange(50) < 8, rng.uniform(1, 5, 50), 0.1)
    fit, seen, blur = mixture_prior._given_sites(problem, design**2, means, variances, 0.7)
    covariance = np.linalg.inv(design.T @ design / 0.7 + np.diag(1 / variances))
    assert_allclose(fit.mean, covariance @ (design.T @ problem.response / 0.7 + means / variances[:, None]), atol=1e-8)
    assert_allclose(1 / blur + 1 / variances, 1 / covariance.diagonal(), rtol=1e-6)
    assert_allclose(seen[:, 0] / blur + means[:, 0] / variances, fit.mean[:, 0] / covariance.diagonal(), atol=1e-6)
    assert_allclose(np.diag(fit.hats) + fit.extra @ fit.extra.T, design @ covariance @ design.T / 0.7, atol=1e-8)


def test_the_mixture_is_near_the_posterior_mean_that_knows_the_prior():
    rng = np.random.default_rng(2)
    X, truth = rng.normal(size=(40, 10)), np.r_[2.0, -1.5, np.zeros(8)]
    y = X @ truth + rng.normal(size=40)
    means, evidences = [], []
    for used in map(np.array, product([0.0, 1.0], repeat=10)):
        covariance = np.eye(40) + 3 * (X * used) @ X.T
        means.append(3 * used * (X.T @ (pulls := np.linalg.solve(covariance, y))))
        evidences.append(-(y @ pulls + np.linalg.slogdet(covariance)[1]) / 2 + used.sum() * np.log(0.2 / 0.8))
    exact = np.average(means, axis=0, weights=np.exp(evidences - np.max(evidences)))
    left, sizes, right = np.linalg.svd(X, full_matrices=False)
    problem = mixture_prior.Spectral(sizes[:, None] * right, (y @ left)[:, None], y @ y - np.sum((y @ left) ** 2), 40)
    start = mixture_prior.ridge(problem)
    errors = [np.linalg.norm(own.mean[:, 0] - exact) for own in (mixture_prior.mixture(problem, start, 25)[0], start)]
    assert errors[0] < errors[1] / 2


def test_unequal_effects_between_sparse_and_dense_beat_lasso_and_ridge():
    rng = np.random.default_rng(0)
    X, direction = rng.normal(size=(1250, 600)), np.r_[rng.normal(size=30), np.zeros(570)]
    mean = X @ direction / np.linalg.norm(direction)
    y = mean[:250] + 0.5 * rng.normal(size=250)
    ours, *peers = (
        r2_score(mean[250:], model.fit(X[:250], y).predict(X[250:]))
        for model in (IndexRegressor(), LassoCV(alphas=20, eps=0.03), RidgeCV(np.logspace(0, 4, 9)))
    )
    assert ours > max(peers) + 0.01


def test_the_prior_is_learnt_through_the_likelihood_of_classes():
    rng = np.random.default_rng(0)
    X, direction = rng.normal(size=(2300, 200)), np.r_[rng.normal(size=15), np.zeros(185)]
    y = X @ direction + rng.logistic(size=2300) > 0
    ours, peer = (
        log_loss(y[300:], model.fit(X[:300], y[:300]).predict_proba(X[300:]))
        for model in (IndexClassifier(structure="dense"), LogisticRegressionCV(scoring="neg_log_loss"))
    )
    assert ours < peer - 0.05


def test_a_shrunk_fit_loses_as_much_on_left_out_rows_as_akaike_says():
    fit = shrunk_fit(Regression.least_squares(SPARSE.null_fit(regression_of(600, 30)[0].task)), 1, 1)
    likelihood = fit.task.likelihood
    assert likelihood.cost_at(fit.left_out) - likelihood.cost_at(fit.fit.smooth.eta) == pytest.approx(
        2 * fit.df, rel=0.4
    )


def test_a_link_cannot_read_a_row_from_its_left_out_index():
    rng = np.random.default_rng(0)
    X, weights = 1.0 * (rng.random((800, 3)) < 0.5), np.ones(800)
    y = 1 * (rng.random(800) < 1 / (1 + np.exp(1.5 - 3 * X[:, 0] * X[:, 1] - X[:, 2])))
    task = task_of(X, Multinomial(y, weights, 2))
    cells = (X @ [1, 2, 4]).astype(int)
    best = 1600 * log_loss(y, (np.bincount(cells, y) / np.bincount(cells))[cells])
    assert (
        best
        < task.likelihood.deviance(shrunk_fit(Regression.least_squares(SPARSE.null_fit(task)), 1, 1).left_out)
        < best + 40
    )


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


def test_a_sparse_truth_is_not_lost_to_the_shrunk_fit_under_unequal_weights():
    structures = []
    for seed in range(6):
        X, y, _ = make_index_model(400, 300, link=lambda u: 2 * u + np.sin(2 * u), random_state=seed)
        weights = np.random.default_rng(seed).lognormal(0, 1, 400)
        structures.append(IndexRegressor().fit(X, y, weights).structure_)
    assert structures.count("sparse") >= 5
