"""Which columns take part in an imputation."""

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design.columns import Columns
from steinindex._design.design import Design
from steinindex._design.imputation import MOST_COLUMNS, Imputation

MOST_ROWS = 20_000  # from which the correlations are learnt


def with_gaps_filled(design: Design, columns: Columns, have_gaps: Array) -> Design:
    """Of many columns, those with gaps take part with their closest correlates."""
    have_gaps = have_gaps & design.statistics.varies
    if not have_gaps.any():
        return design
    priorities = 1.0 + have_gaps
    if design.n_columns > MOST_COLUMNS:
        gappy = np.flatnonzero(have_gaps)[: MOST_COLUMNS // 2]
        priorities = np.abs(design.transpose_dot(design.columns(gappy))[0]).max(axis=1)
    return design.filled(imputation_for(design, columns, priorities, have_gaps))


def imputation_for(design: Design, columns: Columns, priorities: Array, have_gaps: Array) -> Imputation | None:
    """Among the columns of the highest positive priority, if there are any."""
    offered = columns.contrasts_of(np.arange(columns.count))
    offered = offered[(priorities * design.statistics.varies)[offered] > 0]
    chosen = np.sort(offered[np.argsort(-priorities[offered], kind="stable")[:MOST_COLUMNS]])
    if not len(chosen):
        return None
    rows = np.flatnonzero(design.weights)
    if len(rows) > 2 * MOST_ROWS:
        design = design.sampled(rows[:: len(rows) // MOST_ROWS])
    assert design.reading is not None
    values = design.reading.applied(design.raw_columns(chosen), chosen)
    are_seen = ~np.isnan(values[design.weights > 0]).all(axis=0)
    chosen, are_numbers = chosen[are_seen], ~np.isin(columns.owners[chosen[are_seen]], list(columns.levels))
    return Imputation.of(chosen, values[:, are_seen], design.weights, are_numbers, have_gaps[chosen])
