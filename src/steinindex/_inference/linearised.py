"""The model near its fit, as a linear regression in which any column may stand in for another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._estimators.training import Training
from steinindex._inference.controls import Controls
from steinindex._inference.predictor import ROWS_PER_LINE, Predictor
from steinindex._inference.regression import Regression
from steinindex._inference.tangent import Tangent
from steinindex._smooths import Term
from steinindex._solvers.vectors import chance_gain, largest

POOL = 150  # columns that enter for each reason: their trend, what the fit leaves of it, and likeness to one in use
MOST_POOL_ENTRIES = 2**24
MOST_SEEDS = 40  # columns whose correlates are sought
TERM_STAND_INS = 10  # for each term
MOST_BACKGROUND_ROWS = 3000  # the work is an eigenproblem of this size
LEFTOVER_LIMIT = 4.0  # standard deviations of the other columns' summed score statistics


@dataclass(frozen=True, eq=False)
class Variables:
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
    count: int  # of the variables, with those that were left out as hopeless
    log_priors: Array  # of each, over that of an average column


@dataclass(frozen=True, eq=False)
class Screen:
    """Which columns are worth examining."""

    pool: Array
    room: int  # for further ones
    leaves_noise: bool  # whether the fit leaves nothing but that in the other columns
    correlates: dict[int, Array]  # of each term's column


@dataclass(frozen=True, eq=False)
class Linearisation:
    predictors: list[Predictor]  # of the responses that share the indices

    @property
    def training(self) -> Training:
        return self.predictors[0].training

    @cached_property
    def tangent(self) -> Tangent:
        """A fit that separates the classes has no curvature left, so a straight line stands in for it."""
        if any(map(_is_separated, self.predictors)):
            return Tangent.pooled([Tangent.straight(predictor) for predictor in self.predictors])
        return Tangent.pooled([Tangent.of(predictor, with_profile=False) for predictor in self.predictors])

    @cached_property
    def kernel(self) -> Array:
        return self.training.design.row_kernel()

    def variables(self, wanted: Array, prior: Array | None = None) -> Variables:
        """`wanted` are input columns that should be among them, the most pressing first. `prior` has a mean of 1."""
        training, working, slopes = self.training, self.tangent.working, self.tangent.slopes
        owners, k = training.columns.owners, slopes.shape[2]
        wanted = wanted[~np.isin(wanted, list(self._chosen_terms))][: self._screen.room]
        pool = np.union1d(self._screen.pool, np.flatnonzero(np.isin(owners, wanted) & self._is_open))
        blocks = [self._response, working.embed_each(training.design.columns(pool), slopes)]
        columns, parts = [pool.repeat(k)], [np.tile(np.arange(k), len(pool))]
        for column, term in self._chosen_terms.items():
            variants, values = self._term_variables(column, term)
            blocks.append(working.embed(values))
            columns.append(variants)
            parts.append(np.full(len(variants), -1))
        table, spectrum = self._centred(np.hstack(blocks)), None
        if self._background is not None:
            spectrum, table = self._background[0], self._background[1].T @ table
        positions = np.concatenate(columns)
        in_use = np.zeros(len(positions), bool)
        if training.directions.shape[1] == k:
            in_use[: len(pool) * k] = (training.selected[pool, None] & (training.directions[pool] != 0)).ravel()
        n = working.units.repeats.sum() * working.n_outputs - self._nuisance.root.shape[1]
        count = max(int(self._is_open.sum()) * k, len(positions))
        described = positions, np.concatenate(parts), owners[positions], in_use
        log_priors = np.zeros(len(positions)) if prior is None else np.log(prior[owners[positions]] + 1e-300)
        return Variables(table[:, 0], table[:, 1:], *described, spectrum, n, count, log_priors)

    def inflation(self, variables: Variables, residuals: Array) -> float:
        """How much more a typical score varies than it would with equal noise in independent rows."""
        working = self.tangent.working
        if self._background is not None and working.units.groups is None and not np.ptp(working.roots[:, 0, 0]):
            return 1.0
        some = variables.values[:, :: -(-variables.values.shape[1] // 50)]
        table = np.column_stack([residuals, some])
        table = table if self._background is None else self._background[1] @ table
        scores = working.units.totals(working.by_row(table[:, :1] * table[:, 1:]))
        return max(float(np.sum(scores**2) * variables.n / (residuals @ residuals * np.sum(some**2) + 1e-300)), 1.0)

    @cached_property
    def _chosen_terms(self) -> dict[int, Term]:
        """Those that the fit chose, and the user did not."""
        training = self.training
        if len(self.predictors) > 1 or training.link.kernel is not None:
            return {}
        return {column: term for column, term in training.terms.items() if column not in training.adjusted_for}

    @cached_property
    def _is_open(self) -> Array:
        """Mask of the design's columns that could enter an index."""
        training, owners = self.training, self.training.columns.owners
        has_only_a_term = np.setdiff1d(list(self._chosen_terms), training.indexed)
        return training.design.statistics.varies & ~np.isin(owners, np.r_[training.adjusted_for, has_only_a_term])

    @cached_property
    def _response(self) -> Array:
        """What least squares on the variables would explain."""
        training, tangent = self.training, self.tangent
        if not tangent.is_at_fit:
            return tangent.working.residuals
        fitted = np.zeros(tangent.slopes.shape[:2])
        if training.directions.size:
            fitted += np.einsum("ioa,ia->io", tangent.slopes, training.indices - training.origin)
        for column in self._chosen_terms:
            fitted += training.term_at(column, training.numbers[column])
        return tangent.working.residuals + tangent.working.embed(fitted[:, :, None])

    @cached_property
    def _nuisance(self) -> Regression:
        training, working = self.training, self.tangent.working
        confounders = np.flatnonzero(np.isin(training.columns.owners, training.adjusted_for))
        return Regression(working, working.embed_each(Controls.of(training, confounders).values))

    def _centred(self, table: Array) -> Array:
        functions = self._nuisance.functions
        return table - functions @ (self._nuisance.inverse @ (functions.T @ table))

    @cached_property
    def _slopes(self) -> Array:
        """Embedded."""
        return self.tangent.working.embed(self.tangent.slopes)

    @cached_property
    def _screen(self) -> Screen:
        """One pass."""
        training, working, k = self.training, self.tangent.working, self._slopes.shape[1]
        design, columns, is_open = training.design, training.columns, self._is_open
        selected = training.strongest[(training.selected & is_open)[training.strongest]]
        seeds, termed = selected[:MOST_SEEDS], [column for column in self._chosen_terms if column not in columns.levels]
        bases = design.columns(np.r_[seeds, columns.coefficients_of(termed)].astype(int))
        scores = [working.by_row(self._centred(each) * self._slopes) for each in (self._response, working.residuals)]
        factors = np.hstack([*scores, design.weights[:, None] * bases]), working.by_row(self._slopes**2)
        sums, information = design.unweighted().transpose_dot(*factors)
        trends, left = (is_open * (each**2 / (information + 1e-300)).sum(1) for each in np.hsplit(sums[:, : 2 * k], 2))
        correlations = np.abs(sums[:, 2 * k :]) / design.total_weight
        count, dispersion = is_open.sum() * k, np.sum(scores[1] ** 2) / (np.sum(self._slopes**2) + 1e-300)
        excess = abs(left.sum() / (dispersion + 1e-300) - count)
        is_noise = excess < LEFTOVER_LIMIT * np.sqrt(2 * k * count) + len(selected)
        # A search that cost much may have explained some of the noise too.
        is_short = 3 * len(selected) * chance_gain(count) < training.n_informative
        size = int(np.clip(MOST_POOL_ENTRIES // (4 * self._slopes.size), 10, POOL))
        pool = np.flatnonzero(is_open)
        if len(pool) > 4 * size:
            reasons = trends, left, is_open * correlations.max(axis=1, initial=0.0)
            pool = np.unique(np.concatenate([selected, *(largest(reason, size) for reason in reasons)]))
        close = (largest(each, TERM_STAND_INS) for each in correlations[:, len(seeds) :].T)
        leaves_noise = bool(is_noise and is_short and self.tangent.is_at_fit)
        return Screen(pool, 4 * size, leaves_noise, dict(zip(termed, close, strict=True)))

    def _term_variables(self, column: int, term: Term) -> tuple[Array, Array]:
        """Its columns and values (n, outputs, variables): the term's, and those that its correlates would give it."""
        training = self.training
        own, numbers = training.columns.coefficients_of(column), training.numbers[column]
        others = np.setdiff1d(self._screen.correlates.get(column, own[:0]), own)
        raw = np.where(training.gaps(others), np.nan, training.design.raw_columns(others))
        variants = [numbers, *(_matched(term, numbers, other) for other in raw.T)]
        return np.r_[own[:1], others], np.stack([training.term_at(column, each) for each in variants], axis=2)

    @cached_property
    def _background(self) -> tuple[Array, Array] | None:
        """The variances of the background, with a mean of 1, and their axes. None if it is not needed, or too large."""
        working = self.tangent.working
        repeats, n_outputs = working.units.repeats, working.n_outputs
        is_wide = ROWS_PER_LINE * self._is_open.sum() > repeats.sum()
        if not is_wide or self._screen.leaves_noise or len(self._slopes) > MOST_BACKGROUND_ROWS or repeats.max() > 1:
            return None
        kernel = np.kron(self.kernel, np.ones((n_outputs, n_outputs))) * (self._slopes @ self._slopes.T)
        unused = np.eye(len(kernel))[:, np.repeat(repeats == 0, n_outputs)]
        gone = np.hstack([self._nuisance.functions @ self._nuisance.root, unused])
        kernel -= gone @ (gone.T @ kernel)
        kernel -= kernel @ gone @ gone.T
        # What is projected out gets a negative eigenvalue, and is dropped.
        spectrum, axes = np.linalg.eigh(kernel / (kernel.diagonal().mean() + 1e-300) - gone @ gone.T)
        return spectrum[gone.shape[1] :].clip(0), axes[:, gone.shape[1] :]


def _is_separated(predictor: Predictor) -> bool:
    """Whether so few rows are left in doubt that the likelihood is far from quadratic."""
    training, likelihood = predictor.training, predictor.training.likelihood
    n_parameters = int(np.count_nonzero(predictor.directions)) + len(training.terms) + 2
    in_doubt = 2 * likelihood.deviance(predictor.eta)
    return likelihood.is_of_classes and in_doubt < min(ROWS_PER_LINE * n_parameters + 20, likelihood.n / 2)


def _matched(term: Term, numbers: Array, other: Array) -> Array:
    """The numbers, dealt out in the order of another column that goes with them."""
    known = (term.known[0] <= numbers) & (numbers <= term.known[1]) & ~np.isnan(other)
    if not known.any():
        return other
    ranks = stats.rankdata([numbers[known], other[known]], axis=1) - (known.sum() + 1) / 2
    other = other if ranks[0] @ ranks[1] >= 0 else -other
    return np.interp(other, np.sort(other[known]), np.sort(numbers[known]))
