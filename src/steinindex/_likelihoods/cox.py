"""Cox's partial likelihood, with Efron's rule for ties.

It is the likelihood with the baseline hazard profiled out. Given that hazard each row is a Poisson term in its event,
so it has a deviance of its own, and the rows' deviances add up to minus twice the log partial likelihood.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, special

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean
from steinindex._likelihoods.base import Likelihood
from steinindex._likelihoods.risk_sets import RiskSets

LARGEST_LOG = 80.0  # of a hazard ratio against the average row; its sixth power is still finite
SPARE_STEPS = 64  # for ties that frequency weights stand for; the midpoint rule takes any further ones


class _Steps(NamedTuple):
    """Efron takes d tied events in d steps. By step l, a share l / d of each has left the risk set."""

    sets: Array
    shares: Array
    weights: Array
    summing: sparse.csr_array  # from steps to their sets


@dataclass(frozen=True, eq=False)
class Cox(Likelihood):
    """y is 1 for an event and 0 for a censored time, and η is the log of the hazard over its stratum's baseline.

    Nothing in the data fixes the level of η. A penalty holds its mean at zero, so that the folds' η can be pooled.
    """

    time: Array
    entry: Array  # -inf for a row that is at risk from the start
    strata: Array  # codes from 0
    are_counts: bool = False  # whether a weight of 2 is two tied rows

    name = "cox"
    least_penalty = 4e-3

    @cached_property
    def n_events(self) -> float:
        return float(self.weights @ self.y)

    @cached_property
    def n_informative(self) -> float:
        return float(np.clip(round(2 * self.n_events, 9), min(self.n, 2), self.n))

    @cached_property
    def risk_sets(self) -> RiskSets:
        return RiskSets.of(self.weights * self.y > 0, self.time, self.entry, self.strata)

    def profile(self, eta: Array) -> "BaselineFit":
        # A step of the search asks for the deviance, the derivatives and the information at one η.
        latest = vars(self).get("_latest")
        if latest is None or not np.array_equal(latest.eta, eta[:, 0]):
            latest = vars(self)["_latest"] = BaselineFit.at(self, eta[:, 0].copy())
        return latest

    def deviances(self, eta: Array) -> Array:
        return self.losses(eta) + self.anchor * self.profile(eta).level ** 2

    def losses(self, eta: Array) -> Array:
        """At η = 0 they are the squares of the deviance residuals. With a strong signal some are negative."""
        return self.profile(eta).losses + self._offsets

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        """The martingale residuals, and each row's cumulative hazard. The rest of the curvature is the profile's."""
        profile = self.profile(eta)
        return (self.y - profile.expected - self.anchor * profile.level)[:, None], profile.expected[:, None, None]

    def expected_curvature(self, eta: Array) -> Array:
        """The chance of seeing a row's event, as if censoring had a hazard in proportion to the baseline."""
        totals = np.bincount(self.strata, self.weights) + 1e-9
        wanted = special.logit((np.bincount(self.strata, self.weights * self.y) / totals).clip(1e-4, 1 - 1e-4))
        levels, logs = wanted, self.profile(eta).logs
        for _ in range(8):
            chances = special.expit(logs + levels[self.strata]).clip(1e-6)
            found = np.bincount(self.strata, self.weights * chances) / totals
            levels = levels + wanted - special.logit(found.clip(1e-6, 1 - 1e-6))
        return chances[:, None, None]

    def constant(self) -> Array:
        return np.zeros(1)

    @property
    def outcomes(self) -> Array:
        return np.column_stack([self.y, self.time / (np.ptp(self.time) or 1.0), self.strata])

    def on_rows(self, rows: Array) -> Self:
        return replace(super().on_rows(rows), time=self.time[rows], entry=self.entry[rows], strata=self.strata[rows])

    def linear_problem(self) -> tuple[Array, Array]:
        """The log-rank scores."""
        return self.derivatives(np.zeros((len(self.y), 1)))[0], self.weights

    def kaplan_meier(self) -> tuple[Array, Array]:
        """The times of events, and the survival just after each. All strata are taken together."""
        sets = replace(self, strata=0 * self.strata).risk_sets
        return sets.times, np.cumprod(1 - sets.over_events(self.weights) / sets.over_members(self.weights)).clip(0)

    @cached_property
    def anchor(self) -> float:
        """The curvature, per row, of the penalty on the mean of η: what a known baseline would give."""
        return max(self.n_events, 1e-3) / self.n

    @cached_property
    def steps(self) -> _Steps:
        sets = self.risk_sets
        rows, weights = sets.over_events(np.ones(len(self.y))), sets.over_events(self.weights)
        ties = weights.clip(1) if self.are_counts else rows
        counts = np.ceil(np.minimum(ties.round(9), rows + SPARE_STEPS)).astype(int)
        owners = np.repeat(np.arange(len(sets)), counts)
        numbers = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        shares = ((numbers + 0.5) / counts[owners] - 0.5 / ties[owners]).clip(0)
        summing = sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))), (len(sets), len(owners)))
        return _Steps(owners, shares, (weights / counts)[owners], summing)

    @cached_property
    def _offsets(self) -> Array:
        null = BaselineFit.at(self, np.zeros(len(self.y)))
        return 2 * special.kl_div(self.y, null.expected) - null.losses


@dataclass(frozen=True, eq=False)
class BaselineFit:
    """The best baseline hazard for one η, and how it follows a change in η. `values` have a column for each change."""

    likelihood: Cox
    eta: Array  # (n,)
    level: float  # its mean
    logs: Array  # of the hazard ratios against that
    totals: Array  # of the weighted hazard ratios at risk, at each step

    @classmethod
    def at(cls, likelihood: Cox, eta: Array) -> Self:
        level = float(weighted_mean(eta, likelihood.weights))
        logs = (eta - level).clip(-LARGEST_LOG, LARGEST_LOG)
        return cls(likelihood, eta, level, logs, _at_risk(likelihood, (likelihood.weights * np.exp(logs))[:, None]))

    @cached_property
    def increments(self) -> Array:
        """Of the cumulative hazard of a row at the mean η, for each risk set."""
        return (self.likelihood.steps.summing @ self._hazards)[:, 0]

    @cached_property
    def expected(self) -> Array:
        """Each row's cumulative hazard over its time at risk."""
        return self._accumulated(self._hazards)[:, 0] + 1e-12

    @cached_property
    def losses(self) -> Array:
        """Minus twice each row's log likelihood, up to a constant."""
        events, losses = self.likelihood.risk_sets.events, 2 * (self.expected - self.likelihood.y * self.logs)
        losses[events] += 2 * self._at_events(np.log(self.totals))[:, 0]
        return losses

    def centred(self, values: Array) -> Array:
        """Less the mean of the risk sets that each row was in, which the baseline would absorb."""
        return values - self._accumulated(self._hazards * self._means(values)) / self.expected[:, None]

    @cached_property
    def self_correction(self) -> Array:
        """A row is part of the means in its score residual. This factor undoes that, exactly so for matched pairs."""
        once, twice = self._with_others
        return np.sqrt(once / twice).clip(1, 30)

    def own_pull(self, functions: Array, draws: Array) -> Array:
        """How far one draw of each row moves its own η, for functions whose penalised information is the identity."""
        shares, informative = (self.likelihood.weights / draws)[:, None], self._with_others[0]
        departures = self.expected[:, None] * self.centred(functions) / informative
        pulls = shares * (departures * self.score_residuals(functions)).sum(axis=1, keepdims=True)
        return pulls / (1 - shares * informative * (departures**2).sum(axis=1, keepdims=True)).clip(1e-3)

    def curvature_times(self, values: Array) -> Array:
        """The weighted Hessian of half the deviance, times the values. A trace of ridge covers rounding error."""
        weights, level = self.likelihood.weights, weighted_mean(values, self.likelihood.weights)
        own = self.expected[:, None] * (self.centred(values) + 1e-9 * values)
        return weights[:, None] * (own + self.likelihood.anchor * level)

    def score_residuals(self, values: Array, clock: Array | float = 1.0) -> Array:
        """Each row's influence on the score, ∫ g (x − x̄) dM, as in Lin and Wei's sandwich. Unweighted.

        The `clock` is g, a factor for each risk set.
        """
        means, factors, events = self._means(values), self._by_step(clock), self.likelihood.risk_sets.events
        residuals = (
            self._accumulated(factors * self._hazards * means) - self._accumulated(factors * self._hazards) * values
        )
        residuals[events] += self._at_events(factors) * values[events] - self._at_events(factors * means)
        return residuals

    def information_times(self, values: Array, clock: Array) -> Array:
        """Like `curvature_times`, with each risk set counted by its factor."""
        hazards = self._by_step(clock) * self._hazards
        centred = self._accumulated(hazards) * values - self._accumulated(hazards * self._means(values))
        return self.likelihood.weights[:, None] * centred

    def weighted_means(self, values: Array) -> Array:
        """For each risk set, the mean of those at risk times the set's part of the cumulative hazard."""
        return self.likelihood.steps.summing @ (self._hazards * self._means(values))

    @cached_property
    def sizes(self) -> Array:
        """The sum of the weighted hazard ratios in each risk set."""
        return self.likelihood.risk_sets.over_events(self.likelihood.weights) / self.increments

    def _by_step(self, clock: Array | float) -> Array:
        return np.broadcast_to(clock, len(self.likelihood.risk_sets))[self.likelihood.steps.sets, None]

    @cached_property
    def _hazards(self) -> Array:
        return self.likelihood.steps.weights[:, None] / self.totals

    @cached_property
    def _ratios(self) -> Array:
        return np.exp(self.logs)[:, None]

    @cached_property
    def _with_others(self) -> tuple[Array, Array]:
        """Each row's cumulative hazard, weighted by the share of each risk set that others hold, and by its square."""
        likelihood, expected = self.likelihood, self.expected[:, None]
        totals = likelihood.risk_sets.over_members(likelihood.weights[:, None] * self._ratios)[likelihood.steps.sets]
        own = np.minimum(likelihood.weights, 1 if likelihood.are_counts else np.inf)[:, None] * self._ratios
        first, second = (own**power * self._accumulated(self._hazards / totals**power) for power in (1, 2))
        return (expected - first).clip(1e-6 * expected), (expected - 2 * first + second).clip(1e-9 * expected)

    def _means(self, values: Array) -> Array:
        return _at_risk(self.likelihood, self.likelihood.weights[:, None] * self._ratios * values) / self.totals

    def _accumulated(self, by_step: Array) -> Array:
        """For each row, its hazard ratio times the sum over the steps, as far as it was at risk in them."""
        sets, steps = self.likelihood.risk_sets, self.likelihood.steps
        if len(steps.sets) == len(sets):
            return self._ratios * sets.over_sets(by_step)
        sums = sets.over_sets(steps.summing @ by_step)
        sums[sets.events] -= (steps.summing @ (steps.shares[:, None] * by_step))[sets.event_sets]
        return self._ratios * sums

    def _at_events(self, by_step: Array) -> Array:
        """For each event, the mean over the steps of its time."""
        sets, steps = self.likelihood.risk_sets, self.likelihood.steps
        return (steps.summing @ by_step / np.bincount(steps.sets, minlength=len(sets))[:, None])[sets.event_sets]


def _at_risk(likelihood: Cox, values: Array) -> Array:
    """For each step, the sum over the rows at risk."""
    sets, steps = likelihood.risk_sets, likelihood.steps
    if len(steps.sets) == len(sets):
        return sets.over_members(values)
    return sets.over_members(values)[steps.sets] - steps.shares[:, None] * sets.over_events(values)[steps.sets]
