"""Everything that is reported of one fit, each part worked out once and only when it is asked for."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from steinindex._analysis.naming import outcome_of, target_name
from steinindex._analysis.shapes import link_shape, term_shape
from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean
from steinindex._common.threads import one_blas_thread
from steinindex._estimators.training import Training
from steinindex._estimators.trainings import Trainings
from steinindex._inference.band import Band
from steinindex._inference.credible import Sets
from steinindex._inference.effects import adjusted_apart, effects_table
from steinindex._inference.hazards import hazards_table
from steinindex._inference.index_effects import QUARTILES, index_table
from steinindex._inference.inference import Inference
from steinindex._inference.interactions import Pairs
from steinindex._inference.scales import Scale
from steinindex._inference.table import weights_table

MOST_LISTED = 40  # coefficients; a longer table lists only those that are selected or significant
NEAREST = 5  # listed if there are none such
LEADING, MOST_PARTS = 3, 8  # indices, and indices and terms together, that are described one by one
SIZING_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Analysis:
    training: Training  # its labels are text
    target: str
    scale_name: str = "response"
    level: float = 0.95  # one less it is the false discovery rate at which an effect counts as clear
    has_exposure: bool = False
    shares_indices: bool = False  # whether they were fitted to several responses, of which this is one
    by: Any = None  # as for `effects`, like `between`
    between: Any = None
    prior: Any = None  # as for `credible_sets`
    _term_shapes: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        training: Training,
        target: str,
        names: list[str] | None = None,
        scale_name: str | None = None,
        **options: Any,
    ) -> Self:
        """`names` are those of the input columns, if the model has none. The default scale is the model's own."""
        options["scale_name"] = scale_name or ("ratio" if training.model.loss_ in ("cox", "ordinal") else "response")
        columns = names or [_as_text(label) for label in training.column_labels]
        labels = list(map(str, training.labels)) if training.columns.levels else columns
        return cls(replace(training, labels=labels, column_labels=columns), target, **options)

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
        return self.training.columns.owners

    def names_of(self, columns: Array | list[int]) -> list[str]:
        return [self.training.column_labels[column] for column in columns]

    @cached_property
    def adjusted_for(self) -> Array:
        """Mask of the input columns, like `clear` and `matters`."""
        return np.isin(np.arange(self.training.columns.count), self.training.adjusted_for)

    # Effects

    @cached_property
    def inference(self) -> Inference:
        return Inference(self.training)

    @cached_property
    def effects(self) -> pd.DataFrame:
        return effects_table(self.inference, self.level, self.scale_name, between=self.between)

    @cached_property
    def subgroups(self) -> pd.DataFrame | None:
        """The effects within the subgroups of `by`."""
        if self.by is None:
            return None
        return effects_table(self.inference, self.level, self.scale_name, self.by, self.between)

    @property
    def by_name(self) -> str:
        return str(self.training.column_labels[self.training.column_of(self.by, "by")])

    @cached_property
    def interactions(self) -> pd.DataFrame:
        """The regression behind the table is large, and is not kept."""
        return Pairs.of_summary(self.inference).table

    @property
    def clear_pairs(self) -> pd.DataFrame:
        """The rows of `interactions` that are clear, the strongest first."""
        table = self.interactions
        return table[table["p_adjusted"] < 1 - self.level].sort_values("strength", ascending=False, kind="stable")

    @cached_property
    def hazards(self) -> pd.DataFrame | None:
        """The tests of proportional hazards."""
        return hazards_table(self.inference) if self.scale.is_hazard else None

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
        return self.training.columns.summed(self.is_clear) > 0

    @cached_property
    def matters(self) -> Array:
        """The columns that have a clear effect, or that the test of any effect at all is sure of."""
        with one_blas_thread():
            p_values = adjusted_apart(self.inference.p_features, self.adjusted_for)
        return self.clear | (p_values < 1 - self.level)

    @cached_property
    def sizes(self) -> Array:
        """For each coefficient, the least effect that its interval allows for a standard deviation of its column."""
        ends = self.clearest[["lower", "upper"]].to_numpy()
        with np.errstate(divide="ignore"):
            lower, upper = (np.log(ends) if self.scale.is_ratio else ends).T
        steps = (
            (self.clearest["end"] - self.clearest["start"]).abs().fillna(1).to_numpy() if "end" in self.clearest else 1
        )
        return np.nan_to_num(np.maximum(lower, -upper).clip(0)) / steps * self.training.design.statistics.scale

    @cached_property
    def listed(self) -> Array:
        """The coefficients worth a row. A factor's stay together, and those adjusted for come last.

        Clear effects come by size, and then the others by their evidence.
        """
        columns, owners, evidence = self.training.columns, self.owners, self._z(self.clearest)
        strengths = np.zeros(columns.count)
        np.maximum.at(strengths, owners, evidence)
        sizes = columns.summed((self.sizes * self.is_clear) ** 2)
        by_column = -strengths, ~(self.matters | self.singled_out), -sizes, self.adjusted_for
        keys = owners, *(key[owners] for key in by_column)
        if len(owners) <= MOST_LISTED:
            return np.lexsort(keys)
        order = np.lexsort([-evidence, *keys])  # some levels may not be shown, so their own order gives way
        is_chosen = (self.model.selected_.ravel() | self.adjusted_for | self.matters | self.singled_out)[owners]
        worthy = self.is_clear | (is_chosen & (evidence == strengths[owners]))
        return order[worthy[order]] if (worthy & ~self.adjusted_for[owners]).any() else order[:NEAREST]

    def in_order(self, mask: Array) -> list[str]:
        """The names of these input columns, as they are `listed`."""
        owners = pd.unique(np.r_[self.owners[self.listed], np.flatnonzero(mask)])
        return self.names_of(owners[mask[owners]])

    def first_levels(self, coefficients: Array, most: int) -> Array:
        """Those that are among the first `most` of their factor, so that one factor does not crowd out the rest."""
        owners = pd.Series(self.owners[coefficients])
        return coefficients[owners.groupby(owners).cumcount().to_numpy() < most]

    # Indices and terms

    @cached_property
    def weights(self) -> pd.DataFrame:
        """The table of `infer`, for standardised columns."""
        return weights_table([self.inference], self.level, standardize=True)

    @cached_property
    def standardized(self) -> Array:
        """The model's directions for columns of unit variance, each of length 1: (coefficients, k)."""
        return self.training.directions / np.linalg.norm(self.training.directions, axis=0)

    def weight_sizes(self, a: int) -> Array:
        """In one index, and zero for the columns that it does not use. Debiased ridge is too noisy to rank by."""
        fitted, freed = self.standardized[:, a], self.weights.loc[self.weights["component"] == a, "estimate"]
        return np.abs(fitted if self.inference.slopes.background else np.nan_to_num(freed) * (fitted != 0))

    def leading_weights(self, a: int) -> pd.DataFrame:
        """The rows of `weights` for the columns that one index uses, the heaviest first."""
        used = np.flatnonzero(self.standardized[:, a])
        order = used[np.argsort(-self.weight_sizes(a)[used], kind="stable")]
        return self.weights[self.weights["component"] == a].iloc[order]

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
        table = weights_table([self.inference], self.level, standardize=True, shares=True)
        wanted = ~self.adjusted_for[self.owners] & ((table["estimate"] > 0) | (len(table) <= MOST_LISTED))
        return table[wanted].sort_values("estimate", ascending=False, kind="stable")

    @cached_property
    def index_effects(self) -> pd.DataFrame:
        return index_table(self.inference, self.level, self.scale_name, QUARTILES)

    @cached_property
    def band(self) -> Band:
        return Band(self.inference)

    @cached_property
    def link(self) -> str:
        with one_blas_thread():
            return link_shape(self.band, max(self.n_leading, 1)) if self.model.n_components_ else "flat"

    @cached_property
    def n_leading(self) -> int:
        """How many indices are among the parts that move η most. The first always is."""
        if self.is_mixture:
            return int(self.model.n_components_)
        sizes = sorted([*self._term_sizes.values(), *self._index_sizes], reverse=True)[:MOST_PARTS]
        return max(sum(size >= sizes[-1] for size in self._index_sizes), min(self.model.n_components_, 1))

    @property
    def leading_terms(self) -> list[int]:
        return self.terms[: MOST_PARTS - self.n_leading]

    @cached_property
    def terms(self) -> list[int]:
        """The input columns that have one. The term that moves η most comes first."""
        return sorted(self._term_sizes, key=lambda column: -self._term_sizes[column])

    def term_shape(self, column: int) -> str:
        if column not in self._term_shapes:
            with one_blas_thread():
                self._term_shapes[column] = term_shape(self.inference, column, bool(self.matters[column]))
        return self._term_shapes[column]

    @cached_property
    def fine_mapping(self) -> Sets:
        """Empty if the model's weights are of low rank or those of a mixture."""
        if self.model.structure_ == "low_rank" or self.adjusted_for.all() or self.is_mixture:
            return Sets(pd.DataFrame(columns=["set", "feature", "probability", "purity"]), np.zeros(0))
        return Sets.of(self.inference.linearisation, self.level, self.prior, self.inference.p_features)

    @property
    def sets(self) -> pd.DataFrame:
        return self.fine_mapping.table

    @cached_property
    def singled_out(self) -> Array:
        """Mask of the input columns that are a credible set by themselves."""
        return np.isin(np.arange(len(self.adjusted_for)), self.sets.index[~self.sets["set"].duplicated(keep=False)])

    @property
    def stand_ins(self) -> list[dict[str, float]]:
        """For each of the larger sets, its members' probabilities."""
        larger = (members for _, members in self.sets.groupby("set") if len(members) > 1)
        return [dict(zip(members["feature"], members["probability"], strict=True)) for members in larger]

    @property
    def outcome(self) -> str:
        return outcome_of(self.model, self.target, self.has_exposure)

    @cached_property
    def _term_sizes(self) -> dict[int, float]:
        """The variance of what each adds to η."""
        training = self.training
        squares = ((column, term.at(training.numbers[column]) ** 2) for column, term in training.terms.items())
        return {column: float(np.sum(weighted_mean(each, training.weights))) for column, each in squares}

    @cached_property
    def _index_sizes(self) -> list[float]:
        """Likewise for the first few, from how η changes when an index is put at its mean."""
        link, rows = self.model.link_, np.flatnonzero(self.training.weights)
        indices = self.training.indices[rows[:: -(-len(rows) // SIZING_ROWS)]]
        eta, k = link.of_indices(indices), indices.shape[1]
        most = 1 if link.kernel else LEADING  # its further indices mean little one by one
        changes = (eta - link.of_indices(indices * (np.arange(k) != a)) for a in range(min(k, most)))
        return [float((own @ link.units).var(axis=0).sum()) for own in changes]

    def _z(self, table: pd.DataFrame) -> Array:
        """Grows with the evidence, even where p-values have all rounded to zero."""
        estimates, errors, p_values = (table[name].to_numpy() for name in ("estimate", "std_error", "p_value"))
        with np.errstate(invalid="ignore", divide="ignore"):
            ratios = np.abs(estimates * np.log(estimates) if self.scale.is_ratio else estimates) / errors
            return np.nan_to_num(np.where(p_values > 0, -np.log(p_values), 1e3 + ratios))


def _as_text(label: Any) -> str:
    return label if isinstance(label, str) else str(np.ravel(label).tolist())
