"""Folds, and the weighing of held-out predictions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steinindex._losses import Loss
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class Folds:
    """Held-out values are stacked fold after fold, so test sets may overlap or leave rows out."""

    training: Array  # mask, (n, folds)
    tests: list[Array]  # row numbers
    dependent: bool  # whether rows may be alike within groups or in time

    @classmethod
    def from_labels(cls, labels: Array, dependent: bool) -> "Folds":
        held = labels[:, None] == np.unique(labels[labels >= 0])
        return cls(~held, [np.flatnonzero(own) for own in held.T], dependent)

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

    def loss(self, loss: Loss) -> Loss:
        return loss.on_rows(self.rows).reweighted(self.weights(loss.weights))
