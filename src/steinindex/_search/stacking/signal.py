"""The test of whether there is a signal to report."""

import numpy as np
from scipy import stats

from steinindex._search import constants
from steinindex._search.refinement.task import Fit
from steinindex._search.stacking.member import Member, Members


def has_signal(index: Member, members: Members) -> bool:
    """At about 5%, of which half goes to what the search found and half to many small trends.

    Where the rows are dependent, or X is too large for the score test, the index model must predict held-out rows.
    """
    fits, constant = members.fits, members.fits.constant.fit
    if not members.folds.dependent:
        # The search keeps only what is worth a penalty that noise seldom earns.
        if fits.even or fits.short_list is not fits.constant:
            return True
        if has_room_for_trends(constant):
            return has_trends(constant, constants.SIGNAL_LEVEL / 2)
    return members.lead(index, members.constant) > constants.SIGNAL_MARGIN


def has_room_for_trends(null: Fit) -> bool:
    design, n_outputs = null.task.design, null.smooth.eta.shape[1]
    n, size = design.n_rows, null.task.n_varying * n_outputs
    return n * size * min(n, size) <= constants.MOST_OPERATIONS / 10 and design.fits_in_memory(n_outputs)


def has_trends(null: Fit, level: float) -> bool:
    """Goeman's score test for many small effects, with a sandwich variance and Satterthwaite's approximation.

    Held-out loss must pay for the error of every coefficient, and so can miss a signal that is beyond doubt.
    """
    task, n = null.task, null.task.design.n_rows
    residuals = task.likelihood.weighted_residuals(null.smooth.eta)
    values = task.design.columns(np.flatnonzero(task.design.statistics.varies))
    scores = (residuals[:, :, None] * values[:, None, :]).reshape(n, -1)
    statistic, scores = np.sum(scores.sum(axis=0) ** 2), scores / np.sqrt(task.draws)[:, None]
    gram = scores.T @ scores if scores.shape[1] < n else scores @ scores.T
    mean, squares = gram.trace() + 1e-150, np.sum(gram**2) + 1e-300
    return bool(stats.chi2.sf(statistic * mean / squares, mean**2 / squares) < level)
