"""Text tables. chardet names the encoding, and CleverCSV the separator."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Callable
from itertools import accumulate, islice
from pathlib import Path
from typing import IO, Any

import chardet
import clevercsv
import numpy as np
import pandas as pd

from steinindex._common.wording import counted, quoted
from steinindex._tables.assembling import assemble
from steinindex._tables.cells import readings
from steinindex._tables.layout import HEAD_COLUMNS, HEAD_ROWS, comment_count, filled_width, find_layout
from steinindex._tables.memory import available_bytes, require_memory
from steinindex._tables.names import expand, find_name, unique_names
from steinindex._tables.parsing import parsed
from steinindex._tables.records import Record, cells_of, records_in
from steinindex._tables.table import ReadOptions, Table

# A few accents among many numbers cannot tell single-byte code pages apart, so only the commonest is on offer.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")
WHITE_SPACE_SUFFIXES = {".dat", ".data", ".prn"}  # in these, a tab is white space like any other
SNIFFED_CHARACTERS = 300_000
MEMORY_PER_BYTE = 10
REMARK = re.compile(r'\s*"?![A-Za-z]+_\w')


def read_delimited(path: Path, options: ReadOptions) -> Table:
    lines, notes = _lines(path, options.encoding, options.fitted.get("encoding"))
    offered = "".join(dict.fromkeys(options.separators + options.fitted.get("separator", "")))
    separator = options.separator or _separator(lines, path, offered)
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    records = list(records_in(lines, separator, path))
    first = {record.number: record for record in records[:HEAD_ROWS]}
    head = {number: cells_of(record, lines, separator, HEAD_COLUMNS) for number, record in first.items()}
    layout = find_layout(head, str(path), options, separator)
    layout.notes[:0] = notes

    del records[: sum(number < layout.start for number in first)]
    while len(records) > 1 and records[-1].length == 1 < records[0].length:
        if readings(footer := lines[records[-1].start].strip()):
            break
        layout.notes.append(f"Skipped row {records.pop().number}, below the table: {quoted([footer])}.")
    written = cells_of(first[layout.header], lines, separator) if layout.header else None
    header = _fitting_header(written, records, path, separator)

    width, numbers = max(record.length for record in records), np.array([record.number for record in records])
    lines = [line for record in records for line in lines[record.start : record.stop]]
    del records
    names = unique_names(options.names or [*(header or []), *[""] * width][:width])
    body = parsed(lines, width, separator, layout.spelling.decimal or ".", _verbatim(names, options))
    del lines
    body.index = pd.Index(numbers, name="row")
    if written and header and len(header) > len(written) and not body[0].is_unique:
        raise ValueError(f"The header of {path} is one name short of its rows. Add the name, or give --header none.")
    table = assemble(body, header, str(path), layout, options)
    table.read_with = {"encoding": options.encoding, "separator": separator, "decimal": layout.spelling.decimal}
    return table


def _lines(path: Path, given: str | None, usual: str | None) -> tuple[list[str], list[str]]:
    """The text in the `given` encoding, or else in the one that it seems to have; and notes on it."""
    data, encoding, notes = _contents(path), given, []
    if encoding is None and not (data.isascii() and b"\0" not in data):
        encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)["encoding"]
        if usual and "utf" not in usual.lower() + (encoding or "").lower():  # a code page cannot be detected
            encoding = usual
    try:
        lines = io.TextIOWrapper(io.BytesIO(data), encoding or "utf-8").readlines()
    except UnicodeError as error:
        advice = "Check its extension, or give --encoding (such as cp1251 or gbk)."
        raise ValueError(f"{path} is not {error.args[0]} text. {advice}") from error
    if not given and "1252" in (encoding or ""):
        notes.append("Read the text as Windows-1252; give --encoding if letters look wrong.")
    # The lines around the table of a GEO series matrix may be as wide as it is. Empty ones keep the rows' numbers.
    if b"!" in data and (count := sum(bool(REMARK.match(line)) for line in lines)) > 1:
        lines = ["\n" if REMARK.match(line) else line for line in lines]
        notes.append(f"Skipped {count:,} lines that start with '!'.")
    return lines, notes


def _verbatim(names: list[str], options: ReadOptions) -> set[int]:
    """The positions of the columns that stay text."""
    places = {name: position for position, name in enumerate(names)}
    wanted = names[:1] if options.transpose else expand(options.verbatim, names)
    return {places[name] for own in wanted if (name := own if own in places else find_name(own, names))}


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise ValueError(f"{path} holds {counted(len(names), 'file')}. Unpack it, and give the one with the table.")
        return archive.open(names[0])


OPENERS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _only_member}


def _contents(path: Path) -> bytes:
    require_memory(MEMORY_PER_BYTE * path.stat().st_size, f"Reading {path}")
    with OPENERS.get(path.suffix.lower(), lambda path: path.open("rb"))(path) as file:
        data = file.read(available_bytes() // MEMORY_PER_BYTE)
        if file.read(1):  # a compressed file does not say how large it will be
            raise MemoryError(f"Unpacked, {path} needs more than the {available_bytes() / 1e9:,.1f} GB that is free.")
    return data


def _separator(lines: list[str], path: Path, offered: str) -> str:
    sample = list(islice(filter(str.strip, lines), HEAD_ROWS))
    sample = sample[comment_count([[line] for line in sample]) :]
    if len(sample) > 2 and (separator := _obvious_separator(sample[len(sample) // 2 :], offered)):
        return _as_white_space(separator, path)
    enough = 2 + sum(size < SNIFFED_CHARACTERS for size in accumulate(map(len, sample)))
    text = "".join(sample[:enough]).replace("\0", "")
    if not any(map(str.isdigit, text)):  # a list of labels, whose spaces separate nothing
        offered = offered.replace(" ", "")
    if (dialect := clevercsv.Detector().detect(text, delimiters=list(offered))) is None:
        raise ValueError(f"It is unclear what separates the columns of {path}. Give --separator.")
    return _as_white_space(dialect.delimiter or "", path) or "\t"


def _as_white_space(separator: str, path: Path) -> str:
    is_space = separator == "\t" and WHITE_SPACE_SUFFIXES.intersection(map(str.lower, path.suffixes))
    return " " if is_space else separator


def _obvious_separator(lines: list[str], offered: str) -> str | None:
    """The only one on offer that wide lines hold, equally often. On such lines the sniffer takes longer than pandas."""
    present = [mark for mark in f'{offered}"' if any(mark in line for line in lines)]
    if len(present) != 1 or present[0] in ' "':
        return None
    counts = {line.count(present[0]) for line in lines}
    return present[0] if len(counts) == 1 and counts.pop() >= HEAD_COLUMNS else None


def _fitting_header(header: list[str] | None, records: list[Record], path: Path, separator: str) -> list[str] | None:
    """The header, aligned with the data. A row of another length is refused: its cells would shift in silence."""
    usual = Counter(record.length for record in records).most_common(1)[0][0]
    least, most = min(usual, max(record.filled for record in records)), usual
    if header is not None:
        if header[0].strip() == "#" and len(header) == usual + 1:  # as numpy.savetxt writes it
            header = header[1:]
        header = [header[0].removeprefix("# ") if separator != " " else header[0], *header[1:]]
        if 1 < len(header) == usual - 1 and all(record.filled == usual for record in records):
            header = ["rownames", *header]  # as R writes it
        least, most = filled_width(header), len(header)
    for record in records:
        if record.length < least or record.filled > most:
            cause = f"Row {record.number} of {path} has {counted(record.length, 'cell')}, where the table has {most}"
            raise ValueError(f"{cause}. Look for a stray {separator!r} or quote, or give --separator or --header.")
    return header
