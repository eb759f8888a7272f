"""Normal estimates of unscaled coefficients, and the intervals that follow for directions of unit length."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from steinindex._common.aliases import Array

NEGLIGIBLE = 1e-12  # a p-value


@dataclass(frozen=True, eq=False)
class Ratios:
    """An entry of a unit direction is c / √(c² + r²), where r is the length of the rest. All are of shape (d, k)."""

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

    def interval(self, quantile: float) -> tuple[Array, Array]:
        """Fieller's: the angles φ at which c cos φ − r sin φ is within `quantile` standard errors of zero.

        It stays inside [−1, 1], survives a poorly known length, and excludes 0 just when the test of c rejects.
        """
        ends = self._ends(np.sqrt((self.rest**2 - self.excess).clip(0)), quantile)
        # Where noise makes up much of the length, the correction is a guess, so the interval must hold without it too.
        others = np.where(self.excess > self.rest**2 / 4, self._ends(self.rest, quantile), self.estimate)
        return np.minimum(ends[0], others[0]), np.maximum(ends[1], others[1])

    def _ends(self, rest: Array, quantile: float) -> Array:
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

    def interval(self, quantile: float) -> tuple[Array, Array]:
        """Fieller's, as for the entry of a unit direction, whose angle is the same."""
        sines = self._ends(self.rest, quantile).clip(0, 1)
        lower, upper = sines / (sines + np.sqrt(1 - sines**2))
        return lower, upper


@dataclass(frozen=True, eq=False)
class Estimates:
    """What a method found. NaN marks what it cannot give, and `notes` say why."""

    ratios: Ratios | None  # None if there are only tests of whole columns
    wald: Array  # per column, for all its coefficients being zero
    n_tested: int  # coefficients in that test
    df: float
    notes: Array  # (d, k) or (d, 1), of str
    is_complete: bool = False  # whether every other column was held fixed in each test

    @property
    def p_values(self) -> Array:
        """Of `wald`."""
        return stats.f.sf(self.wald / self.n_tested, self.n_tested, self.df)

    def no_surer_than(self, p_values: Array) -> "Estimates":
        """With a column's standard errors widened, if need be, until its test has this p-value."""
        # Beyond this a difference between two tests is only that of their approximations.
        is_doubted = (p_values > self.p_values) & (p_values > NEGLIGIBLE)
        most = self.n_tested * stats.f.isf(p_values.clip(NEGLIGIBLE, 1 - 1e-9), self.n_tested, self.df)
        wald = np.where(is_doubted, most, self.wald)
        ratios = self.ratios and self.ratios.widened(np.where(is_doubted, np.sqrt(self.wald / most), 1.0)[:, None])
        return replace(self, ratios=ratios, wald=wald)

    @classmethod
    def none(cls, n_columns: int, note: str) -> "Estimates":
        return cls(None, np.full(n_columns, np.nan), 1, 1.0, np.full((n_columns, 1), note, object))


def wald_statistics(values: Array, covariances: Array) -> Array:
    """For shapes (d, k) and (d, k, k)."""
    spreads = np.sqrt(covariances.diagonal(axis1=1, axis2=2)) + 1e-150
    correlations = covariances / spreads[:, :, None] / spreads[:, None, :] + 1e-10 * np.eye(values.shape[1])
    scaled = values / spreads
    return np.einsum("ja,ja->j", scaled, np.linalg.solve(correlations, scaled[:, :, None])[:, :, 0])
