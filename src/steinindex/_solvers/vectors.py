"""Shrinking, ranking and signing the entries of vectors."""

import numpy as np

from steinindex._common.aliases import Array


def soft_threshold(values: Array, level: Array | float) -> Array:
    return values - values.clip(-level, level)


def strongest(strengths: Array, count: int) -> Array:
    """The places of the `count` largest, in rising order of place. Of repeated columns the first is preferred."""
    return np.sort(np.argsort(-strengths.astype(np.float32), kind="stable")[:count])


def with_positive_peaks(components: Array) -> Array:
    """Flip each row so that its largest entry is positive; the first of them, where rounding alone would decide."""
    sizes = np.abs(components)
    peaks = (sizes >= (1 - 1e-9) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    return components * np.sign(components[np.arange(len(components)), peaks])[:, None] + 0.0  # no negative zeros
