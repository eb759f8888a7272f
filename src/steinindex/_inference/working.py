"""A likelihood near its fit, written as least squares."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import row_products
from steinindex._design.dependence import within
from steinindex._design.units import Units
from steinindex._likelihoods import HeavyTailed, Likelihood, Profile

FEWEST_WITHIN = 5  # degrees of freedom for the noise within groups


@dataclass(frozen=True, eq=False)
class Working:
    """Each row is scaled by the root of its weighted curvature, so that a Newton step is plain least squares.

    A row of the data becomes one row for each output of η. Arrays in those rows are called embedded.
    """

    roots: Array  # U for each row, (n, outputs, outputs), such that UᵀU is its weighted curvature
    residuals: Array  # embedded, with a column for each outcome that is regressed on the same functions
    weights: Array
    units: Units
    has_unit_dispersion: bool = False  # as classes and events have
    profile: Profile | None = None  # a baseline hazard or cutpoints, which tie the rows together
    whitening: Array | None = None  # (n, n); it makes rows independent that share random effects

    @classmethod
    def least_squares(cls, residuals: Array, weights: Array, units: Units, sizes: Array | float = 1.0) -> Self:
        """A row's residuals are means over its size, such as an exposure."""
        roots = np.sqrt(weights * sizes)[:, None]
        return cls(roots[:, :, None], roots * residuals, weights, units)

    @classmethod
    def of(cls, likelihood: Likelihood, eta: Array, units: Units, with_profile: bool = True) -> Self:
        """Without its profile, a likelihood is taken for that of independent rows."""
        profile = likelihood.profile(eta)
        residuals, curvature = likelihood.derivatives(eta)
        if profile and not with_profile:
            curvature = likelihood.expected_curvature(eta)
        if isinstance(likelihood, HeavyTailed):
            curvature = curvature * _observed_share(likelihood, eta)
        lower = np.sqrt(curvature) if eta.shape[1] == 1 else np.linalg.cholesky(curvature)
        scaled = residuals[:, :, None] / lower if eta.shape[1] == 1 else np.linalg.solve(lower, residuals[:, :, None])
        roots, is_known = np.sqrt(likelihood.weights)[:, None, None], likelihood.is_of_classes or bool(profile)
        scaled = (roots * scaled).reshape(-1, 1)
        return cls(roots * lower.mT, scaled, likelihood.weights, units, is_known, profile if with_profile else None)

    @property
    def n_outputs(self) -> int:
        return self.roots.shape[1]

    def whitened(self, whitening: Array | None) -> Self:
        if whitening is None:
            return self
        residuals = (whitening @ self.residuals.reshape(len(whitening), -1)).reshape(self.residuals.shape)
        return replace(self, residuals=residuals, whitening=whitening, has_unit_dispersion=False)

    def embed(self, changes: Array) -> Array:
        """Changes of η, of shape (n, outputs, functions)."""
        rows = self.roots * changes if self.n_outputs == 1 else self.roots @ changes
        if self.whitening is not None:
            rows = self.whitening @ rows.reshape(len(rows), -1)
        return rows.reshape(len(self.residuals), changes.shape[2])

    def embed_each(self, values: Array, slopes: Array | None = None) -> Array:
        """Each column of `values` in each output, or times each of the `slopes`, of shape (n, outputs, k)."""
        slopes = np.eye(self.n_outputs)[None] if slopes is None else slopes
        if self.n_outputs == 1 and self.whitening is None:
            factors = self.roots[:, 0] * slopes[:, 0]
            return values if factors.shape[1] == 1 and (factors == 1).all() else row_products(values, factors)
        changes = values[:, None, :, None] * slopes[:, :, None, :]
        return self.embed(changes.reshape(len(values), self.n_outputs, values.shape[1] * slopes.shape[2]))

    def curvature_times(self, functions: Array) -> Array:
        if self.profile is None:
            return functions
        return self.profile.curvature_times(functions / self._safe_roots) / self._safe_roots

    def centred(self, functions: Array) -> Array:
        """Without what the profile would absorb."""
        if self.profile is None:
            return functions
        return self.roots[:, 0] * self.profile.centred(functions / self._safe_roots)

    def through_profile(self, functions: Array, centred: Array) -> Array | float:
        """What the profile's score residuals add to the product of a centred function and the residual."""
        if self.profile is None:
            return 0.0
        exact = self.weights[:, None] * self.profile.score_residuals(functions / self._safe_roots)
        exact *= self.profile.self_correction if self.units.groups is None else 1
        return exact - centred * self.residuals

    def gradients(self, residuals: Array) -> Array:
        """Of each row's log likelihood in η, without its weight: (n, outputs, outcomes)."""
        weighted = self.roots.mT @ residuals.reshape(len(self.roots), self.n_outputs, -1)
        return weighted / np.where(self.weights > 0, self.weights, np.inf)[:, None, None]

    def share_within_groups(self, residuals: Array) -> Array | float:
        """Of the noise's variance, for each outcome. A comparison within groups, as of pairs, is free of the rest."""
        groups, n = self.units.groups, self.units.repeats.sum()
        if groups is None or n < self.units.count + FEWEST_WITHIN:
            return 1.0
        gradients = self.gradients(residuals).reshape(len(groups), -1)
        inside, total = (
            (self.weights @ each**2).reshape(self.n_outputs, -1).sum(axis=0)
            for each in (within(groups, gradients, self.weights), gradients)
        )
        return np.minimum(inside / (total + 1e-300) * n / (n - self.units.count), 1.0)

    @cached_property
    def total_curvature(self) -> float:
        return float(np.sum(self.roots**2)) + 1e-300

    def by_row(self, embedded: Array) -> Array:
        """Summed over the outputs of each row."""
        if self.n_outputs == 1:
            return embedded
        return embedded.reshape(len(self.roots), self.n_outputs, embedded.shape[1]).sum(axis=1)

    @cached_property
    def _safe_roots(self) -> Array:
        return np.where(self.roots[:, 0] > 0, self.roots[:, 0], np.inf)


def _observed_share(likelihood: HeavyTailed, eta: Array) -> float:
    """The loss's true curvature over the one that it reports, which is right only if the noise is as it assumes."""
    step, weights = 0.01 * likelihood.scales[0], likelihood.weights
    observed = (likelihood.residuals(eta - step) - likelihood.residuals(eta + step)).ravel() / (2 * step)
    reported = likelihood.derivatives(eta)[1].ravel()
    return float(np.clip(weights @ observed / (weights @ reported + 1e-300), 0.2, 2))
