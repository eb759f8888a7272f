"""Survival by risk group: what was observed, beside what the model predicts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_quantiles
from steinindex._estimators.training import Training
from steinindex._likelihoods import Cox

POINTS = 200
MOST_ROWS = 2000  # whose predicted curves are averaged


@dataclass(frozen=True, eq=False)
class Curve:
    size: int  # rows
    times: Array  # from 0 to the last that was followed
    observed: Array  # Kaplan and Meier's estimate, from each time to the next
    grid: Array
    predicted: Array  # on the grid


def curves_by_risk(training: Training, count: int) -> Iterator[Curve]:
    """From the lowest risk up, in groups of equal weight. Rows of equal risk stay together, so there may be fewer."""
    likelihood, model = training.likelihood, training.model
    if not isinstance(likelihood, Cox):
        raise TypeError(f"Survival curves need an IndexSurvival; got {type(model).__name__}.")
    risk, weights = model.link_(training.link_input), likelihood.weights
    groups = np.searchsorted(weighted_quantiles(risk, weights, (np.arange(1, count) / count).tolist()), risk)
    for group in np.unique(groups[weights > 0]):
        rows = np.flatnonzero((groups == group) & (weights > 0))
        own = likelihood.on_rows(rows)
        event_times, observed = own.kaplan_meier()
        times, grid = np.r_[0, event_times, own.time.max()], np.linspace(0, own.time.max(), POINTS)
        some = rows[np.argsort(risk[rows], kind="stable")][:: -(-len(rows) // MOST_ROWS)]
        codes, labels = model._strata_for(None if training.strata is None else training.strata[some], len(some))
        predicted = weights[some] @ np.exp(-model._hazards(risk[some], grid, codes, labels)) / weights[some].sum()
        yield Curve(len(rows), times, np.r_[1, observed, np.r_[1, observed][-1]], grid, predicted)
