"""Give repeated rows and weights one form, and deal rows into folds whatever their order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from steinindex._design import Design
from steinindex._search import constants
from steinindex._search.heldout import Folds
from steinindex._typing import Array


def arrange_rows(
    design: Design, keys: Sequence[Array], n_folds: int, groups: Array | None, given: Folds | None, seed: int
) -> tuple[Array, Folds]:
    """Row weights with each set of copies merged into its first row, and folds that do not part copies or groups.

    `keys` are what else defines a row besides X, with y last. `groups` are codes from 0.
    """
    rng = np.random.default_rng(seed)
    if given is not None:
        held = np.column_stack([np.isin(np.arange(design.n_rows), test) for test in given.tests])
        roles = np.unique(np.hstack([given.training, held]), axis=0, return_inverse=True)[1]
        keys = [roles, *keys]
    keys = list(keys) if groups is None else [groups, *keys]
    kept = np.flatnonzero(design.weights > 0)
    # Two random projections identify a row of X. If y has no ties, there is nothing for them to tell apart.
    has_ties = len(np.unique(keys[-1][kept])) < len(kept)
    prints = design.dot(rng.standard_normal((design.n_columns, 2))) if has_ties else keys[-1][:, None]
    order = kept[np.lexsort([key[kept] for key in (prints[:, 0], *keys)])]
    fresh = _differs(prints[order]) | np.r_[True, np.any([np.diff(key[order]) != 0 for key in keys], axis=0)]
    distinct = order[fresh]
    weights = np.zeros(design.n_rows)
    weights[distinct] = np.add.reduceat(design.weights[order], np.flatnonzero(fresh))

    # If copies were separate draws, some rows would share x and differ in y. If none do, copies are no more evidence.
    n_patterns = _differs(prints[distinct][np.argsort(prints[distinct, 0])]).sum()
    typical = np.median(weights[distinct])
    if typical < 1 or (len(distinct) >= constants.LEAST_PATTERNS and n_patterns > 0.95 * len(distinct)):
        weights /= typical
    if given is not None:
        return weights, replace(given, dependent=True, groups=groups)
    # Dealing in the order of y gives every fold the same spread of y, and of classes.
    if groups is not None:
        totals = np.bincount(groups, weights)
        means = np.bincount(groups, weights * keys[-1])[totals > 0] / totals[totals > 0]
        return weights, Folds.from_labels(
            _dealt(np.flatnonzero(totals)[np.argsort(means)], len(totals), n_folds)[groups], groups
        )
    return weights, Folds.from_labels(_dealt(distinct, design.n_rows, n_folds))


def _differs(prints: Array) -> Array:
    """Whether each row differs from the one before by more than rounding."""
    return np.r_[True, (np.abs(np.diff(prints, axis=0)) > 1e-11 * np.abs(prints).max()).any(axis=1)]


def _dealt(order: Array, length: int, n_folds: int) -> Array:
    labels = np.full(length, -1)
    labels[order] = np.arange(len(order)) % n_folds
    return labels
