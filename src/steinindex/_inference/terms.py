"""Tests of whole terms and factors."""

import numpy as np
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._common.linalg import block_spans, inverse_cholesky, regularised
from steinindex._inference.method import ROWS_PER_PARAMETER
from steinindex._inference.sandwich import Whitened, orthonormalising, row_spans
from steinindex._inference.training import Training

MOST_LEVELS = 1000  # times indices, that are fitted at once


def whole_column_p_values(training: Training) -> Array:
    """For each input column, or NaN. A Wald test of functions that are fixed in advance and fitted without a penalty.

    Of the sandwich variance and the model's own, it takes the one that gives the larger p-value.
    """
    task, units = training.task, training.units
    p_values = np.full(task.columns.count, np.nan)
    factors = np.flatnonzero(task.columns.summed(task.design.statistics.varies) > 1)
    if not (task.terms.pieces or len(factors)) or units.are_too_few:
        return p_values
    fit = training.link_fit
    smooth, whitened, columns = fit.smooth, Whitened.of(fit), np.union1d(task.terms.owners, factors).astype(int)
    n, n_outputs = whitened.residuals.shape

    def whiten(values: Array, factors: Array = whitened.constants) -> Array:
        return (factors[:, :, :, None] * values[:, None, None, :]).reshape(len(values) * n_outputs, -1)

    # A curve's detail would spread the test's power thin.
    is_tested = task.terms.per_function([piece.kind != "detail" for piece in task.terms.pieces])
    is_tested, size = is_tested.astype(bool), len(task.columns.coefficients_of(factors)) * whitened.slopes.shape[2]
    if size > min(MOST_LEVELS, task.likelihood.n / 2):
        columns, factors = np.unique(task.terms.owners), factors[:0]
    if not len(columns):
        return p_values

    def functions(column: int) -> Array:
        of_term = smooth.values[:, smooth.basis.size :][:, is_tested & (task.terms.owners == column)]
        levels = task.design.columns(task.columns.coefficients_of(column if column in factors else []))
        both = np.hstack([whiten(of_term), whiten(levels, whitened.slopes)])
        return both @ orthonormalising(both.T @ both)

    tested = [functions(column) for column in columns]
    # The link is held fixed, and the index is free in its stead: a link could absorb a factor that rules the index.
    is_nuisance = np.r_[np.arange(smooth.basis.size) == 0, ~is_tested]
    indexed = np.flatnonzero(training.directions.any(axis=1) & ~np.isin(task.columns.owners, factors))
    values = task.design.columns(indexed) if ROWS_PER_PARAMETER * len(indexed) * fit.k < task.likelihood.n else None
    rest = training.directions * ~np.isin(task.columns.owners, factors)[:, None]
    moves = whiten(task.design.dot(rest) if values is None else values, whitened.slopes)
    spans = block_spans(tested)
    table = np.empty((n * n_outputs, spans[-1].stop + is_nuisance.sum() * n_outputs + moves.shape[1]))
    for rows in row_spans(n, n_outputs * table.shape[1]):
        flat, nuisance = slice(rows.start * n_outputs, rows.stop * n_outputs), smooth.values[rows][:, is_nuisance]
        table[flat] = np.hstack(
            [*(own[flat] for own in tested), whiten(nuisance, whitened.constants[rows]), moves[flat]]
        )
    penalties = np.r_[
        np.zeros(spans[-1].stop), smooth.precisions[np.tile(is_nuisance, n_outputs)], np.zeros(moves.shape[1])
    ]
    information = whitened.information(table.reshape(n, n_outputs, -1))
    root = inverse_cholesky(regularised(information + np.diag(penalties), 1e-8))
    for rows in row_spans(*table.shape):
        table[rows] = table[rows] @ root.T
    basis = table.reshape(n, n_outputs, -1)
    if (df := task.likelihood.n - whitened.leverage(basis)) < task.likelihood.n / 2:
        return p_values
    working = whitened.response(fit)
    fitted = (working - whitened.residuals)[:, :, None]
    step = np.tensordot(whitened.residuals, basis, 2) + whitened.information(fitted, basis)[0]
    residuals = working - basis @ step
    meat = whitened.covariance(units, whitened.errors(units, basis, residuals), basis)
    dispersion = max(np.sum(residuals**2) / (df * n_outputs), 1.0 if task.likelihood.is_of_classes else 1e-11)
    dispersion = 1.0 if whitened.profile else dispersion
    for column, span in zip(columns, spans, strict=True):
        own, size = root[:, span], span.stop - span.start
        variances = own.T @ meat @ own, dispersion * own.T @ own
        wald = min(step @ own @ np.linalg.pinv(variance) @ own.T @ step for variance in variances)
        p_values[column] = stats.f.sf(wald / max(size, 1), size, units.df(task.likelihood.n - df))
    return p_values
