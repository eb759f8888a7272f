"""A start for a product of three columns, which no first or second moment of y shows."""

from dataclasses import replace

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import winsorised
from steinindex._search import constants
from steinindex._search.refinement.task import Fit
from steinindex._search.sampling import fingerprints, representatives
from steinindex._search.structures import probes
from steinindex._search.structures.sparse import Sparse, as_sparse
from steinindex._solvers.vectors import largest


def product_starts(fit: Fit, is_thorough: bool) -> list[Sparse]:
    """The three columns as an index each: alone, and after those of the fit's indices that have any other column.

    Empty unless their product promises to be worth that. Of many columns only those are examined that go most with the
    residuals' size, since a product is large where each of its factors is.
    """
    task, structure, weights = fit.task, as_sparse(fit), fit.task.likelihood.weights
    residuals, pool = probes.residuals(fit)[:, :1], np.flatnonzero(task.design.statistics.varies)
    room = (constants.TRIPLE_OPERATIONS / min(task.likelihood.n, constants.START_ROWS)) ** (1 / 3)
    if len(pool) > (most := int(room) if is_thorough else constants.PRODUCT_COLUMNS):
        sizes = probes.standardised(
            winsorised(np.sqrt(task.likelihood.deviances(fit.smooth.eta).clip(0)), weights)[:, None], weights
        )
        linear, squares = task.design.transpose_dot(sizes, sizes)
        pool = largest((linear**2 + squares**2 / 2)[:, 0], most)
    if len(pool) < 3:
        return []
    values, pulls = task.design.columns(pool).clip(-constants.MOMENT_CLIP, constants.MOMENT_CLIP), residuals[:, 0]
    if task.likelihood.n > constants.START_ROWS:
        rows, weights = representatives(fingerprints(values), weights, constants.START_ROWS)
        values, pulls = values[rows], pulls[rows]
    triple = _largest_third_moment(values, weights * pulls)
    terms = pulls * values[:, triple].prod(axis=1)
    if (weights @ terms) ** 2 < (3 * task.column_penalty + constants.CLEAR_GAIN) * (weights @ terms**2):
        return []
    kept = structure.free[~np.isin(structure.columns, pool[triple])].any(axis=0)
    columns = np.union1d(structure.columns, pool[triple])
    (coefficients, free), singles = structure.over(columns), columns[:, None] == pool[triple]
    coefficients, free = np.hstack([coefficients[:, kept], singles]), np.hstack([free[:, kept], singles])
    alone = replace(Sparse.of_indices(task.design.columns(pool[triple])), columns=pool[triple])
    beside = Sparse(columns, task.design.columns(columns), coefficients, free)
    return [beside] * int(kept.any()) + [alone] * (not len(task.forced))


def _largest_third_moment(values: Array, pulls: Array) -> list[int]:
    """The three distinct columns whose product has the largest sum with `pulls`."""
    best, values, pulls = (-1.0, [0, 1, 2]), values.astype(np.float32), pulls.astype(np.float32)
    for first in range(values.shape[1] - 2):
        later = values[:, first + 1 :]
        sums = np.abs(np.triu(later.T * (pulls * values[:, first]) @ later, 1))
        second, third = np.unravel_index(sums.argmax(), sums.shape)
        best = max(best, (float(sums.max()), [first, first + 1 + int(second), first + 1 + int(third)]))
    return best[1]
