"""§4.1 and §4.2: directions from the second-order moment."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from steinindex._design import Design
from steinindex._linalg import regularised, weighted_covariance, weighted_mean
from steinindex._moments.first_order import correlation_strengths
from steinindex._moments.levels import chance_level, root_mean_square, truncated_response
from steinindex._moments.linear_part import ROUNDING, linear_part, robust_weights, strongest
from steinindex._moments.screening import pair_strengths
from steinindex._moments.second_order import SecondMoment
from steinindex._moments.working_set import SPARE_COLUMNS, WorkingSet, promising, working_set
from steinindex._solvers.fantope import DenseMatrix, FantopeSolution, SymmetricMatrix, TiledMatrix
from steinindex._typing import Array
from steinindex.densities import Marginal
from steinindex.densities._resolve import is_auto, resolve, resolve_given

MOST_DENSE_COLUMNS = 3000  # beyond this the moment of a marginal density is only ever held in tiles
MOST_WORKING_COLUMNS = 1000
MOST_SCREENINGS = 3
MOST_REFITS = 6
ROWS_PER_PARAMETER = 5  # with fewer, the quadratic that is subtracted would fit the noise

Solver = Callable[[SymmetricMatrix, int, float], FantopeSolution]


@dataclass(frozen=True)
class Settings:
    n_components: int
    truncation: float | None
    center: bool
    solve: Solver


@dataclass(frozen=True)
class Subspace:
    directions: Array  # of shape (k, d), in the units of X
    n_iter: int
    clear: bool = True  # whether it stands out from noise


def penalised_subspace(design: Design, y: Array, density: Any, alpha: float, settings: Settings) -> Subspace:
    """Program (4.7) on all columns, at the user's penalty."""
    density = resolve(density, design)
    density._require_possible(design)
    residual = linear_part(design, y).residual if settings.center else y
    response = truncated_response(residual, design, settings.truncation, settings.center)
    block = partial(SecondMoment(design, density, settings.truncation).block, response)
    every = np.arange(design.n_columns)
    tiled = isinstance(density, Marginal) and design.n_columns > MOST_DENSE_COLUMNS
    matrix = TiledMatrix(design.n_columns, block) if tiled else DenseMatrix(block(every, every))
    solution = settings.solve(matrix, settings.n_components, alpha)
    return Subspace(solution.components, solution.n_iter)


def default_subspace(design: Design, y: Array, density: Any, settings: Settings) -> Subspace:
    """Screen the columns, fit on those that pass, and take in any others that the fit's residual points to."""
    d, k, density = design.n_columns, settings.n_components, resolve_given(density, design)
    if not is_auto(density):
        density._require_possible(design)
    linear = linear_part(design, y)
    residual, columns = linear.residual if settings.center else y, np.arange(d)
    if d > 2 * (SPARE_COLUMNS + k):
        energies, peaks = pair_strengths(design, truncated_response(linear.residual, design, None, True))
        count = min(len(promising(energies, peaks > chance_level(d * d / 2))), MOST_WORKING_COLUMNS)
        columns = np.union1d(strongest(energies, count + k), np.flatnonzero(linear.slopes))
    n_iter = 0
    for _ in range(MOST_SCREENINGS):
        working = working_set(design, density, columns)
        fit = _Refit(working, residual, settings, d)
        n_iter += fit.n_iter
        if len(working.columns) == d:
            break
        products = truncated_response(fit.residual, design, None, True)[:, None] * fit.indices()
        strengths = correlation_strengths(design, products - weighted_mean(products, design.weights))
        strengths[columns] = 0
        entering = strongest(strengths, SPARE_COLUMNS)
        entering = entering[strengths[entering] > chance_level(d, k)]
        if not len(entering):
            break
        columns = np.union1d(columns, entering)
    directions = np.zeros((k, d))
    directions[:, working.columns] = fit.vectors.T * fit.moment.scale
    return Subspace(directions, n_iter, fit.clear)


class _Refit:
    """Directions on a working set, in units that give every entry of the moment about the same noise.

    Program (4.7) for the moment and for its negative gives a start, whatever the signs of the link's curvature. Then a
    quadratic in the directions found is subtracted from y and its Hessian, which is exactly its moment, is added back.
    That leaves the expectation as it was, and removes much of the variance and of the bias of truncation, of an
    estimated score and of a density whose slope does not vanish at its boundary.
    """

    def __init__(self, working: WorkingSet, y: Array, settings: Settings, d: int) -> None:
        self.design, self.settings, self.y, self.residual = working.design, settings, y, y
        self.moment = SecondMoment(working.design, working.density, settings.truncation)
        k, n = settings.n_components, self.design.total_weight
        self._most = max(int(n / ROWS_PER_PARAMETER / (k + 1)), k)
        response = self._response(y)
        matrix, noise = self._matrix(response), root_mean_square(response, self.design.weights) / np.sqrt(n)
        self._floor = ROUNDING * noise
        self._start(matrix, noise * chance_level(d))
        diagonal_discount = 1 + np.eye(len(matrix))  # the diagonal is about twice as noisy
        self.clear = bool(np.abs(matrix / diagonal_discount).max() > noise * chance_level(d * d))
        for _ in range(MOST_REFITS if settings.center else 0):
            previous = self.vectors
            self._refit(chance_level(d, k))
            if np.linalg.svd(previous.T @ self.vectors, compute_uv=False)[-1] > 0.999:
                break

    def indices(self) -> Array:
        support = np.flatnonzero(self.vectors.any(axis=1))
        return self._centred(support) @ self.vectors[support]

    def _centred(self, columns: Array) -> Array:
        return self.design.columns(columns) * (self.design.statistics.scale * self.moment.scale)[columns]

    def _response(self, residual: Array) -> Array:
        return truncated_response(residual, self.design, self.settings.truncation, self.settings.center)

    def _matrix(self, response: Array) -> Array:
        every, scale = np.arange(self.design.n_columns), self.moment.scale
        return self.moment.block(response, every, every) / scale / scale[:, None]

    def _start(self, matrix: Array, alpha: float) -> None:
        k = self.settings.n_components
        solutions = [self.settings.solve(DenseMatrix(sign * matrix), k, alpha) for sign in (1, -1)]
        self.n_iter = sum(solution.n_iter for solution in solutions)
        candidates = np.vstack([solution.components for solution in solutions])
        # A direction that is only noise would bring its columns along, so each counts by its curvature.
        curvatures = np.abs(np.vecdot(candidates @ matrix, candidates))
        loadings = np.linalg.norm(candidates[strongest(curvatures, k)], axis=0)
        self._restrict(matrix, loadings, loadings > 1e-3)

    def _restrict(self, matrix: Array, strengths: Array, passed: Array) -> None:
        """Take the eigenvectors of largest absolute eigenvalue, on the columns that passed."""
        k, varies = self.settings.n_components, self.design.statistics.varies
        support = strongest(np.where(varies, strengths, -1), np.clip((passed & varies).sum(), k, self._most))
        values, vectors = np.linalg.eigh(matrix[np.ix_(support, support)])
        self.vectors = np.zeros((len(matrix), k))
        self.vectors[support] = vectors[:, np.argsort(-np.abs(values), kind="stable")[:k]]

    def _refit(self, level: float) -> None:
        support = np.flatnonzero(self.vectors.any(axis=1))
        centred, vectors, n = self._centred(support), self.vectors[support], self.design.total_weight
        features = np.hstack([centred, *(index[:, None] * centred for index in (centred @ vectors).T)])
        weights = robust_weights(self.residual, self.design)
        covariance = weighted_covariance(np.column_stack([features, self.y]), weights)
        coefficients = np.linalg.solve(regularised(covariance[:-1, :-1], 1e-7), covariance[:-1, -1])
        self.residual = self.y - features @ coefficients
        half = vectors @ coefficients[len(support) :].reshape(-1, len(support))
        response = self._response(self.residual)
        matrix = self._matrix(response)
        matrix[np.ix_(support, support)] += half + half.T
        errors = self.moment.errors_along(response, self.vectors) * np.sqrt(n / max(n - features.shape[1], n / 2))
        strengths = np.linalg.norm(matrix @ self.vectors / (errors + self._floor + 1e-300), axis=1)
        self._restrict(matrix, strengths, strengths > level)
