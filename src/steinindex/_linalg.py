"""Small weighted linear algebra that several layers need."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from steinindex._typing import Array


def block_gram(left: Sequence[Array], weights: Array, right: Sequence[Array] | None = None) -> Array:
    """The matrix whose block (a, b) is left[a]ᵀ diag(weights[:, a, b]) right[b]; symmetric if `right` is omitted."""
    symmetric, right = right is None, left if right is None else right
    if len(left) == len(right) == 1:
        return left[0].T @ (weights[:, 0] * right[0])
    rows, columns = block_spans(left), block_spans(right)
    gram = np.empty((rows[-1].stop, columns[-1].stop))
    for a, row in enumerate(rows):
        for b, column in enumerate(columns):
            mirrored = symmetric and b < a
            gram[row, column] = gram[column, row].T if mirrored else left[a].T @ (weights[:, a, b, None] * right[b])
    return gram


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


def regularised(matrix: Array, share: float = 1e-10) -> Array:
    """A positive semi-definite matrix made safe to invert."""
    diagonal = matrix.diagonal()
    return matrix + np.diag(share * diagonal + 1e-14 * diagonal.mean() + 1e-300)
