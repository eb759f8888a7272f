"""The one refinement loop: Gauss–Newton on the directions, with the link profiled out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from steinindex._common.aliases import Array
from steinindex._common.linalg import (
    block_spans,
    positive_part,
    regularised,
    row_blocks,
    weighted_covariance,
)
from steinindex._search import constants
from steinindex._search.refinement.task import Fit, Structure, Task, index_error_of
from steinindex._smooths import Basis, basis_for, fit_smooth


@dataclass(frozen=True, eq=False)
class Linearised:
    """Half the deviance as a quadratic in the coefficients of some features, with the link refitted after any move."""

    information: Array
    gradient: Array  # downhill
    absorbed: Array  # how the link's whitened coefficients follow each of them

    def step(self) -> Array:
        return np.linalg.solve(self.information, self.gradient)

    def signed_step(self, parameters: Array, signs: Array) -> Array:
        """The best step after which each parameter has its sign or is zero, by non-negative least squares."""
        lower = np.linalg.cholesky(regularised(self.information))
        target = linalg.solve_triangular(lower, self.gradient, lower=True) + parameters @ lower
        return signs * optimize.nnls(lower.T * signs, target, maxiter=30 * len(signs))[0] - parameters


class Derivatives(NamedTuple):
    """Of half the deviance, in the coefficients of some features of the indices, with the link fixed."""

    coupling: Array  # the mixed ones with the link's flat coefficients
    information: Array
    gradient: Array  # downhill


def linearise(fit: Fit, features: list[Array], mixing: float) -> Linearised:
    smooth, residuals, slopes = fit.smooth, fit.residuals, fit.sensitivity.slopes
    if smooth.profile is None:
        return profiled(
            fit, features, derivatives_of(smooth.values, features, residuals, smooth.curvature, slopes), mixing
        )
    jacobian = _jacobian(fit, features, slice(None))[0]
    bent = smooth.profile.curvature_times(jacobian)
    return profiled(
        fit, features, Derivatives(smooth.values.T @ bent, jacobian.T @ bent, residuals[:, 0] @ jacobian), mixing
    )


def profiled(fit: Fit, features: list[Array], derivatives: Derivatives, mixing: float) -> Linearised:
    """The link can undo a rescaling of an index, and often a mixing of indices, so the data say nothing of such moves.

    They get the information that they would have under a fixed link, times `mixing` for the second kind.
    """
    smooth, sensitivity, indices = fit.smooth, fit.sensitivity, fit.structure.indices
    coupling, information, gradient = derivatives
    absorbed = smooth.root @ coupling
    information = regularised(information) - absorbed.T @ absorbed
    for a, (own, span) in enumerate(zip(features, block_spans(features), strict=True)):
        weighted = sensitivity.curvature[:, a, a, None] * indices
        overlaps = own.T @ weighted / np.sqrt(np.einsum("ij,ij->j", weighted, indices) + 1e-300)
        information[span, span] += overlaps * np.where(np.arange(fit.k) == a, 1.0, mixing) @ overlaps.T
    if (prior := fit.structure.prior()) is not None:
        information[np.diag_indices_from(information)] += fit.dispersion * prior[1]
        gradient = gradient - fit.dispersion * prior[1] * prior[0]
    return Linearised(information, gradient, absorbed)


def derivatives_of(
    values: Array, features: list[Array], residuals: Array, curvature: Array, slopes: Array
) -> Derivatives:
    """From the link's functions, the likelihood's weighted derivatives and the link's slopes at some rows."""
    (n, n_outputs), spans = residuals.shape, block_spans(features)
    coupling, information = np.zeros((n_outputs, values.shape[1], spans[-1].stop)), np.zeros((spans[-1].stop,) * 2)
    for rows in row_blocks(n):
        functions, blocks = values[rows].T, [own[rows] for own in features]
        if n_outputs == 1:
            roots = np.sqrt(curvature[rows, 0])
            rooted = _scaled(blocks, roots * slopes[rows, 0])
            information += rooted.T @ rooted
            coupling[0] += (
                (functions * roots.T) @ rooted if len(functions) < rooted.shape[1] else functions @ (roots * rooted)
            )
            continue
        with_outputs = curvature[rows] @ slopes[rows]
        among_indices = slopes[rows].mT @ with_outputs
        for a, (own, span) in enumerate(zip(blocks, spans, strict=True)):
            bent = np.ascontiguousarray(with_outputs[:, :, a].T)[:, None]
            if len(functions) < own.shape[1]:  # the narrower of the two is scaled for each output
                coupling[:, :, span] += (bent * functions) @ own
            else:
                coupling[:, :, span] += ((bent * np.ascontiguousarray(own.T)) @ functions.T).mT
            information[span] += own.T @ _scaled(blocks, among_indices[:, a])
    scores = np.einsum("io,ioa->ai", residuals, slopes)
    gradient = np.concatenate([own @ feature for own, feature in zip(scores, features, strict=True)])
    return Derivatives(coupling.reshape(-1, len(gradient)), information, gradient)


def _scaled(features: list[Array], factors: Array) -> Array:
    """Side by side, each with its rows multiplied by its column of `factors`."""
    table = np.empty_like(features[0], shape=(len(factors), sum(own.shape[1] for own in features)))
    for own, factor, span in zip(features, factors.T, block_spans(features), strict=True):
        np.multiply(own, factor[:, None], out=table[:, span])
    return table


def left_out(fit: Fit, directions_too: bool = True) -> Array:
    """Each row's η with one draw of it left out, by one Newton step. It exposes a link that bends to single rows."""
    smooth = fit.smooth
    model = linearise(fit, fit.structure.features, mixing=1.0) if fit.k and directions_too else None
    if smooth.profile is None:
        pulls = _own_pulls(fit, model)
    else:
        functions = smooth.values @ smooth.root.T
        if model:
            moves = _jacobian(fit, fit.structure.features, slice(None))[0] - functions @ model.absorbed
            sizes, axes = positive_part(model.information)
            functions = np.hstack([functions, moves @ (axes / np.sqrt(sizes))])
        pulls = smooth.profile.own_pull(functions, fit.task.draws)
    # The step knows nothing of how a link is held in check where it has no rows.
    seen = smooth.eta[fit.task.likelihood.weights > 0]
    return (smooth.eta - pulls).clip(seen.min(axis=0), seen.max(axis=0))


def _own_pulls(fit: Fit, model: Linearised | None) -> Array:
    """How far one draw of each row moves its own η, if the rows are independent terms."""
    smooth, features, (n, n_outputs) = fit.smooth, fit.structure.features, fit.smooth.eta.shape
    variances = smooth.variances.copy()
    if model:
        covariance, following = np.linalg.inv(model.information), smooth.root.T @ model.absorbed
        for rows in row_blocks(n):
            moves = _jacobian(fit, features, rows) - smooth.values[rows] @ following.reshape(
                n_outputs, -1, len(covariance)
            )
            variances[rows] += _row_products(moves @ covariance, moves)
    residuals = fit.residuals
    variances /= fit.task.draws[:, None, None]
    remaining = 1.001 * np.eye(n_outputs) - smooth.curvature @ variances  # a row of leverage 1 must stay finite
    shifts = residuals[:, :, None] / remaining if n_outputs == 1 else np.linalg.solve(remaining, residuals[:, :, None])
    return (variances * shifts.mT).sum(axis=2)


def _row_products(left: Array, right: Array) -> Array:
    """From two arrays of shape (outputs, n, any), one of shape (n, outputs, outputs)."""
    if len(left) == 1:
        return np.einsum("aij,bij->iab", left, right)
    return left.swapaxes(0, 1) @ right.transpose(1, 2, 0)


def link_left_out(fit: Fit) -> Array:
    return left_out(fit, directions_too=False)


def refine(task: Task, structure: Structure, steps: int, eta: Array | None = None, index_error: float = 0.0) -> Fit:
    """Alternate link fits and Gauss–Newton steps. `eta` is an earlier fit's link values, as a start.

    The link has no finer detail than indices with a standard error of `index_error`, or of that fit's, could show.
    """
    likelihood, monotone = task.likelihood, task.link == "monotone" and structure.indices.shape[1] == 1
    structure = _standardised(structure.one_signed() if task.positive else structure, likelihood.weights)
    if monotone:
        structure = _rising(task, structure)
    index_error = index_error if eta is None else max(index_error, index_error_of(likelihood, structure.df, eta))
    basis = basis_for(structure.indices, likelihood.weights, task.link, len(likelihood.constant()), index_error)

    def fitted(structure: Structure, eta: Array | None, penalties: Array | None) -> Fit:
        indices, df = structure.indices, structure.df
        smooth = fit_smooth(
            basis, indices, likelihood, terms=task.terms, eta=eta, penalties=penalties, other_df=df, monotone=monotone
        )
        return Fit(task, structure, smooth)

    fit = fitted(structure, eta, None)
    tolerance = constants.STEP_TOLERANCE * (structure.df + 1) * (1 if steps > constants.ROUGH_STEPS else 10)
    for _ in range(steps if fit.k else 0):
        model = linearise(fit, fit.structure.features, constants.MIXING_DAMPING)
        step = model.signed_step(*fit.structure.with_signs()) if task.positive else model.step()
        if step @ model.gradient < tolerance * fit.dispersion:
            break
        for length in constants.STEP_LENGTHS:
            moved = _standardised(fit.structure.moved(length * step), likelihood.weights)
            trial = fitted(moved, fit.smooth.eta, fit.smooth.penalties)
            if (gain := _objective(fit) - _objective(trial)) > 0:
                fit = trial
                break
        if not gain > max(tolerance, constants.CRAWL * (structure.df + 1)):
            break
    return fit


def coarse_error(task: Task, structure: Structure) -> float:
    """A link of several indices is costly, and the directions do not need its detail to find their place."""
    return constants.COARSE_ERROR if structure.indices.shape[1] > 1 and task.link == "auto" else 0.0


def converged(task: Task, structure: Structure, eta: Array | None) -> Fit:
    """With the whole link. The steps are taken under a coarse one, unless that leaves much more unexplained."""
    fit = refine(task, structure, constants.FINAL_STEPS, eta, index_error := coarse_error(task, structure))
    if not index_error:
        return fit
    whole = refine(task, fit.structure, 0, fit.smooth.eta)
    is_close = fit.smooth.cost - whole.smooth.cost < constants.COARSE_LOSS * task.likelihood.n_informative
    return whole if is_close else refine(task, whole.structure, constants.FINAL_STEPS, whole.smooth.eta)


def are_distinct(fit: Fit) -> bool:
    """Whether no index merely repeats the others."""
    covariance = weighted_covariance(fit.structure.indices, fit.task.likelihood.weights)
    return bool(np.linalg.eigvalsh(covariance)[0] > constants.LEAST_INDEX_SPREAD)


def _jacobian(fit: Fit, features: list[Array], rows: slice) -> Array:
    """Of η in the coefficients of the features: (outputs, rows, coefficients)."""
    blocks, slopes = [own[rows] for own in features], fit.sensitivity.slopes[rows].swapaxes(0, 1)
    return _scaled(blocks, slopes[0])[None] if len(slopes) == 1 else np.array([_scaled(blocks, own) for own in slopes])


def _objective(fit: Fit) -> float:
    prior = fit.structure.prior()
    return fit.smooth.cost + (0.0 if prior is None else float(prior[1] @ prior[0] ** 2))


def _standardised(structure: Structure, weights: Array) -> Structure:
    variances = weighted_covariance(structure.indices, weights).diagonal()
    return structure.scaled(1 / np.sqrt(np.where(variances > 1e-200, variances, 1.0)))


def _rising(task: Task, structure: Structure) -> Structure:
    trend = fit_smooth(Basis(1), structure.indices, task.likelihood, terms=task.terms).coefficients[1]
    return structure.scaled(np.where(trend < 0, -1.0, 1.0))
