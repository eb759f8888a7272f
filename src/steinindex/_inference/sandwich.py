"""A fit as a least-squares problem near its optimum, and variances that assume nothing of the noise."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from steinindex._common.aliases import Array
from steinindex._common.linalg import kronecker_gram
from steinindex._design.storage import ALL, added, spans
from steinindex._likelihoods import HeavyTailed, Likelihood, Profile
from steinindex._search.refinement.task import Fit

MOST_LEVERAGE = 0.9  # beyond it a residual holds too little to be scaled back up
FEWEST_GROUPS = 6
CACHED_ENTRIES, ENTRIES_AT_ONCE = 2**16, 2**21


@dataclass(frozen=True, eq=False)
class Units:
    """What was drawn independently: rows, the repeats that frequency weights stand for, or groups."""

    repeats: Array  # per row; a row with a sampling weight was drawn once
    groups: Array | None  # codes from 0

    @classmethod
    def of(cls, weights: Array, are_counts: bool, groups: Array | None) -> tuple[Self, Array]:
        """With row weights that sum to the number of draws."""
        repeats = weights if are_counts else 1.0 * (weights > 0)
        return cls(repeats, groups), weights * (repeats.sum() / weights.sum())

    @cached_property
    def count(self) -> float:
        return float(self.repeats.sum() if self.groups is None else len(np.unique(self.groups[self.repeats > 0])))

    @property
    def are_too_few(self) -> bool:
        return self.groups is not None and self.count < FEWEST_GROUPS

    def on_rows(self, rows: Array) -> Self:
        return replace(self, repeats=self.repeats[rows], groups=None if self.groups is None else self.groups[rows])

    def df(self, n_parameters: float) -> float:
        return max(min(self.repeats.sum() - n_parameters, self.count - 1), 1.0)

    def behind(self, basis: Array, loadings: Array) -> Array:
        """How many equally influential rows stand behind each column of basis @ loadings: Satterthwaite's df."""
        sums = np.zeros((2, loadings.shape[1]))
        for rows in row_spans(len(basis), loadings.shape[1]):
            squares = (basis[rows] @ loadings) ** 2
            sums += squares.sum(axis=0), 1 / self.repeats[rows].clip(1) @ squares**2
        return sums[0] ** 2 / (sums[1] + 1e-300)

    @cached_property
    def summing(self) -> sparse.csr_array:
        """S, such that (S v)ᵀ(S v) estimates the variance of the sum of the rows' scores v."""
        rows = np.arange(len(self.repeats))
        if self.groups is None:
            return sparse.csr_array((self.repeats.clip(1) ** -0.5, (rows, rows)))
        return sparse.csr_array((np.ones(len(rows)), (self.groups, rows)))

    def unshrunk(self, basis: Array, residuals: Array) -> Array:
        """Residuals as if each unit had been left out of the fit, less the share that all gain alike by that.

        `basis` is (n, outputs, parameters), with orthonormal or shrunk columns.
        """
        leverages = np.einsum("iop,iop->io", basis, basis)
        common = np.sqrt(max(1 - leverages.sum() / (self.repeats.sum() * basis.shape[1]), 1 - MOST_LEVERAGE))
        if self.groups is None:
            return common * residuals / (1 - (leverages / self.repeats.clip(1)[:, None]).clip(max=MOST_LEVERAGE))
        result = residuals.copy()
        for rows in self._groups_by_size(ENTRIES_AT_ONCE // basis[0].size):
            own = _without_group(
                basis[rows].reshape(len(rows), -1, basis.shape[2]), result[rows].reshape(len(rows), -1)
            )
            result[rows] = own.reshape(*rows.shape, -1)
        return common * result

    def meat(self, scores: Callable[[slice], Array], width: int) -> Array:
        """The variance of the sum of the rows' scores, which are asked for a few rows at a time if rows are units."""
        if self.groups is not None:
            sums = self.summing @ scores(ALL)
            return sums.T @ sums
        blocks = (
            scores(rows) * self.repeats[rows, None].clip(1) ** -0.5 for rows in row_spans(len(self.repeats), width)
        )
        return added(own.T @ own for own in blocks)

    def _groups_by_size(self, most_rows: int) -> Iterator[Array]:
        """The rows of equally large groups, with a group in each line."""
        assert self.groups is not None
        order, sizes = np.argsort(self.groups), np.bincount(self.groups)
        starts = sizes.cumsum() - sizes
        for size in np.unique(sizes[sizes > 0]):
            rows = order[starts[sizes == size, None] + np.arange(size)]
            yield from (rows[span] for span in spans(len(rows), most_rows // size))


def _without_group(bases: Array, residuals: Array) -> Array:
    """(I − BBᵀ)⁻¹ r for each group's part B of the basis, with leverages capped. By the smaller of its two Grams."""
    is_wide = bases.shape[1] <= bases.shape[2]
    leverages, axes = np.linalg.eigh(bases @ bases.mT if is_wide else bases.mT @ bases)
    gains = 1 / (1 - leverages.clip(max=MOST_LEVERAGE)) - 1
    if not is_wide:
        axes, gains = bases @ axes, gains / leverages.clip(1e-100)
    return residuals + (axes @ (gains[:, :, None] * (axes.mT @ residuals[:, :, None])))[:, :, 0]


def through(factors: Array, functions: Array) -> Array:
    """factorsᵀ functions in each row, for shapes (n, outputs, k) and (n, outputs, p)."""
    return factors.mT * functions if factors.shape[1] == 1 else factors.mT @ functions


def orthonormalising(gram: Array) -> Array:
    """R, such that functions with this Gram matrix, times R, are an orthonormal basis of their span."""
    sizes = np.sqrt(gram.diagonal()) + 1e-150
    spectrum, axes = np.linalg.eigh(gram / sizes / sizes[:, None])
    kept = spectrum > 1e-10 * spectrum.max(initial=0)
    return axes[:, kept] / np.sqrt(spectrum[kept]) / sizes[:, None]


def row_spans(n_rows: int, width: int) -> Iterator[slice]:
    """Of so few rows that temporaries of this width stay in cache, and yet enough for a matrix product to pay."""
    return spans(n_rows, max(CACHED_ENTRIES // max(width, 1), 512))


@dataclass(frozen=True, eq=False)
class Whitened:
    """Each row is scaled by the root of its weighted curvature, so that a Gauss–Newton step is plain least squares.

    With a `profile`, that is only roughly so. The methods allow for it, and take functions of shape (n, outputs, p).
    """

    residuals: Array  # (n, outputs)
    slopes: Array  # of the link, (n, outputs, k)
    constants: Array  # (n, outputs, outputs)
    profile: Profile | None = None

    @classmethod
    def of(cls, fit: Fit) -> Self:
        smooth, likelihood = fit.smooth, fit.task.likelihood
        n, n_outputs = smooth.eta.shape
        # Without an index, a column could still shift each output.
        slopes = fit.sensitivity.slopes if fit.k else np.broadcast_to(np.eye(n_outputs), (n, n_outputs, n_outputs))
        residuals, upper = whitening(likelihood, smooth.eta, (slopes**2).sum(axis=(1, 2)))
        return cls(residuals, upper @ slopes, upper, likelihood.profile(smooth.eta))

    def functions(self, values: Array, root: Array, rows: slice = ALL) -> Array:
        """What each column of `root` does to these rows, as flat coefficients of the `values` in each output."""
        factors, values = self.constants[rows], values[rows]
        result = np.empty((*factors.shape[:2], root.shape[1]))
        for span in row_spans(len(values), result[0].size):
            of_eta = np.stack([values[span] @ own for own in np.vsplit(root, factors.shape[1])], axis=1)
            result[span] = factors[span] * of_eta if factors.shape[1] == 1 else factors[span] @ of_eta
        return result

    def information(self, left: Array, right: Array | None = None) -> Array:
        """The likelihood's, between two sets of functions."""
        right = left if right is None else right
        if self.profile is None:
            return left.reshape(self.residuals.size, -1).T @ right.reshape(self.residuals.size, -1)
        return self.of_eta(left).T @ self.profile.curvature_times(self.of_eta(right))

    def overlaps(self, values: Array, functions: Array) -> Array:
        """The transpose of `functions`: the products of these, with each flat coefficient of the `values` in a row."""
        return np.vstack([values.T @ own for own in through(self.constants, functions).swapaxes(0, 1)])

    def flat_information(self, values: Array) -> Array:
        """That of the coefficients of these functions in each output, one output after another."""
        return flat_information(self.profile, values, self.constants.mT @ self.constants)

    def centred(self, functions: Array) -> Array:
        """Without what a baseline hazard would absorb."""
        if self.profile is None:
            return functions
        return self.constants * self.profile.centred(self.of_eta(functions))[:, None]

    def leverage(self, basis: Array) -> float:
        """That of all rows together, which is the degrees of freedom that a shrunk basis spends."""
        centred = self.centred(basis)
        return float(np.vdot(centred, centred))

    def errors(self, units: Units, basis: Array, residuals: Array) -> Array:
        """As `Units.unshrunk`, for the `residuals` that a step along the basis leaves."""
        if self.profile is None:
            return units.unshrunk(basis, residuals)
        # Leverage belongs to the curvature that a row has, and not to the one that it was expected to have.
        ratios = np.sqrt(self.profile.likelihood.weights * self.profile.expected)[:, None] / self._roots + 1e-150
        step = self.centred((self.residuals - residuals)[:, :, None])[:, :, 0]
        own = self.residuals / ratios - ratios * step
        return ratios * units.unshrunk(ratios[:, :, None] * self.centred(basis), own)

    def scores(self, units: Units, errors: Array, functions: Array) -> Array:
        """Each row's part of the score of each function: (n, p)."""
        if self.profile is None:
            return np.einsum("io,iop->ip", errors, functions)
        own = self.profile.likelihood.weights[:, None] * self.profile.score_residuals(self.of_eta(functions))
        own *= self.profile.self_correction if units.groups is None else 1
        return own + (errors - self.residuals) * self.centred(functions)[:, 0]

    def covariance(self, units: Units, errors: Array, functions: Array) -> Array:
        """The sandwich's meat: that of the functions' scores."""
        if self.profile is not None:
            scores = self.scores(units, errors, functions)
            return units.meat(lambda rows: scores[rows], scores.shape[1])
        return units.meat(lambda rows: np.einsum("io,iop->ip", errors[rows], functions[rows]), functions[0].size)

    def of_eta(self, functions: Array) -> Array:
        """As they were before whitening, if there is one output: (n, p)."""
        return functions[:, 0] / self._roots

    @cached_property
    def _roots(self) -> Array:
        return np.where(self.constants[:, 0] > 0, self.constants[:, 0], np.inf)

    def response(self, fit: Fit) -> Array:
        """What least squares on the slopes and the constants would explain, of shape (n, outputs)."""
        fitted = self.constants @ fit.smooth.term_eta[:, :, None]
        return self.residuals + (fitted + self.slopes @ fit.structure.indices[:, :, None] if fit.k else fitted)[:, :, 0]


def flat_information(profile: Profile | None, values: Array, curvature: Array) -> Array:
    if profile is not None:
        return values.T @ profile.curvature_times(values)
    return kronecker_gram(values, curvature)


def whitening(likelihood: Likelihood, eta: Array, steepness: Array) -> tuple[Array, Array]:
    """The whitened residuals, and each row's factor U, such that UᵀU is its weighted curvature."""
    residuals, curvature = likelihood.derivatives(eta)[0], likelihood.expected_curvature(eta)
    if isinstance(likelihood, HeavyTailed):
        curvature = curvature * _observed_share(likelihood, eta, likelihood.weights * steepness)
    lower, roots = np.linalg.cholesky(curvature), np.sqrt(likelihood.weights)[:, None, None]
    return (roots * np.linalg.solve(lower, residuals[:, :, None]))[:, :, 0], roots * lower.mT


def _observed_share(likelihood: HeavyTailed, eta: Array, weights: Array) -> float:
    """The loss's true curvature over the one that it reports, which is right only if the noise is as it assumes."""
    step = 0.01 * likelihood.scales[0]
    observed = (likelihood.derivatives(eta - step)[0] - likelihood.derivatives(eta + step)[0]).ravel() / (2 * step)
    return float(np.clip(weights @ observed / (weights @ likelihood.derivatives(eta)[1].ravel() + 1e-300), 0.2, 2))
