"""How the columns of a frame become numbers: the one place where text, categories, dates and gaps are encoded."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from steinindex._common.aliases import Array
from steinindex._common.wording import counted, quoted

NO_VALUE = "(missing)"
Levels = tuple[Any, ...]  # plain values; None is the level of gaps


def as_frame(X: Any) -> pd.DataFrame | None:
    """A pandas, polars or Arrow table as a pandas one, and None for anything else."""
    if isinstance(X, pd.DataFrame):
        return X
    if not (hasattr(X, "to_pandas") and hasattr(X, "schema")):
        return None
    if hasattr(X, "column_names"):  # Arrow's
        return X.to_pandas()
    # The order of a polars Categorical is only that in which its values were met; an Enum has one of its own.
    unordered = [name for name, kind in X.schema.items() if str(kind).startswith("Categorical")]
    frame = X.to_pandas()
    for name in unordered:
        frame[name] = frame[name].cat.reorder_categories(sorted(frame[name].cat.categories))
    return frame


@dataclass(frozen=True, eq=False)
class Columns:
    """The input columns. A number has one coefficient, and a factor one for each level but the first."""

    count: int
    names: tuple[str, ...] | None = None
    levels: dict[int, Levels] = field(default_factory=dict)  # by position; a column with none is left out
    baselines: bool = True  # if not, a factor of more than two levels has a coefficient for each

    @classmethod
    def learn(cls, frame: pd.DataFrame, kept: Array | slice = slice(None)) -> Self:
        """With the levels of the `kept` rows, and no baselines, so that a fit does not depend on their order."""
        others = (j for j, dtype in enumerate(frame.dtypes) if dtype.kind not in "iufcmM")
        found = {j: _levels(frame.iloc[kept, j]) for j in others}
        names = tuple(frame.columns) if all(isinstance(name, str) for name in frame.columns) else None
        return cls(
            frame.shape[1], names, {j: levels for j, levels in found.items() if levels is not None}, baselines=False
        )

    @cached_property
    def owners(self) -> Array:
        """The input column of each coefficient."""
        widths = np.ones(self.count, int)
        widths[list(self.levels)] = [len(self._shown(column)) for column in self.levels]
        return np.repeat(np.arange(self.count), widths)

    def coefficients_of(self, columns: Any) -> Array:
        return np.flatnonzero(np.isin(self.owners, columns))

    def contrasts_of(self, columns: Any) -> Array:
        """`coefficients_of`, less those of first levels."""
        own = self.coefficients_of(columns)
        return own[self._firsts[own] != own]

    def from_baselines(self, coefficients: Array) -> Array:
        """The rows of the contrasts, for the same centred sum as these rows of all the coefficients."""
        baselines = np.where(self._firsts[:, None] < 0, 0.0, coefficients[self._firsts])
        return (coefficients - baselines)[self._firsts != np.arange(len(self.owners))]

    @cached_property
    def _firsts(self) -> Array:
        """For each coefficient, that of its factor's first level, or -1 if there is none."""
        whole = [column for column, levels in self.levels.items() if len(self._shown(column)) == len(levels)]
        return np.where(np.isin(self.owners, whole), np.searchsorted(self.owners, self.owners), -1)

    def summed(self, per_coefficient: Array) -> Array:
        """For each input column."""
        return np.bincount(self.owners, per_coefficient, self.count)

    def key(self, column: int) -> Hashable:
        """What users call an input column: its name, or else its position."""
        return int(column) if self.names is None else self.names[column]

    def coefficient_names(self) -> Array:
        names = np.array(self.names or [f"x{column}" for column in range(self.count)], object)[self.owners]
        for column, levels in self.levels.items():
            shown = (NO_VALUE if levels[code] is None else levels[code] for code in self._shown(column))
            names[self.owners == column] += np.array([f"={level}" for level in shown], object)
        return names

    def encode(self, frame: pd.DataFrame) -> Any:
        """A matrix with NaN for gaps, and in all of a factor's columns for a level that was not fitted."""
        plain = np.array([dtype.kind in "iuf" for dtype in frame.dtypes], bool)
        plain[list(self.levels)] = False
        if plain.all():
            return _numbers_in(frame)
        starts, shape = np.searchsorted(self.owners, np.arange(self.count)), (len(frame), len(self.owners))
        numbers = [j for j in range(self.count) if j not in self.levels]
        block = np.empty((len(frame), len(numbers)), order="F")
        block[:, plain[numbers]] = _numbers_in(frame.iloc[:, plain])
        for place in np.flatnonzero(~plain[numbers]):
            block[:, place] = as_numbers(frame.iloc[:, numbers[place]])
        indicators = [self._indicators(frame.iloc[:, j], j) for j in self.levels]
        order = np.argsort(np.concatenate([starts[numbers], *(self.coefficients_of(j) for j in self.levels)]))
        if shape[1] > 8 * self.count:  # the indicators of many levels would fill memory with zeros
            return sparse.hstack([sparse.csc_array(block), *indicators], format="csc")[:, order]
        return np.hstack([block, *(own.toarray() for own in indicators)])[:, order]

    def value_of(self, column: int, encoded: Array) -> Array:
        """A number, or the position of a factor's level, from that column's part of the encoded matrix."""
        return encoded @ self._shown(column) if column in self.levels else encoded[:, 0]

    def _shown(self, column: int) -> Array:
        count = len(self.levels[column])
        return np.arange(self.baselines or count <= 2, count)

    def _indicators(self, values: pd.Series, column: int) -> sparse.csc_array:
        levels, shown = self.levels[column], self._shown(column)
        codes = level_codes(values, levels)
        unknown = np.isnan(codes) & bool(len(shown))
        if (unseen := unknown & values.notna().to_numpy()).any():
            message = (
                f"{values.name!r} has categories that were not fitted, in {counted(int(unseen.sum()), 'row')}: "
                f"{quoted(values[unseen].unique())}. They count as the average category."
            )
            warnings.warn(message, stacklevel=2)
        known, lost = np.flatnonzero(np.isin(codes, shown)), np.flatnonzero(unknown)
        rows = np.r_[known, np.repeat(lost, len(shown))]
        places = np.r_[np.searchsorted(shown, codes[known]), np.tile(np.arange(len(shown)), len(lost))]
        entries = np.where(np.arange(len(rows)) < len(known), 1.0, np.nan)
        return sparse.csc_array((entries, (rows, places)), shape=(len(values), len(shown)))


def level_codes(values: Any, levels: Sequence[Any]) -> Array:
    """The position of each value among the levels, or NaN. The text "3" is the level 3, and 1 is True."""
    places: dict[Any, float] = {str(level): code for code, level in enumerate(levels) if level is not None}
    places |= {level: code for code, level in enumerate(levels)}
    codes, distinct = pd.factorize(pd.Series(values))
    found = [places.get(value, places.get(str(value), np.nan)) for value in map(_plain, distinct)]
    return np.array([*found, places.get(None, np.nan)], float)[codes]


def as_numbers(values: Any) -> Array:
    """With NaN for gaps. Dates are days since 1970, and durations and times of day are days."""
    values = pd.Series(values).infer_objects()
    if types.infer_dtype(values) in ("date", "datetime", "datetime64"):
        values = pd.to_datetime(values, utc=True).dt.tz_localize(None) - np.datetime64(0, "s")
    if types.infer_dtype(values) == "time":
        values = pd.to_timedelta(values.map(str, na_action="ignore"))
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "D")
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column {values.name!r}.")
    try:
        return pd.to_numeric(values.astype(object) if values.dtype.kind == "O" else values).to_numpy(
            float, na_value=np.nan
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {values.name!r} was fitted as numbers, but holds something else: {error}.") from error


def _numbers_in(frame: pd.DataFrame) -> Array:
    """Without a copy, if the frame is one block."""
    is_nullable = any(not isinstance(dtype, np.dtype) for dtype in set(frame.dtypes))
    return frame.to_numpy(float, na_value=np.nan) if is_nullable else frame.to_numpy()


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, bool | int | float | str) else str(value)


def _levels(values: pd.Series) -> Levels | None:
    """In the order of a category's own, or else sorted. None if the column holds numbers or dates after all."""
    gaps = (None,) if values.isna().any() else ()
    if isinstance(values.dtype, pd.CategoricalDtype):
        return *map(_plain, values.cat.remove_unused_categories().cat.categories), *gaps
    present = values.dropna()
    if types.infer_dtype(present.to_numpy()) in _NOT_LEVELS:
        return None
    if not all(map(types.is_scalar, present.to_numpy()[:100])):
        raise ValueError(f"Column {values.name!r} holds lists or records. Drop it, or spread it over columns.")
    distinct = sorted(set(map(_plain, present.unique())), key=str)
    numerals = pd.to_numeric(pd.Series(distinct, dtype=str), errors="coerce").notna()
    if len(distinct) > _MOST_NUMERALS and numerals.mean() > 0.5:
        others = [value for value, is_numeral in zip(distinct, numerals, strict=True) if not is_numeral]
        raise ValueError(
            f"Column {values.name!r} holds numbers written as text{f', and {quoted(others, 3)}' if others else ''}. "
            'Convert it with pandas.to_numeric, or with astype("category") if they are codes.'
        )
    if len(distinct) > max(2, len(present) / 2):
        warnings.warn(f"Left out {values.name!r}: its text is mostly distinct, as an identifier's is.", stacklevel=2)
        return ()
    return *distinct, *gaps


_NOT_LEVELS = {"integer", "floating", "mixed-integer-float", "decimal", "complex"}
_NOT_LEVELS |= {"date", "datetime", "time", "timedelta"}
_MOST_NUMERALS = 20  # text with more different numbers in it is likelier a misread measurement than a factor
