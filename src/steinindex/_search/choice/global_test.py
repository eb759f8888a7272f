"""A test that any column has a trend, which owes nothing to a search."""

import numpy as np
from scipy import stats

from steinindex._search.refinement.task import Fit

LEVEL = 0.01  # small beside the chance that noise beats the constant on held-out rows
MOST_OPERATIONS = 1e9  # for the variance. With that many rows, held-out loss has power enough.


def has_trends(null: Fit, level: float = LEVEL) -> bool:
    """Goeman's score test for many small effects, with a sandwich variance and Satterthwaite's approximation.

    Held-out loss must pay for the error of every coefficient, and so can miss a signal that is beyond doubt.
    """
    task, n, d = null.task, null.task.design.n_rows, null.task.n_varying
    residuals = task.likelihood.weighted_residuals(null.smooth.eta)
    if n * (size := d * residuals.shape[1]) * min(n, size) > MOST_OPERATIONS or not task.design.fits_in_memory():
        return False
    values = task.design.columns(np.flatnonzero(task.design.statistics.varies))
    scores = (residuals[:, :, None] * values[:, None, :]).reshape(n, -1)
    statistic, scores = np.sum(scores.sum(axis=0) ** 2), scores / np.sqrt(task.draws)[:, None]
    gram = scores.T @ scores if size < n else scores @ scores.T
    mean, squares = gram.trace() + 1e-150, np.sum(gram**2) + 1e-300
    return bool(stats.chi2.sf(statistic * mean / squares, mean**2 / squares) < level)
