"""An upper bound on the whole problem, from the solution on a block.

For any symmetric U with |Uⱼₖ| ≤ alpha, the k largest eigenvalues of S − U sum to an upper bound. U comes from ADMM on
the block, and is clip(S, ±alpha) away from it, which leaves S − U sparse there. The entries that couple the block to
the other columns are chosen so that the solution's range stays, as nearly as it can, an eigenspace of S − U.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from steinindex._solvers.fantope.admm import BlockSolution
from steinindex._solvers.fantope.lanczos import leading_eigenpairs
from steinindex._solvers.fantope.matrices import SymmetricMatrix
from steinindex._solvers.vectors import soft_threshold
from steinindex._typing import Array

MAX_PROJECTIONS = 100
COUPLING_ENTRIES = 2**17  # the coupling is adjusted in parts of this size, which stay in cache


@dataclass(frozen=True)
class Thresholded:
    """S − U at U = clip(S, ±alpha) off the diagonal."""

    matrix: SymmetricMatrix
    alpha: float
    excess: Any
    diagonal: Array

    @classmethod
    def of(cls, matrix: SymmetricMatrix, alpha: float) -> Self:
        return cls(matrix, alpha, matrix.excess(alpha), matrix.diagonal())

    def multiply(self, vectors: Array) -> Array:
        return self.excess @ vectors + self.diagonal[:, None] * vectors


def upper_bound(whole: Thresholded, S: Array, solution: BlockSolution, k: int, accuracy: float) -> tuple[float, Array]:
    """The bound, to within `accuracy`, and how much weight its eigenvectors put on each column outside the block S."""
    inside, rank, size = solution.iterate.columns, len(solution.weights), whole.matrix.size
    if len(inside) == size:
        return solution.bound, np.zeros(size)
    adjusted = S - solution.iterate.dual
    values, vectors = np.linalg.eigh(adjusted)
    within = adjusted - soft_threshold(S, whole.alpha)
    np.fill_diagonal(within, 0)

    # Other columns need no adjustment: their coupling is already zero.
    touched = abs(whole.excess[inside]).sum(axis=0) > 0
    touched[inside] = False
    neighbours = np.flatnonzero(touched)
    # To second order, a coupling c left along the range raises the bound by ‖c‖² / margin.
    margin = max(values[-k] - np.delete(whole.diagonal, inside).max(), 0)
    across = whole.matrix.block(neighbours, inside)
    for part in np.array_split(across, 1 + across.size // COUPLING_ENTRIES):
        allowed = accuracy * margin * part.size / max(across.size, 1)
        part[:] = _cancelled(part, whole.alpha, vectors[:, -rank:], allowed) - soft_threshold(part, whole.alpha)

    def multiply(block: Array) -> Array:
        product = whole.multiply(block)
        product[inside] += within @ block[inside] + across.T @ block[neighbours]
        product[neighbours] += across @ block[inside]
        return product

    ritz, leading, residuals = leading_eigenpairs(multiply, size, k, rank + 1, accuracy)
    pull = np.square(leading[:, (np.arange(len(ritz)) < k) | (ritz > values[-k])]).sum(axis=1)
    pull[inside] = 0
    # The block's eigenvalues interlace the whole's, so they are a floor that Lanczos cannot undercut by stopping early.
    return float(np.maximum(ritz[:k] + residuals[:k], values[::-1][:k]).sum()), pull


def _cancelled(coupling: Array, alpha: float, basis: Array, allowed: float) -> Array:
    """Rows within ±alpha of `coupling` and nearly orthogonal to `basis`, by accelerated alternating projections."""
    low, high = coupling - alpha, coupling + alpha
    current = ahead = soft_threshold(coupling, alpha)
    previous = np.inf
    for step in range(MAX_PROJECTIONS):
        if step % 4 == 0:
            left = np.square(current @ basis).sum()
            if left <= allowed or left > 0.98 * previous:
                break
            previous = left
        moved = np.minimum(np.maximum(ahead - (ahead @ basis) @ basis.T, low), high)
        current, ahead = moved, moved + step / (step + 3) * (moved - current)
    return current
