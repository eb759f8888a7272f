"""Giving the columns of a table their roles: target, weights, groups and covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from steinindex._tables.joining import join_target
from steinindex._tables.memory import require_memory
from steinindex._tables.names import find_name
from steinindex._tables.planning import Wishes, plan_columns
from steinindex._tables.preparer import TablePreparer
from steinindex._tables.table import Table
from steinindex._tables.values import as_labels, as_numbers, holds_dates, number_unit, place, refuse
from steinindex._typing import Array
from steinindex._wording import counted, listed, quoted

# The features, their filled copy, a fold's share of both, and the fit's own work.
COPIES_WHILE_FITTING = 5


@dataclass(frozen=True)
class Roles:
    """What the user asked for. Columns are named as they were typed."""

    target: str | None = None
    task: str | None = None
    identifier: str | None = None
    weights: str | None = None
    counts: str | None = None
    groups: str | None = None
    exposure: str | None = None
    only: Sequence[str] = ()
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    always_include: Sequence[str] = ()
    incomplete: str = "fill"
    standardize: bool = False


@dataclass(frozen=True)
class Dataset:
    """The rows to fit. Without a `preparer`, `raw` and `encoded` are one array of tensors or sparse rows."""

    source: str
    raw: Any  # what the pipeline takes: the table's covariate columns
    encoded: Any  # what the estimator takes
    preparer: TablePreparer | None  # fitted to all these rows
    notes: list[str]
    identifiers: pd.Series | None = None
    target: str | None = None
    y: Array | None = None
    classify: bool = False
    weights: Array | None = None
    groups: Array | None = None
    exposure: Array | None = None
    are_counts: bool = False  # whether the weights are
    always_include: tuple[str, ...] = ()


def dataset_from(table: Table, roles: Roles, target_table: Table | None = None) -> Dataset:
    """Without a target, as for principal components, only columns of numbers are used unless others are asked for."""
    named = _named_roles(table, roles, target_table)
    notes, used = list(table.notes), np.ones(len(table.frame), dtype=bool)
    per_row: dict[str, Array] = {}
    classify, target = False, named.get("--target")
    if target is not None:
        per_row["y"], classify = _response(table, target, roles.task)
        used = ~pd.isna(per_row["y"])
        if not used.any():
            raise ValueError(f"The target {target!r} has no values.")
        if not used.all():
            notes.append(_dropping(table, ~used, f"no value of {target!r}", refused=roles.incomplete == "refuse"))
    if "--weights" in named and "--counts" in named:
        raise ValueError("Give --weights for sampling weights or --counts for repeats of a row, not both.")
    for role in "weights", "counts", "exposure", "groups":
        if (name := named.get(f"--{role}")) is not None:
            per_row[role.replace("counts", "weights")] = per_row_values(table, name, role, used)

    if table.samples is not None:
        if roles.only or roles.drop or roles.keep or roles.categorical or roles.always_include or roles.standardize:
            raise ValueError(f"{table.source} holds matrices, tensors or sparse rows, whose entries cannot be named.")
        preparer, always = None, tuple[str, ...]()
        raw = encoded = table.samples if used.all() else _rows_of(table.samples, used)
    else:
        preparer, always = _preparer(table, roles, named, used, notes)
        encoded = preparer.parse(table.frame[used])
        if roles.incomplete != "fill":
            complete = _complete_rows(table, encoded)
            if not complete.all():
                gaps = np.zeros_like(used)
                gaps[used] = ~complete
                notes.append(_dropping(table, gaps, "a missing value", refused=roles.incomplete == "refuse"))
                used, encoded = used & ~gaps, encoded[complete]
        notes += preparer.gap_notes(encoded)
        origin = {option[2:]: name for option, name in named.items()} | {"columns": list(table.frame), "notes": notes}
        raw = table.frame.loc[used, preparer.columns]
        encoded = preparer.set_params(origin=origin).fit(raw).finished(encoded)

    per_row = {role: values[used] for role, values in per_row.items()}
    if target is not None:
        per_row["y"] = _checked_response(per_row["y"], target, classify)
    identifiers = table.column(named["--id"])[used] if "--id" in named else None
    dataset = Dataset(table.source, raw, encoded, preparer, notes, identifiers, target)
    return replace(dataset, classify=classify, are_counts="--counts" in named, always_include=always, **per_row)  # type: ignore[arg-type]


def _named_roles(table: Table, roles: Roles, target_table: Table | None) -> dict[str, str]:
    """The column that each option names."""
    named: dict[str, str] = {}
    if table.identifier and not roles.identifier and not find_name(roles.target or "", [table.identifier]):
        table.notes.append(f"Took {table.identifier!r} for the names of the rows (--id and --keep override).")
        roles = replace(roles, identifier=table.identifier)
    if target_table is not None:
        named["--target"], key = join_target(table, target_table, roles.target, roles.identifier)
        named |= {"--id": key} if key else {}
    typed = {
        "--target": roles.target,
        "--id": roles.identifier,
        "--weights": roles.weights,
        "--counts": roles.counts,
        "--groups": roles.groups,
        "--exposure": roles.exposure,
    }
    named |= {option: table.find(name, option) for option, name in typed.items() if name and option not in named}
    for option in "--id", "--weights", "--counts", "--groups", "--exposure":
        if option in named and named[option] == named.get("--target"):
            raise ValueError(f"{named[option]!r} cannot be both --target and {option}.")
    if target_table is not None and (unused := [name for name in table.extras if name not in named.values()]):
        table.notes.append(f"Did not use {quoted(unused)}: covariates come from the table in {table.source} alone.")
    return named


def _response(table: Table, name: str, task: str | None) -> tuple[Array, bool]:
    """The target, with NaN or None where it is missing, and whether it is one of classes."""
    column, spelling = table.column(name), table.spelling_of(name)
    unit = number_unit(column, spelling)
    if unit is None and task != "classification" and holds_dates(column, spelling):
        raise ValueError(f"The target {name!r} holds dates. Give it as a number, such as a count of days.")
    if task == "regression" or (unit is not None and task is None) or column.dtype.kind in "iuf":
        values = as_numbers(column, spelling, unit or "")
        return values, task == "classification" or (task is None and len(np.unique(values[~np.isnan(values)])) == 2)
    labels = as_labels(column, spelling)
    return np.where(labels == "", None, labels), True  # type: ignore[call-overload]


def _checked_response(y: Array, name: str, classify: bool) -> Array:
    distinct = np.unique(y)
    if len(distinct) < 2:
        raise ValueError(f"The target {name!r} is {quoted(distinct)} in every row, so there is nothing to explain.")
    if not classify:
        return y
    if len(distinct) > max(2, len(y) / 2):
        raise ValueError(
            f"The target {name!r} has {len(distinct):,} different values in {len(y):,} rows ({quoted(distinct, 3)}), "
            "too many for classes. Choose another --target, or write it as plain numbers."
        )
    # scikit-learn takes fractions for a continuous target, so they become text.
    return y.astype(np.int64) if y.dtype.kind == "f" and (y % 1 == 0).all() else y.astype(str)


def per_row_values(table: Table, name: str, role: str, used: Array | bool = True) -> Array:
    column, spelling = table.column(name), table.spelling_of(name)
    if role == "groups":
        values, kind = as_labels(column, spelling).astype(str), "a group in every row"
        wrong = values == ""
    else:
        values, kind = (
            as_numbers(column, spelling),
            "positive numbers" if role == "exposure" else "numbers of 0 or more",
        )
        wrong = ~(values > 0 if role == "exposure" else values >= 0)
        if role == "counts":
            kind, wrong = f"whole {kind}", wrong | (values % 1 != 0)
    if (wrong & used).any():
        raise refuse(column, int((wrong & used).argmax()), kind, f"It was given as --{role}.")
    return values


def _dropping(table: Table, rows: Array, reason: str, *, refused: bool) -> str:
    if refused:
        raise ValueError(f"In {table.source}, {place(table.frame, int(rows.argmax()))} has {reason}.")
    places = f"{table.frame.index.name} {listed(table.frame.index[rows])}"
    return f"Dropped {counted(int(rows.sum()), 'row')} with {reason} (in the file, {places})."


def _rows_of(samples: Any, rows: Array) -> Any:
    if isinstance(samples, np.ndarray):
        require_memory(samples.nbytes, "Dropping the samples without a target")
    return samples[rows]


def _preparer(
    table: Table, roles: Roles, named: dict[str, str], used: Array, notes: list[str]
) -> tuple[TablePreparer, tuple[str, ...]]:
    """The unfitted preparer, and the columns that must stay in the model."""
    only, drop = table.find_all(roles.only, "--only"), table.find_all(roles.drop, "--drop")
    always = table.find_all(roles.always_include, "--always-include")
    categorical = table.find_all(roles.categorical, "--categorical")
    keep = {*table.find_all(roles.keep, "--keep"), *always}
    if outside := sorted(keep.intersection(table.extras).difference(named.values())):
        raise ValueError(f"Covariates come from the table in {table.source} alone. Add {quoted(outside)} to it.")
    barred = dict.fromkeys(drop, "--drop") | dict.fromkeys(table.extras, "outside the table")
    barred |= {name: option for option, name in named.items() if option == "--target" or name not in keep}
    if clash := sorted(keep.intersection(barred)):
        raise ValueError(f"{clash[0]!r} cannot be kept as a covariate, being also {barred[clash[0]]}.")
    allowed = {*only, *keep} if only else set(table.frame.columns)
    candidates = [name for name in table.frame.columns if name in allowed and name not in barred]

    wishes = Wishes(keep, categorical, "--target" not in named, table.has_names, fill=roles.incomplete == "fill")
    plan = plan_columns(table.frame.loc[used, candidates], table.spelling, wishes)
    notes += [f"Left out {quoted(drop, 10)}, as asked."] * bool(drop) + plan.notes
    if not plan.columns:
        raise ValueError(" ".join([f"{table.source} has no columns left to fit.", *plan.notes]))
    preparer = TablePreparer(
        plan.columns,
        levels=plan.levels,
        dates=plan.dates,
        units=plan.units,
        spelling=table.spelling,
        numeric="--target" not in named,
        standardize=roles.standardize,
    )
    preparer.require_room(int(used.sum()), COPIES_WHILE_FITTING)
    return preparer, tuple(column for column in plan.columns if column in always)


def _complete_rows(table: Table, parsed: pd.DataFrame) -> Array:
    complete = parsed.notna().all(axis=1).to_numpy()
    if not complete.any():
        raise ValueError(f"Every row of {table.source} has a missing value. Give --incomplete fill, or --drop columns.")
    return complete
