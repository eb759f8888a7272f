"""Finish on all the rows what was fitted to a sample of them, by Gauss–Newton steps that read X a block at a time.

From m rows the error is of order m^(-1/2), and one step squares it, so one or two are usually enough.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import kronecker_gram
from steinindex._design import Design
from steinindex._design.columns import Columns
from steinindex._search import constants
from steinindex._search.refinement.refine import Derivatives, derivatives_of, profiled
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.structures.sparse import Sparse, as_sparse, best_entries
from steinindex._smooths import Basis, Penalised, Quadratic, TermBasis, penalised_fit
from steinindex._solvers.vectors import largest

BLOCK_ROWS = 4096


class Values(NamedTuple):
    """A fit at some rows."""

    eta: Array
    link: Array  # η without the terms
    indices: Array
    slopes: Array  # of the link, (n, outputs, indices)


@dataclass(frozen=True, eq=False)
class Function:
    """η from blocks of X. It holds no rows, and so can travel to where X is."""

    design: Design
    columns: Columns
    pool: Array  # the columns of Z that it reads
    directions: Array  # (pool, inputs)
    basis: Basis
    terms: TermBasis
    coefficients: Array
    warp: Callable[[Array], Array] | None = None  # between the inputs and the basis; the directions are then fixed

    @classmethod
    def of(cls, fit: Fit, design: Design) -> Self:
        structure, smooth = as_sparse(fit), fit.smooth
        parts = structure.columns, structure.coefficients, smooth.basis, smooth.terms.on_rows(np.zeros(0, int))
        return cls(design, fit.task.columns, *parts, smooth.coefficients)

    def at_all_rows(self) -> Values:
        blocks = self.design.map_rows(self._at, self._filled_in, columns=self._positions, entries=self._entries)
        return Values(*map(np.concatenate, zip(*blocks, strict=True)))

    def sums(self, free: Array, residuals: Array, curvature: Array, slopes: Array) -> list[Array]:
        """The Gram matrix and the pull of the link and the terms, and the `Derivatives` of the `free` entries."""

        def in_block(block: Array, filled_in: Array, residuals: Array, curvature: Array, slopes: Array) -> list[Array]:
            z, inputs, numbers = self._read(block, filled_in)
            values = self.terms.at(numbers).beside(self.basis.values(inputs))
            own = [kronecker_gram(values, curvature), (residuals.T @ values).ravel()]
            features = [z[:, mask] for mask in free.T]
            return own + list(derivatives_of(values, features, residuals, curvature, slopes) if features else ())

        return self.design.sum_rows(
            in_block, self._filled_in, residuals, curvature, slopes, columns=self._positions, entries=self._entries
        )

    def _at(self, block: Array, filled_in: Array) -> Values:
        (_, inputs, numbers), (own, others) = (
            self._read(block, filled_in),
            np.vsplit(self.coefficients, [self.basis.size]),
        )
        link, slopes = self.basis.evaluated(inputs, own)
        return Values(link + self.terms.eta_at(numbers, others), link, inputs[:, : self.basis.n_indices], slopes)

    def _read(self, block: Array, filled_in: Array) -> tuple[Array, Array, dict[int, Array]]:
        z = self.design.standardise(block[:, np.searchsorted(self._positions, self.pool)], self.pool)
        owners, inputs = self.columns.owners[self._positions], z @ self.directions
        block = np.where(filled_in, np.nan, block) if filled_in.size else block
        numbers = {own: self.columns.value_of(own, block[:, owners == own]) for own in self.terms.columns}
        return z, self.warp(inputs) if self.warp else inputs, numbers

    @property
    def _filled_in(self) -> Array:
        """Mask of the gaps that blocks show as filled, if there are terms, which give gaps a level of their own."""
        design = self.design
        if design.imputation is None or design.reading is None or not self.terms.pieces:
            return np.zeros((design.n_rows, 0), bool)
        return design.reading.are_gaps(design.raw_columns(self._positions), self._positions)

    @cached_property
    def _positions(self) -> Array:
        return np.union1d(self.pool, self.columns.coefficients_of(self.terms.columns)).astype(int)

    @property
    def _entries(self) -> int:
        return BLOCK_ROWS * max(len(self._positions), 1)


def finished(fit: Fit, function: Function, whole: Task, may_select: bool, steps: int) -> tuple[Fit, Values]:
    """The fit with the parameters that all the rows of `whole` give, in up to so many steps. It holds only the sample.

    With `may_select`, columns come and go by their evidence in all the rows.
    """
    likelihood, at = whole.likelihood, function.at_all_rows()
    examined, remaining = np.zeros((whole.design.n_columns, fit.k), bool), np.inf
    for _ in range(steps):
        residuals, curvature = likelihood.weighted_derivatives(at.eta)
        offer = as_sparse(fit).over(np.arange(len(examined)))[1]
        is_settled = remaining < constants.FINISHED * fit.df * fit.dispersion
        if may_select:
            worths = _worths(fit, whole, residuals, curvature, at.slopes) * ~offer
            is_settled &= not (worths * ~examined > 1).any()
            for own, taken in zip(worths.T, offer.T, strict=True):
                taken[largest(own * (own > constants.START_LENIENCY), constants.CANDIDATES + int(taken.sum()))] = True
        if is_settled:
            break
        examined |= offer
        deviance, pool = likelihood.deviance(at.eta), np.flatnonzero(offer.any(axis=1))
        reading = replace(function, pool=pool, directions=as_sparse(fit).over(pool)[0]) if fit.k else function
        sums = reading.sums(offer[pool], residuals, curvature, at.slopes)
        moved, promised = _stepped(fit, whole, deviance, sums, pool, offer[pool], may_select)
        for length in constants.STEP_LENGTHS:
            trial = _between(fit, moved, length)
            following = (
                Function.of(trial, whole.design) if fit.k else replace(function, coefficients=trial.smooth.coefficients)
            )
            gain = deviance - likelihood.deviance((values := following.at_all_rows()).eta)
            # Dropping a column, or smoothing more, may rightly raise the deviance.
            if gain > min(2 * promised, 0) - fit.dispersion:
                break
        else:
            break
        fit, function, at = trial, following, values
        remaining = (promised - gain) ** 2 / (abs(promised) + fit.dispersion)
    # Predictions are moderated by the information in all the rows.
    curvature = fit.smooth.curvature * (likelihood.n / fit.task.likelihood.n)
    return replace(fit, smooth=replace(fit.smooth, curvature=curvature)), at


def _worths(fit: Fit, whole: Task, residuals: Array, curvature: Array, slopes: Array) -> Array:
    """What each entry would save on its own, as a multiple of a column's penalty: (d, k)."""
    scores, variances = whole.design.unweighted().transpose_dot(
        np.einsum("ia,iak->ik", residuals, slopes), np.einsum("iak,iab,ibk->ik", slopes, curvature, slopes)
    )
    return scores**2 / (variances + 1e-300) / (whole.first_penalty(fit.k) * fit.dispersion * fit.unevenness)


def _stepped(
    fit: Fit, whole: Task, deviance: float, sums: list[Array], pool: Array, offered: Array, may_select: bool
) -> tuple[Fit, float]:
    """After one step of all its parameters, and the fall in deviance that the quadratic model promises."""
    (gram, pull, *rest), smooth, structure = sums, fit.smooth, as_sparse(fit)
    before, is_monotone = smooth.coefficients.T.ravel(), fit.task.link == "monotone" and fit.k == 1
    model = Quadratic(gram, pull + gram @ before, deviance + float(before @ (2 * pull + gram @ before)))

    def link_for(model: Quadratic) -> Penalised:
        return penalised_fit(
            smooth.basis, smooth.terms, model, whole.likelihood, smooth.penalties, structure.df, is_monotone, True
        )

    link = link_for(model)
    if fit.k:
        own, values = Derivatives(*rest), fit.task.design.columns(pool)
        refitted = replace(fit, smooth=replace(smooth, root=link.root))
        following = own._replace(gradient=own.gradient - (link.flat - before) @ own.coupling)
        linear = profiled(refitted, [values[:, mask] for mask in offered.T], following, 1.0)
        if may_select:
            structure = best_entries(fit, whole, linear, pool, values, offered)
        else:
            structure = structure.moved(
                linear.signed_step(*structure.with_signs()) if whole.positive else linear.step()
            )
        step = (structure.over(pool)[0] - as_sparse(fit).over(pool)[0]).T[offered.T]
        level = model.at_zero + float(step @ (own.information @ step - 2 * own.gradient - 2 * before @ own.coupling))
        model = Quadratic(gram, model.pull - own.coupling @ step, level)
        link = link_for(model)
    coefficients = link.flat.reshape(smooth.eta.shape[1], -1).T
    moved = replace(smooth, coefficients=coefficients, penalties=link.penalties, root=link.root, df=link.df)
    return Fit(fit.task, structure, moved), deviance - model.at(link.flat)


def _between(fit: Fit, moved: Fit, length: float) -> Fit:
    """A share of the way from one fit's parameters to another's, with the values at the sample's rows."""
    structure, smooth, values = as_sparse(moved), moved.smooth, fit.smooth.values
    if fit.k:
        if length < 1:
            pool = np.union1d(structure.columns, as_sparse(fit).columns)
            (start, was_free), (end, free) = as_sparse(fit).over(pool), structure.over(pool)
            parts = {"coefficients": start + length * (end - start), "free": was_free | free}
            structure = replace(structure, columns=pool, values=fit.task.design.columns(pool), **parts)
        values = smooth.terms.beside(smooth.basis.values(structure.indices))
    coefficients = fit.smooth.coefficients + length * (smooth.coefficients - fit.smooth.coefficients)
    return Fit(
        fit.task, structure, replace(smooth, values=values, coefficients=coefficients, eta=values @ coefficients)
    )


def is_short_list(fit: Fit) -> bool:
    """Whether the fit's columns were chosen one by one, and so may be chosen again."""
    return type(fit.structure) is Sparse and fit.k > 0
