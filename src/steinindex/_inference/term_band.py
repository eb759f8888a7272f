"""`term_band`."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean
from steinindex._common.threads import one_blas_thread
from steinindex._common.wording import quoted
from steinindex._design.columns import NO_VALUE, as_numbers, level_codes
from steinindex._estimators.training import Training
from steinindex._estimators.trainings import Trainings
from steinindex._estimators.validation import require_share
from steinindex._inference.band import OUTSIDE
from steinindex._inference.estimates import Estimates
from steinindex._inference.inference import Inference
from steinindex._inference.regression import Errors, Question
from steinindex._inference.splines import Spline, spline_size

POINTS = 60


def term_band(
    model: Any,
    X: Any,
    y: Any,
    column: Any,
    values: Any = None,
    *,
    level: float = 0.95,
    sample_weight: Any = None,
    groups: Any = None,
    exposure: Any = None,
) -> pd.DataFrame:
    """A pointwise confidence band for one of `terms_`: for what its column adds to η, about the mean over the rows.

    It allows for unequal noise, for the bias of smoothing, and for the error of the indices and the other terms.

    Parameters
    ----------
    model, X, y, level, sample_weight, groups, exposure
        As for `infer`.
    column : name or position
        A key of `terms_`.
    values : array, optional
        Of that column. By default they run through its range, or are its levels.

    Returns
    -------
    pandas.DataFrame
        A row for each `value`, with the model's `estimate`, `lower`, `upper` and a `note`, as for `link_band`. With
        more than two classes, the rows repeat for each `class`.

    Examples
    --------
    >>> from steinindex import IndexRegressor, term_band
    >>> from steinindex.datasets import make_index_model
    >>> X, y, _ = make_index_model(300, 20, link="f2")
    >>> term_band(IndexRegressor(adjust_for=[0]).fit(X, y), X, y, 0, [0.0, 1.0]).columns.tolist()
    ['value', 'estimate', 'lower', 'upper', 'note']
    """
    require_share("level", level)
    trainings = Trainings.of(model, X, y, sample_weight, groups, exposure)
    return trainings.by_response(
        "bands of a term",
        lambda training: term_table(Inference(training), column, values, level),
        lambda member: column in member.terms_,
    )


def seen_numbers(training: Training, key: Any) -> tuple[int, Array]:
    """The position of a term's column, and its numbers or codes in the rows that have one."""
    model = training.model
    if key not in model.terms_:
        raise ValueError(f"{key!r} has no term. The model has terms for: {quoted(model.terms_) or 'no column'}.")
    column, (low, high) = int(model._term_columns[list(model.terms_).index(key)]), model.terms_[key].known
    numbers = training.numbers[column]
    return column, numbers[(low <= numbers) & (numbers <= high) & (training.weights > 0)]


def term_table(inference: Inference, key: Any, values: Any, level: float | None) -> pd.DataFrame:
    """Without a `level` there is only the estimate."""
    model, (column, seen) = inference.training.model, seen_numbers(inference.training, key)
    term = model.terms_[key]
    if term.levels is not None:
        numbers = term.knots if values is None else level_codes(values, term.levels)
        values = [NO_VALUE if own is None else own for own in term.levels] if values is None else list(values)
    elif values is None:
        values = numbers = np.unique(seen)
        if len(numbers) > POINTS:
            values = numbers = np.union1d(
                np.linspace(numbers[0], numbers[-1], POINTS), term.knots.clip(*numbers[[0, -1]])
            )
    else:
        values = numbers = as_numbers(values)
    estimate = term.at(numbers).reshape(len(numbers), model.link_.units.shape[1])
    inside = (seen.min(initial=np.inf) <= numbers) & (numbers <= seen.max(initial=-np.inf))
    ends = np.full((2, *estimate.shape), np.nan)
    if level is not None and inside.any():
        with one_blas_thread():
            refit, errors = term_estimates(inference, column, numbers[inside])
        found = Estimates(*(each.reshape(inside.sum(), -1) for each in errors.about(refit.reshape(-1, 1))))
        ends[:, inside] = found.value + np.multiply.outer([-1, 1], found.quantiles(level) * found.std_error)
    count = estimate.shape[1]
    numbers_of = {"estimate": estimate, "lower": np.minimum(ends[0], estimate), "upper": np.maximum(ends[1], estimate)}
    return pd.DataFrame(
        {"value": list(values) * count}
        | ({"class": np.repeat(model.classes_, len(numbers))} if is_classifier(model) and count > 1 else {})
        | {name: own.T.ravel() for name, own in numbers_of.items()}
        | {"note": np.tile(np.where(inside, "", OUTSIDE), count)}
    )


def term_estimates(inference: Inference, column: int, numbers: Array) -> tuple[Array, Errors]:
    """The regression on a spline in the column, or on its levels, at these numbers and in each output.

    The line of a column that is in an index belongs to that index.
    """
    training, controls, term = inference.training, inference.slopes.controls, inference.training.terms[column]
    given, weights, units = training.numbers[column], training.weights, training.link.units
    is_known = (term.known[0] <= given) & (given <= term.known[1])
    every = np.r_[np.where(is_known, given, np.median(given[is_known])), numbers]
    if term.levels is None:
        size = spline_size(training.n_informative / len(units))
        curves = Spline.of(every[: len(given)], weights * is_known, size)(every)
        functions = np.column_stack([every - np.median(every), curves])
    else:
        functions = 1.0 * (every[:, None] == term.knots[1:])
    functions[: len(given)] *= is_known[:, None]
    at_rows, at_numbers = np.vsplit(functions - weighted_mean(functions[: len(given)], weights), [len(given)])
    if term.levels is None and training.directions[training.columns.coefficients_of(column)].any():
        at_numbers[:, 0] = 0
    problem = inference.slopes.at_fit
    dropped = problem.coefficients_of(controls.places(column))
    (partial,) = problem.regression.partials([Question(problem.embed(at_rows), dropped=dropped)])
    steps, errors = problem.regression.slopes(partial, np.kron(at_numbers.T, units))
    start = term.at(numbers).reshape(len(numbers), -1) * (not inference.predictor.is_memorised)
    return start + steps.reshape(start.shape), errors
