"""Basis functions of single columns. Each is a table of values on the column's grid, which rows interpolate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import block_spans
from steinindex._design import Design
from steinindex._design.columns import Columns
from steinindex._design.reading import Reading
from steinindex._smooths.basis import quantile_knots
from steinindex._smooths.term import Term

KINDS = ("line", "curve", "detail", "levels", "gap")
BROAD = 2  # cosines that make a curve; the further ones are its detail, which needs evidence of its own
SMOOTHNESS = 1.5  # the prior standard deviation of a curve's m-th cosine falls as this power of m


@dataclass(frozen=True, eq=False)
class Grid:
    """One input column. A table on it has a row for each knot or level, and a last one for gaps."""

    column: int
    knots: Array
    known: Array  # as in `Term`
    places: Array  # of each row of X in such a table

    def placed(self, numbers: Array) -> Array:
        is_known = (self.known[0] <= numbers) & (numbers <= self.known[1])
        return np.where(is_known, np.interp(numbers, self.knots, np.arange(len(self.knots))), len(self.knots))

    def totals(self, values: Array) -> Array:
        """Of the rows' values, each shared between the two rows of a table that it lies between."""
        below, count = self.places.astype(np.intp), len(self.knots) + 1
        whole, passed = (
            np.array([np.bincount(below, own, count) for own in table]).T
            for table in (values.T, values.T * (self.places - below))
        )
        return whole - np.diff(passed, axis=0, prepend=0)


@dataclass(frozen=True, eq=False)
class Piece:
    """Functions of one column, of mean zero, whose coefficients share a prior variance."""

    grid: Grid
    kind: str  # one of KINDS. A line is the column's part of Z.
    table: Array
    is_free: bool = False  # if so, it is not penalised

    @property
    def size(self) -> int:
        return self.table.shape[1]

    @property
    def values(self) -> Array:
        return _between(self.table, self.grid.places)


@dataclass(frozen=True, eq=False)
class TermBasis:
    pieces: tuple[Piece, ...]
    values: Array  # (n, functions)

    @classmethod
    def of(cls, pieces: Sequence[Piece]) -> "TermBasis":
        if not pieces:
            return NO_TERMS
        return cls(tuple(pieces), np.vstack([piece.values.T for piece in pieces]).T)

    @cached_property
    def spans(self) -> list[slice]:
        return block_spans([piece.table for piece in self.pieces])

    @cached_property
    def owners(self) -> Array:
        """The input column of each function."""
        return self.per_function([piece.grid.column for piece in self.pieces]).astype(int)

    def per_function(self, per_piece: Sequence[object] | Array) -> Array:
        return np.repeat(np.asarray(per_piece), [piece.size for piece in self.pieces])

    def only(self, kept: Array) -> "TermBasis":
        """The pieces of a mask."""
        pieces = tuple(piece for piece, is_kept in zip(self.pieces, kept, strict=True) if is_kept)
        return TermBasis(pieces, self.values[:, self.per_function(kept)]) if pieces else NO_TERMS

    def on_rows(self, rows: Array) -> Self:
        if not self.pieces:
            return self
        return type(self)(self._on({grid: grid.places[rows] for grid in self._grids}), self.values[rows])

    @cached_property
    def columns(self) -> list[int]:
        return sorted(grid.column for grid in self._grids)

    def at(self, numbers: dict[int, Array]) -> "TermBasis":
        """At other rows, from the values of each input column, or their positions among its levels."""
        return TermBasis.of(self._on({grid: grid.placed(numbers[grid.column]) for grid in self._grids}))

    def eta_at(self, numbers: dict[int, Array], coefficients: Array) -> Array | int:
        """`at(numbers).values @ coefficients`."""
        return sum(
            _between(table, grid.placed(numbers[grid.column])) for grid, table in self._tables(coefficients).items()
        )

    def beside(self, others: Array) -> Array:
        """The values of some other functions, and then these."""
        return np.vstack([others.T, self.values.T]).T if self.pieces else others

    @cached_property
    def _grids(self) -> list[Grid]:
        return list(dict.fromkeys(piece.grid for piece in self.pieces))

    def _on(self, places: dict[Grid, Array]) -> tuple[Piece, ...]:
        grids = {grid: replace(grid, places=own) for grid, own in places.items()}
        return tuple(replace(piece, grid=grids[piece.grid]) for piece in self.pieces)

    def _tables(self, coefficients: Array) -> dict[Grid, Array]:
        tables: dict[Grid, Array] = {}
        for piece, span in zip(self.pieces, self.spans, strict=True):
            tables[piece.grid] = tables.get(piece.grid, 0) + piece.table @ coefficients[span]
        return tables

    def fitted(self, coefficients: Array, columns: Columns) -> dict[int, Term]:
        """The term of each input column, from coefficients of shape (functions, outputs)."""
        tables = self._tables(coefficients)
        shown = {grid: table[:, 0] if table.shape[1] == 1 else table for grid, table in tables.items()}
        return {
            grid.column: Term(grid.knots, table[:-1], np.array(table[-1]), grid.known, columns.levels.get(grid.column))
            for grid, table in sorted(shown.items(), key=lambda item: item[0].column)
        }


NO_TERMS = TermBasis((), np.zeros((0, 0)))


def _between(table: Array, places: Array) -> Array:
    """The table's rows at these places, and straight between whole ones."""
    below = places.astype(np.intp)
    values = np.diff(table, axis=0, append=table[-1:]).T.take(below, axis=1)
    values *= places - below
    values += table.T.take(below, axis=1)
    return values.T


def pieces_of(design: Design, columns: Columns, reading: Reading, wanted: Array, n_knots: int) -> list[list[Piece]]:
    """For each of these increasing input columns, the pieces that it can have. `reading` is that of new rows."""
    positions = columns.coefficients_of(wanted)
    encoded, found = design.raw_columns(positions), []
    for column in wanted.tolist():
        own = columns.owners[positions] == column
        values = columns.value_of(column, encoded[:, own])
        if column in columns.levels:
            found.append(_of_factor(design, column, values, columns.contrasts_of(column)))
        else:
            found.append(_of_number(design, column, values, int(positions[own][0]), reading, n_knots))
    return found


def _of_factor(design: Design, column: int, codes: Array, positions: Array) -> list[Piece]:
    """Its line has the indicators, for an index or an unpenalised term. Penalised levels need no baseline."""
    count, statistics = len(positions) + 1, design.statistics
    if count < 2:
        return []
    grid = Grid(column, np.arange(float(count)), np.array([0, count - 1.0]), np.nan_to_num(codes, nan=count))
    shares = np.bincount(grid.places.astype(int), design.weights, count + 1)[:-1] / design.total_weight
    line = (np.eye(count)[:, 1:] - statistics.mean[positions]) / statistics.scale[positions]
    tables = {"line": line} | ({"levels": np.eye(count) - shares} if count > 2 else {})
    return [Piece(grid, kind, np.pad(table, [(0, 1), (0, 0)])) for kind, table in tables.items()]


def _of_number(design: Design, column: int, x: Array, position: int, reading: Reading, n_knots: int) -> list[Piece]:
    """The curve is smooth in the column's rank, so that it suits any skew."""
    centre, clip, gap = reading.centre[position], reading.clip[position], reading.gap[position]
    gaps, statistics = reading.are_gaps(x, position), design.statistics
    if not len(seen := x[~gaps & (design.weights > 0)]):
        return []
    inner = quantile_knots(seen, n_knots, 0.0)
    # The line goes on as far as an index would follow it.
    knots = np.union1d(inner, centre + np.array([-1, 1]) * min(clip, 1e6 * np.ptp(inner)))
    places = np.where(gaps, len(knots), np.interp(x, knots, np.arange(len(knots))))
    grid, tables = Grid(column, knots, np.array([centre - gap, centre + gap]), places), {}
    shares = grid.totals(design.weights[:, None])[:, 0] / design.total_weight
    if len(inner) > 1:
        line = (knots.clip(centre - clip, centre + clip) - statistics.mean[position]) / statistics.scale[position]
        tables["line"] = np.append(line, 0)[:, None]
    if len(inner) > 2:
        waves = np.arange(1, len(inner))
        cosines = np.cos(np.pi * np.outer(np.linspace(0, 1, len(inner)), waves)) / waves**SMOOTHNESS
        curve = _between(cosines, np.interp(knots, inner, np.arange(len(inner))))
        curve = np.vstack([curve - shares[:-1] @ curve / shares[:-1].sum(), np.zeros(len(waves))])
        tables |= {"curve": curve[:, :BROAD], "detail": curve[:, BROAD:] * BROAD**SMOOTHNESS}
    if shares[-1] > 0:
        tables["gap"] = (np.arange(len(shares)) == len(knots))[:, None] - shares[-1]
    return [Piece(grid, kind, table) for kind, table in tables.items() if table.size]
