"""IndexRegressor finds planted models about as well as least squares that is told the link and the support."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from steinindex import IndexRegressor, NoSignalWarning
from steinindex.datasets import LINKS, make_index_model, subspace_sine


def oracle_sine(X, y, truth, link):
    columns = truth.any(axis=0)
    known = truth[:, columns]
    fitted = optimize.least_squares(lambda b: LINKS[link](*b.reshape(known.shape) @ X[:, columns].T) - y, known.ravel())
    return subspace_sine(fitted.x.reshape(known.shape), known)


@pytest.mark.parametrize(
    ("link", "design", "correlation"),
    [
        ("f1", "gamma", 0.0),
        ("f2", "rayleigh", 0.0),
        ("f2", "gaussian", 0.8),
        ("f3", "student_t", 0.0),
        ("f4", "gaussian", 0.0),
        ("concave", "centred_gamma", 0.0),
        ("saddle", "gaussian", 0.0),
        ("mixed", "centred_gamma", 0.0),
    ],
)
def test_defaults_match_the_oracle(link, design, correlation):
    ours, oracles = [], []
    for seed in range(3):
        X, y, truth = make_index_model(600, 700, link=link, design=design, correlation=correlation, random_state=seed)
        model = IndexRegressor().fit(X, y)
        assert (model.n_components_, model.structure_) == (len(truth), "sparse")
        ours.append(subspace_sine(model.components_, truth))
        oracles.append(oracle_sine(X, y, truth, link))
    assert np.mean(ours) < 1.6 * np.mean(oracles)


def test_an_index_with_few_distinct_values():
    rng = np.random.default_rng(0)
    X, truth = rng.binomial(2, 0.3, (10_000, 30)).astype(np.int8), np.r_[np.full(5, 0.7), np.zeros(25)][None]
    y = LINKS["f1"](X @ truth[0] - 2) + rng.normal(size=10_000)
    assert subspace_sine(IndexRegressor().fit(X, y).components_, truth) < 0.006


def test_each_component_uses_its_own_columns():
    X = np.random.default_rng(0).normal(size=(800, 50))
    y = X[:, :3].sum(axis=1) * X[:, 3:6].sum(axis=1) + np.random.default_rng(1).normal(size=800)
    supports = sorted(np.flatnonzero(row).tolist() for row in IndexRegressor().fit(X, y).components_)
    assert supports == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("shape", "link", "n"), [((8, 14), "f2", 600), ((8, 8), "f5", 1000), ((3, 4, 3, 4), "f1", 500)]
)
def test_the_rank_is_found(shape, link, n):
    X, y, truth = make_index_model(n, shape, link=link, rank=2)
    model = IndexRegressor().fit(X, y)
    assert (model.structure_, model.rank_, model.n_components_) == ("low_rank", 2, 1)
    assert subspace_sine(model.components_, truth) < 0.15
    left, right = model.factors_
    assert_allclose((left @ right.mT).reshape(truth.shape), model.components_, atol=1e-10)
    assert IndexRegressor(1, rank=3).fit(X, y).rank_ == 3


def test_a_sparse_matrix_coefficient_is_not_taken_for_low_rank():
    X, y, truth = make_index_model(400, 144, link="f2")
    model = IndexRegressor().fit(X.reshape(-1, 12, 12), y)
    assert (model.structure_, model.rank_) == ("sparse", None)
    assert (model.support_ == (truth != 0).reshape(12, 12)).all()


def test_pure_noise_gives_an_empty_model():
    rng = np.random.default_rng(0)
    X, y = rng.gamma(5, size=(150, 200)), rng.standard_t(4, 150)
    with pytest.warns(NoSignalWarning):
        model = IndexRegressor().fit(X, y)
    assert (model.n_components_, model.components_.shape, model.structure_) == (0, (0, 200), "none")
    assert not (model.support_ | model.selected_).any()
    assert IndexRegressor(additive=False).fit(X, y).transform(X).tolist() == [[0.0]] * 150
    assert np.mean((model.predict(X) - y.mean()) ** 2) < 0.01 * y.var()
    assert np.linalg.matrix_rank(IndexRegressor(2).fit(X, y).components_) == 2


@pytest.mark.parametrize("trouble", ["outliers", "cauchy", "wild x"])
def test_trouble_costs_little(trouble):
    rng = np.random.default_rng(0)
    X, signal, truth = make_index_model(500, 300, link="f2", noise=0.0)
    y, spoilt = signal + rng.normal(size=500), X.copy()
    if trouble == "outliers":
        y[:25] += 1e4
    elif trouble == "cauchy":
        y = signal + rng.standard_cauchy(500)
    else:
        spoilt[np.arange(5), np.flatnonzero(truth)] = [1e6, -1e4, 999, -50, 1e9]
    model = IndexRegressor().fit(spoilt, y)
    assert model.loss_ == ("robust" if trouble == "cauchy" else "squared_error")
    assert subspace_sine(model.components_, truth) < 0.1
    level = (y - signal).mean() if trouble == "outliers" else 0.0  # varied large values belong to the mean
    assert np.median(np.abs(model.predict(X) - level - signal)) < (0.7 if trouble == "outliers" else 0.25)


@pytest.mark.parametrize("noise", ["log-normal", "zero-inflated"])
def test_skewed_noise_leaves_the_mean_unbiased(noise):
    rng = np.random.default_rng(0)
    X, index, _ = make_index_model(3000, 30, link="linear", noise=0.0)
    mean = 3 + 2 * np.tanh(index)
    y = mean + rng.lognormal(size=3000) - np.exp(0.5)
    if noise == "zero-inflated":
        y = rng.poisson(2 * mean) * rng.integers(2, size=3000)
    errors = IndexRegressor().fit(X, y).predict(X) - mean
    assert abs(errors.mean()) < 0.15
    assert errors.std() < 0.35


def test_noise_that_grows_with_the_mean_hides_nothing():
    X, index, truth = make_index_model(300, 20, link="linear", n_nonzero=3, noise=0.0)
    y = np.exp(0.8 * index + 0.6 * np.random.default_rng(1).normal(size=300))
    model = IndexRegressor(structure="sparse").fit(X, y)
    assert model.support_[truth[0] != 0].all()


def test_counts_with_exposure():
    rng = np.random.default_rng(0)
    X, index, truth = make_index_model(1000, 200, link="linear", noise=0.0)
    exposure, rate = 1e3 * rng.lognormal(size=1000), 1e-3 * np.exp(index)
    model = IndexRegressor(loss="poisson").fit(X, rng.poisson(exposure * rate), exposure=exposure)
    assert subspace_sine(model.components_, truth) < 0.08
    assert np.abs(np.log(model.predict(X) / rate)).mean() < 0.08
    assert_allclose(model.predict(X, exposure), exposure * model.predict(X))
    assert model.predict(-100 * X).min() >= 0


@pytest.mark.parametrize("structure", ["auto", "dense"])
def test_one_extreme_count_is_not_overshot(structure):
    rng = np.random.default_rng(0)
    X = np.r_[[[3.2, 0.0]], rng.normal(size=(100, 2)).clip(-1.6, 1.6)]
    y = rng.poisson(np.exp(1 + 1.3 * X[:, 0]))
    assert IndexRegressor(loss="poisson", structure=structure).fit(X, y).predict(X[:1]) == pytest.approx(y[0], rel=0.3)
