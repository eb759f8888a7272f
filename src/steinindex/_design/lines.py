"""Tiles for passes that spend their time entry by entry, and not in matrix products."""

import copy
from collections.abc import Iterator

from steinindex._design.design import Design
from steinindex._design.storage import TILE_ENTRIES, DenseStorage, spans


class _WholeRows(DenseStorage):
    def _tiles(self) -> Iterator[tuple[slice, slice]]:
        n, d = self.shape
        return ((rows, slice(0, d)) for rows in spans(n, TILE_ENTRIES // d))


def in_long_lines(design: Design) -> Design:
    """The same design, read in whole rows where those make one run of memory, on which NumPy is a third quicker."""
    storage = design._storage
    if type(storage) is not DenseStorage or not storage.X.flags.c_contiguous or 8 * design.n_columns > TILE_ENTRIES:
        return design
    other = copy.copy(design)
    other._storage = _WholeRows(storage.X)
    return other
