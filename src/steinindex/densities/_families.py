"""Scores in closed form. As in SciPy, each family is the law of loc + scale · (a standard variable)."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy import special, stats
from sklearn import mixture

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex.densities._univariate import Family, Univariate, midpoints, pooled_values

POSITIVE = (0.0, np.inf)


@dataclass
class Normal(Family):
    """The normal density with mean `loc` and standard deviation `scale`.

    Examples
    --------
    >>> Normal(1, 2).score([1.0, 3.0])
    array([0. , 0.5])
    """

    loc: float = 0.0
    scale: float = 1.0
    _scipy = stats.norm

    def _s(self, x: Array) -> Array:
        return self._shifted(x) * self.scale**-2.0

    def _ds(self, x: Array) -> Array:
        return np.full_like(x, self.scale**-2.0)


@dataclass
class Gamma(Family):
    """The Gamma density. Stein's identity needs `shape` above 1.

    Examples
    --------
    >>> Gamma(5).score([2.0, 8.0])
    array([-1. ,  0.5])
    """

    shape: float = 2.0
    _: KW_ONLY
    loc: float = 0.0
    scale: float = 1.0
    _scipy, _ends = stats.gamma, POSITIVE

    def _s(self, x: Array) -> Array:
        score = (1 - self.shape) / self._shifted(x)
        score += 1 / self.scale
        return score

    def _ds(self, x: Array) -> Array:
        return (self.shape - 1) / self._shifted(x) ** 2


@dataclass
class StudentT(Family):
    """Student's t density with `df` degrees of freedom.

    Examples
    --------
    >>> StudentT(5).score([1.0])
    array([1.])
    """

    df: float = 5.0
    _: KW_ONLY
    loc: float = 0.0
    scale: float = 1.0
    _scipy = stats.t

    def _s(self, x: Array) -> Array:
        u = self._shifted(x)
        return (self.df + 1) * u / (self.df * self.scale**2 + u * u)

    def _ds(self, x: Array) -> Array:
        square, width = self._shifted(x) ** 2, self.df * self.scale**2
        return (self.df + 1) * (width - square) / (width + square) ** 2


@dataclass
class Rayleigh(Family):
    """The Rayleigh density, whose mode is `loc` + `scale`.

    Examples
    --------
    >>> Rayleigh(scale=2).score([2.0, 4.0])
    array([0.  , 0.75])
    """

    scale: float = 1.0
    _: KW_ONLY
    loc: float = 0.0
    _scipy, _ends = stats.rayleigh, POSITIVE

    def _s(self, x: Array) -> Array:
        u = self._shifted(x)
        return u * self.scale**-2.0 - 1 / u

    def _ds(self, x: Array) -> Array:
        return self.scale**-2.0 + 1 / self._shifted(x) ** 2


@dataclass
class Logistic(Family):
    """The logistic density.

    Examples
    --------
    >>> Logistic().score([0.0, 50.0])
    array([0., 1.])
    """

    loc: float = 0.0
    scale: float = 1.0
    _scipy = stats.logistic

    def _s(self, x: Array) -> Array:
        return np.tanh(self._shifted(x) / (2 * self.scale)) / self.scale

    def _ds(self, x: Array) -> Array:
        return (self.scale**-2.0 - self._s(x) ** 2) / 2


@dataclass
class Gumbel(Family):
    """The Gumbel density of maxima, skewed to the right.

    Examples
    --------
    >>> Gumbel().score_derivative([0.0])
    array([1.])
    """

    loc: float = 0.0
    scale: float = 1.0
    _scipy = stats.gumbel_r

    def _s(self, x: Array) -> Array:
        return -np.expm1(self._shifted(x) / -self.scale) / self.scale

    def _ds(self, x: Array) -> Array:
        return np.exp(self._shifted(x) / -self.scale) / self.scale**2


@dataclass
class Weibull(Family):
    """The Weibull density. Stein's identity needs `shape` above 1.

    Examples
    --------
    >>> Weibull(3).score([1.0])
    array([1.])
    """

    shape: float = 2.0
    _: KW_ONLY
    loc: float = 0.0
    scale: float = 1.0
    _scipy, _ends = stats.weibull_min, POSITIVE

    def _s(self, x: Array) -> Array:
        u = self._shifted(x)
        return (self.shape * (u / self.scale) ** self.shape + 1 - self.shape) / u

    def _ds(self, x: Array) -> Array:
        u = self._shifted(x)
        return (self.shape - 1) * (self.shape * (u / self.scale) ** self.shape + 1) / u**2


@dataclass
class Beta(Family):
    """The Beta density on (`loc`, `loc` + `scale`). Stein's identity needs `a` and `b` above 1.

    Examples
    --------
    >>> Beta(2, 3).score([0.5])
    array([2.])
    """

    a: float = 2.0
    b: float = 2.0
    _: KW_ONLY
    loc: float = 0.0
    scale: float = 1.0
    _scipy, _ends = stats.beta, (0.0, 1.0)

    def _s(self, x: Array) -> Array:
        u = self._shifted(x)
        return (self.b - 1) / (self.scale - u) - (self.a - 1) / u

    def _ds(self, x: Array) -> Array:
        u = self._shifted(x)
        return (self.b - 1) / (self.scale - u) ** 2 + (self.a - 1) / u**2


@dataclass
class LogNormal(Family):
    """The density of x when log(x − `loc`) is normal with mean log(`scale`) and standard deviation `sigma`.

    Examples
    --------
    >>> LogNormal(0.5).score([1.0])
    array([1.])
    """

    sigma: float = 1.0
    _: KW_ONLY
    loc: float = 0.0
    scale: float = 1.0
    _scipy, _ends = stats.lognorm, POSITIVE

    def _s(self, x: Array) -> Array:
        u = self._shifted(x)
        return (1 + np.log(u / self.scale) / self.sigma**2) / u

    def _ds(self, x: Array) -> Array:
        u = self._shifted(x)
        return ((1 - np.log(u / self.scale)) / self.sigma**2 - 1) / u**2


FAMILIES = (Normal, Gamma, StudentT, Rayleigh, Logistic, Gumbel, Weibull, Beta, LogNormal)


@dataclass
class NormalMixture(Univariate):
    """A mixture of normal densities for each entry alone; `GaussianMixture` is the one for whole rows.

    Parameters
    ----------
    weights, means, scales : sequence of float
        Each component's share, mean and standard deviation. `fit` keeps the number of components.

    Examples
    --------
    >>> NormalMixture(weights=(0.5, 0.5), means=(-9, 9), scales=(1, 1)).score([-8.0, 9.5])
    array([1. , 0.5])
    """

    weights: Any = (0.5, 0.5)
    means: Any = (-1.0, 1.0)
    scales: Any = (1.0, 1.0)

    def __post_init__(self) -> None:
        vars(self).update({name: tuple(map(float, values)) for name, values in vars(self).items()})
        if not len(self.weights) == len(self.means) == len(self.scales) > 0:
            raise ValueError("weights, means and scales must each have one value for each component.")
        if not np.isfinite([self.weights, self.means, self.scales]).all() or min(self.weights + self.scales) <= 0:
            raise ValueError("A mixture's parameters must be finite, and its weights and scales positive.")

    def _components(self, x: Array) -> tuple[Array, Array]:
        """Along a new last axis, each component's chance of having given x, and its own score."""
        z = (x[..., None] - self.means) / self.scales
        return special.softmax(np.log(np.divide(self.weights, self.scales)) - z * z / 2, axis=-1), z / self.scales

    def _s(self, x: Array) -> Array:
        return np.vecdot(*self._components(x))

    def _ds(self, x: Array) -> Array:
        chances, scores = self._components(x)
        return np.vecdot(chances, np.power(self.scales, -2) - (scores - np.vecdot(chances, scores)[..., None]) ** 2)

    def _typical_values(self) -> Array:
        # One even grid of levels, dealt out among the components by their weights.
        levels, shares = midpoints(400), np.divide(self.weights, sum(self.weights))
        which = np.searchsorted(shares.cumsum(), levels)
        within = ((shares.cumsum()[which] - levels) / shares[which]).clip(1e-3, 1 - 1e-3)
        return np.take(self.means, which) + np.take(self.scales, which) * special.ndtri(within)

    def _learn(self, design: Design) -> None:
        values = pooled_values(design)
        model = mixture.GaussianMixture(len(self.weights), covariance_type="spherical", tol=1e-5, max_iter=1000)
        model.set_params(random_state=0).fit(stats.zscore(values)[:, None])
        self.weights, self.scales = model.weights_, values.std() * np.sqrt(model.covariances_)
        self.means = values.mean() + values.std() * model.means_[:, 0]
        self.__post_init__()
