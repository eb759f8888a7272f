"""Ways to hold X. Each reads it a small tile at a time, and never copies or densifies the whole."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from steinindex._common.aliases import Array
from steinindex._common.threads import on_threads

ALL = slice(None)
Columns = slice | Array
# Maps entries of X to one or more arrays of their shape, and must leave the entries unchanged. Its second argument
# says where they stand: `per_column[columns]` broadcasts against them. Each array is used before the next is asked
# for, so a generator may yield one buffer twice.
Entrywise = Callable[[Array, Columns], Iterable[Array]]

TILE_ENTRIES = 2**16  # a tile and one temporary fit in a core's cache
SPARSE_TILE_ENTRIES = 2**20  # each sparse tile also costs O(d), so they are larger
PART_ENTRIES = 2**21  # a thread's share of a pass at a time: a few milliseconds of work
COLUMN_ENTRIES = 2**19


def spans(length: int, step: int) -> Iterator[slice]:
    """Consecutive slices of at most `step` items."""
    step = max(step, 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def added(parts: Iterable[Any]) -> Any:
    """The sum of arrays, or of lists or tuples of arrays place by place. The parts are left unchanged."""
    parts = iter(parts)
    total = next(parts)
    for part in parts:
        total = total + part if isinstance(part, np.ndarray) else [a + b for a, b in zip(total, part, strict=True)]
    return total


def widest(ranges: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    lows, highs = zip(*ranges, strict=True)
    return np.min(lows, axis=0), np.max(highs, axis=0)


class Storage(ABC):
    """What `Design` asks of a matrix. Every method but `take`, `narrowed` and `sampled` is one pass.

    A pass is cut into the same parts however many threads there are, so its result does not depend on them.
    """

    is_remote = False
    room = 2**26  # entries of X that may be copied into memory at once

    def __init__(self, X: Any, threaded: bool = True) -> None:
        self.X, self._threaded = X, threaded
        self.shape: tuple[int, int] = X.shape[0], math.prod(X.shape[1:])

    @abstractmethod
    def column_sums(self, entrywise: Entrywise, factors: Sequence[Array]) -> list[Array]:
        """gₐ(X)ᵀ factors[a], for each array gₐ(X) that `entrywise` gives."""

    @abstractmethod
    def row_sums(self, entrywise: Entrywise, factor: Array) -> Array:
        """g(X) factor, where `entrywise` gives the one array g(X)."""

    @abstractmethod
    def extremes(self, kept: Array) -> tuple[Array, Array]:
        """Each column's least and greatest value over the rows of a mask."""

    @abstractmethod
    def take(self, rows: Columns, columns: Columns) -> Array:
        """A small dense float64 part of X, perhaps a view. At most one argument is an index array."""

    def narrowed(self, columns: Array) -> Any:
        """Some columns of X, as a matrix for a storage of their own."""
        return self.take(ALL, columns)

    def sampled(self, rows: Array) -> Any:
        """Some rows of X, likewise."""
        return self.X[rows]

    @abstractmethod
    def with_entries(self, entries: sparse.coo_array) -> "Storage":
        """With these values in the place of X's."""

    def map_rows(
        self, function: Callable[..., Any], per_row: Sequence[Array], columns: Columns, entries: int
    ) -> Iterator[Any]:
        """`function(block, *slices of per_row)` for dense blocks of about `entries` entries, in row order."""
        return chain.from_iterable(self._by_parts(list, function, per_row, columns, entries))

    def sum_rows(self, function: Callable[..., Any], per_row: Sequence[Array], columns: Columns, entries: int) -> Any:
        """The sum of what `map_rows` gives."""
        return added(self._by_parts(added, function, per_row, columns, entries))

    def map_columns(self, function: Callable[[Array, Array], Array], columns: Array) -> Array:
        """`function(values, their columns)`, with a whole column in each row of `values`, joined on the last axis."""
        parts = [columns[span] for span in spans(len(columns), max(COLUMN_ENTRIES // self.shape[0], 8))]
        return np.hstack(list(self._map(lambda part: function(self.take(ALL, part).T.copy(), part), parts)))

    def sum_columns(self, function: Callable[[Array, Array], Array]) -> Array:
        """The sum of `function(a dense block of whole columns, those columns)`. Each may be n × n, so none wait."""
        parts = (np.arange(span.start, span.stop) for span in spans(self.shape[1], PART_ENTRIES // self.shape[0]))
        return added(function(self.take(ALL, own), own) for own in parts)

    def _by_parts(
        self,
        collect: Callable[[Iterator[Any]], Any],
        function: Callable[..., Any],
        per_row: Sequence[Array],
        columns: Columns,
        entries: int,
    ) -> Iterator[Any]:
        def run(blocks: list[slice]) -> Any:
            return collect(function(self.take(rows, columns), *(own[rows] for own in per_row)) for rows in blocks)

        width = max(len(np.arange(self.shape[1])[columns]), 1)
        blocks = list(spans(self.shape[0], entries // width))
        parts = [blocks[span] for span in spans(len(blocks), PART_ENTRIES // max(entries, width))]
        return self._map(run, parts)

    def _map(self, function: Callable[[Any], Any], parts: Sequence[Any]) -> Iterator[Any]:
        return on_threads(function, parts) if self._threaded and len(parts) > 1 else map(function, parts)


class DenseStorage(Storage):
    """A NumPy array or memory map of any real type, in either order."""

    def _cut(self, rows: slice, columns: slice, entries: int, lines: int) -> list[tuple[slice, slice]]:
        """Rectangles in the order of memory, as long in its direction as leaves room for so many lines."""
        by_columns = abs(self.X.strides[0]) < abs(self.X.strides[1])
        along, across = (rows, columns) if by_columns else (columns, rows)
        runs = _evenly(along, entries // lines)
        bands = _evenly(across, entries // (runs[0].stop - runs[0].start))
        return [(run, band) if by_columns else (band, run) for band in bands for run in runs]

    def _parts(self) -> list[tuple[slice, slice]]:
        return self._cut(slice(0, self.shape[0]), slice(0, self.shape[1]), PART_ENTRIES, 128)

    def _tiles(self, rows: slice, columns: slice, n_vectors: int) -> list[tuple[slice, slice]]:
        # NumPy is a third quicker on unbroken runs of memory, but a product with many vectors needs lines to pay.
        entries, lines = (TILE_ENTRIES, 8) if n_vectors <= 2 else (2 * TILE_ENTRIES, 64)
        if self.shape[0] * self.shape[1] > 4 * PART_ENTRIES:
            entries = 4 * TILE_ENTRIES  # on smaller tiles, threads spend their time waiting for the interpreter lock
        return self._cut(rows, columns, entries, lines)

    def column_sums(self, entrywise: Entrywise, factors: Sequence[Array]) -> list[Array]:
        def run(part: tuple[slice, slice]) -> list[Array]:
            sums = [np.zeros((factor.shape[1], part[1].stop - part[1].start)) for factor in factors]
            for rows, columns in self._tiles(*part, max(factor.shape[1] for factor in factors)):
                tiles, places = entrywise(self.take(rows, columns), columns), _within(columns, part[1])
                for own, factor, tile in zip(sums, factors, tiles, strict=True):
                    own[:, places] += factor[rows].T @ tile
            return sums

        parts, totals = self._parts(), [np.zeros((factor.shape[1], self.shape[1])) for factor in factors]
        for (_, columns), sums in zip(parts, self._map(run, parts), strict=True):
            for total, own in zip(totals, sums, strict=True):
                total[:, columns] += own
        return [total.T for total in totals]

    def row_sums(self, entrywise: Entrywise, factor: Array) -> Array:
        def run(part: tuple[slice, slice]) -> Array:
            sums = np.zeros((part[0].stop - part[0].start, factor.shape[1]))
            for rows, columns in self._tiles(*part, factor.shape[1]):
                (tile,) = entrywise(self.take(rows, columns), columns)
                sums[_within(rows, part[0])] += tile @ factor[columns]
            return sums

        parts, total = self._parts(), np.zeros((self.shape[0], factor.shape[1]))
        for (rows, _), sums in zip(parts, self._map(run, parts), strict=True):
            total[rows] += sums
        return total

    def extremes(self, kept: Array) -> tuple[Array, Array]:
        def run(part: tuple[slice, slice]) -> tuple[Array, Array]:
            values = self._part(*part) if kept[part[0]].all() else self._part(*part)[kept[part[0]]]
            return values.min(axis=0), values.max(axis=0)

        parts = [part for part in self._parts() if kept[part[0]].any()]
        low, high = np.full(self.shape[1], np.inf), np.full(self.shape[1], -np.inf)
        for (_, columns), own in zip(parts, self._map(run, parts), strict=True):
            low[columns], high[columns] = widest([(low[columns], high[columns]), own])
        return low, high

    def take(self, rows: Columns, columns: Columns) -> Array:
        return np.asarray(self._part(rows, columns), dtype=np.float64)

    def with_entries(self, entries: sparse.coo_array) -> Storage:
        return PatchedStorage(self, entries)

    def _part(self, rows: Columns, columns: Columns) -> Array:
        return self.X[rows, columns]


class PatchedStorage(DenseStorage):
    """Another with a few entries replaced, without a copy of it."""

    def __init__(self, storage: DenseStorage, entries: sparse.coo_array) -> None:
        super().__init__(storage.X)
        self._storage, self._entries = storage, entries.tocsr()

    def _part(self, rows: Columns, columns: Columns) -> Array:
        return patched(self._storage._part(rows, columns), self._entries[rows, columns])


def patched(values: Array, entries: sparse.csr_array) -> Array:
    if not entries.nnz:
        return values
    values, places = values.astype(np.float64), entries.tocoo()
    values[places.row, places.col] = places.data
    return values


class TensorStorage(DenseStorage):
    """Matrix or tensor samples that only a copy could flatten, such as those in Fortran order."""

    def _part(self, rows: Columns, columns: Columns) -> Array:
        if not isinstance(rows, slice):
            return self.X[rows].reshape(len(rows), self.shape[1])[:, columns]
        entries = np.arange(*columns.indices(self.shape[1])) if isinstance(columns, slice) else columns
        return self.X[rows, *np.unravel_index(entries, self.X.shape[1:])]


def _evenly(whole: slice, most: int) -> list[slice]:
    """The fewest slices of at most this length that make up the whole, all about as long."""
    length = whole.stop - whole.start
    count = -(-length // max(most, 1))
    return [slice(whole.start + span.start, whole.start + span.stop) for span in spans(length, -(-length // count))]


def _within(span: slice, whole: slice) -> slice:
    return slice(span.start - whole.start, span.stop - whole.start)


class SparseStorage(Storage):
    """A CSR or CSC matrix. Its zeros enter every sum in closed form."""

    def _on_tiles(self, function: Callable[[slice, slice, Any, Array], Any]) -> Iterator[tuple[slice, slice, Any]]:
        """Spans, and `function(row span, column span, a float64 copy of that part, the column of each entry)`."""
        n, d = self.shape
        by_rows = self.X.format == "csr"
        lines = n if by_rows else d

        def run(span: slice) -> tuple[slice, slice, Any]:
            rows, columns = (span, slice(0, d)) if by_rows else (slice(0, n), span)
            tile = self.X[rows, columns].astype(np.float64)
            tile.sum_duplicates()
            owners = tile.indices if by_rows else np.repeat(np.arange(span.start, span.stop), np.diff(tile.indptr))
            return rows, columns, function(rows, columns, tile, owners)

        return self._map(run, list(spans(lines, lines * SPARSE_TILE_ENTRIES // max(self.X.nnz, 1))))

    def _at_zero(self, entrywise: Entrywise) -> list[Array]:
        """g(0) for each column. Where that is undefined it spoils the sums, unless the column stores every entry."""
        n, d = self.shape
        with np.errstate(all="ignore"):
            mapped = [values.copy() for values in entrywise(np.zeros(d), np.arange(d))]
        if np.isfinite(mapped).all():
            return mapped
        counts = self._on_tiles(lambda rows, columns, tile, owners: np.bincount(owners, minlength=d))
        full = sum(count for *_, count in counts) == n
        return [np.where(full & ~np.isfinite(values), 0.0, values) for values in mapped]

    def column_sums(self, entrywise: Entrywise, factors: Sequence[Array]) -> list[Array]:
        def run(rows: slice, columns: slice, tile: Any, owners: Array) -> list[Array]:
            sums = []
            for factor, zero, values in zip(factors, at_zero, entrywise(tile.data, owners), strict=True):
                tile.data = values - zero[owners]
                sums.append(tile.T @ factor[rows])
            return sums

        at_zero = self._at_zero(entrywise)
        totals = [np.outer(zero, factor.sum(axis=0)) for zero, factor in zip(at_zero, factors, strict=True)]
        for _, columns, sums in self._on_tiles(run):
            for total, own in zip(totals, sums, strict=True):
                total[columns] += own
        return totals

    def row_sums(self, entrywise: Entrywise, factor: Array) -> Array:
        def run(rows: slice, columns: slice, tile: Any, owners: Array) -> Array:
            (values,) = entrywise(tile.data, owners)
            tile.data = values - zero[owners]
            return tile @ factor[columns]

        (zero,) = self._at_zero(entrywise)
        total = np.tile(zero @ factor, (self.shape[0], 1))
        for rows, _, sums in self._on_tiles(run):
            total[rows] += sums
        return total

    def extremes(self, kept: Array) -> tuple[Array, Array]:
        def run(rows: slice, columns: slice, tile: Any, owners: Array) -> tuple[Array, Array] | None:
            part = tile[kept[rows]]
            return (part.min(axis=0).toarray().ravel(), part.max(axis=0).toarray().ravel()) if part.shape[0] else None

        low, high = np.full(self.shape[1], np.inf), np.full(self.shape[1], -np.inf)
        for _, columns, own in self._on_tiles(run):
            if own is not None:
                low[columns], high[columns] = widest([(low[columns], high[columns]), own])
        return low, high

    def take(self, rows: Columns, columns: Columns) -> Array:
        return self.X[rows, columns].toarray().astype(np.float64, copy=False)

    def with_entries(self, entries: sparse.coo_array) -> Storage:
        X = self.X.astype(np.float64)
        X[entries.row, entries.col] = entries.data
        return SparseStorage(X)


def local_storage(X: Any, threaded: bool = True) -> Storage:
    """Wrap an array or a sparse matrix, with each sample flattened to a row."""
    if sparse.issparse(X):
        return SparseStorage(X if X.format == "csc" else X.tocsr(), threaded)
    axes = [(size, stride) for size, stride in zip(X.shape[1:], X.strides[1:], strict=True) if size > 1]
    if any(outer != size * inner for (_, outer), (size, inner) in pairwise(axes)):
        return TensorStorage(X, threaded)
    return DenseStorage(X.reshape(len(X), -1), threaded)
