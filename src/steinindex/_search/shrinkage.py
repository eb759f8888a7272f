"""Ridge and lasso paths for all folds at once, so that they share every pass over X."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path

from steinindex._linalg import ROWS_AT_ONCE, regularised
from steinindex._search import constants
from steinindex._search.heldout import Folds
from steinindex._search.sparse import largest
from steinindex._search.task import Fit
from steinindex._threads import SharedSetting
from steinindex._typing import Array

_UNCONVERGED_IS_FINE = SharedSetting(lambda: warnings.catch_warnings(action="ignore", category=ConvergenceWarning))


@dataclass(frozen=True, eq=False)
class Linear:
    """A linear predictor of what the fixed functions leave of each output."""

    coefficients: Array  # for Z: (d, sets, outputs)
    held_out: Array  # (stacked rows, outputs)


class LeastSquares:
    """The task as a weighted linear regression on each training set, and last on all the rows.

    The fixed functions are projected out, and so escape the ridge and lasso penalties. They are the constant, the
    forced columns, and the terms of `null`, a fit without indices, which keep the penalties that it gave them.
    """

    def __init__(self, null: Fit, folds: Folds) -> None:
        task, smooth = null.task, null.smooth
        responses, weights = task.likelihood.linear_problem()
        self.task, self.folds, self.design = task, folds, task.design.unweighted()
        self.shares = folds.with_whole(weights) / folds.with_whole(weights).sum(axis=0)  # (n, sets)
        self._fixed = np.hstack([self.design.columns(task.forced), smooth.values])
        penalties = smooth.precisions[: smooth.values.shape[1]] / smooth.curvature[:, 0, 0].sum()
        self._penalties = np.r_[np.zeros(len(task.forced) + 1), penalties[1:]]
        grams = (self._fixed.T @ (share[:, None] * self._fixed) + np.diag(self._penalties) for share in self.shares.T)
        self._inverses = np.array([np.linalg.pinv(gram, 1e-11, hermitian=True) for gram in grams])
        self._responses = np.repeat(responses[:, None], self.shares.shape[1], axis=1)
        self.targets = self._unexplained(self._responses)  # (n, sets, outputs)
        self.held_targets, self.held_weights = folds.stack(self.targets), folds.weights(weights)
        self.held_count = folds.weights(task.likelihood.weights).sum()
        means = self.shares.T @ responses
        self.held_offsets = (means - means[-1])[folds.numbers]  # each training set's mean, less the whole's

    def predict(self, coefficients: Array) -> Array:
        """From shape (d, sets, …) to (n, sets, …), less what each set's fixed functions explain. One pass."""
        return self._unexplained(self._dot(coefficients))

    def completed(self, coefficients: Array) -> tuple[Array, Array]:
        """With the forced columns' coefficients, which follow from the others'; and the centred held-out values."""
        values, forced, coefficients = self._dot(coefficients), self.task.forced, coefficients.copy()
        own = self._fixed_coefficients(self._responses - values)[:, : len(forced)].swapaxes(0, 1)
        coefficients[forced] += own
        values += np.tensordot(self._fixed[:, : len(forced)], own, 1)
        return coefficients, self.folds.stack(values - np.einsum("is,iso->so", self.shares, values))

    def tables(self, columns: Array) -> Iterator[Array]:
        """For each set, a matrix with the Gram matrix of what is left of these columns and the targets."""
        design, fixed, responses = self.design, self._fixed, self._responses[:, -1]
        if design.n_rows <= len(columns):
            values, is_penalised = np.hstack([design.columns(columns), responses]), self._penalties > 0
            for share, inverse in zip(self.shares.T, self._inverses, strict=True):
                own = inverse @ (share * fixed.T) @ values
                rest = (np.sqrt(share)[:, None] * (values - fixed @ own))[share > 0]
                yield np.vstack([rest, (np.sqrt(self._penalties)[:, None] * own)[is_penalised]])
            return

        def grams(block: Array, shares: Array, fixed: Array, responses: Array) -> Array:
            table = np.hstack([fixed, design.standardise(block, columns), responses])
            rooted = (np.sqrt(share[share > 0, None]) * table[share > 0] for share in shares.T)
            return np.stack([own.T @ own for own in rooted])

        # With the fixed functions first, the rest of a Cholesky factor is that of what they leave.
        size = fixed.shape[1]
        for gram in design.sum_rows(grams, self.shares, fixed, responses, columns=columns, entries=2**20):
            gram[np.diag_indices(size)] += self._penalties
            yield np.linalg.cholesky(regularised(gram)).T[size:, size:]

    def _dot(self, coefficients: Array) -> Array:
        return self.design.dot(coefficients.reshape(len(coefficients), -1)).reshape(-1, *coefficients.shape[1:])

    def _fixed_coefficients(self, values: Array) -> Array:
        """From shape (n, sets, m) to (sets, fixed functions, m)."""
        return self._inverses @ (self.shares.T[:, None] * self._fixed.T) @ values.swapaxes(0, 1)

    def _unexplained(self, values: Array) -> Array:
        flat = values.reshape(*self.shares.shape, -1)
        return (flat - (self._fixed @ self._fixed_coefficients(flat)).swapaxes(0, 1)).reshape(values.shape)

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
    d = len(start)
    most = min(d, problem.design.n_rows, constants.RIDGE_STEPS, max(constants.RIDGE_ENTRIES // start.size, 20))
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
    return Linear(np.einsum("fosd,fos->dfo", known, path @ weights), blended)


def lasso(problem: LeastSquares) -> Linear:
    """A few penalties at a time, on a working set of columns, until the held-out error turns up."""
    d, (n, n_sets, n_outputs) = problem.design.n_columns, problem.targets.shape
    pulls = np.linalg.norm(problem.correlate(problem.targets), axis=2).max(axis=1)
    depth = constants.LASSO_DEPTHS[d > problem.task.likelihood.n]
    penalties = max(pulls.max(), 1e-12) * np.geomspace(1, depth, constants.LASSO_PENALTIES)
    working = largest(pulls + 1e-200, constants.LASSO_COLUMNS)
    latest, held_out, paths = np.zeros((d, n_sets, n_outputs)), [], []
    for segment in np.array_split(penalties, 1 if len(working) == d and n < ROWS_AT_ONCE else constants.LASSO_SEGMENTS):
        working, path, fitted = _solve_segment(problem, working, segment, latest)
        latest = path[..., -1]
        held_out.append(problem.folds.stack(fitted))
        paths.append(sparse.csr_array(path.reshape(d * n_sets * n_outputs, -1)))
        errors = problem.errors(np.concatenate(held_out, axis=-1))
        if errors.argmin() < len(errors) - 3 or len(working) >= constants.MOST_LASSO_COLUMNS:
            break
    weights = problem.plausibility(errors)
    coefficients = (sparse.hstack(paths) @ weights).reshape(latest.shape)
    coefficients[:, -1] = coefficients.mean(axis=1)  # which of several like columns one fit picks is chance
    return Linear(coefficients, np.concatenate(held_out, axis=-1) @ weights)


def _solve_segment(
    problem: LeastSquares, working: Array, penalties: Array, starts: Array
) -> tuple[Array, Array, Array]:
    """Grow the working set until no other column would enter. Returns it, the coefficients and their predictions."""
    path = np.zeros((*starts.shape, len(penalties)))
    while True:
        for which, table in enumerate(problem.tables(working)):
            features, responses = np.hsplit(table, [len(working)])
            path[working, which] = _lasso_path(features, responses, penalties, starts[working, which])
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
    with _UNCONVERGED_IS_FINE:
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
