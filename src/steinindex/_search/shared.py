"""Indices that several responses share, and each response's own link on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_covariance
from steinindex._design.outliers import Outliers
from steinindex._likelihoods import Combinations, Response
from steinindex._search import constants
from steinindex._search.candidates.averaging import Predictor
from steinindex._search.candidates.model import Model
from steinindex._search.candidates.plain import Plain
from steinindex._search.candidates.shrinkage import Shrunk
from steinindex._search.choice.global_test import LEVEL, has_trends
from steinindex._search.heldout import Folds
from steinindex._search.noise import outlying_rows, under, with_best_likelihood
from steinindex._search.refinement.refine import link_left_out, refine
from steinindex._search.refinement.task import Fit, Task, chance_gain
from steinindex._search.search import Result, finished_link, search
from steinindex._search.structures.probes import residuals
from steinindex._search.structures.sparse import Sparse, as_sparse
from steinindex._search.structures.structured import Plan, with_simplest_link

UNEQUAL = 2.0  # the ratio of the combinations' noise variances from which weighting them is worth a second search


@dataclass(frozen=True, eq=False)
class Indices:
    """Those of one fit to the combinations."""

    task: Task
    coefficients: Array  # for Z
    to_fit: Array  # their values for fitting a link, which are left-out ones if the fit was shrunk

    @classmethod
    def of(cls, predictor: Predictor) -> Self:
        assert isinstance(predictor, Plain | Shrunk)
        task, structure = predictor.task, predictor.fit.structure
        own = predictor.coefficients if isinstance(predictor, Shrunk) else structure.directions(task.design.n_columns)
        return cls(task, own, structure.indices)

    @cached_property
    def values(self) -> Array:
        return self.task.design.dot(self.coefficients) if self.coefficients.size else self.to_fit

    def predicted(self, like: Fit, shares: Array, rows: Array) -> Array:
        """η at these rows, from a link like that of a fit to all rows, but on a fold's shares of them."""
        fit = refine(like.task.on_shares(shares), Sparse.of_indices(self.to_fit), 0)
        link = fit.link()
        eta = link.of_indices(self.values[rows] @ as_sparse(fit).coefficients)
        return link.damped(eta + fit.moderated.term_eta[rows])


@dataclass(frozen=True, eq=False)
class Shared:
    result: Result  # for the combinations
    folds: Folds

    @classmethod
    def of(
        cls,
        task: Task,
        combinations: Combinations,
        outliers: Outliers,
        plan: Plan,
        folds: Folds,
        announce: Callable[[str], None],
    ) -> Self:
        """The task has the pilot. If that leaves unequal noise, the search is repeated with weights that suit it."""
        plan = replace(plan, additive=False)
        result = search(task, None, outliers, plan, folds, announce)
        rows, weights, eta = result.held_out()
        left = task.likelihood.on_rows(rows).residuals(eta)
        variances = np.linalg.eigvalsh(weighted_covariance(left, weights))
        if variances[-1] > UNEQUAL * variances[0]:
            task = replace(task, likelihood=combinations.likelihood(eta, rows))
            result = search(task, None, outliers, plan, folds, announce)
        return cls(result, folds)

    @property
    def is_short(self) -> bool:
        """Whether the indices have few parameters."""
        return self.result.model.structure != "dense"

    def linked(self, response: Response) -> tuple[Result, Fit]:
        """The model of one response, with its own likelihood and link."""
        indices, base = self._indices, self._indices.task
        response = response.reweighted(base.likelihood.weights * (response.weights > 0))
        task = replace(base.reweighted(response.weights), likelihood=response.pilot(), positive=False)
        fit = refine(task, Sparse.of_indices(indices.to_fit), 0)
        if (aside := outlying_rows(lambda: fit, response)).any():
            response = response.reweighted(response.weights * ~aside)
            fit = under(response.pilot(), fit)
        fit = with_simplest_link(with_best_likelihood(fit, response), 0)
        model = self._model(fit)

        def held_out() -> tuple[Array, Array, Array]:
            likelihood, folds = fit.task.likelihood, self.folds
            if self.is_short and not folds.dependent:
                eta = likelihood.without_tuning(link_left_out(fit), self._df_for_each, task.draws)
                return (rows := np.flatnonzero(likelihood.weights)), likelihood.weights[rows], eta[rows]
            parts = zip(self._in_folds, folds.training.T, folds.tests, strict=True)
            etas = [
                own.predicted(fit, shares, test) if likelihood.weights @ shares else fit.smooth.eta[test]
                for own, shares, test in parts
            ]
            return folds.rows, folds.weights(likelihood.weights), np.vstack(etas)

        model = replace(model, link=finished_link(model, response, base.link))
        own = replace(self.result, model=model, likelihood=fit.task.likelihood)
        return replace(own, set_aside=aside, held_out=cache(held_out)), fit

    def falls_short(self, shared: Result, own: Result, fit: Fit, response: Response) -> bool:
        """Whether a response's own search predicts it better. `shared` and `fit` are what `linked` gave."""
        if not self.result.model.directions.size:
            return own.model.support.sum() > shared.model.support.sum()
        errors = np.array([_squared_errors(result, response) for result in (shared, own)])
        task = fit.task.reweighted(fit.task.likelihood.weights * ~np.isnan(errors).any(axis=0))
        before, after = errors = np.nan_to_num(errors)
        totals = errors @ task.likelihood.weights + 1e-300
        gain = task.likelihood.n * np.log(totals[0] / totals[1])
        if not self.is_short:  # weights on every column are no simpler for being shared
            return bool(gain > 0)
        # Two fits that nearly agree differ by many standard errors, however little. A further index has a penalty.
        penalty = task.column_penalty + constants.INDEX_PENALTY
        return bool(gain > penalty and self.folds.lead(before - after, task) > constants.SIGNAL_MARGIN)

    def _model(self, fit: Fit) -> Model:
        """With the very directions of the combinations' model, whatever order and signs this link would prefer."""
        joint, coefficients = self.result.model, self._indices.coefficients @ as_sparse(fit).coefficients
        model = Model.build(joint.structure, fit, coefficients, np.count_nonzero(coefficients, axis=1) > 0)
        link = model.link.of_other_indices(np.linalg.lstsq(joint.directions, model.directions)[0])
        return replace(model, directions=joint.directions, link=link, support=joint.support)

    @cached_property
    def _indices(self) -> Indices:
        return Indices.of(self.result.predictor)

    @property
    def _df_for_each(self) -> float:
        """The directions' parameters, shared out among the combinations that they were fitted to."""
        assert isinstance(self.result.predictor, Plain)
        return self.result.predictor.fit.structure.df / self.result.model.eta.shape[1]

    @cached_property
    def _in_folds(self) -> list[Indices]:
        return [Indices.of(own) for own in self.result.in_folds()]


def leaves_signal(fit: Fit, n_responses: int) -> bool:
    """Whether the residuals go with a column, its square or all columns, beyond what any of the responses' would."""
    task, own = fit.task, residuals(fit)
    trends, bends = task.design.transpose_dot(own, own)
    largest = max((trends**2).max(), (bends**2).max() / 2) / task.likelihood.n
    return bool(largest > chance_gain(2 * task.n_varying * n_responses) or has_trends(fit, LEVEL / n_responses))


def _squared_errors(result: Result, response: Response) -> Array:
    """Of each row when held out, or NaN. The two models that are compared need not have one likelihood."""
    (rows, weights, eta), n = result.held_out(), len(response.y)
    means = result.model.link.mean(eta) * (1.0 if response.exposure is None else response.exposure[rows])
    squares = ((response.y[rows] - means) / response.gaussian.scale) ** 2
    with np.errstate(invalid="ignore"):
        return np.bincount(rows, weights * squares, n) / np.bincount(rows, weights, n)
