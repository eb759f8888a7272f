"""Sparse principal components of heavy-tailed data (§4.3.1)."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from steinindex._common.aliases import Array
from steinindex._common.threads import one_blas_thread
from steinindex._estimators.projection import Projection, all_or_nothing
from steinindex._estimators.stein import checked_constants, require_components, require_stopping_rule
from steinindex._estimators.validation import checked_design, require_count, require_rows
from steinindex._moments.covariance import TruncatedCovariance
from steinindex._solvers.fantope import DenseMatrix, TiledMatrix, solve_fantope
from steinindex._solvers.sparse_components import Covariance, ordered, rotated, sparse_components
from steinindex.densities._base import counting_every_row

MOST_DENSE_COLUMNS = 4000  # the covariance of more columns is computed in tiles, and never held whole


class RobustSparsePCA(Projection):
    """Principal components that use few columns, and that a few extreme values cannot capture.

    The entries of X are clipped, and program (4.10) of the paper is solved on their covariance Σ̄: maximise
    ⟨Σ̄, W⟩ − alpha·‖W‖₁ over 0 ⪯ W ⪯ I with trace(W) = n_components. As in PCA the columns are not rescaled, so
    standardise them first if their units differ.

    Parameters
    ----------
    n_components : int
        The number of components.
    alpha : float or "auto"
        The penalty λ, in squared units of X. With a number, the components span the program's solution. With "auto",
        that solution starts an iteration that keeps the loadings which stand out from noise, and does not shrink them.
    n_nonzero : int, optional
        Keep this many columns in each component, in place of a penalty.
    truncation : float or "auto"
        The level τ at which entries are clipped, in units of X; `np.inf` clips nothing. "auto" gives each column a
        level that is a multiple of its robust spread and grows with the number of rows.
    center : bool
        Clip about each column's median, and then subtract its mean. False takes X as it is, as the paper does.
    tol : float
        The relative duality gap at which to stop or, without a given `alpha`, the relative change in variance.
    max_iter : int
        The most iterations.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Unit rows, rotated by varimax and ordered by variance. They need not be orthogonal.
    support_ : ndarray of bool, shape (n_features,)
        The columns that some component uses.
    explained_variance_ : ndarray of shape (n_components,)
        The variance of the clipped data that each component adds to the span of those before it, so that none is
        counted twice.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        The same, as a share of the total variance of the clipped data.
    mean_ : ndarray of shape (n_features,)
        The mean of the clipped columns, or zero without `center`.
    alpha_ : float
        The penalty of the program that was solved.
    truncation_ : ndarray of shape (n_features,)
        Each column's clipping level.
    n_iter_ : int
        Iterations of the last stage.

    Examples
    --------
    >>> from steinindex.datasets import make_spiked
    >>> X, truth = make_spiked(500, 200, n_components=2, df=3)
    >>> model = RobustSparsePCA(2).fit(X)
    >>> bool((model.support_ == truth.any(axis=0)).all())
    True
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        alpha: float | str = "auto",
        n_nonzero: int | None = None,
        truncation: float | str = "auto",
        center: bool = True,
        tol: float = 1e-4,
        max_iter: int = 5000,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.n_nonzero = n_nonzero
        self.truncation = truncation
        self.center = center
        self.tol = tol
        self.max_iter = max_iter

    @one_blas_thread()
    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the components of X, which may be sparse. y is ignored. A weight of 2 acts as a repeated row."""
        alpha, truncation = checked_constants(self.alpha, self.truncation, self.center)
        require_count("n_nonzero", self.n_nonzero, None)
        if alpha is not None and self.n_nonzero is not None:
            raise ValueError("alpha and n_nonzero are two ways to set the sparsity; give only one.")
        require_stopping_rule(self.tol, self.max_iter)
        design = counting_every_row(checked_design(self, X, sample_weight, reset=True))
        require_rows(design, 2)
        require_components(self.n_components, design)

        moment = TruncatedCovariance.of(design, truncation, self.center)
        covariance = _as_covariance(moment)
        vectors = self._refined(covariance) if alpha is None else self._penalised(covariance, alpha)
        components, self.explained_variance_ = ordered(covariance, vectors)

        shape = design.sample_shape
        self.explained_variance_ratio_ = self.explained_variance_ / covariance.matrix.diagonal().sum()
        self.components_, self.support_ = components.reshape(-1, *shape), np.reshape(components.any(axis=0), shape)
        self.mean_, self.truncation_ = moment.truncate.origin.reshape(shape), moment.level.reshape(shape)
        return self

    def inverse_transform(self, X: Any) -> Array:
        """The samples nearest to `mean_` whose transform is X: for transformed data, their projection on the span."""
        check_is_fitted(self, "components_")
        scores, k = check_array(X), len(self.components_)
        if scores.shape[1] != k:
            raise ValueError(f"X has {scores.shape[1]} columns, but there are {k} components.")
        deviations = scores @ np.linalg.pinv(self.components_.reshape(k, -1)).T
        return deviations.reshape(-1, *self.mean_.shape) + self.mean_

    def _penalised(self, covariance: Covariance, alpha: float) -> Array:
        solution = solve_fantope(covariance.matrix, self.n_components, alpha, tol=self.tol, max_iter=self.max_iter)
        self.alpha_, self.n_iter_ = alpha, solution.n_iter
        vectors = rotated(solution.components.T)
        if alpha > 0:
            # Entries this small are below the solver's precision, and would only clutter a component.
            vectors[np.abs(vectors) < 0.1 * np.sqrt(self.tol) * np.abs(vectors).max(axis=0)] = 0
        return vectors / np.linalg.norm(vectors, axis=0)

    def _refined(self, covariance: Covariance) -> Array:
        found, self.alpha_ = sparse_components(covariance, self.n_components, self.n_nonzero, self.tol, self.max_iter)
        self.n_iter_ = found.n_iter
        if not found.settled:
            message = f"The components were still changing after max_iter={self.max_iter} steps; raise that or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        return found.vectors


def _as_covariance(moment: TruncatedCovariance) -> Covariance:
    d, n = moment.design.n_columns, moment.design.total_weight
    if d > MOST_DENSE_COLUMNS:
        covariance = Covariance(TiledMatrix(d, moment.block), moment.times, n)
    else:
        S = moment.block(np.arange(d), np.arange(d))
        covariance = Covariance(DenseMatrix(S), S.dot, n)
    if not covariance.matrix.diagonal().any():
        raise ValueError("Every column of X is constant, so it has no principal components.")
    return covariance
