"""The values in the rows of a text table, as a frame whose columns are numbered from 0."""

import io
from collections.abc import Collection
from functools import partial

import numpy as np
import pandas as pd

from steinindex._tables.cells import MISSING
from steinindex._tables.layout import HEAD_COLUMNS

EXACT_INTEGERS = 2**53  # floats cannot tell larger identifiers apart
MOST_TEXT_COLUMNS = 50


def parsed(lines: list[str], width: int, separator: str, decimal: str, verbatim: Collection[int]) -> pd.DataFrame:
    """The `verbatim` columns stay text."""
    if width > HEAD_COLUMNS and decimal == "." and (body := _as_matrix(lines, width, separator, verbatim)) is not None:
        return body
    text = "".join(lines).replace("\0", "").encode()
    dialect = {"delimiter": separator, "skipinitialspace": True, "names": range(width), "decimal": decimal}
    dialect |= {"na_values": MISSING, "keep_default_na": False, "skip_blank_lines": False, "low_memory": False}
    body = pd.read_csv(io.BytesIO(text), **dialect, converters=dict.fromkeys(verbatim, str))
    floats = body.iloc[:, :HEAD_COLUMNS].select_dtypes(float)
    if large := [position for position, size in floats.abs().max().items() if EXACT_INTEGERS <= size < 2**64]:
        # One gap turns whole numbers into floats.
        body = pd.read_csv(io.BytesIO(text), **dialect, converters=dict.fromkeys([*verbatim, *large], str))
    texts = {*body.select_dtypes(exclude="number"), *verbatim}
    if gappy := [position for position in sorted(texts) if body[position].hasnans]:
        # Among words, NA may be a category.
        written = pd.read_csv(io.BytesIO(text), **dialect | {"na_values": [""]}, usecols=gappy, dtype=str)
        body[gappy] = body[gappy].astype(object).mask(body[gappy].isna(), written)
    return body


def _as_matrix(lines: list[str], width: int, separator: str, verbatim: Collection[int]) -> pd.DataFrame | None:
    """A wide table of plain numbers beside a little text, or else None. pandas would build each column by itself."""
    if separator == " " or any('"' in line and (line.count('"') % 2 or ' "' in line) for line in lines):
        return None  # NumPy has other rules for spaces, and for quotes after them
    read = partial(np.loadtxt, delimiter=separator, quotechar='"', comments=None, ndmin=2)
    first = read(lines[:1], object)[0]
    are_numbers = pd.notna(pd.to_numeric(first, errors="coerce")) & ~np.isin(np.arange(len(first)), list(verbatim))
    numeric, others = np.flatnonzero(are_numbers), np.flatnonzero(~are_numbers)
    if len(first) != width or len(others) > MOST_TEXT_COLUMNS or any(cell.strip() in MISSING for cell in first[others]):
        return None
    try:
        numbers = read(lines, usecols=numeric)
        texts = read(lines, object, usecols=others).T if len(others) else ()
    except ValueError:
        return None
    if max(np.fmax.reduce(numbers, axis=None), -np.fmin.reduce(numbers, axis=None)) >= EXACT_INTEGERS:
        return None
    body = pd.DataFrame(numbers, columns=numeric, copy=False)
    for position, own in zip(others.tolist(), texts, strict=True):
        column = pd.Series(own).str.lstrip(" ")
        body.insert(position, position, column if position in verbatim else column.mask(column == ""))
    return body
