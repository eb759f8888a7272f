"""The fitted link, as users call it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from steinindex._common.aliases import Array
from steinindex._common.linalg import in_row_blocks, regularised, weighted_covariance
from steinindex._likelihoods import INVERSE_LINKS, Likelihood, class_contrasts, class_probabilities
from steinindex._smooths.basis import Basis
from steinindex._smooths.kernel import Kernel
from steinindex._smooths.smoother import Smooth

REACH = 0.25  # of the training range: how far past it the link keeps the slope that it had at the edge
BEND_MARGIN = 0.5  # likewise for the range of the link's departures from its trend


@dataclass(frozen=True, eq=False)
class Link:
    """A smooth function of k indices. Call it on an (n, k) array, or a vector if k is 1.

    If terms or a stack add to η, their sum follows the indices, as `transform` gives it; left out, it counts as zero.
    It returns the predicted means, of shape (n,), or a classifier's probabilities, of shape (n, classes).
    Past the training range it leaves the edge at the slope that it had there, and bends to its overall linear trend
    if that is gentler. So a straight link stays straight, a level one level, and none grows faster than linearly.
    """

    basis: Basis
    coefficients: Array  # (functions, outputs)
    mixing: Array  # maps the model's indices to the standardised ones of the basis
    low: Array  # the training range of the standardised indices
    high: Array
    trend: Array  # (indices, outputs)
    bend_range: Array  # how far η may stray from the trend: least and most, (2, outputs)
    inverse_link: str
    shift: float = 0.0  # with `scale`, returns a mean to the units of y
    scale: float = 1.0
    support: tuple[float, float] = (-np.inf, np.inf)  # of y
    ceiling: float = np.inf  # the η past which a mean no longer grows exponentially
    has_terms: bool = False
    kernel: Kernel | None = None  # added to the function of the basis
    cutpoints: Array | None = None  # of ordered classes, whose inverse link is "cumulative_logit"
    ranks: Array | None = None  # the place of each class in that order

    @classmethod
    def from_smooth(cls, smooth: Smooth, indices: Array, likelihood: Likelihood) -> Self:
        weights, eta = likelihood.weights, smooth.eta - smooth.term_eta
        k, seen = indices.shape[1], indices[weights > 0]
        covariance = weighted_covariance(np.hstack([indices, eta]), weights)
        trend = np.linalg.solve(regularised(covariance[:k, :k]), covariance[:k, k:]) if k else covariance[:0]
        low, high, bend_range = _ranges(seen, eta[weights > 0], trend)
        shape = smooth.basis, smooth.coefficients[: smooth.basis.size], np.eye(k), low, high, trend
        units = likelihood.inverse_link, likelihood.shift, likelihood.scale
        return cls(*shape, bend_range, *units, has_terms=bool(smooth.terms.pieces)).reaching(smooth.eta[weights > 0])

    @classmethod
    def straight(cls, level: Array, slopes: Array, likelihood: Likelihood, eta: Array) -> Self:
        """η = level + indices @ slopes, anywhere. `eta` is that of the fitted rows."""
        k, units = len(slopes), (likelihood.inverse_link, likelihood.shift, likelihood.scale)
        reach, levels = np.full(k, np.inf), np.array([level, level])
        link = cls(Basis(k), np.vstack([level, slopes]), np.eye(k), -reach, reach, slopes, levels, *units)
        return link.reaching(eta[likelihood.weights > 0])

    def reaching(self, eta: Array) -> Self:
        """With the ceiling that this η of the fitted rows gives it."""
        return replace(self, ceiling=float(eta.max()) if self.inverse_link == "exp" else np.inf)

    def covering(self, indices: Array, eta: Array) -> Self:
        """With the ranges of these rows: the indices of the basis, and its function of them."""
        low, high, bend_range = _ranges(indices, eta, self.trend)
        return replace(self, low=low, high=high, bend_range=bend_range)

    def of_other_indices(self, to_own: Array) -> Self:
        """The same function, of indices that give its own when multiplied by this matrix."""
        return replace(self, mixing=to_own @ self.mixing)

    @property
    def curve(self) -> Self:
        """What is drawn and described: the link itself, or for ordered classes their one log odds."""
        return self if self.cutpoints is None else replace(self, inverse_link="identity", cutpoints=None, ranks=None)

    def __call__(self, indices: Any) -> Array:
        return self.mean(self.linear_predictor(indices))

    def mean(self, eta: Array) -> Array:
        """From η as `linear_predictor` gives it, along the last axis."""
        if self.inverse_link == "softmax":
            return special.softmax(eta @ class_contrasts(eta.shape[-1] + 1), axis=-1)
        if self.cutpoints is not None:
            return class_probabilities(eta[..., 0], self.cutpoints)[..., self.ranks]
        mean = INVERSE_LINKS[self.inverse_link].mean(self.damped(eta[..., 0]))
        return (self.shift + self.scale * mean).clip(*self.support)

    def eta_of(self, mean: Array) -> Array:
        """The inverse of `mean`, for a link without a ceiling. A stack mixes ordered classes by η itself."""
        if self.cutpoints is not None:
            return mean[:, None]
        if self.inverse_link == "softmax":
            return np.log(mean.clip(1e-300)) @ np.linalg.pinv(class_contrasts(mean.shape[1]))
        return INVERSE_LINKS[self.inverse_link].inverse((mean[:, None] - self.shift) / self.scale)

    def damped(self, eta: Array) -> Array:
        """Past the ceiling a mean follows its tangent. With curves that is less sure, and it levels off at double."""
        excess = (eta - self.ceiling).clip(0)
        is_curved = self.basis.block_sizes or self.has_terms or self.kernel
        return np.minimum(eta, self.ceiling) + np.log1p(np.tanh(excess) if is_curved else excess)

    @property
    def units(self) -> Array:
        """η @ units is what users see: in the units of y if no inverse link intervenes, or a logit for each class."""
        if (n_outputs := self.coefficients.shape[1]) > 1 and self.inverse_link == "softmax":
            return class_contrasts(n_outputs + 1)
        return np.eye(n_outputs) * (self.scale if self.inverse_link == "identity" else 1.0)

    @property
    def offset(self) -> float:
        """Added to η @ units, it gives the mean itself, or its log, where that is what η stands for."""
        return {"identity": self.shift, "exp": np.log(abs(self.scale))}.get(self.inverse_link, 0.0)

    def linear_predictor(self, indices: Any) -> Array:
        """η, of shape (n, outputs): the smooth function and the terms before `inverse_link`, `scale` and `shift`."""
        indices = np.asarray(indices, dtype=np.float64)
        indices, k = indices.reshape(-1, 1) if indices.ndim < 2 else indices, len(self.mixing)
        with_terms = self.has_terms and indices.shape[1:] == (k + self.units.shape[1],)
        if not with_terms and indices.shape[1:] != (max(k, 1),):
            terms = ", and then the summed terms" if self.has_terms else ""
            raise ValueError(f"The link takes {max(k, not terms)} indices a row{terms}; got shape {indices.shape}.")
        eta = self.of_indices(indices[:, :k])
        return eta + indices[:, k:] @ np.linalg.pinv(self.units) if with_terms else eta

    def of_indices(self, indices: Array) -> Array:
        """η without the terms."""
        eta = in_row_blocks(self._extrapolated, indices @ self.mixing)
        return eta + self.kernel(indices) if self.kernel else eta

    def _extrapolated(self, indices: Array) -> Array:
        inside = indices.clip(self.low, self.high)
        eta, slopes = self.basis.evaluated(inside, self.coefficients)
        far = np.zeros(eta.shape)
        if (beyond := (indices != inside).any(axis=1)).any():
            excess, reach = (indices - inside)[beyond], REACH * (self.high - self.low) + 1e-12
            near = reach * np.tanh(excess / reach)
            slopes = slopes[beyond]
            gentler = slopes.clip(self.trend.T.clip(max=0), self.trend.T.clip(min=0))
            eta[beyond] += (slopes @ near[:, :, None])[:, :, 0]
            inside[beyond] += near
            far[beyond] = (gentler @ (excess - near)[:, :, None])[:, :, 0]
        # Several indices can each be in range, and yet meet where no row was and the basis is free to swing.
        line = inside @ self.trend
        return line + (eta - line).clip(*self.bend_range) + far


def _ranges(indices: Array, eta: Array, trend: Array) -> tuple[Array, Array, Array]:
    bends, across = (eta - indices @ trend).T, np.ascontiguousarray(indices.T)
    least, most = bends.min(axis=1), bends.max(axis=1)
    margin = BEND_MARGIN * (most - least)
    return across.min(axis=1), across.max(axis=1), np.array([least - margin, most + margin])
