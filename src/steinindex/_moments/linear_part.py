"""A sparse linear fit of y, to be subtracted before a moment is taken.

Stein's identities give the moments of a linear function exactly: its slopes at first order, and zero at second. So
subtracting any linear function costs nothing, and a good one removes most of the variance, together with most of the
bias that truncation and an estimated score would cause.
"""

from dataclasses import dataclass

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_covariance, weighted_mean
from steinindex._design import Design
from steinindex._moments.first_order import correlation_strengths
from steinindex._moments.levels import Truncation, chance_level, root_mean_square
from steinindex._solvers.stepwise import SubsetPenalty, Sweep, select
from steinindex._solvers.vectors import strongest

MOST_ROUNDS = 8  # each is one pass
MOST_COLUMNS = 500
ROUNDING = 1e-8  # a residual this much smaller than y is no residual


@dataclass(frozen=True)
class LinearPart:
    slopes: Array  # in the units of X
    residual: Array
    strengths: Array  # each column's t statistic against the residual


def linear_part(design: Design, y: Array) -> LinearPart:
    """Stepwise regression, on the columns that each pass finds correlated with the residual."""
    level, most = chance_level(design.n_columns), int(min(design.total_weight // 4, MOST_COLUMNS))
    support, coefficients, residual = np.empty(0, dtype=int), np.empty(0), y
    truncate = Truncation(design, y)
    floor = ROUNDING * root_mean_square(truncate(y), design.weights)
    for _ in range(MOST_ROUNDS):
        truncated = truncate(residual)
        noise = root_mean_square(truncated, design.weights)
        if noise <= floor:
            residual, strengths = np.zeros_like(y), np.zeros(design.n_columns)
            break
        strengths = correlation_strengths(design, truncated[:, None])
        entering = strongest(strengths, 2 * len(support) + 50)
        candidates = np.union1d(support, entering[strengths[entering] > level])
        if len(candidates) == len(support):
            break
        Z, weights = design.columns(candidates), truncate.robust_weights(residual)
        covariance = weighted_covariance(np.column_stack([Z, y]), weights)
        sweep = Sweep(covariance[:-1, :-1], covariance[:-1, -1], np.isin(candidates, support))
        penalty, count = (level * noise) ** 2 / design.total_weight, len(candidates)
        select(sweep, SubsetPenalty(np.arange(count), penalty, penalty, np.zeros(count, dtype=bool), 0, most))
        previous, support, coefficients = support, candidates[sweep.active], sweep.solution[sweep.active]
        residual = y - Z[:, sweep.active] @ coefficients
        if np.array_equal(support, previous):
            break
    slopes = np.zeros(design.n_columns)
    slopes[support] = coefficients / design.statistics.scale[support]
    return LinearPart(slopes, residual - weighted_mean(residual, design.weights), strengths)
