"""Refusing a fit that cannot be held in memory, before it starts."""

import numpy as np
import pandas as pd
from scipy import sparse

from steinindex._tables import Dataset
from steinindex._tables.memory import require_memory

# Somewhat less than a fit of one index takes with its effects, so that nothing is refused that could have run.
BYTES_PER_ROW, BYTES_PER_CELL, BYTES_PER_CLASS = 1500, 24, 100


def require_room_to_fit(dataset: Dataset) -> None:
    """An array is read in place, and a table is copied as numbers."""
    needed, advice = BYTES_PER_ROW, "Use fewer rows or columns."
    if dataset.classify:
        needed += BYTES_PER_CLASS * len(pd.unique(np.asarray(dataset.y)))
    if dataset.preparer is not None:
        sizes = {name: len(own) for name, own in (dataset.preparer.levels or {}).items()}
        width = len(dataset.preparer.columns) + sum(sizes.values()) - len(sizes)
        needed += BYTES_PER_CELL * width
        if width > 2 * len(dataset.preparer.columns):
            advice += f" {max(sizes, key=sizes.__getitem__)!r} alone has {max(sizes.values()):,} categories."
    require_memory(dataset.n_rows * needed, f"Even a simple fit to {dataset.n_rows:,} rows", advice)


def require_room_for_folds(dataset: Dataset, folds: int | None) -> None:
    """`require_room_to_fit` allows for those of a table. An array may be a memory map, of which a fold is a copy."""
    if folds != 0 and not isinstance(dataset.encoded, pd.DataFrame) and not sparse.issparse(dataset.encoded):
        require_memory(dataset.encoded.nbytes, "Cross-validation", "Give --folds 0 to fit without it.")
