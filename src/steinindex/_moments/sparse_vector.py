"""§3.1: the minimiser of (3.3) under the ℓ₁ penalty, which is the moment soft-thresholded at λ/2."""

from typing import Any

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._moments.first_order import moment_and_centre, moments_with_errors, score_limits
from steinindex._moments.levels import Truncation, chance_level, root_mean_square
from steinindex._moments.linear_part import linear_part
from steinindex._moments.working_set import working_set
from steinindex._solvers.vectors import soft_threshold, strongest
from steinindex.densities._resolve import is_auto, resolve, resolve_given
from steinindex.densities._univariate import Univariate

# A moment below this share of the threshold that its density implies is not worth a standard error.
NEARLY = 0.7
# Columns that the linear fit passed over may still have a moment, but each one makes a joint score noisier.
ROWS_PER_SPARE_COLUMN = 100
MOST_SPARE_COLUMNS = 50


def sparse_estimate(
    design: Design, y: Array, density: Any, alpha: float | None, truncation: float | None, center: bool
) -> tuple[Array, Array]:
    """The coefficients, and the mean of X. By default each entry's threshold is a multiple of its standard error."""
    density = resolve_given(density, design)
    if alpha is None and center and not isinstance(density, Univariate):
        return _beside_linear_part(design, y, density, truncation), design.statistics.mean
    density, response = resolve(density, design), Truncation(design, y, truncation, center)(y)
    limits = score_limits(design, density, truncation)
    moment, centre = moment_and_centre(design, density, response, limits)
    if alpha is not None:
        return soft_threshold(moment, alpha / 2), centre
    level, thresholds = chance_level(design.n_columns), np.full(design.n_columns, np.inf)
    implied = np.minimum(density._score_scale(design), limits) * root_mean_square(response, design.weights)
    if len(near := np.flatnonzero(np.abs(moment) > NEARLY * level * implied / np.sqrt(design.total_weight))):
        working = working_set(design, density, near)
        limits = limits[working.columns] if np.ndim(limits) else limits
        _, errors = moments_with_errors(working.design, working.density, response[:, None], limits)
        thresholds[working.columns] = level * errors[:, 0]
    return soft_threshold(moment, thresholds), centre


def _beside_linear_part(design: Design, y: Array, density: Any, truncation: float | None) -> Array:
    """The slopes of a linear fit plus the moment of its residual, which is right for any linear link and any score."""
    if not is_auto(density):
        density._require_possible(design)
    level, linear = chance_level(design.n_columns), linear_part(design, y)
    spare = int(np.clip(design.total_weight / ROWS_PER_SPARE_COLUMN, 1, MOST_SPARE_COLUMNS))
    others = strongest(linear.strengths, spare + int((linear.strengths > level).sum()))
    columns = np.union1d(np.flatnonzero(linear.slopes), others)
    working = working_set(design, density, columns)
    response = Truncation(design, y, truncation)(linear.residual)
    limits = score_limits(working.design, working.density, truncation)
    moment, errors = moments_with_errors(working.design, working.density, response[:, None], limits)
    coefficients = np.zeros(design.n_columns)
    coefficients[working.columns] = soft_threshold(linear.slopes[working.columns] + moment[:, 0], level * errors[:, 0])
    return coefficients
