"""`effects`."""

from typing import Any

import numpy as np
import pandas as pd

from steinindex._common.aliases import Array
from steinindex._common.threads import one_blas_thread
from steinindex._estimators.training import Training
from steinindex._estimators.trainings import Trainings
from steinindex._estimators.validation import require_share
from steinindex._inference.estimates import adjusted
from steinindex._inference.inference import Inference
from steinindex._inference.scales import Scale

CONSTANT = "The column is constant."
WITHIN_STRATA = "The column is constant within each stratum, so the baseline hazards absorb its effect."
ALIASED = "Collinear with other columns, so its own effect cannot be told from theirs."
ALIASED_IN_CENTRES = "Collinear with other columns or with the groups, so its own effect cannot be told from theirs."
AGAINST_THE_REST = "The factor has too many levels to fit at once, so this one is compared with the others together."
ON_AVERAGE = "Debiased ridge: the interval holds on average over columns."
DOUBTED = "Other columns could in part take its place, so the interval reaches further towards no effect."


def effects(
    model: Any,
    X: Any,
    y: Any,
    *,
    level: float = 0.95,
    scale: str = "response",
    sample_weight: Any = None,
    groups: Any = None,
    exposure: Any = None,
) -> pd.DataFrame:
    """The mean effect of each column on y, with the others held fixed, and its interval.

    For a number it is the slope per unit, weighted as least squares weights it, and for a factor the change from the
    first level to each other one. It comes from a regression that holds the other columns fixed, with their curves and
    products, so the interval holds when the fit is shrunk or has left the column out. With `link="linear"` and rows
    enough, the estimates are those of least squares, or of logistic, Poisson or Cox regression.

    Parameters
    ----------
    model, X, y, level, sample_weight, groups, exposure
        As for `infer`.
    scale : {"response", "ratio"}
        "response" gives changes in the mean of y, in its rate if there is an exposure, or in a class's probability.
        "ratio" gives odds ratios for classes and proportions, and otherwise ratios of rates or means. For survival
        they are changes in the log hazard, and hazard ratios.

    Returns
    -------
    pandas.DataFrame
        A row for each column, or each level but the first, with its `feature`, `estimate`, `std_error`, `lower`,
        `upper` and `p_value`. `p_adjusted` controls the false discovery rate (Benjamini–Hochberg), for the columns
        of `adjust_for` apart from the others.
        NaN stands where nothing valid exists, and `note` says why. With two classes the effects are on the second.
        With more, the rows repeat for each `class`, and odds are against the first class. Several responses have
        such a table each, with its own adjustment, under a column `response`.

    Examples
    --------
    >>> import numpy as np
    >>> from steinindex import IndexRegressor, effects
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((2000, 3))
    >>> y = 30 * X[:, 0] - 10 * X[:, 1] + rng.standard_normal(2000)
    >>> effects(IndexRegressor().fit(X, y), X, y)["estimate"].round().abs().tolist()
    [30.0, 10.0, 0.0]
    """
    require_share("level", level)
    return Trainings.of(model, X, y, sample_weight, groups, exposure).by_response(
        "effects", lambda training: effects_table(Inference(training), level, scale)
    )


def effects_table(inference: Inference, level: float, scale_name: str) -> pd.DataFrame:
    training, scale = inference.training, Scale.of(inference.training.model, scale_name)
    owners, varies = training.columns.owners, training.design.statistics.varies
    with one_blas_thread():
        found, least_p = inference.effects(scale), inference.least_p[owners, None]
    columns = found.columns(level, scale.is_ratio, least_p)
    notes = np.full(found.value.shape, ON_AVERAGE if inference.slopes.background else "", object)
    is_unheld = ~np.isin(np.arange(len(owners)), inference.slopes.controls.held)
    notes[is_unheld & (np.bincount(owners)[owners] > 1)] = AGAINST_THE_REST
    notes[found.widening(least_p) > 1] = DOUBTED
    notes[np.isnan(found.value)] = ALIASED if training.centres is None else ALIASED_IN_CENTRES
    notes[~varies] = constant_note(training)
    p_adjusted = adjusted_apart(columns["p_value"], np.tile(np.isin(owners, training.adjusted_for), scale.count))
    return pd.DataFrame(
        ({} if scale.classes is None else {"class": np.repeat(scale.classes, len(owners))})
        | {"feature": training.labels * scale.count}
        | columns
        | {"p_adjusted": p_adjusted, "note": notes.T.ravel()}
    )


def adjusted_apart(p_values: Array, are_confounders: Array) -> Array:
    """Confounders are no hypotheses of the study, so they cost the other tests nothing."""
    result = np.empty(len(p_values))
    for family in are_confounders, ~are_confounders:
        result[family] = adjusted(p_values[family])
    return result


def constant_note(training: Training) -> str:
    return WITHIN_STRATA if len(getattr(training.model, "baselines_", ())) > 1 else CONSTANT
