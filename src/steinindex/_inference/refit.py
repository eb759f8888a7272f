"""A generalised linear model, refitted beside the index model to find where its likelihood is nearly quadratic."""

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import regularised, weighted_gram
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
    gram = weighted_gram(values, weights)
    coefficients = np.linalg.solve(regularised(gram, 1e-8), values.T @ (weights[:, None] * eta))
    offset = eta - values @ coefficients
    is_bounded = likelihood.inverse_link != "identity" or likelihood.name in ("cox", "ordinal")
    # Where events have small sampling weights, a prior on the scale of the mean weight would outweigh several of them.
    surprises = np.sum(likelihood.residuals(eta) ** 2, axis=1)
    typical_weight = min(weights @ surprises / (units.repeats @ surprises + 1e-300), 1.0)
    precisions = (is_bounded * typical_weight * (_widths(values, weights, gram) / WEAK_PRIOR) ** 2).repeat(n_outputs)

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
        if gain < TOLERANCE or likelihood.is_quadratic:
            break
    return offset + values @ coefficients


def _widths(values: Array, weights: Array, gram: Array) -> Array:
    """The distance between the values of a function that has two, and otherwise two standard deviations."""
    is_seen, means = (weights > 0)[:, None], gram[0] / gram[0, 0]
    low, high = values.min(axis=0, where=is_seen, initial=np.inf), values.max(axis=0, where=is_seen, initial=-np.inf)
    variances = (gram.diagonal() / gram[0, 0] - means**2).clip(0)
    # Only with two values does a variance reach the bound of Bhatia and Davis.
    has_two = np.isclose(variances, (high - means) * (means - low), rtol=1e-6, atol=0)
    return np.where(has_two, high - low, 2 * np.sqrt(variances))
