"""`effects`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean, winsorised
from steinindex._common.threads import one_blas_thread
from steinindex._estimators.validation import require_share
from steinindex._inference import debiased
from steinindex._inference.contrasts import Contrasts, Mean, Scale, with_intervals
from steinindex._inference.features import STEP, is_two_valued, room_for_lines
from steinindex._inference.freed import free_each_column
from steinindex._inference.method import FEW_GROUPS
from steinindex._inference.responses import Trainings
from steinindex._inference.second_test import second_test
from steinindex._inference.structured import ALIASED, MOST_OVERLAPS, TOO_LARGE
from steinindex._inference.table import NOTABLE, adjusted, constant_note
from steinindex._inference.training import Training, progress
from steinindex._inference.working import is_wide

# Standard deviations. A kernel link has kinks at the data, so its slope over a shorter step would be mostly noise.
KERNEL_STEP = 0.5
AGAINST_THE_REST = "The factor has too many levels to fit at once, so this one is compared with the others together."
STRAIGHT = "Debiased ridge: the effect is that of a straight line, and the interval holds on average over columns."
DOUBTED = "Other columns could in part take its place, so the interval reaches further towards no effect."
NO_ODDS = 'A shrunk fit to this many columns does not determine odds ratios; scale="response" gives changes.'
NO_HAZARDS = 'A shrunk fit to this many columns does not determine hazard ratios; try structure="sparse".'
STILL_SHRUNK = "The fit is too large to debias in full, so the effect is still shrunk a little towards none."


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

    For a number it is the mean change in y per unit; for a column of two values, the change from the lower to the
    higher, per unit; and for a factor, the change from the first level to each other one. The model's own effect is
    corrected by its residuals, so the interval holds when the fit is shrunk or has left the column out. With a straight
    link and rows enough, the estimates are those of least squares, or of logistic, Poisson or Cox regression.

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
        `upper` and `p_value`. `p_adjusted` controls the false discovery rate over the table (Benjamini–Hochberg).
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
        "effects", lambda own: Effects(own).table(level, scale)
    )


@dataclass(frozen=True, eq=False)
class Effects:
    """One refit serves every scale, index and term."""

    training: Training

    @cached_property
    def contrasts(self) -> Contrasts | str:
        """Or why there are none."""
        with one_blas_thread():
            return STRAIGHT if self.needs_ridge else Contrasts.of(self.training)

    def table(self, level: float, scale_name: str) -> pd.DataFrame:
        training, scale = self.training, Scale.of(self.training.model, scale_name)
        varies, classes = training.plain_design.statistics.varies, scale.classes
        measured = np.full((3, len(varies), 1 if classes is None else len(classes)), np.nan)
        notes, least_p = np.full(len(varies), "", object), np.zeros(len(varies))
        with one_blas_thread():
            if obstacle := self.obstacle(scale):
                notes[:] = obstacle
            else:
                self._measure(scale, measured, notes)
            if self._may_be_misled and not np.isnan(measured[1]).all():
                least_p = self._least_p(measured)
        measured[:, ~varies], notes[~varies] = np.nan, constant_note(training)
        count = measured.shape[2]
        columns = with_intervals(measured.mT.reshape(3, -1), level, scale.is_ratio, np.tile(least_p, count))
        notes = np.tile(notes, count)
        is_doubted = (columns["p_value"] == np.tile(least_p, count)) & (columns["p_value"] > 0)
        notes[is_doubted] = [f"{note} {DOUBTED}".strip() for note in notes[is_doubted]]
        return pd.DataFrame(
            ({} if classes is None else {"class": np.repeat(classes, len(varies))})
            | {"feature": training.labels * count}
            | columns
            | {"p_adjusted": adjusted(columns["p_value"]), "note": notes}
        )

    def obstacle(self, scale: Scale) -> str:
        """Why there are no effects on this scale, if there are none."""
        if self.needs_ridge:
            return NO_HAZARDS if scale.is_hazard else NO_ODDS * scale.is_odds
        return self.contrasts if isinstance(self.contrasts, str) else ""

    def _measure(self, scale: Scale, measured: Array, notes: Array) -> None:
        if isinstance(contrasts := self.contrasts, str):
            measured[:], notes[:] = _by_ridge(self.training, scale), STRAIGHT
        else:
            if not self._is_complete:
                _fill_in_freed(contrasts, scale, measured, notes)
            for position, mean in _of_held(contrasts, scale):
                measured[:, position] = contrasts.measured(mean)
            notes[contrasts.refit.features.held] = contrasts.notes
        if self.training.units.are_too_few:
            measured[1], notes[:] = np.nan, FEW_GROUPS
        notes[np.isnan(measured[0]).all(axis=1) & (notes != TOO_LARGE)] = ALIASED

    @property
    def _may_be_misled(self) -> bool:
        """Whether the search's choice of columns decides which are held fixed. With many rows, ridge holds them all."""
        if self._is_complete or self.training.model.structure_ == "low_rank":
            return False
        return not self.needs_ridge or is_wide(self.training.task)

    @cached_property
    def _is_complete(self) -> bool:
        return bool(self.training.plain_design.statistics.varies.sum() <= room_for_lines(self.training))

    @property
    def needs_ridge(self) -> bool:
        """The columns that a shrunk fit leaves out of the refit would confound the others."""
        training = self.training
        is_possible = training.task.design.n_rows <= debiased.MOST_ROWS
        return training.model.structure_ in ("dense", "kernel") and not self._is_complete and is_possible

    def _least_p(self, measured: Array) -> Array:
        """A column may have been chosen in place of one that matters, as in `infer`."""
        training = self.training
        with np.errstate(invalid="ignore", divide="ignore"):
            p_values = np.fmin.reduce(2 * stats.t.sf(np.abs(measured[0]) / measured[1], measured[2]), axis=1)
        doubted = (training.selected | (adjusted(p_values) < NOTABLE)) & training.task.design.statistics.varies
        doubted &= ~np.isnan(p_values)
        if not (doubted.any() or training.free_terms):
            return np.zeros(len(doubted))
        least, of_terms = second_test(training.refittable, doubted, p_values)
        for column, bound in of_terms.items():
            own = training.task.columns.coefficients_of(column)
            least[own] = np.where(doubted[own], np.minimum(least[own], bound), bound)
        return least


def _of_held(contrasts: Contrasts, scale: Scale) -> Iterator[tuple[int, Mean]]:
    """For each column of the design that has a line, the difference of the means at two values of it."""
    refit, features = contrasts.refit, contrasts.refit.features
    design, columns = features.training.plain_design, features.training.task.columns
    owners, statistics = columns.owners[features.held], design.statistics
    termed = set(features.training.model._term_columns.tolist())

    def mean_at(column: int, numbers: Array, lines: Array, weights: Array) -> Mean:
        return contrasts.mean(refit.with_column_at(column, numbers, lines), scale, weights)

    for column in progress(features.training.model, np.unique(owners).tolist(), "effects of columns"):
        places = np.flatnonzero(owners == column)
        own, weights = features.held[places], features.fit.task.likelihood.weights * ~features.gaps[:, places[0]]
        centre, spread = statistics.mean[own], statistics.scale[own]
        if column in columns.levels:
            codes = own - columns.coefficients_of(column)[0] + 1
            means = (
                mean_at(column, np.full(design.n_rows, code), ((codes == code) - centre) / spread, weights)
                for code in (0, *codes)
            )
            baseline = next(means)
            yield from ((position, mean.less(baseline)) for position, mean in zip(own, means, strict=True))
            continue
        line, seen = features.lines[:, places], features.lines[weights > 0, places[0]]
        step = np.ptp(seen) if is_two_valued(seen) else KERNEL_STEP if features.training.is_kernel else STEP
        # The step stays within the data, where the fit is known.
        low = (line - step / 2).clip(seen.min(), seen.max() - step)
        numbers = design.raw_columns(own) if column in termed else line
        after, before = (
            mean_at(column, (numbers + (at - line) * spread)[:, 0], at, weights) for at in (low + step, low)
        )
        yield own[0], after.less(before, step * spread[0])


def _fill_in_freed(contrasts: Contrasts, scale: Scale, measured: Array, notes: Array) -> None:
    """Each column without a line gets one in turn, by one Newton step. One pass."""
    refit, features = contrasts.refit, contrasts.refit.features
    training, regression, columns = features.training, refit.regression, features.training.task.columns
    if len(notes) * regression.basis[0].size > MOST_OVERLAPS:
        notes[:] = TOO_LARGE
        return
    freed, (values, slopes) = free_each_column(regression), scale.at(refit.eta)
    shares = regression.fit.task.likelihood.weights / regression.fit.task.likelihood.n
    slopes = slopes / (shares @ values)[:, None] if scale.is_logged else slopes
    mean_slope, through_indices = np.tensordot(shares, slopes, 1), np.tensordot(shares, slopes @ features.slopes, 1)
    estimates = freed.steps @ mean_slope.T + training.directions @ through_indices.T
    errors = np.sqrt(np.einsum("ca,jab,cb->jc", mean_slope, freed.covariances, mean_slope))
    measured[:2] = np.array([estimates, errors]) / training.plain_design.statistics.scale[:, None]
    measured[2], measured[:, freed.aliased] = regression.df, np.nan
    notes[np.bincount(columns.owners)[columns.owners] > 1] = AGAINST_THE_REST
    notes[training.directions.any(axis=1)] = STILL_SHRUNK


def _by_ridge(training: Training, scale: Scale) -> Array:
    """By Stein's identity, the coefficient of a straight line is the mean slope of any link, if X is normal."""
    model, design, columns = training.model, training.plain_design, training.task.columns
    weights, observed = training.task.likelihood.linear_problem()[1], training.observed.reshape(design.n_rows, -1)
    if model.loss_ == "robust":
        observed = winsorised(observed[:, 0], weights)[:, None]
    observed = observed / weighted_mean(observed, weights) if scale.is_logged else observed[:, scale.first_class :]
    free, bends = training.once(debiased.unshrunk_columns), []
    for column, values in zip(model._term_columns, model._terms_on(design).values(), strict=True):
        if column in columns.owners[free]:
            lines, roots = design.columns(columns.coefficients_of(column)), np.sqrt(weights)[:, None]
            values = values.reshape(len(lines), -1)[:, -1:]
            bend = values - lines @ np.linalg.lstsq(roots * lines, roots * values)[0]
            bends += [bend] * bool(np.std(bend) > 1e-6 * np.std(values))
    found = debiased.Debiased.of(design, training.units, observed, weights, free[design.statistics.varies[free]], bends)
    errors = np.sqrt(found.variances[:, None] * found.noise.diagonal())
    measured = np.array([found.coefficients, errors]) / design.statistics.scale[:, None]
    return np.concatenate([measured, np.full((1, *errors.shape), found.df)])
