"""The likelihood of classes."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import linalg

from steinindex._common.aliases import Array
from steinindex._likelihoods.base import Likelihood


def class_contrasts(n_classes: int) -> Array:
    """Rows that turn η into logits and treat all classes alike. With two classes, η is the second's log odds."""
    return -linalg.helmert(n_classes) / np.sqrt(2)


@dataclass(frozen=True, eq=False)
class Multinomial(Likelihood):
    """Classes coded 0, 1, …, with one output fewer than there are classes."""

    n_classes: int
    inverse_link: str = field(default="softmax", kw_only=True)

    name = "log_loss"
    is_of_classes = True
    least_penalty = 4e-3

    @cached_property
    def n_informative(self) -> float:
        return float(np.clip(2 * (self.n - np.bincount(self.y, self.weights).max()), min(self.n, 2), self.n))

    def deviances(self, eta: Array) -> Array:
        return -2 * self._log_probabilities(eta)[self.y, np.arange(len(eta))]

    def residuals(self, eta: Array) -> Array:
        return self._contrasts.T[self.y] - np.exp(self._log_probabilities(eta)).T @ self._contrasts.T

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        return self._scaled_derivatives(eta, np.ones((len(eta), 1)))

    def weighted_derivatives(self, eta: Array) -> tuple[Array, Array]:
        return self._scaled_derivatives(eta, self.weights[:, None])

    def _scaled_derivatives(self, eta: Array, factors: Array) -> tuple[Array, Array]:
        """The curvature is the covariance of a class's contrasts. It is large, so it is written only twice."""
        probabilities, contrasts = np.exp(self._log_probabilities(eta)).T, self._contrasts.T
        mean, squares = probabilities @ contrasts, contrasts[:, :, None] * contrasts[:, None, :]
        curvature = (factors * probabilities) @ (squares + 1e-9 * np.eye(eta.shape[1])).reshape(len(squares), -1)
        curvature = curvature.reshape(len(eta), *squares.shape[1:])
        curvature -= np.einsum("ia,ib->iab", factors * mean, mean)
        return factors * (contrasts[self.y] - mean), curvature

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
