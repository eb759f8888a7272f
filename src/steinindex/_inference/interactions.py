"""`interactions`."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd

from steinindex._common.aliases import Array
from steinindex._common.linalg import block_spans, row_products, side_by_side
from steinindex._common.threads import one_blas_thread
from steinindex._estimators.pipelines import progress
from steinindex._estimators.training import Training
from steinindex._estimators.trainings import Trainings
from steinindex._inference.estimates import adjusted, simes
from steinindex._inference.inference import Inference
from steinindex._inference.refit import refitted
from steinindex._inference.regression import Question, Regression
from steinindex._inference.splines import Spline, spline_size
from steinindex._inference.working import Working

MOST_COLUMNS = 20
SUMMARY_COLUMNS = 5, 10  # the fewest and the most
SUMMARY_ENTRIES = 2_000_000  # rows times pairs
MOST_LEVELS = 12  # of a factor that takes part
MOST_HELD = 12  # pairs
HELD_BELOW = 0.1  # the adjusted p-value of a pair that is held fixed while the others are tested
ROWS_PER_FUNCTION = 8

Pair = tuple[int, int]


def interactions(
    model: Any, X: Any, y: Any, *, sample_weight: Any = None, groups: Any = None, exposure: Any = None
) -> pd.DataFrame:
    """Tests of the pairs of columns whose effects do not add up on the scale of η.

    Each column has a curve or levels of its own, so that a bend is not taken for an interaction. A pair is tested by
    the products of its columns and of their bends, with the other clear pairs held fixed. A curved link makes all the
    columns of its index interact, and `link_.inverse_link` names the scale.

    The 20 most important columns take part, and on wide data only the selected ones. A factor may have 12 levels.

    Parameters
    ----------
    model, X, y, sample_weight, groups, exposure
        As for `infer`.

    Returns
    -------
    pandas.DataFrame
        A row for each pair, the clearest first, with its `feature` and `other`. `strength` is the root mean square of
        what the pair adds to η. `p_adjusted` controls the false discovery rate. Several responses have such a table
        each, under a column `response`.

    Examples
    --------
    >>> import numpy as np
    >>> from steinindex import IndexRegressor, interactions
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((500, 4))
    >>> y = X[:, 0] ** 2 + X[:, 1] * X[:, 3] + rng.standard_normal(500)
    >>> interactions(IndexRegressor().fit(X, y), X, y).query("p_adjusted < 0.01")[["feature", "other"]].values.tolist()
    [[1, 3]]
    """
    return Trainings.of(model, X, y, sample_weight, groups, exposure).by_response(
        "interactions", lambda training: Pairs(Inference(training)).table.reset_index(drop=True)
    )


@dataclass(frozen=True, eq=False)
class Pairs:
    inference: Inference
    most_columns: int = MOST_COLUMNS

    @classmethod
    def of_summary(cls, inference: Inference) -> Self:
        """Each pair costs passes over the rows, so many rows or classes leave room for fewer columns."""
        n_rows, n_outputs = inference.training.eta.shape
        n_pairs = SUMMARY_ENTRIES / (n_rows * n_outputs**2)
        return cls(inference, int(np.clip(np.sqrt(2 * n_pairs), *SUMMARY_COLUMNS)))

    @property
    def training(self) -> Training:
        return self.inference.training

    @cached_property
    def table(self) -> pd.DataFrame:
        """Its index holds the pairs of input columns."""
        pairs, labels = list(combinations(self._columns, 2)), self.training.column_labels
        with one_blas_thread():
            strengths, p_values = self._tests(pairs, [])
            clearest = np.argsort(p_values, kind="stable")[: min(np.sum(adjusted(p_values) < HELD_BELOW), MOST_HELD)]
            if len(clearest) and len(pairs) > 1:
                strengths, p_values = self._tests(pairs, [pairs[place] for place in clearest])
        columns = {"feature": [labels[first] for first, _ in pairs], "other": [labels[second] for _, second in pairs]}
        numbers = {"strength": strengths, "p_value": p_values, "p_adjusted": adjusted(p_values)}
        table = pd.DataFrame(columns | numbers, pd.Index(pairs, tupleize_cols=False))
        return table.sort_values(["p_value", "strength"], ascending=[True, False])

    def partial_residuals(self, pair: Pair) -> tuple[Array, Array]:
        """A working η of one output, less what the other columns add to it; and the precision of each row's."""
        training, (regression, eta) = self.training, self._additive
        roots = regression.working.roots[:, 0] + 1e-150
        steps = regression.working.residuals + regression.working.curvature_times(roots * eta)
        coefficients = regression.inverse @ (regression.functions.T @ steps)
        is_other = ~np.isin(self._functions[1], pair)
        heights = regression.working.residuals / roots + eta - self._functions[0][:, is_other] @ coefficients[is_other]
        return (heights @ training.link.units)[:, 0], roots[:, 0] ** 2

    @cached_property
    def _columns(self) -> list[int]:
        training, controls = self.training, self.inference.slopes.controls
        is_open = training.model.selected_.ravel() | self.inference.holds_all
        strongest = pd.unique(training.columns.owners[training.strongest]).tolist()
        held = (column for column in strongest if is_open[column] and 0 < len(controls.positions(column)) < MOST_LEVELS)
        return sorted(list(held)[: self.most_columns])

    @cached_property
    def _lines(self) -> dict[int, Array]:
        controls = self.inference.slopes.controls
        return {column: controls.values[:, controls.places(column, "line")] for column in self._columns}

    def _curves(self, column: int, size: int) -> Array:
        line = self._lines[column][:, 0]
        return Spline.of(line, self.training.weights, size * (column not in self.training.columns.levels))(line)

    @cached_property
    def _bends(self) -> dict[int, Array]:
        return {column: self._curves(column, 1) for column in self._columns}

    @cached_property
    def _functions(self) -> tuple[Array, Array]:
        """Those of the additive model, and the input column of each."""
        controls, rows = self.inference.slopes.controls, self.inference.slopes.controls.effective_rows
        size = int(np.clip(rows / ROWS_PER_FUNCTION / len(self._columns), 1, max(spline_size(rows) // 2, 1)))
        is_kept = (controls.kinds != "product") & ~(
            (controls.kinds == "curve") & np.isin(controls.owners[:, 0], self._columns)
        )
        curves = [self._curves(column, size) for column in self._columns]
        owners = np.r_[controls.owners[is_kept, 0], np.repeat(self._columns, [curve.shape[1] for curve in curves])]
        return side_by_side([*(controls.values[:, at : at + 1] for at in np.flatnonzero(is_kept)), *curves]), owners

    @cached_property
    def _additive(self) -> tuple[Regression, Array]:
        """Also returns its η."""
        training, values = self.training, self._functions[0]
        eta = refitted(training.likelihood, training.constant_eta, values, training.units)
        working = Working.of(training.likelihood, eta, training.units)
        return Regression(working, working.embed_each(values)), eta

    def _products(self, pair: Pair) -> Array:
        """Embedded. Those of the lines come first."""
        first, second = ((self._lines[column], self._bends[column]) for column in pair)
        return self._additive[0].working.embed_each(side_by_side([row_products(a, b) for a in first for b in second]))

    def _tests(self, pairs: list[Pair], held: list[Pair]) -> tuple[Array, Array]:
        """The strength and the p-value of each pair."""
        squares, p_values = np.zeros(len(pairs)), np.zeros((len(pairs), 2))
        if not pairs:
            return squares, squares
        training, regression = self.training, self._additive[0]
        working, blocks = regression.working, [regression.functions, *map(self._products, held)]
        regression = Regression(working, side_by_side(blocks)) if held else regression
        places = dict(zip(held, (np.arange(span.start, span.stop) for span in block_spans(blocks)[1:]), strict=True))
        questions = (Question(self._products(pair), dropped=places.get(pair, np.zeros(0, int))) for pair in pairs)
        partials = progress(training.model, regression.partials(questions), "pairs of columns", len(pairs))
        for place, ((first, second), partial) in enumerate(zip(pairs, partials, strict=True)):
            n_straight = working.n_outputs * self._lines[first].shape[1] * self._lines[second].shape[1]
            p_values[place], squares[place] = regression.score_tests(partial, n_straight)
        unit = np.abs(training.link.units).max() if working.n_outputs == 1 else 1.0
        return unit * np.sqrt(squares / working.total_curvature), simes(p_values)
