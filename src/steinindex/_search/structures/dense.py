"""Coefficients under a ridge prior, refined through the link and the likelihood."""

from dataclasses import dataclass, field, replace

import numpy as np

from steinindex._common.aliases import Array
from steinindex._search import constants
from steinindex._search.refinement.refine import coarse_error, converged, linearise, refine
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.structures.even import even_direction, has_room_for_even
from steinindex._search.structures.growth import SPARSE
from steinindex._search.structures.sparse import Sparse, as_sparse
from steinindex._search.structures.structured import with_simplest_link


@dataclass(frozen=True, eq=False)
class Ridged(Sparse):
    precisions: Array = field(default_factory=lambda: np.zeros(0))  # of the free coefficients
    effective_df: float = 0.0

    @property
    def df(self) -> float:
        return self.effective_df

    def prior(self) -> tuple[Array, Array]:
        return self.coefficients.T[self.free.T], self.precisions


class Dense(Ridged):
    name = "dense"


def has_room_for_dense(task: Task, k: int) -> bool:
    return task.design.fits_in_memory() and task.n_varying * k <= constants.MOST_DENSE_PARAMETERS


def dense_fit(task: Task, directions: Array) -> Fit:
    """On all columns, from these directions for Z. A linear fit treats a curve as noise, and this does not."""
    if not directions.any():
        return SPARSE.null_fit(task)
    columns = np.flatnonzero(task.design.statistics.varies)
    start = Dense(columns, task.design.columns(columns), directions[columns], np.ones_like(directions[columns], bool))
    fit = _ridged(task, start, start.free & ~np.isin(columns, task.forced)[:, None], None)
    return with_simplest_link(fit, constants.ROUGH_STEPS)


def even_fit(other: Fit) -> Fit | None:
    """One dense index under an even link, if `other` leaves much of y unexplained and there is a sign of one."""
    task = other.task
    if task.link != "auto" or not has_room_for_even(task) or other.smooth.deviance < task.likelihood.null_deviance / 4:
        return None
    direction = even_direction(task, task.likelihood.residuals(SPARSE.null_fit(task).smooth.eta)[:, 0])
    if direction is None:
        return None
    fit = dense_fit(task, direction)
    # A direction with a trend is found by other means, and one that a short list can give is better left to that.
    is_even = fit.straightness < 1 / 4
    return fit if is_even and fit.smooth.cost + 2 * fit.structure.df < other.criterion else None


def with_whole_factors(fit: Fit) -> Fit:
    """A factor enters an index with all its levels. Those that the search did not pick are shrunk to the baseline."""
    task, structure = fit.task, fit.structure
    if not (task.columns.levels and fit.k and isinstance(structure, Sparse)):
        return fit
    owners = task.columns.owners
    columns = np.flatnonzero(np.isin(owners, owners[structure.columns]) & task.design.statistics.varies)
    coefficients, chosen = structure.over(columns)
    free = np.column_stack([np.isin(owners[columns], owners[columns][own]) for own in chosen.T])
    if not 0 < (free & ~chosen).sum() <= constants.MOST_DENSE_PARAMETERS:
        return fit
    return _ridged(
        task, Ridged(columns, task.design.columns(columns), coefficients, free), free & ~chosen, fit.smooth.eta
    )


def _ridged(task: Task, start: Ridged, shrunk: Array, eta: Array | None) -> Fit:
    """The precision of the `shrunk` coefficients has the same fixed point as a link's smoothness."""
    shrunk = shrunk.T[start.free.T]
    index_error = coarse_error(task, start)
    fit = refine(task, replace(start, precisions=np.zeros(len(shrunk))), 0, eta, index_error)
    df = min(shrunk.sum(), task.likelihood.n / 2)
    for is_last in (False, False, True):
        structure = as_sparse(fit)
        assert isinstance(structure, Ridged)
        # Coefficients that start at zero may at first be as large as the others.
        values = structure.prior()[0]
        precisions = shrunk * df / (np.sum(values[shrunk] ** 2) or np.sum(values**2) or 1.0)
        structure = replace(structure, precisions=precisions, effective_df=df + np.sum(~shrunk))
        if is_last:
            break
        fit = refine(task, structure, constants.ROUGH_STEPS, fit.smooth.eta, index_error)
        covariance = np.linalg.inv(linearise(fit, fit.structure.features, mixing=1.0).information)
        df = max(shrunk.sum() - fit.dispersion * float(precisions @ covariance.diagonal()), 1.0)
    return converged(task, structure, fit.smooth.eta)
