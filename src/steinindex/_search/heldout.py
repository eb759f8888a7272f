"""Folds, and the weighing of held-out predictions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steinindex._linalg import weighted_mean
from steinindex._losses import Loss
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class Folds:
    """Held-out values are stacked fold after fold, so test sets may overlap or leave rows out."""

    training: Array  # mask, (n, folds)
    tests: list[Array]  # row numbers
    dependent: bool = False  # whether rows may be alike, within groups or in time
    groups: Array | None = None

    @classmethod
    def from_labels(cls, labels: Array, groups: Array | None = None) -> "Folds":
        held = labels[:, None] == np.unique(labels[labels >= 0])
        return cls(~held, [np.flatnonzero(own) for own in held.T], groups is not None, groups)

    @cached_property
    def numbers(self) -> Array:
        """The fold of each stacked row."""
        return np.repeat(np.arange(len(self.tests)), [len(test) for test in self.tests])

    @cached_property
    def rows(self) -> Array:
        return np.concatenate(self.tests)

    def with_whole(self, weights: Array) -> Array:
        """Row weights for each training set, and last for all the rows: (n, folds + 1)."""
        return np.column_stack([weights[:, None] * self.training, weights])

    def stack(self, predictions: Array) -> Array:
        """Each fold's predictions for its own test rows, from an array of shape (n, folds or more, …)."""
        return np.concatenate([predictions[test, fold] for fold, test in enumerate(self.tests)])

    def weights(self, weights: Array) -> Array:
        """For the stacked rows. A row that is held out twice still counts once."""
        return weights[self.rows] / np.bincount(self.rows)[self.rows]

    def design_effect(self, values: Array, weights: Array) -> float:
        """How many times more a weighted sum of stacked values varies than it would if the rows were independent.

        Groups are taken to be independent of each other; without groups, whole test sets are.
        """
        if not self.dependent:
            return 1.0
        clusters = self.numbers if self.groups is None else self.groups[self.rows]
        centred, count = values - weighted_mean(values, weights), len(np.unique(clusters))
        totals = np.bincount(clusters, weights * centred)
        effect = max(float(totals @ totals / (weights @ centred**2 + 1e-300)) * count / max(count - 1, 1), 1.0)
        return float(effect ** (1 + 1 / count))  # few clusters measure a large effect poorly, so err upwards

    def loss(self, loss: Loss) -> Loss:
        return loss.on_rows(self.rows).reweighted(self.weights(loss.weights))
