"""What is to be fitted, and the record of one fit to it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import regularised, weighted_covariance
from steinindex._design import Design
from steinindex._design.columns import Columns
from steinindex._likelihoods import Likelihood
from steinindex._predictor.link import Link
from steinindex._search import constants
from steinindex._smooths import NO_TERMS, Smooth, TermBasis
from steinindex._solvers.vectors import chance_gain


@dataclass(frozen=True, eq=False)
class Task:
    """The design and the likelihood carry the same row weights."""

    design: Design
    columns: Columns
    likelihood: Likelihood
    link: str  # "auto", "linear", "quadratic" or "monotone"
    forced: Array  # columns of the design that stay in the indices, unpenalised
    terms: TermBasis = NO_TERMS  # fitted beside the link
    counts: Array | None = None  # how many times each row was drawn, if not once
    positive: bool = False  # whether the entries of each direction must share one sign

    def reweighted(self, weights: Array) -> Self:
        return replace(self, design=self.design.reweighted(weights), likelihood=self.likelihood.reweighted(weights))

    def on_shares(self, shares: Array) -> Self:
        """With a share of each row's draws."""
        task = self.reweighted(self.likelihood.weights * shares)
        return replace(task, counts=None if self.counts is None else self.counts * shares)

    def on_rows(self, rows: Array) -> Self:
        """For fitting a link to indices that are given, as the design keeps its own rows."""
        counts = None if self.counts is None else self.counts[rows]
        return replace(self, likelihood=self.likelihood.on_rows(rows), terms=self.terms.on_rows(rows), counts=counts)

    def sampled(self, rows: Array) -> Self:
        return replace(self.on_rows(rows), design=self.design.sampled(rows))

    @property
    def draws(self) -> Array:
        """How many independent draws each row stands for."""
        return np.ones(len(self.likelihood.y)) if self.counts is None else self.counts.clip(1)

    @cached_property
    def n_varying(self) -> int:
        return int(self.design.statistics.varies.sum())

    @property
    def scarcity(self) -> float:
        """From 1 with very few rows to 0 with very many."""
        return 1 / (1 + self.likelihood.n_informative / constants.FEW_ROWS)

    @cached_property
    def column_penalty(self) -> float:
        """What a column must gain to enter the model."""
        return float(chance_gain(self.n_varying) + 0.5 * np.log(max(self.likelihood.n, 8)))

    def first_penalty(self, k: int) -> float:
        """Likewise with k indices, any of which it might enter."""
        return self.column_penalty + float(2 * np.log(max(k, 1)))

    def entry_penalty(self, k: int) -> float:
        """What a column in use must gain to enter another of k indices."""
        return min(float(2 + 2 * np.log(max(k, 1)) + 0.5 * np.log(max(self.likelihood.n, 8))), self.column_penalty)


class Structure(ABC):
    """k directions in some family. Near them, index a is `features[a] @ parameters[a]`."""

    name: ClassVar[str]

    @property
    @abstractmethod
    def indices(self) -> Array:
        """Of shape (n, k)."""

    @property
    @abstractmethod
    def features(self) -> list[Array]:
        """For each index, its derivatives with respect to its free parameters."""

    @property
    @abstractmethod
    def df(self) -> float:
        """How many parameters are free."""

    @abstractmethod
    def moved(self, step: Array) -> Self:
        """After adding `step` to the parameters of all indices, laid end to end."""

    @abstractmethod
    def scaled(self, factors: Array) -> Self:
        """With each direction multiplied by its factor."""

    @abstractmethod
    def penalty(self, task: Task) -> float:
        """About what the best structure of this size would gain from pure noise."""

    @abstractmethod
    def directions(self, n_columns: int) -> Array:
        """Coefficients of the standardised columns, of shape (d, k)."""

    @abstractmethod
    def support(self, n_columns: int) -> Array:
        """Mask of the columns in use."""

    def prior(self) -> tuple[Array, Array] | None:
        """The parameters and their prior precisions, if they are shrunk."""
        return None

    def one_signed(self) -> Self:
        """Without the entries of each direction that go against most of it."""
        raise TypeError(f"A {self.name} structure cannot keep to one sign.")

    def with_signs(self) -> tuple[Array, Array]:
        """The parameters, and the sign of the direction that each belongs to."""
        raise TypeError(f"A {self.name} structure cannot keep to one sign.")


def index_error_of(likelihood: Likelihood, df: float, eta: Array) -> float:
    """About the standard error of a standardised index with `df` parameters, judged by how much η explains."""
    deviance = likelihood.deviance(eta)
    return float(np.sqrt(df * likelihood.dispersion(deviance) / max(likelihood.null_deviance - deviance, 1e-9)))


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """Weighted derivatives of half the deviance with respect to each row's indices."""

    scores: Array  # minus the gradient, (n, k)
    curvature: Array  # (n, k, k)
    slopes: Array  # of the link itself, (n, outputs, k)


@dataclass(frozen=True, eq=False)
class Fit:
    task: Task
    structure: Structure
    smooth: Smooth

    @property
    def k(self) -> int:
        return self.smooth.basis.n_indices

    @property
    def df(self) -> float:
        return self.structure.df + self.smooth.df

    @property
    def dispersion(self) -> float:
        return self.task.likelihood.dispersion(self.smooth.deviance, self.df)

    @cached_property
    def criterion(self) -> float:
        """An extended BIC: the lower, the better."""
        # Each parameter gains more from noise as the rows run out; this is that factor's mean up to the present size.
        used = np.clip(self.df / self.task.likelihood.n_informative, 1e-9, 1 - 1e-9)
        return float(self.smooth.cost - self.structure.penalty(self.task) * np.log1p(-used) / used)

    @property
    def lenient_criterion(self) -> float:
        """For ranking the fits from different starts. By the criterion, one that explains nothing would often win."""
        return self.criterion - constants.SAFETY_SHARE * self.structure.penalty(self.task)

    @cached_property
    def residuals(self) -> Array:
        """Weighted: minus the gradient of half the deviance in η."""
        return self.task.likelihood.weighted_residuals(self.smooth.eta)

    @cached_property
    def sensitivity(self) -> Sensitivity:
        residuals, curvature = self.residuals, self.smooth.curvature
        slopes = self.smooth.basis.gradients(self.structure.indices, self.smooth.coefficients[: self.smooth.basis.size])
        if slopes.shape[1] == 1:  # the same as below, without a matrix product for every row
            return Sensitivity(residuals * slopes[:, 0], slopes.mT * (curvature * slopes), slopes)
        return Sensitivity((residuals[:, None, :] @ slopes)[:, 0], slopes.mT @ (curvature @ slopes), slopes)

    @cached_property
    def score_dispersion(self) -> float:
        """The variance of the scores over their curvature: the noise variance, weighted by the link's steepness."""
        weights, sensitivity = self.task.likelihood.weights, self.sensitivity
        observed = (sensitivity.scores**2).sum(axis=1) @ (1 / np.where(weights > 0, weights, np.inf))
        return float((observed + 1e-300) / (np.einsum("iaa->", sensitivity.curvature) + 1e-300))

    @property
    def index_error(self) -> float:
        return index_error_of(self.task.likelihood, self.structure.df, self.smooth.eta)

    @property
    def unevenness(self) -> float:
        """How much more than usual a useless parameter gains, because noise is largest where the link is steepest."""
        return max(self.score_dispersion / self.task.likelihood.dispersion(self.smooth.deviance), 1.0)

    @property
    def straightness(self) -> float:
        """The share of the link's variance that a line in the indices has."""
        link, k = self.smooth.eta - self.smooth.term_eta, self.k
        covariance = weighted_covariance(np.hstack([self.structure.indices, link]), self.task.likelihood.weights)
        explained = covariance[k:, :k] @ np.linalg.solve(regularised(covariance[:k, :k]), covariance[:k, k:])
        return float(explained.trace() / (covariance[k:, k:].trace() + 1e-300))

    @property
    def has_trend(self) -> bool:
        """Whether it has one index, and a line would see most of its link."""
        return self.k == 1 and self.straightness > 0.5

    @cached_property
    def moderated(self) -> Smooth:
        """The smooth that predicts."""
        smooth = self.smooth
        factor = self.task.likelihood.moderation(self.df / np.einsum("iaa->", smooth.curvature))
        return replace(smooth, coefficients=factor * smooth.coefficients, eta=factor * smooth.eta)

    @property
    def expected(self) -> "Fit":
        """With the curvature that the rows have on average, if their own depends on y as much as Cox's does."""
        if self.smooth.profile is None:
            return self
        likelihood = self.task.likelihood
        curvature = likelihood.weights[:, None, None] * likelihood.expected_curvature(self.smooth.eta)
        return replace(self, smooth=replace(self.smooth, curvature=curvature))

    def link(self) -> Link:
        return Link.from_smooth(self.moderated, self.structure.indices, self.task.likelihood)

    def predicted(self, rows: Array) -> Array:
        """η at rows that had no weight, extrapolated as for new ones."""
        link = self.link()
        return link.damped(link.of_indices(self.structure.indices[rows]) + self.moderated.term_eta[rows])
