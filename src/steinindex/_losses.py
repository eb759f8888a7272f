"""Losses. Each holds the response and the row weights, and scores a link's values η, of shape (n, outputs)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import linalg, special

from steinindex._linalg import weighted_mean, weighted_quantiles
from steinindex._typing import Array

LARGEST_LOG_RATE = 300.0  # its exponential can still be squared


@dataclass(frozen=True, eq=False)
class Loss(ABC):
    y: Array
    weights: Array

    name: ClassVar[str]
    inverse_link: ClassVar[str] = "identity"  # what turns η into a mean
    is_quadratic: ClassVar[bool] = False
    # A vague prior on the link's coefficients, for losses whose optimum may lie at infinity.
    least_penalty: ClassVar[float] = 1e-9

    @abstractmethod
    def deviances(self, eta: Array) -> Array:
        """Twice each row's negative log likelihood at unit dispersion, unweighted."""

    @abstractmethod
    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        """Of half the deviances: minus the gradient (n, outputs), and the curvature (n, outputs, outputs)."""

    @abstractmethod
    def constant(self) -> Array:
        """The best constant η, of shape (outputs,), or a good start for it."""

    def dispersion(self, deviance: float, df: float = 0.0) -> float:
        """The noise variance, in units of deviance, of a fit with `df` parameters."""
        return 1.0

    def moderation(self, variance: float) -> float:
        """A factor on η that allows, in predictions, for this much uncertainty in it."""
        return 1.0

    @cached_property
    def n(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def n_distinct(self) -> int:
        return int(np.count_nonzero(self.weights))

    @cached_property
    def null_deviance(self) -> float:
        return self.deviance(np.tile(self.constant(), (len(self.y), 1)))

    def deviance(self, eta: Array) -> float:
        return float(self.weights @ self.deviances(eta))

    def weighted_derivatives(self, eta: Array) -> tuple[Array, Array]:
        residuals, curvature = self.derivatives(eta)
        return self.weights[:, None] * residuals, self.weights[:, None, None] * curvature

    def cost(self, deviance: float) -> float:
        """Twice the negative log likelihood at the best dispersion, up to a constant."""
        dispersion = self.dispersion(deviance)
        return float(self.n * np.log(dispersion) + deviance / dispersion)

    def cost_at(self, eta: Array) -> float:
        return self.cost(self.deviance(eta))

    def reweighted(self, weights: Array) -> Self:
        return replace(self, weights=weights)

    def on_rows(self, rows: Array) -> Self:
        return replace(self, y=self.y[rows], weights=self.weights[rows])

    def linear_problem(self) -> tuple[Array, Array]:
        """Responses (n, outputs) and row weights for a least-squares fit that stands in for this loss."""
        return self.y[:, None], self.weights

    def _mean_deviance(self, deviance: float, df: float) -> float:
        return deviance / max(self.n - df, 0.1 * self.n)


@dataclass(frozen=True, eq=False)
class SquaredError(Loss):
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
        # The floor keeps rounding error from passing for signal when there is no noise.
        return max(self._mean_deviance(deviance, df), 1e-11)


@dataclass(frozen=True, eq=False)
class ScaleMixture(Loss):
    """Noise that is a mixture of centred normals. It fits Gaussian, Student's t and contaminated noise alike."""

    scales: Array
    shares: Array
    # Fisher information over the mean reweighting: it makes the reweighted curvature right on average.
    sharpness: float = 1.0

    name = "robust"

    @classmethod
    def fitted(cls, y: Array, weights: Array, residuals: Array) -> Self:
        """Maximum likelihood by EM on a fixed ladder of scales."""
        sizes = np.abs(residuals)
        median, upper = weighted_quantiles(sizes, weights, [0.5, 0.8])
        # The upper quantile keeps a mass of tied values from shrinking the ladder to nothing.
        typical = max(median / 0.674, upper / 4, 1e-5)
        reach = max(sizes[weights > 0].max() / typical, 10.0)
        scales = typical * np.unique(np.r_[0.4, 0.6, 0.9, 1.3, 2, 3, 6, np.geomspace(10, reach, 5)])
        shares = np.r_[0.05, 0.1, 0.5, 0.2, np.full(len(scales) - 4, 0.15 / (len(scales) - 4))]
        likelihoods = np.exp(-0.5 * (residuals[:, None] / scales) ** 2) / scales + 1e-300
        for _ in range(25):
            shares = shares * (weights / (likelihoods @ shares) @ likelihoods) / weights.sum() + 1e-12
        loss = cls(y, weights, scales, shares)
        precisions = loss._precisions(residuals)
        return replace(
            loss, sharpness=float(np.clip(loss.information(residuals) / weighted_mean(precisions, weights), 0.55, 1))
        )

    def information(self, residuals: Array) -> float:
        """Fisher information about the location, per row."""
        return float(weighted_mean((self._precisions(residuals) * residuals) ** 2, self.weights))

    def deviances(self, eta: Array) -> Array:
        relative, widest = self._likelihoods(self.y - eta[:, 0])
        return -2 * (np.log(relative.sum(axis=0)) + widest)

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        residuals = self.y - eta[:, 0]
        precisions = self._precisions(residuals)
        return (precisions * residuals)[:, None], self.sharpness * precisions[:, None, None]

    def constant(self) -> Array:
        return weighted_quantiles(self.y, self.weights, [0.5])

    def _likelihoods(self, residuals: Array) -> tuple[Array, Array]:
        """Each component's likelihood over the widest one's kernel, which cannot underflow, and that kernel's log."""
        exponents = np.outer(-0.5 / self.scales**2, residuals**2)
        return (self.shares / self.scales)[:, None] * np.exp((exponents - exponents[-1]).clip(-60)), exponents[-1]

    def _precisions(self, residuals: Array) -> Array:
        relative, _ = self._likelihoods(residuals)
        return self.scales**-2 @ relative / relative.sum(axis=0)


@dataclass(frozen=True, eq=False)
class Poisson(Loss):
    """Counts with mean exposure · exp(η), and a variance that may exceed it by a constant factor."""

    exposure: Array

    name = "poisson"
    inverse_link = "exp"
    least_penalty = 1e-2

    def deviances(self, eta: Array) -> Array:
        return 2 * special.kl_div(self.y, self._mean(eta))

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        mean = self._mean(eta)
        return (self.y - mean)[:, None], mean[:, None, None]

    def constant(self) -> Array:
        return np.log([max(self.weights @ self.y, 1e-3 * self._unit) / (self.weights @ self.exposure)])

    def dispersion(self, deviance: float, df: float = 0.0) -> float:
        return max(self._mean_deviance(deviance, df), self._unit)

    def on_rows(self, rows: Array) -> Self:
        return replace(super().on_rows(rows), exposure=self.exposure[rows])

    def linear_problem(self) -> tuple[Array, Array]:
        return (self.y / self.exposure)[:, None], self.weights * self.exposure

    @cached_property
    def _unit(self) -> float:
        return float(self.y[(self.y > 0) & (self.weights > 0)].min(initial=1.0))

    def _mean(self, eta: Array) -> Array:
        return self.exposure * np.exp(eta[:, 0].clip(-LARGEST_LOG_RATE, LARGEST_LOG_RATE))


@dataclass(frozen=True, eq=False)
class RectifiedPoisson(Poisson):
    """Counts with mean exposure · log(1 + exp(η)). Effects multiply at low rates, and add at high ones."""

    inverse_link = "softplus"

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        mean, slope = self._mean(eta), self.exposure * special.expit(eta[:, 0].clip(-LARGEST_LOG_RATE))
        return ((self.y - mean) * (slope / mean))[:, None], (slope * (slope / mean))[:, None, None]

    def constant(self) -> Array:
        rate = np.exp(super().constant())
        return rate + np.log(-np.expm1(-rate))

    def _mean(self, eta: Array) -> Array:
        return self.exposure * np.logaddexp(0, eta[:, 0].clip(-LARGEST_LOG_RATE))


def class_contrasts(n_classes: int) -> Array:
    """Rows that turn η into logits and treat all classes alike. With two classes, η is the second's log odds."""
    return -linalg.helmert(n_classes) / np.sqrt(2)


@dataclass(frozen=True, eq=False)
class Multinomial(Loss):
    """Classes coded 0, 1, …, with one output fewer than there are classes."""

    n_classes: int

    name = "log_loss"
    inverse_link = "softmax"
    least_penalty = 4e-3

    def deviances(self, eta: Array) -> Array:
        return -2 * self._log_probabilities(eta)[self.y, np.arange(len(eta))]

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        probabilities, contrasts = np.exp(self._log_probabilities(eta)).T, self._contrasts
        mean = probabilities @ contrasts.T
        second = np.tensordot(probabilities, contrasts.T[:, :, None] * contrasts.T[:, None, :], 1)
        curvature = second - mean[:, :, None] * mean[:, None, :] + 1e-9 * np.eye(len(contrasts))
        return contrasts.T[self.y] - mean, curvature

    def constant(self) -> Array:
        return 2 * self._contrasts @ np.log(np.bincount(self.y, self.weights, self.n_classes) + 1e-3)

    def moderation(self, variance: float) -> float:
        # Averaging a logistic curve over normal error flattens it by about this much. It matters near separation.
        return float(1 / np.sqrt(1 + np.pi * variance / 8))

    def linear_problem(self) -> tuple[Array, Array]:
        return self._contrasts.T[self.y], self.weights

    @cached_property
    def _contrasts(self) -> Array:
        return class_contrasts(self.n_classes)

    def _log_probabilities(self, eta: Array) -> Array:
        logits = self._contrasts.T @ eta.T
        logits -= logits.max(axis=0)
        return logits - np.log(np.exp(logits).sum(axis=0))
