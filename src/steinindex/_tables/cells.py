"""What one cell says: nothing, a number (perhaps with a unit, or as a bound), or text."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

_TCGA = ("[Not Available]", "[Not Applicable]", "[Not Evaluated]", "[Unknown]", "[Discrepancy]", "[Pending]")
MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", *_TCGA)
# Among words these may be categories, as "-" is beside "+".
MISSING_AMONG_NUMBERS = frozenset(
    [*MISSING, "na", "Na", "n.a.", "Null", "None", "missing", "Missing", ".", "-", "--", "–", "—"]
    + ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
)

_LOOKALIKES = str.maketrans("−–－＋．，’≤≥＜＞", "---+.,'<><>")
_NUMBER = re.compile(
    r"(?:(?P<bound>[<>])=? ?)?(?P<bracket>\()?(?P<sign>[+-])?(?:(?P<currency>[$€£¥]) ?(?P<late_sign>-)?)?"
    r"(?P<digits>[.,]?\d(?:[.,' ]?\d)*\.?)(?P<exponent>[eE][+-]?\d+)?(?P<end_sign>-)?(?(bracket)\))"
    r" ?(?P<unit>(?:[^\W\d_]|[%‰°℃$€£¥])\S{0,11})?"
)
DURATION = re.compile(r"(?:(-?\d+) days?,? \+?)?(-?)(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_LIMIT = r"(< ?=? ?|b|below )(l?lo[dqr]|[mr]?dl|l[dq]|ql|m?rl)"
_UNDETECTED = re.compile(rf"{_LIMIT}|n\.? ?d\.?|(not |non-?|un)detect(ed)?", re.I)
_DIGITS = {
    mark: re.compile(rf"(?:\d*|[1-9]\d{{0,2}}(?:[{group}' ]\d{{2,3}})*[{group}' ]\d{{3}})(?:[{mark}]\d*)?")
    for mark, group in (".,", ",.")
}


@dataclass(frozen=True)
class Spelling:
    """How a table writes its values. None means that nothing has settled it, so doubtful cells are refused."""

    decimal: str | None = None
    day_first: bool | None = None
    missing: tuple[str, ...] = ()
    percent: float = 0.01  # what 1% is: a workbook holds the cell that it shows as 47% as 0.47
    first_year: int | None = None  # of the hundred years that two digits stand for
    not_missing: tuple[str, ...] = ()  # words such as "NA" that are categories


class Quantity(NamedTuple):
    value: float
    unit: str = ""
    bound: str = ""  # "<" or ">" if the value is a limit of detection, which is NaN where the cell does not state it


def cell_text(cell: Any) -> str:
    """A cell as it would be shown, without stray spaces or control characters."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    elif not isinstance(cell, str):
        if pd.isna(cell):
            return ""
        cell = str(int(cell)) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16 else str(cell)
    if not (cell.isascii() and cell.isprintable()):
        cell = re.sub(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f-\x9f\u200b\ufeff]", "", cell)
        cell = unicodedata.normalize("NFC", cell)
    return " ".join(cell.split())


def is_missing(text: str, spelling: Spelling, *, among_numbers: bool) -> bool:
    is_usual = text in MISSING_AMONG_NUMBERS if among_numbers else text in MISSING and text not in spelling.not_missing
    return is_usual or text in spelling.missing


def readings(text: str) -> dict[str, Quantity]:
    """The quantity that a text stands for, under each decimal mark that makes sense of it. Durations are days."""
    if ":" in text and (time := DURATION.fullmatch(text)):
        seconds = 3600 * int(time[3]) + 60 * int(time[4]) + float(time[5])
        return dict.fromkeys(_DIGITS, Quantity(int(time[1] or 0) + (-seconds if time[2] else seconds) / 86400))
    if not (parts := _NUMBER.fullmatch(text.translate(_LOOKALIKES))):
        return dict.fromkeys(_DIGITS, Quantity(math.nan, "", "<")) if _UNDETECTED.fullmatch(text) else {}
    sign = -1 if parts["bracket"] or "-" in (parts["sign"], parts["late_sign"], parts["end_sign"]) else 1
    unit, found = (parts["currency"] or "") + (parts["unit"] or ""), {}
    for mark, pattern in _DIGITS.items():
        if pattern.fullmatch(parts["digits"]):
            digits = re.sub(rf"[^\d{mark}]", "", parts["digits"]).replace(",", ".")
            found[mark] = Quantity(sign * float(digits + (parts["exponent"] or "")), unit, parts["bound"] or "")
    return found


def is_doubtful(text: str) -> bool:
    """Whether the value depends on the decimal mark, as that of 1,234 does."""
    return len(set(readings(text).values())) > 1


def quantity(cell: Any, spelling: Spelling) -> Quantity | None:
    """The cell's number, which is NaN if it is missing, or None if it holds anything else."""
    text = cell_text(cell)
    if is_missing(text, spelling, among_numbers=True):
        return Quantity(math.nan)
    if pd.api.types.is_number(cell) and not pd.api.types.is_complex(cell):
        return Quantity(float(cell))
    if spelling.decimal is None and "," in text and is_doubtful(text):
        return None
    return readings(text).get(spelling.decimal or ".")


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark that more of the numbers need, or None if they leave it open."""
    votes = Counter(mark for text in set(texts) if len(found := readings(text)) == 1 for mark in found)
    return votes.most_common(1)[0][0] if votes["."] != votes[","] else None
