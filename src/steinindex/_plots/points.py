"""The rows as points: a sample of them, or their means in bins."""

import numpy as np

from steinindex._common.aliases import Array
from steinindex._estimators.training import Training

MOST_POINTS = 4000  # more only blot the picture
BINS = 12


def some_rows(weights: Array, most: int = MOST_POINTS) -> Array:
    return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(weights))[:most])


def binned(x: Array, y: Array, weights: Array) -> Array:
    """In bins of x that hold about equally many rows: the means of x and y, and the standard error of the second."""
    bins = np.searchsorted(np.quantile(x[weights > 0], np.arange(1, BINS) / BINS), x)
    totals = np.bincount(bins, weights)
    x, y, squares = (np.bincount(bins, weights * own)[totals > 0] / totals[totals > 0] for own in (x, y, y**2))
    return np.array([x, y, np.sqrt((squares - y**2).clip(0) / totals[totals > 0])])


def curvature(training: Training) -> Array:
    """That by which a working η was made from each row's residual."""
    eta = training.model.link_.linear_predictor(training.link_input)
    return training.likelihood.expected_curvature(eta)[:, 0, 0]
