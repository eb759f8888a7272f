"""A column of codes with value labels, as Stata, SPSS and haven keep it: categories, or numbers with missing codes."""

import re
from typing import Any

import pandas as pd

from steinindex._common.wording import listed
from steinindex._tables.cells import cell_text
from steinindex._tables.names import match_names
from steinindex._tables.table import ReadOptions, Table

NONRESPONSE = re.compile(
    r"refus(ed|al)|(declined?|prefer not) to|(n.?t|not) (know|remember|recall|apply)|can.?(no)?t (say|choose)"
    r"|no (answer|reply|opinion|data)|non.?response|inapplicable|(valid|legitimate) skip|\b(dk|n/a|iap|niu)\b"
    r"|not (appl|asked|answer|ascertain|avail|stated|report|record|measur|in univ)"
    r"|^[\W\d]*(missing|unknown|skipped|(refuse|declined|no response|unsure|not sure|invalid|na)\W*$)",
    re.I,
)
_LIMIT = re.compile(r"[<>+]|\b(or|and) \w+|\btop|\bover\b|than|[^-\d\s.].*\d", re.I)  # as in "95 or older"
_MISSING_CODE = re.compile(r"9*[5-9](\.9+)?|66+|77+|88+|9+\d")


def decoded(column: pd.Series, labels: dict[Any, str], options: ReadOptions, table: Table) -> pd.Series:
    """A fitted column is read as it was fitted. `table` gets the label of each code, which is "" for a missing one."""
    name, codes = cell_text(column.name), set(column.dropna().unique().tolist())
    unlabelled, is_numeric = codes - set(labels), column.dtype.kind in "iuf"
    absent = {code for code, label in labels.items() if NONRESPONSE.search(label)}
    if fitted := match_names([name], names := list(options.levels)):
        levels = {level.casefold() for level in options.levels[names[fitted[name]]]}
        is_factor = any(cell_text(label).casefold() in levels for label in labels.values())
        absent = set() if levels else absent
    else:
        absent |= _apart(labels, unlabelled) if is_numeric else set()
        is_factor = len(codes - unlabelled - absent) > 2 * len(unlabelled) or not unlabelled
    if is_factor:
        table.value_labels[name] = {cell_text(code): cell_text(label) for code, label in labels.items()}
        return column.map({code: labels.get(code) or cell_text(code) for code in codes}).astype("category")
    if options.keep_codes or not absent:
        return column
    table.value_labels[name] = dict.fromkeys(sorted(map(cell_text, absent)), "")
    if found := listed(f"{cell_text(code)} ({labels[code]})" for code in sorted(absent & codes)):
        table.notes.append(f"Took {found} in {name!r} for missing (--keep-codes overrides when fitting).")
    return column.mask(column.isin(absent))


def _apart(labels: dict[Any, str], unlabelled: set[float]) -> set[float]:
    """In any language: negative codes beside amounts, and codes like 8 or 99 beyond a gap at the top of the scale."""
    if len(unlabelled) < 2:
        return set()
    codes = sorted(code for code, label in labels.items() if not isinstance(code, str) and not _LIMIT.search(label))
    top = max(unlabelled)
    for code in codes:
        top = code if top < code <= top + 2 else top
    high = {code for code in codes if code > top and _MISSING_CODE.fullmatch(cell_text(code))}
    return high | {code for code in codes if code < 0 <= min(unlabelled)}
