"""`index_effects`: what a whole index does to y, as a study of a mixture of exposures reports it."""

from typing import Any

import numpy as np
import pandas as pd

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean, weighted_quantiles
from steinindex._common.threads import one_blas_thread
from steinindex._estimators.trainings import Trainings
from steinindex._estimators.validation import require_share
from steinindex._inference.band import KERNEL, Band
from steinindex._inference.between import QUARTILES
from steinindex._inference.estimates import Estimates, adjusted
from steinindex._inference.inference import Inference
from steinindex._inference.refit import refitted
from steinindex._inference.regression import Question, Regression
from steinindex._inference.scales import Scale
from steinindex._inference.table import NO_INDEX
from steinindex._inference.working import Working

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

    The terms and the other indices stay as they are in each row. The interval allows for the error of the quartiles.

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
        lambda training: index_table(Inference(training), level, scale, quantiles),
    )


def index_table(inference: Inference, level: float, scale_name: str, quantiles: tuple[float, float]) -> pd.DataFrame:
    training, scale = inference.training, Scale.of(inference.training.model, scale_name)
    k = max(training.model.n_components_, 1)
    found, ends, notes = Estimates.unknown(k, scale.count), np.full((k, 2), np.nan), np.full(k, NO_INDEX, object)
    with one_blas_thread():
        p_index, band = _p_index(inference), Band(inference) if training.model.n_components_ else None
        for a, index in enumerate(training.indices.T):
            ends[a] = weighted_quantiles(index, training.weights, quantiles)
            notes[a] = KERNEL if training.link.kernel else TIED if ends[a, 0] == ends[a, 1] else ""
            if band and not notes[a]:
                found.put(np.array([a]), _between(band, scale, a, ends[a]))
    return pd.DataFrame(
        ({} if scale.classes is None else {"class": np.repeat(scale.classes, k)})
        | {"component": np.tile(np.arange(k), scale.count)}
        | {name: np.tile(end, scale.count) for name, end in zip(("start", "end"), ends.T, strict=True)}
        | found.columns(level, scale.is_ratio, np.nan_to_num(p_index))
        | {"p_index": p_index, "note": np.tile(notes, scale.count)}
    )


def _between(band: Band, scale: Scale, a: int, ends: Array) -> Estimates:
    index, weights = band.training.indices[:, a], band.training.weights
    start, end = (_mean_at(band, scale, a, value) for value in ends)
    change, loadings, influence = (after - before for before, after in zip(start, end, strict=True))
    # The quantiles are estimates too: a row's influence on one is its side of it, times the slope of the mean there.
    for sign, value in zip((-1, 1), ends, strict=True):
        share = float(weighted_mean(index <= value, weights))
        if (reach := min(weights.sum() ** (-1 / 3), share, 1 - share)) > 0:
            nearby = weighted_quantiles(index, weights, [share - reach, share + reach])
            below, above = (_mean_at(band, scale, a, each)[0] for each in nearby)
            sides = weights / weights.sum() * (share - (index <= value))
            influence = influence + sign * np.outer(sides, (above - below) / (2 * reach))
    return band.regression.contrasts(loadings, influence)._replace(value=change)


def _mean_at(band: Band, scale: Scale, a: int, value: float) -> tuple[Array, Array, Array]:
    """The mean outcome with one index at this value, its gradient in the regression, and each row's influence on it."""
    training = band.training
    eta, values = band.eta_at(np.where(np.arange(len(band.origin)) == a, value, band.indices))
    eta, shares = eta + training.term_eta, training.weights / training.weights.sum()

    def outcomes(eta: Array) -> Array:
        """Odds and hazard ratios are averaged in logs, which keeps them conditional."""
        return eta @ scale.to_odds if scale.is_odds or scale.is_hazard else scale.means(eta)

    steps = 1e-5 * np.eye(eta.shape[1])
    slopes = np.stack([(outcomes(eta + step) - outcomes(eta - step)) / 2e-5 for step in steps], axis=1)
    mean, gradient = shares @ outcomes(eta), np.tensordot(shares[:, None] * values, slopes, (0, 0))
    gradient, influence = gradient.reshape(-1, len(mean)), shares[:, None] * (outcomes(eta) - mean)
    if scale.is_logged:
        return np.log(np.abs(mean)), gradient / mean, influence / mean
    return mean, gradient, influence


def _p_index(inference: Inference) -> float:
    """The best of three tests, by Bonferroni, none of which trusts the fitted weights.

    The sum of the columns shows many small effects of one sign. Each column alone shows an effect that its correlates
    share. The tests of `infer` show one that has no trend.
    """
    training, columns, design = inference.training, inference.training.columns, inference.training.design
    is_open = design.statistics.varies & ~np.isin(columns.owners, training.only_in_terms)
    if not is_open.any():
        return np.nan
    terms = inference.slopes.controls.of_terms(training.only_in_terms, training.indexed)
    eta = refitted(training.likelihood, training.constant_eta, terms, training.units)
    null = Working.of(training.likelihood, eta, training.units)
    regression, total = Regression(null, null.embed_each(terms)), null.embed_each(design.dot(1.0 * is_open[:, None]))
    (of_total,) = regression.partials([Question(total)])
    singly = regression.each_added(design, np.eye(null.n_outputs)[None])[0].p_values[is_open]
    tests = [
        regression.score_tests(of_total, 1).p_values[1:],
        adjusted(singly.ravel()),
        adjusted(inference.p_features[np.unique(columns.owners[is_open])]),
    ]
    return float(len(tests) * np.fmin.reduce(np.concatenate(tests), initial=1 / len(tests)))
