"""The paper's formulas, written out literally."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from steinindex import FirstOrderStein, SecondOrderStein, densities, solve_fantope
from steinindex._design import Design
from steinindex._moments import screening, subspace
from steinindex._moments.first_order import moments_with_errors, score_limits
from steinindex._moments.low_rank import catoni
from steinindex._moments.second_order import SecondMoment, truncated_products
from steinindex._moments.sparse_vector import sparse_estimate
from steinindex._solvers.unfolding import square_unfolding
from steinindex.datasets import subspace_sine
from steinindex.densities._resolve import resolve

quick = settings(max_examples=30, derandomize=True, deadline=None)
GAMMA = stats.gamma(5)


def gamma_problem(n, shape):
    rng = np.random.default_rng(0)
    X = rng.gamma(5, size=(n, *shape))
    index = X.reshape(n, -1)[:, :3] @ [0.6, -0.6, 0.5] - 2.5
    return X, index + index**2 / 3 + rng.standard_normal(n)


def dilated(matrix):
    """ψ as §3.2 defines it, through the eigenvalues of the symmetric dilation."""
    rows, columns = matrix.shape
    dilation = np.block([[np.zeros((rows, rows)), matrix], [matrix.T, np.zeros((columns, columns))]])
    values, vectors = np.linalg.eigh(dilation)
    capped = values.clip(-(2**0.5), 2**0.5)
    return ((vectors * (capped - capped**3 / 6)) @ vectors.T)[:rows, rows:]


def test_unfolding_by_hand():
    assert_array_equal(square_unfolding((2, 2, 2, 2)).unfold(np.arange(16)), np.arange(16).reshape(4, 4))
    assert_array_equal(
        square_unfolding((2, 3, 2)).unfold(np.arange(12)), [[0, 2, 4], [1, 3, 5], [6, 8, 10], [7, 9, 11]]
    )
    assert square_unfolding((2, 2, 8, 8)).shape == (16, 16)


@quick
@given(arrays.array_shapes(min_dims=2, max_dims=5, max_side=5))
def test_unfolding_keeps_rank_one_and_folds_back(shape):
    rng, tensor = np.random.default_rng(0), np.ones(())
    for side in shape:
        tensor = np.multiply.outer(tensor, rng.standard_normal(side))
    unfolding, stack = square_unfolding(shape), np.stack([tensor.ravel(), -tensor.ravel()])
    assert np.linalg.matrix_rank(unfolding.unfold(tensor.ravel())) == 1
    assert_array_equal(unfolding.fold(unfolding.unfold(stack)), stack)


@quick
@given(st.integers(1, 6), st.integers(1, 6), st.floats(0.01, 5))
def test_catoni_matches_the_dilation(rows, columns, size):
    matrices = size * np.random.default_rng(rows).standard_normal((8, rows, columns))
    assert_allclose(catoni(matrices), [dilated(matrix) for matrix in matrices], atol=1e-12)


@quick
@given(st.floats(0.01, 50), st.booleans())
def test_truncated_products_are_exact(limit, symmetric):
    rng = np.random.default_rng(0)
    left, weights = rng.standard_cauchy((40, 5)) ** 3, rng.standard_normal(40)
    right = left if symmetric else rng.standard_cauchy((40, 3))
    wanted = np.tensordot(weights, (left[:, :, None] * right[:, None]).clip(-(limit**2), limit**2), 1)
    assert_allclose(truncated_products(left, weights, right, limit), wanted, atol=1e-10 * limit**2)


@pytest.mark.parametrize("center", [False, True])
def test_sparse_estimate_is_the_papers(center):
    X, y = gamma_problem(500, (30,))
    moment = (y - center * y.mean()).clip(-3, 3) @ (1 - 4 / X).clip(-3, 3) / 500
    model = FirstOrderStein(density=GAMMA, alpha=0.1, truncation=3, center=center).fit(X, y)
    assert_allclose(model.coef_, np.sign(moment) * (np.abs(moment) - 0.05).clip(0), atol=1e-12)
    assert 0 < model.support_.sum() < 30
    assert_allclose(model.mean_, X.mean(axis=0))


@pytest.mark.parametrize(("shape", "unfolded"), [((4, 7), (4, 7)), ((5, 3), (5, 3)), ((2, 3, 5), (6, 5))])
def test_low_rank_estimate_is_the_papers(shape, unfolded):
    X, y = gamma_problem(300, shape)
    terms = 0.2 * y[:, None, None] * (1 - 4 / X).reshape(-1, *unfolded)
    left, singular, right = np.linalg.svd(np.mean([dilated(term) for term in terms], axis=0) / 0.2, full_matrices=False)
    model = FirstOrderStein(density=GAMMA, alpha=0.3, truncation=0.2, center=False).fit(X, y)
    assert_allclose(model.coef_.reshape(unfolded), (left * (singular - 0.15).clip(0)) @ right, atol=1e-12)
    assert 0 < model.rank_ == (singular > 0.15).sum() < min(unfolded)


def literal_second_moment(X, y, density, limit):
    score, derivative = density.score(X), density.score_derivative(X)
    derivative = derivative if derivative.ndim == 3 else derivative[:, :, None] * np.eye(X.shape[1])
    return np.tensordot(y, (score[:, :, None] * score[:, None] - derivative).clip(-(limit**2), limit**2), 1) / len(y)


@pytest.mark.parametrize("kind", ["Gamma", "ScoreMatching", "MultivariateT", "GaussianCopula", "GaussianMixture"])
def test_every_block_of_the_second_moment(kind):
    X, y = gamma_problem(400, (6,))
    X = X.cumsum(axis=1)
    density = getattr(densities, kind)().fit(X)
    exact, default = SecondMoment(Design(X), density, 0.4), SecondMoment(Design(X), density, None)
    default._level, default._gains = 1e9, np.ones(6)  # the default path, with nothing truncated
    for rows, columns in map(np.array, [(range(6), range(6)), ([4, 1], [4, 1]), ([5, 0, 2], [2, 3, 5])]):
        for moment, limit in ((exact, 0.4), (default, np.inf)):
            wanted = literal_second_moment(X, y, density, limit)[np.ix_(rows, columns)]
            assert_allclose(moment.block(y, rows, columns), wanted, atol=1e-10)


@pytest.mark.parametrize("most_dense", [3000, 5], ids=["dense", "tiled"])
def test_second_order_estimate_is_the_papers(most_dense, monkeypatch):
    monkeypatch.setattr(subspace, "MOST_DENSE_COLUMNS", most_dense)
    X, y = gamma_problem(3000, (12,))
    wanted = solve_fantope(literal_second_moment(X, y.clip(-2, 2), densities.Gamma(5), 2), 2, 0.01, tol=1e-8)
    model = SecondOrderStein(2, density=GAMMA, alpha=0.01, truncation=2, center=False, tol=1e-8).fit(X, y)
    assert subspace_sine(model.components_, wanted.components) < 1e-3


def test_screening_does_not_depend_on_its_tiles(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(500, 23))
    z = stats.zscore(X)
    y = stats.zscore(z[:, 2] * z[:, 20])
    t = np.abs((z.T * y) @ z) / 500**0.5 / np.sqrt(1 + 2 * np.eye(23))
    monkeypatch.setattr(screening, "SIDE", 10)
    assert_allclose(screening.pair_strengths(Design(X), y), (t**8).sum(axis=1), rtol=1e-4)


@pytest.mark.parametrize("density", ["auto", stats.t(5), densities.MultivariateNormal()])
def test_score_moments_and_their_standard_errors(density):
    rng = np.random.default_rng(0)
    X = rng.standard_t(5, (4000, 200))
    responses = np.column_stack([2 * X[:, 0], rng.standard_normal(4000)])
    density = resolve(density, design := Design(sparse.csr_array(X)))
    limits = score_limits(design, density, None)
    means, errors = moments_with_errors(design, density, responses - responses.mean(axis=0), limits)
    assert means[0, 0] == pytest.approx(2, rel=0.06)
    assert (means[:, 1] / errors[:, 1]).std() == pytest.approx(1, abs=0.15)


def test_the_papers_setting_takes_one_pass():
    X, y = gamma_problem(1000, (100,))
    design = Design(X)
    coefficients, _ = sparse_estimate(design, y, GAMMA, None, None, True)
    assert coefficients[:3].all()
    assert design.passes == 1
