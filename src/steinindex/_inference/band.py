"""`link_band`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from steinindex._common.aliases import Array
from steinindex._common.linalg import in_row_blocks, weighted_covariance
from steinindex._common.threads import one_blas_thread
from steinindex._estimators.training import Training
from steinindex._estimators.trainings import Trainings
from steinindex._estimators.validation import require_share
from steinindex._inference.estimates import Estimates
from steinindex._inference.inference import Inference
from steinindex._inference.refit import refitted
from steinindex._inference.regression import Regression
from steinindex._inference.splines import LinkBasis, spline_size
from steinindex._inference.working import Working
from steinindex._likelihoods import class_contrasts
from steinindex._solvers.vectors import with_positive_peaks

GRID_POINTS = 100
MOST_SPENT = 0.05  # weights per row, beyond which an index looks better on its own rows than it is
OUTSIDE = "Outside the range of the data."
KERNEL = "The indices of a kernel link serve only to predict, and have no band."
SIMULTANEOUS_ROWS = 200  # it held at this size; at 60, smoothing hid a bend and it missed one time in four
NO_WHOLE_BAND = f"A simultaneous band needs {SIMULTANEOUS_ROWS} rows; with fewer it would cover too seldom."
DRAWS = 4000  # for the quantile of a simultaneous band


def link_band(
    model: Any,
    X: Any,
    y: Any,
    indices: Any = None,
    *,
    level: float = 0.95,
    simultaneous: bool = False,
    sample_weight: Any = None,
    groups: Any = None,
    exposure: Any = None,
) -> pd.DataFrame:
    """A confidence band for the link: for the mean of y, or a class's probability, at given values of the indices.

    It allows for unequal noise and for the bias of smoothing, and for a curve even where the model chose a line.
    Any terms are held at their mean. For ordered classes the band is for η, the log odds of a higher class.

    Parameters
    ----------
    model, X, y, level, sample_weight, groups, exposure
        As for `infer`.
    indices : array of shape (points, n_components_), optional
        Where to give the band, in the units of `transform`. By default each index runs through its range in turn,
        with the others at their mean.
    simultaneous : bool
        Whether the band should cover at all the points at once, and not only at each.

    Returns
    -------
    pandas.DataFrame
        A row for each point, with `index_1`, `index_2`, …, the model's `estimate`, and `lower` and `upper`. Where those
        are NaN, as outside the range of the data, `note` says why. A classifier has these rows for each `class`,
        and a model of several responses for each `response`, in the indices of that one's own model.

    Examples
    --------
    >>> from steinindex import IndexRegressor, link_band
    >>> from steinindex.datasets import make_index_model
    >>> X, y, _ = make_index_model(300, 20, link="f2")
    >>> link_band(IndexRegressor().fit(X, y), X, y, [-1, 0, 1]).columns.tolist()
    ['index_1', 'estimate', 'lower', 'upper', 'note']
    """
    require_share("level", level)
    trainings = Trainings.of(model, X, y, sample_weight, groups, exposure)
    return trainings.by_response(
        "bands of links",
        lambda training: Band(Inference(training)).at(indices, level, simultaneous),
        lambda member: member.n_components_,
    )


@dataclass(frozen=True, eq=False)
class Band:
    """The regression on a spline in the indices, without a penalty."""

    inference: Inference

    def __post_init__(self) -> None:
        if not self.training.model.n_components_:
            raise ValueError("The model found no index and predicts a constant, so it has no link to put a band on.")

    @property
    def training(self) -> Training:
        return self.inference.training

    @cached_property
    def origin(self) -> Array:
        return self.training.origin

    @property
    def is_held_out(self) -> bool:
        training, moves = self.training, self.training.low_rank_moves
        n_weights = sum(each.shape[1] for each in moves) if moves else np.count_nonzero(training.directions)
        return bool(n_weights > MOST_SPENT * training.n_informative and self.inference.weights is not None)

    @cached_property
    def indices(self) -> Array:
        """Of the rows. If the model could have memorised them, each is as it would be without its own row."""
        training, weights = self.training, self.inference.weights
        if weights is None or not self.is_held_out:
            return training.indices
        with one_blas_thread():
            if (background := self.inference.slopes.background) is None:
                return training.indices - weights.own_pulls()
        # The ridge fit of the background stands in for the model's own. It is straight, so its pulls hold the bends.
        size, k = spline_size(training.n_informative) // 2, len(self.origin)
        bends = LinkBasis.of(training.indices, training.weights, size)(training.indices)[:, k:]
        pulls = background.pulls - bends @ np.linalg.lstsq(bends, background.pulls)[0]
        m = background.fitted.shape[1]
        covariance = weighted_covariance(np.hstack([background.fitted, training.indices]), training.weights)
        return training.indices - pulls @ np.linalg.lstsq(covariance[:m, :m], covariance[:m, m:])[0]

    @cached_property
    def range(self) -> tuple[Array, Array]:
        seen = self.indices[self.training.weights > 0]
        return seen.min(axis=0), seen.max(axis=0)

    @cached_property
    def basis(self) -> LinkBasis:
        training = self.training
        size = spline_size(training.n_informative / training.eta.shape[1]) * (training.model.link != "linear")
        return LinkBasis.of(self.indices, training.weights, size, are_exact=True)

    @cached_property
    def _values(self) -> Array:
        """The constant, the link's functions, and then those of the terms about their means."""
        training, controls = self.training, self.inference.slopes.controls
        terms = controls.of_terms(np.array(list(training.terms)), training.columns.owners[training.directions.any(1)])
        terms = terms[:, 1:] - np.average(terms[:, 1:], 0, training.weights)
        return np.hstack([np.ones((len(terms), 1)), self.basis(self.indices), terms])

    @cached_property
    def _fit(self) -> tuple[Regression, Array]:
        """Also returns what the refit and the regression add to the model's η, as coefficients of the values."""
        training, values = self.training, self._values
        start = training.link.of_indices(self.indices) + training.term_eta
        eta = refitted(training.likelihood, start, values, training.units)
        working = Working.of(training.likelihood, eta, training.units)
        regression = Regression(working, working.embed_each(values))
        moved = regression.functions.T @ working.curvature_times(working.embed((eta - start)[:, :, None]))
        return regression, (regression.inverse @ moved + regression.coefficients).reshape(values.shape[1], -1)

    @property
    def regression(self) -> Regression:
        return self._fit[0]

    def eta_at(self, points: Array) -> tuple[Array, Array]:
        """The refitted η with the terms at their mean, and the values of the regression's functions."""
        values = np.zeros((len(points), self._values.shape[1]))
        link = self.basis(points)
        values[:, 0], values[:, 1 : 1 + link.shape[1]] = 1, link
        return self.training.link.of_indices(points) + values @ self._fit[1], values

    def along(self, axis: int, among_rows: bool = False) -> Array:
        """Points that run through the range of one index, with the others at their mean.

        If the indices are correlated, only a part of that line lies `among_rows`.
        """
        points, ends = np.tile(self.origin.clip(*self.range), (GRID_POINTS, 1)), np.array(self.range)[:, axis]
        if among_rows and len(self.origin) > 1:
            seen = self.indices[self.training.weights > 0] - self.origin
            others = np.delete(seen, axis, axis=1)
            own = self.origin[axis] + seen[:, axis] - others @ np.linalg.lstsq(others, seen[:, axis])[0]
            ends = np.clip([own.min(), own.max()], *ends)
        points[:, axis] = np.linspace(ends[0], ends[1], GRID_POINTS)
        return points

    def at(self, indices: Any, level: float | None, simultaneous: bool) -> pd.DataFrame:
        """Without a `level` there is only the estimate."""
        model, k = self.training.model, len(self.origin)
        indices = np.vstack([self.along(axis) for axis in range(k)]) if indices is None else indices
        estimate = self.training.link(indices).reshape(len(indices), -1)
        points = np.asarray(indices, np.float64).reshape(-1, k)
        inside, ends = (points == points.clip(*self.range)).all(axis=1), np.full((2, *estimate.shape), np.nan)
        note = NO_WHOLE_BAND if simultaneous and self.training.units.repeats.sum() < SIMULTANEOUS_ROWS else ""
        note = KERNEL if model.link_.kernel else note
        if level is not None and not note and inside.any():
            with one_blas_thread():
                ends[:, inside] = self._ends(points[inside], level, simultaneous)
        columns = {f"index_{axis + 1}": np.tile(points[:, axis], estimate.shape[1]) for axis in range(k)}
        if self.training.has_class_curves:
            columns["class"] = np.repeat(model.classes_, len(points))
        numbers = {"estimate": estimate, "lower": np.minimum(ends[0], estimate), "upper": np.maximum(ends[1], estimate)}
        notes = np.tile(np.where(inside, note, OUTSIDE), estimate.shape[1])
        return pd.DataFrame(columns | {name: own.T.ravel() for name, own in numbers.items()} | {"note": notes})

    @cached_property
    def _variance_from_weights(self) -> float:
        """Of η. The weights' errors cancel among the many kinds of row near a point, but not if the kinds are few."""
        training, regression = self.training, self.regression
        n_free = np.count_nonzero(training.directions) - training.directions.shape[1]
        n_kinds = len(np.unique(training.indices[training.weights > 0].sum(axis=1).round(9)))
        noise = np.sum(regression.residuals**2) / regression.residual_df / regression.working.total_curvature
        return 0.0 if self.is_held_out else float(noise * n_free * min(n_free / n_kinds, 1))

    def _ends(self, points: Array, level: float, simultaneous: bool) -> Array:
        link, regression, (eta, values) = self.training.link, self.regression, self.eta_at(points)
        centres, gradients = _on_normal_scale(eta, link.inverse_link)
        loadings = np.einsum("vf,vco->fovc", values, gradients).reshape(len(regression.inverse), -1)
        found = Estimates(*(each.reshape(centres.shape) for each in regression.contrasts(loadings)))
        if simultaneous:
            level = max(level, 1 - 2 * stats.norm.sf(_largest_quantile(loadings.T @ regression.root, level)))
        errors = np.sqrt(found.std_error**2 + self._variance_from_weights * np.sum(gradients**2, axis=2))
        ends = centres + np.multiply.outer([-1, 1], found.quantiles(level) * errors)
        if self.training.has_class_curves:
            return special.expit(ends)
        return np.sort(link.mean(ends)[:, :, None], axis=0)  # a y that is never positive has its link mirrored


def _on_normal_scale(eta: Array, inverse_link: str) -> tuple[Array, Array]:
    """η itself, or each class's log odds against the rest; and their derivatives with respect to η."""
    if inverse_link != "softmax":
        return eta, np.ones((len(eta), 1, 1))
    contrasts = class_contrasts(eta.shape[1] + 1)
    logits = eta @ contrasts
    others = np.where(np.eye(contrasts.shape[1], dtype=bool), -np.inf, logits[:, None, :])
    totals = special.logsumexp(others, axis=2)
    return logits - totals, contrasts.T - np.exp(others - totals[:, :, None]) @ contrasts.T


def _largest_quantile(loadings: Array, level: float) -> float:
    """Of the largest of some standard normals, which are correlated as the rows of `loadings` are."""
    loadings = loadings / (np.linalg.norm(loadings, axis=1, keepdims=True) + 1e-300)
    # Along their principal axes, so that the draws do not depend on how an eigenproblem happened to turn the loadings.
    axes, sizes, _ = np.linalg.svd(loadings, full_matrices=False)
    loadings = with_positive_peaks(axes.T).T * sizes
    draws = np.random.default_rng(0).standard_normal((len(sizes), DRAWS)).T
    return float(np.quantile(in_row_blocks(lambda block: np.abs(block @ loadings.T).max(axis=1), draws), level))
