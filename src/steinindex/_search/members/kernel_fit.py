"""Fit a kernel on many axes, and learn from its own gradients how far to stretch each part of each axis."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_covariance, weighted_mean, weighted_quantiles
from steinindex._predictor.link import Link
from steinindex._search import constants
from steinindex._search.members.model import Model, in_units_of_x
from steinindex._search.refinement.refine import left_out
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.sampling import fingerprints, representatives
from steinindex._search.structures.sparse import Sparse
from steinindex._smooths import Kernel, KernelBasis, along, fit_smooth, similarities


@dataclass(frozen=True, eq=False)
class Axes:
    """Combinations of the columns of Z, each of unit variance."""

    values: Array  # (n, axes)
    directions: Array  # the coefficients of Z that give them
    n_indices: int  # the first so many are indices under a straight link

    @classmethod
    def of(cls, task: Task, directions: Array, n_indices: int) -> Self:
        values = task.design.dot(directions)
        factors = 1 / np.sqrt(weighted_covariance(values, task.likelihood.weights).diagonal().clip(1e-12))
        return cls(values * factors, directions * factors, n_indices)

    @cached_property
    def keys(self) -> Array:
        """An order of the rows that owes nothing to that of the axes, or to their signs, unless rows tie in it."""
        return (np.sqrt(1 + self.values**2).sum(axis=1) + 1e-6 * fingerprints(self.values)).round(10)


@dataclass(frozen=True, eq=False)
class KernelFit:
    axes: Axes
    kernel: Kernel  # of the axes, with `level` added
    level: Array
    task: Task  # of all the rows
    fit: Fit  # on `rows` alone
    rows: Array
    bandwidth: float  # times the mean distance of a row from the middle
    tuned: float = 0.0  # degrees of freedom that went into the axes and their widths

    def predicted(self, rows: Array | slice) -> Array:
        terms = self.task.terms.values[rows] @ self.fit.smooth.term_coefficients if self.task.terms.pieces else 0
        return self.level + self.kernel(self.axes.values[rows]) + terms

    def with_fit(self, fit: Fit) -> "KernelFit":
        """With other coefficients for the same centres."""
        basis = fit.smooth.basis
        assert isinstance(basis, KernelBasis)
        level, coefficients = basis.of_centres(fit.smooth.coefficients[: basis.size])
        return replace(self, kernel=replace(self.kernel, coefficients=coefficients), level=level, fit=fit)

    def with_centres(self, count: int) -> "KernelFit":
        return _fitted(
            self.task, self.axes, self.rows, self.kernel.knots, np.diff(self.kernel.warps), self.bandwidth, count, self
        )

    @cached_property
    def left_out(self) -> Array:
        unused = np.setdiff1d(np.arange(len(self.axes.values)), self.rows)
        eta = np.empty((len(self.axes.values), len(self.level)))
        task, eta[unused] = self.fit.task, self.predicted(unused)
        eta[self.rows] = task.likelihood.without_tuning(left_out(self.fit), self.tuned, task.draws)
        return eta

    def model(self) -> Model:
        """The kernel is level past its knots, so its trend in the indices is taken out of it, and goes on for ever."""
        task, k, weights = self.task, self.axes.n_indices, self.task.likelihood.weights
        eta, indices = self.predicted(slice(None)), self.axes.values[:, :k]
        covariance = weighted_covariance(np.hstack([indices, eta]), weights)
        slopes = np.zeros((len(self.kernel.knots), eta.shape[1]))
        slopes[:k] = np.linalg.lstsq(covariance[:k, :k], covariance[:k, k:], rcond=1e-6)[0]
        kernel = replace(self.kernel, main_effects=self.kernel.knots[:, :, None] * slopes[:, None])
        link = replace(Link.straight(self.level, slopes, task.likelihood, eta), kernel=kernel)
        terms = task.terms.fitted(self.fit.smooth.term_coefficients @ link.units, task.columns)
        return Model(in_units_of_x(task, self.axes.directions), link, terms, eta)


def kernel_fit(task: Task, axes: Axes, importances: Array, tuned: float) -> KernelFit:
    """The `importances` give the axes their first widths. `tuned` degrees of freedom went into choosing the axes."""
    weights, n = task.likelihood.weights, task.likelihood.n
    knots = np.array([_knots(axis, weights) for axis in axes.values.T])
    plain = _plain_widths(knots)
    count = centres_for(task)

    def sample(size: int) -> Array:
        return representatives(axes.keys, weights, size)[0] if n > size else np.flatnonzero(weights)

    # The widths can be learnt from a sample of the rows, and from fewer centres than the last fit needs.
    rows, widths = sample(constants.ROWS_FOR_WIDTHS), plain * importances[:, None] ** constants.FIRST_STRETCH
    few = max(int(constants.CENTRES_FOR_WIDTHS * min(count, constants.CENTRES)), constants.LARGEST_START)
    fit = _fitted(task, axes, rows, knots, widths, constants.BANDWIDTH, few, None)
    for _ in range(constants.WIDTH_ROUNDS - 1):
        before, fit = fit, _fitted(task, axes, rows, knots, _restretched(fit, plain), fit.bandwidth, few, fit)
        # For a further round, the evidence must have risen by more than the widths could gain from noise.
        if before.fit.smooth.cost - fit.fit.smooth.cost < constants.WIDTH_GAIN * len(knots):
            break
    # A wide kernel is mostly of low orders. Interactions of many axes need a narrower one.
    for _ in range(2):
        narrower = _fitted(task, axes, rows, knots, np.diff(fit.kernel.warps), fit.bandwidth / 2, few, fit)
        if narrower.fit.smooth.cost > fit.fit.smooth.cost - constants.CURVE_PENALTY / 2:
            break
        fit = narrower
    rows = sample(constants.MOST_ENTRIES // 2 // count)
    fit = _fitted(task, axes, rows, knots, _restretched(fit, plain), fit.bandwidth, count, fit)
    return replace(fit, tuned=tuned + constants.DF_OF_WARPS + constants.DF_PER_VARIANCE * len(knots))


def centres_for(task: Task) -> int:
    n_outputs = len(task.likelihood.constant())
    count = min(constants.CENTRES, max(constants.MOST_KERNEL_PARAMETERS // n_outputs, constants.LARGEST_START))
    return int(
        count * np.clip((task.likelihood.n / constants.ROWS_FOR_CENTRES) ** 0.5 / n_outputs, 1, constants.MORE_CENTRES)
    )


def _knots(axis: Array, weights: Array) -> Array:
    """Its values if they are few, and otherwise its quantiles, closer together in the tails."""
    count, distinct = constants.AXIS_KNOTS, np.unique(axis[weights > 0].round(9))
    if len(distinct) > count:
        levels = np.r_[0, 0.01, np.linspace(0, 1, count - 2)[1:-1], 0.99, 1]
        distinct = np.unique(weighted_quantiles(axis, weights, levels.tolist()).round(9))
    return np.pad(distinct, (0, count - len(distinct)), mode="edge")


def _plain_widths(knots: Array) -> Array:
    """Partly by rank, which suits any skew, and partly by distance. Two values are as far apart as quartiles are."""
    gaps = np.diff(knots, axis=1)
    counts = np.count_nonzero(gaps, axis=1, keepdims=True)
    by_distance = gaps / np.sqrt(12)  # the range of an even spread of unit variance
    mixed = constants.BY_RANK * (gaps > 0) / counts.clip(1) + (1 - constants.BY_RANK) * by_distance
    return np.where(counts > 1, mixed, 0.5 * (gaps > 0))


def _fitted(
    task: Task,
    axes: Axes,
    rows: Array,
    knots: Array,
    widths: Array,
    bandwidth: float,
    n_centres: int,
    before: KernelFit | None,
) -> KernelFit:
    own = task.on_rows(rows)
    weights, warps = own.likelihood.weights, np.pad(widths.cumsum(axis=1), [(0, 0), (1, 0)])
    warped = along(axes.values[rows], knots, warps)
    spread = bandwidth * weighted_mean(np.abs(warped - weighted_mean(warped, weights)), weights).sum() + 1e-300
    basis = KernelBasis(0, centres=_centres(warped / spread, axes.keys[rows], weights, n_centres))
    is_like = before is not None and np.array_equal(before.rows, rows)
    eta = None if before is None else before.fit.smooth.eta if is_like else before.predicted(rows)
    # The kernel's scale is the same in every round, and so, about, is its best penalty.
    penalties = None if before is None else before.fit.smooth.penalties
    smooth = fit_smooth(
        basis, warped / spread, own.likelihood, terms=own.terms, eta=eta, penalties=penalties, is_new=True
    )
    level, coefficients = basis.of_centres(smooth.coefficients[: basis.size])
    none = np.zeros((*knots.shape, len(level)))
    kernel = Kernel(np.eye(len(knots)), knots, warps / spread, basis.centres, coefficients, none)
    return KernelFit(axes, kernel, level, task, Fit(own, Sparse.of_indices(warped[:, :0]), smooth), rows, bandwidth)


def _centres(points: Array, keys: Array, weights: Array, count: int) -> Array:
    """A step of k-means among the distinct points. Each centre also draws on a neighbour, and so is not a row."""
    keys, firsts, copies = np.unique(keys, return_index=True, return_inverse=True)
    points, weights = points[firsts], np.bincount(copies, weights)
    own = np.arange(len(points)) if len(points) <= count else representatives(keys, weights, count)[0]
    seeds, every = points[own], np.arange(len(points))
    # Half the squared distances, negated. The slight slopes settle ties, whatever the rounding error.
    lengths = (points**2).sum(axis=1) / 2 + 1e-8 * every / len(points)
    closeness = np.column_stack([points, -lengths, np.ones(len(points))]) @ np.vstack(
        [seeds.T, np.ones(len(own)), -lengths[own]]
    )
    nearest = closeness.argmax(axis=1)
    nearest[own], closeness[own, np.arange(len(own))] = np.arange(len(own)), -np.inf
    neighbours = closeness.argmax(axis=0)
    halves = weights[neighbours] / 2 * (nearest[neighbours] != np.arange(len(own)))
    members = sparse.csc_array((weights, nearest, np.r_[every, len(points)]), (len(own), len(points)))
    sums = members @ points + halves[:, None] * points[neighbours]
    means = (sums / (np.bincount(nearest, weights) + halves)[:, None]).round(9)
    if len(points) <= count // 4:  # such points are patterns that rows share, and moving them could make two alike
        return means
    # Means are less spread than rows, and would leave the tails without centres. Each axis gets its spread back.
    ranks = np.argsort(np.argsort(means, axis=0, kind="stable"), axis=0)
    return np.take_along_axis(np.sort(seeds, axis=0), ranks, axis=0)


def _restretched(fit: KernelFit, plain: Array) -> Array:
    """Each interval's width follows how much the fit changes across it, with the other axes as they are in the rows."""
    kernel, smooth, weights = fit.kernel, fit.fit.smooth, fit.fit.task.likelihood.weights
    sample, counts = representatives(fit.axes.keys[fit.rows], weights, constants.GRADIENT_ROWS)
    points = along(fit.axes.values[fit.rows[sample]], kernel.knots, kernel.warps)
    # A change counts for less where the prediction is near a bound.
    counts = counts * np.sqrt(np.einsum("iaa->i", smooth.curvature[sample]) / weights[sample])
    whole, changes = similarities(points, kernel.centres), np.empty_like(plain)
    for axis, (warp, centres) in enumerate(zip(kernel.warps, kernel.centres.T, strict=True)):
        steps = np.diff(np.exp(-np.abs(warp - centres[:, None])), axis=1)
        others = whole * np.exp(np.abs(points[:, axis, None] - centres))
        moves = others @ (steps[:, :, None] * kernel.coefficients[:, None]).reshape(len(centres), -1)
        changes[axis] = (counts @ moves**2).reshape(len(warp) - 1, -1).sum(axis=1)
    widths = plain * (changes / (plain**2 + 1e-300)) ** constants.STRETCH + 1e-100 * plain
    return widths + constants.LEAST_STRETCH * plain * (widths.sum(axis=1) / plain.sum(axis=1).clip(1e-300))[:, None]
