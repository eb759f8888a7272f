"""What is held fixed: a line in each held column, and as many of their curves and products as the rows allow."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import regularised, side_by_side, weighted_gram, weighted_mean
from steinindex._design.dependence import within
from steinindex._estimators.training import Training
from steinindex._inference.predictor import MOST_ENTRIES
from steinindex._inference.regression import Regression
from steinindex._inference.splines import Spline
from steinindex._inference.working import Working

ROWS_PER_CURVE, MOST_CURVES = 8, 100  # functions, over all columns
BENDS = 2  # functions in one column's curve; with more, correlated columns come to determine each other
ROWS_PER_PRODUCT, MOST_PRODUCTS = 50, 30
MOST_MULTIPLIED, SCREENING_ROWS = 20, 5000  # the lines whose products are tried, and the rows that they are tried on
GROUPS_PER_COLUMN = 30  # for one that varies only between groups to get more than a line
GAPS_PER_FUNCTION, MOST_GAPPY = 8, 24
NOBODY = -1


class Functions(NamedTuple):
    kind: str
    values: Array  # (n, functions)
    column: int = NOBODY  # the input column that they are functions of
    other: int = NOBODY  # a product's second


@dataclass(frozen=True, eq=False)
class Controls:
    training: Training
    held: Array  # the design's columns that have a line, increasing
    values: Array  # the constant and any centres, the lines, and then the rest
    kinds: Array
    owners: Array  # (functions, 2), input columns

    @classmethod
    def of(cls, training: Training, held: Array) -> Self:
        levels, owners = _levels(training), np.full((len(held), 2), NOBODY)
        owners[:, 0] = training.columns.owners[held]
        kinds = np.repeat(["level", "line"], [levels.shape[1], len(held)])
        owners = np.vstack([np.full((levels.shape[1], 2), NOBODY), owners])
        controls = cls(training, held, side_by_side([levels, training.design.columns(held)]), kinds, owners)
        controls = controls._with([*controls._gaps(), *controls._curves()])
        return controls._with(list(controls._products()))

    def _with(self, parts: list[Functions]) -> Self:
        if not parts:
            return self
        sizes = [part.values.shape[1] for part in parts]
        kinds = np.r_[self.kinds, np.repeat([part.kind for part in parts], sizes)]
        owners = np.vstack([self.owners, np.repeat([(part.column, part.other) for part in parts], sizes, axis=0)])
        values = side_by_side([self.values, *(part.values for part in parts)])
        return replace(self, values=values, kinds=kinds, owners=owners)

    @cached_property
    def lines(self) -> Array:
        """Their places among the functions."""
        return np.flatnonzero(self.kinds == "line")

    @property
    def n_straight(self) -> int:
        return int(np.isin(self.kinds, ("level", "line")).sum())

    @cached_property
    def columns(self) -> list[int]:
        """The input columns that are held."""
        return np.unique(self.training.columns.owners[self.held]).tolist()

    @property
    def additive(self) -> Array:
        """The values without the products, which come last."""
        return self.values[:, : np.count_nonzero(self.kinds != "product")]

    def places(self, column: int, *kinds: str) -> Array:
        """Of a column's functions of these kinds, or of all that change with it."""
        is_wanted = np.isin(self.kinds, kinds) if kinds else self.kinds != "gap"
        return np.flatnonzero((self.owners == column).any(axis=1) & is_wanted)

    def positions(self, column: int) -> Array:
        """The design's columns for an input column's lines."""
        return self.held[self.training.columns.owners[self.held] == column]

    def of_terms(self, columns: Array, indexed: Array) -> Array:
        """The constant, and functions for the terms of these input columns. The `indexed` ones get no line."""
        owners = self.owners[:, 0]
        is_line = np.isin(self.kinds, ("line", "term"))
        is_wanted = np.isin(owners, columns) & (self.kinds != "product") & ~(is_line & np.isin(owners, indexed))
        return self.values[:, is_wanted | np.isin(self.kinds, ("level", "gap"))]

    @cached_property
    def plain(self) -> Regression:
        """Least squares of what was observed, under the rows' own weights."""
        training = self.training
        working = Working.least_squares(
            training.observed.reshape(len(self.values), -1), training.weights, training.units
        )
        return Regression(working, working.embed_each(self.values))

    def departures(self, column: int) -> Array:
        """z = x − x̂ for an input column's lines, where x̂ is their regression on the functions of the other columns."""
        return self._departures[:, self.places(column, "line") - self.lines[0]]

    @cached_property
    def _departures(self) -> Array:
        loadings = np.zeros((len(self.kinds), len(self.lines)))
        for column in self.columns:
            lines = self.places(column, "line")
            units = np.zeros((len(self.kinds), len(lines)))
            units[lines, np.arange(len(lines))] = 1
            # The regression on everything is exact, and dropping the column's own functions leaves that on the rest.
            loadings[:, lines - self.lines[0]] = units - self.plain.without(self.places(column), units)
        return (loadings.T @ self.values.T).T

    @cached_property
    def effective_rows(self) -> float:
        """How many independent rows of equal weight the data are worth, for each output."""
        training, weights, units = self.training, self.training.weights, self.training.units
        design_effect = weights @ (weights / units.repeats.clip(1)) / weights.sum()
        if units.groups is not None and len(self.lines):
            of_noise = self._shares_between_groups(training.likelihood.residuals(training.eta)).mean()
            of_columns = self._shares_between_groups(self.values[:, self.lines]).mean()
            design_effect *= 1 + (weights.sum() / units.count - 1) * of_noise * of_columns
        return float(training.n_informative / training.eta.shape[1] / design_effect)

    def _shares_between_groups(self, values: Array) -> Array:
        """Of the variance of each column."""
        weights, groups = self.training.weights, self.training.units.groups
        assert groups is not None
        total = weights @ (values - weighted_mean(values, weights)) ** 2
        return 1 - weights @ within(groups, values, weights) ** 2 / (total + 1e-300)

    @cached_property
    def _may_bend(self) -> Array:
        """The places of the lines that may have curves and products, the most important first."""
        training, groups = self.training, self.training.units.groups
        is_allowed = np.isin(self.owners[self.lines, 0], list(training.terms)) | (training.model.link != "linear")
        if groups is not None:
            is_between = self._shares_between_groups(self.values[:, self.lines]) > 0.99
            is_allowed &= ~is_between | (training.units.count >= GROUPS_PER_COLUMN * is_between.sum())
        owners = self.owners[self.lines, 0]
        order = np.lexsort(
            [-training.model.feature_importances_.ravel()[owners], ~np.isin(owners, list(training.terms))]
        )
        return self.lines[order[is_allowed[order]]]

    def _curves(self) -> Iterator[Functions]:
        training = self.training
        places = [place for place in self._may_bend if self.owners[place, 0] not in training.columns.levels]
        memory = MOST_ENTRIES / (2 * len(self.values) * training.eta.shape[1] ** 2)
        room = int(min(self.effective_rows / ROWS_PER_CURVE, MOST_CURVES / training.eta.shape[1], memory))
        for place in places:
            column, line = int(self.owners[place, 0]), self.values[:, place]
            if room < BENDS and column not in training.terms:
                return
            curves = Spline.of(line, training.weights, BENDS)(line)
            room -= curves.shape[1]
            yield Functions("curve", curves, column)
            if column in training.terms and curves.size:
                term = training.term_at(column, training.numbers[column])
                yield Functions("term", term[:, [term.var(axis=0).argmax()]], column)

    def _gaps(self) -> Iterator[Functions]:
        """Where a column is missing, whatever goes with it stands in for it, and would be given its effect.

        So those rows get a level of their own, and their own curve in what the other columns say of the gap.
        """
        training, straight = self.training, self.values
        gaps = training.gaps(self.held)
        counts = training.units.repeats @ gaps
        gappy = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MOST_GAPPY)]
        for place in gappy[: int(self.effective_rows / ROWS_PER_CURVE / 2)]:
            column, rows = int(self.owners[self.lines[place], 0]), gaps[:, place]
            is_own = self.owners[:, 0] == column
            if column in training.columns.levels:
                missing = straight[:, is_own] @ self.plain.coefficients[is_own, -1]
            else:
                missing = straight[:, self.lines[place]]
            others, weights = straight[:, ~is_own], training.weights * ~rows
            slopes = np.linalg.solve(regularised(weighted_gram(others, weights), 1e-6), (weights * missing) @ others)
            guesses = others[rows] @ slopes
            guesses = (guesses - guesses.mean()) / (guesses.std() + 1e-8 * missing.std() + 1e-300)
            powers = np.arange(column in training.columns.levels, min(1 + counts[place] // GAPS_PER_FUNCTION, 3))
            values = np.zeros((len(rows), len(powers)))
            values[rows] = guesses[:, None] ** powers
            yield Functions("gap", values, column)

    def _products(self) -> Iterator[Functions]:
        """Those that could confound most: they go with y, and with some third column."""
        training, places = self.training, self._may_bend[:MOST_MULTIPLIED]
        count = int(min(self.effective_rows / ROWS_PER_PRODUCT, MOST_PRODUCTS / training.eta.shape[1]))
        first, second = (places[side] for side in np.triu_indices(len(places), 1))
        first, second = (side[self.owners[first, 0] != self.owners[second, 0]] for side in (first, second))
        if training.model.link == "linear" or not count or not len(first):
            return
        rows = np.flatnonzero(training.weights)
        rows = rows[:: -(-len(rows) // SCREENING_ROWS)]
        values, observed = self.values[rows], training.observed[rows].reshape(len(rows), -1)
        table = np.hstack([values[:, first] * values[:, second], observed])
        working = Working.least_squares(table, training.weights[rows], training.units)
        screen = Regression(working, working.embed_each(values))
        lengths = np.linalg.norm(screen.residuals, axis=0) + 1e-9 * np.linalg.norm(working.residuals, axis=0) + 1e-150
        products, outcomes = np.hsplit(screen.residuals / lengths, [len(first)])
        with_y = np.abs(products.T @ outcomes).max(axis=1)
        spreads = np.sqrt(screen.inverse.diagonal()[self.lines, None]) + 1e-150
        with_x = np.abs(screen.coefficients[self.lines] / spreads / lengths)[:, : len(first)].clip(max=1)
        owners = self.owners[self.lines, :1]
        with_x *= (owners != self.owners[first, 0]) & (owners != self.owners[second, 0])
        scores = with_y * np.maximum(with_x.max(axis=0), 2 / np.sqrt(len(rows)))
        for pair in np.argsort(-scores.round(9), kind="stable")[:count]:
            product = self.values[:, [first[pair]]] * self.values[:, [second[pair]]]
            yield Functions("product", product, self.owners[first[pair], 0], self.owners[second[pair], 0])


def _levels(training: Training) -> Array:
    """The constant, and an indicator for each centre but the first."""
    ones = np.ones((training.design.n_rows, 1))
    if training.centres is None:
        return ones
    return np.hstack([ones, training.centres[:, None] == np.unique(training.centres[training.weights > 0])[1:]])
