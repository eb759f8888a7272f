"""The Gauss–Newton step with each column set free in turn.

The step is the same whether or not the search chose that column, so the choice does not bias it. The link and the
fit's own parameters are projected out, and all columns share one pass over X, which is made where X lies.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._design.storage import spans
from steinindex._inference.adjustment import COLLINEAR
from steinindex._inference.one_step import Regression
from steinindex._inference.sandwich import ENTRIES_AT_ONCE, Units, row_spans, through

MOST_FACTORS = 2**23  # entries, by which one pass multiplies X


@dataclass(frozen=True, eq=False)
class Freed:
    """For each column, the coefficients that it gets when added to the regression, and their covariance."""

    steps: Array  # (d, k)
    covariances: Array  # (d, k, k)
    overlaps: Array  # of its derivatives with the basis, (d, k, p)
    aliased: Array  # mask of the columns that add nothing; their steps and covariances are zero

    @classmethod
    def none(cls, regression: Regression) -> Self:
        """For a regression that has every column already."""
        d, (_, k, p) = regression.fit.task.design.n_columns, regression.loadings.shape
        return cls(np.zeros((d, k)), np.zeros((d, k, k)), np.zeros((d, k, p)), np.ones(d, bool))


def free_each_column(regression: Regression) -> Freed:
    moments = _by_sums if regression.whitened.profile is None else _by_columns
    overlaps, raw, gradients, meat = moments(regression)
    information = raw - overlaps @ overlaps.mT
    sizes = np.sqrt(raw.diagonal(axis1=1, axis2=2).clip(0)) + 1e-150
    aliased = np.linalg.eigvalsh(information / sizes[:, :, None] / sizes[:, None, :])[:, 0] < COLLINEAR
    information[aliased] = np.eye(raw.shape[1])
    inverse = np.linalg.inv(information) * ~aliased[:, None, None]
    return Freed(
        (inverse @ gradients)[:, :, 0], regression.floored(inverse @ meat @ inverse, inverse), overlaps, aliased
    )


def map_standardised(design: Design, function: Callable[[Array], Array], width: int = 1) -> Array:
    """`function(some columns of Z)`, which has a row for each of them, for all columns. One pass.

    It may run in another process. `width` says how many values it makes of each entry.
    """

    def of_columns(values: Array, columns: Array) -> Array:
        parts = spans(len(columns), ENTRIES_AT_ONCE // (width * design.n_rows))
        return np.vstack([function(design.standardise(values[span].T, columns[span])) for span in parts]).T

    _ = design.statistics
    return design.map_columns(of_columns, np.arange(design.n_columns)).T


def _by_sums(regression: Regression) -> tuple[Array, ...]:
    """For each column: its overlaps with the basis, its information, and the score and the meat of what is its own.

    The residualised derivatives are never formed: their sums of squares expand into sums over X. One pass.
    """
    design, units, basis = regression.fit.task.design.unweighted(), regression.units, regression.basis
    slopes, scores, (n, _, p) = regression.whitened.slopes, regression.scores, basis.shape
    d, k, repeats = design.n_columns, slopes.shape[2], units.repeats.clip(1)[:, None]
    totals = (
        None if units.groups is None else units.summing @ regression.whitened.scores(units, regression.errors, basis)
    )

    def of_basis(span: slice) -> Array:
        """For these functions of the basis: their part in each index, and each row's score times its unit's."""
        factors = np.empty((n, k, 2, span.stop - span.start))
        for rows in row_spans(n, factors[0].size):
            own = basis[rows, :, span]
            if totals is None or units.groups is None:
                of_unit = np.einsum("io,iop->ip", regression.errors[rows], own) / repeats[rows]
            else:
                of_unit = totals[units.groups[rows], span]
            factors[rows, :, 0], factors[rows, :, 1] = (
                through(slopes[rows], own),
                scores[rows, :, None] * of_unit[:, None],
            )
        return factors.reshape(n, -1)

    # Where the factors would dwarf X, as with many classes, further passes cost less than holding them all.
    first, *later = spans(p, max(MOST_FACTORS, n * d) // (2 * n * k))
    residuals = through(slopes, regression.residuals[:, :, None])[:, :, 0]
    squared = np.hstack([through(slopes, slopes), scores[:, :, None] * (scores / repeats)[:, None]])
    linear, squares = design.transpose_dot(np.hstack([residuals, of_basis(first)]), squared.reshape(n, -1))
    sums = [linear[:, k:], *(design.transpose_dot(of_basis(span))[0] for span in later)]
    overlaps, crossed = np.concatenate([own.reshape(d, k, 2, -1) for own in sums], axis=3).transpose(2, 0, 1, 3)
    gradients, (raw, meat) = linear[:, :k, None], np.split(squares.reshape(d, -1, k), 2, axis=1)
    if units.groups is not None:
        meat = _grouped_squares(design, units, scores)
    mixed = overlaps @ (np.tensordot(overlaps, regression.covariance, 1) / 2 - crossed).mT
    return overlaps, raw, gradients, meat + mixed + mixed.mT


def _by_columns(regression: Regression) -> tuple[Array, ...]:
    """Likewise where risk sets tie the rows together, so that each column's derivatives must be formed. One pass."""
    whitened, units, errors, step = regression.whitened, regression.units, regression.errors, regression.step
    (n, _, p), k, profile = regression.basis.shape, whitened.slopes.shape[2], whitened.profile
    assert profile is not None
    basis, parts = whitened.of_eta(regression.basis), whitened.scores(units, errors, regression.basis)

    def moments(values: Array) -> Array:
        functions = (values[:, :, None] * whitened.slopes).reshape(n, 1, -1)
        bent = profile.curvature_times(plain := whitened.of_eta(functions))
        overlaps = bent.T @ basis
        gradients = whitened.residuals[:, 0] @ functions[:, 0] - overlaps @ step
        own = whitened.scores(units, errors, functions) - parts @ overlaps.T
        own, plain, bent = (one.reshape(len(one), -1, k) for one in (units.summing @ own, plain, bent))
        raw, meat = np.einsum("ija,ijb->jab", plain, bent), np.einsum("ija,ijb->jab", own, own)
        found = np.concatenate([overlaps.reshape(-1, k, p), raw, gradients.reshape(-1, k, 1), meat], axis=2)
        return found.reshape(len(found), -1)

    found = map_standardised(regression.fit.task.design, moments, 4 * k)
    return tuple(np.split(found.reshape(len(found), k, -1), [p, p + k, p + k + 1], axis=2))


def _grouped_squares(design: Design, units: Units, scores: Array) -> Array:
    """Σ over groups of the outer square of Σᵢ zᵢⱼ scores[i], for each column j: (d, k, k). One pass, by columns."""
    weighted, k = [units.summing.multiply(own).tocsr() for own in scores.T], scores.shape[1]

    def squares(values: Array) -> Array:
        sums = np.stack([own @ values for own in weighted])
        return np.einsum("agj,bgj->jab", sums, sums).reshape(-1, k * k)

    return map_standardised(design, squares, k).reshape(-1, k, k)
