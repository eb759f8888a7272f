"""One record of what a fit found, from which the terminal's text, the JSON and the report are all written."""

from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, Self

import numpy as np

from steinindex._analysis.analysis import Analysis
from steinindex._common.aliases import Array
from steinindex._scoring.measures import Scores
from steinindex._tables import Dataset
from steinindex._text.description import sharing


@dataclass(frozen=True, eq=False)
class ResponseFindings:
    analysis: Analysis
    scores: Scores | None

    @cached_property
    def coefficients(self) -> Array:
        """A row for each feature and a column for each index, in the units of the features."""
        return self.analysis.model.components_.reshape(-1, len(self.analysis.owners)).T

    @cached_property
    def selected(self) -> Array:
        """The positions of the selected coefficients, strongest first."""
        weights, mask = self.analysis.standardized, self.analysis.model.selected_.ravel()[self.analysis.owners]
        order = np.argsort(-(weights**2).sum(axis=1), kind="stable")
        return order[(mask & weights.any(axis=1))[order]]


@dataclass(frozen=True, eq=False)
class Findings:
    model: Any
    dataset: Dataset
    responses: list[ResponseFindings]

    @classmethod
    def of(cls, model: Any, dataset: Dataset, analyses: list[Analysis], scores: list[Scores] | None) -> Self:
        """From an analysis of each response, and perhaps its scores."""
        responses = [ResponseFindings(*pair) for pair in zip_longest(analyses, scores or ())]
        return cls(model, dataset, responses)

    @property
    def has_several(self) -> bool:
        return len(self.responses) > 1

    @property
    def targets(self) -> list[str]:
        return [own.analysis.target for own in self.responses]

    @property
    def sharing(self) -> str:
        return sharing(self.model, self.targets) if self.has_several else ""
