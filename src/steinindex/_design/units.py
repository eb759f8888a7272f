"""What was drawn independently: rows, the repeats that frequency weights stand for, or groups."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from steinindex._common.aliases import Array


@dataclass(frozen=True, eq=False)
class Units:
    repeats: Array  # per row; a row with a sampling weight was drawn once, and one without weight never
    groups: Array | None  # codes from 0

    @classmethod
    def of(cls, weights: Array, are_counts: bool, groups: Array | None) -> tuple[Self, Array]:
        """With row weights that sum to the number of draws."""
        repeats = weights if are_counts else 1.0 * (weights > 0)
        return cls(repeats, groups), weights * (repeats.sum() / weights.sum())

    @cached_property
    def count(self) -> float:
        return float(self.repeats.sum() if self.groups is None else len(np.unique(self.groups[self.repeats > 0])))

    def among(self, kept: Array) -> Self:
        """For a mask of the rows."""
        return replace(self, repeats=self.repeats * kept)

    def totals(self, parts: Array) -> Array:
        """From each row's part of some sums, T such that TᵀT estimates their covariance."""
        if self.groups is None:
            return parts / np.sqrt(self.repeats.clip(1))[:, None] if self._has_repeats else parts
        return self._membership @ parts

    @cached_property
    def _has_repeats(self) -> bool:
        return bool(self.repeats.max() > 1)

    @cached_property
    def _membership(self) -> sparse.csr_array:
        n = len(self.repeats)
        return sparse.csr_array((np.ones(n), (self.groups, np.arange(n))))
