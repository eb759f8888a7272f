"""`index_effects`: what a whole index does to y, as a study of a mixture of exposures reports it."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean, weighted_quantiles
from steinindex._common.threads import one_blas_thread
from steinindex._estimators.validation import require_share
from steinindex._inference.contrasts import Contrasts, Mean, Scale, with_intervals
from steinindex._inference.effects import STRAIGHT, Effects
from steinindex._inference.estimates import wald_statistics
from steinindex._inference.method import KERNEL, NO_INDEX
from steinindex._inference.one_step import Regression, Tangent
from steinindex._inference.responses import Trainings
from steinindex._inference.structured import trend_estimates
from steinindex._inference.table import adjusted, weights_table
from steinindex._inference.training import Training

QUARTILES = 0.25, 0.75
TOO_WIDE = "A shrunk index of this many columns looks better on its own rows than it is; link_band holds it out."
TIED = "Most rows share one value of the index, so the two quantiles are the same."


def index_effects(
    model: Any,
    X: Any,
    y: Any,
    *,
    level: float = 0.95,
    scale: str = "response",
    quantiles: tuple[float, float] = QUARTILES,
    sample_weight: Any = None,
    groups: Any = None,
    exposure: Any = None,
) -> pd.DataFrame:
    """The effect on y of moving each index from its first to its third quartile, and a test that indices matter.

    The terms and the other indices stay as they are in each row. The interval allows for the error of the weights.

    Parameters
    ----------
    model, X, y, level, scale, sample_weight, groups, exposure
        As for `effects`.
    quantiles : pair of floats
        Where the move starts and ends.

    Returns
    -------
    pandas.DataFrame
        A row for each `component`, and for each `class` if there are more than two. `start` and `end` are in the units
        of `transform`. `estimate`, `std_error`, `lower`, `upper`, `p_value` and `note` are as for `effects`. `p_index`
        tests whether the columns that an index could use matter at all, beside the terms. It allows for the weights
        having been fitted, and is given even if the model found no index.

    Examples
    --------
    >>> import numpy as np
    >>> from steinindex import IndexRegressor, index_effects
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(size=(2000, 2))
    >>> y = 10 * X[:, 0] + rng.standard_normal(2000)
    >>> index_effects(IndexRegressor(positive=True).fit(X, y), X, y)["estimate"].round().tolist()
    [5.0]
    """
    require_share("level", level)
    if np.shape(quantiles) != (2,) or not 0 <= quantiles[0] < quantiles[1] <= 1:
        raise ValueError(f"quantiles must be two increasing numbers from 0 to 1; got {quantiles!r}.")
    return Trainings.of(model, X, y, sample_weight, groups, exposure).by_response(
        "effects of indices",
        lambda own: index_table(Effects(own), weights_table(own, level, True), level, scale, quantiles),
    )


def index_table(
    effects: Effects, weights: pd.DataFrame, level: float, scale_name: str, quantiles: tuple[float, float]
) -> pd.DataFrame:
    """`weights` is the table of `infer`."""
    training, scale = effects.training, Scale.of(effects.training.model, scale_name)
    k, count = max(training.model.n_components_, 1), 1 if scale.classes is None else len(scale.classes)
    measured, ends, notes = np.full((3, k, count), np.nan), np.full((k, 2), np.nan), np.full(k, NO_INDEX, object)
    with one_blas_thread():
        p_index = _p_index(training.refittable, weights["p_feature"].to_numpy()[: training.task.design.n_columns])
        for a, index in enumerate(training.indices.T):
            ends[a] = weighted_quantiles(index, training.task.likelihood.weights, quantiles)
            if isinstance(contrasts := KERNEL if training.is_kernel else effects.contrasts, str):
                notes[a] = TOO_WIDE if contrasts == STRAIGHT else contrasts
            elif ends[a, 0] == ends[a, 1]:
                notes[a] = TIED
            else:
                measured[:, a], notes[a] = _between(contrasts, scale, a, ends[a]), contrasts.note
            ends[a] += training.origin[a]
    return pd.DataFrame(
        ({} if scale.classes is None else {"class": np.repeat(scale.classes, k)})
        | {"component": np.tile(np.arange(k), count)}
        | {name: np.tile(own, count) for name, own in zip(("start", "end"), ends.T, strict=True)}
        | with_intervals(measured.mT.reshape(3, -1), level, scale.is_ratio, np.nan_to_num(p_index))
        | {"p_index": p_index, "note": np.tile(notes, count)}
    )


def _between(contrasts: Contrasts, scale: Scale, a: int, ends: Array) -> Array:
    """The columns follow their regression on the index, which is how an error of its weights would move a quantile."""
    refit, features = contrasts.refit, contrasts.refit.features
    training, weights = features.training, features.fit.task.likelihood.weights
    indices, roots = training.indices, np.sqrt(weights)[:, None]
    places = np.flatnonzero(training.task.design.statistics.varies[features.held])
    slopes = np.linalg.lstsq(roots * indices, roots * features.lines[:, places])[0][a]
    index, moves = indices[:, a], np.eye(indices.shape[1])[a]

    def across(start: float, end: float) -> Mean:
        shifts = (own - index[:, None] for own in (start, end))
        before, after = (
            contrasts.mean(refit.moved(places, own * slopes, own * moves), scale, weights) for own in shifts
        )
        return after.less(before)

    change = across(*ends)
    # The quantiles are estimates too: a row's influence on one is its side of it, times the slope of the mean there.
    for sign, end in zip((-1, 1), ends, strict=True):
        share = float(weighted_mean(index <= end, weights))
        if (reach := min(weights.sum() ** (-1 / 3), share, 1 - share)) > 0:
            slope = across(*weighted_quantiles(index, weights, [share - reach, share + reach])).value / (2 * reach)
            sides = weights / weights.sum() * (share - (index <= end))
            change = change._replace(parts=change.parts + sign * np.outer(sides, slope))
    return contrasts.measured(change)


def _p_index(training: Training, p_features: Array) -> float:
    """The best of three tests, by Bonferroni, none of which trusts the fitted weights.

    The sum of the columns shows many small effects of one sign. Each column alone shows an effect that its correlates
    share. The tests of `infer` show one that has no trend.
    """
    task, units = training.task, training.units
    if units.are_too_few or not task.n_varying:
        return np.nan
    null, none = training.null_fit, np.zeros(0, int)
    n_outputs, total = null.smooth.eta.shape[1], task.design.dot(np.ones((task.design.n_columns, 1)))
    tangent = Tangent(none, [total] * n_outputs, [np.ones((1, 1))] * n_outputs)
    regression = Regression.of(null, tangent, units)
    wald = wald_statistics(regression.loadings @ regression.step, regression.covariance_of(regression.loadings))
    has_no_term = task.design.statistics.varies & ~np.isin(task.columns.owners, training.model._term_columns)
    tests = [
        stats.f.sf(wald / n_outputs, n_outputs, regression.df),
        adjusted(trend_estimates(null, none, units, "").p_values[task.design.statistics.varies]),
        adjusted(p_features[has_no_term]),
    ]
    return float(len(tests) * np.fmin.reduce(np.concatenate(tests), initial=1 / len(tests)))
