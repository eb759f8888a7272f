"""Findings as text for a terminal."""

import numpy as np

from steinindex._findings import Findings
from steinindex._summary import Table, heading, summary_of, wrapped
from steinindex._wording import counted, listed

MOST_ROWS = 30


def fit_text(findings: Findings) -> str:
    model, targets = findings.model, findings.targets
    classes = f" (classes {listed(model.classes_)})" if hasattr(model, "classes_") else ""
    opening = f"{findings.opening}; target{'s' * (len(targets) > 1)} {listed(map(repr, targets))}{classes}"
    parts = [opening, _notes(findings), wrapped(findings.sharing)]
    for own in findings.each:
        assert own.analysis is not None
        parts += [heading(own.analysis) * bool(findings.parts), str(summary_of(own.analysis))]
        parts += [own.scores.table.text()] if own.scores else []
    return _joined(parts)


def pca_text(findings: Findings) -> str:
    parts = [findings.opening, _notes(findings)]
    for axis, share in enumerate(findings.model.explained_variance_ratio_):
        loadings = findings.coefficients[axis]
        loadings = loadings[loadings != 0].sort_values(key=np.abs, ascending=False, kind="stable")
        title = (
            f"Component {axis + 1} uses {counted(len(loadings), 'feature')} and explains {share:.1%} of the variance."
        )
        rows = [[name, f"{value:#.4g}"] for name, value in loadings.head(MOST_ROWS).items()]
        omitted = [f"... and {len(loadings) - MOST_ROWS:,} more, which --json and --out give"]
        parts += [title, Table("", ["feature", "loading"], rows, omitted * (len(loadings) > MOST_ROWS)).text()]
    return _joined(parts)


def _joined(parts: list[str]) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"


def _notes(findings: Findings) -> str:
    return "\n".join(wrapped(note, "  - ", "    ") for note in findings.notes)
