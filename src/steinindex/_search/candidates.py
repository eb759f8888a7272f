"""The fits that compete, each made when it is first asked for, on all the rows or on a fold's."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from steinindex._likelihoods import Likelihood, Response
from steinindex._search import constants
from steinindex._search.additive import Additive, Offer
from steinindex._search.dense import with_whole_factors
from steinindex._search.growth import SPARSE
from steinindex._search.noise import with_best_inverse_link
from steinindex._search.refine import refine
from steinindex._search.sparse import Sparse, column_worths, score_statistics
from steinindex._search.structured import (
    Plan,
    carried_over,
    family_of,
    first_index,
    grown,
    with_simplest_link,
    without_spare_indices,
)
from steinindex._search.task import Fit, Task
from steinindex._typing import Array


@dataclass(eq=False)
class Fits:
    task: Task
    plan: Plan
    pilot: Likelihood  # under which the first index is sought
    offer: Offer
    response: Response | None
    whole: "Fits | None" = None  # those on all the rows, if these are a fold's

    def on_shares(self, shares: Array) -> "Fits":
        """For a fold's share of each row."""
        task, plan = self.task.on_shares(shares), self.plan.narrowed_to(self.structured)
        return Fits(task, plan, self.pilot.reweighted(task.likelihood.weights), self.offer, None, self)

    @cached_property
    def constant(self) -> Fit:
        return SPARSE.null_fit(self.task)

    @cached_property
    def structured(self) -> Fit:
        likelihood = self.task.likelihood
        first = first_index(replace(self.task, likelihood=self.pilot), self.plan)
        return grown(first, self.plan, lambda fit: carried_over(fit, likelihood))

    @cached_property
    def whole_factors(self) -> Fit:
        return with_whole_factors(self.structured)

    @cached_property
    def additive(self) -> Additive:
        """Terms add up on one scale, so it matters more to them than to a link."""
        own, fixed = self.task.likelihood, len(self.task.terms.pieces)
        if self.whole is not None:
            own = replace(own, inverse_link=self.whole.additive.whole.task.likelihood.inverse_link)

        def fit_under(likelihood: Likelihood) -> Fit:
            return Additive.beside(SPARSE.null_fit(replace(self.task, likelihood=likelihood)), self.offer).whole

        return Additive(with_best_inverse_link(fit_under, own, self.response), fixed)

    @cached_property
    def indices_and_terms(self) -> Fit:
        """The structured fit with the terms that it needs, less the columns and indices that stood in for them."""
        base = replace(self.structured, task=self.task)
        fit = Additive.beside(base, self.offer).sparse
        if not fit.k or len(fit.task.terms.pieces) == len(self.task.terms.pieces):
            return self.whole_factors
        fit = family_of(fit).refit(fit.task, fit)
        fit = fit if self.plan.fewest_indices else without_spare_indices(fit)
        return with_whole_factors(
            with_simplest_link(refine(fit.task, fit.structure, 0, fit.smooth.eta), constants.ROUGH_STEPS)
        )


def is_cheap(fit: Fit) -> bool:
    """Whether the search had too little freedom to explain much of the noise."""
    return fit.structure.price(fit.task) < constants.CHEAP_PRICE * fit.task.likelihood.n_informative


def is_decisive(fit: Fit) -> bool:
    """Whether every column chosen is far above the price."""
    if isinstance(fit.structure, Sparse):
        worths = column_worths(fit)[~np.isin(fit.structure.columns, fit.task.forced)]
        return bool(worths.min(initial=np.inf) >= constants.DECISIVE)
    return True


def leftover(fit: Fit) -> float:
    """How far the unused columns' statistics sum beyond those of independent noise. In standard deviations."""
    count = max(fit.task.n_varying * fit.k - fit.structure.df - fit.k, 0)
    total = score_statistics([fit])[0].sum() / fit.score_dispersion
    return float((total - count) / (np.sqrt(2 * fit.k * count) + fit.df / constants.LEFTOVER_LIMIT))
