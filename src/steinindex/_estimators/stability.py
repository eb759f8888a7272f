"""`selection_frequencies`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone, is_regressor
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_covariance
from steinindex._common.threads import one_blas_thread
from steinindex._common.warning_types import NO_SIGNAL_IGNORED
from steinindex._design import Design
from steinindex._design.remote import is_dask
from steinindex._design.units import Units
from steinindex._estimators.pipelines import last_step, progress, require_index_model
from steinindex._estimators.planning import folds_for, forced_columns, plan_for
from steinindex._estimators.training import Training
from steinindex._estimators.trainings import Trainings
from steinindex._estimators.validation import as_evidence, require_count, require_share
from steinindex._likelihoods import Combinations, Response
from steinindex._search.members.additive import adjusting_terms
from steinindex._search.noise import with_best_likelihood
from steinindex._search.refinement.refine import refine
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.structures.sparse import Sparse, as_sparse
from steinindex._search.structures.structured import Plan, first_index, grown

LEAST_CORRELATION = 0.5  # for one column to stand in for another
MOST_COMPARED = 500  # of the most frequent columns


def selection_frequencies(
    model: Any,
    X: Any,
    y: Any,
    *,
    n_subsamples: int = 50,
    fraction: float = 0.5,
    sample_weight: Any = None,
    groups: Any = None,
    exposure: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> pd.DataFrame:
    """How often the sparse search selects each column on random parts of the rows, and which column replaces it.

    Parameters
    ----------
    model : IndexRegressor, IndexClassifier or IndexSurvival, fitted or not, or a fitted Pipeline that ends in one
        It is left as it was. The fit to all rows settles whether the link bends, and whether one index will do.
    X, y, sample_weight, groups, exposure
        As for `fit`. Groups are drawn whole; otherwise each class, or the events, are drawn in proportion.
    n_subsamples : int
        The number of searches.
    fraction : float
        The share of the rows, or of the groups, in each.
    n_jobs : int, optional
        The number of processes; -1 uses every core. The result does not depend on it.
    random_state : int, RandomState or None
        Decides the subsamples.

    Returns
    -------
    pandas.DataFrame
        A row for each column, in order: `feature` and `frequency`; `stand_in`, the correlated column that is most
        often selected when this one is not, if any; and `frequency_either`, how often at least one of the two is.

    Examples
    --------
    >>> from steinindex import IndexRegressor, selection_frequencies
    >>> from steinindex.datasets import make_index_model
    >>> X, y, truth = make_index_model(400, 30, link="f1")
    >>> table = selection_frequencies(IndexRegressor(1), X, y, n_subsamples=4)
    >>> table.query("frequency == 1")["feature"].tolist() == truth[0].nonzero()[0].tolist()
    True
    """
    require_count("n_subsamples", n_subsamples)
    require_share("fraction", fraction)
    require_index_model(estimator := last_step(model)[0])
    if estimator.rank or "low_rank" in (estimator.structure, getattr(estimator, "structure_", None)):
        raise ValueError('A low-rank fit selects no columns. Use structure="sparse" to see which entries are stable.')
    if not hasattr(estimator, "components_"):
        X, given = last_step(model, X)[1], {} if exposure is None else {"exposure": exposure}
        with NO_SIGNAL_IGNORED.held():
            model = clone(estimator).set_params(structure="sparse").fit(X, y, sample_weight, groups, **given)
    seed, found = check_random_state(random_state).randint(2**31), []
    for _, trainings in Trainings.of(model, X, y, sample_weight, groups, exposure).of_indices():
        training, search = trainings[0], _Search.of(trainings)
        units = replace(training.units, repeats=np.max([each.units.repeats for each in trainings], axis=0))
        units = units if training.centres is None else replace(units, groups=training.centres)
        drawn = _subsamples(units, _strata(training), fraction, n_subsamples, np.random.default_rng(seed))
        # Dask spreads each search over its own workers.
        lists = Parallel(1 if is_dask(X) else n_jobs, return_as="generator")(map(delayed(search.selected), drawn))
        found.append(list(progress(estimator, lists, "searching subsamples", n_subsamples)))
    chosen, labels = np.any(found, axis=0), training.column_labels
    stand_ins = _stand_ins(training.design, training.columns.owners, chosen)
    return pd.DataFrame(
        {
            "feature": labels,
            "frequency": chosen.mean(axis=0),
            "stand_in": pd.Series([None if own == j else labels[own] for j, own in enumerate(stand_ins)], dtype=object),
            "frequency_either": (chosen | chosen[:, stand_ins]).mean(axis=0),
        }
    )


@dataclass(frozen=True, eq=False)
class _Search:
    """The sparse search alone. A short list needs no stack, and no finished model."""

    task: Task
    response: Response | None  # if the likelihood is to be chosen
    plan: Plan
    weight_kind: str
    design_effect: float  # how many dependent rows hold the evidence of one

    @classmethod
    def of(cls, trainings: list[Training]) -> Self:
        """For the responses that share some indices."""
        training, model, task = trainings[0], trainings[0].model, _task_of(trainings)
        has_chosen_terms = len(training.terms) > len(training.adjusted_for)
        is_indexed = model.n_components_ > 0 and not has_chosen_terms
        task = replace(task, link="linear") if is_indexed and not training.link.basis.block_sizes else task
        plan = plan_for(clone(model).set_params(structure="sparse"), task)
        groups = training.units.groups if training.centres is None else training.centres
        folds, design_effect = folds_for(model, task, training.likelihood.y, groups, 0), 1.0
        if folds.dependent:
            fit = refine(task, Sparse.of_indices(training.indices - training.origin), 0)
            design_effect = folds.design_effect(fit.task, fit.smooth.eta)
        search = cls(task, training.numeric if len(trainings) == 1 else None, plan, model.weight_kind, design_effect)
        if has_chosen_terms:  # such a model says nothing of what a sparse search needs
            search = replace(search, plan=replace(plan, efforts=plan.efforts[:2]))
            found = search._fit(task)
            k, has_trend = found.k, found.has_trend
        else:
            k, has_trend = model.n_components_, is_indexed and training.has_trend
        # Second moments cost most of a search, and are needed only for what has no trend.
        efforts = search.plan.efforts if k and not has_trend else [replace(plan.efforts[1], columns=0, beam=0)]
        one_index = replace(plan, most_indices=min(plan.most_indices, max(plan.fewest_indices, 1)), efforts=efforts)
        return search if k > 1 else replace(search, plan=one_index)

    def selected(self, shares: Array) -> Array:
        """Mask of the input columns that are chosen on this share of each row."""
        task, y = self.task.on_shares(shares), self.task.likelihood.y
        chosen, weights = np.zeros(task.columns.count, bool), task.likelihood.weights
        chosen[task.terms.owners] = True
        if weights.any() and not np.ptp(y[weights > 0]) == 0 < np.ptp(y):
            chosen[task.columns.owners[as_sparse(self._fit(task)).columns]] = True
        return chosen

    def _fit(self, task: Task) -> Fit:
        task = task.reweighted(weights := as_evidence(task.likelihood.weights, self.weight_kind) / self.design_effect)
        response = self.response and self.response.reweighted(weights)
        with one_blas_thread():
            first = first_index(replace(task, likelihood=response.pilot()) if response else task, self.plan)
            return grown(first, self.plan, lambda own: with_best_likelihood(own, response) if response else own)


def _task_of(trainings: list[Training]) -> Task:
    """Every column but those adjusted for may enter an index."""
    training, model, likelihood = trainings[0], trainings[0].model, trainings[0].likelihood
    if len(trainings) > 1:
        weights = np.max([each.weights for each in trainings], axis=0)
        likelihood = Combinations.of([each.numeric for each in trainings if each.numeric], weights).pilot()
    design, columns = training.design.reweighted(likelihood.weights), training.columns
    counts = likelihood.weights if model.weight_kind == "frequency" else None
    forced = forced_columns(model, design, columns)
    task = Task(design, columns, likelihood, model.link, forced, counts=counts, positive=model.positive)
    terms = adjusting_terms(task, model._reading, training.adjusted_for)
    return replace(task, design=design.without(columns.coefficients_of(training.adjusted_for)), terms=terms)


def _subsamples(units: Units, strata: Array, fraction: float, count: int, rng: np.random.Generator) -> Iterator[Array]:
    """The share of each row's weight that each subsample gets. A subsample is a weight vector, so X is not copied."""
    if units.groups is None:
        sizes, owners = np.ceil(units.repeats).astype(int), np.arange(len(strata))
    else:
        sizes, owners = (np.bincount(units.groups, units.repeats) > 0).astype(int), units.groups
        strata = np.zeros(len(sizes), int)
    for _ in range(count):
        drawn = np.zeros(len(sizes))
        for stratum in np.unique(strata):
            own = sizes[strata == stratum]
            drawn[strata == stratum] = rng.multivariate_hypergeometric(own, int(np.ceil(fraction * own.sum())))
        yield (drawn / sizes.clip(1))[owners]


def _strata(training: Training) -> Array:
    """The classes, or the events."""
    y = training.likelihood.y
    return np.zeros(len(y), int) if is_regressor(training.model) else y.astype(int)


def _stand_ins(design: Design, owners: Array, chosen: Array) -> Array:
    """For each column, the one that replaces it, or itself."""
    counts, stand_ins = chosen.sum(axis=0), np.arange(chosen.shape[1])
    columns = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MOST_COMPARED)]
    if len(columns):
        taken = chosen[:, columns].astype(float)
        instead = (1 - taken).T @ taken
        own = np.flatnonzero(np.isin(owners, columns))
        belongs = 1.0 * (owners[own, None] == columns)  # factors are close if any of their levels are
        is_close = (
            belongs.T @ (np.abs(weighted_covariance(design.columns(own), design.weights)) > LEAST_CORRELATION) @ belongs
            > 0
        )
        # Two columns that both matter are selected together at least as often as chance would have it.
        avoid = taken.T @ taken < np.outer(counts[columns], counts[columns]) / len(chosen)
        instead *= is_close & avoid
        stand_ins[columns] = np.where(instead.any(axis=1), columns[instead.argmax(axis=1)], columns)
    return stand_ins
