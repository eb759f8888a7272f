"""An upper bound on the whole problem, from the solution on a block.

For any symmetric U with |Uⱼₖ| ≤ alpha, the k largest eigenvalues of S − U sum to an upper bound. U comes from ADMM on
the block, and is clip(S, ±alpha) away from it, which leaves S − U sparse there. The entries that couple the block to
the other columns are chosen so that the solution's range stays, as nearly as it can, an eigenspace of S − U.

Without a signal, many other eigenvalues then lie just above the solution's, only because most of U's room is unused.
Using that room is far cheaper than taking all their columns into the block.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from steinindex._common.aliases import Array
from steinindex._design.storage import spans
from steinindex._solvers.fantope.admm import BlockSolution, Iterate
from steinindex._solvers.fantope.lanczos import leading_eigenpairs
from steinindex._solvers.fantope.matrices import SymmetricMatrix
from steinindex._solvers.vectors import soft_threshold

MAX_PROJECTIONS = 100
MAX_DESCENTS = 10
LOWERED_AT_ONCE = 6  # eigenvalues; Lanczos costs in proportion
OVERSHOOT = 2.0  # the limits on U, and the fixed diagonal, stop about half of a step
SLOW = 0.9  # the descent ends at a step that leaves more than this share of the distance to the goal
SLIGHT_WEIGHT = 1e-4  # of a column in the solution
HUB_LOAD = 0.25  # the share of its margin that a column's neighbours must use up for it to count as a hub
MOST_HUB_ENTRIES = 2**19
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


class Adjusted:
    """S − U, with U free on a block of columns, between those and their neighbours, and among neighbours of hubs."""

    def __init__(self, whole: Thresholded, S: Array, iterate: Iterate) -> None:
        self.whole, self.inside = whole, iterate.columns
        # Other columns need no adjustment: their coupling is already zero.
        touched = abs(whole.excess[self.inside]).sum(axis=0) > 0
        touched[self.inside] = False
        self.neighbours = np.flatnonzero(touched)
        # Each part is held as its departure from the thresholded matrix, which may be within alpha of clip(S).
        self._clipped = S.clip(-whole.alpha, whole.alpha)
        self.within = self._clipped - iterate.dual
        np.fill_diagonal(self.within, 0)
        self._coupling = whole.matrix.block(self.neighbours, self.inside)
        self.across = np.zeros_like(self._coupling)
        self.outside: Any = None

    def multiply(self, block: Array) -> Array:
        product = self.whole.multiply(block)
        if self.outside is not None:
            product += self.outside @ block
        product[self.inside] += self.within @ block[self.inside] + self.across.T @ block[self.neighbours]
        product[self.neighbours] += self.across @ block[self.inside]
        return product

    def decouple(self, basis: Array, allowed: float) -> None:
        """Bring the sum of squares of the coupling along a `basis` of the block down towards `allowed`."""
        alpha = self.whole.alpha
        for rows in self._parts():
            part = self._coupling[rows]
            share = part.size / self._coupling.size
            self.across[rows] = _cancelled(part, alpha, basis, allowed * share) - soft_threshold(part, alpha)

    def relieve_hubs(self, level: float) -> None:
        """Keep eigenvalues under `level` by coupling the neighbours of each column whose diagonal is near it.

        A column with a margin m under the level, and entries e beyond the block, acts on its neighbours as e eᵀ / m
        (a Schur complement). U has room to cancel all of that but the diagonal.
        """
        whole, alpha = self.whole, self.whole.alpha
        if not sparse.issparse(whole.excess):
            return
        margins = (level - whole.diagonal).clip(1e-3 * alpha)
        spokes = whole.excess @ sparse.diags_array(1.0 * ~np.isin(np.arange(len(margins)), self.inside))
        squares = spokes.power(2) @ sparse.diags_array(1 / margins)
        loads = squares.sum(axis=1) / margins
        hubs = np.argsort(-loads)[: np.count_nonzero(loads > HUB_LOAD)]
        hubs = hubs[np.cumsum(np.diff(spokes.indptr)[hubs] ** 2.0) <= MOST_HUB_ENTRIES]
        if not len(hubs):
            return
        # No neighbour gives up more than half of its own margin to one hub.
        weights = 1 / np.maximum(margins[hubs], 2 * squares[hubs].max(axis=1).toarray().ravel())
        upper = sparse.triu(spokes[hubs].T @ sparse.diags_array(weights) @ spokes[hubs], 1, "csr")
        clipped = whole.matrix.entries(upper).clip(-alpha, alpha)
        upper.data = (-upper.data).clip(clipped - alpha, clipped + alpha)
        self.outside = upper + upper.T

    def lower(self, vectors: Array, amounts: Array) -> None:
        """Subtract Σ amount · v vᵀ, as far as |U| ≤ alpha allows: a projected subgradient step on the bound."""
        alpha, scaled = self.whole.alpha, (vectors[self.inside] * amounts).T
        self.within = (self.within - vectors[self.inside] @ scaled).clip(self._clipped - alpha, self._clipped + alpha)
        np.fill_diagonal(self.within, 0)
        for rows in self._parts():
            clipped, moved = self._coupling[rows].clip(-alpha, alpha), vectors[self.neighbours[rows]] @ scaled
            self.across[rows] = clipped + (self.across[rows] - moved - clipped).clip(-alpha, alpha)

    def _parts(self) -> Iterator[slice]:
        return spans(len(self.neighbours), COUPLING_ENTRIES // len(self.inside))


def upper_bound(
    whole: Thresholded, S: Array, solution: BlockSolution, k: int, accuracy: float, goal: float = np.inf
) -> tuple[float, Array]:
    """The bound, to within `accuracy`, and how much weight its eigenvectors put on each column outside the block S.

    U is improved for as long as that brings the bound quickly down towards the `goal`.
    """
    inside, rank, size = solution.iterate.columns, len(solution.weights), whole.matrix.size
    if len(inside) == size:
        return solution.bound, np.zeros(size)
    values, vectors = np.linalg.eigh(S - solution.iterate.dual)
    adjusted, basis, level = Adjusted(whole, S, solution.iterate), vectors[:, -rank:], values[-k]
    # To second order, a coupling c left along the range raises the bound by ‖c‖² / margin.
    adjusted.decouple(basis, accuracy * max(level - np.delete(whole.diagonal, inside).max(), 0))

    if np.isfinite(goal):
        adjusted.relieve_hubs(level)
    width, least = rank + (1 if np.isinf(goal) else LOWERED_AT_ONCE), np.inf
    for _ in range(MAX_DESCENTS):
        ritz, leading, residuals = leading_eigenpairs(adjusted.multiply, size, k, width, accuracy, goal)
        # The block's eigenvalues interlace the whole's: a floor that Lanczos cannot undercut by stopping early.
        bound, before = float(np.maximum(ritz[:k] + residuals[:k], values[::-1][:k]).sum()), least
        if bound < least:
            least, mass = bound, np.square(leading[:, (np.arange(len(ritz)) < k) | (ritz > level)]).sum(axis=1)
        if bound <= goal or bound - goal > SLOW * (before - goal):
            break
        spurious = leading.copy()
        spurious[inside] -= basis @ (basis.T @ leading[inside])
        # A step that is cut short in the solution's own rows would raise its eigenvalues.
        spurious[inside[np.square(basis).sum(axis=1) > SLIGHT_WEIGHT]] = 0
        adjusted.lower(spurious, OVERSHOOT * (ritz - level + ritz[0] - level).clip(0))
    mass[inside] = 0
    return least, mass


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
