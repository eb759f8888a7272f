"""The estimators of §3."""

import warnings
from typing import Any, Self

import numpy as np

from steinindex._common.threads import one_blas_thread
from steinindex._common.warning_types import NoSignalWarning
from steinindex._estimators.projection import all_or_nothing
from steinindex._estimators.stein import Stein, checked_constants
from steinindex._moments.low_rank import low_rank_estimate
from steinindex._moments.sparse_vector import sparse_estimate


class FirstOrderStein(Stein):
    """One direction from the moment E[y S(x)] = E[f′] β: a sparse vector, or a matrix or tensor of low rank.

    Minimises ‖β‖² − 2⟨β, M⟩ + alpha·R(β), equation (3.3), where M is the truncated mean of y S(x). R is the ℓ₁ norm
    when X is (n, d), and otherwise the nuclear norm of the squarest unfolding. It needs a link that rises or falls on
    average; for an even link use `SecondOrderStein`.

    Parameters
    ----------
    density : "auto", density, scipy.stats distribution, or a list of those, one for each column
        The density of X, which gives the score S. "auto" learns it from X, dependence between columns included.
    alpha : "auto" or float
        The penalty λ. "auto" cuts the moment where its noise ends, whatever the units.
    truncation : "auto" or float
        For vectors, the τ at which y and S are clipped. For matrices and tensors, Catoni's κ; smaller truncates less.
    center : bool
        Whether to centre y, which lowers the variance. With False and numbers for `alpha` and `truncation`, the result
        is the paper's formula to the letter.

    Attributes
    ----------
    coef_ : ndarray shaped like one sample
        The minimiser, which estimates E[f′] β.
    components_ : ndarray of shape (1, *sample shape)
        `coef_` with unit norm. It has no rows, and a `NoSignalWarning` is issued, if `coef_` is zero.
    support_ : ndarray of bool, shaped like one sample
        Where `coef_` is not zero.
    rank_ : int
        The rank of the unfolding of `coef_`; only for matrices and tensors.
    mean_ : ndarray shaped like one sample
        The mean of X, by which `transform` centres.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.gamma(5, size=(2000, 300))
    >>> y = np.tanh((X[:, 0] - X[:, 7]) / 3) + 0.1 * rng.standard_normal(2000)
    >>> FirstOrderStein().fit(X, y).components_[0, [0, 1, 7]].round(1)
    array([ 0.7,  0. , -0.7])
    """

    def __init__(
        self,
        *,
        density: Any = "auto",
        alpha: float | str = "auto",
        truncation: float | str = "auto",
        center: bool = True,
    ) -> None:
        self.density = density
        self.alpha = alpha
        self.truncation = truncation
        self.center = center

    @one_blas_thread()
    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X, of shape (n, d) or (n, d₁, d₂, …). A weight of 2 acts as a repeated row."""
        alpha, truncation = checked_constants(self.alpha, self.truncation, self.center)
        design, y = self._checked_data(X, y, sample_weight)
        shape = design.sample_shape
        if len(shape) == 1:
            coef, mean = sparse_estimate(design, y, self.density, alpha, truncation, self.center)
            self.__dict__.pop("rank_", None)
        elif truncation == np.inf:
            raise ValueError(
                "For matrices and tensors truncation is κ, which must be finite; a small κ truncates little."
            )
        else:
            coef, mean, self.rank_ = low_rank_estimate(design, y, self.density, alpha, truncation, self.center)
        self.coef_, self.mean_ = coef.reshape(shape), mean.reshape(shape)
        self.support_ = self.coef_ != 0
        if coef.any():
            self.components_ = self.coef_[None] / np.linalg.norm(coef)
        else:
            self.components_ = np.empty((0, *shape))
            cause = "stands out from noise" if alpha is None else f"exceeds alpha / 2 = {alpha / 2:g}"
            message = (
                f"No part of the first-order moment {cause}, so coef_ is zero. For an even link try SecondOrderStein."
            )
            warnings.warn(message, NoSignalWarning, stacklevel=4)
        return self
