"""The covariance of truncated columns, Σ̄ in (4.10)."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_quantiles
from steinindex._design import Design
from steinindex._design.pairs import column_statistics, gram
from steinindex._design.storage import Columns

NORMAL_MAD = 0.6745  # the median absolute deviation of a standard normal
LEAST_REACH = 2.5  # in spreads; a normal column keeps 98% of its variance


@dataclass(frozen=True)
class ColumnTruncation:
    """Clips each column to [low, high], then subtracts `origin`."""

    low: Array
    high: Array
    origin: Array

    def __call__(self, values: Array, columns: Columns) -> list[Array]:
        clipped = np.maximum(values, self.low[columns])
        np.minimum(clipped, self.high[columns], out=clipped)
        return [np.subtract(clipped, self.origin[columns], out=clipped)]


@dataclass(frozen=True)
class TruncatedCovariance:
    """Gives blocks of Σ̄, and products with it, straight from X."""

    design: Design
    truncate: ColumnTruncation
    level: Array  # τ for each column

    @classmethod
    def of(cls, design: Design, truncation: float | None, center: bool) -> Self:
        """Clip at ±`truncation` about the median, or about zero without `center`. None chooses a level per column."""
        _ = design.statistics  # refuses NaN and infinity, which clipping would hide
        centre, spread = column_statistics(design, partial(_centre_and_spread, center=center))
        if truncation is None:
            # Theorem 4.4's rate, with each column's spread in place of a bound on its fourth moment.
            level = spread * max(LEAST_REACH, (design.total_weight / np.log(design.n_columns + 1)) ** 0.25)
        else:
            level = np.full(design.n_columns, truncation)
        truncate = ColumnTruncation(centre - level, centre + level, centre)
        if center:
            (shift,) = design.column_sums(truncate, [np.full((design.n_rows, 1), 1 / design.total_weight)])
            truncate = ColumnTruncation(truncate.low, truncate.high, centre + shift[:, 0])
        return cls(design, truncate, level)

    def block(self, rows: Array, columns: Array) -> Array:
        total = gram(self.design, self.truncate, rows, columns)
        return np.divide(total, self.design.total_weight, out=total)

    def times(self, vectors: Array) -> Array:
        """Σ̄ vectors. Two passes."""
        scores = self.design.row_sums(self.truncate, vectors)
        return self.design.column_sums(self.truncate, [scores / self.design.total_weight])[0]


def _centre_and_spread(values: Array, weights: Array, center: bool) -> Array:
    """Each row's median, and its median deviation from that in units of a normal's standard deviation.

    Values equal to the centre are left out of the second, so that a column of mostly zeros is not clipped to nothing.
    """
    centre = weighted_quantiles(values, weights, [0.5])[:, 0] if center else np.zeros(len(values))
    deviations = np.abs(values - centre[:, None])
    tied = ((deviations == 0) * weights).sum(axis=1) / weights.sum(axis=1)
    spread = weighted_quantiles(deviations, weights, (1 + tied[:, None]) / 2)[:, 0] / NORMAL_MAD
    return np.array([centre, spread])
