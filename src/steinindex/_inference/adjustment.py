"""Which columns to hold fixed while one is tested.

A weak column that the search left out biases those that correlate with it. So, as in double selection, the columns
that correlate with any selected or suspicious one are adjusted for too.
"""

import numpy as np
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_covariance
from steinindex._design import Design
from steinindex._search.refinement.task import Fit
from steinindex._search.structures.sparse import as_sparse, largest, score_statistics

ROWS_PER_PARAMETER = 8  # adjusting for more would widen every interval noticeably
ROWS_IN_DOUBT = 3  # per parameter
MOST_ADJUSTED = 300  # parameters; the pass over X costs in proportion
MOST_ENTRIES = 2 * 10**7  # in their derivatives, which are held in memory
MOST_SUSPECTS = 30
MOST_NEIGHBOURS = 8  # of one column
COLLINEAR = 1e-8  # the share of a column's variance that others must leave unexplained


def informative_rows(fit: Fit) -> float:
    """About how many rows inform the fit. Those that a classifier is sure of do not."""
    likelihood = fit.task.likelihood
    return min(likelihood.n, 2 * fit.smooth.deviance) if likelihood.is_of_classes else likelihood.n


def is_separated(fit: Fit) -> bool:
    """Whether so few rows are left in doubt that the likelihood is far from quadratic."""
    return informative_rows(fit) < min(ROWS_IN_DOUBT * fit.df + 20, fit.task.likelihood.n / 2)


def adjusted_columns(fit: Fit) -> Array:
    """The fit's own columns and others, in increasing order, none of them collinear."""
    design, own = fit.task.design, as_sparse(fit).columns
    room = int(
        min(informative_rows(fit) / ROWS_PER_PARAMETER, MOST_ADJUSTED, MOST_ENTRIES / fit.smooth.eta.size) / fit.k
    )
    if fit.task.n_varying <= room:
        others = np.flatnonzero(design.statistics.varies)
    else:
        statistics = score_statistics([fit])[0].sum(axis=1) / fit.score_dispersion
        statistics[own] = 0
        others = neighbours(design, np.concatenate([own, suspects(statistics, fit.task.n_varying, fit.k)]))
    others = others[~np.isin(others, own)][: max(room - len(own), 0)]
    return np.union1d(own, independent(design, np.concatenate([own, others])))


def independent(design: Design, columns: Array) -> Array:
    """Those of the columns that are not combinations of earlier ones, in increasing order."""
    covariance = weighted_covariance(design.columns(columns), design.weights)
    pivots = np.linalg.cholesky(covariance + 1e-3 * COLLINEAR * np.eye(len(columns))).diagonal()
    return np.sort(columns[pivots**2 > COLLINEAR])


def suspects(statistics: Array, n_varying: int, df: int) -> Array:
    """Columns whose score statistics look better than those of all but about two useless ones would."""
    bar = stats.chi2.isf(min(2 / n_varying, 0.2), df)
    return largest(statistics * (statistics > bar), MOST_SUSPECTS)


def neighbours(design: Design, seeds: Array) -> Array:
    """The seeds that have significant correlates, then each one's closest, then its next, and so on. One pass."""
    correlations = np.abs(design.transpose_dot(design.columns(seeds))[0]) / design.total_weight
    correlations[seeds, np.arange(len(seeds))] = 0
    closest = np.argsort(-correlations, axis=0, kind="stable")[:MOST_NEIGHBOURS]
    bar = stats.norm.isf(0.005 / design.n_columns) / np.sqrt(design.total_weight)
    real = np.take_along_axis(correlations, closest, axis=0) > min(bar, 0.7)
    return np.array(list(dict.fromkeys([*seeds[real[0]], *closest[real]])), int)
