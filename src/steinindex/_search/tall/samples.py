"""Very many rows: search a sample, finish on all the rows, and search a larger sample if they show more."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._design.outliers import Outliers, spread_of
from steinindex._likelihoods import Capped, Cox, HeavyTailed, Likelihood, Response
from steinindex._search import constants
from steinindex._search.heldout import Folds, single_rows
from steinindex._search.noise import by_majority
from steinindex._search.refinement.task import Task
from steinindex._search.sampling import evenly, fingerprints
from steinindex._search.search import Result, search
from steinindex._search.stacking.member import Member, in_step_with_y
from steinindex._search.stacking.stack import Stack
from steinindex._search.structures.structured import Plan
from steinindex._search.tall.carry_over import on_all_rows
from steinindex._solvers.vectors import chance_gain, largest


def search_by_samples(
    task: Task, response: Response | None, outliers: Outliers, plan: Plan, folds: Folds, announce: Callable[[str], None]
) -> Result:
    """As `search`, which it is if a sample would save little."""
    size = max(constants.SEARCHED_ROWS, constants.SEARCHED_ROWS_PER_COLUMN * task.n_varying)
    rows, share = _AllRows(task, response, folds), size / _rows_to_sample(task.likelihood)
    while share <= 0.5 and task.design.fits_in_memory(share) and len(task.design.sample_shape) == 1:
        sample = rows.sample(share)
        if folds.clusters is not None and not np.ptp(folds.clusters[sample]):  # one group cannot be held out
            break
        part, own = task.sampled(sample), response and response.on_rows(sample)
        part = replace(part, likelihood=own.pilot()) if own else part
        found = search(part, own, outliers, plan, folds.sampled(sample), announce)
        announce("finishing on all rows")
        result, whole = rows.finished(found, sample, not plan.size)
        # A stack has terms and interactions for every column already. And what a search was large enough to see,
        # it has turned down or was not allowed to fit.
        if len(result.stack.members) > 1 or (needed := _share_to_see_more(whole, result.model.eta)) <= share:
            return result
        share = max(2 * share, needed)
    return search(task, response, outliers, plan, folds, announce)


@dataclass(frozen=True, eq=False)
class _AllRows:
    task: Task
    response: Response | None
    folds: Folds

    def sample(self, share: float) -> Array:
        count = int(share * len(self._ordered))
        return np.union1d(evenly(self._ordered, count), evenly(self._far[0], int(constants.FAR_SHARE * count)))

    def finished(self, found: Result, sample: Array, may_select: bool) -> tuple[Result, Task]:
        """From the result for a sample, that for all the rows; and their task."""
        aside = np.zeros(self.task.design.n_rows, bool)
        aside[sample], (far, distances) = found.set_aside, self._far
        is_judged = np.isin(far, sample)
        aside[far] |= ~is_judged & by_majority(distances, aside[far], 1.0 * is_judged)
        kept = self.response and self.response.reweighted(self.response.weights * ~aside)
        stack, ordered = found.stack, self._ordered[~aside[self._ordered]]
        design, members = self.task.design.standardised_as(stack.task.design), {}
        whole, held = self._task_like(stack.task, design, sample, kept), sample
        if len(stack.members) > 1 and not self.folds.dependent:  # finished members differ by less than a sample shows
            held = evenly(ordered, constants.KERNEL_ROWS)
            task = whole.sampled(held)
            stack = Stack(stack.members, task, single_rows(task.likelihood.weights), kept and kept.on_rows(held))
        for name, member in stack.members.items():
            if name != "index" and not found.stack.shares[name]:
                continue
            # A member that is far from the truth converges slowly, and the others make up for what steps would gain.
            steps = constants.FINISHING_STEPS if name == "index" else 1
            task = self._task_like(member.fit.task, design, sample, kept)
            model, left_out = on_all_rows(member.fit, task, ordered, may_select, steps)
            held_out = member.held_out if self.folds.dependent else left_out[held[stack.folds.rows]]
            members[name] = Member(member.fit, in_step_with_y(model, kept), held_out)
        result = Result(replace(stack, members=members), found.selected, aside, held)
        if result.model.structure == "sparse":
            result = replace(result, selected=np.flatnonzero(result.model.support))
        return result, whole

    def _task_like(self, part: Task, design: Design, sample: Array, response: Response | None) -> Task:
        """With the likelihood that the search of a sample settled on."""
        likelihood = _for_all_rows(part.likelihood, response) if response else self.task.likelihood
        whole = replace(self.task, design=design, likelihood=likelihood)
        # A row's worth falls with the number of others in its cluster, and the sample had only a share of those.
        excess = max(likelihood.weights[sample].sum() / part.likelihood.n - 1, 0) if self.folds.dependent else 0
        return whole.reweighted(likelihood.weights / (1 + excess * len(self._ordered) / len(sample)))

    @cached_property
    def _ordered(self) -> Array:
        """The rows that have weight, by y and then by their own values, so that every m-th is a stratified sample."""
        y = self.task.likelihood.y if self.response is None else self.response.gaussian.y
        rows = np.flatnonzero(self.task.likelihood.weights)
        return rows[np.argsort((y + 1e-4 * fingerprints(self.task.design))[rows])]

    @cached_property
    def _far(self) -> tuple[Array, Array]:
        """The rows whose y stands apart, and how far. Each could spoil the finish, so the search judges some."""
        if self.response is None:
            return self._ordered[:0], np.zeros(0)
        centre, _, void, _ = spread_of((y := self.response.y[self._ordered])[None])
        apart = np.abs(y - centre) > void
        return self._ordered[apart], (y - centre)[apart]


def _rows_to_sample(likelihood: Likelihood) -> float:
    """Counts make few rows worth many, and yet each of those is needed. Nor can small strata be thinned."""
    rows = min(likelihood.n_informative, likelihood.n**2 / float(likelihood.weights @ likelihood.weights))
    is_matched = isinstance(likelihood, Cox) and likelihood.strata.max() * constants.TALL_ROWS > constants.SEARCHED_ROWS
    return 1.0 if is_matched else rows


def _for_all_rows(own: Likelihood, response: Response) -> Likelihood:
    found = response.as_fitted(own.name, getattr(own, "shape", 0.0), own.inverse_link, own.shift, own.scale)
    if isinstance(own, Capped):
        return Capped.of(found)
    if isinstance(own, HeavyTailed):
        return replace(own, y=found.y, weights=found.weights)
    return replace(found, excess=own.excess)


def _share_to_see_more(whole: Task, eta: Array) -> float:
    """Of the rows, at which a search should see what this η lacks; or 0 if it lacks nothing that matters."""
    likelihood, (gain, count) = whole.likelihood, _largest_moment(whole, eta)
    explained = likelihood.cost(likelihood.null_deviance) - likelihood.cost_at(eta)
    if gain < max(chance_gain(count) + constants.LEAST_PROMISE, constants.LEAST_MISSED * explained):
        return 0.0
    # Two columns are then clear.
    return 2 * (2 * whole.column_penalty + constants.CLEAR_GAIN) / gain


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
