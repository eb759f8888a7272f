import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, sparse, special, stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from steinindex import FirstOrderStein, densities
from steinindex.densities import as_density, estimate

WITH_CLOSED_FORM = [
    stats.norm(1, 2),
    stats.gamma(5, -1, 0.7),
    stats.t(5, 1, 2),
    stats.rayleigh(0.5, 2),
    stats.logistic(1, 0.5),
    stats.gumbel_r(-1, 1.5),
    stats.weibull_min(3.5, 1, 2),
    stats.beta(3, 4.5, -1, 3),
    stats.lognorm(0.4, 1, 2),
]
OTHERS = [stats.skewnorm(3), stats.chi2(9, scale=0.3), stats.hypsecant(1, 2)]
MIXTURE = densities.NormalMixture((0.3, 0.7), (-1, 2), (0.5, 1.2))


def name(distribution):
    return distribution.dist.name


def expectation(function, pdf, low, high):
    nodes = np.linspace(low, high, 40_001)
    return integrate.simpson(function(nodes) * pdf(nodes), x=nodes)


def assert_identities(density, pdf, low, high, second=True):
    first = expectation(lambda x: np.sin(x + 1) * density.score(x), pdf, low, high)
    assert first == pytest.approx(expectation(lambda x: np.cos(x + 1), pdf, low, high), abs=1e-4)
    curved = expectation(
        lambda x: np.sin(x + 1) * (density.score(x) ** 2 - density.score_derivative(x)), pdf, low, high
    )
    assert (abs(curved + expectation(lambda x: np.sin(x + 1), pdf, low, high)) < 2e-3) == second


@pytest.mark.parametrize("distribution", WITH_CLOSED_FORM + OTHERS, ids=name)
def test_steins_identities_by_quadrature(distribution):
    # Rayleigh's slope at its boundary is not zero, which breaks the second identity.
    low, high = distribution.ppf([1e-11, 1 - 1e-11])
    assert_identities(as_density(distribution), distribution.pdf, low, high, name(distribution) != "rayleigh")


def test_steins_identities_for_a_mixture():
    assert_identities(MIXTURE, lambda x: 0.3 * stats.norm.pdf(x, -1, 0.5) + 0.7 * stats.norm.pdf(x, 2, 1.2), -12, 12)


@pytest.mark.parametrize("distribution", WITH_CLOSED_FORM, ids=name)
def test_closed_forms_agree_with_finite_differences_up_to_the_edge(distribution):
    x = distribution.ppf([1e-7, 0.01, 0.3, 0.8, 1 - 1e-6])
    closed, numerical = as_density(distribution), densities.SciPy(distribution)
    assert not isinstance(closed, densities.SciPy)
    assert_allclose(closed.score(x), numerical.score(x), rtol=1e-6)
    assert_allclose(closed.score_derivative(x), numerical.score_derivative(x), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("distribution", WITH_CLOSED_FORM, ids=name)
def test_a_family_learns_its_parameters(distribution):
    truth = as_density(distribution)
    held = {"loc": truth.loc} if np.isfinite(distribution.support()[0]) else {}
    held |= {"scale": truth.scale} if name(distribution) == "beta" else {}
    learnt = type(truth)(**held).fit(distribution.rvs((5000, 8), random_state=0))
    assert vars(learnt) == pytest.approx(vars(truth), rel=0.08)


def test_a_mixture_and_a_scipy_distribution_learn_their_parameters():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(5000) < 0.3, rng.normal(-1, 0.5, 5000), rng.normal(2, 1.2, 5000))
    assert_allclose(densities.NormalMixture().fit(x).score([-1.5, 2, 3]), MIXTURE.score([-1.5, 2, 3]), atol=0.25)
    assert densities.SciPy(stats.hypsecant()).fit(stats.hypsecant(3).rvs(2000, rng)).score([3.0]) == pytest.approx(
        0, abs=0.1
    )


def test_one_density_for_each_column():
    X = np.array([[2.0, 2.0, 3.0], [1.0, 8.0, 1.0]])
    wanted = np.column_stack([X[:, 0], 1 - 4 / X[:, 1], (X[:, 2] - 1) / 4])
    assert_allclose(as_density([densities.Normal(), stats.gamma(5), stats.Normal(mu=1, sigma=2)]).score(X), wanted)
    assert_allclose(as_density(stats.gamma([2, 3, 4])).score(X), 1 - np.array([1, 2, 3]) / X)
    with pytest.raises(ValueError, match="describes 2 columns, but X has 3"):
        as_density([stats.norm()] * 2).score(X)


def test_each_column_learns_its_own_parameters():
    X = np.random.default_rng(0).normal([0, 10, 0], [1, 2, 4], (4000, 3))
    learnt = densities.PerColumn([densities.Normal()] * 2 + ["auto"]).fit(X)
    assert_allclose(learnt.score([[1.0, 14.0, 8.0]]), [[1, 1, 0.5]], atol=0.08)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copying_keeps_the_parameters_of_scipys_normal(duplicate):
    normal = stats.Normal(mu=1, sigma=2)
    for estimator in (duplicate(FirstOrderStein(density=normal)), clone(FirstOrderStein(density=normal))):
        assert as_density(estimator.density) == densities.Normal(1, 2)
    assert_allclose(as_density(duplicate(3 * normal + 1)).score([10.0]), 1 / 6, rtol=1e-6)


def test_scipys_newer_random_variables():
    assert_allclose(as_density(stats.make_distribution(stats.gamma)(a=5)).score([0.01, 8.0]), [-399, 0.5], rtol=1e-6)


@pytest.mark.parametrize(
    ("density", "message"),
    [
        (stats.uniform(), "identity fails.*does not fall to zero at 0"),
        (stats.expon(), "identity fails.*expon"),
        (densities.Gamma(0.5), "identity fails"),
        (densities.Beta(2, 1), "does not fall to zero at 1"),
        (stats.Uniform(a=0, b=1), "identity fails"),
        (stats.poisson(3), "discrete"),
        (stats.gamma, "Give the distribution its parameters"),
        (stats.chi2(-1), "not valid"),
        (stats.gamma(-1), "shape must be positive"),
        (densities.Normal, "density must be"),
        ("normal", "density must be"),
        ([densities.MultivariateNormal()] * 2, "univariate"),
    ],
)
def test_unusable_densities_are_refused(density, message):
    X = np.random.default_rng(0).random((20, 2))
    with pytest.raises(ValueError, match=message):
        FirstOrderStein(density=density).fit(X, X[:, 0])


def test_a_value_outside_the_support_is_named():
    with pytest.raises(ValueError, match=r"-3 in column 'b', row 1, outside the density's support \(0, inf\)"):
        densities.Gamma(5).score(pd.DataFrame({"a": [1.0, 2.0], "b": [1.0, -3.0]}))


def test_an_unlearnt_density_has_no_score():
    with pytest.raises(NotFittedError):
        densities.GaussianCopula().score([[1.0, 2.0]])


@pytest.mark.parametrize("distribution", [stats.gamma(9), stats.t(6), stats.logistic(5, 1e-3)], ids=name)
def test_score_matching_finds_the_score(distribution):
    x = distribution.rvs(100_000, random_state=0)
    truth = as_density(distribution).score(x)
    error = np.mean((densities.ScoreMatching().fit(x).score(x) - truth) ** 2)
    assert error < 0.25 * np.mean(((x - x.mean()) / x.var() - truth) ** 2)


@pytest.mark.parametrize(
    "distribution", [stats.uniform(), stats.expon(), stats.poisson(3), stats.binom(2, 0.2)], ids=name
)
def test_score_matching_keeps_the_identity_where_no_true_score_does(distribution):
    z = stats.zscore(distribution.rvs(100_000, random_state=0))
    score = densities.ScoreMatching().fit(z).score(z)
    assert_allclose([score.mean(), np.mean(score * z)], [0, 1], atol=1e-6)
    # A linear score is off by the skewness here.
    assert abs(np.mean(score * np.cos(z)) + np.mean(np.sin(z))) < 0.01 + 0.5 * abs(np.mean(z * np.cos(z) + np.sin(z)))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 100), st.integers(-6, 6), st.floats(-100, 100))
def test_estimated_scores_follow_the_units(seed, power, shift):
    X = np.random.default_rng(seed).gamma(4, size=(600, 3)).cumsum(axis=1)
    moved = (X + shift) * 10.0**power
    assert_allclose(estimate(moved).score(moved) * 10.0**power, estimate(X).score(X), atol=1e-5)


def chain(n, d, rho=0.7, seed=0):
    covariance = rho ** np.abs(np.subtract.outer(np.arange(d), np.arange(d)))
    return np.random.default_rng(seed).multivariate_normal(np.zeros(d), covariance, n, method="cholesky"), covariance


def jacobian(function, x, step=1e-5):
    return np.stack([(function(x + step * e) - function(x - step * e)) / (2 * step) for e in np.eye(x.shape[1])], -1)


def test_joint_scores_are_gradients_of_scipys_densities():
    x, covariance = chain(5, 3)
    normal, other = stats.multivariate_normal([1, 0, 2], covariance), stats.multivariate_normal([-1, 0, 0], 2)
    student = stats.multivariate_t([1, 0, 2], covariance, df=4)
    mixture = densities.GaussianMixture(weights=[0.8, 0.2], components=[as_density(normal), as_density(other)])
    for density, logpdf in [
        (as_density(normal), normal.logpdf),
        (as_density(student), student.logpdf),
        (mixture, lambda x: np.log(0.8 * normal.pdf(x) + 0.2 * other.pdf(x))),
    ]:
        assert_allclose(density.score(x), -jacobian(logpdf, x), atol=1e-6)


@pytest.mark.parametrize(
    "kind", ["MultivariateNormal", "MultivariateT", "GaussianCopula", "GaussianMixture", "SeparableNormal"]
)
def test_learnt_joint_densities(kind):
    X = np.exp(chain(1500, 4)[0] / 3)
    density = getattr(densities, kind)().fit(X.reshape(-1, 2, 2))
    assert_allclose(density.score_derivative(X[:6]), jacobian(density.score, X[:6]), atol=1e-4)
    if kind != "SeparableNormal":  # these columns are not separable
        assert_allclose(density.score(X).T @ X / len(X), np.eye(4), atol=0.12)


@pytest.mark.parametrize("kind", ["ScoreMatching", "MultivariateNormal", "MultivariateT", "GaussianCopula"])
def test_weights_are_repeats_and_sparse_is_dense(kind):
    X, weights = np.exp(chain(800, 4)[0] / 3), np.random.default_rng(1).integers(0, 4, 800)
    weighted = getattr(densities, kind)().fit(sparse.csr_array(X), weights)
    assert_allclose(weighted.score(X), getattr(densities, kind)().fit(X.repeat(weights, axis=0)).score(X), atol=1e-3)


def test_weights_that_sum_to_one_do_not_make_the_rows_fewer():
    X = chain(800, 4)[0]
    assert_allclose(estimate(X, np.full(800, 1 / 800)).precision, estimate(X).precision, atol=1e-8)


def test_the_copula_finds_the_true_score():
    normal, covariance = chain(40_000, 3)
    margin = stats.gamma(9)
    X = margin.ppf(special.ndtr(normal))
    slopes = margin.pdf(X) / stats.norm.pdf(normal)
    truth = 1 - 8 / X + slopes * (normal @ np.linalg.inv(covariance) - normal)
    errors = [np.mean((model.score(X) - truth) ** 2) for model in (estimate(X), densities.MultivariateNormal().fit(X))]
    assert errors[0] < 0.1 * errors[1]


@pytest.mark.parametrize(("method", "n", "d"), [("sparse", 300, 400), ("shrunk", 4000, 20)])
def test_precision_of_a_chain_in_any_order(method, n, d):
    (X, covariance), order = chain(n, d), np.random.default_rng(0).permutation(d)
    precision = densities.MultivariateNormal(method=method).fit(X[:, order]).precision
    truth = np.linalg.inv(covariance[np.ix_(order, order)])
    assert np.linalg.norm(precision - truth) < 0.25 * np.linalg.norm(truth)
    assert np.linalg.eigvalsh(precision)[0] > 0


def test_multivariate_t_learns_its_tails():
    covariance = chain(1, 5)[1]
    learnt = densities.MultivariateT().fit(stats.multivariate_t(np.ones(5), covariance, df=4).rvs(8000, 0))
    assert learnt.df == pytest.approx(4, abs=0.4)
    assert_allclose(np.linalg.inv(learnt.precision), covariance, atol=0.07)


def test_a_second_fit_learns_the_tails_again_unless_they_were_given():
    light, heavy = chain(1000, 3)[0], stats.multivariate_t(np.zeros(3), df=3).rvs(1000, 0)
    assert densities.MultivariateT().fit(light).fit(heavy).df == pytest.approx(3, abs=0.5)
    assert densities.MultivariateT(df=9).fit(light).fit(heavy).df == 9


def test_gaussian_mixture_finds_its_populations():
    X = np.vstack([chain(1500, 3)[0], 5 + chain(500, 3, -0.5)[0]])
    learnt = densities.GaussianMixture().fit(X)
    assert_allclose(np.sort(learnt.weights), [0.25, 0.75], atol=0.01)
    assert_allclose(learnt.components[learnt.weights.argmin()].mean, 5, atol=0.2)


def test_auto_notices_one_correlated_pair_and_invents_none():
    X = np.random.default_rng(0).standard_normal((400, 300))
    assert isinstance(estimate(X), densities.ScoreMatching)
    X[:, 250] += X[:, 7]
    assert np.argwhere(np.triu(estimate(X).precision, 1)).tolist() == [[7, 250]]


def test_auto_notices_dependence_in_large_images():
    noise = np.random.default_rng(0).standard_normal((60, 75, 70))
    assert isinstance(estimate(noise), densities.ScoreMatching)
    images = noise @ np.linalg.cholesky(chain(1, 70)[1]).T
    down, across = estimate(images).precisions
    assert_allclose(down, np.eye(75), atol=0.1)
    assert_allclose(across, np.linalg.inv(chain(1, 70)[1]), atol=0.35)


def test_constant_and_repeated_columns_get_no_score():
    X = chain(500, 3)[0]
    padded = np.column_stack([X, np.ones(500), -2 * X[:, 0]])
    assert_allclose(
        estimate(padded).score(padded), np.column_stack([estimate(X).score(X), np.zeros((500, 2))]), atol=1e-8
    )


def test_a_joint_density_refuses_too_many_columns():
    with pytest.raises(ValueError, match="at most 5,000 columns"):
        densities.MultivariateNormal().fit(np.eye(3, 5001))
