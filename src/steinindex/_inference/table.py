"""`infer`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._common.threads import one_blas_thread
from steinindex._estimators.validation import require_share
from steinindex._inference.conditional import for_kernel
from steinindex._inference.estimates import Estimates
from steinindex._inference.method import KERNEL, SPARE_INDEX, estimates_for
from steinindex._inference.responses import Trainings
from steinindex._inference.second_test import second_test
from steinindex._inference.terms import whole_column_p_values
from steinindex._inference.training import Training

NOTABLE = 0.25  # an adjusted p-value above this is no discovery, and is not worth a second search
CONSTANT = "The column is constant."
WITHIN_STRATA = "The column is constant within each stratum, so the baseline hazards absorb its effect."
NEGATIVE = "The data speak for a negative weight, which the model does not allow."
TERM = "The column has a term and no coefficient; p_feature tests that term."


def infer(
    model: Any,
    X: Any,
    y: Any,
    level: float = 0.95,
    *,
    standardize: bool = False,
    shares: bool = False,
    sample_weight: Any = None,
    groups: Any = None,
    exposure: Any = None,
) -> pd.DataFrame:
    """Estimates, intervals and tests for every entry of a model's directions, selected or not.

    Each column is set free in turn, with the link and the columns that could confound it refitted. So an estimate
    may differ from `components_`, and is not zero for a column that was left out. Variances are of the sandwich kind.
    A column is significant only if it adds to the best model that can be found without it.

    Parameters
    ----------
    model : fitted IndexRegressor, IndexClassifier or IndexSurvival, or a Pipeline that ends in one
    X, y : the data that the model was fitted to
    level : float
        The coverage of the intervals.
    standardize : bool
        Give the directions for columns of unit variance. Prefer this when the columns are in unlike units, where
        the one with the smallest numbers would take up the whole length. It leaves the p-values as they are.
    shares : bool
        For a model with `positive=True`: scale each direction to sum to 1, in place of length 1. `estimate` is then
        the model's own share.
    sample_weight : array of shape (n,), optional
        As given to `fit`, and read as the model's `weight_kind` says.
    groups : array of shape (n,), optional
        Labels of rows that may be dependent, such as one subject's. The errors are then cluster-robust.
    exposure : array of shape (n,), optional
        As given to `fit`.

    Returns
    -------
    pandas.DataFrame
        A row for each component and column, in that order; a model without components gets the rows of one.
        `component` counts from 0, and `feature` is a name or a position. `estimate`, `std_error`, `lower` and `upper`
        are in the units of `components_`. `p_value` tests that entry, and `p_adjusted` controls the false discovery
        rate over the table (Benjamini–Hochberg). `p_feature` tests the column in all indices at once, whatever their
        rotation, and in its term. A factor has a row for each level but the first, and one test. NaN stands where
        nothing valid exists, and `note` says why. With several responses, `response` is None for the shared indices,
        which all responses inform, and otherwise names the one whose own index it is.

    Examples
    --------
    >>> from steinindex import IndexRegressor, infer
    >>> from steinindex.datasets import make_index_model
    >>> X, y, truth = make_index_model(300, 100, link="f2")
    >>> table = infer(IndexRegressor().fit(X, y), X, y)
    >>> table.query("p_adjusted < 0.001")["feature"].tolist() == truth[0].nonzero()[0].tolist()
    True
    """
    require_share("level", level)
    trainings = Trainings.of(model, X, y, sample_weight, groups, exposure)
    table = trainings.by_indices(
        "intervals and tests", lambda own: weights_table(own, level, standardize, shares), "component"
    )
    return table.reset_index(drop=True)


def weights_table(training: Training, level: float, standardize: bool, shares: bool = False) -> pd.DataFrame:
    if shares and not training.model.positive:
        raise ValueError("shares=True needs a model with positive=True, as weights of both signs are no shares.")
    whole, training = training, training.refittable
    design, k = training.task.design, max(training.model.n_components_, 1)
    scale = design.statistics.scale[:, None] ** (not standardize)
    with one_blas_thread():
        found = estimates_for(training, scale, shares)
        found, p_feature = _with_second_test(training, found, whole_column_p_values(training))
        if whole.is_kernel:
            owners, of_columns = whole.task.columns.owners, np.full(whole.task.columns.count, np.nan)
            of_columns[owners] = p_feature
            p_feature = for_kernel(whole, of_columns)[owners]
    numbers = np.full((5, design.n_columns, k), np.nan)
    notes = np.broadcast_to(found.notes[:, :1], numbers.shape[1:]).copy()
    if (ratios := found.ratios) is not None:
        known = ratios.coefficient.shape[1]
        with np.errstate(invalid="ignore", divide="ignore"):
            p_value = 2 * stats.t.sf(np.abs(ratios.coefficient) / np.sqrt(ratios.variance), found.df)
            ends = ratios.interval(stats.t.isf((1 - level) / 2, found.df))
            numbers[:, :, :known] = ratios.estimate, ratios.std_error, *ends, p_value
        numbers[2:4, np.isnan(numbers[1])] = np.nan
        notes[:, :known], notes[:, known:] = found.notes, SPARE_INDEX
    if training.model.positive and training.model.n_components_:
        if k == 1 and (against := (numbers[3, :, 0] <= 0) & (training.directions[:, 0] == 0)).any():
            return _without_negative(training, against, numbers[4, :, 0], p_feature, (level, standardize, shares))
        if shares:
            numbers[0] = training.directions / scale / (training.directions / scale).sum(axis=0)
            numbers[2], numbers[3] = np.minimum(numbers[2], numbers[0]), np.maximum(numbers[3], numbers[0])
        numbers[[0, 2, 3]] = numbers[[0, 2, 3]].clip(0)
    if k == 1:  # one hypothesis, which can be tested even where the coefficient has no interval
        numbers[4, :, 0] = found.p_values
    constant = ~design.statistics.varies
    numbers[:, constant], notes[constant] = np.nan, constant_note(training)
    notes[constant & np.isin(training.task.columns.owners, training.model._term_columns)] = (
        KERNEL if training.is_kernel else TERM
    )
    columns = dict(zip(("estimate", "std_error", "lower", "upper", "p_value"), numbers.mT.reshape(5, -1), strict=True))
    return pd.DataFrame(
        {"component": np.repeat(np.arange(k), design.n_columns), "feature": training.labels * k}
        | columns
        | {"p_adjusted": adjusted(columns["p_value"]), "p_feature": np.tile(p_feature, k), "note": notes.T.ravel()}
    )


def _without_negative(
    training: Training, against: Array, p_values: Array, p_feature: Array, options: tuple[float, bool, bool]
) -> pd.DataFrame:
    """The best weights of one sign hold such columns at zero, so the others are measured with them held there."""
    task = replace(training.task, design=training.task.design.without(np.flatnonzero(against)))
    table = weights_table(replace(training, task=task), *options)
    table.loc[against, ["estimate", "lower", "upper", "note"]] = 0.0, 0.0, 0.0, NEGATIVE
    table.loc[against, "p_value"], table.loc[against, "p_feature"] = p_values[against], p_feature[against]
    return table.assign(p_adjusted=adjusted(table["p_value"].to_numpy()))


def _with_second_test(training: Training, found: Estimates, wholes: Array) -> tuple[Estimates, Array]:
    """No test is let be surer than that against the best model without its column. Also returns `p_feature`.

    `wholes` are the p-values of terms and factors, by input column.
    """
    task, owners = training.task, training.task.columns.owners
    found = replace(found, wald=np.where(task.design.statistics.varies, found.wald, np.nan))
    singles = found.p_values
    doubted = (not found.is_complete) & (training.selected | (adjusted(singles) < NOTABLE)) & ~np.isnan(singles)
    if doubted.any() or (training.free_terms and not np.isnan(wholes).all()):
        least, of_terms = second_test(training, doubted, singles)
        for column, bound in of_terms.items():
            wholes[column] = np.maximum(wholes[column], bound)
        found = found.no_surer_than(least)
        of_factors = np.ones(task.columns.count)
        np.minimum.at(of_factors, owners, least)
        wholes = np.maximum(wholes, of_factors * (task.columns.summed(task.design.statistics.varies) > 1))
    singles, sizes = found.p_values, task.columns.summed(~np.isnan(found.p_values))
    # Where no joint test was possible, or a column has both a coefficient and a term, Bonferroni joins the tests.
    least = np.full(task.columns.count, np.nan)
    np.fmin.at(least, owners, singles * sizes[owners])
    least[(sizes > 1) & ~np.isnan(wholes)] = np.nan
    return found, (np.fmin(least, wholes) * np.where(np.isnan(least + wholes), 1, 2)).clip(max=1)[owners]


def constant_note(training: Training) -> str:
    return WITHIN_STRATA if len(getattr(training.model, "baselines_", ())) > 1 else CONSTANT


def adjusted(p_values: Array) -> Array:
    """Benjamini and Hochberg's adjustment, over the p-values that exist."""
    result, known = np.array(p_values), ~np.isnan(p_values)
    result[known] = stats.false_discovery_control(result[known])
    return result
