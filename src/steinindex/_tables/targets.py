"""The target, the weights and the like as one value for each row, and the rows that lack one."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.wording import counted, listed, quoted
from steinindex._estimators.survival_times import structured
from steinindex._tables.events import events_of
from steinindex._tables.planning import ColumnPlan
from steinindex._tables.plink import is_plink, unknown_phenotypes
from steinindex._tables.roles import Roles
from steinindex._tables.table import Table
from steinindex._tables.value_labels import NONRESPONSE
from steinindex._tables.values import as_labels, as_numbers, holds_dates, number_unit, place, refuse

_CODE = re.compile(r"-?(9+[678]?|77+|88+)(\.9+|\.0)|-?[\d.]+e\+\d+|-32768\.0")  # as repr writes it


def one_target(table: Table, name: str, roles: Roles, notes: list[str]) -> tuple[Array, bool]:
    """The target, with NaN or None where it is missing, and whether it is one of classes."""
    column, spelling, task = table.column(name), table.spelling_of(name), roles.task
    if task == "regression" and name in table.value_labels and number_unit(column, spelling) is None:
        codes = {label: None if NONRESPONSE.search(label) else code for code, label in table.value_labels[name].items()}
        column = column.astype(object).map(lambda label: codes.get(label, label))
    unit = None if column.dtype == "category" and task is None else number_unit(column, spelling)
    if unit is None and task != "classification" and holds_dates(column, spelling):
        raise ValueError(f"The target {name!r} holds dates. Give it as a number, such as a count of days.")
    if task == "regression" or (unit is not None and task is None) or column.dtype.kind in "iuf":
        values, plan = as_numbers(column, spelling, unit or ""), ColumnPlan(spelling)
        plan.add_remarks(column, unit or "")
        notes += plan.notes
        if not roles.keep_codes and is_plink(table) and (unknown := unknown_phenotypes(values)).any():
            found = listed(f"{code:g}" for code in np.unique(values[unknown]))
            notes.append(f"Took {found} in {name!r} for missing, as PLINK does (--keep-codes overrides).")
            values = np.where(unknown, np.nan, values)
        values = values if roles.keep_codes else _without_codes(values, name, notes)
        return values, task == "classification" or (task is None and len(np.unique(values[~np.isnan(values)])) == 2)
    labels = as_labels(column, spelling, is_target=True)
    return np.where(labels == "", None, labels), True  # type: ignore[call-overload]


def rows_with_values(table: Table, seen: Array, name: str, roles: Roles, notes: list[str]) -> Array:
    if not seen.any():
        raise ValueError(f"The target {name!r} has no values.")
    notes += dropping(table, ~seen, f"no value of {name!r}", roles)
    return seen


def several_targets(table: Table, names: Sequence[str], roles: Roles, notes: list[str]) -> tuple[Array, Array]:
    """Several targets, with NaN for their gaps; and the mask of the rows to use."""
    y = np.column_stack([one_target(table, name, replace(roles, task="regression"), notes)[0] for name in names])
    gaps = np.isnan(y)
    dropped = gaps.all(axis=1) if roles.incomplete == "fill" else gaps.any(axis=1)
    if dropped.all():
        raise ValueError(f"No row has values of {quoted(names)}.")
    notes += dropping(table, dropped, f"no value of {'any' if roles.incomplete == 'fill' else 'some'} target", roles)
    if count := int(gaps[~dropped].any(axis=1).sum()):
        notes.append(f"Kept {counted(count, 'row')} with only some of the targets, for those that they have.")
    return y, ~dropped


def survival_times(table: Table, named: dict[str, str], roles: Roles, notes: list[str]) -> tuple[Array, Array]:
    """The y of `IndexSurvival`, and the mask of the rows to use."""
    name, status = named["--target"], events_of(table, str(roles.event), roles.competing, notes)
    time = one_target(table, name, replace(roles, task="regression"), notes)[0]
    used = rows_with_values(table, ~np.isnan(time), name, roles, notes)
    notes += dropping(table, used & np.isnan(status), f"no value of {named['--event']!r}", roles)
    used = used & ~np.isnan(status)
    if (wrong := used & (time < 0)).any():
        raise refuse(table.column(name), int(wrong.argmax()), "times of 0 or more", "It was given as --target.")
    fields = {"event": np.nan_to_num(status).astype(int) if roles.competing else status == 1, "time": time}
    if "--entry" in named:
        fields["entry"] = per_row_values(table, named["--entry"], "entry", used)
        if (wrong := used & (fields["entry"] >= time)).any():
            column = table.column(named["--entry"])
            raise refuse(column, int(wrong.argmax()), f"times before {name!r}", "It was given as --entry.")
    if "--strata" in named:
        fields["stratum"] = per_row_values(table, named["--strata"], "strata", used).astype(object)
    return structured(fields), used


def _without_codes(y: Array, name: str, notes: list[str]) -> Array:
    """Values such as -9 and 999 are missing if they stand apart from all others. Any other that does so is named."""
    distinct, counts = np.unique(y[~np.isnan(y)], return_counts=True)
    ends = np.flatnonzero((np.arange(len(distinct)) < 3) | (np.arange(len(distinct))[::-1] < 3))
    coded = [at for at in ends if _CODE.fullmatch(repr(float(f"{distinct[at]:.7g}")))]
    if len(rest := np.delete(distinct, coded)) > 1:
        apart = np.maximum(rest[0] - distinct, distinct - rest[-1]) >= np.ptp(rest)
        if len(codes := distinct[(apart & (counts @ apart > 1)) | ((distinct <= -9) & (rest[0] >= 0))]):
            words = listed(f"{code:.7g}" for code in codes)
            notes.append(f"Took {words} in {name!r} for missing (--keep-codes overrides).")
            return _without_codes(np.where(np.isin(y, codes), np.nan, y), name, notes)
    for end, inner in ((0, 1), (-1, -2)) if len(distinct) > 2 else ():
        if (own := distinct[end]) and counts[end] > 1 and abs(own - distinct[inner]) > 0.8 * np.ptp(distinct):
            notes.append(f"{own:g} recurs in {name!r}, far from all else. If it means no value, give it as --missing.")
    return y


def checked_target(y: Array, name: str, classify: bool) -> Array:
    if len(distinct := np.unique(y)) < 2:
        raise ValueError(f"The target {name!r} is {quoted(distinct)} in every row, so there is nothing to explain.")
    if not classify:
        return y
    if len(distinct) > max(2, len(y) / 2):
        found = f"{len(distinct):,} different values in {len(y):,} rows ({quoted(distinct, 3)})"
        raise ValueError(f"The target {name!r} has {found}, too many for classes. Choose another, or give numbers.")
    # scikit-learn takes fractions for a continuous target, so they become text.
    return y.astype(np.int64) if y.dtype.kind == "f" and (y % 1 == 0).all() else y.astype(str)


def per_row_values(table: Table, name: str, role: str, used: Array | bool = True) -> Array:
    column, spelling = table.column(name), table.spelling_of(name)
    if role in ("groups", "strata"):
        values, kind = (
            as_labels(column, spelling).astype(str),
            f"a {'group' if role == 'groups' else 'stratum'} in every row",
        )
        wrong = values == ""
    else:
        kind = "positive numbers" if role == "exposure" else "whole " * (role == "counts") + "numbers of 0 or more"
        values = as_numbers(column, spelling)
        wrong = ~(values > 0 if role == "exposure" else values >= 0) | ((values % 1 != 0) & (role == "counts"))
    if (wrong & used).any():
        raise refuse(column, int((wrong & used).argmax()), kind, f"It was given as --{role}.")
    return values


def dropping(table: Table, rows: Array, reason: str, roles: Roles) -> list[str]:
    if rows.any() and roles.incomplete == "refuse":
        raise ValueError(f"In {table.source}, {place(table.frame, int(rows.argmax()))} has {reason}.")
    places = f"{table.frame.index.name} {listed(table.frame.index[rows])}"
    return [f"Dropped {counted(int(rows.sum()), 'row')} with {reason} (in the file, {places})."] * bool(rows.any())
