"""Let the evidence say whether a column's outliers are gaps, are to be clipped, or are data like any other."""

from dataclasses import replace

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design.gathered import Gathered
from steinindex._design.reading import WHOLE, Reading
from steinindex._search import constants
from steinindex._search.refinement.refine import refine
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.structures.sparse import Sparse, as_sparse
from steinindex._solvers.vectors import largest


def with_best_readings(fit: Fit) -> Fit:
    """A sparse fit, on a design that reads more of each column's outliers wherever that explains y better."""
    design, reading = fit.task.design, fit.task.design.reading
    if reading is None or not len(columns := np.flatnonzero(np.isfinite(reading.clip) & design.statistics.varies)):
        return fit
    best, used = fit, as_sparse(fit).columns
    statistics = _statistics(fit, reading, columns) + fit.task.column_penalty * np.isin(columns, used)
    for place in sorted(
        largest(statistics * (statistics >= fit.task.column_penalty), constants.CANDIDATES),
        key=lambda j: -statistics[j],
    ):
        column = int(columns[place])
        clip, gap = reading.clip[column], reading.gap[column]
        options = {(np.inf, WHOLE), (np.inf, gap), (clip, WHOLE)} - {(clip, gap)}
        distances = np.abs(design.raw_columns(np.array([column])) - reading.centre[column])
        if not ((clip < distances) & (distances <= gap)).any():  # nothing is clipped, so that would read the same
            options.discard((np.inf, gap))
        trials = {own: _reread(best, column, reading.with_reaches(column, *own)) for own in sorted(options)}
        chosen = min(trials, key=lambda own: trials[own].criterion, default=None)
        if chosen and trials[chosen].criterion < best.criterion:
            best, reading = trials[chosen], reading.with_reaches(column, *chosen)
    if best is fit:
        return fit
    # The same columns stay in play, even if these rows are a sample in which some are constant.
    reread = design.read_as(reading)
    reread.statistics = replace(reread.statistics, varies=design.statistics.varies)
    return replace(best, task=replace(fit.task, design=reread))


def _statistics(fit: Fit, reading: Reading, columns: Array) -> Array:
    """What each of these columns would save with its outliers as they are, if the link were straight."""
    whole = replace(reading.of(columns), clip=np.full(len(columns), np.inf), gap=np.full(len(columns), WHOLE))
    residuals, curvature = fit.task.likelihood.derivatives(fit.smooth.eta)
    design = Gathered(fit.task.design, columns).read_as(whole)
    scores, variances = design.transpose_dot(residuals, curvature.diagonal(axis1=1, axis2=2))
    return (scores**2 / (variances + 1e-300)).sum(axis=1) / fit.dispersion


def _reread(fit: Fit, column: int, reading: Reading) -> Fit:
    """Refined with the column in its one index, read in this way."""
    structure, task = as_sparse(fit), fit.task
    columns = np.union1d(structure.columns, [column]).astype(int)
    values = Gathered(task.design, columns).read_as(reading.of(columns)).columns(np.arange(len(columns)))
    return refine(task, _least_squares(fit, task, columns, values), constants.ROUGH_STEPS)


def _least_squares(fit: Fit, task: Task, columns: Array, values: Array) -> Sparse:
    """The direction that a step from the fit gives on these values."""
    weights, free = task.likelihood.weights, np.ones((len(columns), 1), bool)
    if fit.k:
        sensitivity = fit.sensitivity
        weights, pulls = sensitivity.curvature[:, 0, 0], sensitivity.scores[:, 0]
        pulls = pulls + weights * fit.structure.indices[:, 0]
    else:
        residuals = task.likelihood.weighted_residuals(fit.smooth.eta)
        pulls = residuals[:, np.abs(values.T @ residuals).sum(axis=0).argmax()]
    direction = np.linalg.lstsq(values.T @ (weights[:, None] * values), values.T @ pulls)[0]
    return Sparse(columns, values, direction[:, None] + 1e-12, free)
