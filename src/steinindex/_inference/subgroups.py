"""The rows of each subgroup, and the test that an effect is the same in all."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import linalg, stats

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_quantiles
from steinindex._common.wording import counted
from steinindex._estimators.training import Training
from steinindex._inference.slopes import Effects

LEAST_ROWS = 10  # that are informative
MOST_SUBGROUPS = 50
CUTS = 0.25, 0.5, 0.75


def subgroups_of(training: Training, column: int) -> dict[Any, Training]:
    """By the column's levels, or between its quartiles. Rows with a gap in it are in none."""
    name, masks = training.column_labels[column], _masks(training, column)
    masks = {label: mask for label, mask in masks.items() if training.weights @ mask > 0}
    if not 2 <= len(masks) <= MOST_SUBGROUPS:
        raise ValueError(f"by needs from 2 to {MOST_SUBGROUPS} subgroups, but {name!r} makes {len(masks):,}.")
    subgroups = {label: training.among(mask) for label, mask in masks.items()}
    for label, subgroup in subgroups.items():
        rows = round(subgroup.units.repeats.sum())
        if subgroup.n_informative < LEAST_ROWS:
            lack = "too few" if rows < LEAST_ROWS else "but too few with an event or outside the commonest class"
            raise ValueError(
                f"The subgroup {label!r} of {name!r} has {counted(rows, 'row')}, {lack} to measure effects. "
                "Merge it with another."
            )
    return subgroups


def _masks(training: Training, column: int) -> dict[Any, Array]:
    numbers = training.numbers_of(column)
    if (levels := training.columns.levels.get(column)) is not None:
        return {level: numbers == code for code, level in enumerate(levels) if level is not None}
    is_seen = ~np.isnan(numbers) & (training.weights > 0)
    distinct = np.unique(numbers[is_seen])
    if len(distinct) <= len(CUTS) + 1:
        return {int(value) if value % 1 == 0 else float(value): numbers == value for value in distinct}
    cuts = np.unique(weighted_quantiles(numbers[is_seen], training.weights[is_seen], CUTS))
    ends = [-np.inf, *cuts[cuts < distinct[-1]], np.inf]
    return {_interval(low, high): (low < numbers) & (numbers <= high) for low, high in pairwise(ends)}


def _interval(low: float, high: float) -> str:
    return f"<= {high:g}" if np.isinf(low) else f"> {low:g}" if np.isinf(high) else f"({low:g}, {high:g}]"


def heterogeneity(each: list[Effects]) -> Array:
    """Wald's test, for each column of the design and each outcome, over the subgroups that have an estimate."""
    values, errors, df = (np.stack(parts, axis=-1) for parts in zip(*(found.estimates for found in each), strict=True))
    is_known = ~np.isnan(values)
    precisions, values = np.where(is_known, 1 / (errors**2 + 1e-300), 0), np.nan_to_num(values)
    mean = np.sum(precisions * values, axis=-1, keepdims=True) / (precisions.sum(axis=-1, keepdims=True) + 1e-300)
    statistics, counts = np.sum(precisions * (values - mean) ** 2, axis=-1), is_known.sum(axis=-1)
    # A group with rows in several subgroups makes their estimates correlated.
    for position in {position for found in each for position in found.totals or ()}:
        for outcome in np.flatnonzero(counts[position] > 1).tolist():
            known = np.flatnonzero(is_known[position, outcome])
            covariance = _covariance([each[place] for place in known], position, outcome)
            contrasts = linalg.helmert(len(known))
            differences = contrasts @ values[position, outcome, known]
            statistics[position, outcome] = (
                differences @ np.linalg.pinv(contrasts @ covariance @ contrasts.T) @ differences
            )
    # Welch and Satterthwaite's degrees of freedom, which are those of one subgroup if the groups span them all.
    variances, has_groups = np.where(is_known, errors, 0) ** 2, any(found.totals for found in each)
    pooled_df = variances.sum(axis=-1) ** 2 / (np.nansum(variances**2 / df, axis=-1) + 1e-300)
    df = np.fmin(pooled_df, np.fmax.reduce(df, axis=-1)) if has_groups else pooled_df
    return stats.f.sf(statistics / (counts - 1).clip(1), counts - 1, df)


def _covariance(each: list[Effects], position: int, outcome: int) -> Array:
    variances = np.array([found.estimates.std_error[position, outcome] for found in each]) ** 2
    totals = [(found.totals or {}).get(position) for found in each]
    if any(part is None for part in totals):
        return np.diag(variances)
    table = np.array(totals)[:, :, outcome]
    covariance = table @ table.T
    np.fill_diagonal(covariance, variances)
    return covariance
