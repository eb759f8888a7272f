"""Terms beside a fit's indices, or in place of them. The evidence sets their variances, and drops the needless ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import blas

from steinindex._common.aliases import Array
from steinindex._common.linalg import quadratic_sum
from steinindex._design.reading import Reading
from steinindex._search import constants
from steinindex._search.refinement.refine import coarse_error, left_out, refine
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.structures.sparse import Sparse
from steinindex._smooths import Piece, TermBasis, pieces_of
from steinindex._solvers.vectors import largest

PRIOR_RATIOS = np.geomspace(1, 1e4, 5)[:, None, None]  # of a piece's prior variance to that of its estimate


def knots_for(task: Task) -> int:
    return int(np.clip(constants.KNOTS_PER_ROOT * task.likelihood.n ** (1 / 3), 4, constants.MOST_KNOTS))


def adjusting_terms(task: Task, reading: Reading, columns: Array) -> TermBasis:
    """Lines and levels are not shrunk, since what is left of a confounder would bias the indices."""
    found = pieces_of(task.design, task.columns, reading, columns, knots_for(task)) if len(columns) else []
    pieces = (piece for own in found for piece in own if piece.kind != "levels")
    return TermBasis.of([replace(piece, is_free=piece.kind in ("line", "gap")) for piece in pieces])


@dataclass(frozen=True, eq=False)
class TermPool:
    """The pieces that a task's columns can have. Each is built once, and serves every fold."""

    task: Task
    reading: Reading
    built: dict[int, list[Piece]]

    @cached_property
    def _available(self) -> Array:
        """Mask of the input columns."""
        task, columns = self.task, self.task.columns
        widths = np.bincount(columns.owners, minlength=columns.count)
        available = (columns.summed(task.design.statistics.varies | self._is_irregular) > 0) & (widths < self._budget)
        available[task.terms.owners] = False
        return available

    @cached_property
    def _is_irregular(self) -> Array:
        reading = self.task.design.reading
        return np.zeros(self.task.design.n_columns, bool) if reading is None else reading.applies

    @cached_property
    def _budget(self) -> int:
        """Of functions."""
        by_rows = max(int(constants.FUNCTIONS_PER_ROW * self.task.likelihood.n), constants.FEWEST_FUNCTIONS)
        most = min(constants.MOST_DENSE_PARAMETERS, by_rows, constants.MOST_ENTRIES // self.task.design.n_rows)
        return max(most // len(self.task.likelihood.constant()), 2 * constants.MOST_KNOTS)

    @property
    def is_whole(self) -> bool:
        """Whether every column is offered a line, so that none is there for having looked good."""
        return bool(self._available.sum() <= min(self._budget, self.task.likelihood.n) // 2)

    def scored(self, fit: Fit, screened: bool) -> list[tuple[float, Piece]]:
        """Pieces with their evidence on the fit's residuals, the most promising first."""
        task = fit.task
        residuals, curvature = task.likelihood.diagonal_derivatives(fit.smooth.eta)
        forced = task.columns.owners[task.forced]
        wanted = self._screened(fit, residuals) if screened else np.flatnonzero(self._available)
        if len(new := np.array([column for column in wanted.tolist() if column not in self.built], int)):
            found = pieces_of(self.task.design, task.columns, self.reading, new, knots_for(self.task))
            self.built.update(zip(new.tolist(), found, strict=True))
        scored, both = [], np.vstack([residuals.T, curvature.T]).T
        for pieces in filter(None, (self.built[column] for column in wanted.tolist())):
            if pieces[0].grid.column in forced:
                scored += [(np.inf, replace(piece, is_free=True)) for piece in pieces if piece.kind == "line"]
                continue
            pulls, weights = np.hsplit(pieces[0].grid.totals(both), 2)
            for piece in pieces:
                if piece.kind != "line" or piece.size == 1:
                    scored.append((_promise(piece.table.T @ pulls, piece.table.T**2 @ weights, fit.dispersion), piece))
        return sorted(scored, key=lambda pair: -round(pair[0], 6))

    def basis(self, fit: Fit) -> TermBasis:
        """The task's own terms, and as many promising pieces as there is room for, the short ones first."""
        pieces, room, scored = list(self.task.terms.pieces), self._budget, self.scored(fit, not self.is_whole)
        # An index has its columns' lines already, and a second one would be confounded with its link.
        indexed = self.task.columns.owners[fit.structure.support(self.task.design.n_columns)]
        used = fit.smooth.terms.owners
        for _, piece in sorted(
            scored, key=lambda own: (own[1].size > 1 and not own[1].is_free, own[1].grid.column not in used)
        ):
            if (piece.size <= room or piece.is_free) and not (piece.kind == "line" and piece.grid.column in indexed):
                pieces.append(piece)
                room -= piece.size
        return TermBasis.of(pieces)

    def _screened(self, fit: Fit, residuals: Array) -> Array:
        """The columns in use, and those whose first two moments or whose gaps go most with the residuals."""
        task, columns = fit.task, fit.task.columns
        linear, squares = task.design.unweighted().transpose_dot(residuals, residuals)
        moments, reading, weights = linear**2 + squares**2 / 2, task.design.reading, task.likelihood.weights[:, None]
        if reading is not None and reading.applies.any():
            factors = [np.hstack([weights / weights.sum(), residuals])]
            observed = task.design.unweighted().filled(None)
            (sums,) = observed.column_sums(lambda *tile: [1.0 * reading.are_gaps(*tile)], factors)
            moments += sums[:, 1:] ** 2 / (sums[:, :1] * (1 - sums[:, :1])).clip(1e-9)
        widths = np.bincount(columns.owners, minlength=columns.count).clip(1)
        statistics = columns.summed(moments.sum(axis=1)) / np.sqrt(widths) + 1e-200
        used = task.forced if not isinstance(fit.structure, Sparse) else np.union1d(fit.structure.columns, task.forced)
        statistics[np.r_[columns.owners[used.astype(int)], fit.smooth.terms.owners]] = 2 * statistics.max()
        return largest(statistics * self._available, max(self._budget // knots_for(task), len(task.forced)))


def _promise(scores: Array, information: Array, dispersion: float) -> float:
    """Twice the log Bayes factor at the best of a few prior variances, as if the functions were orthogonal."""
    ratios = information / (information.max() + 1e-300) * PRIOR_RATIOS
    statistics = scores**2 / (dispersion * information + 1e-300)
    return float((statistics * ratios / (1 + ratios) - np.log1p(ratios)).sum(axis=(1, 2)).max())


@dataclass(frozen=True, eq=False)
class Additive:
    """A fit with every piece that was offered, and the two shorter ones that follow from it."""

    whole: Fit
    fixed: int  # the first so many pieces are the task's own

    @classmethod
    def beside(cls, base: Fit, offer: TermPool) -> "Additive":
        """Where the columns are too many to offer at once, the curves that are found let fainter ones show."""
        found, latest = base, None
        for _ in range(constants.SCREENING_ROUNDS):
            task = replace(base.task, terms=offer.basis(found))
            before, latest = latest, cls(_refitted(base, task), len(base.task.terms.pieces))
            if offer.is_whole or (before and len(latest.selected) <= len(before.selected)):
                break
            found = latest.sparse
            if all(piece.kind == "line" for piece in found.smooth.terms.pieces[latest.fixed :]):
                break
        assert latest is not None
        return latest

    @cached_property
    def dense(self) -> Fit:
        """Every line stays, and any other piece that the evidence favours at all. Detail must be clear."""
        rounds = [(self._singly("detail"), constants.CURVE_PENALTY), (self._singly("curve", "levels", "gap"), 0.0)]
        return self._only(_surviving(self.whole, self._inflations, rounds))

    @cached_property
    def sparse(self) -> Fit:
        """Only the columns stay that are worth their penalty, as in an index."""
        return self._only(self._selected)

    @property
    def selected(self) -> Array:
        """The input columns of the sparse fit."""
        pieces = self.whole.smooth.terms.pieces
        return np.unique([pieces[place].grid.column for place in np.flatnonzero(self._selected)]).astype(int)

    @cached_property
    def _selected(self) -> Array:
        columns: dict[int, list[int]] = {}
        for place, piece in self._optional:
            columns.setdefault(piece.grid.column, []).append(place)
        rounds = [
            (self._singly("detail"), constants.CURVE_PENALTY),
            (list(columns.values()), self.whole.task.column_penalty),
            (self._singly("curve", "levels", "gap"), constants.CURVE_PENALTY / 2),
        ]
        return _surviving(self.whole, self._inflations, rounds)

    @cached_property
    def _inflations(self) -> Array:
        """For each piece, how much larger the noise is where it acts. One that bends to a few rows has much."""
        fit, smooth = self.whole, self.whole.smooth
        residuals, weights = fit.task.likelihood.residuals(left_out(fit, False)), fit.task.likelihood.weights
        ratios = []
        for span in smooth.terms.spans:
            part = smooth.terms.values[:, span] @ smooth.term_coefficients[span]
            expected = fit.dispersion * quadratic_sum(part, smooth.curvature)
            ratios.append(weights @ (residuals * part).sum(axis=1) ** 2 / (expected + 1e-300))
        return np.maximum(ratios, 1.0)

    def _singly(self, *kinds: str) -> list[list[int]]:
        return [[place] for place, piece in self._optional if piece.kind in kinds]

    @property
    def _optional(self) -> list[tuple[int, Piece]]:
        return [
            (place, piece)
            for place, piece in enumerate(self.whole.smooth.terms.pieces)
            if place >= self.fixed and not piece.is_free
        ]

    def _only(self, kept: Array) -> Fit:
        whole = self.whole
        return _refitted(whole, replace(whole.task, terms=whole.smooth.terms.only(kept)))


def _refitted(fit: Fit, task: Task) -> Fit:
    """With the task's terms. Several indices are searched again beside those, so a coarse link will do."""
    return refine(task, fit.structure, 0, fit.smooth.eta, coarse_error(task, fit.structure))


def _surviving(fit: Fit, inflations: Array, rounds: Sequence[tuple[list[list[int]], float]]) -> Array:
    """Mask of the pieces left when, in each round, groups with less than its evidence are dropped, weakest first.

    The evidence is twice the log Bayes factor, by Savage and Dickey's ratio. Dropping a group conditions the posterior
    on its being zero, so that of two like columns one stays.
    """
    smooth, dispersion = fit.smooth, fit.dispersion
    covariance, flat = smooth.root.T @ smooth.root, smooth.coefficients.T.flatten()
    places = np.arange(len(flat)).reshape(smooth.eta.shape[1], -1)[:, smooth.basis.size :]
    kept, spans = np.ones(len(smooth.terms.pieces), bool), smooth.terms.spans

    def entries(group: list[int]) -> Array:
        return np.concatenate([places[:, spans[piece]].ravel() for piece in group])

    def evidence(group: list[int]) -> float:
        own = entries(group)
        block = covariance[np.ix_(own, own)]
        volume = np.linalg.slogdet(block)[1] + np.log(smooth.precisions[own]).sum()
        return float(flat[own] @ np.linalg.solve(block, flat[own]) / (dispersion * inflations[group].min()) + volume)

    for groups, least in rounds:
        for group in sorted(filter(None, ([piece for piece in own if kept[piece]] for own in groups)), key=evidence):
            if evidence(group) <= least:
                own = entries(group)
                regression = np.linalg.solve(covariance[np.ix_(own, own)], covariance[own]).T
                flat -= regression @ flat[own]
                covariance = blas.dgemm(-1.0, covariance[own].T, regression.T, 1.0, covariance.T, overwrite_c=True).T
                kept[group] = False
    return kept
