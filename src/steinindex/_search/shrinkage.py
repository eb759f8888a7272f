"""Ridge and lasso paths for all folds at once, so that they share every pass over X."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path

from steinindex._linalg import ROWS_AT_ONCE, regularised
from steinindex._search import constants
from steinindex._search.heldout import Folds
from steinindex._search.sparse import largest
from steinindex._search.task import Task
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class Linear:
    """A linear predictor of each output, less its mean."""

    coefficients: Array  # for Z: (d, outputs)
    held_out: Array  # (stacked rows, outputs)


class LeastSquares:
    """The task as a weighted linear regression on each training set, and last on all the rows."""

    def __init__(self, task: Task, folds: Folds) -> None:
        responses, weights = task.loss.linear_problem()
        self.task, self.folds, self.design = task, folds, task.design.unweighted()
        self.shares = folds.with_whole(weights) / folds.with_whole(weights).sum(axis=0)  # (n, sets)
        self.targets = responses[:, None] - self.shares.T @ responses  # (n, sets, outputs)
        self.held_targets, self.held_weights = folds.stack(self.targets), folds.weights(weights)
        self.held_count = folds.weights(task.loss.weights).sum()
        self.held_offsets = (
            self.targets[folds.rows, -1] - self.held_targets
        )  # each training set's mean, less the whole's

    def predict(self, coefficients: Array) -> Array:
        """From shape (d, sets, …) to (n, sets, …), centred on each set. One pass."""
        values = self.design.dot(coefficients.reshape(len(coefficients), -1)).reshape(-1, *coefficients.shape[1:])
        return values - np.einsum("is,is...->s...", self.shares, values)

    def tables(self, columns: Array) -> Iterator[Array]:
        """For each set, a matrix with the Gram matrix of these centred columns and the targets, side by side."""
        design = self.design
        if design.n_rows <= len(columns):
            values = design.columns(columns)
            for share, targets in zip(self.shares.T, self.targets.swapaxes(0, 1), strict=True):
                yield (np.sqrt(share)[:, None] * np.hstack([values - share @ values, targets]))[share > 0]
            return

        def grams(block: Array, shares: Array, targets: Array) -> Array:
            table = np.column_stack([np.ones(len(block)), design.standardise(block, columns), targets])
            rooted = (np.sqrt(share[share > 0, None]) * table[share > 0] for share in shares.T)
            return np.stack([own.T @ own for own in rooted])

        # With the constant first, the rest of a Cholesky factor is that of the centred columns.
        for gram in design.sum_rows(grams, self.shares, self.targets[:, -1], columns=columns, entries=2**20):
            yield np.linalg.cholesky(regularised(gram)).T[1:, 1:]

    def correlate(self, residuals: Array) -> Array:
        """From shape (n, sets, …) to (d, sets, …). One pass."""
        weighted = (self.shares.T * residuals.T).T
        return self.design.transpose_dot(weighted.reshape(len(weighted), -1))[0].reshape(-1, *residuals.shape[1:])

    def errors(self, held_out: Array) -> Array:
        """Of predictions of shape (stacked rows, outputs, penalties)."""
        return self.held_weights @ ((self.held_targets[:, :, None] - held_out) ** 2).sum(axis=1) + 1e-300

    def plausibility(self, errors: Array) -> Array:
        """Weights for the penalties. Averaging those that the folds cannot tell apart is steadier than picking one."""
        likelihoods = (errors / errors.min()) ** (-self.held_count / 2)
        likelihoods[likelihoods < constants.LEAST_PLAUSIBILITY] = 0
        return likelihoods / likelihoods.sum()


def ridge(problem: LeastSquares) -> Linear:
    """Lanczos steps build one Krylov space that serves every penalty, until the best held-out fit stops changing."""
    start = problem.correlate(problem.targets)
    d, n = len(start), problem.task.loss.n_distinct
    most = min(d, n, constants.RIDGE_STEPS, max(constants.RIDGE_ENTRIES // start.size, 20))
    vectors = np.zeros((*start.shape[1:], most, d))  # (sets, outputs, steps, d)
    projected = np.zeros((*start.shape[1:], most, most))
    images, following, previous = [], np.moveaxis(start, 0, -1), np.inf
    lengths = np.linalg.norm(following, axis=-1)
    for step in range(most):
        length = np.linalg.norm(following, axis=-1, keepdims=True)
        vectors[:, :, step] = following / np.where(length > 1e-13, length, np.inf)
        image, known = problem.predict(np.moveaxis(vectors[:, :, step], -1, 0)), vectors[:, :, : step + 1]
        images.append(problem.folds.stack(image))
        following = np.moveaxis(problem.correlate(image), 0, -1)
        for _ in range(2):  # once is not enough to stay orthogonal
            overlaps = (known @ following[..., None])[..., 0]
            following = following - (overlaps[:, :, None] @ known)[:, :, 0]
            projected[:, :, step, : step + 1] += overlaps
        if (step + 1) % 10 and step + 1 < most:
            continue
        spectrum, axes = np.linalg.eigh(projected[:, :, : step + 1, : step + 1])
        penalties = max(spectrum.max(), 1e-12) * constants.RIDGE_PENALTIES
        path = axes @ ((lengths[..., None] * axes[:, :, 0])[..., None] / (spectrum.clip(0)[..., None] + penalties))
        by_fold = np.split(np.stack(images, axis=-1), np.cumsum([len(test) for test in problem.folds.tests])[:-1])
        held_out = np.concatenate(
            [(own.swapaxes(0, 1) @ path[fold]).swapaxes(0, 1) for fold, own in enumerate(by_fold)]
        )
        errors = problem.errors(held_out)
        weights = problem.plausibility(errors)
        blended = held_out @ weights
        if problem.held_weights @ np.minimum((blended - previous) ** 2, 1e100).sum(axis=1) < 1e-3 * errors.min():
            break
        previous = blended
    return Linear(np.einsum("osd,os->do", known[-1], path[-1] @ weights), blended)


def lasso(problem: LeastSquares) -> Linear:
    """A few penalties at a time, on a working set of columns, until the held-out error turns up."""
    d, (n, n_sets, n_outputs) = problem.design.n_columns, problem.targets.shape
    pulls = np.linalg.norm(problem.correlate(problem.targets), axis=2).max(axis=1)
    depth = constants.LASSO_DEPTHS[d > problem.task.loss.n_distinct]
    penalties = max(pulls.max(), 1e-12) * np.geomspace(1, depth, constants.LASSO_PENALTIES)
    working = np.union1d(problem.task.forced, largest(pulls + 1e-200, constants.LASSO_COLUMNS))
    latest, held_out, wholes = np.zeros((d, n_sets, n_outputs)), [], []
    for segment in np.array_split(penalties, 1 if len(working) == d and n < ROWS_AT_ONCE else constants.LASSO_SEGMENTS):
        working, path, fitted = _solve_segment(problem, working, segment, latest)
        latest = path[..., -1]
        held_out.append(problem.folds.stack(fitted))
        wholes.append(path.mean(axis=1))  # over the folds too: which of several like columns one fit picks is chance
        errors = problem.errors(np.concatenate(held_out, axis=-1))
        if errors.argmin() < len(errors) - 3 or len(working) >= constants.MOST_LASSO_COLUMNS:
            break
    weights = problem.plausibility(errors)
    return Linear(np.concatenate(wholes, axis=-1) @ weights, np.concatenate(held_out, axis=-1) @ weights)


def _solve_segment(
    problem: LeastSquares, working: Array, penalties: Array, starts: Array
) -> tuple[Array, Array, Array]:
    """Grow the working set until no other column would enter. Returns it, the coefficients and their predictions."""
    path = np.zeros((*starts.shape, len(penalties)))
    while True:
        boost = np.where(np.isin(working, problem.task.forced), constants.FORCED_BOOST, 1.0)[:, None]
        for which, table in enumerate(problem.tables(working)):
            features, responses = np.hsplit(table, [len(working)])
            own = _lasso_path(features * boost.T, responses, penalties, starts[working, which] / boost)
            path[working, which] = own * boost[:, :, None]
        fitted = problem.predict(path)
        if len(working) >= min(len(path), constants.MOST_LASSO_COLUMNS):
            return working, path, fitted
        pulls = np.linalg.norm(problem.correlate(problem.targets[..., None] - fitted), axis=2)
        excess = (pulls / penalties).max(axis=(1, 2))
        excess[working] = 0
        if excess.max() < 1 + constants.LASSO_SLACK:
            return working, path, fitted
        working = np.union1d(working, largest(excess * (excess > 1 - 5 * constants.LASSO_SLACK), len(working)))


def _lasso_path(features: Array, responses: Array, penalties: Array, start: Array) -> Array:
    """Of shape (columns, outputs, penalties). Several outputs share their support."""
    single = responses.shape[1] == 1
    # A path that has not quite converged is still judged fairly, by its held-out error.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        _, path, _ = lasso_path(
            np.asfortranarray(features),
            np.asfortranarray(responses[:, 0] if single else responses),
            alphas=penalties / len(features),
            coef_init=start[:, 0] if single else start.T,
            precompute=False,
            tol=3e-4,
            max_iter=300,
            check_input=False,
        )
    return path.reshape(-1, len(start), len(penalties)).swapaxes(0, 1)
