"""What every density offers.

Methods with a leading underscore work on designs and unchecked tiles. They serve the layers above, and not users.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._design.remote import as_dask_array, is_dask
from steinindex._design.storage import ALL, Columns

ROW_BLOCK_ENTRIES = 2**20  # enough rows for a product with a d × d matrix to run at full speed


def counting_every_row(design: Design) -> Design:
    """Weights count repeats, but weights that were scaled down, say to sum to 1, do not make the rows fewer."""
    if design.total_weight >= (count := np.count_nonzero(design.weights)):
        return design
    relative = design.weights / design.weights.max()  # so that equal weights become exactly 1
    return design.reweighted(relative * (count / relative.sum()))


def design_of(X: Any, sample_weight: Any = None) -> Design:
    """Unlabelled rows as a design. A vector is one column."""
    names = getattr(X, "columns", None)
    if is_dask(X):
        X = as_dask_array(X)
        check_array(np.zeros((min(len(X), 2), 1), X.dtype), ensure_min_samples=2)
    else:
        X = check_array(X, accept_sparse=("csr", "csc"), allow_nd=True, ensure_2d=False, ensure_min_samples=2)
    if sample_weight is not None:
        sample_weight = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
        if sample_weight.shape != X.shape[:1] or sample_weight.min() < 0 or not sample_weight.any():
            raise ValueError(f"sample_weight must be {X.shape[0]} numbers, none negative and not all zero.")
    design = counting_every_row(Design(X, sample_weight, names))
    if is_dask(X):
        _ = design.statistics  # refuses NaN and infinity
    return design


@dataclass(frozen=True)
class SecondScore:
    """T = ∇²p / p at some rows, as Σ v vᵀ − Σ (u uᵀ) ∘ P − diag(a), which sums over rows by matrix products.

    Each v in `vectors`, each u in the pairs (u, P) of `couplings`, and a, the `diagonal`, has a row for each sample.
    """

    vectors: Sequence[Array]
    couplings: Sequence[tuple[Array, Array]]
    diagonal: Array

    def on_diagonal(self) -> Array:
        """Of shape (rows, d)."""
        return sum(v**2 for v in self.vectors) - sum(u**2 * P.diagonal() for u, P in self.couplings) - self.diagonal

    def to_dense(self) -> Array:
        """Of shape (rows, d, d)."""
        dense = sum(v[:, :, None] * v[:, None, :] for v in self.vectors)
        dense = np.asarray(dense - sum(u[:, :, None] * u[:, None, :] * P for u, P in self.couplings))
        np.einsum("ijj->ij", dense)[...] -= self.diagonal
        return dense


class Density(ABC):
    """A model of the distribution of the rows of X."""

    def fit(self, X: Any, sample_weight: Any = None) -> Self:
        """Learn the parameters from rows of X, which need no response, and return this density."""
        self._learn(design_of(X, sample_weight))
        return self

    @abstractmethod
    def score(self, X: Any) -> Array:
        """S(x) = −∇ log p(x), in the shape of X."""

    @abstractmethod
    def score_derivative(self, X: Any) -> Array:
        """∇S(x): in the shape of X for a marginal density, and of shape (n, d, d) for a joint one."""

    @abstractmethod
    def _learn(self, design: Design) -> None: ...

    @abstractmethod
    def _score(self, values: Array, columns: Columns) -> Array:
        """A new array, with NaN outside the support. A joint density takes whole rows."""

    @abstractmethod
    def _second_score(self, values: Array, columns: Columns) -> SecondScore: ...

    @abstractmethod
    def _score_scale(self, design: Design) -> Array:
        """About the root mean square of each column's score, and finite even where that is not."""

    @property
    def _n_columns(self) -> int | None:
        """How many columns it describes; None if any number, and 0 if it has yet to be learnt."""
        return None

    def _for(self, design: Design) -> "Density":
        """A density that is ready for this design: itself, or a copy that has learnt from it."""
        if self._n_columns == 0:
            learner = copy.copy(self)
            learner._learn(design)
            return learner
        self._require_width(design.n_columns)
        return self

    def _require_possible(self, design: Design) -> None:
        """Refuse NaN, infinity and values outside the support. One pass."""
        design.require_finite(np.column_stack(design.extremes))

    def _require_valid(self, design: Design, per_column: Array) -> None:
        """The same with no pass, given any sums of values and scores, to which a fault spreads NaN."""
        if not np.isfinite(per_column).all():
            design.require_finite(np.column_stack(design.extremes))
            design.require_finite(per_column)

    def _require_width(self, width: int) -> None:
        if self._n_columns == 0:
            raise NotFittedError(f"This {type(self).__name__} has no parameters yet; call fit(X) first.")
        if self._n_columns not in (None, width):
            raise ValueError(f"The density describes {self._n_columns} columns, but X has {width}.")

    def _rows(self, X: Any) -> Array:
        """X checked, with each sample flattened. For a density of several columns, a vector is one row."""
        rows = check_array(np.atleast_1d(X), dtype=np.float64, allow_nd=True, ensure_2d=False)
        rows = rows.reshape(1 if rows.ndim == 1 and (self._n_columns or 1) > 1 else len(rows), -1)
        self._require_width(rows.shape[1])
        return rows


class Marginal(Density):
    """Independent columns, so that the score acts on each entry alone, as in (3.1)."""

    def score(self, X: Any) -> Array:
        return self._inside_only(self._score, X)

    def score_derivative(self, X: Any) -> Array:
        return self._inside_only(self._derivative, X)

    @abstractmethod
    def _derivative(self, values: Array, columns: Columns) -> Array: ...

    def _support(self, column: int) -> tuple[float, float]:
        return -np.inf, np.inf

    def _second_score(self, values: Array, columns: Columns) -> SecondScore:
        """Equation (4.1)."""
        return SecondScore([self._score(values, columns)], [], self._derivative(values, columns))

    def _of(self, columns: Array) -> "Marginal":
        """The density of these columns alone."""
        return self

    def _require_possible(self, design: Design) -> None:
        extremes = np.vstack(design.extremes)
        with np.errstate(all="ignore"):
            self._require_valid(design, (extremes + self._score(extremes, ALL)).T)

    def _inside_only(self, function: Any, X: Any) -> Array:
        rows = self._rows(X)
        with np.errstate(all="ignore"):
            result = function(rows, ALL)
        if not np.isfinite(result).all():
            self._require_valid(Design(rows, names=getattr(X, "columns", None)), result.T)
        return result.reshape(np.shape(X))

    def _require_valid(self, design: Design, per_column: Array) -> None:
        for column in np.flatnonzero(~np.isfinite(per_column.reshape(design.n_columns, -1)).all(axis=1))[:1]:
            values = design.raw_columns(np.array([column]))
            design.require_finite(np.where(np.arange(design.n_columns) == column, values.sum(), 0.0))
            with np.errstate(all="ignore"):
                row = np.isfinite(self._score(values, np.array([column]))).argmin()
            low, high = self._support(column)
            where = f"X has the value {values[row, 0]:g} in {design.label(column)}, row {row}"
            if low < values[row, 0] < high:
                raise ValueError(f"{where}, too far in the density's tail to have a finite score. Check the density.")
            raise ValueError(
                f"{where}, outside the density's support ({low:g}, {high:g}). Check the density, or use density='auto'."
            )


class Joint(Density):
    """Dependent columns (Remark 1), so that each entry of the score depends on the whole row."""

    def score(self, X: Any) -> Array:
        return self._score(self._rows(X), ALL).reshape(np.shape(X))

    def score_derivative(self, X: Any) -> Array:
        rows = self._rows(X)
        score = self._score(rows, ALL)
        return score[:, :, None] * score[:, None, :] - self._second_score(rows, ALL).to_dense()

    def _score_scale(self, design: Design) -> Array:
        def squares(rows: Array, weights: Array) -> Array:
            return weights @ self._score(rows, ALL) ** 2

        return np.sqrt(design.sum_rows(squares, design.weights, entries=ROW_BLOCK_ENTRIES) / design.total_weight)
