"""Cross-validated scores of a fit, beside those of a linear model on the same folds."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import threadpool_limits

from steinindex._estimators.survival_times import cox_likelihood
from steinindex._findings import Scores
from steinindex._tables import Dataset
from steinindex._tables.memory import require_memory
from steinindex._typing import Array

ENTRIES_FOR_THREADS = 10**6  # smaller fits spend their time in Python, where threads only wait for each other
FAR_RATIO, FAR_MARGIN = 1.1, 0.05  # of held-out errors, as 1 − R² or as log loss
# The link's basis and the candidates cost by the row, however few the columns are. This is for several indices.
BYTES_PER_ROW, BYTES_PER_CELL = 20_000, 40
BYTES_PER_CLASS = 7_000  # of each row, where that is more


def fitted(model: Any, dataset: Dataset) -> Any:
    per_row = {
        "y": dataset.named_y,
        "sample_weight": dataset.weights,
        "groups": dataset.groups,
        "exposure": dataset.exposure,
    }
    return model.fit(dataset.encoded, **{name: values for name, values in per_row.items() if values is not None})


def require_room_to_fit(dataset: Dataset) -> None:
    """An array is read in place, and a table is copied as numbers."""
    n_rows, needed, advice = len(np.asarray(dataset.y)), BYTES_PER_ROW, "Use fewer rows or columns."
    if dataset.classify:
        needed = max(needed, BYTES_PER_CLASS * len(np.unique(np.asarray(dataset.y))))
    if dataset.preparer is not None:
        sizes = {name: len(own) for name, own in (dataset.preparer.levels or {}).items()}
        width = len(dataset.preparer.columns) + sum(sizes.values()) - len(sizes)
        needed += BYTES_PER_CELL * width
        if width > 2 * len(dataset.preparer.columns):
            advice += f" {max(sizes, key=sizes.__getitem__)!r} alone has {max(sizes.values()):,} categories."
    require_memory(n_rows * needed, f"A fit to {n_rows:,} rows", advice)


def require_room_for_folds(dataset: Dataset, folds: int) -> None:
    """`require_room_to_fit` allows for those of a table. An array may be a memory map, of which a fold is a copy."""
    if folds and not isinstance(dataset.encoded, pd.DataFrame) and not sparse.issparse(dataset.encoded):
        require_memory(2 * dataset.encoded.nbytes, "Cross-validation", "Give --folds 0 to fit without it.")


def cross_validate(
    model: Any, dataset: Dataset, folds: int, seed: int, advance: Callable[[], Any]
) -> list[Scores] | None:
    """For each response. A fold learns everything again, the filling of gaps included. None and a note on failure."""
    models, threads = [model, linear_like(model)], 1 + (dataset.encoded.size >= ENTRIES_FOR_THREADS)
    classes, predicted, tests = np.unique(np.asarray(dataset.y) if dataset.classify else []), [], []
    try:
        with warnings.catch_warnings(), threadpool_limits(1), Parallel(threads, backend="threading") as together:
            warnings.simplefilter("ignore")  # those that matter were raised by the fit to all rows
            for training, test in _parts(dataset, folds, seed):
                predicted.append(together(delayed(_held_out)(own, training, test, classes) for own in models))
                tests.append(replace(test, encoded=None))
                advance()
    except ValueError as error:
        dataset.notes.append(f"There is no cross-validated score, as a fold could not be fitted: {error}")
        return None
    pooled = {name: np.concatenate([getattr(test, name) for test in tests]) for name in _per_row(dataset)}
    predictions, dataset = np.concatenate(predicted, axis=1), replace(dataset, **pooled)  # type: ignore[arg-type]
    if dataset.exposure is not None:
        predictions *= dataset.exposure[:, None]
    if dataset.is_survival:
        numbers = np.repeat(np.arange(len(tests)), [len(np.asarray(test.y)) for test in tests])
        measures = [[{"concordance": _concordance(own[:, 0], dataset, numbers)} for own in predictions]]
    elif dataset.classify:
        measures = [[_measures(own, dataset) for own in predictions]]
    else:
        measures = [
            _in_seen_rows(own, dataset, y)
            for own, y in zip(predictions.T.mT, np.atleast_2d(np.asarray(dataset.y).T), strict=True)
        ]
    if not np.isfinite([list(own.values()) for pair in measures for own in pair]).all():
        dataset.notes.append("There is no cross-validated score, as the folds have too few rows to compare.")
        return None
    return [Scores(len(tests), dataset.groups is not None, *pair) for pair in measures]


def error_measure(scores: Scores) -> str:
    """That by which a model is compared with the linear one."""
    return next(name for name in ("r2", "log_loss", "concordance") if name in scores.model)


def trails_linear(scores: Scores, model: Any) -> bool:
    """Whether the held-out error is far above the linear model's. A constant trails only one that beats the mean."""
    ours, linear = (own.get("log_loss", 1 - own[error_measure(scores)]) for own in (scores.model, scores.linear))
    is_far = ours > max(FAR_RATIO * linear, linear + FAR_MARGIN)
    return is_far and (model.support_.any() or scores.linear.get("r2", 1.0) > 0)


def linear_like(model: Any) -> Any:
    """The same estimator with a straight link, shrunk under a learnt prior."""
    kept = {
        name: value
        for name, value in model.get_params().items()
        if name in ("always_include", "adjust_for", "weight_kind", "random_state", "loss")
    }
    return type(model)(link="linear", structure="dense", **kept)


def _splits(dataset: Dataset, folds: int, seed: int) -> list[tuple[Array, Array]]:
    y, groups = np.asarray(dataset.y), dataset.groups
    y = y["event"] if dataset.is_survival else y
    folds = min(folds, len(y) if groups is None else len(np.unique(groups)))
    if folds < 2:
        raise ValueError("all rows are in one group.")
    stratify = (dataset.classify or dataset.is_survival) and np.unique(y, return_counts=True)[1].max() >= folds
    kinds = (StratifiedKFold, KFold) if groups is None else (StratifiedGroupKFold, GroupKFold)
    splits = kinds[not stratify](folds, shuffle=True, random_state=seed).split(y, y, groups)
    return [(train, test) for train, test in splits if len(test)]


def _parts(dataset: Dataset, folds: int, seed: int) -> Iterator[tuple[Dataset, Dataset]]:
    """Each fold's training and test rows. The repeats that a count stands for go to the folds one by one."""
    if not (dataset.are_counts and dataset.groups is None and dataset.weights is not None):
        for train, rest in _splits(dataset, folds, seed):
            yield _on_rows(dataset, train), _on_rows(dataset, rest)
        return
    counts = np.random.default_rng(seed).multinomial(np.ceil(dataset.weights).astype(int), np.full(folds, 1 / folds))
    for held in (counts / counts.sum(axis=1, keepdims=True).clip(1)).T[counts.any(axis=0)]:
        training, test = (replace(dataset, weights=own * dataset.weights) for own in (1 - held, held))
        yield _on_rows(training, np.flatnonzero(held < 1)), _on_rows(test, np.flatnonzero(held))


def _per_row(dataset: Dataset) -> list[str]:
    return [name for name in ("y", "weights", "groups", "exposure") if getattr(dataset, name) is not None]


def _on_rows(dataset: Dataset, rows: Array) -> Dataset:
    X = dataset.encoded.iloc[rows] if isinstance(dataset.encoded, pd.DataFrame) else dataset.encoded[rows]
    return replace(dataset, encoded=X, **{name: getattr(dataset, name)[rows] for name in _per_row(dataset)})


def _held_out(model: Any, training: Dataset, test: Dataset, classes: Array) -> Array:
    """A column of means for each response, of risks, or of probabilities for each class of the whole data set."""
    y, n = np.asarray(training.y), test.encoded.shape[0]
    if training.is_survival or y.ndim > 1:
        return fitted(clone(model), training).predict(test.encoded).reshape(n, -1)
    seen = np.unique(y if training.weights is None else y[training.weights > 0])
    if not training.classify:
        if len(seen) == 1 and training.exposure is None:
            return np.tile(seen, (n, 1))
        return fitted(clone(model), training).predict(test.encoded)[:, None]
    probabilities = np.ones((n, 1))
    if len(seen) > 1:
        fold = fitted(clone(model), training)
        seen, probabilities = fold.classes_, fold.predict_proba(test.encoded)
    return probabilities @ (seen[:, None] == classes)


def _concordance(risk: Array, dataset: Dataset, folds: Array) -> float:
    """Over the pairs within each fold, since the risks of two models have no common zero."""
    weights = np.ones(len(risk)) if dataset.weights is None else dataset.weights
    likelihood = cox_likelihood(np.asarray(dataset.y), weights)
    return replace(likelihood, strata=likelihood.strata * (folds.max() + 1) + folds).risk_sets.concordance(
        risk, weights
    )


def _in_seen_rows(predictions: Array, dataset: Dataset, y: Array) -> list[dict[str, float]]:
    """The measures of each model's predictions of one response, which may have gaps."""
    seen, dataset = ~np.isnan(y), replace(dataset, y=y)
    dataset = replace(dataset, **{name: getattr(dataset, name)[seen] for name in _per_row(dataset)})
    return [_measures(own[seen], dataset) for own in predictions]


def _measures(predictions: Array, dataset: Dataset) -> dict[str, float]:
    y, weights = np.asarray(dataset.y), dataset.weights
    if not dataset.classify:
        error = float(metrics.mean_squared_error(y, predictions, sample_weight=weights))
        if dataset.in_time:  # any two series that drift agree across blocks, and so would seem to explain each other
            blocks, own = np.asarray(dataset.groups), np.ones(len(y)) if weights is None else weights
            means = (np.bincount(blocks, own * y) / np.bincount(blocks, own).clip(1e-300))[blocks]
            y, predictions = y - means, predictions - means
        return {"r2": float(metrics.r2_score(y, predictions, sample_weight=weights)), "rmse": math.sqrt(error)}
    codes = np.unique(y, return_inverse=True)[1]
    measures = {
        "accuracy": float(metrics.accuracy_score(codes, predictions.argmax(axis=1), sample_weight=weights)),
        "log_loss": float(metrics.log_loss(codes, predictions, sample_weight=weights)),
    }
    if predictions.shape[1] > 2:
        return measures
    return {"auc": float(metrics.roc_auc_score(codes, predictions[:, 1], sample_weight=weights))} | measures
