"""The first step of a pipeline fitted to a table: from cells as they were written to numbers and categories."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from steinindex._columns import Columns, as_frame
from steinindex._tables.cells import Spelling
from steinindex._tables.memory import require_memory
from steinindex._tables.names import did_you_mean, match_names, name_by_position, unique_names
from steinindex._tables.values import as_days, as_numbers, as_texts, is_numeric, level_key, missing_codes
from steinindex._typing import Array
from steinindex._wording import counted, listed, quoted


class TablePreparer(TransformerMixin, BaseEstimator):
    """Picks columns by name, and reads their cells as numbers, days or categories, with NaN for missing values.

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
    numeric : bool, default=False
        Whether to make indicators and fill gaps too, for an estimator that takes only numbers.
    standardize : bool, default=False
        Whether then to divide each feature by its standard deviation.
    origin : dict, optional
        The table that was fitted: its "columns", "notes" on what was done to it, and the column that had each
        role, such as "target" and "id".

    Attributes
    ----------
    fill_ : ndarray of shape (n_features,)
        If `numeric`, what replaces a missing value: the median, or for an indicator the share of its category.
    scale_ : ndarray of shape (n_features,)
        If `numeric`, what each feature is divided by.
    """

    def __init__(
        self,
        columns: list[str],
        *,
        levels: dict[str, list[str]] | None = None,
        dates: dict[str, bool | None] | None = None,
        units: dict[str, str] | None = None,
        spelling: Spelling | None = None,
        numeric: bool = False,
        standardize: bool = False,
        origin: dict[str, Any] | None = None,
    ) -> None:
        self.columns = columns
        self.levels = levels
        self.dates = dates
        self.units = units
        self.spelling = spelling
        self.numeric = numeric
        self.standardize = standardize
        self.origin = origin

    def fit(self, X: Any, y: Any = None) -> Self:
        if self.numeric:
            encoded = pd.DataFrame(self._encoded(self.parse(X)))
            is_indicator = np.isin(self._encoding.owners, list(self._encoding.levels))
            self.fill_ = np.nan_to_num(np.where(is_indicator, encoded.mean(), encoded.median()))
            spread = encoded.std().to_numpy() if self.standardize else np.ones(len(is_indicator))
            self.scale_ = np.where(spread > 0, spread, 1.0)
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return self.finished(self.parse(X))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        return np.array(unique_names(self._encoding.coefficient_names()) if self.numeric else self.columns, object)

    @property
    def feature_names_in_(self) -> Array:
        return np.array(self.columns, dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.columns)

    def __sklearn_is_fitted__(self) -> bool:
        return not self.numeric or hasattr(self, "fill_")

    def parse(self, X: Any, spelling: Spelling | None = None) -> pd.DataFrame:
        """Nothing here is learnt from the rows."""
        frame, spelling = self._select(X), spelling or self.spelling or Spelling()
        levels, dates, units = self.levels or {}, self.dates or {}, self.units or {}
        plain = np.array(
            [is_numeric(t) and name not in levels and name not in dates for name, t in frame.dtypes.items()]
        )
        numbers = np.zeros(frame.shape)
        numbers[:, plain] = frame.loc[:, plain].to_numpy(dtype=float, na_value=np.nan)
        plain &= ~(np.isinf(numbers) | np.isin(numbers, missing_codes(spelling))).any(axis=0)
        for position in np.flatnonzero(~plain):
            if (column := frame.iloc[:, position]).name in dates:
                numbers[:, position] = as_days(column, spelling, dates[column.name])
            elif column.name not in levels:
                numbers[:, position] = as_numbers(column, spelling, units.get(column.name, ""))
        parsed = pd.DataFrame(numbers, frame.index, self.columns, copy=False)
        for name, own in levels.items():
            parsed[name] = _categories(frame[name], own, spelling)
        return parsed

    def finished(self, parsed: pd.DataFrame) -> pd.DataFrame:
        """`transform`, given what `parse` returned."""
        if not self.numeric:
            return parsed
        encoded = self._encoded(parsed)
        filled = np.where(np.isnan(encoded), self.fill_, encoded) / self.scale_
        return pd.DataFrame(filled, parsed.index, self.get_feature_names_out(), copy=False)

    def gap_notes(self, parsed: pd.DataFrame) -> list[str]:
        """On the gaps among the numbers and dates."""
        counts = parsed.isna().sum().drop(list(self.levels or {}))
        if not counts.any():
            return []
        where = listed(f"{column!r} ({count:,})" for column, count in counts[counts > 0].items())
        filling = "median" if self.numeric else "mean"
        return [f"Filled {counted(counts.sum(), 'missing value')} with the {filling} of the fitted rows: {where}."]

    def require_room(self, n_rows: int, copies: int) -> None:
        """Refuse if so many copies of the features would not fit in memory."""
        width, levels, advice = len(self._encoding.owners), self.levels or {}, "Use fewer rows or columns."
        if width > 2 * len(self.columns):
            widest = max(levels, key=lambda name: len(levels[name]))
            advice += f" {widest!r} alone has {len(levels[widest]):,} categories."
        require_memory(8 * copies * n_rows * width, f"Work on {n_rows:,} rows of {width:,} features", advice)

    @property
    def _encoding(self) -> Columns:
        """No level is a baseline, so that a sparse component can pick any."""
        levels = {
            self.columns.index(name): tuple(one or None for one in own) for name, own in (self.levels or {}).items()
        }
        return Columns(len(self.columns), tuple(self.columns), levels, baselines=False)

    def _encoded(self, parsed: pd.DataFrame) -> Array:
        encoded = self._encoding.encode(parsed)
        return encoded.toarray() if sparse.issparse(encoded) else encoded

    def _select(self, given: Any) -> pd.DataFrame:
        if (X := as_frame(given)) is None:
            raise TypeError(
                f"This model finds its columns by name, so it needs a data frame; got {type(given).__name__}."
            )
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


def _categories(column: pd.Series, levels: Sequence[str], spelling: Spelling) -> pd.Categorical:
    """Each text becomes the level that it is a spelling of. One that is none stays, for the model to report."""
    texts, by_key = pd.Series(as_texts(column, spelling)), dict[str, str | None]()
    for level in levels:
        by_key[level_key(level)] = None if level_key(level) in by_key else level
    known = set(levels)
    spelt = {text: text if text in known else by_key.get(level_key(text)) or text for text in texts.unique()}
    names = [name for name in dict.fromkeys([*levels, *spelt.values()]) if name]
    return pd.Categorical.from_codes(pd.Index(names).get_indexer(texts.map(spelt)), names)
