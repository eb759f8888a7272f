"""Inference for several responses. What concerns y is done for each; the shared indices are measured on all at once."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from steinindex._common.aliases import Array
from steinindex._estimators.responses import leaders, responses_like, responses_of
from steinindex._estimators.validation import require_same_order
from steinindex._inference.training import Training, last_step, progress, require_index_model
from steinindex._likelihoods import Combinations
from steinindex._search.refinement.refine import link_left_out, refine
from steinindex._search.structures.sparse import Sparse, as_sparse
from steinindex._search.structures.structured import with_simplest_link


@dataclass(frozen=True, eq=False)
class Trainings:
    """A model of one response or of several, with its training data."""

    model: Any
    arguments: tuple[Any, ...]  # of `Training.of`

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, sample_weight: Any, groups: Any, exposure: Any) -> Self:
        require_index_model(estimator := last_step(model)[0])
        return cls(estimator, (model, X, y, sample_weight, groups, exposure))

    @property
    def names(self) -> list[Any]:
        """Of the responses; empty if there is only one."""
        return list(getattr(self.model, "estimators_", ()))

    def one(self, response: Any = None) -> Training:
        return Training.of(*self.arguments, response=response)

    def by_response(
        self, doing: str, table: Callable[[Training], pd.DataFrame], applies: Callable[[Any], Any] = lambda model: True
    ) -> pd.DataFrame:
        """For several responses, the tables of those whose model it `applies` to, under a column `response`."""
        # Where it applies to none, the first says why.
        names = [name for name in self.names if applies(self.model.estimators_[name])] or self.names[:1] or [None]
        parts = [(name, table(self.one(name))) for name in progress(self.model, names, doing)]
        return stacked(parts).reset_index(drop=True) if self.names else parts[0][1]

    def by_indices(self, doing: str, table: Callable[[Training], pd.DataFrame], counter: str) -> pd.DataFrame:
        """The table of the shared indices, with None as its `response`, and those of any responses with their own.

        The column `counter` runs on from each table to the next.
        """
        parts, start = [], 0
        for name, training in progress(self.model, self.of_indices(), doing):
            own = table(training)
            parts.append((name, own.assign(**{counter: own[counter] + start})))
            start += training.model.n_components_ if counter == "component" else own[counter].nunique()
        return stacked(parts) if self.names else parts[0][1]

    def of_indices(self) -> Iterator[tuple[Any, Training]]:
        """One for each set of indices, with the name of the response that has them to itself, or None."""
        if not self.names:
            yield None, self.one()
            return
        for place in leaders(shares := self.model.shares_indices_):
            name = self.names[place]
            yield (None, self._joint(name)) if shares[place] else (name, self.one(name))

    def _joint(self, name: Any) -> Training:
        """Of a model of the responses' combinations, on the indices that the named response shares."""
        model, X, y, sample_weight, groups, exposure = self.arguments
        require_same_order(X, y=y)
        X, member = last_step(model, X)[1], copy.copy(self.model.estimators_[name])
        plain = self.one(name)
        values = responses_like(self.model, y, plain.task.design.n_rows)
        given = self.model._design_like_training(X, sample_weight).weights * ~np.isnan(values).all(axis=1)
        base = Training.of(member, X, _filled(values[:, self.names.index(name)], given), given, groups, exposure)
        weights, rates = base.plain_design.weights, exposure is not None
        exposure = member._exposure_for(exposure, len(weights)) if rates else None
        combinations = Combinations.of(responses_of(self.model, values, self.names, weights, exposure), weights)

        task = replace(base.task.reweighted(weights), likelihood=combinations.pilot(), link=member.link)
        fit, rows = refine(task, Sparse.of_indices(base.indices + base.origin), 0), np.arange(len(weights))
        task = replace(task, likelihood=combinations.likelihood(link_left_out(fit), rows))
        fit = with_simplest_link(refine(task, Sparse.of_indices(base.indices + base.origin), 0), 0)
        terms = fit.smooth.terms.fitted(fit.smooth.term_coefficients, task.columns)
        member.link_, member.loss_ = fit.link().of_other_indices(as_sparse(fit).coefficients), task.likelihood.name
        member.terms_ = {key: terms[column] for key, column in zip(member.terms_, member._term_columns, strict=True)}
        member.feature_importances_ = self.model.feature_importances_
        observed = task.likelihood.linear_problem()[0]
        labels = plain.labels, plain.column_labels
        return Training(member, *labels, base.plain_design, fit.task, base.units, observed)


def _filled(y: Array, weights: Array) -> Array:
    return np.where(np.isnan(y), np.nanmedian(y[weights > 0]), y)


def stacked(parts: list[tuple[Any, pd.DataFrame]]) -> pd.DataFrame:
    """Tables, each with the name of its response."""
    table = pd.concat([own for _, own in parts if len(own)] or [parts[0][1]])
    names = [name for name, own in parts for _ in range(len(own))]
    table.insert(0, "response", pd.Series(names, table.index, object))
    return table
