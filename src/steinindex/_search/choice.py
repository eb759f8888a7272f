"""Which candidate stands. From the constant on, a richer one must predict held-out rows better by a margin."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from steinindex._search import constants
from steinindex._search.additive import with_lines_as_index
from steinindex._search.blend import Blend, blend
from steinindex._search.candidates import Fits, is_cheap, is_decisive, leftover
from steinindex._search.dense import Dense, dense_fit, has_room_for_dense
from steinindex._search.heldout import Folds
from steinindex._search.model import Model
from steinindex._search.refine import left_out
from steinindex._search.shrinkage import LeastSquares
from steinindex._search.sparse import Sparse
from steinindex._search.task import Fit, Task, chance_gain
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model, with two measures of how it predicts rows that are held out."""

    model: Callable[[], Model]
    selected: Array  # its short list, as input columns
    task: Task  # its likelihood gives η its meaning
    by_folds: Callable[[], Array]  # η at the stacked rows, from the whole search repeated in each fold
    left_out: Callable[[], Array] | None  # η from the finished fit without each row, which overlooks the search
    is_small: bool = True  # whether it has few enough parameters for one step to tell how it would fit without a row
    price: float = 0.0  # about the most that the search can have gained from noise

    def losses(self, folds: Folds, quickly: bool = False) -> Array:
        if quickly and self.left_out:
            return self.task.likelihood.losses(self.left_out())
        return folds.losses(self.task, self.by_folds())


@dataclass(eq=False)
class Choice:
    fits: Fits
    folds: Folds
    announce: Callable[[str], None]
    _best: Candidate | None = None  # None while the constant stands

    def best(self) -> Candidate:
        """The simplest come first, and each is fitted only if the ones before leave room for doubt."""
        fits, plan, found = self.fits, self.fits.plan, self.fits.structured
        may_shrink, is_sure = plan.shrinkage != "never" and fits.task.n_varying > 0, False
        structured = [self._structured] if found.k else []
        if not may_shrink:
            self._challenge(structured)
        elif plan.shrinkage == "always":
            self._challenge(self._shrunk())
        # Too little left over is as telling as too much: the chosen columns then stand in for others.
        elif found.k and is_cheap(found) and abs(self._leftover) <= constants.LEFTOVER_LIMIT:
            self._challenge(structured)
            is_sure = self._best is not None and not self.folds.dependent and is_decisive(found)
            self._challenge([] if is_sure else self._shrunk())
        else:  # such a list is not the simpler account
            self._challenge([*self._shrunk(), *structured])
        if plan.additive:
            self._challenge(self._with_terms(is_sure))
        return self._best or (self._structured if plan.fewest_indices else self._constant)

    def held_out(self, candidate: Candidate) -> tuple[Array, Array, Array]:
        """Rows, their weights and their η when held out. Folds are fitted for this only if single rows will not do."""
        weights, folds = candidate.task.likelihood.weights, self.folds
        is_enough = candidate.is_small and not folds.dependent and "_in_folds" not in vars(self)
        if candidate.left_out and is_enough:
            return (rows := np.flatnonzero(weights)), weights[rows], candidate.left_out()[rows]
        return folds.rows, folds.weights(weights), candidate.by_folds()

    def _challenge(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            if self._shows_signal(candidate) and (
                self._best is None or self._beats(candidate, self._best, constants.MARGIN)
            ):
                self._best = candidate

    def _shows_signal(self, candidate: Candidate) -> bool:
        """A model that the user has asked for need not beat the constant. Nor need one that beats another that did."""
        plan = self.fits.plan
        if plan.shrinkage == "always" or (candidate is self._structured if plan.fewest_indices else self._best):
            return True
        return self._beats(candidate, self._constant, constants.SIGNAL_MARGIN)

    def _beats(self, richer: Candidate, simpler: Candidate, margin: float) -> bool:
        """The folds are skipped if the verdict is the same whatever either search has gained from noise.

        A search that gains `price` from noise seems to lead by half its root in standard errors.
        """
        task, folds = self.fits.task, self.folds
        if not folds.dependent:
            gains = simpler.losses(folds, True) - richer.losses(folds, True)
            if richer.is_small and folds.lead(gains, task) > margin + np.sqrt(richer.price) / 2:
                return True
            if simpler.is_small and folds.lead(-gains, task) > np.sqrt(simpler.price) / 2 - margin:
                return False
        self.announce("comparing on held-out rows")
        return folds.lead(simpler.losses(folds) - richer.losses(folds), task) > margin

    def _shrunk(self) -> Iterator[Candidate]:
        self.announce("fitting ridge and lasso")
        fits, plan, found = self.fits, self.fits.plan, self.fits.structured
        fewest = max(plan.fewest_indices, plan.shrinkage == "always")
        linear = blend(LeastSquares(fits.constant, self.folds), fewest, plan.most_indices)
        if linear:
            yield Candidate(linear.model, self._short_list(found), fits.task, lambda: linear.eta, None)
        start = self._dense_start(linear)
        if start is not None:
            whole = dense_fit(fits.task, start(-1))

            def pick(own: Fits) -> Fit:
                return whole if own is fits else dense_fit(own.task, start(self._in_folds.index(own)))

            # Leaving a row out by one Newton step overlooks how the link and the directions have adapted to each other.
            yield replace(self._of(pick, whole.structure.df, self._short_list(found)), is_small=False)

    def _dense_start(self, linear: Blend | None) -> Callable[[int], Array] | None:
        """Directions for each set, if a dense signal goes through a curve or the short list leaves much behind."""
        fits, found, d = self.fits, self.fits.structured, self.fits.task.design.n_columns
        is_plain = fits.task.likelihood.is_quadratic
        if linear and linear.fit.k >= found.k and not (linear.fit.task.link == "linear" and is_plain):
            has_room = has_room_for_dense(fits.task, linear.fit.k)
            return (lambda which: linear.coefficients[:, which]) if has_room else None
        is_short = fits.plan.shrinkage == "always" or (found.k and self._leftover > constants.LEFTOVER_SIGNAL)
        if found.k and found.task.link != "linear" and is_short and has_room_for_dense(fits.task, found.k):
            return lambda which: [*self._in_folds, fits][which].structured.structure.directions(d)
        return None

    def _with_terms(self, is_sure: bool) -> Iterator[Candidate]:
        fits, found, fixed = self.fits, self.fits.structured, len(self.fits.task.terms.pieces)
        promise = max((gain for gain, piece in fits.offer.scored(found, True) if piece.kind != "line"), default=0.0)
        needs_terms = promise > found.unevenness * chance_gain(fits.task.columns.count)
        # To unsettle a sure fit, a term must promise as much as a column would cost.
        if is_sure and promise <= found.unevenness * fits.task.column_price:
            return
        self.announce("fitting terms")
        additive = fits.additive
        cost = len(additive.selected) * fits.task.column_price
        if any(piece.kind != "line" for piece in additive.sparse.smooth.terms.pieces[fixed:]):
            yield self._of(lambda fits: fits.additive.sparse, cost, additive.selected, Sparse)
        if fits.offer.is_whole and len(additive.dense.smooth.terms.pieces) > fixed:
            # Each piece has had its variance fitted.
            cost = 2 * len(additive.dense.smooth.terms.pieces)
            yield self._of(lambda fits: fits.additive.dense, cost, additive.selected, Dense)
        if found.k and needs_terms and (both := fits.indices_and_terms) is not fits.whole_factors:
            cost = len(np.unique(both.smooth.terms.owners)) * fits.task.column_price
            yield self._of(lambda fits: fits.indices_and_terms, self._structured.price + cost, kind=Sparse)

    def _of(
        self, pick: Callable[[Fits], Fit], price: float, selected: Array | None = None, kind: type[Sparse] | None = None
    ) -> Candidate:
        """`pick` gives the fit. With a `kind`, its straight terms are reported as an index of that kind."""
        task, folds, fit = self.fits.task, self.folds, pick(self.fits)

        def by_folds() -> Array:
            held = zip(self._in_folds, folds.tests, strict=True)
            return np.vstack([pick(own).predicted(test) for own, test in held])

        def model() -> Model:
            return Model.from_fit(with_lines_as_index(fit, len(task.terms.pieces), kind) if kind else fit)

        is_small = fit.df * constants.ROWS_FOR_ONE_STEP < task.likelihood.n_informative
        selected = self._short_list(fit) if selected is None else selected
        return Candidate(model, selected, fit.task, cache(by_folds), cache(lambda: left_out(fit)), is_small, price)

    @staticmethod
    def _short_list(fit: Fit) -> Array:
        indexed = fit.structure.columns if isinstance(fit.structure, Sparse) else np.zeros(0, int)
        return np.union1d(fit.task.columns.owners[indexed], fit.smooth.terms.owners).astype(int)

    @cached_property
    def _constant(self) -> Candidate:
        return self._of(lambda fits: fits.constant, 0.0)

    @cached_property
    def _structured(self) -> Candidate:
        found = self.fits.structured
        return self._of(lambda fits: fits.whole_factors, found.structure.price(found.task))

    @cached_property
    def _leftover(self) -> float:
        return leftover(self.fits.structured)

    @cached_property
    def _in_folds(self) -> list[Fits]:
        return [self.fits.on_shares(shares) for shares in self.folds.training.T]
