"""Best-subset search on a quadratic objective, by the sweep operator."""

import numpy as np

from steinindex._typing import Array


class Sweep:
    """Maximise 2 bᵀθ − θᵀAθ over a changing set of groups. Group j owns the `size` parameters from j · size on."""

    def __init__(self, gram: Array, pull: Array, size: int, active: Array) -> None:
        self.size, self.active = size, active.copy()
        n = len(pull)
        self._floor = 1e-9 * gram.diagonal().reshape(-1, size).max(axis=1) + 1e-300
        self._table = np.zeros((n + 1, n + 1))
        self._table[:n, :n] = gram + np.diag(1e-3 * self._floor.repeat(size))
        self._table[:n, n] = self._table[n, :n] = pull
        self._own = np.arange(n).reshape(-1, size)
        self._pivot(self._own[active].ravel(), 1)

    @property
    def solution(self) -> Array:
        """Of shape (groups, size)."""
        return self._table[:-1, -1].reshape(-1, self.size) * self.active[:, None]

    @property
    def objective(self) -> float:
        return -float(self._table[-1, -1])

    def worth(self) -> Array:
        """For each group, the objective with it less the objective without it."""
        pulls = self._table[:-1, -1]
        if self.size == 1:
            pivots = np.abs(self._table.diagonal()[:-1])
            return np.where(self.active | (pivots > self._floor), pulls**2 / (pivots + 1e-300), 0.0)
        blocks = self._table[self._own[:, :, None], self._own[:, None, :]]
        blocks += np.where(self.active, -1e-300, self._floor)[:, None, None] * np.eye(self.size)
        pulls = pulls.reshape(-1, self.size)
        return np.abs((pulls * np.linalg.solve(blocks, pulls[:, :, None])[:, :, 0]).sum(axis=1))

    def toggle(self, group: int) -> None:
        self._pivot(self._own[group], -1 if self.active[group] else 1)
        self.active[group] ^= True

    def _pivot(self, own: Array, sign: int) -> None:
        table = self._table
        rows = table[own]
        inverse = 1 / rows[:, own] if len(own) == 1 else np.linalg.inv(rows[:, own])
        solved = inverse @ rows
        table -= rows.T @ solved
        table[own], table[:, own] = sign * solved, sign * solved.T
        table[own[:, None], own] = -inverse


def first_largest(values: Array) -> int:
    """Where the maximum stands; rounding error does not decide between repeated columns."""
    top = values.max()
    return int(np.argmax(values >= top - 1e-7 * abs(top)))


def select(sweep: Sweep, price: float, forced: Array, fewest: int, most: int) -> None:
    """Drop groups worth less than `price`, add those worth more, and exchange one for a better, until none is left.

    The number kept stays within `fewest` and `most` where it can, and the `forced` mask is never dropped.
    """
    for _ in range(4 * len(forced) + 4):
        worth, count = sweep.worth(), int(sweep.active.sum())
        kept = np.where(sweep.active & ~forced, worth, np.inf)
        spare = np.where(sweep.active, -1.0, worth)
        weakest, best = int(kept.argmin()), first_largest(spare)
        if kept[weakest] < np.inf and (count > most or (count > fewest and kept[weakest] < price)):
            sweep.toggle(weakest)
        elif spare[best] >= 0 and (count < fewest or (count < most and spare[best] > 1.000001 * price)):
            sweep.toggle(best)
        elif spare[best] <= 0 or not _exchange(sweep, best, forced):
            return


def _exchange(sweep: Sweep, entering: int, forced: Array) -> bool:
    sweep.toggle(entering)
    worth = np.where(sweep.active & ~forced, sweep.worth(), np.inf)
    leaving = int(worth.argmin()) if worth.min() < 0.999 * worth[entering] else entering
    sweep.toggle(leaving)
    return leaving != entering
