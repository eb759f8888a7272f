"""The whole fit: settle how X is read, the likelihood and the weights, and then let the candidates compete."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design.outliers import Outliers
from steinindex._design.reading import Reading
from steinindex._likelihoods import Likelihood, Response
from steinindex._predictor.link import Link
from steinindex._search import constants
from steinindex._search.candidates.additive import TermPool
from steinindex._search.candidates.averaging import Predictor
from steinindex._search.candidates.fits import Fits
from steinindex._search.candidates.model import Model
from steinindex._search.choice.contest import Choice
from steinindex._search.heldout import Folds
from steinindex._search.noise import outlying_rows, under, with_best_likelihood
from steinindex._search.readings import with_best_readings
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.structures.dense import even_fit
from steinindex._search.structures.growth import SPARSE
from steinindex._search.structures.low_rank import LowRank
from steinindex._search.structures.sparse import Sparse
from steinindex._search.structures.structured import Plan, carried_over, first_index, grown


@dataclass(frozen=True, eq=False)
class Result:
    model: Model
    reading: Reading  # of new rows
    likelihood: Likelihood
    selected: Array  # input columns
    rank: int | None
    set_aside: Array  # mask of the rows whose y is an outlier
    held_out: Callable[[], tuple[Array, Array, Array]]  # rows, their weights, and η for the link's `mean`
    predictor: Predictor  # that `model` was made from
    in_folds: Callable[[], list[Predictor]]


def search(
    task: Task, response: Response | None, outliers: Outliers, plan: Plan, folds: Folds, announce: Callable[[str], None]
) -> Result:
    """Without a `response` the task's likelihood is settled, as for classes. `announce` is told of each stage."""
    announce("searching for directions")
    share = _worth_of_a_row(SPARSE.null_fit(task), folds, task) if folds.dependent else 1.0
    fits, kept, aside = _settled(task, response, outliers, plan, share)
    # The signal itself makes the rows of a cluster alike. What it leaves of y may be far less so.
    if share < 1 and (again := _worth_of_a_row(fits.structured, folds, task)) > 2 * share:
        fits, kept, aside = _settled(task, response, outliers, plan, again)
    choice = Choice(fits, folds, announce)
    best = choice.best()
    model, structure = best.fit.model(), fits.structured.structure
    link = finished_link(model, kept, task.link)
    rank = max(structure.ranks) if isinstance(structure, LowRank) and model.structure == "low_rank" else None
    reading = fits.task.design.reading
    assert reading is not None
    # A straight line that has held out to a column's outliers can be trusted beyond them.
    is_straight = link.inverse_link == "identity" and not (link.basis.block_sizes or link.has_terms)
    are_followed = is_straight & np.isfinite(outliers.spread.fence) & np.isinf(reading.clip)
    reading = outliers.for_new_rows(reading, ~are_followed & (task.link != "linear"))
    unseen = partial(choice.held_out, best), best.fit, best.in_folds
    return Result(replace(model, link=link), reading, fits.task.likelihood, best.selected, rank, aside, *unseen)


def finished_link(model: Model, response: Response | None, kind: str) -> Link:
    link = replace(model.link, support=response.support if response else model.link.support)
    link = replace(link, ceiling=np.inf) if kind == "linear" else link
    return _balanced(link, model, response) if response and response.loss == "auto" else link


def _balanced(link: Link, model: Model, response: Response) -> Link:
    """Scaled so that the fitted amounts add up to the observed ones, which a variance function does not ensure."""
    if link.inverse_link not in ("exp", "softplus"):
        return link
    weights, exposure = response.weights, 1.0 if response.exposure is None else response.exposure
    return replace(link, scale=link.scale * float(weights @ response.y / (weights @ (exposure * link.mean(model.eta)))))


def _worth_of_a_row(fit: Fit, folds: Folds, task: Task) -> float:
    """Dependent rows hold less evidence than their number suggests."""
    return min(
        max(1 / folds.design_effect(fit.task, fit.smooth.eta), constants.LEAST_ROWS_OF_EVIDENCE / task.likelihood.n),
        1.0,
    )


def _settled(
    task: Task, response: Response | None, outliers: Outliers, plan: Plan, share: float
) -> tuple[Fits, Response | None, Array]:
    """With each row worth `share` of its weight. Also returns the response and the rows that it has set aside."""
    if share < 1:
        response = response and response.reweighted(share * response.weights)
        task = task.reweighted(share * task.likelihood.weights)
    first, aside = first_index(task, plan), np.zeros(task.design.n_rows, bool)
    if isinstance(first.structure, Sparse) and np.isfinite(outliers.spread.fence).any():
        # Outliers of x may explain those of y, so the pilot's clipped y will not do.
        plain = under(response.gaussian, first, 0) if response and task.likelihood.is_quadratic else first
        if (reread := with_best_readings(plain)) is not plain:
            first = SPARSE.refit(reread.task, reread)
    if response and (aside := outlying_rows(lambda: first, response)).any():
        response = response.reweighted(response.weights * ~aside)
        first = under(response.pilot(), first)
    pilot = response.pilot() if response and aside.any() else task.likelihood

    even = even_fit(first) if plan.shrinkage != "never" and plan.fewest_indices <= 1 else None
    if even is not None and even.smooth.deviance < first.smooth.deviance / 2:
        # A short list sees little of such a signal, and would take the rest for noise of the wrong kind.
        likelihood = (with_best_likelihood(even, response) if response else even).task.likelihood
        structured = grown(first, replace(plan, most_indices=1), partial(carried_over, likelihood=likelihood))
    else:
        structured = grown(first, plan, lambda fit: with_best_likelihood(fit, response) if response else fit)
    task = replace(structured.task, link=task.link)
    assert task.design.reading is not None
    fits = Fits(
        task,
        plan,
        pilot,
        TermPool(task, outliers.for_new_rows(task.design.reading, task.link != "linear"), {}),
        response,
    )
    fits.structured, fits.even = structured, even and carried_over(even, task.likelihood)
    return fits, response, aside
