"""Directions on a short list of columns, and the local search for that list."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from steinindex._design import Design
from steinindex._search import constants
from steinindex._search.refine import Sensitivity, linearise, refine
from steinindex._search.task import Fit, Structure, Task
from steinindex._solvers.stepwise import Sweep, select
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class Sparse(Structure):
    columns: Array  # increasing
    values: Array  # those columns of Z
    coefficients: Array  # (columns, k)
    free: Array | None = None  # mask of the coefficients that may be nonzero; all of them if None

    name = "sparse"

    @classmethod
    def empty(cls, n_rows: int) -> Self:
        return cls(np.zeros(0, int), np.zeros((n_rows, 0)), np.zeros((0, 0)))

    @cached_property
    def indices(self) -> Array:
        return self.values @ self.coefficients

    @property
    def features(self) -> list[Array]:
        if self.free is None:
            return [self.values] * self.coefficients.shape[1]
        return [self.values[:, own] for own in self.free.T]

    @property
    def df(self) -> float:
        return float(self._free.sum() - self.coefficients.shape[1])

    def moved(self, step: Array) -> Self:
        coefficients = self.coefficients.copy()
        coefficients.T[self._free.T] += step
        return replace(self, coefficients=coefficients)

    def scaled(self, factors: Array) -> Self:
        return replace(self, coefficients=self.coefficients * factors)

    def price(self, task: Task) -> float:
        k = self.coefficients.shape[1]
        return max(len(self.columns) - len(task.forced), 0) * task.column_price(k) + k * constants.INDEX_PRICE

    def directions(self, n_columns: int) -> Array:
        directions = np.zeros((n_columns, self.coefficients.shape[1]))
        directions[self.columns] = self.coefficients
        return directions

    def support(self, n_columns: int) -> Array:
        return np.isin(np.arange(n_columns), self.columns)

    def spread_over(self, columns: Array) -> Array:
        """The coefficients, with a row for each of these increasing columns, which include the present ones."""
        coefficients = np.zeros((len(columns), self.coefficients.shape[1]))
        coefficients[np.searchsorted(columns, self.columns)] = self.coefficients
        return coefficients

    @property
    def _free(self) -> Array:
        return np.ones(self.coefficients.shape, bool) if self.free is None else self.free


def as_sparse(fit: Fit) -> Sparse:
    assert isinstance(fit.structure, Sparse)
    return fit.structure


def largest(values: Array, count: int) -> Array:
    """Positions of the `count` largest positive values, and of any that tie with the last."""
    cut = np.partition(values, -count)[-count] * (1 - 1e-9) if count < len(values) else 0.0
    return np.flatnonzero((values >= cut) & (values > 0))[: 4 * count]


def gather(design: Design, groups: list[Array]) -> list[Array]:
    """Several sets of columns of Z, from one read."""
    union = np.unique(np.concatenate(groups))
    values = design.columns(union)
    return [values if len(own) == len(union) else values[:, np.searchsorted(union, own)] for own in groups]


def score_statistics(design: Design, sensitivities: list[Sensitivity]) -> list[Array]:
    """For each fit, the deviance that each column would save on its own, summed over the indices. One pass."""
    scores, variances = design.unweighted().transpose_dot(
        np.hstack([own.scores for own in sensitivities]),
        np.hstack([own.curvature.diagonal(axis1=1, axis2=2) for own in sensitivities]),
    )
    statistics = scores**2 / (variances + 1e-12 * variances.max(axis=0) + 1e-300)
    return [own.sum(axis=1) for own in np.hsplit(statistics, len(sensitivities))]


def develop(
    task: Task,
    starts: list[Sparse],
    discounts: tuple[float, ...] = (),
    eta: Array | None = None,
    size: int | None = None,
) -> Fit:
    """Refine all starts side by side while columns come and go, and return the best fit, converged.

    The first rounds sell columns at `discounts`. `size` fixes their number.
    """
    fits = [refine(task, start, constants.ROUGH_STEPS, eta) for start in starts]
    settled: list[Fit] = []
    seen: set[bytes] = set()
    for discount in (*discounts, *[1.0] * constants.MOST_ROUNDS):
        proposals, advancing = _reselected(task, fits, discount, size), {}
        for fit, proposal in zip(fits, proposals, strict=True):
            key, unchanged = proposal.columns.tobytes(), np.array_equal(proposal.columns, as_sparse(fit).columns)
            if discount == 1 and (unchanged or key in seen):
                settled += [fit] if unchanged or size is None else []
            elif key not in advancing:
                advancing[key] = refine(
                    task, fit.structure if unchanged else proposal, constants.ROUGH_STEPS, fit.smooth.eta
                )
        seen.update(advancing if discount == 1 else ())
        if not advancing:
            break
        # The worse half drops out each round, so that many starts cost little more than twice the first round.
        fits = sorted(advancing.values(), key=lambda fit: fit.criterion)[: max(2, (len(fits) + 1) // 2)]
    best = min(settled + (fits if advancing or not settled else []), key=lambda fit: fit.criterion)
    return refine(task, best.structure, constants.FINAL_STEPS, best.smooth.eta)


def column_worths(fit: Fit) -> Array:
    """What dropping each column in use would cost, as a multiple of its price."""
    structure, sensitivity = as_sparse(fit), Sensitivity.of(fit)
    return _sweep(fit, sensitivity, structure.columns, structure.values).worth() / _price(fit, sensitivity)


def most_columns(task: Task, k: int) -> int:
    return max(min(task.loss.n_distinct // 3, constants.MOST_PARAMETERS) // k, k, len(task.forced))


def _reselected(task: Task, fits: list[Fit], discount: float, size: int | None) -> list[Sparse]:
    """For each fit, the best support among its columns and the most promising others, by its quadratic model."""
    sensitivities = [Sensitivity.of(fit) for fit in fits]
    pools = []
    for fit, statistics in zip(fits, score_statistics(task.design, sensitivities), strict=True):
        active = as_sparse(fit).columns
        statistics[active] = 0
        promising = largest(
            statistics + 1e-200 * task.design.statistics.varies, constants.CANDIDATES + (size or len(active))
        )
        pools.append(np.unique(np.concatenate([active, promising, task.forced])))
    proposals = []
    for fit, sensitivity, pool, values in zip(fits, sensitivities, pools, gather(task.design, pools), strict=True):
        sweep, forced = _sweep(fit, sensitivity, pool, values), np.isin(pool, task.forced)
        for missing in np.flatnonzero(forced & ~sweep.active):
            sweep.toggle(missing)
        most = min(2 * int(sweep.active.sum()) + 4, most_columns(task, fit.k))
        select(sweep, discount * _price(fit, sensitivity), forced, size or fit.k, size or most)
        coefficients, kept = sweep.solution, sweep.active
        coefficients[kept] += 1e-9 * np.eye(int(kept.sum()), fit.k)  # no index may vanish altogether
        proposals.append(Sparse(pool[kept], values[:, kept], coefficients[kept]))
    return proposals


def _sweep(fit: Fit, sensitivity: Sensitivity, pool: Array, values: Array) -> Sweep:
    structure = as_sparse(fit)
    information, gradient = linearise(fit, sensitivity, [values] * fit.k, mixing=1.0)
    by_column = np.arange(len(gradient)).reshape(fit.k, -1).T.ravel()
    information = information[by_column[:, None], by_column]
    pull = gradient[by_column] + information @ structure.spread_over(pool).ravel()
    return Sweep(information, pull, fit.k, np.isin(pool, structure.columns))


def _price(fit: Fit, sensitivity: Sensitivity) -> float:
    """A column's price in deviance. It rises if the noise is largest where the link is steepest."""
    loss = fit.task.loss
    observed = (sensitivity.scores**2).sum(axis=1) @ (1 / np.where(loss.weights > 0, loss.weights, np.inf))
    expected = loss.dispersion(fit.smooth.deviance) * np.einsum("iaa->", sensitivity.curvature)
    return float(fit.task.column_price(fit.k) * fit.dispersion * max(observed / (expected + 1e-300), 1.0))
