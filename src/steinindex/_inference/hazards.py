"""`proportional_hazards`."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._common.threads import one_blas_thread
from steinindex._estimators.training import Training
from steinindex._inference.inference import Inference
from steinindex._inference.refit import refitted
from steinindex._inference.regression import inverse_root
from steinindex._likelihoods import Cox

ALL = "(all)"


def proportional_hazards(model: Any, X: Any, y: Any, *, sample_weight: Any = None, groups: Any = None) -> pd.DataFrame:
    """For each column, a test that its hazard ratio stays the same over time.

    It is Grambsch and Therneau's score test of the column times the Kaplan–Meier transform of time, as in R's
    `cox.zph`. The model's curves are held fixed too, so that a bend is not taken for a change over time.

    Parameters
    ----------
    model, X, y, sample_weight, groups
        As for `infer`. The model is an `IndexSurvival`.

    Returns
    -------
    pandas.DataFrame
        A row for each `feature`, with its `p_value`, and a last row "(all)" for their joint test. A factor has one
        test. On wide data only the selected columns have a row.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from steinindex import IndexSurvival, proportional_hazards
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((400, 2))
    >>> y = pd.DataFrame({"event": True, "time": rng.weibull(np.where(X[:, 1] > 0, 2, 0.8)) * np.exp(X[:, 0] / 2)})
    >>> tests = proportional_hazards(IndexSurvival().fit(X, y), X, y)
    >>> tests.set_index("feature")["p_value"].idxmin() in (1, "(all)")
    True
    """
    return hazards_table(Inference(Training.of(model, X, y, sample_weight, groups))).reset_index(drop=True)


def hazards_table(inference: Inference) -> pd.DataFrame:
    """Its index holds the input columns, and -1 for all."""
    training = inference.training
    if not isinstance(training.likelihood, Cox):
        raise TypeError(f"proportional_hazards needs an IndexSurvival; got {type(training.model).__name__}.")
    controls = inference.slopes.controls
    is_tested = training.model.selected_.ravel() | inference.holds_all
    lines = controls.lines[is_tested[controls.owners[controls.lines, 0]]]
    owners = controls.owners[lines, 0]
    with one_blas_thread():
        scores, covariance = _scores(inference, training.likelihood, controls.values[:, lines])
    columns = np.unique(owners).tolist()
    masks = [*(owners == column for column in columns), np.ones(len(owners), bool)]
    p_values = [_test(scores[mask], covariance[np.ix_(mask, mask)]) for mask in masks]
    features = [*(training.column_labels[column] for column in columns), ALL]
    return pd.DataFrame({"feature": features, "p_value": p_values}, [*columns, -1])


def _scores(inference: Inference, likelihood: Cox, lines: Array) -> tuple[Array, Array]:
    """Of each line times the clock, and their covariance, with all the coefficients that are constant held free."""
    training, controls = inference.training, inference.slopes.controls
    # The curves stay as the model has them. Unpenalised, they would make the test too eager with few events.
    values = controls.values[:, ~np.isin(controls.kinds, ("curve", "product"))]
    weights, units = training.weights, training.units
    profile = likelihood.profile(refitted(likelihood, inference.predictor.eta, values, units))
    times, survival = likelihood.kaplan_meier()
    clock = 1 - np.r_[1, survival][np.searchsorted(times, likelihood.risk_sets.times)]
    clock -= np.average(clock, weights=likelihood.risk_sets.over_events(weights))

    root = inverse_root(values.T @ profile.curvature_times(values), weights @ values**2)
    basis = values @ root
    overlaps = basis.T @ profile.information_times(lines, clock)
    parts = weights[:, None] * (profile.score_residuals(lines, clock) - profile.score_residuals(basis) @ overlaps)
    if training.rows_are_alike:
        return parts.sum(axis=0), lines.T @ profile.information_times(lines, clock**2) - overlaps.T @ overlaps
    totals = units.totals(parts)
    return parts.sum(axis=0), totals.T @ totals


def _test(scores: Array, covariance: Array) -> float:
    root = inverse_root(covariance, covariance.diagonal().clip(0))
    return float(stats.chi2.sf(np.sum((scores @ root) ** 2), root.shape[1]))
