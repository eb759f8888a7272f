"""The second-order moment (4.5), a block at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._design.storage import ALL, Columns, spans
from steinindex._moments.levels import truncation_level
from steinindex.densities import Density, Marginal
from steinindex.densities._base import ROW_BLOCK_ENTRIES, SecondScore

CACHED_ENTRIES = 2**16


def weighted_products(left: Array, weights: Array, right: Array) -> Array:
    """leftᵀ diag(weights) right. If the two are one array, symmetry halves the work."""
    if left is not right:
        return (left * weights[:, None]).T @ right
    order, split = np.argsort(weights < 0, kind="stable"), np.count_nonzero(weights >= 0)
    scaled = left[order]
    scaled *= np.sqrt(np.abs(weights[order]))[:, None]
    products = scaled[:split].T @ scaled[:split]
    products -= scaled[split:].T @ scaled[split:]
    return products


def truncated_products(left: Array, weights: Array, right: Array, limit: float) -> Array:
    """Σᵢ weights[i] · clip(left[i, j] right[i, k], ±limit²), exactly.

    A product passes limit² only if a factor passes `limit`. The rest make one matrix product, and each of those rare
    factors adds one row.
    """
    small_left = np.where(np.abs(left) > limit, 0, left)
    small_right = small_left if left is right else np.where(np.abs(right) > limit, 0, right)

    def with_large(factors: Array, others: Array) -> Array:
        total, (rows, columns) = np.zeros((factors.shape[1], others.shape[1])), np.nonzero(np.abs(factors) > limit)
        for span in spans(len(rows), ROW_BLOCK_ENTRIES // others.shape[1]):
            i, j = rows[span], columns[span]
            products = (others[i] * factors[i, j, None]).clip(-(limit**2), limit**2)
            total += sparse.csr_array((weights[i], (j, np.arange(len(i)))), shape=(len(total), len(i))) @ products
        return total

    return (
        weighted_products(small_left, weights, small_right) + with_large(left, right) + with_large(right, small_left).T
    )


@dataclass(frozen=True)
class Tile:
    """The columns that a block of a moment must read, and where its rows and its columns stand among them."""

    read: Columns
    down: Columns
    across: Columns

    @classmethod
    def of(cls, rows: Array, columns: Array) -> "Tile":
        if not np.array_equal(rows, columns):
            return cls(np.concatenate([rows, columns]), slice(0, len(rows)), slice(len(rows), None))
        run = (np.diff(rows) == 1).all()  # a slice of X is read in place
        return cls(slice(rows[0], rows[-1] + 1) if run else rows, ALL, ALL)

    def sides(self, values: Array) -> tuple[Array, Array]:
        left = values[:, self.down]
        return left, left if self.down is self.across else values[:, self.across]


def tile_entries(width: int) -> int:
    """Enough rows that multiplying them costs more than adding up the result, and no more."""
    return max(CACHED_ENTRIES, width * min(2 * width, 1024))


class SecondMoment:
    """The mean of response · T̃(x), for one design and density.

    With a number for `truncation`, T̃ is that of (4.4). By default the first-order scores within T are clipped instead,
    relative to their `scale`, which bounds T as well.
    """

    def __init__(self, design: Design, density: Density, truncation: float | None) -> None:
        self.design, self.density, self.truncation = design, density, truncation
        scale = density._score_scale(design)
        self.scale: Array = np.where(scale > 0, scale, 1 / design.statistics.scale)
        self._level = truncation_level(design)
        self._gains = self._diagonal_gains() if truncation is None else np.ones(design.n_columns)

    def block(self, response: Array, rows: Array, columns: Array) -> Array:
        """These rows and columns of the moment. One pass over them, or over all of X for a joint density."""
        marginal = isinstance(self.density, Marginal)
        tile = Tile.of(rows, columns)
        if not marginal:
            tile = Tile(ALL, rows, rows if tile.down is tile.across else columns)
        _, down, across = np.intersect1d(rows, columns, return_indices=True)

        def sums(values: Array, weights: Array) -> Array:
            score = self.density._second_score(values, tile.read)
            if self.truncation is None:
                total = self._clipped_sum(score, weights, tile)
            elif marginal:
                left, right = tile.sides(score.vectors[0])
                total = truncated_products(left, weights, right, self.truncation)
            else:
                entries = score.to_dense()[:, rows][:, :, columns]
                return np.tensordot(weights, entries.clip(-(self.truncation**2), self.truncation**2), 1)
            if len(down):
                diagonal = weights @ self._diagonal(score, tile.read) / self._gains[tile.read]
                total[down, across] = diagonal[tile.down][down]
            return total

        width = len(self.scale[tile.read])
        entries = tile_entries(width) if marginal or self.truncation is None else max(ROW_BLOCK_ENTRIES // width, width)
        weights = response * self.design.weights / self.design.total_weight
        return self.design.sum_rows(sums, weights, columns=tile.read, entries=entries)

    def _diagonal(self, score: SecondScore, columns: Columns) -> Array:
        """T̃ on the diagonal."""
        limits = 2 * self._level * self.scale[columns] ** 2 if self.truncation is None else self.truncation**2
        return score.on_diagonal().clip(-limits, limits)

    def _diagonal_gains(self) -> Array:
        """How many times too large the diagonal is for y = z², as for a heavy-tailed column with a linear score."""

        def sums(values: Array, shares: Array) -> Array:
            z, diagonal = design.standardise(values), self._diagonal(self.density._second_score(values, ALL), ALL)
            return shares @ ((z * z - 1) * diagonal)

        design = self.design
        means = design.sum_rows(sums, design.weights / design.total_weight, entries=4 * CACHED_ENTRIES)
        return np.maximum(means * design.statistics.scale**2 / 2, 1)

    def _clipped_sum(self, score: SecondScore, weights: Array, tile: Tile) -> Array:
        total: Any = 0.0
        limits = self._level * self.scale[tile.read]
        for vector in score.vectors:
            left, right = tile.sides(vector.clip(-limits, limits))
            total += weighted_products(left, weights, right)
        for slopes, precision in score.couplings:
            left, right = (slopes, slopes) if slopes.shape[1] == 1 else tile.sides(slopes)
            total -= weighted_products(left, weights, right) * precision[tile.down][:, tile.across]
        return total
