"""A fit, with its predictions for rows that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from steinindex._common.aliases import Array
from steinindex._likelihoods import Response
from steinindex._search.heldout import Folds
from steinindex._search.members.fits import Fits
from steinindex._search.members.model import Fitted, Model

AnyModel = TypeVar("AnyModel", bound=Model)


@dataclass(frozen=True, eq=False)
class Member:
    fit: Fitted  # on all the rows
    model: Model
    held_out: Array  # η at the folds' stacked rows
    in_folds: list[Fitted] | None = None  # None if single rows were left out
    doubt: float = 0.0  # degrees of freedom that the shares charge it, beyond what its held-out rows show


@dataclass(frozen=True, eq=False)
class Members:
    """Holds out rows for each fit in the cheapest way that is honest."""

    fits: Fits
    folds: Folds
    repeats_search: bool  # whether a fit that chose its columns by looking at y must choose them again in each fold

    def of(self, pick: Callable[[Fits], Fitted], has_chosen_columns: bool = False) -> Member:
        fit, folds = pick(self.fits), self.folds
        model = in_step_with_y(fit.model(), self.fits.response)
        if not (folds.dependent or (has_chosen_columns and self.repeats_search)):
            return Member(fit, model, fit.left_out[folds.rows])
        in_folds = [pick(fits) for fits in self._fits_in_folds]
        held_out = np.vstack([fold.predicted(test) for fold, test in zip(in_folds, folds.tests, strict=True)])
        return Member(fit, model, held_out, in_folds)

    @cached_property
    def constant(self) -> Member:
        return self.of(lambda fits: fits.constant)

    @cached_property
    def short_list(self) -> Member:
        if self.fits.short_list is self.fits.constant:
            return self.constant
        return self.of(lambda fits: fits.short_list, has_chosen_columns=True)

    def lead(self, member: Member, other: Member) -> float:
        """How much lower the first's held-out loss is than the other's, in standard errors."""
        task, folds = self.fits.task, self.folds
        return folds.lead(folds.losses(task, other.held_out) - folds.losses(task, member.held_out), task)

    def gain(self, member: Member, other: Member) -> float:
        """Likewise, in twice the log likelihood."""
        task, weights = self.fits.task, self.fits.task.likelihood.weights
        less, more = (float(weights @ self.folds.losses(task, each.held_out)) for each in (member, other))
        return task.likelihood.cost(more) - task.likelihood.cost(less)

    @cached_property
    def _fits_in_folds(self) -> list[Fits]:
        return [self.fits.on_shares(shares) for shares in self.folds.training.T]


def in_step_with_y(model: AnyModel, response: Response | None) -> AnyModel:
    """Its means keep to the support of y. Amounts add up to the observed total, which no likelihood ensures."""
    if response is None:
        return model
    link = replace(model.link, support=response.support, ceiling=np.inf if response.is_linear else model.link.ceiling)
    if response.loss == "auto" and link.inverse_link in ("exp", "softplus"):
        fitted = response.weights @ (response.sizes * link.mean(model.eta))
        link = replace(link, scale=link.scale * float(response.weights @ response.y / fitted))
    return replace(model, link=link)
