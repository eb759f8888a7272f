"""The rows of a text table: where each stands, and how many cells it has, without reading its values."""

import csv
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from steinindex._tables.layout import filled_width


class Record(NamedTuple):
    number: int  # as a spreadsheet counts rows
    start: int  # its first line
    stop: int
    length: int
    filled: int  # the position of its last cell with something in it


def records_in(lines: list[str], separator: str, path: Path) -> Iterator[Record]:
    """Those that are not empty. Counting separators is ten times as fast as parsing, where it gives the same answer."""
    source, stop = iter(lines), 0
    for number, line in enumerate(source, 1):
        start, last = stop, line[-2:]
        if last[0].isalnum() and last[0] != separator and last[-1] == "\n" and _is_plain(line, separator):
            stop, length = start + 1, line.count(separator) + 1
            yield Record(number, start, stop, length, length)
            continue
        reader = csv.reader(chain([line], source), delimiter=separator, skipinitialspace=True)
        try:
            cells = next(reader)
        except csv.Error as error:
            raise ValueError(f"Row {number} of {path} has a quote that never closes, or needs --separator.") from error
        stop = start + reader.line_num
        if any(map(str.strip, cells)):
            yield Record(number, start, stop, len(cells), filled_width(cells))


def cells_of(record: Record, lines: list[str], separator: str, most: int | None = None) -> list[str]:
    """The first `most` of them."""
    own = lines[record.start : record.stop]
    if _is_plain(own[0], separator):
        return [cell.lstrip(" ") for cell in own[0].removesuffix("\n").split(separator, most or -1)[:most]]
    return next(csv.reader(own, delimiter=separator, skipinitialspace=True))[:most]


def _is_plain(line: str, separator: str) -> bool:
    """Whether every separator in it ends a cell."""
    return '"' not in line and (separator != " " or "  " not in line)
