"""Give repeated rows and weights one form, and deal rows into folds whatever their order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steinindex._design import Design
from steinindex._search import constants
from steinindex._search.heldout import Folds
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class DistinctRows:
    weights: Array  # each set of copies is merged into one of its rows
    order: Array  # the rows that keep a weight, by increasing y
    are_counts: bool  # whether a weight counts separate draws; if not, the median weight is 1


def distinct_rows(design: Design, keys: Sequence[Array], seed: int) -> DistinctRows:
    """`keys` are what defines a row besides X, with y last."""
    kept = np.flatnonzero(design.weights > 0)
    if len(np.unique(keys[-1][kept])) == len(kept) and np.median(design.weights[kept]) == 1:
        return DistinctRows(design.weights, kept[np.argsort(keys[-1][kept])], len(kept) < constants.LEAST_PATTERNS)
    prints = design.dot(np.random.default_rng(seed).standard_normal((design.n_columns, 2)))  # these identify a row of X
    order = kept[np.lexsort([key[kept] for key in (prints[:, 0], *keys)])]
    fresh = _differs(prints[order]) | np.r_[True, np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)]
    distinct, weights = order[fresh], np.zeros(design.n_rows)
    weights[distinct] = np.add.reduceat(design.weights[order], np.flatnonzero(fresh))

    # If copies were separate draws, some rows would share x and differ in y. If none do, copies are no more evidence.
    n_patterns = _differs(prints[distinct][np.argsort(prints[distinct, 0])]).sum()
    all_agree = len(distinct) >= constants.LEAST_PATTERNS and n_patterns > constants.AGREEING_SHARE * len(distinct)
    typical = np.median(weights[distinct])
    are_counts = bool(typical >= 1 and not all_agree)
    return DistinctRows(weights if are_counts else weights / typical, distinct, are_counts)


def dealt_folds(rows: DistinctRows, y: Array, n_folds: int, groups: Array | None) -> Folds:
    """Dealing rows, or whole groups, in the order of y gives every fold the same spread of y and of classes."""
    if groups is None:
        return Folds.from_labels(_dealt(rows.order, len(y), n_folds))
    totals = np.bincount(groups, rows.weights)
    present = np.flatnonzero(totals)
    means = np.bincount(groups, rows.weights * y)[present] / totals[present]
    return Folds.from_labels(_dealt(present[np.argsort(means)], len(totals), n_folds)[groups], groups)


def _differs(prints: Array) -> Array:
    """Whether each row differs from the one before by more than rounding."""
    return np.r_[True, (np.abs(np.diff(prints, axis=0)) > 1e-11 * np.abs(prints).max()).any(axis=1)]


def _dealt(order: Array, length: int, n_folds: int) -> Array:
    labels = np.full(length, -1)
    labels[order] = np.arange(len(order)) % n_folds
    return labels
