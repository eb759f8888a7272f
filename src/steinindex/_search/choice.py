"""Which candidate stands. From the constant on, a richer one must predict held-out rows better by a margin."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from steinindex._search import constants
from steinindex._search.averaging import Predictor, best_shares
from steinindex._search.candidates import Fits, is_sure, leftover, separates
from steinindex._search.dense import Dense, has_room_for_dense
from steinindex._search.global_test import has_trends
from steinindex._search.heldout import Folds
from steinindex._search.plain import Plain
from steinindex._search.probes import stands_apart
from steinindex._search.sparse import Sparse
from steinindex._search.structured import is_cheap
from steinindex._search.task import Fit, chance_gain
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class Candidate:
    """A way to fit, for all the rows and for each fold."""

    fit: Predictor  # on all the rows
    pick: Callable[[Fits], Predictor]
    selected: Array  # its short list, as input columns
    in_folds: Callable[[], list[Predictor]]
    by_folds: Callable[[], Array]  # η at the stacked rows
    is_small: bool  # whether it has few enough parameters for one step to tell how it would fit without a row
    price: float  # about the most that the search can have gained from noise


@dataclass(eq=False)
class Choice:
    fits: Fits
    folds: Folds
    announce: Callable[[str], None]
    _has_folds: bool = False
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
        structured, is_short = [self._structured] if found.k else [], bool(found.k) and is_cheap(found.task, found.structure)
        if plan.shrinkage == "never" or not fits.task.n_varying:
            self._challenge(structured)
            return True
        if plan.shrinkage == "always":
            self._challenge(self._shrunk())
            return True
        is_final = is_short and separates(found)
        # Too little left over is as telling as too much: the chosen columns then stand in for others.
        if not (is_final or (is_short and not fits.even and abs(self._leftover) <= constants.LEFTOVER_LIMIT)):
            self._challenge(self._shrunk())  # such a list is not the simpler account
            # A few of many like columns, picked on few rows, win the folds by luck too often.
            is_tangled = structured and not self._is_tall and not stands_apart(found.task, found.structure.indices)
            self._challenge(structured, constants.SIGNAL_MARGIN if is_tangled else constants.MARGIN)
            # The folds would have too few rows for an even link, and would give its place to anything else.
            return not (fits.even and self._best is self._even and not self._is_tall)
        self._challenge(structured)
        if self._best is not None and is_final:
            return False
        if self._best is None or not self._is_sure:
            self._challenge(self._shrunk())
            return True
        is_intricate = found.k > constants.PLAIN_INDICES and found.task.link != "linear"
        # To unsettle a sure fit, a term must promise as much as a column would cost.
        return plan.additive and (is_intricate or self._promise > fits.task.column_price)

    def held_out(self, candidate: Candidate) -> tuple[Array, Array, Array]:
        """Rows, their weights and their η when held out. Folds are fitted for this only if single rows will not do."""
        weights, folds = candidate.fit.task.likelihood.weights, self.folds
        if candidate.is_small and not folds.dependent and not self._has_folds:
            return (rows := np.flatnonzero(weights)), weights[rows], candidate.fit.left_out[rows]
        return folds.rows, folds.weights(weights), candidate.by_folds()

    def _challenge(self, candidates: Iterable[Candidate], margin: float = constants.MARGIN) -> None:
        for candidate in candidates:
            if self._shows_signal(candidate) and (self._best is None or self._beats(candidate, self._best, margin)):
                self._best = candidate

    def _shows_signal(self, candidate: Candidate) -> bool:
        """A model that the user has asked for need not beat the constant. Nor need one that beats another that did."""
        plan, is_shown = self.fits.plan, self._best not in (None, self._faint)
        if plan.shrinkage == "always" or (candidate is self._structured if plan.fewest_indices else is_shown):
            return True
        is_unsearched = not (candidate.price or self.folds.dependent)
        if self._beats(
            candidate, self._constant, constants.SHRUNK_MARGIN if is_unsearched else constants.SIGNAL_MARGIN
        ):
            return True
        if is_unsearched and has_trends(self.fits.constant):
            self._faint = candidate
        return candidate is self._faint

    def _beats(self, richer: Candidate, simpler: Candidate, margin: float) -> bool:
        """The folds are skipped if the verdict is the same whatever either search has gained from noise.

        A search that gains `price` from noise seems to lead by half its root in standard errors.
        """
        folds, lead = self.folds, self._quick_lead(richer, simpler)
        if not folds.dependent:
            if self._is_tall and richer.is_small and simpler.is_small and simpler not in (self._constant, self._faint):
                return lead > (constants.SIGNAL_MARGIN if simpler is self._structured else margin)
            if richer.is_small and lead > margin + np.sqrt(richer.price) / 2:
                return True
        excess = richer.price - simpler.price
        flattery = np.sqrt(abs(excess)) * (constants.LEAST_FLATTERY * isinstance(richer.fit, Plain) if excess > 0 else -0.5)
        if simpler.is_small and lead < margin + flattery and (excess > 0 or not folds.dependent):
            return False
        self.announce("comparing on held-out rows")
        before, after = (folds.losses(own.fit.task, own.by_folds()) for own in (simpler, richer))
        return folds.lead(before - after, self.fits.task) > margin

    def _quick_lead(self, one: Candidate, other: Candidate) -> float:
        own, others = (candidate.fit.task.likelihood.losses(candidate.fit.left_out) for candidate in (one, other))
        return self.folds.lead(others - own, self.fits.task)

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
            cost = len(additive.selected) * fits.task.column_price
            yield self._plain(lambda fits: fits.additive.sparse, cost, additive.selected, Sparse)
        if fits.offer.is_whole and len(additive.dense.smooth.terms.pieces) > fixed:
            # Each piece has had its variance fitted.
            cost = 2 * len(additive.dense.smooth.terms.pieces)
            yield self._plain(lambda fits: fits.additive.dense, cost, additive.selected, Dense)
        if found.k and self._needs_terms and (both := fits.indices_and_terms) is not fits.whole_factors:
            cost = len(np.unique(both.smooth.terms.owners)) * fits.task.column_price
            yield self._plain(lambda fits: fits.indices_and_terms, self._structured.price + cost, kind=Sparse)

    def _challenge_with_average(self) -> None:
        """Of the model that stands, terms on every column, and a link of many indices."""
        if (standing := self._best) is None or self.fits.task.n_varying < 2:
            return
        fits, folds = self.fits, self.folds
        self.announce("fitting a link of many indices")
        pick = cache(lambda own: own.average(standing.pick(own), self._has_terms))
        whole, selected = pick(fits), standing.selected
        selected = np.union1d(selected, fits.additive.selected) if self._has_terms else selected
        price = standing.price + self._structured.price + 2 * len(whole.kernel.axes.values.T)
        # Whoever adjusts for confounders means to read the index, so only the folds can take it away.
        is_study = bool(fits.task.terms.pieces)
        is_small = standing.is_small and fits.offer.is_whole and is_cheap(fits.task, fits.structured.structure) and not is_study
        candidate = self._of(pick, selected, is_small, price)
        # A short list may well be the whole truth, and so may any model among columns that are unrelated to it.
        may_be_true = is_study or standing is self._structured or stands_apart(whole.task, standing.fit.left_out)
        margin = constants.SIGNAL_MARGIN if may_be_true else constants.MARGIN
        if standing.is_small:
            likelihood = whole.task.likelihood
            gain = likelihood.weights @ (likelihood.losses(standing.fit.left_out) - likelihood.losses(whole.left_out))
            is_slight = gain < constants.LEAST_GAIN * likelihood.dispersion(likelihood.deviance(whole.left_out))
            if (may_be_true and is_slight) or self._quick_lead(candidate, standing) <= margin * (
                may_be_true or is_small
            ):
                return
        if folds.dependent or not candidate.is_small:
            # Leaving out single rows flatters some members more than others, so the folds set the shares too.
            averages = zip(in_folds := candidate.in_folds(), folds.tests, strict=True)
            held = zip(*([own.predicted(test) for own in one.members] for one, test in averages), strict=True)
            shares = best_shares(folds.held_out(whole.task).likelihood, [np.vstack(own) for own in held])
            in_folds = [replace(own, given_shares=shares) for own in in_folds]
            candidate = self._with(replace(whole, given_shares=shares), lambda: in_folds, pick, selected, False, price)
        if (standing is not self._faint or self._shows_signal(candidate)) and self._beats(candidate, standing, margin):
            self._best = candidate

    def _plain(
        self, pick: Callable[[Fits], Fit], price: float, selected: Array | None = None, kind: type[Sparse] | None = None
    ) -> Candidate:
        fit, fixed = pick(self.fits), len(self.fits.task.terms.pieces)
        is_small = fit.df * constants.ROWS_FOR_ONE_STEP < fit.task.likelihood.n_informative
        selected = self._short_list(fit) if selected is None else selected
        return self._of(lambda own: Plain(pick(own), kind, fixed), selected, is_small, price)

    def _of(self, pick: Callable[[Fits], Predictor], selected: Array, is_small: bool, price: float) -> Candidate:
        pick = cache(pick)

        def in_folds() -> list[Predictor]:
            self._has_folds = True
            if self._is_tall or (self._is_sure and pick(self.fits) is self._structured.fit):
                return [pick(self.fits).on_shares(shares) for shares in self.folds.training.T]
            return [pick(own) for own in self._in_folds]

        return self._with(pick(self.fits), cache(in_folds), pick, selected, is_small, price)

    def _with(self, fit, in_folds, pick, selected, is_small, price) -> Candidate:
        def by_folds() -> Array:
            return np.vstack([own.predicted(test) for own, test in zip(in_folds(), self.folds.tests, strict=True)])

        return Candidate(fit, pick, selected, in_folds, cache(by_folds), is_small, price)

    @cached_property
    def _is_sure(self) -> bool:
        return bool(self.fits.structured.k) and is_sure(self.fits.structured)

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
        return self._plain(lambda fits: fits.whole_factors, found.structure.price(found.task))

    @cached_property
    def _even(self) -> Candidate:
        candidate = self._plain(lambda fits: fits.even or fits.constant, self.fits.task.n_varying)
        return replace(candidate, selected=self._short_list(self.fits.structured), is_small=True)

    @cached_property
    def _is_tall(self) -> bool:
        task = self.fits.task
        return task.likelihood.n_informative >= constants.TALL_ROWS * task.n_varying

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
