"""X with row weights, standardised on the fly."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from steinindex._common.aliases import Array
from steinindex._design.imputation import Imputation
from steinindex._design.reading import Reading
from steinindex._design.remote import storage_for
from steinindex._design.storage import ALL, PART_ENTRIES, TILE_ENTRIES, Columns, Entrywise, SparseStorage


@dataclass(frozen=True)
class Statistics:
    """Per column, over the rows of positive weight."""

    mean: Array
    scale: Array  # the standard deviation, or 1 for a constant column
    varies: Array


class Design:
    """A matrix X of samples in rows, and Z, the same with each column standardised.

    A weight of 2 acts as a repeated row and a weight of 0 as an absent one. Constant columns of Z are zero.
    With a `reading`, Z is made from X with its outliers clipped and its gaps at zero; without one, NaN is refused.
    With an `imputation` the gaps are filled first, and only `raw_columns` still shows them.
    `passes` counts the reads of all of X, by this design and by those derived from it.

    Functions given to its methods may run on several threads at once, or in other processes. They may refer to the
    design, but only to call `standardise`, and only once `statistics` has been computed.
    """

    def __init__(self, X: Any, weights: Array | None = None, names: Sequence[str] | None = None) -> None:
        self._storage = self._observed = storage_for(X)
        self.imputation: Imputation | None = None
        self._passes = [0]
        self.reading: Reading | None = None
        self._names = names
        self.sample_shape: tuple[int, ...] = tuple(X.shape[1:])
        self.n_rows, self.n_columns = self._storage.shape
        self.weights: Array = np.ones(self.n_rows) if weights is None else weights

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __getstate__(self) -> dict[str, Any]:
        """A design of remote data is pickled only on its way to the workers, who need neither X nor the weights."""
        travelling = ("reading", "statistics", "sample_shape", "n_rows", "n_columns")
        if "_storage" in vars(self) and self._storage.is_remote:
            return {name: value for name, value in vars(self).items() if name in travelling}
        return vars(self)

    @property
    def passes(self) -> int:
        return self._passes[0]

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    def fits_in_memory(self, copies: float = 1.0) -> bool:
        """Whether so many dense copies of X may be held here. If X is on a cluster, only a small one may."""
        return self.n_rows * self.n_columns * copies <= self._storage.room

    def label(self, column: int) -> str:
        """How a message should name a column."""
        if self._names is not None:
            return f"column {str(self._names[column])!r}"
        if len(self.sample_shape) > 1:
            return f"entry {tuple(int(i) for i in np.unravel_index(column, self.sample_shape))}"
        return f"column {column}"

    def reweighted(self, weights: Array) -> Self:
        """The same Z under other row weights, such as a fold's. It keeps any statistics already computed."""
        other = copy.copy(self)
        other.weights = weights
        return other

    def unweighted(self) -> Self:
        """The same Z, for factors that carry their own weights."""
        _ = self.statistics
        return self.reweighted(np.ones(self.n_rows))

    def sampled(self, rows: Array) -> Self:
        """Some rows of the same Z, with their own copy of X."""
        statistics, other = self.statistics, copy.copy(self)
        other._observed, other._passes = storage_for(self._observed.sampled(rows)), [0]
        other.n_rows, other.weights = len(rows), self.weights[rows]
        vars(other).pop("extremes", None)
        other = other.filled(self.imputation)
        other.statistics = statistics
        return other

    def standardised_as(self, sample: "Design") -> Self:
        """These rows, in the Z of another design."""
        assert sample.reading is not None
        other = copy.copy(self) if sample.reading is self.reading else self.read_as(sample.reading)
        other.statistics = sample.statistics
        return other

    def read_as(self, reading: Reading) -> Self:
        """The design whose Z follows this reading. Methods on X itself still see every value as it is."""
        other = copy.copy(self)
        other.reading = reading
        vars(other).pop("statistics", None)
        return other.filled(self.imputation)

    def filled(self, imputation: Imputation | None) -> Self:
        """With the gaps of the reading filled; or with X as it was observed."""
        other = copy.copy(self)
        other._storage, other.imputation = self._observed, imputation
        if imputation is not None and self.reading is not None:
            entries = self._filled_entries(imputation)
            other._storage = self._observed.with_entries(entries)
            vars(other).pop("statistics", None)
        return other

    def _filled_entries(self, imputation: Imputation) -> sparse.coo_array:
        reading = self.reading
        assert reading is not None

        def of_block(block: Array, rows: Array) -> tuple[Array, Array, Array]:
            values = reading.applied(block, imputation.columns)
            at, places = np.nonzero(np.isnan(values) & imputation.are_numbers)
            return imputation.filled(values)[at, places], rows[at], imputation.columns[places]

        blocks = self._observed.map_rows(of_block, [np.arange(self.n_rows)], imputation.columns, PART_ENTRIES)
        values, rows, columns = map(np.concatenate, zip(*blocks, strict=True))
        return sparse.coo_array((values, (rows, columns)), self._observed.shape)

    def without(self, columns: Array) -> Self:
        """The design in whose Z these columns are zero, as if they were constant."""
        varies, other = self.statistics.varies.copy(), copy.copy(self)
        varies[columns] = False
        other.statistics = replace(self.statistics, varies=varies)
        return other

    # X itself

    def column_sums(self, entrywise: Entrywise, factors: Sequence[Array]) -> list[Array]:
        """Σᵢ wᵢ gₐ(xᵢⱼ) factors[a][i], of shape (d, mₐ), for each array gₐ that `entrywise` gives. One pass."""
        self._passes[0] += 1
        return self._storage.column_sums(entrywise, [self.weights[:, None] * factor for factor in factors])

    def row_sums(self, entrywise: Entrywise, factor: Array) -> Array:
        """Σⱼ g(xᵢⱼ) factor[j], of shape (n, m). One pass."""
        self._passes[0] += 1
        return self._storage.row_sums(entrywise, factor)

    def map_rows(
        self, function: Callable[..., Any], *per_row: Array, columns: Columns = ALL, entries: int = TILE_ENTRIES
    ) -> Iterator[Any]:
        """`function(block, *slices of per_row)` on dense, read-only blocks of rows, in order. One pass.

        Weights are not applied: pass them in `per_row`.
        """
        self._passes[0] += 1
        return self._storage.map_rows(function, per_row, columns, entries)

    def sum_rows(
        self, function: Callable[..., Any], *per_row: Array, columns: Columns = ALL, entries: int = TILE_ENTRIES
    ) -> Any:
        """The sum of what `map_rows` gives, taken near the data. Sequences of arrays are summed place by place."""
        self._passes[0] += 1
        return self._storage.sum_rows(function, per_row, columns, entries)

    def map_columns(self, function: Callable[[Array, Array], Array], columns: Array) -> Array:
        """`function(values, their columns)` on a few of these columns at a time, joined along its last axis.

        Each row of `values` is one whole column of X, dense. It counts as a pass if most columns are read.
        """
        self._passes[0] += 2 * len(columns) > self.n_columns
        return self._storage.map_columns(function, columns)

    def raw_columns(self, columns: Array) -> Array:
        """A few columns of X, as a new dense array."""
        return self._observed.take(ALL, columns)

    def raw_rows(self, rows: Array) -> Array:
        """A few rows of X, dense."""
        return self._storage.take(rows, ALL)

    def sparse_matrix(self, share: float) -> Any:
        """X itself, if it is a sparse matrix that stores less than this share of its entries; and otherwise None."""
        storage = self._storage
        is_thin = isinstance(storage, SparseStorage) and storage.X.nnz < share * self.n_rows * self.n_columns
        return storage.X if is_thin else None

    @cached_property
    def extremes(self) -> tuple[Array, Array]:
        return self.extremes_among(self.weights > 0)

    def extremes_among(self, rows: Array) -> tuple[Array, Array]:
        """Each column's least and greatest value over a mask of rows, or NaN if it has any there. One pass."""
        self._passes[0] += 1
        return self._storage.extremes(rows)

    def require_finite(self, per_column: Array) -> None:
        """Name the first column at fault, given any sums over X: NaN and infinity spread to them."""
        for column in np.flatnonzero(~np.isfinite(per_column.reshape(self.n_columns, -1)).all(axis=1))[:1]:
            values = self.raw_columns(np.array([column]))[:, 0]
            for cause, found in (("infinity", np.isinf(values)), ("NaN", np.isnan(values))):
                if found.any():
                    raise ValueError(f"X contains {cause} in {self.label(column)}, first in row {found.argmax()}.")
            raise ValueError(f"X has values too large to square in {self.label(column)}; rescale it.")

    # Z

    @cached_property
    def statistics(self) -> Statistics:
        """One pass, which also refuses infinity, and NaN where the reading does not allow for gaps."""
        # Sums about an observed row lose no precision when a column's mean dwarfs its spread.
        origin, reading = self.raw_rows(np.array([self.weights.argmax()]))[0], self.reading
        share, filled = np.full((self.n_rows, 1), 1 / self.total_weight), np.ones(self.n_columns)
        if reading is not None and reading.applies.any():
            origin = np.where(reading.applies, reading.centre, origin)
            filled[reading.applies] = self._filled_shares(reading, share)
        with np.errstate(invalid="ignore", over="ignore"):
            first, second = (sums[:, 0] for sums in self.column_sums(self._powers(origin, 2), [share, share]))
        self.require_finite(second)
        variance = second - first**2 / filled
        varies = variance > 1e-12 * second + (1e-15 * origin) ** 2
        if not varies.all():
            low, high = self.extremes
            varies &= low != high
        return Statistics(origin + first / filled, np.sqrt(np.where(varies, variance, 1.0)), varies)

    def dot(self, coefficients: Array) -> Array:
        """Z coefficients, of shape (n, m). One pass."""
        scaled, mean = coefficients * self._inverse_scale[:, None], self.statistics.mean
        if self._may_centre_last:
            return self.row_sums(_unchanged, scaled) - mean @ scaled
        return self.centred_dot(mean, scaled)

    def centred_dot(self, origin: Array, coefficients: Array) -> Array:
        """(X − origin) coefficients, with X as it is read. One pass."""
        return self.row_sums(self._powers(origin, 1), coefficients)

    def transpose_dot(self, *factors: Array) -> list[Array]:
        """Zᵀ W factors[0] and, if a second is given, (Z∘Z)ᵀ W factors[1]. One pass."""
        mean = self.statistics.mean
        if len(factors) == 1 and self._may_centre_last:
            sums = [self.column_sums(_unchanged, factors)[0] - np.outer(mean, self.weights @ factors[0])]
        else:
            sums = self.column_sums(self._powers(mean, len(factors)), factors)
        return [total * self._inverse_scale[:, None] ** power for power, total in enumerate(sums, 1)]

    def row_kernel(self) -> Array:
        """Z Zᵀ, divided by the number of columns that vary. One pass."""
        count = max(self.statistics.varies.sum(), 1)

        def product(values: Array, columns: Array) -> Array:
            standardised = self.standardise(values, columns)
            return standardised @ standardised.T

        self._passes[0] += 1
        return self._storage.sum_columns(product) / count

    def columns(self, columns: Array) -> Array:
        """A few columns of Z, dense."""
        values = self._storage.take(ALL, columns)
        return self.standardise(values, columns, out=values)

    def standardise(self, values: Array, columns: Columns = ALL, out: Array | None = None) -> Array:
        """Turn dense rows of these columns of X into rows of Z."""
        statistics = self.statistics
        centred = self._centred(values, columns, statistics.mean, out)
        return np.multiply(centred, statistics.varies[columns] / statistics.scale[columns], out=centred)

    @property
    def _may_centre_last(self) -> bool:
        """Centring the sums, not the entries, halves a pass, and costs at most three digits if the means are small."""
        is_plain = self.reading is None or not self.reading.applies.any()
        return is_plain and bool((np.abs(self.statistics.mean) * self._inverse_scale < 1e3).all())

    @property
    def _inverse_scale(self) -> Array:
        return self.statistics.varies / self.statistics.scale

    def _filled_shares(self, reading: Reading, share: Array) -> Array:
        """For the columns that the reading applies to, the share of rows that are not gaps."""
        weights = self.weights * share[:, 0]
        return self.map_columns(
            lambda values, columns: ~reading.are_gaps(values.T, columns).T @ weights, np.flatnonzero(reading.applies)
        ).clip(1e-300)

    def _centred(self, values: Array, columns: Columns, origin: Array, out: Array | None = None) -> Array:
        if self.reading is None:
            return np.subtract(values, origin[columns], out=out)
        return self.reading.centred(values, columns, origin, out)

    def _powers(self, origin: Array, count: int) -> Entrywise:
        """The first `count` (1 or 2) powers of X − origin."""

        def powers(values: Array, columns: Columns) -> Iterator[Array]:
            centred = self._centred(values, columns, origin)
            yield centred
            if count == 2:
                yield np.square(centred, out=centred)

        return powers


def _unchanged(values: Array, columns: Columns) -> list[Array]:
    return [values]
