"""Which candidate stands. From the constant on, a richer one must predict held-out rows better by a margin."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import cast

import numpy as np

from steinindex._common.aliases import Array
from steinindex._search import constants
from steinindex._search.candidates.averaging import Average, Predictor, best_shares, is_worth_averaging
from steinindex._search.candidates.fits import Fits, is_sure, is_tall, leftover, separates
from steinindex._search.candidates.plain import Plain
from steinindex._search.candidates.shrinkage import Shrunk
from steinindex._search.choice.global_test import has_trends
from steinindex._search.choice.rule import Candidate, early_verdict
from steinindex._search.heldout import Folds
from steinindex._search.refinement.task import Fit, chance_gain
from steinindex._search.structures.dense import Dense, has_room_for_dense
from steinindex._search.structures.probes import stands_apart
from steinindex._search.structures.sparse import Sparse
from steinindex._search.structures.structured import is_parsimonious


@dataclass(eq=False)
class Choice:
    fits: Fits
    folds: Folds
    announce: Callable[[str], None]
    _has_folds: bool = False  # whether any candidate has been fitted to them
    _best: Candidate | None = None  # None while the constant stands
    _faint: Candidate | None = None  # one that owes its place to a test, and hardly predicts better than the constant

    def best(self) -> Candidate:
        """The simplest come first, and each is fitted only if the ones before leave room for doubt."""
        if self._settle_indices() and self.fits.plan.additive:
            self._challenge(self._with_terms())
            self._challenge_with_average()
        return self._best or (self._structured if self.fits.plan.fewest_indices else self._constant)

    def _settle_indices(self) -> bool:
        """Choose among the models without further terms. Returns whether anything richer could still do better."""
        fits, plan, found = self.fits, self.fits.plan, self.fits.structured
        structured = [self._structured] if found.k else []
        if plan.shrinkage != "auto" or not fits.task.n_varying:
            self._challenge(self._shrunk() if plan.shrinkage == "always" and fits.task.n_varying else structured)
            return True
        is_final = self._is_short and separates(found)
        if not (is_final or self._may_be_whole):
            self._challenge(self._shrunk())  # such a list is not the simpler account
            # A few of many like columns, picked on few rows, win the folds by luck too often.
            is_tangled = structured and not is_tall(fits.task) and not stands_apart(found.task, found.structure.indices)
            self._challenge(structured, constants.SIGNAL_MARGIN if is_tangled else constants.MARGIN)
            # The folds would have too few rows for an even link, and would give its place to anything else.
            return not (fits.even and self._best is self._even and not is_tall(fits.task))
        self._challenge(structured)
        if self._best is not None and is_final:
            return False
        if self._best is None or not self._is_sure:
            self._challenge(self._shrunk())
            return True
        is_intricate = found.k > constants.PLAIN_INDICES and found.task.link != "linear"
        # To unsettle a sure fit, a term must promise as much as a column would cost.
        return plan.additive and (is_intricate or self._promise > fits.task.column_penalty)

    def held_out(self, candidate: Candidate) -> tuple[Array, Array, Array]:
        """Rows, their weights and their η when held out. Folds are fitted for this only if single rows will not do."""
        weights, folds = candidate.fit.task.likelihood.weights, self.folds
        if candidate.is_small and not folds.dependent and not self._has_folds:
            return (rows := np.flatnonzero(weights)), weights[rows], candidate.fit.left_out[rows]
        return folds.rows, folds.weights(weights), candidate.by_folds

    def _challenge(self, candidates: Iterable[Candidate], margin: float = constants.MARGIN) -> None:
        for candidate in candidates:
            if self._shows_signal(candidate) and (self._best is None or self._beats(candidate, self._best, margin)):
                self._best = candidate

    def _shows_signal(self, candidate: Candidate) -> bool:
        """A model that the user has asked for need not beat the constant. Nor need one that beats another that did."""
        plan, is_shown = self.fits.plan, self._best not in (None, self._faint)
        if plan.shrinkage == "always" or (candidate is self._structured if plan.fewest_indices else is_shown):
            return True
        is_unsearched = not (candidate.penalty or self.folds.dependent)
        margin = constants.SHRUNK_MARGIN if is_unsearched else constants.SIGNAL_MARGIN
        if self._beats(candidate, self._constant, margin):
            return True
        if is_unsearched and has_trends(self.fits.constant):
            self._faint = candidate
        return candidate is self._faint

    def _beats(self, richer: Candidate, simpler: Candidate, margin: float) -> bool:
        is_of_signal = simpler in (self._constant, self._faint)
        if (
            is_tall(self.fits.task)
            and richer.is_small
            and simpler.is_small
            and not (is_of_signal or self.folds.dependent)
        ):
            return richer.lead_over(simpler) > (constants.SIGNAL_MARGIN if simpler is self._structured else margin)
        if (verdict := early_verdict(richer, simpler, margin)) is not None:
            return verdict
        self.announce("comparing on held-out rows")
        return richer.lead_in_folds(simpler) > margin

    def _shrunk(self) -> Iterator[Candidate]:
        self.announce("fitting all columns")
        fits, found, fixed = self.fits, self.fits.structured, len(self.fits.task.terms.pieces)
        selected, k = self._short_list(found), fits.shrunk.coefficients.shape[1] if fits.shrunk else 0
        if fits.shrunk:
            yield self._of(lambda own: own.shrunk or Plain(own.constant, fixed=fixed), selected, True, 0.0)
        if fits.even:
            yield self._even
        # A shrunk fit has an index for each output, and sees only their trends. A short list may have found more.
        is_short = fits.plan.shrinkage == "always" or (found.k and self._leftover > constants.LEFTOVER_SIGNAL)
        is_more = found.k > k or (
            fits.shrunk and found.task.link == "auto" and found.criterion < fits.shrunk.fit.criterion
        )
        if found.k and found.task.link != "linear" and is_short and is_more and has_room_for_dense(fits.task, found.k):
            # Leaving a row out by one Newton step overlooks how the link and the directions have adapted to each other.
            is_small = fits.dense.df * constants.TALL_ROWS < fits.task.likelihood.n_informative
            yield self._of(lambda own: Plain(own.dense, fixed=fixed), selected, is_small, fits.dense.structure.df)

    def _with_terms(self) -> Iterator[Candidate]:
        if not self._has_terms:
            return
        self.announce("fitting terms")
        fits, found, fixed = self.fits, self.fits.structured, len(self.fits.task.terms.pieces)
        additive = fits.additive
        if any(piece.kind != "line" for piece in additive.sparse.smooth.terms.pieces[fixed:]):
            cost = len(additive.selected) * fits.task.column_penalty
            yield self._plain(lambda fits: fits.additive.sparse, cost, additive.selected, Sparse)
        if fits.offer.is_whole and len(additive.dense.smooth.terms.pieces) > fixed:
            # Each piece has had its variance fitted.
            cost = 2 * len(additive.dense.smooth.terms.pieces)
            yield self._plain(lambda fits: fits.additive.dense, cost, additive.selected, Dense)
        if found.k and self._needs_terms and (both := fits.indices_and_terms) is not fits.whole_factors:
            cost = len(np.unique(both.smooth.terms.owners)) * fits.task.column_penalty
            yield self._plain(lambda fits: fits.indices_and_terms, self._structured.penalty + cost, kind=Sparse)

    def _challenge_with_average(self) -> None:
        """Of the best model so far, terms on every column, and a link of many indices."""
        if (best := self._best) is None or self.fits.task.n_varying < 2:
            return
        self.announce("fitting a link of many indices")
        # Whoever adjusts for confounders means to read the index, so only the folds can take it away.
        is_study = bool(self.fits.task.terms.pieces)
        average = self._average_with(best, best.is_small and not is_study)
        # A short list may well be the whole truth, and so may any model among columns that are unrelated to it.
        may_be_true = is_study or best is self._structured or stands_apart(best.fit.task, best.fit.left_out)
        margin = constants.SIGNAL_MARGIN if may_be_true else constants.MARGIN
        # If the kernel's columns were picked from many by a shrunk fit, left-out rows say little either way.
        is_picked = not self.fits.offer.is_whole and isinstance(best.fit, Shrunk)
        if not best.is_small or is_picked:
            is_hopeful = average.lead_over(best) > -constants.CLEAR_LEAD
        elif may_be_true:
            is_hopeful = is_worth_averaging(best.fit.task, best.fit.left_out, average.fit.left_out)
        else:
            is_hopeful = average.lead_over(best) > margin * average.is_small
        if not is_hopeful:
            return
        if may_be_true and not average.is_small:  # the kernel's widths must not have seen the held-out rows
            average = replace(average, in_folds=cache(partial(self._searched_again, average.pick)))
        if self.folds.dependent or not average.is_small:
            average = _with_shares_from_folds(average)
        if best is self._faint and not self._shows_signal(average):
            return
        if is_picked:
            is_better = average.lead_in_folds(best) > margin and average.gain_in_folds(best) > constants.LEAST_GAIN
        else:
            is_better = self._beats(average, best, margin)
        self._best = average if is_better else best

    def _average_with(self, best: Candidate, may_be_small: bool) -> Candidate:
        fits = self.fits
        pick = cache(lambda own: own.average(best.pick(own), self._has_terms))
        selected = np.union1d(best.selected, fits.additive.selected) if self._has_terms else best.selected
        is_small = may_be_small and fits.offer.is_whole and is_parsimonious(fits.task, fits.structured.structure)
        return self._of(
            pick, selected, is_small, best.penalty + self._structured.penalty + 2 * len(pick(fits).kernel.axes.values.T)
        )

    def _plain(
        self,
        pick: Callable[[Fits], Fit],
        penalty: float,
        selected: Array | None = None,
        kind: type[Sparse] | None = None,
    ) -> Candidate:
        fit, fixed = pick(self.fits), len(self.fits.task.terms.pieces)
        is_small = fit.df * constants.ROWS_FOR_ONE_STEP < fit.task.likelihood.n_informative
        selected = self._short_list(fit) if selected is None else selected
        return self._of(lambda own: Plain(pick(own), kind, fixed), selected, is_small, penalty)

    def _of(self, pick: Callable[[Fits], Predictor], selected: Array, is_small: bool, penalty: float) -> Candidate:
        pick = cache(pick)
        fit = pick(self.fits)

        def in_folds() -> list[Predictor]:
            """The search is repeated, unless it would surely end as it did on all the rows."""
            self._has_folds = True
            if is_tall(self.fits.task) or (self._is_sure and fit is self._structured.fit):
                return [fit.on_shares(shares) for shares in self.folds.training.T]
            return self._searched_again(pick)

        return Candidate(fit, pick, cache(in_folds), self.folds, selected, is_small, penalty)

    def _searched_again(self, pick: Callable[[Fits], Predictor]) -> list[Predictor]:
        return [pick(own) for own in self._in_folds]

    @staticmethod
    def _short_list(fit: Fit) -> Array:
        indexed = fit.structure.columns if isinstance(fit.structure, Sparse) else np.zeros(0, int)
        return np.union1d(fit.task.columns.owners[indexed], fit.smooth.terms.owners).astype(int)

    @cached_property
    def _constant(self) -> Candidate:
        return self._plain(lambda fits: fits.constant, 0.0)

    @cached_property
    def _structured(self) -> Candidate:
        found = self.fits.structured
        return self._plain(lambda fits: fits.whole_factors, found.structure.penalty(found.task))

    @cached_property
    def _even(self) -> Candidate:
        candidate = self._plain(lambda fits: fits.even or fits.constant, self.fits.task.n_varying)
        return replace(candidate, selected=self._short_list(self.fits.structured), is_small=True)

    @property
    def _is_short(self) -> bool:
        found = self.fits.structured
        return bool(found.k) and is_parsimonious(found.task, found.structure)

    @property
    def _may_be_whole(self) -> bool:
        """Whether the other columns show no more than noise, nor so little that the chosen ones stand in for them."""
        return self._is_short and not self.fits.even and abs(self._leftover) <= constants.LEFTOVER_LIMIT

    @cached_property
    def _is_sure(self) -> bool:
        return self._may_be_whole and is_sure(self.fits.structured)

    @cached_property
    def _leftover(self) -> float:
        return leftover(self.fits.structured)

    @property
    def _needs_terms(self) -> bool:
        return self._promise > chance_gain(self.fits.task.columns.count)

    @property
    def _has_terms(self) -> bool:
        """Terms on a few of many columns are worth fitting only if some curve promises more than chance."""
        return self.fits.offer.is_whole or self._needs_terms

    @cached_property
    def _promise(self) -> float:
        """The most evidence that any curve or set of levels has, on what the structured fit leaves."""
        found = self.fits.structured
        gains = (gain for gain, piece in self.fits.offer.scored(found, True) if piece.kind != "line")
        return max(gains, default=0.0) / found.unevenness

    @cached_property
    def _in_folds(self) -> list[Fits]:
        return [self.fits.on_shares(shares) for shares in self.folds.training.T]


def _with_shares_from_folds(candidate: Candidate) -> Candidate:
    """Leaving out single rows flatters some members of an average more than others."""
    folds, (whole, *in_folds) = candidate.folds, cast("list[Average]", [candidate.fit, *candidate.in_folds()])
    held = ([own.predicted(test) for own in one.members] for one, test in zip(in_folds, folds.tests, strict=True))
    shares = best_shares(folds.held_out(whole.task).likelihood, [np.vstack(own) for own in zip(*held, strict=True)])
    whole, *in_folds = (replace(own, given_shares=shares) for own in (whole, *in_folds))
    return replace(candidate, fit=whole, in_folds=lambda: list(in_folds), is_small=False)
