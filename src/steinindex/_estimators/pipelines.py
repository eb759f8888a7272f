"""The index model that ends a pipeline, and what its columns are called."""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from sklearn.pipeline import Pipeline
from tqdm.auto import tqdm

from steinindex._estimators.index_model import IndexModel

Step = TypeVar("Step")


def last_step(model: Any, X: Any = None) -> tuple[Any, Any, Any]:
    """The estimator that ends a pipeline, X as that step sees it, and the names of its columns, or None."""
    names = None
    while isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            if step not in (None, "passthrough"):
                names = getattr(step, "feature_names_in_", names)
                names = step.get_feature_names_out(names) if hasattr(step, "get_feature_names_out") else None
                X = X if X is None else step.transform(X)
        model = model[-1]
    return model, X, getattr(model, "feature_names_in_", names)


def feature_labels(names: Any, shape: tuple[int, ...]) -> list[Any]:
    """Names if there are any, and otherwise what indexes a sample."""
    if names is not None:
        return list(names)
    return list(range(shape[0]) if len(shape) == 1 else np.ndindex(shape))


def coefficient_labels(model: Any, names: Any) -> list[Any]:
    """For the entries of a component. `names` are those of the input columns."""
    if isinstance(model, IndexModel) and model._columns.levels:
        return list(model.coefficient_names_)
    return feature_labels(names, model.components_.shape[1:])


def progress(model: Any, steps: Iterable[Step], doing: str, total: int | None = None) -> Iterable[Step]:
    """With a progress bar, if the model is verbose."""
    return tqdm(steps, doing, total, leave=False, disable=not model.verbose)


def require_index_model(model: Any) -> None:
    if not isinstance(model, IndexModel):
        raise TypeError(
            f"Expected an IndexRegressor, IndexClassifier or IndexSurvival, or a Pipeline of one; "
            f"got {type(model).__name__}."
        )
