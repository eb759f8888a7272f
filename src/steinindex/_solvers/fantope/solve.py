"""The public face of the solver: checks, and a warning if it stops short."""

import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_scalar

from steinindex._solvers.fantope.matrices import CACHED_SIDE, DenseMatrix, SymmetricMatrix, upper_tiles
from steinindex._solvers.fantope.solution import FantopeSolution
from steinindex._solvers.fantope.working_set import maximise

ASYMMETRY = 1e-5  # relative to the largest entry; allows for products rounded in single precision


def solve_fantope(
    S: Any,
    n_components: int,
    alpha: float,
    *,
    tol: float = 1e-4,
    max_iter: int = 5000,
    max_columns: int = 2000,
    warm_start: FantopeSolution | None = None,
) -> FantopeSolution:
    """Maximise ⟨S, W⟩ − alpha·Σⱼₖ|Wⱼₖ| over 0 ⪯ W ⪯ I with trace(W) = n_components: program (4.7) of the paper.

    ADMM runs on a working set of columns, which grows until the duality gap of the whole problem is below `tol`. The
    cost is two reads of S, plus work that is cubic in the number of columns that the solution uses.

    Parameters
    ----------
    S : array-like of shape (d, d)
        Symmetric; it need not be positive definite.
    n_components : int
        The trace of W, from 1 to d.
    alpha : float
        The penalty λ, in the units of S. At 0 the result spans the leading eigenvectors of S.
    tol : float
        The relative duality gap at which to stop.
    max_iter : int
        The most iterations of ADMM.
    max_columns : int
        The largest working set. At the default, one iteration takes about half a second.
    warm_start : FantopeSolution, optional
        A solution to start from, such as that for the previous penalty on a path.

    Returns
    -------
    FantopeSolution
        With `components`, `support`, `objective`, `gap`, `converged`, `n_iter` and `to_dense()`.

    Warns
    -----
    ConvergenceWarning
        If a limit is reached first. W is still feasible, and `gap` still bounds its distance from the best.

    Examples
    --------
    >>> S = [[2.0, 1.0, 0.1], [1.0, 2.0, 0.0], [0.1, 0.0, 1.0]]
    >>> solution = solve_fantope(S, 1, alpha=0.2)
    >>> solution.components.round(2)
    array([[0.71, 0.71, 0.  ]])
    >>> round(solution.objective, 3), solution.converged
    (2.6, True)
    """
    matrix = S if isinstance(S, SymmetricMatrix) else _checked_matrix(S)
    check_scalar(n_components, "n_components", Integral, min_val=1, max_val=matrix.size)
    check_scalar(max_iter, "max_iter", Integral, min_val=1)
    check_scalar(max_columns, "max_columns", Integral, min_val=1)
    if not (isinstance(alpha, Real) and 0 <= float(alpha) < np.inf):
        raise ValueError(f"alpha must be a finite number, at least 0; got {alpha!r}.")
    require_tolerance(tol)
    if warm_start is not None and warm_start.components.shape != (n_components, matrix.size):
        raise ValueError(
            f"warm_start has components of shape {warm_start.components.shape}, not {(n_components, matrix.size)}."
        )
    solution = maximise(
        matrix, n_components, float(alpha), tol=tol, max_iter=max_iter, max_columns=max_columns, warm_start=warm_start
    )
    if not solution.converged:
        cause = (
            f"It reached max_iter={max_iter}; raise that, tol or alpha."
            if solution.n_iter >= max_iter
            else f"It needs more than {max_columns} columns; a larger alpha gives a sparser solution."
        )
        warnings.warn(
            f"The Fantope solver stopped at a relative duality gap of {solution.gap:.2g}, above tol={tol:.2g}. {cause}",
            ConvergenceWarning,
            stacklevel=2,
        )
    return solution


def require_tolerance(tol: Any) -> None:
    if not (isinstance(tol, Real) and 0 < float(tol) < np.inf):
        raise ValueError(f"tol must be a positive number; got {tol!r}.")


def _checked_matrix(S: Any) -> DenseMatrix:
    S = check_array(S, dtype=(np.float64, np.float32), ensure_all_finite=False, input_name="S")
    if S.shape[0] != S.shape[1]:
        raise ValueError(f"S must be square; got shape {S.shape}.")
    with np.errstate(invalid="ignore"):
        differences = (S[rows, columns] - S[columns, rows].T for rows, columns in upper_tiles(len(S), CACHED_SIDE))
        asymmetry = np.max([np.abs(difference, out=difference).max() for difference in differences])
    if not np.isfinite(asymmetry):
        raise ValueError("S contains NaN or infinity.")
    if asymmetry > 0 and asymmetry > ASYMMETRY * max(S.max(), -S.min()):
        raise ValueError(f"S must be symmetric, but differs from its transpose by up to {asymmetry:.3g}.")
    return DenseMatrix(S)
