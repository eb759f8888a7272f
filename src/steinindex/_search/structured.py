"""The search for a sparse or low-rank model, from the first start to the last tidying."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from steinindex._search import constants, noise
from steinindex._search.constants import Effort
from steinindex._search.growth import LOW_RANK, SPARSE, Family, is_clear, with_one_more_index
from steinindex._search.refine import link_left_out, refine
from steinindex._search.task import Fit, Task
from steinindex._typing import Array


@dataclass(frozen=True)
class Plan:
    """What the user has settled."""

    families: tuple[Family, ...]
    fewest_indices: int
    most_indices: int
    size: int | None  # the number of columns, or the rank
    loss_policy: str
    shrinkage: str  # "auto", "always" or "never"
    efforts: Sequence[Effort] = constants.EFFORTS

    def narrowed_to(self, fit: Fit) -> "Plan":
        """For repeating the search that found this fit, on part of the rows."""
        family = LOW_RANK if fit.structure.name == "low_rank" else SPARSE
        return replace(self, families=(family,), most_indices=max(fit.k, 1), efforts=self.efforts[:2])


def structured_fit(task: Task, plan: Plan) -> Fit:
    if not task.n_varying:
        return SPARSE.null_fit(task)
    if task.n_varying <= constants.FEW_COLUMNS:
        plan = replace(plan, efforts=constants.FEW_COLUMNS_EFFORTS)
    if task.link == "linear" and plan.most_indices == 1:  # second moments show nothing that a line could use
        plan = replace(plan, efforts=plan.efforts[:1])
    gentle = noise.with_tamed_response(task)
    firsts: dict[Family, Fit] = {}
    for family in plan.families:
        null = family.null_fit(gentle)
        # If a clear fit of another kind were sparse too, the plainest starts would show it.
        efforts = plan.efforts[: 2 if any(is_clear(fit, null) for fit in firsts.values() if fit.k) else None]
        firsts[family] = with_one_more_index(family, null, plan.fewest_indices > 0, efforts)
    family = min(firsts, key=lambda family: firsts[family].criterion)
    fit = noise.adapted_to_noise(family, task, firsts[family], plan.loss_policy)
    while 0 < fit.k < plan.most_indices:
        larger = with_one_more_index(family, fit, fit.k < plan.fewest_indices, plan.efforts)
        if larger is fit:
            break
        fit = noise.adapted_to_noise(family, task, larger, plan.loss_policy)
    if plan.size:
        fit = family.refit(fit.task, fit, size=plan.size)
    return with_simplest_link(fit, constants.FINAL_STEPS)


def with_simplest_link(fit: Fit, steps: int, unseen: Callable[[Fit], Array] = link_left_out) -> Fit:
    """The same fit with a straight link, unless the data speak for a curve, and not through a few extreme rows alone.

    `unseen` gives η at each row from a link that was fitted without it.
    """
    if not 0 < fit.k <= fit.smooth.eta.shape[1] or fit.task.link == "linear":
        return fit
    loss = fit.task.loss
    straight = refine(replace(fit.task, link="linear"), fit.structure, 0, fit.smooth.eta)
    hopeless = constants.CLEAR_GAIN + fit.structure.df + constants.PLAIN_CURVE * loss.n
    if steps and straight.smooth.cost > fit.smooth.cost + hopeless:
        return fit
    straight = refine(straight.task, straight.structure, steps, straight.smooth.eta)
    by_evidence = straight.smooth.cost - fit.smooth.cost
    by_prediction = loss.cost_at(unseen(straight)) - loss.cost_at(unseen(fit))
    return fit if min(by_evidence, by_prediction) > constants.CURVE_PRICE * (1 + fit.task.scarcity) else straight
