"""Directions on all columns under a ridge prior, refined through the link.

A linear fit treats a curve as noise. With a dense signal and not too many columns, this recovers what that loses.
"""

from dataclasses import dataclass, replace

import numpy as np

from steinindex._search import constants
from steinindex._search.model import Model
from steinindex._search.refine import left_out, linearise, refine
from steinindex._search.rotation import sparser_mixing
from steinindex._search.sparse import Sparse
from steinindex._search.task import Fit, Task
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class Dense(Sparse):
    precision: float = 0.0
    effective_df: float = 0.0

    name = "dense"

    @property
    def df(self) -> float:
        return self.effective_df

    def prior(self) -> tuple[Array, float]:
        return self.coefficients.T.ravel(), self.precision


@dataclass(frozen=True, eq=False)
class Relaxed:
    fit: Fit
    cost: float  # comparable with a held-out cost

    def model(self) -> Model:
        return Model.from_fit(self.fit, sparser_mixing(self.fit.structure.directions(self.fit.task.design.n_columns)))


def relaxed(task: Task, directions: Array) -> Relaxed | None:
    """Starts from these directions for Z. None if there are too many columns."""
    too_many = task.n_varying * directions.shape[1] > constants.MOST_DENSE_PARAMETERS
    if too_many or task.n_varying * task.design.n_rows > constants.MOST_DENSE_ENTRIES:
        return None
    columns = np.flatnonzero(task.design.statistics.varies)
    start = directions[columns]
    fit = refine(task, Dense(columns, task.design.columns(columns), start, np.ones(start.shape, bool)), 0)
    df = min(start.size, task.loss.n_distinct / 2)
    for steps in (constants.ROUGH_STEPS, constants.ROUGH_STEPS, constants.FINAL_STEPS):
        # The same fixed point as for the link's smoothness: degrees of freedom over the sum of squares.
        assert isinstance(fit.structure, Dense)
        precision = df / float(np.sum(fit.structure.coefficients**2))
        fit = refine(task, replace(fit.structure, precision=precision, effective_df=df), steps, fit.smooth.eta)
        covariance = np.linalg.inv(linearise(fit, fit.structure.features, mixing=1.0).information)
        df = max(start.size - fit.dispersion * precision * float(np.trace(covariance)), 1.0)
    # Leaving a row out by one Newton step overlooks how the link and the directions have adapted to each other.
    return Relaxed(fit, task.loss.cost_at(left_out(fit)) + df)
