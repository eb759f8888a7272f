"""Giving the columns of a table their roles: target, weights, groups and covariates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from steinindex._estimators.survival_times import structured
from steinindex._tables.dataset import Dataset
from steinindex._tables.events import event_option, events_of, status_hint
from steinindex._tables.formats import NO_CALL
from steinindex._tables.joining import as_covariates, join_target
from steinindex._tables.memory import require_memory
from steinindex._tables.names import find_name
from steinindex._tables.planning import LABEL, ColumnPlan
from steinindex._tables.preparer import TablePreparer
from steinindex._tables.table import Table
from steinindex._tables.values import as_labels, as_numbers, holds_dates, number_unit, place, refuse
from steinindex._typing import Array
from steinindex._wording import counted, listed, quoted

KEPT = "keep", "always_include", "adjust_for"  # the roles that keep a column whatever it looks like
_CODE = re.compile(r"-?(9+[678]?|77+|88+)(\.9+|\.0)|-?[\d.]+e\+\d+|-32768\.0")  # as repr writes it


@dataclass(frozen=True)
class Roles:
    """What the user asked for. Columns are named as they were typed."""

    target: str | None = None
    further_targets: Sequence[str] = ()
    event: str | None = None
    entry: str | None = None
    strata: str | None = None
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
    adjust_for: Sequence[str] = ()
    baseline: Sequence[tuple[str, str]] = ()  # a column, and its level
    incomplete: str = "fill"
    standardize: bool = False
    keep_codes: bool = False


def dataset_from(table: Table, roles: Roles, target_table: Table | None = None) -> Dataset:
    """Without a target, as for principal components, only columns of numbers are used unless others are asked for."""
    named, own_columns = _named_roles(table, roles, target_table), list(table.frame)
    roles = _by_name(table, roles)
    wanted = [*roles.only, *roles.keep, *roles.categorical, *roles.always_include, *roles.adjust_for]
    beside = [name for name in dict.fromkeys(wanted) if name in table.extras and name not in named.values()]
    if table.samples is None:
        as_covariates(table, beside)
    if target_table is not None and (unused := [name for name in table.extras if name not in named.values()]):
        table.notes.append(f"Did not use {quoted(unused)} of {target_table.source} (--adjust-for and --keep override).")
    notes, used, per_row = list(table.notes), np.ones(len(table.frame), dtype=bool), dict[str, Array]()
    classify, target = False, named.get("--target")
    targets = tuple(name for option, name in named.items() if option.startswith("--target"))
    if roles.event:
        per_row["y"], used = _survival(table, named, roles, notes)
    elif len(targets) > 1:
        per_row["y"], used = _responses(table, targets, roles, notes)
    elif target is not None:
        per_row["y"], classify = _response(table, target, roles, notes)
        used = _with_values(table, ~pd.isna(per_row["y"]), target, roles, notes)
        notes += status_hint(target, table.names) * (not classify)
    for role in "weights", "counts", "exposure", "groups":
        if (name := named.get(f"--{role}")) is not None:
            per_row[role.replace("counts", "weights")] = per_row_values(table, name, role, used)

    labels = [name for name in table.names if LABEL.fullmatch(name) or name == named.get("--id")]
    if table.samples is not None:
        if wanted or roles.drop or roles.standardize:
            raise ValueError(f"{table.source} holds tensors, sparse rows or genotypes, which are fitted whole.")
        require_memory(getattr(table.samples, "nbytes", 0) * (not used.all()), "Dropping the samples without a target")
        encoded = with_calls_filled(table, table.samples if used.all() else table.samples[used], notes)
        preparer = None
    else:
        plan = _plan(table, roles, named, used, notes)
        settings = {name: getattr(plan, name) for name in ("levels", "dates", "first_years", "units", "spelling")}
        preparer = TablePreparer(plan.columns, **settings, numeric=target is None, standardize=roles.standardize)
        labels = [name for name in dict.fromkeys(labels + plan.remarks["identifier"]) if name not in plan.columns]
        encoded = preparer.parse(table.frame[used])
        if roles.incomplete != "fill" and not (complete := encoded.notna().all(axis=1).to_numpy()).all():
            if not complete.any():
                raise ValueError(f"Every row of {table.source} has a gap. Give --incomplete fill, or --drop columns.")
            gaps = table.frame.index.isin(encoded.index[~complete])
            notes += _dropping(table, gaps, "a missing value", roles)
            used, encoded = used & ~gaps, encoded[complete]
        notes += preparer.gap_notes(encoded)
        origin = {option[2:]: name for option, name in named.items()} | {"columns": own_columns, "notes": notes}
        origin |= {"beside": beside} if beside and target_table is not None else {}
        encoded = preparer.set_params(origin=origin).fit_parsed(encoded).finished(encoded)

    given: dict[str, Any] = {role: values[used] for role, values in per_row.items()}
    if len(targets) > 1:
        given["targets"] = targets
    elif target is not None and not roles.event:
        given["y"] = _checked_response(given["y"], target, classify)
    given |= {role: tuple(name for name in getattr(roles, role) if name in encoded) for role in KEPT[1:]}
    given |= {"are_counts": "--counts" in named, "used": used}
    given["labels"] = [name for name in labels if name == named.get("--id") or name not in named.values()]
    identifiers = table.identifiers(named["--id"])[used] if "--id" in named else None
    return Dataset(table.source, encoded, preparer, notes, identifiers, target, classify=classify, **given)


def with_calls_filled(table: Table, samples: Any, notes: list[str], means: Array | None = None) -> Any:
    """A byte has no NaN, so a missing genotype becomes the nearest to its marker's mean, or to the fitted `means`."""
    count = 0
    for marker, calls in enumerate(samples.T if table.source.lower().endswith(".bed") else ()):
        if (absent := calls == NO_CALL).any():
            calls[absent] = round(calls[~absent].sum() / max((~absent).sum(), 1) if means is None else means[marker])
            count += int(absent.sum())
    notes += [f"Filled {counted(count, 'missing genotype')} with the marker's mean, rounded."] * bool(count)
    return samples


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
        f"--{role}": getattr(roles, role)
        for role in ("target", "weights", "counts", "groups", "exposure", "entry", "strata")
    }
    typed["--id"], typed["--event"] = roles.identifier, roles.event and event_option(table, roles.event)[0]
    typed |= {f"--target {number}": name for number, name in enumerate(roles.further_targets, 2)}
    named |= {option: table.find(name, option) for option, name in typed.items() if name and option not in named}
    for first in filter(_is_outcome, named):
        if also := [option for option, name in named.items() if option != first and name == named[first]]:
            raise ValueError(f"{named[first]!r} cannot be both {first} and {also[0]}.")
    return named


def _is_outcome(option: str) -> bool:
    return option.startswith("--target") or option == "--event"


def _by_name(table: Table, roles: Roles) -> Roles:
    """With the columns' own names in place of lists, patterns and positions."""
    found: dict[str, Any] = {
        role: table.find_all(getattr(roles, role), f"--{role.replace('_', '-')}") for role in ("only", *KEPT)
    }
    found["baseline"] = [(table.find(column, "--baseline"), level) for column, level in roles.baseline]
    return replace(roles, categorical=table.find_all(roles.categorical, "--categorical"), **found)


def _response(table: Table, name: str, roles: Roles, notes: list[str]) -> tuple[Array, bool]:
    """The target, with NaN or None where it is missing, and whether it is one of classes."""
    column, spelling, task = table.column(name), table.spelling_of(name), roles.task
    unit = None if column.dtype == "category" and task is None else number_unit(column, spelling)
    if unit is None and task != "classification" and holds_dates(column, spelling):
        raise ValueError(f"The target {name!r} holds dates. Give it as a number, such as a count of days.")
    if task == "regression" or (unit is not None and task is None) or column.dtype.kind in "iuf":
        values, plan = as_numbers(column, spelling, unit or ""), ColumnPlan(spelling)
        plan.add_remarks(column, unit or "")
        notes += plan.notes
        values = values if roles.keep_codes else _without_codes(values, name, notes)
        return values, task == "classification" or (task is None and len(np.unique(values[~np.isnan(values)])) == 2)
    return np.where((labels := as_labels(column, spelling)) == "", None, labels), True  # type: ignore[call-overload]


def _with_values(table: Table, seen: Array, name: str, roles: Roles, notes: list[str]) -> Array:
    if not seen.any():
        raise ValueError(f"The target {name!r} has no values.")
    notes += _dropping(table, ~seen, f"no value of {name!r}", roles)
    return seen


def _responses(table: Table, names: Sequence[str], roles: Roles, notes: list[str]) -> tuple[Array, Array]:
    """Several targets, with NaN for their gaps; and the mask of the rows to use."""
    y = np.column_stack([_response(table, name, replace(roles, task="regression"), notes)[0] for name in names])
    gaps = np.isnan(y)
    dropped = gaps.all(axis=1) if roles.incomplete == "fill" else gaps.any(axis=1)
    if dropped.all():
        raise ValueError(f"No row has values of {quoted(names)}.")
    notes += _dropping(table, dropped, f"no value of {'any' if roles.incomplete == 'fill' else 'some'} target", roles)
    if count := int(gaps[~dropped].any(axis=1).sum()):
        notes.append(f"Kept {counted(count, 'row')} with only some of the targets, for those that they have.")
    return y, ~dropped


def _survival(table: Table, named: dict[str, str], roles: Roles, notes: list[str]) -> tuple[Array, Array]:
    """The y of `IndexSurvival`, and the mask of the rows to use."""
    name, status = named["--target"], events_of(table, str(roles.event), notes)
    time = _response(table, name, replace(roles, task="regression"), notes)[0]
    used = _with_values(table, ~np.isnan(time), name, roles, notes)
    notes += _dropping(table, used & np.isnan(status), f"no value of {named['--event']!r}", roles)
    used = used & ~np.isnan(status)
    if (wrong := used & (time < 0)).any():
        raise refuse(table.column(name), int(wrong.argmax()), "times of 0 or more", "It was given as --target.")
    fields = {"event": status == 1, "time": time}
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


def _checked_response(y: Array, name: str, classify: bool) -> Array:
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


def _dropping(table: Table, rows: Array, reason: str, roles: Roles) -> list[str]:
    if rows.any() and roles.incomplete == "refuse":
        raise ValueError(f"In {table.source}, {place(table.frame, int(rows.argmax()))} has {reason}.")
    places = f"{table.frame.index.name} {listed(table.frame.index[rows])}"
    return [f"Dropped {counted(int(rows.sum()), 'row')} with {reason} (in the file, {places})."] * bool(rows.any())


def _plan(table: Table, roles: Roles, named: dict[str, str], used: Array, notes: list[str]) -> ColumnPlan:
    only, drop, categorical = roles.only, table.find_all(roles.drop, "--drop"), roles.categorical
    keep = {name for role in KEPT for name in getattr(roles, role)}
    barred = dict.fromkeys(drop, "--drop") | dict.fromkeys(table.extras, "outside the table")
    barred |= {name: option for option, name in named.items() if _is_outcome(option) or name not in keep}
    if clash := sorted(keep.intersection(barred)):
        raise ValueError(f"{clash[0]!r} cannot be kept as a covariate, being also {barred[clash[0]]}.")
    allowed = {*only, *keep} if only else set(table.frame.columns)
    candidates = [name for name in table.frame.columns if name in allowed and name not in barred]

    plan = ColumnPlan(table.spelling, keep, categorical, "--target" not in named, table.has_names)
    plan.add(table.frame.loc[used, candidates])
    for name, level in roles.baseline:
        plan.put_first(name, level)
    plan.remarks["gaps"] *= roles.incomplete == "fill"
    notes += [f"Left out {quoted(drop, 10)}, as asked."] * bool(drop) + plan.notes
    if not plan.columns:
        raise ValueError(" ".join([f"{table.source} has no columns left to fit.", *plan.notes]))
    return plan
