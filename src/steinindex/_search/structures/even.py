"""A start for a dense direction under an even link. This is phase retrieval, with the link unknown."""

import numpy as np
from scipy import linalg, special

from steinindex._common.aliases import Array
from steinindex._common.linalg import positive_part
from steinindex._search import constants
from steinindex._search.refinement.task import Task


def has_room_for_even(task: Task) -> bool:
    """With few columns the second moment shows the direction, and with under two rows a column nothing can."""
    d, n = task.n_varying, task.design.n_rows
    is_small = task.design.fits_in_memory(4) and n * d**2 <= constants.MOST_OPERATIONS / 10
    return is_small and constants.FEW_COLUMNS < d <= task.likelihood.n / 2 and len(task.likelihood.constant()) == 1


def even_direction(task: Task, residuals: Array) -> Array | None:
    """Coefficients for Z, of shape (d, 1), if the residuals rise or fall with the size of some index.

    Rising and falling are both tried, and the wrong one shows what chance can do.
    """
    rows, columns = np.flatnonzero(task.likelihood.weights), np.flatnonzero(task.design.statistics.varies)
    weights, n = task.likelihood.weights[rows], task.likelihood.n
    roots = np.sqrt(weights)[:, None]
    values = roots * np.column_stack([task.design.columns(columns)[rows], np.ones(len(rows))])
    spectrum, vectors = positive_part(values.T @ values)
    basis = values @ (whitening := vectors / np.sqrt(spectrum))
    _, places = np.unique(residuals[rows], return_inverse=True)
    shares = np.bincount(places, weights) / weights.sum()
    ranks = (np.cumsum(shares) - shares / 2)[places]
    found = _by_reflections(basis, ranks, roots, n)
    if (found := _by_second_moment(basis, ranks) if found is None else found) is None:
        return None
    direction = np.zeros((task.design.n_columns, 1))
    direction[columns, 0] = (whitening @ found)[:-1]
    return direction


def _by_reflections(basis: Array, ranks: Array, roots: Array, n: float) -> Array | None:
    """For few rows and little noise. A dense index is about normal, so the ranks say what its size would be.

    From a spectral start, relaxed reflections seek the signs that bring those sizes into the span of the columns.
    """
    d, sizes = basis.shape[1], special.ndtri(np.column_stack([1 + ranks, 2 - ranks]) / 2)
    # Bounded like this, the weights let the small sizes speak as well as the large.
    weights = (sizes**2 - 1) / (sizes**2 + 0.3)
    starts = [linalg.eigh(basis.T * own @ basis, subset_by_index=[d - 1, d - 1])[1] for own in weights.T]
    points, sizes = basis @ np.hstack(starts) * np.sqrt(n), roots * sizes
    count = int(np.clip(constants.REFLECTIONS * (3 * d / n) ** 2, 10, constants.REFLECTIONS))
    for step in range(count):
        signed, relaxation = np.copysign(sizes, points), 0.9 if step < 0.9 * count else 0.5
        points = signed + relaxation * (points + basis @ (basis.T @ (2 * signed - points)) - 2 * signed)
    found = basis.T @ np.copysign(sizes, points)
    misfits = ((np.abs(basis @ found) - sizes) ** 2).sum(axis=0) + 1e-12
    is_clear = n * np.log(misfits.max() / misfits.min()) > constants.EVEN_EVIDENCE * np.sqrt(d)
    return found[:, misfits.argmin()] if is_clear else None


def _by_second_moment(basis: Array, ranks: Array) -> Array | None:
    """For many rows and much noise. By chance the two ends of the spectrum differ as Tracy and Widom's law says."""
    spectrum, vectors = np.linalg.eigh(basis.T * special.ndtri(ranks).clip(-2, 2) @ basis)
    ends = np.abs(spectrum[[0, -1]])
    is_clear = ends.max() > ends.min() * (1 + constants.EDGE_MARGIN * len(spectrum) ** (-2 / 3))
    return vectors[:, -int(ends.argmax())] if is_clear else None
