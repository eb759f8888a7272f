"""The whole fit: settle how X is read, the likelihood and the weights, and then fit the index model and the stack."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design.outliers import Outliers, for_new_rows
from steinindex._design.reading import Reading
from steinindex._likelihoods import Capped, Likelihood, Response
from steinindex._search import constants
from steinindex._search.heldout import Folds, single_rows
from steinindex._search.members.additive import TermPool
from steinindex._search.members.fits import Fits
from steinindex._search.members.model import Description
from steinindex._search.members.plain import Plain
from steinindex._search.noise import is_drowned_by_tail, outlying_rows, under, with_best_likelihood
from steinindex._search.readings import with_best_readings
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.stacking.index_model import index_model, is_beyond_doubt, short_list_of
from steinindex._search.stacking.member import Members
from steinindex._search.stacking.stack import Stack, members_beside
from steinindex._search.structures.dense import even_fit
from steinindex._search.structures.growth import SPARSE
from steinindex._search.structures.low_rank import LowRank
from steinindex._search.structures.sparse import Sparse
from steinindex._search.structures.structured import Plan, carried_over, first_index, grown


@dataclass(frozen=True, eq=False)
class Result:
    stack: Stack
    selected: Array  # input columns
    set_aside: Array  # mask of the rows whose y is a code or a slip
    sample: Array  # the rows that the stack's task has

    @property
    def model(self) -> Description:
        """The index model."""
        assert isinstance(model := self.stack.index.model, Description)
        return model

    @property
    def likelihood(self) -> Likelihood:
        """The index model's."""
        return self.stack.index.fit.task.likelihood

    @property
    def reading(self) -> Reading:
        """Of new rows."""
        task = self.stack.task
        assert task.design.reading is not None
        return for_new_rows(task.design.reading, task.link)

    @property
    def rank(self) -> int | None:
        fit = self.stack.index.fit
        structure = fit.fit.structure if isinstance(fit, Plain) and fit.fit.k else None
        return max(structure.ranks) if isinstance(structure, LowRank) else None

    @property
    def eta_as_for_new_rows(self) -> Array:
        """Of the fitted rows, where the stack mixes η. A shrunk fit orders its own rows too well."""
        stack = self.stack
        eta = np.sum([share * stack.members[name].model.eta for name, share in stack.shares.items()], axis=0)
        if len(stack.members) > 1 or self.model.structure == "dense":
            eta[self.held_rows, 0] = stack.held_out_means["stack"]
        return eta

    @property
    def held_rows(self) -> Array:
        """Those of the held-out predictions. A row may come more than once."""
        return self.sample[self.stack.folds.rows]

    @property
    def held_weights(self) -> Array:
        return self.stack.folds.weights(self.stack.task.likelihood.weights)


def search(
    task: Task, response: Response | None, outliers: Outliers, plan: Plan, folds: Folds, announce: Callable[[str], None]
) -> Result:
    """Without a `response` the task's likelihood is settled, as for classes. `announce` is told of each stage."""
    announce("searching for directions")
    share = _first_worth(task, plan, folds) if folds.dependent else 1.0
    fits, aside = _settled(task, response, outliers, plan, share)
    # The signal itself makes the rows of a cluster alike. What it leaves of y may be far less so.
    if share < 1 and (again := _worth_of_a_row(fits.structured, folds, task)) > 2 * share:
        fits, aside = _settled(task, response, outliers, plan, again)
    # The one gate: where the other members cost much, a short list that is beyond doubt predicts alone.
    is_large = task.columns.count > constants.MANY_COLUMNS or task.likelihood.n > constants.SEARCHED_ROWS / 2
    is_settled = is_large and is_beyond_doubt(fits)
    has_rows_to_spare = fits.task.likelihood.n >= constants.ROWS_FOR_ONE_STEP * task.columns.count
    repeats_search = not (is_settled or (fits.is_narrow and has_rows_to_spare))
    folds = folds if repeats_search or folds.dependent else single_rows(fits.task.likelihood.weights)
    members = Members(fits, folds, repeats_search)
    announce("comparing on held-out rows")
    index = index_model(members, is_settled)
    is_stacked = plan.is_stacked and task.n_varying and not is_settled
    found = members_beside(index, members, announce) if is_stacked else {"index": index}
    selected = np.unique(task.terms.owners) if index.fit is fits.constant else short_list_of(fits)
    return Result(Stack(found, fits.task, folds, fits.response), selected, aside, np.arange(task.design.n_rows))


def _first_worth(task: Task, plan: Plan, folds: Folds) -> float:
    """A signal within the clusters hides how alike their noise is, so what a line leaves of y is judged as well."""
    share = _worth_of_a_row(SPARSE.null_fit(task), folds, task)
    straight = replace(task.reweighted(share * task.likelihood.weights), link="linear")
    return min(share, _worth_of_a_row(first_index(straight, replace(plan, most_indices=1)), folds, task))


def _worth_of_a_row(fit: Fit, folds: Folds, task: Task) -> float:
    """Dependent rows hold less evidence than their number suggests."""
    return min(
        max(1 / folds.design_effect(fit.task, fit.smooth.eta), constants.LEAST_ROWS_OF_EVIDENCE / task.likelihood.n),
        1.0,
    )


def _settled(task: Task, response: Response | None, outliers: Outliers, plan: Plan, share: float) -> tuple[Fits, Array]:
    """With each row worth `share` of its weight. Also returns the rows that were set aside."""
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
        if response and is_drowned_by_tail(structured, response):
            capped = Capped.of(response.gaussian)
            structured = grown(first, plan, partial(carried_over, likelihood=capped))
    task = replace(structured.task, link=task.link)
    assert task.design.reading is not None
    fits = Fits(task, plan, pilot, TermPool(task, for_new_rows(task.design.reading, task.link), {}), response)
    fits.structured, fits.even = structured, even and carried_over(even, task.likelihood)
    return fits, aside
