"""Recognise Dask collections without importing Dask, which is optional and slow to load."""

import math
import sys
from typing import Any

from steinindex._design.storage import Storage, local_storage


def is_dask(values: Any) -> bool:
    dask = sys.modules.get("dask")
    return dask is not None and dask.is_dask_collection(values)


def as_dask_array(X: Any) -> Any:
    """Any Dask collection as an array whose chunks have known lengths. For a frame, finding those takes one read."""
    import dask.array

    X = X.astype(float).to_dask_array() if hasattr(X, "to_dask_array") else dask.array.asarray(X)
    X = X.astype(float) if X.dtype == object else X
    return X.copy().compute_chunk_sizes() if any(map(math.isnan, X.shape)) else X


def storage_for(X: Any) -> Storage:
    if not is_dask(X):
        return local_storage(X)
    from steinindex._design.distributed import DaskStorage

    return DaskStorage(X)
