"""How the solver reads S: a block of it, and its entries beyond ±alpha."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from steinindex._common.aliases import Array
from steinindex._design.storage import spans
from steinindex._solvers.vectors import soft_threshold

CACHED_SIDE = 256  # a tile of this side and its temporaries stay in a core's cache
ROWS_OF_A_PATTERN = 64  # few enough that their entries lie in a small share of the columns
DENSE_SHARE = 0.2  # with more of its entries nonzero, a matrix is smaller and quicker as a dense array


class SymmetricMatrix(ABC):
    """A symmetric matrix S of side `size`."""

    size: int

    @abstractmethod
    def block(self, rows: Array, columns: Array) -> Array:
        """S[rows][:, columns] as a dense float64 array, for two arrays of distinct indices."""

    @abstractmethod
    def excess(self, alpha: float) -> Any:
        """S with each entry moved towards zero by at most alpha, and a zero diagonal; a CSR or dense array."""

    @abstractmethod
    def diagonal(self) -> Array: ...

    def entries(self, pattern: Any) -> Array:
        """Those of S at the stored places of a CSR array, in their order."""
        found = []
        for rows in spans(self.size, ROWS_OF_A_PATTERN):
            part = pattern[rows].tocoo()
            (down, i), (across, j) = (np.unique(own, return_inverse=True) for own in (part.row, part.col))
            found.append(self.block(down + rows.start, across)[i, j])
        return np.concatenate(found)

    def least_alpha(self, alpha: float) -> float:
        """The least penalty, from alpha up, at which `excess` fits in memory."""
        return alpha


class DenseMatrix(SymmetricMatrix):
    """An array in memory, which is not copied."""

    def __init__(self, S: Array) -> None:
        self.S = S
        self.size = len(S)

    def block(self, rows: Array, columns: Array) -> Array:
        return self.S[np.ix_(rows, columns)].astype(np.float64, copy=False)

    def diagonal(self) -> Array:
        return self.S.diagonal().astype(np.float64)

    def excess(self, alpha: float) -> Any:
        found, count = [], 0
        for rows, columns in upper_tiles(self.size, CACHED_SIDE):
            found.append(_entries_beyond(self.S[rows, columns].astype(np.float64, copy=False), rows, columns, alpha))
            count += len(found[-1][0])
            if 2 * count > DENSE_SHARE * self.size**2:
                excess = soft_threshold(self.S.astype(np.float64, copy=False), alpha)
                np.fill_diagonal(excess, 0)
                return excess
        return _mirrored(*_joined(found), alpha, self.size)


class TiledMatrix(SymmetricMatrix):
    """A matrix too large to hold, given by a function that computes any block of it.

    One sweep over the upper triangle keeps the diagonal and the entries beyond ±alpha, and serves every larger alpha
    too. So before a path of penalties call `least_alpha` with the smallest, which makes that sweep.

    Parameters
    ----------
    size : int
        The side of S.
    block : callable
        `block(rows, columns)` gives S[rows][:, columns], diagonal entries included, for two arrays of distinct indices.
        Neither is longer than `side`.
    side : int
        The side of a tile.
    capacity : int
        The most entries to keep above the diagonal; they take about 100 bytes each while the solver runs.
    """

    def __init__(
        self, size: int, block: Callable[[Array, Array], Array], *, side: int = 2048, capacity: int = 8_000_000
    ) -> None:
        self.size = size
        self._block, self._side, self._capacity = block, side, capacity
        self._asked = self._level = np.inf  # the alpha of the last sweep, and the level beyond which it kept everything
        self._diagonal: Array | None = None

    def block(self, rows: Array, columns: Array) -> Array:
        result = np.empty((len(rows), len(columns)))
        for down in spans(len(rows), self._side):
            for across in spans(len(columns), self._side):
                result[down, across] = self._block(rows[down], columns[across])
        return result

    def diagonal(self) -> Array:
        if self._diagonal is None:
            parts = (np.arange(span.start, span.stop) for span in spans(self.size, min(self._side, CACHED_SIDE)))
            self._diagonal = np.concatenate([self.block(part, part).diagonal().copy() for part in parts])
        return self._diagonal

    def least_alpha(self, alpha: float) -> float:
        if alpha < self._asked:
            self._sweep(alpha)
        return max(alpha, self._level)

    def excess(self, alpha: float) -> Any:
        if self.least_alpha(alpha) > alpha:
            raise ValueError(
                f"alpha={alpha:.3g} is too small for {self.size:,} columns: more than {self._capacity:,} entries of "
                f"the matrix exceed it. Use an alpha above {1.01 * self._level:.3g}, or fewer columns."
            )
        return _mirrored(*self._entries, alpha, self.size)

    def _sweep(self, alpha: float) -> None:
        indices, diagonal = np.arange(self.size), np.empty(self.size)
        found, level = [], alpha
        for rows, columns in upper_tiles(self.size, self._side):
            tile = np.asarray(self._block(indices[rows], indices[columns]), dtype=np.float64)
            if not np.isfinite(tile.sum()):
                raise ValueError("S contains NaN or infinity.")
            if rows == columns:
                diagonal[rows] = tile.diagonal()
            found.append(_entries_beyond(tile, rows, columns, level))
            if sum(len(values) for *_, values in found) > self._capacity:
                entries = _joined(found)
                sizes = np.abs(entries[-1])
                level = float(np.quantile(sizes, 1 - self._capacity / 2 / len(sizes)))  # leaves room to go on
                found = [tuple(part[sizes > level] for part in entries)]
        self._entries, self._diagonal, self._asked, self._level = _joined(found), diagonal, alpha, level


def upper_tiles(size: int, side: int) -> Iterator[tuple[slice, slice]]:
    """Rows and columns of the square tiles on and above the diagonal."""
    bands = list(spans(size, side))
    return ((rows, columns) for place, rows in enumerate(bands) for columns in bands[place:])


def _entries_beyond(tile: Array, rows: slice, columns: slice, level: float) -> tuple[Array, ...]:
    """Row, column and value of a tile's entries that lie above the diagonal of S and beyond ±level."""
    beyond = (tile > level) | (tile < -level)
    down, across = np.divmod(np.flatnonzero(np.triu(beyond, 1) if rows == columns else beyond), tile.shape[1])
    return (down + rows.start).astype(np.int32), (across + columns.start).astype(np.int32), tile[down, across]


def _joined(found: list[tuple[Array, ...]]) -> tuple[Array, Array, Array]:
    rows, columns, values = map(np.concatenate, zip(*found, strict=True))
    return rows, columns, values


def _mirrored(rows: Array, columns: Array, values: Array, alpha: float, size: int) -> Any:
    kept = np.abs(values) > alpha
    upper = sparse.csr_array((soft_threshold(values[kept], alpha), (rows[kept], columns[kept])), shape=(size, size))
    return upper + upper.T
