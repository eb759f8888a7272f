"""A table as it was read, and the ways in which a user may say how to read it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd

from steinindex._tables.cells import Spelling
from steinindex._tables.names import find_name, suggestion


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
    spelling: Spelling = Spelling()
    expected: tuple[str, ...] = ()  # names that help to tell the header from a title
    verbatim: tuple[str, ...] = ()  # columns in which 007 is not 7


@dataclass
class Table:
    """One row for each sample. The index of `frame` says where in the file each row stands."""

    source: str
    frame: pd.DataFrame
    spelling: Spelling
    notes: list[str] = field(default_factory=list)
    has_names: bool = True
    identifier: str | None = None  # a column that the file's own form marks as naming the rows
    samples: Any = None  # covariates that are no table, (n, d₁, d₂, …) or sparse; `frame` then has no columns
    extras: dict[str, pd.Series] = field(default_factory=dict)  # columns that can be named, but are not covariates
    spellings: dict[str, Spelling] = field(default_factory=dict)  # of the extras that come from another file

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.frame.columns, *self.extras]))

    def find(self, wanted: str, option: str) -> str:
        """The name of the column that a user means."""
        if (name := find_name(wanted, self.names)) is not None:
            return name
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
        found: list[str] = []
        for entry in wanted:
            for part in [entry] if find_name(entry, self.names) else filter(None, map(str.strip, entry.split(","))):
                matches = [name for name in self.names if fnmatchcase(name, part)] if "*" in part else []
                found += matches if matches and part not in self.names else [self.find(part, option)]
        return list(dict.fromkeys(found))

    def column(self, name: str) -> pd.Series:
        return self.extras[name] if name in self.extras else self.frame[name]

    def spelling_of(self, name: str) -> Spelling:
        return self.spellings.get(name, self.spelling)
