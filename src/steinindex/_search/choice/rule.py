"""A candidate, and the rule by which held-out loss decides between two."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steinindex._common.aliases import Array
from steinindex._search import constants
from steinindex._search.candidates.averaging import Predictor
from steinindex._search.candidates.fits import Fits, are_decisive
from steinindex._search.candidates.plain import Plain
from steinindex._search.candidates.shrinkage import Shrunk
from steinindex._search.heldout import Folds
from steinindex._search.structures.sparse import Sparse


@dataclass(frozen=True, eq=False)
class Candidate:
    """A way to fit, for all the rows and for each fold."""

    fit: Predictor  # on all the rows
    pick: Callable[[Fits], Predictor]  # repeats its search
    in_folds: Callable[[], list[Predictor]]
    folds: Folds
    selected: Array  # its short list, as input columns
    is_small: bool  # whether it has few enough parameters for one step to tell how it would fit without a row
    penalty: float  # about the most that the search can have gained from noise

    @cached_property
    def losses(self) -> Array:
        """Of each row when it alone is left out. They overlook the search."""
        return self.fit.task.likelihood.losses(self.fit.left_out)

    @cached_property
    def by_folds(self) -> Array:
        """η at the folds' stacked rows."""
        return np.vstack([own.predicted(test) for own, test in zip(self.in_folds(), self.folds.tests, strict=True)])

    @cached_property
    def fold_losses(self) -> Array:
        return self.folds.losses(self.fit.task, self.by_folds)

    def lead_over(self, other: "Candidate") -> float:
        """In standard errors, with single rows left out."""
        return self.folds.lead(other.losses - self.losses, self.fit.task)

    def lead_in_folds(self, other: "Candidate") -> float:
        return self.folds.lead(other.fold_losses - self.fold_losses, self.fit.task)

    def gain_in_folds(self, other: "Candidate") -> float:
        """In units of a row's mean loss, which for normal noise are those of twice a log likelihood."""
        likelihood = self.fit.task.likelihood
        before, after = (float(likelihood.weights @ own.fold_losses) for own in (other, self))
        return (before - after) / max(after / likelihood.n, 1e-300)


def early_verdict(richer: Candidate, simpler: Candidate, margin: float) -> bool | None:
    """Whether the richer leads by the margin, if that is so or not so whatever either search has gained from noise.

    A search that gains G from noise seems to lead by about √G / 2 standard errors. Left-out rows that depend on fitted
    ones favour the richer by more, so they can only speak against it.
    """
    lead, excess, are_independent = (
        richer.lead_over(simpler),
        richer.penalty - simpler.penalty,
        not richer.folds.dependent,
    )
    if are_independent and richer.is_small and lead > margin + np.sqrt(richer.penalty) / 2:
        return True
    if not are_independent:
        least = 0.0 if excess > 0 else -np.inf
    elif excess > 0:
        least = _least_optimism(richer.fit, simpler.fit, excess)
    else:
        least = -np.sqrt(-excess) / 2
    return False if simpler.is_small and lead < margin + least else None


def _least_optimism(richer: Predictor, simpler: Predictor, excess: float) -> float:
    """By which left-out rows overstate the lead of a fit whose search had this much more freedom."""
    if not (isinstance(richer, Plain) and isinstance(richer.fit.structure, Sparse)):
        return 0.0
    if not (richer.fit.k and are_decisive(richer.fit)):
        return float(constants.LEAST_OPTIMISM * np.sqrt(excess))
    # Decisive columns owe nothing to noise, whereas a learnt prior has in effect chosen columns too.
    return -constants.SIGNAL_MARGIN if isinstance(simpler, Shrunk) else 0.0
