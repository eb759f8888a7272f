import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, sparse
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import estimator_checks

from steinindex import RobustSparsePCA
from steinindex._common.linalg import weighted_quantiles
from steinindex._estimators import sparse_pca
from steinindex.datasets import make_spiked, subspace_sine

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::sklearn.exceptions.ConvergenceWarning")

MODES = [{}, {"n_nonzero": 10}, {"alpha": 0.2}]


def assert_same_fit(one, other, atol=1e-7):
    for name in ("components_", "explained_variance_ratio_", "mean_", "truncation_"):
        np.testing.assert_allclose(getattr(one, name), getattr(other, name), atol=atol, err_msg=name)


def sparse_counts(density):
    """Rare counts, with two groups of eight columns that tend to occur together."""
    rng = np.random.default_rng(0)
    X = rng.poisson(density, (600, 120))
    X[:, :16] += np.repeat(rng.random((600, 2)) < [0.1, 0.07], 8, axis=1) * rng.poisson(2, (600, 16))
    return X.astype(np.int8)


@estimator_checks.parametrize_with_checks(
    [RobustSparsePCA(), RobustSparsePCA(n_nonzero=2), RobustSparsePCA(alpha=0.05)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_dataframe_column_names_consistency,
    ],
)
def test_frames_and_feature_names(check):
    check("RobustSparsePCA", RobustSparsePCA(2))


def test_explicit_constants_solve_the_papers_program():
    X = make_spiked(200, 20, n_components=2, n_nonzero=4, df=3)[0] + 0.3
    clipped = X.clip(-3, 3)
    W = cp.Variable((20, 20), PSD=True)
    objective = cp.sum(cp.multiply(clipped.T @ clipped / 200, W)) - 0.25 * cp.sum(cp.abs(W))
    cp.Problem(cp.Maximize(objective), [np.eye(20) - W >> 0, cp.trace(W) == 2]).solve(cp.SCS, eps=1e-7)
    model = RobustSparsePCA(2, alpha=0.25, truncation=3, center=False, tol=1e-8).fit(X)
    assert subspace_sine(model.components_, linalg.eigh(W.value)[1][:, -2:].T) < 1e-3


@pytest.mark.parametrize("options", [{}, {"n_nonzero": 10}])
def test_each_component_is_one_planted_factor_despite_heavy_tails(options):
    X, truth = make_spiked(600, 300, n_components=3, df=2.5)
    X[::50, 7] = 1e6
    model = RobustSparsePCA(3, **options).fit(X)
    assert (np.abs(model.components_ @ truth.T).max(axis=0) > 0.97).all()
    assert np.count_nonzero(model.components_, axis=1).tolist() == pytest.approx([10, 10, 10], abs=not options)
    assert subspace_sine(RobustSparsePCA(3, truncation=np.inf, **options).fit(X).components_, truth) > 0.9


@pytest.mark.parametrize("width", [100, 400, 500])
def test_a_wide_strong_factor_does_not_hide_a_narrow_weak_one(width):
    rng = np.random.default_rng(0)
    truth = np.zeros((2, 500))
    truth[0, :width], truth[1, -10:] = width**-0.5, np.tile([1, -1], 5) / np.sqrt(10)
    X = rng.standard_normal((200, 500)) + (rng.standard_normal((200, 2)) * [20, 2]) @ truth
    assert subspace_sine(RobustSparsePCA(2).fit(X).components_, truth) < 0.25


def test_nearly_collinear_columns_keep_their_variance():
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((150, 3)) * [1, 0.1, 0.03]) @ np.vander(np.linspace(-1, 1, 60), 3, increasing=True).T
    assert RobustSparsePCA(3).fit(X + 1e-3 * rng.standard_normal(X.shape)).explained_variance_ratio_.sum() > 0.99


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.integers(0, 1000), st.integers(-12, 12), st.sampled_from([None, 6]))
def test_units_origins_and_order_do_not_matter(seed, power, n_nonzero):
    X, _ = make_spiked(200, 60, n_components=2, n_nonzero=6, df=3, random_state=seed)
    rng = np.random.default_rng(seed)
    moved = 10.0**power * (rng.permutation(X) + 1e4 * rng.standard_normal(60))
    one, other = (RobustSparsePCA(2, n_nonzero=n_nonzero).fit(data) for data in (X, moved))
    np.testing.assert_allclose(one.components_, other.components_, atol=1e-6)


@pytest.mark.parametrize("options", MODES)
def test_explained_variance_is_what_inverse_transform_recovers(options):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 4)) @ rng.standard_normal((4, 15)) + rng.standard_normal((300, 15)) + 7
    model = RobustSparsePCA(3, truncation=np.inf, **options).fit(X)
    lost = np.square(X - model.inverse_transform(model.transform(X))).mean(axis=0).sum()
    assert model.explained_variance_ratio_.sum() == pytest.approx(1 - lost / X.var(axis=0).sum())
    assert model.explained_variance_[0] == pytest.approx(model.transform(X)[:, 0].var())
    assert 0.5 < model.explained_variance_ratio_.sum() <= PCA(3).fit(X).explained_variance_ratio_.sum()


def test_no_penalty_and_no_truncation_span_the_principal_components():
    X, _ = make_spiked(100, 150, n_components=2)
    model = RobustSparsePCA(2, alpha=0, truncation=np.inf).fit(X)
    assert subspace_sine(model.components_, PCA(2, svd_solver="full").fit(X).components_) < 1e-5


@pytest.mark.parametrize("density", [0.01, 0.3])
@pytest.mark.parametrize("convert", [np.asarray, np.float32, np.asfortranarray, sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("dense_columns", [0, 1000])
def test_storage_tiles_and_weights_do_not_change_the_fit(density, convert, dense_columns, monkeypatch):
    X = sparse_counts(density)
    repeats = np.random.default_rng(1).integers(0, 4, len(X))
    expected = RobustSparsePCA(2).fit(np.repeat(X, repeats, axis=0).astype(float))
    assert subspace_sine(expected.components_, np.repeat(np.eye(2, 15), 8, axis=1)) < 0.35
    monkeypatch.setattr(sparse_pca, "MOST_DENSE_COLUMNS", dense_columns)
    assert_same_fit(RobustSparsePCA(2).fit(convert(X), sample_weight=repeats), expected)


def test_weights_that_sum_to_one_do_not_make_the_rows_fewer():
    X, _ = make_spiked(200, 60, n_components=2, df=3)
    assert_same_fit(RobustSparsePCA(2).fit(X, sample_weight=np.full(200, 1 / 200)), RobustSparsePCA(2).fit(X))


def test_wide_data_needs_no_square_array():
    X, truth = make_spiked(100, 12_000, strength=15)
    tracemalloc.start()
    model = RobustSparsePCA().fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert subspace_sine(model.components_, truth) < 0.15
    assert peak < 0.15 * 8 * 12_000**2


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(0, 1000), st.integers(2, 12), st.integers(1, 8), st.integers(1, 8), st.sampled_from([None, 1, 3]))
def test_degenerate_data_gives_independent_unit_components(seed, n, d, k, n_nonzero):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.arange(n), np.ones(n), rng.integers(0, 3, (n, 3))])[:, np.r_[0, rng.integers(0, 5, d - 1)]]
    model = RobustSparsePCA(min(k, d), n_nonzero=n_nonzero).fit(X)
    np.testing.assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    assert np.linalg.matrix_rank(model.components_) == min(k, d)
    assert np.count_nonzero(model.components_, axis=1).max() <= (n_nonzero or d)
    assert 0 < model.explained_variance_ratio_.sum() <= 1 + 1e-9


def test_matrix_samples_keep_their_shape():
    X, _ = make_spiked(100, 24, n_components=2)
    flat, model = RobustSparsePCA(2).fit(X), RobustSparsePCA(2).fit(X.reshape(-1, 4, 6))
    np.testing.assert_array_equal(model.components_, flat.components_.reshape(2, 4, 6))
    assert model.inverse_transform(flat.transform(X)).shape == (100, 4, 6)


@pytest.mark.parametrize("options", MODES)
def test_stopping_short_warns(options):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        RobustSparsePCA(2, max_iter=1, **options).fit(make_spiked(100, 60, n_components=2)[0])


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"n_components": 4}, np.eye(3), "more than X has columns"),
        ({"alpha": 0.1, "n_nonzero": 2}, np.eye(3), "only one"),
        ({"alpha": -1}, np.eye(3), "alpha must"),
        ({"alpha": True}, np.eye(3), "alpha must"),
        ({"tol": np.inf}, np.eye(3), "tol must"),
        ({"truncation": 0}, np.eye(3), "truncation must"),
        ({"n_nonzero": 1.5}, np.eye(3), "n_nonzero must"),
        ({}, np.full((5, 3), 0.1), "constant"),
        ({}, np.diag([1, np.inf, 1]), "infinity in column 1"),
        ({}, np.ones((1, 3)), "Too few rows"),
    ],
)
def test_bad_input_is_named(options, X, message):
    with pytest.raises(ValueError, match=message):
        RobustSparsePCA(**options).fit(X)


def test_the_quantiles_of_many_columns_are_those_of_repeated_values():
    rng = np.random.default_rng(0)
    values, repeats, levels = (
        rng.normal(size=(5, 12)),
        rng.integers(0, 3, (5, 12)),
        rng.choice([0, 0.3, 0.5, 1], (5, 3)),
    )
    rows = zip(values, repeats, levels, strict=True)
    expected = [np.quantile(own.repeat(counts), at, method="averaged_inverted_cdf") for own, counts, at in rows]
    np.testing.assert_allclose(weighted_quantiles(values, repeats, levels), expected)
