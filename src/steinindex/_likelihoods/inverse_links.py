"""The fixed functions h that turn η into a mean."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from steinindex._common.aliases import Array

LARGEST_LOG = 300.0  # its exponential can still be squared
TINY = 1e-300


class InverseLink(NamedTuple):
    mean: Callable[[Array], Array]
    slope: Callable[[Array], Array]
    inverse: Callable[[Array], Array]


def _exp(eta: Array) -> Array:
    return np.exp(eta.clip(-LARGEST_LOG, LARGEST_LOG))


def _expit(eta: Array) -> Array:
    return special.expit(eta.clip(-30, 30))  # further out it would round to 1


INVERSE_LINKS = {
    "identity": InverseLink(lambda eta: eta, np.ones_like, lambda mean: mean),
    "exp": InverseLink(_exp, _exp, lambda mean: np.log(mean.clip(TINY))),
    # Effects multiply where the mean is low, and add where it is high.
    "softplus": InverseLink(
        lambda eta: np.logaddexp(0, eta.clip(-LARGEST_LOG)),
        lambda eta: special.expit(eta.clip(-LARGEST_LOG)),
        lambda mean: mean + np.log(-np.expm1(-mean.clip(TINY))),
    ),
    "expit": InverseLink(
        _expit, lambda eta: _expit(eta) * _expit(-eta), lambda mean: special.logit(mean.clip(1e-14, 1 - 1e-14))
    ),
}
