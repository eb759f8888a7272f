"""The one refinement loop: Gauss–Newton on the directions, with the link profiled out."""

from dataclasses import dataclass

import numpy as np

from steinindex._linalg import block_gram, block_spans, regularised, weighted_covariance, weighted_mean
from steinindex._links import basis_for, fit_smooth
from steinindex._search import constants
from steinindex._search.task import Fit, Structure, Task
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """Weighted derivatives of half the deviance with respect to each row's indices."""

    scores: Array  # minus the gradient, (n, k)
    curvature: Array  # (n, k, k)
    coupling: Array  # the mixed derivative with the link's outputs, (n, outputs, k)

    @classmethod
    def of(cls, fit: Fit) -> "Sensitivity":
        residuals, curvature = fit.task.loss.weighted_derivatives(fit.smooth.eta)
        slopes = fit.smooth.basis.gradients(fit.structure.indices, fit.smooth.coefficients)
        if slopes.shape[1] == 1:  # the same as below, without a matrix product for every row
            coupling = curvature * slopes
            return cls(residuals * slopes[:, 0], slopes.mT * coupling, coupling)
        coupling = curvature @ slopes
        return cls((residuals[:, None, :] @ slopes)[:, 0], slopes.mT @ coupling, coupling)


def linearise(fit: Fit, sensitivity: Sensitivity, features: list[Array], mixing: float) -> tuple[Array, Array]:
    """Information and gradient for the coefficients of `features`, when the link is refitted after every move.

    The link can undo a rescaling of an index, and often a mixing of indices, so the data say nothing of such moves.
    They get the information that they would have under a fixed link, times `mixing` for the second kind.
    """
    smooth, indices = fit.smooth, fit.structure.indices
    absorbed = smooth.root @ block_gram([smooth.values] * smooth.eta.shape[1], sensitivity.coupling, features)
    information = block_gram(features, sensitivity.curvature) - absorbed.T @ absorbed
    gradient = np.concatenate([own.T @ scores for own, scores in zip(features, sensitivity.scores.T, strict=True)])
    for a, (own, span) in enumerate(zip(features, block_spans(features), strict=True)):
        weighted = sensitivity.curvature[:, a, a, None] * indices
        overlaps = own.T @ weighted / np.sqrt(np.einsum("ij,ij->j", weighted, indices) + 1e-300)
        information[span, span] += overlaps * np.where(np.arange(fit.k) == a, 1.0, mixing) @ overlaps.T
    return regularised(information), gradient


def refine(task: Task, structure: Structure, steps: int, eta: Array | None = None) -> Fit:
    """Alternate link fits and Gauss–Newton steps. `eta` is an earlier fit's link values, as a start."""
    loss, monotone = task.loss, task.link == "monotone"
    structure = _standardised(structure, loss.weights)
    if monotone:
        structure = _rising(task, structure)
    basis = basis_for(structure.indices, loss.weights, task.link, len(loss.constant()))

    def fitted(structure: Structure, eta: Array | None, penalties: Array | None) -> Fit:
        indices, df = structure.indices, structure.df
        smooth = fit_smooth(basis, indices, loss, eta=eta, penalties=penalties, other_df=df, monotone=monotone)
        return Fit(task, structure, smooth)

    fit = fitted(structure, eta, None)
    for _ in range(steps if fit.k else 0):
        information, gradient = linearise(fit, Sensitivity.of(fit), fit.structure.features, constants.MIXING_DAMPING)
        if prior := fit.structure.prior():
            parameters, precisions = prior
            information += np.diag(fit.dispersion * precisions)
            gradient -= fit.dispersion * precisions * parameters
        step = np.linalg.solve(information, gradient)
        if step @ gradient < constants.STEP_TOLERANCE * fit.dispersion:
            break
        for length in constants.STEP_LENGTHS:
            moved = _standardised(fit.structure.moved(length * step), loss.weights)
            trial = fitted(moved, fit.smooth.eta, fit.smooth.penalties)
            if (gain := _objective(fit) - _objective(trial)) > 0:
                fit = trial
                break
        if not gain > constants.STEP_TOLERANCE * max(fit.structure.df / 10, 1):
            break
    return fit


def are_distinct(fit: Fit) -> bool:
    """Whether no index merely repeats the others."""
    covariance = weighted_covariance(fit.structure.indices, fit.task.loss.weights)
    return bool(np.linalg.eigvalsh(covariance)[0] > constants.LEAST_INDEX_SPREAD)


def _objective(fit: Fit) -> float:
    prior = fit.structure.prior()
    return fit.smooth.cost + (float(prior[1] @ prior[0] ** 2) if prior else 0.0)


def _standardised(structure: Structure, weights: Array) -> Structure:
    variances = weighted_covariance(structure.indices, weights).diagonal()
    return structure.scaled(1 / np.sqrt(np.where(variances > 1e-200, variances, 1.0)))


def _rising(task: Task, structure: Structure) -> Structure:
    responses, weights = task.loss.linear_problem()
    trend = (weights * (responses[:, 0] - weighted_mean(responses[:, 0], weights))) @ structure.indices
    return structure.scaled(np.where(trend < 0, -1.0, 1.0))
