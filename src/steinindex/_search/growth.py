"""Add one index at a time, working harder only while the fit is poor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steinindex._search import constants
from steinindex._search.constants import Effort
from steinindex._search.low_rank import LowRank, develop_low_rank, low_rank_starts
from steinindex._search.refine import are_distinct, left_out, refine
from steinindex._search.rotation import with_sparse_components
from steinindex._search.sparse import Sparse, develop
from steinindex._search.sparse_starts import sparse_starts
from steinindex._search.task import Fit, Structure, Task


@dataclass(frozen=True)
class Family:
    """A kind of structure, with the two searches that it needs."""

    empty: Callable[[Task], Structure]
    starts: Callable[
        [Fit, Effort, bool], Sequence[Structure]
    ]  # the fit's directions and one more; flag: only promising
    develop: Callable[..., Fit]  # (task, starts, discounts, eta): the best fit, after the structure's size is chosen
    tidy: Callable[[Fit], Fit] = lambda fit: fit  # for a fit that has just gained an index

    def null_fit(self, task: Task) -> Fit:
        return refine(task, self.empty(task), 0)

    def refit(self, task: Task, fit: Fit, **options: Any) -> Fit:
        """Carry a fit over to another loss or other weights."""
        return self.develop(task, [fit.structure], eta=fit.smooth.eta, **options) if fit.k else self.null_fit(task)


SPARSE = Family(
    lambda task: Sparse.of_indices(np.zeros((task.design.n_rows, 0))), sparse_starts, develop, with_sparse_components
)
LOW_RANK = Family(LowRank.empty, low_rank_starts, develop_low_rank)


def with_one_more_index(family: Family, fit: Fit, required: bool, efforts: Sequence[Effort]) -> Fit:
    """The best fit found with one more index; or `fit` itself, if that is allowed and the gain may be chance."""
    optional = fit.k > 0 and not required
    best = None
    for effort in efforts[1 : 2 if optional else None] if fit.k else efforts:
        starts = list(family.starts(fit, effort, optional))
        if not starts:
            continue
        found = family.develop(fit.task, starts, effort.discounts, fit.smooth.eta if fit.k else None)
        best = found if best is None else min(best, found, key=lambda fit: (not are_distinct(fit), fit.criterion))
        # First moments may find a weak index and miss a strong even one, unless little is left to explain.
        enough = constants.CLEAR_GAIN + (0 if effort.beam else fit.task.loss.n * np.log(2))
        if fit.criterion - best.criterion > enough and are_distinct(best):
            break
    if best is None:
        return fit
    best = family.tidy(best)
    return best if required or is_convincing(best, fit) else fit


def is_convincing(larger: Fit, smaller: Fit) -> bool:
    """Whether the gain exceeds the extra price, once discounted for noise that is largest where the fits differ."""
    loss = larger.task.loss
    before, after = loss.cost(smaller.smooth.deviance), loss.cost(larger.smooth.deviance)
    price = (larger.criterion - after) - (smaller.criterion - before)
    change = larger.smooth.eta - smaller.smooth.eta
    residuals, curvature = loss.derivatives(larger.smooth.eta)
    observed = loss.weights @ (residuals * change).sum(axis=1) ** 2
    expected = loss.dispersion(larger.smooth.deviance) * np.einsum(
        "i,ia,iab,ib->", loss.weights, change, curvature, change
    )
    if before - after <= max(price, 0) * max(observed / (expected + 1e-300), 1) or not are_distinct(larger):
        return False
    # Without this, a further index can earn its price by isolating a few extreme rows.
    spent = larger.structure.price(larger.task) - smaller.structure.price(larger.task)
    return not smaller.k or loss.cost_at(left_out(smaller)) - loss.cost_at(left_out(larger)) > max(spent, 0) / 2
