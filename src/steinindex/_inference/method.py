"""Choose the method of inference that holds for a model, or say why none does."""

import numpy as np

from steinindex._common.aliases import Array
from steinindex._inference import debiased
from steinindex._inference.adjustment import independent, is_separated
from steinindex._inference.estimates import Estimates
from steinindex._inference.sandwich import FEWEST_GROUPS
from steinindex._inference.structured import structured_estimates, trend_estimates
from steinindex._inference.training import Training
from steinindex._search import constants
from steinindex._search.refinement.task import Fit
from steinindex._search.structures.growth import SPARSE
from steinindex._search.structures.low_rank import LowRank, Matrices
from steinindex._search.structures.sparse import Mixture
from steinindex._search.structures.structured import without_spare_indices

ROWS_PER_PARAMETER = 3  # with fewer, an unshrunk fit is too far from normal
ROWS_FOR_A_CURVE = 15  # per parameter; with fewer, free directions and a wiggly link memorise rows together
ROWS_WITHOUT_A_TREND = 8  # per parameter, where a straight link is no way out
MOST_REFITTED = 2500  # parameters; a step costs n times the square of this
MOST_GATHERED = 5 * 10**7  # entries of X
TRENDS = "The p-values test for a straight-line trend, with the selected columns held fixed."
NO_INDEX = "No index stands out from noise, so there is no direction to give an interval for."
SPARE_INDEX = "Not every index that was asked for stands out from noise, and such a one has no interval."
KERNEL = "The indices of a kernel link serve only to predict, and have no intervals."
SEPARATED = "The classes are separated almost perfectly, where normal intervals fail."
FEW_ROWS = "There are too few rows for the number of coefficients, so intervals would not cover."
TOO_LARGE = f'A shrunk fit this large is debiased only up to {debiased.MOST_ROWS:,} rows; try structure="sparse".'
FEW_GROUPS = f"Errors that allow for groups need at least {FEWEST_GROUPS} of them."


def estimates_for(training: Training, scale: Array, shares: bool = False) -> Estimates:
    """For coefficients of the standardised columns divided by `scale`, of shape (d, 1), or for their `shares`."""
    if training.units.are_too_few:
        return Estimates.none(len(scale), FEW_GROUPS)
    if training.is_kernel:
        return _trends(training, KERNEL)
    if training.model.structure_ == "dense":
        return _for_shrunk(training, scale)
    fit = supported_fit(training)
    if reason := obstacle(fit):
        return _trends(training, reason)
    return structured_estimates(fit, training.units, training.labels, scale, shares)


def supported_fit(training: Training) -> Fit:
    """A sparse or low-rank model as a fit, without any indices that the user asked for and that are made of noise."""
    model = training.model
    if not model.n_components_:
        return SPARSE.null_fit(training.task)
    fit = _low_rank_fit(training) if model.structure_ == "low_rank" else _sparse_fit(training)
    if model.n_components != "auto" or model.n_nonzero or model.rank or len(training.task.forced):
        return without_spare_indices(fit)
    return fit


def obstacle(fit: Fit) -> str | None:
    """Why normal intervals would not cover, if they would not."""
    if not fit.k:
        return NO_INDEX
    if fit.task.likelihood.n < ROWS_PER_PARAMETER / 2 * fit.df + 3:
        return FEW_ROWS
    return SEPARATED if is_separated(fit) else None


def _for_shrunk(training: Training, scale: Array) -> Estimates:
    """Refit without shrinkage if there are rows enough, and otherwise debias."""
    model, task = training.model, training.task
    count = task.n_varying * model.n_components_
    varying = training.strongest[task.design.statistics.varies[training.strongest]]
    strongest = varying[np.argsort(~training.selected[varying], kind="stable")]
    has_trend, is_roomy = training.has_trend, count <= task.likelihood.n / ROWS_FOR_A_CURVE
    most = task.likelihood.n / (ROWS_PER_PARAMETER if has_trend else ROWS_WITHOUT_A_TREND)
    if count <= min(most, MOST_REFITTED, MOST_GATHERED / task.design.n_rows):
        start = training.on_columns(independent(task.design, strongest))
        fit = training.fitted(start, constants.FINAL_STEPS, "linear" if has_trend and not is_roomy else None)
        if not obstacle(fit):
            return structured_estimates(fit, training.units, training.labels, scale)
    if not has_trend:
        return _trends(training, FEW_ROWS)
    if task.design.n_rows > debiased.MOST_ROWS:
        return _trends(training, TOO_LARGE)
    return debiased.debiased_estimates(training, scale)


def _sparse_fit(training: Training) -> Fit:
    columns = np.flatnonzero(training.directions.any(axis=1))
    # Forced columns may be collinear, as all the indicators of a factor are.
    kept = independent(training.task.design, columns)
    free = training.directions[columns] != 0 if len(kept) == len(columns) else None
    start = training.on_columns(kept, free)
    if training.model.positive and training.task.n_varying <= constants.FEW_COLUMNS:
        start = Mixture(start.columns, start.values, start.coefficients, start.free)
    fit = training.fitted(start, constants.FINAL_STEPS)
    # Columns that were chosen only to make up a number have fitted noise, and would hide some of it.
    return SPARSE.refit(fit.task, fit) if training.model.n_nonzero else fit


def _low_rank_fit(training: Training) -> Fit:
    samples, components = Matrices(training.task.design), training.model.components_
    matrices = samples.unfolding.unfold(components.reshape(len(components), -1))
    ranks = np.linalg.matrix_rank(matrices, 1e-8).clip(max=training.model.rank_).tolist()
    return training.fitted(LowRank(samples, samples.components(list(matrices), ranks)), constants.FINAL_STEPS)


def _trends(training: Training, note: str) -> Estimates:
    null = training.null_fit
    held = independent(null.task.design, np.flatnonzero(training.selected)[: int(null.task.likelihood.n) // 4])
    return trend_estimates(null, held, training.units, f"{note} {TRENDS}")
