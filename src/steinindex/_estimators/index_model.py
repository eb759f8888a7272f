"""What the index estimators share: parameters, the call to the search, and fitted attributes."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from steinindex._common.aliases import Array
from steinindex._common.threads import one_blas_thread
from steinindex._common.warning_types import OutlierWarning
from steinindex._common.wording import listed
from steinindex._design import Design
from steinindex._design.columns import Columns
from steinindex._design.gathered import Gathered
from steinindex._design.outliers import Outliers, read_again
from steinindex._design.reading import Reading
from steinindex._estimators.cautions import cautions_for
from steinindex._estimators.planning import Setting, folds_for, plan_for, task_for
from steinindex._estimators.projection import Projection
from steinindex._estimators.validation import as_evidence, encoded_design, require_rows
from steinindex._likelihoods import Likelihood, Quasi, Response
from steinindex._search.search import Result
from steinindex._search.spread import fitted_spread
from steinindex._solvers.unfolding import square_unfolding

LEAST_ROWS = 5
LINK_PART = "(link)"  # its column in `predict_terms`


class IndexModel(Projection):
    _columns: Columns
    _reading: Reading  # of new rows

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        structure: str = "auto",
        link: str = "auto",
        n_nonzero: int | None = None,
        rank: int | None = None,
        always_include: Any = None,
        adjust_for: Any = None,
        additive: str | bool = "auto",
        positive: bool = False,
        weight_kind: str = "sampling",
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.structure = structure
        self.link = link
        self.n_nonzero = n_nonzero
        self.rank = rank
        self.always_include = always_include
        self.adjust_for = adjust_for
        self.additive = additive
        self.positive = positive
        self.weight_kind = weight_kind
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def coefficient_names_(self) -> Array:
        check_is_fitted(self, "components_")
        return self._columns.coefficient_names().reshape(self.mean_.shape)

    def transform(self, X: Any) -> Array:
        """The indices (X − mean_) · components_, and then the sum of the terms if there are any.

        A model with neither gives one column of zeros. With more than two classes the terms have a column for each.
        """
        return self._link_input(X)

    def predict_terms(self, X: Any) -> pd.DataFrame:
        """What each term adds to η, and last, as "(link)", what the indices and the constant do. They sum to η.

        η is the mean of y for `loss_` "squared_error" and "robust", the log hazard for "cox", and the log odds for
        two classes. For more, the columns have a second level, with a logit for each class.
        `link_.inverse_link` names the scale in any case.
        """
        indices, terms = self._parts(self._design_like_training(X))
        link, index = self.link_, X.index if isinstance(X, pd.DataFrame) else None
        parts = terms | {LINK_PART: link.of_indices(indices) @ link.units + link.offset}
        if link.units.shape[1] == 1:
            return pd.DataFrame({name: part.ravel() for name, part in parts.items()}, index)
        return pd.concat({name: pd.DataFrame(part, index, self.classes_) for name, part in parts.items()}, axis=1)

    def _link_input(self, X: Any) -> Array:
        """`transform`, as an array whatever `set_output` says."""
        return self._joined(*self._parts(self._design_like_training(X)))

    def _parts(self, whole: Design) -> tuple[Array, dict[Any, Array]]:
        """The indices, and the values of each term. Only the columns in use are read."""
        directions = self.components_.reshape(-1, whole.n_columns).T
        design, columns = Gathered.or_whole(whole, self._columns.coefficients_of(np.flatnonzero(self.support_)))
        indices = np.zeros((whole.n_rows, 0))
        if len(columns):
            design, are_far = read_again(design, self._reading.of(columns))
            if len(far := np.flatnonzero(are_far & self.support_.ravel()[self._columns.owners[columns]])):
                where = listed(map(design.label, far.tolist()))
                warnings.warn(
                    f"Values far beyond all the fitted ones count as gaps, in {where}.", OutlierWarning, stacklevel=4
                )
            if self.n_components_:
                indices = design.centred_dot(self.mean_.ravel()[columns], directions[columns])
        return indices, self._terms_on(whole)

    def _terms_on(self, design: Design) -> dict[Any, Array]:
        numbers = self._numbers_of(design, self._term_columns).values()
        return {key: term.at(own) for own, (key, term) in zip(numbers, self.terms_.items(), strict=True)}

    def _numbers_of(self, design: Design, inputs: Array) -> dict[int, Array]:
        """The values of these input columns, or their positions among the levels. One read."""
        columns = self._columns
        positions = columns.coefficients_of(inputs)
        encoded = design.raw_columns(positions) if len(positions) else np.zeros((0, 0))
        return {own: columns.value_of(own, encoded[:, columns.owners[positions] == own]) for own in inputs.tolist()}

    @staticmethod
    def _joined(indices: Array, terms: dict[Any, Array]) -> Array:
        if terms:
            return np.column_stack([indices, sum(terms.values())])
        return indices if indices.shape[1] else np.zeros((len(indices), 1))

    @property
    def _term_columns(self) -> Array:
        names = self._columns.names
        return np.array([key if names is None else names.index(key) for key in self.terms_], int)

    @property
    def _n_features_out(self) -> int:
        return max(self.n_components_ + bool(self.terms_) * self.link_.units.shape[1], 1)

    def _checked_design(self, X: Any, sample_weight: Any) -> Design:
        return encoded_design(self, X, sample_weight, self._columns)[0]

    def _design_to_fit(self, X: Any, sample_weight: Any) -> Design:
        design, self._columns = encoded_design(self, X, sample_weight)
        design = design.reweighted(as_evidence(design.weights, self.weight_kind))
        require_rows(design, LEAST_ROWS, self.weight_kind == "frequency")
        return design

    def _fit(self, design: Design, likelihood: Likelihood, response: Response | None, groups: Any) -> Result:
        """Run the search from this likelihood, and store what it found."""
        with self._working() as announce:
            setting = self._setting(design, likelihood, likelihood.y if response is None else response.y, groups)
            result = setting.search(response, announce)
            cautions = self._finish(result, response, setting, announce)
        for caution in cautions:
            warnings.warn(caution, stacklevel=4)
        return result

    @contextmanager
    def _working(self) -> Iterator[Callable[[str], None]]:
        """Sets the threads, and gives a function that is told of each stage."""
        with (
            one_blas_thread(None if self.n_jobs is None else effective_n_jobs(self.n_jobs)),
            tqdm(disable=not self.verbose, leave=False, unit=" stages") as bar,
        ):

            def announce(stage: str) -> None:
                bar.set_description(stage, refresh=False)
                bar.update()

            yield announce

    def _setting(self, design: Design, likelihood: Likelihood, y: Array, groups: Any) -> Setting:
        """The folds are balanced in `y`."""
        seed, outliers = int(check_random_state(self.random_state).randint(2**31)), Outliers.of(design)
        whole = self._informative(design.read_as(outliers.reading), likelihood)
        task = task_for(self, whole, self._columns, outliers, likelihood)
        return Setting(task, whole, outliers, plan_for(self, task), folds_for(self, task, y, groups, seed))

    def _finish(
        self, result: Result, response: Response | None, setting: Setting, announce: Callable[[str], None]
    ) -> list[Warning]:
        """Store the result, and return what to warn of."""
        found, fewest = result.model.directions.shape[1], setting.plan.fewest_indices
        if found < fewest and not setting.plan.additive:  # terms may hold the columns of always_include
            raise ValueError(f"The data hold only {found} distinct directions, fewer than {fewest} asked for.")
        if response is not None:
            announce("measuring the spread")
            self._spread = fitted_spread(result, response, setting.task, setting.whole, setting.folds)
            self.variance_shape_ = result.likelihood.shape if isinstance(result.likelihood, Quasi) else 0.0
        self._store(result, setting.whole.sample_shape)
        return list(cautions_for(result, setting.task, setting.outliers))

    def _remember(self, design: Design, groups: Any, exposure: Any = None) -> None:
        used = {"sample_weight": np.ptp(np.r_[1, design.weights]) > 1e-9, "groups": groups is not None}
        self.fitted_with_ = tuple(name for name, was in (used | {"exposure": exposure is not None}).items() if was)

    def _informative(self, design: Design, likelihood: Likelihood) -> Design:
        """Without any columns of which this likelihood can say nothing."""
        return design

    def _store(self, result: Result, shape: tuple[int, ...]) -> None:
        model, columns = result.model, self._columns
        shape, inputs = (shape, shape) if len(shape) > 1 else (model.mean.shape, (columns.count,))
        self.n_components_ = model.directions.shape[1]
        self.components_ = model.directions.T.reshape(self.n_components_, *shape)
        self.mean_ = model.mean.reshape(shape)
        self.link_ = model.link
        self.terms_ = {columns.key(column): term for column, term in model.terms.items()}
        self.support_ = model.support.reshape(inputs)
        self.selected_ = np.isin(np.arange(columns.count), result.selected).reshape(inputs)
        self.feature_importances_ = model.importances.reshape(inputs)
        self.structure_ = model.structure
        self.loss_ = result.likelihood.name
        self.rank_ = result.rank
        self.factors_ = None if self.rank_ is None else _factors(self.components_, self.rank_)
        self._reading = result.reading.of(columns.contrasts_of(np.arange(columns.count)))
        self._columns = replace(columns, baselines=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags


def _factors(components: Array, rank: int) -> tuple[Array, Array]:
    """Left and right factors, such that each component's unfolding is left[a] @ right[a].T."""
    matrices = square_unfolding(components.shape[1:]).unfold(components.reshape(len(components), -1))
    left, singular, right = np.linalg.svd(matrices, full_matrices=False)
    return left[:, :, :rank] * singular[:, None, :rank], right[:, :rank].mT
