"""From cumulative hazards to the chance of an event by some time, and back."""

from collections.abc import Iterator, Sequence

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design.storage import spans
from steinindex._predictor.baseline import Baseline

ENTRIES_AT_ONCE = 2**20

# Each row's hazard ratio and the baseline, first for the cause of interest and then for any that compete with it.
Causes = Sequence[tuple[Array, Baseline]]


def incidence(causes: Causes, times: Array) -> Array:
    """∫ S(t−) dΛ₁(t) up to each time: (n, times)."""
    grid = _grid(causes, times)
    return np.vstack([block[:, np.searchsorted(grid, times)] for block in _on_grid(causes, grid)])


def time_of_incidence(causes: Causes, share: float) -> Array:
    """When the incidence first reaches this share, or infinity."""
    grid, found = _grid(causes, np.zeros(1)), []
    for block in _on_grid(causes, grid):
        rows, after = np.arange(len(block)), (block >= share).argmax(axis=1)
        before = (after - 1).clip(0)
        low, high = block[rows, before], block[rows, after]
        times = grid[before] + (grid[after] - grid[before]) * (share - low) / np.where(high > low, high - low, np.inf)
        is_step = grid[before] == np.nextafter(grid[after], -np.inf)
        found.append(np.where(block[:, -1] < share, np.inf, np.where(is_step, grid[after], times)))
    return np.concatenate(found)


def _grid(causes: Causes, times: Array) -> Array:
    return np.unique(np.concatenate([times, *(baseline.grid for _, baseline in causes)]))


def _on_grid(causes: Causes, grid: Array) -> Iterator[Array]:
    """In blocks of rows. Within a step of the grid the hazards keep their proportion, so the sum is exact."""
    increments = [np.diff(baseline(grid), prepend=0) for _, baseline in causes]
    for rows in spans(len(causes[0][0]), ENTRIES_AT_ONCE // len(grid)):
        steps = [np.outer(ratios[rows], each) for (ratios, _), each in zip(causes, increments, strict=True)]
        total = np.sum(steps, axis=0)
        lost = -np.diff(np.exp(-total.cumsum(axis=1)), axis=1, prepend=1)
        yield np.cumsum(lost * steps[0] / (total + 1e-300), axis=1)
