"""The test of whether there is a signal to report."""

import numpy as np
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._design.dependence import FEWEST_GROUPS, runs_of, within
from steinindex._search import constants
from steinindex._search.refinement.task import Fit
from steinindex._search.stacking.member import Member, Members
from steinindex._search.structures.growth import gain_and_penalty


def has_signal(index: Member, members: Members) -> bool:
    """At about 5%, of which half goes to what the search found and half to many small trends.

    Where the rows are dependent, or X is too large for the score test, the index model must predict held-out rows.
    """
    fits, constant = members.fits, members.fits.constant.fit
    if not members.folds.dependent:
        # The search may have begun under another likelihood, so what it kept must earn its penalty under this one.
        gain, penalty = gain_and_penalty(fits.short_list.fit, constant)
        if fits.even or gain > penalty:
            return True
        if has_room_for_trends(constant):
            return has_trends(constant, constants.SIGNAL_LEVEL / 2)
    elif (centres := _centres(members)) is not None and has_trends(constant, constants.SIGNAL_LEVEL / 2, centres):
        return True
    # A few clusters can agree on a trifling gain by chance. Even of independent rows, a gain g has an error of 2√g.
    is_sizeable = members.gain(index, members.constant) > (2 * constants.SIGNAL_MARGIN) ** 2
    return is_sizeable and members.lead(index, members.constant) > constants.SIGNAL_MARGIN


def _centres(members: Members) -> Array | None:
    """Groups that are too few for held-out loss to show much, if the rows within them look independent."""
    groups, null = members.folds.clusters, members.fits.constant.fit
    if groups is None or members.folds.are_periods or groups.max() + 1 >= FEWEST_GROUPS:
        return None
    is_testable = has_room_for_trends(null) and runs_of(_residuals_within(null, groups)) is None
    return groups if is_testable else None


def _residuals_within(null: Fit, centres: Array) -> Array:
    likelihood = null.task.likelihood
    return likelihood.weights[:, None] * within(centres, likelihood.residuals(null.smooth.eta), likelihood.weights)


def has_room_for_trends(null: Fit) -> bool:
    design, n_outputs = null.task.design, null.smooth.eta.shape[1]
    n, size = design.n_rows, null.task.n_varying * n_outputs
    return n * size * min(n, size) <= constants.MOST_OPERATIONS / 10 and design.fits_in_memory(n_outputs)


def has_trends(null: Fit, level: float, centres: Array | None = None) -> bool:
    """Goeman's score test for many small effects, against its spread if the signs of the scores were random.

    Held-out loss must pay for the error of every coefficient, and so can miss a signal that is beyond doubt.
    """
    task, n = null.task, null.task.design.n_rows
    values = task.design.columns(np.flatnonzero(task.design.statistics.varies))
    residuals = null.residuals
    if centres is not None:
        values, residuals = within(centres, values, task.likelihood.weights), _residuals_within(null, centres)
    scores = (residuals[:, :, None] * values[:, None, :]).reshape(n, -1)
    statistic, scores = np.sum(scores.sum(axis=0) ** 2), scores / np.sqrt(task.draws)[:, None]
    gram = scores.T @ scores if scores.shape[1] < n else scores @ scores.T
    # The residuals and the columns are centred, which takes one draw's worth from the trace.
    mean, squares = gram.trace() * (1 + 1 / task.draws.sum()) + 1e-150, np.sum(gram**2) + 1e-300
    # A draw's product with itself does not change with its sign. The shape is that of Satterthwaite's χ².
    between_rows = max(squares - np.sum(scores**2, axis=1) ** 2 @ (1 / task.draws), 1e-9 * squares)
    df = mean**2 / squares
    return bool(stats.chi2.sf(df + (statistic - mean) * np.sqrt(df / between_rows), df) < level)
