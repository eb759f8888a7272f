"""A numeric y as the user gave it: its support, and the likelihoods that this allows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean, winsorised
from steinindex._likelihoods.base import Likelihood
from steinindex._likelihoods.location import Gaussian
from steinindex._likelihoods.quasi import Amounts, Counts, Proportions, Quasi

SCALING_LOSSES = ("poisson", "negative_binomial", "tweedie")  # their means grow with an exposure
LOSSES = ("auto", "squared_error", "robust", *SCALING_LOSSES, "binomial")
POWERS = (2.0, 1.1, 1.3, 1.5, 1.7)  # of Tweedie's variance, the most usual first; a finer grid would change little
OVERDISPERSIONS = (0.03, 0.1, 0.3, 1.0, 3.0)  # likewise, for the negative binomial
NEAR = 20  # standard deviations of y from its mean, within which a bound may shape the noise
SKEWED = 0.5  # the skewness from which amounts show their directions better in logs


@dataclass(frozen=True, eq=False)
class Response:
    y: Array  # a row without weight holds a usual value, so that it cannot matter
    weights: Array
    exposure: Array | None
    loss: str  # one of LOSSES
    is_linear: bool = False  # whether the mean itself must be a straight line, unless `loss` names another scale

    @classmethod
    def of(cls, y: Array, weights: Array, exposure: Array | None, loss: str, is_linear: bool) -> "Response":
        """Refuses a y that `loss` does not allow."""
        response = cls(y, weights, exposure, loss, is_linear).reweighted(weights)
        y = response.y
        if loss in ("squared_error", "robust", "binomial") and exposure is not None:
            raise ValueError(f'exposure is for counts and amounts, as with loss="poisson"; got loss={loss!r}.')
        if (loss not in LOSSES[:3] or exposure is not None) and y.min() < 0:
            subject = "exposure" if loss == "auto" else f'loss="{loss}"'
            raise ValueError(f"{subject} needs counts or amounts, but y is negative in row {y.argmin()}.")
        if loss == "binomial" and y.max() > 1:
            raise ValueError(f'loss="binomial" needs proportions, but y is above 1 in row {y.argmax()}.')
        return response

    def on_rows(self, rows: Array) -> "Response":
        exposure = None if self.exposure is None else self.exposure[rows]
        return replace(self, y=self.y[rows], weights=self.weights[rows], exposure=exposure)

    def reweighted(self, weights: Array) -> "Response":
        return replace(self, y=np.where(weights > 0, self.y, self.y[weights.argmax()]), weights=weights)

    @property
    def sizes(self) -> Array:
        """The exposure, or 1 for each row."""
        return np.ones(len(self.y)) if self.exposure is None else self.exposure

    @cached_property
    def support(self) -> tuple[float, float]:
        """The bounds that y evidently has, and that predictions keep to."""
        low, high = float(self.y.min()), float(self.y.max())
        if self._is_binary:
            return low, high
        if low >= 0:
            return 0.0, 1.0 if high <= 1 and self._may_be_bounded else np.inf
        return -np.inf, 0.0 if high <= 0 else np.inf

    @cached_property
    def gaussian(self) -> Gaussian:
        bulk = winsorised(self.y, self.weights)
        centre = float(weighted_mean(bulk, self.weights))
        size = np.abs(bulk - centre).max()  # so that the squares neither overflow nor vanish
        scale = float(size * np.sqrt(weighted_mean(((bulk - centre) / size) ** 2, self.weights)))
        return Gaussian((self.y - centre) / scale, self.weights, shift=centre, scale=scale)

    @property
    def may_be_gaussian(self) -> bool:
        return not self.quasi or (self.loss == "auto" and self.exposure is None and not self._is_binary)

    @property
    def has_mass_at_a_bound(self) -> bool:
        return bool(self.weights @ np.isin(self.y, self.support) > self.weights.max())

    @cached_property
    def is_skewed(self) -> bool:
        """Away from the bound of its support."""
        if not self.quasi:
            return False
        skewness = weighted_mean(winsorised(self.gaussian.y, self.weights) ** 3, self.weights)
        return bool(np.sign(self.quasi[0].scale) * skewness > SKEWED)

    @cached_property
    def quasi(self) -> list[Quasi]:
        """The variance functions to choose from, the plainest first."""
        if self.loss in ("squared_error", "robust") or (self.loss == "auto" and self._is_straight):
            return []
        low, high = self.support
        if self._is_binary:
            return [self._proportions(low, high)]
        if low < 0 < high:
            return []
        is_whole, has_zeros = not (self.y % 1).any(), not self.y.all()
        options = [self.non_negative(Counts, shape) for shape in (0.0, *OVERDISPERSIONS)]
        amounts = [self.non_negative(Amounts, power) for power in POWERS if power < 2 or not has_zeros]
        options = options + amounts if is_whole or self.loss != "auto" else amounts
        options = options if self._is_near(0.0) else []
        options += [self._proportions(0.0, 1.0)] if high == 1 and (self._is_near(0.0) or self._is_near(1.0)) else []
        return [option for option in options if self.loss in ("auto", option.name)]

    def non_negative(self, kind: type[Counts | Amounts], shape: float, scale: float | None = None) -> Quasi:
        """A y that is never positive is mirrored. `scale` is the mean at η = 0."""
        exposure = self.sizes
        scale = float(self.weights @ self.y / (self.weights @ exposure)) if scale is None else scale
        unit = np.sign(scale) if kind is Counts else scale * weighted_mean(exposure, self.weights)
        return kind(self.y / unit, self.weights, exposure * (scale / unit), shape, inverse_link="exp", scale=scale)

    def as_fitted(self, name: str, shape: float, inverse_link: str, shift: float, scale: float) -> Likelihood:
        """The likelihood that a model chose, in the units of its link. Heavy tails stand as Gaussian."""
        if inverse_link == "identity":
            return Gaussian((self.y - shift) / scale, self.weights, shift=shift, scale=scale)
        if name == "binomial":
            likelihood: Quasi = self._proportions(shift, shift + scale)
        else:
            likelihood = self.non_negative(Amounts if name == "tweedie" else Counts, shape, scale)
        # A y outside the support can only be an outlier that the fit has set aside.
        least = 1e-9 if name == "tweedie" else 0.0
        return replace(
            likelihood, y=likelihood.y.clip(least, 1 if name == "binomial" else None), inverse_link=inverse_link
        )

    def pilot(self) -> Likelihood:
        """For the first index, when nothing is known of the noise. A function of y has the same directions as y."""
        if self.exposure is not None or (self._is_binary and self.quasi):
            return self.quasi[0]
        plain = self.gaussian
        bulk = winsorised(plain.y, self.weights)
        if self.is_skewed:
            logged = np.sign(self.quasi[0].scale) * self.quasi[0].linear_problem()[0][:, 0]
            bulk = winsorised(replace(self, y=logged).gaussian.y, self.weights)
        # A change that hardly moves y is not worth a second round of fitting.
        return replace(plain, y=bulk) if weighted_mean((bulk - plain.y) ** 2, self.weights) > 0.05 else plain

    def _is_near(self, bound: float) -> bool:
        """Far from its bound a variance function is flat, and says no more than a constant variance does."""
        is_open = self.loss == "auto" and self.exposure is None
        return not is_open or abs(self.gaussian.shift - bound) <= NEAR * self.gaussian.scale

    def _proportions(self, low: float, high: float) -> Proportions:
        shares, ones = (self.y - low) / (high - low), np.ones(len(self.y))
        return Proportions(shares, self.weights, ones, inverse_link="expit", shift=low, scale=high - low)

    @property
    def _is_straight(self) -> bool:
        return self.is_linear and self.exposure is None

    @property
    def _may_be_bounded(self) -> bool:
        return self.exposure is None and self.loss not in SCALING_LOSSES

    @cached_property
    def _is_binary(self) -> bool:
        return self._may_be_bounded and bool(((self.y == self.y.min()) | (self.y == self.y.max())).all())
