"""Differences between means of the refit, on the scale that a paper reports, with their errors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special, stats
from sklearn.base import is_classifier

from steinindex._common.aliases import Array
from steinindex._estimators.validation import require_choice
from steinindex._inference.estimates import NEGLIGIBLE
from steinindex._inference.features import MOST_ENTRIES, Features
from steinindex._inference.method import FEW_GROUPS, FEW_ROWS
from steinindex._inference.refit import Moved, Refit
from steinindex._inference.training import Training
from steinindex._likelihoods import INVERSE_LINKS, class_contrasts

FEW_BEHIND = 10  # rows; a sandwich that rests on about so few is raised towards the pooled variance
LEAST_DF = 3
FELT = 0.1  # the share by which a prior must shrink a coefficient to be worth a note
TOO_LARGE = "The rows, classes and terms are too many to refit in memory."
RESTS_ON_PRIOR = "Some rows are fitted perfectly, as when a level has no events, so this rests on a weak prior."


@dataclass(frozen=True)
class Scale:
    """What is averaged over the rows, and how two such means are compared."""

    model: Any
    is_ratio: bool

    @classmethod
    def of(cls, model: Any, name: str) -> Self:
        require_choice("scale", name, ("response", "ratio"))
        scale = cls(model, name == "ratio")
        if scale.is_logged and model.link_.inverse_link == "identity" and 0.0 not in model.link_.support:
            raise ValueError('scale="ratio" needs classes or a y of one sign, but y is both negative and positive.')
        return scale

    @property
    def is_odds(self) -> bool:
        return self.is_ratio and self.model.link_.inverse_link in ("expit", "softmax")

    @property
    def is_hazard(self) -> bool:
        return bool(self.model.loss_ == "cox")

    @property
    def is_logged(self) -> bool:
        """Odds and hazard ratios are averaged in logs, which keeps them conditional. Others are ratios of two means."""
        return self.is_ratio and not (self.is_odds or self.is_hazard)

    @property
    def first_class(self) -> int:
        """Of those that are reported. The first of two says nothing new, and odds are against the first."""
        return int(is_classifier(self.model) and (self.is_ratio or len(self.model.classes_) == 2))

    @property
    def classes(self) -> Array | None:
        """Those that get a row each, if there are more than two."""
        many = is_classifier(self.model) and len(self.model.classes_) > 2
        return self.model.classes_[self.first_class :] if many else None

    def at(self, eta: Array) -> tuple[Array, Array]:
        """Each row's outcomes, of shape (n, outcomes), and their derivatives in η, (n, outcomes, outputs)."""
        link, n = self.model.link_, len(eta)
        if link.inverse_link == "softmax":
            contrasts = class_contrasts(eta.shape[1] + 1).T
            if self.is_odds:
                odds = contrasts[1:] - contrasts[0]
                return eta @ odds.T, np.broadcast_to(odds, (n, *odds.shape))
            shares = special.softmax(eta @ contrasts.T, axis=1)
            slopes = shares[:, :, None] * (contrasts - (shares @ contrasts)[:, None])
            return shares[:, self.first_class :], slopes[:, self.first_class :]
        if self.is_odds:
            return eta, np.ones((n, 1, 1))
        inverse = INVERSE_LINKS[link.inverse_link]
        return link.shift + link.scale * inverse.mean(eta), link.scale * inverse.slope(eta)[:, :, None]


class Mean(NamedTuple):
    """A mean over the rows, or a linear combination of such means."""

    value: Array  # (outcomes,)
    gradient: Array  # in the flat coefficients of the refit, (coefficients, outcomes)
    parts: Array  # each row's influence on it through its own x, (n, outcomes)

    def less(self, other: "Mean", distance: float = 1.0) -> "Mean":
        return Mean(*((own - theirs) / distance for own, theirs in zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False)
class Contrasts:
    refit: Refit

    @classmethod
    def of(cls, training: Training) -> "Contrasts | str":
        """Or why there can be none."""
        features = Features.of(training)
        if features.values.size * features.offset.shape[1] ** 2 > 2 * MOST_ENTRIES:
            return TOO_LARGE
        found = cls(Refit.of(features))
        return found if found._df >= LEAST_DF else FEW_ROWS

    @property
    def note(self) -> str:
        """Why there are estimates and no errors, if so."""
        return FEW_GROUPS * self.refit.regression.units.are_too_few

    @property
    def notes(self) -> Array:
        """For each column that has a line. Only the weak prior gives a line any precision."""
        refit, lines = self.refit, self.refit.features.spans["lines"]
        shares = (refit.precisions * (refit.root**2).sum(axis=1)).reshape(self._outputs, -1)[:, lines]
        return np.where(shares.max(axis=0) > FELT, self.note or RESTS_ON_PRIOR, self.note)

    def mean(self, moved: Moved, scale: Scale, weights: Array) -> Mean:
        values, slopes = scale.at(moved.eta)
        shares = weights / weights.sum()
        value, factors = shares @ values, (shares[:, None, None] * slopes).reshape(len(shares), -1)
        gradient = self.refit.features.values.T @ factors
        for where, change in moved.changes:
            gradient[where] += change.T @ factors
        flat = gradient.reshape(-1, *slopes.shape[1:]).transpose(2, 0, 1).reshape(-1, len(value))
        parts = shares[:, None] * (values - value)
        if not scale.is_logged:
            return Mean(value, flat, parts)
        # A straight line can take the mean across zero, where it has no ratio.
        value = np.where(value * np.sign(sum(scale.model.link_.support)) > 0, value, np.nan)
        return Mean(np.log(np.abs(value)), flat / value, parts / value)

    def measured(self, mean: Mean) -> Array:
        """The value, its standard error and the degrees of freedom, of shape (3, outcomes). NaN if undetermined.

        The variance is the sandwich's, and the bias that the penalties expect. The degrees of freedom are
        Satterthwaite's, which allow for a sandwich that rests on a few rows or groups.
        """
        refit, regression, units = self.refit, self.refit.regression, self.refit.regression.units
        loadings, repeats = refit.root.T @ mean.gradient, units.repeats.clip(1)[:, None]
        weights = regression.whitened.functions(refit.features.values, refit.root @ loadings)
        parts = regression.whitened.scores(units, regression.errors, weights) + mean.parts
        sandwich = ((units.summing @ parts) ** 2).sum(axis=0)
        squares = (
            (regression.whitened.centred(weights) ** 2).sum(axis=1)
            * regression.fit.task.likelihood.weights[:, None]
            / repeats
        )
        df = squares.sum(axis=0) ** 2 / ((squares**2 / repeats).sum(axis=0) + 1e-300)
        shortfall = (self._dispersion * squares.sum(axis=0) - sandwich).clip(0)
        bias = regression.fit.dispersion * refit.precisions @ (refit.root @ loadings) ** 2
        variance = sandwich + shortfall * FEW_BEHIND / (FEW_BEHIND + df - 1) + bias
        df = np.minimum(df + 2, self._df)
        if units.groups is not None:
            totals = units.summing @ squares
            df = (totals.sum(axis=0) ** 2 / ((totals**2).sum(axis=0) + 1e-300)).clip(2, max(units.count - 1, 2))
        sizes = np.linalg.norm(refit.undetermined, axis=0) * np.linalg.norm(mean.gradient, axis=0)[:, None]
        is_lost = (np.abs(mean.gradient.T @ refit.undetermined) > 1e-3 * sizes).any(axis=1)
        variance = variance * (np.nan if self.note else 1)
        return np.where(is_lost, np.nan, [mean.value, np.sqrt(variance), df])

    @cached_property
    def _df(self) -> float:
        regression = self.refit.regression
        return float(regression.units.repeats.sum() - regression.whitened.leverage(regression.basis) / self._outputs)

    @cached_property
    def _dispersion(self) -> float:
        regression = self.refit.regression
        if regression.whitened.profile is not None:
            return 1.0
        return float(np.sum(regression.residuals**2) / (self._df * self._outputs))

    @property
    def _outputs(self) -> int:
        return self.refit.eta.shape[1]


def with_intervals(measured: Array, level: float, is_ratio: bool, least_p: Array | float = 0.0) -> dict[str, Array]:
    """The columns of a table, from values, standard errors and degrees of freedom, which for a ratio are in logs.

    Where another test allows no p-value under `least_p`, the interval reaches towards zero to agree with it.
    """
    value, error, df = measured
    reach = stats.t.isf((1 - level) / 2, df) * error
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        p_value = 2 * stats.t.sf(np.abs(value) / error, df)
        is_doubted = (least_p > p_value) & (least_p > NEGLIGIBLE)
        inward = np.abs(value) * reach / error / stats.t.isf(np.clip(least_p, NEGLIGIBLE, 1 - 1e-9) / 2, df)
        inward = np.where(is_doubted, np.minimum(inward, np.abs(value) + reach), reach)
        lower, upper = value - np.where(value > 0, inward, reach), value + np.where(value > 0, reach, inward)
        if is_ratio:
            value, error, lower, upper = np.exp(value), np.exp(value) * error, np.exp(lower), np.exp(upper)
    p_value = np.where(is_doubted, least_p, p_value)
    return {"estimate": value, "std_error": error, "lower": lower, "upper": upper, "p_value": p_value}
