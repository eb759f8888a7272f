"""Each column's effect, and the test that it matters at all.

    x̂ = Ê[xⱼ | the others],    z = xⱼ − x̂,    θⱼ = Σ w z (y − m(x with x̂ for xⱼ)) / Σ w z²

This is right if either x̂ or the predictor m is. With the working response and weights of a likelihood it gives odds,
rate and hazard ratios (Vansteelandt and Dukes, 2022).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import side_by_side, weighted_mean
from steinindex._design import Design
from steinindex._estimators.pipelines import progress
from steinindex._estimators.training import Training
from steinindex._inference.background import Background
from steinindex._inference.controls import Controls
from steinindex._inference.estimates import Estimates
from steinindex._inference.predictor import STEP, Predictor
from steinindex._inference.regression import Errors, Partial, Question, Regression
from steinindex._inference.scales import Problem, Scale

LEADING = 3  # indices whose products with a column are tested
MOST_LEVELS = 30  # of a factor that is also tested through the indices; with more, that would only dilute its test


class Effects(NamedTuple):
    """For each column of the design and each outcome. Ratios are in logs."""

    estimates: Estimates
    totals: dict[int, Array] | None  # if rows are in groups, each group's influence on a held column's effects

    @classmethod
    def unknown(cls, training: Training, count: int) -> Self:
        return cls(Estimates.unknown(training.design.n_columns, count), None if training.units.groups is None else {})

    def put(self, positions: Array, values: Array, errors: Errors) -> None:
        self.estimates.put(positions, errors.about(values))
        if self.totals is not None:
            by_position = errors.totals.reshape(len(errors.totals), len(positions), -1).swapaxes(0, 1)
            self.totals.update(zip(positions.tolist(), by_position, strict=True))


@dataclass(frozen=True, eq=False)
class Slopes:
    predictor: Predictor
    controls: Controls
    background: Background | None

    @property
    def whitening(self) -> Array | None:
        return self.background.whitening if self.background else None

    @cached_property
    def at_fit(self) -> Problem:
        """The regression on the scale of η."""
        return Problem.of_likelihood(self.predictor, self.controls.values, self.whitening)

    def problem(self, scale: Scale) -> Problem:
        return Problem.on_scale(scale, self.predictor, self.controls, self.whitening)

    def effects(self, scale: Scale) -> Effects:
        """Per unit of each column."""
        controls, training, problem = self.controls, self.predictor.training, self.problem(scale)
        found, spreads = Effects.unknown(training, scale.count), training.design.statistics.scale
        if len(controls.held) < len(training.strongest):
            found.estimates.put(slice(None), self._of_unheld(problem).times(1 / spreads[:, None]))

        def question(column: int) -> Question:
            lines = controls.values[:, controls.places(column, "line")] * spreads[controls.positions(column)]
            dropped = problem.coefficients_of(controls.places(column))
            return Question(
                problem.embed(lines), problem.shift(self._without(column, controls.departures(column))[0]), dropped
            )

        for column, partial in self._asked(problem.regression, question, "effects of columns"):
            found.put(controls.positions(column), *problem.regression.slopes(partial))
        found.estimates.put(self._aliased, Estimates.unknown(len(self._aliased), scale.count))
        return found

    def tests(self) -> Array:
        """Two p-values for each input column that is held: of its part in the indices, and of any part at all."""
        predictor, controls, training = self.predictor, self.controls, self.predictor.training
        problem = self.at_fit
        n_slopes = predictor.directions.shape[1] or predictor.eta.shape[1]

        def question(column: int) -> Question:
            departures = controls.departures(column)
            eta, moves = self._without(column, departures)
            shift, dropped = problem.shift(eta), problem.coefficients_of(controls.places(column))
            if departures.shape[1] > MOST_LEVELS:
                return Question(problem.embed(departures), shift, dropped)
            indices = predictor.indices + moves
            slopes = predictor.slopes if predictor.is_small(moves) else predictor.slopes_at(indices)
            in_indices = problem.working.embed_each(departures, slopes if slopes.size else None)
            shapes = [departures, controls.values[:, controls.places(column, "curve")]]
            if departures.shape[1] == 1 and training.model.link != "linear":
                others = side_by_side([indices[:, :LEADING], eta[:, :1]])
                others -= weighted_mean(others, training.weights)
                shapes.append(departures * others * (others.std(axis=0) > 1e-9))
            return Question(side_by_side([in_indices, *map(problem.embed, shapes)]), shift, dropped)

        p_values = np.full((training.columns.count, 2), np.nan)
        for column, partial in self._asked(problem.regression, question, "tests of columns"):
            p_values[column] = problem.regression.score_tests(
                partial, n_slopes * len(controls.positions(column))
            ).p_values
        p_values[training.columns.owners[self._aliased]] = np.nan
        return p_values

    def _without(self, column: int, departures: Array) -> tuple[Array, Array]:
        """η with x̂ for the column, and how far that moves the indices."""
        training, positions = self.predictor.training, self.controls.positions(column)
        moves, numbers = -departures @ self.predictor.directions[positions], None
        if column in training.terms and column not in training.columns.levels:
            line, statistics = (
                self.controls.values[:, self.controls.places(column, "line")[0]],
                training.design.statistics,
            )
            numbers = statistics.mean[positions[0]] + statistics.scale[positions[0]] * (line - departures[:, 0])
        return self.predictor.moved(column, moves, numbers), moves

    def _asked(
        self, regression: Regression, question: Callable[[int], Question], doing: str
    ) -> Iterator[tuple[int, Partial]]:
        """For each held column."""
        columns = self.controls.columns
        partials = regression.partials(map(question, progress(self.predictor.training.model, columns, doing)))
        return zip(columns, partials, strict=True)

    @property
    def _aliased(self) -> Array:
        """The held columns that are combinations of others."""
        controls = self.controls
        lines = np.eye(len(controls.kinds))[:, controls.lines]
        return controls.held[~controls.plain.are_determined(lines, controls.n_straight)]

    def _of_unheld(self, problem: Problem) -> Estimates:
        """Each is added in turn to what the model gives it."""
        predictor, training = self.predictor, self.predictor.training
        steps = added(problem.regression, training.design, problem.axes, self.background)
        values = steps.value.reshape(len(steps.value), -1)
        for a, spread in enumerate(training.spreads[: predictor.directions.shape[1]]):
            change = STEP * spread * predictor.slopes[:, :, a]
            changes = problem.predicted(predictor.eta + change) - problem.predicted(predictor.eta - change)
            slope = np.linalg.solve(problem.axes[0], np.average(changes, 0, training.weights)) / (2 * STEP * spread)
            values = values + np.outer(predictor.directions[:, a], slope)
        return Estimates(values, steps.std_error.reshape(values.shape), steps.df.reshape(values.shape))


def added(regression: Regression, design: Design, slopes: Array, background: Background | None) -> Estimates:
    """`Regression.each_added`. A column's own random effect is part of what is estimated, and no error."""
    found, information = regression.each_added(design, slopes)
    if background is None:
        return found
    sizes = np.mean(np.sum((regression.working.roots @ slopes) ** 2, axis=1), axis=0)[:, None]
    shares = background.share / design.statistics.varies.sum() * information / sizes
    return found._replace(std_error=found.std_error * np.sqrt((1 - shares).clip(1e-3)))
