"""From a table and the roles of its columns to the rows to fit."""

from typing import Any

import numpy as np
import pandas as pd

from steinindex._common.aliases import Array
from steinindex._common.wording import quoted
from steinindex._tables.dataset import Dataset
from steinindex._tables.events import status_hint
from steinindex._tables.joining import as_covariates
from steinindex._tables.memory import require_memory
from steinindex._tables.planning import LABEL, ColumnPlan
from steinindex._tables.plink import with_calls_filled
from steinindex._tables.preparer import TablePreparer
from steinindex._tables.roles import KEPT, Roles, by_name, is_outcome, named_roles
from steinindex._tables.table import Table
from steinindex._tables.targets import (
    checked_target,
    dropping,
    one_target,
    per_row_values,
    rows_with_values,
    several_targets,
    survival_times,
)


def dataset_from(table: Table, roles: Roles, target_table: Table | None = None) -> Dataset:
    """Without a target, as for principal components, only columns of numbers are used unless others are asked for."""
    named = named_roles(table, roles, target_table)
    origin: dict[str, Any] = {option[2:]: name for option, name in named.items()} | {"columns": list(table.frame)}
    origin["read_with"] = table.read_with | {"keep_codes": roles.keep_codes}
    roles = by_name(table, roles)
    wanted = [*roles.only, *roles.keep, *roles.categorical, *roles.always_include, *roles.adjust_for]
    beside = [name for name in dict.fromkeys(wanted) if name in table.extras and name not in named.values()]
    if table.samples is None:
        as_covariates(table, beside)
    if target_table is not None and (unused := [name for name in table.extras if name not in named.values()]):
        columns = f"{quoted(unused)} of {target_table.file_name}"
        table.notes.append(f"Did not use {columns} (--adjust-for and --keep override).")
    notes, used, per_row = list(table.notes), np.ones(len(table.frame), dtype=bool), dict[str, Array]()
    classify, target = False, named.get("--target")
    targets = tuple(name for option, name in named.items() if option.startswith("--target"))
    if roles.event:
        per_row["y"], used = survival_times(table, named, roles, notes)
    elif len(targets) > 1:
        per_row["y"], used = several_targets(table, targets, roles, notes)
    elif target is not None:
        per_row["y"], classify = one_target(table, target, roles, notes)
        used = rows_with_values(table, ~pd.isna(per_row["y"]), target, roles, notes)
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
        settings["value_labels"] = {name: codes for name, codes in table.value_labels.items() if name in plan.columns}
        preparer = TablePreparer(plan.columns, **settings, numeric=target is None, standardize=roles.standardize)
        labels = [name for name in dict.fromkeys(labels + plan.remarks["identifier"]) if name not in plan.columns]
        encoded = preparer.parse(table.frame[used])
        if roles.incomplete != "fill" and not (complete := encoded.notna().all(axis=1).to_numpy()).all():
            if not complete.any():
                raise ValueError(f"Every row of {table.source} has a gap. Give --incomplete fill, or --drop columns.")
            gaps = table.frame.index.isin(encoded.index[~complete])
            notes += dropping(table, gaps, "a missing value", roles)
            used, encoded = used & ~gaps, encoded[complete]
        notes += preparer.gap_notes(encoded)
        origin |= {"notes": notes} | ({"beside": beside} if beside and target_table is not None else {})
        encoded = preparer.set_params(origin=origin).fit_parsed(encoded).finished(encoded)

    given: dict[str, Any] = {role: values[used] for role, values in per_row.items()}
    if len(targets) > 1:
        given["targets"] = targets
    elif target is not None and not roles.event:
        given["y"] = checked_target(given["y"], target, classify)
    given |= {role: tuple(name for name in getattr(roles, role) if name in encoded) for role in KEPT[1:]}
    given |= {"are_counts": "--counts" in named, "used": used, "origin": origin}
    given["labels"] = [name for name in labels if name == named.get("--id") or name not in named.values()]
    identifiers = table.identifiers(named["--id"])[used] if "--id" in named else None
    return Dataset(table.source, encoded, preparer, notes, identifiers, target, classify=classify, **given)


def _plan(table: Table, roles: Roles, named: dict[str, str], used: Array, notes: list[str]) -> ColumnPlan:
    only, drop, categorical = roles.only, table.find_all(roles.drop, "--drop"), roles.categorical
    keep = {name for role in KEPT for name in getattr(roles, role)}
    barred = dict.fromkeys(drop, "--drop") | dict.fromkeys(table.extras, "outside the table")
    barred |= {name: option for option, name in named.items() if is_outcome(option) or name not in keep}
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
