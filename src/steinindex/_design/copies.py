"""Rows that are exact copies of each other, and too finely measured for that to be chance."""

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design.design import Design

DISTINCT = 0.95  # of the distinct rows; a part of the row that tells so many apart would not agree by chance


def merged_copies(design: Design, outcomes: Array, counts: Array | None) -> tuple[Array, Array] | None:
    """Weights under which each set of copies is one draw, and how many draws each row then is. None if nothing changes.

    `outcomes` has a column for each part of y. `counts` are frequency weights, which stand for copies.
    """
    rows = np.flatnonzero(design.weights)
    draws = np.ones(len(rows)) if counts is None else counts[rows].clip(1)
    rng = np.random.default_rng(0)
    of_y = _codes(outcomes[rows] @ rng.standard_normal(outcomes.shape[1]))
    if of_y.max() + 1 == draws.sum():
        return None
    # Random sums of alternate columns stand for two halves of X.
    varying, mixing = np.flatnonzero(design.statistics.varies), np.zeros((design.n_columns, 2))
    mixing[varying, np.arange(len(varying)) % 2] = rng.standard_normal(len(varying))
    halves = [_codes(sums) for sums in design.dot(mixing)[rows].T]
    of_x = np.unique(halves[0] * len(rows) + halves[1], return_inverse=True)[1]
    _, firsts, sets = np.unique(of_x * len(rows) + of_y, return_index=True, return_inverse=True)
    n_sets, sizes = len(firsts), np.bincount(sets, draws)
    n_told_apart = 1 + max(of_y.max(), min(half.max() for half in halves))
    # A row that is far commoner than the rest, such as one of all zeros, is a point mass of the distribution.
    is_merged = ((sizes > 1) & (sizes < np.sqrt(n_sets) * sizes.mean()))[sets]
    if n_told_apart < DISTINCT * n_sets or not is_merged.any():
        return None
    totals = np.zeros(len(rows))
    totals[firsts] = np.bincount(sets, design.weights[rows])
    weights, new_draws = np.zeros(design.n_rows), np.ones(design.n_rows)
    weights[rows] = np.where(is_merged, totals, design.weights[rows])
    new_draws[rows] = np.where(is_merged, 1.0, draws)
    # Kish's effective number of rows.
    return weights * (weights.sum() / (weights @ (weights / new_draws))), new_draws


def _codes(values: Array) -> Array:
    """From 0, and equal for values that differ by no more than rounding error."""
    order = np.argsort(values)
    codes = np.empty(len(values), int)
    codes[order] = np.r_[0, np.cumsum(np.diff(values[order]) > 1e-12 * np.ptp(values))]
    return codes
