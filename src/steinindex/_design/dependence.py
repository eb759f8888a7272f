"""Rows that share a centre, or that follow each other in time."""

import numpy as np
from scipy import sparse

from steinindex._common.aliases import Array

FEWEST_GROUPS = 6  # for errors that allow for groups; fewer are adjusted for as a factor
RUN_LENGTH = 4  # times the autocorrelation time, beyond which neighbouring runs are nearly independent


def runs_of(residuals: Array) -> Array | None:
    """If neighbouring residuals are alike, codes of runs of rows that can act as groups."""
    n = len(residuals)
    correlation = np.vdot(residuals[1:], residuals[:-1]) / (np.vdot(residuals, residuals) + 1e-300)
    if correlation < 3 / np.sqrt(n):
        return None
    independent_rows = n * (1 - correlation) / (1 + correlation)
    return np.arange(n) * max(int(independent_rows / RUN_LENGTH), 2) // n


def within(groups: Array, values: Array, weights: Array) -> Array:
    """Each column of `values`, less its mean in the row's group."""
    totals = np.bincount(groups, weights).clip(1e-300)
    sums = sparse.csr_array((weights, (groups, np.arange(len(groups))))) @ values
    return values - (sums / totals[:, None])[groups]
