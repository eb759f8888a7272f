"""Carry each kind of member from a sample over to all the rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from steinindex._common.aliases import Array
from steinindex._search import constants
from steinindex._search.members.kernel_fit import KernelFit, centres_for
from steinindex._search.members.model import Fitted, Model
from steinindex._search.members.plain import Plain
from steinindex._search.members.ridge import Ridge
from steinindex._search.members.shrinkage import Shrunk
from steinindex._search.refinement.refine import refine
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.sampling import evenly
from steinindex._search.structures.dense import Dense
from steinindex._search.tall.steps import Function, finished, is_short_list
from steinindex._smooths import along


def on_all_rows(fitted: Fitted, whole: Task, ordered: Array, may_select: bool, steps: int) -> tuple[Model, Array]:
    """The model that up to so many steps give, and each row's η when left out.

    `ordered` are the rows with weight, in an order that makes every m-th a fair sample.
    """
    if isinstance(fitted, Ridge):
        ridge = Ridge.on_task(whole)
        return ridge.model(), ridge.left_out
    if isinstance(fitted, KernelFit):
        model, df = _kernel_on_more_rows(fitted, whole, ordered)
    else:
        assert isinstance(fitted, Plain | Shrunk)
        model, df = _finished(
            _as_ridged(fitted) if isinstance(fitted, Shrunk) else fitted.fit, whole, may_select, steps
        )
    link = model.link.reaching(model.eta[whole.likelihood.weights > 0])
    return replace(model, link=link), whole.likelihood.without_tuning(model.eta, df, whole.draws)


def _finished(fit: Fit, whole: Task, may_select: bool, steps: int) -> tuple[Model, float]:
    """Its link keeps to the range of all the rows, which is wider than the sample's."""
    fit, at = finished(fit, Function.of(fit, whole.design), whole, may_select and is_short_list(fit), steps)
    model, seen = Plain(fit).model(), whole.likelihood.weights > 0
    link = model.link.covering(at.indices[seen], at.link[seen]) if fit.k else model.link
    return replace(model, link=link, eta=at.eta), fit.df


def _as_ridged(shrunk: Shrunk) -> Fit:
    """With so many rows to a column, the shape of the prior no longer matters."""
    task, coefficients = shrunk.task, shrunk.coefficients
    columns = np.flatnonzero(task.design.statistics.varies)
    precisions = np.tile(~np.isin(columns, task.forced), shrunk.fit.k) * shrunk.df / np.sum(coefficients**2)
    parts = task.design.columns(columns), coefficients[columns], np.ones_like(coefficients[columns], bool)
    return refine(task, Dense(columns, *parts, precisions, shrunk.df), 0)


def _kernel_on_more_rows(kernel: KernelFit, whole: Task, ordered: Array) -> tuple[Model, float]:
    """On as many as its centres can use."""
    kernel = kernel.with_centres(centres_for(whole))
    pool, rows = np.flatnonzero(kernel.axes.directions.any(axis=1)), evenly(ordered, constants.KERNEL_ROWS)
    part = whole.sampled(rows) if len(rows) < len(ordered) else whole
    warp = partial(along, knots=kernel.kernel.knots, tables=kernel.kernel.warps)
    function = replace(
        Function.of(kernel.fit, part.design), pool=pool, directions=kernel.axes.directions[pool], warp=warp
    )
    fit, at = finished(kernel.fit, function, part, False, constants.FINISHING_STEPS)
    if part is not whole:
        at = replace(function, design=whole.design, coefficients=fit.smooth.coefficients).at_all_rows()
    return replace(kernel.with_fit(fit).model(), eta=at.eta), fit.df
