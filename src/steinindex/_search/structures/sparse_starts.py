"""Sparse starts for a further index, from first and second Stein moments of what is still unexplained."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, stats

from steinindex._common.aliases import Array
from steinindex._common.linalg import inverse_cholesky, positive_part, regularised, weighted_covariance, weighted_mean
from steinindex._search import constants
from steinindex._search.constants import Effort
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.structures import probes
from steinindex._search.structures.low_rank import rank_penalty
from steinindex._search.structures.sparse import Sparse, as_sparse, gather, most_columns
from steinindex._solvers.beam import beam_search
from steinindex._solvers.stepwise import SubsetPenalty, Sweep, select
from steinindex._solvers.vectors import chance_gain, largest


@dataclass(frozen=True, eq=False)
class Start:
    columns: Array
    coefficients: Array
    statistic: float  # about the deviance that it saves


def sparse_starts(fit: Fit, effort: Effort, only_promising: bool) -> list[Sparse]:
    """The fit's directions, each time with one more."""
    task, structure = fit.task, as_sparse(fit)
    residuals = probes.residuals(fit)
    starts = first_order(fit, residuals, effort) if fit.k or not effort.beam else []
    starts += second_order(fit, residuals, effort) if effort.beam else []

    is_new, by_chance = ~structure.support(task.design.n_columns), chance_gain(task.n_varying)

    def promise(start: Start, safety: float = constants.SAFETY_SHARE) -> float:
        """The statistic, less what the best such start would show by chance."""
        new = np.count_nonzero(is_new[start.columns])
        return start.statistic - (1 - safety) * by_chance * new - constants.OLD_COLUMN_GAIN * (len(start.columns) - new)

    chosen: list[Start] = []
    least = constants.LEAST_PROMISE + 2 * (residuals.shape[1] - 1)  # a further index needs a slope for each output
    most = min(effort.starts, max(constants.START_ROWS // int(task.likelihood.n + 1), constants.EFFORTS[1].starts))
    for start in sorted(starts, key=promise, reverse=True):
        if len(chosen) == most:
            break
        if only_promising and promise(start, 0.0) < least:
            continue
        if chosen and promise(chosen[0]) > max(2 * promise(start), constants.HOPELESS):
            break
        if not _is_spanned(start, structure) and not any(_alike(start, other) for other in chosen):
            chosen.append(start)
    if not chosen:
        return []
    supports = [np.unique(np.concatenate([structure.columns, start.columns, task.forced])) for start in chosen]
    return [
        _extended(task, structure, start, columns, values)
        for start, columns, values in zip(chosen, supports, gather(task.design, supports), strict=True)
        if not only_promising or promise(_reappraised(fit, residuals, start, columns, values), 0.0) >= 0
    ]


def _reappraised(fit: Fit, residuals: Array, start: Start, columns: Array, values: Array) -> Start:
    """With a statistic scaled by its own terms, if that is far smaller, as when rare nonzeros meet by chance."""
    weights, index = (
        fit.task.likelihood.weights,
        values[:, np.searchsorted(columns, start.columns)] @ start.coefficients,
    )
    index = probes.standardised(index[:, None], weights).clip(-constants.MOMENT_CLIP, constants.MOMENT_CLIP)
    terms = np.hstack([probes.products(fit, residuals) * index, residuals * probes.standardised(index**2, weights)])
    statistic = ((weights @ terms) ** 2 / (weights @ terms**2 + 1e-300)).max()
    return replace(start, statistic=statistic) if constants.OVERSTATED * statistic < start.statistic else start


def first_order(fit: Fit, residuals: Array, effort: Effort) -> list[Start]:
    """Screen columns by the first moment of each probe, then undo their correlation by regression."""
    task, weights, products = fit.task, fit.task.likelihood.weights, probes.products(fit, residuals)
    products = probes.beyond_indices(fit, products, False)
    statistics = (
        task.design.transpose_dot(products)[0] ** 2 / task.likelihood.n
        + 1e-200 * task.design.statistics.varies[:, None]
    )
    active = np.union1d(as_sparse(fit).columns, task.forced)
    top = min(constants.LARGEST_START // 2, len(statistics))
    strength = np.partition(statistics, -top, axis=0)[-top:].sum(axis=0)
    strongest = np.argsort(-strength)[: 2 * effort.starts]
    pools = [np.union1d(active, largest(statistics[:, which], constants.CANDIDATES)) for which in strongest]
    starts = []
    for which, pool, values in zip(strongest, pools, gather(task.design, pools), strict=True):
        weighted = weights[:, None] * values
        sweep = Sweep(weighted.T @ values, products[:, which] @ weighted, none := np.zeros(len(pool), bool))
        most = min(max(constants.LARGEST_START, len(active)), most_columns(task))
        select(
            sweep,
            SubsetPenalty(np.arange(len(pool)), constants.START_LENIENCY * task.column_penalty, 0.0, none, 1, most),
        )
        starts.append(Start(pool[sweep.active], sweep.solution[sweep.active], sweep.objective))
    return starts


def discriminant_start(task: Task, most: int) -> Sparse:
    """Up to `most` canonical variates of the outputs, on the columns that a forward selection picks."""
    (responses, weights), n = task.likelihood.linear_problem(), task.likelihood.n
    sizes, axes = positive_part(weighted_covariance(responses, weights))
    responses, weights = (
        (responses - weighted_mean(responses, weights)) @ (axes / np.sqrt(sizes)),
        weights / weights.sum(),
    )
    statistics = (task.design.transpose_dot(responses)[0] ** 2).sum(axis=1)
    pool = np.union1d(largest(statistics, min(most_columns(task), constants.DISCRIMINANT_COLUMNS)), task.forced)
    values, chosen = task.design.columns(pool), np.isin(pool, task.forced)
    table, d = weighted_covariance(np.hstack([values, responses]), weights), len(pool)
    left, penalty = table.copy(), stats.chi2.isf(stats.chi2.sf(task.column_penalty, 1), len(sizes))
    for step in range(d):  # each sweeps the best column out of the others and of the responses
        unexplained = np.linalg.solve(regularised(left[d:, d:], 1e-6), left[d:, :d])
        gains = n * (left[d:, :d] * unexplained).sum(axis=0) / (left.diagonal()[:d] + 1e-6)
        best = np.searchsorted(pool, task.forced[step]) if step < len(task.forced) else gains.round(6).argmax()
        if gains[best] < penalty and step >= len(task.forced):
            break
        chosen[best] = True
        left -= np.outer(left[best], left[best]) / (left[best, best] + 1e-12)
    own = np.flatnonzero(chosen)
    whiten = inverse_cholesky(regularised(table[np.ix_(own, own)], 1e-6)) if len(own) else np.eye(0)
    directions, correlations, _ = np.linalg.svd(whiten @ table[own, d:], full_matrices=False)
    by_chance = [rank_penalty((len(own), len(sizes)), rank) for rank in range(len(correlations))]
    k = min(int(np.cumprod(n * correlations**2 > by_chance).sum()), most)
    coefficients = whiten.T @ directions[:, :k]
    # Any basis of their span will do. This one gives each index a column that no other has.
    leading = np.sort(linalg.qr(coefficients.T, mode="r", pivoting=True)[1][:k]) if k else own[:0]
    coefficients = (coefficients @ np.linalg.inv(coefficients[leading])).round(9)
    return Sparse(pool[own], values[:, own], coefficients, coefficients != 0)


def second_order(fit: Fit, residuals: Array, effort: Effort) -> list[Start]:
    """Beam search in the second moment of the columns that show most on its diagonal or in the first moment."""
    task, weights, active = fit.task, fit.task.likelihood.weights, as_sparse(fit).columns
    root_n, residuals = np.sqrt(task.likelihood.n), probes.beyond_indices(fit, residuals, True)
    pool = np.flatnonzero(task.design.statistics.varies)
    if len(pool) > effort.columns:
        linear, squares = task.design.transpose_dot(residuals, residuals)
        pool = np.union1d(active, largest((linear**2 + squares**2 / 2).sum(axis=1), effort.columns))

    residuals = residuals[:, : max(constants.SECOND_ORDER_PROBES, constants.PROBE_ENTRIES // len(pool) ** 2)]
    design = task.design  # the whole task need not travel to where X is

    def moments(block: Array, weights: Array, residuals: Array) -> tuple[Array, Array, Array]:
        values = design.standardise(block, pool).clip(-constants.MOMENT_CLIP, constants.MOMENT_CLIP)
        factors = weights[:, None] * np.column_stack([np.ones(len(block)), residuals])
        seconds = np.stack([values.T @ (factor[:, None] * values) for factor in factors.T])
        return factors.T @ values, seconds, weights @ np.square(values * values)

    firsts, seconds, fourths = design.sum_rows(moments, weights, residuals, columns=pool, entries=2**19)
    covariance, known = seconds[0] / task.likelihood.n, np.searchsorted(pool, active)
    # The squares of mostly empty columns vary far more than those of normal ones.
    starts, cumulants = [], (fourths / task.likelihood.n - 3 * covariance.diagonal() ** 2).clip(0)
    firsts, seconds = firsts[1:] / root_n, seconds[1:] / root_n
    if len(seconds) > constants.SECOND_ORDER_PROBES:  # the combinations of many outputs that bend the most
        flat = seconds.reshape(len(seconds), -1)
        combinations = np.linalg.eigh(flat @ flat.T)[1].T[::-1][: constants.SECOND_ORDER_PROBES]
        firsts, seconds = combinations @ firsts, np.tensordot(combinations, seconds, 1)
    for first, second in zip(firsts, seconds, strict=True):
        size = min(constants.LARGEST_START, most_columns(task))
        found = beam_search(
            first, second, covariance, cumulants, effort.beam, size, min(2 * effort.starts, constants.KEPT_PER_SIZE)
        )
        starts += [Start(pool[vector != 0], vector[vector != 0].astype(float), value) for value, vector in found]
        # Equal weights on a few columns cannot follow a direction that is spread over many.
        used = np.union1d(known, np.flatnonzero(np.any([vector for _, vector in found], axis=0)))
        for within in (known, used)[not len(known) : 1 + (len(used) <= most_columns(task))]:
            block = np.ix_(within, within)
            starts += _eigenvectors(pool[within], second[block], covariance[block], cumulants[within])
    return starts


def _eigenvectors(columns: Array, second: Array, covariance: Array, cumulants: Array) -> list[Start]:
    """The most convex and the most concave direction."""
    whiten = inverse_cholesky(regularised(covariance, constants.WHITENING_RIDGE)).T
    values, vectors = np.linalg.eigh(whiten.T @ second @ whiten)
    ends = zip(values[[0, -1]], (whiten @ vectors[:, [0, -1]]).T, strict=True)
    return [Start(columns, vector, value**2 / (2 + cumulants @ vector**4)) for value, vector in ends]


def _is_spanned(start: Start, structure: Sparse) -> bool:
    if not np.isin(start.columns, structure.columns).all():
        return False
    direction = np.zeros(len(structure.columns))
    direction[np.searchsorted(structure.columns, start.columns)] = start.coefficients
    rest = direction - structure.coefficients @ np.linalg.lstsq(structure.coefficients, direction)[0]
    return bool(np.linalg.norm(rest) <= 1e-4 * np.linalg.norm(direction))


def _alike(one: Start, other: Start) -> bool:
    _, here, there = np.intersect1d(one.columns, other.columns, assume_unique=True, return_indices=True)
    overlap = one.coefficients[here] @ other.coefficients[there]
    return bool(
        abs(overlap) > constants.ALIKE_COSINE * np.linalg.norm(one.coefficients) * np.linalg.norm(other.coefficients)
    )


def _extended(task: Task, structure: Sparse, start: Start, columns: Array, values: Array) -> Sparse:
    (known, free), direction = structure.over(columns), np.zeros(len(columns))
    direction[np.searchsorted(columns, start.columns)] = start.coefficients + 1e-12
    direction[~free.any(axis=1) & (direction == 0)] = 1e-12  # the forced columns
    roots = np.sqrt(task.likelihood.weights)
    index = roots * (values @ direction)
    overlap = np.linalg.lstsq(roots[:, None] * structure.indices, index)[0]
    if np.linalg.norm(roots * (structure.indices @ overlap)) > constants.REPEAT_COSINE * np.linalg.norm(index):
        direction -= known @ overlap  # it nearly repeats the indices found so far, so keep only what is new
    return Sparse(columns, values, np.column_stack([known, direction]), np.column_stack([free, direction != 0]))
