"""CSV that is safe to open in a spreadsheet."""

import re
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

CELLS_AT_ONCE = 500_000
_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_TEXT = pa.large_string()


def csv_text(frame: pd.DataFrame) -> str:
    """The frame without its index. Text that a spreadsheet would run as a formula gets an apostrophe before it.

    Arrow writes numbers ten times as fast as pandas. Its own CSV writer would put all text in quotes.
    """
    step = CELLS_AT_ONCE // frame.shape[1] + 1
    blocks = (_lines(frame.iloc[start : start + step]) for start in range(0, len(frame), step))
    return "\n".join([",".join(map(_cell, frame.columns)), *blocks, ""])


def _lines(frame: pd.DataFrame) -> str:
    columns = [_as_text(cells).fill_null("") for _, cells in frame.items()]
    rows = pc.binary_join_element_wise(*columns, pa.scalar(",", _TEXT)).to_pylist()
    return "\n".join(row or '""' for row in rows)  # a row of one empty cell would be read as no row


def _as_text(cells: pd.Series) -> pa.Array:
    if cells.dtype.kind in "iuf":
        return pa.array(cells, from_pandas=True).cast(_TEXT)
    codes, distinct = pd.factorize(cells)
    return pa.array(list(map(_cell, distinct)), _TEXT).take(pa.array(codes, mask=codes < 0))


def _cell(value: Any) -> str:
    text = f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else str(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
