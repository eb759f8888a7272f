"""Tests of whether columns matter to a kernel model, given all the others.

A column that only goes with an interaction of others has a main effect in any additive fit, so a test of its term would
find it. These tests use what is its own: the residual of its regression on the other columns. That has no bearing on y
under the null, however poor the model of y is. They follow Liu, Katsevich, Janson and Ramdas's distilled tests.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._common.linalg import positive_part, weighted_mean
from steinindex._inference.training import Training

UNITS_PER_SCORE = 15  # with fewer, a sandwich variance of many scores leaves a test no power
MOST_PARTNERS = 12  # the most important other columns, with which an interaction is tested
RIDGE = 1e-4  # of a line's sum of squares, so that more lines than rows can be solved for


@dataclass(frozen=True, eq=False)
class Conditional:
    training: Training

    def p_values(self, columns: Array) -> tuple[float, float]:
        """For these input columns together: that of their main effects, and that of their interactions, or NaN."""
        task, model, design = self.training.task, self.training.model, self.training.plain_design
        weights, positions = task.likelihood.weights, task.columns.coefficients_of(columns)
        values = design.columns(positions)
        eta = self._eta_without(columns, positions, values)
        own, residuals = self._unexplained(columns, values), task.likelihood.derivatives(eta)[0]
        residuals = self._unexplained(columns, residuals)
        main = [own]
        if len(positions) == 1 and len(np.unique(values)) > 2:  # a curve may have no trend
            main += [own * (values - own), self._unexplained(columns, own**2)]
        importances = np.where(
            np.isin(task.columns.owners, columns), 0, model.feature_importances_[task.columns.owners]
        )
        room = min(int(self.training.units.count // (UNITS_PER_SCORE * own.shape[1] * eta.shape[1])), MOST_PARTNERS)
        partners = np.tanh(
            design.columns(np.sort(np.argsort(-importances)[: min(room, np.count_nonzero(importances))]))
        )
        products = (own[:, :, None] * (partners - weighted_mean(partners, weights))[:, None]).reshape(len(own), -1)
        return self._p_value(np.hstack(main), residuals), self._p_value(products, residuals)

    def _eta_without(self, columns: Array, positions: Array, values: Array) -> Array:
        """With these columns taken for gaps."""
        training, link = self.training, self.training.model.link_
        indices = training.indices + training.origin - values @ training.directions[positions]
        parts = zip(training.model._term_columns, training.model.terms_.values(), self._terms, strict=True)
        terms = sum(0 * part + term.gap if column in columns else part for column, term, part in parts)
        return link.of_indices(indices) + terms @ np.linalg.pinv(link.units)

    def _unexplained(self, columns: Array, values: Array) -> Array:
        """What the terms of all other columns leave."""
        task, (functions, gram) = self.training.task, self._functions
        weights, others = task.likelihood.weights, ~np.isin(task.terms.owners, columns)
        values = values - weighted_mean(values, weights)
        moments = (functions.T @ (weights[:, None] * values))[others]
        coefficients = np.zeros((len(others), values.shape[1]))
        coefficients[others] = np.linalg.solve(gram[np.ix_(others, others)], moments)
        return values - functions @ coefficients

    def _p_value(self, features: Array, residuals: Array) -> float:
        """Of the products' sums, with a variance from their own squares."""
        units = self.training.units
        scores = (features[:, :, None] * residuals[:, None]).reshape(len(features), -1)
        scores = self.training.task.likelihood.weights[:, None] * scores
        sums = units.summing @ scores
        variances, axes = positive_part(sums.T @ sums)
        if not len(variances):
            return np.nan
        return float(stats.chi2.sf(np.sum((scores.sum(axis=0) @ axes) ** 2 / variances), len(variances)))

    @cached_property
    def _terms(self) -> list[Array]:
        parts = self.training.model._terms_on(self.training.plain_design).values()
        return [part.reshape(len(part), -1) for part in parts]

    @cached_property
    def _functions(self) -> tuple[Array, Array]:
        """Those of the terms, centred, and their penalised Gram matrix. Curves are shrunk, and lines hardly."""
        task, weights = self.training.task, self.training.task.likelihood.weights
        functions = task.terms.values - weighted_mean(task.terms.values, weights)
        gram = functions.T @ (weights[:, None] * functions)
        is_line = task.terms.per_function([piece.kind == "line" for piece in task.terms.pieces])
        return functions, gram + np.diag(np.where(is_line, RIDGE * gram.diagonal(), 1.0) + 1e-9)


def for_kernel(training: Training, of_terms: Array) -> Array:
    """The p-value of each input column, from those of its term. Interactions are tested if all columns have one."""
    tests, p_values = Conditional(training), of_terms.copy()
    for column in training.free_terms:
        main, interactions = tests.p_values(np.array([column]))
        p_values[column] = np.maximum(of_terms[column], np.nan_to_num(main, nan=1.0))
        if not (training.task.n_varying or np.isnan(interactions) or training.units.are_too_few):
            p_values[column] = min(2 * np.fmin(p_values[column], interactions), 1.0)
    return p_values
