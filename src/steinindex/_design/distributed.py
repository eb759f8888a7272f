"""A Dask array. Each chunk is reduced on the worker that holds it, and the results are added up on the cluster.

A pass is one task graph, with nothing scattered ahead of it, so the scheduler can redo whatever a lost worker held.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from scipy import sparse

from steinindex._common.aliases import Array
from steinindex._common.threads import SharedSetting
from steinindex._design.storage import ALL, Columns, Entrywise, Storage, added, local_storage, patched, spans, widest

# Were it first imported under the setting below, undoing that would take all its default settings away too.
with suppress(ImportError):
    import distributed  # noqa: F401

FAN_IN = 4  # results that one task combines; they may be d × d
LOCAL_ENTRIES = 2**22  # a set of columns up to this size is worth fetching, to spare its passes the scheduler
# Weights and residuals ride in the graph on purpose: scattered data would be lost with its worker.
_LARGE_GRAPHS = SharedSetting(lambda: dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}))


class DaskStorage(Storage):
    is_remote = True
    room = LOCAL_ENTRIES

    def __init__(self, X: Any) -> None:
        if any(0 in sizes for sizes in X.chunks):  # filtering leaves such chunks, and Dask's own indexing trips on them
            X = X.rechunk([tuple(filter(None, own)) for own in X.chunks])
        super().__init__(X.reshape(len(X), -1))

    def column_sums(self, entrywise: Entrywise, factors: Sequence[Array]) -> list[Array]:
        def job(chunk: Storage, columns: slice, factors: Sequence[Array]) -> list[Array]:
            return chunk.column_sums(_shifted(entrywise, columns.start), factors)

        tasks = _tasks(self.X, job, lambda rows, columns: (columns, [factor[rows] for factor in factors]))
        return [np.vstack(own) for own in zip(*_computed([_combined(added, band) for band in tasks.T]), strict=True)]

    def row_sums(self, entrywise: Entrywise, factor: Array) -> Array:
        def job(chunk: Storage, columns: slice) -> Array:
            return chunk.row_sums(_shifted(entrywise, columns.start), factor[columns])

        tasks = _tasks(self.X, job, lambda rows, columns: (columns,))
        return np.vstack(_computed([_combined(added, band) for band in tasks]))

    def extremes(self, kept: Array) -> tuple[Array, Array]:
        tasks = _tasks(self.X, lambda chunk, kept: chunk.extremes(kept), lambda rows, columns: (kept[rows],))
        low, high = np.hstack(_computed([_combined(widest, band) for band in tasks.T]))
        return low, high

    def with_entries(self, entries: sparse.coo_array) -> Storage:
        by_rows = entries.tocsr()

        def patch(block: Array, block_info: Any) -> Array:
            rows, columns = (slice(*ends) for ends in block_info[0]["array-location"])
            return patched(block, by_rows[rows, columns])

        return DaskStorage(self.X.astype(float).map_blocks(patch, meta=np.empty((0, 0))))

    def take(self, rows: Columns, columns: Columns) -> Array:
        part = self.X[rows, columns]
        return local_storage(part.compute()).take(ALL, ALL).copy() if part.size else np.empty(part.shape)

    def narrowed(self, columns: Array) -> Any:
        return self.X[:, columns] if self.shape[0] * len(columns) > LOCAL_ENTRIES else self.take(ALL, columns)

    def sampled(self, rows: Array) -> Any:
        return self.X[rows] if self.shape[1] * len(rows) > LOCAL_ENTRIES else self.take(rows, ALL)

    def map_rows(
        self, function: Callable[..., Any], per_row: Sequence[Array], columns: Columns, entries: int
    ) -> Iterator[Any]:
        tasks = self._by_rows(lambda chunk, own: list(chunk.map_rows(function, own, ALL, entries)), per_row, columns)
        return chain.from_iterable(_computed(list(tasks)))

    def sum_rows(self, function: Callable[..., Any], per_row: Sequence[Array], columns: Columns, entries: int) -> Any:
        tasks = self._by_rows(lambda chunk, own: chunk.sum_rows(function, own, ALL, entries), per_row, columns)
        return _computed([_combined(added, tasks)])[0]

    def map_columns(self, function: Callable[[Array, Array], Array], columns: Array) -> Array:
        def job(chunk: Storage, own: Array) -> Array:
            return chunk.map_columns(lambda values, places: function(values, own[places]), np.arange(len(own)))

        return np.hstack(_computed(list(self._by_columns(job, columns))))

    def sum_columns(self, function: Callable[[Array, Array], Array]) -> Array:
        tasks = self._by_columns(lambda chunk, own: function(chunk.take(ALL, ALL), own), np.arange(self.shape[1]))
        return _computed([_combined(added, tasks)])[0]

    def _by_columns(self, job: Callable[..., Any], columns: Array) -> Array:
        whole = self.X[:, columns].rechunk({0: -1, 1: "auto"})  # the workers trade pieces among themselves
        return _tasks(whole, job, lambda rows, span: (columns[span],))[0]

    def _by_rows(self, job: Callable[..., Any], per_row: Sequence[Array], columns: Columns) -> Array:
        part = self.X[:, columns]
        if not part.size:
            part = da.empty(part.shape, chunks=-1)
        elif part.numblocks[1] > 1:
            part = part.rechunk({0: "auto", 1: -1})
        return _tasks(part, job, lambda rows, _: ([values[rows] for values in per_row],))[:, 0]


def _tasks(X: Any, job: Callable[..., Any], arguments: Callable[[slice, slice], tuple[Any, ...]]) -> Array:
    """A grid of `job(chunk, *arguments(its rows, its columns))`."""
    # As a node of the graph, the job and all that it refers to reach each worker once.
    shared = dask.delayed(partial(_run, job, np.geterr()))
    down, across = ([slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))] for sizes in X.chunks)
    tasks = X.to_delayed()
    for i, j in np.ndindex(tasks.shape):
        tasks[i, j] = dask.delayed(_read_chunk)(shared, tasks[i, j], *arguments(down[i], across[j]))
    return tasks


def _read_chunk(run: Callable[..., Any], *arguments: Any) -> Any:
    return run(*arguments)


def _run(job: Callable[..., Any], errors: Any, chunk: Any, *arguments: Any) -> Any:
    with np.errstate(**errors):
        return job(local_storage(chunk, threaded=False), *arguments)  # Dask has its own threads


def _combined(combine: Callable[[list[Any]], Any], tasks: Any) -> Any:
    """A tree of fixed shape, so that rounding does not depend on which worker finishes first."""
    while len(tasks) > 1:
        tasks = [dask.delayed(combine)(list(tasks[span])) for span in spans(len(tasks), FAN_IN)]
    return tasks[0]


def _computed(tasks: list[Any]) -> list[Any]:
    with _LARGE_GRAPHS.held():
        return dask.delayed(tasks).compute()


def _shifted(entrywise: Entrywise, offset: int) -> Entrywise:
    """The same function for a chunk, which counts its columns from 0."""

    def in_chunk(values: Array, columns: Columns) -> Any:
        moved = slice(columns.start + offset, columns.stop + offset) if isinstance(columns, slice) else columns + offset
        return entrywise(values, moved)

    return in_chunk
