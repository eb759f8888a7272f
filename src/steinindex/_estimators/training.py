"""The record that a fit hands to inference: the index model, and its training data as the fit read them."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier, is_regressor

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_covariance, weighted_mean
from steinindex._common.wording import listed, quoted
from steinindex._design import Design
from steinindex._design.columns import Columns
from steinindex._design.copies import merged_copies
from steinindex._design.dependence import FEWEST_GROUPS, runs_of, within
from steinindex._design.outliers import read_again
from steinindex._design.units import Units
from steinindex._estimators.index_model import LEAST_ROWS
from steinindex._estimators.pipelines import coefficient_labels, feature_labels, last_step, require_index_model
from steinindex._estimators.planning import holds_out_periods, named_columns
from steinindex._estimators.responses import are_several, checked_responses, responses_like
from steinindex._estimators.survival import IndexSurvival
from steinindex._estimators.survival_times import checked_times, cox_likelihood, require_comparisons
from steinindex._estimators.validation import (
    checked_groups,
    checked_response,
    require_rows,
    require_same_order,
    require_varying,
)
from steinindex._likelihoods import Cox, HeavyTailed, Likelihood, Multinomial, Ordinal, Response
from steinindex._predictor.link import Link
from steinindex._search import constants
from steinindex._search.noise import outlying_rows
from steinindex._search.refinement.refine import refine
from steinindex._search.refinement.task import Task
from steinindex._search.structures.sparse import Sparse
from steinindex._smooths import Term
from steinindex._solvers.unfolding import square_unfolding

_NONE = np.zeros(0, int)


def checked_target(model: Any, y: Any, design: Design) -> Array:
    """y as this kind of model reads it. One that is not yet fitted may take several responses."""
    if isinstance(model, IndexSurvival):
        return checked_times(y, design.n_rows, model.cause)
    if are_several(y) and is_regressor(model) and not hasattr(model, "components_"):
        return checked_responses(y, design.n_rows)[0]
    y = checked_response(model, y, design, None if is_classifier(model) else np.float64)
    require_varying(y, design)
    return y


def require_as_fitted(model: Any, **per_row: Any) -> None:
    """Without what the fit was given, its rows would pass for independent, equal or comparable when they are not."""
    if absent := [name for name in getattr(model, "fitted_with_", ()) if per_row[name] is None]:
        raise ValueError(f"The model was fitted with {listed(absent)}, which must be passed here too.")


@dataclass(frozen=True, eq=False)
class Training:
    model: Any
    labels: list[Any]  # of the coefficients
    column_labels: list[Any]  # of the input columns
    design: Design
    likelihood: Likelihood  # the model's; its weights are zero in the rows that were left out
    units: Units
    numeric: Response | None = None  # y, if it is one column of numbers
    strata: Array | None = None  # the labels of a survival y
    centres: Array | None = None  # the codes of groups that are too few for cluster errors
    n_copies: int = 0  # rows that repeat another exactly, and count as one draw with it
    n_set_aside: int = 0  # rows whose y is a code or a slip
    n_without_y: int = 0  # rows in which this response, of several, has a gap

    @classmethod
    def of(
        cls,
        model: Any,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        exposure: Any = None,
        *,
        response: Any = None,
        in_time: bool = False,
    ) -> "Training":
        """`response` chooses one of several, which has no weight in its gaps. Groups `in_time` are periods."""
        require_same_order(X, y=y, sample_weight=sample_weight, groups=groups, exposure=exposure)
        model, X, names = last_step(model, X)
        require_index_model(model)
        require_as_fitted(model, sample_weight=sample_weight, groups=groups, exposure=exposure)
        design, are_counts = model._design_like_training(X, sample_weight), model.weight_kind == "frequency"
        n_given = np.count_nonzero(design.weights)
        if response is not None or hasattr(model, "estimators_"):
            model, y, design = _one_of_several(model, y, design, response)
        require_rows(design, LEAST_ROWS, are_counts)
        units, weights = Units.of(design.weights, are_counts, checked_groups(groups, design.n_rows))
        design = read_again(design.reweighted(weights), model._reading)[0]
        if model._imputation and model._imputation.had_gaps.any():
            design = design.filled(model._imputation)
        y = checked_target(model, y, design)
        numeric, likelihood = _likelihood(model, y, weights, exposure)
        labels = coefficient_labels(model, names), feature_labels(names, model.support_.shape)
        strata = y["stratum"] if "stratum" in getattr(model, "_fields", ()) else None
        design = model._informative(design, likelihood)
        training: Training = cls(model, *labels, design, likelihood, units, numeric, strata)
        training = replace(training, n_without_y=int(n_given - np.count_nonzero(weights)))
        if groups is None and not are_counts:
            training = _with_copies_merged(training)
        training = _with_noise(training) if numeric else training
        return training if in_time else _with_dependence(training)

    def among(self, kept: Array) -> Self:
        """For a mask of the rows. The columns stay standardised as they were."""
        return self._reweighted(self.weights * kept)

    def _reweighted(self, weights: Array) -> Self:
        units = self.units.among(weights > 0)
        weights = weights * (units.repeats.sum() / weights.sum())
        numeric = self.numeric and self.numeric.reweighted(weights)
        return replace(self, likelihood=self.likelihood.reweighted(weights), units=units, numeric=numeric)

    # The data

    @property
    def columns(self) -> Columns:
        return self.model._columns

    @property
    def weights(self) -> Array:
        return self.likelihood.weights

    @property
    def rows_are_alike(self) -> bool:
        """Whether the draws are independent and of equal weight."""
        return self.units.groups is None and np.allclose(self.weights, self.units.repeats)

    @cached_property
    def observed(self) -> Array:
        """What `link` predicts: y, y per unit of exposure, each class's indicator, or a working η."""
        likelihood = self.likelihood
        if self.numeric:
            return self.numeric.y / self.numeric.sizes
        if self.has_class_curves:
            return self.indicators
        return (self.eta + likelihood.residuals(self.eta) / likelihood.expected_curvature(self.eta)[:, 0])[:, 0]

    @property
    def has_class_curves(self) -> bool:
        """Ordered classes have none, but one curve for all."""
        return isinstance(self.likelihood, Multinomial)

    @property
    def indicators(self) -> Array:
        """Of each row's class, among `classes_`."""
        ranks = self.model.link_.ranks
        return 1.0 * (self.likelihood.y[:, None] == (np.arange(len(self.model.classes_)) if ranks is None else ranks))

    def column_of(self, key: Any, parameter: str) -> int:
        """An input column, from its name or position."""
        labels = self.column_labels
        if isinstance(key, Integral) and not isinstance(key, bool) and 0 <= int(key) < len(labels):
            return int(key)
        if not isinstance(key, str | tuple) or key not in labels:
            raise ValueError(f"{parameter} must name a column of X, such as {quoted(labels, 4)}; got {key!r:.60}.")
        return labels.index(key)

    def numbers_of(self, column: int) -> Array:
        """An input column's values, or their positions among its levels, with NaN for gaps."""
        return self.model._numbers_of(self.design, np.array([column]))[column]

    @cached_property
    def n_informative(self) -> float:
        """The draws that parameters can use up, whatever their weights."""
        return self.likelihood.reweighted(self.units.repeats).n_informative

    @cached_property
    def adjusted_for(self) -> Array:
        """Input columns."""
        return named_columns(self.model, "adjust_for", self.columns)

    def gaps(self, positions: Array) -> Array:
        """Mask of the rows and these columns of the design. For a factor, the level of its gaps has them."""
        reading, columns = self.design.reading, self.columns
        assert reading is not None
        gaps, may_have = np.zeros((self.design.n_rows, len(positions)), bool), reading.applies[positions]
        if may_have.any():
            gaps[:, may_have] = reading.are_gaps(self.design.raw_columns(positions[may_have]), positions[may_have])
        for column, levels in columns.levels.items():
            if len(levels) > 1 and levels[-1] is None:
                is_level = positions == columns.coefficients_of(column)[-1]
                gaps[:, is_level] = self.design.raw_columns(positions[is_level]) == 1
        return gaps & (self.design.weights > 0)[:, None]

    @cached_property
    def gap_shares(self) -> Array:
        """For each input column, the share of the rows in which it is missing."""
        design, columns, reading = self.design, self.columns, self.design.reading
        assert reading is not None
        counts, shares = self.units.repeats / self.units.repeats.sum(), np.zeros(columns.count)
        if len(numbers := np.flatnonzero(reading.applies)):
            shares[columns.owners[numbers]] = design.filled(None).map_columns(
                lambda values, some: reading.are_gaps(values.T, some).T @ counts, numbers
            )
        for column in columns.levels:
            shares[column] = np.sum(counts @ self.gaps(columns.coefficients_of(column)[-1:]))
        return shares

    # The index model

    @cached_property
    def link(self) -> Link:
        return self.model.link_.curve

    @cached_property
    def terms(self) -> dict[int, Term]:
        """By input column."""
        return dict(zip(self.model._term_columns.tolist(), self.model.terms_.values(), strict=True))

    @cached_property
    def numbers(self) -> dict[int, Array]:
        """For each term, its column's values or their positions among its levels, with NaN for gaps."""
        return self.model._numbers_of(self.design, self.model._term_columns)

    def term_at(self, column: int, numbers: Array) -> Array:
        """What a term adds to η: (rows, outputs)."""
        return self.terms[column].at(numbers).reshape(len(numbers), -1) @ np.linalg.pinv(self.link.units)

    @cached_property
    def term_eta(self) -> Array:
        none = np.zeros((self.design.n_rows, len(self.link.units)))
        return sum((self.term_at(column, numbers) for column, numbers in self.numbers.items()), none)

    @cached_property
    def directions(self) -> Array:
        """For standardised columns: (d, k)."""
        return (self.model.components_.reshape(-1, self.design.n_columns) * self.design.statistics.scale).T

    @cached_property
    def indexed(self) -> Array:
        """The input column of each coefficient that some index uses."""
        return self.columns.owners[self.directions.any(axis=1)]

    @cached_property
    def only_in_terms(self) -> Array:
        """The input columns that have a term and no weight."""
        return np.setdiff1d(list(self.terms), self.indexed)

    @cached_property
    def indices(self) -> Array:
        """In the units of `transform`."""
        design, used = self.design, np.flatnonzero(self.directions.any(axis=1))
        if len(used) > constants.MOST_PARAMETERS:
            return design.dot(self.directions) + self.origin
        return design.columns(used) @ self.directions[used] + self.origin

    @property
    def origin(self) -> Array:
        """The indices of the mean row."""
        statistics = self.design.statistics
        return (statistics.mean - self.model.mean_.ravel()) / statistics.scale @ self.directions

    @cached_property
    def spreads(self) -> Array:
        """The standard deviations of the indices."""
        return np.sqrt(weighted_mean((self.indices - self.origin) ** 2, self.weights)) + 1e-300

    @cached_property
    def eta(self) -> Array:
        return self.link.of_indices(self.indices) + self.term_eta

    @property
    def constant_eta(self) -> Array:
        """That of the best model without any column."""
        return np.tile(self.likelihood.constant(), (self.design.n_rows, 1))

    @cached_property
    def link_input(self) -> Array:
        """What the link takes for the index model's predictions."""
        return self.model._joined(self.indices, self.model._terms_at(self.numbers))

    @cached_property
    def trend(self) -> Array:
        """The straight line that is nearest to the link: (k, outputs)."""
        k = self.indices.shape[1]
        covariance = weighted_covariance(np.hstack([self.indices, self.eta - self.term_eta]), self.weights)
        return np.linalg.lstsq(covariance[:k, :k], covariance[:k, k:])[0]

    @cached_property
    def has_trend(self) -> bool:
        """Whether that line sees the indices nearly as well as the link does."""
        line, curve = self.indices @ self.trend, self.eta - self.term_eta
        explained, total = (weighted_covariance(values, self.weights).trace() for values in (line, curve))
        return bool(len(self.trend) <= line.shape[1] and explained >= total / 2)

    @cached_property
    def low_rank_moves(self) -> list[Array] | None:
        """For each direction of a low-rank model, a basis of the changes that keep its rank: (d, parameters)."""
        if self.model.rank_ is None or not self.model.n_components_:
            return None
        unfolding, moves = square_unfolding(self.design.sample_shape), []
        for matrix in unfolding.unfold(self.model.components_.reshape(-1, self.design.n_columns)):
            left, _, right = np.linalg.svd(matrix)
            rank = min(np.linalg.matrix_rank(matrix, 1e-8), self.model.rank_)
            rows, columns = np.nonzero(np.minimum.outer(np.arange(len(left)), np.arange(len(right))) < rank)
            basis = unfolding.fold(left.T[rows, :, None] * right[columns, None, :])
            moves.append((basis * self.design.statistics.scale).T)
        return moves

    @cached_property
    def selected(self) -> Array:
        """Mask of the design's columns that are on the model's short list."""
        return self.model.selected_.ravel()[self.columns.owners] & self.design.statistics.varies

    @cached_property
    def strongest(self) -> Array:
        """The design's columns that vary, by falling importance."""
        order = np.argsort(-self.model.feature_importances_.ravel()[self.columns.owners], kind="stable")
        return order[self.design.statistics.varies[order]]


def _likelihood(model: Any, y: Array, weights: Array, exposure: Any) -> tuple[Response | None, Likelihood]:
    if isinstance(model, IndexSurvival):
        return None, _survival(model, y, weights, exposure)
    if is_classifier(model):
        return None, _classes(model, y, weights, exposure)
    exposure = None if exposure is None else model._exposure_for(exposure, len(y))
    numeric, link = Response.of(y, weights, exposure, model.loss, model.link == "linear"), model.link_
    return numeric, numeric.as_fitted(model.loss_, model.variance_shape_, link.inverse_link, link.shift, link.scale)


def _with_copies_merged(training: Training) -> Training:
    merged = merged_copies(training.design, training.likelihood.outcomes, None)
    if merged is None:
        return training
    n_copies = np.count_nonzero(training.weights) - np.count_nonzero(merged[0])
    return replace(training._reweighted(merged[0]), n_copies=int(n_copies))


def _with_noise(training: Training) -> Training:
    """Without the codes and slips of y, and with the shape of any heavy tails."""
    assert training.numeric is not None
    task = Task(training.design.reweighted(training.weights), training.columns, training.likelihood, "auto", _NONE)

    def pilot() -> Any:
        centred = training.eta - weighted_mean(training.eta, training.weights)
        return refine(task, Sparse.of_indices(centred[:, : int(np.ptp(training.eta) > 0)]), 0, training.eta)

    if (aside := outlying_rows(pilot, training.numeric)).any():
        training = replace(training.among(~aside), n_set_aside=int(aside.sum()))
    if training.model.loss_ != "robust":
        return training
    residuals = training.likelihood.residuals(training.eta)[:, 0] * (training.weights > 0)
    return replace(training, likelihood=HeavyTailed.fitted(training.likelihood, residuals))


def _with_dependence(training: Training) -> Training:
    """A few groups become a factor. Then, as under a splitter in time, the residuals say whether rows are dependent."""
    units, likelihood, centres = training.units, training.likelihood, None
    if units.groups is not None and units.count < FEWEST_GROUPS:
        centres = units.groups
    elif units.groups is not None or not holds_out_periods(training.model, likelihood.y):
        return training
    residuals = likelihood.residuals(training.eta)
    residuals = residuals if centres is None else within(centres, residuals, training.weights)
    runs = runs_of(np.sqrt(training.weights)[:, None] * residuals)
    return replace(training, units=replace(units, groups=runs), centres=centres)


def _one_of_several(model: Any, y: Any, design: Design, response: Any) -> tuple[Any, Array, Design]:
    if not hasattr(model, "estimators_"):
        raise ValueError(f"response={response!r} is for a model of several responses, but this one has one.")
    if response not in model.estimators_:
        raise ValueError(
            f"The model has several responses. Pass response= with one of {listed(map(repr, model.estimators_))}."
        )
    values = responses_like(model, y, design.n_rows)[:, list(model.estimators_).index(response)]
    weights = design.weights * ~np.isnan(values)
    return model.estimators_[response], np.nan_to_num(values), design.reweighted(weights)


def _survival(model: IndexSurvival, times: Array, weights: Array, exposure: Any) -> Cox:
    if exposure is not None:
        raise ValueError("exposure is for counts, but the model is of survival times.")
    if times.dtype.names != model._fields:
        raise ValueError(f"The model was fitted to a y of {quoted(model._fields or ())}, so this one needs the same.")
    require_comparisons(likelihood := cox_likelihood(times, weights, model.weight_kind == "frequency"))
    return likelihood


def _classes(model: Any, y: Array, weights: Array, exposure: Any) -> Likelihood:
    if exposure is not None:
        raise ValueError("exposure is for counts, but the model is a classifier.")
    matches = y[:, None].astype(object) == model.classes_.astype(object)
    if (unknown := ~matches.any(axis=1) & (weights > 0)).any():
        raise ValueError(f"y has classes that the model was not fitted to: {quoted(np.unique(y[unknown]))}.")
    if model.order_ is not None:
        return Ordinal.of(model.link_.ranks[matches.argmax(axis=1)], weights, len(model.classes_))
    return Multinomial(matches.argmax(axis=1), weights, len(model.classes_))
