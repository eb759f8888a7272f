"""A fitted estimator and its training data, turned back into the task and the fit that the search ended with."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from steinindex._design import Design
from steinindex._design.wild import without_wild_values
from steinindex._estimators.index_model import LEAST_ROWS, IndexModel
from steinindex._estimators.planning import forced_columns
from steinindex._estimators.validation import checked_groups, checked_response, require_rows, require_varying
from steinindex._inference.sandwich import Units
from steinindex._linalg import weighted_covariance, weighted_mean
from steinindex._losses import Loss, Multinomial, Poisson, RectifiedPoisson, ScaleMixture, SquaredError
from steinindex._search import constants
from steinindex._search.refine import left_out, refine
from steinindex._search.sparse import Sparse
from steinindex._search.task import Fit, Structure, Task
from steinindex._typing import Array
from steinindex._wording import quoted


def last_step(model: Any, X: Any = None) -> tuple[Any, Any, Any]:
    """The estimator that ends a pipeline, X as that step sees it, and the names of its columns, or None."""
    names = None
    while isinstance(model, Pipeline):
        if len(model) > 1:
            X = X if X is None else model[:-1].transform(X)
            if hasattr(model[-2], "get_feature_names_out"):
                names = model[:-1].get_feature_names_out()
        model = model[-1]
    return model, X, getattr(model, "feature_names_in_", names)


def feature_labels(names: Any, shape: tuple[int, ...]) -> list[Any]:
    """Names if there are any, and otherwise what indexes a sample."""
    if names is not None:
        return list(names)
    return list(range(shape[0]) if len(shape) == 1 else np.ndindex(shape))


def require_index_model(model: Any) -> None:
    if not isinstance(model, IndexModel):
        raise TypeError(
            f"Expected an IndexRegressor, an IndexClassifier or a Pipeline of one; got {type(model).__name__}."
        )


def require_share(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a number between 0 and 1; got {value!r}.")


@dataclass(frozen=True, eq=False)
class Training:
    model: Any
    labels: list[Any]
    task: Task  # a robust loss stands as squared error, until `fitted` sees the residuals
    units: Units

    @classmethod
    def of(
        cls, model: Any, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, exposure: Any = None
    ) -> Self:
        model, X, names = last_step(model, X)
        require_index_model(model)
        design = model._design_like_training(X, sample_weight)
        require_rows(design, LEAST_ROWS)
        loss = _loss(model, design, y, exposure)
        keys = [loss.exposure, loss.y] if isinstance(loss, Poisson) else [loss.y]
        units, weights = Units.of(design, keys, checked_groups(groups, design.n_rows))
        design = design.reweighted(weights)
        design = design if model.structure_ == "dense" else without_wild_values(design)  # as in the fit
        wild = design.wild_rows(np.flatnonzero(model.selected_))
        if weighted_mean(wild, design.weights) < constants.MOST_WILD_ROWS:
            design = design.reweighted(design.weights * ~wild)
        link = model.link if model.link_.basis.block_sizes else "linear"
        task = Task(design, loss.reweighted(design.weights), link, forced_columns(model, design))
        return cls(model, feature_labels(names, design.sample_shape), task, units)

    @cached_property
    def directions(self) -> Array:
        """The model's, for standardised columns: (d, k)."""
        design = self.task.design
        return (self.model.components_.reshape(-1, design.n_columns) * design.statistics.scale).T

    @cached_property
    def indices(self) -> Array:
        """The model's, about the mean of these rows."""
        design, columns = self.task.design, np.flatnonzero(self.model.support_)
        if len(columns) > constants.MOST_PARAMETERS:
            return design.dot(self.directions)
        return design.columns(columns) @ self.directions[columns]

    @property
    def origin(self) -> Array:
        """What `transform` gives for the mean of these rows."""
        statistics = self.task.design.statistics
        return (statistics.mean - self.model.mean_.ravel()) / statistics.scale @ self.directions

    @property
    def link_input(self) -> Array:
        """What `transform` gives for these rows."""
        return self.indices + self.origin if self.indices.size else np.zeros((len(self.indices), 1))

    @property
    def observed(self) -> Array:
        """What the model's link predicts: y, counts per unit of exposure, or an indicator of each class."""
        loss, link = self.task.loss, self.model.link_
        if isinstance(loss, Multinomial):
            return np.eye(loss.n_classes)[loss.y]
        return link.shift + link.scale * loss.linear_problem()[0][:, 0]

    @property
    def has_trend(self) -> bool:
        """Whether a straight link would see the indices nearly as well as the model's does."""
        eta, k = self.model.link_.linear_predictor(self.link_input), self.indices.shape[1]
        covariance = weighted_covariance(np.hstack([self.indices, eta]), self.task.loss.weights)
        linear = covariance[k:, :k] @ np.linalg.pinv(covariance[:k, :k]) @ covariance[:k, k:]
        return bool(k <= eta.shape[1] and linear.trace() >= covariance[k:, k:].trace() / 2)

    def on_columns(self, columns: Array, free: Array | None = None) -> Sparse:
        """The model's indices, or the nearest that these columns can make."""
        values, roots = self.task.design.columns(columns), np.sqrt(self.task.loss.weights)[:, None]
        if free is not None:
            return Sparse(columns, values, self.directions[columns], free)
        coefficients = np.linalg.lstsq(roots * values, roots * self.indices)[0]
        return Sparse(columns, values, coefficients, np.ones(coefficients.shape, bool))

    def fitted(self, structure: Structure, steps: int, link: str | None = None) -> Fit:
        """Refined from the model's own link, under the model's loss."""
        task, eta = replace(self.task, link=link or self.task.link), self.model.link_.linear_predictor(self.link_input)
        if self.model.loss_ == "robust":
            rough = refine(_robust(task, eta), structure, 0, eta)
            task, eta = _robust(task, left_out(rough, steps > 0)), rough.smooth.eta
        return refine(task, structure, steps, eta)


def _robust(task: Task, eta: Array) -> Task:
    loss = task.loss
    return replace(task, loss=ScaleMixture.fitted(loss.y, loss.weights, loss.y - eta[:, 0]))


def _loss(model: Any, design: Design, y: Any, exposure: Any) -> Loss:
    """In the units of the model's link."""
    link, weights = model.link_, design.weights
    y = checked_response(model, y, design, None if is_classifier(model) else np.float64)
    require_varying(y, design)
    if is_classifier(model):
        if exposure is not None:
            raise ValueError("exposure is for counts, but the model is a classifier.")
        matches = y[:, None].astype(object) == model.classes_.astype(object)
        if (unknown := ~matches.any(axis=1) & (weights > 0)).any():
            raise ValueError(f"y has classes that the model was not fitted to: {quoted(np.unique(y[unknown]))}.")
        return Multinomial(matches.argmax(axis=1), weights, len(model.classes_))
    exposure = model._checked_exposure(exposure, design.n_rows)
    if link.inverse_link == "identity":
        return SquaredError((y - link.shift) / link.scale, weights)
    if (y := y * (weights > 0)).min() < 0:
        raise ValueError(f"The model was fitted to counts, but y is negative in row {y.argmin()}.")
    return (Poisson if link.inverse_link == "exp" else RectifiedPoisson)(y, weights, exposure * link.scale)
