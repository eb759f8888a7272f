"""Sparse principal components without a given penalty: a Fantope start, then thresholded subspace iteration.

The Fantope finds the right columns without a start of its own, but its one penalty shrinks the loadings and ignores
that each column has its own noise level. The iteration removes both faults.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from steinindex._common.aliases import Array
from steinindex._solvers.fantope import FantopeSolution, SymmetricMatrix, TiledMatrix, maximise
from steinindex._solvers.fantope.certificate import Thresholded
from steinindex._solvers.fantope.lanczos import leading_eigenpairs
from steinindex._solvers.varimax import varimax
from steinindex._solvers.vectors import with_positive_peaks

PATH_RATIO = 0.7
PATH_STEPS = 25  # if the noise level is further down than this, the steps widen
START_COLUMNS = 30  # per component; the iteration needs no larger start, however many columns it ends with
START_TOL, START_ITERATIONS = 1e-3, 200
FREE_STEPS = 40  # after these the support is held fixed, since a loading at its threshold could come and go for ever


@dataclass(frozen=True)
class Covariance:
    """A covariance matrix S of n rows, as the solver reads it and as the product `times(V)` = S V."""

    matrix: SymmetricMatrix
    times: Callable[[Array], Array]
    n: float


@dataclass(frozen=True)
class Refinement:
    vectors: Array  # (d, k), unit columns
    objective: float  # the variance in their span, less what noise would give so many loadings
    n_iter: int
    settled: bool


def sparse_components(
    covariance: Covariance, k: int, n_nonzero: int | None, tol: float, max_iter: int
) -> tuple[Refinement, float]:
    """Components with `n_nonzero` loadings each, or else the significant ones; and the penalty of their start."""
    matrix, columns_each = covariance.matrix, min(n_nonzero or START_COLUMNS, START_COLUMNS)

    def refine(start: Array) -> Refinement:
        return _iterate(covariance, rotated(start), n_nonzero, tol, max_iter)

    def better(best: Refinement, start: Array) -> Refinement:
        other = refine(start)
        return other if other.objective > best.objective + tol * abs(best.objective) else best

    lowest = _noise_level(matrix, covariance.n)
    solution, alpha = _along_path(matrix, k, lowest, k * columns_each)
    best = refine(solution.components.T)
    # Wide components can end the path before weaker ones appear. Thresholding at the noise level shows most of those,
    # and the rest show once the wide ones are regressed out.
    if alpha > lowest:
        thresholded = Thresholded.of(matrix, lowest)
        best = better(best, leading_eigenpairs(thresholded.multiply, matrix.size, k, k + 1, 0.01 * lowest)[1][:, :k])
        for _ in range(k - 1):
            wide = best.vectors[:, np.count_nonzero(best.vectors, axis=0) > 2 * START_COLUMNS]
            if not 0 < (left := k - wide.shape[1]) < k:
                break
            rest = _deflated(covariance, wide)
            solution, _ = _along_path(rest, left, _noise_level(rest, covariance.n), left * columns_each)
            before, best = best, better(best, np.hstack([wide, solution.components.T]))
            if best is before or solution.support.sum() <= left * columns_each:
                break
    # The span has moved, which leaves the rotation stale; a second round renews it.
    return (best if k == 1 else refine(best.vectors)), alpha


def rotated(vectors: Array) -> Array:
    """An orthonormal basis of the same span, turned so that each column has few large entries."""
    basis, used = np.zeros_like(vectors), np.count_nonzero(vectors, axis=1) > 0
    left, _, right = np.linalg.svd(vectors[used], full_matrices=False)
    nearest = left @ right
    basis[used] = nearest @ varimax(nearest)
    return basis


def ordered(covariance: Covariance, vectors: Array) -> tuple[Array, Array]:
    """The components (k, d) by falling variance, and the variance that each adds to the span of those before it."""
    image = covariance.times(vectors)
    order = np.argsort(-(vectors * image).sum(axis=0), kind="stable")
    basis, triangle = np.linalg.qr(vectors[:, order])
    added = np.linalg.solve(triangle.T, image[:, order].T @ basis).diagonal()
    return with_positive_peaks(vectors[:, order].T), np.maximum(added, 0)


def _noise_level(matrix: SymmetricMatrix, n: float) -> float:
    """Theorem 4.4's penalty with a typical column's variance for its constant, or the least that fits in memory."""
    variances = matrix.diagonal()
    return matrix.least_alpha(float(np.median(variances[variances > 0]) * np.sqrt(np.log(matrix.size + 1) / n)))


def _deflated(covariance: Covariance, vectors: Array) -> SymmetricMatrix:
    """The covariance of the residuals of X on the scores X vectors."""
    image = covariance.times(vectors)
    # Leaving a trace of what is removed keeps the variances positive when the scores explain everything.
    slopes = (1 - 1e-6) * image @ np.linalg.pinv(vectors.T @ image, rcond=1e-8, hermitian=True)
    whole = covariance.matrix
    return TiledMatrix(whole.size, lambda rows, columns: whole.block(rows, columns) - slopes[rows] @ image[columns].T)


def _along_path(matrix: SymmetricMatrix, k: int, lowest: float, enough: int) -> tuple[FantopeSolution, float]:
    """Lower the penalty until it is `lowest`, or until the solution has more than `enough` columns."""
    highest = max(matrix.diagonal().max(), lowest)  # no entry of a covariance is larger
    steps = min(int(np.log(lowest / highest) / np.log(PATH_RATIO)) + 1, PATH_STEPS)
    solution, limit = None, 200 + 2 * enough
    for alpha in lowest * (highest / lowest) ** (np.arange(steps)[::-1] / steps):
        solution = maximise(
            matrix, k, alpha, tol=START_TOL, max_iter=START_ITERATIONS, max_columns=limit, warm_start=solution
        )
        if solution.support.sum() > enough:
            break
    assert solution is not None
    return solution, float(alpha)


def _iterate(covariance: Covariance, vectors: Array, n_nonzero: int | None, tol: float, max_iter: int) -> Refinement:
    """Regress each column of X on the scores of the components, and keep the largest or significant coefficients."""
    variances, n = covariance.matrix.diagonal()[:, None], covariance.n
    # The ridge holds a component still when the rows span fewer than k dimensions.
    ridge = 1e-8 * np.where(variances > 0, variances, variances[variances > 0].min())
    threshold = 2 * np.log(vectors.size)  # about the largest of so many likelihood-ratio statistics, if all are noise
    kept, volume = vectors != 0, -np.inf
    for step in range(1, max_iter + 1):
        dual = np.linalg.pinv(vectors).T  # X dual are the least-squares scores
        image = covariance.times(dual) + ridge * dual
        moments, overlaps = dual.T @ image, vectors.T @ vectors
        precision = np.linalg.inv(moments)
        loadings = image @ precision
        noise = np.maximum(variances - (image * loadings).sum(axis=1, keepdims=True), ridge)
        objective = (moments * overlaps).sum() - (n_nonzero is None) * threshold * (noise * kept).sum() / n
        # The volume is the log of the product of the variances in the span, which no rotation changes.
        kept_before, volume_before, volume = kept, volume, np.linalg.slogdet(moments @ overlaps)[1]
        if step <= FREE_STEPS and n_nonzero is None:
            # A column's own noise is part of the scores, and is no evidence for it.
            evidence = (loadings - noise * (dual @ precision)) ** 2 / (noise * np.abs(precision.diagonal()))
            kept = n * np.log1p(evidence) > threshold
            kept |= _largest(loadings, 1) & ~kept.any(axis=0)
        elif step <= FREE_STEPS and n_nonzero is not None:
            kept = _largest(loadings, n_nonzero)
        proposal = loadings * kept / np.linalg.norm(loadings * kept, axis=0)
        if np.linalg.svd(proposal, compute_uv=False)[-1] < 1e-3:  # two components have merged
            return (
                Refinement(vectors, objective, step, True) if step > 1 else Refinement(_apart(loadings), 0, step, True)
            )
        vectors = proposal
        if settled := np.array_equal(kept, kept_before) and abs(volume - volume_before) <= tol:
            break
    return Refinement(vectors, objective, step, settled)


def _largest(loadings: Array, count: int) -> Array:
    kept = np.zeros(loadings.shape, bool)
    np.put_along_axis(kept, np.argsort(-np.abs(loadings), axis=0, kind="stable")[:count], True, axis=0)
    return kept


def _apart(loadings: Array) -> Array:
    """The sparsest independent components: one distinct column each."""
    pivots = linalg.qr(loadings.T, mode="r", pivoting=True)[1][: loadings.shape[1]]
    vectors = np.zeros_like(loadings)
    vectors[pivots, np.arange(len(pivots))] = 1
    return vectors
