"""What the solver returns."""

from dataclasses import dataclass, field

import numpy as np

from steinindex._common.aliases import Array
from steinindex._solvers.fantope.admm import Iterate


@dataclass(frozen=True)
class FantopeSolution:
    """A feasible W, and how far its objective can be from the best.

    Attributes
    ----------
    components : ndarray of shape (k, d)
        The k leading eigenvectors of W, ordered by the value of vᵀSv. The largest entry of each is positive.
    support : ndarray of bool, shape (d,)
        The rows of W that are not zero.
    objective : float
        ⟨S, W⟩ − alpha·‖W‖₁.
    gap : float
        The duality gap of the whole problem, over |objective|; or over a hundredth of the largest entry of S, if the
        objective is nearer to zero than that.
    converged : bool
        Whether `gap` is at most `tol`.
    n_iter : int
        Iterations of ADMM, on all working sets together.
    """

    components: Array = field(repr=False)
    support: Array = field(repr=False)
    objective: float
    gap: float
    converged: bool
    n_iter: int
    _factor: Array = field(repr=False)  # W = F Fᵀ on the support
    _iterate: Iterate | None = field(repr=False)

    def to_dense(self) -> Array:
        """W as a d × d array."""
        W = np.zeros((len(self.support), len(self.support)))
        W[np.ix_(self.support, self.support)] = self._factor @ self._factor.T
        return W
