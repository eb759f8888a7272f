"""Curves for a regression to fit without a penalty."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.interpolate import CubicSpline

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean

TAIL = 0.02  # the share of the rows beyond each outer knot
MOST_BENT = 4  # indices; the others matter less, and keep their lines


@dataclass(frozen=True, eq=False)
class Spline:
    """Natural cubic splines, less their regression on a straight line."""

    curve: CubicSpline | None  # None if the values are too few for a bend
    line: Array  # the intercepts and the slopes that are taken off

    @classmethod
    def of(cls, values: Array, weights: Array, size: int) -> Self:
        """With up to `size` functions."""
        rows = np.flatnonzero(weights)
        knots = _knots(values[rows], weights[rows], size + 2) if size else values[:0]
        if len(knots) < 3:
            return cls(None, np.zeros((2, 0)))
        curve = CubicSpline(knots, np.eye(len(knots))[:, 1:-1], bc_type="natural")
        table, mean = cls(curve, np.zeros((2, len(knots) - 2)))(values), weighted_mean(values, weights)
        slopes = (weights * (values - mean)) @ table / (weights @ (values - mean) ** 2)
        return cls(curve, np.array([weighted_mean(table, weights) - mean * slopes, slopes]))

    def __call__(self, values: Array) -> Array:
        if self.curve is None:
            return np.zeros((len(values), 0))
        ends = self.curve.x[[0, -1]]
        inside = values.clip(*ends)
        straight = np.array(
            [np.minimum(values - inside, 0), np.maximum(values - inside, 0), np.ones(len(values)), values]
        )
        return self.curve(inside) + straight.T @ np.vstack([self.curve(ends, 1), -self.line])


def _knots(values: Array, weights: Array, count: int) -> Array:
    """At quantiles. A value that many rows share counts for no more than the stretch between two knots."""
    distinct, places = np.unique(np.round(values / (np.ptp(values) + 1e-300), 7), return_inverse=True)
    masses = np.bincount(places, weights)
    distinct = np.bincount(places, weights * values) / masses
    if len(distinct) <= count:
        return distinct
    masses = np.minimum(masses, np.maximum(masses.sum() - masses.max(), 1e-300) / (count - 1))
    shares = masses.cumsum() / masses.sum()
    levels = np.linspace(TAIL, 1 - TAIL, count) + 1e-9
    return distinct[np.unique(np.searchsorted(shares, levels))]


@dataclass(frozen=True, eq=False)
class LinkBasis:
    """The indices, a spline in each of the leading ones, and their products in pairs."""

    splines: list[Spline]
    origin: Array

    @classmethod
    def of(cls, indices: Array, weights: Array, size: int, are_exact: bool = False) -> Self:
        """`size` is that of the spline in a single index. With none the link is straight."""
        leading = indices.T[: MOST_BENT * bool(size)]
        sizes = [min(-(-size // len(leading)) + 1, size) for _ in leading]
        if not are_exact:  # a level for each value of an index would leave nothing to tell its weights by
            sizes = np.minimum(sizes, [len(np.unique(index.round(9))) // 4 for index in leading]).tolist()
        splines = [Spline.of(index, weights, count) for index, count in zip(leading, sizes, strict=True)]
        return cls(splines, weighted_mean(indices, weights))

    def __call__(self, indices: Array) -> Array:
        centred, (first, second) = indices - self.origin, np.triu_indices(len(self.splines), 1)
        curves = [spline(index) for spline, index in zip(self.splines, indices.T, strict=False)]
        return np.hstack([centred, *curves, centred[:, first] * centred[:, second]])


def spline_size(rows: float) -> int:
    """Enough functions to leave little bias, since a band must not hide a bend that the data cannot prove."""
    return int(min(2 * rows**0.25, rows / 10, 12))
