"""Choose between squared error and a robust loss, and keep the link unbiased for the mean."""

from dataclasses import replace

import numpy as np

from steinindex._linalg import weighted_mean, weighted_quantiles
from steinindex._losses import ScaleMixture, SquaredError
from steinindex._search import constants, probes
from steinindex._search.growth import Family
from steinindex._search.refine import left_out, refine
from steinindex._search.task import Fit, Task
from steinindex._typing import Array


def with_tamed_response(task: Task) -> Task:
    """The task on which to look for the first index, when nothing is yet known of the noise."""
    if not isinstance(task.loss, SquaredError):
        return task
    y = probes.tamed(task.loss.y, task.loss.weights)
    is_tame = weighted_mean((y - task.loss.y) ** 2, task.loss.weights) < constants.TAME_ENOUGH
    return task if is_tame else replace(task, loss=replace(task.loss, y=y))


def adapted_to_noise(family: Family, task: Task, fit: Fit, policy: str) -> Fit:
    """Carry a fit over to the task's own response, under the loss that `policy` asks for or that suits the noise."""
    task = _without_wild_rows(task, fit)
    may_be_robust = isinstance(task.loss, SquaredError) and (
        policy == "robust" or (policy == "auto" and not _is_tied(task))
    )
    plain = fit if fit.task is task else refine(task, fit.structure, constants.ROUGH_STEPS, fit.smooth.eta)
    if may_be_robust and (policy == "robust" or _has_heavy_tails(plain)):
        # Least squares may have followed the outliers, and the earlier fit may have taken true extremes for outliers.
        robust = min(
            (_robust_refit(_robust_refit(start, task), task) for start in dict.fromkeys((fit, plain))),
            key=lambda own: own.criterion,
        )
        robust = family.refit(robust.task, robust)
        if policy == "robust" or (_has_heavy_tails(robust) and not _predicts_worse(robust, plain)):
            return robust
    return fit if plain is fit else family.refit(task, plain)


def absurd_rows(fit: Fit) -> Array:
    """Mask of the gross outliers of a robust fit that also lie far from all other responses.

    Only these are left out when fits are compared. Others may be true extremes that the fit has failed to explain.
    """
    loss = fit.task.loss
    if not isinstance(loss, ScaleMixture):
        return np.zeros(len(loss.y), bool)
    apart = _are_far(loss.y - loss.constant(), loss.weights, constants.ABSURD_REACH)
    return apart & _are_far(_residuals(fit), loss.weights, constants.GROSS_REACH)


def for_the_mean(fit: Fit) -> Fit:
    """Under skewed noise a robust link follows the mode, though its directions are right. Refit such a link."""
    if not isinstance(fit.task.loss, ScaleMixture):
        return fit
    residuals = _residuals(fit)
    weights = fit.task.loss.weights * ~_are_far(residuals, fit.task.loss.weights, constants.GROSS_REACH)
    if abs(weights @ residuals) < constants.SKEW_LIMIT * np.sqrt(weights @ residuals**2):
        return fit
    return refine(replace(fit.task.reweighted(weights), loss=SquaredError(fit.task.loss.y, weights)), fit.structure, 0)


def _are_far(deviations: Array, weights: Array, reach: float) -> Array:
    return np.abs(deviations) > reach * weighted_quantiles(np.abs(deviations), weights, [0.9])[0] + 1e-9


def _predicts_worse(robust: Fit, plain: Fit) -> bool:
    """A robust loss may write off rows that a better fit would explain, such as all those with a large mean."""
    loss = plain.task.loss.reweighted(plain.task.loss.weights * ~absurd_rows(robust))
    return loss.cost_at(left_out(for_the_mean(robust))) > loss.cost_at(left_out(plain)) + robust.df


def _residuals(fit: Fit) -> Array:
    return fit.task.loss.y - fit.smooth.eta[:, 0]


def _robust_refit(fit: Fit, task: Task) -> Fit:
    loss = ScaleMixture.fitted(task.loss.y, task.loss.weights, task.loss.y - left_out(fit)[:, 0])
    return refine(replace(task, loss=loss), fit.structure, constants.ROUGH_STEPS, fit.smooth.eta)


def _has_heavy_tails(fit: Fit) -> bool:
    """Noise that grows with the mean looks heavy-tailed too, and there a robust loss would write off the large rows."""
    weights, residuals = fit.task.loss.weights, _residuals(fit)
    variance = weighted_mean(residuals**2, weights)
    if (
        variance < constants.NEGLIGIBLE_NOISE
        or weighted_mean(residuals**4, weights) < constants.LEAST_KURTOSIS * variance**2
    ):
        return False
    scales = _local_scales(fit)
    spread = scales.max() / scales.min()
    residuals = residuals / scales if spread > constants.EVEN_SPREAD else residuals
    variance, mixture = weighted_mean(residuals**2, weights), ScaleMixture.fitted(residuals, weights, residuals)
    gain = mixture.n * (np.log(variance) + 1) - mixture.deviance(np.zeros((len(weights), 1)))
    saving = variance * mixture.information(residuals)
    return bool(
        gain > 2 * np.log(mixture.n) and saving > constants.ROBUST_GAIN * max(spread / constants.EVEN_SPREAD, 1)
    )


def _local_scales(fit: Fit) -> Array:
    """For each row, the median size of the residuals among rows of a like fitted value."""
    weights, eta, sizes = fit.task.loss.weights, fit.smooth.eta[:, 0], np.abs(_residuals(fit))
    bins = np.digitize(eta, weighted_quantiles(eta, weights, constants.SCALE_BINS))
    shares = [weights * (bins == own) for own in range(len(constants.SCALE_BINS) + 1)]
    return np.array([weighted_quantiles(sizes, own if own.any() else weights, [0.5])[0] for own in shares])[bins] + 1e-9


def _is_tied(task: Task) -> bool:
    weights = task.loss.weights
    return bool(
        np.bincount(np.unique(task.loss.y, return_inverse=True)[1], weights).max() > constants.MOST_TIES * weights.sum()
    )


def _without_wild_rows(task: Task, fit: Fit) -> Task:
    wild = task.design.wild_rows(np.flatnonzero(fit.structure.support(task.design.n_columns)))
    share = weighted_mean(wild, task.loss.weights)
    return task.reweighted(task.loss.weights * ~wild) if 0 < share < constants.MOST_WILD_ROWS else task
