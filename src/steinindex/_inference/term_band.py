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
from steinindex._design.storage import spans
from steinindex._estimators.validation import require_share
from steinindex._inference.band import OUTSIDE
from steinindex._inference.contrasts import Contrasts, Mean, with_intervals
from steinindex._inference.effects import Effects
from steinindex._inference.responses import Trainings
from steinindex._inference.sandwich import ENTRIES_AT_ONCE
from steinindex._inference.training import Training

POINTS = 60
TOO_WIDE = "A shrunk fit to this many columns has no band for its terms."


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
        "bands of a term", lambda own: term_table(Effects(own), column, values, level), lambda own: column in own.terms_
    )


def seen_numbers(training: Training, key: Any) -> tuple[int, Array]:
    """The position of a term's column, and its numbers or codes in the rows that have one."""
    model = training.model
    if key not in model.terms_:
        raise ValueError(f"{key!r} has no term. The model has terms for: {quoted(model.terms_) or 'no column'}.")
    column, (low, high) = model._term_columns[[list(model.terms_).index(key)]], model.terms_[key].known
    (numbers,) = model._numbers_of(training.plain_design, column).values()
    return int(column[0]), numbers[(low <= numbers) & (numbers <= high) & (training.plain_design.weights > 0)]


def term_table(effects: Effects, key: Any, values: Any, level: float | None) -> pd.DataFrame:
    """Without a `level` there is only the estimate."""
    model, (column, seen) = effects.training.model, seen_numbers(effects.training, key)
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
    ends, note = np.full((2, *estimate.shape), np.nan), ""
    if isinstance(contrasts := "" if level is None else effects.contrasts, str):
        note = TOO_WIDE if contrasts and effects.needs_ridge else contrasts
    elif level is not None:
        note = contrasts.note
        with one_blas_thread():
            for span in spans(inside.sum(), ENTRIES_AT_ONCE // (contrasts.refit.eta.size * estimate.shape[1])):
                places = np.flatnonzero(inside)[span]
                found = with_intervals(contrasts.measured(_centred(contrasts, column, numbers[places])), level, False)
                ends[:, places] = np.reshape([found["lower"], found["upper"]], (2, len(places), -1))
    count = estimate.shape[1]
    numbers_of = {"estimate": estimate, "lower": np.minimum(ends[0], estimate), "upper": np.maximum(ends[1], estimate)}
    return pd.DataFrame(
        {"value": list(values) * count}
        | ({"class": np.repeat(model.classes_, len(numbers))} if is_classifier(model) and count > 1 else {})
        | {name: own.T.ravel() for name, own in numbers_of.items()}
        | {"note": np.tile(np.where(inside, note, OUTSIDE), count)}
    )


def _centred(contrasts: Contrasts, column: int, numbers: Array) -> Mean:
    """The refitted term at each number, less its mean. The line of a column that is in an index belongs to that."""
    refit, features = contrasts.refit, contrasts.refit.features
    training, weights = features.training, features.fit.task.likelihood.weights
    columns, design, units = training.task.columns, training.plain_design, training.model.link_.units
    table, places = np.zeros((len(numbers), features.values.shape[1])), np.zeros(0, int)
    lines = np.flatnonzero(columns.owners[features.held] == column)
    if not training.refittable.directions[own := features.held[lines]].any():
        raw = numbers[:, None]
        raw = 1.0 * (raw == own - columns.coefficients_of(column)[:1] + 1) if column in columns.levels else raw
        places = features.spans["lines"].start + lines
        table[:, places] = design.standardise(raw[:, : len(own)], own)
    if (found := features.term_functions(column)) is not None:
        table[:, found[0]], places = found[1].at(numbers).reshape(len(numbers), len(found[0])), np.r_[places, found[0]]
    places = np.r_[places, features.gap_places(lines)]
    table[:, places] -= weighted_mean(features.values, weights)[places]
    gradient = np.einsum("oc,vf->ofvc", units, table).reshape(refit.coefficients.size, -1)
    return Mean((table @ refit.coefficients @ units).ravel(), gradient, np.zeros((1, 1)))
