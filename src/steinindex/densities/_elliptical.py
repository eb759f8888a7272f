"""Joint densities that depend on x through (x − mean)ᵀ precision (x − mean)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._design.storage import Columns
from steinindex.densities._base import ROW_BLOCK_ENTRIES, Joint, SecondScore
from steinindex.densities._precision import checked_precision, precision_of, require_method, second_moments

MOST_ROUNDS = 30


class Elliptical(Joint):
    mean: Any
    precision: Any
    method: str

    def __post_init__(self) -> None:
        require_method(self.method)
        if self.precision is None and self.mean is not None:
            raise ValueError("Give the precision with the mean, or neither to have both learnt.")
        if self.precision is not None:
            mean = np.zeros(np.shape(self.precision)[:1]) if self.mean is None else self.mean
            self.mean = np.asarray_chkfinite(mean, dtype=np.float64).ravel()
            self.precision = checked_precision(self.precision, len(self.mean))

    @property
    def _n_columns(self) -> int:
        return 0 if self.precision is None else len(self.precision)

    def _pull(self, rows: Array) -> tuple[Array, Array]:
        """precision (x − mean), and the squared Mahalanobis distance."""
        centred = rows - self.mean
        pull = centred @ self.precision
        return pull, np.vecdot(pull, centred)

    def _distances(self, design: Design) -> Array:
        return np.concatenate(list(design.map_rows(lambda rows: self._pull(rows)[1], entries=ROW_BLOCK_ENTRIES)))

    def _match_moments(self, design: Design, weights: Array, n: float) -> None:
        """Set the mean and precision to those of the rows under these weights, which amount to n rows."""
        statistics, weighted = design.statistics, design.reweighted(weights)
        shift = weighted.transpose_dot(np.full((design.n_rows, 1), 1 / weights.sum()))[0][:, 0]
        precision = precision_of(
            second_moments(weighted, lambda rows: design.standardise(rows) - shift), n, self.method
        )
        self.mean = statistics.mean + statistics.scale * shift
        self.precision = precision / statistics.scale / statistics.scale[:, None]


@dataclass
class MultivariateNormal(Elliptical):
    """Jointly normal columns: S(x) = precision (x − mean).

    Parameters
    ----------
    mean : array-like of shape (d,), optional
        Zero if only the precision is given.
    precision : array-like of shape (d, d), optional
        The inverse of the covariance. Without it, the density is learnt by `fit` or by the estimator that is given it.
    method : {"auto", "sparse", "shrunk"}
        How the precision is learnt: from each column's regression on a few others, or by inverting a correlation
        matrix shrunk towards the identity. "auto" shrinks when there are at least 10 rows for each column.

    Examples
    --------
    >>> MultivariateNormal([0, 0], [[2, -1], [-1, 2]]).score([[1.0, 0.0]])
    array([[ 2., -1.]])
    """

    mean: Any = None
    precision: Any = None
    method: str = "auto"

    def _score(self, rows: Array, columns: Columns) -> Array:
        return (rows - self.mean) @ self.precision

    def _second_score(self, rows: Array, columns: Columns) -> SecondScore:
        score = self._score(rows, columns)
        return SecondScore([score], [(np.ones((len(rows), 1)), self.precision)], np.zeros_like(score))

    def _learn(self, design: Design) -> None:
        self._match_moments(design, design.weights, design.total_weight)


@dataclass
class MultivariateT(Elliptical):
    """The multivariate t density, whose columns share heavy tails.

    Parameters
    ----------
    mean, precision, method
        As for `MultivariateNormal`; `precision` is the inverse of the shape matrix.
    df : float, optional
        The degrees of freedom, which `fit` estimates unless they are given.

    Examples
    --------
    >>> MultivariateT([0, 0], [[1, 0], [0, 1]], df=3).score([[1.0, 0.0]])
    array([[1.25, 0.  ]])
    """

    mean: Any = None
    precision: Any = None
    df: Any = None
    method: str = "auto"
    _df_was_learnt = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.df is None and self.precision is not None) or not (self.df is None or 0 < self.df < np.inf):
            raise ValueError(f"df must be positive and finite; got {self.df!r}.")

    @property
    def _rank(self) -> int:
        return int(np.count_nonzero(self.precision.diagonal()))

    def _row_weights(self, distances: Array) -> Array:
        return (self.df + self._rank) / (self.df + distances)

    def _score(self, rows: Array, columns: Columns) -> Array:
        pull, distances = self._pull(rows)
        return pull * self._row_weights(distances)[:, None]

    def _second_score(self, rows: Array, columns: Columns) -> SecondScore:
        pull, distances = self._pull(rows)
        weights = self._row_weights(distances)[:, None]
        vector = pull * weights * np.sqrt(1 + 2 / (self.df + self._rank))
        return SecondScore([vector], [(np.sqrt(weights), self.precision)], np.zeros_like(pull))

    def _learn(self, design: Design) -> None:
        """Iteratively reweighted moments, with the size of the shape matrix and `df` by maximum likelihood."""
        given_df, weights = None if self._df_was_learnt else self.df, np.ones(design.n_rows)
        for _ in range(MOST_ROUNDS):
            self._match_moments(design, design.weights * weights, design.total_weight)
            distances = self._distances(design)
            stretch, self.df = _radial_fit(distances, design.weights / design.total_weight, self._rank, given_df)
            self._df_was_learnt = given_df is None
            self.precision *= stretch
            previous, weights = weights, self._row_weights(stretch * distances)
            if np.average(np.abs(weights - previous), weights=design.weights) < 1e-3:
                break


def _radial_fit(distances: Array, shares: Array, d: int, df: float | None) -> tuple[float, float]:
    """The factor on the precision, and the degrees of freedom unless given, that best explain squared distances."""

    def loss(logs: Array) -> float:
        stretch, nu = np.exp(logs)
        constant = special.gammaln((nu + d) / 2) - special.gammaln(nu / 2) + d / 2 * np.log(stretch / nu)
        return (nu + d) / 2 * shares @ np.log1p(stretch * distances / nu) - constant

    df_range = np.log([1, 1000] if df is None else [df, df])
    stretch, found = np.exp(optimize.minimize(loss, [0, df_range.mean()], bounds=[(-20, 20), df_range]).x)
    return float(stretch), float(df or found)
