"""What the fit asks of a likelihood."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import ClassVar, Protocol, Self

import numpy as np

from steinindex._common.aliases import Array


class Profile(Protocol):
    """What the rows share, at its best for one η: a baseline hazard or cutpoints. Arguments are changes of η."""

    @property
    def self_correction(self) -> Array | float:
        """A factor on each row's score residual, for its own part in what is shared."""

    def centred(self, changes: Array, /) -> Array: ...

    def curvature_times(self, changes: Array, /) -> Array: ...

    def score_residuals(self, changes: Array, /) -> Array: ...

    def own_pull(self, functions: Array, draws: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Likelihood(ABC):
    """The mean of the user's y is shift + scale · h(η), where h is the inverse link, so η is of order 1."""

    y: Array  # in the likelihood's own units
    weights: Array  # they sum to the number of independent rows that the data are worth
    _: KW_ONLY
    inverse_link: str = "identity"
    shift: float = 0.0
    scale: float = 1.0
    excess: float = 1.0  # the dispersion over the mean deviance, which understates it when y is skewed

    is_quadratic: ClassVar[bool] = False
    # A vague prior on the link's coefficients, for likelihoods whose optimum may lie at infinity.
    least_penalty: ClassVar[float] = 1e-9

    @property
    @abstractmethod
    def name(self) -> str:
        """As in an estimator's `loss_`."""

    @abstractmethod
    def deviances(self, eta: Array) -> Array:
        """Twice each row's negative log likelihood at unit dispersion, less its least value. Unweighted."""

    @abstractmethod
    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        """Of half the deviances: minus the gradient (n, outputs), and the curvature (n, outputs, outputs)."""

    @abstractmethod
    def constant(self) -> Array:
        """The best constant η, of shape (outputs,), or a good start for it."""

    def losses(self, eta: Array) -> Array:
        """By which held-out rows judge a prediction."""
        return self.deviances(eta)

    def profile(self, eta: Array) -> Profile | None:
        """If something that the rows share is fitted anew for each η, what gives the curvature between rows."""
        return None

    def expected_curvature(self, eta: Array) -> Array:
        """The variance of the residuals at unit dispersion, by which least squares should weight them."""
        return self.derivatives(eta)[1]

    def dispersion(self, deviance: float, df: float = 0.0) -> float:
        """The noise variance, in units of deviance, of a fit with `df` parameters."""
        return 1.0

    def moderation(self, variance: float) -> float:
        """A factor on η that allows, in predictions, for this much uncertainty in it."""
        return 1.0

    @cached_property
    def n(self) -> float:
        # Rounded, so that limits which depend on it do not depend on the order of the rows.
        return float(f"{self.weights.sum():.12g}")

    @property
    def is_of_classes(self) -> bool:
        """Whether y is a class, so that the dispersion is 1 and a fit can be certain of a row."""
        return False

    @property
    def n_informative(self) -> float:
        """The rows that parameters can use up. Of rare events there are only those, and as many others."""
        return self.n

    @cached_property
    def null_deviance(self) -> float:
        return self.deviance(np.tile(self.constant(), (len(self.y), 1)))

    def deviance(self, eta: Array) -> float:
        return float(self.weights @ self.deviances(eta))

    def residuals(self, eta: Array) -> Array:
        """The first of the `derivatives`."""
        return self.derivatives(eta)[0]

    def weighted_residuals(self, eta: Array) -> Array:
        return self.weights[:, None] * self.residuals(eta)

    def weighted_derivatives(self, eta: Array) -> tuple[Array, Array]:
        residuals, curvature = self.derivatives(eta)
        return self.weights[:, None] * residuals, self.weights[:, None, None] * curvature

    def diagonal_derivatives(self, eta: Array) -> tuple[Array, Array]:
        """Weighted, with the curvature of each output by itself: both of shape (n, outputs)."""
        residuals, curvature = self.weighted_derivatives(eta)
        return residuals, curvature.diagonal(axis1=1, axis2=2)

    def without_tuning(self, eta: Array, df: float, draws: Array) -> Array:
        """Left-out η, less each row's own pull on `df` further parameters that were fitted with it."""
        residuals, curvature = self.weighted_derivatives(eta)
        return eta - min(df, self.n_informative / 2) / np.einsum("iaa->", curvature) * residuals / draws[:, None]

    def cost(self, deviance: float) -> float:
        """Twice the negative log likelihood at the best dispersion, up to a constant."""
        dispersion = self.dispersion(deviance)
        return float(self.n / self.excess * np.log(dispersion) + deviance / dispersion)

    def cost_at(self, eta: Array) -> float:
        return self.cost(self.deviance(eta))

    def reweighted(self, weights: Array) -> Self:
        return replace(self, weights=weights)

    @property
    def outcomes(self) -> Array:
        """Everything that was observed of each row's y, in columns."""
        return self.y.reshape(len(self.y), -1)

    def on_rows(self, rows: Array) -> Self:
        return replace(self, y=self.y[rows], weights=self.weights[rows])

    def linear_problem(self) -> tuple[Array, Array]:
        """Responses (n, outputs) and row weights for a least-squares fit that stands in for this likelihood."""
        return self.y[:, None], self.weights

    def _mean_deviance(self, deviance: float, df: float) -> float:
        # The floor keeps rounding error from passing for signal when there is no noise.
        return max(self.excess * deviance / self.n / max(1 - df / self.n_informative, 0.1), 1e-11)
