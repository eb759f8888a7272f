"""Cross-validated scores of a fit, beside those of a linear model on the same folds."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from steinindex._common.aliases import Array
from steinindex._estimators.survival_times import with_events
from steinindex._scoring.folds import folds_of, independent_units
from steinindex._scoring.linear import linear_like
from steinindex._scoring.measures import Amounts, Classes, HeldOut, Scores, Times
from steinindex._tables import Dataset

FOLDS = 5
PRECISE = 0.005  # a standard error of the headline measure that leaves its second decimal in little doubt
LEAST_UNITS = 5000  # held-out rows or groups; with fewer, folds are cheap and a standard error is itself unsure
LIKE_VARIANCE = 0.05  # how far, in proportion, the variance of the held-out y may be from that of all rows


def cross_validate(
    model: Any, dataset: Dataset, folds: int | None, seed: int, announce: Callable[[str], None]
) -> list[Scores] | None:
    """For each response of the fitted `model`. None, and a note in the dataset, on failure.

    A fold learns everything again, the filling of gaps included. Unless a number of `folds` is given, no more are
    fitted once the scores are precise.
    """
    estimators = _for_folds(model), linear_like(model, dataset.n_rows)
    if dataset.classify:
        dataset = replace(dataset, y=np.unique(np.asarray(dataset.y), return_inverse=True)[1])
        order = None if model.order_ is None else np.searchsorted(model.classes_, model.order_).tolist()
        for estimator in estimators:
            estimator.set_params(order=order, reference=None)
    if dataset.is_survival:  # the score ranks this cause alone
        times = np.asarray(dataset.y)
        dataset = replace(dataset, y=with_events(times, times["event"] == 1))
        estimators[0].set_params(cause=None)
    if isinstance(X := dataset.encoded, pd.DataFrame) and _needs_no_frame(model, X):
        dataset = replace(dataset, encoded=X.to_numpy())
    predicted, tests, count = list[Array](), list[Dataset](), folds or FOLDS
    width = int(np.max(np.asarray(dataset.y))) + 1 if dataset.classify else 0
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # those that matter were raised by the fit to all rows
            for training, test in folds_of(dataset, count, seed):
                announce(f"Scoring fold {len(tests) + 1} of {'at most ' * (folds is None)}{count}")
                predicted.append(_predictions(*estimators, training, test, width))
                tests.append(replace(test, encoded=None))
                if folds is None and len(tests) < count and _stands_for(pooled := Dataset.joined(tests), dataset):
                    scores = _scores(pooled, predicted, is_partial=True)
                    if all(own.std_errors[name] <= PRECISE for own in scores for name in ("model", "linear")):
                        return scores
    except ValueError as error:
        dataset.notes.append(f"There is no cross-validated score, as a fold could not be fitted: {error}")
        return None
    scores = _scores(Dataset.joined(tests), predicted, is_partial=False)
    if not np.isfinite([[*own.model.values(), *own.linear.values()] for own in scores]).all():
        dataset.notes.append("There is no cross-validated score, as the folds have too few rows to compare.")
        return None
    return scores


def _for_folds(model: Any) -> Any:
    """Folds have fewer rows, to which lists of rows no longer apply."""
    return clone(model).set_params(verbose=False, cv=None if isinstance(model.cv, list | tuple) else model.cv)


def _needs_no_frame(model: Any, X: pd.DataFrame) -> bool:
    """Checking the names and types of many columns, for every fit and prediction, takes a fifth of the time."""
    return model.always_include is None and model.adjust_for is None and set(X.dtypes) == {np.dtype(float)}


def _predictions(estimator: Any, linear: Any, training: Dataset, test: Dataset, n_classes: int) -> Array:
    """Of shape (2, rows, columns), with a column for each class of the whole data set or else for each response."""
    y = np.asarray(training.y)
    if y.ndim == 1 and not training.is_survival and training.exposure is None:
        seen = y[training.row_weights > 0]
        if (seen == seen[0]).all():  # which no estimator would fit
            return np.tile(np.eye(n_classes)[seen[0]] if n_classes else seen[:1], (2, test.n_rows, 1))

    def predicted(model: Any) -> Array:
        if n_classes:
            return model.predict_proba(test.encoded) @ np.eye(n_classes)[model.classes_]
        values = model.predict(test.encoded).reshape(test.n_rows, -1)
        return values if test.exposure is None else values * test.exposure[:, None]

    return np.array([predicted(training.fit(clone(model))) for model in (estimator, linear)])


def _stands_for(held: Dataset, whole: Dataset) -> bool:
    """Whether these rows can speak for all. A standard error knows nothing of far values of y in the other folds."""
    if len(np.unique(independent_units(held)[held.row_weights > 0])) < LEAST_UNITS:
        return False
    return whole.classify or whole.is_survival or np.allclose(_variances(held), _variances(whole), LIKE_VARIANCE, 0)


def _variances(dataset: Dataset) -> Array:
    y = np.asarray(dataset.y).reshape(dataset.n_rows, -1)
    weights, y = dataset.row_weights[:, None] * ~np.isnan(y), np.nan_to_num(y)
    weights /= weights.sum(axis=0).clip(1e-300)
    return (weights * (y - (weights * y).sum(axis=0)) ** 2).sum(axis=0)


def _scores(pooled: Dataset, predicted: list[Array], is_partial: bool) -> list[Scores]:
    return [
        Scores(
            held.measures(pair[0]),
            held.measures(pair[1]),
            held.std_errors(*pair),
            held.null_loss,
            folds=len(predicted),
            rows=held.rows.n_rows,
            is_partial=is_partial,
            grouped=pooled.groups is not None,
        )
        for held, pair in _by_response(pooled, predicted)
    ]


def _by_response(pooled: Dataset, predicted: list[Array]) -> Iterator[tuple[HeldOut, tuple[Array, Array]]]:
    """The rows in which each response was observed, and both models' predictions of it."""
    ours, linear = np.concatenate(predicted, axis=1)
    if pooled.is_survival:
        yield Times(pooled, np.repeat(np.arange(len(predicted)), [own.shape[1] for own in predicted])), (ours, linear)
    elif pooled.classify:
        yield Classes(pooled), (ours, linear)
    else:
        for column, y in enumerate(np.asarray(pooled.y).reshape(pooled.n_rows, -1).T):
            seen = np.flatnonzero(~np.isnan(y))
            yield Amounts(replace(pooled, y=y).on_rows(seen)), (ours[seen, column, None], linear[seen, column, None])
