"""The first-order moment E[y S(x)], with the entrywise truncation of (3.5)."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean
from steinindex._design import Design
from steinindex._design.storage import ALL, Columns
from steinindex._moments.levels import truncation_level
from steinindex.densities import Density, Marginal
from steinindex.densities._base import ROW_BLOCK_ENTRIES


def score_limits(design: Design, density: Density, truncation: float | None) -> Any:
    """Where to clip the score, by default relative to its size: one number if that serves every column."""
    if truncation is not None:
        return truncation
    limits = truncation_level(design) * density._score_scale(design)
    return limits if np.ptp(limits) else limits[0]  # clipping at one number is much quicker


def moment_and_centre(design: Design, density: Density, response: Array, limits: Any) -> tuple[Array, Array]:
    """The mean of response · S̃(x), and the mean of X. One pass."""
    factors = [response[:, None], np.ones((design.n_rows, 1))]
    moment, centre = _means(design, density, limits, factors, lambda values, score: values)
    return moment[:, 0], centre[:, 0]


def moments_with_errors(design: Design, density: Density, responses: Array, limits: Any) -> tuple[Array, Array]:
    """The means of responses · S̃(x), and their standard errors. One pass."""
    factors = [responses, np.column_stack([responses**2, np.ones(design.n_rows)])]
    means, squares = _means(design, density, limits, factors, lambda values, score: np.square(score, out=score))
    pooled = squares[:, -1:] * weighted_mean(responses**2, design.weights)
    return means, standard_errors(squares[:, :-1] - means**2, pooled, design)


def _means(
    design: Design, density: Density, limits: Any, factors: list[Array], other: Callable[[Array, Array], Array]
) -> list[Array]:
    """The means of the clipped score times factors[0], and of `other`(X, that score) times factors[1]."""

    def terms(values: Array, columns: Columns) -> Iterator[Array]:
        score, limit = density._score(values, columns), limits[columns] if np.ndim(limits) else limits
        yield score.clip(-limit, limit, out=score)
        yield other(values, score)

    def joint_sums(rows: Array, weights: Array, *factors: Array) -> Array:
        pairs = zip(terms(rows, ALL), factors, strict=True)
        return np.hstack([term.T @ (weights[:, None] * factor) for term, factor in pairs])

    with np.errstate(all="ignore"):
        if isinstance(density, Marginal):
            sums = np.hstack(design.column_sums(terms, factors))
        else:
            sums = design.sum_rows(joint_sums, design.weights, *factors, entries=ROW_BLOCK_ENTRIES)
    density._require_valid(design, sums)
    return np.hsplit(sums / design.total_weight, [factors[0].shape[1]])


def standard_errors(observed: Array, pooled: Array, design: Design) -> Array:
    """From the observed variance of a product, and the product of the variances.

    The first alone is too small when rare values happen not to meet, and the second when they happen to.
    """
    return np.sqrt(np.maximum(observed, pooled).clip(0) / design.total_weight)


def correlation_strengths(design: Design, responses: Array) -> Array:
    """For each column, the length of the t statistics of its covariances with centred responses. One pass."""
    shares = responses / design.total_weight
    means, squares = design.transpose_dot(shares, shares * responses)
    errors = standard_errors(squares - means**2, design.weights @ (shares * responses), design)
    return np.linalg.norm(np.divide(means, errors, out=np.zeros_like(means), where=errors > 0), axis=1)
