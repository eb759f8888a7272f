"""Test a column against the best model of y that can be found without it.

The search chose a column for looking large, perhaps in place of one that matters. A search that is barred from it
knows nothing of what is its own, so that a test of that part holds.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._inference.linearised import Linearisation, Variables
from steinindex._solvers.vectors import chance_gain

BACKGROUNDS = (0.0, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)  # variances, over that of the noise
MOST_STEPS = 100
CONFIRMED = 0.01  # the p-value that the robust test of a column must reach before a likelihood is believed


@dataclass(frozen=True, eq=False)
class Moments:
    """Of the working problem, whitened for one size of background."""

    gram: Array
    scores: Array
    total: float
    log_volume: float
    weights: Array

    @classmethod
    def of(cls, variables: Variables, background: float) -> "Moments":
        variances = (
            np.ones(len(variables.response)) if variables.spectrum is None else 1 + background * variables.spectrum
        )
        rooted, response = variables.values / np.sqrt(variances)[:, None], variables.response / np.sqrt(variances)
        return cls(
            rooted.T @ rooted, response @ rooted, float(response @ response), np.log(variances).sum(), 1 / variances
        )


class Forward:
    """Forward selection. `scores`, `information` and `rest` are what the chosen variables leave."""

    def __init__(self, moments: Moments, n: float, penalties: Array, allowed: Array, first: Array) -> None:
        self.moments, self.n, self.penalties, self.allowed = moments, n, penalties, allowed
        self.scores, self.information, self.rest = moments.scores.copy(), moments.gram.diagonal().copy(), moments.total
        self.chosen: list[int] = []
        self._factor = np.zeros((0, len(self.scores)))
        self._select(first & allowed)

    @property
    def cost(self) -> float:
        return float(
            self.n * np.log(self._floored(self.rest)) + self.moments.log_volume + self.penalties[self.chosen].sum()
        )

    @property
    def savings(self) -> Array:
        is_new = self.information > 1e-8 * self.moments.gram.diagonal()
        return is_new * self.scores**2 / np.where(is_new, self.information, 1.0).clip(1e-300)

    def _select(self, first: Array) -> None:
        """The `first` variables enter whether or not each pays, and the path is then cut at its least cost."""
        least, count, state = self.cost, 0, (self.scores, self.information, self.rest)
        for _ in range(min(MOST_STEPS, int(self.n / 3))):
            savings = self.savings
            is_free = not savings[first].any()
            gains = -self.n * np.log(self._floored(self.rest - savings)) - self.penalties
            best = int(np.where((self.allowed if is_free else first) & (savings > 0), gains, -np.inf).argmax())
            if not (savings[best] and self.allowed[best]) or (is_free and len(self.chosen) > count):
                break
            root = np.sqrt(self.information[best])
            row = (self.moments.gram[best] - self._factor[:, best] @ self._factor) / root
            self.scores, self.information = self.scores - row * self.scores[best] / root, self.information - row**2
            self.rest, self._factor = self.rest - savings[best], np.vstack([self._factor, row])
            self.chosen.append(best)
            if self.cost < least:
                least, count, state = self.cost, len(self.chosen), (self.scores, self.information, self.rest)
        self.chosen, (self.scores, self.information, self.rest) = self.chosen[:count], state

    @property
    def coefficients(self) -> Array:
        """Of the chosen variables."""
        return np.linalg.solve(self.moments.gram[np.ix_(self.chosen, self.chosen)], self.moments.scores[self.chosen])

    def residuals(self, variables: Variables) -> Array:
        """Whitened."""
        fitted = variables.values[:, self.chosen] @ self.coefficients
        return np.sqrt(self.moments.weights) * (variables.response - fitted)

    def p_values(self, inflation: float) -> Array:
        """For each variable that is not chosen, if its score varies this many times as much as the noise suggests."""
        df = max(self.n - len(self.chosen) - 1, 1.0)
        return 2 * stats.t.sf(np.sqrt(self.savings / inflation * df / self._floored(self.rest - self.savings)), df)

    def _floored(self, rest: Array | float) -> Array:
        """Rounding error must not pass for signal where there is no noise."""
        return np.maximum(rest, 1e-11 * self.moments.total + 1e-300)


@dataclass(frozen=True, eq=False)
class Selection:
    """Sparse models of the working response, each on the background that suits it."""

    variables: Variables

    @cached_property
    def _moments(self) -> list[Moments]:
        return [
            Moments.of(self.variables, own) for own in BACKGROUNDS[: 1 if self.variables.spectrum is None else None]
        ]

    def best(self, allowed: Array) -> Forward:
        """Where a link is steep in a narrow band, columns hide each other. So the fit's own are a second start."""
        penalties, in_use = (
            (chance_gain(self.variables.count) - 2 * self.variables.log_priors).clip(0),
            self.variables.in_use,
        )
        starts = np.zeros_like(in_use), in_use
        models = (
            Forward(own, self.variables.n, penalties, allowed, first) for own in self._moments for first in starts
        )
        return min(models, key=lambda own: own.cost)

    def p_values(self, tested: Array, linearisation: Linearisation) -> Array:
        """For each variable, or 0 unless its input column is `tested`."""
        owners = self.variables.owners
        whole = self.best(np.ones(len(owners), bool))
        inflation = linearisation.inflation(self.variables, whole.residuals(self.variables))
        p_values = np.where(np.isin(owners, tested), whole.p_values(inflation), 0.0)
        for column in np.intersect1d(tested, owners[whole.chosen]):
            without = self.best(~(own := owners == column))
            # Where columns help only together, no model holds up without one, so that adding it back shows nothing.
            collapse = stats.chi2.sf((without.cost - whole.cost) / inflation, 1)
            p_values[own] = np.minimum(without.p_values(inflation)[own], collapse)
        return p_values


def second_test(linearisation: Linearisation, doubted: Array) -> Array:
    """For each input column, the least p-value that it may have. Only those that are `doubted` get one above zero."""
    least = np.zeros(linearisation.training.columns.count)
    if not len(doubted):
        return least
    variables = linearisation.variables(doubted)
    # A column that had no room among the variables cannot be vouched for.
    least[doubted] = 1
    np.minimum.at(least, variables.owners, Selection(variables).p_values(doubted, linearisation))
    return least
