"""The fitted baseline hazard of one stratum, as users call it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from steinindex._common.aliases import Array

MOST_TIMES = 200  # so a model does not grow with its rows


@dataclass(frozen=True, eq=False, repr=False)
class Baseline:
    """The cumulative hazard of a row whose risk score is 0. Call it on times.

    It steps up at each time of an event, and is level after the last. Of more than 200 such times, 200 are kept, and
    the small steps between them are joined into lines.
    """

    times: Array
    before: Array  # the cumulative hazard just before each time
    after: Array  # and at it

    @classmethod
    def of(cls, times: Array, increments: Array, events: Array) -> Self:
        """The times that are kept have equal numbers of `events` between them, so every large step is among them."""
        after, kept = np.cumsum(increments), kept_steps(events, MOST_TIMES)
        return cls(times[kept], np.r_[0, after][kept], after[kept])

    def __call__(self, times: Any) -> Array:
        times = np.asarray(times, np.float64)
        if not len(self.times):
            return np.zeros(times.shape)
        last = (np.searchsorted(self.times, times, "right") - 1).clip(0)
        following = (last + 1).clip(max=len(self.times) - 1)
        start, width = self.times[last], self.times[following] - self.times[last]
        shares = (times - start).clip(0, width) / np.where(width > 0, width, 1.0)
        return (times >= start) * (self.after[last] + shares * (self.before[following] - self.after[last]))

    @property
    def grid(self) -> Array:
        """The times at which it bends or steps, each with the moment before."""
        return np.union1d(self.times, np.nextafter(self.times, -np.inf))

    def __repr__(self) -> str:
        return f"Baseline({len(self.times)} times)"


def kept_steps(events: Array, most: int) -> Array:
    if len(events) <= most:
        return np.arange(len(events))
    counts = np.cumsum(events)
    return np.unique(np.searchsorted(counts, np.linspace(0, counts[-1], most)))
