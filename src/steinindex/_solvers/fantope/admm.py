"""ADMM for the Fantope program on a dense block, with the duality gap of that block.

The trace of W is fixed, so the penalty on its diagonal is the constant alpha·k. It is left out of every value here.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from steinindex._common.aliases import Array

RELAXATION = 1.7  # over-relaxation; measured to save as many iterations as Anderson acceleration does
CHECK_EVERY = 5  # a check costs about two iterations
PARTIAL_FROM = 120  # on larger blocks it pays to compute only the leading eigenvectors
LONE_WEIGHT = 1e-3  # a column that is tied to no other belongs to the support if its diagonal entry exceeds this


@dataclass(frozen=True)
class Iterate:
    """Where ADMM stands on some columns of S."""

    columns: Array
    sparse: Array  # the thresholded copy of W
    dual: Array  # U, with a zero diagonal and |U| ≤ alpha
    rho: float

    def on(self, columns: Array, S: Array, alpha: float) -> "Iterate":
        """The same point on other columns, whose block is S, and under another penalty."""
        _, old, new = np.intersect1d(self.columns, columns, return_indices=True)
        sparse, dual = np.zeros_like(S), S.copy()
        sparse[np.ix_(new, new)], dual[np.ix_(new, new)] = self.sparse[np.ix_(old, old)], self.dual[np.ix_(old, old)]
        return Iterate(columns, sparse, _into_box(dual, alpha), self.rho)


@dataclass(frozen=True)
class BlockSolution:
    """A feasible W = vectors · diag(weights) · vectorsᵀ, with rows of exact zeros outside its support."""

    vectors: Array
    weights: Array  # falling
    value: float  # ⟨S, W⟩ less the penalty off the diagonal
    bound: float  # no W on this block has a greater value
    iterate: Iterate
    n_iter: int


def fantope_weights(eigenvalues: Array, k: int) -> Array:
    """The eigenvalues of the nearest point of the Fantope: clip(eigenvalues − shift, 0, 1), summing to k."""
    centred = eigenvalues - np.partition(eigenvalues, -k)[-k]  # the shift now lies in [−1, 1]
    shifts = np.unique(np.concatenate([centred, centred - 1]).clip(-1, 1))
    traces = (centred - shifts[:, None]).clip(0, 1).sum(axis=1)
    weights = (centred - np.interp(-k, -traces, shifts)).clip(0, 1)
    return np.where(weights > 1e-12, weights, 0.0)


def cold_start(columns: Array, S: Array, k: int, alpha: float) -> Iterate:
    dual = _into_box(S, alpha)
    vectors = _leading(S - dual, k)[1][:, :k]
    W = vectors @ vectors.T
    # The best rho grows with the size of the dual solution, alpha times the number of columns in a component.
    return Iterate(columns, W, dual, max(6 * alpha * np.abs(W).sum() / k, 1e-9 * np.abs(S).max()) or 1.0)


def solve_block(S: Array, k: int, alpha: float, start: Iterate, allowed_gap: float, max_iter: int) -> BlockSolution:
    """Iterate until the absolute duality gap of this block is at most `allowed_gap`."""
    sparse, dual, rho = start.sparse, start.dual, start.rho
    rank, next_balance = k, CHECK_EVERY
    for step in range(1, max_iter + 1):
        factor = _project(sparse + (S - dual) / rho, k, rank)
        W, rank = factor @ factor.T, factor.shape[1]
        target = dual + rho * (sparse + RELAXATION * (W - sparse))
        dual = _into_box(target, alpha)
        sparse = (target - dual) / rho
        if step % CHECK_EVERY and step < max_iter:
            continue
        vectors, weights = _on_support(factor, sparse, k)
        feasible, adjusted = (vectors * weights) @ vectors.T, S - dual
        value = float((S * feasible).sum() - alpha * (np.abs(feasible).sum() - k))
        bound = float(np.linalg.eigvalsh(adjusted)[-k:].sum())
        if bound - value <= allowed_gap:
            break
        if step >= next_balance:  # ever more rarely, so that ADMM settles
            next_balance = step + max(CHECK_EVERY, step // 12)
            # The gap has two parts. A larger rho closes the first sooner, and a smaller one the second.
            slack = alpha * (np.abs(W).sum() - k) - (dual * W).sum()
            shortfall = bound - (adjusted * W).sum()
            floor = 1e-3 * (bound - value)
            rho *= float(np.clip((max(slack, floor) / max(2 * shortfall, floor)) ** 0.25, 0.5, 2))
    return BlockSolution(vectors, weights, value, bound, Iterate(start.columns, sparse, dual, rho), step)


def _into_box(matrix: Array, alpha: float) -> Array:
    clipped = matrix.clip(-alpha, alpha)
    np.fill_diagonal(clipped, 0)
    return clipped


def _leading(matrix: Array, count: int) -> tuple[Array, Array]:
    """At least `count` leading eigenpairs, falling."""
    size = len(matrix)
    if size >= PARTIAL_FROM and count < size // 8:
        values, vectors = linalg.eigh(matrix, subset_by_index=(size - count, size - 1), check_finite=False)
        if len(values) == count:  # LAPACK may return fewer when the range ends among tied eigenvalues
            return values[::-1], vectors[:, ::-1]
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]


def _project(matrix: Array, k: int, rank: int) -> Array:
    """F such that F Fᵀ is the nearest point of the Fantope, given a guess at its rank."""
    values, vectors = _leading(matrix, rank + 4)
    weights = fantope_weights(values, k)
    if weights[-1] > 0 and len(values) < len(matrix):
        return _project(matrix, k, 2 * len(values))
    rank = int(np.count_nonzero(weights))
    return vectors[:, :rank] * np.sqrt(weights[:rank])


def _on_support(factor: Array, sparse: Array, k: int) -> tuple[Array, Array]:
    """Eigenpairs of a feasible point near F Fᵀ that uses only the columns which survive thresholding."""
    diagonal = np.square(factor).sum(axis=1)
    support = np.count_nonzero(sparse, axis=1) > (sparse.diagonal() != 0)
    support |= diagonal >= min(LONE_WEIGHT, np.partition(diagonal, -k)[-k])
    basis, singular, _ = np.linalg.svd(factor[support], full_matrices=False)
    weights = fantope_weights(singular**2, k)
    vectors = np.zeros((len(factor), np.count_nonzero(weights)))
    vectors[support] = basis[:, weights > 0]
    return vectors, weights[weights > 0]
