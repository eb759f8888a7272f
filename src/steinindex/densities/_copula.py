"""Columns that are jointly normal after an increasing map of each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_quantiles
from steinindex._design import Design
from steinindex._design.storage import ALL, Columns
from steinindex.densities._base import Joint, SecondScore
from steinindex.densities._estimated import Curves, ScoreMatching, terms_at
from steinindex.densities._precision import precision_of, require_method, second_moments

NORMAL_GRID = np.linspace(-3.5, 3.5, 141)


@dataclass
class GaussianCopula(Joint):
    """Dependent columns with any margins, all learnt from X.

    With g the map of each column to a standard normal one, Ω the precision of g(x), and s the score of each margin,
    S(x) = s(x) + g′(x) ∘ (Ω − I) g(x).

    Parameters
    ----------
    method : {"auto", "sparse", "shrunk"}
        How Ω is learnt; see `MultivariateNormal`.

    Attributes
    ----------
    margins : ScoreMatching
    to_normal : Curves
        g, which is linear for normal and for discrete columns.
    precision : ndarray of shape (d, d)
        Ω. A constant column, or a copy of an earlier one, has a zero row here and a zero score.

    Examples
    --------
    >>> import numpy as np
    >>> normal = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 50_000)
    >>> GaussianCopula().fit(np.exp(normal / 3)).precision.round(1)
    array([[ 1.6, -0.9],
           [-0.9,  1.6]])
    """

    method: str = "auto"
    margins: Any = None
    to_normal: Any = None
    precision: Any = None

    def __post_init__(self) -> None:
        require_method(self.method)

    @property
    def _n_columns(self) -> int:
        return 0 if self.precision is None else len(self.precision)

    def _parts(self, rows: Array) -> tuple[Array, Array, Array]:
        """S, g′ and (Ω − I) g."""
        kept = self.precision.diagonal() > 0
        normal, slopes = self.to_normal(rows, ALL), self.to_normal(rows, ALL, 1) * kept
        pull = normal @ self.precision - normal
        return self.margins._score(rows, ALL) * kept + slopes * pull, slopes, pull

    def _score(self, rows: Array, columns: Columns) -> Array:
        return self._parts(rows)[0]

    def _second_score(self, rows: Array, columns: Columns) -> SecondScore:
        score, slopes, pull = self._parts(rows)
        diagonal = self.margins._derivative(rows, ALL) + self.to_normal(rows, ALL, 2) * pull - slopes**2
        return SecondScore([score], [(slopes, self.precision)], diagonal * (self.precision.diagonal() > 0))

    def _learn(self, design: Design) -> None:
        self._learn_given(design, ScoreMatching()._for(design))

    def _learn_given(self, design: Design, margins: Any, correlation: Array | None = None) -> None:
        """`correlation`, that of X itself, saves a pass when g is linear."""
        statistics, scores = design.statistics, margins.curves.coefficients
        coefficients = np.zeros_like(scores)
        coefficients[1] = statistics.varies
        curved = np.flatnonzero(scores[2:].any(axis=0))
        weights, count = design.weights, len(scores)

        def maps(values: Array, columns: Array) -> Array:
            return np.column_stack([_map_to_normal(z, weights, count) for z in design.standardise(values.T, columns).T])

        if len(curved):
            coefficients[:, curved] = design.map_columns(maps, curved)
        to_normal = Curves(statistics.mean, statistics.scale, coefficients)
        if correlation is None or len(curved):
            correlation = second_moments(design, lambda rows: to_normal(rows, ALL))
        self.margins, self.to_normal = margins, to_normal
        self.precision = precision_of(correlation, design.total_weight, self.method)


def _map_to_normal(z: Array, weights: Array, count: int) -> Array:
    """Coefficients of a smooth curve through the points (quantile of z, the same quantile of a standard normal)."""
    basis = terms_at(weighted_quantiles(z, weights, special.ndtr(NORMAL_GRID).tolist()), count)
    shares = special.softmax(-(NORMAL_GRID**2) / 2)
    # The ridge keeps the slopes small where a column has few distinct values.
    ridge = 1e-6 * np.diag(np.arange(count) > 1)
    return np.linalg.solve(basis.T @ (shares[:, None] * basis) + ridge, basis.T @ (shares * NORMAL_GRID))
