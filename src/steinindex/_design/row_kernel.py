"""How alike the rows are, over all columns."""

from typing import TYPE_CHECKING, cast

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design.design import Design
from steinindex._design.storage import PART_ENTRIES, added, spans

if TYPE_CHECKING:
    from steinindex._design.distributed import DaskStorage


def row_kernel(design: Design) -> Array:
    """Z Zᵀ, divided by the number of columns that vary. One pass, by columns, which is summed near the data."""
    count, storage = max(design.statistics.varies.sum(), 1), design._storage

    def product(values: Array, columns: Array) -> Array:
        standardised = design.standardise(values, columns)
        return standardised @ standardised.T

    if storage.is_remote:
        return cast("DaskStorage", storage).sum_columns(product) / count
    parts = (np.arange(span.start, span.stop) for span in spans(design.n_columns, PART_ENTRIES // design.n_rows))
    return added(product(design.raw_columns(own), own) for own in parts) / count
