"""Findings as text for a terminal."""

import textwrap

import numpy as np
import pandas as pd

from steinindex._describe import members_of
from steinindex._findings import MEASURES, Findings, Scores
from steinindex._wording import counted, listed

MOST_ROWS = 30


def fit_text(findings: Findings) -> str:
    model, k = findings.model, findings.model.n_components_
    classes = f" (classes {listed(model.classes_)})" if hasattr(model, "classes_") else ""
    parts = [f"{findings.opening}; target {findings.target!r}{classes}", _notes(findings), findings.headline]
    if findings.selected:
        labels = ["coefficient"] if k == 1 else [f"index {axis + 1}" for axis in range(k)]
        standardized = ["standardized"] if k == 1 else [f"standardized {axis + 1}" for axis in range(k)]
        both = pd.concat([findings.coefficients, findings.standardized], axis=1).set_axis(labels + standardized, axis=1)
        parts.append(_table(both.loc[findings.selected], "feature"))
    if k:
        parts.append(f"Link: {findings.link}.")
    if findings.terms:
        width = max(map(len, findings.terms))
        lines = [f"  {name.ljust(width)}  {shape}" for name, shape in findings.terms.items()]
        parts.append("\n".join(["Terms, the strongest first:", *lines[:MOST_ROWS], *_omitted(len(lines))]))
    if findings.stand_ins:
        title = "The data cannot tell these features apart. On each line one matters, with a probability of 95%:"
        parts.append("\n".join([title, *(f"  {members_of(own)}" for own in findings.stand_ins)]))
    if findings.scores is not None:
        parts.append(_scores(findings.scores))
    return _joined(parts)


def pca_text(findings: Findings) -> str:
    parts = [findings.opening, _notes(findings)]
    for axis, share in enumerate(findings.model.explained_variance_ratio_):
        loadings = findings.coefficients[axis]
        loadings = loadings[loadings != 0].sort_values(key=np.abs, ascending=False, kind="stable")
        title = (
            f"Component {axis + 1} uses {counted(len(loadings), 'feature')} and explains {share:.1%} of the variance."
        )
        parts += [title, _table(loadings.to_frame("loading"), "feature")]
    return _joined(parts)


def _joined(parts: list[str]) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"


def _notes(findings: Findings) -> str:
    wrapper = textwrap.TextWrapper(100, "  - ", "    ", break_on_hyphens=False, break_long_words=False)
    return "\n".join(map(wrapper.fill, findings.notes))


def _scores(scores: Scores) -> str:
    frame = pd.DataFrame([scores.model, scores.linear], index=["this model", "linear model"]).rename(columns=MEASURES)
    title = f"On held-out {'groups' if scores.grouped else 'rows'}, over {scores.folds} folds:"
    return f"{title}\n{_table(frame, '', digits=3)}"


def _table(frame: pd.DataFrame, corner: str, digits: int = 4) -> str:
    rows = [[corner, *frame.columns]]
    for name, *values in frame.head(MOST_ROWS).itertuples():
        rows.append([name, *(f"{value:#.{digits}g}".rstrip(".") if value else "0" for value in values)])
    first, *others = (max(map(len, cells)) for cells in zip(*rows, strict=True))
    lines = ["  ".join(["", name.ljust(first), *map(str.rjust, cells, others)]) for name, *cells in rows]
    return "\n".join([*lines, *_omitted(len(frame))])


def _omitted(count: int) -> list[str]:
    return [f"  ... and {count - MOST_ROWS:,} more, which --json and --out give"] * (count > MOST_ROWS)
