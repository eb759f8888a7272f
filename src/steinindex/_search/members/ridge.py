"""Plain ridge: a straight η in all the columns, with every output that the likelihood has.

The coefficients are those of least squares, so that every row can be left out exactly. The likelihood then sets their
size from the left-out rows, as in the prevalidated ridge of Dempster, Webb and Schmidt.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import optimize

from steinindex._common.aliases import Array
from steinindex._common.linalg import regularised, weighted_gram, weighted_mean
from steinindex._likelihoods import Likelihood
from steinindex._predictor.link import Link
from steinindex._search import constants
from steinindex._search.members.model import Model, in_units_of_x
from steinindex._search.members.spectral import Regression
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.structures.growth import SPARSE
from steinindex._solvers.mixture_prior import ridge


@dataclass(frozen=True, eq=False)
class Ridge:
    task: Task
    coefficients: Array  # for Z, (d, outputs)
    fixed: Array  # the coefficients of the constant and then of the task's terms
    eta: Array
    left_out: Array

    @classmethod
    def of(cls, null: Fit, regression: Regression) -> Self:
        """From the fit without indices, and its least-squares problem."""
        task, smooth = null.task, null.smooth
        solution = regression.completed(ridge(regression.spectral))
        # The null fit has the constant and the terms already, so only what they leave of the indices is added to it.
        weights = regression.roots**2
        gram = weighted_gram(smooth.values, weights) + np.diag(regression.penalties)
        overlap = np.linalg.solve(regularised(gram), smooth.values.T @ (weights[:, None] * solution.indices))
        indices, unseen = (values - smooth.values @ overlap for values in (solution.indices, solution.left_out))
        factor, level = _calibration(task.likelihood, smooth.eta, unseen, _newton_factor(null, regression))
        fixed = smooth.coefficients - factor * overlap
        fixed[0] += level
        tuned = smooth.df + constants.PRIOR_DF
        left_out = task.likelihood.without_tuning(smooth.eta + level + factor * unseen, tuned, task.draws)
        return cls(task, factor * solution.coefficients, fixed, smooth.eta + level + factor * indices, left_out)

    def predicted(self, rows: Array) -> Array:
        return self._link.damped(self.eta[rows])

    @classmethod
    def on_task(cls, task: Task) -> Self:
        null = SPARSE.null_fit(task)
        return cls.of(null, Regression.least_squares(null))

    def model(self) -> Model:
        terms = self.task.terms.fitted(self.fixed[1:] @ self._link.units, self.task.columns)
        return Model(in_units_of_x(self.task, self.coefficients), self._link, terms, self.eta)

    @cached_property
    def _link(self) -> Link:
        return Link.straight(self.fixed[0], np.eye(self.eta.shape[1]), self.task.likelihood, self.eta)


def _newton_factor(null: Fit, regression: Regression) -> float:
    """What turns a change in the least-squares response into the change in η that a Newton step would make."""
    responses = null.task.likelihood.linear_problem()[0]
    centred = responses - weighted_mean(responses, regression.roots**2)
    curvature = np.einsum("iaa->", null.smooth.curvature) / centred.shape[1]
    variance = weighted_mean(centred**2, regression.roots**2).sum()
    return float(max(np.vdot(null.residuals, centred), 0) / (curvature * variance + 1e-300))


def _calibration(likelihood: Likelihood, offset: Array, indices: Array, least_factor: float) -> tuple[float, Array]:
    """The factor on the indices and the level of each output that have the least deviance.

    The penalty has shrunk the indices enough, so the factor may only undo that.
    """
    size = np.sqrt(weighted_mean(indices**2, likelihood.weights).mean()) + 1e-12
    standardised, prior = indices / size, likelihood.least_penalty * indices.shape[1]

    def objective(parameters: Array) -> tuple[float, Array]:
        eta = offset + parameters[0] * standardised + parameters[1:]
        residuals = likelihood.weighted_residuals(eta)
        gradient = np.r_[prior * parameters[0] - np.vdot(residuals, standardised), -residuals.sum(axis=0)]
        return (likelihood.deviance(eta) + prior * parameters[0] ** 2) / likelihood.n, 2 * gradient / likelihood.n

    start = np.r_[least_factor * size, np.zeros(indices.shape[1])]
    bounds = [(start[0], None), *[(None, None)] * indices.shape[1]]
    best = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-13).x
    return float(best[0] / size), best[1:]
