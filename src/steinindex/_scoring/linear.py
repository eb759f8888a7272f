"""The linear model that a fit is compared with."""

from typing import Any

SHARED_PARAMETERS = ("always_include", "adjust_for", "weight_kind", "random_state", "loss", "n_jobs")
MOST_SHRUNK_WORK = 10**9  # rows² × columns, about the multiplications in one sweep of a shrunk fit to a wide table


def linear_like(model: Any, n_rows: int) -> Any:
    """The fitted `model`'s estimator with a straight link, shrunk under a learnt prior.

    On a large, wide table that costs ten sparse fits. If the search, which looks for what many weak columns would
    add, has kept to a few, the linear model selects columns too.
    """
    width = model.support_.size
    is_costly = n_rows < width and n_rows**2 * width > MOST_SHRUNK_WORK
    is_sparse = is_costly and all(own.structure_ == "sparse" and own.support_.any() for own in _each_response(model))
    shared = {name: value for name, value in model.get_params().items() if name in SHARED_PARAMETERS}
    return type(model)(link="linear", structure="sparse" if is_sparse else "dense", **shared)


def _each_response(model: Any) -> list[Any]:
    return list(getattr(model, "estimators_", {None: model}).values())
