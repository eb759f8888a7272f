"""Very many rows: search a sample, finish on all the rows, and search a larger sample if they show more."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from steinindex._design.outliers import spread_of
from steinindex._likelihoods import HeavyTailed, Likelihood, Response
from steinindex._links import KernelBasis, along
from steinindex._search import constants
from steinindex._search.all_rows import Function, Values, finished, is_short_list
from steinindex._search.averaging import Average, Predictor, best_shares
from steinindex._search.dense import Dense
from steinindex._search.heldout import lead
from steinindex._search.kernel_fit import KernelFit, centres_for
from steinindex._search.model import Model
from steinindex._search.plain import Plain
from steinindex._search.refine import refine
from steinindex._search.sampling import fingerprints
from steinindex._search.shrinkage import Shrunk
from steinindex._search.sparse import largest
from steinindex._search.task import Task, chance_gain
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class Finished(Plain):
    """Its link keeps to the range of all the rows, which is wider than the sample's."""

    at: Values | None = None

    def model(self) -> Model:
        model = super().model()
        if self.at is None or not self.fit.k:
            return model
        return replace(model, link=model.link.covering(self.at.indices, self.at.link))


def first_share(task: Task) -> float:
    """Of the rows, for a first search. It is 1 if a sample would save little."""
    rows = max(constants.SEARCHED_ROWS, constants.SEARCHED_ROWS_PER_COLUMN * task.n_varying)
    return _affordable(rows / task.likelihood.n_informative, task) if len(task.design.sample_shape) == 1 else 1.0


def next_share(share: float, whole: Task, eta: Array) -> float | None:
    """The share of the rows at which a search should see what this η lacks. None if it lacks nothing that matters."""
    likelihood, (gain, count) = whole.likelihood, _largest_moment(whole, eta)
    explained = likelihood.cost(likelihood.null_deviance) - likelihood.cost_at(eta)
    if gain < max(chance_gain(count) + constants.LEAST_PROMISE, constants.LEAST_MISSED * explained):
        return None
    needed = (4 * whole.column_price + 2 * constants.CLEAR_GAIN) / gain
    # What the last search was large enough to see, it has turned down or was not allowed to fit.
    return _affordable(max(2 * share, needed), whole) if needed > share else None


def _affordable(share: float, task: Task) -> float:
    has_room = share * task.design.n_rows * task.design.n_columns <= constants.MOST_ENTRIES
    return share if share <= 0.5 and has_room else 1.0


def _largest_moment(task: Task, eta: Array) -> tuple[float, int]:
    """The largest χ² of the residuals with a column, a square or a product of two columns; and how many there are."""
    design, residuals = task.design.unweighted(), task.likelihood.weighted_residuals(eta)
    pool = np.flatnonzero(design.statistics.varies)
    if len(pool) > (most := int(np.sqrt(constants.PROBE_ENTRIES / residuals.shape[1]))):
        linear, squares = design.transpose_dot(residuals, residuals)
        pool = largest((linear**2 + squares**2 / 2).sum(axis=1), most)

    def moments(block: Array, residuals: Array, repeats: Array) -> list[Array]:
        values = np.ones((len(pool) + 1, len(block)))
        values[1:] = design.standardise(block, pool).clip(-constants.MOMENT_CLIP, constants.MOMENT_CLIP).T
        squares, factors = values * values, residuals.T[:, None]
        return [factors * values @ values.T, factors**2 / repeats * squares @ squares.T]

    sums, variances = design.sum_rows(moments, residuals, task.draws, columns=pool)
    return float((sums**2 / (variances + 1e-300)).max()), residuals.shape[1] * (len(pool) + 1) * (len(pool) + 2) // 2


def ordered_rows(task: Task, response: Response | None) -> Array:
    """The rows that have weight, by y and then by their own values, so that every m-th is a stratified sample."""
    y = task.likelihood.y if response is None else response.gaussian.y
    rows = np.flatnonzero(task.likelihood.weights)
    return rows[np.argsort((y + 1e-4 * fingerprints(task.design))[rows])]


def sample_of(ordered: Array, share: float) -> Array:
    """With both ends, so that the sample has the range of y."""
    return np.unique(ordered[np.linspace(0, len(ordered) - 1, int(share * len(ordered))).round().astype(int)])


def far_rows(response: Response | None, ordered: Array) -> Array:
    """Those whose y stands apart from all others. Each could spoil the finish, so a search must judge some of them."""
    if response is None:
        return ordered[:0]
    centre, _, void, _ = spread_of(response.y[ordered][None])
    return ordered[np.abs(response.y[ordered] - centre) > void]


def for_all_rows(own: Likelihood, response: Response) -> Likelihood:
    """The likelihood that a sample chose."""
    found = response.as_fitted(own.name, getattr(own, "shape", 0.0), own.inverse_link, own.shift, own.scale)
    if isinstance(own, HeavyTailed):
        return replace(own, y=found.y, weights=found.weights)
    return replace(found, excess=own.excess)


def on_all_rows(predictor: Predictor, whole: Task, ordered: Array, may_select: bool) -> tuple[Predictor, Array]:
    """With its η at those rows."""
    if isinstance(predictor, Average):
        members, etas = zip(*(on_all_rows(own, whole, ordered, may_select) for own in predictor.plain), strict=True)
        kernel, eta = _kernel_on_more_rows(predictor.kernel, predictor.task, whole, ordered)
        likelihood, dfs = whole.likelihood, [own.fit.df for own in (*members, kernel)]
        unseen = [likelihood.without_tuning(*own, whole.draws) for own in zip([*etas, eta], dfs, strict=True)]
        average = Average(members, kernel, predictor.reading, best_shares(likelihood, unseen))
        # On the sample, the others may only have made up for columns that the first member now has.
        gains = likelihood.losses(unseen[0]) - likelihood.losses(average.combined(unseen))
        is_better = likelihood.weights @ gains > constants.LEAST_GAIN * members[0].fit.dispersion
        if not (is_better and lead(gains, whole) > constants.SIGNAL_MARGIN) and members[0].fit.k:
            return members[0], etas[0]
        return average, average.combined([*etas, eta])
    plain = _as_plain(predictor) if isinstance(predictor, Shrunk) else predictor
    assert isinstance(plain, Plain)
    fit, at = finished(plain.fit, Function.of(plain.fit, whole.design), whole, may_select and is_short_list(plain.fit))
    seen = whole.likelihood.weights > 0
    return Finished(fit, plain.kind, plain.fixed, at if seen.all() else Values(*(own[seen] for own in at))), at.eta


def _as_plain(shrunk: Shrunk) -> Plain:
    """With so many rows to a column, the shape of the prior no longer matters."""
    task, coefficients = shrunk.task, shrunk.coefficients
    columns = np.flatnonzero(task.design.statistics.varies)
    precisions = np.tile(~np.isin(columns, task.forced), shrunk.fit.k) * shrunk.df / np.sum(coefficients**2)
    parts = task.design.columns(columns), coefficients[columns], np.ones_like(coefficients[columns], bool)
    return Plain(refine(task, Dense(columns, *parts, precisions, shrunk.df), 0), fixed=len(task.terms.pieces))


def _kernel_on_more_rows(kernel: KernelFit, sample: Task, whole: Task, ordered: Array) -> tuple[KernelFit, Array]:
    """On as many as its centres can use, and its η at all the rows."""
    kernel = kernel.with_centres(sample, centres_for(whole))
    smooth, pool = kernel.fit.smooth, np.flatnonzero(kernel.axes.directions.any(axis=1))
    assert isinstance(smooth.basis, KernelBasis)
    rows = sample_of(ordered, min(constants.KERNEL_ROWS / len(ordered), 1.0))
    part = whole.sampled(rows) if len(rows) < len(ordered) else whole
    warp = partial(along, knots=kernel.kernel.knots, tables=kernel.kernel.warps)
    function = replace(Function.of(kernel.fit, part.design), pool=pool, directions=kernel.axes.directions[pool], warp=warp)
    fit, at = finished(kernel.fit, function, part, False)
    if part is not whole:
        at = replace(function, design=whole.design, coefficients=fit.smooth.coefficients).at_all_rows()
    return kernel.with_fit(fit), at.eta
