"""One record of what a fit found, from which the text, the JSON and the report are all written."""

from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from steinindex import _prose
from steinindex._analysis import Analysis
from steinindex._describe import sharing, what_was_found
from steinindex._summary import Table
from steinindex._tables import Dataset
from steinindex._typing import Array
from steinindex._wording import counted, number

MEASURES = {
    "r2": "R²",
    "rmse": "RMS error",
    "auc": "AUC",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "concordance": "concordance",
}


@dataclass(frozen=True)
class Scores:
    """Measures of prediction on held-out rows, pooled over the folds. The first is the headline."""

    folds: int
    grouped: bool
    model: dict[str, float]
    linear: dict[str, float]

    @property
    def table(self) -> Table:
        rows = [
            [
                name,
                *(number(value) if key == "rmse" else f"{value:z.3f}".replace("-", "−") for key, value in own.items()),
            ]
            for name, own in (("this model", self.model), ("linear model", self.linear))
        ]
        title = (
            f"On held-out {'groups' if self.grouped else 'rows'}, with the whole fit repeated in {self.folds} folds:"
        )
        return Table(title, ["", *(MEASURES[key] for key in self.model)], rows)


@dataclass(frozen=True)
class Findings:
    pipeline: Pipeline
    X: Any  # what the last step was fitted to: a frame, or an array
    source: str
    notes: list[str]  # what was skipped, dropped, recoded or filled
    names: list[str]  # of the coefficients
    analysis: Analysis | None = None  # principal components have none
    scores: Scores | None = None
    parts: tuple["Findings", ...] = ()  # one for each of several responses, which have the analyses and the scores

    @classmethod
    def of(cls, pipeline: Pipeline, dataset: Dataset, analyses: list[Analysis], scores: list[Scores] | None) -> Self:
        """From an analysis of each response, and perhaps its scores."""
        common = dataset.encoded, dataset.source, dataset.notes, analyses[0].training.labels
        pairs = list(zip_longest(analyses, scores or ()))
        if len(pairs) == 1:
            return cls(pipeline, *common, *pairs[0])
        parts = (cls(Pipeline([("model", own.model)]), *common, own, score) for own, score in pairs)
        return cls(pipeline, *common, parts=tuple(parts))

    @property
    def each(self) -> tuple["Findings", ...]:
        return self.parts or (self,)

    @property
    def targets(self) -> list[str]:
        return [own.analysis.target for own in self.each if own.analysis]

    @property
    def sharing(self) -> str:
        return sharing(self.model, self.targets) if self.parts else ""

    @property
    def model(self) -> Any:
        return self.pipeline[-1]

    @property
    def opening(self) -> str:
        n_rows, *shape = self.X.shape
        sample = counted(shape[0], "feature") if len(shape) == 1 else f"{' × '.join(map(str, shape))} values"
        return f"{self.source}{': ' if self.source else ''}{counted(n_rows, 'row')} of {sample}"

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """A row for each feature and a column for each index, in the units of the features."""
        return pd.DataFrame(self.model.components_.reshape(-1, len(self.names)).T, index=self.names)

    @cached_property
    def selected(self) -> Array:
        """The coefficients of the short list, strongest first."""
        if self.analysis is None:
            sizes, mask = self.coefficients.to_numpy(), self.model.support_.ravel()
        else:
            sizes, mask = self.analysis.standardized, self.model.selected_.ravel()[self.analysis.owners]
        order = np.argsort(-(sizes**2).sum(axis=1), kind="stable")
        return order[(mask & sizes.any(axis=1))[order]]

    def summary(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        model, analysis = self.model, self.analysis
        summary = {
            "n_samples": self.X.shape[0],
            "n_features": int(np.prod(self.X.shape[1:])),
            "n_components": len(model.components_),
        }
        if self.parts:
            shares = dict(zip(self.targets, model.shares_indices_.tolist(), strict=True))
            responses = {name: own.summary() for name, own in zip(self.targets, self.parts, strict=True)}
            return summary | {
                "found": self.sharing,
                "shares_indices": shares,
                "responses": responses,
                "notes": self.notes,
            }
        summary["coefficients"] = self._of_selected(self.coefficients.to_numpy())
        if analysis is None:
            return summary | {"explained_variance_ratio": model.explained_variance_ratio_.tolist(), "notes": self.notes}
        scores = self.scores and {key: getattr(self.scores, key) for key in ("folds", "grouped", "model", "linear")}
        return summary | {
            "standardized_coefficients": self._of_selected(analysis.standardized),
            "target": analysis.target,
            "task": "classification"
            if is_classifier(model)
            else "survival"
            if analysis.scale.is_hazard
            else "regression",
            "classes": model.classes_.tolist() if is_classifier(model) else None,
            "structure": model.structure_,
            "rank": model.rank_ and int(model.rank_),
            "loss": getattr(model, "loss_", None),
            "findings": _prose.findings(analysis),
            "scale": analysis.scale_name,
            "effects": self._records(analysis.effects, analysis.listed),
            "weights": self._records(analysis.weights.dropna(subset="estimate"), self.selected),
            "index_effects": self._records(analysis.index_effects) if analysis.is_mixture else None,
            "shares": self._records(analysis.shares) if analysis.is_mixture and model.n_components_ else None,
            "found": what_was_found(model),
            "link": analysis.link,
            "terms": dict(
                zip(analysis.names_of(np.array(list(analysis.terms), int)), analysis.terms.values(), strict=True)
            ),
            "credible_sets": analysis.stand_ins,
            "methods": _prose.methods(analysis),
            "cross_validation": scores,
            "notes": self.notes,
        }

    def _of_selected(self, values: Array) -> dict[str, list[float]]:
        return {self.names[position]: values[position].tolist() for position in self.selected}

    def _records(self, table: pd.DataFrame, wanted: Array | None = None) -> list[dict[str, Any]]:
        """The rows of the `wanted` coefficients, with null for a number that JSON lacks. Indices count from 1."""
        table = table if wanted is None else table[np.isin(table.index % len(self.names), wanted)]
        table = table.assign(component=table["component"] + 1) if "component" in table else table
        table = table.replace([np.inf, -np.inf], np.nan)
        return table.astype(object).where(table.notna(), None).to_dict("records")
