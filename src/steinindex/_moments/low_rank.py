"""§3.2 and §3.3: the minimiser of (3.3) under the nuclear norm, with Catoni's truncation."""

from typing import Any

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._design.storage import ALL
from steinindex._moments.levels import Truncation, root_mean_square
from steinindex._solvers.unfolding import square_unfolding
from steinindex.densities._base import ROW_BLOCK_ENTRIES, Marginal
from steinindex.densities._resolve import resolve


def catoni(matrices: Array) -> Array:
    """ψ of each of a stack of tall matrices: φ on its singular values, with φ(x) = x − x³/6 up to √2 and flat beyond.

    So ψ(A) = A (I − AᵀA / 6) when ‖A‖ ≤ √2, which ‖AᵀA‖_F ≤ 2 proves. Only the other matrices are decomposed.
    """
    # With the transpose copied, NumPy multiplies small matrices about twice as fast.
    factors = np.ascontiguousarray(matrices.mT) @ matrices
    large = np.einsum("ijk,ijk->i", factors, factors) > 4
    factors *= -1 / 6
    np.einsum("ijj->ij", factors)[...] += 1
    truncated = matrices @ factors
    if large.any():
        left, singular, right = np.linalg.svd(matrices[large], full_matrices=False)
        capped = np.minimum(singular, np.sqrt(2))
        truncated[large] = (left * (capped - capped**3 / 6)[:, None, :]) @ right
    return truncated


def low_rank_estimate(
    design: Design, y: Array, density: Any, alpha: float | None, kappa: float | None, center: bool
) -> tuple[Array, Array, int]:
    """The coefficients, the mean of X and the rank. By default singular values are cut where those of noise end."""
    density, unfolding, n = resolve(density, design), square_unfolding(design.sample_shape), design.total_weight
    response = Truncation(design, y, None if kappa is None else np.inf, center)(y)
    wide, sides = unfolding.shape[0] < unfolding.shape[1], sum(unfolding.shape)
    if kappa is None:
        size = root_mean_square(response, design.weights) * np.sqrt(np.mean(density._score_scale(design) ** 2))
        kappa = 2 * np.sqrt(np.log(sides) / (n * sides)) / (size or 1.0)  # Theorem 3.3, with √M = size

    def sums(rows: Array, factors: Array, shares: Array) -> tuple[Array, ...]:
        scaled = density._score(rows, ALL)
        scaled *= factors[:, None]
        matrices = unfolding.unfold(scaled).mT if wide else unfolding.unfold(scaled)
        centre = shares @ rows + 0 * (shares @ scaled)  # NaN where a value or its score is not finite
        truncated = catoni(matrices if np.isfinite(centre).all() else np.zeros_like(matrices))
        mean = np.tensordot(shares, truncated, 1)
        truncated *= np.sqrt(shares)[:, None, None]
        stacked = truncated.reshape(-1, truncated.shape[2])
        return centre, mean, stacked.T @ stacked, np.einsum("ijk,ijk->j", truncated, truncated)

    entries = 2**15 if isinstance(density, Marginal) else ROW_BLOCK_ENTRIES
    with np.errstate(all="ignore"):
        centre, mean, across, down = design.sum_rows(sums, kappa * response, design.weights / n, entries=entries)
    density._require_valid(design, centre)
    left, singular, right = np.linalg.svd(mean / kappa, full_matrices=False)
    threshold = _noise_edge(np.linalg.eigvalsh(across)[-1], down.max(), n) / kappa if alpha is None else alpha / 2
    shrunk = (singular - threshold).clip(0)
    estimate = (left * shrunk) @ right
    return unfolding.fold(estimate.T if wide else estimate), centre, int(np.count_nonzero(shrunk))


def _noise_edge(across: float, down: float, n: float) -> float:
    """The largest singular value of a mean of n noise matrices A, from ‖E AᵀA‖ and the largest entry of E AAᵀ."""
    return float((np.sqrt(across) + np.sqrt(down)) / np.sqrt(n))
