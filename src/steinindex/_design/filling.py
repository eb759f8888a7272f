"""Which columns take part in an imputation."""

from functools import partial

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design.columns import Columns
from steinindex._design.design import Design
from steinindex._design.imputation import MOST_COLUMNS, Imputation
from steinindex._design.outliers import MOST_SLIPS
from steinindex._design.reading import Reading

MOST_ROWS = 20_000  # from which the correlations are learnt


def with_gaps_filled(design: Design, columns: Columns, have_gaps: Array) -> Design:
    """Of many columns, those with the most gaps take part with their closest correlates, unless the gaps are slips."""
    gappy = np.flatnonzero(have_gaps & design.statistics.varies)
    priorities = np.ones(design.n_columns)
    if len(gappy) and design.n_columns > MOST_COLUMNS:
        assert design.reading is not None
        counts = design.map_columns(partial(_count_gaps, design.reading, design.weights > 0), gappy)
        gappy = gappy[np.argsort(-counts, kind="stable")[: min(MOST_COLUMNS // 2, np.sum(counts > MOST_SLIPS))]]
        if len(gappy):
            priorities = np.abs(design.transpose_dot(design.columns(gappy))[0]).max(axis=1)
    if not len(gappy):
        return design
    return design.filled(imputation_for(design, columns, priorities, have_gaps))


def _count_gaps(reading: Reading, kept: Array, values: Array, columns: Array) -> Array:
    return reading.are_gaps(values[:, kept].T, columns).sum(axis=0)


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
