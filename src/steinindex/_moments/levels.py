"""Default levels of truncation and of significance. None depends on units."""

import numpy as np
from scipy import special

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean, weighted_quantiles
from steinindex._design import Design

FALSE_ALARMS = 0.1  # the chance that pure noise passes anywhere
LEAST_LEVEL = 3.0  # in root mean squares; hardly bites on normal data


def truncation_level(design: Design) -> float:
    """τ of Theorem 3.2, in root mean squares of what is truncated."""
    return max((design.total_weight / np.log(max(design.n_columns, 2))) ** 0.25, LEAST_LEVEL)


def chance_level(count: float, freedom: int = 1) -> float:
    """The length that the longest of `count` standard normal vectors, with `freedom` entries each, seldom reaches."""
    return float(np.sqrt(special.chdtri(freedom, FALSE_ALARMS / count)))


def root_mean_square(values: Array, weights: Array) -> float:
    return float(np.sqrt(weighted_mean(values**2, weights)))


class Truncation:
    """Turns y, or a residual of y, into the Ỹ of (3.5) and (4.4). Centring is free because E[S] = E[T] = 0.

    Without a `limit`, values are clipped at a multiple of the root mean square of the clipped values themselves.
    """

    def __init__(self, design: Design, y: Array, limit: float | None = None, center: bool = True) -> None:
        self._weights, self._limit, self._center = design.weights, limit, center
        # Any function of y has the same directions, so y can be clipped harder than the score at little cost.
        self._level = max(truncation_level(design) / 2, LEAST_LEVEL)
        # Ties at the middle do not set the scale, or the rare events of a y that is mostly zeros would be clipped away.
        self._untied = design.weights * (y != self._middle(y))

    def __call__(self, values: Array) -> Array:
        if self._limit is not None:
            return self._centred(values).clip(-self._limit, self._limit)
        middle, reach = self._bounds(values)
        return self._centred((values - middle).clip(-reach, reach))

    def robust_weights(self, residual: Array) -> Array:
        """Row weights under which least squares sees a residual as it would be after the default truncation."""
        middle, reach = self._bounds(residual)
        return self._weights / np.maximum(np.abs(residual - middle) / (reach or np.inf), 1)

    def _centred(self, values: Array) -> Array:
        return values - weighted_mean(values, self._weights) if self._center else values

    def _middle(self, values: Array) -> float:
        return weighted_quantiles(values, self._weights, [0.5])[0] if self._center else 0.0

    def _bounds(self, values: Array) -> tuple[float, float]:
        middle = self._middle(values)
        sizes, reach = np.abs(values - middle), np.inf
        for _ in range(30):
            previous, reach = reach, self._level * root_mean_square(np.minimum(sizes, reach), self._untied)
            if reach >= 0.99 * previous:
                break
        return middle, reach
