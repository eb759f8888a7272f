"""The first step of a pipeline fitted to a table: from the raw frame to numbers without gaps."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from steinindex._tables.cells import Spelling
from steinindex._tables.memory import require_memory
from steinindex._tables.names import did_you_mean, match_names, name_by_position, unique_names
from steinindex._tables.values import as_days, as_numbers, as_texts, is_numeric, level_key, missing_codes
from steinindex._typing import Array
from steinindex._wording import counted, listed, quoted

NO_VALUE = "(missing)"


class TablePreparer(TransformerMixin, BaseEstimator):
    """Picks columns by name, turns text into indicators and dates into days, and fills missing values.

    Parameters
    ----------
    columns : list of str
        The columns to use. They hold numbers, unless `levels` or `dates` names them.
    levels : dict, optional
        The categories of each text column. "" among them makes a missing value a category of its own.
    dates : dict, optional
        For each column of dates, whether the day comes first in those that do not show it, or None.
    units : dict, optional
        The unit that may stand beside the numbers of a column.
    spelling : Spelling, optional
        How numbers, dates and missing values are written in cells that are still text.
    standardize : bool, default=False
        Whether to divide each feature by its standard deviation.
    origin : dict, optional
        The table that was fitted: its "columns", "notes" on what was done to it, and the column that had each
        role, such as "target" and "id".

    Attributes
    ----------
    fill_ : ndarray of shape (n_features,)
        What replaces a missing value: the median, or for an indicator the share of its category.
    scale_ : ndarray of shape (n_features,)
        What each feature is divided by.
    """

    def __init__(
        self,
        columns: list[str],
        *,
        levels: dict[str, list[str]] | None = None,
        dates: dict[str, bool | None] | None = None,
        units: dict[str, str] | None = None,
        spelling: Spelling | None = None,
        standardize: bool = False,
        origin: dict[str, Any] | None = None,
    ) -> None:
        self.columns = columns
        self.levels = levels
        self.dates = dates
        self.units = units
        self.spelling = spelling
        self.standardize = standardize
        self.origin = origin

    def fit(self, X: Any, y: Any = None) -> Self:
        return self.fit_encoded(self.encode(X)[0])

    def transform(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        encoded, notes = self.encode(X)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return self.complete(encoded).set_axis(X.index if isinstance(X, pd.DataFrame) else range(len(encoded)))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        return np.array(unique_names(name for column in self.columns for name in self._labels(column)), dtype=object)

    @property
    def feature_names_in_(self) -> Array:
        check_is_fitted(self, "fill_")
        return np.array(self.columns, dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    @property
    def feature_columns(self) -> list[str]:
        """The column that each feature comes from."""
        return [column for column in self.columns for _ in self._labels(column)]

    def encode(self, X: Any, spelling: Spelling | None = None) -> tuple[Array, list[str]]:
        """The features, with NaN for missing values, and notes on unseen categories. Nothing here is learnt."""
        frame, spelling = self._select(X), spelling or self.spelling or Spelling()
        levels, dates, units = self.levels or {}, self.dates or {}, self.units or {}
        widths = np.array([len(self._labels(column)) for column in self.columns])
        starts = np.cumsum(widths) - widths
        encoded, notes = np.empty((len(frame), widths.sum())), list[str]()

        plain = np.array(
            [is_numeric(t) and name not in levels and name not in dates for name, t in frame.dtypes.items()]
        )
        block = frame.loc[:, plain].to_numpy(dtype=float, na_value=np.nan)
        encoded[:, starts[plain]] = block
        odd = np.isinf(block)
        for code in missing_codes(spelling):
            odd |= block == code
        plain[plain] = ~odd.any(axis=0)
        for position in np.flatnonzero(~plain):
            column, start = frame.iloc[:, position], starts[position]
            if column.name in levels:
                encoded[:, start : start + widths[position]] = _indicators(column, levels[column.name], spelling, notes)
            elif column.name in dates:
                encoded[:, start] = as_days(column, spelling, dates[column.name])
            else:
                encoded[:, start] = as_numbers(column, spelling, units.get(column.name, ""))
        return encoded, notes

    def fit_encoded(self, encoded: Array) -> Self:
        """`fit`, given what `encode` returned."""
        indicator = np.array([column in (self.levels or {}) for column in self.feature_columns])
        known, ordered = len(encoded) - np.isnan(encoded).sum(axis=0), np.sort(encoded, axis=0)  # NaN goes last
        medians = np.take_along_axis(ordered, np.stack([(known - 1) // 2, known // 2]), axis=0).mean(axis=0)
        self.fill_ = np.nan_to_num(medians)
        self.fill_[indicator] = np.nansum(encoded[:, indicator], axis=0) / known[indicator].clip(1)
        spread = pd.DataFrame(encoded).std().to_numpy() if self.standardize else np.ones(len(indicator))
        self.scale_ = np.where(spread > 0, spread, 1.0)
        return self

    def complete(self, encoded: Array) -> pd.DataFrame:
        """`transform`, given what `encode` returned."""
        return pd.DataFrame(self.filled(encoded), columns=self.get_feature_names_out(), copy=False)

    def filled(self, encoded: Array) -> Array:
        """`complete`, without the names, which take scikit-learn a while to check when they are many."""
        filled = np.where(np.isnan(encoded), self.fill_, encoded)
        filled /= self.scale_
        return filled

    def filling_notes(self, encoded: Array) -> list[str]:
        """What `complete` fills among the numbers and dates."""
        gaps = zip(self.feature_columns, np.isnan(encoded).sum(axis=0), strict=True)
        counts = {column: int(count) for column, count in gaps if count and column not in (self.levels or {})}
        if not counts:
            return []
        where = listed(f"{column!r} ({count:,})" for column, count in counts.items())
        return [f"Filled {counted(sum(counts.values()), 'missing value')} with the median of the fitted rows: {where}."]

    def require_room(self, n_rows: int, copies: int) -> None:
        """Refuse if so many copies of the features would not fit in memory."""
        width, levels, advice = len(self.feature_columns), self.levels or {}, "Use fewer rows or columns."
        if width > 2 * len(self.columns):
            widest = max(levels, key=lambda name: len(levels[name]))
            advice += f" {widest!r} alone has {len(levels[widest]):,} categories."
        require_memory(8 * copies * n_rows * width, f"Work on {n_rows:,} rows of {width:,} features", advice)

    def _labels(self, column: str) -> list[str]:
        if (levels := (self.levels or {}).get(column)) is None:
            return [column]
        return [f"{column}={level or NO_VALUE}" for level in _with_indicators(levels)]

    def _select(self, X: Any) -> pd.DataFrame:
        if not isinstance(X, pd.DataFrame):
            if not hasattr(X, "to_pandas"):
                raise TypeError(
                    f"This model finds its columns by name, so it needs a data frame; got {type(X).__name__}."
                )
            X = X.to_pandas()
        # pandas numbers the columns of a file without a header from 0.
        numbered = pd.api.types.is_integer_dtype(X.columns) and not self.columns[0].isdecimal()
        present = unique_names(map(name_by_position, X.columns) if numbered else X.columns)
        found = match_names(self.columns, present)
        if absent := [name for name in self.columns if name not in found]:
            used = set(found.values())
            spare = [name for position, name in enumerate(present) if position not in used]
            raise ValueError(
                f"The table lacks {counted(len(absent), 'column')} that the model was fitted to: {quoted(absent, 12)}. "
                + did_you_mean(absent[0], spare)
            )
        return X.iloc[:, [found[name] for name in self.columns]].set_axis(self.columns, axis=1)


def _with_indicators(levels: Sequence[str]) -> Sequence[str]:
    """Of two categories one says it all. Of more, none is a baseline, so that a sparse fit can pick any."""
    return levels[1:] if len(levels) == 2 else levels


def _indicators(column: pd.Series, levels: list[str], spelling: Spelling, notes: list[str]) -> Array:
    codes, texts = pd.factorize(as_texts(column, spelling))
    by_text = {level: position for position, level in enumerate(levels)}
    by_key: dict[str, int] = {}
    for level, position in by_text.items():
        by_key[level_key(level)] = -1 if level_key(level) in by_key else position
    known = np.array([by_text.get(text, by_key.get(level_key(text), -1)) for text in texts], dtype=int)
    rows = known[codes]
    if (rows < 0).any():
        notes.append(
            f"{column.name!r} has categories that were not fitted, in {counted(int((rows < 0).sum()), 'row')}: "
            f"{quoted(text or NO_VALUE for text in texts[known < 0])}. They count as the average category."
        )
    shown = np.arange(len(levels))[-len(_with_indicators(levels)) :]
    return np.where(rows[:, None] < 0, np.nan, rows[:, None] == shown)
