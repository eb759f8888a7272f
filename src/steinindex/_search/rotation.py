"""Choose, within the span of several directions, those that are easiest to read."""

from dataclasses import replace

import numpy as np

from steinindex._search import constants
from steinindex._search.refine import Sensitivity, linearise, refine
from steinindex._search.sparse import as_sparse
from steinindex._search.task import Fit
from steinindex._solvers.stepwise import Sweep, select
from steinindex._solvers.varimax import varimax
from steinindex._typing import Array


def sparsest_mixing(directions: Array) -> Array:
    """R such that the columns of `directions @ R` are about as sparse as their span allows. They may be oblique."""
    left, singular, right = np.linalg.svd(directions, full_matrices=False)
    orthogonal = varimax(left)
    oblique = orthogonal.copy()
    for own in oblique.T:
        # Reweighted least squares for Σ log(entry² + floor): the floor falls, so that small entries end near zero.
        for floor in np.geomspace(0.3, 0.003, 10) / len(left):
            own[:] = np.linalg.eigh(left.T @ (left / ((left @ own) ** 2 + floor)[:, None]))[1][:, 0]
    # Two may have run to the same sparsest direction.
    distinct = np.linalg.svd(oblique, compute_uv=False)[-1] > constants.LEAST_ANGLE
    return right.T / singular.clip(1e-12 * singular[0]) @ (oblique if distinct else orthogonal)


def with_sparse_components(fit: Fit) -> Fit:
    """Rotate a fit's directions and set their needless entries to zero, unless that spoils the fit."""
    structure, task = as_sparse(fit), fit.task
    rotated = replace(structure, coefficients=structure.coefficients @ sparsest_mixing(structure.coefficients))
    turned = refine(task, rotated, 0, fit.smooth.eta)
    coefficients = as_sparse(turned).coefficients
    information, gradient = linearise(turned, Sensitivity.of(turned), turned.structure.features, mixing=1.0)
    sweep = Sweep(information, gradient + information @ coefficients.T.ravel(), 1, np.ones(coefficients.size, bool))
    sizes = np.abs(coefficients.T)
    anchors = (sizes == sizes.max(axis=0)) | (sizes == sizes.max(axis=1, keepdims=True))
    select(sweep, np.log(task.loss.n * fit.k) * turned.dispersion, anchors.ravel(), 0, coefficients.size)
    free = sweep.active.reshape(fit.k, -1).T
    pruned = replace(rotated, coefficients=sweep.solution.reshape(fit.k, -1).T, free=free)
    candidate = refine(task, pruned, constants.FINAL_STEPS, fit.smooth.eta)
    allowance = constants.ENTRY_ALLOWANCE * (~free).sum()
    return candidate if candidate.smooth.cost < fit.smooth.cost + allowance else fit
