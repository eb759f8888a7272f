"""The roles that a user gives to the columns of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from steinindex._tables.events import event_option
from steinindex._tables.joining import join_target
from steinindex._tables.names import find_name
from steinindex._tables.table import OBS, Table

KEPT = "keep", "always_include", "adjust_for"  # the roles that keep a column whatever it looks like


@dataclass(frozen=True)
class Roles:
    """What the user asked for. Columns are named as they were typed."""

    target: str | None = None
    further_targets: Sequence[str] = ()
    event: str | None = None
    competing: Sequence[str] = ()  # codes in the column of the event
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


def named_roles(table: Table, roles: Roles, target_table: Table | None) -> dict[str, str]:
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
    for first in filter(is_outcome, named):
        if also := [option for option, name in named.items() if option != first and name == named[first]]:
            raise ValueError(f"{named[first]!r} cannot be both {first} and {also[0]}.")
    return named


def is_outcome(option: str) -> bool:
    return option.startswith("--target") or option == "--event"


def by_name(table: Table, roles: Roles) -> Roles:
    """With the columns' own names in place of lists, patterns and positions."""
    found: dict[str, Any] = {
        role: table.find_all(getattr(roles, role), f"--{role.replace('_', '-')}")
        for role in ("only", "categorical", *KEPT)
    }
    for role in "categorical", *KEPT:
        found[role] = [OBS + name if OBS + name in table.extras else name for name in found[role]]
    found["baseline"] = [(table.find(column, "--baseline"), level) for column, level in roles.baseline]
    return replace(roles, **found)
