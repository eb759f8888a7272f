"""A survival y, in any form that users have it, as one structured array; and the likelihood of that."""

import re
from typing import Any

import numpy as np
import pandas as pd

from steinindex._common.aliases import Array
from steinindex._common.wording import quoted
from steinindex._design import Design
from steinindex._design.columns import as_frame
from steinindex._likelihoods import Cox

FIELDS = ("event", "time", "entry", "stratum")
ROUNDING = 1.5e-8  # of a time; it is the tolerance of R's survival package
FORMS = (
    'y must be a frame with the columns "event" and "time", and perhaps "entry" and "stratum"; or a structured array '
    "with those fields, or with a Boolean event and a time as in scikit-survival"
)


def is_survival(y: Any) -> bool:
    """Whether y is evidently meant as times and events."""
    frame = as_frame(y)
    return bool(getattr(getattr(y, "dtype", None), "names", None)) or (frame is not None and {*FIELDS[:2]} <= {*frame})


def may_mark_censoring(name: object) -> bool:
    """Whether, in a column of this name, 1 or true may well mean that there was no event."""
    return bool(re.search(r"(?<!li)cens(?!us)|cnsr|alive|living|surviv(ed|or|ing)|free|no_?event", str(name), re.I))


def checked_times(y: Any, n_rows: int, cause: Any = None) -> Array:
    """With the fields `event` and `time`, and `entry` and `stratum` if y has them.

    With a `cause`, the event is 1 for that and 2 for any that competes with it.
    """
    given = _fields(y)
    if len(given["time"]) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(given['time'])}: the lengths must match.")
    for name, values in given.items():
        _refuse(values.isna().to_numpy(), f"The {name} is missing")
    clocks = [name for name in FIELDS[1:3] if name in given]
    fields = {"event": _events(given["event"]) if cause is None else _causes(given["event"], cause)}
    fields |= dict(zip(clocks, _with_ties(np.array([_times(given[name], name) for name in clocks])), strict=True))
    if "entry" in fields:
        _refuse(fields["entry"] >= fields["time"], "The entry must come before the time, but does not")
    if "stratum" in given:
        fields["stratum"] = given["stratum"].to_numpy(object)
    return structured(fields)


def structured(fields: dict[str, Array]) -> Array:
    times = np.empty(len(fields["time"]), [(name, values.dtype) for name, values in fields.items()])
    for name, values in fields.items():
        times[name] = values
    return times


def with_events(times: Array, events: Array) -> Array:
    """The same times, with every row outside this mask censored."""
    return structured({name: times[name] for name in times.dtype.names or ()} | {"event": events})


def strata_of(times: Array) -> tuple[Array, list[Any]]:
    """Each row's code, and the labels in sorted order. Without strata the only label is None."""
    if "stratum" not in (times.dtype.names or ()):
        return np.zeros(len(times), int), [None]
    codes, labels = pd.factorize(times["stratum"], sort=True)
    return codes, labels.tolist()


def cox_likelihood(times: Array, weights: Array, are_counts: bool = False) -> Cox:
    entry = times["entry"].copy() if "entry" in (times.dtype.names or ()) else np.full(len(times), -np.inf)
    return Cox(1.0 * (times["event"] == 1), weights, times["time"].copy(), entry, strata_of(times)[0], are_counts)


def require_comparisons(likelihood: Cox) -> None:
    sets, present = likelihood.risk_sets, 1.0 * (likelihood.weights > 0)
    if not len(sets):
        raise ValueError("y has no events: every time is censored, so there is nothing to explain.")
    if (sets.over_members(present) == sets.over_events(present)).all():
        raise ValueError(
            "No row outlasts an event of its own stratum while at risk, so y has no order to explain. "
            "Are all times the same, or is each row a stratum of its own?"
        )


def within_strata(design: Design, strata: Array) -> Design:
    """Without the columns that are constant in every stratum, whose effects the baselines absorb."""
    if not strata.any():
        return design
    rows = np.flatnonzero(design.weights)
    _, firsts, codes = np.unique(strata[rows], return_index=True, return_inverse=True)
    leaders = rows[firsts][codes]

    def are_constant(values: Array, columns: Array) -> Array:
        own, first = values[:, rows], values[:, leaders]
        return ((own == first) | (np.isnan(own) & np.isnan(first))).all(axis=1)

    return design.without(np.flatnonzero(design.map_columns(are_constant, np.arange(design.n_columns))))


def _fields(y: Any) -> dict[str, pd.Series]:
    names, frame = getattr(getattr(y, "dtype", None), "names", None), as_frame(y)
    if y is None:
        raise ValueError("IndexSurvival requires y to be passed, but the target y is None.")
    if names and np.ndim(y) == 1:
        # scikit-learn would take what lies under a mask for data, and pandas does not.
        given = {name: pd.Series(y[name]) for name in names}
    elif frame is not None and frame.columns.is_unique:
        given = dict(frame.items())
    else:
        raise ValueError(f"{FORMS}; got {type(y).__name__} of shape {np.asarray(y).shape}.")
    if len(given) == 2 and sum(are_events := [own.dtype.kind == "b" for own in given.values()]) == 1:
        flag = list(given)[are_events.index(True)]
        # In scikit-survival's own data sets, fields called cens and censor are true for an event.
        if may_mark_censoring(flag) and not (names and flag.startswith("cens") and "censored" not in flag):
            raise ValueError(
                f'The name {flag!r} in y suggests that True marks a censored time. Give a column called "event" '
                f"that is True where the event happened, such as ~y[{flag!r}]."
            )
        return dict(zip(FIELDS[:2] if are_events[0] else FIELDS[1::-1], given.values(), strict=True))
    if not {*FIELDS[:2]} <= {*given} <= {*FIELDS}:
        raise ValueError(f"{FORMS}; got {quoted(given)}.")
    return given


def _events(values: pd.Series) -> Array:
    if not values.isin([0, 1]).all():
        raise ValueError(
            f"The event must be True or 1 where it happened, and False or 0 where the time is censored; got "
            f"{quoted(values.unique())}. Compare it with the code of the event, as in status == 2, or "
            "name that code as the `cause` if other events compete with it."
        )
    return values.to_numpy(object).astype(bool)


def _causes(values: pd.Series, cause: Any) -> Array:
    values = values.astype(object)
    is_censored = values.isin([0, "0"]) | values.astype(str).str.fullmatch("(?i)censor(ed)?")
    if np.ndim(cause) or cause in values[is_censored].tolist():
        raise ValueError(f"cause must be the code of one kind of event, and 0 is for censored times; got {cause!r}.")
    if not (values == cause).any():
        raise ValueError(f"y has no events of cause {cause!r}. Its events are {quoted(values.unique())}.")
    if not is_censored.any() and any(isinstance(value, str) for value in values.unique()):
        raise ValueError(f'Code censored times as 0 or "censored". The events of y are {quoted(values.unique())}.')
    return np.where(values == cause, 1, 2 * ~is_censored.to_numpy())


def _with_ties(times: Array) -> Array:
    """Times that differ by rounding error, as differences of dates in years do, become the least of them."""
    distinct, places = np.unique(times, return_inverse=True)
    is_new = np.diff(distinct, prepend=-np.inf) > ROUNDING * distinct
    return distinct[is_new][np.cumsum(is_new) - 1][places].reshape(times.shape)


def _times(values: pd.Series, name: str) -> Array:
    if (values := values.infer_objects()).dtype.kind not in "iuf":
        raise ValueError(f"The {name} must be a number, such as a count of days; got {values.dtype}.")
    times = values.to_numpy(np.float64)
    _refuse(np.isinf(times), f"The {name} is infinite")
    _refuse(times < 0, f"The {name} is negative")
    return times


def _refuse(wrong: Array, what: str) -> None:
    if wrong.any():
        raise ValueError(f"{what} in row {wrong.argmax()} of y.")
