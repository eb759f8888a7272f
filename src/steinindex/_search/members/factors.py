"""The leading factors of wide X. They owe nothing to y, so a kernel on them needs no folds."""

import numpy as np

from steinindex._common.aliases import Array
from steinindex._search import constants
from steinindex._search.members.spectral import Regression


def leading_factors(regression: Regression) -> tuple[Array, Array]:
    """The coefficients for Z of those that stand out from noise, and the share of each in the variance of all.

    They start as principal components. Each round of factor analysis then divides every column by the variance that it
    does not share, so that a few columns which move together are not lost among many that are noise.
    """
    problem = regression.spectral
    design = problem.design / np.sqrt(np.sum(regression.roots**2))
    scores = np.eye(len(design))[:, np.argsort(-problem.spectrum)[: min(constants.MOST_AXES, len(design) // 4 + 1)]]
    loadings, variances = design.T @ scores, np.einsum("ij,ij->j", design, design)
    for _ in range(constants.FACTOR_ROUNDS):
        uniqueness = (variances - (loadings**2).sum(axis=1)).clip(constants.LEAST_UNIQUENESS)
        weighted = loadings / uniqueness[:, None]
        scores, strengths, rotation = np.linalg.svd(design @ weighted, full_matrices=False)
        loadings = design.T @ scores
    # Noise alone reaches Marchenko and Pastur's edge. A factor near it would be much weaker in new rows than in these.
    stand_out = strengths > constants.CLEAR_FACTOR * (1 + np.sqrt(len(variances) / problem.n)) ** 2
    coefficients = np.zeros((regression.task.design.n_columns, stand_out.sum()))
    coefficients[regression.columns] = weighted @ rotation[stand_out].T
    return coefficients, strengths[stand_out] / strengths.sum()
