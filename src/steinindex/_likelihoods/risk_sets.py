"""Who is at risk at each time of an event, and sums over those sets in n log n."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from steinindex._common.aliases import Array
from steinindex._common.linalg import ROWS_AT_ONCE


@dataclass(frozen=True, eq=False)
class RiskSets:
    """One set for each distinct time of an event in each stratum, in order. Row i is in those from first to end − 1."""

    times: Array
    strata: Array
    first: Array
    end: Array
    events: Array  # the rows that have an event and a weight. Each has it in its last set.

    @classmethod
    def of(cls, has_event: Array, time: Array, entry: Array, strata: Array) -> Self:
        """A row is at risk after its entry, up to and including its time."""
        clock, ticks = np.unique(np.r_[entry, time], return_inverse=True)
        entries, exits = ticks.reshape(2, -1) + strata * len(clock)
        keys = np.unique(exits[has_event])
        first, end = np.searchsorted(keys, [entries, exits], "right")
        return cls(clock[keys % len(clock)], keys // len(clock), first, end, np.flatnonzero(has_event))

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def event_sets(self) -> Array:
        """The set of each of `events`."""
        return self.end[self.events] - 1

    def over_members(self, values: Array) -> Array:
        """For each set, the sum over its rows."""
        if self._are_nested:
            return _accumulate((self._exits @ values)[:0:-1])[::-1]
        spans, covers = self._tree
        return covers @ (spans.T @ values)

    def over_sets(self, values: Array) -> Array:
        """For each row, the sum over the sets that it is in."""
        if self._are_nested:
            return _accumulate(np.concatenate([np.zeros((1, *values.shape[1:])), values]))[self.end]
        spans, covers = self._tree
        return spans @ (covers.T @ values)

    def over_events(self, values: Array) -> Array:
        """For each set, the sum over the rows whose event it is."""
        return self._tied @ values

    def concordance(self, risk: Array, weights: Array) -> float:
        """Harrell's: of the pairs of an event and a row that outlasts it, the share in which the event has more risk.

        Equal risks count a half, and a pair has the product of its weights. NaN if there are no pairs.
        """
        ranks, outlasted = np.unique(risk, return_inverse=True)[1], self.end.copy()
        outlasted[self.events] -= 1
        # A row counts for the sets before its end, and that is taken back for those before its first.
        rows = np.r_[outlasted, self.first], np.tile(ranks, 2), np.r_[weights, -weights]
        own = ranks[self.events]
        bars = np.array([own, own + 1, np.full(len(own), ranks.max() + 1)])
        below, up_to, pairs = _weight_beyond_and_below(*rows, self.event_sets, bars) @ weights[self.events]
        return float((below + up_to) / (2 * pairs)) if pairs > 1e-12 * weights.sum() * weights.max() else np.nan

    @cached_property
    def _are_nested(self) -> bool:
        return not self.first.any()

    @cached_property
    def _exits(self) -> sparse.csr_array:
        return _incidence(self.end, np.arange(len(self.end)), (len(self) + 1, len(self.end)))

    @cached_property
    def _tied(self) -> sparse.csr_array:
        return _incidence(self.event_sets, self.events, (len(self), len(self.end)))

    @cached_property
    def _tree(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The nodes of a segment tree that make up each row's sets, and those that cover each set.

        Taking the rows that have left from a running sum would lose every digit where risks differ widely.
        """
        count, n = len(self), len(self.end)
        low, high, sets = self.first + count, self.end + count, np.arange(count)
        rows, nodes, levels = [], [], np.arange((2 * count).bit_length())
        for _ in levels:
            from_low, from_high = ((low < high) & (ends % 2 == 1) for ends in (low, high))
            rows += [np.flatnonzero(from_low), np.flatnonzero(from_high)]
            nodes += [low[from_low], high[from_high] - 1]
            low, high = (low + 1) // 2, high // 2
        above = (sets + count) >> levels[:, None]
        covers = _incidence(np.tile(sets, len(levels)), above.ravel(), (count, 2 * count))
        return _incidence(np.concatenate(rows), np.concatenate(nodes), (n, 2 * count)), covers


def _accumulate(values: Array) -> Array:
    """Running sums down the rows, in place. NumPy goes a column at a time, which in blocks stays in cache."""
    for start in range(0, len(values), ROWS_AT_ONCE):
        block = values[max(start - 1, 0) : start + ROWS_AT_ONCE]
        np.cumsum(block, axis=0, out=block)
    return values


def _incidence(rows: Array, columns: Array, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


def _weight_beyond_and_below(places: Array, ranks: Array, weights: Array, after: Array, bars: Array) -> Array:
    """For each query, the weight of the items whose place is past `after` and whose rank is under its bar.

    The ranks under a bar make up one block of 2ᵇ for each bit b that the bar has.
    """
    totals, span = np.zeros(bars.shape), int(places.max(initial=0)) + 2
    for bit in range(int(bars.max(initial=0)).bit_length()):
        keys, blocks = (ranks >> bit) * span + places, bars >> bit
        order = np.argsort(keys)
        keys, sums = keys[order], np.r_[0, np.cumsum(weights[order])]
        start, stop = np.searchsorted(keys, (blocks - 1) * span + after, "right"), np.searchsorted(keys, blocks * span)
        totals += blocks % 2 * (sums[stop] - sums[start])
    return totals
