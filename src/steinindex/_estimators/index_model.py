"""What the index estimators share: parameters, the call to the search, and fitted attributes."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from steinindex._common.aliases import Array
from steinindex._common.threads import one_blas_thread
from steinindex._design import Design
from steinindex._design.columns import Columns
from steinindex._design.filling import imputation_for, with_gaps_filled
from steinindex._design.gathered import Gathered
from steinindex._design.imputation import MOST_COLUMNS, Imputation
from steinindex._design.outliers import Outliers
from steinindex._design.reading import Reading
from steinindex._estimators.cautions import cautions_for
from steinindex._estimators.planning import Setting, folds_for, plan_for, task_for, with_copies_merged
from steinindex._estimators.projection import Projection
from steinindex._estimators.validation import as_evidence, encoded_design, require_rows
from steinindex._likelihoods import Likelihood, Quasi, Response
from steinindex._predictor.rows import Reader, Rows
from steinindex._predictor.stack import Predictor, mixed_mean
from steinindex._search.search import Result
from steinindex._search.spread import fitted_spread
from steinindex._solvers.unfolding import square_unfolding

LEAST_ROWS = 5
LINK_PART, STACK_PART = "(link)", "(stack)"  # their columns in `predict_terms`


class IndexModel(Projection, ABC):
    _columns: Columns
    _reading: Reading  # of new rows
    _imputation: Imputation | None
    _stack: tuple[Predictor, ...]  # empty if the index model predicts alone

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
        """The indices (X − mean_) · components_, and then the rest of η, if terms or the stack add any.

        A model with neither gives one column of zeros. With more than two classes the rest has a column for each.
        """
        return self._link_input(X)

    def predict_terms(self, X: Any) -> pd.DataFrame:
        """What each term adds to η, then as "(stack)" what the other members do, and as "(link)" what the indices do.

        They sum to η. That is the mean of y for `loss_` "squared_error" and "robust", the log hazard for "cox", and the
        log odds for two classes. For more, the columns have a second level, with a logit for each class.
        `link_.inverse_link` names the scale in any case.
        """
        indices, parts = self._parts(self._read(self._design_like_training(X)))
        link, index = self.link_, X.index if isinstance(X, pd.DataFrame) else None
        parts[LINK_PART] = link.of_indices(indices) @ link.units + link.offset
        if link.units.shape[1] == 1:
            return pd.DataFrame({name: part.ravel() for name, part in parts.items()}, index)
        return pd.concat({name: pd.DataFrame(part, index, self.classes_) for name, part in parts.items()}, axis=1)

    def _link_input(self, X: Any) -> Array:
        """`transform`, as an array whatever `set_output` says."""
        return self._joined(*self._parts(self._read(self._design_like_training(X))))

    def _read(self, design: Design) -> Rows:
        rows = self._reader.read(design)
        for caution in rows.cautions:
            warnings.warn(caution, stacklevel=4)
        return rows

    @property
    def _reader(self) -> Reader:
        """Its indices are the index model's, and then those of each member of the stack."""
        mean = self.mean_.ravel()
        directions = [self.components_.reshape(-1, len(mean)).T, *(member.directions for member in self._stack)]
        termed = {*self._term_columns.tolist(), *(column for member in self._stack for column in member.terms)}
        fitted = self._columns, self._reading, mean, self._imputation, self.feature_importances_.ravel()
        return Reader(*fitted, np.hstack(directions), np.array(sorted(termed), int))

    def _parts(self, rows: Rows) -> tuple[Array, dict[Any, Array]]:
        """The index model's indices, and what else there is of η: each term, and what the stack makes of it all."""
        indices, others = np.hsplit(rows.indices, [self.n_components_])
        parts, link = self._terms_at(rows.numbers), self.link_
        if self._stack:
            rest = (link.eta_of(mixed_mean(self._stack, others, rows.numbers)) - link.of_indices(indices)) @ link.units
            parts[STACK_PART] = (rest[:, 0] if rest.shape[1] == 1 else rest) - sum(parts.values())
        return indices, parts

    def _terms_at(self, numbers: dict[int, Array]) -> dict[Any, Array]:
        columns = self._term_columns.tolist()
        return {key: term.at(numbers[column]) for column, (key, term) in zip(columns, self.terms_.items(), strict=True)}

    def _terms_on(self, design: Design) -> dict[Any, Array]:
        return self._terms_at(self._numbers_of(design, self._term_columns))

    def _numbers_of(self, design: Design, inputs: Array) -> dict[int, Array]:
        return self._reader.numbers_of(design, inputs)

    def _gap_variances(self, design: Design) -> Array:
        """How much each row's prediction would vary with the values that its gaps might hold."""
        variances, (gappy, draws) = np.zeros(design.n_rows), self._reader.redrawn(design)
        if len(gappy):
            variances[gappy] = np.var([self.link_(self._joined(*self._parts(rows))) for rows in draws], axis=0)
        return variances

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
        return max(self.n_components_ + self.link_.has_terms * self.link_.units.shape[1], 1)

    def _checked_design(self, X: Any, sample_weight: Any) -> Design:
        return encoded_design(self, X, sample_weight, self._columns)[0]

    def _design_to_fit(self, X: Any, sample_weight: Any) -> Design:
        design, self._columns = encoded_design(self, X, sample_weight)
        design = design.reweighted(as_evidence(design.weights, self.weight_kind))
        require_rows(design, LEAST_ROWS, self.weight_kind == "frequency")
        return design

    def _fit(
        self, design: Design, likelihood: Likelihood, response: Response | None, groups: Any
    ) -> tuple[Result, Setting]:
        """Run the search from this likelihood, and store what it found."""
        with self._working() as announce:
            setting = self._setting(design, likelihood, likelihood.y if response is None else response.y, groups)
            result = setting.search(response, announce)
            cautions = self._finish(result, response, setting, announce)
        for caution in cautions:
            warnings.warn(caution, stacklevel=4)
        return result, setting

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
        whole = design.read_as(outliers.reading)
        whole = self._informative(with_gaps_filled(whole, self._columns, outliers.have_gaps), likelihood)
        task = task_for(self, whole, self._columns, outliers, likelihood)
        plan = plan_for(self, task)
        if groups is None and isinstance(self.cv, Integral | None):  # otherwise the caller has said what goes together
            task = with_copies_merged(task)
        whole = whole.reweighted(task.likelihood.weights)
        return Setting(task, whole, outliers, plan, folds_for(self, task, y, groups, seed))

    def _finish(
        self, result: Result, response: Response | None, setting: Setting, announce: Callable[[str], None]
    ) -> list[Warning]:
        """Store the result, and return what to warn of."""
        found, fewest = result.model.directions.shape[1], setting.plan.fewest_indices
        if found < fewest and not setting.plan.additive:  # terms may hold the columns of always_include
            raise ValueError(f"The data hold only {found} distinct directions, fewer than {fewest} asked for.")
        self._store(result, setting)
        means = result.stack.held_out_means
        self.held_out_scores_ = {name: self._held_out_score(result, means[name]) for name in means}
        if response is not None:
            announce("measuring the spread")
            of_gaps = self._fitted_gap_variances(result, setting)
            self._spread = fitted_spread(result, response, setting.task, setting.whole, setting.folds, of_gaps)
            self.variance_shape_ = result.likelihood.shape if isinstance(result.likelihood, Quasi) else 0.0
        return list(cautions_for(result, setting.task, setting.outliers))

    @abstractmethod
    def _held_out_score(self, result: Result, means: Array) -> float:
        """In the measure of `score`, from predictions for the rows that were held out."""

    def _fitted_gap_variances(self, result: Result, setting: Setting) -> Array:
        """At the rows that were held out, and zero elsewhere."""
        whole, variances = setting.whole, np.zeros(setting.whole.n_rows)
        if whole.imputation is not None:
            rows, columns = np.unique(result.held_rows), setting.task.columns
            contrasts = columns.contrasts_of(np.arange(columns.count))
            variances[rows] = self._gap_variances(Gathered(whole.sampled(rows), contrasts))
        return variances

    def _remember(self, design: Design, groups: Any, exposure: Any = None) -> None:
        used = {"sample_weight": np.ptp(np.r_[1, design.weights]) > 1e-9, "groups": groups is not None}
        self.fitted_with_ = tuple(name for name, was in (used | {"exposure": exposure is not None}).items() if was)

    def _informative(self, design: Design, likelihood: Likelihood) -> Design:
        """Without any columns of which this likelihood can say nothing."""
        return design

    def _store(self, result: Result, setting: Setting) -> None:
        model, columns, shape = result.model, setting.task.columns, setting.whole.sample_shape
        shape, inputs = (shape, shape) if len(shape) > 1 else (model.mean.shape, (columns.count,))
        self.n_components_ = model.directions.shape[1]
        self.components_ = model.directions.T.reshape(self.n_components_, *shape)
        self.mean_ = model.mean.reshape(shape)
        self.members_ = dict(sorted(result.stack.shares.items(), key=lambda item: -item[1]))
        self._stack = tuple(_predictors(result)) if self.members_["index"] < 1 else ()
        # The members have kept their means in check, and the link must be able to give any mix of them.
        self.link_ = replace(model.link, has_terms=True, ceiling=np.inf) if self._stack else model.link
        self.terms_ = {columns.key(column): term for column, term in model.terms.items()}
        self.support_ = model.support.reshape(inputs)
        self.selected_ = np.isin(np.arange(columns.count), result.selected).reshape(inputs)
        self.feature_importances_ = model.importances.reshape(inputs)
        self.structure_ = model.structure
        self.loss_ = result.likelihood.name
        self.rank_ = result.rank
        self.factors_ = None if self.rank_ is None else _factors(self.components_, self.rank_)
        contrasts, imputation = columns.contrasts_of(np.arange(columns.count)), _imputation_of(result, setting)
        self._reading, self._imputation = result.reading.of(contrasts), imputation and imputation.among(contrasts)
        self._columns = replace(columns, baselines=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags


def _predictors(result: Result) -> Iterator[Predictor]:
    """The members that have a share. A response with gaps has fitted its others to fewer rows than the shared index."""
    stack, columns = result.stack, result.stack.task.columns
    mean = stack.task.design.statistics.mean[columns.contrasts_of(np.arange(columns.count))]
    for name, member in stack.members.items():
        if stack.shares[name]:
            model = member.model
            offset = (result.model.mean - mean) @ model.directions * (name != "index")
            yield Predictor(stack.shares[name], model.directions, offset, model.link, model.terms)


def _imputation_of(result: Result, setting: Setting) -> Imputation | None:
    """For new rows: among all the columns if they are few, and otherwise among those that the index model uses most."""
    whole, columns = setting.whole, setting.task.columns
    are_few = whole.n_columns <= MOST_COLUMNS
    if are_few and whole.imputation:
        return whole.imputation
    priorities = result.model.importances[columns.owners] + are_few
    if whole.imputation:
        priorities[whole.imputation.columns] += 1e-9
    # The task's design may be a sample of the rows, but it lacks the columns of `adjust_for`.
    design = whole if setting.task.terms.pieces else result.stack.task.design
    return imputation_for(design, columns, priorities, setting.outliers.have_gaps)


def _factors(components: Array, rank: int) -> tuple[Array, Array]:
    """Left and right factors, such that each component's unfolding is left[a] @ right[a].T."""
    matrices = square_unfolding(components.shape[1:]).unfold(components.reshape(len(components), -1))
    left, singular, right = np.linalg.svd(matrices, full_matrices=False)
    return left[:, :, :rank] * singular[:, None, :rank], right[:, :rank].mT
