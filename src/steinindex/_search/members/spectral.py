"""A weighted linear regression on all the columns, in the eigenbasis of its design."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import positive_part
from steinindex._design import Design
from steinindex._search import constants
from steinindex._search.refinement.task import Fit, Task
from steinindex._solvers.mixture_prior import Posterior, Spectral


class Solution(NamedTuple):
    coefficients: Array  # for all of Z
    indices: Array
    left_out: Array  # each row's indices with one draw of that row left out
    residuals: Array  # likewise
    df: Any


@dataclass(frozen=True, eq=False)
class Regression:
    """response = roots · Z coefficients + fixed @ (any coefficients) + noise of one variance.

    The forced columns are fixed too, and so escape the prior. The others keep the penalties that they are given.
    """

    task: Task
    roots: Array  # (n,)
    response: Array  # (n, outputs)
    fixed: Array  # (n, functions)
    penalties: Array

    @classmethod
    def least_squares(cls, null: Fit) -> Self:
        """The problem that stands in for the likelihood of a fit without indices."""
        responses, weights = null.task.likelihood.linear_problem()
        roots = np.sqrt(weights / weights.sum() * null.smooth.curvature[:, 0, 0].sum())
        return cls(null.task, roots, roots[:, None] * responses, *_fixed(null, roots))

    @classmethod
    def linearised(cls, fit: Fit) -> Self:
        """About the fit's indices. With several outputs, a row's curvature is taken to be the same for all."""
        sensitivity = fit.sensitivity
        outer = np.sqrt(np.einsum("iaa->i", fit.smooth.curvature) / fit.smooth.eta.shape[1])
        if sensitivity.slopes[0].size == 1:
            # Where a monotone link is level, the sign of its slope is rounding error.
            slopes = sensitivity.slopes[:, 0, 0]
            roots = outer * np.where(np.abs(slopes) > 1e-6, slopes, 1e-6)
            errors = fit.residuals / np.where(outer, outer, np.inf)[:, None]
        else:
            roots = np.sqrt(np.einsum("iaa->i", sensitivity.curvature) / fit.k)
            errors = sensitivity.scores / np.where(roots, roots, np.inf)[:, None]
        response = roots[:, None] * fit.structure.indices + errors
        return cls(fit.task, roots, response, *_fixed(fit, outer))

    @cached_property
    def spectral(self) -> Spectral:
        return self._rotation[0]

    def completed(self, posterior: Posterior) -> Solution:
        task, roots, (basis, whitening) = self.task, self.roots, self._fixed_basis
        coefficients = np.zeros((task.design.n_columns, self.response.shape[1]))
        coefficients[self.columns] = posterior.mean
        indices = self._design.dot(coefficients)
        residuals = self.response - roots[:, None] * indices
        explained = basis[: len(roots)].T @ residuals
        coefficients[task.forced] = (whitening @ explained)[: len(task.forced)]
        indices += self._forced @ coefficients[task.forced]
        residuals -= basis[: len(roots)] @ explained
        if (axes := self._rotation[1]) is None:  # the rows are so many that their leverages hardly differ
            leverages = posterior.df * roots**2 / (roots @ roots)
        else:
            leverages = axes**2 @ posterior.hats + ((axes @ posterior.extra) ** 2).sum(axis=1)
        remaining = (1 - (leverages + (basis[: len(roots)] ** 2).sum(axis=1)) / task.draws).clip(1e-6)[:, None]
        shifts = (leverages / task.draws / np.where(roots, roots, np.inf))[:, None] * residuals / remaining
        # A row of extreme leverage would set the scale of the index, and flatten any link that is fitted to it.
        seen = indices[roots != 0]
        reach = np.ptp(seen, axis=0) / 2
        left_out = (indices - shifts).clip(seen.min(axis=0) - reach, seen.max(axis=0) + reach)
        return Solution(coefficients, indices, left_out, residuals / remaining, posterior.df)

    @cached_property
    def _design(self) -> Design:
        return self.task.design.unweighted()

    @cached_property
    def columns(self) -> Array:
        return np.setdiff1d(np.flatnonzero(self._design.statistics.varies), self.task.forced)

    @cached_property
    def _forced(self) -> Array:
        return self._design.columns(self.task.forced)

    @cached_property
    def _fixed_basis(self) -> tuple[Array, Array]:
        """Orthonormal, over the rows and then one for each penalty; and the map to it from the fixed functions."""
        functions = np.column_stack([self.roots[:, None] * self._forced, self.roots, self.fixed])
        penalties = np.r_[np.zeros(self._forced.shape[1] + 1), self.penalties]
        table = np.vstack([functions, np.diag(np.sqrt(penalties))[penalties > 0]])
        values, vectors = positive_part(table.T @ table)
        return table @ vectors / np.sqrt(values), vectors / np.sqrt(values)

    def _unexplained(self, values: Array) -> Array:
        """What the fixed functions leave of these columns, with the rows of the penalties added."""
        basis = self._fixed_basis[0]
        rest = -basis @ (basis[: len(values)].T @ values)
        rest[: len(values)] += values
        return rest

    def _times(self, coefficients: Array) -> Array:
        whole = np.zeros((self._design.n_columns, coefficients.shape[1]))
        whole[self.columns] = coefficients
        return self._unexplained(self.roots[:, None] * self._design.dot(whole))

    def _transposed_times(self, values: Array) -> Array:
        return self._design.transpose_dot(self.roots[:, None] * values[: len(self.roots)])[0][self.columns]

    @cached_property
    def _rotation(self) -> tuple[Spectral, Array | None]:
        """With the axes of the rotated rows among the given ones, if there is room for them."""
        n, d, response = len(self.roots), len(self.columns), self._unexplained(self.response)
        basis, density, axes = self._fixed_basis[0], None, None
        is_affordable = n * d * min(n, d) <= constants.MOST_OPERATIONS and min(n, d) <= constants.MOST_RANK
        if is_affordable and n <= d and self._design.fits_in_memory():
            rest = self._unexplained(self.roots[:, None] * self._design.columns(self.columns))
            used = np.flatnonzero(np.r_[self.roots, np.ones(len(rest) - n)])
            vectors = positive_part((rest := rest[used]) @ rest.T)[1]
            axes = np.zeros((len(response), vectors.shape[1]))
            axes[used] = vectors
            design, rotated = vectors.T @ rest, axes.T @ response
        else:
            pulls = self._transposed_times(response)
            if is_affordable and d < n:
                overlaps = self._transposed_times(basis)
                values, vectors = positive_part(self._gram() - overlaps @ overlaps.T)
                axes = self._times(vectors / np.sqrt(values)) if self._design.fits_in_memory(4) else None
            else:
                values, vectors, density = self._krylov(pulls)
            design, rotated = (vectors * np.sqrt(values)).T, vectors.T @ pulls / np.sqrt(values)[:, None]
        # Where the columns can fit every row, the difference is rounding error, and must not be taken for the noise.
        total = float(np.sum(response**2))
        outside = max(total - float(np.sum(rotated**2)), (1e-4 if len(design) < d else 1e-12) * total)
        count = max(self.task.likelihood.n - np.sum(basis[:n] ** 2), 1.0)
        return Spectral(design, rotated, outside, count, density), None if axes is None else axes[:n]

    def _gram(self) -> Array:
        design, columns = self._design, self.columns  # the whole task need not travel to where X is

        def gram(block: Array, roots: Array) -> Array:
            rooted = roots[:, None] * design.standardise(block, columns)
            return rooted.T @ rooted

        return design.sum_rows(gram, self.roots, columns=columns, entries=2**20)

    def _krylov(self, pulls: Array) -> tuple[Array, Array, tuple[Array, Array]]:
        """The Gram matrix's eigenvalues and vectors within the space that ridge fits lie in, and its spectral density.

        The density is by Lanczos quadrature, from a random start that shares each pass over X.
        """
        d, width = len(pulls), pulls.shape[1] + 1
        probe = np.random.default_rng(0).choice([-1.0, 1.0], d)
        steps = int(np.clip(constants.MOST_ENTRIES // (4 * d * width), 10, constants.KRYLOV_STEPS))
        known, projected = np.zeros((steps * width, d)), np.zeros((steps * width, steps * width))
        following = np.column_stack([probe, pulls])
        for start in range(0, len(known), width):
            for _ in range(2):  # once is not enough to stay orthogonal
                following = np.linalg.qr(following - known[:start].T @ (known[:start] @ following))[0]
            known[start : start + width] = following.T
            following = self._transposed_times(self._times(following))
            projected[start : start + width] = (known @ following).T
        values, vectors = positive_part(projected)
        return values, known.T @ vectors, (values, d * vectors[0] ** 2)


def _fixed(fit: Fit, roots: Array) -> tuple[Array, Array]:
    """The constant and the terms, with the penalties that the fit gave them."""
    smooth = fit.smooth
    functions = np.r_[0, smooth.basis.size : smooth.values.shape[1]]
    return roots[:, None] * smooth.values[:, functions], smooth.precisions[functions] * (functions > 0)
