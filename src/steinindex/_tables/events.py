"""The status column of a table of survival times."""

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.wording import quoted
from steinindex._tables.names import find_name
from steinindex._tables.table import Table
from steinindex._tables.values import as_labels, level_key

# Pairs of codes that need no explaining: the censored, and the event. R and SPSS often count from 1.
CODINGS = (("0", "1"), ("false", "true"), ("no", "yes"), ("1", "2"))
CODINGS_OF_DEATH = tuple(
    (alive, dead) for alive in ("alive", "living", "censored") for dead in ("dead", "deceased", "died")
)
STATUS_NAMES = {"status", "event", "dead", "death", "died", "censored", "censor", "cens", "vital_status", "os_status"}


def event_option(table: Table, typed: str) -> tuple[str, list[str]]:
    """From COLUMN or COLUMN=CODE,CODE: the column, and any codes of the event."""
    if find_name(typed, table.names) is not None or "=" not in typed:
        return table.find(typed, "--event"), []
    column, _, codes = typed.partition("=")
    return table.find(column, "--event"), [code.strip() for code in codes.split(",")]


def events_of(table: Table, typed: str, notes: list[str]) -> Array:
    """1 for an event, 0 for a censored time, and NaN where the status is missing."""
    name, wanted = event_option(table, typed)
    labels = as_labels(table.column(name), table.spelling_of(name))
    keys = np.array([level_key(label) for label in labels], object)
    present = sorted(set(keys) - {""})
    if unknown := [code for code in wanted if level_key(code) not in present]:
        raise ValueError(f"--event: {name!r} has no value {quoted(unknown)}. Its values are {quoted(present)}.")
    if not wanted:
        usual = [pair for pair in (*CODINGS, *CODINGS_OF_DEATH, ("censored", "event")) if set(present) <= set(pair)]
        # Under such a name, 1 is as likely to mean censored.
        if not usual or "cens" in name.casefold():
            raise ValueError(
                f"--event: {name!r} has the values {quoted(present)}. Say which mark the event, as in "
                f"--event {name}={present[-1] if present else 1}; all others count as censored."
            )
        wanted = [usual[0][1]]
    codes = [level_key(code) for code in wanted]
    if not (happened := np.isin(keys, codes)).any():
        raise ValueError(f"--event: {name!r} is {quoted(present)} in every row, so there are no events.")
    others = [key for key in present if key not in codes]
    censored = f", and {quoted(others)} for a censored time" * bool(others)
    notes.append(f"Took {quoted(codes)} in {name!r} for the event{censored} (--event COLUMN=CODE overrides).")
    return np.where(keys == "", np.nan, happened)


def status_hint(target: str, names: list[str]) -> list[str]:
    """A note, if a target that was given without --event looks like a censored time."""
    is_time = any(word in target.casefold() for word in ("time", "day", "month", "year", "week", "surv", "duration"))
    found = [name for name in names if name.casefold() in STATUS_NAMES and is_time]
    return [f"If {name!r} says which values of {target!r} are censored, give --event {name}." for name in found[:1]]
