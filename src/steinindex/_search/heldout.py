"""The folds, and the standard error of a difference in held-out loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean, weighted_quantiles
from steinindex._design import Design
from steinindex._search import constants
from steinindex._search.refinement.task import Task
from steinindex._search.sampling import fingerprints


@dataclass(frozen=True, eq=False)
class Folds:
    """A fold holds out a share of each row's weight. Held-out values are stacked fold after fold."""

    split: Callable[[], tuple[Array, Array]]  # the shares that train and that are held out, each (n, folds)
    sampled: Callable[[Array], "Folds"]  # the like for some of the rows
    clusters: Array | None = None  # codes of the sets of rows that are independent, if single rows are not
    are_periods: bool = False  # whether each test set may have a level of its own, which y has drifted to

    @property
    def dependent(self) -> bool:
        return self.clusters is not None

    @cached_property
    def _shares(self) -> tuple[Array, Array]:
        training, held = self.split()
        return training, held / held.sum(axis=1, keepdims=True).clip(1)  # a row held out twice still counts once

    @property
    def training(self) -> Array:
        return self._shares[0]

    @cached_property
    def tests(self) -> list[Array]:
        return [np.flatnonzero(own) for own in self._shares[1].T]

    @cached_property
    def numbers(self) -> Array:
        """The fold of each stacked row."""
        return np.repeat(np.arange(len(self.tests)), [len(test) for test in self.tests])

    @cached_property
    def rows(self) -> Array:
        return np.concatenate(self.tests)

    @cached_property
    def _held(self) -> Array:
        """The share of each stacked row that its fold holds out."""
        return self._shares[1][self.rows, self.numbers]

    def weights(self, weights: Array) -> Array:
        """For the stacked rows."""
        return weights[self.rows] * self._held

    def held_out(self, task: Task) -> Task:
        return task.on_rows(self.rows).on_shares(self._held)

    def levelled(self, task: Task, values: Array, derivatives: Callable[[Array], tuple[Array, Array]]) -> Array:
        """Each test period gets its own intercept, so a model gains nothing from following a drift.

        `task` and `values` are of the stacked rows. `derivatives` gives a loss's residuals and curvature in the values.
        """
        if not self.are_periods:
            return values
        (residuals, curvature), periods = derivatives(values), self.numbers == np.arange(len(self.tests))[:, None]
        prior = constants.ROWS_PER_LEVEL * curvature.sum(axis=0) / (task.draws @ (task.likelihood.weights > 0))
        return values + (periods @ residuals / (periods @ curvature + prior))[self.numbers]

    def losses(self, task: Task, eta: Array) -> Array:
        """Each row's loss, from η at the stacked rows. A row that is never held out has none."""
        task = self.held_out(task)
        losses = task.likelihood.losses(self.levelled(task, eta, task.likelihood.diagonal_derivatives))
        return np.bincount(self.rows, self._held * losses, len(self.training))

    def covariance_of_sum(self, parts: Array, task: Task) -> Array:
        """Over samples like this one, from the weighted part of each stacked row. `task` is of those rows."""
        weights = task.likelihood.weights
        deviations = parts - np.outer(weights / weights.sum(), parts.sum(axis=0))
        return _covariance(deviations, task, None if self.clusters is None else self.clusters[self.rows])

    def lead(self, gains: Array, task: Task) -> float:
        """As the function `lead`, for rows that may be dependent. It is given on the normal scale."""
        if self.clusters is None:
            return lead(gains, task)
        task = task.reweighted(task.likelihood.weights * self._shares[1].any(axis=1))
        count = len(np.unique(self.clusters[task.likelihood.weights > 0]))
        # Few clusters measure their own spread poorly. It is twice a lead that is the usual test statistic.
        return float(stats.norm.isf(stats.t.sf(2 * lead(gains, task, self.clusters), max(count - 1, 1))) / 2)

    def design_effect(self, task: Task, eta: Array) -> float:
        """How many times more a typical column's score varies than it would if the rows were independent."""
        mixtures = task.design.dot(np.random.default_rng(0).standard_normal((task.design.n_columns, 8)))
        scores = (task.likelihood.weighted_residuals(eta)[:, :, None] * mixtures[:, None]).reshape(len(mixtures), -1)
        dependent, independent = (_covariance(scores, task, clusters).trace() for clusters in (self.clusters, None))
        return float(max(dependent / (independent + 1e-300), 1.0))


def lead(gains: Array, task: Task, clusters: Array | None = None) -> float:
    """The sum of the rows' gains, in standard errors."""
    weights, ratios = task.likelihood.weights, []
    # A few huge gains make their own standard error, however sure the rest are. A cap only understates the sum.
    for cap in np.inf, *weighted_quantiles(gains, weights, constants.GAIN_CAPS):
        own = np.minimum(gains, cap)
        deviations = weights * (own - weighted_mean(own, weights))
        ratios.append(weights @ own / np.sqrt(_covariance(deviations[:, None], task, clusters).item() + 1e-18))
    return float(max(ratios))


def _covariance(parts: Array, task: Task, clusters: Array | None) -> Array:
    """Of the sums of the columns of `parts`."""
    if clusters is None:
        return parts.T @ (parts / task.draws[:, None])
    count = len(np.unique(clusters[task.likelihood.weights > 0]))
    totals = np.array([np.bincount(clusters, column) for column in parts.T])
    return totals @ totals.T * count / max(count - 1, 1)


def single_rows(weights: Array) -> Folds:
    """For fits that each leave out one row at a time, and so need no folds."""
    held = 1.0 * (weights > 0)[:, None]
    return Folds(lambda: (held, held), lambda rows: single_rows(weights[rows]))


def dealt_folds(design: Design, y: Array, draws: Array, count: int, groups: Array | None, seed: int) -> Folds:
    """Dealing draws, or whole groups, in the order of y gives every fold the same spread of y and of classes."""
    draws = draws * (design.weights > 0)

    def split() -> tuple[Array, Array]:
        if groups is None:
            held = _dealt(np.lexsort([fingerprints(design, seed), y]), draws, count)
        else:
            totals = np.bincount(groups, design.weights)
            means = np.bincount(groups, design.weights * y) / totals.clip(1e-300)
            held = _dealt(np.argsort(means, kind="stable"), 1.0 * (totals > 0), count)[groups]
        held = held[:, held.any(axis=0)]
        return 1 - held, held

    def sampled(rows: Array) -> Folds:
        return dealt_folds(design.sampled(rows), y[rows], draws[rows], count, _among(groups, rows), seed)

    return Folds(split, sampled, groups)


def given_folds(training: Array, held: Array, groups: Array | None) -> Folds:
    """From masks of shape (n, folds). Without groups, only whole test sets are taken to be independent."""
    blocks = np.where(held.any(axis=1), held.argmax(axis=1), held.shape[1])
    if held.shape[1] == 1:  # one test set is cut into runs of rows, to have a spread at all
        blocks = np.cumsum(held) * constants.FOLDS // (held.sum() + 1)

    def sampled(rows: Array) -> Folds:
        usable = training[rows].any(axis=0) & held[rows].any(axis=0)
        return given_folds(training[rows][:, usable], held[rows][:, usable], _among(groups, rows))

    return Folds(lambda: (1.0 * training, 1.0 * held), sampled, blocks if groups is None else groups, groups is None)


def _among(groups: Array | None, rows: Array) -> Array | None:
    return None if groups is None else np.unique(groups[rows], return_inverse=True)[1]


def _dealt(order: Array, draws: Array, count: int) -> Array:
    """The share of each item's draws that falls to each fold, when they are dealt in turn."""
    ends = np.r_[0, np.cumsum(draws[order])][:, None]
    dealt = ends // count + (ends % count - np.arange(count)).clip(0, 1)
    shares = np.empty((len(order), count))
    shares[order] = np.diff(dealt, axis=0).round(9) / draws[order, None].clip(1e-300)
    return shares.clip(0, 1)
