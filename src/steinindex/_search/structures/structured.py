"""The search for a sparse or low-rank model, from the first start to the last tidying."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from steinindex._common.aliases import Array
from steinindex._likelihoods import Likelihood
from steinindex._search import constants
from steinindex._search.constants import Effort
from steinindex._search.heldout import lead
from steinindex._search.refinement.refine import coarse_error, link_left_out, refine
from steinindex._search.refinement.task import Fit, Structure, Task
from steinindex._search.structures.growth import LOW_RANK, SPARSE, Family, is_clear, with_one_more_index, with_product
from steinindex._search.structures.low_rank import LowRank
from steinindex._search.structures.sparse import as_sparse, has_few_values
from steinindex._search.structures.sparse_starts import discriminant_start


@dataclass(frozen=True)
class Plan:
    """What the user has settled."""

    families: tuple[Family, ...]
    fewest_indices: int
    most_indices: int
    size: int | None  # the number of columns, or the rank
    shrinkage: str  # "auto", "always" or "never"
    additive: bool  # whether terms may be added
    is_stacked: bool = False  # if not, the caller has fixed the form, and the index model predicts alone
    efforts: Sequence[Effort] = constants.EFFORTS

    def narrowed_to(self, fit: Fit) -> "Plan":
        """For repeating the search that found this fit, on part of the rows."""
        return replace(self, families=(family_of(fit),), most_indices=max(fit.k, 1), efforts=self.efforts[:2])

    def efforts_for(self, task: Task) -> Sequence[Effort]:
        efforts = constants.FEW_COLUMNS_EFFORTS if task.n_varying <= constants.FEW_COLUMNS else self.efforts
        # Second moments show nothing that a line could use.
        return efforts[:1] if task.link == "linear" and self.most_indices == 1 else efforts


def family_of(fit: Fit) -> Family:
    return LOW_RANK if isinstance(fit.structure, LowRank) else SPARSE


def first_index(task: Task, plan: Plan) -> Fit:
    """The best fit of any family with one index, or with none."""
    firsts: list[Fit] = []
    for family in plan.families if task.n_varying else ():
        null = family.null_fit(task)
        # If a clear fit of another kind were sparse too, the plainest starts would show it.
        efforts = plan.efforts_for(task)[: 2 if any(is_clear(fit, null) for fit in firsts if fit.k) else None]
        firsts.append(with_one_more_index(family, null, plan.fewest_indices > 0, efforts))
    if not firsts:
        return SPARSE.null_fit(task)
    best = min(firsts, key=lambda fit: fit.criterion)
    if best.k and task.link == "auto" and family_of(best) is SPARSE and has_few_values(best):
        # A free link can join a few values in any order, which traps the search. A parabola cannot.
        stiff = SPARSE.develop(replace(task, link="quadratic"), [best.structure])
        return min(best, SPARSE.refit(task, stiff), key=lambda fit: fit.criterion)
    return best


def carried_over(fit: Fit, likelihood: Likelihood) -> Fit:
    """The fit's structure under another likelihood."""
    if likelihood is fit.task.likelihood:
        return fit
    return refine(
        replace(fit.task, likelihood=likelihood), fit.structure, constants.ROUGH_STEPS, index_error=fit.index_error
    )


def grown(first: Fit, plan: Plan, adapted: Callable[[Fit], Fit]) -> Fit:
    """With as many indices as the evidence supports. `adapted` moves a fit to the likelihood that suits it."""
    family = family_of(first)

    def settled(fit: Fit) -> Fit:
        return fit if (moved := adapted(fit)) is fit else family.refit(moved.task, moved)

    fit = settled(first)
    if 0 < fit.k < plan.most_indices and family is SPARSE and fit.smooth.eta.shape[1] > 2:
        straight = _with_straight_indices(fit, plan.most_indices)
        if straight is None and plan.shrinkage == "auto":
            plan = replace(plan, most_indices=max(plan.fewest_indices, fit.k))
        fit = straight or fit
    may_multiply = family is SPARSE and fit.task.link == "auto" and plan.most_indices >= 3
    while fit.k < plan.most_indices:
        # A product is sought early, since single indices can follow a little of one, and would fill the room.
        larger = fit
        if may_multiply and fit.k <= 2:
            is_thorough = not (fit.k and is_clear(fit, family.null_fit(fit.task)))
            larger = with_product(fit, plan.most_indices, is_thorough)
        if larger is fit and fit.k:
            larger = with_one_more_index(family, fit, fit.k < plan.fewest_indices, plan.efforts_for(fit.task))
        if larger is fit:
            break
        is_further = larger.k > constants.PLAIN_INDICES
        is_last = is_further and not is_clear(larger, fit)
        is_alike = is_further and larger.smooth.deviance > constants.SAME_NOISE * fit.smooth.deviance
        fit = larger if is_alike else settled(larger)
        if is_last and fit.k >= plan.fewest_indices:  # each index gains less than the one before
            break
    if plan.size:
        fit = family.refit(fit.task, fit, size=plan.size)
    return with_simplest_link(fit, constants.FINAL_STEPS)


def _with_straight_indices(fit: Fit, most: int) -> Fit | None:
    """Many outputs have trends along many indices, and a straight link finds those at a small part of the cost.

    None if they need so many columns that no short list could be told from chance.
    """
    task, start = fit.task, discriminant_start(fit.task, most)
    if start.indices.shape[1] <= fit.k:
        return fit
    if not is_parsimonious(task, start):
        return None
    straight = SPARSE.tidy(SPARSE.develop(replace(task, link="linear"), [start]))
    curved = refine(task, straight.structure, 0, straight.smooth.eta)
    if curved.smooth.cost < straight.smooth.cost - constants.CLEAR_GAIN:
        curved = SPARSE.refit(task, curved)
    return min(fit, curved, key=lambda own: own.criterion)


def is_parsimonious(task: Task, structure: Structure) -> bool:
    """Whether the search had too little freedom to explain much of the noise."""
    return structure.penalty(task) < constants.PARSIMONIOUS * task.likelihood.n_informative


def without_spare_indices(fit: Fit, fewest: int = 0) -> Fit:
    """Without the indices, from the last back, that the evidence does not support."""
    while fit.k > fewest and (smaller := _without_last_index(fit)).criterion < fit.criterion:
        fit = smaller
    return fit


def _without_last_index(fit: Fit) -> Fit:
    structure = fit.structure
    if fit.k == 1:
        return SPARSE.null_fit(fit.task)
    if isinstance(structure, LowRank):
        return refine(fit.task, replace(structure, components=structure.components[:-1]), constants.FINAL_STEPS)
    own = as_sparse(fit)
    rest = replace(own, coefficients=own.coefficients[:, :-1], free=own.free[:, :-1])
    rest = rest.without(np.flatnonzero(~rest.free.any(axis=1)))
    rough = refine(fit.task, rest, constants.ROUGH_STEPS, fit.smooth.eta, error := coarse_error(fit.task, rest))
    alike = refine(fit.task, own, 0, fit.smooth.eta, error)
    is_hopeless = rough.criterion > max(alike.criterion, fit.criterion) + 2 * constants.HOPELESS
    return rough if is_hopeless else SPARSE.develop(fit.task, [as_sparse(rough)], eta=rough.smooth.eta)


def with_simplest_link(fit: Fit, steps: int, unseen: Callable[[Fit], Array] = link_left_out) -> Fit:
    """A link bends, and then turns back, only if the data speak for that, and not through a few extreme rows alone.

    `unseen` gives η at each row from a link that was fitted without it.
    """
    if not 0 < fit.k <= fit.smooth.eta.shape[1] or fit.task.link == "linear":
        return fit
    likelihood, penalty = fit.task.likelihood, constants.CURVE_PENALTY * (1 + fit.task.scarcity)
    hopeless = fit.smooth.cost + constants.CLEAR_GAIN + fit.structure.df
    for link in ("linear", "monotone")[: 1 + _turns(fit)]:
        simpler = refine(replace(fit.task, link=link), fit.structure, 0, fit.smooth.eta)
        # A line may want quite another direction than a curve does.
        if steps and simpler.smooth.cost > hopeless + (link == "linear") * constants.PLAIN_CURVE * likelihood.n:
            continue
        simpler = refine(simpler.task, simpler.structure, steps, simpler.smooth.eta) if steps else simpler
        by_evidence = (simpler.smooth.cost - fit.smooth.cost) / fit.unevenness
        if by_evidence < penalty:
            return simpler
        if (
            lead(likelihood.losses(unseen(simpler)) - likelihood.losses(unseen(fit)), fit.task)
            < constants.SIGNAL_MARGIN
        ):
            return simpler
    return fit


def _turns(fit: Fit) -> bool:
    """Whether a link of one index both rises and falls among the rows."""
    slopes = fit.sensitivity.slopes[fit.task.likelihood.weights > 0]
    return slopes.shape[1:] == (1, 1) and fit.task.link == "auto" and bool(slopes.min() < 0 < slopes.max())
