"""A few columns of a design, as a design of their own: in memory, unless they are a large part of a Dask array."""

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design.design import Design

MOST_ENTRIES = 2**24


class Gathered(Design):
    """Has the weights of the whole, and names each column as the whole does."""

    def __init__(self, whole: Design, columns: Array) -> None:
        super().__init__(whole._observed.narrowed(columns), whole.weights)
        self._whole, self._columns = whole, columns

    @classmethod
    def or_whole(cls, whole: Design, columns: Array) -> tuple[Design, Array]:
        """With the columns that it has: all of them, where a dense copy of these would be large."""
        if whole.n_rows * len(columns) > MOST_ENTRIES or 2 * len(columns) > whole.n_columns:
            return whole, np.arange(whole.n_columns)
        return cls(whole, columns), columns

    def label(self, column: int) -> str:
        return self._whole.label(int(self._columns[column]))
