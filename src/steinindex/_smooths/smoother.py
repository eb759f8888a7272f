"""Fit a link to given indices, and any terms beside it, with each block's smoothness chosen by marginal likelihood."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize

from steinindex._common.aliases import Array
from steinindex._common.linalg import inverse_cholesky, kronecker_gram, row_variances
from steinindex._likelihoods import Likelihood, Profile
from steinindex._smooths.basis import Basis
from steinindex._smooths.term_basis import KINDS, NO_TERMS, TermBasis

FIRST_PENALTY = 1e-4  # of a block's trace: starting rough, because a smooth start can miss a wiggly link for good
PENALTY_RANGE = 1e-12, 1e3  # likewise
MOST_REWEIGHTINGS = 25
PENALTY_TOLERANCE = 0.1  # an update of the penalties that promises less evidence is not worth a factorisation
POOLING = 0.25  # degrees of freedom that a term's variance borrows from the others of its kind


@dataclass(frozen=True, eq=False)
class Smooth:
    """A fitted link and terms. Flat vectors of coefficients run through one output's functions before the next's."""

    basis: Basis
    terms: TermBasis
    values: Array  # the link's functions at the rows and then the terms', (n, functions)
    coefficients: Array  # (functions, outputs)
    eta: Array  # (n, outputs)
    penalties: Array  # one for each block
    precisions: Array  # the penalty of each flat coefficient
    root: Array  # R, such that RᵀR inverts the penalised curvature of the flat coefficients
    curvature: Array  # the loss's, weighted, as it went into `root`
    deviance: float
    df: float
    cost: float  # twice the negative log marginal likelihood, by Laplace's approximation
    profile: Profile | None  # the likelihood's, likewise

    @cached_property
    def variances(self) -> Array:
        """Of η at each row, at unit dispersion and with the indices fixed: (n, outputs, outputs)."""
        return row_variances(self.values, self.root)

    @property
    def term_coefficients(self) -> Array:
        return self.coefficients[self.basis.size :]

    @property
    def term_eta(self) -> Array:
        """The part of η that the terms give."""
        return self.values[:, self.basis.size :] @ self.term_coefficients


def fit_smooth(
    basis: Basis,
    indices: Array,
    likelihood: Likelihood,
    *,
    terms: TermBasis = NO_TERMS,
    eta: Array | None = None,
    penalties: Array | None = None,
    other_df: float = 0.0,
    monotone: bool = False,
    is_new: bool = False,
) -> Smooth:
    """Penalised, iteratively reweighted least squares, from the link values `eta` and `penalties` if known.

    `other_df` counts the parameters already spent on the indices.
    """
    values = terms.beside(basis.values(indices))
    return fit_values(basis, values, likelihood, terms, eta, penalties, other_df, monotone, is_new)


def fit_values(
    basis: Basis,
    values: Array,
    likelihood: Likelihood,
    terms: TermBasis,
    eta: Array | None,
    penalties: Array | None,
    other_df: float = 0.0,
    monotone: bool = False,
    is_new: bool = False,
) -> Smooth:
    """As `fit_smooth`, from the values of the link's functions and the terms' at the rows."""
    eta = np.tile(likelihood.constant(), (len(values), 1)) if eta is None else eta
    n_outputs = eta.shape[1]
    # A step that overshoots is halved towards the coefficients before it: at first, those of the best constant.
    flat = np.outer(likelihood.constant(), np.arange(values.shape[1]) == 0).ravel()
    deviance, flat_deviance = likelihood.deviance(eta), likelihood.null_deviance
    for number in range(MOST_REWEIGHTINGS):
        residuals, curvature = likelihood.weighted_derivatives(eta)
        if (profile := likelihood.profile(eta)) is None:
            gram, pulled = kronecker_gram(values, curvature), np.einsum("iab,ib->ia", curvature, eta)
        else:
            pulled, bent = np.hsplit(profile.curvature_times(np.hstack([eta, values])), [1])
            gram = values.T @ bent
        pulled = pulled + residuals
        model = Quadratic(gram, (pulled.T @ values).ravel(), deviance + float(np.vdot(residuals + pulled, eta)))
        found = penalised_fit(basis, terms, model, likelihood, penalties, other_df, monotone, is_new)
        proposal, penalties, diagonal, root, df, volume = found
        before = flat_deviance + diagonal @ flat**2
        expected = model.at(proposal)
        for _ in range(20):
            eta = values @ proposal.reshape(n_outputs, -1).T
            deviance = likelihood.deviance(eta)
            if (penalised := deviance + diagonal @ proposal**2) <= before + 1e-6 or likelihood.is_quadratic:
                break
            proposal = (proposal + flat) / 2
        flat, flat_deviance, is_new = proposal, deviance, False
        # Stop once the quadratic model was right about the step, or the step hardly mattered.
        # A first step that had to be halved says only that the start was poor.
        gain = before - penalised if number or proposal is found.flat else np.inf
        if likelihood.is_quadratic or min(abs(expected - deviance), gain) < 0.3 * likelihood.dispersion(deviance):
            break
    assert penalties is not None
    cost = likelihood.cost(penalised) + volume
    coefficients = flat.reshape(n_outputs, -1).T
    return Smooth(
        basis, terms, values, coefficients, eta, penalties, diagonal, root, curvature, deviance, df, cost, profile
    )


def _blocks(basis: Basis, terms: TermBasis) -> tuple[Array, Array]:
    """The block of each function, and the pool of each penalised block: its kind of term, or else its own.

    The constant, the linear functions and the free pieces form one last block, which only a vague prior holds.
    """
    own = range(len(basis.block_sizes))
    pools = [*own, *(len(own) + KINDS.index(piece.kind) for piece in terms.pieces if not piece.is_free)]
    numbers = iter(range(len(own), len(pools)))
    of_terms = [len(pools) if piece.is_free else next(numbers) for piece in terms.pieces]
    sizes = [1 + basis.n_indices, *basis.block_sizes, *(piece.size for piece in terms.pieces)]
    return np.repeat([len(pools), *own, *of_terms], sizes), np.array(pools, int)


@dataclass(frozen=True)
class Quadratic:
    """The deviance near the current fit, as a function of the flat coefficients."""

    gram: Array
    pull: Array
    at_zero: float

    def at(self, flat: Array) -> float:
        return float(self.at_zero + flat @ (self.gram @ flat - 2 * self.pull))


class Penalised(NamedTuple):
    flat: Array
    penalties: Array  # by block
    precisions: Array  # by flat coefficient
    root: Array
    df: float
    volume: float  # the part of the cost that is not the penalised deviance


def penalised_fit(
    basis: Basis,
    terms: TermBasis,
    model: Quadratic,
    likelihood: Likelihood,
    penalties: Array | None,
    other_df: float,
    monotone: bool,
    is_new: bool,
) -> Penalised:
    """The best coefficients and penalties for this model. If it `is_new`, the given penalties may be far off."""
    blocks, pools = _blocks(basis, terms)
    blocks, updates = np.tile(blocks, len(model.pull) // len(blocks)), 7 if is_new or penalties is None else 2
    penalties, diagonal, root, df = _choose_penalties(
        model, blocks, pools, penalties, likelihood, other_df, updates, basis.least_noise
    )
    whitened = root @ model.pull
    if monotone:
        whitened = _feasible(whitened, root[:, : basis.size] @ basis.slope_bounds.T)
    volume = -2 * np.log(root.diagonal()).sum() - np.log(diagonal[blocks < len(pools)]).sum()
    return Penalised(root.T @ whitened, penalties, diagonal, root, df, float(volume))


def _choose_penalties(
    model: Quadratic,
    blocks: Array,
    pools: Array,
    penalties: Array | None,
    likelihood: Likelihood,
    other_df: float,
    updates: int,
    least_noise: float,
) -> tuple[Array, Array, Array, float]:
    """MacKay's fixed point: a block's penalty is the dispersion times its degrees of freedom over its sum of squares.

    Returns the penalties by block and by coefficient, the inverse Cholesky factor, and the degrees of freedom.
    """
    sizes = model.gram.diagonal()
    traces = np.bincount(blocks, sizes)[:-1]
    least, most = (
        (PENALTY_RANGE[0] + least_noise / likelihood.n * (np.arange(len(traces)) == 0)) * traces
        + likelihood.least_penalty,
        PENALTY_RANGE[1] * traces + likelihood.least_penalty,
    )
    members = np.bincount(pools)[pools]
    if penalties is None:  # the terms of a pool start by sharing a part of the variance of y
        penalties = np.where(members > 1, members / likelihood.n, FIRST_PENALTY) * traces
    penalties = np.minimum(np.maximum(penalties, least), most)
    for remaining in range(updates if len(traces) else 0, -1, -1):
        diagonal, matrix = np.append(penalties, likelihood.least_penalty)[blocks], model.gram.copy()
        matrix.flat[:: len(matrix) + 1] += diagonal + 1e-12 * sizes
        root = inverse_cholesky(matrix)
        shares = 1 - diagonal * np.einsum("ij,ij->j", root, root)
        if not remaining:
            break
        flat = root.T @ (root @ model.pull)
        dispersion = likelihood.dispersion(model.at(flat), shares.sum() + other_df)
        used, squares = np.bincount(blocks, shares)[:-1].clip(1e-12), np.bincount(blocks, flat**2)[:-1] + 1e-200
        pooled = (np.bincount(pools, squares)[pools]) / np.bincount(pools, used)[pools]
        wanted = np.minimum(np.maximum(dispersion * (used + POOLING) / (squares + POOLING * pooled), least), most)
        # The slope of the cost in a log penalty, which a block that is too smooth has even if it now uses nothing.
        steps = np.log(wanted / penalties)
        if (np.maximum(used, steps < 0) * steps) @ steps < PENALTY_TOLERANCE:
            break
        penalties = wanted
    return penalties, diagonal, root, float(shares.sum())


def _feasible(point: Array, normals: Array) -> Array:
    """The nearest point whose product with each column of `normals` is not negative, through the dual problem."""
    normals = normals / np.linalg.norm(normals, axis=0)
    # The normals outnumber the dimensions, and without a trace of ridge the solver may stop short.
    ridged = np.vstack([normals, 1e-7 * np.eye(normals.shape[1])])
    return point + normals @ optimize.nnls(ridged, np.r_[-point, np.zeros(normals.shape[1])], maxiter=5000)[0]
