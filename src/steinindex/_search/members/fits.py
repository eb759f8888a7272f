"""Every fit to one task, each made when it is first asked for, on all the rows or on a fold's."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from steinindex._common.aliases import Array
from steinindex._likelihoods import Likelihood, Response
from steinindex._search import constants
from steinindex._search.members.additive import Additive, TermPool
from steinindex._search.members.factors import leading_factors
from steinindex._search.members.kernel_fit import Axes, KernelFit, kernel_fit
from steinindex._search.members.plain import Plain
from steinindex._search.members.ridge import Ridge
from steinindex._search.members.shrinkage import Shrunk, shrunk_fit
from steinindex._search.members.spectral import Regression
from steinindex._search.noise import with_best_inverse_link
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.structures.dense import dense_fit, even_fit, has_room_for_dense, with_whole_factors
from steinindex._search.structures.growth import SPARSE
from steinindex._search.structures.sparse import score_statistics
from steinindex._search.structures.structured import (
    Plan,
    carried_over,
    first_index,
    grown,
    with_simplest_link,
    without_spare_indices,
)
from steinindex._solvers.vectors import largest


@dataclass(eq=False)
class Fits:
    task: Task
    plan: Plan
    pilot: Likelihood  # under which the first index is sought
    offer: TermPool
    response: Response | None
    whole: "Fits | None" = None  # those on all the rows, if these are a fold's

    def on_shares(self, shares: Array) -> "Fits":
        """For a fold's share of each row."""
        task, plan = self.task.on_shares(shares), self.plan.narrowed_to(self.structured)
        return Fits(task, plan, self.pilot.reweighted(task.likelihood.weights), self.offer, None, self)

    @property
    def is_narrow(self) -> bool:
        """Whether the rows can carry a line for every column, so that a search has few ways to fit their noise."""
        return self.offer.is_whole

    @cached_property
    def constant(self) -> Plain:
        return Plain(SPARSE.null_fit(self.task))

    # The two forms of the index model

    @cached_property
    def structured(self) -> Fit:
        """The sparse or low-rank indices."""
        likelihood = self.task.likelihood
        first = first_index(replace(self.task, likelihood=self.pilot), self.plan)
        return grown(first, self.plan, lambda fit: carried_over(fit, likelihood))

    @cached_property
    def short_list(self) -> Plain:
        """Those indices, with any terms that they leave evidence for."""
        fit = self._with_terms(self.structured) if self.plan.additive else self.structured
        is_empty = not fit.k and len(fit.smooth.terms.pieces) == len(self.task.terms.pieces)
        return self.constant if is_empty else self._plain(with_whole_factors(fit))

    @cached_property
    def shrunk_weights(self) -> Plain | Shrunk:
        """On all columns. The learnt prior sees only trends, so an even link or a further index needs another start."""
        if self.even:
            return Plain(self.even)
        if (self.whole or self).is_refined_on_all_columns:
            return self._plain(dense_fit(self.task, self.structured.structure.directions(self.task.design.n_columns)))
        return self.prior

    @cached_property
    def even(self) -> Fit | None:
        if self.whole and not self.whole.even:
            return None
        fit = even_fit(SPARSE.null_fit(replace(self.task, likelihood=self.pilot)))
        return fit and carried_over(fit, self.task.likelihood)

    @cached_property
    def is_refined_on_all_columns(self) -> bool:
        """Whether the structured fit has found more than the prior did, and yet leaves signal in other columns."""
        found, prior = self.structured, self.prior.fit
        if self.even or not found.k or found.task.link == "linear" or not has_room_for_dense(self.task, found.k):
            return False
        has_more = found.k > prior.k or (found.task.link == "auto" and found.criterion < prior.criterion)
        return has_more and (self.plan.shrinkage == "always" or leftover(found) > constants.LEFTOVER_SIGNAL)

    # The other members

    @cached_property
    def ridge(self) -> Ridge:
        return Ridge.of(self.constant.fit, self._least_squares)

    @cached_property
    def prior(self) -> Plain | Shrunk:
        """The constant, if the data have no direction to offer."""
        fewest = max(self.plan.fewest_indices, self.plan.shrinkage == "always")
        if self.whole and isinstance(self.whole.prior, Shrunk):
            return self.whole.prior.repeated(self._least_squares, fewest) or self.constant
        return shrunk_fit(self._least_squares, fewest, self.plan.most_indices) or self.constant

    @cached_property
    def terms(self) -> Plain:
        return self._plain(self._additive.dense)

    @cached_property
    def kernel(self) -> KernelFit | Plain:
        """On the columns that matter most, after the indices of a narrow table or the leading factors of a wide one."""
        task, found = self.task, self.structured
        if self.is_narrow:
            directions = found.structure.directions(task.design.n_columns)
            leading = np.full(found.k, 1 / max(found.k, 1))
            importances = self._importances(Plain(found), Plain(self._additive.whole))
        else:
            directions, leading = leading_factors(self._least_squares)
            likelihood = task.likelihood
            explained = 1 - likelihood.deviance(self.prior.left_out) / (self.constant.fit.smooth.deviance + 1e-300)
            importances = explained * self._importances(self.prior)
            importances *= importances > constants.LEAST_IMPORTANCE / constants.MOST_AXES
        columns = largest(importances, constants.MOST_AXES)
        if not len(leading) + len(columns):
            return self.constant
        singles = np.arange(task.design.n_columns)[:, None] == columns
        n_straight = found.k * (self.is_narrow and found.task.link == "linear")
        axes = Axes.of(task, np.hstack([directions, singles]), n_straight)
        tuned = 2 * found.structure.df + self._plain(found).tuned
        return kernel_fit(task, axes, np.r_[leading, importances[columns]], tuned)

    @cached_property
    def _least_squares(self) -> Regression:
        """One decomposition of X serves the ridge, the prior and the factors."""
        return Regression.least_squares(self.constant.fit)

    @cached_property
    def _additive(self) -> Additive:
        """Terms add up on one scale, so it matters more to them than to a link. A fold keeps that of all the rows."""
        found: dict[str, Additive] = {}
        inverse_link = (self.whole.terms.task if self.whole else self.task).likelihood.inverse_link

        def fit_under(likelihood: Likelihood) -> Fit:
            null = SPARSE.null_fit(replace(self.task, likelihood=likelihood))
            found[likelihood.inverse_link] = Additive.beside(null, self.offer)
            return found[likelihood.inverse_link].whole

        likelihood = replace(self.task.likelihood, inverse_link=inverse_link)
        best = with_best_inverse_link(fit_under, likelihood, self.response)
        return found[best.task.likelihood.inverse_link]

    def _importances(self, *fits: Plain | Shrunk) -> Array:
        """Of the columns of Z, by these fits. A factor's is shared among its levels by their sizes."""
        columns, statistics = self.task.columns, self.task.design.statistics
        is_level = np.isin(columns.owners, list(columns.levels))
        sizes = statistics.varies * np.where(is_level, statistics.scale**2, 1.0)
        squares = np.array([fit.model().importances for fit in fits])
        squares **= 2
        shares = (squares / squares.sum(axis=1, keepdims=True).clip(1e-300)).sum(axis=0)
        shares += constants.LEAST_IMPORTANCE / np.count_nonzero(columns.summed(sizes))
        return sizes * (shares / columns.summed(sizes).clip(1e-300))[columns.owners]

    def _with_terms(self, found: Fit) -> Fit:
        """Terms describe what the indices leave. They may make a further index needless, but never the first."""
        evidence = (gain for gain, piece in self.offer.scored(found, True) if piece.kind != "line")
        if max(evidence, default=0.0) / found.unevenness < self.task.column_penalty:
            return found
        fit = Additive.beside(replace(found, task=self.task), self.offer).sparse
        if len(fit.task.terms.pieces) == len(self.task.terms.pieces):
            return found
        return with_simplest_link(without_spare_indices(fit, fewest=1), 0)

    def _plain(self, fit: Fit) -> Plain:
        n_variances = len(fit.smooth.terms.pieces) - len(self.task.terms.pieces)
        n_further = max(fit.k - fit.smooth.eta.shape[1], 0)
        return Plain(fit, constants.DF_PER_VARIANCE * n_variances + constants.DF_PER_INDEX * n_further)


def leftover(fit: Fit) -> float:
    """How far the unused columns' statistics sum beyond those of independent noise. In standard deviations."""
    count = max(fit.task.n_varying * fit.k - fit.structure.df - fit.k, 0)
    total = score_statistics([fit])[0].sum() / fit.score_dispersion
    return float((total - count) / (np.sqrt(2 * fit.k * count) + fit.df / constants.LEFTOVER_LIMIT))
