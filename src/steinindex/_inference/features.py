"""The functions Φ of the refit, and how they change when a column moves."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import in_row_blocks, weighted_mean
from steinindex._inference.adjustment import independent, neighbours, suspects
from steinindex._inference.sandwich import row_spans
from steinindex._inference.training import Training
from steinindex._search.refinement.task import Fit
from steinindex._search.structures.sparse import Sparse, as_sparse
from steinindex._smooths import Term

LEADING = 4  # indices whose link and directions are refitted; the others matter less, and keep their lines
MOST_MOVES = 150  # of directions; more belong to a dense fit, each of whose coefficients matters little
MOST_PARAMETERS = 1500
MOST_ENTRIES = 10**8  # of the whitened features, which are held in memory
ROWS_PER_LINE, ROWS_PER_LOGIT = 3, 10  # with fewer, the sandwich is too small, and a fitted logit too large
LIGHTER = 0.5  # times the penalties that predict best, which trade too much bias for an interval
LEAST_SHARE = 0.002  # a function that its penalty shrinks below this is left out
SMALL_STEP = 0.05  # standard deviations of an index, over which the link is as good as its tangent
STEP = 1e-4  # likewise, for finite differences
WEAK_PRIOR = 2.5  # standard deviation of a logit or log, for a level or two standard deviations (Gelman et al., 2008)


def room_for_lines(training: Training) -> int:
    """How many columns can be fitted at once without a penalty."""
    likelihood, n_outputs = training.task.likelihood, len(training.task.likelihood.constant())
    rows = likelihood.n_informative / n_outputs
    by_rows = max(
        2 * np.sqrt(rows),
        rows / (ROWS_PER_LOGIT if likelihood.is_of_classes or likelihood.name == "cox" else ROWS_PER_LINE),
    )
    return int(min(by_rows, MOST_PARAMETERS / n_outputs, MOST_ENTRIES / (2 * len(likelihood.y) * n_outputs**2)))


@dataclass(frozen=True, eq=False)
class Features:
    """Φ and the offset, at the rows of the data and wherever a column moves them."""

    training: Training
    fit: Fit  # of the terms and a link on the leading indices, which tells how smooth each is
    held: Array  # the design's columns that have a line, increasing
    lines: Array  # their values

    @classmethod
    def of(cls, training: Training) -> Self:
        indices = training.refittable.indices
        is_whole = indices.shape[1] <= LEADING and not training.is_kernel
        fit = training.link_fit if is_whole else training.fitted(Sparse.of_indices(indices[:, :LEADING]), 0)
        held = _held_columns(training, fit)
        return cls(training, fit, held, np.asfortranarray(training.plain_design.columns(held)))

    @cached_property
    def values(self) -> Array:
        smooth, has_gaps = self.fit.smooth, self.gaps.any(axis=0)
        values = np.empty((len(self.lines), self.spans["link"].stop))
        for rows in row_spans(*values.shape):
            lines, terms = (
                self.lines[rows],
                smooth.values[rows, smooth.basis.size :][:, self._kept[smooth.basis.size :]],
            )
            link = self._of_link(self._shapes_at(self.training.indices[rows]), lines[:, self._moves[0]])
            values[rows] = np.hstack([np.ones((len(lines), 1)), lines, self.gaps[rows][:, has_gaps], terms, link])
        return values

    @cached_property
    def spans(self) -> dict[str, slice]:
        of_link, of_terms = (int(own.sum()) for own in np.split(self._kept, [self.fit.smooth.basis.size]))
        sizes = 1, len(self.held), int(self.gaps.any(axis=0).sum()), of_terms, of_link + len(self._moves[0])
        ends = pairwise(accumulate(sizes, initial=0))
        return {
            name: slice(*own) for name, own in zip(("constant", "lines", "gaps", "terms", "link"), ends, strict=True)
        }

    @cached_property
    def offset(self) -> Array:
        return self._link(self.training.indices)

    @cached_property
    def slopes(self) -> Array:
        """Of the offset in each index: (n, outputs, k). At a kink it is the mean of the two sides."""
        indices, slopes = self.training.indices, np.zeros((*self.offset.shape, len(self._spreads)))
        for a, step in enumerate(np.diag(STEP * self._spreads)):
            slopes[:, :, a] = (self._link(indices + step) - self._link(indices - step)) / (2 * step[a])
        return slopes

    @cached_property
    def gaps(self) -> Array:
        """Mask of the gaps in the held columns."""
        design = self.training.plain_design
        assert design.reading is not None
        gaps, some = np.zeros(self.lines.shape, bool), design.reading.applies[self.held]
        if some.any():
            gaps[:, some] = design.reading.are_gaps(design.raw_columns(self.held[some]), self.held[some])
        return gaps & (design.weights > 0)[:, None]

    def gap_places(self, places: Array) -> Array:
        """The features that mark the gaps of the lines at these places."""
        return self.spans["gaps"].start + np.flatnonzero(np.isin(np.flatnonzero(self.gaps.any(axis=0)), places))

    def precisions(self, with_prior: bool) -> Array:
        """Of each feature's coefficients. `with_prior` holds the lines and moves back from infinity."""
        of_smooth, size = self._smooth_precisions, self.fit.smooth.basis.size
        precisions = np.zeros(self.values.shape[1])
        if with_prior:
            widths = np.ones(len(precisions))
            widths[self.spans["lines"]] = [np.ptp(own) if is_two_valued(own) else 2.0 for own in self.lines.T]
            precisions[1:] = self.fit.dispersion * (widths[1:] / WEAK_PRIOR) ** 2
        precisions[self.spans["terms"]] = LIGHTER * of_smooth[size:][self._kept[size:]]
        precisions[self.spans["link"]][: self._kept[:size].sum()] = LIGHTER * of_smooth[:size][self._kept[:size]]
        return precisions

    def term_functions(self, column: int) -> tuple[Array, Term] | None:
        """The features of an input column's term beyond its line, and a function that gives them."""
        terms, kept = self.fit.smooth.terms, self._kept[self.fit.smooth.basis.size :]
        if not (own := kept & (terms.owners == column)).any():
            return None
        pieces = terms.only(np.array([piece.grid.column == column for piece in terms.pieces]))
        picked = np.eye(len(pieces.owners))[:, own[terms.owners == column]]
        places = self.spans["terms"].start + np.flatnonzero(own[kept])
        return places, pieces.fitted(picked, self.training.task.columns)[column]

    def moved(
        self, places: Array, steps: Array, shifts: Array
    ) -> tuple[Array | float, list[tuple[Array | slice, Array]]]:
        """The changes of the offset and the features when `lines[:, places]` gain `steps` and the indices `shifts`."""
        changes: list[tuple[Array | slice, Array]] = [(self.spans["lines"].start + places, steps)]
        if not shifts.any():
            return 0.0, changes
        indices, span = self.training.indices, self.spans["link"]
        is_small = (np.abs(shifts) <= SMALL_STEP * self._spreads).all()
        offset = (
            np.einsum("ioa,ia->io", self.slopes, shifts) if is_small else self._link(indices + shifts) - self.offset
        )
        if span.stop > span.start:
            change, own = np.empty((len(indices), span.stop - span.start)), self._moves[0][:, None] == places
            for rows in row_spans(*change.shape):
                if is_small:
                    shapes, *slopes = (one[rows] for one in self._tangents)
                    shapes = shapes + sum(one * shifts[rows, a, None] for a, one in enumerate(slopes))
                else:
                    shapes = self._shapes_at(indices[rows] + shifts[rows])
                movers = self.lines[rows][:, self._moves[0]] + steps[rows] @ own.T
                np.subtract(self._of_link(shapes, movers), self.values[rows, span], out=change[rows])
            changes.append((span, change))
        return offset, changes

    @cached_property
    def _smooth_precisions(self) -> Array:
        return self.fit.smooth.precisions[: self.fit.smooth.values.shape[1]]

    @cached_property
    def _kept(self) -> Array:
        """Mask of the smooth's functions that the lines do not span, and that its penalties leave alive."""
        smooth = self.fit.smooth
        bends = [piece.kind in ("curve", "detail") for piece in smooth.terms.pieces]
        is_curved = np.r_[np.arange(smooth.basis.size) > self.fit.k, smooth.terms.per_function(bends)].astype(bool)
        sizes = np.einsum("i,ip,ip->p", smooth.curvature[:, 0, 0], smooth.values, smooth.values)
        return is_curved & (sizes > LEAST_SHARE * self._smooth_precisions)

    @cached_property
    def _moves(self) -> tuple[Array, Array]:
        """Pairs of a line and a leading index that uses it. Under a straight link the lines themselves are those."""
        used, smooth = self.training.directions[self.held, : self.fit.k] != 0, self.fit.smooth
        room = min(MOST_MOVES, self.fit.task.likelihood.n_informative / ROWS_PER_LOGIT)
        has_room = (np.cumsum(used.sum(axis=0)) <= room) & (smooth.eta.shape[1] == 1)
        places, axes = np.nonzero(used & has_room & self._kept[: smooth.basis.size].any())
        return places, axes

    @cached_property
    def _spreads(self) -> Array:
        return np.sqrt(weighted_mean(self.training.indices**2, self.fit.task.likelihood.weights)) + 1e-300

    @cached_property
    def _tangents(self) -> list[Array]:
        """The shapes at the rows, and then their slopes in each leading index."""
        indices, steps = self.training.indices, np.diag(STEP * self._spreads)[: self.fit.k]
        shapes, *moved = (in_row_blocks(self._shapes_at, indices + own) for own in (0, *steps))
        for a, own in enumerate(moved):
            own -= shapes
            own /= steps[a, a]
        return [shapes, *moved]

    def _link(self, indices: Array) -> Array:
        return self.training.model.link_.of_indices(indices + self.training.origin)

    def _shapes_at(self, indices: Array) -> Array:
        """The link's functions, and then its slope in each leading index."""
        smooth, kept = self.fit.smooth, self._kept[: self.fit.smooth.basis.size]
        if not kept.any():
            return np.zeros((len(indices), 0))
        standardised = indices[:, :LEADING] @ as_sparse(self.fit).coefficients
        slopes = smooth.basis.gradients(standardised, smooth.coefficients)[:, 0]
        return np.hstack([smooth.basis.values(standardised)[:, kept], slopes])

    def _of_link(self, shapes: Array, movers: Array) -> Array:
        count = self._kept[: self.fit.smooth.basis.size].sum()
        return np.hstack([shapes[:, :count], shapes[:, count + self._moves[1]] * movers])


def is_two_valued(values: Array) -> bool:
    return bool(((values == values.min()) | (values == values.max())).all())


def _held_columns(training: Training, fit: Fit) -> Array:
    """All, if there is room. Otherwise the model's own, whole factors, and the correlates of any that may matter."""
    design, columns, room = training.plain_design, training.task.columns, room_for_lines(training)
    varies, owners = design.statistics.varies, columns.owners
    if varies.sum() <= room:
        return np.flatnonzero(varies)
    indexed = training.strongest[training.directions[training.strongest].any(axis=1)][:room]
    is_own = varies & np.isin(owners, np.r_[owners[indexed], training.model._term_columns])
    residuals = fit.task.likelihood.weighted_derivatives(fit.smooth.eta)[0]
    scores, variances = design.unweighted().transpose_dot(residuals, residuals**2)
    statistics = (scores**2 / (variances + 1e-300)).sum(axis=1) * ~is_own
    seeds = np.r_[indexed, np.flatnonzero(is_own & ~training.directions.any(axis=1))][:room]
    seeds = np.r_[seeds, suspects(statistics, int(varies.sum()), residuals.shape[1])]
    levels = np.flatnonzero(columns.summed(varies)[owners] > 1)
    others = np.r_[levels, neighbours(design, seeds) if len(seeds) else levels[:0]]
    others = np.array([j for j in dict.fromkeys(others.tolist()) if varies[j] and not is_own[j]], int)
    chosen = np.r_[np.flatnonzero(is_own), others[: max(room // 2 - is_own.sum(), 0)]]
    return np.union1d(np.flatnonzero(is_own), independent(design, chosen)) if len(chosen) else chosen
