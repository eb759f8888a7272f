"""A table of new rows, brought into the shape of the one that a model was fitted to."""

from typing import Any

import pandas as pd
from sklearn.pipeline import Pipeline

from steinindex._tables.cells import cell_text
from steinindex._tables.dataset import per_row_values
from steinindex._tables.names import match_names
from steinindex._tables.preparer import TablePreparer
from steinindex._tables.table import Table
from steinindex._tables.values import holds_dates, is_numeric
from steinindex._typing import Array
from steinindex._wording import counted, quoted


def name_by_order(table: Table, preparer: TablePreparer) -> None:
    """Name a table without a header, if it has all the fitted table's columns, or all but the target."""
    origin, width = preparer.origin or {}, table.frame.shape[1]
    whole = origin.get("columns", preparer.columns)
    for names in whole, [name for name in whole if name != origin.get("target")]:
        if len(names) == width:
            table.frame = table.frame.set_axis(names, axis=1)
            table.notes = [note for note in table.notes if not note.startswith("No header")]
            table.notes.append(f"No header was found, so the columns were taken to be, in order, {quoted(names)}.")
            return
    if table.samples is None:
        raise ValueError(
            f"{table.source} has no header and {counted(width, 'column')}, but the model was fitted to a table of "
            f"{len(whole):,}. Give the same columns, with or without the target, or name them with --names."
        )


def covariates_for(table: Table, preparer: TablePreparer) -> pd.DataFrame:
    """The features of the rows. What was filled is added to the table's notes."""
    if table.samples is not None:
        raise ValueError(f"The model was fitted to a table, but {table.source} holds matrices or sparse rows.")
    if table.frame.shape[1] and table.frame.iloc[:, 0].isin(preparer.columns).sum() > max(1, len(preparer.columns) / 2):
        raise ValueError(f"The model's columns are rows in {table.source}. Give --transpose.")
    preparer.require_room(len(table.frame), copies=2)
    parsed = preparer.parse(table.frame, table.spelling)
    table.notes += preparer.gap_notes(parsed)
    return preparer.finished(parsed)


def plain_covariates(table: Table, model: Any) -> Any:
    """The rows for a model that was fitted in Python, and so has no preparer."""
    if table.samples is not None:
        return table.samples
    names = getattr(model, "feature_names_in_", None)
    if names is None and table.frame.shape[1] != model.n_features_in_:
        raise ValueError(
            f"The model was fitted to an array without names, whose samples are not rows of {table.frame.shape[1]:,} "
            f"numbers as in {table.source}. Give the same columns in the same order, and no others."
        )
    columns = list(table.frame.columns if names is None else map(cell_text, names))
    first = model[0] if isinstance(model, Pipeline) else model
    factors = first._columns.levels if hasattr(first, "_columns") else {}
    levels = {columns[j]: [str(level) for level in own if level is not None] for j, own in factors.items()}
    dates = dict.fromkeys(
        name
        for name, position in match_names(columns, list(table.frame.columns)).items()
        if name not in levels and _holds_dates(table.frame.iloc[:, position], table)
    )
    parsed = TablePreparer(columns, levels=levels, dates=dates).parse(table.frame, table.spelling)
    return parsed.set_axis(range(len(columns)) if names is None else names, axis=1)


def _holds_dates(column: pd.Series, table: Table) -> bool:
    return not is_numeric(column.dtype) and holds_dates(column, table.spelling)


def identifiers_in(table: Table, asked: str | None, fitted: str | None) -> pd.Series | None:
    """The column asked for, or else the one that named the fitted rows, if it is here."""
    if asked is None and (fitted is None or not match_names([fitted], table.names)):
        return None
    column = table.column(table.find(asked or str(fitted), "--id"))
    return column.astype(object).map(lambda cell: cell if isinstance(cell, str) else cell_text(cell))


def exposures_in(table: Table, name: str) -> Array:
    return per_row_values(table, table.find(name, "--exposure"), "exposure")
