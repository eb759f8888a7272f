"""The first-order moment E[y S(x)], with the entrywise truncation of (3.5)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from steinindex._design import Design
from steinindex._design.storage import Columns
from steinindex._moments.levels import truncation_level
from steinindex._typing import Array
from steinindex.densities import Density, Marginal
from steinindex.densities._base import ROW_BLOCK_ENTRIES
from steinindex.densities._resolve import resolve


@dataclass(frozen=True)
class FirstMoment:
    means: Array  # of response · score, of shape (d, m)
    errors: Array  # their standard errors
    centre: Array  # the mean of X, which the same pass gives


def score_moments(design: Design, density: Any, responses: Array) -> tuple[Array, Array]:
    """Estimates of E[response · S(x)] and their standard errors, both (d, m), for centred responses of shape (n, m).

    `density` is whatever a user passed. To learn it once for several calls, pass it through `resolve` first.
    """
    moment = first_moment(design, resolve(density, design), responses)
    return moment.means, moment.errors


def first_moment(design: Design, density: Density, responses: Array, truncation: float | None = None) -> FirstMoment:
    """One pass for a marginal density. The score is clipped at `truncation`, or by default relative to its size."""
    share = np.full((design.n_rows, 1), 1 / design.total_weight)
    limits: Any = truncation_level(design) * density._score_scale(design) if truncation is None else truncation
    if np.ptp(limits) == 0:
        limits = np.max(limits)  # clipping at one number is several times quicker

    def terms(values: Array, columns: Columns) -> Iterator[Array]:
        yield values
        score, limit = density._score(values, columns), limits[columns] if np.ndim(limits) else limits
        yield score.clip(-limit, limit, out=score)
        yield np.square(score, out=score)

    def row_sums(rows: Array, weights: Array, *factors: Array) -> Array:
        pairs = zip(terms(rows, slice(None)), factors, strict=True)
        return np.hstack([term.T @ (weights[:, None] * factor) for term, factor in pairs])

    factors = [share, share * responses, share * np.column_stack([responses**2, np.ones(design.n_rows)])]
    with np.errstate(all="ignore"):
        if isinstance(density, Marginal):
            sums = np.hstack(design.column_sums(terms, factors))
        else:
            sums = np.asarray(sum(design.map_rows(row_sums, design.weights, *factors, entries=ROW_BLOCK_ENTRIES)))
    density._require_valid(design, sums)
    centre, means, squares, information = np.split(sums, np.cumsum([1, *responses.shape[1:] * 2]), axis=1)
    pooled = information * (design.weights @ (share * responses**2))
    return FirstMoment(means, standard_errors(squares - means**2, pooled, design), centre[:, 0])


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
