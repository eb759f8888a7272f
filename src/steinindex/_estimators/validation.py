"""Checks on what users pass to any estimator."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from steinindex._design import Design
from steinindex._design.remote import as_dask_array, is_dask
from steinindex._typing import Array
from steinindex._wording import counted


def checked_design(estimator: BaseEstimator, X: Any, sample_weight: Any = None, *, reset: bool) -> Design:
    """X as a design, without a pass over it: NaN and infinity are caught by the first sums taken."""
    checks = {"accept_sparse": ("csr", "csc"), "dtype": "numeric", "allow_nd": True, "ensure_all_finite": False}
    if is_dask(X):
        names, X = getattr(X, "columns", None), as_dask_array(X)
        validate_data(estimator, _stand_in(X, names), reset=reset, **checks)
    else:
        try:
            X = validate_data(estimator, X, reset=reset, **checks)
        except (TypeError, ValueError) as error:
            if hasattr(X, "select_dtypes") and len(others := X.select_dtypes(exclude=["number", "bool"]).columns):
                advice = "Encode or drop them, as the steinindex command does"
                raise ValueError(f"Columns {list(others[:5])} of X do not hold numbers. {advice}.") from error
            raise
    if 0 in X.shape:
        raise ValueError(f"X of shape {X.shape} is empty.")
    weights = None if sample_weight is None else checked_weights(sample_weight, X.shape[0])
    return Design(X, weights, getattr(estimator, "feature_names_in_", None))


def _stand_in(X: Any, names: Any) -> Any:
    """One row of zeros with the type, shape and names of X's rows. scikit-learn's checks would gather X itself."""
    row = np.zeros((1, *X.shape[1:]), X.dtype)
    if names is None:
        return row
    import pandas as pd

    return pd.DataFrame(row, columns=names)


def checked_per_row(values: Any, name: str, n_rows: int, dtype: Any = np.float64) -> Array:
    """One finite value for each row of X."""
    values = check_array(values.compute() if is_dask(values) else values, ensure_2d=False, dtype=dtype, input_name=name)
    values = column_or_1d(values, warn=True) if name == "y" else values
    if values.shape != (n_rows,):
        raise ValueError(f"X has {n_rows} rows, but {name} has shape {values.shape}: the lengths must match.")
    return values


def checked_weights(sample_weight: Any, n_rows: int) -> Array:
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = checked_per_row(sample_weight, "sample_weight", n_rows)
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative in row {weights.argmin()}; weights count repeats of a row.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero; at least one weight must be positive.")
    return weights


def checked_response(estimator: BaseEstimator, y: Any, design: Design, dtype: Any = np.float64) -> Array:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    try:
        return checked_per_row(y, "y", design.n_rows, dtype)
    except ValueError as error:
        if "could not convert string" in str(error):
            raise ValueError(f"y must hold numbers ({error}). For classes, use IndexClassifier.") from error
        raise


def checked_groups(groups: Any, n_rows: int) -> Array | None:
    """As codes from 0."""
    return (
        None if groups is None else np.unique(checked_per_row(groups, "groups", n_rows, None), return_inverse=True)[1]
    )


def require_rows(design: Design, least: int) -> None:
    count = int(np.count_nonzero(design.weights))
    if count < least:
        raise ValueError(f"Too few rows: got {counted(count, 'sample')}, and at least {least} are needed.")


def require_varying(y: Array, design: Design) -> None:
    kept = y[design.weights > 0]
    if (kept == kept[0]).all():
        raise ValueError(f"y is constant (every value is {kept[0]}), so there is nothing to explain.")


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def require_count(name: str, value: Any, *others: str | None) -> None:
    """A positive integer, or one of `others`."""
    if isinstance(value, str | None) and value in others:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        alternatives = "".join(f" or {other!r}" for other in others)
        raise ValueError(f"{name} must be a positive integer{alternatives}; got {value!r}.")
