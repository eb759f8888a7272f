"""Likelihoods against finite differences, SciPy and scikit-learn, and the choice between them."""

import numpy as np
import pytest
import sklearn
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from sklearn.linear_model import GammaRegressor, PoissonRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_score

from steinindex import IndexRegressor
from steinindex._cli import arguments
from steinindex._likelihoods import LOSSES, Amounts, Counts, Gaussian, HeavyTailed, Multinomial, Proportions

rng = np.random.default_rng(0)
X = rng.normal(size=(1500, 4))
u = X[:, 0] - 0.5 * X[:, 1]


def quasi_likelihoods(rng, n):
    ones, counts, sizes = np.ones(n), rng.poisson(2, n).astype(float), rng.uniform(1, 2, n)
    for link in "exp", "softplus":
        yield from (Counts(counts, ones, sizes, shape, inverse_link=link) for shape in (0.0, 0.7))
        yield from (Amounts(counts + (power == 2), ones, sizes, power, inverse_link=link) for power in (1.3, 2.0))
    yield Proportions(rng.integers(5, size=n) / 4, ones, ones, inverse_link="expit")


@given(seed=st.integers(0, 10_000))
def test_derivatives(seed):
    rng = np.random.default_rng(seed)
    plain = Gaussian(noise := rng.standard_t(2, 50), ones := np.ones(50))
    classes = [Multinomial(rng.integers(k, size=50), ones, k) for k in (2, 4)]
    for own in plain, HeavyTailed.fitted(plain, noise), *classes, *quasi_likelihoods(rng, 50):
        eta = rng.normal(size=(50, len(own.constant())))
        (residuals, curvature), steps = own.derivatives(eta), 1e-5 * np.eye(eta.shape[1])
        slopes = np.stack([own.deviances(eta + step) - own.deviances(eta - step) for step in steps], -1) / 2e-5
        assert_allclose(residuals, -slopes / 2, atol=1e-5)
        if own in (plain, *classes):  # the others report the expected curvature
            second = np.stack([own.derivatives(eta - step)[0] - own.derivatives(eta + step)[0] for step in steps], -1)
            assert_allclose(curvature, second / 2e-5, atol=1e-5)


def test_a_quasi_deviance_is_the_integral_of_its_variance_function():
    for own in quasi_likelihoods(np.random.default_rng(0), 6):
        eta = np.linspace(-1, 1, 6)[:, None]
        for y, mean, deviance in zip(own.y, own.mean(eta), own.deviances(eta), strict=True):
            expected = 2 * integrate.quad(lambda t, y=y, own=own: (y - t) / own.variance(t), mean, y)[0]
            assert deviance == pytest.approx(expected, rel=1e-6)
        slope = (own.mean(eta + 1e-6) - own.mean(eta - 1e-6)) / 2e-6
        assert_allclose(own.derivatives(eta)[1].ravel(), slope**2 / own.variance(own.mean(eta)), rtol=1e-6)


def test_weighted_derivatives_and_the_best_constant():
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.2, 3, 200)
    plain = Gaussian(rng.normal(1, size=200), weights), Multinomial(rng.poisson(1, 200).clip(max=3), weights, 4)
    for own in *plain, *(own.reweighted(weights) for own in quasi_likelihoods(rng, 200) if not own.shape):
        eta = np.tile(own.constant(), (200, 1))
        (residuals, curvature), (pulls, bends) = own.derivatives(eta), own.weighted_derivatives(eta)
        assert_allclose(pulls, weights[:, None] * residuals)
        assert_allclose(pulls, own.weighted_residuals(eta))
        assert_allclose(bends, weights[:, None, None] * curvature, atol=1e-12)
        assert_allclose(weights @ residuals, 0, atol=0.01)


def test_the_normal_dispersion_and_cost_are_those_of_least_squares():
    y = u[:40] + np.random.default_rng(1).normal(size=40)
    peer, own = sm.OLS(y, X[:40]).fit(), Gaussian(y, np.ones(40))
    assert own.dispersion(peer.ssr, 4) == pytest.approx(peer.scale)
    assert own.cost(peer.ssr) == pytest.approx(-2 * peer.llf - 40 * np.log(2 * np.pi))


def test_the_dispersion_of_skewed_amounts_is_their_squared_coefficient_of_variation():
    ones, eta = np.ones(40_000), np.linspace(-1, 2, 40_000)[:, None]
    y = np.random.default_rng(0).lognormal(eta[:, 0] - 0.5)
    own = Amounts(y, ones, ones, 2.0, inverse_link="exp").calibrated(eta)
    deviance = own.deviance(eta)
    assert own.dispersion(deviance) == pytest.approx(np.e - 1, rel=0.1)
    assert own.cost(deviance + 1) - own.cost(deviance) == pytest.approx(1 / own.dispersion(deviance), rel=1e-3)


def test_an_event_at_a_tiny_mean_rules_neither_the_dispersion_nor_a_held_out_loss():
    ones, y = np.ones(500), np.r_[1.0, np.random.default_rng(0).poisson(1, 499)]
    own, eta = Counts(y, ones, ones, inverse_link="exp"), np.r_[-30, np.zeros(499)][:, None]
    assert own.calibrated(eta).dispersion(own.deviance(eta)) < 1.5
    assert own.losses(eta)[0] < 5 < 50 < own.deviances(eta)[0]
    assert_allclose(own.losses(eta)[1:], own.deviances(eta)[1:])


def test_counts_and_classes_are_never_less_dispersed_than_chance_makes_them():
    ones, y = np.ones(100), np.arange(100.0) % 2
    assert Counts(y, ones, ones, inverse_link="exp").dispersion(10) == 1
    assert Counts(y, ones, ones, inverse_link="exp").dispersion(300) == 3
    assert Proportions(y, ones, ones, inverse_link="expit").dispersion(10) == 1
    assert Proportions(y / 2 + 0.2, ones, ones, inverse_link="expit").dispersion(10) == 0.1


def test_rare_events_count_for_twice_their_number():
    ones, y = np.ones(1000), 1 * (np.arange(1000) < 30)
    assert Multinomial(y, ones, 2).n_informative == Counts(y, ones, ones).n_informative == 60


def test_moderation_averages_a_probability_over_normal_error():
    expected = stats.norm(1.5, 2).expect(special.expit)
    factor = Multinomial(np.arange(2), np.ones(2), 2).moderation(4.0)
    assert special.expit(1.5 * factor) == pytest.approx(expected, abs=0.01)


def test_tuning_is_charged_as_akaike_would():
    own, eta = Gaussian(np.random.default_rng(0).normal(size=2000), np.ones(2000)), np.zeros((2000, 1))
    assert own.cost_at(own.without_tuning(eta, 5, own.weights)) - own.cost_at(eta) == pytest.approx(2 * 5, rel=0.01)


@pytest.mark.parametrize(("noise", "information"), [(stats.norm(), 1.0), (stats.t(3), 2 / 3), (stats.cauchy(), 0.5)])
def test_the_scale_mixture_has_the_information_of_the_noise(noise, information):
    residuals = noise.rvs(20_000, random_state=0)
    mixture = HeavyTailed.fitted(Gaussian(residuals, np.ones(20_000)), residuals)
    assert mixture.information(residuals) == pytest.approx(information, rel=0.15)
    assert mixture.derivatives(np.zeros((20_000, 1)))[1].mean() == pytest.approx(information, rel=0.15)


@pytest.mark.parametrize(
    ("y", "loss", "shape"),
    [
        (u + rng.normal(size=1500), "squared_error", 0),
        (20 + u + rng.normal(size=1500), "squared_error", 0),
        (u + rng.standard_t(2, 1500), "robust", 0),
        (rng.poisson(np.exp(u / 2)), "poisson", 0),
        (rng.poisson(rng.gamma(1, np.exp(1 + u))), "negative_binomial", 1),
        (rng.gamma(3, np.exp(u)), "tweedie", 2),
        (rng.binomial(6, special.expit(2 * u)) / 6, "binomial", 0),
        (1 + (rng.random(1500) < special.expit(u)), "binomial", 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_likelihood_that_made_the_data_is_chosen(y, loss, shape):
    model = IndexRegressor().fit(X, y)
    assert (model.loss_, model.variance_shape_) == (loss, shape)
    assert model.feature_importances_[:2].sum() > 0.9


@pytest.mark.parametrize(
    ("loss", "y", "peer"),
    [("poisson", rng.poisson(np.exp(u)), PoissonRegressor), ("tweedie", rng.gamma(3, np.exp(u)), GammaRegressor)],
    ids=["poisson", "gamma"],
)
def test_a_straight_link_is_a_generalised_linear_model(loss, y, peer):
    ours = IndexRegressor(loss=loss, link="linear", always_include=range(4)).fit(X, y)
    assert_allclose(ours.predict(2 * X), peer(alpha=0, tol=1e-10).fit(X, y).predict(2 * X), rtol=0.01)


@pytest.mark.parametrize("loss", ["auto", "poisson"])
def test_score_takes_the_exposure_into_account(loss):
    years = np.random.default_rng(1).lognormal(size=1500)
    y, model = np.random.default_rng(2).poisson(years * np.exp(u)), IndexRegressor(loss=loss)
    expected = [
        r2_score(y[test], years[test] * model.fit(X[train], y[train], exposure=years[train]).predict(X[test]))
        for train, test in KFold(2).split(X)
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        assert_allclose(cross_val_score(model, X, y, cv=2, params={"exposure": years}), expected)
    assert min(expected) > 0.8
    assert model.score(X, y / years, exposure=1) == r2_score(y / years, model.predict(X))
    with pytest.raises(ValueError, match="score needs the exposure"):
        model.score(X, y)


@pytest.mark.parametrize(
    ("loss", "y", "exposure", "message"),
    [
        ("binomial", np.exp(u), None, "above 1"),
        ("tweedie", u, None, "negative"),
        ("auto", u, np.ones(1500), "exposure needs counts"),
        ("robust", np.exp(u), np.ones(1500), "exposure is for counts"),
    ],
)
def test_a_response_outside_the_named_support_is_refused(loss, y, exposure, message):
    with pytest.raises(ValueError, match=message):
        IndexRegressor(loss=loss).fit(X, y, exposure=exposure)


def test_the_command_offers_every_loss():
    assert arguments.LOSSES == LOSSES
