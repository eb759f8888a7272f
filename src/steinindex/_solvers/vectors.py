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


def largest(values: Array, count: int) -> Array:
    """Positions of the `count` largest positive values, and of any that tie with the last."""
    cut = np.partition(values, -count)[-count] * (1 - 1e-9) if count < len(values) else 0.0
    ahead, tied = np.flatnonzero(values > cut * (1 + 2e-9)), np.flatnonzero((values >= cut) & (values > 0))
    return np.union1d(ahead, tied[: 2 * count])


def chance_gain(count: int) -> float:
    """The best of this many useless columns gains a little under this."""
    return float(2 * np.log(max(count, 2)))
