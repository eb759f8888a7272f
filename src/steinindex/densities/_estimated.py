"""Each column's score, estimated by score matching on a small basis.

The estimate ŝ is the function in the basis's span for which Stein's identity, mean(ŝ b) = mean(b′), holds in the
sample for every basis function b. That is the projection of the true score when there is one. It also exists, and
the identity still holds on the span, for bounded and discrete columns, where the true identity fails.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._design.storage import Columns
from steinindex.densities._base import Marginal

# The basis is z, the standardised column, and powers of t = tanh(z / WIDTH), which heavy tails cannot blow up.
WIDTH = 2.0
# Terms enter in this order, that of the lowest power of z which each adds: 1, z, t², t, t⁴, t³, t⁶, t⁵.
# An entry is a power of t, and −1 stands for z.
TERMS = np.array([0, -1, 2, 1, 4, 3, 6, 5])
ROWS_FOR_ALL_TERMS = 20_000  # with fewer rows the last two terms are left out


@dataclass
class Curves:
    """For each column j, the function Σₖ coefficients[k, j] · (term k) of z = (x − mean[j]) / scale[j]."""

    mean: Array
    scale: Array
    coefficients: Array

    def __call__(self, values: Array, columns: Columns, order: int = 0) -> Array:
        """The derivative of this order (0, 1 or 2) with respect to x."""
        inverse, coefficients = 1 / self.scale[columns], self.coefficients[:, columns]
        z = (values - self.mean[columns]) * inverse
        result = z * coefficients[1] if order == 0 else np.full_like(z, coefficients[1] * (order == 1))
        if coefficients[2:].any():
            polynomial = coefficients[np.argsort(TERMS[: len(coefficients)])[1:]]
            for _ in range(order):
                polynomial = _differentiated(polynomial)
            t, curved = np.tanh(z / WIDTH), np.zeros_like(z)
            for coefficient in polynomial[:0:-1]:
                curved += coefficient
                curved *= t
            result += curved
            result += polynomial[0]
        return result * inverse**order if order else result


def terms_at(z: Array, count: int) -> Array:
    """The first terms of the basis, along a new last axis."""
    return np.where(TERMS[:count] < 0, z[..., None], np.tanh(z[..., None] / WIDTH) ** TERMS[:count].clip(0))


def _differentiated(polynomial: Array) -> Array:
    """d/dz of a polynomial in t, again as one, since dt/dz = (1 − t²) / WIDTH."""
    slopes = (polynomial[1:].T * np.arange(1, len(polynomial))).T / WIDTH
    padding = np.zeros_like(polynomial[:2])
    return np.concatenate([slopes, padding]) - np.concatenate([padding, slopes])


@dataclass
class ScoreMatching(Marginal):
    """Independent columns, each with its own score estimated from X: bounded, discrete and unlike columns included.

    A score starts as that of a normal density. Each further term removes bias and adds variance, so it is kept only
    if the column clearly calls for it and there are rows enough to pay for it.

    Attributes
    ----------
    curves : Curves
        The scores.
    information : ndarray of shape (d,)
        The mean square of each column's score, which is its Fisher information for location.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).gamma(5, size=(50_000, 1))
    >>> ScoreMatching().fit(X).score([[2.0], [8.0]]).round(1).ravel()
    array([-1. ,  0.5])
    """

    curves: Any = None
    information: Any = None

    @property
    def _n_columns(self) -> int:
        return 0 if self.curves is None else len(self.curves.mean)

    def _score(self, values: Array, columns: Columns) -> Array:
        return self.curves(values, columns)

    def _derivative(self, values: Array, columns: Columns) -> Array:
        return self.curves(values, columns, 1)

    def _score_scale(self, design: Design) -> Array:
        return np.sqrt(self.information)

    def _of(self, columns: Array) -> Marginal:
        curves = self.curves
        part = Curves(curves.mean[columns], curves.scale[columns], curves.coefficients[:, columns])
        return ScoreMatching(part, self.information[columns])

    def _learn(self, design: Design) -> None:
        n, statistics = design.total_weight, design.statistics
        count = len(TERMS) - 2 * (n < ROWS_FOR_ALL_TERMS)
        gram, slopes = _basis_moments(design, TERMS[:count])
        factor = np.linalg.cholesky(gram + 1e-12 * np.eye(count))
        # The score's coordinates in the orthonormal basis. Their squares add up to its variance, which starts at 1.
        coordinates = np.linalg.solve(factor, slopes[:, :, None])[:, :, 0]
        squares = coordinates[:, 2:] ** 2
        # On a normal column, n times the square of coordinate k is about (k + 1) χ²₁.
        clear = n * squares > 1.5 * np.log(max(n, 3)) * np.arange(3, count + 1)
        # Bias stays as n grows and variance falls, so more is affordable. Skew, the first term, biases the most.
        affordable = np.cumsum(squares * clear, axis=1) - 2 / 3 * squares[:, :1] * clear[:, :1] < np.sqrt(n) / 40
        # On five values or fewer, the slopes of terms beyond the parabola are an accident of how they pass between.
        distinct = np.einsum("jkk->jk", factor) > 2e-5
        distinct[:, 3:] &= distinct[:, :6].all(axis=1, keepdims=True)
        coordinates[:, 2:] *= clear & affordable & distinct[:, 2:]
        coordinates[:, 1] = statistics.varies
        coefficients = np.linalg.solve(factor.mT, coordinates[:, :, None])[:, :, 0].T
        self.curves = Curves(statistics.mean, statistics.scale, coefficients / statistics.scale)
        self.information = (coordinates**2).sum(axis=1) / statistics.scale**2


def normal_scores(design: Design) -> ScoreMatching:
    """The scores of independent normal columns with the design's means and variances."""
    statistics = design.statistics
    slopes = statistics.varies / statistics.scale
    return ScoreMatching(Curves(statistics.mean, statistics.scale, np.array([0 * slopes, slopes])), slopes**2)


def _basis_moments(design: Design, terms: Array) -> tuple[Array, Array]:
    """For each column, the means of the terms' products and of their slopes in z. One pass."""
    degree = terms.max()
    mean, inverse = design.statistics.mean, design.statistics.varies / design.statistics.scale

    def powers(values: Array, columns: Columns) -> Iterator[Array]:
        z = (values - mean[columns]) * inverse[columns]
        t = np.tanh(z / WIDTH)
        for product, count in ((np.ones_like(t), 2 * degree), (z, degree)):
            for _ in range(count):
                product *= t
                yield product

    share = np.full((design.n_rows, 1), 1 / design.total_weight)
    sums, ones = np.hstack(design.column_sums(powers, [share] * (3 * degree))), np.ones((design.n_columns, 1))
    of_t, of_zt = np.hstack([ones, sums[:, : 2 * degree]]), np.hstack([0 * ones, sums[:, 2 * degree :]])
    power = terms.clip(0)
    gram = of_t[:, power[:, None] + power]
    gram[:, 1] = gram[:, :, 1] = of_zt[:, power]
    slopes = (of_t[:, : degree + 2] @ _differentiated(np.eye(degree + 1)))[:, power]
    gram[:, 1, 1] = slopes[:, 1] = 1
    return gram, slopes
