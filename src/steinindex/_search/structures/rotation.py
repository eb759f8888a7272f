"""Choose, within the span of several directions, those that are easiest to read."""

from dataclasses import replace

import numpy as np

from steinindex._common.aliases import Array
from steinindex._search import constants
from steinindex._search.refinement.task import Fit
from steinindex._search.structures.sparse import as_sparse, develop
from steinindex._solvers.varimax import varimax


def sparser_mixing(directions: Array) -> Array | None:
    """R such that the columns of `directions @ R` are about as sparse as their span allows; None if they already are.

    The new directions may be oblique.
    """
    left, singular, right = np.linalg.svd(directions, full_matrices=False)
    if len(singular) < max(directions.shape[1], 2) or singular[-1] < 1e-9 * singular[0]:
        return None
    orthogonal = varimax(left)
    oblique = orthogonal.copy()
    for own in oblique.T:
        # Reweighted least squares for Σ log(entry² + floor): the floor falls, so that small entries end near zero.
        for floor in np.geomspace(0.3, 0.003, 10) / len(left):
            own[:] = np.linalg.eigh(left.T @ (left / ((left @ own) ** 2 + floor)[:, None]))[1][:, 0]
    # Two may have run to the same sparsest direction.
    rotation = oblique if np.linalg.svd(oblique, compute_uv=False)[-1] > constants.LEAST_ANGLE else orthogonal
    is_sparser = visible(left @ rotation).sum() < constants.SPARSER * visible(directions).sum()
    if not is_sparser:
        return None
    # The order and the signs would otherwise be left to rounding error.
    rotated = (left @ rotation).round(9)
    peaks = np.abs(rotated).argmax(axis=0)
    signed = rotation * np.sign(rotated[peaks, np.arange(len(peaks))])
    return right.T / singular @ signed[:, np.argsort(peaks, kind="stable")]


def with_sparse_components(fit: Fit) -> Fit:
    """The fit, searched again from its sparsest rotation if that does better."""
    structure = as_sparse(fit)
    if (mixing := sparser_mixing(structure.coefficients)) is None:
        return fit
    rotated = structure.coefficients @ mixing
    free = visible(rotated) | visible(rotated.T, 1.0).T
    turned = develop(fit.task, [replace(structure, coefficients=rotated * free, free=free)], eta=fit.smooth.eta)
    return min(fit, turned, key=lambda fit: fit.criterion)


def visible(directions: Array, share: float = constants.VISIBLE) -> Array:
    return np.abs(directions) >= share * np.abs(directions).max(axis=0)
