"""Find the few values of X that lie absurdly far from the rest of their column."""

from functools import partial

import numpy as np

from steinindex._design.design import Design, Fences
from steinindex._typing import Array

TAIL = 0.025  # the bulk of a column leaves out this share at each end, so up to that many wild values are found
REACH = 5.0  # widths of the bulk, or 20 standard deviations of a normal column; Student's t₅ goes so far once in 10⁶
LEAST_FILLED = 0.1  # in a column of mostly zeros, any other value is far out and none is wild
ENTRIES_AT_ONCE = 2**21


def without_wild_values(design: Design) -> Design:
    """A design whose Z has each column's median in place of its wild values; the same design if there are none."""
    if np.count_nonzero(design.weights) < 1 / TAIL:  # too few rows to say what is usual
        return design
    statistics, (low, high) = design.statistics, design.extremes
    # Wild values inflate the standard deviation, so m of them among n lie only about √(n / m) of those from the mean.
    limit = min(10.0, 0.4 * np.sqrt(np.count_nonzero(design.weights)))
    suspect = np.maximum(high - statistics.mean, statistics.mean - low) > limit * statistics.scale
    if suspect.sum() * design.n_rows > ENTRIES_AT_ONCE:
        (filled,) = design.column_sums(lambda values, _: [(values != 0) * 1.0], [np.ones((design.n_rows, 1))])
        suspect &= filled[:, 0] > LEAST_FILLED * design.total_weight
    if not suspect.any():
        return design
    median, width, filled = design.map_columns(partial(_bulk, design.weights > 0), suspects := np.flatnonzero(suspect))
    wild = (np.maximum(high[suspects] - median, median - low[suspects]) > REACH * width) & (filled > LEAST_FILLED)
    centre, reach = np.zeros(design.n_columns), np.full(design.n_columns, np.inf)
    centre[suspects[wild]], reach[suspects[wild]] = median[wild], REACH * width[wild]
    return design.fenced(Fences(centre, reach)) if wild.any() else design


def _bulk(kept: Array, values: Array, columns: Array) -> Array:
    """For each row of values: its median, the width of its bulk, and the share that differs from the median."""
    values = np.sort(values[:, kept], axis=1)
    count = values.shape[1]
    tail, median = int(np.ceil(TAIL * count)), (values[:, count // 2] + values[:, (count - 1) // 2]) / 2
    return np.array([median, values[:, -1 - tail] - values[:, tail], (values != median[:, None]).mean(axis=1)])
