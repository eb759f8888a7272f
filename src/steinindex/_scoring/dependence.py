"""Which rows of a table must be held out together, when the user has not said: one subject's, or neighbours in time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from steinindex._common.aliases import Array
from steinindex._common.wording import quoted
from steinindex._tables import Dataset
from steinindex._tables.planning import SUBJECT
from steinindex._tables.table import Table
from steinindex._tables.values import as_days, as_labels, holds_dates

FEWEST_SUBJECTS, FEWEST_OTHERS = 3, 5  # below these, an "id" is the code of a treatment or a site
FEWEST_OUTER = 10  # of the groups, such as families, that take the place of those inside them
FEWEST_BLOCKS = 5
DATED, UNDATED = 0.25, 0.5  # the autocorrelation that counts, in the order of dates and in that of the file
ROWS_PER_FEATURE = 20  # with fewer, or with a curve for each, a fit can absorb the dependence of its residuals
CHANCE_ERRORS = 3.5  # standard errors of an autocorrelation that the largest of several lags may reach by chance
SEARCHED_COLUMNS, MOST_LAGS = 50, 200
NEIGHBOURS = 5000  # pairs of rows, from all over the file, that tell whether a column is smooth


def grouped_by_identifier(dataset: Dataset, table: Table) -> Dataset:
    """With the groups that an identifier marks by repeating. A row without a value is a group of its own."""
    found: dict[str, Array] = {}
    for name in dataset.labels:
        column, spelling = table.column(name)[dataset.used], table.spelling_of(name)
        labels = as_labels(column, spelling)
        codes = np.where(labels == "", len(labels) + np.arange(len(labels)), pd.factorize(labels)[0])
        sizes = np.unique(codes, return_counts=True)[1]
        fewest = FEWEST_SUBJECTS if SUBJECT.fullmatch(name) else FEWEST_OTHERS
        if fewest <= len(sizes) < len(codes) and 2 * sizes.max() <= len(codes) and not holds_dates(column, spelling):
            found[name] = codes
    if not found:
        return dataset
    counts = {name: len(np.unique(codes)) for name, codes in found.items()}

    def contains(outer: str, inner: str) -> bool:
        return np.unique([found[outer], found[inner]], axis=1).shape[1] == counts[inner]

    # An identifier that hardly repeats says little, and the visits or trials that subjects share are not subjects.
    first = max(
        found, key=lambda own: (1.5 * counts[own] <= len(found[own]), bool(SUBJECT.fullmatch(own)), counts[own])
    )
    outer = [
        name for name in found if (counts[name] >= FEWEST_OUTER or SUBJECT.fullmatch(name)) and contains(name, first)
    ]
    name = min(outer, key=counts.__getitem__, default=first)
    dataset.notes.append(
        f"{name!r} repeats, so the rows of each of its {counts[name]:,} values were held out together "
        "(--groups and --independent override)."
    )
    if crossed := [other for other in found if not contains(name, other) and not contains(other, name)]:
        dataset.notes.append(f"Rows that share only {quoted(crossed, conjunction='or')} may be in different folds.")
    return replace(dataset, groups=found[name])


def blocked_in_time(dataset: Dataset, table: Table, model: Any, folds: int) -> Dataset:
    """With blocks of consecutive rows as groups, if what the fitted `model` leaves of y is dependent in time."""
    if dataset.is_survival:  # later recruits are followed for less long, which is censoring and no dependence
        return dataset
    y = np.asarray(dataset.y)
    observed = 1.0 * (y[:, None] == model.classes_) if dataset.classify else y.reshape(len(y), -1)
    if dataset.classify:
        series = [observed - model.predict_proba(dataset.encoded)]
    else:
        predicted = model.predict(dataset.encoded, dataset.exposure).reshape(observed.shape)
        observed = np.where(np.isnan(observed), predicted, observed)
        series = [observed - predicted]
    curved_share = model.members_.get("kernel", 0) + model.members_.get("terms", 0)
    if curved_share > 1 / 2 or model.terms_ or ROWS_PER_FEATURE * model.support_.sum() > len(y):
        series.append(observed)
    ranks = [_centred_ranks(own) for own in series]
    for words, times, least in _orders(dataset, table):
        order, count = np.argsort(times, kind="stable"), len(np.unique(times))
        lags = range(1, min(-(-len(y) // count), MOST_LAGS) + 1)  # in a panel, a row's past is one date back
        found = max(_autocorrelations(own[order], lags).mean(axis=1).max() for own in ranks)
        blocks = (stats.rankdata(times, "min").astype(int) - 1) * max(folds, FEWEST_BLOCKS) // len(y)
        if found > max(least, CHANCE_ERRORS / np.sqrt(len(y))) and len(np.unique(blocks)) >= FEWEST_SUBJECTS:
            dataset.notes.append(
                f"Rows that are close in {words} are dependent (autocorrelation {found:.2f}), so they were held out in "
                f"{len(np.unique(blocks))} blocks of consecutive rows (--groups and --independent override)."
                + _what_is_within_blocks(dataset, model)
            )
            return replace(dataset, groups=blocks, in_time=True)
    return dataset


def _what_is_within_blocks(dataset: Dataset, model: Any) -> str:
    if not dataset.classify:
        return " R² is measured from each block's own mean."
    return " AUC compares rows of the same block." if len(model.classes_) == 2 else ""


def _orders(dataset: Dataset, table: Table) -> Iterator[tuple[str, Array, float]]:
    """Each way in which the rows may be ordered in time: in words, as a time for each row, and its threshold."""
    fitted = list((dataset.preparer and dataset.preparer.dates) or {})
    for name in dict.fromkeys([*fitted, *table.names[:SEARCHED_COLUMNS]]):
        column, spelling = table.column(name), table.spelling_of(name)
        if name in fitted:
            yield repr(name), dataset.encoded[name].fillna(np.inf).to_numpy(), DATED
        elif column.dtype.kind in "OM" and holds_dates(column[dataset.used][:100], spelling):
            with suppress(ValueError):  # a column that is not fitted need not be legible
                yield repr(name), np.nan_to_num(as_days(column[dataset.used], spelling), nan=np.inf), DATED
    if _has_smooth_column(dataset.encoded) and not _is_sorted_by_target(dataset):
        yield "the file", np.arange(dataset.n_rows), UNDATED


def _has_smooth_column(X: Any) -> bool:
    """Without one, a fit cannot tell which rows are neighbours in the file."""
    rows = np.arange(0, X.shape[0] - 1, -(-X.shape[0] // NEIGHBOURS))
    rows = np.r_[rows, rows + 1]
    if isinstance(X, pd.DataFrame):
        numbers = np.flatnonzero([kind.kind in "iuf" for kind in X.dtypes])[:SEARCHED_COLUMNS]
        values = X.iloc[:, numbers].iloc[rows].fillna(0).to_numpy()
    elif sparse.issparse(X):
        values = X[:, :SEARCHED_COLUMNS][rows].toarray()
    else:
        values = X[(rows, slice(SEARCHED_COLUMNS), *[0] * (X.ndim - 2))]
    first, second = np.split(_centred_ranks(values), 2)
    return bool((2 * (first * second).sum(axis=0) > UNDATED * (first**2 + second**2).sum(axis=0)).any())


def _is_sorted_by_target(dataset: Dataset) -> bool:
    """Such a file is in no order of time."""
    y = np.asarray(dataset.y).reshape(dataset.n_rows, -1)[:, 0]
    if dataset.classify:
        return bool(np.count_nonzero(y[1:] != y[:-1]) < len(pd.unique(y)))
    return bool(pd.Index(y).is_monotonic_increasing or pd.Index(y).is_monotonic_decreasing)


def _centred_ranks(values: Array) -> Array:
    """Within each column. Correlations are of ranks, so that a few far values decide nothing."""
    return stats.rankdata(values, axis=0) - (len(values) + 1) / 2


def _autocorrelations(centred: Array, lags: range) -> Array:
    """Of shape (lags, columns)."""
    products = np.array([np.einsum("ij,ij->j", centred[lag:], centred[:-lag]) for lag in lags])
    return products / (centred**2).sum(axis=0).clip(1e-300)
