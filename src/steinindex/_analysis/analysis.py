"""Everything that is reported of one fit, each part worked out once and only when it is asked for."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from steinindex._analysis.naming import outcome_of, target_name
from steinindex._analysis.shapes import link_shape, term_shape
from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean
from steinindex._estimators.planning import named_columns
from steinindex._inference.band import Band
from steinindex._inference.contrasts import Scale
from steinindex._inference.credible import sets_table
from steinindex._inference.effects import Effects
from steinindex._inference.index_effects import QUARTILES, index_table
from steinindex._inference.responses import Trainings
from steinindex._inference.table import adjusted, weights_table
from steinindex._inference.training import Training

MOST_LISTED = 40  # coefficients; a longer table lists only those that are selected or significant
NEAREST = 5  # listed if there are none such
LEADING, MOST_PARTS = 3, 8  # indices, and indices and terms together, that are described one by one
SLOPE_ROWS = 2000
STEP = 0.25  # standard deviations of a column
MONOTONE = 0.5  # the mean slope over the mean size of the slope; below it a quarter of the effect runs the other way


@dataclass(frozen=True, eq=False)
class Analysis:
    training: Training  # its labels are text
    target: str
    scale_name: str = "response"
    level: float = 0.95  # one less it is the false discovery rate at which an effect counts as clear
    has_exposure: bool = False
    shares_indices: bool = False  # whether they were fitted to several responses, of which this is one

    @classmethod
    def of(
        cls,
        training: Training,
        target: str,
        names: list[str] | None = None,
        scale_name: str | None = None,
        **options: Any,
    ) -> Self:
        """`names` are those of the input columns, if the model has none. Survival is on the ratio scale by default."""
        options["scale_name"] = scale_name or ("ratio" if training.model.loss_ == "cox" else "response")
        columns = names or [_as_text(label) for label in training.column_labels]
        labels = list(map(str, training.labels)) if training.task.columns.levels else columns
        analysis = cls(replace(training, labels=labels, column_labels=columns), target, **options)
        # Where there can be no odds ratios, changes in probability say more than an empty table.
        return (
            replace(analysis, scale_name="response")
            if analysis.scale.is_odds and analysis.refitted.needs_ridge
            else analysis
        )

    @classmethod
    def of_each(cls, trainings: Trainings, target: str, names: list[str] | None = None, **options: Any) -> list[Self]:
        """One for each response. Several are called by their own names."""
        if not trainings.names:
            return [cls.of(trainings.one(), target, names, **options)]
        return [
            cls.of(trainings.one(own), target_name(trainings.model, None, own), names, shares_indices=shares, **options)
            for own, shares in zip(trainings.names, trainings.model.shares_indices_.tolist(), strict=True)
        ]

    @property
    def model(self) -> Any:
        return self.training.model

    @cached_property
    def scale(self) -> Scale:
        return Scale.of(self.model, self.scale_name)

    @property
    def owners(self) -> Array:
        return self.training.task.columns.owners

    def names_of(self, columns: Array) -> list[str]:
        return [self.training.column_labels[column] for column in columns]

    @cached_property
    def adjusted_for(self) -> Array:
        """Mask of the input columns, like `clear` and `non_monotone`."""
        columns = self.training.task.columns
        return np.isin(np.arange(columns.count), named_columns(self.model, "adjust_for", columns))

    # Effects

    @cached_property
    def refitted(self) -> Effects:
        return Effects(self.training)

    @cached_property
    def effects(self) -> pd.DataFrame:
        return self.refitted.table(self.level, self.scale_name)

    @cached_property
    def clearest(self) -> pd.DataFrame:
        """A row of `effects` for each coefficient: of several classes, the one that it moves most clearly."""
        count = len(self.owners)
        ratios = self._z(self.effects).reshape(-1, count)
        return self.effects.iloc[ratios.argmax(axis=0) * count + np.arange(count)].reset_index(drop=True)

    @cached_property
    def is_clear(self) -> Array:
        """For each coefficient."""
        return (self.clearest["p_adjusted"] < 1 - self.level).to_numpy()

    @cached_property
    def clear(self) -> Array:
        return self.training.task.columns.summed(self.is_clear) > 0

    @cached_property
    def non_monotone(self) -> Array:
        """The columns that matter to the model, in a way that changes direction from row to row."""
        model, training, count = self.model, self.training, self.training.task.columns.count
        is_number = model.support_.ravel().copy()
        is_number[list(training.task.columns.levels)] = False
        strongest = np.argsort(-model.feature_importances_.ravel(), kind="stable")
        turns = np.zeros(count, bool)
        for column in strongest[is_number[strongest]][:MOST_LISTED].tolist():
            changes = self._slopes(column)
            changes = changes[:, np.abs(changes).sum(axis=0).argmax()]
            turns[column] = abs(changes.sum()) < MONOTONE * np.abs(changes).sum()
        if not turns.any():  # which spares the tests, the costly part
            return turns
        firsts = np.searchsorted(self.owners, np.arange(count)).clip(max=len(self.owners) - 1)
        return turns & (adjusted(self.weights["p_feature"].to_numpy()[firsts]) < 1 - self.level)

    @cached_property
    def listed(self) -> Array:
        """The coefficients worth a row, the clearest first and those adjusted for last. A factor's stay together."""
        columns, ratios = self.training.task.columns, self._z(self.clearest)
        strengths = np.zeros(columns.count)
        np.maximum.at(strengths, self.owners, ratios)
        is_plain = ~(self.clear | self.non_monotone)[self.owners]
        keys = self.owners, -strengths[self.owners], is_plain, self.adjusted_for[self.owners]
        if len(ratios) <= MOST_LISTED:
            return np.lexsort(keys)
        order = np.lexsort([-ratios, *keys])  # some levels may not be shown, so their own order gives way
        is_single = np.bincount(self.owners)[self.owners] == 1
        is_chosen = (self.model.selected_.ravel() | self.adjusted_for | self.non_monotone)[self.owners]
        worthy = self.is_clear | (is_chosen & (is_single | (ratios == strengths[self.owners])))
        return order[worthy[order]] if (worthy & ~self.adjusted_for[self.owners]).any() else order[:NEAREST]

    def first_levels(self, coefficients: Array, most: int) -> Array:
        """Those that are among the first `most` of their factor, so that one factor does not crowd out the rest."""
        owners = pd.Series(self.owners[coefficients])
        return coefficients[owners.groupby(owners).cumcount().to_numpy() < most]

    # Indices and terms

    @cached_property
    def weights(self) -> pd.DataFrame:
        """The table of `infer`, for standardised columns."""
        return weights_table(self.training, self.level, standardize=True)

    @cached_property
    def standardized(self) -> Array:
        """The model's directions for columns of unit variance, each of length 1: (coefficients, k)."""
        return self.training.directions / np.linalg.norm(self.training.directions, axis=0)

    @property
    def is_mixture(self) -> bool:
        """Whether the user has set up one index as the subject of the study."""
        return self.model.n_components_ <= 1 and bool(self.model.positive)

    @property
    def has_shares(self) -> bool:
        return self.is_mixture and bool(self.model.n_components_)

    @cached_property
    def shares(self) -> pd.DataFrame:
        """Those of a mixture, the largest first."""
        table = weights_table(self.training, self.level, standardize=True, shares=True)
        wanted = ~self.adjusted_for[self.owners] & ((table["estimate"] > 0) | (len(table) <= MOST_LISTED))
        return table[wanted].sort_values("estimate", ascending=False, kind="stable")

    @cached_property
    def index_effects(self) -> pd.DataFrame:
        return index_table(self.refitted, self.weights, self.level, self.scale_name, QUARTILES)

    @cached_property
    def band(self) -> Band:
        return Band.of(self.training)

    @cached_property
    def link(self) -> str:
        return link_shape(self.model, self._indices, max(self.n_leading, 1))

    @cached_property
    def n_leading(self) -> int:
        """How many indices are among the parts that move η most. The first always is."""
        if self.is_mixture:
            return int(self.model.n_components_)
        sizes = sorted([*self._term_sizes.values(), *self._index_sizes], reverse=True)[:MOST_PARTS]
        return max(sum(size >= sizes[-1] for size in self._index_sizes), min(self.model.n_components_, 1))

    @property
    def leading_terms(self) -> list[int]:
        return list(self.terms)[: MOST_PARTS - self.n_leading]

    @property
    def terms_lead(self) -> bool:
        """Whether a term moves η more than any index does."""
        return max(self._term_sizes.values(), default=0.0) > max(self._index_sizes, default=0.0)

    @cached_property
    def terms(self) -> dict[int, str]:
        """Each term in a few words, by input column. The one that moves η most comes first."""
        key, kept, classes = (
            self.training.task.columns.key,
            self._row_weights > 0,
            getattr(self.model, "classes_", None),
        )
        order = sorted(self._term_sizes, key=lambda column: -self._term_sizes[column])
        return {own: term_shape(self.model.terms_[key(own)], self._term_numbers[own][kept], classes) for own in order}

    @cached_property
    def sets(self) -> pd.DataFrame:
        """The credible sets in which a selected column has stand-ins."""
        selected = self.model.selected_.ravel()
        if self.model.structure_ == "low_rank" or not (selected & ~self.adjusted_for).any() or self.is_mixture:
            return pd.DataFrame(columns=["set", "feature", "probability"])
        table = sets_table(self.training, self.level)
        return table.groupby("set").filter(lambda own: len(own) > 1 and selected[own.index].any())

    @property
    def stand_ins(self) -> list[dict[str, float]]:
        """For each of those sets, its members' probabilities."""
        return [dict(zip(own["feature"], own["probability"], strict=True)) for _, own in self.sets.groupby("set")]

    @property
    def outcome(self) -> str:
        return outcome_of(self.model, self.target, self.has_exposure)

    @property
    def _row_weights(self) -> Array:
        return self.training.task.likelihood.weights

    @cached_property
    def _some_rows(self) -> Array:
        rows = np.flatnonzero(self._row_weights)
        return rows[:: -(-len(rows) // SLOPE_ROWS)]

    @property
    def _indices(self) -> Array:
        return self.training.link_input[:, : self.model.n_components_]

    @cached_property
    def _term_numbers(self) -> dict[int, Array]:
        return self.model._numbers_of(self.training.plain_design, self.model._term_columns)

    @cached_property
    def _term_sizes(self) -> dict[int, float]:
        """The variance of what each adds to η."""
        pairs = zip(self._term_numbers.items(), self.model.terms_.values(), strict=True)
        return {
            column: float(np.sum(weighted_mean(term.at(seen) ** 2, self._row_weights)))
            for (column, seen), term in pairs
        }

    @cached_property
    def _index_sizes(self) -> list[float]:
        """Likewise for the first few, from how η changes when an index is put at its mean."""
        link, indices = self.model.link_, self._indices[self._some_rows]
        eta, k = link.of_indices(indices), indices.shape[1]
        most = 1 if self.training.is_kernel else LEADING  # its further indices mean little one by one
        changes = (eta - link.of_indices(indices * (np.arange(k) != a)) for a in range(min(k, most)))
        return [float((own @ link.units).var(axis=0).sum()) for own in changes]

    def _z(self, table: pd.DataFrame) -> Array:
        """Grows with the evidence, even where p-values have all rounded to zero."""
        estimates, errors, p_values = (table[name].to_numpy() for name in ("estimate", "std_error", "p_value"))
        with np.errstate(invalid="ignore", divide="ignore"):
            ratios = np.abs(estimates * np.log(estimates) if self.scale.is_ratio else estimates) / errors
            return np.nan_to_num(np.where(p_values > 0, -np.log(p_values), 1e3 + ratios))

    def _slopes(self, column: int) -> Array:
        """Central differences of the model's η in a column of numbers, at some rows."""
        training, model = self.training, self.model
        rows, (position,) = self._some_rows, training.task.columns.coefficients_of(column)
        indices, step = self._indices[rows], STEP * training.directions[position]
        changes = (model.link_.of_indices(indices + step) - model.link_.of_indices(indices - step)) @ model.link_.units
        if (term := model.terms_.get(training.task.columns.key(column))) is not None:
            numbers = self._term_numbers[column][rows]
            step = STEP * training.plain_design.statistics.scale[position]
            changes += (term.at(numbers + step) - term.at(numbers - step)).reshape(changes.shape)
        return changes


def _as_text(label: Any) -> str:
    return label if isinstance(label, str) else str(np.ravel(label).tolist())
