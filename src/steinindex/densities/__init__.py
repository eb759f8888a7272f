"""Densities of X, each with its score S(x) = −∇ log p(x) and the score's derivative.

A `Marginal` describes independent columns, and a `Joint` dependent ones. Any of them can be passed to an estimator as
`density`, and learnt beforehand from unlabelled rows by `fit`.
"""

from steinindex.densities._base import Density, Joint, Marginal
from steinindex.densities._copula import GaussianCopula
from steinindex.densities._elliptical import MultivariateNormal, MultivariateT
from steinindex.densities._estimated import ScoreMatching
from steinindex.densities._families import (
    Beta,
    Gamma,
    Gumbel,
    Logistic,
    LogNormal,
    Normal,
    NormalMixture,
    Rayleigh,
    StudentT,
    Weibull,
)
from steinindex.densities._mixture import GaussianMixture
from steinindex.densities._resolve import PerColumn, as_density, estimate
from steinindex.densities._scipy import SciPy
from steinindex.densities._separable import SeparableNormal

__all__ = [
    "Beta",
    "Density",
    "Gamma",
    "GaussianCopula",
    "GaussianMixture",
    "Gumbel",
    "Joint",
    "LogNormal",
    "Logistic",
    "Marginal",
    "MultivariateNormal",
    "MultivariateT",
    "Normal",
    "NormalMixture",
    "PerColumn",
    "Rayleigh",
    "SciPy",
    "ScoreMatching",
    "SeparableNormal",
    "StudentT",
    "Weibull",
    "as_density",
    "estimate",
]
