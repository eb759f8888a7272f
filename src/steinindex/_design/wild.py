"""Find the few values of X that lie absurdly far from the rest of their column."""

import numpy as np

from steinindex._design.design import Design, Fences
from steinindex._design.storage import spans

TAIL = 0.025  # the bulk of a column leaves out this share at each end, so up to that many wild values are found
REACH = 5.0  # widths of the bulk, or 20 standard deviations of a normal column; Student's t₅ goes so far once in 10⁶
LEAST_FILLED = 0.1  # in a column of mostly zeros, any other value is far out and none is wild
ENTRIES_AT_ONCE = 2**21


def without_wild_values(design: Design) -> Design:
    """A design whose Z has each column's median in place of its wild values; the same design if there are none."""
    statistics, (low, high) = design.statistics, design.extremes
    # Wild values inflate the standard deviation, so m of them among n lie only about √(n / m) of those from the mean.
    limit = min(10.0, 0.4 * np.sqrt(np.count_nonzero(design.weights)))
    suspect = np.maximum(high - statistics.mean, statistics.mean - low) > limit * statistics.scale
    if suspect.sum() * design.n_rows > ENTRIES_AT_ONCE:
        (filled,) = design.column_sums(lambda values, _: [(values != 0) * 1.0], [np.ones((design.n_rows, 1))])
        suspect &= filled[:, 0] > LEAST_FILLED * design.total_weight
    suspects, kept = np.flatnonzero(suspect), design.weights > 0
    centre, reach = np.zeros(design.n_columns), np.full(design.n_columns, np.inf)
    for span in spans(len(suspects), ENTRIES_AT_ONCE // design.n_rows):
        columns = suspects[span]
        values = np.sort(design.raw_columns(columns)[kept], axis=0)
        tail = int(np.ceil(TAIL * len(values)))
        width, median = (
            values[-1 - tail] - values[tail],
            (values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2,
        )
        wild = np.maximum(high[columns] - median, median - low[columns]) > REACH * width
        wild &= (values != median).mean(axis=0) > LEAST_FILLED
        centre[columns[wild]], reach[columns[wild]] = median[wild], REACH * width[wild]
    return design.fenced(Fences(centre, reach)) if np.isfinite(reach).any() else design
