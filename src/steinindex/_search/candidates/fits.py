"""The fits that compete, each made when it is first asked for, on all the rows or on a fold's."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from steinindex._common.aliases import Array
from steinindex._likelihoods import Likelihood, Response
from steinindex._search import constants
from steinindex._search.candidates.additive import Additive, TermPool
from steinindex._search.candidates.averaging import Average, Predictor
from steinindex._search.candidates.kernel_fit import kernel_fit
from steinindex._search.candidates.model import Model
from steinindex._search.candidates.plain import Plain
from steinindex._search.candidates.shrinkage import Shrunk, shrunk_fit
from steinindex._search.noise import with_best_inverse_link
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.structures.dense import dense_fit, even_fit, with_whole_factors
from steinindex._search.structures.growth import SPARSE
from steinindex._search.structures.probes import stands_apart
from steinindex._search.structures.sparse import Sparse, as_sparse, column_worths, score_statistics
from steinindex._search.structures.structured import (
    Plan,
    carried_over,
    family_of,
    first_index,
    grown,
    with_simplest_link,
    without_spare_indices,
)


@dataclass(eq=False)
class Fits:
    task: Task
    plan: Plan
    pilot: Likelihood  # under which the first index is sought
    offer: TermPool
    response: Response | None
    whole: "Fits | None" = None  # those on all the rows, if these are a fold's
    _additives: dict[str, Additive] = field(default_factory=dict)  # by inverse link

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
    def shrunk(self) -> Shrunk | None:
        fewest = max(self.plan.fewest_indices, self.plan.shrinkage == "always")
        if self.whole and self.whole.shrunk:
            return self.whole.shrunk.repeated(self.constant, fewest)
        return shrunk_fit(self.constant, fewest, self.plan.most_indices)

    @cached_property
    def even(self) -> Fit | None:
        fit = even_fit(SPARSE.null_fit(replace(self.task, likelihood=self.pilot)))
        return fit and carried_over(fit, self.task.likelihood)

    @cached_property
    def dense(self) -> Fit:
        return dense_fit(self.task, self.structured.structure.directions(self.task.design.n_columns))

    @cached_property
    def additive(self) -> Additive:
        """Terms add up on one scale, so it matters more to them than to a link."""
        if self.whole is not None:
            return self._additive_under(self.whole.additive.whole.task.likelihood)
        best = with_best_inverse_link(lambda own: self._additive_under(own).whole, self.task.likelihood, self.response)
        return self._additive_under(best.task.likelihood)

    def _additive_under(self, like: Likelihood) -> Additive:
        if (name := like.inverse_link) not in self._additives:
            task = replace(self.task, likelihood=replace(self.task.likelihood, inverse_link=name))
            self._additives[name] = Additive.beside(SPARSE.null_fit(task), self.offer)
        return self._additives[name]

    def average(self, best: Predictor, with_terms: bool) -> Average:
        """With a kernel on the structured fit's indices and the columns that matter most, and any further terms."""
        design = self.task.design
        # A short list that has lost on few rows would mostly bring its chance columns.
        found = self.constant if isinstance(best, Shrunk) and not is_tall(self.task) else self.structured
        plain = [replace(best, kind=None) if isinstance(best, Plain) else best]
        guides = [Model.from_fit(found), *([best.model()] if isinstance(best, Shrunk) else [])]
        if with_terms:
            additive = self._additive_under(best.task.likelihood)
            guides.append(Model.from_fit(additive.whole))
            if self.offer.is_whole and not (isinstance(best, Plain) and best.fit is additive.dense):
                plain.append(Plain(additive.dense, fixed=additive.fixed))
        owners, varies = self.task.columns.owners, design.statistics.varies
        # A factor's importance is shared among its levels, by how common they are.
        sizes = varies * np.where(np.isin(owners, list(self.task.columns.levels)), design.statistics.scale**2, 1.0)
        squares = np.array([guide.importances for guide in guides]) ** 2
        squares = (squares / squares.sum(axis=1, keepdims=True).clip(1e-300)).sum(axis=0)
        squares += constants.LEAST_IMPORTANCE / len(squares)
        importances = sizes * (squares / self.task.columns.summed(sizes).clip(1e-300))[owners]
        return Average(tuple(plain), kernel_fit(best.task, found.structure, importances), self.offer.reading)

    @cached_property
    def indices_and_terms(self) -> Fit:
        """The structured fit with the terms that it needs, less the columns and indices that stood in for them."""
        base = replace(self.structured, task=self.task)
        fit = Additive.beside(base, self.offer).sparse
        if not fit.k or len(fit.task.terms.pieces) == len(self.task.terms.pieces):
            return self.whole_factors
        fit = family_of(fit).refit(fit.task, fit)
        fit = fit if self.plan.fewest_indices else without_spare_indices(fit)
        return with_whole_factors(with_simplest_link(fit, constants.ROUGH_STEPS))


def is_tall(task: Task) -> bool:
    return task.likelihood.n_informative >= constants.TALL_ROWS * task.n_varying


def is_sure(fit: Fit) -> bool:
    """Whether every column chosen is far above the penalty, and most others are unrelated to the indices."""
    if not isinstance(fit.structure, Sparse):
        return True
    return are_decisive(fit) and stands_apart(fit.task, fit.structure.indices)


def are_decisive(fit: Fit) -> bool:
    """Whether each column of a sparse fit gains far more than its penalty."""
    worths = column_worths(fit)[~np.isin(as_sparse(fit).columns, fit.task.forced)]
    return bool(worths.min(initial=np.inf) >= constants.DECISIVE)


def separates(fit: Fit) -> bool:
    """Whether next to no row is in the wrong class. The losses of such fits differ only by how bold they are."""
    likelihood = fit.task.likelihood
    if not likelihood.is_of_classes:
        return False
    errors = likelihood.weights @ (likelihood.deviances(fit.smooth.eta) > 2 * np.log(2))
    return bool(errors <= constants.FEW_ERRORS * likelihood.n_informative)


def leftover(fit: Fit) -> float:
    """How far the unused columns' statistics sum beyond those of independent noise. In standard deviations."""
    count = max(fit.task.n_varying * fit.k - fit.structure.df - fit.k, 0)
    total = score_statistics([fit])[0].sum() / fit.score_dispersion
    return float((total - count) / (np.sqrt(2 * fit.k * count) + fit.df / constants.LEFTOVER_LIMIT))
