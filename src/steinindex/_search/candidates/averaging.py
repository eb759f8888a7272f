"""The average of a model, of terms on every column, and of a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import optimize

from steinindex._common.aliases import Array
from steinindex._common.linalg import regularised
from steinindex._design.reading import Reading
from steinindex._likelihoods import Likelihood
from steinindex._search import constants
from steinindex._search.candidates.kernel_fit import KernelFit
from steinindex._search.candidates.merging import as_one_model
from steinindex._search.candidates.model import Model
from steinindex._search.heldout import lead
from steinindex._search.refinement.task import Task


class Predictor(Protocol):
    """A fit of any kind, on all the rows or on a fold's."""

    @property
    def task(self) -> Task:
        """Its likelihood gives η its meaning."""

    @property
    def left_out(self) -> Array:
        """Each row's η from the finished fit without that row. It overlooks the search."""

    def predicted(self, rows: Array) -> Array:
        """η at rows that had no weight."""

    def on_shares(self, shares: Array) -> "Predictor":
        """Fitted again to a fold's share of each row, with the columns, terms and widths that the search chose."""

    def model(self) -> Model: ...


@dataclass(frozen=True, eq=False)
class Average:
    """η is a constant, plus a share of each member's departure from it. The kernel is the last member."""

    plain: tuple[Predictor, ...]  # only the first may have indices
    kernel: KernelFit
    reading: Reading  # of new rows
    given_shares: Array | None = None

    @property
    def task(self) -> Task:
        return self.plain[0].task

    @property
    def members(self) -> list[Predictor | KernelFit]:
        return [*self.plain, self.kernel]

    @cached_property
    def shares(self) -> Array:
        if self.given_shares is not None:
            return self.given_shares
        return best_shares(self.task.likelihood, [member.left_out for member in self.members])

    @cached_property
    def left_out(self) -> Array:
        return self.combined([member.left_out for member in self.members])

    def predicted(self, rows: Array) -> Array:
        return self.combined([member.predicted(rows) for member in self.members])

    def on_shares(self, shares: Array) -> "Average":
        plain = tuple(member.on_shares(shares) for member in self.plain)
        return Average(plain, self.kernel.on_shares(shares), self.reading, self.shares)

    def combined(self, etas: list[Array]) -> Array:
        return np.tensordot(self.shares, etas, 1) + (1 - self.shares.sum()) * self.task.likelihood.constant()

    def model(self) -> Model:
        return as_one_model(
            [member.model() for member in self.plain], self.kernel, self.shares, self.task, self.reading
        )


def is_worth_averaging(task: Task, alone: Array, average: Array) -> bool:
    """From the left-out η of both: whether an average gains more than it might over a true first member."""
    likelihood = task.likelihood
    gains = likelihood.losses(alone) - likelihood.losses(average)
    is_slight = likelihood.weights @ gains < constants.LEAST_GAIN * likelihood.dispersion(likelihood.deviance(average))
    return not is_slight and lead(gains, task) > constants.SIGNAL_MARGIN


def best_shares(likelihood: Likelihood, etas: Sequence[Array]) -> Array:
    """Those that are most probable for these held-out η. None is negative, and a prior draws them towards equality."""
    constant, count = likelihood.constant(), len(etas)
    departures, shares = np.stack(etas, axis=-1) - constant[:, None], np.full(count, 1 / count)
    prior = np.eye(count) / constants.SHARE_SPREAD**2 + 1 / constants.TOTAL_SHARE_SPREAD**2
    for _ in range(1 if likelihood.is_quadratic else 5):
        eta = constant + departures @ shares
        residuals, curvature = likelihood.weighted_derivatives(eta)
        dispersion, flat = likelihood.dispersion(likelihood.deviance(eta)), departures.reshape(-1, count)
        gram = flat.T @ (curvature @ departures).reshape(-1, count) / dispersion
        pulls = residuals.ravel() @ flat / dispersion + gram @ shares + prior.mean(axis=1)
        root = np.linalg.cholesky(regularised(gram + prior))
        shares = optimize.nnls(root.T, np.linalg.solve(root, pulls))[0]
    return shares
