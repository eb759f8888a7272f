"""Cross-validated scores of a fit, beside those of a linear model on the same folds."""

import copy
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import threadpool_limits

from steinindex._findings import Scores
from steinindex._tables import Dataset
from steinindex._tables.memory import require_memory
from steinindex._typing import Array

ENTRIES_FOR_THREADS = 10**6  # smaller fits spend their time in Python, where threads only wait for each other


def fitted(model: Any, X: Any, dataset: Dataset, rows: Array | slice = slice(None)) -> Any:
    """The model fitted to X, which holds these rows of the data set."""
    per_row = {"y": dataset.y, "sample_weight": dataset.weights, "groups": dataset.groups, "exposure": dataset.exposure}
    return model.fit(X, **{name: values[rows] for name, values in per_row.items() if values is not None})


def require_room_for_folds(dataset: Dataset, folds: int) -> None:
    """Tables were checked as they were prepared. An array may be a memory map, of which a fold is a copy."""
    if folds and dataset.preparer is None and not sparse.issparse(dataset.encoded):
        require_memory(2 * dataset.encoded.nbytes, "Cross-validation", "Give --folds 0 to fit without it.")


def cross_validate(model: Any, dataset: Dataset, folds: int, seed: int, advance: Callable[[], Any]) -> Scores | None:
    """Each fold learns everything again, the filling of gaps included. None, with a note, if that fails."""
    assert dataset.y is not None
    rivals = [model, _linear(model)]
    predictions = np.zeros((len(rivals), len(dataset.y), len(np.unique(dataset.y)) if dataset.classify else 1))
    threads = len(rivals) if dataset.encoded.size >= ENTRIES_FOR_THREADS else 1
    try:
        with warnings.catch_warnings(), threadpool_limits(1), Parallel(threads, backend="threading") as together:
            warnings.simplefilter("ignore")  # those that matter were raised by the fit to all rows
            splits = _splits(dataset, folds, seed)
            for train, test in splits:
                X_train, X_test = _features(dataset, train, test)
                results = together(delayed(_held_out)(rival, X_train, X_test, dataset, train) for rival in rivals)
                for result, into in zip(results, predictions, strict=True):
                    into[test] = result
                advance()
    except ValueError as error:
        dataset.notes.append(f"There is no cross-validated score, as a fold could not be fitted: {error}")
        return None
    if dataset.exposure is not None:
        predictions *= dataset.exposure[:, None]
    ours, linear = predictions if dataset.classify else predictions[:, :, 0]
    return Scores(len(splits), dataset.groups is not None, _measures(ours, dataset), _measures(linear, dataset), ours)


def _linear(model: Any) -> Any:
    """The same estimator with a straight link, as a blend of ridge and lasso."""
    kept = {
        name: value for name, value in model.get_params().items() if name in ("always_include", "random_state", "loss")
    }
    return type(model)(link="linear", structure="dense", **kept)


def _splits(dataset: Dataset, folds: int, seed: int) -> list[tuple[Array, Array]]:
    y, groups = np.asarray(dataset.y), dataset.groups
    folds = min(folds, len(y) if groups is None else len(np.unique(groups)))
    if folds < 2:
        raise ValueError("all rows are in one group.")
    stratify = dataset.classify and np.unique(y, return_counts=True)[1].max() >= folds
    kinds = (StratifiedKFold, KFold) if groups is None else (StratifiedGroupKFold, GroupKFold)
    splits = kinds[not stratify](folds, shuffle=True, random_state=seed).split(y, y, groups)
    return [(train, test) for train, test in splits if len(test)]


def _features(dataset: Dataset, train: Array, test: Array) -> tuple[Any, Any]:
    X_train, X_test = dataset.encoded[train], dataset.encoded[test]
    if dataset.preparer is None:
        return X_train, X_test
    preparer = copy.copy(dataset.preparer).fit_encoded(X_train)
    return preparer.filled(X_train), preparer.filled(X_test)


def _held_out(model: Any, X_train: Any, X_test: Any, dataset: Dataset, train: Array) -> Array:
    """A column of means, or of probabilities for each class of the whole data set."""
    y = np.asarray(dataset.y)
    seen = np.unique(y[train] if dataset.weights is None else y[train][dataset.weights[train] > 0])
    if not dataset.classify:
        if len(seen) == 1 and dataset.exposure is None:
            return seen
        return fitted(clone(model), X_train, dataset, train).predict(X_test)[:, None]
    classes, probabilities = np.unique(y), np.ones((1, 1))
    if len(seen) > 1:
        fold = fitted(clone(model), X_train, dataset, train)
        seen, probabilities = fold.classes_, fold.predict_proba(X_test)
    return probabilities @ (seen[:, None] == classes)


def _measures(predictions: Array, dataset: Dataset) -> dict[str, float]:
    y, weights = np.asarray(dataset.y), dataset.weights
    if not dataset.classify:
        return {
            "r2": float(metrics.r2_score(y, predictions, sample_weight=weights)),
            "rmse": math.sqrt(metrics.mean_squared_error(y, predictions, sample_weight=weights)),
        }
    codes = np.unique(y, return_inverse=True)[1]
    measures = {
        "accuracy": float(metrics.accuracy_score(codes, predictions.argmax(axis=1), sample_weight=weights)),
        "log_loss": float(metrics.log_loss(codes, predictions, sample_weight=weights)),
    }
    if predictions.shape[1] > 2:
        return measures
    return {"auc": float(metrics.roc_auc_score(codes, predictions[:, 1], sample_weight=weights))} | measures
