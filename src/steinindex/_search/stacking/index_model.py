"""The index model: a short list or shrunk weights, or the constant if there is no signal to report."""

import numpy as np

from steinindex._common.aliases import Array
from steinindex._search import constants
from steinindex._search.members.fits import Fits, leftover
from steinindex._search.refinement.task import Fit
from steinindex._search.stacking.member import Member, Members
from steinindex._search.stacking.signal import has_signal
from steinindex._search.structures.growth import is_clear
from steinindex._search.structures.probes import standardised
from steinindex._search.structures.sparse import Sparse, as_sparse, column_worths


def index_model(members: Members, is_settled: bool) -> Member:
    """If the short list `is_settled`, shrunk weights are not tried."""
    fits, plan = members.fits, members.fits.plan
    if plan.shrinkage == "always" and fits.task.n_varying:
        return _shrunk_weights(members)
    best = members.short_list
    if plan.shrinkage == "auto" and fits.task.n_varying and not is_settled and fits.shrunk_weights.fit.k:
        shrunk = _shrunk_weights(members)
        # Terms alone do not displace an index, unless they lead it by a standard error.
        if best is members.constant or members.lead(best, shrunk) < (0 if fits.short_list.fit.k else 1):
            best = shrunk
    if plan.fewest_indices or has_signal(best, members):
        return best
    return members.constant


def _shrunk_weights(members: Members) -> Member:
    return members.of(lambda fits: fits.shrunk_weights, has_chosen_columns=not members.fits.even)


def short_list_of(fits: Fits) -> Array:
    """The input columns that the search chose, for an index or a term."""
    fit = fits.short_list.fit
    indexed = fit.structure.columns if isinstance(fit.structure, Sparse) else np.zeros(0, int)
    return np.union1d(fit.task.columns.owners[indexed], fit.smooth.terms.owners).astype(int)


def is_beyond_doubt(fits: Fits) -> bool:
    """Whether a few indices of decisive columns leave only noise, among columns that are unrelated to them."""
    fit = fits.short_list.fit
    is_plain = fit.k <= constants.PLAIN_INDICES or fit.task.link == "linear"
    if fits.even or not (fit.k and is_plain and is_clear(fit, fits.constant.fit)):
        return False
    if abs(leftover(fit)) > constants.LEFTOVER_LIMIT:
        return False
    if not isinstance(fit.structure, Sparse):
        return True
    worths = column_worths(fit)[~np.isin(fit.structure.columns, fit.task.forced)]
    return bool(worths.min(initial=np.inf) >= constants.DECISIVE) and _are_others_unrelated(fit)


def _are_others_unrelated(fit: Fit) -> bool:
    """To the indices. Otherwise the residuals would hide what the other columns could add. A repeat adds nothing."""
    design, weights, structure = fit.task.design, fit.task.likelihood.weights, as_sparse(fit)
    probes = standardised(np.hstack([structure.indices, structure.values]), weights)
    correlations = design.transpose_dot(probes)[0] / weights.sum()
    with_chosen = np.abs(correlations[:, fit.k :])
    are_repeats = (with_chosen > (1 - 1e-6) * with_chosen[structure.columns].diagonal()).any(axis=1)
    others = correlations[design.statistics.varies & ~are_repeats, : fit.k]
    return bool(weights.sum() * np.sum(others**2) <= constants.UNRELATED * others.size)
