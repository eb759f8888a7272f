"""Which columns take part in an imputation."""

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design.columns import Columns
from steinindex._design.design import Design
from steinindex._design.imputation import MOST_COLUMNS, Imputation


def with_gaps_filled(design: Design, columns: Columns, have_gaps: Array) -> Design:
    """Of many columns, those with gaps take part with their closest correlates.

    The filled X is a copy. Where there is no room for one, a gap counts as its column's mean.
    """
    have_gaps = have_gaps & design.statistics.varies
    if not have_gaps.any() or not design.fits_in_memory():
        return design
    priorities = 1.0 + have_gaps
    if design.n_columns > MOST_COLUMNS:
        gappy = np.flatnonzero(have_gaps)[: MOST_COLUMNS // 2]
        priorities = np.abs(design.transpose_dot(design.columns(gappy))[0]).max(axis=1)
    return design.filled(imputation_for(design, columns, priorities))


def imputation_for(design: Design, columns: Columns, priorities: Array) -> Imputation | None:
    """Among the columns of the highest positive priority, if there are any."""
    offered = columns.contrasts_of(np.arange(columns.count))
    offered = offered[(priorities * design.statistics.varies)[offered] > 0]
    chosen = np.sort(offered[np.argsort(-priorities[offered], kind="stable")[:MOST_COLUMNS]])
    if not len(chosen):
        return None
    assert design.reading is not None
    values = design.reading.applied(design.raw_columns(chosen), chosen)
    return Imputation.of(chosen, values, design.weights, ~np.isin(columns.owners[chosen], list(columns.levels)))
