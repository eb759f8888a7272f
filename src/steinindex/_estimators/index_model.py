"""What IndexRegressor and IndexClassifier share: parameters, the call to the search, and fitted attributes."""

import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, check_random_state
from tqdm.auto import tqdm

from steinindex._design import Design
from steinindex._estimators.projection import Projection
from steinindex._estimators.validation import checked_per_row, require_choice, require_count
from steinindex._losses import Loss
from steinindex._search import constants
from steinindex._search.choice import Result, search
from steinindex._search.growth import LOW_RANK, SPARSE
from steinindex._search.heldout import Folds
from steinindex._search.low_rank import LowRank
from steinindex._search.rows import arrange_rows
from steinindex._search.structured import Plan
from steinindex._search.task import Task
from steinindex._solvers.unfolding import square_unfolding
from steinindex._threads import blas_threads_for
from steinindex._typing import Array
from steinindex._warnings import NoSignalWarning
from steinindex.densities._resolve import is_auto, resolve

LEAST_ROWS = 5


class IndexModel(Projection):
    n_components: int | str
    structure: str
    link: str
    density: Any
    n_nonzero: int | None
    rank: int | None
    always_include: Any
    cv: Any
    random_state: Any
    verbose: bool

    def _fit(self, design: Design, loss: Loss, policy: str, groups: Any, keys: Sequence[Array]) -> None:
        """Run the search and store what it found. `keys` are what defines a row besides X, with y last."""
        seed = int(check_random_state(self.random_state).randint(2**31))
        with blas_threads_for(design), tqdm(disable=not self.verbose, leave=False, unit=" stages") as bar:

            def announce(stage: str) -> None:
                bar.set_description(stage, refresh=False)
                bar.update()

            forced = self._forced_columns(design)
            plan = self._plan(design, len(loss.constant()), policy, forced)
            weights, folds = self._arranged_rows(design, keys, groups, seed)
            density = None if is_auto(self.density) else resolve(self.density, design)
            task = Task(design, loss, self.link, forced, density).reweighted(weights)
            fixed = self.structure == "auto" and plan.size is not None
            result = search(task, plan, folds, "fixed" if fixed else self.structure, announce)
        self._store(result, design.sample_shape)
        if not self.n_components_:
            message = "No column or direction of X explains y better than chance, so the model is a constant."
            warnings.warn(message, NoSignalWarning, stacklevel=3)

    def _store(self, result: Result, shape: tuple[int, ...]) -> None:
        model, structured = result.model, result.structured.structure
        self.n_components_ = model.directions.shape[1]
        self.components_ = model.directions.T.reshape(self.n_components_, *shape)
        self.mean_ = model.mean.reshape(shape)
        self.link_ = model.link
        self.support_ = model.support.reshape(shape)
        self.selected_ = structured.support(model.support.size).reshape(shape) & (structured.name == "sparse")
        self.feature_importances_ = model.importances.reshape(shape)
        self.structure_ = model.structure
        self.loss_ = model.loss
        ranks = structured.ranks if isinstance(structured, LowRank) and model.structure == "low_rank" else []
        self.rank_ = max(ranks, default=None)
        self.factors_ = None if self.rank_ is None else _factors(self.components_, self.rank_)

    def _plan(self, design: Design, n_outputs: int, policy: str, forced: Array) -> Plan:
        require_count("n_components", self.n_components, "auto")
        require_choice("structure", self.structure, ("auto", "sparse", "low_rank", "dense"))
        require_choice("link", self.link, ("auto", "linear", "monotone"))
        require_count("n_nonzero", self.n_nonzero, None)
        require_count("rank", self.rank, None)
        if self.link == "monotone" and n_outputs > 1:
            raise ValueError('link="monotone" needs two classes; more have no single direction to increase in.')
        n_varying, n_rows = int(design.statistics.varies.sum()), np.count_nonzero(design.weights)
        limits = {
            "the number of columns of X that vary": n_varying,
            "the number of rows less two": n_rows - 2,
            "n_nonzero": self.n_nonzero or n_varying,
            f"what link={self.link!r} can use": n_varying if self.link == "auto" else n_outputs,
        }
        for name, asked, bounds in (
            ("n_components", self.n_components, limits),
            ("n_nonzero", self.n_nonzero, dict(list(limits.items())[:2])),
        ):
            for reason, limit in bounds.items():
                if isinstance(asked, Integral) and asked > limit:
                    raise ValueError(f"{name}={asked} exceeds {reason}, which is {limit}.")
        if self.n_nonzero and self.n_nonzero < len(forced):
            raise ValueError(
                f"n_nonzero={self.n_nonzero} leaves no room for the {len(forced)} columns of always_include."
            )
        size = self.n_nonzero or self.rank
        if isinstance(self.n_components, str):
            fewest, most = int(bool(size or len(forced))), min(*limits.values(), max(constants.MOST_INDICES, n_outputs))
        else:
            fewest = most = int(self.n_components)
        return Plan(self._families(design, forced), fewest, most, size, policy)

    def _families(self, design: Design, forced: Array) -> tuple[Any, ...]:
        for name, value, structure in (("n_nonzero", self.n_nonzero, "sparse"), ("rank", self.rank, "low_rank")):
            if value and self.structure not in ("auto", structure):
                raise ValueError(f"{name} applies to structure={structure!r}, not to structure={self.structure!r}.")
        if self.n_nonzero and self.rank:
            raise ValueError("Give n_nonzero for a sparse fit or rank for a low-rank one, not both.")
        side = min(square_unfolding(design.sample_shape).shape) if len(design.sample_shape) > 1 else 1
        if self.rank or self.structure == "low_rank":
            if side == 1:
                raise ValueError(
                    f"A low-rank fit needs matrix or tensor samples, but they have shape {design.sample_shape}."
                )
            if (self.rank or 1) > side:
                raise ValueError(
                    f"rank={self.rank} exceeds {side}, the most that samples of shape {design.sample_shape} allow."
                )
            return (LOW_RANK,)
        roomy = side > 1 and np.count_nonzero(design.weights) > 2 * sum(square_unfolding(design.sample_shape).shape)
        return (
            (SPARSE, LOW_RANK)
            if roomy and self.structure == "auto" and not self.n_nonzero and not len(forced)
            else (SPARSE,)
        )

    def _forced_columns(self, design: Design) -> Array:
        wanted = np.atleast_1d([] if self.always_include is None else self.always_include)
        if wanted.dtype == bool:
            if wanted.size != design.n_columns:
                raise ValueError(
                    f"always_include is a mask of {wanted.size} values, but X has {design.n_columns} columns."
                )
            columns = np.flatnonzero(wanted)
        elif wanted.dtype.kind in "OU":
            positions = {name: position for position, name in enumerate(getattr(self, "feature_names_in_", ()))}
            if unknown := [str(name) for name in wanted if name not in positions]:
                raise ValueError(f"always_include names columns that X does not have: {unknown}.")
            columns = np.array([positions[name] for name in wanted], int)
        elif wanted.size and (wanted.dtype.kind not in "iu" or wanted.min() < 0 or wanted.max() >= design.n_columns):
            raise ValueError(f"always_include must hold names, a mask, or positions from 0 to {design.n_columns - 1}.")
        else:
            columns = wanted.astype(int)
        columns = np.unique(columns)
        return columns[design.statistics.varies[columns]]

    def _arranged_rows(self, design: Design, keys: Sequence[Array], groups: Any, seed: int) -> tuple[Array, Folds]:
        if groups is not None:
            groups = np.unique(checked_per_row(groups, "groups", design.n_rows, None), return_inverse=True)[1]
            if len(np.unique(groups[design.weights > 0])) < 2:
                raise ValueError("groups has one value only; at least two are needed to hold one out.")
        if self.cv is None or isinstance(self.cv, Integral):
            if (n_folds := constants.FOLDS if self.cv is None else int(self.cv)) < 2:
                raise ValueError(f"cv must be at least 2 folds, a splitter or a list of splits; got {self.cv!r}.")
            return arrange_rows(design, keys, n_folds, groups, None, seed)
        rows = np.arange(design.n_rows)
        splits = check_cv(self.cv, keys[-1], classifier=is_classifier(self)).split(rows[:, None], keys[-1], groups)
        usable = [
            (rows[train], rows[test])
            for train, test in splits
            if design.weights[train].any() and design.weights[test].any()
        ]
        if not usable:
            raise ValueError("cv gives no split with rows on both sides.")
        given = Folds(np.column_stack([np.isin(rows, train) for train, _ in usable]), [test for _, test in usable])
        return arrange_rows(design, keys, len(usable), groups, given, seed)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.target_tags.required = True
        return tags


def _factors(components: Array, rank: int) -> tuple[Array, Array]:
    """Left and right factors, such that each component's unfolding is left[a] @ right[a].T."""
    matrices = square_unfolding(components.shape[1:]).unfold(components.reshape(len(components), -1))
    left, singular, right = np.linalg.svd(matrices, full_matrices=False)
    return left[:, :, :rank] * singular[:, None, :rank], right[:, :rank].mT
