"""A generalised linear model, refitted beside the index model to find where its likelihood is nearly quadratic."""

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import regularised, weighted_mean
from steinindex._design.units import Units
from steinindex._inference.working import Working
from steinindex._likelihoods import Likelihood

WEAK_PRIOR = 5.0  # standard deviation of a logit or a log, for a level or for two standard deviations of a number
MOST_STEPS = 25
TOLERANCE = 1e-2  # of the deviance; the regression that follows takes one more step


def refitted(likelihood: Likelihood, eta: Array, values: Array, units: Units) -> Array:
    """η with the best coefficients of the `values` in each output, by Newton's method. The first is the constant.

    A weak prior keeps η finite where some rows could be fitted perfectly, as when a level has no events.
    """
    weights, n_outputs = likelihood.weights, eta.shape[1]
    gram = values.T @ (weights[:, None] * values)
    coefficients = np.linalg.solve(regularised(gram, 1e-8), values.T @ (weights[:, None] * eta))
    offset = eta - values @ coefficients
    is_bounded = likelihood.inverse_link != "identity" or likelihood.name in ("cox", "ordinal")
    # Where events have small sampling weights, a prior on the scale of the mean weight would outweigh several of them.
    surprises = np.sum(likelihood.residuals(eta) ** 2, axis=1)
    typical_weight = min(weights @ surprises / (units.repeats @ surprises + 1e-300), 1.0)
    precisions = (is_bounded * typical_weight * (_widths(values, weights) / WEAK_PRIOR) ** 2).repeat(n_outputs)

    def cost(trial: Array) -> float:
        return likelihood.deviance(offset + values @ trial) + float(precisions @ trial.ravel() ** 2)

    least = cost(coefficients)
    for _ in range(MOST_STEPS):
        working = Working.of(likelihood, offset + values @ coefficients, units)
        functions = working.embed_each(values)
        gradient = functions.T @ working.residuals[:, 0] - precisions * coefficients.ravel()
        information = functions.T @ working.curvature_times(functions) + np.diag(precisions)
        step = np.linalg.solve(regularised(information, 1e-8), gradient).reshape(coefficients.shape)
        for length in 0.5 ** np.arange(12):
            if (reached := cost(coefficients + length * step)) <= least:
                break
        else:
            break
        coefficients, gain, least = coefficients + length * step, least - reached, reached
        if gain < TOLERANCE:
            break
    return offset + values @ coefficients


def _widths(values: Array, weights: Array) -> Array:
    """The distance between the values of a function that has two, and otherwise two standard deviations."""
    seen = values[weights > 0]
    low, high = seen.min(axis=0), seen.max(axis=0)
    has_two = ((seen == low) | (seen == high)).all(axis=0)
    spreads = np.sqrt(weighted_mean((values - weighted_mean(values, weights)) ** 2, weights))
    return np.where(has_two, high - low, 2 * spreads)
