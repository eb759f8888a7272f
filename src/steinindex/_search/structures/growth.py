"""Add one index at a time, working harder only while the fit is poor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steinindex._common.linalg import quadratic_sum
from steinindex._search import constants
from steinindex._search.constants import Effort
from steinindex._search.refinement.refine import are_distinct, left_out, refine
from steinindex._search.refinement.task import Fit, Structure, Task
from steinindex._search.structures.low_rank import LowRank, develop_low_rank, low_rank_starts
from steinindex._search.structures.products import product_starts
from steinindex._search.structures.rotation import with_sparse_components
from steinindex._search.structures.sparse import Sparse, develop, neighbours
from steinindex._search.structures.sparse_starts import sparse_starts


@dataclass(frozen=True)
class Family:
    """A kind of structure, with the two searches that it needs."""

    empty: Callable[[Task], Structure]
    starts: Callable[[Fit, Effort, bool], Sequence[Structure]]  # each has one more index; the flag drops weak ones
    develop: Callable[..., Fit]  # (task, starts, leniencies, eta): the best fit, after the structure's size is chosen
    tidy: Callable[[Fit], Fit] = lambda fit: fit  # for a fit that has just gained an index
    neighbours: Callable[[Fit, int], Sequence[Structure]] = lambda fit, count: []  # restarts near a poor fit

    def null_fit(self, task: Task) -> Fit:
        return refine(task, self.empty(task), 0)

    def refit(self, task: Task, fit: Fit, **options: Any) -> Fit:
        """Carry a fit over to another loss or other weights."""
        return self.develop(task, [fit.structure], eta=fit.smooth.eta, **options) if fit.k else self.null_fit(task)


SPARSE = Family(
    lambda task: Sparse.of_indices(np.zeros((task.design.n_rows, 0))),
    sparse_starts,
    develop,
    with_sparse_components,
    neighbours,
)
LOW_RANK = Family(LowRank.empty, low_rank_starts, develop_low_rank)


def with_one_more_index(family: Family, fit: Fit, required: bool, efforts: Sequence[Effort]) -> Fit:
    """The best fit found with one more index; or `fit` itself, if that is allowed and the gain may be chance."""
    optional, best = fit.k > 0 and not required, None
    for effort in efforts[1 : 2 if optional else None] if fit.k else efforts:
        if starts := family.starts(fit, effort, optional):
            best = _better(best, family.develop(fit.task, starts, effort.leniencies, fit.smooth.eta if fit.k else None))
        if best is None:
            continue
        for _ in range(0 if optional else effort.restarts):
            if is_clear(best, fit) or not (starts := family.neighbours(best, constants.NEIGHBOURS)):
                break
            before, best = best, _better(best, family.develop(fit.task, starts, effort.leniencies))
            if best.lenient_criterion > before.lenient_criterion - 1:
                break
        # First moments may find a weak index and miss a strong even one, unless little is left to explain.
        # Several outputs will have further indices anyway.
        is_most = fit.criterion - best.criterion > fit.task.likelihood.n * np.log(2) or fit.smooth.eta.shape[1] > 2
        if is_clear(best, fit) and (effort.beam or is_most):
            break
        # The widest search is for a signal that first moments cannot see.
        if effort.beam and effort is not efforts[-1] and best.has_trend and _is_convincing(best, fit):
            break
    if best is None:
        return fit
    best = family.tidy(best)
    if required or _is_convincing(best, fit):
        return best
    # A link that has bent to a few noisy rows pays for it, and may sink an index that a straight one would carry.
    return (
        best if not fit.k and _is_convincing(refine(replace(fit.task, link="linear"), best.structure, 0), fit) else fit
    )


def with_product(fit: Fit, most_indices: int, is_thorough: bool) -> Fit:
    """A sparse fit with a product of three columns, if the evidence supports one; or else `fit` itself."""
    starts = [start for start in product_starts(fit, is_thorough) if start.free.shape[1] <= most_indices]
    larger = min((SPARSE.develop(fit.task, [start]) for start in starts), key=lambda own: own.criterion, default=fit)
    return larger if starts and _is_convincing(larger, fit) else fit


def _better(one: Fit | None, other: Fit) -> Fit:
    return other if one is None else min(one, other, key=lambda fit: (not are_distinct(fit), fit.lenient_criterion))


def is_clear(larger: Fit, smaller: Fit) -> bool:
    gain, penalty = gain_and_penalty(larger, smaller)
    return gain > 2 * penalty + constants.CLEAR_GAIN and _is_new(larger, smaller)


def _is_new(larger: Fit, smaller: Fit) -> bool:
    """An index that nearly repeats another only adds detail to the link, unless it explains much."""
    explained = (smaller.smooth.deviance - larger.smooth.deviance) / larger.task.likelihood.null_deviance
    return are_distinct(larger) or explained > constants.MORE_THAN_DETAIL


def _is_convincing(larger: Fit, smaller: Fit) -> bool:
    gain, penalty = gain_and_penalty(larger, smaller)
    if gain <= penalty or not _is_new(larger, smaller):
        return False
    # Without this, a further index can earn its penalty by isolating a few extreme rows.
    likelihood, spent = (
        larger.task.likelihood,
        larger.structure.penalty(larger.task) - smaller.structure.penalty(larger.task),
    )
    return (
        not smaller.k
        or likelihood.cost_at(left_out(smaller)) - likelihood.cost_at(left_out(larger)) > max(spent, 0) / 2
    )


def gain_and_penalty(larger: Fit, smaller: Fit) -> tuple[float, float]:
    """The gain is discounted if the noise is largest where the two fits differ."""
    likelihood = larger.task.likelihood
    before, after = likelihood.cost(smaller.smooth.deviance), likelihood.cost(larger.smooth.deviance)
    change = larger.smooth.eta - smaller.smooth.eta
    residuals, curvature = likelihood.residuals(larger.smooth.eta), larger.smooth.curvature
    observed = likelihood.weights @ (residuals * change).sum(axis=1) ** 2
    expected = likelihood.dispersion(larger.smooth.deviance) * quadratic_sum(change, curvature)
    penalty = (larger.criterion - after) - (smaller.criterion - before)
    return float((before - after) / max(observed / (expected + 1e-300), 1)), max(penalty, 2 * constants.INDEX_PENALTY)
