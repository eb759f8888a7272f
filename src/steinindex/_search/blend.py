"""Blend linear directions by their held-out predictions, and fit one link to the blend."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from steinindex._search import constants
from steinindex._search.model import Model
from steinindex._search.refine import left_out, refine
from steinindex._search.rotation import sparser_mixing
from steinindex._search.shrinkage import LeastSquares, Linear
from steinindex._search.sparse import Sparse, as_sparse
from steinindex._search.structured import with_simplest_link
from steinindex._search.task import Fit
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class Blend:
    """The link is fitted to held-out indices, because on its own training rows a shrunk index looks too good."""

    coefficients: Array  # for Z, (d, k)
    fit: Fit  # on the stacked held-out rows
    gain: float  # of those indices over a constant

    @property
    def cost(self) -> float:
        """On rows that neither the directions nor the link have seen."""
        return self.fit.task.loss.cost_at(left_out(self.fit, directions_too=False))

    def model(self) -> Model:
        support = self.coefficients.any(axis=1)
        support[self.fit.task.forced] = True
        return Model.build("dense", self.fit, self.coefficients, support, sparser_mixing(self.coefficients))


def blend(problem: LeastSquares, members: list[Linear], fewest: int, most: int) -> Blend | None:
    """With between `fewest` and `most` indices. None if the members do not span that many."""
    roots = np.sqrt(problem.held_weights)[:, None]
    table = np.column_stack([(roots * member.held_out).ravel() for member in members])
    targets, prior = (roots * problem.held_targets).ravel(), np.array(constants.BLEND_PRIOR[: len(members)])
    pull = (
        optimize.nnls(table, targets)[1]
        / np.sqrt(problem.folds.weights(problem.task.loss.weights).sum())
        / constants.BLEND_SPREAD
    )
    shares = optimize.nnls(np.vstack([table, pull * np.eye(len(members))]), np.r_[targets, pull * prior])[0]
    shares = shares if shares.any() else prior
    helps = targets @ table @ shares > 0
    held_out = sum(share * member.held_out for share, member in zip(shares, members, strict=True))
    coefficients = sum(share * member.coefficients for share, member in zip(shares, members, strict=True))
    # Keep the combinations of outputs that are predicted best, while each adds to the held-out fit.
    _, strengths, axes = np.linalg.svd(roots * held_out, full_matrices=False)
    available = min(int((strengths > 1e-6 * strengths[0]).sum()), np.linalg.matrix_rank(coefficients), most)
    if available < max(fewest, 1):
        return None
    task = replace(problem.task, loss=problem.folds.loss(problem.task.loss))
    blends = []
    null = refine(task, Sparse.of_indices(held_out[:, :0]), 0)
    for k in range(max(fewest, 1), available + 1):
        structure = Sparse.of_indices(held_out @ axes[:k].T)
        blends.append(refine(replace(task, link="linear"), structure, 0))
    straight = min(blends, key=lambda fit: fit.smooth.cost)
    fit = with_simplest_link(refine(task, straight.structure, 0, straight.smooth.eta), directions_are_free=False)
    gain = (
        task.loss.cost(null.smooth.deviance)
        - task.loss.cost(straight.smooth.deviance)
        - 2 * (straight.smooth.df - null.smooth.df - 1)
    )
    return Blend(coefficients @ axes[: fit.k].T @ as_sparse(fit).coefficients, fit, gain if helps else 0.0)
