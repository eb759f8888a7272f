"""The square unfolding of §3.3, for any order and unequal sides."""

from dataclasses import dataclass
from itertools import combinations
from math import prod

import numpy as np

from steinindex._common.aliases import Array


@dataclass(frozen=True)
class Unfolding:
    """Lays a sample out as a matrix: the first `n_row_axes` of `axes` index its rows, and the rest its columns."""

    sample_shape: tuple[int, ...]
    axes: tuple[int, ...]
    n_row_axes: int

    @property
    def shape(self) -> tuple[int, int]:
        return prod(self._sides[: self.n_row_axes]), prod(self._sides[self.n_row_axes :])

    def unfold(self, flat: Array) -> Array:
        """From (..., d), each sample flattened in C order, to (..., d₁, d₂)."""
        tensors = flat.reshape(-1, *self.sample_shape).transpose(0, *np.add(self.axes, 1))
        return tensors.reshape(*flat.shape[:-1], *self.shape)

    def fold(self, matrices: Array) -> Array:
        """The inverse of `unfold`."""
        tensors = matrices.reshape(-1, *self._sides).transpose(0, *np.argsort(self.axes) + 1)
        return tensors.reshape(*matrices.shape[:-2], prod(self.sample_shape))

    @property
    def _sides(self) -> list[int]:
        return [self.sample_shape[axis] for axis in self.axes]


def square_unfolding(shape: tuple[int, ...]) -> Unfolding:
    """The split of the axes into two groups whose sizes are nearest equal; among ties, a plain reshape."""
    every = tuple(range(len(shape)))
    # Axes of length 1 change no size, and leaving them among the columns keeps the search small.
    movable = [axis for axis in every[1:] if shape[axis] > 1]
    groups = [(0, *others) for count in range(max(len(movable), 1)) for others in combinations(movable, count)]
    options = [Unfolding(tuple(shape), (*rows, *(a for a in every if a not in rows)), len(rows)) for rows in groups]
    return min(options, key=lambda option: (max(option.shape), option.axes != every))
