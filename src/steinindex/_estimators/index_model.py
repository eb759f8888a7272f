"""What IndexRegressor and IndexClassifier share: parameters, the call to the search, and fitted attributes."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils import Tags, check_random_state
from tqdm.auto import tqdm

from steinindex._design import Design
from steinindex._estimators.planning import forced_columns, plan_for, weights_and_folds
from steinindex._estimators.projection import Projection
from steinindex._losses import Loss
from steinindex._search.choice import Result, search
from steinindex._search.low_rank import LowRank
from steinindex._search.task import Task
from steinindex._solvers.unfolding import square_unfolding
from steinindex._threads import one_blas_thread
from steinindex._typing import Array
from steinindex._warnings import NoSignalWarning
from steinindex.densities._resolve import is_auto, resolve

LEAST_ROWS = 5


class IndexModel(Projection):
    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        structure: str = "auto",
        link: str = "auto",
        density: Any = "auto",
        n_nonzero: int | None = None,
        rank: int | None = None,
        always_include: Any = None,
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.structure = structure
        self.link = link
        self.density = density
        self.n_nonzero = n_nonzero
        self.rank = rank
        self.always_include = always_include
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _fit(self, design: Design, loss: Loss, policy: str, groups: Any, keys: Sequence[Array]) -> None:
        """Run the search and store what it found. `keys` are what defines a row besides X, with y last."""
        seed = int(check_random_state(self.random_state).randint(2**31))
        with (
            one_blas_thread(None if self.n_jobs is None else effective_n_jobs(self.n_jobs)),
            tqdm(disable=not self.verbose, leave=False, unit=" stages") as bar,
        ):

            def announce(stage: str) -> None:
                bar.set_description(stage, refresh=False)
                bar.update()

            forced = forced_columns(self, design)
            plan = plan_for(self, design, len(loss.constant()), policy, len(forced))
            weights, folds = weights_and_folds(self, design, keys, groups, seed)
            density = None if is_auto(self.density) else resolve(self.density, design.reweighted(weights))
            task = Task(design, loss, self.link, forced, density).reweighted(weights)
            result = search(task, plan, folds, announce)
        if (found := result.model.directions.shape[1]) < plan.fewest_indices:
            raise ValueError(
                f"The data hold only {found} distinct directions, fewer than {plan.fewest_indices} asked for."
            )
        self._store(result, design.sample_shape)
        if not self.n_components_:
            message = "No column or direction of X explains y better than chance, so the model is a constant."
            warnings.warn(message, NoSignalWarning, stacklevel=4)

    def _store(self, result: Result, shape: tuple[int, ...]) -> None:
        model, structured = result.model, result.structured.structure
        self.n_components_ = model.directions.shape[1]
        self.components_ = model.directions.T.reshape(self.n_components_, *shape)
        self.mean_ = model.mean.reshape(shape)
        self.link_ = model.link
        self.support_ = model.support.reshape(shape)
        self.selected_ = structured.support(model.support.size).reshape(shape) & (
            structured.name == "sparse" and self.n_components_ > 0
        )
        self.feature_importances_ = model.importances.reshape(shape)
        self.structure_ = model.structure
        self.loss_ = model.loss
        ranks = structured.ranks if isinstance(structured, LowRank) and model.structure == "low_rank" else []
        self.rank_ = max(ranks, default=None)
        self.factors_ = None if self.rank_ is None else _factors(self.components_, self.rank_)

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
