"""Leading eigenvectors of a large symmetric operator."""

from collections.abc import Callable

import numpy as np

from steinindex._common.aliases import Array

MIN_STEPS = 5  # a random start barely touches a sparse eigenvector, so its first residuals look too good
MAX_STEPS = 200
BLOCKS_KEPT = 8  # the basis restarts once it holds this many blocks


def leading_eigenpairs(
    multiply: Callable[[Array], Array], size: int, count: int, width: int, accuracy: float, goal: float = np.inf
) -> tuple[Array, Array, Array]:
    """The `width` largest Ritz values, falling; their vectors; and the norms of their residuals.

    Block Lanczos with thick restarts, until the first `count` residuals sum to `accuracy`. An eigenvalue lies within
    each residual of its Ritz value. ARPACK would not do: the optimum has tied eigenvalues, and a method that starts
    from one vector can miss their copies, which would make a certificate false. Ritz values only rise, so once
    their sum is past a `goal` that it was to stay under, they are refined no further than to say roughly by how much.
    """
    if size <= max(2 * BLOCKS_KEPT * width, 100):
        values, vectors = np.linalg.eigh(multiply(np.eye(size)))
        return values[::-1][:width], vectors[:, ::-1][:, :width], np.zeros(min(width, size))
    rng = np.random.default_rng(0)
    basis = images = np.empty((size, 0))
    fresh = rng.standard_normal((size, width))
    for step in range(1, MAX_STEPS + 1):
        for _ in range(2):  # once is not enough when the new block lies almost within the basis
            fresh = np.linalg.qr(fresh - basis @ (basis.T @ fresh))[0]
        basis, images = np.hstack([basis, fresh]), np.hstack([images, multiply(fresh)])
        values, rotation = np.linalg.eigh(basis.T @ images)
        values, rotation = values[::-1][:width], rotation[:, ::-1]
        vectors = basis @ rotation[:, :width]
        fresh = images @ rotation[:, :width] - vectors * values
        residuals = np.linalg.norm(fresh, axis=0)
        if step >= MIN_STEPS and residuals[:count].sum() <= max(accuracy, (values[:count].sum() - goal) / 4):
            break
        # A residual at rounding level names no new direction, so a random one takes its place.
        spent = residuals <= 1e-13 * np.abs(values).max()
        fresh[:, spent] = rng.standard_normal((size, spent.sum()))
        if basis.shape[1] >= BLOCKS_KEPT * width:
            basis, images = basis @ rotation[:, : 3 * width], images @ rotation[:, : 3 * width]
    return values, vectors, residuals
