"""The search for a sparse or low-rank model, from the first start to the last tidying."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from steinindex._search import constants, noise
from steinindex._search.constants import Effort
from steinindex._search.growth import LOW_RANK, SPARSE, Family, with_one_more_index
from steinindex._search.refine import refine
from steinindex._search.rotation import with_sparse_components
from steinindex._search.task import Fit, Task


@dataclass(frozen=True)
class Plan:
    """What the user has settled."""

    families: tuple[Family, ...]
    fewest_indices: int
    most_indices: int
    size: int | None  # the number of columns, or the rank
    loss: str
    efforts: Sequence[Effort] = constants.EFFORTS

    def narrowed_to(self, fit: Fit) -> "Plan":
        """For repeating the search that found this fit, on part of the rows."""
        family = LOW_RANK if fit.structure.name == "low_rank" else SPARSE
        return replace(self, families=(family,), most_indices=max(fit.k, 1), efforts=self.efforts[:2])


def structured_fit(task: Task, plan: Plan) -> Fit:
    gentle = noise.with_tamed_response(task)
    firsts = {
        family: with_one_more_index(family, family.null_fit(gentle), plan.fewest_indices > 0, plan.efforts)
        for family in plan.families
    }
    family = min(firsts, key=lambda family: firsts[family].criterion)
    fit = noise.adapted_to_noise(family, task, firsts[family], plan.loss)
    while 0 < fit.k < plan.most_indices:
        larger = with_one_more_index(family, fit, fit.k < plan.fewest_indices, plan.efforts)
        if larger is fit:
            break
        fit = noise.adapted_to_noise(family, task, larger, plan.loss)
    if plan.size:
        fit = family.refit(fit.task, fit, size=plan.size)
    return (
        with_sparse_components(fit)
        if family is SPARSE and fit.k > 1
        else with_simplest_link(fit, constants.FINAL_STEPS)
    )


def with_simplest_link(fit: Fit, steps: int) -> Fit:
    """The same fit with a straight link, unless the data speak for a curve."""
    if not 0 < fit.k <= fit.smooth.eta.shape[1] or fit.task.link == "linear":
        return fit
    task = replace(fit.task, link="linear")
    straight = refine(task, fit.structure, 0, fit.smooth.eta)
    if straight.smooth.cost > fit.smooth.cost + constants.CURVE_PRICE + np.sqrt(fit.structure.df):
        return fit
    return refine(task, straight.structure, steps, straight.smooth.eta)
