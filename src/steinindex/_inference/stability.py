"""`selection_frequencies`."""

import warnings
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
from steinindex._common.threads import SharedSetting, one_blas_thread
from steinindex._common.warning_types import NoSignalWarning
from steinindex._design import Design
from steinindex._design.remote import is_dask
from steinindex._estimators.planning import folds_for, plan_for
from steinindex._estimators.validation import as_evidence, require_count, require_share
from steinindex._inference.responses import Trainings
from steinindex._inference.sandwich import Units
from steinindex._inference.training import Training, last_step, progress, require_index_model
from steinindex._likelihoods import Response
from steinindex._search.noise import with_best_likelihood
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.structures.sparse import as_sparse
from steinindex._search.structures.structured import Plan, first_index, grown

LEAST_CORRELATION = 0.5  # for one column to stand in for another
MOST_COMPARED = 500  # of the most frequent columns
_QUIETLY = SharedSetting(lambda: warnings.catch_warnings(action="ignore", category=NoSignalWarning))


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
        with _QUIETLY.held():
            model = clone(estimator).set_params(structure="sparse").fit(X, y, sample_weight, groups, **given)
    seed, found = check_random_state(random_state).randint(2**31), []
    for _, training in Trainings.of(model, X, y, sample_weight, groups, exposure).of_indices():
        search, strata = _Search.of(training), _strata(training)
        drawn = _subsamples(training.units, strata, fraction, n_subsamples, np.random.default_rng(seed))
        # Dask spreads each search over its own workers.
        lists = Parallel(1 if is_dask(X) else n_jobs, return_as="generator")(map(delayed(search.selected), drawn))
        found.append(list(progress(estimator, lists, "searching subsamples", n_subsamples)))
    chosen, labels = np.any(found, axis=0), training.column_labels
    stand_ins = _stand_ins(training.plain_design, training.task.columns.owners, chosen)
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
    def of(cls, training: Training) -> Self:
        model, fit = training.model, training.link_fit
        task = replace(fit.task, design=training.open_design, terms=training.adjusting_terms, positive=model.positive)
        is_indexed = model.n_components_ > 0 and not (training.is_kernel or training.free_terms)
        task = task if is_indexed and task.link == "linear" else replace(task, link=model.link)
        plan = plan_for(clone(model).set_params(structure="sparse"), task)
        folds = folds_for(model, task, task.likelihood.y, training.units.groups, 0)
        design_effect = folds.design_effect(fit.task, fit.smooth.eta) if folds.dependent else 1.0
        search = cls(task, training.numeric, plan, model.weight_kind, design_effect)
        if training.is_kernel or training.free_terms:  # such a model says nothing of what a sparse search needs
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
    y = training.task.likelihood.y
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
