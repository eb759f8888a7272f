"""Samples of rows that depend neither on the rows' order nor on chance."""

import numpy as np

from steinindex._typing import Array


def representatives(points: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """Up to `count` rows, drawn in proportion to their weights, and how often each was."""
    prints = points @ np.random.default_rng(0).standard_normal(points.shape[1])
    order = np.argsort(prints, kind="stable")
    drawn = order[np.searchsorted(np.cumsum(weights[order]) / weights.sum(), (np.arange(count) + 1 / np.e) / count)]
    return np.unique(drawn, return_counts=True)
