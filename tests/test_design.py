"""The design layer against plain NumPy on a standardised copy."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

from steinindex import IndexRegressor
from steinindex._design import Design, storage
from steinindex.datasets import make_index_model

FORMS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "float32": np.float32,
    "int8": np.int8,
    "csr": sparse.csr_array,
    "csc": sparse.csc_matrix,
}


@pytest.mark.parametrize("form", FORMS)
@given(n=st.integers(3, 40), d=st.integers(1, 30), seed=st.integers(0, 1000))
def test_products_match_repeated_rows(form, n, d, seed):
    rng = np.random.default_rng(seed)
    X = (rng.integers(-5, 6, (n, d)) * (rng.random((n, d)) < 0.5)).astype(float)
    repeats = np.r_[1, rng.integers(0, 4, n - 1)]
    repeated = X.repeat(repeats, axis=0)
    spread = repeated.std(axis=0)
    Z = (X - repeated.mean(axis=0)) / np.where(spread > 0, spread, np.inf)
    V, B = rng.normal(size=(n, 2)), rng.normal(size=(d, 3))
    with pytest.MonkeyPatch.context() as patch:  # many tiles
        patch.setattr(storage, "TILE_ENTRIES", 128)
        patch.setattr(storage, "PART_ENTRIES", 512)
        patch.setattr(storage, "SPARSE_TILE_ENTRIES", 40)
        design = Design(FORMS[form](X), repeats.astype(float))
        first, second = design.transpose_dot(V, V)
        assert_allclose(first, Z.T @ (repeats[:, None] * V), atol=1e-9)
        assert_allclose(second, (Z**2).T @ (repeats[:, None] * V), atol=1e-9)
        assert_allclose(design.dot(B), Z @ B, atol=1e-9)
        assert_allclose(design.row_kernel() * max(np.count_nonzero(spread), 1), Z @ Z.T, atol=1e-9)
        assert_allclose(design.columns(np.arange(d)[::2]), Z[:, ::2], atol=1e-9)
        assert_array_equal(design.extremes, [repeated.min(axis=0), repeated.max(axis=0)])
        assert_array_equal(np.vstack(list(design.map_rows(lambda block: block, entries=50))), X)
        assert_allclose(design.sum_rows(lambda block, own: block.T @ own, V, entries=50), X.T @ V, atol=1e-9)
        assert_allclose(design.map_columns(lambda values, _: np.median(values, 1), np.arange(d)), np.median(X, 0))


def test_a_sparse_matrix_with_repeated_entries_sums_them_and_is_left_alone():
    X = sparse.csr_array(([1.0, 2.0, 5.0], [0, 0, 0], [0, 2, 3, 3]), shape=(3, 1))
    assert_allclose(Design(X).statistics.scale, np.std([3, 5, 0]))
    assert X.nnz == 3


def test_a_huge_mean_costs_no_precision():
    X = np.random.default_rng(0).normal(size=(200, 3))
    assert_allclose(Design(X + 1e10).statistics.scale, X.std(axis=0), rtol=1e-5)


def test_many_vectors_share_one_pass():
    design = Design(np.random.default_rng(0).normal(size=(50, 8)))
    design.transpose_dot(np.ones((50, 20)), np.ones((50, 20)))
    assert design.passes == 2  # one is for the column statistics
    design.reweighted(np.arange(50.0)).dot(np.ones((8, 20)))
    assert design.passes == 3


def test_a_clear_fit_makes_few_passes(monkeypatch):
    designs, original = [], Design.__init__
    monkeypatch.setattr(Design, "__init__", lambda self, *given: (designs.append(self), original(self, *given))[1])
    IndexRegressor(1).fit(*make_index_model(500, 2000, link="f2", random_state=1)[:2])
    assert 3 <= sum(design.passes for design in designs) <= 10


@pytest.mark.parametrize("form", ["float32", "csr", "csc"])
def test_a_fit_neither_copies_nor_densifies(form):
    rng = np.random.default_rng(0)
    dense = rng.random((2000, 5000), np.float32) * (rng.random((2000, 5000), np.float32) < 0.02)
    X, y = FORMS[form](dense), dense[:, :3].sum(axis=1) + 0.02 * rng.normal(size=2000)
    tracemalloc.start()
    model = IndexRegressor(1, structure="sparse").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.flatnonzero(model.support_).tolist() == [0, 1, 2]
    assert peak < dense.nbytes / 2


def blas_threads():
    threaded = (own for own in threadpool_info() if own["user_api"] == "blas" and own["threading_layer"] != "disabled")
    return {own["num_threads"] for own in threaded}


@pytest.mark.parametrize("form", ["rows", "columns", "csr"])
def test_passes_use_the_threads_that_blas_may_and_give_the_same_bits(form, monkeypatch):
    monkeypatch.setattr(storage, "PART_ENTRIES", 2**12)
    monkeypatch.setattr(storage, "SPARSE_TILE_ENTRIES", 2**12)
    rng = np.random.default_rng(0)
    design, V = Design(FORMS[form](rng.normal(size=(600, 300)))), rng.normal(size=(600, 2))

    def sums_and_threads(limit):
        seen = set()

        def entrywise(values, columns):
            seen.add(threading.current_thread())
            return [np.sin(values)]

        with threadpool_limits(limit):
            (sums,) = design.column_sums(entrywise, [V])
            assert blas_threads() == {limit}
        return sums, seen - {threading.current_thread()}

    (alone, none), (together, some) = sums_and_threads(1), sums_and_threads(2)
    assert not none
    assert 1 <= len(some) <= 2
    assert_array_equal(alone, together)


def test_fits_that_overlap_or_fail_leave_blas_as_it_was():
    X, y, _ = make_index_model(200, 30)
    with threadpool_limits(2):
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda rows: IndexRegressor(1).fit(X[:rows], y[:rows]), range(100, 200, 10)))
        with pytest.raises(ValueError, match="infinity in column 0"):
            IndexRegressor().fit(np.full((3000, 1500), np.inf), np.arange(3000.0))
        assert blas_threads() == {2}


def test_an_int8_memory_map_gives_the_fit_of_its_values(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.binomial(2, 0.3, (1000, 5000)).astype(np.int8)
    y = np.tanh(X[:, :3] @ [1, -1, 1]) + 0.2 * rng.normal(size=1000)
    np.save(tmp_path / "X.npy", X)
    mapped = IndexRegressor().fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    assert np.flatnonzero(mapped.support_).tolist() == [0, 1, 2]
    assert_allclose(mapped.components_, IndexRegressor().fit(X.astype(float), y).components_, atol=1e-9)
