"""The columns that there is no room to hold fixed, as random effects in a linear mixed model.

With the rows whitened, what the regression leaves of a column is its residual from ridge regression on the others.
The errors then include the bias that their shrinkage leaves, on average over the columns.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from steinindex._common.aliases import Array
from steinindex._estimators.training import Training

SHARES = np.linspace(0.005, 0.995, 100)  # of the variance that the random effects may explain


@dataclass(frozen=True, eq=False)
class Background:
    whitening: Array  # (n, n), for rows that are scaled by the roots of their weights
    share: float
    share_variance: float
    pulls: Array  # how far each row's own response moves its fitted value: (n, outputs)
    fitted: Array

    @classmethod
    def of(cls, training: Training, kernel: Array, fixed: Array) -> Self:
        """The share comes from the restricted likelihood, given the functions that are `fixed`."""
        responses, weights = training.likelihood.linear_problem()
        rows = np.flatnonzero(weights)
        roots = np.sqrt(weights[rows] / weights[rows].mean())[:, None]
        spectrum, axes = np.linalg.eigh(roots * kernel[np.ix_(rows, rows)] * roots.T)
        fixed, scaled = linalg.orth(roots * fixed[rows], 1e-7), roots * responses[rows]
        posterior = _restricted_likelihood(spectrum, axes.T @ fixed, axes.T @ scaled)
        share = float(posterior @ SHARES)
        root = axes / np.sqrt(1 - share + share * spectrum) @ axes.T
        basis = np.linalg.qr(root @ fixed).Q
        projected = root - basis @ (basis.T @ root)
        duals = projected.T @ (projected @ scaled)
        residuals, left_out = (1 - share) * duals, duals / (projected**2).sum(axis=0).clip(1e-12)[:, None]
        whitening, (pulls, fitted) = np.eye(len(weights)), np.zeros((2, *responses.shape))
        whitening[np.ix_(rows, rows)] = root
        pulls[rows], fitted[rows] = (left_out - residuals) / roots, (scaled - residuals) / roots
        return cls(whitening, share, float(posterior @ (SHARES - share) ** 2), pulls, fitted)


def _restricted_likelihood(spectrum: Array, fixed: Array, responses: Array) -> Array:
    """For each of `SHARES`, scaled to sum to 1. Rows are along the kernel's eigenvectors."""
    df, costs = len(fixed) - fixed.shape[1], np.zeros(len(SHARES))
    for position, share in enumerate(SHARES):
        spreads = np.sqrt(1 - share + share * spectrum)[:, None]
        basis, triangle = np.linalg.qr(fixed / spreads)
        whitened = responses / spreads
        noise = ((whitened - basis @ (basis.T @ whitened)) ** 2).sum() + 1e-300
        volume = np.log(spreads).sum() + np.log(np.abs(triangle.diagonal())).sum()
        costs[position] = responses.shape[1] * (df * np.log(noise) / 2 + volume)
    likelihoods = np.exp(costs.min() - costs)
    return likelihoods / likelihoods.sum()
