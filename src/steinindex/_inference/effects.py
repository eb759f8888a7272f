"""`effects`."""

from typing import Any

import numpy as np
import pandas as pd

from steinindex._common.aliases import Array
from steinindex._common.threads import one_blas_thread
from steinindex._estimators.training import Training
from steinindex._estimators.trainings import Trainings
from steinindex._estimators.validation import require_share
from steinindex._inference.between import changes_between, checked_ends
from steinindex._inference.estimates import adjusted
from steinindex._inference.inference import Inference
from steinindex._inference.scales import Scale
from steinindex._inference.slopes import Effects
from steinindex._inference.subgroups import heterogeneity, subgroups_of

CONSTANT = "The column is constant."
WITHIN_STRATA = "The column is constant within each stratum, so the baseline hazards absorb its effect."
ALIASED = "Collinear with other columns in these rows, so its own effect cannot be told from theirs."
ALIASED_IN_CENTRES = "Collinear with other columns or with the groups, so its own effect cannot be told from theirs."
OUTSIDE_SUBGROUP = "One of the two values is outside the range of this subgroup."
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
    by: Any = None,
    between: Any = None,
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
    by : name or position of a column, optional
        Measure the effects within each of its levels. A number with more than four values is cut at its quartiles.
        Rows with a gap in that column take no part.
    between : mapping from columns to pairs of values, or "quartiles", optional
        The row of such a column is the mean change when it goes from the first value to the second. "quartiles" asks
        for that from the first to the third quartile of every number.

    Returns
    -------
    pandas.DataFrame
        A row for each column, or each level but the first, with its `feature`, `estimate`, `std_error`, `lower`,
        `upper` and `p_value`. `p_adjusted` controls the false discovery rate (Benjamini–Hochberg), for the columns
        of `adjust_for` apart from the others.
        NaN stands where nothing valid exists, and `note` says why. With two classes the effects are on the one that
        is not the model's `reference_`. With more, the rows repeat for each `class`, and odds are against the model's
        `reference_`. Ordered classes have one odds ratio, that of a higher class. Several responses have such a table
        each, with its own adjustment, under a column `response`. With `by` the rows repeat for each `group`, and
        `p_heterogeneity` tests that the effect is the same in all. With `between`, `start` and `end` are the two
        values, or NaN for an effect per unit.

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
        "effects", lambda training: effects_table(Inference(training), level, scale, by, between)
    )


def effects_table(
    inference: Inference, level: float, scale_name: str, by: Any = None, between: Any = None
) -> pd.DataFrame:
    training, scale = inference.training, Scale.of(inference.training.model, scale_name)
    ends = None if between is None else checked_ends(training, between)
    if by is None:
        return _with_adjusted(_rows(inference, level, scale, ends)[0], training)
    column = training.column_of(by, "by")
    subgroups = subgroups_of(training, column)
    tables, found = zip(*(_rows(Inference(each), level, scale, ends) for each in subgroups.values()), strict=True)
    p_heterogeneity = heterogeneity(list(found)).T.ravel()
    for label, table in zip(subgroups, tables, strict=True):
        table.insert(table.columns.get_loc("feature") + 1, "group", pd.Series([label] * len(table), dtype=object))
        table.insert(table.columns.get_loc("note"), "p_heterogeneity", p_heterogeneity)
    table, owners = pd.concat(tables).sort_index(kind="stable"), training.columns.owners
    # A column that is constant within the subgroups has no effect there.
    is_own = owners[table.index % len(owners)] == column
    table = table[~is_own | table["estimate"].notna().groupby(level=0).transform("any")]
    return _with_adjusted(table, training).reset_index(drop=True)


def _rows(inference: Inference, level: float, scale: Scale, ends: Array | None) -> tuple[pd.DataFrame, Effects]:
    training = inference.training
    owners, varies = training.columns.owners, training.design.statistics.varies
    with one_blas_thread():
        effects = inference.effects(scale) if ends is None else changes_between(inference, scale, ends)
        found, least_p = effects.estimates, inference.least_p[owners, None]
    notes = np.full(found.value.shape, ON_AVERAGE if inference.slopes.background else "", object)
    is_unheld = ~np.isin(np.arange(len(owners)), inference.slopes.controls.held)
    notes[is_unheld & (np.bincount(owners)[owners] > 1)] = AGAINST_THE_REST
    notes[found.widening(least_p) > 1] = DOUBTED
    notes[np.isnan(found.value)] = OUTSIDE_SUBGROUP
    notes[np.isnan(inference.effects(scale).estimates.value)] = (
        ALIASED if training.centres is None else ALIASED_IN_CENTRES
    )
    notes[~varies] = constant_note(training)
    columns: dict[str, Any] = {} if scale.classes is None else {"class": np.repeat(scale.classes, len(owners))}
    columns |= {"feature": training.labels * scale.count}
    columns |= {} if ends is None else dict(zip(("start", "end"), np.tile(ends.T, scale.count), strict=True))
    columns |= found.columns(level, scale.is_ratio, least_p)
    return pd.DataFrame(columns | {"note": notes.T.ravel()}), effects


def _with_adjusted(table: pd.DataFrame, training: Training) -> pd.DataFrame:
    """The table's index counts through the columns of the design, for one outcome after another."""
    owners = training.columns.owners
    are_confounders = np.isin(owners[table.index % len(owners)], training.adjusted_for)
    p_adjusted = adjusted_apart(table["p_value"].to_numpy(), are_confounders)
    table.insert(table.columns.get_loc("p_value") + 1, "p_adjusted", p_adjusted)
    return table


def adjusted_apart(p_values: Array, are_confounders: Array) -> Array:
    """Confounders are no hypotheses of the study, so they cost the other tests nothing."""
    result = np.empty(len(p_values))
    for family in are_confounders, ~are_confounders:
        result[family] = adjusted(p_values[family])
    return result


def constant_note(training: Training) -> str:
    return WITHIN_STRATA if len(getattr(training.model, "baselines_", ())) > 1 else CONSTANT
