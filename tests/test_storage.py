"""What a fit leaves alone: the array that it reads, and the settings of the process."""

import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from steinindex import IndexRegressor
from steinindex._design import Design, distributed
from steinindex._estimators.validation import checked_groups

rng = np.random.default_rng(0)


@pytest.mark.parametrize("axes", [(3, 2, 1, 0), (0, 2, 1, 3), (1, 2, 3, 0), (1, 0, 3, 2)])
def test_tensors_in_any_memory_order_read_alike(axes):
    X = rng.normal(size=(30, 3, 4, 2))
    design, flat = Design(X.transpose(axes).copy().transpose(np.argsort(axes))), X.reshape(30, -1)
    B, some = rng.normal(size=(24, 2)), np.array([17, 2, 5])
    assert_allclose(design.dot(B), (flat - flat.mean(0)) / flat.std(0) @ B)
    assert_array_equal(design.extremes, [flat.min(0), flat.max(0)])
    assert_array_equal(design.raw_columns(some), flat[:, some])
    assert_array_equal(design.raw_rows(some), flat[some])


def test_a_fortran_order_memory_map_is_not_copied(tmp_path):
    X = rng.standard_normal((4000, 40, 50), np.float32)
    np.save(tmp_path / "X.npy", np.asfortranarray(X))
    tracemalloc.start()
    means = Design(np.load(tmp_path / "X.npy", mmap_mode="r")).statistics.mean
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(means, X.mean(0, float).ravel(), atol=1e-12)
    assert peak < X.nbytes / 2


def test_a_setting_is_undone_when_the_first_thread_in_is_the_first_out():
    setting = distributed._LARGE_GRAPHS

    def state():
        return dask.config.get("distributed.admin.large-graph-warning-threshold", None)

    before, inside, leave = state(), threading.Event(), threading.Event()

    def second():
        with setting.held():
            inside.set()
            leave.wait()
            return state()

    with ThreadPoolExecutor(1) as pool:
        with setting.held():
            later = pool.submit(second)
            inside.wait()
        leave.set()
    assert later.result() != before == state()


def test_fits_on_threads_leave_no_setting_changed():
    X = rng.normal(size=(40, 60))
    y, model = X[:, :20].sum(axis=1), lambda: IndexRegressor(structure="dense", link="linear")
    givens = [X] * 7 + [da.from_array(X)]
    with dask.config.set(scheduler="synchronous"):
        model().fit(givens[-1], y)  # imports add filters of their own
        filters, config = list(warnings.filters), repr(dask.config.config)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda given: model().fit(given, y), givens))
        assert (warnings.filters, repr(dask.config.config)) == (filters, config)


def test_large_nullable_integers_stay_distinct_as_groups():
    assert_array_equal(checked_groups(pd.Series(2**60 + np.array([2, 0, 1, 0]), dtype="Int64"), 4), [2, 0, 1, 0])
