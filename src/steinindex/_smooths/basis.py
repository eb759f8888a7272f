"""Basis functions of standardised indices, arranged so that each block's roughness is its sum of squares."""

from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import combinations, combinations_with_replacement
from math import comb
from typing import ClassVar

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from steinindex._common.aliases import Array
from steinindex._common.linalg import row_blocks, weighted_covariance

MOST_COEFFICIENTS = 800  # over all outputs; a fit costs the rows times their square, and their cube
MOST_FOR_THREES = 5  # indices; the products of three grow as the cube of their number


@dataclass(frozen=True, eq=False)
class Radial:
    """Cubed distances to centres, in some of the indices. In one index these are natural cubic splines."""

    axes: tuple[int, ...]
    centres: Array  # (centres, axes)
    mixing: Array  # (centres, functions)

    @classmethod
    def at(cls, axes: tuple[int, ...], centres: Array) -> "Radial":
        # The bending energy is a quadratic form in the combinations that are orthogonal to linear functions.
        linear = np.column_stack([np.ones(len(centres)), centres])
        free = np.linalg.qr(linear, mode="complete")[0][:, linear.shape[1] :]
        energies, vectors = np.linalg.eigh(free.T @ cdist(centres, centres) ** 3 @ free)
        kept = energies > 1e-11 * energies[-1]
        return cls(axes, centres, free @ vectors[:, kept] / np.sqrt(12 * energies[kept]))

    def values(self, indices: Array) -> Array:
        """Of shape (functions, n)."""
        distances = self._distances(indices)
        cubes = distances * distances
        cubes *= distances
        return self.mixing.T @ cubes

    def evaluated(self, indices: Array, coefficients: Array) -> tuple[Array, Array]:
        """The function, (outputs, n), and its gradient, (axes, outputs, n)."""
        distances, weights = self._distances(indices), (self.mixing @ coefficients).T
        # Each sum over the centres that is needed weights the distances by 1, a centre, or its squared length.
        factors = np.vstack([np.ones(len(self.centres)), self.centres.T, (self.centres**2).sum(axis=1)])
        sums = ((factors[:, None] * weights).reshape(-1, len(distances)) @ distances).reshape(
            len(factors), len(weights), -1
        )
        own = indices.T[self.axes, None]
        thirds = sums[0] * own - sums[1:-1]
        return ((thirds - sums[1:-1]) * own).sum(axis=0) + sums[-1], 3 * thirds

    def _distances(self, indices: Array) -> Array:
        if len(self.axes) > 1:
            return cdist(self.centres, indices[:, self.axes])
        differences = self.centres - np.ascontiguousarray(indices[:, self.axes[0]])
        return np.abs(differences, out=differences)


@dataclass(frozen=True, eq=False)
class Basis:
    """A constant, the indices, and then the penalised blocks: their products in pairs and threes, and radial terms."""

    n_indices: int
    quadratic: bool = False
    radials: tuple[Radial, ...] = ()
    cubic: bool = False

    least_noise: ClassVar[float] = 0.0  # as a share of the prior variance of the first block at a row

    @cached_property
    def block_sizes(self) -> list[int]:
        return [len(factors.T) for factors in self._products] + [radial.mixing.shape[1] for radial in self.radials]

    @cached_property
    def _products(self) -> list[Array]:
        """For each block of products, the indices that are their factors: (degree, functions)."""
        every = range(self.n_indices)
        blocks = [combinations_with_replacement(every, 2)] * self.quadratic + [combinations(every, 3)] * self.cubic
        return [np.array(list(block)).T for block in blocks]

    @property
    def size(self) -> int:
        return 1 + self.n_indices + sum(self.block_sizes)

    def values(self, indices: Array) -> Array:
        """Of shape (n, functions)."""
        table = np.empty((self.size, len(indices)))  # each function's values lie together, which is quicker to fill
        table[0], table[1 : 1 + self.n_indices] = 1, indices.T
        for rows in row_blocks(len(indices)) if self.block_sizes else ():
            block = table[1 : 1 + self.n_indices, rows]
            products = [reduce(np.multiply, block[factors]) for factors in self._products]
            radials = [radial.values(block.T) for radial in self.radials]
            np.concatenate([*products, *radials], out=table[1 + self.n_indices :, rows])
        return table.T

    def gradients(self, indices: Array, coefficients: Array) -> Array:
        """Of `values(indices) @ coefficients`, with shape (n, outputs, indices)."""
        return self.evaluated(indices, coefficients)[1]

    def evaluated(self, indices: Array, coefficients: Array) -> tuple[Array, Array]:
        """`values(indices) @ coefficients` and its `gradients`, without forming the values."""
        k, n_outputs = self.n_indices, coefficients.shape[1]
        values, gradients = (
            (coefficients[0] + indices @ coefficients[1 : 1 + k]).T,
            np.empty((k, n_outputs, len(indices))),
        )
        gradients[:] = coefficients[1 : 1 + k, :, None]
        blocks = np.vsplit(coefficients[1 + k : self.size], np.cumsum(self.block_sizes[:-1], dtype=int))
        tensors = [_symmetric(factors, own, k) for factors, own in zip(self._products, blocks, strict=False)]
        for rows in row_blocks(len(indices)) if self.block_sizes else ():
            block = np.ascontiguousarray(indices[rows].T)
            for degree, tensor in zip(map(len, self._products), tensors, strict=True):
                others = block if degree == 2 else (block[:, None] * block).reshape(k * k, -1)
                slopes = (tensor @ others).reshape(k, n_outputs, -1)
                gradients[:, :, rows] += slopes
                values[:, rows] += np.einsum("aoi,ai->oi", slopes, block) / degree  # Euler's theorem
            for radial, own in zip(self.radials, blocks[len(tensors) :], strict=True):
                value, slopes = radial.evaluated(block.T, own)
                values[:, rows] += value
                gradients[radial.axes[0] : radial.axes[-1] + 1, :, rows] += slopes
        return values.T, gradients.T

    @cached_property
    def slope_bounds(self) -> Array:
        """Rows A such that A c ≥ 0 makes a spline in one index increase everywhere.

        The slope is quadratic between knots, so it is enough that its Bernstein coefficients are not negative.
        """
        knots = self.radials[0].centres if self.radials else np.zeros((1, 1))
        every = np.eye(self.size)
        ends, middles = (self.gradients(points, every)[:, :, 0] for points in (knots, (knots[1:] + knots[:-1]) / 2))
        return np.vstack([ends, 2 * middles - (ends[1:] + ends[:-1]) / 2])


def _symmetric(factors: Array, coefficients: Array, k: int) -> Array:
    """For a sum of products, the map from the products of one factor fewer to its gradient: (k · outputs, others)."""
    tensor = np.zeros((*[k] * len(factors), coefficients.shape[1]))
    tensor[tuple(factors)] = coefficients
    moved = sum(tensor.swapaxes(place, 0) for place in range(len(factors)))
    return np.reshape(moved, (k, -1, coefficients.shape[1])).mT.reshape(k * coefficients.shape[1], -1)


def basis_for(indices: Array, weights: Array, kind: str, n_outputs: int, index_error: float = 0.0) -> Basis:
    """A basis that suits these indices: a spline in each, and a smooth interaction if there are several.

    `index_error` is their standard error. Finer detail than that could only let the directions memorise rows.
    """
    k = indices.shape[1]
    if kind in ("linear", "quadratic") or k == 0:
        return Basis(k, kind == "quadratic" and k > 0)
    seen, n = indices[weights > 0], round(float(weights.sum()), 6)
    # More outputs and more indices share one budget of coefficients.
    n_knots = int(np.clip(min(n / 4, 14 + 1.3 * n ** (1 / 3), 100 / (k * n_outputs)), 4, 48 if k == 1 else 24))
    n_knots = min(n_knots, max(int(min(3, 12 / k) / (index_error + 1e-9)), 7))
    knots = [quantile_knots(index, n_knots, 1e-7) for index in seen.T]
    radials = [Radial.at((axis,), points[:, None]) for axis, points in enumerate(knots) if len(points) > 2]
    n_centres = int(min(n / 10, 80 / n_outputs, max(10 / (index_error + 1e-9), 24)))
    if k > 1 and n_centres > 2 * k + 2:
        variances, axes = np.linalg.eigh(weighted_covariance(indices, weights))
        root = axes * np.sqrt(variances.clip(1e-3)) @ axes.T
        radials.append(Radial.at(tuple(range(k)), 1.2 * _normal_lattice(n_centres, k) @ root))
    # With many outputs there is room for only some of the blocks, and the products in pairs are the most useful.
    room = MOST_COEFFICIENTS // n_outputs - 1 - k
    quadratic = kind != "monotone" and (k > 1 or bool(radials)) and comb(k + 1, 2) <= room
    room -= quadratic * comb(k + 1, 2)
    radials = radials if (size := sum(radial.mixing.shape[1] for radial in radials)) <= room else []
    return Basis(k, quadratic, tuple(radials), 3 <= k <= MOST_FOR_THREES and size + comb(k, 3) <= room)


def quantile_knots(values: Array, count: int, resolution: float) -> Array:
    """Quantiles of the distinct values, so that ties do not stack the knots; closer together in the tails."""
    ordered = np.sort(values)
    distinct = ordered[np.r_[True, np.diff(ordered) > resolution]]
    if len(distinct) <= count:
        return distinct
    levels = (1 - np.cos(np.linspace(0, np.pi, count))) / 2
    return np.interp(levels, np.linspace(0, 1, len(distinct)), distinct)


@cache
def _normal_lattice(count: int, k: int) -> Array:
    """Points spread evenly under the standard normal: a Kronecker sequence, whose steps are powers of one root."""
    root = np.roots([1, *[0] * (k - 1), -1, -1]).real.max()
    return special.ndtri((0.5 + np.outer(np.arange(count), root ** -np.arange(1.0, k + 1))) % 1)
