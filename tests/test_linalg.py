"""The shared linear algebra against einsum and NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from steinindex._common import linalg

N = linalg.ROWS_AT_ONCE + 37  # more than one block
# Functions and outputs: one output, few beside the functions, and many. Each takes a route of its own.
SHAPES = [(4, 1), (6, 2), (7, 3), (3, 4), (1, 2)]
seeds = st.integers(0, 10_000)


@pytest.mark.parametrize(("p", "m"), SHAPES)
def test_sums_over_rows(p, m):
    rng = np.random.default_rng(0)
    values, roots, vectors = rng.normal(size=(N, p)), rng.normal(size=(N, m, m)), rng.normal(size=(N, m))
    curvature = roots @ roots.mT
    expected = np.einsum("iab,ij,ik->ajbk", curvature, values, values)
    assert_allclose(linalg.kronecker_gram(values, curvature), expected.reshape(m * p, -1), atol=1e-8)
    assert_allclose(linalg.weighted_gram(values, curvature[:, 0, 0]), expected[0, :, 0], atol=1e-8)
    assert_allclose(linalg.quadratic_sum(vectors, curvature), np.einsum("ia,iab,ib->", vectors, curvature, vectors))


@pytest.mark.parametrize(("p", "m"), SHAPES)
def test_row_variances_are_those_of_the_inverse(p, m):
    rng = np.random.default_rng(0)
    values, information = rng.normal(size=(N, p)), np.cov(rng.normal(size=(m * p, 3 * m * p)))
    expected = np.einsum("ij,ajbk,ik->iab", values, np.linalg.inv(information).reshape(m, p, m, p), values)
    assert_allclose(linalg.row_variances(values, linalg.inverse_cholesky(information)), expected, atol=1e-9)


@given(seed=seeds, most=st.sampled_from([1, 3]))
def test_weights_are_repeats(seed, most):
    rng = np.random.default_rng(seed)
    values, levels = rng.normal(size=(3, 12)), [0, 0.25, 0.5, 0.75, 1]
    repeats = np.r_[1, rng.integers(most == 1, most + 1, 11)]
    repeated = values.repeat(repeats, axis=1)
    expected = np.quantile(repeated, levels, axis=1, method="averaged_inverted_cdf").T
    assert_allclose(linalg.weighted_quantiles(values[0], repeats, levels), expected[0])
    assert_allclose(linalg.weighted_quantiles(values, np.tile(repeats, (3, 1)), levels), expected)
    assert_allclose(linalg.weighted_covariance(values.T, repeats), np.cov(repeated, bias=True), atol=1e-12)


def test_each_tail_is_winsorised_by_its_own_spread():
    values = np.r_[-1000, -4:0, 0, 10, 20, 30, 50, 1000]
    expected = np.r_[-3 * 4, values[1:-1], 3 * 50]
    assert_allclose(linalg.winsorised(values, np.r_[0.5, np.ones(9), 0.5]), expected)
