"""The status column of a table of survival times."""

import re
from collections.abc import Sequence

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.wording import quoted
from steinindex._estimators.survival_times import may_mark_censoring
from steinindex._tables.names import find_name
from steinindex._tables.table import Table
from steinindex._tables.values import as_labels, level_key

# Pairs of codes that need no explaining: the censored, and the event. R and SPSS often count from 1.
FLAGS = (("0", "1"), ("false", "true"), ("no", "yes"), ("1", "2"))
WORDS = [(alive, dead) for alive in ("alive", "living", "censored") for dead in ("dead", "deceased", "died", "event")]
NO_EVENT = re.compile(r"alive|living|censor|free|lost|withdr|surviv|^no")
STATUS = re.compile(r"(vital_|os_)?status|event|dead|death|died|cens(or|ored)?|cnsr", re.I)


def event_option(table: Table, typed: str) -> tuple[str, list[str]]:
    """From COLUMN or COLUMN=CODE,CODE: the column, and any codes of the event."""
    if find_name(typed, table.names) is not None or "=" not in typed:
        return table.find(typed, "--event"), []
    column, _, codes = typed.partition("=")
    return table.find(column, "--event"), [code.strip() for code in codes.split(",")]


def events_of(table: Table, typed: str, competing: Sequence[str], notes: list[str]) -> Array:
    """1 for an event, 2 for a competing one, 0 for a censored time, and NaN where the status is missing."""
    name, wanted = event_option(table, typed)
    labels = as_labels(table.column(name), table.spelling_of(name), is_target=True)
    keys = np.array([level_key(label) for label in labels], object)
    present = sorted(set(keys) - {""})
    # cBioPortal writes a code and its meaning together, as in 1:DECEASED. Either part names it.
    parts = {part: key for key in present if re.match(r"\d:", key) for part in key.split(":", 1)}
    meant = parts | {key: key for key in present}
    for option, given in ("--event", wanted), ("--competing", competing):
        if unknown := [code for code in given if level_key(code) not in meant]:
            raise ValueError(f"{option}: {name!r} has no value {quoted(unknown)}. Its values are {quoted(present)}.")
    rivals = [meant[level_key(code)] for code in competing]
    usual = wanted or [_usual_event(name, [key for key in present if key not in rivals])]
    codes = [meant.get(code, code) for code in map(level_key, usual)]
    if both := [code for code in codes if code in rivals]:
        raise ValueError(f"{quoted(both)} in {name!r} cannot be both the event and a competing one.")
    if not (happened := np.isin(keys, codes)).any():
        raise ValueError(f"--event: {name!r} is {quoted(present)} in every row, so there are no events.")
    others = [key for key in present if key not in (*codes, *rivals)]
    censored = f", {quoted(rivals)} for a competing one" * bool(rivals)
    censored += f", and {quoted(others)} for a censored time" * bool(others)
    notes.append(f"Took {quoted(codes)} in {name!r} for the event{censored} (--event COLUMN=CODE overrides).")
    return np.where(keys == "", np.nan, happened + 2 * np.isin(keys, rivals))


def _usual_event(name: str, present: list[str]) -> str:
    codes = {key.split(":")[0] for key in present}
    if "cnsr" in name.casefold() and all(map(str.isdecimal, codes)):
        return "0"  # in CDISC's files, each other number is a reason for censoring
    words, flags = ([pair for pair in pairs if codes <= set(pair)] for pairs in (WORDS, FLAGS))
    if words or (flags and not may_mark_censoring(name)):
        return (words or flags)[0][1]
    likely = [key for key in present if flags or not NO_EVENT.search(key)] or ["CODE"]
    example = likely[0] if may_mark_censoring(name) else likely[-1]
    raise ValueError(
        f"--event: {name!r} has the values {quoted(present)}. Say which mark the event, as in "
        f"--event {name}={example}; all others count as censored."
    )


def status_hint(target: str, names: list[str]) -> list[str]:
    """A note, if a target that was given without --event looks like a censored time."""
    is_time = re.search("time|day|month|year|week|surv|duration|^aval$", target, re.I)
    found = [name for name in names if is_time and STATUS.fullmatch(name)]
    return [f"If {name!r} says which values of {target!r} are censored, give --event {name}." for name in found[:1]]
