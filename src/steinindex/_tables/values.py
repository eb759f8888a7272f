"""Whole columns as numbers, dates or categories. A cell that does not fit is refused, by its row."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from steinindex._tables.cells import MISSING_AMONG_NUMBERS, Spelling, cell_text, is_missing, quantity, readings
from steinindex._typing import Array
from steinindex._wording import quoted

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"(?:[ T]\d{1,2}:\d\d.*)?"
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(?:\d{{4}}|\d\d){_TIME}")
_PLAIN_DATE = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?\.?[- ]{_MONTH}[- ](?:\d{{4}}|\d\d)|{_MONTH} \d\d?,? \d{{4}}){_TIME}", re.I
)


def place(column: pd.Series | pd.DataFrame, position: int) -> str:
    """Where a row stands in its file. A table's index holds the places, and is named for their kind."""
    return f"{column.index.name or 'row'} {column.index[position]}"


def refuse(column: pd.Series, position: int, kind: str, advice: str) -> ValueError:
    cell = quoted([cell_text(column.iloc[position])])
    return ValueError(f"Column {column.name!r} should hold {kind}, but {place(column, position)} has {cell}. {advice}")


def is_numeric(dtype: Any) -> bool:
    return dtype.kind in "iuf"


def _distinct(column: pd.Series, read: Callable[[Any], Any]) -> tuple[Array, list[Any]]:
    """Each row's code, and `read` of the cell that each code stands for, in order of first appearance."""
    codes, cells = pd.factorize(column.to_numpy(dtype=object), use_na_sentinel=False)
    return codes, [read(cell) for cell in cells]


def _first_row(codes: Array, code: int) -> int:
    return int(np.argmax(codes == code))


def plain_numbers(column: pd.Series, spelling: Spelling) -> Array | None:
    """The quick way, which a wide table needs, for a column of nothing but bare numbers and missing values."""
    if is_numeric(column.dtype):
        return column.to_numpy(dtype=float, na_value=np.nan)
    if column.dtype.kind != "O":
        return None
    absent = MISSING_AMONG_NUMBERS.union(spelling.missing)
    with suppress(ValueError, TypeError):
        cells = [np.nan if cell in absent else cell for cell in column.to_numpy(dtype=object)]
        # Python would take 1_000 for a number, and 1.000 for one with decimals.
        text, commas = "".join([cell for cell in cells if type(cell) is str]), spelling.decimal == ","
        if "_" not in text and not (commas and "." in text) and bool not in set(map(type, cells)):
            return np.array([c.replace(",", ".") if type(c) is str else c for c in cells] if commas else cells, float)
    return None


def number_unit(column: pd.Series, spelling: Spelling) -> str | None:
    """If the column is meant to hold numbers, the unit written beside them ("" for none); otherwise None."""
    if plain_numbers(column, spelling) is not None:
        return ""
    codes, texts = _distinct(column, cell_text)
    rows, distinct = Counter[str | None](), Counter[str | None]()
    for text, count in zip(texts, np.bincount(codes), strict=True):
        if not is_missing(text, spelling, among_numbers=True):
            unit = next((found.unit for found in readings(text).values()), None)
            rows[unit] += count
            distinct[unit] += 1
    units = [unit for unit, _ in distinct.most_common() if unit]
    # Labels such as 1st, 2nd, 3rd or 2a, 2b also start with a digit, but rarely differ in it alone.
    measured = sum(distinct[unit] for unit in units if distinct[unit] > 1)
    if 2 * measured > distinct.total() and len(units) <= 5:
        return units[0]
    return "" if rows[""] and (2 * rows[""] >= rows.total() or 2 * distinct[""] > distinct.total()) else None


def as_numbers(column: pd.Series, spelling: Spelling, unit: str = "") -> Array:
    """Floats, with NaN for missing values."""
    if (values := plain_numbers(column, spelling)) is None:
        codes, quantities = _distinct(column, lambda cell: quantity(cell, spelling))
        for code, found in enumerate(quantities):
            if found is None or found.unit not in ("", unit):
                row = _first_row(codes, code)
                raise refuse(column, row, f"numbers{f' in {unit}' * bool(unit)}", _advice(cell_text(column.iloc[row])))
        values = np.array([found.value for found in quantities])[codes]
    if (infinite := np.isinf(values)).any():
        raise refuse(column, int(infinite.argmax()), "finite numbers", "Correct that cell, or empty it.")
    return np.where(np.isin(values, missing_codes(spelling)), np.nan, values)


def missing_codes(spelling: Spelling) -> list[float]:
    """The numbers, such as -999, that the user has declared to mean a missing value."""
    mark = spelling.decimal or "."
    return [found[mark].value for word in spelling.missing if mark in (found := readings(word))]


def _advice(text: str) -> str:
    if any(not found.unit for found in readings(text).values()):
        return "The decimal mark is in doubt: write all numbers one way, and give --decimal point or --decimal comma."
    if " " in text and all(map(readings, text.split())):
        return "If spaces separate the columns, give --separator whitespace."
    return (
        "Correct it, or give --missing WORD if it means no value (when fitting, also --categorical or --drop COLUMN)."
    )


def holds_dates(column: pd.Series, spelling: Spelling) -> bool:
    texts = [text for text in _distinct(column, cell_text)[1] if not is_missing(text, spelling, among_numbers=True)]
    return 2 * sum(bool(_YEAR_LAST.fullmatch(text) or _PLAIN_DATE.fullmatch(text)) for text in texts) > len(texts)


def date_order(column: pd.Series) -> bool | None:
    """Whether dates like 31/01/2024 have the day first, if any of them settles it."""
    for parts in filter(None, _distinct(column, lambda cell: _YEAR_LAST.fullmatch(cell_text(cell)))[1]):
        if max(int(parts[1]), int(parts[3])) > 12 or parts[2] == ".":
            return int(parts[3]) <= 12
    return None


def as_days(column: pd.Series, spelling: Spelling, usual_order: bool | None = None) -> Array:
    """Days since 1970. `usual_order` says whether the day is first when neither user nor column does."""
    day_first = next((one for one in (spelling.day_first, date_order(column), usual_order) if one is not None), None)
    codes, texts = _distinct(column, cell_text)
    spelt = pd.Series("", index=range(len(texts)), dtype=object)
    absent = np.array([is_missing(text, spelling, among_numbers=True) for text in texts])
    for code, text in enumerate(texts):
        if parts := _YEAR_LAST.fullmatch(text):
            if day_first is None and int(parts[1]) != int(parts[3]):
                advice = "Day and month could be either way round: give --dates day-first or --dates month-first."
                raise refuse(column, _first_row(codes, code), "clear dates", advice)
            day, month = (parts[1], parts[3]) if day_first else (parts[3], parts[1])
            if int(month) <= 12:  # pandas would swap the two in silence
                spelt[code] = f"{month}/{day}/{text[parts.end(3) + 1 :]}"
        elif _PLAIN_DATE.fullmatch(text):
            spelt[code] = text
    moments = pd.to_datetime(spelt, format="mixed", errors="coerce", utc=True)
    days = ((moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(dtype=float)
    if (stray := np.isnan(days) & ~absent).any():
        advice = "Write all its dates one way, such as 2024-01-31."
        raise refuse(column, _first_row(codes, int(stray.argmax())), "dates", advice)
    return np.where(absent, np.nan, days)[codes]


def as_texts(column: pd.Series, spelling: Spelling) -> Array:
    """The cells as text, with "" for missing values."""
    codes, texts = _distinct(column, cell_text)
    return np.array(["" if is_missing(t, spelling, among_numbers=False) else t for t in texts], dtype=object)[codes]


def level_key(text: str) -> str:
    """What all spellings of a category share: 1 is 1.0, and Male is male."""
    if re.fullmatch(r"-?\d{1,15}(\.\d+)?", text):
        return cell_text(float(text))
    return unicodedata.normalize("NFKC", text).casefold()


def as_labels(column: pd.Series, spelling: Spelling) -> Array:
    """`as_texts`, with each category in its commonest spelling."""
    texts = as_texts(column, spelling)
    counts = Counter(texts)
    if all(len(text) <= 2 for text in counts):  # in short codes, such as the genotypes AA, Aa and aa, case has meaning
        return texts
    usual: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        usual.setdefault(level_key(text), text)
    respelt = {text: usual[level_key(text)] for text in counts}
    return np.array([respelt[text] for text in texts], dtype=object)
