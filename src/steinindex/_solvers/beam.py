"""Beam search for a few signed columns whose sum, or its square, correlates with a response."""

import numpy as np

from steinindex._common.aliases import Array


def beam_search(
    first: Array, second: Array, covariance: Array, cumulants: Array, width: int, largest_size: int, kept: int
) -> list[tuple[float, Array]]:
    """The `kept` best vectors v of each size, with entries 0 and ±1, and their statistics.

    With V = vᵀ covariance v, the statistic is (firstᵀv)² / V + (vᵀ second v)² / (2V² + K), where K sums the
    columns' fourth `cumulants`. If `first` and `second` are √n times the Gaussian Stein moments of a standardised
    response, each term is χ²₁ under no signal.
    """
    m = len(first)
    first, second, covariance, cumulants = (own.astype(np.float32) for own in (first, second, covariance, cumulants))
    least = 0.1 * covariance.diagonal() + 1e-12  # so that a column less its own copy does not score 0 / 0
    labels = np.random.default_rng(0).integers(2**40, size=m)  # a signed sum of these identifies a vector
    vectors = np.zeros((1, m), np.int8)
    second_v, covariance_v = np.zeros((2, 1, m), np.float32)
    linear, quadratic, variance, cumulant = np.zeros((4, 1, 1), np.float32)
    identities = np.zeros(1, np.int64)
    found = []
    for _ in range(min(largest_size, m)):
        statistics = np.empty((2, len(vectors), m), np.float32)
        for out, sign in zip(statistics, (1, -1), strict=True):
            variances = np.maximum(2 * sign * covariance_v + (variance + covariance.diagonal()), least)
            np.square(2 * sign * second_v + (quadratic + second.diagonal()), out=out)
            out /= 2 * variances * variances + (cumulant + cumulants)
            out += np.square(linear + sign * first) / variances
        statistics[:, vectors != 0] = -1
        flat = statistics.ravel()
        # Each vector can be reached in several ways, so take spares before removing repeats.
        count = min(3 * width, len(flat))
        best = np.argpartition(flat, -count)[-count:]
        best = best[np.argsort(-flat[best], kind="stable")]
        best = best[flat[best] >= 0]
        side, parent, column = np.unravel_index(best, statistics.shape)
        signs = (1 - 2 * side).astype(np.int8)
        identities = identities[parent] + signs * labels[column]
        fresh = np.sort(np.unique(np.abs(identities), return_index=True)[1])[:width]
        best, parent, column, signs, identities = (
            best[fresh],
            parent[fresh],
            column[fresh],
            signs[fresh],
            identities[fresh],
        )

        linear = linear[parent] + (signs * first[column])[:, None]
        quadratic = quadratic[parent] + (2 * (signs * second_v[parent, column]) + second[column, column])[:, None]
        variance = variance[parent] + (2 * (signs * covariance_v[parent, column]) + covariance[column, column])[:, None]
        cumulant = cumulant[parent] + cumulants[column, None]
        second_v = second_v[parent] + signs[:, None] * second[column]
        covariance_v = covariance_v[parent] + signs[:, None] * covariance[column]
        vectors = vectors[parent]
        vectors[np.arange(len(vectors)), column] = signs
        found += [(float(value), vector.copy()) for value, vector in zip(flat[best[:kept]], vectors, strict=False)]
    return found
