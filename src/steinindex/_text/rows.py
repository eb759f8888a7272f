"""Sentences on what was done with the rows, for the findings and the methods alike."""

import numpy as np

from steinindex._analysis.analysis import Analysis
from steinindex._common.wording import counted, listed


def of_rows(analysis: Analysis) -> list[str]:
    """Gaps, rows that were left out, and groups that were too few."""
    training, sentences = analysis.training, []
    shares = training.gap_shares
    if len(gappy := np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]):
        parts = [
            f"{name} ({_percent(share)})" for name, share in zip(analysis.names_of(gappy), shares[gappy], strict=True)
        ]
        sentences.append(
            f"Some rows have no value of {listed(parts)}. They were kept, and the effects allow for the gaps."
        )
    if count := training.n_without_y:
        sentences.append(f"{counted(count, 'row')} without a value of {analysis.target} took no part.")
    if count := training.n_set_aside:
        sentences.append(f"{counted(count, 'row')} whose {analysis.target} looks like a code or a slip took no part.")
    if count := training.n_copies:
        sentences.append(f"Exact copies of a row were counted once, which leaves out {counted(count, 'row')}.")
    if training.centres is not None:
        sentences.append(
            f"The {len(np.unique(training.centres[training.weights > 0]))} groups are too few for cluster errors, so "
            "they were adjusted for as a factor, and the effects are those within them."
        )
    return sentences


def _percent(share: float) -> str:
    return "under 1%" if share < 0.005 else f"{share:.0%}"
