"""Everything that is inferred of one fit. Each part is worked out once, and only when it is asked for."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from steinindex._common.aliases import Array
from steinindex._estimators.training import Training
from steinindex._inference.background import Background
from steinindex._inference.controls import Controls
from steinindex._inference.estimates import adjusted, simes
from steinindex._inference.held import held_beside
from steinindex._inference.linearised import Linearisation
from steinindex._inference.predictor import Predictor
from steinindex._inference.scales import Scale
from steinindex._inference.second_test import CONFIRMED, second_test
from steinindex._inference.slopes import Effects, Slopes
from steinindex._inference.tangent import Tangent
from steinindex._inference.weights import Weights

NOTABLE = 0.25  # an adjusted p-value above this is no discovery, and is not worth a second search
BEYOND_DOUBT = 0.05  # a p-value, times the number of columns


@dataclass(frozen=True, eq=False)
class Inference:
    training: Training
    _effects: dict[bool, Effects] = field(default_factory=dict)

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.training)

    @property
    def holds_all(self) -> bool:
        """Whether every other column is held fixed while one is measured."""
        return len(self.training.strongest) <= self.predictor.room

    @cached_property
    def slopes(self) -> Slopes:
        training, predictor = self.training, self.predictor
        if self.holds_all or not predictor.is_memorised:
            held = np.sort(training.strongest) if self.holds_all else held_beside(predictor)
            return Slopes(predictor, Controls.of(training, held), None)
        controls = Controls.of(training, self._unshrunk())
        return Slopes(predictor, controls, Background.of(training, self.linearisation.kernel, controls.values))

    def effects(self, scale: Scale) -> Effects:
        if scale.is_of_means not in self._effects:
            self._effects[scale.is_of_means] = self.slopes.effects(scale)
        return self._effects[scale.is_of_means]

    @cached_property
    def tangent(self) -> Tangent:
        return Tangent.of(self.predictor)

    @cached_property
    def weights(self) -> Weights | None:
        """None if the model has no index, or one that no regression can follow."""
        training = self.training
        is_followed = not self.predictor.is_memorised or (training.has_trend and training.link.kernel is None)
        if not (training.directions.size and is_followed):
            return None
        excluded = np.isin(training.columns.owners, training.only_in_terms) | ~training.design.statistics.varies
        return Weights(self.slopes, self.tangent, excluded)

    @cached_property
    def linearisation(self) -> Linearisation:
        return Linearisation([self.predictor])

    @cached_property
    def p_features(self) -> Array:
        """For each input column, the test that it matters in any way.

        On wide data the second test is the one that allows for the search. It takes rows to be independent and of
        equal weight, and where they are, the first test has only to confirm it.
        """
        first, second, are_alike = self._first_tests, self.least_p, self.training.rows_are_alike
        return np.where(are_alike & (second > 0) & (first < CONFIRMED), second, np.maximum(first, second))

    @cached_property
    def least_p(self) -> Array:
        """For each input column. On wide data the search may have chosen one in place of another that matters."""
        training = self.training
        if self.holds_all or training.low_rank_moves:
            return np.zeros(training.columns.count)
        return second_test(self.linearisation, self.doubted(self._first_tests))

    def doubted(self, p_values: Array) -> Array:
        """The input columns that are selected or may be discoveries, the clearest first."""
        is_doubted = self.training.model.selected_.ravel() | (adjusted(p_values) < NOTABLE)
        is_doubted[self.training.adjusted_for] = False
        return np.flatnonzero(is_doubted)[np.argsort(p_values[is_doubted], kind="stable")]

    @cached_property
    def _first_tests(self) -> Array:
        """The effect's own test is among them, so that the two cannot contradict each other."""
        training, columns = self.training, self.training.columns
        tests = self.slopes.tests()
        if self.weights is not None and not self.holds_all:
            of_weights = simes(self.weights.coefficients.p_values, columns.owners, columns.count)
            tests[:, 0] = np.where(np.isnan(tests[:, 0]), of_weights, tests[:, 0])
        effects = self.effects(Scale(training.model, is_ratio=False)).estimates
        return simes(np.column_stack([simes(effects.p_values, columns.owners, columns.count), tests]))

    def _unshrunk(self) -> Array:
        """Beside a background: the confounders, the factors, and the chosen columns that are beyond doubt.

        One that the search chose in place of a column that matters would hide that column, whose interval would miss.
        """
        training, columns = self.training, self.training.columns
        chosen = np.setdiff1d(np.flatnonzero(training.model.selected_), training.adjusted_for)
        is_sure = columns.summed(training.design.statistics.varies) > 1
        is_sure[chosen] |= second_test(self.linearisation, chosen)[chosen] * columns.count < BEYOND_DOUBT
        order, owners = training.strongest, columns.owners[training.strongest]
        return np.union1d(order[np.isin(owners, training.adjusted_for)], order[is_sure[owners]][: self.predictor.room])
