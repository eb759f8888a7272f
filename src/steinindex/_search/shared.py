"""Indices that several responses share, and each response's own link on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_covariance
from steinindex._design.outliers import Outliers
from steinindex._likelihoods import Combinations, Response
from steinindex._search import constants
from steinindex._search.heldout import Folds
from steinindex._search.members.model import Description, Fitted
from steinindex._search.members.plain import Plain
from steinindex._search.members.shrinkage import Shrunk
from steinindex._search.noise import outlying_rows, under, with_best_likelihood
from steinindex._search.refinement.refine import link_left_out, refine
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.search import Result, search
from steinindex._search.stacking.member import Member, in_step_with_y
from steinindex._search.stacking.signal import has_room_for_trends, has_trends
from steinindex._search.stacking.stack import Stack
from steinindex._search.structures.probes import residuals
from steinindex._search.structures.sparse import Sparse, as_sparse
from steinindex._search.structures.structured import Plan, with_simplest_link
from steinindex._solvers.vectors import chance_gain

UNEQUAL = 2.0  # the ratio of the combinations' noise variances from which weighting them is worth a second search


@dataclass(frozen=True, eq=False)
class Indices:
    """Those of one fit to the combinations."""

    task: Task
    coefficients: Array  # for Z
    to_fit: Array  # their values for fitting a link, which are left-out ones if the fit was shrunk

    @classmethod
    def of(cls, predictor: Fitted) -> Self:
        assert isinstance(predictor, Plain | Shrunk)
        task, structure = predictor.task, predictor.fit.structure
        own = predictor.coefficients if isinstance(predictor, Shrunk) else structure.directions(task.design.n_columns)
        return cls(task, own, structure.indices)

    @cached_property
    def values(self) -> Array:
        return self.task.design.dot(self.coefficients) if self.coefficients.size else self.to_fit

    def predicted(self, like: Fit, shares: Array, rows: Array) -> Array:
        """η at these rows, from a link like that of a fit to all rows, but on a fold's shares of them."""
        if not like.task.likelihood.weights @ shares:  # the response was observed in this fold alone
            return like.smooth.eta[rows]
        fit = refine(like.task.on_shares(shares), Sparse.of_indices(self.to_fit), 0)
        link = fit.link()
        eta = link.of_indices(self.values[rows] @ as_sparse(fit).coefficients)
        return link.damped(eta + fit.moderated.term_eta[rows])


@dataclass(frozen=True, eq=False)
class Shared:
    result: Result  # for the combinations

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
        plan = replace(plan, additive=False, is_stacked=False)
        result = search(task, None, outliers, plan, folds, announce)
        rows, weights, eta = result.held_rows, result.held_weights, result.stack.index.held_out
        left = task.likelihood.on_rows(rows).residuals(eta)
        variances = np.linalg.eigvalsh(weighted_covariance(left, weights))
        if variances[-1] > UNEQUAL * variances[0]:
            task = replace(task, likelihood=combinations.likelihood(eta, rows).reweighted(task.likelihood.weights))
            result = search(task, None, outliers, plan, folds, announce)
        return cls(result)

    @property
    def is_short(self) -> bool:
        """Whether the indices have few parameters."""
        return self.result.model.structure != "dense"

    def linked(self, response: Response) -> Result:
        """The model of one response, with its own likelihood and link."""
        indices, base = self._indices, self._indices.task
        response = response.reweighted(base.likelihood.weights * (response.weights > 0))
        task = replace(base.reweighted(response.weights), likelihood=response.pilot(), positive=False)
        fit = refine(task, Sparse.of_indices(indices.to_fit), 0)
        if (aside := outlying_rows(lambda: fit, response)).any():
            response = response.reweighted(response.weights * ~aside)
            fit = under(response.pilot(), fit)
        fit = with_simplest_link(with_best_likelihood(fit, response), 0)
        folds, in_folds = self.result.stack.folds, self.result.stack.index.in_folds
        if in_folds is None:
            held_out = fit.task.likelihood.without_tuning(link_left_out(fit), self._df_for_each, task.draws)[folds.rows]
        else:
            parts = zip(in_folds, folds.training.T, folds.tests, strict=True)
            held_out = np.vstack([Indices.of(fold).predicted(fit, shares, test) for fold, shares, test in parts])
        index = Member(Plain(fit), in_step_with_y(self._model(fit), response), held_out)
        return replace(self.result, stack=Stack({"index": index}, fit.task, folds, response), set_aside=aside)

    def falls_short(self, shared: Result, alone: Result, response: Response) -> bool:
        """Whether the index model of a response's own search predicts it better than the one that `linked` gave."""
        if not self.result.model.directions.size:
            return alone.model.support.sum() > shared.model.support.sum()
        errors = np.array([_squared_errors(result, response) for result in (shared, alone)])
        task = shared.stack.task
        task = task.reweighted(task.likelihood.weights * ~np.isnan(errors).any(axis=0))
        before, after = errors = np.nan_to_num(errors)
        totals = errors @ task.likelihood.weights + 1e-300
        gain = task.likelihood.n * np.log(totals[0] / totals[1])
        if not self.is_short:  # weights on every column are no simpler for being shared
            return bool(gain > 0)
        # Two fits that nearly agree differ by many standard errors, however little. A further index has a penalty.
        penalty = task.column_penalty + constants.INDEX_PENALTY
        return bool(gain > penalty and shared.stack.folds.lead(before - after, task) > constants.SIGNAL_MARGIN)

    def _model(self, fit: Fit) -> Description:
        """With the very directions of the combinations' model, whatever order and signs this link would prefer."""
        joint, coefficients = self.result.model, self._indices.coefficients @ as_sparse(fit).coefficients
        model = Description.build(joint.structure, fit, coefficients, np.count_nonzero(coefficients, axis=1) > 0)
        link = model.link.of_other_indices(np.linalg.lstsq(joint.directions, model.directions)[0])
        return replace(model, directions=joint.directions, link=link, support=joint.support)

    @cached_property
    def _indices(self) -> Indices:
        return Indices.of(self.result.stack.index.fit)

    @property
    def _df_for_each(self) -> float:
        """The directions' parameters, shared out among the combinations that they were fitted to."""
        fit = self.result.stack.index.fit
        return fit.fit.structure.df / self.result.model.eta.shape[1] if isinstance(fit, Plain) else 0.0


def with_shared_index(alone: Result, shared: Result) -> Result:
    """The stack of a response's own search, with the shared index model in the place of its own."""
    index = shared.stack.index
    by_row = _by_row(shared, index.held_out[:, 0], len(index.model.eta))[:, None]
    held_out = np.where(np.isnan(by_row), index.model.eta, by_row)[alone.held_rows]
    stack = replace(alone.stack, members=alone.stack.members | {"index": replace(index, held_out=held_out)})
    return replace(alone, stack=stack, selected=shared.selected)


def leaves_signal(shared: Result, n_responses: int) -> bool:
    """Whether the residuals go with a column, its square or all columns, beyond what any of the responses' would."""
    assert isinstance(plain := shared.stack.index.fit, Plain)
    fit = plain.fit
    task, own = fit.task, residuals(fit)
    trends, bends = task.design.transpose_dot(own, own)
    largest = max((trends**2).max(), (bends**2).max() / 2) / task.likelihood.n
    if largest > chance_gain(2 * task.n_varying * n_responses):
        return True
    return has_room_for_trends(fit) and has_trends(fit, constants.SIGNAL_LEVEL / n_responses)


def _squared_errors(result: Result, response: Response) -> Array:
    """Of each row when held out, or NaN. The two models that are compared need not have one likelihood."""
    rows = result.held_rows
    errors = response.y[rows] - result.stack.held_out_means["index"] * response.sizes[rows]
    return _by_row(result, (errors / response.gaussian.scale) ** 2, len(response.y))


def _by_row(result: Result, values: Array, n: int) -> Array:
    """The mean of each row's held-out values, or NaN if it has none."""
    rows, weights = result.held_rows, result.held_weights
    with np.errstate(invalid="ignore"):
        return np.bincount(rows, weights * values, n) / np.bincount(rows, weights, n)
