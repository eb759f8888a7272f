"""New rows, as a fitted model reads them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.warning_types import OutlierWarning
from steinindex._common.wording import listed
from steinindex._design import Design
from steinindex._design.columns import Columns
from steinindex._design.gathered import Gathered
from steinindex._design.imputation import Imputation
from steinindex._design.outliers import read_again
from steinindex._design.reading import Reading


@dataclass(frozen=True, eq=False)
class Rows:
    indices: Array
    numbers: dict[int, Array]  # for the terms, by input column: its values, or their positions among its levels
    remoteness: Array  # the squared distance past the fitted ranges, in half ranges, averaged by importance
    cautions: list[Warning]

    def only(self, rows: Array) -> "Rows":
        numbers = {column: values[rows] for column, values in self.numbers.items()}
        return Rows(self.indices[rows], numbers, self.remoteness[rows], [])


@dataclass(frozen=True, eq=False)
class Reader:
    """Only the columns that the `directions` and the terms use are read, and any that can fill their gaps."""

    columns: Columns
    reading: Reading
    mean: Array
    imputation: Imputation | None
    importances: Array  # of the input columns
    directions: Array
    term_columns: Array

    def read(self, whole: Design) -> Rows:
        """With the gaps filled."""
        rows, gappy, values = self._unfilled(whole)
        if self.imputation and len(gappy):
            self._fill(rows, gappy, values, self.imputation.filled(values), ~self.imputation.had_gaps)
        return rows

    def redrawn(self, whole: Design) -> tuple[Array, Iterator[Rows]]:
        """The rows that have gaps, and those rows with one draw after another of what the gaps might hold."""
        rows, gappy, values = self._unfilled(whole)

        def draws(imputation: Imputation) -> Iterator[Rows]:
            filled = imputation.filled(values)
            for errors in imputation.errors(values):
                drawn = rows.only(gappy)
                self._fill(drawn, np.arange(len(gappy)), values, filled + errors, imputation.are_numbers)
                yield drawn

        return gappy, draws(self.imputation) if self.imputation and len(gappy) else iter(())

    def numbers_of(self, design: Design, inputs: Array) -> dict[int, Array]:
        """Of these input columns, with NaN for gaps. One read."""
        columns, positions = self.columns, self.columns.coefficients_of(inputs)
        encoded = design.raw_columns(positions) if len(positions) else np.zeros((0, 0))
        encoded = np.where(self.reading.are_gaps(encoded, positions), np.nan, encoded)
        owners = columns.owners[positions]
        return {column: columns.value_of(column, encoded[:, owners == column]) for column in inputs.tolist()}

    def _unfilled(self, whole: Design) -> tuple[Rows, Array, Array]:
        """With each gap at its column's mean. Also returns the rows to fill, and their values for the imputation."""
        used = np.union1d(np.flatnonzero(self.directions.any(axis=1)), self.columns.coefficients_of(self.term_columns))
        rows = Rows(np.zeros((whole.n_rows, self.directions.shape[1])), {}, np.zeros(whole.n_rows), [])
        gappy, values = np.zeros(0, int), np.zeros((0, 0))
        if not len(used):
            return rows, gappy, values
        design, positions = Gathered.or_whole(whole, used)
        design, furthest, have_new_codes = read_again(design, self.reading.of(positions))
        is_used = np.isin(positions, used)
        if (have_new_codes & is_used).any():
            where = listed(map(design.label, np.flatnonzero(have_new_codes & is_used).tolist()))
            rows.cautions.append(OutlierWarning(f"Values far beyond all the fitted ones count as gaps, in {where}."))
        if self.directions.size:
            rows = replace(rows, indices=design.centred_dot(self.mean[positions], self.directions[positions]))
        rows = replace(rows, numbers=self.numbers_of(whole, self.term_columns))
        self._measure_remoteness(rows, design, furthest, self.importances[self.columns.owners[positions]])
        assert design.reading is not None
        if self.imputation and np.isin(positions[design.reading.applies & is_used], self.imputation.columns).any():
            values = self.reading.applied(whole.raw_columns(self.imputation.columns), self.imputation.columns)
            gappy = np.flatnonzero((np.isnan(values) & self.imputation.are_numbers).any(axis=1))
        return rows, gappy, values[gappy]

    def _fill(self, rows: Rows, gappy: Array, values: Array, filled: Array, in_terms: Array) -> None:
        """In place. A term of a column that is not `in_terms` has learnt a level for its gaps, and keeps that."""
        assert self.imputation is not None
        positions, are_filled = self.imputation.columns, np.isnan(values) & self.imputation.are_numbers
        rows.indices[gappy] += np.where(are_filled, filled - self.mean[positions], 0.0) @ self.directions[positions]
        for place in np.flatnonzero(in_terms & np.isin(self.columns.owners[positions], self.term_columns)):
            gaps = are_filled[:, place]
            rows.numbers[int(self.columns.owners[positions[place]])][gappy[gaps]] = filled[gaps, place]

    @staticmethod
    def _measure_remoteness(rows: Rows, design: Design, furthest: Array, importances: Array) -> None:
        """In place. Many rows lie a little past some column's range, so only half a range beyond it is warned of."""
        reading = design.reading
        assert reading is not None
        worst = importances * (furthest / reading.reach - 1).clip(0, 1e100) ** 2
        if not worst.any():
            return

        def squared_excess(values: Array, columns: slice | Array) -> list[Array]:
            excess = np.abs(values - reading.centre[columns]) / reading.reach[columns] - 1
            return [np.where(reading.are_gaps(values, columns), 0.0, excess.clip(0, 1e100) ** 2)]

        rows.remoteness[:] = design.row_sums(squared_excess, importances[:, None])[:, 0]
        if rows.remoteness.max() > 1:
            where = listed(map(design.label, np.flatnonzero(worst >= min(worst.max(), 1)).tolist()))
            message = f"Values lie well past the fitted range, in {where}, so their predictions are extrapolated."
            rows.cautions.append(OutlierWarning(message))
