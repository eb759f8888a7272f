"""A link and terms that were fitted together, as a candidate."""

from dataclasses import dataclass, replace
from functools import cached_property

from steinindex._common.aliases import Array
from steinindex._search import constants
from steinindex._search.candidates.additive import with_lines_as_index
from steinindex._search.candidates.model import Model
from steinindex._search.refinement.refine import left_out, refine
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.structures.sparse import Sparse


@dataclass(frozen=True, eq=False)
class Plain:
    """A link and terms that were fitted together. With a `kind`, its lines are reported as an index of that kind."""

    fit: Fit
    kind: type[Sparse] | None = None
    fixed: int = 0  # the first so many pieces are the task's own

    @property
    def task(self) -> Task:
        return self.fit.task

    @cached_property
    def left_out(self) -> Array:
        """Allowing for what was spent on the terms' variances, and on the choice of each further index."""
        df = constants.DF_PER_VARIANCE * (len(self.fit.smooth.terms.pieces) - self.fixed)
        df += constants.DF_PER_INDEX * max(self.fit.k - self.fit.smooth.eta.shape[1], 0)
        eta = left_out(self.fit)
        return self.task.likelihood.without_tuning(eta, df, self.task.draws) if df else eta

    def predicted(self, rows: Array) -> Array:
        return self.fit.predicted(rows)

    def on_shares(self, shares: Array) -> "Plain":
        fit, task = self.fit, self.task.on_shares(shares)
        return replace(self, fit=refine(task, fit.structure, constants.ROUGH_STEPS, fit.smooth.eta))

    def model(self) -> Model:
        return Model.from_fit(with_lines_as_index(self.fit, self.fixed, self.kind) if self.kind else self.fit)
