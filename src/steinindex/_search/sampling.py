"""Samples of rows that depend neither on the rows' order nor on chance."""

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design import Design


def fingerprints(rows: Array | Design, seed: int = 0) -> Array:
    """A random projection, by which rows can be put in an order that owes nothing to the one that they came in."""
    count = rows.n_columns if isinstance(rows, Design) else rows.shape[1]
    return rows.dot(np.random.default_rng(seed).standard_normal((count, 1)))[:, 0]


def evenly(rows: Array, count: int) -> Array:
    """Up to `count` of them at even steps, the first and the last included, in increasing order."""
    return np.unique(rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int)])


def representatives(keys: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """Up to `count` rows, at even steps of weight in the order of their keys, and how often each was."""
    order = np.argsort(keys, kind="stable")
    drawn = order[np.searchsorted(np.cumsum(weights[order]) / weights.sum(), (np.arange(count) + np.exp(-1)) / count)]
    return np.unique(drawn, return_counts=True)
