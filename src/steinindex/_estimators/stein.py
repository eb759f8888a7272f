"""What the paper's two estimators share."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import Tags

from steinindex._design import Design
from steinindex._estimators.projection import Projection
from steinindex._estimators.validation import checked_design, checked_response, require_rows, require_varying
from steinindex._typing import Array

LEAST_ROWS = 3


class Stein(Projection):
    alpha: Any
    truncation: Any
    center: bool

    def _checked_constants(self) -> tuple[float | None, float | None]:
        """`alpha` and `truncation`, with None for "auto"."""
        if not isinstance(self.center, bool | np.bool_):
            raise ValueError(f"center must be True or False; got {self.center!r}.")
        alpha, truncation = _number_or_auto("alpha", self.alpha), _number_or_auto("truncation", self.truncation)
        if alpha == np.inf:
            raise ValueError("alpha must be finite.")
        if truncation == 0:
            raise ValueError("truncation must be above 0.")
        return alpha, truncation

    def _checked_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Design, Array]:
        design = checked_design(self, X, sample_weight, reset=True)
        y = checked_response(self, y, design)
        require_rows(design, LEAST_ROWS)
        require_varying(y, design)
        return design, y

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _number_or_auto(name: str, value: Any) -> float | None:
    if isinstance(value, str) and value == "auto":
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= 0:
        raise ValueError(f"{name} must be 'auto' or a number that is not negative; got {value!r}.")
    return float(value)
