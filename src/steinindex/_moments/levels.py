"""Default levels of truncation and of significance. None depends on units."""

import numpy as np
from scipy import special

from steinindex._design import Design
from steinindex._linalg import weighted_mean, weighted_quantiles
from steinindex._typing import Array

FALSE_ALARMS = 0.1  # the chance that pure noise passes anywhere


def truncation_level(design: Design) -> float:
    """τ of Theorem 3.2, in root mean squares of what is truncated; never so low that it bites on normal data."""
    return max((design.total_weight / np.log(max(design.n_columns, 2))) ** 0.25, 3.0)


def chance_level(count: float, freedom: int = 1) -> float:
    """The length that the longest of `count` standard normal vectors, with `freedom` entries each, seldom reaches."""
    return float(np.sqrt(special.chdtri(freedom, FALSE_ALARMS / count)))


def root_mean_square(values: Array, weights: Array) -> float:
    return float(np.sqrt(weighted_mean(values**2, weights)))


def response_bounds(y: Array, design: Design, center: bool = True) -> tuple[float, float]:
    """Where to clip y: `truncation_level` times the root mean square of the clipped y itself, about its median."""
    middle = weighted_quantiles(y, design.weights, [0.5])[0] if center else 0.0
    # Ties at the middle are left out, or a y that is mostly zeros would be clipped to nothing.
    sizes, limit = np.abs(y - middle), np.inf
    weights = design.weights * (sizes > 0)
    for _ in range(8 * bool(weights.any())):
        limit = truncation_level(design) * root_mean_square(np.minimum(sizes, limit), weights)
    return middle - limit, middle + limit


def truncated_response(y: Array, design: Design, truncation: float | None, center: bool) -> Array:
    """Ỹ of (3.5) and (4.4), at the default level if `truncation` is None. Centring is free because E[S] = E[T] = 0."""
    if truncation is not None:
        return (y - center * weighted_mean(y, design.weights)).clip(-truncation, truncation)
    clipped = y.clip(*response_bounds(y, design, center))
    return clipped - center * weighted_mean(clipped, design.weights)
