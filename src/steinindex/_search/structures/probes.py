"""What a fit leaves unexplained, in the forms whose Stein moments point at a further index."""

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import regularised, weighted_covariance, weighted_gram, weighted_mean, winsorised
from steinindex._search import constants
from steinindex._search.refinement.task import Fit
from steinindex._smooths import Basis


def standardised(values: Array, weights: Array) -> Array:
    centred = values - weighted_mean(values, weights)
    return centred / np.sqrt(weighted_mean(centred**2, weights) + 1e-200)


def residuals(fit: Fit) -> Array:
    """Clipped and standardised, of shape (n, outputs). With several outputs the strongest combinations come first."""
    weights = fit.task.likelihood.weights
    raw = fit.task.likelihood.residuals(fit.smooth.eta)
    raw = raw @ np.linalg.eigh(weighted_covariance(raw, weights))[1][:, ::-1]
    bulk = standardised(np.column_stack([winsorised(own, weights) for own in raw.T]), weights)
    return standardised(bulk.clip(-constants.PROBE_CLIP, constants.PROBE_CLIP), weights)


def beyond_indices(fit: Fit, values: Array, with_squares: bool) -> Array:
    """Less what goes with the fit's own indices, which would pass for the sign of a further one."""
    if not fit.k:
        return values
    known, weights = Basis(fit.k, with_squares).values(fit.structure.indices), fit.task.likelihood.weights
    pulls = (weights[:, None] * known).T @ values
    return values - known @ np.linalg.solve(regularised(weighted_gram(known, weights)), pulls)


def products(fit: Fit, residuals: Array) -> Array:
    """Residuals times functions g of the indices found so far, in case they hold g · (a further index). Standardised.

    The functions are 1 and, for each index, itself, its square, and a bump either side of its centre.
    """
    weights = fit.task.likelihood.weights
    bounded = fit.structure.indices.clip(-constants.MOMENT_CLIP, constants.MOMENT_CLIP)
    shapes = np.hstack([bounded, bounded**2, np.exp(-2 * (bounded - 1) ** 2), np.exp(-2 * (bounded + 1) ** 2)])
    modulators = np.column_stack([np.ones(len(weights)), standardised(shapes, weights)])
    return standardised((residuals[:, :, None] * modulators[:, None, :]).reshape(len(weights), -1), weights)
