"""Weka's ARFF. SciPy's reader refuses quoting that varies by row, and drops surplus fields."""

import re
import shlex
from pathlib import Path

import pandas as pd

from steinindex._tables.memory import require_memory
from steinindex._tables.table import Contents, UnsupportedError

JAVA_DATES = {"yyyy": "%Y", "yy": "%y", "MMM": "%b", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S"}


def read_arff(path: Path) -> Contents:
    require_memory(20 * path.stat().st_size, f"Reading {path}")
    lines = enumerate(map(_words, path.read_text("utf-8-sig", "backslashreplace").splitlines()), 1)
    rows = {number: words for number, words in lines if words}
    attributes = [words[1:] for words in rows.values() if words[0].lower() == "@attribute"]
    start = [number for number, words in rows.items() if words[0].lower() == "@data"][0]
    rows = {number: words for number, words in rows.items() if number > start}
    for number, words in rows.items():
        if words[0].startswith("{") or words[-1].endswith("}") and len(words) > len(attributes):
            kind = "is sparse" if words[0].startswith("{") else "has a row weight. Make it an attribute for --weights"
            raise UnsupportedError(f"Line {number} of {path} {kind}. Only dense, unweighted ARFF is read.")
        if len(words) != len(attributes):
            raise UnsupportedError(f"Line {number} of {path} has {len(words)} values for {len(attributes)} attributes.")
    cells, columns = pd.DataFrame(rows.values(), columns=range(len(attributes)), dtype=object), {}
    for at, (_, kind, *details) in enumerate(attributes):
        column = cells[at].mask(cells[at] == "?")
        if kind.lower() == "date":
            pattern = re.sub("|".join(JAVA_DATES), lambda part: JAVA_DATES[part[0]], "".join(details[:1]))
            columns[at] = pd.to_datetime(column, format=pattern.replace("'", "") or "ISO8601")
        else:
            columns[at] = column.astype("category" if kind[0] == "{" else object if kind.lower() == "string" else float)
    return {path.stem: pd.DataFrame(columns).set_axis([name for name, *_ in attributes], axis=1)}


def _words(line: str) -> list[str]:
    """Commas and white space separate alike."""
    if not re.search("['\"%]", line):
        return line.replace(",", " ").split()
    words = shlex.shlex(line, posix=True)
    words.whitespace, words.whitespace_split, words.commenters, words.escapedquotes = ", \t", True, "%", "'\""
    return list(words)
