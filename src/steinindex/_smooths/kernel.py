"""The kernel of the stack: a Laplace kernel in the city-block distance, on axes that are stretched where y changes."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.linalg import blas
from scipy.spatial.distance import cdist

from steinindex._common.aliases import Array
from steinindex._common.linalg import in_row_blocks, inverse_cholesky, row_blocks
from steinindex._smooths.basis import Basis


@dataclass(frozen=True, eq=False)
class Kernel:
    """Σ_c coefficients[c] exp(−Σ_a |warp_a(u_a) − centres[c, a]|) − Σ_a main_a(u_a), with u = indices @ mixing.

    Along each axis a, both warp_a and main_a are straight between the knots and level beyond them.
    """

    mixing: Array  # (indices, axes)
    knots: Array  # (axes, knots); an axis with fewer repeats its last
    warps: Array  # at the knots
    centres: Array  # (centres, axes), each the mean of several warped rows
    coefficients: Array  # (centres, outputs)
    main_effects: Array  # (axes, knots, outputs), which another part of the model holds in its stead

    def __call__(self, indices: Array) -> Array:
        return in_row_blocks(self._on_axes, indices @ self.mixing)

    def _on_axes(self, axes: Array) -> Array:
        values = similarities(along(axes, self.knots, self.warps), self.centres) @ self.coefficients
        if not self.main_effects.any():
            return values
        return values - np.column_stack([along(axes, self.knots, own).sum(axis=1) for own in self.main_effects.T.mT])


@dataclass(frozen=True, eq=False)
class KernelBasis(Basis):
    """A constant, and functions of warped axes whose sum of squares is the kernel's norm."""

    centres: Array = field(kw_only=True)

    # With a centre for each row the evidence may choose to interpolate, and no row could then be left out.
    least_noise = 0.02

    @cached_property
    def _gram(self) -> Array:
        return similarities(self.centres, self.centres)

    @cached_property
    def whitening(self) -> Array:
        """From this basis's coefficients to those of the centres."""
        return inverse_cholesky(self._gram + 1e-6 * np.eye(len(self.centres))).T

    @cached_property
    def block_sizes(self) -> list[int]:
        return [len(self.centres)]

    def values(self, indices: Array) -> Array:
        table, level = np.ones((self.size, len(indices))), self._gram.mean(axis=0)[:, None]
        for rows in row_blocks(len(indices)):
            # Less their mean over the centres, they leave the level to the constant.
            centred = similarities(self.centres, indices[rows]) - level
            table[1:, rows] = blas.dtrmm(1.0, self.whitening, centred.T, side=1, overwrite_b=True).T
        return table.T

    def evaluated(self, indices: Array, coefficients: Array) -> tuple[Array, Array]:
        level, own = self.of_centres(coefficients)
        values = level + in_row_blocks(lambda block: similarities(block, self.centres) @ own, indices)
        return values, np.zeros((*values.shape, 0))

    def of_centres(self, coefficients: Array) -> tuple[Array, Array]:
        """The same function as a constant, and a coefficient for each centre."""
        own = self.whitening @ coefficients[1:]
        return coefficients[0] - self._gram.mean(axis=0) @ own, own


def similarities(points: Array, centres: Array) -> Array:
    distances = cdist(points, centres, "cityblock")
    return np.exp(np.negative(distances, out=distances), out=distances)


def along(axes: Array, knots: Array, tables: Array) -> Array:
    """Each column of `axes` through its own broken line."""
    return np.column_stack([np.interp(*own) for own in zip(axes.T, knots, tables, strict=True)])
