"""`summary`, and the tables that it shares with the command and the report."""

import html
import textwrap
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from steinindex import _prose
from steinindex._analysis import MOST_LISTED, Analysis
from steinindex._describe import members_of, sharing, target_name
from steinindex._estimators.validation import require_share
from steinindex._inference.responses import Trainings, stacked
from steinindex._wording import counted, listed, number, p_text, shortened

WIDTH = 100  # of wrapped text
MOST_MEMBERS, MOST_SETS = 6, 8
MOST_CELLS = 12  # of a matrix in a table; a heat map tells more


@dataclass(frozen=True)
class Table:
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


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `summary` returns. It prints as text, and shows as HTML in a notebook.

    Attributes
    ----------
    effects : pandas.DataFrame
        The whole table of `effects`.
    findings : list of str
        The main results, in sentences.
    methods : str
        A paragraph on what was fitted, adjusted for and left out.
    """

    effects: pd.DataFrame
    findings: list[str]
    methods: str
    _parts: list[Table | str]

    def __repr__(self) -> str:
        return "\n\n".join(own.text() if isinstance(own, Table) else _plain(own) for own in self._parts)

    def _repr_html_(self) -> str:
        paragraphs = (own.html() if isinstance(own, Table) else _paragraph(own) for own in self._parts)
        return "<div>\n" + "\n".join(paragraphs) + "\n</div>"


def summary(
    model: Any,
    X: Any,
    y: Any,
    *,
    level: float = 0.95,
    scale: str | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    exposure: Any = None,
) -> Summary:
    """The table for a paper: each feature's effect with its interval and test, and then the model in a few lines.

    A long table lists only the features that are selected or significant. With `positive=True` the effect of the whole
    index and its shares come first.

    Parameters
    ----------
    model, X, y, level, scale, sample_weight, groups, exposure
        As for `effects`. The scale is "ratio" for survival, and otherwise "response", unless it is given.

    Returns
    -------
    Summary
        It prints as text, and shows as HTML in a notebook. Its `effects` is the whole table as a frame, its `findings`
        are sentences, and its `methods` is a paragraph on what was fitted, adjusted for and left out.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from steinindex import IndexRegressor, summary
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> "for each further unit of bmi" in summary(IndexRegressor().fit(X, y), X, y).findings[1]
    True
    """
    require_share("level", level)
    trainings = Trainings.of(model, X, y, sample_weight, groups, exposure)
    options: dict[str, Any] = {"scale_name": scale, "level": level, "has_exposure": exposure is not None}
    analyses = Analysis.of_each(trainings, target_name(trainings.model, y), **options)
    if not trainings.names:
        return summary_of(analyses[0])
    opening, each = sharing(trainings.model, [own.target for own in analyses]), list(map(summary_of, analyses))
    effects = stacked([(name, own.effects) for name, own in zip(trainings.names, each, strict=True)])
    parts = [part for analysis, own in zip(analyses, each, strict=True) for part in (heading(analysis), *own._parts)]
    findings, methods = [line for own in each for line in own.findings], "\n\n".join(own.methods for own in each)
    return Summary(effects.reset_index(drop=True), [opening, *findings], methods, [opening, *parts])


def heading(analysis: Analysis) -> str:
    """Of the part on one of several responses."""
    return f"== {analysis.target} =="


def summary_of(analysis: Analysis) -> Summary:
    model, findings = analysis.model, _prose.findings(analysis)
    parts: list[Table | str] = ["\n".join(findings)]
    parts += [shares_table(analysis)] if analysis.is_mixture and model.n_components_ else []
    parts += [effects_table(analysis), " ".join(_prose.of_model(analysis))]
    members = [] if analysis.is_mixture or model.structure_ == "low_rank" else _members(analysis)
    lines = [f"  {analysis.training.column_labels[own]}: {analysis.terms[own]}" for own in analysis.leading_terms]
    of_indices = "\n".join([*members, f"Link: {analysis.link}."]) * bool(analysis.n_leading)
    of_terms = "\n".join(["Terms, the strongest first:", *lines]) * bool(lines)
    parts += [
        *([of_terms, of_indices] if analysis.terms_lead else [of_indices, of_terms]),
        _prose.of_lesser_parts(analysis),
    ]
    if analysis.stand_ins:
        title = f"These cannot be told apart. On each line one matters, with a probability of {analysis.level:.0%}:"
        parts.append("\n".join([title, *_at_most([f"  {members_of(own)}" for own in analysis.stand_ins], MOST_SETS)]))
    return Summary(analysis.effects, findings, _prose.methods(analysis), list(filter(None, parts)))


def effects_table(analysis: Analysis) -> Table:
    """One number for each feature."""
    most, adjusted = MOST_LISTED if analysis.model.support_.ndim == 1 else MOST_CELLS, analysis.adjusted_for
    # Those adjusted for come last, and are the first to give way.
    shown, has_classes, rows = analysis.listed[:most], analysis.scale.classes is not None, []
    marks, common = _Footnotes(), set(analysis.clearest["note"].iloc[shown])
    common = common if len(common) == 1 else set()
    for position in shown:
        row, column, values = (
            analysis.clearest.iloc[position],
            analysis.owners[position],
            _prose.comparison(analysis, position),
        )
        remarks = ["Adjusted for."] * bool(adjusted[column]) + [row["note"]] * (not common)
        remarks += ["The effect changes direction, so its mean understates it."] * bool(analysis.unsteady[column])
        near = min(abs(row["estimate"] - 1), 1) if analysis.scale.is_ratio else None
        rows.append(
            [
                analysis.training.column_labels[column] + marks.of(remarks),
                f"{values[0]} vs {values[1]}" if values else "per unit",
            ]
            + [str(row["class"]) for _ in range(has_classes)]
            + [number(row["estimate"], near), number(row["std_error"]), _interval(row, near)]
            + [p_text(row["p_value"]), p_text(row["p_adjusted"])]
        )
    notes = marks.notes + list(filter(None, common))
    if omitted := len(analysis.owners) - len(shown):
        clear = int(analysis.is_clear.sum() - analysis.is_clear[shown].sum())
        notes.append(
            f"Not shown: {counted(omitted, 'further effect')}, {f'{clear:,}' if clear else 'none'} of them clear."
        )
    title = f"Each effect is the {_prose.measure(analysis)}" + ", with the other features held fixed" * (
        len(adjusted) > 1
    )
    title += ". Each feature is shown for the class that it moves most clearly" * has_classes
    title += f", against {analysis.model.classes_[0]}" if has_classes and analysis.scale.is_ratio else ""
    if hasattr(analysis.model, "classes_") and not has_classes:
        title += f". The outcome is {analysis.target} being {analysis.model.classes_[1]}"
    header = ["feature", "compared", *["class"] * has_classes, "ratio" if analysis.scale.is_ratio else "effect"]
    header += ["std. error", _interval_head(analysis), "p", "adjusted p"]
    return Table(f"{title}:", header, rows, notes, 2 + has_classes)


def shares_table(analysis: Analysis) -> Table:
    marks, shares = _Footnotes(), analysis.shares
    rows = [
        [row["feature"] + marks.of([row["note"]]), _percent(row["estimate"])]
        + [f"{_percent(row['lower'])} to {_percent(row['upper'])}" if row["lower"] >= 0 else "–"]
        for _, row in shares.head(MOST_LISTED).iterrows()
    ]
    notes = marks.notes + [f"Not shown: {counted(len(shares) - len(rows), 'smaller share')}."] * (
        len(shares) > len(rows)
    )
    title = "Shares of the mixture, for features in standard deviations:"
    return Table(title, ["feature", "share", _interval_head(analysis)], rows, notes)


class _Footnotes(dict[str, str]):
    """Each remark gets a letter when it is first met."""

    def of(self, remarks: list[str]) -> str:
        letters = [self.setdefault(own, chr(ord("a") + len(self) % 26)) for own in remarks if own]
        return f" ({', '.join(letters)})" * bool(letters)

    @property
    def notes(self) -> list[str]:
        return [f"({letter}) {remark}" for remark, letter in self.items()]


def _members(analysis: Analysis) -> list[str]:
    """A line on each leading index."""
    lines, k = ["Weights, for features in standard deviations:"], analysis.model.n_components_
    for a, weights in enumerate(analysis.standardized.T[: analysis.n_leading], 1):
        order = np.argsort(-np.abs(weights), kind="stable")[: np.count_nonzero(weights)]
        members = listed((f"{analysis.training.labels[j]} {weights[j]:z.2f}" for j in order), MOST_MEMBERS + 1)
        lines.append(f"  {'index' if k == 1 else f'index {a}'}: {members}")
    return lines


def _at_most(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most + 1 else [*lines[:most], f"  and {len(lines) - most:,} more"]


def _interval_head(analysis: Analysis) -> str:
    return f"{100 * analysis.level:g}% interval"


def _interval(row: Any, near: float | None) -> str:
    return "–" if np.isnan(row["lower"]) else f"{number(row['lower'], near)} to {number(row['upper'], near)}"


def _percent(share: float) -> str:
    return "–" if np.isnan(share) else f"{share:.0%}"


def _plain(text: str) -> str:
    lines = (
        wrapped(line.lstrip(), "  " * line.startswith(" "), "    " if line.startswith(" ") else None)
        for line in text.split("\n")
    )
    return "\n".join(lines).replace("−", "-")


def _paragraph(text: str) -> str:
    return "<p>" + "<br>\n".join(map(html.escape, text.split("\n"))) + "</p>"
