"""`selection_frequencies`."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from steinindex._design import Design
from steinindex._design.outliers import Outliers
from steinindex._estimators.validation import (
    checked_groups,
    encoded_design,
    require_count,
    require_same_order,
    require_share,
)
from steinindex._inference.sandwich import Units
from steinindex._inference.training import (
    checked_target,
    feature_labels,
    last_step,
    require_as_fitted,
    require_index_model,
)
from steinindex._linalg import weighted_covariance
from steinindex._typing import Array
from steinindex._warnings import NoSignalWarning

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
        Its parameters are used for every fit, and it is left as it was.
    X, y, sample_weight, groups, exposure
        As for `fit`. Groups are drawn whole; otherwise each class, or the events, are drawn in proportion.
    n_subsamples : int
        The number of fits.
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
    require_same_order(X, y=y, sample_weight=sample_weight, groups=groups, exposure=exposure)
    model, X, names = last_step(model, X)
    require_index_model(model)
    require_as_fitted(model, sample_weight=sample_weight, groups=groups, exposure=exposure)
    if model.rank or "low_rank" in (model.structure, getattr(model, "structure_", None)):
        raise ValueError('A low-rank fit selects no columns. Use structure="sparse" to see which entries are stable.')
    searcher = clone(model).set_params(structure="sparse", verbose=False)
    design, columns = encoded_design(searcher, X, sample_weight)
    y = checked_target(searcher, y, design)
    units, weights = Units.of(design.weights, model.weight_kind == "frequency", checked_groups(groups, design.n_rows))
    strata = (
        np.unique(_outcomes(y), return_inverse=True)[1]
        if is_classifier(model) or y.dtype.names
        else np.zeros(len(y), int)
    )
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
    given = {"groups": groups} | ({} if exposure is None else {"exposure": exposure})
    fits = Parallel(n_jobs, return_as="generator")(
        delayed(_selected)(clone(searcher), X, y, weights * shares, given)
        for shares in _subsamples(units, strata, fraction, n_subsamples, rng)
    )
    chosen = np.array(list(tqdm(fits, total=n_subsamples, disable=not model.verbose, leave=False, unit=" fits")))
    shape = design.sample_shape if len(design.sample_shape) > 1 else (columns.count,)
    labels = feature_labels(getattr(searcher, "feature_names_in_", names), shape)
    stand_ins = _stand_ins(design.read_as(Outliers.of(design).reading), columns.owners, chosen)
    return pd.DataFrame(
        {
            "feature": labels,
            "frequency": chosen.mean(axis=0),
            "stand_in": pd.Series([None if own == j else labels[own] for j, own in enumerate(stand_ins)], dtype=object),
            "frequency_either": (chosen | chosen[:, stand_ins]).mean(axis=0),
        }
    )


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


def _outcomes(y: Array) -> Array:
    return y["event"] if y.dtype.names else y


def _selected(searcher: Any, X: Any, y: Array, weights: Array, given: dict[str, Any]) -> Array:
    if np.unique(_outcomes(y)[weights > 0]).size < 2 <= np.unique(_outcomes(y)).size:
        return np.zeros(np.prod(np.shape(X)[1:]), bool)
    with warnings.catch_warnings(action="ignore", category=NoSignalWarning):
        return searcher.fit(X, y, sample_weight=weights, **given).selected_.ravel()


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
