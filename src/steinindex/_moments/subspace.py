"""§4.1 and §4.2: directions from the second-order moment."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._moments.levels import Truncation, chance_level, root_mean_square
from steinindex._moments.linear_part import linear_part
from steinindex._moments.quadratic_part import dominant_eigenvectors, quadratic_part
from steinindex._moments.screening import pair_strengths
from steinindex._moments.second_order import SecondMoment
from steinindex._moments.working_set import WorkingSet, working_set
from steinindex._solvers.fantope import DenseMatrix, FantopeSolution, SymmetricMatrix, TiledMatrix
from steinindex._solvers.vectors import strongest
from steinindex.densities import Marginal
from steinindex.densities._estimated import normal_scores
from steinindex.densities._resolve import is_auto, resolve, resolve_given

MOST_DENSE_COLUMNS = 3000  # beyond this the moment of a marginal density is only ever held in tiles
MOST_SCREENED = 100  # enough for a start; the quadratic fit takes in any others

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
    response = Truncation(design, y, settings.truncation, settings.center)(residual)
    block = partial(SecondMoment(design, density, settings.truncation).block, response)
    every = np.arange(design.n_columns)
    tiled = isinstance(density, Marginal) and design.n_columns > MOST_DENSE_COLUMNS
    matrix = TiledMatrix(design.n_columns, block) if tiled else DenseMatrix(block(every, every))
    solution = settings.solve(matrix, settings.n_components, alpha)
    return Subspace(solution.components, solution.n_iter)


def default_subspace(design: Design, y: Array, density: Any, settings: Settings) -> Subspace:
    """Start from program (4.7) on screened columns, fit a quadratic, and add the moment of what that leaves."""
    density, k = resolve_given(density, design), settings.n_components
    if not is_auto(density):
        density._require_possible(design)
    linear = linear_part(design, y)
    columns = _screened(design, Truncation(design, y)(linear.residual), k)
    truncate = Truncation(design, y, settings.truncation, settings.center)
    response = truncate(linear.residual if settings.center else y)
    working = working_set(design, density, columns)
    start, n_iter = _start(design, working, response, settings)
    if not settings.center:
        return Subspace(start.T / design.statistics.scale, n_iter)

    # Standardised columns give a moment that is biased, towards ΣB if they are correlated, but far less noisy.
    plain, more = _start(design, replace(working, density=normal_scores(working.design)), response, settings)
    fits = (quadratic_part(design, y, np.flatnonzero(linear.slopes), directions) for directions in (plain, start))
    fit = min(fits, key=lambda fit: np.round(fit.cost, 3))
    hessian = fit.hessian + _moment_on(design, density, truncate(fit.residual), fit.support, settings.truncation)
    directions = np.zeros((k, design.n_columns))
    directions[:, fit.support] = dominant_eigenvectors(hessian, k).T / design.statistics.scale[fit.support]
    return Subspace(directions, n_iter + more, fit.clear)


def _screened(design: Design, response: Array, k: int) -> Array:
    d = design.n_columns
    if d <= MOST_SCREENED + k:
        return np.arange(d)
    return strongest(pair_strengths(design, response), MOST_SCREENED + k)


def _start(design: Design, working: WorkingSet, response: Array, settings: Settings) -> tuple[Array, int]:
    """The k most curved directions that (4.7) finds in the moment or in its negative, in the units of Z."""
    moment = SecondMoment(working.design, working.density, settings.truncation)
    scale = moment.scale[working.places]
    # In these units every entry has about the same noise, so one penalty suits them all.
    noise = (root_mean_square(response, design.weights) or 1.0) / np.sqrt(design.total_weight)
    matrix = moment.block(response, working.places, working.places) / (noise * np.outer(scale, scale))
    k, alpha = settings.n_components, chance_level(design.n_columns)
    solutions = [settings.solve(DenseMatrix(sign * matrix), k, alpha) for sign in (1, -1)]
    candidates = np.vstack([solution.components for solution in solutions])
    span = linalg.orth(candidates.T, 1e-6)
    vectors = span @ dominant_eigenvectors(span.T @ matrix @ span, k)
    start = np.zeros((design.n_columns, k))
    start[working.columns[working.places]] = (
        vectors * (scale * working.design.statistics.scale[working.places])[:, None]
    )
    start[np.abs(start) < 1e-12] = 0
    return start, sum(solution.n_iter for solution in solutions)


def _moment_on(design: Design, density: Any, response: Array, support: Array, truncation: float | None) -> Array:
    """The block of the moment on these columns, in the units of Z."""
    working, scale = working_set(design, density, support, whole_beyond=1.0), design.statistics.scale[support]
    moment = SecondMoment(working.design, working.density, truncation)
    return moment.block(response, working.places, working.places) * np.outer(scale, scale)
