"""The fitted link, as users call it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from steinindex._linalg import in_row_blocks, regularised, weighted_covariance
from steinindex._links.basis import Basis
from steinindex._links.smoother import Smooth
from steinindex._losses import LARGEST_LOG_RATE, class_contrasts
from steinindex._typing import Array

REACH = 0.25  # of the training range: how far past it the link keeps the slope that it had at the edge
BEND_MARGIN = 0.5  # likewise for the range of the link's departures from its trend
INVERSE_LINKS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda eta: eta,
    "exp": lambda eta: np.exp(eta.clip(max=LARGEST_LOG_RATE)),
    "softplus": lambda eta: np.logaddexp(0, eta),
}


@dataclass(frozen=True, eq=False)
class Link:
    """A smooth function of k indices. Call it on an (n, k) array, or a vector if k is 1.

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

    @classmethod
    def from_smooth(cls, smooth: Smooth, indices: Array, weights: Array, inverse_link: str) -> Self:
        k, seen = indices.shape[1], indices[weights > 0]
        covariance = weighted_covariance(np.hstack([indices, smooth.eta]), weights)
        trend = np.linalg.solve(regularised(covariance[:k, :k]), covariance[:k, k:]) if k else covariance[:0]
        bends = smooth.eta[weights > 0] - seen @ trend
        bend_range = np.array([bends.min(axis=0), bends.max(axis=0)]) + np.outer(
            [-BEND_MARGIN, BEND_MARGIN], np.ptp(bends, axis=0)
        )
        return cls(
            smooth.basis, smooth.coefficients, np.eye(k), seen.min(0), seen.max(0), trend, bend_range, inverse_link
        )

    def __call__(self, indices: Any) -> Array:
        eta = self.linear_predictor(indices)
        if self.inverse_link == "softmax":
            return special.softmax(eta @ class_contrasts(eta.shape[1] + 1), axis=1)
        return self.shift + self.scale * INVERSE_LINKS[self.inverse_link](eta[:, 0])

    def linear_predictor(self, indices: Any) -> Array:
        """η, of shape (n, outputs): the smooth function before `inverse_link`, `scale` and `shift`."""
        indices = np.asarray(indices, dtype=np.float64)
        indices = indices.reshape(-1, 1) if indices.ndim < 2 else indices
        if indices.shape[1:] != (max(len(self.mixing), 1),):
            raise ValueError(f"The link takes {max(len(self.mixing), 1)} indices a row; got shape {indices.shape}.")
        standardised = indices[:, : len(self.mixing)] @ self.mixing
        return in_row_blocks(self._extrapolated, standardised)

    def _extrapolated(self, indices: Array) -> Array:
        inside = indices.clip(self.low, self.high)
        eta, far = self.basis.values(inside) @ self.coefficients, np.zeros((len(indices), self.trend.shape[1]))
        if (beyond := (indices != inside).any(axis=1)).any():
            excess, reach = (indices - inside)[beyond], REACH * (self.high - self.low) + 1e-12
            near = reach * np.tanh(excess / reach)
            slopes = self.basis.gradients(inside[beyond], self.coefficients)
            gentler = slopes.clip(self.trend.T.clip(max=0), self.trend.T.clip(min=0))
            eta[beyond] += (slopes @ near[:, :, None])[:, :, 0]
            inside[beyond] += near
            far[beyond] = (gentler @ (excess - near)[:, :, None])[:, :, 0]
        # Several indices can each be in range, and yet meet where no row was and the basis is free to swing.
        line = inside @ self.trend
        return line + (eta - line).clip(*self.bend_range) + far
