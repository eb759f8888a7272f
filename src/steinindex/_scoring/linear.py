"""The linear model that a fit is compared with."""

from typing import Any

from steinindex._scoring.measures import Scores

SHARED_PARAMETERS = ("always_include", "adjust_for", "weight_kind", "random_state", "loss", "n_jobs")
MOST_SHRUNK_WORK = 10**9  # rows² × columns, about the multiplications in one sweep of a shrunk fit to a wide table
FAR_RATIO, FAR_MARGIN = 1.1, 0.05  # of held-out losses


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


def is_shrunk_line(model: Any) -> bool:
    """Whether the search has itself ended with the shrunk linear model, which then need not be fitted again."""
    return all(
        own.structure_ == "dense"
        and not (own.link_.basis.block_sizes or own.terms_)
        and own.link_.inverse_link == "identity"
        and own.loss_ != "cox"
        for own in _each_response(model)
    )


def trails_linear(scores: Scores, model: Any) -> bool:
    """Whether the held-out loss is far above the linear model's. A constant trails only one that predicts something."""
    ours, linear = scores.loss(scores.model), scores.loss(scores.linear)
    is_far = ours > max(FAR_RATIO * linear, linear + FAR_MARGIN)
    return is_far and (model.support_.any() or scores.beats_null(scores.linear))


def _each_response(model: Any) -> list[Any]:
    return list(getattr(model, "estimators_", {None: model}).values())
