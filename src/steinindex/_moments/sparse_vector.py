"""§3.1: the minimiser of (3.3) under the ℓ₁ penalty, which is the moment soft-thresholded at λ/2."""

from typing import Any

import numpy as np

from steinindex._design import Design
from steinindex._moments.first_order import first_moment
from steinindex._moments.levels import chance_level, truncated_response
from steinindex._moments.linear_part import linear_part
from steinindex._moments.working_set import promising, working_set
from steinindex._typing import Array
from steinindex.densities._resolve import is_auto, resolve, resolve_given
from steinindex.densities._univariate import Univariate


def sparse_estimate(
    design: Design, y: Array, density: Any, alpha: float | None, truncation: float | None, center: bool
) -> tuple[Array, Array]:
    """The coefficients, and the mean of X. By default each entry's threshold is a multiple of its standard error."""
    level, density = chance_level(design.n_columns), resolve_given(density, design)
    # In the paper's own setting, one known density for every column, a single pass serves.
    if alpha is not None or not center or isinstance(density, Univariate):
        response = truncated_response(y, design, truncation, center)
        moment = first_moment(design, resolve(density, design), response[:, None], truncation)
        return _soft(moment.means, level * moment.errors if alpha is None else alpha / 2)[:, 0], moment.centre

    if not is_auto(density):
        density._require_possible(design)
    linear = linear_part(design, y)
    columns = np.union1d(np.flatnonzero(linear.slopes), promising(linear.strengths, linear.strengths > level))
    working = working_set(design, density, columns)
    response = truncated_response(linear.residual, design, truncation, center)
    moment = first_moment(working.design, working.density, response[:, None], truncation)
    coefficients = np.zeros(design.n_columns)
    coefficients[working.columns] = _soft(
        linear.slopes[working.columns] + moment.means[:, 0], level * moment.errors[:, 0]
    )
    return coefficients, design.statistics.mean


def _soft(values: Array, threshold: Any) -> Array:
    return values - values.clip(-threshold, threshold)
