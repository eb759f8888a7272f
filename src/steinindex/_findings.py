"""One record of what a fit found, from which the text, the JSON and the report are all written."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from steinindex._describe import link_shape, term_shape, what_was_found
from steinindex._design import Design
from steinindex._design.outliers import read_again
from steinindex._inference import credible_sets
from steinindex._typing import Array
from steinindex._wording import counted

MEASURES = {"r2": "R²", "rmse": "RMS error", "auc": "AUC", "accuracy": "accuracy", "log_loss": "log loss"}


@dataclass(frozen=True)
class Scores:
    """Measures of prediction on held-out rows, pooled over the folds. The first is the headline."""

    folds: int
    grouped: bool
    model: dict[str, float]
    linear: dict[str, float]


@dataclass(frozen=True)
class Findings:
    pipeline: Pipeline
    X: Any  # what the last step was fitted to: a frame, or an array
    source: str
    notes: list[str]  # what was skipped, dropped, recoded or filled
    target: str | None = None
    y: Array | None = None
    weights: Array | None = None
    groups: Array | None = None
    exposure: Array | None = None
    scores: Scores | None = None
    names: list[str] | None = None  # of the columns of an X that is no frame

    @property
    def model(self) -> Any:
        return self.pipeline[-1]

    @property
    def per_row(self) -> dict[str, Any]:
        """As keywords for `infer`."""
        return {"sample_weight": self.weights, "groups": self.groups, "exposure": self.exposure}

    @property
    def opening(self) -> str:
        n_rows, *shape = self.X.shape
        sample = counted(shape[0], "feature") if len(shape) == 1 else f"{' × '.join(map(str, shape))} values"
        return f"{self.source}{': ' if self.source else ''}{counted(n_rows, 'row')} of {sample}"

    @cached_property
    def indices(self) -> Array:
        return np.asarray(self.model.transform(self.X))

    @cached_property
    def link(self) -> str:
        return link_shape(self.model, self.indices[:, : self.model.n_components_])

    @cached_property
    def terms(self) -> dict[str, str]:
        """Each term in a few words, the strongest first."""
        model, columns, shapes = self.model, self.model._columns, {}
        for column, term in zip(model._term_columns, model.terms_.values(), strict=True):
            seen = columns.value_of(column, self._design.raw_columns(columns.coefficients_of(column)))
            shapes[column] = term_shape(term, seen, getattr(model, "classes_", None))
        order = sorted(shapes, key=lambda column: -model.feature_importances_[column])
        return {self.column_names[column]: shapes[column] for column in order}

    @cached_property
    def sets(self) -> pd.DataFrame:
        """The credible sets in which a selected column has stand-ins."""
        model = self.model
        if model.structure_ == "low_rank" or not model.selected_.any():
            return pd.DataFrame(columns=["set", "feature", "probability"])
        table = credible_sets(model, self.X, self.y, **self.per_row)
        table = table.assign(feature=[self.column_names[position] for position in table.index])
        return table.groupby("set").filter(lambda own: len(own) > 1 and model.selected_.ravel()[own.index].any())

    @property
    def stand_ins(self) -> list[dict[str, float]]:
        """For each of those sets, its members' probabilities."""
        return [dict(zip(own["feature"], own["probability"], strict=True)) for _, own in self.sets.groupby("set")]

    @property
    def has_term(self) -> Array:
        return np.isin(np.arange(self.model.support_.size), self.model._term_columns)

    def of_owners(self, per_column: Array) -> Array:
        """Each coefficient gets the value of its input column."""
        return per_column.ravel()[self.model._columns.owners]

    @cached_property
    def _design(self) -> Design:
        design = self.model._design_like_training(self.X, self.weights)
        return design if self.y is None else read_again(design, self.model._reading)[0]

    @property
    def headline(self) -> str:
        return what_was_found(self.model)

    @cached_property
    def feature_names(self) -> list[str]:
        """Of the coefficients."""
        has_factors = self.y is not None and self.model._columns.levels
        return list(self.model.coefficient_names_) if has_factors else self.column_names

    @cached_property
    def column_names(self) -> list[str]:
        """Entries of matrices and tensors are named by their place, counted from 1."""
        if isinstance(self.X, pd.DataFrame):
            return list(map(str, self.X.columns))
        return self.names or [f"[{','.join(str(i + 1) for i in place)}]" for place in np.ndindex(self.X.shape[1:])]

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """A row for each feature and a column for each index, in the units of the features."""
        return pd.DataFrame(self.model.components_.reshape(-1, len(self.feature_names)).T, index=self.feature_names)

    @cached_property
    def standardized(self) -> pd.DataFrame:
        """`coefficients` for features scaled to unit variance, each index again of unit length."""
        scaled = self.coefficients.mul(self._design.statistics.scale, axis=0)
        return scaled / np.linalg.norm(scaled, axis=0)

    @cached_property
    def selected(self) -> list[str]:
        """The coefficients of the short list, strongest first."""
        sizes = self.coefficients if self.y is None else self.standardized
        mask = self.model.support_ if self.y is None else self.of_owners(self.model.selected_)
        strength = (sizes**2).sum(axis=1)[np.ravel(mask) & sizes.any(axis=1)]
        return list(strength.sort_values(ascending=False, kind="stable").index)

    def summary(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        model = self.model
        summary = {
            "n_samples": self.X.shape[0],
            "n_features": len(self.column_names),
            "n_components": len(model.components_),
            "coefficients": self._of_selected(self.coefficients),
        }
        if self.y is None:
            return summary | {"explained_variance_ratio": model.explained_variance_ratio_.tolist(), "notes": self.notes}
        scores = self.scores and {key: getattr(self.scores, key) for key in ("folds", "grouped", "model", "linear")}
        return summary | {
            "standardized_coefficients": self._of_selected(self.standardized),
            "target": self.target,
            "task": "classification" if is_classifier(model) else "regression",
            "classes": model.classes_.tolist() if is_classifier(model) else None,
            "structure": model.structure_,
            "rank": model.rank_ and int(model.rank_),
            "loss": getattr(model, "loss_", None),
            "found": self.headline,
            "link": self.link,
            "terms": self.terms,
            "credible_sets": self.stand_ins,
            "cross_validation": scores,
            "notes": self.notes,
        }

    def _of_selected(self, values: pd.DataFrame) -> dict[str, list[float]]:
        return dict(zip(self.selected, values.loc[self.selected].to_numpy().tolist(), strict=True))
