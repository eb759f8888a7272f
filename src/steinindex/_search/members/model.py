"""A finished model, in the units of X: plain arrays, and nothing of how they were found."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import quadratic_sum, weighted_covariance, weighted_mean
from steinindex._predictor.link import Link
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.structures.rotation import sparser_mixing, visible
from steinindex._search.structures.sparse import Sparse
from steinindex._smooths import Term


@dataclass(frozen=True, eq=False)
class Model:
    """η = link((x − mean) @ directions) + the terms."""

    directions: Array  # (coefficients, k), with each factor's first level as its baseline
    link: Link
    terms: dict[int, Term]  # by input column
    eta: Array  # at the fitted rows


class Fitted(Protocol):
    """A fit of any kind, on all the rows or on a fold's."""

    @property
    def task(self) -> Task:
        """Its likelihood gives η its meaning."""

    @property
    def left_out(self) -> Array:
        """Each row's η from the finished fit without that row. The columns are not chosen again."""

    def predicted(self, rows: Array) -> Array:
        """η at rows that had no weight."""

    def model(self) -> Model: ...


def in_units_of_x(task: Task, coefficients: Array) -> Array:
    """The directions of a `Model` that give the same indices as these coefficients of Z."""
    return task.columns.from_baselines(coefficients / task.design.statistics.scale[:, None])


@dataclass(frozen=True, eq=False)
class Description(Model):
    """A model that is meant to be read. Its directions have unit length, and the most influential comes first."""

    structure: str
    mean: Array
    support: Array  # mask of the input columns
    importances: Array  # the root mean square change in η per standard deviation, scaled to sum to 1

    @classmethod
    def from_fit(cls, fit: Fit) -> Self:
        d, structure = fit.task.design.n_columns, fit.structure
        name = structure.name if fit.k else "additive" if fit.smooth.terms.pieces else "none"
        return cls.build(name, fit, structure.directions(d), structure.support(d))

    @classmethod
    def build(cls, structure: str, fit: Fit, coefficients: Array, support: Array) -> Self:
        """The model whose link and terms are the fit's, and whose indices span those of Z @ coefficients."""
        task, smooth, link = fit.task, fit.moderated, fit.link()
        weights, columns = task.likelihood.weights, task.columns
        curvature = fit.sensitivity.curvature.sum(axis=0)
        squares = columns.summed(np.einsum("ja,ab,jb->j", coefficients, curvature, coefficients).clip(0))
        for column in np.unique(smooth.terms.owners):
            functions = smooth.terms.owners == column
            part = smooth.terms.values[:, functions] @ fit.smooth.term_coefficients[functions]
            squares[column] += quadratic_sum(part, smooth.curvature)
        may_rotate = isinstance(fit.structure, Sparse) and fit.k and not task.positive
        mixing = sparser_mixing(coefficients[support]) if may_rotate else None
        mixing = _ordered_and_signed(fit, coefficients, curvature, np.eye(fit.k) if mixing is None else mixing, weights)
        if may_rotate and visible(coefficients @ mixing).sum(axis=1).max() > 1:
            mixing = _with_trend_first(fit, mixing)
        directions = in_units_of_x(task, coefficients @ mixing)
        lengths = np.linalg.norm(directions, axis=0)
        link = link.of_other_indices(np.linalg.inv(mixing / lengths))
        terms = smooth.terms.fitted(smooth.term_coefficients @ link.units, columns)
        support = columns.summed(support) > 0
        support[list(terms)] = True
        importances = np.sqrt(squares) / max(np.sqrt(squares).sum(), 1e-300)
        mean = task.design.statistics.mean[columns.contrasts_of(np.arange(columns.count))]
        return cls(directions / lengths, link, terms, smooth.eta, structure, mean, support, importances)


def _with_trend_first(fit: Fit, mixing: Array) -> Array:
    """Indices that share columns have no natural basis. If a line sees much of the link, its direction comes first."""
    if fit.straightness < 1 / 4 or fit.smooth.eta.shape[1] > 1:
        return mixing
    eta = (fit.smooth.eta - fit.smooth.term_eta) * np.sign(fit.task.likelihood.scale)
    covariance = weighted_covariance(np.hstack([fit.structure.indices @ mixing, eta]), fit.task.likelihood.weights)
    slopes = np.linalg.lstsq(covariance[:-1, :-1], covariance[:-1, -1])[0]
    replaced = np.argmax(slopes**2 * covariance.diagonal()[:-1])
    return np.column_stack([mixing @ slopes, np.delete(mixing, replaced, axis=1)])


def _ordered_and_signed(fit: Fit, coefficients: Array, curvature: Array, mixing: Array, weights: Array) -> Array:
    """The index that moves η most comes first. Each raises the link or, failing a trend, has its largest entry > 0."""
    indices, eta = fit.structure.indices @ mixing, (fit.smooth.eta - fit.smooth.term_eta)[:, -1]
    unmix, variances = np.linalg.inv(mixing), weighted_covariance(indices, weights).diagonal()
    centred = (eta - weighted_mean(eta, weights)) * np.sign(fit.task.likelihood.scale)
    slopes = np.linalg.lstsq(weighted_covariance(indices, weights), weighted_mean(centred[:, None] * indices, weights))[
        0
    ]
    has_trend = slopes**2 * variances > 0.02 * weighted_mean(centred**2, weights)
    entries = (coefficients @ mixing)[np.abs(coefficients @ mixing).argmax(axis=0), np.arange(fit.k)]
    signs = np.where(np.where(has_trend & (not fit.task.positive), slopes, entries) < 0, -1.0, 1.0)
    return (mixing * signs)[:, np.argsort(-(unmix @ curvature @ unmix.T).diagonal() * variances, kind="stable")]
