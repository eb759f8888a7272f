"""Whole columns as numbers, dates or categories. A cell that does not fit is refused, by its row."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from steinindex._common.aliases import Array
from steinindex._common.wording import quoted
from steinindex._tables.cells import MISSING_AMONG_NUMBERS, Spelling, cell_text, is_missing, quantity, readings

FIRST_YEAR = 1940  # two-digit years are centred on one of the hundred from here
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"(?:[ T]\d{1,2}:\d\d.*)?"
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(?:\d{{4}}|\d\d){_TIME}")
_DAY_MONTH = rf"\d\d?\.?[- ]{_MONTH}[- ](?:\d{{4}}|\d\d)"
_PLAIN_DATE = re.compile(rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|{_DAY_MONTH}|{_MONTH} \d\d?,? \d{{4}}){_TIME}", re.I)
REGIONS = {"AF", "AS", "EU", "OC", "SA", "APAC", "EMEA", "LATAM"}  # beside these, NA is North America
SHORT_YEAR = re.compile(r"^(\d\d?\W+\w+\W+)(\d\d)(?!\d)")


def place(column: pd.Series | pd.DataFrame, position: int) -> str:
    """Where a row stands in its file. A table's index holds the places, and is named for their kind."""
    return f"{column.index.name or 'row'} {column.index[position]}"


def refuse(column: pd.Series, position: int, kind: str, advice: str) -> ValueError:
    cell = quoted([cell_text(column.iloc[position])])
    return ValueError(f"Column {column.name!r} should hold {kind}, but {place(column, position)} has {cell}. {advice}")


def _distinct(column: pd.Series, read: Callable[[Any], Any]) -> tuple[Array, list[Any]]:
    """Each row's code, and `read` of the cell that each code stands for, in order of first appearance."""
    codes, cells = pd.factorize(column.to_numpy(dtype=object), use_na_sentinel=False)
    return codes, [read(cell) for cell in cells]


def plain_numbers(column: pd.Series, spelling: Spelling) -> Array | None:
    """The quick way, which a wide table needs, for a column of nothing but bare numbers and missing values."""
    if column.dtype.kind in "iuf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    if column.dtype.kind == "m":
        return (column / pd.Timedelta(days=1)).to_numpy(dtype=float, na_value=np.nan)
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
        found = next(iter(readings(text).values()), None)
        # Bounds count for neither side, since "<18" is as likely to stand beside "18-65" as beside numbers.
        if not is_missing(text, spelling, among_numbers=True) and not (found and found.bound):
            rows[found.unit if found else None] += count
            distinct[found.unit if found else None] += 1
    units = [unit for unit, _ in distinct.most_common() if unit]
    # Labels such as 1st, 2nd, 3rd or 2a, 2b also start with a digit, but rarely differ in it alone.
    measured = sum(distinct[unit] for unit in units if distinct[unit] > 1)
    if 2 * measured > distinct.total() and len(units) <= 5:
        return units[0]
    return "" if rows[""] and (2 * rows[""] >= rows.total() or 2 * distinct[""] > distinct.total()) else None


def as_numbers(column: pd.Series, spelling: Spelling, unit: str = "", undetected: float = np.nan) -> Array:
    """Floats, with NaN for missing values. "<4" is 2, and "ND" is `undetected`, or else lower than any other value."""
    absent = missing_codes(spelling, column.dtype in (np.float32, "Float32"))
    if (values := plain_numbers(column, spelling)) is None:
        codes, cells = _distinct(column, lambda cell: quantity(cell, spelling))
        for code, found in enumerate(cells):
            # Among percentages a bare 47 could be 47% or 4700%.
            is_bare = found and unit == "%" and spelling.percent != 1 and abs(found.value) > 0
            if found is None or found.unit not in ((unit,) if is_bare and found.value not in absent else ("", unit)):
                row = int(np.argmax(codes == code))
                advice = "Write all its numbers in one unit." if found else _advice(cell_text(column.iloc[row]))
                raise refuse(column, row, f"numbers{f' in {unit}' * bool(unit)}", advice)
        values, units, bounds = map(np.array, zip(*cells, strict=True))
        wordy = np.isnan(values) & (bounds == "<")
        values = np.where(np.isin(values, absent), np.nan, values * np.where(units == "%", spelling.percent, 1))
        if wordy.any() and np.isnan(undetected):
            undetected = np.fmin.reduce([*values, *(values / 2)])
        values = np.where(wordy, undetected, np.where((bounds == "<") & (values > 0), values / 2, values))[codes]
    if (infinite := np.isinf(values)).any():
        raise refuse(column, int(infinite.argmax()), "finite numbers", "Correct that cell, or empty it.")
    return np.where(np.isin(values, absent), np.nan, values)


def missing_codes(spelling: Spelling, single: bool) -> list[float]:
    """The numbers, such as -999, that the user has declared missing. If `single`, also as float32 rounds them."""
    found = (readings(word).get(spelling.decimal or ".") for word in spelling.missing)
    codes = [own.value for own in found if own and not own.bound]
    return codes + [float(np.float32(code)) for code in codes if single and abs(code) < 3.5e38]


def _advice(text: str) -> str:
    if any(not found.unit for found in readings(text).values()):
        return "The decimal mark is in doubt: write all numbers one way, and give --decimal point or --decimal comma."
    if " " in text and all(map(readings, text.split())):
        return "If spaces separate the columns, give --separator whitespace."
    return "Correct it, or give --missing WORD if it means no value (when fitting, also --categorical or --drop)."


def holds_dates(column: pd.Series, spelling: Spelling) -> bool:
    texts = [text for text in _distinct(column, cell_text)[1] if not is_missing(text, spelling, among_numbers=True)]
    return 2 * sum(bool(_YEAR_LAST.fullmatch(text) or _PLAIN_DATE.fullmatch(text)) for text in texts) > len(texts)


def date_order(column: pd.Series) -> bool | None:
    """Whether dates like 31/01/2024 have the day first, if any of them settles it."""
    for parts in filter(None, _distinct(column, lambda cell: _YEAR_LAST.fullmatch(cell_text(cell)))[1]):
        if max(int(parts[1]), int(parts[3])) > 12 or parts[2] == ".":
            return int(parts[3]) <= 12
    return None


def first_year(column: pd.Series, spelling: Spelling) -> int:
    """The start of the hundred years that have these dates in the middle, so that 68 and 77 share a century."""
    years = np.unique(pd.to_datetime(np.round(as_days(column, spelling)), unit="D").dropna().year % 100)
    gaps = np.diff(years, append=years[0] + 100)
    return int(years[gaps.argmax()] + gaps.max() // 2 + 50 - FIRST_YEAR) % 100 + FIRST_YEAR - 50


def as_days(column: pd.Series, spelling: Spelling, usual_order: bool | None = None) -> Array:
    """Days since 1970. `usual_order` says whether the day is first when neither user nor column does."""
    day_first = next((one for one in (spelling.day_first, date_order(column), usual_order) if one is not None), None)
    codes, texts = _distinct(column, cell_text)
    spelt, first = pd.Series("", index=range(len(texts)), dtype=object), spelling.first_year or FIRST_YEAR
    absent = np.array([is_missing(text, spelling, among_numbers=True) for text in texts])
    for code, text in enumerate(texts):
        # pandas would choose the century by today's date.
        text = SHORT_YEAR.sub(lambda short: f"{short[1]}{first + (int(short[2]) - first) % 100}", text)
        if parts := _YEAR_LAST.fullmatch(text):
            if day_first is None and int(parts[1]) != int(parts[3]):
                advice = "Day and month could be either way round: give --dates day-first or --dates month-first."
                raise refuse(column, int(np.argmax(codes == code)), "clear dates", advice)
            day, month = (parts[1], parts[3]) if day_first else (parts[3], parts[1])
            if int(month) <= 12:  # pandas would swap the two in silence
                spelt[code] = f"{month}/{day}/{text[parts.end(3) + 1 :]}"
        elif _PLAIN_DATE.fullmatch(text):
            spelt[code] = text
    moments = pd.to_datetime(spelt, format="mixed", errors="coerce", utc=True)
    days = ((moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(dtype=float)
    if (stray := np.isnan(days) & ~absent).any():
        raise refuse(column, int(stray[codes].argmax()), "dates", "Write all its dates one way, such as 2024-01-31.")
    return np.where(absent, np.nan, days)[codes]


def as_texts(column: pd.Series, spelling: Spelling) -> Array:
    """The cells as text, with "" for missing values."""
    codes, texts = _distinct(column, cell_text)
    return np.array(["" if is_missing(t, spelling, among_numbers=False) else t for t in texts], dtype=object)[codes]


def level_key(text: str) -> str:
    """What all spellings of a category share: 1 is 1.0, and Male is male."""
    if re.fullmatch(r"-?\d{1,15}([.,]\d+)?", text):
        return cell_text(float(text.replace(",", ".")))
    return unicodedata.normalize("NFKC", text).casefold()


def _has_level_na(column: pd.Series, is_target: bool) -> bool:
    """Whether NA is a category. A target needs more evidence, since a mistake there would make gaps a class."""
    if not column.isin(["NA"]).any():
        return False
    texts = set(_distinct(column, cell_text)[1])
    if column.dtype == "category" or len(texts & REGIONS) > 1:
        return True
    return "" in texts and (not is_target or all(re.fullmatch("[A-Z]{2}|", text) for text in texts))


def as_labels(column: pd.Series, spelling: Spelling, *, is_target: bool = False) -> Array:
    """`as_texts`, with each category in its commonest letter case. Codes such as 1.1 and 1.10 stay apart."""
    if _has_level_na(column, is_target):
        spelling = replace(spelling, not_missing=(*spelling.not_missing, "NA"))
    counts = Counter(texts := as_texts(column, spelling))
    if all(len(text) <= 2 for text in counts):  # in short codes, such as the genotypes AA, Aa and aa, case has meaning
        return texts
    usual, ranked = dict[str, str](), sorted(counts, key=lambda text: (-counts[text], text))
    respelt = {text: usual.setdefault(unicodedata.normalize("NFKC", text).casefold(), text) for text in ranked}
    return np.array([respelt[text] for text in texts], dtype=object)
