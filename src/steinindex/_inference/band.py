"""`link_band`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.base import is_classifier

from steinindex._common.aliases import Array
from steinindex._common.linalg import block_spans, weighted_covariance, weighted_mean
from steinindex._common.threads import one_blas_thread
from steinindex._estimators.validation import require_share
from steinindex._inference.method import FEW_GROUPS, FEW_ROWS, KERNEL, SPARE_INDEX, obstacle, supported_fit
from steinindex._inference.one_step import Regression, Tangent
from steinindex._inference.responses import Trainings
from steinindex._inference.sandwich import MOST_LEVERAGE, Units, Whitened, row_spans
from steinindex._inference.training import Training
from steinindex._likelihoods import class_contrasts
from steinindex._search.members import spectral
from steinindex._search.members.shrinkage import shrunk_fit
from steinindex._search.refinement.refine import linearise, refine
from steinindex._search.refinement.task import Fit
from steinindex._search.structures.dense import dense_fit, has_room_for_dense
from steinindex._search.structures.growth import SPARSE
from steinindex._search.structures.sparse import Sparse, as_sparse, has_few_values
from steinindex._smooths import NO_TERMS
from steinindex._solvers.vectors import with_positive_peaks

GRID_POINTS = 100
MOST_SPENT = 0.05  # parameters per row, beyond which an index looks better on its own rows than it is
OUTSIDE = "Outside the range of the data."
BENDS = 3  # for each index, that the band allows for however straight the link looks
LIGHTER = 0.5  # the most of the link's own penalty that the band keeps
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
    Any terms are held at their mean.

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
        "bands of links", lambda own: Band.of(own).at(indices, level, simultaneous), lambda own: own.n_components_
    )


@dataclass(frozen=True, eq=False)
class Band:
    model: Any
    fit: Fit  # of a link alone
    units: Units
    rows: Array  # of the data, for each row of the fit
    indices: Array  # of those rows, in the units of `transform`; held out if the model could have memorised them
    origin: Array
    note: str | None  # why there is no band
    is_held_out: bool
    directions: "_DirectionError | None"

    @classmethod
    def of(cls, training: Training) -> Self:
        model, task, units = training.model, training.task, training.units
        if not model.n_components_:
            raise ValueError("The model found no index and predicts a constant, so it has no link to put a band on.")
        is_dense, directions = model.structure_ == "dense", None
        with one_blas_thread():
            if held := _held_out(training) if is_dense and training.has_trend else None:
                (rows, indices, fit), note = held, None
            elif training.is_kernel:
                rows, indices, note = np.arange(task.design.n_rows), training.indices, KERNEL
                fit = SPARSE.null_fit(replace(task, terms=NO_TERMS))
            else:
                rows, (indices, note, directions) = np.arange(task.design.n_rows), _left_out_indices(training)
                fit = training.fitted(Sparse.of_indices(indices), 0, model.link)
        note = FEW_GROUPS if units.are_too_few else note
        origin = training.origin
        return cls(model, fit, units.on_rows(rows), rows, indices + origin, origin, note, bool(held), directions)

    @cached_property
    def range(self) -> tuple[Array, Array]:
        seen = self.indices[self.fit.task.likelihood.weights > 0]
        return seen.min(axis=0), seen.max(axis=0)

    def along(self, axis: int, among_rows: bool = False) -> Array:
        """Points that run through the range of one index, with the others at their mean.

        If the indices are correlated, only a part of that line lies `among_rows`.
        """
        points, ends = np.tile(self.origin.clip(*self.range), (GRID_POINTS, 1)), np.array(self.range)[:, axis]
        if among_rows and len(self.origin) > 1:
            seen = self.indices[self.fit.task.likelihood.weights > 0] - self.origin
            others = np.delete(seen, axis, axis=1)
            own = self.origin[axis] + seen[:, axis] - others @ np.linalg.lstsq(others, seen[:, axis])[0]
            ends = np.clip([own.min(), own.max()], *ends)
        points[:, axis] = np.linspace(ends[0], ends[1], GRID_POINTS)
        return points

    def at(self, indices: Any, level: float | None, simultaneous: bool) -> pd.DataFrame:
        """Without a `level` there is only the estimate."""
        link, k = self.model.link_, len(self.origin)
        indices = np.vstack([self.along(axis) for axis in range(k)]) if indices is None else indices
        estimate = link(indices).reshape(len(indices), -1)
        points = np.asarray(indices, np.float64).reshape(-1, k)
        inside, ends = (points == points.clip(*self.range)).all(axis=1), np.full((2, *estimate.shape), np.nan)
        note = self.note or (NO_WHOLE_BAND if simultaneous and self.units.repeats.sum() < SIMULTANEOUS_ROWS else None)
        if level is not None and not note and inside.any():
            ends[:, inside] = self._ends(points[inside], level, simultaneous)
        columns = {f"index_{axis + 1}": np.tile(points[:, axis], estimate.shape[1]) for axis in range(k)}
        if is_classifier(self.model):
            columns["class"] = np.repeat(self.model.classes_, len(points))
        numbers = {"estimate": estimate, "lower": np.minimum(ends[0], estimate), "upper": np.maximum(ends[1], estimate)}
        notes = np.tile(np.where(inside, note or "", OUTSIDE), estimate.shape[1])
        return pd.DataFrame(columns | {name: own.T.ravel() for name, own in numbers.items()} | {"note": notes})

    def _ends(self, points: Array, level: float, simultaneous: bool) -> Array:
        link, light = self.model.link_, _undersmoothed(self.fit, self.units)
        values = self.fit.smooth.basis.values((points - self.origin) @ as_sparse(self.fit).coefficients)
        values = np.pad(values, [(0, 0), (0, len(self.fit.smooth.terms.owners))])  # the terms are at their mean, zero
        centres, gradients = _on_normal_scale(values @ light.coefficients, link.inverse_link)
        whitened = gradients @ np.stack([values @ root.T for root in np.hsplit(light.root, gradients.shape[2])], axis=1)
        loadings = whitened @ light.spread
        if self.directions is not None:
            loadings = np.concatenate([loadings, gradients * self.directions.at(points - self.origin)[:, None]], axis=2)
        errors, df = np.linalg.norm(loadings, axis=2), np.array(self.units.df(light.df))
        if link.inverse_link == "identity":  # the noise variance at a point is known only from the rows near it
            df = self.units.behind(light.basis[:, 0], whitened[:, 0].T)[:, None].clip(2, df)
        tail = (1 - level) / 2
        if simultaneous:
            tail = min(tail, stats.norm.sf(_largest_quantile(np.vstack(loadings / errors[:, :, None]), level)))
        ends = centres + np.multiply.outer([-1, 1], stats.t.isf(tail, df) * errors)
        if is_classifier(self.model):
            return special.expit(ends)
        return np.sort(link.mean(ends)[:, :, None], axis=0)  # a y that is never positive has its link mirrored


@dataclass(frozen=True, eq=False)
class _Undersmoothed:
    coefficients: Array
    basis: Array  # whitened, (n, outputs, p)
    root: Array  # from that basis's coefficients to the link's, (p, coefficients)
    spread: Array  # S such that SSᵀ is the covariance of the former
    df: float


def _undersmoothed(fit: Fit, units: Units) -> _Undersmoothed:
    """The link under a lighter penalty.

    The best penalty for prediction hides any bend that the data cannot prove, and a band must not. The covariance is
    the sandwich, plus the bias that the lighter penalty still expects.
    """
    whitened, smooth, likelihood = Whitened.of(fit), fit.smooth, fit.task.likelihood
    n_of_terms = sum(piece.size for piece in smooth.terms.pieces if piece.is_free)
    shares, axes = np.linalg.eigh(smooth.root @ whitened.flat_information(smooth.values) @ smooth.root.T)
    shares, n_outputs = shares.clip(0, 1), smooth.eta.shape[1]
    # The bends are counted among the directions that the link's penalty holds, and not a term's.
    costs = (axes.T @ smooth.root) ** 2 * smooth.precisions
    of_link = costs @ np.tile(np.arange(smooth.values.shape[1]) < smooth.basis.size, n_outputs) >= costs.sum(axis=1) / 2
    of_link[-(1 + fit.k + n_of_terms) * n_outputs :] = False
    weakest = shares[of_link][-BENDS * fit.k * n_outputs :].min(initial=shares[-1])
    lightening = np.clip(weakest / (1 - weakest + 1e-12), 1e-8, LIGHTER)
    totals = shares + lightening * (1 - shares)
    shares, axes = shares / totals, axes / np.sqrt(totals)
    root = axes.T @ smooth.root
    basis = whitened.functions(smooth.values, root.T)
    step = (1 - lightening) * np.tensordot(whitened.residuals, basis, 2)
    errors = whitened.errors(units, basis, whitened.residuals - basis @ step)
    sandwich = whitened.covariance(units, errors, basis)
    dispersion = 1.0 if likelihood.is_of_classes or whitened.profile else (errors**2).sum() / likelihood.n
    if likelihood.inverse_link != "identity":  # where rows are few, all may be of one class, or zero, by chance
        shortfall = _positive_root(min(dispersion, 1) * np.diag(shares) - sandwich)
        sandwich += shortfall @ shortfall.T
    spread = _positive_root(sandwich + dispersion * np.diag(1 - shares))
    coefficients = smooth.coefficients + (step @ root).reshape(smooth.eta.shape[1], -1).T
    return _Undersmoothed(coefficients, basis, root, spread, shares.sum())


def _positive_root(matrix: Array) -> Array:
    """R such that RRᵀ is the symmetric matrix without its negative eigenvalues."""
    values, axes = np.linalg.eigh(matrix)
    return axes * np.sqrt(values.clip(1e-30))


@dataclass(frozen=True, eq=False)
class _DirectionError:
    """What the error of the direction adds to that of η, on an index of few values, as of markers or levels.

    Rows with like values of any other index differ in x, so that this error averages out among them.
    """

    values: Array  # of the index, increasing
    loadings: Array  # on independent standard errors, for each value

    @classmethod
    def of(cls, fit: Fit, training: Training) -> Self | None:
        structure, is_plain = fit.structure, fit.k == fit.smooth.eta.shape[1] == 1 and fit.smooth.profile is None
        if not (is_plain and isinstance(structure, Sparse) and len(structure.columns) > 1 and has_few_values(fit)):
            return None
        count, rows = len(structure.columns), np.flatnonzero(fit.task.likelihood.weights)
        regression = Regression.of(fit, Tangent(structure.columns, [structure.values], [np.eye(count)]), training.units)
        values, first = np.unique(training.indices[rows, 0].round(9), return_index=True)
        loadings = regression.whitened.of_eta(regression.basis[:, :, -count:])[rows[first]]
        return cls(values, loadings * np.sqrt(regression.dispersion))

    def at(self, points: Array) -> Array:
        return np.column_stack([np.interp(points[:, 0], self.values, own) for own in self.loadings.T])


def _own_influence(fit: Fit) -> Array:
    """How far each row moved its own standardised indices, by one Newton step."""
    features, sensitivity = fit.structure.features, fit.sensitivity
    covariance = np.linalg.inv(linearise(fit, features, mixing=1.0).information)
    spans = block_spans(features)
    variances = np.column_stack(
        [np.einsum("ip,ip->i", own @ covariance[span, span], own) for own, span in zip(features, spans, strict=True)]
    )
    leverages = variances * sensitivity.curvature.diagonal(axis1=1, axis2=2)
    return variances * sensitivity.scores / (1 - leverages.clip(max=MOST_LEVERAGE))


def _left_out_indices(training: Training) -> tuple[Array, str | None, _DirectionError | None]:
    """Each row's indices without its own influence, if that matters; why there is no band, if so; and their error."""
    task, indices = training.task, training.indices
    if training.model.structure_ != "dense":
        fit = supported_fit(training)
    elif has_room_for_dense(task, indices.shape[1]):
        fit = dense_fit(training.link_fit.task, training.directions)
    else:
        return indices, FEW_ROWS, None
    note = obstacle(fit) or (SPARE_INDEX if fit.k < indices.shape[1] else None)
    if not note and (error := _DirectionError.of(fit, training)):
        return indices, None, error
    if not note and fit.structure.df > MOST_SPENT * task.likelihood.n:
        indices = indices - _own_influence(fit) * np.sqrt(weighted_mean(indices**2, task.likelihood.weights))
    return indices, note, None


def _held_out(training: Training) -> tuple[Array, Array, Fit] | None:
    """A shrunk index looks too good on its own rows, so its link is judged on left-out indices."""
    task, k = training.link_fit.task, training.model.n_components_
    shrunk = shrunk_fit(spectral.Regression.least_squares(SPARSE.null_fit(task)), k, k)
    weights = task.likelihood.weights
    if shrunk is None:
        return None
    covariance = weighted_covariance(np.hstack([training.indices, task.design.dot(shrunk.coefficients)]), weights)
    indices = (shrunk.fit.structure.indices + shrunk.shifts) @ np.linalg.pinv(
        np.linalg.lstsq(covariance[:k, :k], covariance[:k, k:])[0]
    )
    indices -= weighted_mean(indices, weights)
    held = replace(task, link=training.model.link)
    return np.arange(len(weights)), indices, refine(held, Sparse.of_indices(indices), 0, shrunk.fit.smooth.eta)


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
    """Of the largest of these correlated standard normals."""
    # Along their principal axes, so that the draws do not depend on how an eigenproblem happened to turn the loadings.
    axes, sizes, _ = np.linalg.svd(loadings, full_matrices=False)
    loadings = with_positive_peaks(axes.T).T * sizes
    draws = np.random.default_rng(0).standard_normal((len(sizes), DRAWS)).T
    largest = [np.abs(draws[span] @ loadings.T).max(axis=1) for span in row_spans(DRAWS, len(loadings))]
    return float(np.quantile(np.concatenate(largest), level))
