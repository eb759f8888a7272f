"""Which columns of a table are covariates, and of what kind. The target plays no part in this."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from steinindex._tables.cells import Spelling
from steinindex._tables.names import name_by_position
from steinindex._tables.values import (
    as_labels,
    as_numbers,
    as_texts,
    date_order,
    holds_dates,
    is_numeric,
    level_key,
    number_unit,
    plain_numbers,
)
from steinindex._typing import Array
from steinindex._wording import quoted

_IDENTIFIER = re.compile(r"(?i:(.*[ _.-])?id|id[ _].*|(sample|subject|patient|row|case|record)id)|.*[a-z](Id|ID)")
_ROW_INDEX = re.compile(r"index|row|rownames|row[ ._]?(names?|number)|level_0|unnamed: \d+|\.\.\.1", re.I)

NOTES = {
    "constant": "Left out {}, with one value or none.",
    "identifier": "Left out {} as identifying rows (--keep overrides; --groups uses one that marks repeated subjects).",
    "not numbers": "Left out {}, holding text or dates (--keep overrides).",
    "categories": "Read {} as categories (--drop overrides).",
    "gaps": "In {}, a missing value is a category of its own (--incomplete drop overrides).",
    "merged": "In {}, spellings that differ only in case were taken for one category.",
    "unmerged": "In {}, short codes that differ only in case were kept apart.",
    "dates": "Read {} as dates, counted in days (--drop overrides).",
    "units": "Read {} as numbers, without the unit written beside them (--categorical overrides).",
}


@dataclass
class ColumnPlan:
    columns: list[str] = field(default_factory=list)
    levels: dict[str, list[str]] = field(default_factory=dict)
    dates: dict[str, bool | None] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    remarks: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # columns, by key of NOTES

    @property
    def notes(self) -> list[str]:
        return [note.format(quoted(self.remarks[key], 10)) for key, note in NOTES.items() if self.remarks[key]]


@dataclass(frozen=True)
class Wishes:
    keep: Collection[str]
    categorical: Collection[str]
    numbers_only: bool  # leave out text and dates that are not asked for
    has_names: bool
    fill: bool


def plan_columns(frame: pd.DataFrame, spelling: Spelling, wishes: Wishes) -> ColumnPlan:
    plan = ColumnPlan()
    numeric = np.array([is_numeric(dtype) for dtype in frame.dtypes], dtype=bool)
    block = frame.loc[:, numeric].to_numpy(dtype=float, na_value=np.nan).T
    for position, (name, row) in enumerate(zip(frame.columns, np.cumsum(numeric) - 1, strict=True)):
        if numeric[position] and name not in wishes.categorical:
            fault = _fault_of_numbers(name, block[row], wishes)
        else:
            fault = _plan_column(frame[name], plan, spelling, wishes)
        (plan.remarks[fault] if fault else plan.columns).append(name)
    return plan


def _plan_column(column: pd.Series, plan: ColumnPlan, spelling: Spelling, wishes: Wishes) -> str | None:
    """Record how to read a column that is not plainly numbers, or say why it is left out."""
    name = str(column.name)
    asked = name in wishes.keep or name in wishes.categorical
    if column.dtype == object and any(isinstance(cell, list | dict | np.ndarray) for cell in column.to_numpy()[:20]):
        raise ValueError(f"Column {name!r} holds lists or records. Give --drop {name!r}, or spread it over columns.")
    if not asked and _is_named_identifier(column):
        return "identifier"
    if name not in wishes.categorical and not isinstance(column.dtype, pd.CategoricalDtype):
        if (values := plain_numbers(column, spelling)) is not None:
            return _fault_of_numbers(name, values, wishes)
        if (unit := number_unit(column, spelling)) is not None:
            fault = _fault_of_numbers(name, as_numbers(column, spelling, unit), wishes)
            if unit and not fault:
                plan.units[name] = unit
                plan.remarks["units"].append(name)
            return fault
        if holds_dates(column, spelling):
            if wishes.numbers_only and not asked:
                return "not numbers"
            plan.dates[name] = date_order(column) if spelling.day_first is None else spelling.day_first
            plan.remarks["dates"].append(name)
            return None

    labels = as_labels(column, spelling)
    levels = sorted(set(labels))
    named = len(levels) - ("" in levels)
    if len(levels) < 2:
        return "constant"
    if not asked and named > max(2, np.count_nonzero(labels) / 2):
        return "identifier"
    if wishes.numbers_only and not asked:
        return "not numbers"
    plan.levels[name] = levels
    plan.remarks["categories"].append(name)
    if "" in levels and wishes.fill:
        plan.remarks["gaps"].append(name)
    if (labels != as_texts(column, spelling)).any():
        plan.remarks["merged"].append(name)
    if len(set(map(level_key, levels))) < len(levels):
        plan.remarks["unmerged"].append(name)
    return None


def _is_named_identifier(column: pd.Series) -> bool:
    """Such a column may mix numbers and words. With fractions it is a measurement, whatever its name."""
    if not _IDENTIFIER.fullmatch(str(column.name)) or column.nunique() <= 2:
        return False
    return not column.astype(str).str.fullmatch(r"-?\d+[.,]\d*[1-9]\d*").any()


def _fault_of_numbers(name: str, values: Array, wishes: Wishes) -> str | None:
    values = values[~np.isnan(values)]
    if name in wishes.keep and len(values):
        return None
    if not len(values) or values.min() == values.max():
        return "constant"
    if not np.isfinite(values).all() or (values != np.round(values)).any():
        return None
    if _IDENTIFIER.fullmatch(name) and len(np.unique(values)) > 2:
        return "identifier"
    if _ROW_INDEX.fullmatch(name) or (wishes.has_names and name == name_by_position(0)):
        return "identifier" if len(np.unique(values)) == len(values) else None
    counts_rows = len(values) >= 10 and values[0] in (0, 1) and (np.diff(values) == 1).all()
    return "identifier" if counts_rows else None
