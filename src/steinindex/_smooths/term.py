"""A fitted term, as users call it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design.columns import Levels, as_numbers, level_codes


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """What one column adds to η. Call it on values of that column; its mean over the fitted rows is zero.

    A curve is straight between its `knots`, where it has its `values`, and level beyond them. A factor has one of
    `values` for each of its `levels`. With more than two classes each value is a row, of one logit for each class.
    """

    knots: Array  # for a factor, 0, 1, …
    values: Array  # (knots,) or (knots, classes)
    gap: Array  # the value for a gap, or for a level that was not fitted
    known: Array  # the least and the greatest number that is not taken for a gap
    levels: Levels | None = None

    def __call__(self, values: Any) -> Array:
        values = values if np.ndim(values) else [values]
        return self.at(as_numbers(values) if self.levels is None else level_codes(values, self.levels))

    def at(self, numbers: Array) -> Array:
        """For a factor, the numbers are positions among its levels."""
        columns = self.values.reshape(len(self.knots), -1).T
        result = np.column_stack([np.interp(numbers, self.knots, own) for own in columns])
        result[~((self.known[0] <= numbers) & (numbers <= self.known[1]))] = self.gap
        return result.reshape(len(numbers), *self.values.shape[1:])

    def __repr__(self) -> str:
        return f"Term({f'{len(self.knots)} knots' if self.levels is None else f'{len(self.levels)} levels'})"
