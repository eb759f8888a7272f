"""Sums over pairs of columns, and statistics that need a whole column at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from steinindex._common.aliases import Array
from steinindex._design.design import Design
from steinindex._design.storage import ALL, COLUMN_ENTRIES, Columns, Entrywise, spans

GRAM_ENTRIES = 2**22  # enough rows for a matrix product to run at full speed
SPARSE_SHARE = 0.05  # a matrix with more nonzeros than this is quicker in dense blocks


def gram(design: Design, entrywise: Entrywise, left: Array, right: Array) -> Array:
    """Σᵢ wᵢ g(xᵢⱼ) g(xᵢₖ) for j in `left` and k in `right`, where `entrywise` gives the one array g(X)."""
    if (X := design.sparse_matrix(SPARSE_SHARE)) is not None:
        return _sparse_gram(X, design.weights, entrywise, left, right)
    columns = left if np.array_equal(left, right) else np.concatenate([left, right])
    n_left, n_right = len(left), len(right)

    def product(block: Array, roots: Array) -> Array:
        (values,) = entrywise(block, columns)
        values = values * roots[:, None]
        return values[:, :n_left].T @ values[:, -n_right:]

    return design.sum_rows(product, np.sqrt(design.weights), columns=_as_slice(columns), entries=GRAM_ENTRIES)


def column_statistics(design: Design, function: Callable[[Array, Array], Array]) -> Array:
    """`function(values, weights)` on a few columns at a time, joined along the last axis of its results.

    Each row of `values` holds one column of X, and `weights` broadcasts against it. A sparse column may have all of
    its zeros merged into one entry, and be padded with entries of no weight.
    """
    if (X := design.sparse_matrix(SPARSE_SHARE)) is None:
        weights = design.weights[None]
        return design.map_columns(lambda values, _: function(values, weights), np.arange(design.n_columns))
    results = []
    for span in spans(design.n_columns, max(8 * COLUMN_ENTRIES * design.n_columns // max(X.nnz, 1), 1)):
        stored = _stored(X, span)
        lengths = np.diff(stored.indptr)
        # Columns of like length go together, so that padding at most doubles them.
        classes = np.log2(lengths + 1).astype(int)
        groups = [np.flatnonzero(classes == size) for size in np.unique(classes)]
        found = np.hstack([function(*_padded(stored[:, group], design.weights)) for group in groups])
        results.append(found[..., np.argsort(np.concatenate(groups))])
    return np.hstack(results)


def _as_slice(columns: Array) -> Columns:
    """A run of columns is read without being gathered."""
    return slice(columns[0], columns[-1] + 1) if (np.diff(columns) == 1).all() else columns


def _stored(X: Any, columns: Columns) -> Any:
    part = sparse.csc_array(X[ALL, columns], dtype=np.float64, copy=True)
    part.sum_duplicates()
    return part


def _padded(stored: Any, row_weights: Array) -> tuple[Array, Array]:
    lengths = np.diff(stored.indptr)
    filled = np.arange(lengths.max() + 1) < lengths[:, None]
    values, weights = np.zeros(filled.shape), np.zeros(filled.shape)
    values[filled], weights[filled] = stored.data, row_weights[stored.indices]
    weights[:, -1] = np.maximum(row_weights.sum() - weights.sum(axis=1), 0)
    return values, weights


def _sparse_gram(X: Any, weights: Array, entrywise: Entrywise, left: Array, right: Array) -> Array:
    """g(X) is a sparse matrix plus the row g(0), so its Gram matrix is a sparse product plus a term of rank two."""

    def split(columns: Array) -> tuple[Any, Array]:
        part = _stored(X, _as_slice(columns))
        owners = np.repeat(np.arange(len(columns)), np.diff(part.indptr))
        (zero,), (values,) = entrywise(np.zeros(len(columns)), columns), entrywise(part.data, columns[owners])
        part.data = values - zero[owners]
        return part, zero

    (A, a), (B, b) = split(left), split(right)
    total = np.column_stack([a, weights @ A]) @ np.vstack([weights @ B + weights.sum() * b, b])
    total += (A.T @ (sparse.diags_array(weights) @ B)).toarray()
    return total
