"""CSV that is safe to open in a spreadsheet."""

import csv
import re
from functools import partial
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)\s*[=+\-@＝＋－＠]|[\t\r\n]")


def csv_text(frame: pd.DataFrame) -> str:
    """The frame without its index. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    safe = pd.concat([cells if cells.dtype.kind in "biuf" else cells.map(_inert) for _, cells in frame.items()], axis=1)
    write = partial(safe.to_csv, index=False, header=[_inert(name) for name in frame.columns], lineterminator="\n")
    # A carriage return may be left unquoted, and what follows it would start a row of its own.
    return write(quoting=csv.QUOTE_NONNUMERIC) if "\r" in (text := write()) else text


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
