"""Several responses, as a few combinations of them with normal noise.

The standardised responses are η Uᵀ plus noise of covariance U Γ Uᵀ + ψ I, where U holds their leading principal axes.
The axes owe nothing to X, so a search gains no more from noise than it would with any other y. Whatever gaps a row
has, all that it says of η is one estimate and its precision, so the search does not grow with the responses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean
from steinindex._likelihoods.base import Likelihood
from steinindex._likelihoods.response import Response

MOST_OUTPUTS = 6  # a link's cost grows as their cube
ROWS_PER_OUTPUT = 10
LEAST_NOISE = 1e-4  # of a response's variance, so that one without noise does not silence the others
LEAST_LOADING = 1e-4
EM_STEPS = 30


@dataclass(frozen=True, eq=False)
class Multivariate(Likelihood):
    """y has a column for each output. A row without gaps has the identity as its precision."""

    precisions: Array  # (n, outputs, outputs)
    sizes: Array  # how many outputs each row determines
    filled: Array  # y, with what a row leaves open predicted from the rest

    name = "squared_error"
    is_quadratic = True

    def deviances(self, eta: Array) -> Array:
        return (self.derivatives(eta)[0] * (self.y - eta)).sum(axis=1)

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        return np.einsum("iab,ib->ia", self.precisions, self.y - eta), self.precisions

    def constant(self) -> Array:
        return self._constant

    @cached_property
    def n_informative(self) -> float:
        """Each output has rows to use up. At three times the rows, a short list could be as long as they are."""
        return round(self.n * min(self._size, 3), 9)

    def dispersion(self, deviance: float, df: float = 0.0) -> float:
        return self._mean_deviance(deviance / self._size, df / self._size * self.n_informative / self.n)

    def cost(self, deviance: float) -> float:
        dispersion = self.dispersion(deviance)
        return float(self.n * self._size * np.log(dispersion) + deviance / dispersion)

    def on_rows(self, rows: Array) -> Self:
        own = {name: getattr(self, name)[rows] for name in ("precisions", "sizes", "filled")}
        return replace(super().on_rows(rows), **own)

    def linear_problem(self) -> tuple[Array, Array]:
        return self.filled, self.weights

    @cached_property
    def _size(self) -> float:
        return float(weighted_mean(self.sizes, self.weights))

    @cached_property
    def _constant(self) -> Array:
        pulls, precisions = self.weighted_derivatives(np.zeros(self.y.shape))
        return np.linalg.solve(precisions.sum(axis=0), pulls.sum(axis=0))


@dataclass(frozen=True, eq=False)
class Combinations:
    """What each row's responses say of their leading principal axes, if Γ were zero."""

    weights: Array
    grams: Array  # (n, outputs, outputs)
    pulls: Array  # (n, outputs)
    sizes: Array
    floor: float  # ψ

    @classmethod
    def of(cls, responses: Sequence[Response], weights: Array) -> Self:
        """A response has no weight in its gaps. Each is taken on the scale that best shows its directions."""
        seen = np.column_stack([own.weights > 0 for own in responses])
        values = seen * np.column_stack([own.pilot().linear_problem()[0] for own in responses])
        shares = weights[:, None] * seen / (weights @ seen)
        values = seen * (values - (shares * values).sum(axis=0))
        values /= np.sqrt((shares * values**2).sum(axis=0)) + 1e-150
        _, singular, axes = np.linalg.svd(np.sqrt(shares) * values, full_matrices=False)
        count = _count_of_axes(singular**2, len(responses), weights.sum())
        floor = max(float(np.sum(singular[count:] ** 2)) / max(len(responses) - count, 1), LEAST_NOISE)
        axes = axes[:count].T
        grams = np.tensordot(seen, axes[:, :, None] * axes[:, None, :], 1) / floor
        # A response that is never seen beside the others may have no part in any axis, and its rows then say nothing.
        is_informative = np.sum(axes**2, axis=1) > LEAST_LOADING**2
        return cls(weights, grams, values @ axes / floor, (seen & is_informative).sum(axis=1).clip(max=count), floor)

    def pilot(self) -> Multivariate:
        """For noise that is independent and equal, so that what the responses have in common counts as signal."""
        return self._whitened(self._even)

    def likelihood(self, eta: Array, rows: Array) -> Multivariate:
        """For the noise that is left at these rows by `eta`, in the units of the pilot."""
        return self._whitened(self._on_rows(rows)._noise(eta @ self._root(self._even), self._total))

    @cached_property
    def _even(self) -> Array:
        return np.eye(len(self._total)) * self._total.diagonal().mean()

    def _whitened(self, noise: Array) -> Multivariate:
        (precisions, pulls), root, identity = self._given(noise), self._root(noise), np.eye(len(noise))
        precisions = root @ precisions @ root + 1e-9 * identity
        y = np.linalg.solve(precisions, (pulls @ root)[:, :, None])[:, :, 0]
        filled = self._given(self._total)[1] @ (self._total + self.floor * identity) @ np.linalg.inv(root)
        unit = np.sqrt(weighted_mean(filled**2, self.weights).mean()) if noise is not self._even else 1.0
        return Multivariate(y / unit, self.weights, (precisions + precisions.mT) / 2, self.sizes, filled / unit)

    def _on_rows(self, rows: Array) -> Self:
        return replace(self, weights=self.weights[rows], grams=self.grams[rows], pulls=self.pulls[rows])

    @cached_property
    def _total(self) -> Array:
        return self._noise(np.zeros(self.pulls.shape), np.eye(self.pulls.shape[1]))

    def _given(self, noise: Array) -> tuple[Array, Array]:
        """Each row's precision, and that times its estimate of η, by Woodbury's identity."""
        both = np.concatenate([self.grams, self.pulls[:, :, None]], axis=2)
        solved = np.linalg.solve(np.eye(len(noise)) + self.grams @ noise, both)
        return solved[:, :, :-1], solved[:, :, -1]

    def _noise(self, eta: Array, noise: Array) -> Array:
        """Γ, by EM on Γ + ψ I from a start. Without gaps one step is exact."""
        identity, shares = np.eye(len(noise)), self.weights / self.weights.sum()
        for _ in range(EM_STEPS):
            (precisions, pulls), before = self._given(noise), noise + self.floor * identity
            scores = pulls - np.einsum("iab,ib->ia", precisions, eta)
            change = scores.T * shares @ scores - np.tensordot(shares, precisions, 1)
            values, axes = np.linalg.eigh(noise + before @ change @ before)
            noise = axes * values.clip(0) @ axes.T
            if np.abs(np.linalg.solve(before, noise + self.floor * identity) - identity).max() < 1e-3:
                break
        return noise

    def _root(self, noise: Array) -> Array:
        values, axes = np.linalg.eigh(noise)
        return axes * np.sqrt(values.clip(0) + self.floor) @ axes.T


def _count_of_axes(variances: Array, m: int, n: float) -> int:
    """All, of a few responses. Of many, those beyond Marchenko and Pastur's edge for independent ones, and one more."""
    variances = variances[variances > LEAST_NOISE]
    edge = np.median(variances) * (1 + np.sqrt(min(m / n, n / m))) ** 2
    count = len(variances) if len(variances) <= MOST_OUTPUTS else 1 + np.count_nonzero(variances > edge)
    return int(np.clip(min(count, n // ROWS_PER_OUTPUT), 1, MOST_OUTPUTS))
