"""Ways to hold X. Each reads it a small tile at a time, and never copies or densifies the whole."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from steinindex._typing import Array

Columns = slice | Array
# Maps entries of X to one or more arrays of their shape, and must leave the entries unchanged. Its second argument
# says where they stand: `per_column[columns]` broadcasts against them. Each array is used before the next is asked
# for, so a generator may yield one buffer twice.
Entrywise = Callable[[Array, Columns], Iterable[Array]]

TILE_ENTRIES = 2**16  # a tile and one temporary fit in a core's cache
SPARSE_TILE_ENTRIES = 2**20  # each sparse tile also costs O(d), so they are larger


def spans(length: int, step: int) -> Iterator[slice]:
    """Consecutive slices of at most `step` items."""
    step = max(step, 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


class Storage(ABC):
    """What `Design` asks of a matrix. Every method but `take` is one pass."""

    def __init__(self, X: Any) -> None:
        self.X = X
        self.shape: tuple[int, int] = X.shape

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

    def map_rows(
        self, function: Callable[..., Any], per_row: Sequence[Array], columns: Columns, entries: int
    ) -> Iterator[Any]:
        """`function(block, *slices of per_row)` for dense blocks of about `entries` entries, in row order."""
        width = len(np.arange(self.shape[1])[columns])
        for rows in spans(self.shape[0], entries // max(width, 1)):
            yield function(self.take(rows, columns), *(values[rows] for values in per_row))


class DenseStorage(Storage):
    """A NumPy array or memory map of any real type, in either order."""

    def _tiles(self) -> Iterator[tuple[slice, slice]]:
        n, d = self.shape
        # Long in the contiguous direction, yet with enough lines for a matrix product to pay.
        if abs(self.X.strides[0]) < abs(self.X.strides[1]):
            height = min(n, TILE_ENTRIES // 32)
            return ((rows, columns) for columns in spans(d, TILE_ENTRIES // height) for rows in spans(n, height))
        width = min(d, TILE_ENTRIES // 32)
        return ((rows, columns) for rows in spans(n, TILE_ENTRIES // width) for columns in spans(d, width))

    def column_sums(self, entrywise: Entrywise, factors: Sequence[Array]) -> list[Array]:
        totals = [np.zeros((factor.shape[1], self.shape[1])) for factor in factors]
        for rows, columns in self._tiles():
            for total, factor, tile in zip(totals, factors, entrywise(self.take(rows, columns), columns), strict=True):
                total[:, columns] += factor[rows].T @ tile
        return [total.T for total in totals]

    def row_sums(self, entrywise: Entrywise, factor: Array) -> Array:
        total = np.zeros((self.shape[0], factor.shape[1]))
        for rows, columns in self._tiles():
            (tile,) = entrywise(self.take(rows, columns), columns)
            total[rows] += tile @ factor[columns]
        return total

    def extremes(self, kept: Array) -> tuple[Array, Array]:
        low, high = np.full(self.shape[1], np.inf), np.full(self.shape[1], -np.inf)
        for rows, columns in self._tiles():
            tile = self.X[rows, columns] if kept[rows].all() else self.X[rows, columns][kept[rows]]
            if len(tile):
                np.minimum(low[columns], tile.min(axis=0), out=low[columns])
                np.maximum(high[columns], tile.max(axis=0), out=high[columns])
        return low, high

    def take(self, rows: Columns, columns: Columns) -> Array:
        return np.asarray(self.X[rows, columns], dtype=np.float64)


class SparseStorage(Storage):
    """A CSR or CSC matrix. Its zeros enter every sum in closed form."""

    def _tiles(self) -> Iterator[tuple[slice, slice, Any, Array]]:
        """Row span, column span, a float64 copy of that part, and the column of each of its stored entries."""
        n, d = self.shape
        by_rows = self.X.format == "csr"
        lines = n if by_rows else d
        for span in spans(lines, lines * SPARSE_TILE_ENTRIES // max(self.X.nnz, 1)):
            rows, columns = (span, slice(0, d)) if by_rows else (slice(0, n), span)
            tile = self.X[rows, columns].astype(np.float64)
            tile.sum_duplicates()
            owners = tile.indices if by_rows else np.repeat(np.arange(span.start, span.stop), np.diff(tile.indptr))
            yield rows, columns, tile, owners

    def _at_zero(self, entrywise: Entrywise) -> list[Array]:
        """g(0) for each column. Where that is undefined it spoils the sums, unless the column stores every entry."""
        n, d = self.shape
        with np.errstate(all="ignore"):
            mapped = [values.copy() for values in entrywise(np.zeros(d), np.arange(d))]
        if np.isfinite(mapped).all():
            return mapped
        full = sum(np.bincount(owners, minlength=d) for *_, owners in self._tiles()) == n
        return [np.where(full & ~np.isfinite(values), 0.0, values) for values in mapped]

    def column_sums(self, entrywise: Entrywise, factors: Sequence[Array]) -> list[Array]:
        at_zero = self._at_zero(entrywise)
        totals = [np.outer(zero, factor.sum(axis=0)) for zero, factor in zip(at_zero, factors, strict=True)]
        for rows, columns, tile, owners in self._tiles():
            for total, factor, zero, values in zip(totals, factors, at_zero, entrywise(tile.data, owners), strict=True):
                tile.data = values - zero[owners]
                total[columns] += tile.T @ factor[rows]
        return totals

    def row_sums(self, entrywise: Entrywise, factor: Array) -> Array:
        (zero,) = self._at_zero(entrywise)
        total = np.tile(zero @ factor, (self.shape[0], 1))
        for rows, columns, tile, owners in self._tiles():
            (values,) = entrywise(tile.data, owners)
            tile.data = values - zero[owners]
            total[rows] += tile @ factor[columns]
        return total

    def extremes(self, kept: Array) -> tuple[Array, Array]:
        low, high = np.full(self.shape[1], np.inf), np.full(self.shape[1], -np.inf)
        for rows, columns, tile, _ in self._tiles():
            if kept[rows].any():
                part = tile[kept[rows]]
                np.minimum(low[columns], part.min(axis=0).toarray().ravel(), out=low[columns])
                np.maximum(high[columns], part.max(axis=0).toarray().ravel(), out=high[columns])
        return low, high

    def take(self, rows: Columns, columns: Columns) -> Array:
        return self.X[rows, columns].toarray().astype(np.float64, copy=False)


def storage_for(X: Any) -> Storage:
    """Wrap X, with each sample flattened to a row."""
    return SparseStorage(X) if sparse.issparse(X) else DenseStorage(X.reshape(len(X), -1))
