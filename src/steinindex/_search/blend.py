"""Blend linear directions by their held-out predictions, and fit one link to the blend."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import optimize

from steinindex._search import constants
from steinindex._search.growth import SPARSE
from steinindex._search.heldout import Folds
from steinindex._search.model import Model
from steinindex._search.refine import link_left_out, refine
from steinindex._search.shrinkage import LeastSquares, Linear, lasso, ridge
from steinindex._search.sparse import Sparse, as_sparse
from steinindex._search.structured import with_simplest_link
from steinindex._search.task import Fit, Task
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class Blend:
    """The link is fitted to held-out indices, because on its own training rows a shrunk index looks too good."""

    task: Task
    folds: Folds
    coefficients: Array  # for Z, (d, sets, k)
    fit: Fit  # on the stacked held-out rows
    eta: Array  # there, from directions and a link that have not seen the row

    def model(self) -> Model:
        task, fit, coefficients = self.task, self.fit, self.coefficients[:, -1]
        indices, n = task.design.dot(coefficients), task.likelihood.n
        eta = fit.link().of_indices(indices) + (
            task.terms.values @ fit.smooth.term_coefficients if task.terms.pieces else 0
        )
        is_tall = np.count_nonzero(coefficients) < n / constants.TALL_ROWS and not self.folds.dependent
        # Training rows should fit better than held-out ones. If they do not, some extreme row sets the index's scale.
        if (
            is_tall
            or task.likelihood.deviance(eta) / n > constants.SEEN_MARGIN * fit.smooth.deviance / fit.task.likelihood.n
        ):
            fit = with_simplest_link(refine(task, Sparse.of_indices(indices), 0), 0)
            coefficients, eta = coefficients @ as_sparse(fit).coefficients, fit.smooth.eta
        support = np.count_nonzero(coefficients, axis=1) > 0
        support[task.forced] = True
        return replace(Model.build("dense", fit, coefficients, support), eta=eta)


def blend(problem: LeastSquares, fewest: int, most: int) -> Blend | None:
    """Of ridge and lasso, with from `fewest` to `most` indices. None if they have not that many to offer."""
    members, folds = [ridge(problem), lasso(problem)], problem.folds
    shares = _shares(problem, members)
    if not (shares.any() or fewest):
        return None
    shares = shares if shares.any() else np.array(constants.BLEND_PRIOR)
    coefficients, held_out = problem.completed(np.tensordot(shares, [member.coefficients for member in members], 1))
    # With several outputs, the combinations of them that are predicted best come first.
    _, strengths, axes = np.linalg.svd(np.sqrt(problem.held_weights)[:, None] * held_out, full_matrices=False)
    rank = int(np.linalg.matrix_rank(coefficients[:, -1]))
    available = min(int((strengths > 1e-6 * strengths[0]).sum()), rank, most)
    # A link could turn round an index that points the wrong way on held-out rows, which is no signal.
    agrees = problem.held_weights @ (held_out * problem.held_targets).sum(axis=1) > 0
    if available < max(fewest, 1) or not (agrees or fewest):
        return None
    task = folds.held_out(problem.task)
    indices = (held_out + problem.held_offsets * folds.dependent) @ axes.T
    straight = min(
        (
            refine(replace(task, link="linear"), Sparse.of_indices(indices[:, :k]), 0)
            for k in range(max(fewest, 1), available + 1)
        ),
        key=lambda fit: fit.smooth.cost,
    )
    unseen = partial(_link_by_folds, problem.task, folds) if folds.dependent else link_left_out
    fit = with_simplest_link(refine(task, straight.structure, 0, straight.smooth.eta), 0, unseen)
    eta = unseen(fit)
    if fit.task.link == "linear" and task.likelihood.is_quadratic and not (folds.dependent or task.terms.pieces):
        # The shares have set the slope already, with more care than a plain regression on a few rows.
        line = np.array([problem.task.likelihood.constant(), axes[0] / as_sparse(fit).coefficients[0]])
        fit = replace(fit, smooth=replace(fit.smooth, coefficients=line, eta=fit.smooth.values @ line))
    return Blend(problem.task, folds, coefficients @ axes[: fit.k].T @ as_sparse(fit).coefficients, fit, eta)


def _link_by_folds(whole: Task, folds: Folds, fit: Fit) -> Array:
    """Each fold's η from a link fitted to the held-out rows that it may train on. Leaving out one row would not do."""
    eta, likelihood = np.empty_like(fit.smooth.eta), fit.task.likelihood
    for number, training in enumerate(folds.training.T):
        own, weights = folds.numbers == number, likelihood.weights * training[folds.rows]
        if weights.any():
            eta[own] = refine(replace(fit.task, likelihood=likelihood.reweighted(weights)), fit.structure, 0).predicted(
                own
            )
        else:  # the first fold of a time series
            eta[own] = SPARSE.null_fit(whole.reweighted(whole.likelihood.weights * training)).predicted(folds.rows[own])
    return eta


def _shares(problem: LeastSquares, members: list[Linear]) -> Array:
    """Non-negative least squares on the held-out rows, drawn towards the prior shares."""
    roots, prior = np.sqrt(problem.held_weights)[:, None], np.array(constants.BLEND_PRIOR)
    table = np.column_stack([(roots * member.held_out).ravel() for member in members])
    targets = (roots * problem.held_targets).ravel()
    # Each share's noise is measured where its member is large, since a few extreme rows often decide it.
    errors = (targets - table @ prior) ** 2 / np.repeat(problem.held_weights + 1e-300, problem.held_targets.shape[1])
    variances = np.maximum(
        errors @ table**2 / ((table**2).sum(axis=0) + 1e-300),
        np.sum((targets - table @ prior) ** 2) / problem.held_count,
    )
    pull = np.sqrt(variances.max()) / constants.BLEND_SPREAD
    return optimize.nnls(np.vstack([table, pull * np.eye(len(members))]), np.r_[targets, pull * prior])[0]
