"""The tables that `summary`, the command and the report share."""

from typing import Any

import numpy as np

from steinindex._analysis.analysis import MOST_LISTED, Analysis
from steinindex._common.wording import counted, number, p_text
from steinindex._text.layout import TextTable
from steinindex._text.readable import comparison, measure, readable_row, readable_step, step_text

MOST_LEVELS = 10  # of one factor, in a table that cannot show every row
HIDDEN = "It matters, by the test that allows for curves and interactions."
MOST_WEIGHTS = 8  # of one index
MOST_CELLS = 12  # of a matrix in a table; a heat map tells more


def effects_table(analysis: Analysis) -> TextTable:
    """One number for each feature."""
    most, adjusted = MOST_LISTED if analysis.model.support_.ndim == 1 else MOST_CELLS, analysis.adjusted_for
    # Those adjusted for come last, and are the first to give way.
    shown = analysis.listed if len(analysis.listed) <= most else analysis.first_levels(analysis.listed, MOST_LEVELS)
    shown, has_classes, rows = shown[:most], analysis.scale.classes is not None, []
    marks, common = _Footnotes(), set(analysis.clearest["note"].iloc[shown])
    common = common if len(common) == 1 else set()
    for position in shown:
        row, column = readable_row(analysis, position), analysis.owners[position]
        remarks = ["Adjusted for."] * bool(adjusted[column]) + [row["note"]] * (not common)
        remarks += [HIDDEN] * bool(analysis.matters[column] and not analysis.clear[column])
        near = min(abs(row["estimate"] - 1), 1) if analysis.scale.is_ratio else None
        rows.append(
            [
                analysis.training.column_labels[column] + marks.of(remarks),
                _compared(analysis, position),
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
    title = f"Each effect is the {measure(analysis)}" + ", with the other features held fixed" * (len(adjusted) > 1)
    title += ". Each feature is shown for the class that it moves most clearly" * has_classes
    title += f", against {analysis.model.reference_}" if has_classes and analysis.scale.is_ratio else ""
    if analysis.scale.is_cumulative:
        title += f". The order is {' < '.join(map(str, analysis.model.order_))}"
    elif hasattr(analysis.model, "classes_") and not has_classes:
        title += f". The outcome is {analysis.target} being {analysis.model.classes_[analysis.scale.reported[0]]}"
    header = ["feature", "compared", *["class"] * has_classes, "ratio" if analysis.scale.is_ratio else "effect"]
    header += ["std. error", _interval_head(analysis), "p", "adjusted p"]
    return TextTable(f"{title}:", header, rows, notes, 2 + has_classes)


def subgroups_table(analysis: Analysis) -> TextTable | None:
    """For the features that lead the table of effects, and any whose effect differs."""
    if (table := analysis.subgroups) is None:
        return None
    labels, rows, marks = analysis.training.labels, [], _Footnotes()
    differing = table["feature"][table["p_heterogeneity"] < (1 - analysis.level) / len(labels)].map(labels.index)
    for position in list(dict.fromkeys([*differing, *analysis.listed]))[:MOST_WEIGHTS]:
        is_shown = table["feature"] == labels[position]
        outcome = [str(analysis.clearest["class"][position])] if "class" in table else []
        is_shown &= table["class"] == analysis.clearest["class"][position] if outcome else True
        for count, (_, found) in enumerate(table[is_shown].iterrows()):
            row = readable_row(analysis, position, found)
            near = min(abs(row["estimate"] - 1), 1) if analysis.scale.is_ratio else None
            names = [
                analysis.training.column_labels[analysis.owners[position]],
                _compared(analysis, position),
                *outcome,
            ]
            rows.append(
                [name * (not count) for name in names]
                + [str(row["group"]) + marks.of([row["note"]]), number(row["estimate"], near), _interval(row, near)]
                + [p_text(row["p_value"]), p_text(row["p_heterogeneity"]) * (not count)]
            )
    header = ["feature", "compared", *["class"] * ("class" in table), analysis.by_name]
    numbers = ["ratio" if analysis.scale.is_ratio else "effect", _interval_head(analysis), "p", "p of a difference"]
    return TextTable(
        f"Effects within the subgroups of {analysis.by_name}:", header + numbers, rows, marks.notes, len(header)
    )


def _compared(analysis: Analysis, position: int) -> str:
    values = comparison(analysis, position)
    return f"{values[0]} vs {values[1]}" if values else f"per {step_text(readable_step(analysis, position))}"


def weights_table(analysis: Analysis) -> TextTable:
    """The heaviest weights of each leading index."""
    rows, omitted, has_several = [], 0, analysis.model.n_components_ > 1
    for a in range(analysis.n_leading):
        weights = analysis.leading_weights(a)
        omitted += max(len(weights) - MOST_WEIGHTS, 0)
        for row in weights.head(MOST_WEIGHTS).itertuples():
            estimate, lower, upper = (f"{end:z.2f}".replace("-", "−") for end in (row.estimate, row.lower, row.upper))
            rows.append([str(a + 1)] * has_several + [row.feature, estimate, f"{lower} to {upper}"])
    header = ["index"] * has_several + ["feature", "weight", _interval_head(analysis)]
    notes = [f"Not shown: {counted(omitted, 'smaller weight')}."] * bool(omitted)
    title = "Weights, freed of shrinkage, for features in standard deviations:"
    return TextTable(title, header, rows, notes, 1 + has_several)


def shares_table(analysis: Analysis) -> TextTable:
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
    return TextTable(title, ["feature", "share", _interval_head(analysis)], rows, notes)


class _Footnotes(dict[str, str]):
    """Each remark gets a letter when it is first met."""

    def of(self, remarks: list[str]) -> str:
        letters = [self.setdefault(own, chr(ord("a") + len(self) % 26)) for own in remarks if own]
        return f" ({', '.join(letters)})" * bool(letters)

    @property
    def notes(self) -> list[str]:
        return [f"({letter}) {remark}" for remark, letter in self.items()]


def _interval_head(analysis: Analysis) -> str:
    return f"{100 * analysis.level:g}% interval"


def _interval(row: Any, near: float | None) -> str:
    return "–" if np.isnan(row["lower"]) else f"{number(row['lower'], near)} to {number(row['upper'], near)}"


def _percent(share: float) -> str:
    return "–" if np.isnan(share) else f"{share:.0%}"
