"""Directions that each use a short list of columns, and the local search for those lists."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import stats
from scipy.optimize import linear_sum_assignment

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._search import constants
from steinindex._search.refinement.refine import Linearised, coarse_error, converged, linearise, refine
from steinindex._search.refinement.task import Fit, Structure, Task
from steinindex._solvers.stepwise import SubsetPenalty, Sweep, select
from steinindex._solvers.vectors import largest


@dataclass(frozen=True, eq=False)
class Sparse(Structure):
    columns: Array  # increasing
    values: Array  # those columns of Z
    coefficients: Array  # (columns, k)
    free: Array  # mask of the coefficients that may be nonzero

    name = "sparse"

    @classmethod
    def of_indices(cls, indices: Array) -> Self:
        """Indices that are simply given, as if each were a column."""
        k = indices.shape[1]
        return cls(np.arange(k), indices, np.eye(k), np.eye(k, dtype=bool))

    @cached_property
    def indices(self) -> Array:
        return self.values @ self.coefficients

    @property
    def features(self) -> list[Array]:
        return [_some(self.values, own) for own in self.free.T]

    @property
    def df(self) -> float:
        return float(self.free.sum() - self.free.shape[1])

    def moved(self, step: Array) -> Self:
        coefficients = self.coefficients.copy()
        coefficients.T[self.free.T] += step
        return replace(self, coefficients=coefficients)

    def scaled(self, factors: Array) -> Self:
        return replace(self, coefficients=self.coefficients * factors)

    @property
    def signs(self) -> Array:
        """Of the greater part of each direction."""
        return np.where((self.coefficients * np.abs(self.coefficients)).sum(axis=0) < 0, -1.0, 1.0)

    def one_signed(self) -> Self:
        return replace(self, coefficients=self.coefficients * (self.coefficients * self.signs > 0))

    def with_signs(self) -> tuple[Array, Array]:
        return self.coefficients.T[self.free.T], np.repeat(self.signs, self.free.sum(axis=0))

    def penalty(self, task: Task) -> float:
        n_columns, k = self.free.shape
        chosen, further = max(n_columns - len(task.forced), 0), int(self.free.sum()) - n_columns
        return chosen * task.column_penalty + further * task.entry_penalty(k) + k * constants.INDEX_PENALTY

    def directions(self, n_columns: int) -> Array:
        return self.over(np.arange(n_columns))[0]

    def support(self, n_columns: int) -> Array:
        return np.bincount(self.columns, minlength=n_columns) > 0

    def over(self, columns: Array) -> tuple[Array, Array]:
        """`coefficients` and `free`, with a row for each of these increasing columns, a superset of its own."""
        shape, rows = (len(columns), self.free.shape[1]), np.searchsorted(columns, self.columns)
        coefficients, free = np.zeros(shape), np.zeros(shape, bool)
        coefficients[rows], free[rows] = self.coefficients, self.free
        return coefficients, free

    def without(self, positions: Array) -> Self:
        kept = ~np.isin(np.arange(len(self.columns)), positions)
        return type(self)(self.columns[kept], self.values[:, kept], self.coefficients[kept], self.free[kept])

    @property
    def pattern(self) -> bytes:
        return self.columns.tobytes() + self.free.tobytes()


class Mixture(Sparse):
    """Every column was offered, and only the sign constraint has set any to zero."""

    def penalty(self, task: Task) -> float:
        # Akaike's. Of useless columns half get a weight, and each of those gains 1.
        return 2.0 * float(self.free.sum())


def as_sparse(fit: Fit) -> Sparse:
    assert isinstance(fit.structure, Sparse)
    return fit.structure


def gather(design: Design, groups: list[Array]) -> list[Array]:
    """Several sets of columns of Z, from one read."""
    union = np.unique(np.concatenate(groups))
    values = design.columns(union)
    return [_some(values, np.isin(union, own)) for own in groups]


def score_statistics(fits: list[Fit]) -> list[Array]:
    """For each fit, the deviance that each column would save on its own in each index: (d, k). One pass."""
    design = fits[0].task.design.unweighted()
    scores, variances = design.transpose_dot(
        np.hstack([fit.sensitivity.scores for fit in fits]),
        np.hstack([fit.sensitivity.curvature.diagonal(axis1=1, axis2=2) for fit in fits]),
    )
    if fits[0].task.positive:
        scores *= scores * np.concatenate([as_sparse(fit).signs for fit in fits]) > 0
    statistics = scores**2 / (variances + 1e-12 * variances.max(axis=0) + 1e-300)
    return np.hsplit(statistics + 1e-200 * design.statistics.varies[:, None], len(fits))


def develop(
    task: Task,
    starts: list[Sparse],
    leniencies: tuple[float, ...] = (),
    eta: Array | None = None,
    size: int | None = None,
) -> Fit:
    """Refine all starts side by side while columns come and go, and return the best fit, converged.

    In the first rounds a column's penalty is multiplied by the `leniencies`. `size` fixes the number of columns.
    """
    if task.positive:
        starts = [own for start in starts for own in _of_either_sign(start)]
    rough = _best_of(task, starts, leniencies, eta, size, index_error := coarse_error(task, starts[0]))
    rough = rough if size or rough.k > 1 else _without_slight_columns(_pruned(rough))
    best = converged(task, rough.structure, rough.smooth.eta)
    if index_error and rough.smooth.cost - best.smooth.cost > constants.COARSE_LOSS * task.likelihood.n_informative:
        rough = _best_of(task, [as_sparse(best)], (), best.smooth.eta, size, 0.0)
        best = refine(task, rough.structure, constants.FINAL_STEPS, rough.smooth.eta)
    return _with_small_weights(best) if task.positive and not size else best


def _best_of(
    task: Task,
    starts: list[Sparse],
    leniencies: tuple[float, ...],
    eta: Array | None,
    size: int | None,
    index_error: float,
) -> Fit:
    first_error = constants.START_ERROR if eta is None else index_error
    fits = _leaders([refine(task, start, constants.ROUGH_STEPS, eta, first_error) for start in starts], len(starts))
    settled: list[Fit] = []
    for round_number, leniency in enumerate((*leniencies, *[1.0] * constants.MOST_ROUNDS)):
        advancing: dict[bytes, Fit] = {}
        for fit, proposal in zip(fits, _reselected(task, fits, leniency, size), strict=True):
            unchanged = proposal.pattern == as_sparse(fit).pattern
            if unchanged and leniency == 1:
                settled.append(fit)
            elif proposal.pattern not in advancing:
                start = fit.structure if unchanged else proposal
                moved = refine(task, start, constants.ROUGH_STEPS, fit.smooth.eta, index_error)
                if round_number > len(leniencies) and moved.criterion > fit.criterion - constants.STALL * moved.df:
                    settled.append(min(fit, moved, key=lambda fit: fit.criterion))
                else:
                    advancing[proposal.pattern] = moved
                    # Where a link is level at all its rows, as for exclusive or, no column seems to be of any use.
                    if not size and moved.criterion > fit.criterion + constants.CLEAR_GAIN:
                        settled.append(fit)
        # The worse half drops out each round, so that many starts cost little more than twice the first round.
        if not (fits := _leaders(list(advancing.values()), max(2, (len(fits) + 1) // 2))):
            break
    return min(settled + fits, key=lambda fit: fit.lenient_criterion)


def neighbours(fit: Fit, count: int) -> list[Sparse]:
    """The fit with each of the most promising entries added in turn.

    While a column is missing the link is blurred, and hides most of what that column would gain.
    """
    offer = _offer(fit, score_statistics([fit])[0], None)
    pool = np.flatnonzero(offer.any(axis=1))
    offered, values = offer[pool], fit.task.design.columns(pool)
    sweep, found = _sweep(fit, pool, values, offered), []
    worth = sweep.worth() * ~sweep.active
    for entry in np.argsort(-worth, kind="stable")[: min(count, np.count_nonzero(worth))]:
        sweep.toggle(entry)
        found.append(_solution(sweep, pool, values, offered))
        sweep.toggle(entry)
    return found


def column_worths(fit: Fit) -> Array:
    """What dropping each column in use would cost, as a multiple of its penalty."""
    structure = as_sparse(fit)
    worth = _sweep(fit, structure.columns, structure.values, structure.free).worth()
    return np.bincount(structure.free.T.nonzero()[1], worth) / (
        fit.task.column_penalty * fit.dispersion * fit.unevenness
    )


def search_df(fit: Fit) -> float:
    """The degrees of freedom that went into choosing the columns. Those near the threshold, in or out, spend them.

    It is Tibshirani's formula for a hard threshold, with each column's statistic in the place of its mean.
    """
    threshold = np.sqrt(fit.task.column_penalty)
    statistics = score_statistics([fit])[0].max(axis=1) / fit.score_dispersion
    statistics[as_sparse(fit).columns] = column_worths(fit) * fit.task.column_penalty
    return float(threshold * stats.norm.pdf(threshold - np.sqrt(statistics[fit.task.design.statistics.varies])).sum())


def has_few_values(fit: Fit) -> bool:
    """Whether the rows share a few values of the indices, as with markers, so that a link has no slope to speak of."""
    first = fit.structure.indices[fit.task.likelihood.weights > 0, 0]
    return bool(len(np.unique(first.round(9))) * constants.ROWS_PER_COLUMN < fit.task.likelihood.n)


def most_columns(task: Task) -> int:
    return max(
        min(int(task.likelihood.n_informative) // constants.ROWS_PER_COLUMN, constants.MOST_PARAMETERS // 2),
        len(task.forced) + 1,
    )


def _of_either_sign(start: Sparse) -> list[Sparse]:
    """With the positive part of its last direction, and with the negative part, if it has those."""
    last = np.arange(start.free.shape[1]) == start.free.shape[1] - 1
    parts = (start.coefficients * ~(last & (sign * start.coefficients < 0)) for sign in (1, -1))
    return [replace(start, coefficients=own) for own in parts if np.abs(own[:, -1]).max() > 1e-9] or [start]


def _with_small_weights(fit: Fit) -> Fit:
    """The sign constraint selects by itself, and keeps small weights of correlated columns that a penalty would not.

    Among many columns it also keeps much noise, so there the weights that it adds must pay for themselves together.
    """
    task, structure = fit.task, as_sparse(fit)
    most = min(task.likelihood.n_informative / constants.ROWS_FOR_ONE_STEP, constants.MOST_DENSE_PARAMETERS)
    if fit.k > 1 or task.n_varying > most or not task.design.fits_in_memory():
        return fit
    columns = np.union1d(structure.columns, np.flatnonzero(task.design.statistics.varies))
    start = Mixture(columns, task.design.columns(columns), structure.over(columns)[0], np.ones((len(columns), 1), bool))
    whole = refine(task, start, constants.FINAL_STEPS, fit.smooth.eta)
    unused = (np.abs(as_sparse(whole).coefficients[:, 0]) < 1e-9) & ~np.isin(columns, task.forced)
    whole = refine(task, as_sparse(whole).without(np.flatnonzero(unused)), constants.ROUGH_STEPS, whole.smooth.eta)
    pays = fit.smooth.cost - whole.smooth.cost > 2 * (whole.structure.df - structure.df)
    return whole if pays or task.n_varying <= constants.FEW_COLUMNS else fit


def _pruned(fit: Fit) -> Fit:
    """Useless columns can hold each other in place through a link that bends to suit them. Try refits without them."""
    while True:
        structure, worths = as_sparse(fit), column_worths(fit)
        worths[np.isin(structure.columns, fit.task.forced)] = np.inf
        order = np.argsort(worths, kind="stable")
        doubtful = min(int((worths < constants.DECISIVE).sum()), len(worths) - 1)
        counts = {min(doubtful, count) for count in (1, 2, 4)} - {0}
        trials = [
            refine(fit.task, structure.without(order[:count]), constants.ROUGH_STEPS, fit.smooth.eta)
            for count in sorted(counts)
        ]
        if (best := min([fit, *trials], key=lambda fit: fit.criterion)) is fit:
            return fit
        fit = best


def _without_slight_columns(fit: Fit) -> Fit:
    """Between few values of an index the link's slopes are free, and can be set to suit a useless column.

    So the slightest column must be worth its penalty to a fit that has never seen it, unless its worth is beyond doubt.
    """
    structure, task = as_sparse(fit), fit.task
    sizes = np.where(np.isin(structure.columns, task.forced), np.inf, np.abs(structure.coefficients[:, 0]))
    if len(sizes) < 2 or np.isinf(sizes.min()) or task.link == "linear" or not has_few_values(fit):
        return fit
    rest = refine(task, structure.without(np.array([sizes.argmin()])), constants.FINAL_STEPS, fit.smooth.eta)
    statistic = score_statistics([rest])[0][structure.columns[sizes.argmin()], 0] / rest.score_dispersion
    is_needed = statistic > task.column_penalty or rest.criterion > fit.criterion + constants.CLEAR_GAIN
    return fit if is_needed else _without_slight_columns(rest)


def _leaders(fits: list[Fit], count: int) -> list[Fit]:
    fits = sorted(fits, key=lambda fit: fit.lenient_criterion)[:count]
    return [fit for fit in fits if not fit.lenient_criterion > fits[0].lenient_criterion + constants.HOPELESS]


def _reselected(task: Task, fits: list[Fit], leniency: float, size: int | None) -> list[Sparse]:
    """For each fit, the best entries among its own and the most promising others, by its quadratic model."""
    offers = [_offer(fit, statistics, size) for fit, statistics in zip(fits, score_statistics(fits), strict=True)]
    pools, proposals = [np.flatnonzero(offer.any(axis=1)) for offer in offers], []
    for fit, offer, pool, values in zip(fits, offers, pools, gather(task.design, pools), strict=True):
        model = linearise(fit, [_some(values, own) for own in offer[pool].T], mixing=1.0)
        proposals.append(best_entries(fit, task, model, pool, values, offer[pool], leniency, size))
    return proposals


def best_entries(
    fit: Fit,
    task: Task,
    model: Linearised,
    pool: Array,
    values: Array,
    offered: Array,
    leniency: float = 1.0,
    size: int | None = None,
) -> Sparse:
    """Among the `offered` entries of the `pool` of columns, by a quadratic model of those, at the task's penalties."""
    sweep, unit = _sweep_of(fit, model, pool, offered), leniency * fit.dispersion * fit.unevenness
    most = max(min(2 * len(as_sparse(fit).columns) + 4, most_columns(task)), fit.k)
    kept = _anchors(as_sparse(fit).over(pool)[0], np.isin(pool, task.forced)).T[offered.T]
    penalties = unit * task.first_penalty(fit.k), unit * task.entry_penalty(fit.k)
    select(sweep, SubsetPenalty(offered.T.nonzero()[1], *penalties, kept, size or 1, size or most))
    return _solution(sweep, pool, values, offered)


def _solution(sweep: Sweep, pool: Array, values: Array, offered: Array) -> Sparse:
    coefficients, free = np.zeros(offered.shape), np.zeros(offered.shape, bool)
    # The nudge keeps an index from vanishing where the link is flat.
    coefficients.T[offered.T], free.T[offered.T] = sweep.solution + 1e-12 * sweep.active, sweep.active
    used = free.any(axis=1)
    return Sparse(pool[used], values[:, used], coefficients[used], free[used])


def _offer(fit: Fit, statistics: Array, size: int | None) -> Array:
    """Mask of the entries to examine exactly: (d, k)."""
    task, structure = fit.task, as_sparse(fit)
    offer = structure.over(np.arange(len(statistics)))[1]
    statistics[structure.columns] *= 2 * task.column_penalty / task.entry_penalty(fit.k)  # theirs is the lower
    for own, taken in zip(statistics.T, offer.T, strict=True):
        taken[largest(own * ~taken, constants.CANDIDATES + (size or int(taken.sum())))] = True
    offer[task.forced] = True
    return offer


def _anchors(coefficients: Array, forced: Array) -> Array:
    """Entries that must stay: the largest in each forced column and, lest indices merge, one column of its own each."""
    anchors, sizes = np.zeros(coefficients.shape, bool), np.abs(coefficients)
    if sizes.shape[1] > 1:
        anchors[linear_sum_assignment(sizes, maximize=True)] = True
    anchors[forced, sizes[forced].argmax(axis=1)] = True
    return anchors


def _sweep(fit: Fit, pool: Array, values: Array, offered: Array) -> Sweep:
    return _sweep_of(fit, linearise(fit, [_some(values, own) for own in offered.T], mixing=1.0), pool, offered)


def _sweep_of(fit: Fit, model: Linearised, pool: Array, offered: Array) -> Sweep:
    present, active = (array.T[offered.T] for array in as_sparse(fit).over(pool))
    signs = np.repeat(as_sparse(fit).signs, offered.sum(axis=0)) if fit.task.positive else None
    return Sweep(model.information, model.gradient + model.information @ present, active, signs)


def _some(values: Array, mask: Array) -> Array:
    return values if mask.all() else values.compress(mask, axis=1)
