"""What is to be fitted, and the record of one fit to it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from steinindex._design import Design
from steinindex._links import Link, Smooth
from steinindex._losses import Loss
from steinindex._search import constants
from steinindex._typing import Array
from steinindex.densities import Density


@dataclass(frozen=True, eq=False)
class Task:
    """The design and the loss carry the same row weights."""

    design: Design
    loss: Loss
    link: str  # "auto", "linear" or "monotone"
    forced: Array  # columns that must stay in the model
    density: Density | None = None  # its score gives a further start

    def reweighted(self, weights: Array) -> Self:
        return replace(self, design=self.design.reweighted(weights), loss=self.loss.reweighted(weights))

    @cached_property
    def n_varying(self) -> int:
        return int(self.design.statistics.varies.sum())

    @property
    def scarcity(self) -> float:
        """From 1 with very few rows to 0 with very many."""
        return 1 / (1 + self.loss.n / constants.FEW_ROWS)

    @cached_property
    def column_price(self) -> float:
        """What a column must gain to enter the model. The best of d useless ones gains a little under 2 log d."""
        return float(2 * np.log(max(self.n_varying, 2)) + 0.5 * np.log(max(self.loss.n, 8)))

    def entry_price(self, k: int) -> float:
        """What a column in use must gain to enter another of k indices."""
        return min(float(2 + 2 * np.log(max(k, 1)) + 0.5 * np.log(max(self.loss.n, 8))), self.column_price)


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
    def price(self, task: Task) -> float:
        """About what the best structure of this size would gain from pure noise."""

    @abstractmethod
    def directions(self, n_columns: int) -> Array:
        """Coefficients of the standardised columns, of shape (d, k)."""

    @abstractmethod
    def support(self, n_columns: int) -> Array:
        """Mask of the columns in use."""

    def prior(self) -> tuple[Array, float] | None:
        """The parameters and their prior precision, if they are shrunk."""
        return None


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """Weighted derivatives of half the deviance with respect to each row's indices."""

    scores: Array  # minus the gradient, (n, k)
    curvature: Array  # (n, k, k)
    coupling: Array  # the mixed derivative with the link's outputs, (n, outputs, k)
    slopes: Array  # of the link itself, likewise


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
        return self.task.loss.dispersion(self.smooth.deviance, self.df)

    @cached_property
    def criterion(self) -> float:
        """An extended BIC: the lower, the better."""
        # Each parameter gains more from noise as the rows run out; this is that factor's mean up to the present size.
        used = np.clip(self.df / self.task.loss.n_distinct, 1e-9, 1 - 1e-9)
        return float(self.smooth.cost - self.structure.price(self.task) * np.log1p(-used) / used)

    @property
    def standing(self) -> float:
        """For ranking the fits from rival starts. By the criterion, one that explains nothing would often win."""
        return self.criterion - constants.RIVAL_REBATE * self.structure.price(self.task)

    @cached_property
    def sensitivity(self) -> Sensitivity:
        residuals, curvature = self.task.loss.weighted_derivatives(self.smooth.eta)[0], self.smooth.curvature
        slopes = self.smooth.basis.gradients(self.structure.indices, self.smooth.coefficients)
        if slopes.shape[1] == 1:  # the same as below, without a matrix product for every row
            coupling = curvature * slopes
            return Sensitivity(residuals * slopes[:, 0], slopes.mT * coupling, coupling, slopes)
        coupling = curvature @ slopes
        return Sensitivity((residuals[:, None, :] @ slopes)[:, 0], slopes.mT @ coupling, coupling, slopes)

    @cached_property
    def score_dispersion(self) -> float:
        """The variance of the scores over their curvature: the noise variance, weighted by the link's steepness."""
        weights, sensitivity = self.task.loss.weights, self.sensitivity
        observed = (sensitivity.scores**2).sum(axis=1) @ (1 / np.where(weights > 0, weights, np.inf))
        return float((observed + 1e-300) / (np.einsum("iaa->", sensitivity.curvature) + 1e-300))

    @property
    def unevenness(self) -> float:
        """How much more than usual a useless parameter gains, because noise is largest where the link is steepest."""
        return max(self.score_dispersion / self.task.loss.dispersion(self.smooth.deviance), 1.0)

    def link(self) -> Link:
        loss = self.task.loss
        factor = loss.moderation(self.df / np.einsum("iaa->", self.smooth.curvature))
        smooth = replace(self.smooth, coefficients=factor * self.smooth.coefficients, eta=factor * self.smooth.eta)
        return Link.from_smooth(smooth, self.structure.indices, loss.weights, loss.inverse_link)
