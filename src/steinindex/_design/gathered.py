"""A few columns of a design, as a design of their own: in memory, unless they are a large part of a Dask array."""

from steinindex._design.design import Design
from steinindex._typing import Array


class Gathered(Design):
    """Has the weights of the whole, and names each column as the whole does."""

    def __init__(self, whole: Design, columns: Array) -> None:
        super().__init__(whole._storage.narrowed(columns), whole.weights)
        self._whole, self._columns = whole, columns

    def label(self, column: int) -> str:
        return self._whole.label(int(self._columns[column]))
