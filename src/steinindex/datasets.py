"""Simulated problems with a known answer, and measures of how far an estimate is from it."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, signal, stats

from steinindex._common.aliases import Array

__all__ = [
    "DESIGNS",
    "LINKS",
    "cosine_distance",
    "make_index_model",
    "make_spiked",
    "rotation_distance",
    "subspace_sine",
]

#: The distribution of one entry of X, by name. Each can be passed to an estimator as its `density`.
DESIGNS: dict[str, Any] = {
    "gaussian": stats.norm(),
    # The paper's three (§5).
    "gamma": stats.gamma(5),
    "student_t": stats.t(5),
    "rayleigh": stats.rayleigh(scale=2),
    # Mean 0 and variance 1. On the paper's uncentred designs even links have a first-order signal; here they have less.
    "centred_gamma": stats.gamma(5, loc=-math.sqrt(5), scale=1 / math.sqrt(5)),
}

#: Links by name. Each takes one array for each index.
LINKS: dict[str, Callable[..., Array]] = {
    # The paper's five (§5).
    "f1": lambda u: 3 * u + 10 * np.sin(u),
    "f2": lambda u: math.sqrt(2) * u + 4 * np.exp(-2 * u * u),
    "f3": lambda u: u * u,
    "f4": lambda u: np.abs(u),
    "f5": lambda u: 4 * u * u + 3 * np.cos(u),
    "linear": lambda u: u,
    "concave": lambda u: -u * u,
    "bowl": lambda u, v: u * u + v * v,  # a positive definite Hessian, as in Definition 2.7
    "saddle": lambda u, v: 2 * u * v,  # an indefinite one
    "mixed": lambda u, v: 2 * u + v * v,  # only a first moment sees u, and only a second sees v
}


def make_index_model(
    n_samples: int,
    shape: int | tuple[int, ...],
    *,
    link: str | Callable[..., Array] = "f1",
    design: Any = "gaussian",
    n_nonzero: int = 5,
    rank: int | None = None,
    noise: float = 1.0,
    correlation: float = 0.0,
    random_state: Any = 0,
) -> tuple[Array, Array, Array]:
    """Draw from y = link(⟨X, B₁⟩, …, ⟨X, Bₖ⟩) + noise, as in §5 of the paper.

    Parameters
    ----------
    n_samples : int
        The number of rows.
    shape : int or tuple of int
        The shape of one sample: a number of columns, or the sides of a matrix or tensor.
    link : str or callable
        A key of `LINKS`, or a function of k arrays. Its required arguments set the number of indices k.
    design : str or frozen scipy.stats distribution
        The distribution of each entry of X, or a key of `DESIGNS`.
    n_nonzero : int
        Entries in each component, all equal to ±1/√n_nonzero. No two components share one. Unused if `rank` is given.
    rank : int, optional
        Makes each component a sum of this many orthogonal outer products of equal size, in place of a sparse one.
    noise : float
        The standard deviation of the Gaussian noise in y.
    correlation : float
        AR(1) correlation of neighbouring entries, through a Gaussian copula, so that the margins stay as they are.
    random_state : int, Generator or None
        The seed. The components depend on it, but not on `n_samples`, `design`, `noise` or `correlation`.

    Returns
    -------
    X : ndarray of shape (n_samples, *shape)
    y : ndarray of shape (n_samples,)
    components : ndarray of shape (k, *shape)
        Orthonormal, and shaped like an estimator's `components_`.

    Examples
    --------
    >>> X, y, components = make_index_model(100, 30, link="saddle", design="gamma")
    >>> X.shape, y.shape, components.shape
    ((100, 30), (100,), (2, 30))
    """
    rng = np.random.default_rng(random_state)
    sides = tuple(np.atleast_1d(shape).tolist())
    function, margin = _look_up("link", link, LINKS), _look_up("design", design, DESIGNS)
    k = _count_arguments(function)
    if rank is None:
        components = _sparse_components(k, math.prod(sides), n_nonzero, rng)
    else:
        components = _low_rank_components(k, sides, rank, rng)
    X = _draw_entries(margin, (n_samples, components.shape[1]), correlation, rng)
    y = function(*(components @ X.T)) + noise * rng.standard_normal(n_samples)
    return X.reshape(n_samples, *sides), y, components.reshape(k, *sides)


def make_spiked(
    n_samples: int,
    n_features: int,
    *,
    n_components: int = 1,
    n_nonzero: int = 10,
    strength: float = 5.0,
    df: float | None = None,
    random_state: Any = 0,
) -> tuple[Array, Array]:
    """Draw rows whose leading principal components are sparse: Gaussian factors plus independent noise.

    Parameters
    ----------
    n_samples, n_features : int
        The shape of X.
    n_components : int
        The number of factors.
    n_nonzero : int
        Columns in each factor, all with loading ±1/√n_nonzero. No two factors share one.
    strength : float
        The variance of each factor.
    df : float, optional
        Makes the noise Student's t with these degrees of freedom, in place of standard normal.
    random_state : int, Generator or None
        The seed.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
    components : ndarray of shape (n_components, n_features)

    Examples
    --------
    >>> X, components = make_spiked(200, 50, n_components=2, df=3)
    >>> int((components != 0).sum())
    20
    """
    rng = np.random.default_rng(random_state)
    components = _sparse_components(n_components, n_features, n_nonzero, rng)
    size = n_samples, n_features
    X = rng.standard_normal(size) if df is None else rng.standard_t(df, size)
    used = components.any(axis=0)
    X[:, used] += rng.normal(scale=math.sqrt(strength), size=(n_samples, n_components)) @ components[:, used]
    return X, components


def subspace_sine(estimate: ArrayLike, truth: ArrayLike) -> float:
    """The sine of the largest angle from a true direction to the estimated span: 0 if it holds them all, at most 1.

    Both arguments are shaped like `components_`, (k, *sample shape); a vector counts as one component. An estimate
    with too few directions scores 1.

    Examples
    --------
    >>> round(subspace_sine([3, 4], [1, 0]), 6)
    0.8
    """
    found, wanted = _bases(estimate, truth)
    return min(float(np.linalg.norm(wanted - found @ (found.T @ wanted), 2)), 1.0)


def cosine_distance(estimate: ArrayLike, truth: ArrayLike) -> float:
    """The paper's measure (§5), 1 − |cos θ|, where θ is the angle whose sine `subspace_sine` gives.

    Examples
    --------
    >>> round(cosine_distance([3, 4], [1, 0]), 6)
    0.4
    """
    squared_sine = subspace_sine(estimate, truth) ** 2
    return squared_sine / (1 + math.sqrt(1 - squared_sine))  # exact for small angles too


def rotation_distance(estimate: ArrayLike, truth: ArrayLike) -> float:
    """The least Frobenius distance between orthonormal bases of the two spans, as in Theorems 4.2 to 4.4.

    The arguments are as for `subspace_sine`. Each direction that only one span has adds 1 to the square.

    Examples
    --------
    >>> round(rotation_distance([[1, 1, 0], [1, -1, 0]], [[0, 1, 0], [1, 0, 0]]), 6)
    0.0
    """
    bases = _bases(estimate, truth)
    k = max(basis.shape[1] for basis in bases)
    found, wanted = (np.pad(basis, ((0, 0), (0, k - basis.shape[1]))) for basis in bases)
    return float(np.linalg.norm(found - wanted @ linalg.orthogonal_procrustes(wanted, found)[0]))


def _bases(estimate: ArrayLike, truth: ArrayLike) -> tuple[Array, Array]:
    """Orthonormal bases, in columns, of two sets of components."""
    found, wanted = np.atleast_2d(estimate, truth)
    if found.shape[1:] != wanted.shape[1:]:
        raise ValueError(
            f"The estimate has shape {found.shape} and the truth {wanted.shape}; both must be (k, *sample shape)."
        )
    if not wanted.any():
        raise ValueError("The truth is zero, so it has no direction.")
    size = wanted[0].size
    return linalg.orth(found.reshape(-1, size).T.astype(float)), linalg.orth(wanted.reshape(-1, size).T.astype(float))


def _look_up(name: str, value: Any, table: Mapping[str, Any]) -> Any:
    if not isinstance(value, str):
        return value
    if value not in table:
        raise ValueError(f"Unknown {name} {value!r}; the names are {', '.join(table)}.")
    return table[value]


def _count_arguments(function: Callable[..., Array]) -> int:
    if isinstance(function, np.ufunc):
        return function.nin
    parameters = inspect.signature(function).parameters.values()
    count = sum(p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
    if count == 0:
        raise ValueError("The link must name one required argument for each index.")
    return count


def _sparse_components(k: int, size: int, n_nonzero: int, rng: np.random.Generator) -> Array:
    if not 1 <= n_nonzero <= size // k:
        raise ValueError(f"n_nonzero must be from 1 to {size // k} for {k} × {size} components; got {n_nonzero}.")
    components = np.zeros((k, size))
    supports = rng.choice(size, (k, n_nonzero), replace=False)
    np.put_along_axis(components, supports, rng.choice([-1.0, 1.0], supports.shape), axis=1)
    return components / math.sqrt(n_nonzero)


def _low_rank_components(k: int, sides: tuple[int, ...], rank: int, rng: np.random.Generator) -> Array:
    if len(sides) < 2:
        raise ValueError(f"rank needs matrix or tensor samples, but their shape is {sides}.")
    if not 1 <= rank <= min(sides) // k:
        raise ValueError(f"rank must be from 1 to {min(sides) // k} for {k} components of shape {sides}; got {rank}.")
    factors = [linalg.orth(rng.standard_normal((side, k * rank))) for side in sides]
    outer_products = reduce(linalg.khatri_rao, factors)
    return outer_products.T.reshape(k, rank, -1).sum(axis=1) / math.sqrt(rank)


def _draw_entries(margin: Any, size: tuple[int, int], correlation: float, rng: np.random.Generator) -> Array:
    if not -1 < correlation < 1:
        raise ValueError(f"correlation must lie strictly between -1 and 1; got {correlation}.")
    if correlation == 0:
        return margin.rvs(size=size, random_state=rng)
    shocks = rng.standard_normal(size)
    shocks[:, 1:] *= math.sqrt(1 - correlation**2)
    latent = signal.lfilter([1.0], [1.0, -correlation], shocks, axis=1)
    return latent if margin is DESIGNS["gaussian"] else margin.ppf(stats.norm.cdf(latent))
