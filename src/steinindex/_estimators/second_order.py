"""The estimators of §4.1 and §4.2."""

import warnings
from functools import partial
from typing import Any, Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.threads import one_blas_thread
from steinindex._common.warning_types import NoSignalWarning
from steinindex._common.wording import listed
from steinindex._design import Design
from steinindex._estimators.projection import all_or_nothing
from steinindex._estimators.stein import Stein, checked_constants, require_components, require_stopping_rule
from steinindex._moments.subspace import Settings, default_subspace, penalised_subspace
from steinindex._solvers.fantope import solve_fantope
from steinindex._solvers.vectors import with_positive_peaks

MOST_TIED = 0.95  # of a column's rows; beyond it, two columns hardly ever vary in the same row
SAMPLED_ROWS = 500


class SecondOrderStein(Stein):
    """Sparse directions from the moment E[y T(x)] = B E[∇²f] Bᵀ, which sees even links such as phase retrieval's.

    With a number for `alpha`, maximises ⟨W, M⟩ − alpha·‖W‖₁ over 0 ⪯ W ⪯ I with trace(W) = n_components, equation
    (4.7), where M is the truncated mean of y T(x). That finds directions along which the link is convex. By default
    it solves (4.7) for M and for −M and refits on the columns found, so concave and saddle-shaped links work too.

    Parameters
    ----------
    n_components : int
        The number of indices.
    density : "auto", density, scipy.stats distribution, or a list of those, one for each column
        The density of X, which gives the score T. "auto" learns it from X, dependence between columns included.
    alpha : "auto" or float
        The penalty λ.
    truncation : "auto" or float
        The τ of (4.4): y is clipped at τ, and each entry of T at τ².
    center : bool
        Whether to subtract the mean and the linear part of y, which add only noise to M. With False and numbers for
        `alpha` and `truncation`, the result is the paper's formula to the letter.
    tol : float
        The relative duality gap at which `solve_fantope` stops.
    max_iter : int
        The most iterations of each solve.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, *sample shape)
        Rows of unit norm that span the estimate. A `NoSignalWarning` is issued if by default they may be only noise.
        A warning also names any columns that are nearly all zeros, which this moment cannot find.
    support_ : ndarray of bool, shaped like one sample
        The columns that any component uses.
    mean_ : ndarray shaped like one sample
        The mean of X, by which `transform` centres.
    n_iter_ : int
        The solver's iterations in all, counted as at least 1.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((3000, 200))
    >>> y = X[:, 3] * X[:, 9] + 0.5 * rng.standard_normal(3000)
    >>> np.flatnonzero(SecondOrderStein(2).fit(X, y).support_)
    array([3, 9])
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        density: Any = "auto",
        alpha: float | str = "auto",
        truncation: float | str = "auto",
        center: bool = True,
        tol: float = 1e-4,
        max_iter: int = 5000,
    ) -> None:
        self.n_components = n_components
        self.density = density
        self.alpha = alpha
        self.truncation = truncation
        self.center = center
        self.tol = tol
        self.max_iter = max_iter

    @one_blas_thread()
    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X, of shape (n, d) or (n, d₁, d₂, …). A weight of 2 acts as a repeated row."""
        alpha, truncation = checked_constants(self.alpha, self.truncation, self.center)
        require_stopping_rule(self.tol, self.max_iter)
        design, y = self._checked_data(X, y, sample_weight)
        require_components(self.n_components, design)
        statistics = design.statistics
        if not statistics.varies.any():
            raise ValueError("Every column of X is constant, so there is no direction to find.")
        solve = partial(solve_fantope, tol=self.tol, max_iter=self.max_iter)
        settings = Settings(self.n_components, truncation, self.center, solve)
        if alpha is None:
            found = default_subspace(design, y, self.density, settings)
        else:
            found = penalised_subspace(design, y, self.density, alpha, settings)
        if not found.clear:
            message = "No entry of the second-order moment stands out from noise, so the components may be noise too."
            warnings.warn(message, NoSignalWarning, stacklevel=4)
        if len(rare := _rarely_varying(design)):
            message = (
                f"Over {MOST_TIED:.0%} of the rows have one value in {listed(map(design.label, rare.tolist()))}. The "
                "second-order moment cannot find such columns or their signs, so the components may be wrong. "
                "IndexRegressor can find them."
            )
            warnings.warn(message, stacklevel=4)
        directions = with_positive_peaks(found.directions * statistics.scale) / statistics.scale
        components = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        self.components_ = components.reshape(-1, *design.sample_shape)
        self.support_ = self.components_.any(axis=0)
        self.mean_ = statistics.mean.reshape(design.sample_shape)
        self.n_iter_ = max(found.n_iter, 1)
        return self


def _rarely_varying(design: Design) -> Array:
    """The columns that vary, but in few of a sample of the rows."""
    rows = np.flatnonzero(design.weights)
    values = design.raw_rows(rows[:: -(-len(rows) // SAMPLED_ROWS)])
    tied = (values == np.median(values, axis=0)).mean(axis=0)
    return np.flatnonzero((tied > MOST_TIED) & design.statistics.varies)
