"""`infer`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from steinindex._common.aliases import Array
from steinindex._common.threads import one_blas_thread
from steinindex._estimators.trainings import Trainings
from steinindex._estimators.validation import require_share
from steinindex._inference.effects import ON_AVERAGE, constant_note
from steinindex._inference.estimates import adjusted, simes
from steinindex._inference.inference import NOTABLE, Inference
from steinindex._inference.linearised import Linearisation
from steinindex._inference.second_test import second_test
from steinindex._inference.tangent import Tangent
from steinindex._inference.weights import Weights

NO_INDEX = "No index stands out from noise, so there is no direction to give an interval for."
UNDETERMINED = "The data do not determine this weight: other columns or the link could make up for a change in it."
ALONE = "The only column of its index, so its weight is ±1 by definition."
NEGATIVE = "The data speak for a negative weight, which the model does not allow."
TERM = "The column has a term and no weight; p_feature tests that term."
NUMBERS = "estimate", "std_error", "lower", "upper", "p_value"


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

    Each column is set free, with the link and the columns that could confound it refitted. So an estimate may differ
    from `components_`, and is not zero for a column that was left out. A weight is significant only if `p_feature` is.
    On wide data that needs the column to add to the best model that can be found without it.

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
        rate over the table (Benjamini–Hochberg). `p_feature` tests that the column matters in any way: by its
        slope, by a curve or through the indices. A factor has a row for each level but the first, and one test.
        NaN stands where nothing valid exists, and `note` says why. With several responses, `response` is None for the
        shared indices, which all responses inform, and otherwise names the one whose own index it is.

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
        "intervals and tests",
        lambda each: weights_table(list(map(Inference, each)), level, standardize, shares),
        "component",
    )
    return table.reset_index(drop=True)


def weights_table(inferences: list[Inference], level: float, standardize: bool, shares: bool = False) -> pd.DataFrame:
    """Of the responses that share some indices."""
    training, model = inferences[0].training, inferences[0].training.model
    if shares and not model.positive:
        raise ValueError("shares=True needs a model with positive=True, as weights of both signs are no shares.")
    owners, k = training.columns.owners, max(model.n_components_, 1)
    scale = training.design.statistics.scale ** (not standardize)
    with one_blas_thread():
        weights, p_features = _pooled(inferences) if len(inferences) > 1 else _alone(inferences[0])
        numbers, notes = _entries(inferences[0], weights, p_features[owners], scale, level, shares)
    is_open = ~np.isin(owners, training.only_in_terms)
    numbers[:, ~is_open], notes[~is_open] = np.nan, TERM
    numbers[:, ~training.design.statistics.varies] = np.nan
    notes[~training.design.statistics.varies] = constant_note(training)
    columns = dict(zip(NUMBERS, numbers.mT.reshape(len(NUMBERS), -1), strict=True))
    tests = {"p_adjusted": adjusted(columns["p_value"]), "p_feature": np.tile(p_features[owners], k)}
    names = {"component": np.repeat(np.arange(k), len(owners)), "feature": training.labels * k}
    return pd.DataFrame(names | columns | tests | {"note": notes.T.ravel()})


def _alone(inference: Inference) -> tuple[Weights | None, Array]:
    return inference.weights, inference.p_features


def _pooled(inferences: list[Inference]) -> tuple[Weights | None, Array]:
    """A column matters if it does to any response, or to the indices when all of them inform those."""
    first, columns = inferences[0], inferences[0].training.columns
    of_responses = simes(np.column_stack([inference.p_features for inference in inferences]))
    if first.weights is None:
        return None, of_responses
    weights = replace(first.weights, tangent=Tangent.pooled([inference.tangent for inference in inferences]))
    of_indices = simes(weights.coefficients.p_values, columns.owners, columns.count)
    if not (first.holds_all or first.training.low_rank_moves):
        linearisation = Linearisation([inference.predictor for inference in inferences])
        of_indices = np.maximum(of_indices, second_test(linearisation, first.doubted(of_indices)))
    return weights, simes(np.column_stack([of_indices, of_responses]))


def _entries(
    inference: Inference, weights: Weights | None, p_features: Array, scale: Array, level: float, shares: bool
) -> tuple[Array, Array]:
    """The `NUMBERS` and the notes, for each column of the design and each index."""
    training = inference.training
    fitted = training.directions / scale[:, None]
    if not fitted.size:
        numbers = np.full((len(NUMBERS), len(scale), 1), np.nan)
        numbers[-1, :, 0] = p_features
        return numbers, np.full(numbers.shape[1:], NO_INDEX, object)
    fitted = fitted / (fitted.sum(axis=0) if shares else np.linalg.norm(fitted, axis=0))
    # Where the data determine nothing, the interval holds every weight that is possible.
    ones = np.ones(fitted.shape)
    numbers = np.array([fitted, np.nan * ones, -ones, ones, np.nan * ones])
    notes = np.full(fitted.shape, UNDETERMINED, object)
    if weights is not None:
        is_against = np.zeros(len(scale), bool)
        if training.model.positive and fitted.shape[1] == 1:
            # The best weights of one sign hold such columns at zero, so the others are measured with them held there.
            free = weights.coefficients
            is_against = ((free.value < 0) & (free.p_values < 1 - level) & (fitted == 0))[:, 0]
            weights = replace(weights, excluded=weights.excluded | is_against) if is_against.any() else weights
        measured = _measured(weights, p_features, scale, level, shares)
        is_known = ~np.isnan(measured[0])
        numbers[:, is_known], notes[is_known] = measured[:, is_known], ON_AVERAGE if inference.slopes.background else ""
        notes[is_known & (fitted != 0) & (np.count_nonzero(fitted, axis=0) == 1)] = ALONE
        if is_against.any():
            numbers[:4, is_against] = np.array([0, np.nan, 0, 0])[:, None, None]
            numbers[4, is_against], notes[is_against] = free.p_values[is_against], NEGATIVE
    if shares:
        numbers[0], numbers[2], numbers[3] = fitted, np.minimum(numbers[2], fitted), np.maximum(numbers[3], fitted)
    if training.model.positive:
        numbers[[0, 2, 3]] = numbers[[0, 2, 3]].clip(0)
    return numbers, notes


def _measured(weights: Weights, p_features: Array, scale: Array, level: float, shares: bool) -> Array:
    """No weight is let be a surer discovery than its column is."""
    found = weights.coefficients
    is_notable = adjusted(found.p_values.ravel()).reshape(found.value.shape) < NOTABLE
    least_p = np.where(is_notable, np.nan_to_num(p_features)[:, None], 0.0)
    ratios = weights.ratios(scale, shares).widened(found.widening(least_p))
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        ends = ratios.interval(found.quantiles(level))
        return np.array([ratios.estimate, ratios.std_error, *ends, np.maximum(found.p_values, least_p)])
