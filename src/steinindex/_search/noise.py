"""Choose the likelihood by the evidence of a fit's residuals, and set aside the outliers of y."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_covariance, weighted_mean, weighted_quantiles, winsorised
from steinindex._design.outliers import REACH, VOID, spread_of
from steinindex._likelihoods import INVERSE_LINKS, Gaussian, HeavyTailed, Likelihood, Quasi, Response
from steinindex._search import constants
from steinindex._search.refinement.refine import coarse_error, left_out, refine
from steinindex._search.refinement.task import Fit
from steinindex._search.structures.sparse import Sparse


def with_best_likelihood(fit: Fit, response: Response) -> Fit:
    """The fit itself if its likelihood suits the residuals, and otherwise its structure under one that does."""
    own, gaussian = fit.task.likelihood, response.gaussian
    plain = under(gaussian, fit) if isinstance(own, Gaussian) and own.y is not gaussian.y else fit
    if (quasi := _variance_function(plain, response)) is not None:
        is_settled = fit.k > 1 and isinstance(own, Quasi) and (own.name, own.shape) == (quasi.name, quasi.shape)
        return fit if is_settled else _with_quasi(fit, quasi, response)
    plain = plain if isinstance(own, Gaussian) else under(gaussian, fit)
    if response.loss == "robust" or (response.loss == "auto" and _has_heavy_tails(plain)):
        # Least squares may have followed the outliers, and the earlier fit may have taken true extremes for outliers.
        starts = dict.fromkeys((plain, fit if fit.task.likelihood.inverse_link == "identity" else plain))
        robust = min((_robust(_robust(own, response), response) for own in starts), key=_criterion)
        if response.loss == "robust":
            return robust
        if _has_heavy_tails(robust) and _follows_the_mean(robust, response) and not _trails(robust, plain, response):
            return robust
    return plain


def is_drowned_by_tail(fit: Fit, response: Response) -> bool:
    """Whether a tail has nearly all the variance of y, so that an index which the bulk showed has lost its evidence."""
    if not fit.k or response.loss != "auto" or response.exposure is not None:
        return False
    y, weights = response.gaussian.y, response.weights
    of_bulk, of_all = weighted_covariance(np.column_stack([winsorised(y, weights), y]), weights).diagonal()
    if of_bulk > of_all / 10:
        return False
    return fit.criterion > refine(fit.task, Sparse.of_indices(fit.structure.indices[:, :0]), 0).criterion


def outlying_rows(first: Callable[[], Fit], response: Response) -> Array:
    """Mask of the rows whose y is a code or a slip, and is explained by no fit with them or without.

    `first` gives a fit whose directions are not misled by such rows.
    """
    y, weights = response.y, response.weights
    centre, _, void, _ = spread_of(y[None, weights > 0])
    apart = (np.abs(y - centre) > void) & ~np.isin(y, response.support) & (weights > 0)
    if response.loss not in ("auto", "robust") or not 0 < weighted_mean(apart, weights) < constants.MOST_OUTLIERS:
        return np.zeros(len(y), bool)
    pilot = first()
    if response.exposure is None:
        apart = _unexplained(pilot, response, y - centre, apart)
    rest = response.reweighted(weights * ~apart)
    if not apart.any() or np.ptp(rest.y) == 0:
        return np.zeros(len(y), bool)
    fit = with_best_likelihood(under(rest.pilot(), pilot, 0), rest)
    likelihood, errors = fit.task.likelihood, y - _means(fit, fit.smooth.eta) * response.sizes
    if not isinstance(likelihood, Quasi):
        return apart & (np.abs(errors) > spread_of(errors[None, rest.weights > 0]).fence)
    # The tail of skewed noise is far in the units of y, but not in those of its deviance.
    seen, possible = np.abs(rest.y).argmax(), (rest.support[0] <= y) & (y <= rest.support[1])
    own = replace(likelihood, y=np.where(possible, y, rest.y) * (likelihood.y[seen] / rest.y[seen]))
    is_usual = own.deviances(fit.smooth.eta) < REACH**2 * fit.dispersion
    return apart & ~(possible & (is_usual | (np.abs(y) < constants.CAP * _expected_amounts(fit, rest))))


def _unexplained(pilot: Fit, response: Response, distances: Array, apart: Array) -> Array:
    """Those of the rows `apart` that least squares misses when they are left out."""
    fit = under(response.gaussian, pilot)
    missed = apart & (np.abs(response.y - _means(fit, left_out(fit))) > np.abs(distances) / 2)
    # Among many that nothing explains, a few will have explained each other by chance.
    missed[apart] |= by_majority(distances[apart], missed[apart], response.weights[apart])
    furthest = missed & (VOID * np.abs(distances) > np.abs(distances[missed]).max(initial=0))
    if (furthest == missed).all():
        return missed
    # The furthest hide whatever would explain the nearer ones.
    rest = response.reweighted(response.weights * ~furthest)
    return furthest | _unexplained(pilot, rest, distances, apart & ~furthest)


def by_majority(distances: Array, votes: Array, weights: Array) -> Array:
    """For each outlier, whether most of those on its side and about as far out have voted yes."""
    sizes = np.round(np.log(np.abs(distances)) / np.log(VOID))
    levels = np.unique(2 * sizes + (distances > 0), return_inverse=True)[1]
    return (np.bincount(levels, weights * np.where(votes, 1, -1)) > 0)[levels]


@dataclass(frozen=True, eq=False)
class _Strata:
    """Rows in bins of a like fitted value."""

    bins: Array
    weights: Array

    @classmethod
    def of(cls, fit: Fit) -> Self:
        weights, eta = fit.task.likelihood.weights, fit.smooth.eta[:, 0].round(9)
        return cls(np.digitize(eta, weighted_quantiles(eta, weights, constants.STRATA)), weights)

    def totals(self, values: Array) -> Array:
        return np.bincount(self.bins, self.weights * values)

    def medians(self, values: Array) -> Array:
        """For each row, that of its bin."""
        shares = (self.weights * (self.bins == own) for own in range(self.bins.max() + 1))
        found = [weighted_quantiles(values, own if own.any() else self.weights, [0.5])[0] for own in shares]
        return np.array(found)[self.bins]


def _variance_function(fit: Fit, response: Response) -> Quasi | None:
    """The best by pseudo-likelihood, which assumes no more than a variance. None if a constant one will do."""
    options, weights = response.quasi, response.weights
    if not options or len(options) + response.may_be_gaussian == 1:
        return options[0] if options else None
    strata, exposure = _Strata.of(fit), response.sizes
    kept, fitted = _kept_shares(fit, response), _means(fit, fit.smooth.eta)
    options = [replace(own, y=kept * own.y) for own in options]
    squares = ((kept * response.y - fitted * exposure) / response.gaussian.scale) ** 2 + 1e-12

    def variances(option: Quasi) -> Array:
        # A fitted mean may reach the bounds, but that of its bin, with one average row more, does not.
        totals = (strata.totals(own) + weighted_mean(own, weights) for own in (option.y, option.size))
        level = np.divide(*totals)[strata.bins]
        highest = (1 + level) / 2 if option.inverse_link == "expit" else None
        return option.variance(((fitted - option.shift) / option.scale).clip(level / 2, highest) * option.size)

    def cost(variance: Array) -> float:
        return round(float(weights @ np.log(variance * weighted_mean(squares / variance, weights))), 4)

    costs = np.array([cost(variances(option)) for option in options])
    # The further the noise is from normal, the more a wrong variance gains by chance.
    scaled = squares / variances(options[costs.argmin()])
    inflation = max((weighted_mean(scaled**2, weights) / weighted_mean(scaled, weights) ** 2 - 1) / 2, 1)
    best = options[np.argmax(costs <= costs.min() + constants.LIKELIHOOD_PENALTY * inflation)]
    if not response.may_be_gaussian:
        return best
    gain = (cost(np.ones(len(weights))) - costs.min()) / inflation
    # Normal noise would not pile up at a bound or near it, so there the burden of proof is reversed.
    return (
        best
        if gain > np.log(weights.sum()) * (-1 if response.has_mass_at_a_bound or response.is_skewed else 1)
        else None
    )


def _kept_shares(fit: Fit, response: Response) -> Array:
    """Of each amount. The very largest are capped at a few times their mean, or else they would decide the shape.

    Ever fewer are, as the rows grow, and the finished model is scaled to the whole of y.
    """
    y, n = np.abs(response.y), response.weights.sum()
    if response.loss != "auto" or np.isfinite(response.support).all():
        return np.ones(len(y))
    top = weighted_quantiles(y, response.weights, [1 - n ** (-2 / 3)])
    cap = np.maximum(top, constants.CAP * _expected_amounts(fit, response))
    return np.where((y > cap) & (cap > 0), cap / y.clip(1e-300), 1.0)


def _expected_amounts(fit: Fit, response: Response) -> Array:
    """For each row, the larger of the fit's mean without that row and of an exponential trend's, which sees further."""
    straight = under(response.quasi[0], replace(fit, task=replace(fit.task, link="linear")), 0)
    return (
        np.abs([_means(fit, left_out(fit, fit.k < 2)), _means(straight, straight.smooth.eta)]).max(axis=0)
        * response.sizes
    )


def with_best_inverse_link(fit_under: Callable[[Likelihood], Fit], own: Likelihood, response: Response | None) -> Fit:
    """Unless the user named the likelihood, the evidence says whether the effects on an amount multiply or add."""
    if response is None or response.loss != "auto" or own.inverse_link not in ("exp", "softplus"):
        return fit_under(own)
    adding, multiplying = (fit_under(replace(own, inverse_link=link)) for link in ("softplus", "exp"))
    # Where zeros are common a mean tends to level off, and a wrong exponential does far more harm than a line.
    penalty = constants.LIKELIHOOD_PENALTY * (1 if response.has_mass_at_a_bound else -1)
    return multiplying if adding.criterion - multiplying.criterion > penalty * adding.unevenness else adding


def _with_quasi(fit: Fit, quasi: Quasi, response: Response) -> Fit:
    best = with_best_inverse_link(lambda likelihood: under(likelihood, fit), quasi, response)
    # This fit knows the low means far better than least squares did.
    if (again := _variance_function(best, response)) is not None and (again.name, again.shape) != (
        quasi.name,
        quasi.shape,
    ):
        link = best.task.likelihood.inverse_link if again.inverse_link == quasi.inverse_link else again.inverse_link
        best = under(replace(again, inverse_link=link), best)
    assert isinstance(best.task.likelihood, Quasi)
    task = replace(best.task, likelihood=best.task.likelihood.calibrated(best.smooth.eta))
    return refine(task, best.structure, 0, best.smooth.eta)


def under(likelihood: Likelihood, fit: Fit, steps: int = constants.ROUGH_STEPS) -> Fit:
    """The fit's structure, refined under another likelihood and its weights."""
    task = replace(fit.task.reweighted(likelihood.weights), likelihood=likelihood)
    error = coarse_error(task, fit.structure) if steps else 0.0
    if likelihood.inverse_link == fit.task.likelihood.inverse_link == "identity":
        eta = (_means(fit, fit.smooth.eta)[:, None] - likelihood.shift) / likelihood.scale
        return refine(task, fit.structure, steps, eta, error)
    return refine(task, fit.structure, steps, index_error=max(fit.index_error, error))


def _robust(fit: Fit, response: Response) -> Fit:
    plain = response.gaussian
    return under(HeavyTailed.fitted(plain, (response.y - _means(fit, left_out(fit))) / plain.scale), fit)


def _has_heavy_tails(fit: Fit) -> bool:
    """Noise that changes with the mean looks heavy-tailed too, so it is judged among rows of a like fitted value."""
    likelihood = fit.task.likelihood
    weights, residuals = likelihood.weights, likelihood.y - fit.smooth.eta[:, 0]
    variance = weighted_mean(residuals**2, weights)
    if (
        variance < constants.NEGLIGIBLE_NOISE
        or weighted_mean(residuals**4, weights) < constants.LEAST_KURTOSIS * variance**2
    ):
        return False
    residuals = residuals / (_Strata.of(fit).medians(np.abs(residuals)) + 1e-9)
    normal = likelihood.n * (np.log(weighted_mean(residuals**2, weights)) + 1)
    mixture = -2 * weights @ HeavyTailed.fitted(likelihood, residuals).log_densities(residuals)
    return bool(normal - mixture > 2 * np.log(likelihood.n))


def _follows_the_mean(fit: Fit, response: Response) -> bool:
    """A heavy-tailed fit follows the mode, and may write off whole groups of rows. Its residuals would show that.

    The smaller the share of variance that it saves, the less sign of bias it may show.
    """
    likelihood = fit.task.likelihood
    assert isinstance(likelihood, HeavyTailed)
    residuals = likelihood.y - fit.smooth.eta[:, 0]
    centre, _, void, _ = spread_of(residuals[None, likelihood.weights > 0])
    weights = likelihood.weights * (np.abs(residuals - centre) < void)
    # A residual whose opposite would lie outside the support is not of its sign by chance.
    opposites, (low, high) = 2 * _means(fit, fit.smooth.eta) - response.y, response.support
    bias = (weights @ residuals) ** 2 / (weights * ((low <= opposites) & (opposites <= high)) @ residuals**2 + 1e-300)
    saving = 1 - 1 / (weighted_mean(residuals**2, likelihood.weights) * likelihood.information(residuals))
    return bool(bias < saving * np.log(likelihood.n))


def _trails(robust: Fit, plain: Fit, response: Response) -> bool:
    """Whether least squares predicts left-out rows better by two standard errors. Then the tails hold signal."""
    of_robust, of_plain = ((response.y - _means(fit, left_out(fit))) ** 2 for fit in (robust, plain))
    excess, weights = of_robust - of_plain, response.weights
    variance = weighted_covariance(excess[:, None], weights).item()
    return bool(weighted_mean(excess, weights) > 2 * np.sqrt(variance / weights.sum()))


def _means(fit: Fit, eta: Array) -> Array:
    """In the units of y, for a unit of exposure."""
    likelihood = fit.task.likelihood
    return likelihood.shift + likelihood.scale * INVERSE_LINKS[likelihood.inverse_link].mean(eta[:, 0])


def _criterion(fit: Fit) -> float:
    return fit.criterion
