"""The test of whether there is a signal to report."""

import numpy as np
from scipy import stats

from steinindex._search import constants
from steinindex._search.refinement.task import Fit
from steinindex._search.stacking.member import Member, Members


def has_signal(index: Member, members: Members) -> bool:
    """At about 5%, of which half goes to what the search found and half to many small trends.

    The evidence of dependent rows is known only roughly, so there the index model must predict held-out groups.
    """
    fits, constant = members.fits, members.fits.constant.fit
    if members.folds.dependent:
        return members.lead(index, members.constant) > constants.SIGNAL_MARGIN
    # The search keeps only what is worth a penalty that noise seldom earns.
    has_found = fits.even is not None or fits.short_list is not fits.constant
    return has_found or has_trends(constant, constants.SIGNAL_LEVEL / 2)


def has_trends(null: Fit, level: float) -> bool:
    """Goeman's score test for many small effects, with a sandwich variance and Satterthwaite's approximation.

    Held-out loss must pay for the error of every coefficient, and so can miss a signal that is beyond doubt.
    """
    task, n, d = null.task, null.task.design.n_rows, null.task.n_varying
    residuals = task.likelihood.weighted_residuals(null.smooth.eta)
    if (
        n * (size := d * residuals.shape[1]) * min(n, size) > constants.MOST_OPERATIONS / 10
        or not task.design.fits_in_memory()
    ):
        return False
    values = task.design.columns(np.flatnonzero(task.design.statistics.varies))
    scores = (residuals[:, :, None] * values[:, None, :]).reshape(n, -1)
    statistic, scores = np.sum(scores.sum(axis=0) ** 2), scores / np.sqrt(task.draws)[:, None]
    gram = scores.T @ scores if size < n else scores @ scores.T
    mean, squares = gram.trace() + 1e-150, np.sum(gram**2) + 1e-300
    return bool(stats.chi2.sf(statistic * mean / squares, mean**2 / squares) < level)
