"""A sparse quadratic fit of y, of rank k, to be subtracted before the second-order moment is taken.

The moment of a quadratic is exactly its Hessian. So subtracting one and adding its Hessian back leaves the expectation
as it was, and removes much of the variance. It also removes most of the bias of truncation, of an estimated score, and
of a density whose slope does not vanish at its boundary.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import regularised, weighted_covariance, weighted_mean
from steinindex._design import Design
from steinindex._moments.first_order import correlation_strengths
from steinindex._moments.levels import Truncation, chance_level
from steinindex._moments.linear_part import ROUNDING
from steinindex._solvers.stepwise import SubsetPenalty, Sweep, select
from steinindex._solvers.vectors import strongest
from steinindex.densities._precision import later_copies

MOST_ROUNDS = 12  # each is one pass
MOST_ENTERING = 20
MOST_COLUMNS = 200
ROWS_PER_PARAMETER = 5  # with fewer, the fit would follow the noise
FURTHER = 0.25  # the penalty on each of a column's products after its first, as a share of that on the first
RIDGE = 1e-5  # products of indicator columns are exactly collinear, and the sweep must stay accurate on them
SETTLED = 0.9995  # the cosine between two rounds' directions


@dataclass(frozen=True)
class QuadraticPart:
    """In the units of Z, on the columns of `support`."""

    support: Array
    hessian: Array
    residual: Array
    clear: bool  # whether it explains more than chance would
    cost: float  # an information criterion, for choosing between starts


def dominant_eigenvectors(matrix: Array, count: int) -> Array:
    """As columns, by falling size of eigenvalue, whatever its sign."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors[:, np.argsort(-np.abs(values), kind="stable")[:count]]


def quadratic_part(design: Design, y: Array, linear_columns: Array, start: Array) -> QuadraticPart:
    """Gauss–Newton steps with stepwise selection, from directions of shape (d, k) in the units of Z."""
    d, k = start.shape
    most = int(np.clip(design.total_weight / ROWS_PER_PARAMETER / (k + 1), k, max(MOST_COLUMNS, k)))
    support = _first_support(design, start, most)
    vectors, residual, entering = np.linalg.qr(start[support]).Q, y, np.empty(0, dtype=int)
    truncate = Truncation(design, y)
    for _ in range(MOST_ROUNDS):
        columns = np.union1d(support, entering)
        previous = np.zeros((len(columns), k))
        previous[np.isin(columns, support)] = vectors
        fit = _step(design, y, residual, np.setdiff1d(linear_columns, columns), columns, previous, most)
        support, residual, vectors = fit.support, fit.residual, dominant_eigenvectors(fit.hessian, k)
        products = truncate(residual)[:, None] * (design.columns(support) @ vectors)
        strengths = correlation_strengths(design, products - weighted_mean(products, design.weights))
        # A correlated column can matter far more than its own statistic shows, so the bar for a trial is low.
        entering = strongest(strengths, MOST_ENTERING)
        entering = entering[strengths[entering] > chance_level(d, k) - 1]
        cosine = np.linalg.svd(previous[np.isin(columns, support)].T @ vectors, compute_uv=False)[-1]
        if cosine > SETTLED and np.isin(entering, columns).all():
            break
    return fit


def _first_support(design: Design, start: Array, most: int) -> Array:
    """The start's heaviest columns; constant ones and later copies only if too few others are left."""
    loadings = np.where(design.statistics.varies, np.linalg.norm(start, axis=1), -1)
    heaviest = strongest(loadings, min((loadings > 0).sum(), most))
    loadings[heaviest[later_copies(weighted_covariance(design.columns(heaviest), design.weights))]] = 0
    return strongest(loadings, np.clip((loadings > 1e-3 * loadings.max()).sum(), start.shape[1], most))


def _step(
    design: Design, y: Array, residual: Array, others: Array, columns: Array, vectors: Array, most: int
) -> QuadraticPart:
    """Regress y on linear terms and on the products of each column with each index."""
    (size, k), n, truncate = vectors.shape, design.total_weight, Truncation(design, y)
    Z = design.columns(np.concatenate([columns, others]))
    indices, linear = Z[:, :size] @ vectors, Z.shape[1]
    features = np.column_stack([Z, (Z[:, :size, None] * indices[:, None, :]).reshape(len(Z), -1), y])
    covariance = weighted_covariance(features, truncate.robust_weights(residual))
    slopes = np.linalg.solve(
        regularised(covariance[:linear, :linear] + 1e-12 * np.eye(linear)), covariance[:linear, linear:]
    )
    left = covariance[linear:, linear:] - covariance[linear:, :linear] @ slopes
    gram, scores = left[:-1, :-1] + _gauge(vectors), left[:-1, -1]

    def fitted(sweep: Sweep) -> tuple[Array, Array]:
        """The residual, and its squares after truncation."""
        combination = np.append(-sweep.solution, 1)
        rest = features @ np.concatenate([-slopes @ combination, combination])
        return rest, truncate(rest) ** 2 + ROUNDING * covariance[-1, -1]

    sweep = Sweep(gram, scores, np.repeat(vectors.any(axis=1), k))
    squares, spread = fitted(sweep)[1], (indices**2).sum(axis=1) + 1e-300
    noise = max(weighted_mean(squares, weights) for weights in (design.weights, design.weights * spread))
    level = chance_level(design.n_columns, k) ** 2
    penalty = float(level * noise / max(n - linear - sweep.active.sum(), n / 2))
    select(
        sweep,
        SubsetPenalty(np.arange(size).repeat(k), penalty, FURTHER * penalty, np.zeros(size * k, dtype=bool), k, most),
    )
    (residual, squares), kept = fitted(sweep), np.count_nonzero(sweep.active.reshape(size, k), axis=1) > 0
    half = vectors[kept] @ sweep.solution.reshape(size, k)[kept].T
    cost = n * np.log(weighted_mean(squares, design.weights)) + level * kept.sum()
    return QuadraticPart(columns[kept], half + half.T, residual, sweep.objective > penalty * (kept.sum() + 1), cost)


def _gauge(vectors: Array) -> Array:
    """A penalty that makes VᵀA symmetric. The Hessian VAᵀ + AVᵀ does not see the rest, which could hide a column."""
    size, k = vectors.shape
    constraints = np.zeros((k, k, size, k))
    for a, b in combinations(range(k), 2):
        constraints[a, b, :, a], constraints[a, b, :, b] = vectors[:, b], -vectors[:, a]
    rows = constraints.reshape(k * k, -1)
    return rows.T @ rows + RIDGE * np.eye(size * k)
