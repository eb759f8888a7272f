"""Carry each kind of candidate from a sample over to all the rows."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from steinindex._common.aliases import Array
from steinindex._search import constants
from steinindex._search.candidates.averaging import Average, Predictor, best_shares, is_worth_averaging
from steinindex._search.candidates.kernel_fit import KernelFit, centres_for
from steinindex._search.candidates.model import Model
from steinindex._search.candidates.plain import Plain
from steinindex._search.candidates.shrinkage import Shrunk
from steinindex._search.refinement.refine import refine
from steinindex._search.refinement.task import Task
from steinindex._search.sampling import evenly
from steinindex._search.structures.dense import Dense
from steinindex._search.tall.steps import Function, finished, is_short_list
from steinindex._smooths import KernelBasis, along


@dataclass(frozen=True, eq=False)
class Finished(Plain):
    """Its link keeps to the range of all the rows, which is wider than the sample's."""

    reach: tuple[Array, Array] = field(kw_only=True)  # the indices of those rows, and the link at them

    def model(self) -> Model:
        model = super().model()
        return replace(model, link=model.link.covering(*self.reach)) if self.fit.k else model


def on_all_rows(predictor: Predictor, whole: Task, ordered: Array, may_select: bool) -> tuple[Predictor, Array]:
    """With its η at those rows. `ordered` are the ones with weight, in an order that makes every m-th a fair sample."""
    if not isinstance(predictor, Average):
        return _finished(predictor, whole, may_select, constants.FINISHING_STEPS)
    # A member that is far from the truth converges slowly, and the others make up for what further steps would gain.
    members, etas = zip(*(_finished(own, whole, may_select, 1) for own in predictor.plain), strict=True)
    kernel, eta = _kernel_on_more_rows(predictor.kernel, predictor.task, whole, ordered)
    likelihood, dfs = whole.likelihood, [own.fit.df for own in (*members, kernel)]
    unseen = [likelihood.without_tuning(own, df, whole.draws) for own, df in zip([*etas, eta], dfs, strict=True)]
    average = Average(members, kernel, predictor.reading, best_shares(likelihood, unseen))
    # On the sample, the others may only have made up for columns that the first member now has.
    if members[0].fit.k and not is_worth_averaging(whole, unseen[0], average.combined(unseen)):
        return _finished(predictor.plain[0], whole, may_select, constants.FINISHING_STEPS)
    return average, average.combined([*etas, eta])


def _finished(predictor: Predictor, whole: Task, may_select: bool, steps: int) -> tuple[Finished, Array]:
    plain = _as_plain(predictor) if isinstance(predictor, Shrunk) else predictor
    assert isinstance(plain, Plain)
    function, seen = Function.of(plain.fit, whole.design), whole.likelihood.weights > 0
    fit, at = finished(plain.fit, function, whole, may_select and is_short_list(plain.fit), steps)
    return Finished(fit, plain.kind, plain.fixed, reach=(at.indices[seen], at.link[seen])), at.eta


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
    rows = evenly(ordered, constants.KERNEL_ROWS)
    part = whole.sampled(rows) if len(rows) < len(ordered) else whole
    warp = partial(along, knots=kernel.kernel.knots, tables=kernel.kernel.warps)
    function = replace(
        Function.of(kernel.fit, part.design), pool=pool, directions=kernel.axes.directions[pool], warp=warp
    )
    fit, at = finished(kernel.fit, function, part, False, constants.FINISHING_STEPS)
    if part is not whole:
        at = replace(function, design=whole.design, coefficients=fit.smooth.coefficients).at_all_rows()
    return kernel.with_fit(fit), at.eta
