"""From whatever a user passes as `density` to a density that is ready for their X."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._design.gathered import Gathered
from steinindex._design.storage import Columns
from steinindex.densities._base import Density, Marginal, design_of
from steinindex.densities._copula import GaussianCopula
from steinindex.densities._estimated import ScoreMatching
from steinindex.densities._precision import MOST_JOINT_COLUMNS, are_dependent, second_moments
from steinindex.densities._scipy import from_scipy
from steinindex.densities._separable import SeparableNormal
from steinindex.densities._univariate import Univariate


@dataclass
class PerColumn(Marginal):
    """One density for each column. Estimators build this from a list.

    Parameters
    ----------
    densities : sequence
        Each is "auto", a univariate density of this module, or a scipy.stats distribution.

    Examples
    --------
    >>> from steinindex.densities import Gamma, Normal
    >>> PerColumn([Normal(), Gamma(5)]).score([[2.0, 2.0]])
    array([[ 2., -1.]])
    """

    densities: Any

    def __post_init__(self) -> None:
        # One object often stands for many columns, and is then converted and evaluated once.
        given = list(self.densities)
        distinct = {id(density): density for density in given}
        converted = {key: ScoreMatching() if is_auto(each) else as_density(each) for key, each in distinct.items()}
        self.densities = tuple(converted[id(density)] for density in given)
        if not given or not all(isinstance(density, Univariate | ScoreMatching) for density in converted.values()):
            raise ValueError("A list of densities must hold one univariate density, or 'auto', for each column.")

    @property
    def _n_columns(self) -> int:
        return len(self.densities)

    def _each(self, method: str, values: Array, columns: Columns) -> Array:
        columns = np.arange(self._n_columns)[columns]
        owners = np.array([id(density) for density in self.densities])[columns]
        order, result = np.argsort(owners, kind="stable"), np.empty_like(values)
        for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if len(order) else ():
            density = self.densities[columns[places[0]]]
            if density._n_columns == 0:
                density._require_width(1)
            result[..., places] = getattr(density, method)(values[..., places], _within(density, columns[places]))
        return result

    def _score(self, values: Array, columns: Columns) -> Array:
        return self._each("_score", values, columns)

    def _derivative(self, values: Array, columns: Columns) -> Array:
        return self._each("_derivative", values, columns)

    def _support(self, column: int) -> tuple[float, float]:
        return self.densities[column]._support(column)

    def _score_scale(self, design: Design) -> Array:
        scales = {key: density._score_scale(design) for key, density in self._distinct.items()}
        return np.array([scales[id(density)][_within(density, j)] for j, density in enumerate(self.densities)])

    def _of(self, columns: Array) -> Marginal:
        parts = {key: each if each._n_columns == 1 else each._of(columns) for key, each in self._distinct.items()}
        return PerColumn([parts[id(self.densities[column])] for column in columns])

    @property
    def _distinct(self) -> dict[int, Any]:
        return {id(density): density for density in self.densities}

    def _for(self, design: Design) -> Density:
        self._require_width(design.n_columns)
        ready = {
            key: density if density._n_columns == 1 else density._for(design) for key, density in self._distinct.items()
        }
        return PerColumn([ready[id(density)] for density in self.densities])

    def _learn(self, design: Design) -> None:
        self._require_width(design.n_columns)
        learnt = [copy.copy(density) for density in self.densities]
        for column, density in enumerate(learnt):
            density._learn(Gathered(design, np.array([column])))
        self.densities = tuple(learnt)


def _within(density: Density, columns: Any) -> Any:
    """The columns as a density of the list knows them: one that has learnt a single column calls it 0."""
    return columns * (density._n_columns != 1)


def is_auto(density: Any) -> bool:
    return isinstance(density, str) and density == "auto"


def as_density(density: Any) -> Density:
    """The density of this module that stands for a scipy.stats distribution, or for a list with one for each column.

    Examples
    --------
    >>> from scipy import stats
    >>> as_density(stats.gamma(5, scale=2))
    Gamma(shape=5.0, loc=0.0, scale=2.0)
    """
    if isinstance(density, Density):
        return density
    if isinstance(density, Sequence | np.ndarray) and not isinstance(density, str):
        return PerColumn(np.asarray(density, dtype=object).ravel())
    converted = None if isinstance(density, type) else from_scipy(density)
    if converted is None:
        raise ValueError(
            "density must be 'auto', an instance from steinindex.densities, a scipy.stats distribution, or a list "
            f"with one of those for each column; got {density!r}."
        )
    return PerColumn(converted) if isinstance(converted, list) else converted


def estimate(X: Any, sample_weight: Any = None) -> Density:
    """What `density="auto"` learns: a `GaussianCopula` if columns are correlated, and otherwise `ScoreMatching`.

    Beyond 5,000 columns, dependence is looked for only along the axes of matrix and tensor samples, and gives a
    `SeparableNormal`. X may be unlabelled rows, many more than have a response.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).gamma(5, size=(1000, 3))
    >>> type(estimate(X)).__name__, type(estimate(X.cumsum(axis=1))).__name__
    ('ScoreMatching', 'GaussianCopula')
    """
    return resolve("auto", design_of(X, sample_weight))


def resolve_given(density: Any, design: Design) -> Any:
    """Leaves "auto" as it is, for a caller that will learn it on fewer columns."""
    return density if is_auto(density) else resolve(density, design)


def resolve(density: Any, design: Design) -> Density:
    """Never changes the user's object: one without parameters is copied before it learns."""
    if not is_auto(density):
        return as_density(density)._for(design)
    if design.n_columns > MOST_JOINT_COLUMNS >= max(design.sample_shape):
        separable = SeparableNormal()
        separable._learn(design)
        if separable._is_dependent:
            return separable
    margins = ScoreMatching()._for(design)
    if design.n_columns > MOST_JOINT_COLUMNS:
        return margins
    correlation = second_moments(design, design.standardise)
    if not are_dependent(correlation, design.total_weight):
        return margins
    copula = GaussianCopula()
    copula._learn_given(design, margins, correlation)
    return copula
