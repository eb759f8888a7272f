"""How a new y scatters about its prediction: plain arrays, from which prediction intervals follow."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from steinindex._common.aliases import Array
from steinindex._smooths.term import Term


@dataclass(frozen=True, eq=False)
class Variance:
    """The likelihood's variance function, up to a factor: m^power + quadratic · m², at m = |mean − origin| / unit."""

    power: float = 0.0
    quadratic: float = 0.0
    origin: float = 0.0
    unit: float = 1.0
    least: float = 0.0  # added, so that no prediction is certain

    def root(self, mean: Array) -> Array:
        size = np.abs(mean - self.origin) / self.unit if self.power else np.zeros(len(mean))
        return np.sqrt((size**self.power + self.quadratic * size**2).clip(0) + self.least)


@dataclass(frozen=True, eq=False)
class Spread:
    """y = mean + scale · e. The log of the scale is a sum of terms, and e has the quantiles of held-out residuals."""

    variance: Variance
    of_mean: Term | None  # what the mean adds to the log scale, beyond `variance`
    terms: dict[int, Term]  # likewise for input columns
    limits: Array  # the least and the greatest sum of those among the fitted rows
    means: Array  # at which the quantiles were taken, increasing
    logits: Array  # of the probabilities in one tail, increasing to 0
    quantiles: Array  # of e: (lower and upper, means, logits)
    is_whole: bool  # whether y is
    is_binary: bool  # whether its only values are the bounds of its support, so that the mean says all

    def scale(self, mean: Array, numbers: dict[int, Array]) -> Array:
        """`numbers` has the values of each column of `terms`."""
        total = np.zeros(len(mean)) if self.of_mean is None else self.of_mean.at(mean)
        total = total + sum(term.at(numbers[column]) for column, term in self.terms.items())
        return self.variance.root(mean) * np.exp(total.clip(*self.limits))

    def interval(
        self, mean: Array, numbers: dict[int, Array], level: float, remoteness: Array, of_gaps: Array
    ) -> Array:
        """Of shape (n, 2), with equal tails. Beyond the residuals that were seen, a tail falls off exponentially.

        The variance grows by the factor 1 + `remoteness` past the fitted range, and by `of_gaps` where a row has gaps.
        """
        logit, inner = special.logit((1 - level) / 2), len(self.logits) // 2
        slopes = (self.quantiles[..., 0] - self.quantiles[..., inner]) / (self.logits[inner] - self.logits[0])
        ends = np.array([[np.interp(logit, self.logits, own) for own in side] for side in self.quantiles])
        ends += slopes * max(self.logits[0] - logit, 0.0)
        scaled = np.column_stack([np.interp(mean, self.means, side) for side in ends])
        offsets = np.sort(self.scale(mean, numbers)[:, None] * scaled, axis=1)
        middle, half = offsets.mean(axis=1), np.diff(offsets, axis=1)[:, 0] / 2
        half = np.hypot(half * np.sqrt(1 + remoteness), special.ndtri((1 + level) / 2) * np.sqrt(of_gaps))
        interval = (mean + middle)[:, None] + np.outer(half, [-1, 1])
        return interval.round() + 0.0 if self.is_whole else interval
