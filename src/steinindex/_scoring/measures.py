"""Measures of held-out predictions, and their standard errors."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special
from sklearn.metrics import roc_auc_score

from steinindex._common.aliases import Array
from steinindex._estimators.survival_times import cox_likelihood
from steinindex._likelihoods.risk_sets import RiskSets
from steinindex._scoring.folds import jackknife_weights
from steinindex._tables import Dataset

BATCHES = 20  # of the jackknife, which then knows a standard error to about a sixth
LEAST_PROBABILITY = float(np.finfo(float).eps)  # as in scikit-learn's log loss


@dataclass(frozen=True)
class Scores:
    """Measures of prediction on held-out rows, pooled over the folds. The first is the headline."""

    model: dict[str, float]
    linear: dict[str, float]
    std_errors: dict[str, float]  # of the headline, for the "model", the "linear" one and their "difference"
    null_loss: float  # of a prediction that uses no feature
    folds: int  # that were fitted
    rows: int  # that were held out
    is_partial: bool  # whether further folds were left out as needless
    grouped: bool

    @property
    def headline(self) -> str:
        return next(iter(self.model))

    def loss(self, measures: dict[str, float]) -> float:
        """The log loss, 1 − R² or 1 − concordance."""
        return measures.get("log_loss", 1 - measures[self.headline])

    def beats_null(self, measures: dict[str, float]) -> bool:
        return self.loss(measures) < self.null_loss


@dataclass(frozen=True, eq=False)
class HeldOut(ABC):
    """The held-out rows of one response. Predictions have a column for each class, or else one."""

    rows: Dataset

    @abstractmethod
    def headline(self, predictions: Array, weights: Array) -> float:
        """NaN if these weights leave nothing to compare."""

    @abstractmethod
    def measures(self, predictions: Array) -> dict[str, float]: ...

    @property
    @abstractmethod
    def null_loss(self) -> float: ...

    def std_errors(self, model: Array, linear: Array) -> dict[str, float]:
        """By the delete-a-group jackknife. They allow for the sampling of these rows, and not of the fitted ones."""
        values = np.array(
            [
                [self.headline(own, weights) for own in (model, linear)]
                for weights in jackknife_weights(self.rows, BATCHES)
            ]
        )
        errors = np.sqrt((len(values) - 1) * np.c_[values, values[:, 0] - values[:, 1]].var(axis=0))
        return dict(zip(("model", "linear", "difference"), errors.tolist(), strict=True))

    @property
    def _periods(self) -> Array:
        """Any two series that drift agree across blocks in time, so each block is measured from its own level."""
        return np.asarray(self.rows.groups) if self.rows.in_time else np.zeros(self.rows.n_rows, int)


class Amounts(HeldOut):
    def headline(self, predictions: Array, weights: Array) -> float:
        y, periods = np.asarray(self.rows.y), self._periods
        means = np.bincount(periods, weights * y) / np.bincount(periods, weights).clip(1e-300)
        spread = weights @ (y - means[periods]) ** 2
        return float(1 - weights @ (y - predictions[:, 0]) ** 2 / spread) if spread else math.nan

    def measures(self, predictions: Array) -> dict[str, float]:
        weights = self.rows.row_weights
        error = np.average((np.asarray(self.rows.y) - predictions[:, 0]) ** 2, weights=weights)
        return {"r2": self.headline(predictions, weights), "rmse": math.sqrt(error)}

    @property
    def null_loss(self) -> float:
        return 1.0


class Classes(HeldOut):
    """y holds the position of each row's class."""

    def headline(self, predictions: Array, weights: Array) -> float:
        return self._accuracy(predictions, weights) if predictions.shape[1] > 2 else self._auc(predictions, weights)

    def measures(self, predictions: Array) -> dict[str, float]:
        y, weights = np.asarray(self.rows.y), self.rows.row_weights
        losses = -np.log(predictions[np.arange(len(y)), y].clip(LEAST_PROBABILITY))
        auc = {} if predictions.shape[1] > 2 else {"auc": self.headline(predictions, weights)}
        return auc | {
            "accuracy": self._accuracy(predictions, weights),
            "log_loss": float(np.average(losses, weights=weights)),
        }

    @property
    def null_loss(self) -> float:
        """The entropy of the classes."""
        y, periods = np.asarray(self.rows.y), self._periods
        totals = np.zeros((periods.max() + 1, y.max() + 1))
        np.add.at(totals, (periods, y), self.rows.row_weights)
        return float(
            -special.xlogy(totals, totals / totals.sum(axis=1, keepdims=True).clip(1e-300)).sum() / totals.sum()
        )

    def _auc(self, predictions: Array, weights: Array) -> float:
        """Over the pairs within each period."""
        y, periods, concordant, pairs = np.asarray(self.rows.y), self._periods, 0.0, 0.0
        for rows in (periods == own for own in range(periods.max() + 1)):
            if count := np.bincount(y[rows], weights[rows], 2).prod():
                concordant += count * roc_auc_score(y[rows], predictions[rows, 1], sample_weight=weights[rows])
                pairs += count
        return float(concordant / pairs) if pairs else math.nan

    def _accuracy(self, predictions: Array, weights: Array) -> float:
        return float(weights @ (predictions.argmax(axis=1) == self.rows.y) / weights.sum())


@dataclass(frozen=True, eq=False)
class Times(HeldOut):
    folds: Array  # of each row

    def headline(self, predictions: Array, weights: Array) -> float:
        return self._risk_sets.concordance(predictions[:, 0], weights)

    def measures(self, predictions: Array) -> dict[str, float]:
        return {"concordance": self.headline(predictions, self.rows.row_weights)}

    @property
    def null_loss(self) -> float:
        return 0.5

    @cached_property
    def _risk_sets(self) -> RiskSets:
        """Within each fold, since the risks of two models have no common zero."""
        likelihood = cox_likelihood(np.asarray(self.rows.y), self.rows.row_weights)
        return replace(likelihood, strata=likelihood.strata * (self.folds.max() + 1) + self.folds).risk_sets
