"""The error of a predicted cumulative hazard, in logs. For a straight model it is that of Tsiatis (1981).

    Var log Λ(t | x) = Var log Λ₀(t) + |R (x − x̄(t))|²

RᵀR is the covariance of Cox's coefficients, and x̄(t) is the mean of those who were at risk until t.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean
from steinindex._design.units import Units
from steinindex._likelihoods import Cox
from steinindex._predictor.baseline import kept_steps

MOST_TIMES = 40  # for each stratum


@dataclass(frozen=True, eq=False)
class HazardErrors:
    positions: Array  # of the columns of the design whose coefficients count
    root: Array  # Rᵀ, in their units, with a last row for η itself
    origin: Array  # R times the mean row
    of_curves: float  # the variance that the fitted bends add to η at a typical row
    strata: dict[Any, Array]  # rows of a time, 1 / Var log Λ₀, and R x̄

    @classmethod
    def of(
        cls, likelihood: Cox, units: Units, positions: Array, values: Array, eta: Array, bends: float, labels: list[Any]
    ) -> Self:
        """`values` are those columns, about the model's mean. `bends` are the degrees of freedom of its curves."""
        sets, weights, profile = likelihood.risk_sets, likelihood.weights, likelihood.profile(eta)
        values = np.hstack([values, eta])
        mean = weighted_mean(values, weights)
        centred = values - mean
        spreads = np.sqrt(weighted_mean(centred**2, weights)) + 1e-150
        standardised = centred / spreads * (spreads > 1e-9 * np.abs(mean))
        inverse = np.linalg.pinv(standardised.T @ profile.curvature_times(standardised), 1e-6, hermitian=True)
        influence = units.totals(weights[:, None] * profile.score_residuals(standardised)) @ inverse
        variances, axes = np.linalg.eigh(influence.T @ influence)
        root = axes * np.sqrt(variances.clip(0)) / spreads[:, None]

        rows_of_events = weights**2 / units.repeats.clip(1)
        steps = sets.over_events(rows_of_events) / profile.sizes**2 * _design_effect(likelihood, units, eta)
        sums = np.column_stack([profile.increments, steps, profile.weighted_means(centred @ root)])
        strata, events = {}, sets.over_events(weights)
        ends = np.searchsorted(sets.strata, np.arange(len(labels) + 1))
        for label, start, end in zip(labels, ends, ends[1:], strict=False):
            kept = kept_steps(events[start:end], MOST_TIMES)
            hazard, variance, centres = np.hsplit(sums[start:end].cumsum(axis=0)[kept], [1, 2])
            strata[label] = np.column_stack([sets.times[start:end][kept], hazard**2 / variance, centres / hazard])
        per_event = rows_of_events @ likelihood.y / likelihood.n_events**2
        return cls(positions, root, mean @ root, float(bends * per_event), strata)

    def variances(self, projections: Array, risk: Array, times: Array, label: Any) -> Array:
        """Of rows of one stratum, given their columns' `projections` on `root`: (n, times)."""
        table = self.strata[label]
        if not len(table):
            return np.zeros((len(risk), len(times)))
        precisions, *centres = (np.interp(times, table[:, 0], column) for column in table[:, 1:].T)
        rows, centre = projections + np.outer(risk, self.root[-1]) - self.origin, np.array(centres)
        squares = np.sum(rows**2, axis=1)[:, None] - 2 * rows @ centre + np.sum(centre**2, axis=0)
        return 1 / precisions + squares.clip(0) + self.of_curves


def _design_effect(likelihood: Cox, units: Units, eta: Array) -> float:
    """How many times more the level of the hazard varies than it would if the rows were independent."""
    if units.groups is None:
        return 1.0
    residuals = likelihood.weighted_residuals(eta)
    return max(float(np.sum(units.totals(residuals) ** 2) / (np.sum(residuals**2) + 1e-300)), 1.0)
