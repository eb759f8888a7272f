"""Checks on what users pass to any estimator."""

import traceback
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.metrics import make_scorer
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from steinindex._common.aliases import Array
from steinindex._common.wording import counted
from steinindex._design import Design
from steinindex._design.columns import Columns, as_frame
from steinindex._design.remote import as_dask_array, is_dask, require_fixed_order
from steinindex._estimators.survival_times import is_survival

CHECKS = {"accept_sparse": ("csr", "csc"), "dtype": "numeric", "allow_nd": True, "ensure_all_finite": False}


def checked_design(estimator: BaseEstimator, X: Any, sample_weight: Any = None, *, reset: bool) -> Design:
    """Numbers as a design, without a pass over them: NaN and infinity are caught by the first sums taken."""
    frame = X._meta if is_dask(X) and hasattr(X, "columns") else as_frame(X)
    if frame is not None and (others := [name for name, own in frame.items() if not _holds_numbers(own)]):
        advice = "Only the index estimators encode them, and only in a pandas or polars frame"
        raise ValueError(f"Columns {others[:5]} of X do not hold numbers. {advice}.")
    if is_dask(X):
        names, X = getattr(X, "columns", None), as_dask_array(X)
        validate_data(estimator, _stand_in(X, names), reset=reset, **CHECKS)
    else:
        X = validate_data(estimator, unmasked(X) if frame is None else frame, reset=reset, **CHECKS)
    return _design(X, sample_weight, getattr(estimator, "feature_names_in_", None))


def encoded_design(
    estimator: BaseEstimator, X: Any, sample_weight: Any = None, columns: Columns | None = None
) -> tuple[Design, Columns]:
    """Like `checked_design`, but a frame may hold anything. Without fitted `columns`, they are learnt."""
    frame, reset = as_frame(X), columns is None
    if frame is None and (getattr(getattr(X, "dtype", None), "kind", "") in ("m", "M") or (columns and columns.levels)):
        if is_dask(X) or sparse.issparse(X):
            raise ValueError("Factors and dates must come in a pandas or polars frame.")
        X = frame = pd.DataFrame(X)
    if frame is None:
        design = checked_design(estimator, X, sample_weight, reset=reset)
        names = getattr(estimator, "feature_names_in_", None)
        return design, columns or Columns(design.n_columns, None if names is None else tuple(names))
    validate_data(estimator, frame, reset=reset, skip_check_array=True)
    if 0 in frame.shape:
        raise ValueError(f"X of shape {frame.shape} is empty.")
    if columns is None:
        columns = Columns.learn(
            frame, slice(None) if sample_weight is None else checked_weights(sample_weight, len(frame)) > 0
        )
    if not len(columns.owners):
        raise ValueError("X has no column to fit: each is text with one value, or with a different one in most rows.")
    names = None if columns.names is None else columns.coefficient_names() if columns.levels else columns.names
    return _design(columns.encode(frame), sample_weight, names), columns


def require_same_order(X: Any, **per_row: Any) -> None:
    """Rows are paired by position. Where pandas' labels say otherwise, only the user knows which is meant."""
    for name, values in per_row.items():
        if isinstance(X, pd.DataFrame) and isinstance(values, pd.Series | pd.DataFrame):
            own, other = X.index, values.index
            if len(own) == len(other) and not own.equals(other) and own.isin(other).all() and other.isin(own).all():
                raise ValueError(
                    f"{name} has the index of X in another order. Pass {name}.loc[X.index] to pair rows by label, "
                    f"or {name}.to_numpy() to pair them by position."
                )


def refuse_rates_to_scorers() -> None:
    """A scorer of scikit-learn's passes no exposure to `predict`, and only the call stack shows that one is asking."""
    if any(frame.f_globals.get("__name__") == make_scorer.__module__ for frame, _ in traceback.walk_stack(None)):
        raise ValueError(
            "This scorer would compare predicted rates with counts, since it gives predict no exposure. Leave scoring "
            'unset, call sklearn.set_config(enable_metadata_routing=True) and pass params={"exposure": ...}; or fit '
            "y / exposure with sample_weight=exposure."
        )


def _design(X: Any, sample_weight: Any, names: Any) -> Design:
    if 0 in X.shape:
        raise ValueError(f"X of shape {X.shape} is empty.")
    return Design(X, None if sample_weight is None else checked_weights(sample_weight, X.shape[0]), names)


def _holds_numbers(column: pd.Series) -> bool:
    return column.dtype.kind in "biufc" or (column.dtype == object and "string" not in pd.api.types.infer_dtype(column))


def unmasked(values: Any) -> Any:
    """scikit-learn would take what lies under a mask for data."""
    if not np.ma.is_masked(values):
        return values
    return values.astype(float if values.dtype.kind in "biuf" else object).filled(np.nan)


def _stand_in(X: Any, names: Any) -> Any:
    """One row of zeros with the type, shape and names of X's rows. scikit-learn's checks would gather X itself."""
    row = np.zeros((1, *X.shape[1:]), X.dtype)
    return row if names is None else pd.DataFrame(row, columns=names)


def checked_per_row(values: Any, name: str, n_rows: int, dtype: Any = np.float64) -> Array:
    """One finite value for each row of X."""
    if is_dask(values):
        require_fixed_order(values, name)
        values = values.compute()
    values = unmasked(values)
    if dtype is None and getattr(getattr(values, "dtype", None), "kind", "") in ("i", "u"):
        values = np.asarray(values)  # scikit-learn would pass nullable integers through floats, and merge large ones
    if getattr(getattr(values, "dtype", None), "kind", "") in ("m", "M") and (gaps := pd.isna(values)).any():
        raise ValueError(f"{name} contains NaT, first in row {np.argmax(gaps)}.")
    values = check_array(values, ensure_2d=False, dtype=dtype, input_name=name)
    values = column_or_1d(values, warn=True) if name == "y" else values
    if values.shape != (n_rows,):
        raise ValueError(f"X has {n_rows} rows, but {name} has shape {values.shape}: the lengths must match.")
    return values


def checked_weights(sample_weight: Any, n_rows: int) -> Array:
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = checked_per_row(sample_weight, "sample_weight", n_rows)
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative in row {weights.argmin()}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero; at least one weight must be positive.")
    return weights


def as_evidence(weights: Array, kind: str) -> Array:
    """Weights that sum to the number of independent rows which they are worth: Kish's, for sampling weights."""
    require_choice("weight_kind", kind, ("sampling", "frequency"))
    if kind == "frequency":
        return weights
    relative = weights / weights.max()
    return relative * (relative.sum() / (relative @ relative))


def checked_response(estimator: BaseEstimator, y: Any, design: Design, dtype: Any = np.float64) -> Array:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    if is_survival(y):
        raise ValueError(f"y holds times and events, which {type(estimator).__name__} cannot fit. Use IndexSurvival.")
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


def require_rows(design: Design, least: int, are_counts: bool = False) -> None:
    count = int(design.total_weight + 1e-9 if are_counts else np.count_nonzero(design.weights))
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


def require_share(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a number between 0 and 1; got {value!r}.")
