"""From rows of data and a row of names to a table: the right way round, and without a row of totals."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from steinindex._common.wording import counted, listed, quoted
from steinindex._tables.cells import cell_text
from steinindex._tables.layout import HEAD_COLUMNS, Layout
from steinindex._tables.names import expand, match_names, name_by_position, suggestion, unique_names
from steinindex._tables.table import ReadOptions, Table
from steinindex._tables.values import number_unit, place

LEAST_SUMMANDS = 8  # with fewer, a row of small counts may equal their sum by chance


def assemble(body: pd.DataFrame, header: list[Any] | None, source: str, layout: Layout, options: ReadOptions) -> Table:
    """The table made of these rows of data and this row of names."""
    body = body.copy()  # which joins columns of one type into one block, and so makes wide tables quick
    notes = layout.notes
    if len(gaps := pd.RangeIndex(layout.first_below, body.index[-1]).difference(body.index)):
        notes.append(f"Skipped {counted(len(gaps), 'empty row')} among the data: {listed(gaps)}.")
    cells = [*map(cell_text, header or []), *[""] * body.shape[1]][: body.shape[1]]
    used = body.notna().any().to_numpy() | np.array([bool(cell) for cell in cells])
    if header is None:  # positions are all that names these columns, so inner ones stay
        used[used.argmax() : len(used) - used[::-1].argmax()] = True
    body, cells = body.loc[:, used], [cell for cell, keep in zip(cells, used, strict=True) if keep]
    if options.transpose:
        return _transposed(body.set_axis(unique_names(cells), axis=1), header is not None, source, layout, options)
    frame = named(body, cells, source, options, notes)
    if _ends_with_totals(frame):
        notes.append(f"Skipped {place(frame, -1)}, which holds the totals or means of the rows above it.")
        frame = frame.iloc[:-1]
    return Table(source, frame, layout.spelling, notes, header is not None or bool(options.names))


def named(body: pd.DataFrame, cells: list[Any], file: str, options: ReadOptions, notes: list[str]) -> pd.DataFrame:
    if options.names and len(options.names) != body.shape[1]:
        raise ValueError(f"--names gives {len(options.names)} names, but {file} has {body.shape[1]} columns.")
    cells = list(options.names) or cells
    if repeated := [name for name, count in Counter(map(cell_text, cells)).items() if name and count > 1]:
        notes.append(f"Repeated names were numbered, as in {repeated[0] + '.1'!r}: {quoted(repeated)}.")
    return body.set_axis(unique_names(cells), axis=1)


def _transposed(body: pd.DataFrame, has_header: bool, source: str, layout: Layout, options: ReadOptions) -> Table:
    """The first column that is not dropped names the variables, unless it is a sample."""
    header, notes = list(body.columns), layout.notes
    dropped = [header[position] for position in match_names(expand(options.drop, header), header).values()]
    found = match_names(wanted := expand(options.samples, header), header)
    if absent := [name for name in wanted if name not in found]:
        raise ValueError(f"--samples: no column of {source} matches {absent[0]!r}. {suggestion(absent[0], header)}")
    kept = [name for name in header if name not in dropped]
    if wanted:
        samples = [header[position] for position in sorted(found.values()) if header[position] not in dropped]
    else:
        labels = next((at for at, name in enumerate(kept) if number_unit(body[name], layout.spelling) is not None), -1)
        texts = body[kept[0]].map(cell_text)
        are_names = has_header and texts.is_unique and texts.str.isdecimal().all()  # such as Entrez identifiers
        samples = kept[labels or int(are_names) :]
    has_names = kept[0] not in samples
    if others := sorted(set(header).difference(samples, kept[:1]), key=header.index):
        notes.append(f"Did not take {quoted(others)} for samples (--samples and --drop override).")
    names = list(body[kept[0]]) if has_names else [name_by_position(position) for position in range(len(body))]
    values, places = body[samples].to_numpy().T, pd.Index(body.columns.get_indexer(samples) + 1, name="column")
    flipped = pd.DataFrame(values, places, dtype=values.dtype)
    if has_header:
        flipped.insert(0, "sample", samples)
    frame = named(flipped, ["sample"] * has_header + names, source, options, notes)
    is_named, identifier = has_names or bool(options.names), frame.columns[0] if has_header else None
    return Table(source, frame, layout.spelling, notes, is_named, identifier, annotations=dropped)


def _ends_with_totals(frame: pd.DataFrame) -> bool:
    """Whether the last row is labelled a total, or is one by arithmetic. "Average" alone may be a category."""
    if len(frame) < 3:
        return False
    corner = frame.iloc[:, :HEAD_COLUMNS]
    label = next(filter(None, map(cell_text, corner.iloc[-1])), "")
    if re.fullmatch(r"(grand )?(totals?|sum):?", label, re.I) and corner.isin([label]).sum().sum() == 1:
        return True
    values = corner.select_dtypes(["integer", "floating"], "timedelta").to_numpy(dtype=float, na_value=np.nan)
    above, last = np.nan_to_num(values[:-1], posinf=0, neginf=0), values[-1]
    telling = np.isfinite(last) & (np.count_nonzero(above, axis=0) >= LEAST_SUMMANDS)
    if re.fullmatch(r"(mean|average):?", label, re.I) and telling.any():
        known = values[:-1, telling]
        return bool((np.abs(last[telling] - np.nanmean(known, axis=0)) < 0.05 * np.nanstd(known, axis=0)).all())
    return bool(telling.sum() >= 2 and np.allclose(last[telling], above.sum(axis=0)[telling], rtol=1e-4, atol=0))
