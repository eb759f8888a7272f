"""Small weighted linear algebra that several layers need."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg import lapack

from steinindex._typing import Array

ROWS_AT_ONCE = 1024  # temporaries of this many rows stay in cache


def block_gram(left: Sequence[Array], weights: Array, right: Sequence[Array] | None = None) -> Array:
    """The matrix whose block (a, b) is left[a]ᵀ diag(weights[:, a, b]) right[b]; symmetric if `right` is omitted."""
    symmetric, right = right is None, left if right is None else right
    if len(left) == len(right) == 1 and len(weights) <= ROWS_AT_ONCE:
        return left[0].T @ (weights[:, 0] * right[0])
    above, beside = block_spans(left), block_spans(right)
    pairs = [(a, b) for a in range(len(left)) for b in range(a if symmetric else 0, len(right))]
    gram = np.zeros((above[-1].stop, beside[-1].stop))
    for start in range(0, len(weights), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        for a, b in pairs:
            if symmetric and a == b:  # NumPy halves the work for a matrix times its own transpose
                rooted = np.sqrt(weights[rows, a, a, None]) * left[a][rows]
                gram[above[a], above[a]] += rooted.T @ rooted
            else:
                gram[above[a], beside[b]] += left[a][rows].T @ (weights[rows, a, b, None] * right[b][rows])
    return np.triu(gram) + np.triu(gram, 1).T if symmetric else gram


def in_row_blocks(function: Callable[[Array], Array], rows: Array) -> Array:
    """`function(rows)`, for a function that treats each row alone, without temporaries as tall as the rows."""
    first = function(rows[:ROWS_AT_ONCE])
    result = np.empty((len(rows), *first.shape[1:]))
    result[:ROWS_AT_ONCE] = first
    for start in range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE):
        result[start : start + ROWS_AT_ONCE] = function(rows[start : start + ROWS_AT_ONCE])
    return result


def block_spans(blocks: Sequence[Array]) -> list[slice]:
    """Where each block's columns would stand, side by side."""
    return [slice(*ends) for ends in pairwise(accumulate((block.shape[-1] for block in blocks), initial=0))]


def weighted_mean(values: Array, weights: Array) -> Array:
    return weights @ values / weights.sum()


def weighted_covariance(values: Array, weights: Array) -> Array:
    centred = values - weighted_mean(values, weights)
    return centred.T @ (weights[:, None] * centred) / weights.sum()


def weighted_quantiles(values: Array, weights: Array, levels: Sequence[float] | Array) -> Array:
    """Quantiles that treat weights as repeats, and mirror exactly when the values are negated.

    They run along the last axis. For a matrix of values, weights and levels may differ from row to row.
    """
    if weights.min() == weights.max():
        ordered = np.sort(values)  # several times quicker than argsort
    else:
        order = np.argsort(values)
        ordered, weights = np.take_along_axis(values, order, -1), np.take_along_axis(weights, order, -1)
    totals, ends = weights.cumsum(axis=-1), []
    for nudge in -1e-9, 1e-9:
        targets = np.add(levels, nudge).clip(1e-100, 1) * totals[..., -1:]  # never at a row without weight
        places = totals.searchsorted(targets) if values.ndim == 1 else (totals[:, None] >= targets[..., None]).argmax(2)
        ends.append(np.take_along_axis(ordered, places, -1))
    return (ends[0] + ends[1]) / 2


def winsorised(values: Array, weights: Array) -> Array:
    """With each tail clipped at three times its 80% quantile of deviations, which is past any Gaussian sample."""
    (median,) = weighted_quantiles(values, weights, [0.5])
    low, high = (
        weighted_quantiles(deviations, weights * side, [0.8])[0] if (weights * (side := deviations > 0)).any() else 0.0
        for deviations in (median - values, values - median)
    )
    return values.clip(median - 3 * low, median + 3 * high)


def inverse_cholesky(matrix: Array) -> Array:
    """R, lower triangular, such that RᵀR inverts the matrix."""
    return lapack.dtrtri(np.linalg.cholesky(matrix), lower=1)[0] if len(matrix) else matrix


def positive_part(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues of a Gram matrix that exceed rounding error, and their vectors, from its lower triangle."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > max(1e-12 * values.max(initial=0.0), 1e-10)
    return values[kept], vectors[:, kept]


def regularised(matrix: Array, share: float = 1e-10) -> Array:
    """A positive semi-definite matrix made safe to invert."""
    diagonal = matrix.diagonal()
    return matrix + np.diag(share * diagonal + 1e-13 * diagonal.mean() + 1e-50)
