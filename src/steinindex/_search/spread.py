"""Learn the spread of y from the residuals of held-out rows."""

from dataclasses import replace

import numpy as np
from scipy import special

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean, weighted_quantiles
from steinindex._design import Design
from steinindex._design.columns import Columns
from steinindex._design.reading import WHOLE, Reading
from steinindex._likelihoods import Amounts, Counts, Likelihood, Quasi, Response
from steinindex._predictor.spread import Spread, Variance
from steinindex._search import constants
from steinindex._search.heldout import Folds
from steinindex._search.refinement.refine import link_left_out
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.search import Result
from steinindex._search.structures.growth import SPARSE
from steinindex._smooths import Piece, Term, TermBasis, pieces_of
from steinindex._solvers.stepwise import SubsetPenalty, Sweep, select
from steinindex._solvers.vectors import chance_gain, largest

KNOTS = 9  # a spread is known too roughly for more
MOST_COLUMNS = 10  # that move the spread
MARGIN = 3.0  # beyond what the best useless column gains, which noise then passes about one time in ten
LEAST_VARIANCE = 0.01  # of that at the average y; a mean near a bound is too unsure to go lower
ROWS_PER_STRATUM, MOST_STRATA = 200, 6  # each has ten rows in a tail of 5%
TAIL_POINTS = 16
JITTERS = np.array([-3, -1, 1, 3]) / 8  # spread a whole number over the interval that rounds to it
COARSE = 10.0  # a typical residual below which the steps between whole numbers matter


def fitted_spread(
    result: Result, response: Response, task: Task, design: Design, folds: Folds, of_gaps: Array
) -> Spread:
    """`design` is the task's, with the columns of `adjust_for`. `of_gaps` is the variance that gaps add to each row."""
    kept, link = result.held_weights > 0, result.model.link
    rows, weights = result.held_rows[kept], result.held_weights[kept]
    y, mean = response.y[rows], result.stack.held_out_means["stack"][kept] * response.sizes[rows]
    residuals = _without_gaps(y - mean, weights, of_gaps[rows] * response.sizes[rows] ** 2)
    if 2 * len(held := np.unique(rows)) < design.n_rows:
        rows, design, task, folds = (
            np.searchsorted(held, rows),
            design.sampled(held),
            task.on_rows(held),
            replace(folds, clusters=None if folds.clusters is None else folds.clusters[held]),
        )
    is_whole = not (y % 1).any()
    is_coarse = is_whole and bool(weighted_mean(np.abs(y - mean), weights) < COARSE)
    variance = _variance(result.likelihood, float(weighted_mean(y, weights)), is_coarse)

    # A row may have been held out several times. The root of a residual is efficient, and has a mean in heavy tails.
    totals, roots = np.bincount(rows, weights, design.n_rows), variance.root(mean)
    sizes = np.sqrt(np.hypot(residuals, is_coarse / np.sqrt(12)) / roots)
    sizes, means = (np.bincount(rows, weights * own, design.n_rows) / totals.clip(1e-300) for own in (sizes, mean))
    shares = (totals > 0) * design.weights
    sizes = sizes / (weighted_mean(sizes, shares) + 1e-300) + 1e-3
    likelihood = Amounts(sizes, shares, np.ones(len(sizes)), 2.0, inverse_link="exp")
    plain = Task(design.reweighted(shares), task.columns, likelihood, "linear", task.forced[:0], counts=task.counts)
    if folds.dependent:
        plain = plain.reweighted(shares / folds.design_effect(plain, SPARSE.null_fit(plain).smooth.eta))
    of_mean = _pieces_of_mean(means, shares)
    fit = SPARSE.null_fit(replace(plain, terms=TermBasis.of(of_mean)))
    if len(columns := _columns_that_matter(fit)):
        found = pieces_of(design, task.columns, result.reading, columns, KNOTS)
        pieces = [piece for own in found for piece in own if _is_broad(piece)]
        fit = SPARSE.null_fit(replace(plain, terms=TermBasis.of(of_mean + pieces)))

    constant = fit.smooth.coefficients[0, 0]
    fitted, unseen = (2 * (own[rows, 0] - constant) for own in (fit.smooth.eta, link_left_out(fit)))
    scales, steps = roots * np.exp(unseen), JITTERS if is_coarse else np.zeros(1)
    strata = _strata(mean, weights, plain.likelihood.n)
    at_bounds = y[:, None] == link.support
    tails = _tails(residuals[:, None] + steps, scales, at_bounds, weights, *strata[1:])
    limits = np.array([fitted.min(), fitted.max()])
    return Spread(
        variance, *_terms(fit, len(of_mean)), limits, strata[0], *tails, is_whole, bool(at_bounds.any(axis=1).all())
    )


def _without_gaps(residuals: Array, weights: Array, of_gaps: Array) -> Array:
    """As if the rows were complete, since an interval adds what a row's gaps bring."""
    if not of_gaps.any():
        return residuals
    total = weighted_mean(residuals**2, weights)
    noise = max(total - weighted_mean(of_gaps, weights), total / 4) + 1e-300
    return residuals * np.sqrt(noise / (noise + of_gaps))


def _variance(likelihood: Likelihood, average: float, is_coarse: bool) -> Variance:
    if not isinstance(likelihood, Quasi):
        return Variance()
    if isinstance(likelihood, Counts):
        own = Variance(1.0, likelihood.shape)
    elif isinstance(likelihood, Amounts):
        own = Variance(likelihood.shape, unit=abs(average) or 1.0)
    else:
        own = Variance(1.0, -1.0, likelihood.shift, likelihood.scale)
    least = LEAST_VARIANCE * float(own.root(np.array([average]))[0]) ** 2
    return replace(own, least=max(least, is_coarse / 12 / own.unit**2, 1e-12))


def _pieces_of_mean(means: Array, weights: Array) -> list[Piece]:
    """The prediction is treated as a column of its own."""
    means = np.where(weights > 0, means, means[weights.argmax()])
    means_design = Design((means - means.min())[:, None] / (np.ptp(means) or 1.0), weights)
    reading = Reading(np.array([0.5]), np.array([0.5]), np.array([WHOLE]), np.zeros(1, bool), np.array([0.5]))
    pieces = pieces_of(means_design, Columns(1), reading, np.zeros(1, int), KNOTS)[0]
    if not pieces:
        return []
    grid = replace(pieces[0].grid, column=-1, knots=means.min() + np.ptp(means) * pieces[0].grid.knots)
    return [replace(piece, grid=grid) for piece in pieces if piece.kind == "curve"]


def _is_broad(piece: Piece) -> bool:
    return piece.kind != "detail" and (piece.kind != "line" or piece.size == 1)


def _columns_that_matter(fit: Fit) -> Array:
    """The input columns in which the sizes of the residuals have a trend or a bend. One pass."""
    task, weights = fit.task, fit.task.likelihood.weights
    residuals = task.likelihood.residuals(fit.smooth.eta)
    residuals = residuals - weighted_mean(residuals, weights)
    residuals /= np.sqrt(weighted_mean(residuals**2, weights)) + 1e-12
    penalty = chance_gain(2 * task.n_varying) + MARGIN
    trends, bends = (own[:, 0] ** 2 / task.likelihood.n for own in task.design.transpose_dot(residuals, residuals))
    # The square of a normal column has variance 2, and that of a uniform one 0.8.
    statistics = np.maximum(trends, bends)
    if not len(pool := largest(statistics * (statistics > penalty / 2), 2 * constants.CANDIDATES)):
        return pool
    values = task.design.columns(pool).clip(-constants.MOMENT_CLIP, constants.MOMENT_CLIP)
    values = np.hstack([values, values**2])
    values -= weighted_mean(values, weights)
    weighted, none = weights[:, None] * values, np.zeros(2 * len(pool), bool)
    sweep = Sweep(weighted.T @ values, residuals[:, 0] @ weighted, none)
    select(sweep, SubsetPenalty(np.arange(len(none)), penalty, penalty, none, 0, MOST_COLUMNS))
    return np.unique(task.columns.owners[np.tile(pool, 2)[sweep.active]])


def _terms(fit: Fit, n_of_mean: int) -> tuple[Term | None, dict[int, Term]]:
    """For the log of the scale, which is twice that of the root."""
    terms = fit.smooth.terms.fitted(2 * fit.smooth.term_coefficients, fit.task.columns)
    return terms.pop(-1) if n_of_mean else None, terms


def _strata(mean: Array, weights: Array, n: float) -> tuple[Array, Array, float]:
    """Skewness changes with the mean. Returns some means, each row's share in each, and the rows behind one."""
    count = int(np.clip(n // ROWS_PER_STRATUM, 1, MOST_STRATA))
    centres = np.unique(weighted_quantiles(mean, weights, [(own + 0.5) / count for own in range(count)]))
    return centres, np.array([np.interp(mean, centres, own) for own in np.eye(len(centres))]), n / len(centres)


def _tails(
    residuals: Array, scales: Array, at_bounds: Array, weights: Array, shares: Array, n: float
) -> tuple[Array, Array]:
    """The logits of some tail probabilities, and the quantiles of the scaled residuals there, as in `Spread`.

    A y at a bound would have gone further if it could, so it is censored, as by Kaplan and Meier. As in conformal
    prediction, a new row is one more among n.
    """
    logits, copies = np.linspace(special.logit(1 / (max(n, 3) + 1)), 0, TAIL_POINTS), residuals.shape[1]
    scaled = (residuals / scales[:, None]).ravel()
    order, wanted = np.argsort(scaled), (special.expit(logits) * (n + 1) - 0.5) / n
    quantiles = np.empty((2, len(shares), TAIL_POINTS))
    for side, inward in enumerate((order, order[::-1])):
        for stratum, share in enumerate(shares):
            places = inward[share[inward // copies] > 0]
            own, is_seen = (weights * share)[places // copies], ~at_bounds[places // copies, side]
            kept = 1 - is_seen * own / np.cumsum(own)
            beyond = np.cumprod(kept[::-1])[::-1]  # the probability of a value further out than each
            middles = (beyond + np.r_[beyond[1:], 1]) / 2
            quantiles[side, stratum] = np.interp(wanted, middles, scaled[places])
    return logits, quantiles
