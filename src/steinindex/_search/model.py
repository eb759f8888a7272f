"""A finished index model, in the units of X."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from steinindex._design import Design
from steinindex._linalg import weighted_covariance, weighted_mean
from steinindex._links import Link
from steinindex._search.task import Fit
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class Model:
    structure: str
    loss: str
    directions: Array  # unit columns, (d, k)
    mean: Array
    link: Link  # of (x − mean) @ directions
    support: Array
    importances: Array  # per column: the root mean square slope of η per standard deviation, scaled to sum to 1

    @classmethod
    def from_fit(cls, fit: Fit, mixing: Array | None = None) -> Self:
        d = fit.task.design.n_columns
        name = fit.structure.name if fit.k else "none"
        return cls.build(name, fit, fit.structure.directions(d), fit.structure.support(d), mixing)

    @classmethod
    def build(cls, structure: str, fit: Fit, coefficients: Array, support: Array, mixing: Array | None = None) -> Self:
        """The model whose link is the fit's and whose indices are Z @ coefficients, reported after `mixing`."""
        statistics, weights, link = fit.task.design.statistics, fit.task.loss.weights, fit.link()
        curvature = fit.sensitivity.curvature.sum(axis=0)
        importances = np.sqrt(np.einsum("ja,ab,jb->j", coefficients, curvature, coefficients).clip(0))
        mixing = _ordered_and_signed(fit, coefficients, curvature, np.eye(fit.k) if mixing is None else mixing, weights)
        directions = coefficients @ mixing / statistics.scale[:, None]
        lengths = np.linalg.norm(directions, axis=0)
        link = replace(link, mixing=np.linalg.inv(mixing / lengths))
        return cls(
            structure,
            fit.task.loss.name,
            directions / lengths,
            statistics.mean,
            link,
            support,
            importances / max(importances.sum(), 1e-300),
        )

    def eta(self, design: Design, rows: Array) -> Array:
        """The link's values at some rows of X."""
        columns = np.flatnonzero(self.support)
        mean, directions = self.mean[columns], self.directions[columns]
        indices = np.vstack(list(design.map_rows(lambda block: (block - mean) @ directions, columns=columns)))
        return self.link.linear_predictor(indices[rows] if directions.size else np.zeros(len(rows)))


def _ordered_and_signed(fit: Fit, coefficients: Array, curvature: Array, mixing: Array, weights: Array) -> Array:
    """The index that moves η most comes first. Each raises the link or, failing a trend, has its largest entry > 0."""
    indices, eta = fit.structure.indices @ mixing, fit.smooth.eta[:, -1]
    unmix, variances = np.linalg.inv(mixing), weighted_covariance(indices, weights).diagonal()
    centred = eta - weighted_mean(eta, weights)
    slopes = np.linalg.lstsq(weighted_covariance(indices, weights), weighted_mean(centred[:, None] * indices, weights))[
        0
    ]
    has_trend = slopes**2 * variances > 0.02 * weighted_mean(centred**2, weights)
    entries = (coefficients @ mixing)[np.abs(coefficients @ mixing).argmax(axis=0), np.arange(fit.k)]
    signs = np.where(np.where(has_trend, slopes, entries) < 0, -1.0, 1.0)
    return (mixing * signs)[:, np.argsort(-(unmix @ curvature @ unmix.T).diagonal() * variances, kind="stable")]
