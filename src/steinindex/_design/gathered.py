"""A few columns of a design, held in memory as a design of their own."""

from steinindex._design.design import Design
from steinindex._typing import Array


class Gathered(Design):
    """Has the weights of the whole, and names each column as the whole does."""

    def __init__(self, whole: Design, columns: Array) -> None:
        super().__init__(whole.raw_columns(columns), whole.weights)
        self._whole, self._columns = whole, columns

    def label(self, column: int) -> str:
        return self._whole.label(int(self._columns[column]))
