"""Tables and paragraphs, laid out as text or as HTML."""

import html
import textwrap
from dataclasses import dataclass, field
from typing import Any

from steinindex._common.wording import shortened

WIDTH = 100  # of wrapped text


@dataclass(frozen=True)
class TextTable:
    """Cells as text. The first `n_labels` columns are words, and the others numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    n_labels: int = 1

    def text(self) -> str:
        rows = [[shortened(cell, 60) for cell in row] for row in [self.header, *self.rows]]
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        fills = [str.ljust] * self.n_labels + [str.rjust] * (len(widths) - self.n_labels)
        lines = [
            "  ".join(["", *(fill(cell, width) for fill, cell, width in zip(fills, row, widths, strict=True))])
            for row in rows
        ]
        notes = [wrapped(note, "  ") for note in self.notes]
        # A plain hyphen can be pasted where a number is wanted.
        return "\n".join(filter(None, [wrapped(self.title), *map(str.rstrip, lines), *notes])).replace("−", "-")

    def html(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            sides = ["left"] * self.n_labels + ["right"] * (len(cells) - self.n_labels)
            pairs = zip(sides, map(html.escape, cells), strict=True)
            return "<tr>" + "".join(f'<{tag} style="text-align: {side}">{own}</{tag}>' for side, own in pairs) + "</tr>"

        body = "\n".join(line(row, "td") for row in self.rows)
        table = f"<table>\n<thead>{line(self.header, 'th')}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
        notes = "".join(f'\n<p class="aside"><small>{html.escape(note)}</small></p>' for note in self.notes)
        return f'<p>{html.escape(self.title)}</p>\n<div class="scroll">{table}</div>{notes}'


def wrapped(text: str, indent: str = "", further: str | None = None) -> str:
    options: dict[str, Any] = {"break_on_hyphens": False, "break_long_words": False}
    return textwrap.fill(text, WIDTH, initial_indent=indent, subsequent_indent=further or indent, **options)


def paragraph_text(text: str) -> str:
    lines = (
        wrapped(line.lstrip(), "  " * line.startswith(" "), "    " if line.startswith(" ") else None)
        for line in text.split("\n")
    )
    return "\n".join(lines).replace("−", "-")


def paragraph_html(text: str) -> str:
    return "<p>" + "<br>\n".join(map(html.escape, text.split("\n"))) + "</p>"
