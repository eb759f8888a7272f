"""Recognise Dask collections without importing Dask, which is optional and slow to load."""

import math
import re
import sys
from typing import Any

from steinindex._design.storage import Storage, local_storage

# The tasks by which a Dask frame moves rows between partitions. Those of an array, which keep an order, are not these.
_SHUFFLES = re.compile(r"(disk|task|simple|p2p)shuffle|(hash|broadcast)-?join")


def is_dask(values: Any) -> bool:
    dask = sys.modules.get("dask")
    return dask is not None and dask.is_dask_collection(values)


def require_fixed_order(values: Any, name: str) -> None:
    """Rows are paired by position, within X from pass to pass and with y, so each compute must give one order."""
    from dask.core import istask

    moves = (task for key, task in values.__dask_graph__().items() if _SHUFFLES.search(str(key)))
    # What has been persisted keeps the name of the task that made it, but is data or an alias of data.
    if any(istask(task) and type(task).__name__ != "Alias" for task in moves):
        raise ValueError(
            f"{name} comes from a Dask merge, shuffle, sort or groupby, whose rows may arrive in another order each "
            "time. Fix the order before taking X and y from the frame: frame = frame.persist(), or write it with "
            "to_parquet and read it again."
        )


def as_dask_array(X: Any) -> Any:
    """Any Dask collection as an array whose chunks have known lengths. For a frame, finding those takes one read."""
    import dask.array

    require_fixed_order(X, "X")
    X = X.astype(float).to_dask_array() if hasattr(X, "to_dask_array") else dask.array.asarray(X)
    X = X.astype(float) if X.dtype == object else X
    return X.copy().compute_chunk_sizes() if any(map(math.isnan, X.shape)) else X


def storage_for(X: Any) -> Storage:
    if not is_dask(X):
        return local_storage(X)
    from steinindex._design.distributed import DaskStorage

    return DaskStorage(X)
