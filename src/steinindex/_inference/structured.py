"""Estimates for a sparse or low-rank fit, or for one on all the columns."""

from typing import Any

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.wording import quoted
from steinindex._inference.adjustment import adjusted_columns
from steinindex._inference.estimates import Estimates, Ratios, Shares, wald_statistics
from steinindex._inference.freed import Freed, free_each_column
from steinindex._inference.one_step import Regression, Tangent
from steinindex._inference.sandwich import Units
from steinindex._search.constants import FINAL_STEPS
from steinindex._search.refinement.refine import refine
from steinindex._search.refinement.task import Fit
from steinindex._search.structures.low_rank import LowRank
from steinindex._search.structures.sparse import Sparse, as_sparse, has_few_values

ALIASED = "Collinear with other columns, so its own effect cannot be told from theirs."
UNIDENTIFIED = "The data do not determine this coefficient: the link could make up for a change in it."
ALONE = "The only column of its index, so its coefficient is ±1 by definition."
ANCHOR = "Held at zero to fix the rotation of the indices."
MOST_OVERLAPS = 10**8  # of a column with a parameter, in one index; each takes about 40 bytes
TOO_LARGE = f"Columns times indices times parameters exceed {MOST_OVERLAPS:,}, too many to test in memory."
CLEAR = 25.0  # a test statistic that chance does not reach
MOST_DROP_TESTS = 20
VAGUE = 1e3  # a standard error this many times the index's own spread comes from a singular problem


def trend_estimates(null: Fit, held: Array, units: Units, note: str) -> Estimates:
    """Tests for a straight-line trend with each column, which need no index. The `held` columns are held fixed."""
    n_outputs, values = null.smooth.eta.shape[1], null.task.design.columns(held)
    tangent = Tangent(held, [values] * n_outputs, [np.eye(len(held))] * n_outputs)
    regression = Regression.of(null, tangent, units)
    if _is_too_large(regression):
        return Estimates.none(null.task.design.n_columns, TOO_LARGE)
    freed = free_each_column(regression)
    wald = np.where(freed.aliased, np.nan, wald_statistics(freed.steps, freed.covariances))
    if len(held):
        wald[held] = wald_statistics(
            regression.loadings @ regression.step, regression.covariance_of(regression.loadings)
        )
    return Estimates(None, wald, n_outputs, regression.df, np.full((len(wald), 1), note, object))


def structured_estimates(fit: Fit, units: Units, labels: list[Any], scale: Array, shares: bool = False) -> Estimates:
    """For coefficients of the standardised columns divided by `scale`, of shape (d, 1), or for their `shares`."""
    design, structure = fit.task.design, fit.structure
    tangent = _low_rank_tangent(structure) if isinstance(structure, LowRank) else _sparse_tangent(fit)
    regression = Regression.of(fit, tangent, units)
    if _is_too_large(regression):
        return Estimates.none(design.n_columns, TOO_LARGE)
    inside = tangent.columns
    has_all = not isinstance(structure, LowRank) and len(inside) == fit.task.n_varying
    freed = Freed.none(regression) if has_all else free_each_column(regression)
    start = structure.directions(design.n_columns)
    # Freeing a column displaces what the tangent gave it.
    remains = np.eye(fit.k) - regression.loadings @ freed.overlaps[inside].mT
    values, outer = start + freed.steps, freed.covariances.copy()
    values[inside] = start[inside] + (remains @ freed.steps[inside, :, None])[:, :, 0]
    outer[inside] = remains @ outer[inside] @ remains.mT

    def moved(loadings: Array) -> tuple[Array, Array]:
        total, covariances = values.copy(), outer.copy()
        total[inside] += loadings @ regression.step
        covariances[inside] += regression.covariance_of(loadings)
        return total, covariances

    wald = wald_statistics(*moved(regression.loadings))
    loadings = _without_rotation(start[inside], regression.loadings)
    coefficients, covariances = moved(loadings)
    variances = covariances.diagonal(axis1=1, axis2=2)
    # The columns with a weight were picked for its sign, so their sum alone would be too large.
    own = ((start[inside] != 0) | (shares and len(inside) == fit.task.n_varying)) / scale[inside]
    members = own * (start[inside] + loadings @ regression.step)
    lengths, positions = np.zeros((4, *start.shape)), np.full(len(start), len(inside))
    positions[inside] = np.arange(len(inside))
    for a in range(fit.k):
        of_rest = (_sum_of_rest if shares else _length_of_rest)(
            members[:, a], own[:, a, None] * loadings[:, a], regression
        )
        lengths[:, :, a] = of_rest[:, positions]

    notes = np.full(start.shape, "", object)
    lost = freed.aliased & ~np.isin(np.arange(len(start)), inside)
    _note_partners(notes, freed, regression, inside, np.flatnonzero(lost & design.statistics.varies), labels)
    vague = variances > VAGUE**2
    anchors = (start == 0) & (variances < 1e-8 * np.median(variances[inside], axis=0))
    alone = (start != 0) & (np.count_nonzero(own, axis=0) == 1)
    notes[alone], notes[anchors], notes[vague], notes[lost] = ALONE, ANCHOR, UNIDENTIFIED, ALIASED
    wald[lost | vague.all(axis=1)] = np.nan
    coefficients[vague | anchors | lost[:, None]] = np.nan
    lengths[0, alone], lengths[1, alone] = 0, np.nan
    is_complete = isinstance(structure, LowRank) or len(inside) + lost.sum() >= design.n_columns
    ratios = (Shares if shares else Ratios)(coefficients / scale, variances / scale**2, *lengths)
    if not isinstance(structure, LowRank):
        wald = _with_drop_tests(fit, inside, wald, regression.dispersion)
    return Estimates(ratios, wald, fit.k, regression.df, notes, is_complete)


def _with_drop_tests(fit: Fit, inside: Array, wald: Array, dispersion: float) -> Array:
    """On an index of few values the link can make up for any small change in a coefficient, but not for its loss.

    So a column in use that seems idle is dropped, with the others free to take its place, and the fit repeated.
    """
    structure, wald = as_sparse(fit), wald.copy()
    idle = np.flatnonzero(~(wald[structure.columns] > CLEAR))
    if len(structure.columns) <= fit.k or len(idle) > MOST_DROP_TESTS or not has_few_values(fit):
        return wald
    columns = np.union1d(inside, structure.columns)
    coefficients, values = structure.over(columns)[0], fit.task.design.columns(columns)
    for column in structure.columns[idle]:
        rest = Sparse(columns, values, coefficients + 1e-9, np.ones(coefficients.shape, bool))
        without = refine(fit.task, rest.without(np.flatnonzero(columns == column)), FINAL_STEPS)
        rise = (without.smooth.deviance - fit.smooth.deviance) / max(dispersion, without.score_dispersion)
        if (loss := max(rise - fit.smooth.df, 0.0)) > CLEAR or np.isnan(wald[column]):
            wald[column] = np.fmax(wald[column], loss)
    return wald


def _is_too_large(regression: Regression) -> bool:
    return regression.fit.task.design.n_columns * int(np.prod(regression.loadings.shape[1:])) > MOST_OVERLAPS


def _sparse_tangent(fit: Fit) -> Tangent:
    """Every column may enter every index, so that nothing rests on the zeros within the selected rows."""
    columns = adjusted_columns(fit)
    return Tangent(columns, [fit.task.design.columns(columns)] * fit.k, [np.eye(len(columns))] * fit.k)


def _low_rank_tangent(structure: LowRank) -> Tangent:
    """Each direction may move among the matrices of its rank, and towards the other directions."""
    d, features, moves = structure.samples.design.n_columns, [], []
    for a, own in enumerate(structure.components):
        matrices = np.array([own.after(step) - own.matrix for step in np.eye(own.features.shape[1])])
        features.append(np.hstack([own.features, np.delete(structure.indices, a, axis=1)]))
        moves.append(np.hstack([structure.samples.coefficients(matrices), np.delete(structure.directions(d), a, 1)]))
    return Tangent(np.arange(d), features, moves)


def _without_rotation(directions: Array, loadings: Array) -> Array:
    """Only the span of the directions is determined. Each is kept from moving along the others where it is zero.

    If it has no such zeros it is kept from moving along them at all, and estimates the nearest direction in the span.
    """
    loadings = loadings.copy()
    for a in range(directions.shape[1]):
        roots = np.where(directions[:, a] == 0, 1.0, 1e-4)[:, None]
        shares = np.linalg.lstsq(roots * directions, roots * loadings[:, a])[0]
        loadings[:, a] -= np.delete(directions, a, axis=1) @ np.delete(shares, a, axis=0)
    return loadings


def _length_of_rest(members: Array, loadings: Array, regression: Regression) -> Array:
    """For each column, the length of the other members, its variance, covariance with the column's own, and excess.

    The members are one direction's nonzero coefficients, in the units of X.
    """
    spread = loadings @ regression.covariance
    variances = np.einsum("jp,jp->j", spread, loadings)
    # A last row leaves nothing out, for the columns outside the tangent.
    gradients = _sums_of_others(members[:, None] * loadings)
    lengths = np.sqrt(_sums_of_others(members**2)) + 1e-300
    gradients /= lengths[:, None]
    along = np.einsum("jp,jp->j", gradients @ regression.covariance, gradients)
    covariances = np.append(np.einsum("jp,jp->j", spread, gradients[:-1]), 0)
    return np.array([lengths, along + (1e-12 * lengths) ** 2, covariances, _sums_of_others(variances) - along])


def _sum_of_rest(members: Array, loadings: Array, regression: Regression) -> Array:
    """Like `_length_of_rest`, for the sum, which noise does not inflate."""
    sums, gradients = _sums_of_others(members), _sums_of_others(loadings)
    spread = gradients @ regression.covariance
    variances = np.einsum("jp,jp->j", spread, gradients) + (1e-12 * sums) ** 2
    return np.array([sums, variances, np.append(np.einsum("jp,jp->j", spread[:-1], loadings), 0), 0 * sums])


def _sums_of_others(values: Array) -> Array:
    """Without each row in turn, and last with all. Subtracting a row from the total could cancel every digit."""
    zero = np.zeros_like(values[:1])
    before, after = np.concatenate([zero, values]).cumsum(axis=0), values[:0:-1].cumsum(axis=0)[::-1]
    return before + np.concatenate([after, zero, zero])


def _note_partners(
    notes: Array, freed: Freed, regression: Regression, inside: Array, lost: Array, labels: list[Any]
) -> None:
    """A coefficient that absorbs a collinear column's is a sum or a contrast, as a category's is with its baseline."""
    absorbs = np.abs(regression.loadings[:, 0] @ freed.overlaps[lost, 0].T) > 1e-3
    for column, own in zip(inside, absorbs, strict=True):
        if own.any():
            notes[column] = f"Measured with the collinear {quoted((labels[j] for j in lost[own]), 3)} held at zero."
