"""Small weighted linear algebra that several layers need."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg import lapack

from steinindex._typing import Array

ROWS_AT_ONCE = 1024  # temporaries of this many rows stay in cache


def weighted_gram(values: Array, weights: Array) -> Array:
    """valuesᵀ diag(weights) values, for weights that are not negative."""
    roots, gram = np.sqrt(weights)[:, None], np.zeros((values.shape[1],) * 2)
    for rows in row_blocks(len(values)):
        rooted = roots[rows] * values[rows]
        gram += rooted.T @ rooted  # NumPy halves the work for a matrix times its own transpose
    return gram


def kronecker_gram(values: Array, curvature: Array) -> Array:
    """Σᵢ curvature[i] ⊗ values[i] values[i]ᵀ, for matrices `curvature[i]` that are positive semi-definite.

    Each of its blocks is symmetric, as the whole is, so only a quarter of the entries need computing.
    """
    p, m = values.shape[1], curvature.shape[1]
    if m == 1:
        return weighted_gram(values, curvature[:, 0, 0])
    (a, b), gram = np.triu_indices(m), np.empty((m, m, p, p))
    if len(a) > 2 * p:  # many small blocks are quicker as one product
        (i, j), blocks = np.triu_indices(p), np.empty((len(a), p, p))
        parts = (curvature[rows, a, b].T @ (values[rows, i] * values[rows, j]) for rows in row_blocks(len(values)))
        blocks[:, i, j] = blocks[:, j, i] = sum(parts)
    else:  # the curvature along the sum of two outputs is never negative, unlike that between them
        along = (curvature[:, a, a] + (a != b) * (curvature[:, b, b] + 2 * curvature[:, a, b])).clip(0)
        blocks = np.array([weighted_gram(values, own) for own in along.T])
        alone = blocks[a == b]
        blocks[a != b] = (blocks - alone[a] - alone[b])[a != b] / 2
    gram[a, b] = gram[b, a] = blocks
    return gram.swapaxes(1, 2).reshape(m * p, m * p)


def row_blocks(count: int) -> Iterator[slice]:
    return (slice(start, start + ROWS_AT_ONCE) for start in range(0, count, ROWS_AT_ONCE))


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


def weighted_quantiles(values: Array, weights: Array, levels: Sequence[float]) -> Array:
    """Quantiles that treat weights as repeats, and mirror exactly when the values are negated."""
    order = np.argsort(values)
    order = order[weights[order] > 0]
    shares = np.cumsum(weights[order]) / weights.sum()
    below, above = (np.searchsorted(shares, np.add(levels, nudge)).clip(max=len(order) - 1) for nudge in (-1e-9, 1e-9))
    return (values[order[below]] + values[order[above]]) / 2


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
    if not len(matrix):
        return matrix
    upper, failure = lapack.dpotrf(matrix.T)
    if failure:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return lapack.dtrtri(upper, overwrite_c=True)[0].T


def positive_part(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues of a Gram matrix that exceed rounding error, and their vectors, from its lower triangle."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > max(1e-12 * values.max(initial=0.0), 1e-10)
    return values[kept], vectors[:, kept]


def regularised(matrix: Array, share: float = 1e-10) -> Array:
    """A positive semi-definite matrix made safe to invert."""
    diagonal = matrix.diagonal()
    return matrix + np.diag(share * diagonal + 1e-13 * diagonal.mean() + 1e-50)
