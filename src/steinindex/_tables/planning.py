"""Which columns of a table are covariates, and of what kind. The target plays no part in this."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from steinindex._common.aliases import Array
from steinindex._common.wording import quoted
from steinindex._tables import values
from steinindex._tables.cells import DURATION, MISSING, Spelling, quantity
from steinindex._tables.names import name_by_position, suggestion
from steinindex._tables.table import Unreadable

_SUBJECTS = "patient|u?subj(ect)?|participant|person|individual|respondent|donor|animal|mouse|sample"
SUBJECT = re.compile(rf"({_SUBJECTS})[ _.-]?(id|no|nr|num(ber)?|code|name)?|[fip]id|seqn|mrn", re.I)
_CODED = r"(pt|pat|row|case|record|user|customer|fam(ily)?|hh|household|cluster)[ _.-]?(id|no|nr|num(ber)?)"
_IDENTIFIER = re.compile(rf"(?i:(.*[ _.-])?(uu)?id|id[ _].*|sampleid|{_CODED})|.*[a-z](Id|ID)")
LABEL = re.compile(f"{_IDENTIFIER.pattern}|(?i:{SUBJECT.pattern})")  # the name of a column that may identify rows
_ROW_INDEX = re.compile(r"index|row|rownames|row[ ._]?(names?|number)|level_0|unnamed: \d+|\.\.\.1", re.I)
NOTES = {
    "constant": "Left out {}, with one value or none.",
    "identifier": "Left out {} as identifying rows or subjects (--keep overrides).",
    "not numbers": "Left out {}, holding text or dates (--keep overrides).",
    "categories": "Read {} as categories (--drop overrides).",
    "gaps": "In {}, a missing value is a category of its own (--incomplete drop overrides).",
    "NA": "In {}, NA is a category, and not a missing value (--missing NA overrides).",
    "merged": "In {}, spellings that differ only in case were taken for one category.",
    "unmerged": "In {}, codes that differ only in case or in zeros were kept apart.",
    "dates": "Read {} as dates, counted in days (--drop overrides).",
    "durations": "Read {} as durations, counted in days.",
    "bounds": "In {}, a value below a detection limit counts as half of the limit, ND or <LOD as half of the least "
    "value or limit in the column, and a value above a limit as the limit (--missing WORD overrides).",
    "%": "Read the percentages in {} as fractions, so that 47% is 0.47.",
    "years": "In {}, a two-digit year is in the century that keeps the dates together, or that --first-year gives.",
    "units": "Read {} as numbers, without the unit written beside them (--categorical overrides).",
}


@dataclass
class ColumnPlan:
    spelling: Spelling
    keep: Collection[str] = ()
    categorical: Collection[str] = ()
    numbers_only: bool = False  # leave out text and dates that are not asked for
    has_names: bool = True
    columns: list[str] = field(default_factory=list)
    levels: dict[str, list[str]] = field(default_factory=dict)
    dates: dict[str, bool | None] = field(default_factory=dict)
    first_years: dict[str, int] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    remarks: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # columns, by key of NOTES

    @property
    def notes(self) -> list[str]:
        return [note.format(quoted(self.remarks[key], 10)) for key, note in NOTES.items() if self.remarks[key]]

    def add(self, frame: pd.DataFrame) -> None:
        numeric = np.array([dtype.kind in "iuf" for dtype in frame.dtypes], dtype=bool)
        block = frame.loc[:, numeric].to_numpy(dtype=float, na_value=np.nan).T
        for name, is_numeric, row in zip(frame.columns, numeric, np.cumsum(numeric) - 1, strict=True):
            asked = name in self.keep or name in self.categorical
            if not asked and LABEL.fullmatch(name) and _may_identify(frame[name]):
                fault: str | None = "identifier"
            elif is_numeric and name not in self.categorical:
                fault = self._fault_of_numbers(name, block[row])
            else:
                fault = self._add_cells(frame[name], name, asked, block)
            (self.remarks[fault] if fault else self.columns).append(name)

    def put_first(self, name: str, level: str) -> None:
        """The first level is the baseline."""
        if name not in self.levels:
            raise ValueError(f"--baseline: {name!r} is not among the covariates that are fitted.")
        levels = self.levels[name]
        found = (
            [level] if level in levels else [own for own in levels if values.level_key(own) == values.level_key(level)]
        )
        if len(found) != 1:
            raise ValueError(
                f"--baseline: {name!r} has no category {level!r}. {suggestion(level, levels, 'categories')}"
            )
        self.levels[name] = sorted(levels, key=lambda own: own not in found)

    def add_remarks(self, column: pd.Series, unit: str) -> None:
        """On how a column of numbers is read."""
        cells = (quantity(cell, self.spelling) for cell in (column.unique() if column.dtype.kind == "O" else ()))
        self.remarks["bounds"] += [str(column.name)] * any(found and found.bound for found in cells)
        is_duration = any(DURATION.fullmatch(str(cell)) for cell in column.dropna().array[:20])
        self.remarks["durations"] += [str(column.name)] * is_duration
        self.remarks["%" if unit == "%" else "units"] += [str(column.name)] * bool(unit)

    def _add_cells(self, column: pd.Series, name: str, asked: bool, numbers: Array) -> str | None:
        """Record how to read a column that is not plainly numbers, or say why it is left out."""
        if column.dtype == object and any(isinstance(cell, list | dict | np.ndarray) for cell in column.array[:20]):
            raise ValueError(f"Column {name!r} holds lists or records. Give it as --drop, or spread it over columns.")
        if isinstance(first := column.iloc[0], Unreadable):
            raise ValueError(f"Column {name!r} is {first.kind}, which is not read. Convert it, or give it as --drop.")
        spelling, is_wanted = self.spelling, asked or not self.numbers_only
        if name not in self.categorical and not isinstance(column.dtype, pd.CategoricalDtype):
            if column.dtype.kind != "m" and (plain := values.plain_numbers(column, spelling)) is not None:
                return self._fault_of_numbers(name, plain)
            if (unit := values.number_unit(column, spelling)) is not None:
                if not (fault := self._fault_of_numbers(name, values.as_numbers(column, spelling, unit))):
                    self.units |= {name: unit} if unit else {}
                    self.add_remarks(column, unit)
                return fault
            if is_wanted and values.holds_dates(column, spelling):
                self.dates[name] = values.date_order(column) if spelling.day_first is None else spelling.day_first
                self.first_years[name] = spelling.first_year or values.first_year(column, spelling)
                self.remarks["dates"].append(name)
                self.remarks["years"] += [name] * any(values.SHORT_YEAR.match(str(cell)) for cell in column.array[:99])
                return None

        levels = sorted(set(labels := values.as_labels(column, spelling)))
        if len(levels) < 2:
            return "constant"
        if not asked and _name_subjects(labels, numbers):
            return "identifier"
        if not is_wanted:
            return "not numbers"
        self.levels[name] = levels
        self.remarks["categories"].append(name)
        self.remarks["gaps"] += [name] * ("" in levels)
        self.remarks["NA"] += [name] * ("NA" in levels)
        self.remarks["merged"] += [name] * bool(set(values.as_texts(column, spelling)) - {"", *levels})
        self.remarks["unmerged"] += [name] * (len(set(map(values.level_key, levels))) < len(levels))
        return None

    def _fault_of_numbers(self, name: str, numbers: Array) -> str | None:
        numbers = numbers[~np.isnan(numbers)]
        if not len(numbers) or (numbers.min() == numbers.max() and name not in self.keep):
            return "constant"
        if name in self.keep or not np.isfinite(numbers).all() or (numbers != np.round(numbers)).any():
            return None
        if _ROW_INDEX.fullmatch(name) or (self.has_names and name == name_by_position(0)):
            return "identifier" if len(np.unique(numbers)) == len(numbers) else None
        return "identifier" if len(numbers) >= 10 and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all() else None


def _may_identify(column: pd.Series) -> bool:
    """With fractions a column is a measurement, whatever its name. "animal" with a few words is a category."""
    texts = pd.Series(column[~column.isin(MISSING)].dropna().map(str).unique(), dtype=str)
    is_coded = _IDENTIFIER.fullmatch(str(column.name)) or texts.str.contains(r"\d").all()
    return len(texts) > (2 if is_coded else 9) and not texts.str.fullmatch(r"-?\d+[.,]\d*[1-9]\d*").any()


def _name_subjects(labels: Array, numbers: Array) -> bool:
    """Whether text is mostly distinct, or has many values whose rows are few, or alike, or listed under a code."""
    codes, levels = pd.factorize(labels[labels != ""])
    if len(levels) < 20:
        return len(levels) > max(2, len(codes) / 2)
    own = pd.DataFrame(numbers[:50, labels != ""].T)
    are_alike = (own.groupby(codes).var().mean() / own.var()).dropna().lt(0.5).mean() > 0.5
    are_listed = (np.diff(codes) >= 0).all() and all(re.fullmatch(r"[\w-]*\d[\w-]*", level) for level in levels)
    return bool(len(codes) < 3 * len(levels) or are_alike or are_listed)
