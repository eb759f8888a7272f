"""A table as it was read, and the ways in which a user may say how to read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import pandas as pd

from steinindex._tables.cells import Spelling, cell_text
from steinindex._tables.names import expand, find_name, match_names, suggestion

Contents = dict[str, Any]  # the frames and arrays of a binary file, by name
VALUE_LABELS = "value_labels"  # in `attrs`: a vector's labels by code, or a list of them for a frame's columns
OBS = "obs."  # before the name of a vector that a column of the matrix has too


class UnsupportedError(ValueError):
    """A file is refused for a reason that the message names, and is not to be called damaged."""


@dataclass(frozen=True)
class Unreadable:
    """Stands for an object, or for each cell of a column, that is refused if it is used."""

    kind: str
    ndim = 2

    def __str__(self) -> str:
        return self.kind


@dataclass(frozen=True)
class ReadOptions:
    """None leaves a choice to the reader."""

    separator: str | None = None  # " " stands for any run of white space
    separators: str = ",;\t| "  # those on offer to the sniffer
    encoding: str | None = None
    sheet: str | None = None
    variable: str | None = None
    header: int | None = None  # the row of names, from 1; 0 for none
    names: tuple[str, ...] = ()
    transpose: bool = False
    samples: Sequence[str] = ()  # of a table to transpose: the columns that are samples,
    drop: Sequence[str] = ()  # and those that are not
    spelling: Spelling = Spelling()
    expected: tuple[str, ...] = ()  # names that help to tell the header from a title
    verbatim: tuple[str, ...] = ()  # columns, lists or patterns of them, in which 007 is not 7
    keep_codes: bool = False  # a code that is labelled "Refused" or the like is a value
    fitted: Mapping[str, Any] = field(default_factory=dict)  # for new rows: the `read_with` of the fitted table,
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # and its columns' categories; none for numbers


@dataclass
class Table:
    """One row for each sample. The index of `frame` says where in the file each row stands."""

    source: str
    frame: pd.DataFrame
    spelling: Spelling
    notes: list[str] = field(default_factory=list)
    has_names: bool = True
    identifier: str | None = None  # a column that the file's own form marks as naming the rows
    samples: Any = None  # covariates that are no table: tensors, sparse rows or genotypes; `frame` then has no columns
    features: list[str] = field(default_factory=list)  # the names of the columns of `samples`, if they have any
    annotations: list[str] = field(default_factory=list)  # columns that were dropped before transposing
    extras: dict[str, pd.Series] = field(default_factory=dict)  # columns that can be named, but are not covariates
    spellings: dict[str, Spelling] = field(default_factory=dict)  # of the extras that come from another file
    value_labels: dict[str, dict[str, str]] = field(default_factory=dict)  # by column and code; "" for a missing value
    markers: pd.DataFrame | None = None  # of genotypes
    read_with: dict[str, Any] = field(default_factory=dict)  # the choices that a model repeats on new rows

    @property
    def file_name(self) -> str:
        """For notes. They are passed on with the model and the report, and folders are nobody else's business."""
        return PurePath(self.source).name

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.frame.columns.tolist(), *self.extras]))

    def find(self, wanted: str, option: str) -> str:
        """The name of the column that a user means."""
        if (name := find_name(wanted, self.names)) is not None:
            return OBS + name if OBS + name in self.extras else name
        hint = suggestion(wanted, self.names)
        if self.frame.shape[1] == 1 and not self.extras:
            hint = f"It was read as the one column {self.names[0][:60]!r}; give --separator if that is wrong."
        elif self.frame.shape[1] and self.frame.iloc[:, 0].isin([wanted]).any():
            hint = "A row has that name: give --transpose if variables are in rows, or --header if it is the header."
        elif not self.has_names and not self.extras and self.names:
            hint = f"It has no header: give a position from 1 to {len(self.names)}, or --names, or --header ROW."
        raise ValueError(f"{option}: {self.source} has no column {wanted!r}. {hint}")

    def find_all(self, wanted: Sequence[str], option: str) -> list[str]:
        """The columns meant by names, by lists of them with commas, and by patterns with *."""
        if not wanted:
            return []
        names, known = expand(wanted, self.names + self.annotations), set(self.names)
        kept = (name for name in names if name.isdecimal() or not match_names([name], self.annotations))
        return list(dict.fromkeys(name if name in known else self.find(name, option) for name in kept))

    def column(self, name: str) -> pd.Series:
        return self.extras[name] if name in self.extras else self.frame[name]

    def identifiers(self, name: str) -> pd.Series:
        return self.column(name).astype(object).map(lambda cell: cell if isinstance(cell, str) else cell_text(cell))

    def spelling_of(self, name: str) -> Spelling:
        return self.spellings.get(name, self.spelling)
