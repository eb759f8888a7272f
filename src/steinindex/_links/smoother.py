"""Fit a link to given indices, with each block's smoothness chosen by marginal likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.linalg import lapack

from steinindex._linalg import block_gram
from steinindex._links.basis import Basis
from steinindex._losses import Loss
from steinindex._typing import Array

FIRST_PENALTY = 1e-4  # of a block's trace: starting rough, because a smooth start can miss a wiggly link for good
PENALTY_RANGE = 1e-12, 1e3  # likewise
MOST_REWEIGHTINGS = 25


@dataclass(frozen=True, eq=False)
class Smooth:
    """A fitted link. Flat vectors of coefficients run through one output's functions before the next output's."""

    basis: Basis
    values: Array  # the basis at the rows, (n, functions)
    coefficients: Array  # (functions, outputs)
    eta: Array  # (n, outputs)
    penalties: Array  # one for each block
    root: Array  # R, such that RᵀR inverts the penalised curvature of the flat coefficients
    curvature: Array  # the loss's, weighted, as it went into `root`
    deviance: float
    df: float
    cost: float  # twice the negative log marginal likelihood, by Laplace's approximation


def fit_smooth(
    basis: Basis,
    indices: Array,
    loss: Loss,
    *,
    eta: Array | None = None,
    penalties: Array | None = None,
    other_df: float = 0.0,
    monotone: bool = False,
) -> Smooth:
    """Penalised, iteratively reweighted least squares, from the link values `eta` and `penalties` if known.

    `other_df` counts the parameters already spent on the indices.
    """
    values = basis.values(indices)
    eta = np.tile(loss.constant(), (len(values), 1)) if eta is None else eta
    n_outputs, n_blocks = eta.shape[1], len(basis.block_sizes)
    # The constant and linear functions form one last block, which only the loss's vague prior holds.
    blocks = np.tile(np.repeat([n_blocks, *range(n_blocks)], [1 + basis.n_indices, *basis.block_sizes]), n_outputs)
    bounds = basis.slope_bounds() if monotone else None
    # A step that overshoots is halved towards the coefficients before it: at first, those of the best constant.
    flat = np.outer(loss.constant(), np.arange(values.shape[1]) == 0).ravel()
    updates, deviance, flat_deviance = 2 if penalties is not None else 7, loss.deviance(eta), loss.null_deviance
    for _ in range(MOST_REWEIGHTINGS):
        residuals, curvature = loss.weighted_derivatives(eta)
        pulled = residuals + (curvature * eta[:, None, :]).sum(axis=2)
        model = _Quadratic(
            block_gram([values] * n_outputs, curvature),
            (pulled.T @ values).ravel(),
            deviance + float(np.vdot(residuals + pulled, eta)),
        )
        penalties, diagonal, root, df = _choose_penalties(model, blocks, penalties, loss, other_df, updates)
        whitened = root @ model.pull
        if bounds is not None:  # the nearest feasible point, through its dual
            whitened += root @ bounds.T @ optimize.nnls(root @ bounds.T, -whitened, maxiter=5000)[0]
        proposal, before = root.T @ whitened, flat_deviance + diagonal @ flat**2
        expected = model.at(proposal)
        for _ in range(20):
            eta = values @ proposal.reshape(n_outputs, -1).T
            deviance = loss.deviance(eta)
            if (penalised := deviance + diagonal @ proposal**2) <= before + 1e-6 or loss.is_quadratic:
                break
            proposal = (proposal + flat) / 2
        flat, flat_deviance, updates = proposal, deviance, 2
        # Stop once the quadratic model was right about the step, or the step hardly mattered.
        if loss.is_quadratic or min(abs(expected - deviance), before - penalised) < 0.3 * loss.dispersion(deviance):
            break
    assert penalties is not None
    volume = -2 * np.log(root.diagonal()).sum() - np.log(diagonal[blocks < n_blocks]).sum()
    cost = loss.cost(penalised) + volume
    return Smooth(basis, values, flat.reshape(n_outputs, -1).T, eta, penalties, root, curvature, deviance, df, cost)


@dataclass(frozen=True)
class _Quadratic:
    """The deviance near the current fit, as a function of the flat coefficients."""

    gram: Array
    pull: Array
    at_zero: float

    def at(self, flat: Array) -> float:
        return float(self.at_zero + flat @ (self.gram @ flat - 2 * self.pull))


def _choose_penalties(
    model: _Quadratic, blocks: Array, penalties: Array | None, loss: Loss, other_df: float, updates: int
) -> tuple[Array, Array, Array, float]:
    """MacKay's fixed point: a block's penalty is the dispersion times its degrees of freedom over its sum of squares.

    Returns the penalties by block and by coefficient, the inverse Cholesky factor, and the degrees of freedom.
    """
    sizes = model.gram.diagonal()
    traces = np.bincount(blocks, sizes)[:-1]
    least, most = PENALTY_RANGE[0] * traces + loss.least_penalty, PENALTY_RANGE[1] * traces + loss.least_penalty
    penalties = FIRST_PENALTY * traces if penalties is None else penalties
    for remaining in range(updates if len(traces) else 0, -1, -1):
        penalties = np.minimum(np.maximum(penalties, least), most)
        diagonal = np.append(penalties, loss.least_penalty)[blocks]
        root = _inverse_cholesky(model.gram + np.diag(diagonal + 1e-12 * sizes))
        shares = 1 - diagonal * np.einsum("ij,ij->j", root, root)
        if remaining:
            flat = root.T @ (root @ model.pull)
            dispersion = loss.dispersion(model.at(flat), shares.sum() + other_df)
            penalties = (dispersion * np.bincount(blocks, shares) / (np.bincount(blocks, flat**2) + 1e-200))[:-1]
    return penalties, diagonal, root, float(shares.sum())


def _inverse_cholesky(matrix: Array) -> Array:
    return lapack.dtrtri(np.linalg.cholesky(matrix), lower=1)[0]
