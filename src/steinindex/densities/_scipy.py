"""Distributions from scipy.stats, both the frozen kind and the newer random variables."""

import copyreg
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex.densities._base import Density
from steinindex.densities._elliptical import MultivariateNormal, MultivariateT
from steinindex.densities._families import FAMILIES, Normal
from steinindex.densities._univariate import Distribution, pooled_values

# Python copies an object by calling its class's __new__ with no arguments, which for stats.Normal gives the standard
# normal whatever mu and sigma were. Searches and parallel jobs copy a parameter before an estimator ever sees it, so
# the only safe cure is to tell Python how to copy this class.
copyreg.pickle(stats.Normal, lambda normal: (partial(stats.Normal, mu=normal.mu, sigma=normal.sigma), ()))

STEP = 1e-3  # of the distance over which the density changes; balances rounding against the stencils' O(step⁴) error
OFFSETS = (-2, -1, 0, 1, 2)
STENCILS = {1: np.array([1, -8, 0, 8, -1]) / 12, 2: np.array([-1, 16, -30, 16, -1]) / 12}


@dataclass
class SciPy(Distribution):
    """Any continuous distribution of scipy.stats, with its score found by finite differences of `logpdf`.

    Estimators wrap a distribution for you, and use a closed form where there is one.

    Examples
    --------
    >>> from scipy import stats
    >>> SciPy(stats.hypsecant()).score([0.0, 20.0]).round(6) + 0
    array([0., 1.])
    """

    distribution: Any

    def __repr__(self) -> str:
        if not _is_frozen(self.distribution):
            return str(self.distribution)
        settings = ", ".join(f"{name}={value}" for name, value in _parameters(self.distribution).items())
        return f"{self.distribution.dist.name}({settings})"

    def _support(self, column: int) -> tuple[float, float]:
        low, high = self.distribution.support()
        return float(low), float(high)

    def _log_density(self, x: Array) -> Array:
        return self.distribution.logpdf(x)

    def _quantiles(self, levels: Array) -> Array:
        return self.distribution.ppf(levels) if hasattr(self.distribution, "ppf") else self.distribution.icdf(levels)

    def _s(self, x: Array) -> Array:
        return -self._difference(x, 1)

    def _ds(self, x: Array) -> Array:
        return -self._difference(x, 2)

    def _difference(self, x: Array, order: int) -> Array:
        low, high = self._support(0)
        step = STEP * np.minimum(self._width, np.minimum(x - low, high - x))
        terms = zip(OFFSETS, STENCILS[order], strict=True)
        return sum(weight * self._log_density(x + offset * step) for offset, weight in terms if weight) / step**order

    @property
    def _width(self) -> float:
        return float(np.ptp(self._quantiles(np.array([0.25, 0.75]))))

    def _learn(self, design: Design) -> None:
        if not _is_frozen(self.distribution):
            raise ValueError(f"SciPy cannot fit {self!r}. Use a frozen distribution, such as scipy.stats.gamma(5).")
        *shapes, loc, scale = _parameters(self.distribution).values()
        family = self.distribution.dist
        self.distribution = family(*family.fit(pooled_values(design), *shapes, loc=loc, scale=scale))


def from_scipy(distribution: Any) -> Density | list[Density] | None:
    """The matching density; one for each column if the parameters are arrays; None if this is no distribution."""
    if isinstance(distribution, type(stats.multivariate_normal())):
        return MultivariateNormal(distribution.mean, np.linalg.inv(distribution.cov))
    if isinstance(distribution, type(stats.multivariate_t())):
        return MultivariateT(distribution.loc, np.linalg.inv(distribution.shape), distribution.df)
    if isinstance(getattr(distribution, "dist", distribution), stats.rv_discrete) or _has_atoms(distribution):
        raise ValueError("Stein's identity fails for a discrete distribution. Use density='auto', which allows one.")
    if isinstance(distribution, stats.rv_continuous):
        if distribution.numargs:
            raise ValueError(f"Give the distribution its parameters: {distribution.name}({distribution.shapes}).")
        distribution = distribution()
    if isinstance(distribution, stats.Normal):
        distribution = stats.norm(distribution.mu, distribution.sigma)
    if not _is_frozen(distribution):
        return _checked(distribution) if hasattr(distribution, "icdf") else None
    settings = np.broadcast(*_parameters(distribution).values())
    densities = [_member(distribution.dist, *map(float, values)) for values in settings]
    return densities if settings.ndim else densities[0]


def _member(family: Any, *settings: float) -> Density:
    *shapes, loc, scale = settings
    if type(family) is type(stats.t) and shapes[0] == np.inf:
        return Normal(loc, scale)
    for known in FAMILIES:
        if type(family) is type(known._scipy):
            return known(*shapes, loc=loc, scale=scale)  # type: ignore[misc]
    return _checked(family(*settings))


def _checked(distribution: Any) -> SciPy:
    density = SciPy(distribution)
    if np.ndim(distribution.support()[0]):
        raise ValueError("This distribution has array parameters; pass a list with one distribution for each column.")
    if np.isnan(density._support(0)).any():
        raise ValueError(f"The parameters of {density!r} are not valid.")
    return density


def _is_frozen(distribution: Any) -> bool:
    return isinstance(getattr(distribution, "dist", None), stats.rv_continuous)


def _has_atoms(distribution: Any) -> bool:
    """SciPy's newer discrete variables have an infinite density at each value that they take."""
    newer = hasattr(distribution, "icdf") and not isinstance(distribution, type)
    return newer and bool(np.isposinf(distribution.logpdf(distribution.median())).any())


def _parameters(frozen: Any) -> dict[str, Any]:
    """The shapes, loc and scale, in that order, however they were passed."""
    names = [*(frozen.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0.0, "scale": 1.0, **dict(zip(names, frozen.args, strict=False)), **frozen.kwds}
    return {name: given[name] for name in names}
