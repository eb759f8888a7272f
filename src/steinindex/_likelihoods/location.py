"""Likelihoods whose noise is the same wherever the mean is."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean, weighted_quantiles, winsorised
from steinindex._likelihoods.base import Likelihood


@dataclass(frozen=True, eq=False)
class Gaussian(Likelihood):
    """For a y of about unit variance."""

    name = "squared_error"
    is_quadratic = True

    def deviances(self, eta: Array) -> Array:
        return (self.y - eta[:, 0]) ** 2

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        return self.y[:, None] - eta, np.ones((len(eta), 1, 1))

    def constant(self) -> Array:
        return weighted_mean(self.y[:, None], self.weights)

    def dispersion(self, deviance: float, df: float = 0.0) -> float:
        return self._mean_deviance(deviance, df)


class Capped(Gaussian):
    """For a y with a far tail that X does not explain. What lies past a cap is shared out evenly, so the mean stays."""

    @classmethod
    def of(cls, plain: Likelihood) -> Self:
        bulk = winsorised(plain.y, plain.weights)
        y = bulk + weighted_mean(plain.y - bulk, plain.weights)
        return cls(y, plain.weights, shift=plain.shift, scale=plain.scale)


@dataclass(frozen=True, eq=False)
class HeavyTailed(Likelihood):
    """Noise that is a mixture of centred normals. It fits Gaussian, Student's t and contaminated noise alike."""

    scales: Array
    shares: Array
    # Fisher information over the mean reweighting: it makes the reweighted curvature right on average.
    sharpness: float = 1.0

    name = "robust"

    @classmethod
    def fitted(cls, like: Likelihood, residuals: Array) -> Self:
        """For the y and weights of `like`. Maximum likelihood by EM on a fixed ladder of scales."""
        sizes, weights = np.abs(residuals), like.weights
        median, upper = weighted_quantiles(sizes, weights, [0.5, 0.8])
        # The upper quantile keeps a mass of tied values from shrinking the ladder to nothing.
        typical = max(median / 0.674, upper / 4, 1e-5)
        reach = max(sizes[weights > 0].max() / typical, 10.0)
        scales = typical * np.unique(np.r_[0.4, 0.6, 0.9, 1.3, 2, 3, 6, np.geomspace(10, reach, 5)])
        shares = np.r_[0.05, 0.1, 0.5, 0.2, np.full(len(scales) - 4, 0.15 / (len(scales) - 4))]
        densities = np.exp(-0.5 * (residuals[:, None] / scales) ** 2) / scales + 1e-300
        for _ in range(25):
            shares = shares * (weights / (densities @ shares) @ densities) / weights.sum() + 1e-12
        own = cls(like.y, weights, scales, shares, shift=like.shift, scale=like.scale)
        sharpness = own.information(residuals) / weighted_mean(own._precisions(residuals), weights)
        return replace(own, sharpness=float(np.clip(sharpness, 0.55, 1)))

    def information(self, residuals: Array) -> float:
        """Fisher information about the location, per row."""
        return float(weighted_mean((self._precisions(residuals) * residuals) ** 2, self.weights))

    def log_densities(self, residuals: Array) -> Array:
        """Without the normal's factor √(2π)."""
        relative, widest = self._densities(residuals)
        return np.log(relative.sum(axis=0)) + widest

    def deviances(self, eta: Array) -> Array:
        return 2 * (np.log(self.shares @ (1 / self.scales)) - self.log_densities(self.y - eta[:, 0]))

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        residuals = self.y - eta[:, 0]
        precisions = self._precisions(residuals)
        return (precisions * residuals)[:, None], self.sharpness * precisions[:, None, None]

    def constant(self) -> Array:
        return weighted_quantiles(self.y, self.weights, [0.5])

    def linear_problem(self) -> tuple[Array, Array]:
        return winsorised(self.y, self.weights)[:, None], self.weights

    def _densities(self, residuals: Array) -> tuple[Array, Array]:
        """Each component's density over the widest one's kernel, which cannot underflow, and that kernel's log."""
        exponents = np.outer(-0.5 / self.scales**2, residuals**2)
        return (self.shares / self.scales)[:, None] * np.exp((exponents - exponents[-1]).clip(-60)), exponents[-1]

    def _precisions(self, residuals: Array) -> Array:
        relative, _ = self._densities(residuals)
        return self.scales**-2 @ relative / relative.sum(axis=0)
