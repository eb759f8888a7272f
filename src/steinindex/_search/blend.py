"""Blend linear directions by their held-out predictions, and fit one link to the blend."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from steinindex._search.heldout import Folds
from steinindex._search.model import Model
from steinindex._search.refine import refine
from steinindex._search.rotation import sparsest_mixing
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
        """Held-out cost, with Akaike's charge for the link."""
        return self.fit.task.loss.cost(self.fit.smooth.deviance) + 2 * self.fit.smooth.df

    def model(self) -> Model:
        support = self.coefficients.any(axis=1)
        support[self.fit.task.forced] = True
        mixing = sparsest_mixing(self.coefficients) if self.fit.k > 1 else None
        return Model.build("dense", self.fit, self.coefficients, support, mixing)


def blend(problem: LeastSquares, members: list[Linear], fewest: int, most: int) -> Blend | None:
    """With between `fewest` and `most` indices. None if the members do not span that many."""
    roots = np.sqrt(problem.held_weights)[:, None]
    table = np.column_stack([(roots * member.held_out).ravel() for member in members])
    shares = optimize.nnls(table, (roots * problem.held_targets).ravel())[0]
    helps = shares.any()
    shares = shares if helps else np.ones(len(members))
    held_out = sum(share * member.held_out for share, member in zip(shares, members, strict=True))
    coefficients = sum(share * member.coefficients for share, member in zip(shares, members, strict=True))
    # Keep the combinations of outputs that are predicted best, while each adds to the held-out fit.
    _, strengths, axes = np.linalg.svd(roots * held_out, full_matrices=False)
    available = min(int((strengths > 1e-6 * strengths[0]).sum()), np.linalg.matrix_rank(coefficients), most)
    if available < max(fewest, 1):
        return None
    task = replace(problem.task, loss=problem.folds.loss(problem.task.loss))
    blends = []
    null = refine(task, Sparse.empty(len(held_out)), 0)
    for k in range(max(fewest, 1), available + 1):
        # Two knots would do for the choice of k, so only the last fit may curve.
        structure = Sparse(np.arange(k), held_out @ axes[:k].T, np.eye(k))
        blends.append(refine(replace(task, link="linear"), structure, 0))
    straight = min(blends, key=lambda fit: fit.smooth.cost)
    fit = with_simplest_link(refine(task, straight.structure, 0, straight.smooth.eta), 0)
    gain = (
        task.loss.cost(null.smooth.deviance)
        - task.loss.cost(straight.smooth.deviance)
        - 2 * (straight.smooth.df - null.smooth.df - 1)
    )
    return Blend(coefficients @ axes[: fit.k].T @ as_sparse(fit).coefficients, fit, gain if helps else 0.0)
