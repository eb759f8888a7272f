"""What the paper's estimators share."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import Tags

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._estimators.projection import Projection
from steinindex._estimators.validation import (
    checked_design,
    checked_response,
    require_count,
    require_rows,
    require_varying,
)
from steinindex._solvers.fantope.solve import require_tolerance
from steinindex.densities._base import counting_every_row

LEAST_ROWS = 3


class Stein(Projection):
    """Base of the estimators that learn from y by one of Stein's identities."""

    def _checked_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Design, Array]:
        design = counting_every_row(checked_design(self, X, sample_weight, reset=True))
        y = checked_response(self, y, design)
        require_rows(design, LEAST_ROWS)
        require_varying(y, design)
        return design, y

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def checked_constants(alpha: Any, truncation: Any, center: Any) -> tuple[float | None, float | None]:
    """`alpha` and `truncation`, with None for "auto"."""
    if not isinstance(center, bool | np.bool_):
        raise ValueError(f"center must be True or False; got {center!r}.")
    alpha, truncation = _number_or_auto("alpha", alpha), _number_or_auto("truncation", truncation)
    if alpha == np.inf:
        raise ValueError("alpha must be finite.")
    if truncation == 0:
        raise ValueError("truncation must be above 0.")
    return alpha, truncation


def require_components(n_components: Any, design: Design) -> None:
    require_count("n_components", n_components)
    if n_components > design.n_columns:
        raise ValueError(f"n_components={n_components} is more than X has columns (n_features={design.n_columns}).")


def require_stopping_rule(tol: Any, max_iter: Any) -> None:
    require_tolerance(tol)
    require_count("max_iter", max_iter)


def _number_or_auto(name: str, value: Any) -> float | None:
    if isinstance(value, str) and value == "auto":
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= 0:
        raise ValueError(f"{name} must be 'auto' or a number that is not negative; got {value!r}.")
    return float(value)
