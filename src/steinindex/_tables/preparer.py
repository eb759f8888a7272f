"""The first step of a pipeline fitted to a table: from cells as they were written to numbers and categories."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from steinindex._common.aliases import Array
from steinindex._common.wording import counted, listed, quoted
from steinindex._design.columns import Columns, as_frame
from steinindex._tables.cells import Spelling
from steinindex._tables.memory import require_memory
from steinindex._tables.names import did_you_mean, match_names, name_by_position, unique_names
from steinindex._tables.values import as_days, as_numbers, as_texts, level_key, missing_codes, number_unit


@dataclass(eq=False, repr=False)
class TablePreparer(TransformerMixin, BaseEstimator):
    """Picks columns by name, and reads their cells as numbers, days or categories, with NaN for missing values.

    `columns` hold numbers, perhaps in `units`, unless `levels` gives their categories ("" for a missing value) or
    `dates` says whether their day comes first (None if unknown), with two-digit years counted from `first_years`.
    `value_labels` has, by column, the category that each code stands for, or "" for a missing value.
    If `numeric`, categories become indicators, gaps get `fill_` (the median, or a category's share), and features are
    divided by `scale_`, which is 1 unless `standardize`. `range_` has each column's least and greatest fitted number.
    `origin` has the fitted table's "columns" and "notes", what it was "read_with", and each role's column.
    """

    columns: list[str]
    _: KW_ONLY
    levels: dict[str, list[str]] | None = None
    dates: dict[str, bool | None] | None = None
    first_years: dict[str, int] | None = None
    units: dict[str, str] | None = None
    value_labels: dict[str, dict[str, str]] | None = None
    spelling: Spelling | None = None
    numeric: bool = False
    standardize: bool = False
    origin: dict[str, Any] | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        self.__dict__.pop("range_", None)
        return self.fit_parsed(self.parse(X))

    def fit_parsed(self, parsed: pd.DataFrame) -> Self:
        numbers = parsed.select_dtypes("number")
        self.range_ = np.array([own.reindex(self.columns) for own in (numbers.min(), numbers.max())], float)
        if self.numeric:
            encoded = pd.DataFrame(self._encoded(parsed), copy=False)
            is_indicator = np.isin(self._encoding.owners, list(self._encoding.levels))
            self.fill_ = np.nan_to_num(np.where(is_indicator, encoded.mean(), _medians(encoded)))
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
        """`spelling` is that of a new file. What its cells do not say of themselves is as in the fitted one."""
        frame, fitted = self._select(X), self.spelling or Spelling()
        spelling = replace(spelling or fitted, percent=fitted.percent)
        levels, dates, labels = self.levels or {}, self.dates or {}, self.value_labels or {}
        plain = np.array([dtype.kind in "iuf" for dtype in frame.dtypes])
        plain &= ~frame.columns.isin([*levels, *dates, *labels, *(self.units or {})])
        numbers = np.zeros(frame.shape)
        numbers[:, plain] = frame.loc[:, plain].to_numpy(dtype=float, na_value=np.nan)
        plain &= ~(np.isinf(numbers) | np.isin(numbers, missing_codes(spelling, single=True))).any(axis=0)
        for position in np.flatnonzero(~plain).tolist():
            if (column := frame.iloc[:, position]).name in dates:
                first = spelling.first_year or (self.first_years or {}).get(column.name)
                numbers[:, position] = as_days(column, replace(spelling, first_year=first), dates[column.name])
            elif column.name not in levels:
                missing = (*spelling.missing, *labels.get(column.name, ()))
                numbers[:, position] = self._numbers(column, position, replace(spelling, missing=missing))
        parsed = pd.DataFrame(numbers, frame.index, self.columns, copy=False)
        for name in levels:
            parsed[name] = _categories(frame[name], levels[name], labels.get(name, {}), spelling)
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
        where = listed(f"{column!r} ({count:,})" for column, count in counts[counts > 0].items())
        filling = "with the median of the fitted rows" if self.numeric else "from the other features"
        note = f"Filled {counted(counts.sum(), 'missing value')} {filling}: {where}."
        return [note] if counts.any() else []

    def _numbers(self, column: pd.Series, position: int, spelling: Spelling) -> Array:
        unit = (self.units or {}).get(column.name, "")
        if not hasattr(self, "range_"):
            return as_numbers(column, spelling, unit)
        (low, high), shown = self.range_[:, position], number_unit(column, spelling)
        if {unit, shown} != {"", "%"}:
            return as_numbers(column, spelling, unit, low)
        # A workbook's percentages come as bare fractions. Other bare numbers may be a hundred times those.
        values = as_numbers(column, spelling, shown or "", low)
        as_read, scaled = (((low <= own) & (own <= high)).sum() for own in (values, values * (100 if shown else 0.01)))
        if scaled > as_read:
            cause = f"is a hundredfold off its fitted values ({low:.3g} to {high:.3g}), as 47% counts as 0.47"
            raise ValueError(f"Column {column.name!r} {cause}. Write it {'without' if shown else 'with'} the % sign.")
        return values

    @property
    def _encoding(self) -> Columns:
        """No level is a baseline, so that a sparse component can pick any."""
        place = self.columns.index
        levels = {place(name): tuple(one or None for one in own) for name, own in (self.levels or {}).items()}
        return Columns(len(self.columns), tuple(self.columns), levels, baselines=False)

    def _encoded(self, parsed: pd.DataFrame) -> Array:
        require_memory(32 * len(parsed) * len(self._encoding.owners), f"Encoding {len(parsed):,} rows")
        return encoded.toarray() if sparse.issparse(encoded := self._encoding.encode(parsed)) else encoded

    def _select(self, given: Any) -> pd.DataFrame:
        if (X := as_frame(given)) is None:
            raise TypeError(f"This model finds columns by name, so it needs a data frame; got {type(given).__name__}.")
        # pandas numbers the columns of a file without a header from 0.
        numbered = pd.api.types.is_integer_dtype(X.columns) and not self.columns[0].isdecimal()
        present = unique_names(map(name_by_position, X.columns) if numbered else X.columns)
        return X.iloc[:, positions_of(self.columns, present)].set_axis(self.columns, axis=1)


def positions_of(fitted: Sequence[str], present: Sequence[str]) -> list[int]:
    found = match_names(fitted, present)
    if absent := [name for name in fitted if name not in found]:
        hint = did_you_mean(absent[0], np.delete(present, list(found.values())).tolist())
        lack = f"{counted(len(absent), 'column')} that the model was fitted to: {quoted(absent, 12)}"
        raise ValueError(f"The table lacks {lack}. {hint}")
    return [found[name] for name in fitted]


def _medians(frame: pd.DataFrame) -> Array:
    """Allowing for gaps is several times as slow, so it is done only where there are some."""
    medians = np.median(frame.to_numpy(), axis=0)
    medians[np.isnan(medians)] = frame.loc[:, np.isnan(medians)].median()
    return medians


def _categories(column: pd.Series, levels: Sequence[str], labels: dict[str, str], spelling: Spelling) -> pd.Categorical:
    """Each text becomes the level that it is a spelling or the code of. Any other stays, for the model to report."""
    texts = pd.Series(as_texts(column, replace(spelling, not_missing=tuple(levels))))
    by_key = dict[str, str | None]()
    for level in levels:
        by_key[level_key(level)] = None if level_key(level) in by_key else level
    known, keys = set(levels), {text: level_key(text) for text in texts.unique()}
    by_code = {level_key(code): label for code, label in labels.items()}
    spelt = {text: text if text in known else by_key.get(key) or by_code.get(key, text) for text, key in keys.items()}
    names = [name for name in dict.fromkeys([*levels, *spelt.values()]) if name]
    return pd.Categorical.from_codes(pd.Index(names).get_indexer(texts.map(spelt)), names)
