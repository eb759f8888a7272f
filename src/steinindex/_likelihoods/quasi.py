"""Likelihoods whose variance follows the mean. Only the two are assumed, so each is consistent for the mean."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import special

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean, weighted_quantiles
from steinindex._likelihoods.base import Likelihood
from steinindex._likelihoods.inverse_links import INVERSE_LINKS

LEAST_MEAN = 0.05  # of the average. Lower predictions are all alike to a user, but one may cost any deviance.


@dataclass(frozen=True, eq=False)
class Quasi(Likelihood):
    """y has mean μ = size · h(η), and variance dispersion · V(μ)."""

    size: Array
    shape: float = 0.0  # the parameter of V, if it has one

    least_penalty = 4e-3
    bounds: ClassVar[tuple[float, ...]] = (0.0,)

    @abstractmethod
    def variance(self, mean: Array) -> Array:
        """V(μ)."""

    @abstractmethod
    def _deviances(self, mean: Array) -> Array:
        """2 ∫ (y − t) / V(t) dt, from μ to y."""

    @property
    def _least_dispersion(self) -> float:
        return 0.0

    @cached_property
    def n_informative(self) -> float:
        at_a_bound = max(self.weights @ (self.y == bound) for bound in self.bounds)
        return float(np.clip(2 * (self.n - at_a_bound), min(self.n, 2), self.n))

    def mean(self, eta: Array) -> Array:
        return self.size * INVERSE_LINKS[self.inverse_link].mean(eta[:, 0])

    def deviances(self, eta: Array) -> Array:
        return self._deviances(self.mean(eta))

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        mean, slope = self.mean(eta), self.size * INVERSE_LINKS[self.inverse_link].slope(eta[:, 0])
        gain = slope / self.variance(mean)
        return ((self.y - mean) * gain)[:, None], (slope * gain)[:, None, None]

    def constant(self) -> Array:
        # The nudge keeps η finite in a fold whose every y is at a bound.
        level = (self.weights @ self.y + 5e-7) / (self.weights @ self.size + 1e-6)
        return INVERSE_LINKS[self.inverse_link].inverse(np.array([level]))

    def dispersion(self, deviance: float, df: float = 0.0) -> float:
        return max(self._mean_deviance(deviance, df), self._least_dispersion)

    def calibrated(self, eta: Array) -> Self:
        """With Pearson's estimate of the dispersion at this fit, if that is the larger.

        Fletcher's correction keeps an event in a row of tiny mean from ruling it.
        """
        mean, step = self.mean(eta), 1e-6
        variance = self.variance(mean)
        skew = (self.y - mean) * (1 - self.variance(mean * (1 - step)) / variance) / (step * mean)
        pearson = self.weights @ ((self.y - mean) ** 2 / variance) / max(1 + weighted_mean(skew, self.weights), 1)
        return replace(self, excess=max(float(pearson / max(self.deviance(eta), 1e-9)), 1.0))

    def losses(self, eta: Array) -> Array:
        return self._deviances(np.maximum(self.mean(eta), LEAST_MEAN * self.mean(self.constant()[None])))

    @property
    def outcomes(self) -> Array:
        return np.column_stack([self.y, self.size])

    def on_rows(self, rows: Array) -> Self:
        return replace(super().on_rows(rows), size=self.size[rows])

    def linear_problem(self) -> tuple[Array, Array]:
        """A log that allows zeros, where all sizes are equal: in y itself, a few large rows would decide."""
        rates, is_skewed = self.y / self.size, self.inverse_link != "expit" and not np.ptp(self.size)
        if is_skewed and (positive := self.weights * (rates > 0)).any():
            rates = np.log(rates + weighted_quantiles(rates, positive, [0.25]))
        return rates[:, None], self.weights * self.size


@dataclass(frozen=True, eq=False)
class Counts(Quasi):
    """V(μ) = μ + shape · μ²: Poisson at shape 0, and otherwise negative binomial."""

    @property
    def name(self) -> str:
        return "negative_binomial" if self.shape else "poisson"

    def variance(self, mean: Array) -> Array:
        return mean * (1 + self.shape * mean)

    def _deviances(self, mean: Array) -> Array:
        if not self.shape:
            return 2 * special.kl_div(self.y, mean)
        y, trials = self.y, 1 / self.shape
        return 2 * (special.rel_entr(y, mean) - special.rel_entr(y + trials, mean + trials))

    @cached_property
    def _least_dispersion(self) -> float:
        """That of Poisson counts in steps of the least y. With a shape, the steps are not the only noise."""
        return 0.0 if self.shape else float(self.y[(self.y > 0) & (self.weights > 0)].min(initial=1.0))


@dataclass(frozen=True, eq=False)
class Amounts(Quasi):
    """V(μ) = μ^shape, Tweedie's. The shape is above 1; it is below 2 if there are zeros, and 2 is the gamma."""

    name = "tweedie"

    def variance(self, mean: Array) -> Array:
        return mean**self.shape

    def _deviances(self, mean: Array) -> Array:
        y, p = self.y, self.shape
        if p == 2:
            return 2 * (y / mean - 1 - np.log(y / mean))
        return 2 * (self._y_power / (1 - p) / (2 - p) - mean ** (1 - p) * (y / (1 - p) - mean / (2 - p)))

    @cached_property
    def _y_power(self) -> Array:
        return self.y ** (2 - self.shape)


@dataclass(frozen=True, eq=False)
class Proportions(Quasi):
    """V(μ) = μ (1 − μ), for y from 0 to 1."""

    name = "binomial"
    bounds = 0.0, 1.0

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def _deviances(self, mean: Array) -> Array:
        return 2 * (special.rel_entr(self.y, mean) + special.rel_entr(1 - self.y, 1 - mean))

    def dispersion(self, deviance: float, df: float = 0.0) -> float:
        return 1.0 if self.is_of_classes else super().dispersion(deviance, df)

    @cached_property
    def is_of_classes(self) -> bool:
        return not (self.y * (1 - self.y)).any()
