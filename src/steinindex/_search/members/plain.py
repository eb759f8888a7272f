"""A link and terms that were fitted together, as a member of the stack."""

from dataclasses import dataclass
from functools import cached_property

from steinindex._common.aliases import Array
from steinindex._search.members.model import Description
from steinindex._search.refinement.refine import left_out
from steinindex._search.refinement.task import Fit, Task


@dataclass(frozen=True, eq=False)
class Plain:
    fit: Fit
    tuned: float = 0.0  # degrees of freedom that went into choosing its columns, indices and variances

    @property
    def task(self) -> Task:
        return self.fit.task

    @cached_property
    def left_out(self) -> Array:
        eta = left_out(self.fit)
        return self.task.likelihood.without_tuning(eta, self.tuned, self.task.draws) if self.tuned else eta

    def predicted(self, rows: Array) -> Array:
        return self.fit.predicted(rows)

    def model(self) -> Description:
        return Description.from_fit(self.fit)
