"""The inverse of a correlation matrix, from few rows or many."""

from collections.abc import Callable
from typing import Any

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._design.storage import spans
from steinindex.densities._base import ROW_BLOCK_ENTRIES

MOST_JOINT_COLUMNS = 5000  # a joint density holds a few d × d arrays, of 200 MB each at this size
METHODS = ("auto", "sparse", "shrunk")
ROWS_PER_COLUMN = 10  # from here on, estimating every entry adds at most a tenth to the variance
CANDIDATES = 24  # a pixel's neighbours within two steps
LEAST_VARIANCE = 1e-8  # with less than this share left unexplained, a column is a function of others


def require_method(method: Any) -> None:
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}; got {method!r}.")


def require_joint_size(d: int) -> None:
    if d > MOST_JOINT_COLUMNS:
        raise ValueError(
            f"This joint density takes at most {MOST_JOINT_COLUMNS:,} columns, and X has {d:,}. "
            "Use density='auto' with alpha='auto', which learns the dependence among the columns that matter."
        )


def second_moments(design: Design, transform: Callable[[Array], Array]) -> Array:
    """The mean of v vᵀ, where v is `transform` of a row. One pass."""
    require_joint_size(design.n_columns)

    def products(rows: Array, shares: Array) -> Array:
        scaled = transform(rows) * np.sqrt(shares)[:, None]
        return scaled.T @ scaled

    entries = max(ROW_BLOCK_ENTRIES, 512 * design.n_columns)
    return design.sum_rows(products, design.weights / design.total_weight, entries=entries)


def chance_correlation(n: float, d: int) -> float:
    """A size that the largest correlation among d independent normal columns of n rows seldom reaches."""
    return float(np.sqrt(-np.expm1(-(4 * np.log(max(d, 2)) + 6) / max(n - 2, 1))))


def are_dependent(correlation: Array, n: float) -> bool:
    strong = np.abs(correlation) > min(chance_correlation(n, len(correlation)), 1 - LEAST_VARIANCE)
    return bool(np.count_nonzero(strong) > np.count_nonzero(strong.diagonal()))


def later_copies(correlation: Array) -> Array:
    """Mask of the columns that repeat an earlier one, up to units."""
    return np.asarray(np.tril(np.abs(correlation) > 1 - LEAST_VARIANCE, -1).any(axis=1))


def precision_of(covariance: Array, n: float, method: str) -> Array:
    """A positive semi-definite estimate of the inverse, with zero rows for constant columns and later copies."""
    scale = np.sqrt(covariance.diagonal())
    inverse_scale = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
    correlation = covariance * inverse_scale * inverse_scale[:, None]
    kept = (scale > 0) & ~later_copies(correlation)
    precision, block = np.zeros_like(covariance), np.ix_(kept, kept)
    if kept.any():
        shrunk = method == "shrunk" or (method == "auto" and n >= ROWS_PER_COLUMN * kept.sum())
        precision[block] = (_shrunk_inverse if shrunk else _sparse_inverse)(correlation[block], n)
    return precision * inverse_scale * inverse_scale[:, None]


def _shrunk_inverse(correlation: Array, n: float) -> Array:
    """Shrink towards the identity by the share of the correlations' squares that is sampling noise."""
    identity = np.eye(len(correlation))
    squares = (correlation - identity) ** 2
    noise = (((1 - squares) ** 2).sum() - len(squares)) / n
    share = np.clip(noise / max(squares.sum(), 1e-300), LEAST_VARIANCE, 1)
    return np.linalg.inv((1 - share) * correlation + share * identity)


def _sparse_inverse(correlation: Array, n: float) -> Array:
    """Lᵀ L, where row j of L is column j's standardised residual on a few of the columns before it (Vecchia)."""
    d = len(correlation)
    factor = np.zeros((d, d))
    for span in spans(d, 256):
        own = np.arange(d)[span]
        strength = np.where(np.arange(d) < own[:, None], np.abs(correlation[span]), -1)
        count = min(CANDIDATES, d)
        candidates = np.argpartition(-strength, count - 1, axis=1)[:, :count]
        members = np.column_stack([candidates, own])
        table = correlation[members[:, :, None], members[:, None, :]]
        rows = _innovations(table, candidates < own[:, None], n, chance_correlation(n, d))
        np.add.at(factor, (own[:, None], members), rows)
    return factor.T @ factor


def _innovations(table: Array, allowed: Array, n: float, chance: float) -> Array:
    """Forward selection in many small correlation tables at once, each for its last variable.

    Returns the combinations of the variables that give the residuals, scaled to unit variance.
    """
    each, size = np.arange(len(table)), table.shape[1]
    residuals = np.tile(np.eye(size), (len(table), 1, 1))
    # Only the first neighbour is the best of all columns; later ones are the best of the candidates.
    for step in range(min(size - 1, int(n // 4))):
        variances = np.einsum("jkk->jk", table).clip(LEAST_VARIANCE)
        usable = allowed & (variances[:, :-1] > LEAST_VARIANCE) & (variances[:, -1:] > LEAST_VARIANCE)
        partial = usable * table[:, -1, :-1] ** 2 / (variances[:, :-1] * variances[:, -1:])
        best = partial.argmax(axis=1)
        passed = partial[each, best] > (chance_correlation(n - step, 5) if step else chance) ** 2
        if not passed.any():
            break
        allowed = allowed & passed[:, None]
        slopes = (table[each, best] * (passed / variances[each, best])[:, None])[:, :, None]
        residuals -= slopes * residuals[each, best][:, None, :]
        table = table - slopes * table[each, best][:, None, :]
    left = table[:, -1, -1:]
    return residuals[:, -1] * (left > LEAST_VARIANCE) / np.sqrt(left.clip(LEAST_VARIANCE))


def checked_precision(precision: Any, d: int) -> Array:
    """A user's matrix, which may be sparse, as a dense array."""
    precision = np.asarray(precision.toarray() if hasattr(precision, "toarray") else precision, dtype=np.float64)
    if precision.shape != (d, d) or not np.isfinite(precision).all():
        raise ValueError(f"precision must be a finite {d} × {d} matrix, to match the mean; got {precision.shape}.")
    scale = np.sqrt(np.abs(precision.diagonal()))
    scale[scale == 0] = 1
    unit = precision / scale / scale[:, None]
    if not np.allclose(unit, unit.T, atol=1e-6) or np.linalg.eigvalsh(unit)[0] < -1e-6:
        raise ValueError("precision must be symmetric and positive semi-definite, as the inverse of a covariance is.")
    return precision
