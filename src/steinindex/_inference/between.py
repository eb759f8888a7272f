"""The mean change in y when a number goes from one value to another, with the other columns as they are.

It is the model's own mean change, plus that of a spline in the column which is fitted to what the model leaves.
"""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_quantiles
from steinindex._design.columns import as_numbers
from steinindex._estimators.training import Training
from steinindex._inference.estimates import Estimates
from steinindex._inference.inference import Inference
from steinindex._inference.regression import Errors, Question
from steinindex._inference.scales import Problem, Scale
from steinindex._inference.slopes import Effects, Slopes
from steinindex._inference.splines import Spline, spline_size

QUARTILES = 0.25, 0.75


def checked_ends(training: Training, between: Any) -> Array:
    """The two values for each column of the design, or NaN where its effect stays per unit."""
    ends = np.full((training.design.n_columns, 2), np.nan)
    if isinstance(between, str) and between == "quartiles":
        return _quartiles(training)
    if not isinstance(between, Mapping):
        raise ValueError(f'between must be "quartiles", or map columns to pairs of values; got {between!r}.')
    for key, pair in between.items():
        column = training.column_of(key, "between")
        if column in training.columns.levels:
            raise ValueError(f"between is for numbers, but {key!r} is a factor, whose levels are compared already.")
        values = as_numbers(list(pair)) if np.shape(pair) == (2,) else np.zeros(2)
        if not np.ptp(values) > 0:
            raise ValueError(f"between needs two different values of {key!r}; got {pair!r}.")
        low, high = _range(training, column)
        if values.min() < low or values.max() > high:
            raise ValueError(f"between has {pair!r} for {key!r}, but its values run only from {low:g} to {high:g}.")
        ends[training.columns.coefficients_of(column)] = values
    return ends


def changes_between(inference: Inference, scale: Scale, ends: Array) -> Effects:
    """The effects, with the change between its `ends` for each column that has them."""
    training, slopes, found = inference.training, inference.slopes, copy.deepcopy(inference.effects(scale))
    positions = np.flatnonzero(~np.isnan(ends[:, 0]) & ~np.isnan(found.estimates.value[:, 0]))
    # The model has no curve in a column that is not held, so its line will do.
    unheld, problem = np.setdiff1d(positions, slopes.controls.held), slopes.problem(scale)
    found.estimates.put(unheld, Estimates(*(each[unheld] for each in found.estimates)).times(np.diff(ends[unheld])))
    for position in np.intersect1d(positions, slopes.controls.held):
        low, high = _range(training, training.columns.owners[position])
        if low <= ends[position].min() and ends[position].max() <= high:
            found.put(np.array([position]), *_change(slopes, problem, position, ends[position]))
        else:
            found.estimates.put(np.array([position]), Estimates.unknown(1, scale.count))
    return found


def _change(slopes: Slopes, problem: Problem, position: int, ends: Array) -> tuple[Array, Errors]:
    predictor, controls, training = slopes.predictor, slopes.controls, slopes.predictor.training
    column, statistics = int(training.columns.owners[position]), training.design.statistics
    line = controls.values[:, controls.places(column, "line")[0]]
    points = ((ends - statistics.mean[position]) / statistics.scale[position]).clip(line.min(), line.max())

    def predicted_at(point: float, number: float) -> Array:
        moves = np.outer(point - line, predictor.directions[position])
        return problem.predicted(predictor.moved(column, moves, np.full(len(line), number)))

    changes = np.linalg.inv(problem.axes[0]) @ (predicted_at(points[1], ends[1]) - predicted_at(points[0], ends[0]))
    shares = training.weights / training.weights.sum()
    mean = np.tensordot(shares, changes, 1)
    influence = shares[:, None] * (changes - mean).reshape(len(line), -1)

    may_bend = training.model.link != "linear" or column in training.terms
    spline = Spline.of(line, training.weights, may_bend * spline_size(training.n_informative / changes.shape[1]) // 2)
    at_rows, at_points = (np.column_stack([each, spline(each)]) for each in (line, points))
    dropped = problem.coefficients_of(controls.places(column))
    (partial,) = problem.regression.partials([Question(problem.embed(at_rows), problem.shift(predictor.eta), dropped)])
    loadings = np.kron(np.diff(at_points, axis=0).T, np.eye(changes.shape[1]))
    correction, errors = problem.regression.slopes(partial, loadings, influence)
    return mean + correction, errors


def _range(training: Training, column: int) -> tuple[float, float]:
    seen = training.numbers_of(column)[training.weights > 0]
    return np.fmin.reduce(seen), np.fmax.reduce(seen)


def _quartiles(training: Training) -> Array:
    """Where they are the same, a column of two values goes from one to the other, and any other stays per unit."""
    design, reading, weights = training.design.filled(None), training.design.reading, training.weights
    assert reading is not None

    def of_columns(values: Array, positions: Array) -> Array:
        values = np.where(reading.are_gaps(values.T, positions).T | (weights == 0), np.nan, values)
        extremes = np.array([np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)])
        has_two = ~((extremes[0, :, None] < values) & (values < extremes[1, :, None])).any(axis=1)
        quartiles = weighted_quantiles(np.nan_to_num(values), weights * ~np.isnan(values), QUARTILES)
        return np.where(has_two, extremes, quartiles.T)

    ends = np.full((design.n_columns, 2), np.nan)
    is_number = ~np.isin(training.columns.owners, list(training.columns.levels)) & training.design.statistics.varies
    if is_number.any():
        ends[is_number] = design.map_columns(of_columns, np.flatnonzero(is_number)).T
    ends[ends[:, 0] == ends[:, 1]] = np.nan
    return ends
