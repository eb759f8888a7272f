"""A fitted estimator and its training data, turned back into the task and the fit that the search ended with."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from tqdm.auto import tqdm

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_covariance
from steinindex._common.wording import listed, quoted
from steinindex._design import Design
from steinindex._design.outliers import read_again
from steinindex._estimators.index_model import LEAST_ROWS, IndexModel
from steinindex._estimators.planning import forced_columns, named_columns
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
from steinindex._inference.sandwich import Units
from steinindex._likelihoods import Cox, HeavyTailed, Likelihood, Multinomial, Quasi, Response
from steinindex._search import constants
from steinindex._search.members.additive import knots_for
from steinindex._search.noise import outlying_rows
from steinindex._search.refinement.refine import left_out, refine
from steinindex._search.refinement.task import Fit, Structure, Task
from steinindex._search.structures.sparse import Sparse
from steinindex._smooths import Term, TermBasis, pieces_of

Step = TypeVar("Step")
Result = TypeVar("Result")

RUN_LENGTH = 4  # times the autocorrelation time, beyond which neighbouring runs are nearly independent


def last_step(model: Any, X: Any = None) -> tuple[Any, Any, Any]:
    """The estimator that ends a pipeline, X as that step sees it, and the names of its columns, or None."""
    names = None
    while isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            if step not in (None, "passthrough"):
                names = getattr(step, "feature_names_in_", names)
                names = step.get_feature_names_out(names) if hasattr(step, "get_feature_names_out") else None
                X = X if X is None else step.transform(X)
        model = model[-1]
    return model, X, getattr(model, "feature_names_in_", names)


def feature_labels(names: Any, shape: tuple[int, ...]) -> list[Any]:
    """Names if there are any, and otherwise what indexes a sample."""
    if names is not None:
        return list(names)
    return list(range(shape[0]) if len(shape) == 1 else np.ndindex(shape))


def coefficient_labels(model: Any, names: Any) -> list[Any]:
    """For the entries of a component. `names` are those of the input columns."""
    if isinstance(model, IndexModel) and model._columns.levels:
        return list(model.coefficient_names_)
    return feature_labels(names, model.components_.shape[1:])


def progress(model: Any, steps: Iterable[Step], doing: str, total: int | None = None) -> Iterable[Step]:
    """With a progress bar, if the model is verbose."""
    return tqdm(steps, doing, total, leave=False, disable=not model.verbose)


def require_index_model(model: Any) -> None:
    if not isinstance(model, IndexModel):
        raise TypeError(
            f"Expected an IndexRegressor, IndexClassifier or IndexSurvival, or a Pipeline of one; "
            f"got {type(model).__name__}."
        )


def checked_target(model: Any, y: Any, design: Design) -> Array:
    """y as this kind of model reads it. One that is not yet fitted may take several responses."""
    if isinstance(model, IndexSurvival):
        return checked_times(y, design.n_rows)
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
    plain_design: Design  # the task's, with the columns that have only a term
    task: Task  # a heavy-tailed likelihood stands as squared error, until `fitted` sees the residuals
    units: Units
    observed: Array  # what the link predicts: y, y per unit of exposure, each class's indicator, or a working η
    numeric: Response | None = None  # y, if it is one column of numbers
    has_indices: bool = True  # if not, the model's are left out of `directions` and `indices`
    strata: Array | None = None  # the labels of a survival y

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
    ) -> Self:
        """`response` chooses one of several, which has no weight in its gaps."""
        require_same_order(X, y=y, sample_weight=sample_weight, groups=groups, exposure=exposure)
        model, X, names = last_step(model, X)
        require_index_model(model)
        require_as_fitted(model, sample_weight=sample_weight, groups=groups, exposure=exposure)
        design, are_counts = model._design_like_training(X, sample_weight), model.weight_kind == "frequency"
        if response is not None or hasattr(model, "estimators_"):
            model, y, design = _one_of_several(model, y, design, response)
        require_rows(design, LEAST_ROWS, are_counts)
        units, weights = Units.of(design.weights, are_counts, checked_groups(groups, design.n_rows))
        design = read_again(design.reweighted(weights), model._reading)[0]
        if model._imputation and model._imputation.had_gaps.any():
            design = design.filled(model._imputation)
        y = checked_target(model, y, design)
        likelihood: Likelihood
        if isinstance(model, IndexSurvival):
            numeric, likelihood = None, _survival(model, y, weights, exposure)
            design, observed = model._informative(design, likelihood), likelihood.y
        elif is_classifier(model):
            numeric, likelihood = None, _classes(model, y, weights, exposure)
            observed = np.eye(len(model.classes_))[likelihood.y]
        else:
            exposure = None if exposure is None else model._exposure_for(exposure, design.n_rows)
            numeric = Response.of(y, weights, exposure, model.loss, model.link == "linear")
            units_of_link = model.link_.inverse_link, model.link_.shift, model.link_.scale
            likelihood = numeric.as_fitted(model.loss_, model.variance_shape_, *units_of_link)
            observed = y if exposure is None else y / exposure
        link = model.link if model.link_.basis.block_sizes else "linear"
        link = "auto" if model.positive and link == "monotone" else link  # a rising link would turn the signs round
        forced, counts = forced_columns(model, design, model._columns), weights if are_counts else None
        task = _with_terms(Task(design, model._columns, likelihood, link, forced, counts=counts), model)
        labels = coefficient_labels(model, names), feature_labels(names, model.support_.shape)
        training = cls(model, *labels, design, task, units, observed, numeric)
        if isinstance(likelihood, Cox):
            eta = model.link_.linear_predictor(training.link_input)
            working = eta + likelihood.derivatives(eta)[0] / likelihood.expected_curvature(eta)[:, 0]
            return replace(
                training, observed=working[:, 0], strata=y["stratum"] if "stratum" in model._fields else None
            )
        if groups is None and not isinstance(model.cv, Integral | None):
            training = replace(training, units=replace(units, groups=_runs(training)))
        if numeric is None:
            return training
        if not (aside := outlying_rows(lambda: training.link_fit, numeric)).any():
            return training
        return replace(training, task=task.reweighted(kept := weights * ~aside), numeric=numeric.reweighted(kept))

    def once(self, function: Callable[["Training"], Result]) -> Result:
        """`function(self)`, worked out only the first time, so that the parts of a report share it."""
        results = vars(self).setdefault("_results", {})
        if function not in results:
            results[function] = function(self)
        return results[function]

    @property
    def is_kernel(self) -> bool:
        return bool(self.model.structure_ == "kernel")

    @property
    def refittable(self) -> "Training":
        """A kernel link has too many indices to refit. Its model's terms hold the main effects, and stand for it."""
        return self.once(_without_indices) if self.is_kernel and self.has_indices else self

    @cached_property
    def selected(self) -> Array:
        """Mask of the design's columns that are on the model's short list."""
        return self.model.selected_.ravel()[self.task.columns.owners] & self.task.design.statistics.varies

    @cached_property
    def free_terms(self) -> dict[int, Term]:
        """By input column: those that the fit chose, and the user did not."""
        pairs = zip(self.model._term_columns.tolist(), self.model.terms_.values(), strict=True)
        return {column: term for column, term in pairs if column not in self.adjusted_for}

    @cached_property
    def adjusted_for(self) -> Array:
        """Input columns."""
        return named_columns(self.model, "adjust_for", self.task.columns)

    @property
    def adjusting_terms(self) -> TermBasis:
        terms = self.task.terms
        return terms.only(np.isin([piece.grid.column for piece in terms.pieces], self.adjusted_for))

    @property
    def open_design(self) -> Design:
        """The task's, with every column that could enter an index."""
        design = self.plain_design.reweighted(self.task.design.weights)
        return design.without(self.task.columns.coefficients_of(self.adjusted_for))

    @cached_property
    def directions(self) -> Array:
        """The model's, for standardised columns: (d, k)."""
        design = self.task.design
        components = self.model.components_[: None if self.has_indices else 0]
        return (components.reshape(-1, design.n_columns) * design.statistics.scale).T

    @cached_property
    def indices(self) -> Array:
        """The model's, about the mean of these rows."""
        design, columns = self.plain_design, np.flatnonzero(self.directions.any(axis=1))
        if len(columns) > constants.MOST_PARAMETERS:
            return design.dot(self.directions)
        return design.columns(columns) @ self.directions[columns]

    @property
    def origin(self) -> Array:
        """What `transform` gives for the mean of these rows."""
        statistics = self.task.design.statistics
        return (statistics.mean - self.model.mean_.ravel()) / statistics.scale @ self.directions

    @cached_property
    def link_input(self) -> Array:
        """What `transform` gives for these rows."""
        whole = self if self.has_indices else replace(self, has_indices=True)
        return self.model._joined(whole.indices + whole.origin, self.model._terms_on(self.task.design))

    @cached_property
    def link_fit(self) -> Fit:
        """The link and the terms, fitted anew to the model's indices."""
        return self.fitted(Sparse.of_indices(self.indices), 0)

    @cached_property
    def null_fit(self) -> Fit:
        """The terms alone."""
        return self.fitted(Sparse.of_indices(self.indices[:, :0]), 0)

    @cached_property
    def has_trend(self) -> bool:
        """Whether a straight link would see the indices nearly as well as the model's does."""
        eta, k = self.model.link_.of_indices(self.indices + self.origin), self.indices.shape[1]
        covariance = weighted_covariance(np.hstack([self.indices, eta]), self.task.likelihood.weights)
        linear = covariance[k:, :k] @ np.linalg.pinv(covariance[:k, :k]) @ covariance[:k, k:]
        return bool(k <= eta.shape[1] and linear.trace() >= covariance[k:, k:].trace() / 2)

    @cached_property
    def strongest(self) -> Array:
        """The design's columns, by falling importance."""
        return np.argsort(-self.model.feature_importances_.ravel()[self.task.columns.owners], kind="stable")

    def on_columns(self, columns: Array, free: Array | None = None) -> Sparse:
        """The model's indices, or the nearest that these columns can make."""
        values, roots = self.task.design.columns(columns), np.sqrt(self.task.likelihood.weights)[:, None]
        if free is not None:
            return Sparse(columns, values, self.directions[columns], free)
        coefficients = np.linalg.lstsq(roots * values, roots * self.indices)[0]
        return Sparse(columns, values, coefficients, np.ones(coefficients.shape, bool))

    def fitted(self, structure: Structure, steps: int, link: str | None = None) -> Fit:
        """Refined from the model's own link, under the model's likelihood."""
        task, eta = replace(self.task, link=link or self.task.link), self.model.link_.linear_predictor(self.link_input)
        if isinstance(task.likelihood, Quasi):
            task = replace(task, likelihood=task.likelihood.calibrated(eta))
        if self.model.loss_ == "robust":
            rough = refine(_robust(task, eta), structure, 0, eta)
            task, eta = _robust(task, left_out(rough, steps > 0)), rough.smooth.eta
        return refine(task, structure, steps, eta)


def _without_indices(training: Training) -> Training:
    return replace(training, has_indices=False)


def _robust(task: Task, eta: Array) -> Task:
    return replace(task, likelihood=HeavyTailed.fitted(task.likelihood, task.likelihood.y - eta[:, 0]))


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


def _classes(model: Any, y: Array, weights: Array, exposure: Any) -> Multinomial:
    if exposure is not None:
        raise ValueError("exposure is for counts, but the model is a classifier.")
    matches = y[:, None].astype(object) == model.classes_.astype(object)
    if (unknown := ~matches.any(axis=1) & (weights > 0)).any():
        raise ValueError(f"y has classes that the model was not fitted to: {quoted(np.unique(y[unknown]))}.")
    return Multinomial(matches.argmax(axis=1), weights, len(model.classes_))


def _with_terms(task: Task, model: Any) -> Task:
    """With the model's terms. A column that has a term and no coefficient is taken out of the design."""
    columns, inputs = task.columns, model._term_columns
    if not len(inputs):
        return task
    indexed = columns.summed(model.components_.reshape(-1, task.design.n_columns).any(axis=0)) > 0
    indexed &= model.structure_ != "kernel"
    adjusted, pieces = named_columns(model, "adjust_for", columns), []
    found = pieces_of(task.design, columns, model._reading, inputs, knots_for(task))
    for column, term, own in zip(inputs, model.terms_.values(), found, strict=True):
        kinds = {"gap"} if indexed[column] else {"gap", "line"}
        kinds |= {"curve", "detail"} if np.ptp(term.values, axis=0).any() or not indexed[column] else set()
        if column not in adjusted and any(piece.kind == "levels" for piece in own):
            kinds = {"levels"}
        pieces += [replace(piece, is_free=piece.kind in ("line", "gap")) for piece in own if piece.kind in kinds]
    design = task.design.without(columns.coefficients_of(inputs[~indexed[inputs]]))
    return replace(task, design=design, terms=TermBasis.of(pieces))


def _runs(training: Training) -> Array | None:
    """A splitter says that rows may depend on their neighbours. If the residuals do, runs of rows act as groups."""
    likelihood, eta = training.task.likelihood, training.model.link_.linear_predictor(training.link_input)
    residuals, n = likelihood.weighted_residuals(eta), len(eta)
    correlation = np.vdot(residuals[1:], residuals[:-1]) / (np.vdot(residuals, residuals) + 1e-300)
    if correlation < 3 / np.sqrt(n):
        return None
    return np.arange(n) * max(int(n * (1 - correlation) / (1 + correlation) / RUN_LENGTH), 2) // n
