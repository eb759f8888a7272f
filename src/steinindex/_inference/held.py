"""Which columns are held fixed while another is measured, if there is no room for all.

A weak column that the search left out biases those that correlate with it. So, as in double selection, the columns
that correlate with any selected or suspicious one are held fixed too.
"""

import numpy as np
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._inference.predictor import Predictor
from steinindex._solvers.vectors import largest

MOST_SUSPECTS = 30
MOST_NEIGHBOURS = 8  # of one column


def held_beside(predictor: Predictor) -> Array:
    """The model's own columns, whole factors, and the correlates of any that may matter. In increasing order."""
    training, design, columns = predictor.training, predictor.training.design, predictor.training.columns
    varies, owners = design.statistics.varies, columns.owners
    indexed = training.strongest[training.directions[training.strongest].any(axis=1)]
    indexed = indexed[: 0 if training.low_rank_moves else predictor.room]
    is_in_model = varies & np.isin(owners, np.r_[owners[indexed], list(training.terms)])
    seeds = np.r_[np.flatnonzero(is_in_model)[: predictor.room], _suspects(predictor, ~is_in_model)]
    others = np.r_[np.flatnonzero(columns.summed(varies)[owners] > 1), _neighbours(design, seeds)]
    others = np.array([j for j in dict.fromkeys(others.tolist()) if varies[j] and not is_in_model[j]], int)
    return np.union1d(np.flatnonzero(is_in_model), others[: max(predictor.room // 2 - is_in_model.sum(), 0)])


def _suspects(predictor: Predictor, allowed: Array) -> Array:
    """Columns whose score statistics look better than those of all but about two useless ones would."""
    training = predictor.training
    residuals = training.likelihood.weighted_residuals(predictor.eta)
    scores = np.einsum("io,ioa->ia", residuals, predictor.slopes) if predictor.slopes.size else residuals
    sums, variances = training.design.unweighted().transpose_dot(scores, scores**2)
    statistics = (sums**2 / (variances + 1e-300)).sum(axis=1) * allowed
    bar = stats.chi2.isf(min(2 / len(training.strongest), 0.2), scores.shape[1])
    return largest(statistics * (statistics > bar), MOST_SUSPECTS)


def _neighbours(design: Design, seeds: Array) -> Array:
    """The seeds that have significant correlates, then each one's closest, then its next, and so on. One pass."""
    if not len(seeds):
        return seeds
    correlations = np.abs(design.transpose_dot(design.columns(seeds))[0]) / design.total_weight
    correlations[seeds, np.arange(len(seeds))] = 0
    closest = np.argsort(-correlations.round(9), axis=0, kind="stable")[:MOST_NEIGHBOURS]
    bar = stats.norm.isf(0.005 / design.n_columns) / np.sqrt(design.total_weight)
    is_real = np.take_along_axis(correlations, closest, axis=0) > min(bar, 0.7)
    return np.r_[seeds[is_real[0]], closest[is_real]]
