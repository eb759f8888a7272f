"""Blend linear directions by their held-out predictions, and fit one link to the blend."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import optimize

from steinindex._linalg import weighted_mean
from steinindex._search import constants
from steinindex._search.heldout import Folds
from steinindex._search.model import Model
from steinindex._search.refine import link_left_out, refine
from steinindex._search.rotation import sparser_mixing
from steinindex._search.shrinkage import LeastSquares, Linear
from steinindex._search.sparse import Sparse, as_sparse
from steinindex._search.structured import with_simplest_link
from steinindex._search.task import Fit, Task
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class Blend:
    """The link is fitted to held-out indices, because on its own training rows a shrunk index looks too good."""

    task: Task
    dependent: bool
    coefficients: Array  # for Z, (d, k)
    fit: Fit  # on the stacked held-out rows
    gain: float  # of the held-out linear predictions over a constant
    unevenness: float  # at least 1; a few extreme rows may have multiplied the gain by this
    cost: float  # on rows that neither the directions nor the link have seen

    def model(self) -> Model:
        task, fit, coefficients = self.task, self.fit, self.coefficients
        indices = task.design.dot(coefficients)
        seen = task.loss.deviance(fit.link().linear_predictor(indices)) / task.loss.n
        is_tall = np.count_nonzero(coefficients) < task.loss.n / constants.TALL_ROWS and not self.dependent
        # Training rows should fit better than held-out ones. If they do not, some extreme row sets the index's scale.
        if is_tall or seen > constants.SEEN_MARGIN * fit.smooth.deviance / fit.task.loss.n:
            fit = with_simplest_link(refine(task, Sparse.of_indices(indices), 0), 0)
            coefficients = coefficients @ as_sparse(fit).coefficients
        support = np.count_nonzero(coefficients, axis=1) > 0
        support[task.forced] = True
        return Model.build("dense", fit, coefficients, support, sparser_mixing(coefficients))


def blend(problem: LeastSquares, members: list[Linear], fewest: int, most: int) -> Blend | None:
    """With between `fewest` and `most` indices. None if the members do not span that many."""
    shares = _shares(problem, members)
    held_out = np.tensordot(shares, [member.held_out for member in members], 1)
    coefficients = np.tensordot(shares, [member.coefficients for member in members], 1)
    # With several outputs, the combinations of them that are predicted best come first.
    _, strengths, axes = np.linalg.svd(np.sqrt(problem.held_weights)[:, None] * held_out, full_matrices=False)
    available = min(int((strengths > 1e-6 * strengths[0]).sum()), int(np.linalg.matrix_rank(coefficients)), most)
    if available < max(fewest, 1):
        return None
    task = replace(problem.task, loss=problem.folds.loss(problem.task.loss))
    indices = (held_out + problem.held_offsets * problem.folds.dependent) @ axes.T
    straight = min(
        (
            refine(replace(task, link="linear"), Sparse.of_indices(indices[:, :k]), 0)
            for k in range(max(fewest, 1), available + 1)
        ),
        key=lambda fit: fit.smooth.cost,
    )
    unseen = partial(_link_by_folds, problem.folds) if problem.folds.dependent else link_left_out
    fit = with_simplest_link(refine(task, straight.structure, 0, straight.smooth.eta), 0, unseen)
    cost = task.loss.cost_at(unseen(fit))
    if fit.task.link == "linear" and task.loss.is_quadratic and not problem.folds.dependent:
        # The shares have set the slope already, with more care than a plain regression on a few rows.
        line = np.array([problem.task.loss.constant(), axes[0] / as_sparse(fit).coefficients[0]])
        fit = replace(fit, smooth=replace(fit.smooth, coefficients=line, eta=fit.smooth.values @ line))
    coefficients = coefficients @ axes[: fit.k].T @ as_sparse(fit).coefficients
    return Blend(problem.task, problem.folds.dependent, coefficients, fit, *_gain(problem, held_out), cost)


def _link_by_folds(folds: Folds, fit: Fit) -> Array:
    """Each fold's η from a link fitted to the other folds: leaving out one row would leave its neighbours in."""
    eta, weights = fit.smooth.eta.copy(), fit.task.loss.weights
    for own in folds.numbers == np.arange(len(folds.tests))[:, None]:
        if weights[~own].any():
            other = refine(replace(fit.task, loss=fit.task.loss.reweighted(weights * ~own)), fit.structure, 0)
            eta[own] = other.link().linear_predictor(other.structure.indices[own])
    return eta


def _shares(problem: LeastSquares, members: list[Linear]) -> Array:
    """Non-negative least squares on the held-out rows, drawn towards the prior shares."""
    roots, prior = np.sqrt(problem.held_weights)[:, None], np.array(constants.BLEND_PRIOR[: len(members)])
    table = np.column_stack([(roots * member.held_out).ravel() for member in members])
    targets = (roots * problem.held_targets).ravel()
    # Each share's noise is measured where its member is large, since a few extreme rows often decide it.
    errors = (targets - table @ prior) ** 2 / np.repeat(problem.held_weights + 1e-300, problem.held_targets.shape[1])
    variances = np.maximum(
        errors @ table**2 / ((table**2).sum(axis=0) + 1e-300),
        np.sum((targets - table @ prior) ** 2) / problem.held_count,
    )
    pull = np.sqrt(variances.max()) / constants.BLEND_SPREAD
    shares = optimize.nnls(np.vstack([table, pull * np.eye(len(members))]), np.r_[targets, pull * prior])[0]
    return shares if shares.any() else prior


def _gain(problem: LeastSquares, held_out: Array) -> tuple[float, float]:
    """The gain, and how far it rests on a few rows: two outliers that happen to be alike predict each other."""
    weights, targets = problem.held_weights, problem.held_targets
    products = (held_out * targets).sum(axis=1)
    agreement, n_outputs = float(weighted_mean(products, weights)), targets.shape[1]
    by_chance = weighted_mean(held_out**2, weights).sum() * weighted_mean(targets**2, weights).sum() + 1e-300
    gain = -problem.held_count * n_outputs * np.log1p(-min(max(agreement, 0) ** 2 / by_chance, 1 - 1e-12))
    unevenness = max(n_outputs * weighted_mean((products - agreement) ** 2, weights) / by_chance, 1.0)
    return float(gain / problem.folds.design_effect(products, weights)), float(unevenness)
