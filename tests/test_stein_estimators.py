import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal, sparse, special, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import estimator_checks

from steinindex import FirstOrderStein, NoSignalWarning, SecondOrderStein, densities
from steinindex.datasets import subspace_sine

both_orders = pytest.mark.parametrize("Estimator", [FirstOrderStein, SecondOrderStein])
GAMMA = stats.gamma(5)


def planted(X, link=lambda u: u + u**2, noise=0.5):
    """y from columns 1, 2 and 5; the default link has a signal at both orders."""
    truth = np.zeros(X.shape[1])
    truth[[1, 2, 5]] = 0.7, -0.5, 0.5
    index = (X - X.mean(axis=0)) @ truth
    return link(index / index.std()) + noise * np.random.default_rng(9).standard_normal(len(X)), truth


def chain(rng, size):
    return signal.lfilter([0.6], [1, -0.8], rng.standard_normal(size))


def gamma_margins(normal):
    grid = np.linspace(-6, 6, 1000)
    return np.interp(normal, grid, GAMMA.ppf(special.ndtr(grid)))


DESIGNS = {
    "gamma": lambda rng, size: rng.gamma(5, size=size),
    "uniform": lambda rng, size: rng.uniform(size=size),
    "exponential": lambda rng, size: rng.exponential(size=size),
    "genotypes": lambda rng, size: rng.binomial(2, 0.3, size),
    "signs": lambda rng, size: rng.choice([-1, 1], size),
    "t3": lambda rng, size: rng.standard_t(3, size),
    "chain": chain,
    "copula": lambda rng, size: gamma_margins(chain(rng, size)),
    "one factor": lambda rng, size: rng.standard_normal(size) + rng.standard_normal((size[0], 1)),
}


def draw(name, *size):
    return DESIGNS[name](np.random.default_rng(0), size)


@pytest.mark.filterwarnings("ignore::steinindex.NoSignalWarning")
@estimator_checks.parametrize_with_checks([FirstOrderStein(), SecondOrderStein()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::UserWarning")
@both_orders
@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_dataframe_column_names_consistency",
    ],
)
def test_scikit_learns_checks_of_frames(Estimator, check):
    getattr(estimator_checks, check)(Estimator.__name__, Estimator())


@both_orders
@pytest.mark.parametrize("design", DESIGNS)
def test_defaults_find_the_direction(Estimator, design):
    X = draw(design, 5000, 120)
    y, truth = planted(X)
    assert subspace_sine(Estimator().fit(X, y).components_, truth) < 0.17


@both_orders
@pytest.mark.parametrize("distribution", [GAMMA, stats.rayleigh(scale=2), stats.laplace()], ids=lambda d: d.dist.name)
def test_given_densities_find_the_direction(Estimator, distribution):
    X = distribution.rvs((6000, 20), random_state=0)
    y, truth = planted(X)
    for density in (distribution, [distribution, "auto"] * 10):
        assert subspace_sine(Estimator(density=density).fit(X, y).components_, truth) < 0.12


@both_orders
@pytest.mark.parametrize("kind", ["MultivariateNormal", "MultivariateT", "GaussianCopula", "GaussianMixture"])
@pytest.mark.parametrize("alpha", ["auto", 0.15])
def test_joint_densities_point_along_beta(Estimator, kind, alpha):
    X, unlabelled = np.split(draw("chain", 9000, 8), [7000])
    y, truth = planted(X)
    density = getattr(densities, kind)().fit(unlabelled)
    assert subspace_sine(Estimator(density=density, alpha=alpha).fit(X, y).components_, truth) < 0.25
    assert subspace_sine(np.cov(X.T) @ truth, truth) > 0.6


def test_a_density_without_parameters_is_learnt_on_a_copy():
    X, density = draw("chain", 2000, 8), densities.MultivariateNormal()
    y, truth = planted(X)
    assert subspace_sine(FirstOrderStein(density=density).fit(X, y).components_, truth) < 0.2
    assert density.precision is None


@pytest.mark.parametrize("density", [GAMMA, "auto"])
def test_the_score_removes_the_bias_of_least_squares(density):
    X = draw("gamma", 100_000, 6)
    y, truth = planted(X)
    least_squares = np.linalg.lstsq(X - X.mean(axis=0), y)[0]
    model = FirstOrderStein(density=density).fit(X, y)
    assert subspace_sine(model.components_, truth) < subspace_sine(least_squares, truth) / 5
    assert_allclose(model.coef_, truth / (X @ truth).std(), atol=0.04)


@pytest.mark.parametrize("shape", [(9, 12), (3, 4, 3, 4), (2, 3, 7)])
@pytest.mark.parametrize("design", ["gamma", "chain"])
def test_default_low_rank(shape, design):
    rng, truth = np.random.default_rng(1), np.ones(())
    for side in shape:
        truth = np.multiply.outer(truth, rng.standard_normal(side))
    X = draw(design, 4000, *shape)
    y = np.tanh(stats.zscore(X.reshape(4000, -1) @ truth.ravel())) + 0.2 * rng.standard_normal(4000)
    model = FirstOrderStein().fit(X, 1e6 * y - 3e7)
    assert 1 <= model.rank_ <= 2
    assert subspace_sine(model.components_, truth[None]) < 0.2
    assert_allclose(model.transform(X)[:, 0], np.tensordot(X - X.mean(axis=0), model.components_[0], len(shape)))


@pytest.mark.parametrize("link", [lambda u, v: u * v, lambda u, v: -(u**2) - np.abs(2 * v), lambda u, v: u**2 - v**2])
def test_links_of_any_curvature(link):
    X, truth = draw("chain", 4000, 130), np.zeros((2, 130))
    truth[0, 4], truth[1, [60, 61, 90]] = 1, (0.6, 0.3, -0.6)
    model = SecondOrderStein(2).fit(X, link(*truth @ X.T) + 0.5 * np.random.default_rng(1).standard_normal(4000))
    assert subspace_sine(model.components_, truth) < 0.12
    assert model.support_[[4, 60, 61, 90]].all()
    assert model.support_.sum() <= 6


@both_orders
def test_gross_errors_in_y(Estimator):
    X = draw("gamma", 3000, 50)
    y, truth = planted(X)
    y[::25] *= 1000 * np.random.default_rng(1).standard_normal(120)
    assert subspace_sine(Estimator().fit(X, y).components_, truth) < 0.25


@both_orders
def test_rare_events(Estimator):
    X = np.random.default_rng(0).standard_normal((20_000, 30))
    y, truth = planted(X, lambda u: u > 2.3, noise=0)
    model = Estimator().fit(X, y)
    assert subspace_sine(model.components_, truth) < 0.15
    if Estimator is FirstOrderStein:
        assert np.linalg.norm(model.coef_) == pytest.approx(stats.norm.pdf(2.3), rel=0.3)


@both_orders
@settings(max_examples=6, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), design=st.sampled_from(["gamma", "copula"]))
def test_units_do_not_matter(Estimator, seed, design):
    rng = np.random.default_rng(seed)
    X = DESIGNS[design](rng, (1500, 110))
    y, units = planted(X)[0], 10.0 ** rng.integers(-5, 6, 110)
    moved = Estimator().fit((X + 1000) * units, 7 - 1e-6 * y).components_ * units
    assert subspace_sine(moved, Estimator().fit(X, y).components_) < 1e-4


@both_orders
@pytest.mark.parametrize("options", [{}, {"density": stats.logistic(0.6, 0.4)}, {"alpha": 0.3, "truncation": 4.0}])
def test_storage_and_weights_do_not_matter(Estimator, options):
    X = draw("genotypes", 900, 110)
    y, weights = planted(X)[0], np.random.default_rng(1).integers(0, 3, 900)
    wanted = Estimator(**options).fit(X.repeat(weights, axis=0).astype(float), y.repeat(weights))
    assert wanted.support_[[1, 2, 5]].all()
    for form in (X.astype(np.int8), np.asfortranarray(X, np.float32), sparse.csr_array(X), sparse.csc_array(X)):
        model = Estimator(**options).fit(form, y, weights)
        assert_allclose(model.transform(form), wanted.transform(X), atol=1e-4)


@both_orders
@pytest.mark.parametrize("density", ["auto", densities.MultivariateNormal()])
def test_constant_and_repeated_columns(Estimator, density):
    X = draw("gamma", 3000, 8)
    y, truth = planted(X)
    padded = np.column_stack([np.ones(3000), X, X])
    model = Estimator(density=density).fit(padded, y)
    assert abs(np.corrcoef(model.transform(padded)[:, 0], X @ truth)[0, 1]) > 0.93
    assert model.support_[[2, 3, 6]].all()
    assert not model.support_[[0, *range(9, 17)]].any()


@both_orders
def test_weights_that_sum_to_one_do_not_make_the_rows_fewer(Estimator):
    X = draw("gamma", 1000, 30)
    y = planted(X)[0]
    model = Estimator().fit(X, y, np.full(1000, 1e-3))
    assert model.support_[[1, 2, 5]].all()
    assert_allclose(model.components_, Estimator().fit(X, y).components_, atol=1e-6)


@both_orders
def test_one_column(Estimator):
    X = draw("gamma", 200, 1)
    assert_allclose(Estimator().fit(X, X[:, 0] ** 2).components_, [[1]])


def test_as_many_components_as_columns():
    X = np.column_stack([draw("gamma", 300, 2), np.ones(300)])
    assert np.linalg.matrix_rank(SecondOrderStein(3).fit(X, X[:, 0] * X[:, 1]).components_) == 3


def test_no_signal():
    X, y = draw("gamma", 500, 40), np.random.default_rng(1).standard_normal(500)
    with pytest.warns(NoSignalWarning):
        first = FirstOrderStein().fit(X, y)
    assert first.components_.shape == (0, 40)
    assert not first.transform(X).any()
    for response in (y, 3 * X[:, 0]):
        with pytest.warns(NoSignalWarning):
            assert_allclose(np.linalg.norm(SecondOrderStein(2).fit(X, response).components_, axis=1), [1, 1])


def test_stopping_short_is_reported():
    X = draw("gamma", 500, 20)
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        SecondOrderStein(alpha=0.01, max_iter=1, tol=1e-12).fit(X, planted(X)[0])


def test_second_order_holds_no_square_array():
    X = np.random.default_rng(0).standard_normal((300, 7000), dtype=np.float32)
    tracemalloc.start()
    model = SecondOrderStein().fit(X, X[:, 17] * X[:, 6500])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.flatnonzero(model.support_).tolist() == [17, 6500]
    assert peak < 4 * 7000**2


@both_orders
@pytest.mark.parametrize("options", [{}, {"density": GAMMA}, {"density": GAMMA, "alpha": 0.1, "center": False}])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_values_that_are_not_finite(Estimator, options, value, cause):
    X = draw("gamma", 30, 6)
    X[7, 4] = value
    with pytest.raises(ValueError, match=f"{cause} in column 'x4', first in row 7"):
        Estimator(**options).fit(pd.DataFrame(X).add_prefix("x"), X[:, 0])
    with pytest.raises(ValueError, match=rf"{cause} in entry \(1, 1\)"):
        Estimator(**options).fit(X.reshape(30, 2, 3), X[:, 0])


@both_orders
@pytest.mark.parametrize("density", [GAMMA, [GAMMA] * 6])
def test_values_outside_the_support(Estimator, density):
    X = draw("gamma", 30, 6)
    X[7, 4] = 0
    for form, where in ((X, "column 4"), (sparse.csr_array(X), "column 4"), (X.reshape(30, 2, 3), r"entry \(1, 1\)")):
        with pytest.raises(ValueError, match=f"value 0 in {where}, row 7, outside the density's support"):
            Estimator(density=density).fit(form, X[:, 0])


@both_orders
def test_other_bad_input(Estimator):
    X = draw("gamma", 30, 6)
    for options, data, message in [
        ({}, (X * 1j, X[:, 0]), "Complex"),
        ({}, (X, X[1:, 0]), "lengths must match"),
        ({}, (X[:2], X[:2, 0]), "Too few rows"),
        ({}, (X, np.ones(30)), "y is constant"),
        ({"alpha": -1}, (X, X[:, 0]), "alpha must be"),
        ({"alpha": np.nan}, (X, X[:, 0]), "alpha must be"),
        ({"truncation": 0}, (X, X[:, 0]), "truncation must be"),
        ({"center": "no"}, (X, X[:, 0]), "center must be"),
        ({"density": [GAMMA] * 5}, (X, X[:, 0]), "describes 5 columns, but X has 6"),
    ]:
        with pytest.raises(ValueError, match=message):
            Estimator(**options).fit(*data)


def test_the_moment_removes_the_bias_of_a_quadratic_fit_to_skewed_columns():
    rng, truth = np.random.default_rng(0), np.array([[1.0, -0.5]])
    X = rng.gamma(8, size=(100_000, 2))
    y = np.cos((X - 8) @ truth[0] / 2)
    products = np.column_stack([np.ones(len(X)), X, X**2, 2 * X.prod(axis=1)])
    a, b, c = np.linalg.lstsq(products, y)[0][3:]
    biased = subspace_sine(np.linalg.svd([[a, c], [c, b]])[2][:1], truth)
    assert subspace_sine(SecondOrderStein(density=stats.gamma(8)).fit(X, y).components_, truth) < biased / 3
