"""A table of new rows, brought into the shape of the one that a model was fitted to."""

from typing import Any

import pandas as pd
from sklearn.pipeline import Pipeline

from steinindex._common.wording import counted, quoted
from steinindex._tables.cells import cell_text
from steinindex._tables.joining import as_covariates
from steinindex._tables.names import match_names
from steinindex._tables.plink import genotypes_for, with_calls_filled
from steinindex._tables.preparer import TablePreparer, positions_of
from steinindex._tables.table import Table
from steinindex._tables.values import holds_dates


def name_by_order(table: Table, preparer: TablePreparer) -> None:
    """Name a table without a header, if it has all the fitted table's columns, or all but the target."""
    origin, width = preparer.origin or {}, table.frame.shape[1]
    whole = origin.get("columns", preparer.columns)
    outcomes = [name for role, name in origin.items() if role.startswith(("target", "event"))]
    for names in whole, [name for name in whole if name not in outcomes]:
        if len(names) == width:
            table.frame = table.frame.set_axis(names, axis=1)
            table.notes = [note for note in table.notes if not note.startswith("No header")]
            table.notes.append(f"No header was found, so the columns were taken to be, in order, {quoted(names)}.")
            return
    if table.samples is None:
        cause = f"has no header and {counted(width, 'column')}, but the fitted table had {len(whole):,}"
        raise ValueError(f"{table.source} {cause}. Give the same columns, with or without the target, or --names.")


def covariates_for(table: Table, preparer: TablePreparer) -> pd.DataFrame:
    """The features of the rows. What was filled is added to the table's notes."""
    if table.samples is not None:
        raise ValueError(f"The model was fitted to a table, but {table.source} has tensors, sparse rows or genotypes.")
    if table.frame.shape[1] and table.frame.iloc[:, 0].isin(preparer.columns).sum() > max(1, len(preparer.columns) / 2):
        raise ValueError(f"The model's columns are rows in {table.source}. Give --transpose.")
    absent = set(preparer.columns).difference(match_names(preparer.columns, list(table.frame.columns)))
    extras = list(table.extras)
    as_covariates(table, [extras[place] for place in match_names(sorted(absent), extras).values()])
    if beside := [name for name in (preparer.origin or {}).get("beside", ()) if not match_names([name], table.names)]:
        raise ValueError(f"The fit took {quoted(beside)} from a second file. Give that of these rows as --covariates.")
    parsed = preparer.parse(table.frame, table.spelling)
    table.notes += preparer.gap_notes(parsed)
    return preparer.finished(parsed)


def fitted_levels(model: Any) -> dict[str, list[str]]:
    """The categories of each column that the model knows by name, with none for numbers."""
    first = model[0] if isinstance(model, Pipeline) else model
    if isinstance(first, TablePreparer):
        return {name: (first.levels or {}).get(name, []) for name in first.columns}
    factors = first._columns.levels if hasattr(first, "_columns") else {}
    names = map(cell_text, getattr(first, "feature_names_in_", ()))
    return {name: [str(level) for level in factors.get(j, ()) if level is not None] for j, name in enumerate(names)}


def plain_covariates(table: Table, model: Any) -> Any:
    """The rows for a model without a preparer: one fitted in Python, or to an array."""
    names, first = getattr(model, "feature_names_in_", None), model[0] if isinstance(model, Pipeline) else model
    if (samples := table.samples) is not None:
        if names is not None and table.features:
            if table.markers is None:
                samples = samples[:, positions_of(list(names), table.features)]
            elif list(names) != table.features:
                samples = genotypes_for(table, table.markers, list(names))
            del first.feature_names_in_  # they have been matched, and an array cannot carry them
        return with_calls_filled(table, samples, table.notes, getattr(first, "mean_", None))
    if names is None and table.frame.shape[1] != model.n_features_in_:
        cause = f"whose samples are not rows of {table.frame.shape[1]:,} numbers as in {table.source}"
        raise ValueError(f"The model was fitted to an array without names, {cause}. Give the same columns, in order.")
    columns = list(table.frame.columns if names is None else map(cell_text, names))
    factors = first._columns.levels if hasattr(first, "_columns") else {}
    levels = {columns[j]: [str(level) for level in own if level is not None] for j, own in factors.items()}
    texts = table.frame.select_dtypes(exclude="number")
    found = match_names([name for name in columns if name not in levels], list(texts.columns))
    dates = dict.fromkeys(name for name, at in found.items() if holds_dates(texts.iloc[:, at], table.spelling))
    parsed = TablePreparer(columns, levels=levels, dates=dates).parse(table.frame, table.spelling)
    return parsed.set_axis(range(len(columns)) if names is None else names, axis=1)
