"""Cumulative logits for ordered classes, with the spacing of the cutpoints profiled out.

    P(y ≤ k) = σ(θₖ − η),    P(y = k) = σ(θₖ − η) σ(η − θₖ₋₁) (1 − exp(θₖ₋₁ − θₖ))

The second form shows that the log likelihood is concave in η and θ together.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, sparse, special

from steinindex._common.aliases import Array
from steinindex._likelihoods.base import Likelihood

# Two slight priors keep the cutpoints apart and finite in a fold that lacks a class.
PSEUDO_COUNT, RIDGE = 0.01, 1e-3
MOST_STEPS = 60
TOLERANCE = 1e-9  # of the log likelihood


@dataclass(frozen=True, eq=False)
class Ordinal(Likelihood):
    """Classes are coded 0, 1, … from the lowest, and η is the log odds of a higher one."""

    anchor: Array  # the cutpoints' mean under these weights is zero, so that the level belongs to η

    name = "ordinal"
    is_of_classes = True
    least_penalty = 4e-3

    @classmethod
    def of(cls, codes: Array, weights: Array, n_classes: int) -> Self:
        below = np.bincount(codes, weights, n_classes).cumsum()[:-1] / weights.sum()
        variances = below * (1 - below) + 1e-9
        return cls(codes, weights, variances / variances.sum())

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.y, self.weights, len(self.anchor) + 1)

    @cached_property
    def n_informative(self) -> float:
        return float(np.clip(2 * (self.n - self.counts.max()), min(self.n, 2), self.n))

    @cached_property
    def free_moves(self) -> Array:
        """A basis of the changes of the cutpoints that keep their mean."""
        return linalg.null_space(self.anchor[None])

    def profile(self, eta: Array) -> "Cutpoints":
        # A step of the search asks for the deviance, the derivatives and the information at one η.
        latest = vars(self).get("_latest")
        if latest is None or not np.array_equal(latest.eta, eta[:, 0]):
            start = self._marginal + self.constant() if latest is None else latest.values
            latest = vars(self)["_latest"] = Cutpoints(self, eta[:, 0].copy(), start).best()
        return latest

    def deviances(self, eta: Array) -> Array:
        cutpoints = self.profile(eta)
        return -2 * (cutpoints.log_probabilities + cutpoints.log_prior / self.n)

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        cutpoints = self.profile(eta)
        return cutpoints.residuals[:, None], cutpoints.curvature[:, None, None]

    def expected_curvature(self, eta: Array) -> Array:
        """The variance of the residuals, which is (1 − Σ p³) / 3."""
        probabilities = class_probabilities(eta[:, 0], self.profile(eta).values)
        return (1e-9 + (1 - np.sum(probabilities**3, axis=1)) / 3)[:, None, None]

    def constant(self) -> Array:
        return -np.array([self.anchor @ self._marginal])

    def linear_problem(self) -> tuple[Array, Array]:
        """Wilcoxon's scores."""
        return self.residuals(np.tile(self.constant(), (len(self.y), 1))), self.weights

    @cached_property
    def _marginal(self) -> Array:
        counts = self.counts + PSEUDO_COUNT
        return special.logit(counts.cumsum()[:-1] / counts.sum())


def class_probabilities(eta: Array, cutpoints: Array) -> Array:
    """From the lowest class up, along a new last axis."""
    upper, lower = np.r_[cutpoints, np.inf], np.r_[-np.inf, cutpoints]
    return special.expit(upper - eta[..., None]) * special.expit(eta[..., None] - lower) * -np.expm1(lower - upper)


@dataclass(frozen=True, eq=False)
class Cutpoints:
    """Their values at one η, and how the best ones follow a change in η. `changes` have a column for each change."""

    likelihood: Ordinal
    eta: Array  # (n,)
    values: Array

    self_correction = 1.0

    def best(self) -> "Cutpoints":
        """By Newton's method, from these."""
        current = self
        for _ in range(MOST_STEPS):
            step = current._inverse_information @ current._gradient
            if step @ current._gradient < TOLERANCE:
                break
            for length in 0.5 ** np.arange(40):
                trial = Cutpoints(self.likelihood, self.eta, current.values + length * step)
                if (np.diff(trial.values) > 0).all() and trial._objective >= current._objective:
                    break
            else:
                break
            current = trial
        return current

    @cached_property
    def log_probabilities(self) -> Array:
        upper, lower = self._distances
        of_gaps = np.r_[0, np.log(-np.expm1(-np.diff(self.values))), 0]
        return special.log_expit(upper) + special.log_expit(-lower) + of_gaps[self.likelihood.y]

    @cached_property
    def log_prior(self) -> float:
        of_gaps = np.log(-np.expm1(-np.diff(self.values))).sum()
        return float(PSEUDO_COUNT * of_gaps - RIDGE * self.values @ self.values / 2)

    @cached_property
    def residuals(self) -> Array:
        above, below = self._tails
        return below - above

    @cached_property
    def curvature(self) -> Array:
        return self._densities.sum(axis=0) + 1e-12

    def centred(self, changes: Array) -> Array:
        """Less what the cutpoints would absorb."""
        upper, lower = self._following(changes)
        at_upper, at_lower = self._densities[:, :, None]
        return changes - (at_upper * upper + at_lower * lower) / self.curvature[:, None]

    def curvature_times(self, changes: Array) -> Array:
        """The weighted Hessian of half the deviance, times the changes."""
        return (self.likelihood.weights * self.curvature)[:, None] * self.centred(changes)

    def score_residuals(self, changes: Array) -> Array:
        """Each row's influence on the score, with the cutpoints following. Unweighted."""
        (upper, lower), (above, below) = self._following(changes), self._tails
        of_gap = np.r_[0, self._gap_slopes, 0][self.likelihood.y]
        return self.residuals[:, None] * changes + (above + of_gap)[:, None] * upper - (below + of_gap)[:, None] * lower

    def own_pull(self, functions: Array, draws: Array) -> Array:
        """How far one draw of each row moves its own η, for functions whose penalised information is the identity."""
        shares, centred = self.likelihood.weights / draws, self.centred(functions)
        pulls = shares * np.sum(centred * self.score_residuals(functions), axis=1)
        return (pulls / (1 - shares * self.curvature * np.sum(centred**2, axis=1)).clip(1e-3))[:, None]

    @cached_property
    def _objective(self) -> float:
        return float(self.likelihood.weights @ self.log_probabilities + self.log_prior)

    @cached_property
    def _distances(self) -> tuple[Array, Array]:
        """From each row's η to the cutpoints above and below its class."""
        ends, y = np.r_[-np.inf, self.values, np.inf], self.likelihood.y
        return ends[y + 1] - self.eta, ends[y] - self.eta

    @cached_property
    def _tails(self) -> Array:
        """The chances of a class above each row's, and of one below."""
        upper, lower = self._distances
        return special.expit([-upper, lower])

    @cached_property
    def _densities(self) -> Array:
        return self._tails * (1 - self._tails)

    @cached_property
    def _gap_slopes(self) -> Array:
        return 1 / np.expm1(np.diff(self.values).clip(max=300))

    def _at_cutpoints(self, of_upper: Array, of_lower: Array) -> Array:
        """The weighted sum over the rows whose class each cutpoint bounds."""
        y, weights, count = self.likelihood.y, self.likelihood.weights, len(self.values) + 1
        return np.bincount(y, weights * of_upper, count)[:-1] + np.bincount(y, weights * of_lower, count)[1:]

    @cached_property
    def _gradient(self) -> Array:
        (above, below), gaps = self._tails, np.diff(np.eye(len(self.values)), axis=0)
        of_gaps = (self.likelihood.counts[1:-1] + PSEUDO_COUNT) * self._gap_slopes @ gaps
        return self._at_cutpoints(above, -below) + of_gaps - RIDGE * self.values

    @cached_property
    def _inverse_information(self) -> Array:
        gaps, moves = np.diff(np.eye(len(self.values)), axis=0), self.likelihood.free_moves
        of_gaps = (self.likelihood.counts[1:-1] + PSEUDO_COUNT) * self._gap_slopes * (1 + self._gap_slopes)
        information = np.diag(self._at_cutpoints(*self._densities) + RIDGE) + gaps.T * of_gaps @ gaps
        return moves @ np.linalg.solve(moves.T @ information @ moves, moves.T)

    @cached_property
    def _coupling(self) -> sparse.csr_array:
        """Minus the weighted curvature between each cutpoint and each row's η."""
        y, n = self.likelihood.y, len(self.eta)
        entries = (self.likelihood.weights * self._densities).ravel(), (np.r_[y + 1, y], np.tile(np.arange(n), 2))
        return sparse.csr_array(entries, (len(self.values) + 2, n))[1:-1]

    def _following(self, changes: Array) -> tuple[Array, Array]:
        """How far the cutpoints above and below each row's class move."""
        moves = np.pad(self._inverse_information @ (self._coupling @ changes), ((1, 1), (0, 0)))
        return moves[self.likelihood.y + 1], moves[self.likelihood.y]
