"""A sparse linear fit of y, to be subtracted before a moment is taken.

Stein's identities give the moments of a linear function exactly: its slopes at first order, and zero at second. So
subtracting any linear function costs nothing, and a good one removes most of the variance, together with most of the
bias that truncation and an estimated score would cause.
"""

from dataclasses import dataclass

import numpy as np

from steinindex._design import Design
from steinindex._linalg import weighted_covariance, weighted_mean
from steinindex._moments.first_order import correlation_strengths
from steinindex._moments.levels import chance_level, response_bounds, root_mean_square, truncated_response
from steinindex._solvers.stepwise import Sweep, select
from steinindex._typing import Array

MOST_ROUNDS = 8  # each is one pass
MOST_COLUMNS = 500
ROUNDING = 1e-8  # a residual this much smaller than y is no residual


@dataclass(frozen=True)
class LinearPart:
    slopes: Array  # in the units of X
    residual: Array
    strengths: Array  # each column's t statistic against the residual


def strongest(strengths: Array, count: int) -> Array:
    """The places of the `count` largest, in rising order of place. Of repeated columns the first is preferred."""
    return np.sort(np.argsort(-strengths.astype(np.float32), kind="stable")[:count])


def robust_weights(residual: Array, design: Design) -> Array:
    """Row weights under which least squares sees the residual as it would be after default truncation."""
    low, high = response_bounds(residual, design)
    if high == np.inf:
        return design.weights
    return design.weights / np.maximum(np.abs(2 * residual - low - high) / (high - low), 1)


def linear_part(design: Design, y: Array) -> LinearPart:
    """Stepwise regression, on the columns that each pass finds correlated with the residual."""
    level, most = chance_level(design.n_columns), int(min(design.total_weight // 4, MOST_COLUMNS))
    support, coefficients, residual = np.empty(0, dtype=int), np.empty(0), y
    floor = ROUNDING * root_mean_square(truncated_response(y, design, None, True), design.weights)
    for _ in range(MOST_ROUNDS):
        truncated = truncated_response(residual, design, None, True)
        noise = root_mean_square(truncated, design.weights)
        if noise <= floor:
            residual, strengths = np.zeros_like(y), np.zeros(design.n_columns)
            break
        strengths = correlation_strengths(design, truncated[:, None])
        entering = strongest(strengths, 2 * len(support) + 50)
        candidates = np.union1d(support, entering[strengths[entering] > level])
        if len(candidates) == len(support):
            break
        Z, weights = design.columns(candidates), robust_weights(residual, design)
        covariance = weighted_covariance(np.column_stack([Z, y]), weights)
        sweep = Sweep(covariance[:-1, :-1], covariance[:-1, -1], 1, np.isin(candidates, support))
        select(sweep, (level * noise) ** 2 / design.total_weight, np.zeros(len(candidates), dtype=bool), 0, most)
        previous, support, coefficients = support, candidates[sweep.active], sweep.solution[sweep.active, 0]
        residual = y - Z[:, sweep.active] @ coefficients
        if np.array_equal(support, previous):
            break
    slopes = np.zeros(design.n_columns)
    slopes[support] = coefficients / design.statistics.scale[support]
    return LinearPart(slopes, residual - weighted_mean(residual, design.weights), strengths)
