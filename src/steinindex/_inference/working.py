"""The model near its fit, as a linear regression in which any column may stand in for another."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._inference.adjustment import is_separated
from steinindex._inference.sandwich import Units, Whitened, orthonormalising
from steinindex._inference.training import Training
from steinindex._search import constants
from steinindex._search.refinement.task import Task
from steinindex._search.structures.sparse import largest
from steinindex._smooths import Term

POOL = 150  # columns that enter for each reason: their trend, what the fit leaves of it, and likeness to one in use
MOST_POOL_ENTRIES = 2**24
MOST_SEEDS = 40  # columns whose correlates are sought
TERM_STAND_INS = 10  # for each term
MOST_BACKGROUND_ROWS = 3000  # the work is an eigenproblem of this size


@dataclass(frozen=True, eq=False)
class Working:
    """response = values @ effects + background + noise, once the constant and the confounders are projected out.

    A variable is one column in one index, or in the place of one term. The background is a small random effect of
    every column. Rows are rotated so that it is independent between them, with variances in proportion to `spectrum`.
    """

    response: Array
    values: Array  # (rows, variables)
    columns: Array  # of the design, for each variable
    parts: Array  # the index of each, or -1 for a term
    owners: Array  # its input column
    in_use: Array  # whether the model has it on its short list, in that index
    spectrum: Array | None  # None if no background is needed
    n: float  # independent rows, less what was projected out
    n_variables: int  # with those that were left out as hopeless
    rows: "_Rows"

    @classmethod
    def of(cls, training: Training, wanted: Array) -> Self:
        """`wanted` are columns of the design that must be among the variables."""
        task, rows, screen = training.task, training.once(_Rows.of), training.once(_Screen.of)
        design, (n, n_outputs, k) = task.design, rows.whitened.slopes.shape
        pool = np.union1d(screen.pool, wanted[: screen.room])
        z = design.columns(pool)
        blocks = [(rows.whitened.slopes[:, :, a, None] * z[:, None]).reshape(n * n_outputs, -1) for a in range(k)]
        columns, parts = [np.tile(pool, k)], [np.repeat(np.arange(k), len(pool))]
        for own, values in _term_variables(training, screen.correlates):
            blocks.append((rows.whitened.constants @ values).reshape(n * n_outputs, -1))
            columns.append(own)
            parts.append(np.full(len(own), -1))
        table, spectrum = rows.centred(np.hstack([rows.response.reshape(-1, 1), *blocks])), None
        draws = training.units.repeats
        if is_wide(task) and not screen.leaves_noise and n * n_outputs <= MOST_BACKGROUND_ROWS and draws.max() <= 1:
            spectrum, axes = training.once(_background)
            rows, table = replace(rows, axes=axes), axes.T @ table
        count = float(draws @ (design.weights > 0)) * n_outputs - rows.root.shape[1]
        own, numbers = np.concatenate(columns), np.concatenate(parts)
        size = max(task.n_varying * k, len(own))
        in_use = np.zeros(len(own), bool)
        if training.directions.shape[1] == k:
            in_use[: len(pool) * k] = (training.selected[pool] & (training.directions[pool].T != 0)).ravel()
        owners = task.columns.owners[own]
        return cls(table[:, 0], table[:, 1:], own, numbers, owners, in_use, spectrum, count, size, rows)

    def inflation(self, residuals: Array, units: Units) -> float:
        """How much more a typical score varies than it would with equal noise in independent rows."""
        if self.rows.axes is not None and units.groups is None and not np.ptp(self.rows.whitened.constants[:, 0, 0]):
            return 1.0
        some = self.values[:, :: -(-self.values.shape[1] // 50)]
        table = np.column_stack([residuals, some])
        table = (table if self.rows.axes is None else self.rows.axes @ table).reshape(*self.rows.response.shape, -1)
        scores = units.summing @ np.einsum("io,iov->iv", table[:, :, 0], table[:, :, 1:])
        return max(float(np.sum(scores**2) * self.n / (residuals @ residuals * np.sum(some**2) + 1e-300)), 1.0)


@dataclass(frozen=True, eq=False)
class _Rows:
    """The rows of the regression, and what is projected out of them."""

    response: Array  # (n, outputs)
    whitened: Whitened
    nuisance: Array  # the constant and the functions of `adjust_for`, (n, functions)
    root: Array  # turns those, in each output, into an orthonormal basis
    axes: Array | None = None  # of the rotation

    @classmethod
    def of(cls, training: Training) -> Self:
        response, whitened = _linearised(training)
        nuisance, confounders = np.ones((len(response), 1)), training.adjusting_terms
        nuisance = np.hstack([nuisance, confounders.values]) if confounders.pieces else nuisance
        return cls(response, whitened, nuisance, orthonormalising(whitened.flat_information(nuisance)))

    def centred(self, values: Array) -> Array:
        """With the nuisance projected out."""
        functions = values.reshape(*self.response.shape, -1)
        coefficients = self.root @ (self.root.T @ self.whitened.overlaps(self.nuisance, functions))
        return values - self.whitened.functions(self.nuisance, coefficients).reshape(values.shape)


def _linearised(training: Training) -> tuple[Array, Whitened]:
    """A wide shrunk fit or a separated one has learnt its rows by heart, so a straight line stands in for it."""
    task = training.task
    is_overfitted = training.model.structure_ == "dense" and is_wide(task) and training.has_trend
    if not (is_overfitted or is_separated(fit := training.link_fit)):
        whitened = replace(Whitened.of(fit), profile=None)
        return whitened.response(fit), whitened
    responses, weights = task.likelihood.linear_problem()
    roots = np.sqrt(weights / weights.mean() * task.design.weights.mean())
    constants = roots[:, None, None] * np.eye(responses.shape[1])
    responses = roots[:, None] * responses
    return responses, Whitened(responses, constants, constants)


def is_wide(task: Task) -> bool:
    return constants.ROWS_PER_COLUMN * task.n_varying > task.likelihood.n


@dataclass(frozen=True, eq=False)
class _Screen:
    """Which columns are worth examining. One pass."""

    pool: Array
    room: int  # for further ones
    leaves_noise: bool  # whether the fit leaves nothing but that in the other columns
    correlates: dict[int, Array]  # of each term's column

    @classmethod
    def of(cls, training: Training) -> Self:
        task, rows = training.task, training.once(_Rows.of)
        design, k = task.design.unweighted(), rows.whitened.slopes.shape[2]
        selected = training.strongest[training.selected[training.strongest]]
        seeds = selected[:MOST_SEEDS]
        termed = [column for column in training.free_terms if column not in task.columns.levels]
        bases = training.plain_design.columns(np.r_[seeds, task.columns.coefficients_of(termed)].astype(int))
        scores = [
            np.einsum("io,ioa->ia", rows.centred(own), rows.whitened.slopes)
            for own in (rows.response, rows.whitened.residuals)
        ]
        sums, information = design.transpose_dot(
            np.hstack([*scores, task.design.weights[:, None] * bases]), (rows.whitened.slopes**2).sum(axis=1)
        )
        trends, left = ((own**2 / (information + 1e-300)).sum(axis=1) for own in np.hsplit(sums[:, : 2 * k], 2))
        correlations = np.abs(sums[:, 2 * k :]) / task.design.total_weight
        count, dispersion = task.n_varying * k, np.sum(scores[1] ** 2) / (np.sum(rows.whitened.slopes**2) + 1e-300)
        excess = abs(left.sum() / (dispersion + 1e-300) - count)
        is_noise = excess < constants.LEFTOVER_LIMIT * np.sqrt(2 * k * count) + len(selected)
        is_short = len(selected) * task.column_penalty < constants.PARSIMONIOUS * task.likelihood.n_informative
        size = int(np.clip(MOST_POOL_ENTRIES // (4 * rows.whitened.slopes.size), 10, POOL))
        if task.n_varying <= 4 * size:
            pool = np.flatnonzero(design.statistics.varies)
        else:
            reasons = trends, left, correlations.max(axis=1, initial=0.0)
            pool = np.unique(np.concatenate([selected, *(largest(own, size) for own in reasons)]))
        close = (largest(own, TERM_STAND_INS) for own in correlations[:, len(seeds) :].T)
        leaves_noise = bool(is_noise and is_short and training.model.structure_ != "dense")
        return cls(pool, 4 * size, leaves_noise, dict(zip(termed, close, strict=True)))


def _term_variables(training: Training, close: dict[int, Array]) -> list[tuple[Array, Array]]:
    """Each term's columns and values (n, outputs, variables): its own, and those that its correlates would give it."""
    design, columns, found = training.plain_design, training.task.columns, []
    to_outputs = np.linalg.pinv(training.model.link_.units)
    for column, term in training.free_terms.items():
        own = columns.coefficients_of(column)
        numbers = columns.value_of(column, design.raw_columns(own))
        others = np.setdiff1d(close.get(column, own[:0]), own)
        raw = np.where(training.model._reading.are_gaps(raw := design.raw_columns(others), others), np.nan, raw)
        variants = [numbers, *(_matched(term, numbers, other) for other in raw.T)]
        values = np.stack([term.at(one).reshape(len(one), -1) @ to_outputs for one in variants], axis=2)
        found.append((np.r_[own[:1], others], values))
    return found


def _matched(term: Term, numbers: Array, other: Array) -> Array:
    """The numbers, dealt out in the order of another column that goes with them."""
    known = (term.known[0] <= numbers) & (numbers <= term.known[1]) & ~np.isnan(other)
    if not known.any():
        return other
    ranks = stats.rankdata([numbers[known], other[known]], axis=1) - (known.sum() + 1) / 2
    other = other if ranks[0] @ ranks[1] >= 0 else -other
    return np.interp(other, np.sort(other[known]), np.sort(numbers[known]))


def _background(training: Training) -> tuple[Array, Array]:
    """The variances of the background, with a mean of 1, and their axes."""
    design, rows = training.task.design, training.once(_Rows.of)
    n_outputs, slopes = rows.response.shape[1], rows.whitened.slopes.reshape(rows.response.size, -1)
    kernel = np.kron(design.row_kernel(), np.ones((n_outputs, n_outputs))) * (slopes @ slopes.T)
    kept = np.repeat(design.weights > 0, n_outputs)
    gone = np.hstack(
        [rows.whitened.functions(rows.nuisance, rows.root).reshape(len(kept), -1), np.eye(len(kept))[:, ~kept]]
    )
    kernel -= gone @ (gone.T @ kernel)
    kernel -= kernel @ gone @ gone.T
    # What is projected out gets a negative eigenvalue, and is dropped.
    spectrum, axes = np.linalg.eigh(kernel / (kernel.diagonal().mean() + 1e-300) - gone @ gone.T)
    return spectrum[gone.shape[1] :].clip(0), axes[:, gone.shape[1] :]
