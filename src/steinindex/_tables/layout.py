"""Where a table stands among titles, units and codes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import Any

import numpy as np

from steinindex._common.wording import counted, quoted
from steinindex._tables.cells import MISSING, Spelling, cell_text, decimal_mark, is_doubtful, is_missing, readings
from steinindex._tables.names import name_key
from steinindex._tables.table import ReadOptions

# The corner of a table that is enough to tell its layout.
HEAD_ROWS, HEAD_COLUMNS = 200, 300
DECIMAL_SAMPLE = 5000


@dataclass(frozen=True)
class Layout:
    header: int | None
    start: int  # the number of the first row of data
    first_below: int  # the number of the row after those above the data, which may be empty
    spelling: Spelling
    notes: list[str]


def filled_width(cells: Sequence[Any]) -> int:
    """The position of the last cell with something in it."""
    return next((len(cells) - back for back, cell in enumerate(reversed(cells)) if cell_text(cell)), 0)


def comment_count(rows: Sequence[list[str]]) -> int:
    """How many rows with # open a file. If the next has a number, the last of them may be the header, so none count."""
    count = len(list(takewhile(lambda cells: cells[0].lstrip('"').startswith("#"), rows)))
    if not 1 < count < len(rows) - 1:
        return 0
    return 0 if any(map(readings, re.split("[\t,;| ]", " ".join(rows[count]).strip()))) else count


def find_layout(head: dict[int, Any], source: str, options: ReadOptions, separator: str | None = None) -> Layout:
    """The layout of a table that starts with these rows, which are not empty and have their numbers in the file."""
    rows = {number: [cell_text(cell) for cell in cells[:HEAD_COLUMNS]] for number, cells in head.items()}
    if not rows:
        raise ValueError(f"{source} is empty.")
    if options.header and options.header not in rows:
        raise ValueError(f"--header: row {options.header} of {source} is empty, or not among its first {HEAD_ROWS}.")
    below = dict(islice(rows.items(), comment_count(list(rows.values())), None))
    kinds = _CellKinds(below, options.spelling)
    header = _find_header(below, kinds, options) if options.header is None else options.header or None
    if header is None:
        body = list(below)
        while options.header is None and len(body) > 1 and kinds.is_title(rows[body[0]]):
            body.pop(0)
    else:
        body = [number for number in rows if number > header]
    above = [number for number in rows if number < (header or body[0])]
    notes = [f"Skipped {counted(len(above), 'row')} above the table, from {_opening(rows[above[0]])}."] if above else []
    while header and len(body) > 1 and not options.transpose and kinds.describes_columns(rows[body[0]]):
        notes.append(f"Skipped row {body[0]}, below the header, as units or codes: {_opening(rows[body.pop(0)])}.")
    if not body:
        raise ValueError(f"{source} has column names but no rows of data.")
    if header is None and not options.names and not options.transpose:
        notes.append("No header was found, so columns are named by position (--header ROW or --names overrides).")
    elif header and options.header is None and len(kinds.numbers(rows[header])) > kinds.words(rows[header]):
        notes.append(f"Took row {header} for the header, though it has numbers (--header none overrides).")

    if (spelling := options.spelling).decimal is None:
        cells = (cell for number in body for cell in head[number][:HEAD_COLUMNS] if isinstance(cell, str))
        texts = list(islice((cell_text(cell) for cell in cells if "." in cell or "," in cell), DECIMAL_SAMPLE))
        usual = options.fitted.get("decimal") if options.fitted.get("separator") == separator else None
        spelling = replace(spelling, decimal=decimal_mark(texts) or usual)
        if separator == ";" and spelling.decimal is None and (doubtful := next(filter(is_doubtful, texts), None)):
            raise ValueError(f"In {source}, {doubtful!r} could have decimals or thousands. Give --decimal.")
    first_below = max((number + 1 for number in rows if header and number < body[0]), default=body[0])
    return Layout(header, body[0], first_below, spelling, notes)


def _opening(cells: list[str]) -> str:
    return quoted([" ".join(filter(None, cells))])


class _CellKinds:
    """What a row has in the columns that hold numbers further down."""

    def __init__(self, rows: dict[int, list[str]], spelling: Spelling) -> None:
        self._spelling = spelling
        self._lower = lower = list(rows.values())[len(rows) // 2 :][-30:]
        self.width = max(Counter(map(len, lower)).items(), key=lambda item: item[::-1])[0]
        self.filled = max(sum(map(bool, cells)) for cells in lower)
        balance = Counter[int]()
        for cells in lower:
            for position, text in enumerate(cells):
                balance[position] += (self._number(text) is not None) - self._is_word(text)
        self.numeric = sorted(position for position, lead in balance.items() if lead > 0)

    def _number(self, text: str) -> float | None:
        found = () if ":" in text else readings(text).values()  # times of day may be the names of columns
        return next((reading.value for reading in found if reading.unit in "$€£¥%"), None)

    def _is_word(self, text: str) -> bool:
        return self._number(text) is None and not is_missing(text, self._spelling, among_numbers=True)

    def numbers(self, cells: list[str]) -> list[float]:
        return [value for at in self.numeric if at < len(cells) and (value := self._number(cells[at])) is not None]

    def words(self, cells: list[str]) -> int:
        return sum(self._is_word(cells[at]) for at in self.numeric if at < len(cells))

    def is_title(self, cells: list[str]) -> bool:
        return 2 * sum(map(bool, cells)) <= self.filled and not self.numbers(cells)

    def describes_columns(self, cells: list[str]) -> bool:
        """Whether a row holds units, or else whole-number codes behind a label that is unlike the cells below it."""
        labels = [at for at, text in enumerate(cells) if self._is_word(text)]
        if (codes := self.numbers(cells)) and len(labels) == 1 and not re.search(r"\d", label := cells[labels[0]]):
            below = [own[labels[0]] for own in self._lower if labels[0] < len(own)]
            are_dated = all(re.match(r"([A-Za-z]{3,9}\W)?\d", text) for text in below)
            are_measured = any(value % 1 > 0 for own in self._lower for value in self.numbers(own))
            has_colon = label.endswith(":") and not any(text.endswith(":") for text in below)
            is_stray = labels[0] > 0 and labels[0] in self.numeric  # a word among measurements is refused later
            return all(code % 1 == 0 for code in codes) and (has_colon or (are_dated and are_measured and not is_stray))
        if not set(cells).isdisjoint(filter(None, MISSING)):
            return False
        dashes = set(cells) <= {"", "-"}  # the units of pure numbers
        return (dashes or self.words(cells) > 0) and len(self.numeric) > 1 and not codes

    def is_data(self, cells: list[str]) -> bool:
        return not self.words(cells) and 2 * len(self.numbers(cells)) > len(self.numeric)

    def is_numbering(self, cells: list[str], below: list[str]) -> bool:
        """Whether numbers are names: years, evenly spaced as wavelengths are, or whole above fractions."""
        if _are_years(self.numbers(cells)) and not any(_are_years(self.numbers(own)) for own in self._lower):
            return True
        values, following = np.array(self.numbers(cells)), np.array(self.numbers(below))
        if min(len(values), len(following)) < 3 or len(set(values)) < len(values):
            return False
        whole = len(values) >= 8 and (values % 1 == 0).all() and np.mean(following % 1 != 0) > 0.8
        counting = np.array_equal(values, np.arange(len(values)))
        even, next_even = (np.ptp(np.diff(own)) < 0.3 * abs(np.diff(own).mean()) for own in (values, following))
        return bool(whole or ((counting or len(values) >= 6) and even and not next_even))


def _are_years(values: list[float]) -> bool:
    return len(set(values)) == len(values) > 1 and all(value in range(1750, 2151) for value in values)


def _find_header(rows: dict[int, list[str]], kinds: _CellKinds, options: ReadOptions) -> int | None:
    """Of the rows above the first that looks like data, the one most like a list of names."""
    numbers, expected = list(rows), set(map(name_key, options.expected))
    if not kinds.numeric:
        first = next(number for number in numbers if not kinds.is_title(rows[number]))
        recurs = any(rows[number] == rows[first] for number in numbers if number > first)
        return None if recurs else first
    start = next((at for at, number in enumerate(numbers) if kinds.is_data(rows[number])), len(numbers) - 1)
    if start + 1 < len(numbers) and kinds.is_numbering(rows[numbers[start]], rows[numbers[start + 1]]):
        return numbers[start]

    def merit(number: int) -> tuple[bool, bool, float, bool]:
        names = set(filter(None, rows[number]))
        fits = kinds.filled < 2 * sum(map(bool, rows[number])) and filled_width(rows[number]) <= kinds.width + 1
        known = fits and not expected.isdisjoint(name_key(name) for name in names if not readings(name))
        return fits, known, len(names) - len(kinds.numbers(rows[number])) / 2, number + 1 in rows

    # A header that is one name short, as R writes it, may have its only words over a column of text.
    candidates = [n for n in numbers[:start] if kinds.words(rows[n]) or len(rows[n]) == kinds.width - 1]
    return max(candidates, key=merit, default=None)
