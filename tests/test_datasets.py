import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats

from steinindex.datasets import (
    DESIGNS,
    LINKS,
    cosine_distance,
    make_index_model,
    make_spiked,
    rotation_distance,
    subspace_sine,
)


@pytest.mark.parametrize("link", LINKS)
def test_y_is_the_link_of_orthonormal_sparse_indices(link):
    X, y, components = make_index_model(4000, 12, link=link, n_nonzero=4, noise=0.5)
    np.testing.assert_allclose(components @ components.T, np.eye(len(components)), atol=1e-12)
    assert ((components != 0).sum(axis=1) == 4).all()
    assert np.std(y - LINKS[link](*(X @ components.T).T)) == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize(
    ("design", "mean", "variance"),
    [
        ("gaussian", 0, 1),
        ("gamma", 5, 5),
        ("student_t", 0, 5 / 3),
        ("rayleigh", np.sqrt(2 * np.pi), 8 - 2 * np.pi),
        ("centred_gamma", 0, 1),
    ],
)
@pytest.mark.parametrize("correlation", [0.0, 0.8])
def test_correlation_leaves_the_margins_alone(design, mean, variance, correlation):
    X, _, _ = make_index_model(10_000, 5, design=design, correlation=correlation)
    np.testing.assert_allclose(X.mean(axis=0), mean, atol=0.1)
    np.testing.assert_allclose(X.var(axis=0), variance, rtol=0.15)
    latent = stats.norm.ppf(DESIGNS[design].cdf(X))
    np.testing.assert_allclose(np.corrcoef(latent.T), linalg.toeplitz(correlation ** np.arange(5)), atol=0.04)


@pytest.mark.parametrize(("shape", "rows"), [((6, 9), 6), ((3, 4, 5, 3), 12)])
def test_low_rank_components_have_equal_singular_values(shape, rows):
    X, y, components = make_index_model(20, shape, rank=3, link=np.tanh, noise=0)
    singular = linalg.svdvals(components.reshape(rows, -1))
    np.testing.assert_allclose(singular, np.r_[np.full(3, 3**-0.5), np.zeros(rows - 3)], atol=1e-12)
    np.testing.assert_allclose(y, np.tanh(np.tensordot(X, components[0], len(shape))))


def test_components_do_not_depend_on_the_rows():
    np.testing.assert_array_equal(make_index_model(5, 40)[2], make_index_model(9, 40, design="gamma")[2])


def test_spiked_covariance():
    X, components = make_spiked(50_000, 8, n_components=2, n_nonzero=3, strength=4)
    np.testing.assert_allclose(np.cov(X.T), np.eye(8) + 4 * components.T @ components, atol=0.06)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 10_000), st.integers(1, 3))
def test_errors_follow_from_the_principal_angles(seed, k):
    estimate, truth = np.random.default_rng(seed).standard_normal((2, k, 7))
    angles = linalg.subspace_angles(estimate.T, truth.T)
    assert subspace_sine(estimate, truth) == pytest.approx(np.sin(angles.max()))
    assert cosine_distance(estimate, truth) == pytest.approx(1 - np.cos(angles.max()))
    assert rotation_distance(estimate, truth) == pytest.approx(np.linalg.norm(2 * np.sin(angles / 2)))


@pytest.mark.parametrize("estimate", [np.zeros((0, 4)), np.zeros((2, 4)), np.eye(4)[:1]])
def test_a_missing_direction_is_the_worst_error(estimate):
    assert subspace_sine(estimate, np.eye(4)[:2]) == pytest.approx(1)
    assert rotation_distance(estimate, np.eye(4)[:2]) >= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"link": "f9"}, "Unknown link"),
        ({"design": "normal"}, "gaussian"),
        ({"n_nonzero": 11}, "from 1 to 10"),
        ({"rank": 1}, "matrix or tensor"),
        ({"correlation": 1}, "strictly between"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        make_index_model(5, 10, **options)
