"""Small weighted linear algebra that several layers need."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, combinations_with_replacement, pairwise

import numpy as np
from scipy.linalg import blas, lapack

from steinindex._common.aliases import Array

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
    if _are_many(m, p):
        pairs, blocks, flat = np.triu_indices(p), np.empty((p, p, m, m)), curvature.reshape(-1, m * m)
        sums = sum(_pair_products(values[rows]) @ flat[rows] for rows in row_blocks(len(values)))
        blocks[pairs] = blocks[pairs[::-1]] = np.reshape(sums, (-1, m, m))
        return blocks.transpose(2, 0, 3, 1).reshape(m * p, m * p)
    # The curvature along the sum of two outputs is never negative, unlike that between them.
    (a, b), gram = np.triu_indices(m), np.empty((m, m, p, p))
    along = (curvature[:, a, a] + (a != b) * (curvature[:, b, b] + 2 * curvature[:, a, b])).clip(0)
    blocks = np.array([weighted_gram(values, own) for own in along.T])
    blocks[a != b] = (blocks - blocks[a == b][a] - blocks[a == b][b])[a != b] / 2
    gram[a, b] = gram[b, a] = blocks
    return gram.swapaxes(1, 2).reshape(m * p, m * p)


def row_variances(values: Array, root: Array) -> Array:
    """Of `values[i] @ coefficients`, as (n, outputs, outputs), if the flat coefficients have covariance rootᵀ root."""
    (n, p), m = values.shape, len(root) // values.shape[1]
    variances = np.empty((n, m, m))
    if _are_many(m, p):
        (i, j), blocks = np.triu_indices(p), (root.T @ root).reshape(m, p, m, p).transpose(1, 3, 0, 2)
        table = (blocks[i, j] + (i != j)[:, None, None] * blocks[j, i]).reshape(len(i), -1)
        for rows in row_blocks(n):
            variances[rows] = (_pair_products(values[rows]).T @ table).reshape(-1, m, m)
        return variances
    for rows in row_blocks(n):
        # The root is lower triangular, so each output has no part in the rows before its own.
        whitened = [root[a * p :, a * p : (a + 1) * p] @ values[rows].T for a in range(m - 1)]
        whitened.append(blas.dtrmm(1.0, root[-p:, -p:].T, values[rows], side=1).T)
        for a, b in combinations_with_replacement(range(m), 2):
            variances[rows, a, b] = variances[rows, b, a] = np.einsum(
                "ji,ji->i", whitened[a][(b - a) * p :], whitened[b]
            )
    return variances


def quadratic_sum(vectors: Array, matrices: Array) -> float:
    """Σᵢ vectors[i]ᵀ matrices[i] vectors[i]."""
    return float(np.vdot(vectors, np.einsum("iab,ib->ia", matrices, vectors)))


def _are_many(n_outputs: int, n_functions: int) -> bool:
    """Whether one product over all pairs of functions is quicker than one for each pair of outputs."""
    return n_outputs**2 > 2 * n_functions and n_outputs > 1


def _pair_products(values: Array) -> Array:
    """Of shape (pairs, n), in the order of `triu_indices`."""
    return np.vstack([own * values.T[place:] for place, own in enumerate(values.T)])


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


def side_by_side(blocks: Sequence[Array]) -> Array:
    """`hstack`, with each column together in memory, so that a few of them are quick to write and to read."""
    table = np.empty((len(blocks[0]), sum(block.shape[1] for block in blocks)), order="F")
    for block, span in zip(blocks, block_spans(blocks), strict=True):
        for rows in row_blocks(len(block)) if block.flags.c_contiguous and block.shape[1] > 4 else [slice(None)]:
            table[rows, span] = block[rows]
    return table


def row_products(first: Array, second: Array) -> Array:
    """Each column of the first times each of the second, in that order, and with each product together in memory."""
    products = np.multiply(first.T[:, None], second.T[None], order="C")
    return products.reshape(first.shape[1] * second.shape[1], len(first)).T
