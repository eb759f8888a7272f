"""Solve on a few columns, bound the whole problem, and add the columns that the bound names."""

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.threads import one_blas_thread
from steinindex._solvers.fantope.admm import Iterate, cold_start, solve_block
from steinindex._solvers.fantope.certificate import Thresholded, upper_bound
from steinindex._solvers.fantope.lanczos import leading_eigenpairs
from steinindex._solvers.fantope.matrices import SymmetricMatrix
from steinindex._solvers.fantope.solution import FantopeSolution
from steinindex._solvers.vectors import with_positive_peaks

SMALL = 40  # a problem with no more columns is solved whole
SEEDS = 16, 50  # the least and the most columns, for each component, in the first working set
COSTLY = 300  # columns; a smaller block is quicker to double than its dual is to improve
ROUND_ITERATIONS = 100  # after so many, see whether the working set is worth more


def maximise(
    matrix: SymmetricMatrix,
    k: int,
    alpha: float,
    *,
    tol: float = 1e-4,
    max_iter: int = 5000,
    max_columns: int = 2000,
    warm_start: FantopeSolution | None = None,
) -> FantopeSolution:
    """`solve_fantope` without its checks and its warning."""
    whole = Thresholded.of(matrix, alpha)
    with one_blas_thread():
        return _grow(whole, k, tol, max_iter, max_columns, warm_start)


def _grow(
    whole: Thresholded, k: int, tol: float, max_iter: int, max_columns: int, warm_start: FantopeSolution | None
) -> FantopeSolution:
    matrix, alpha = whole.matrix, whole.alpha
    largest = max(whole.excess.max(), -whole.excess.min())
    scale = float(max(np.abs(whole.diagonal).max(), largest + alpha * (largest > 0))) or 1.0

    def unit(value: float) -> float:
        return max(abs(value - alpha * k), 0.01 * scale)

    accuracy = 1e-3 * tol * scale if alpha == 0 else 0.03 * scale
    values, vectors, residuals = leading_eigenpairs(whole.multiply, matrix.size, k, k + 1, accuracy)
    value = values[:k].sum()
    if alpha == 0:  # an eigenproblem, whose solution is dense
        gap = residuals[:k].sum() / unit(value)
        return _solution(vectors[:, :k], np.ones(k), values[:k], value, gap, tol, 1, None)

    columns = _seeds(vectors[:, :k], whole.diagonal, max_columns)
    iterate: Iterate | None = None
    if warm_start is not None and warm_start._iterate is not None:
        iterate, columns = warm_start._iterate, np.union1d(columns, np.flatnonzero(warm_start.support))
    n_iter, block_tol, ceiling = 0, tol / 2, -np.inf
    while True:
        S = matrix.block(columns, columns)
        S = (S + S.T) / 2
        start = cold_start(columns, S, k, alpha) if iterate is None else iterate.on(columns, S, alpha)
        budget = min(max_iter - n_iter, max(ROUND_ITERATIONS, n_iter // 2))
        block = solve_block(S, k, alpha, start, block_tol * unit(value), budget)
        # Once further columns gain nothing, it is the dual that falls short, and that is cheaper to mend than to grow.
        has_settled = len(columns) >= COSTLY and block.bound <= ceiling + tol * unit(value)
        ceiling = block.bound
        iterate, value, n_iter = block.iterate, block.value, n_iter + block.n_iter
        block_gap = max(block.bound - value, 0) / unit(value)
        if has_settled and block_gap > tol / 2 and n_iter < max_iter:
            block_tol = tol / 2
            continue
        goal = value + tol * unit(value) if has_settled else np.inf
        bound, mass = upper_bound(whole, S, block, k, 0.1 * max(tol, block_gap) * unit(value), goal)
        gap = max(bound - value, 0) / unit(value)
        if gap <= tol or n_iter >= max_iter:
            break
        if gap > 1.5 * block_gap:  # the other columns account for much of the gap
            if len(columns) >= max_columns:
                break
            columns = np.union1d(columns, _wanted(mass, min(max(len(columns), SMALL), max_columns - len(columns))))
        # Precision on the block is wasted while the working set is still wrong.
        block_tol = max(tol / 2, (gap - block_gap) / 20)

    vectors = np.zeros((matrix.size, len(block.weights)))
    vectors[iterate.columns] = block.vectors
    strengths = (block.vectors[:, :k] * (S @ block.vectors[:, :k])).sum(axis=0)
    return _solution(vectors, block.weights, strengths, value - alpha * k, gap, tol, n_iter, iterate)


def _seeds(vectors: Array, diagonal: Array, max_columns: int) -> Array:
    """Columns where the thresholded matrix has large eigenvectors, and the k with the largest diagonal entries."""
    size, k = vectors.shape
    if size <= min(SMALL, max_columns):
        return np.arange(size)
    weight = np.square(vectors / np.abs(vectors).max(axis=0)).sum(axis=1)
    count = min(np.clip((weight > 0.01).sum(), SEEDS[0] * k, SEEDS[1] * k), max(max_columns - k, 0))
    return np.union1d(np.argsort(-weight)[:count], np.argsort(-diagonal)[:k])


def _wanted(mass: Array, most: int) -> Array:
    """The columns that hold most of the eigenvectors' mass, strongest first."""
    order = np.argsort(-mass)[:most]
    order = order[mass[order] > 0]
    return order[: max(np.searchsorted(mass[order].cumsum(), 0.9 * mass.sum()) + 1, SEEDS[0] // 2)]


def _solution(
    vectors: Array,
    weights: Array,
    strengths: Array,
    objective: float,
    gap: float,
    tol: float,
    n_iter: int,
    iterate: Iterate | None,
) -> FantopeSolution:
    support = np.count_nonzero(vectors, axis=1) > 0
    components = with_positive_peaks(vectors[:, np.argsort(-strengths)].T)
    factor = vectors[support] * np.sqrt(weights)
    return FantopeSolution(components, support, float(objective), float(gap), bool(gap <= tol), n_iter, factor, iterate)
