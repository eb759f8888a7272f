"""Best-subset search on a quadratic objective, by the sweep operator."""

from dataclasses import dataclass

import numpy as np

from steinindex._common.aliases import Array


class Sweep:
    """Maximise 2 bᵀθ − θᵀAθ over a changing set of active parameters, the others being zero.

    With `signs`, a parameter that has or would get the other sign is worth nothing.
    """

    def __init__(self, gram: Array, pull: Array, active: Array, signs: Array | None = None) -> None:
        self.active, self._signs, n = active.copy(), signs, len(pull)
        self._sizes = np.abs(gram.diagonal()) + 1e-40
        self._floor = 1e-9 * self._sizes
        self._table = table = np.zeros((n + 1, n + 1))
        table[:n, :n] = gram + np.diag(1e-3 * self._floor)
        table[:n, n] = table[n, :n] = pull
        own = np.flatnonzero(active)
        self._pivot(own, np.linalg.inv(table[own[:, None], own]), 1)

    @property
    def solution(self) -> Array:
        return self._table[:-1, -1] * self.active

    @property
    def objective(self) -> float:
        return -float(self._table[-1, -1])

    def worth(self) -> Array:
        """For each parameter, the objective with it less the objective without it."""
        pivots = self._table.diagonal()[:-1]
        irreplaceable = self.active | (pivots > self._floor)
        if self._signs is not None:
            irreplaceable &= self._signs * self._table[:-1, -1] > 0
        return irreplaceable * self._table[:-1, -1] ** 2 / (np.abs(pivots) + 1e-100)

    def toggle(self, which: int) -> None:
        # Exact arithmetic would keep the pivot within these bounds; with collinear parameters rounding may not.
        pivot, sign = self._table[which, which], -1 if self.active[which] else 1
        pivot = min(pivot, -1 / self._sizes[which]) if sign < 0 else max(pivot, 1e-3 * self._floor[which])
        self._pivot(np.array([which]), np.array([[1 / pivot]]), sign)
        self.active[which] ^= True

    def _pivot(self, own: Array, inverse: Array, sign: int) -> None:
        table = self._table
        rows = table[own]
        solved = inverse @ rows
        table -= rows.T @ solved
        table[own], table[:, own] = sign * solved, sign * solved.T
        table[own[:, None], own] = -inverse


@dataclass(frozen=True, eq=False)
class SubsetPenalty:
    """Each parameter belongs to a column, and the first in a column has a larger penalty than further ones."""

    columns: Array  # for each parameter, numbered from 0
    first_penalty: float
    further_penalty: float
    kept: Array  # mask of the parameters that may not be dropped
    fewest: int  # columns in use
    most: int

    def penalties(self, active: Array) -> tuple[Array, Array, int]:
        """Each parameter's penalty, whether it is or would be alone in its column, and the number of columns in use."""
        counts = np.bincount(self.columns, active)
        alone = counts[self.columns] == active
        return np.where(alone, self.first_penalty, self.further_penalty), alone, int(np.count_nonzero(counts))


def select(sweep: Sweep, subset: SubsetPenalty) -> None:
    """Drop parameters worth less than their penalty, add those worth more, and exchange a column for a better one."""
    for which in np.flatnonzero(subset.kept & ~sweep.active).tolist():
        sweep.toggle(which)
    for _ in range(4 * len(subset.columns) + 4):
        worth, (penalties, alone, count) = sweep.worth(), subset.penalties(sweep.active)
        active, unused = sweep.active, alone & ~sweep.active
        if count > subset.most:
            totals = np.bincount(subset.columns, np.where(subset.kept, np.inf, worth * active))
            weakest = np.where(np.bincount(subset.columns, active) > 0, totals, np.inf).argmin()
            if np.isinf(totals[weakest]):
                return
            moves = np.flatnonzero(active & (subset.columns == weakest)).tolist()
        elif count < subset.fewest:
            moves = _best(worth, unused, -1.0)
        else:
            droppable = active & ~subset.kept & (~alone | (count > subset.fewest))
            addable = ~active & (~alone | (count < subset.most))
            moves = _best(penalties - worth, droppable, 0.0) or _best(worth - 1.000001 * penalties, addable, 0.0)
        for which in moves:
            sweep.toggle(which)
        if not moves and not _exchange(sweep, subset, _best(worth, unused, 0.0)):
            return


def _best(values: Array, allowed: Array, above: float) -> list[int]:
    """Where the largest allowed value stands, if it is large enough. Rounding does not decide between equal ones."""
    values = np.where(allowed, values, -np.inf)
    top = values.max()
    return [int(np.argmax(values >= top - 1e-7 * abs(top)))] if top > above else []


def _exchange(sweep: Sweep, subset: SubsetPenalty, entering: list[int]) -> bool:
    if not entering:
        return False
    sweep.toggle(entering[0])
    worth, (_, alone, _) = sweep.worth(), subset.penalties(sweep.active)
    leaving = _best(0.999 * worth[entering[0]] - worth, sweep.active & alone & ~subset.kept, 0.0) or entering
    sweep.toggle(leaving[0])
    return leaving != entering
