"""The predictor m of the regression: the index model, or a constant if that has learnt its rows by heart."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steinindex._common.aliases import Array
from steinindex._estimators.training import Training

ROWS_PER_LINE, ROWS_PER_LOGIT = 3, 10  # with fewer, the sandwich is too small, and a fitted logit too large
MOST_PARAMETERS = 1500
MOST_ENTRIES = 10**8  # of the embedded functions, which are held in memory
MOST_MIXED_ROWS = 5000  # a background is an eigenproblem of this size
STEP = 0.1  # standard deviations of an index, over which the link is as good as straight


@dataclass(frozen=True, eq=False)
class Predictor:
    training: Training

    @cached_property
    def room(self) -> int:
        """How many columns can be fitted at once without a penalty."""
        training, n_outputs = self.training, self.training.eta.shape[1]
        rows = training.n_informative / n_outputs
        has_logits = training.likelihood.is_of_classes or training.likelihood.name == "cox"
        by_rows = max(2 * np.sqrt(rows), rows / (ROWS_PER_LOGIT if has_logits else ROWS_PER_LINE))
        by_memory = MOST_ENTRIES / (2 * training.design.n_rows * n_outputs**2)
        return int(min(by_rows, rows / 2, MOST_PARAMETERS / n_outputs, by_memory))

    @cached_property
    def is_memorised(self) -> bool:
        """Whether the model has more weights than the regression can hold fixed, or a kernel."""
        training, n = self.training, self.training.design.n_rows
        if training.link.kernel is not None:
            return True
        n_weights = int(training.directions.any(axis=1).sum())
        if training.low_rank_moves or n_weights <= self.room or n > MOST_MIXED_ROWS:
            return False
        return training.has_trend or 2 * n_weights > n

    @cached_property
    def eta(self) -> Array:
        return self.training.constant_eta if self.is_memorised else self.training.eta

    @cached_property
    def directions(self) -> Array:
        return self.training.directions[:, : 0 if self.is_memorised else None]

    @property
    def indices(self) -> Array:
        return self.training.indices[:, : self.directions.shape[1]]

    @cached_property
    def slopes(self) -> Array:
        return self.slopes_at(self.indices)

    def slopes_at(self, indices: Array) -> Array:
        """Of η in each index: (n, outputs, k). They are chords, since between few values a link may swing at will."""
        link, slopes = self.training.link, np.zeros((*self.eta.shape, indices.shape[1]))
        for a, (low, high, step) in enumerate(self._spacings):
            below, above = indices.copy(), indices.copy()
            middles = indices[:, a].clip(low, high)
            below[:, a], above[:, a] = np.maximum(middles - step, low), np.minimum(middles + step, high)
            slopes[:, :, a] = (link.of_indices(above) - link.of_indices(below)) / (above - below + 1e-300)[:, [a]]
        return slopes

    @cached_property
    def _spacings(self) -> list[tuple[float, float, float]]:
        """For each index, its range and half a chord's length, which takes a typical row to another value."""
        found = []
        for index, spread in zip(self.indices[self.training.weights > 0].T, self.training.spreads, strict=False):
            ordered = np.sort(index)
            following = np.searchsorted(ordered, ordered + STEP * spread).clip(max=len(ordered) - 1)
            found.append((ordered[0], ordered[-1], max(STEP * spread, np.median(ordered[following] - ordered))))
        return found

    def is_small(self, moves: Array) -> bool:
        """Whether the link's tangent will do for these changes of the indices."""
        return bool((np.sqrt(np.mean(moves**2, axis=0)) < STEP * self.training.spreads[: moves.shape[1]]).all())

    def moved(self, column: int, moves: Array, numbers: Array | None) -> Array:
        """η when the indices gain `moves`, and the column's term is at these numbers, or else at its mean."""
        training, eta = self.training, self.eta
        if self.is_memorised:
            return eta
        if not self.is_small(moves):
            eta = training.link.of_indices(self.indices + moves) + training.term_eta
        elif moves.any():
            eta = eta + np.einsum("ioa,ia->io", self.slopes, moves)
        if column in training.terms:
            eta = eta - training.term_at(column, training.numbers[column])
            eta = eta if numbers is None else eta + self._extended_term(column, numbers)
        return eta

    def _extended_term(self, column: int, numbers: Array) -> Array:
        """Beyond its knots the term follows its chord, so that a straight one stays straight."""
        ends = self.training.terms[column].knots[[0, -1]]
        low, high = self.training.term_at(column, ends)
        beyond = (numbers - numbers.clip(*ends)) / (np.ptp(ends) or np.inf)
        return self.training.term_at(column, numbers.clip(*ends)) + np.outer(beyond, high - low)
