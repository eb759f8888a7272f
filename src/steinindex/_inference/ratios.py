"""From normal estimates of unscaled coefficients to intervals for the entries of a direction of unit length."""

from dataclasses import dataclass, replace

import numpy as np

from steinindex._common.aliases import Array


@dataclass(frozen=True, eq=False)
class Ratios:
    """An entry of a unit direction is c / √(c² + r²), where r is the length of the rest. All are of one shape."""

    coefficient: Array
    variance: Array
    rest: Array
    rest_variance: Array
    covariance: Array
    excess: Array  # what noise is expected to have added to the square of `rest`

    def widened(self, factors: Array) -> "Ratios":
        """With each coefficient's standard error multiplied by its factor."""
        return replace(self, variance=self.variance * factors**2)

    @property
    def estimate(self) -> Array:
        return self.coefficient / np.hypot(self.coefficient, self.rest)

    @property
    def std_error(self) -> Array:
        """By the delta method."""
        length = np.hypot(self.coefficient, self.rest)
        sine, cosine = self.coefficient / length, self.rest / length
        spread = cosine**2 * self.variance - 2 * sine * cosine * self.covariance + sine**2 * self.rest_variance
        return cosine * np.sqrt(spread.clip(0)) / length

    def interval(self, quantile: Array) -> tuple[Array, Array]:
        """Fieller's: the angles φ at which c cos φ − r sin φ is within `quantile` standard errors of zero.

        It stays inside [−1, 1], survives a poorly known length, and excludes 0 just when the test of c rejects.
        """
        ends = self._ends(np.sqrt((self.rest**2 - self.excess).clip(0)), quantile)
        # Where noise makes up much of the length, the correction is a guess, so the interval must hold without it too.
        others = np.where(self.excess > self.rest**2 / 4, self._ends(self.rest, quantile), self.estimate)
        return np.minimum(ends[0], others[0]), np.maximum(ends[1], others[1])

    def _ends(self, rest: Array, quantile: Array) -> Array:
        sd, rest_sd = np.sqrt(self.variance), np.sqrt(self.rest_variance)
        c, r = self.coefficient / sd, rest / rest_sd
        correlation, square = self.covariance / (sd * rest_sd), quantile**2
        # The condition is a sinusoid in 2φ. Without a root, every angle meets it.
        discriminant = square * (c**2 + r**2 - 2 * correlation * c * r - square * (1 - correlation**2))
        reach = np.arctan2(np.sqrt(discriminant.clip(0)), (c**2 + r**2) / 2 - square) / 2
        reach[discriminant <= 0] = 2 * np.pi
        middle = np.arctan2(c * r - square * correlation, (r**2 - c**2) / 2) / 2
        middle += np.pi * np.round((np.arctan2(c, r) - middle) / np.pi)
        angles = np.clip([middle - reach, middle + reach], -np.pi / 2, np.pi / 2)
        ends = sd * np.sin(angles) / np.hypot(sd * np.sin(angles), rest_sd * np.cos(angles))
        return np.where(np.abs(angles) < np.pi / 2, ends, np.sign(angles))


class Shares(Ratios):
    """An entry's share of a direction without negative entries is c / (c + r), where r is the sum of the rest."""

    @property
    def estimate(self) -> Array:
        return self.coefficient / (self.coefficient + self.rest)

    @property
    def std_error(self) -> Array:
        share = self.estimate
        spread = (1 - share) ** 2 * self.variance - 2 * share * (1 - share) * self.covariance
        return np.sqrt((spread + share**2 * self.rest_variance).clip(0)) / np.abs(self.coefficient + self.rest)

    def interval(self, quantile: Array) -> tuple[Array, Array]:
        """Fieller's, as for the entry of a unit direction, whose angle is the same."""
        sines = self._ends(self.rest, quantile).clip(0, 1)
        lower, upper = sines / (sines + np.sqrt(1 - sines**2))
        return lower, upper


def length_of_rest(members: Array, loadings: Array, covariance: Array) -> Array:
    """For each column, the length of the other members, its variance, covariance with the column's own, and excess.

    The members are one direction's nonzero coefficients, in the units of X. `loadings` give them from parameters
    of this `covariance`.
    """
    spread = loadings @ covariance
    variances = np.einsum("jp,jp->j", spread, loadings)
    # A last row leaves nothing out, for the columns that are no members.
    gradients = _sums_of_others(members[:, None] * loadings)
    lengths = np.sqrt(_sums_of_others(members**2)) + 1e-300
    gradients /= lengths[:, None]
    along = np.einsum("jp,jp->j", gradients @ covariance, gradients)
    covariances = np.append(np.einsum("jp,jp->j", spread, gradients[:-1]), 0)
    return np.array([lengths, along + (1e-12 * lengths) ** 2, covariances, _sums_of_others(variances) - along])


def sum_of_rest(members: Array, loadings: Array, covariance: Array) -> Array:
    """Like `length_of_rest`, for the sum, which noise does not inflate."""
    sums, gradients = _sums_of_others(members), _sums_of_others(loadings)
    spread = gradients @ covariance
    variances = np.einsum("jp,jp->j", spread, gradients) + (1e-12 * sums) ** 2
    return np.array([sums, variances, np.append(np.einsum("jp,jp->j", spread[:-1], loadings), 0), 0 * sums])


def _sums_of_others(values: Array) -> Array:
    """Without each row in turn, and last with all. Subtracting a row from the total could cancel every digit."""
    zero = np.zeros((1, *values.shape[1:]))
    before, after = np.concatenate([zero, values]).cumsum(axis=0), values[:0:-1].cumsum(axis=0)[::-1]
    return before + np.concatenate([after, zero, zero])[: len(before)]
