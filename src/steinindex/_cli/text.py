"""Findings as text for a terminal."""

import numpy as np
import pandas as pd

from steinindex._common.aliases import Array
from steinindex._common.wording import counted, listed
from steinindex._tables import Dataset
from steinindex._text.findings import Findings
from steinindex._text.layout import TextTable, wrapped
from steinindex._text.scores import scores_table
from steinindex._text.summaries import heading, summary_of

MOST_ROWS = 30


def fit_text(findings: Findings) -> str:
    model, dataset, targets = findings.model, findings.dataset, findings.targets
    classes = f" (classes {listed(model.classes_)})" if hasattr(model, "classes_") else ""
    opening = (
        f"{dataset.source}: {dataset.size}; target{'s' * (len(targets) > 1)} {listed(map(repr, targets))}{classes}"
    )
    parts = [opening, _notes(dataset), wrapped(findings.sharing)]
    for own in findings.responses:
        parts += [heading(own.analysis)] if findings.has_several else []
        parts += [str(summary_of(own.analysis))]
        parts += [scores_table(own.scores).text()] if own.scores else []
    return _joined(parts)


def pca_text(dataset: Dataset, loadings: pd.DataFrame, shares: Array) -> str:
    """`loadings` has a column for each component, and `shares` are those of the variance."""
    parts = [f"{dataset.source}: {dataset.size}", _notes(dataset)]
    for number, ((_, own), share) in enumerate(zip(loadings.items(), shares, strict=True), 1):
        own = own[own != 0].sort_values(key=np.abs, ascending=False, kind="stable")
        title = f"Component {number} uses {counted(len(own), 'feature')} and explains {share:.1%} of the variance."
        rows = [[name, f"{value:#.4g}"] for name, value in own.head(MOST_ROWS).items()]
        omitted = [f"... and {len(own) - MOST_ROWS:,} more, which --json and --out give"] * (len(own) > MOST_ROWS)
        parts += [title, TextTable("", ["feature", "loading"], rows, omitted).text()]
    return _joined(parts)


def _joined(parts: list[str]) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"


def _notes(dataset: Dataset) -> str:
    return "\n".join(wrapped(note, "  - ", "    ") for note in dataset.notes)
