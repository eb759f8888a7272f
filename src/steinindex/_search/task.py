"""What is to be fitted, and the record of one fit to it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from steinindex._design import Design
from steinindex._links import Link, Smooth
from steinindex._losses import Loss
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class Task:
    """The design and the loss carry the same row weights."""

    design: Design
    loss: Loss
    link: str  # "auto", "linear" or "monotone"
    forced: Array  # columns that must stay in the model
    density: Any = "auto"
    seed: int = 0

    def reweighted(self, weights: Array) -> Self:
        return replace(self, design=self.design.reweighted(weights), loss=self.loss.reweighted(weights))

    @cached_property
    def n_varying(self) -> int:
        return int(self.design.statistics.varies.sum())

    def column_price(self, k: int) -> float:
        """What a column must gain to enter k indices: 2 log d + ½ log n for one, and as unlikely a gain for more."""
        price = 2 * np.log(max(self.n_varying, 2)) + 0.5 * np.log(max(self.loss.n, 8))
        return float(price if k <= 1 else special.chdtri(k, special.chdtrc(1, price)))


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

    def prior(self) -> tuple[Array, Array] | None:
        """The parameters and their prior precisions, if they are shrunk."""
        return None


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

    def link(self) -> Link:
        loss = self.task.loss
        return Link.from_smooth(self.smooth, self.structure.indices, loss.weights, loss.inverse_link)
