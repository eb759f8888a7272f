"""One Gauss–Newton step with each column set free in turn, and its sandwich variance.

The step is the same whether or not the search chose that column, so the choice does not bias it. The link and the
fit's own parameters are projected out, and all columns share one pass over X.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from steinindex._design import Design
from steinindex._design.storage import spans
from steinindex._inference.adjustment import COLLINEAR
from steinindex._inference.sandwich import Units, Whitened
from steinindex._linalg import block_spans
from steinindex._search.task import Fit
from steinindex._typing import Array

LEAST_SHARE = 0.02  # a function of the link's basis that its penalty shrinks below this is not a nuisance
MOST_MIXING = 2.0  # times the standard error that one mixing of indices would have on its own
ENTRIES_AT_ONCE = 2**21


@dataclass(frozen=True, eq=False)
class Tangent:
    """How the directions may move: index a by `features[a] @ step`, and its coefficients by `moves[a] @ step`."""

    columns: Array  # those whose coefficients move
    features: list[Array]
    moves: list[Array]


@dataclass(frozen=True, eq=False)
class Regression:
    """The whitened residuals, regressed on an orthonormal basis of the link's and the tangent's moves."""

    fit: Fit
    units: Units
    whitened: Whitened
    basis: Array  # (n, outputs, p)
    loadings: Array  # how the tangent's coefficients follow the basis, (columns, k, p)

    @classmethod
    def of(cls, fit: Fit, tangent: Tangent, units: Units) -> Self:
        whitened = Whitened.of(fit)
        n, n_outputs = whitened.residuals.shape
        link = _link_shapes(whitened, fit.structure.indices)
        jacobian = np.hstack(
            [
                (whitened.slopes[:, :, a, None] * own[:, None, :]).reshape(n * n_outputs, -1)
                for a, own in enumerate(tangent.features)
            ]
        )
        sizes = np.linalg.norm(jacobian, axis=0) + 1e-150
        jacobian = (jacobian - link @ (link.T @ jacobian)) / sizes
        spectrum, axes = np.linalg.eigh(jacobian.T @ jacobian)
        root = axes / np.sqrt(spectrum.clip(1e-3 * COLLINEAR))
        steps = [(root / sizes[:, None])[span] for span in block_spans(tangent.features)]
        loadings = np.stack([moves @ own for moves, own in zip(tangent.moves, steps, strict=True)], axis=1)
        if fit.k:
            directions = fit.structure.directions(fit.task.design.n_columns)[tangent.columns]
            loadings -= np.tensordot(directions, _idle_mixings(fit, whitened, tangent, steps), (1, 1))
        loadings = np.pad(loadings, [(0, 0), (0, 0), (link.shape[1], 0)])
        basis = np.hstack([link, jacobian @ root]).reshape(n, n_outputs, -1)
        if whitened.profile is not None:
            spectrum, axes = np.linalg.eigh(whitened.information(basis))
            root = axes / np.sqrt(spectrum.clip(COLLINEAR))
            basis, loadings = np.tensordot(basis, root, 1), np.tensordot(loadings, root, 1)
        return cls(fit, units, whitened, basis, loadings)

    @property
    def df(self) -> float:
        return self.units.df(self.basis.shape[2])

    @cached_property
    def step(self) -> Array:
        return np.tensordot(self.whitened.residuals, self.basis, 2)

    @cached_property
    def residuals(self) -> Array:
        return self.whitened.residuals - self.basis @ self.step

    @cached_property
    def errors(self) -> Array:
        return self.whitened.errors(self.units, self.basis, self.residuals)

    @cached_property
    def parts(self) -> Array:
        """Of `step`, by row."""
        return self.whitened.scores(self.units, self.errors, self.basis)

    @cached_property
    def influences(self) -> Array:
        """Of each unit on `step`."""
        return self.units.summing @ self.parts

    @cached_property
    def covariance(self) -> Array:
        """Of `step`."""
        return self.influences.T @ self.influences

    @cached_property
    def scores(self) -> Array:
        """Of each row for each index."""
        return np.einsum("io,ioa->ia", self.errors, self.whitened.slopes)

    @cached_property
    def dispersion(self) -> float:
        """The noise variance that a column unrelated to the noise would meet, in the indices on average."""
        if self.whitened.profile is not None:
            return 1.0
        slopes, repeats = self.whitened.slopes, self.units.repeats.clip(1)
        scores = np.einsum("io,ioa->ia", self.residuals, slopes)
        absorbed = slopes.mT @ self.basis
        expected = np.einsum("ioa,iob->ab", slopes, slopes) - np.einsum(
            "iap,ibp,i->ab", absorbed, absorbed, 1 / repeats
        )
        pooled = np.trace(np.linalg.pinv(expected) @ (scores.T / repeats) @ scores) / len(expected)
        return max(float(pooled), 1 if self.fit.task.likelihood.is_of_classes else 1e-11)

    def floored(self, sandwich: Array, inverse_information: Array) -> Array:
        """A sandwich that rests on a few rows, as a rare column's does, is too small as often as not.

        So in no direction is it let fall below the pooled variance. Both arguments have shape (columns, k, k).
        """
        variances, axes = np.linalg.eigh(self.dispersion * inverse_information)
        spreads = np.sqrt(np.maximum(variances, 1e-12 * variances[:, -1:]).clip(1e-200))[:, None, :]
        ratios, turns = np.linalg.eigh((axes / spreads).mT @ sandwich @ (axes / spreads))
        root = axes * spreads @ turns
        return root * ratios.clip(1)[:, None, :] @ root.mT

    def covariance_of(self, loadings: Array) -> Array:
        """Within each column, for loadings of shape (columns, k, p)."""
        return self.floored(np.tensordot(loadings, self.covariance, 1) @ loadings.mT, loadings @ loadings.mT)


@dataclass(frozen=True, eq=False)
class Freed:
    """For each column, the coefficients that it gets when added to the regression, and their covariance."""

    steps: Array  # (d, k)
    covariances: Array  # (d, k, k)
    overlaps: Array  # of its derivatives with the basis, (d, k, p)
    aliased: Array  # mask of the columns that add nothing; their steps and covariances are zero


def free_each_column(regression: Regression) -> Freed:
    moments = _by_sums if regression.whitened.profile is None else _by_columns
    overlaps, raw, pulls, meat = moments(regression)
    information = raw - overlaps @ overlaps.mT
    sizes = np.sqrt(raw.diagonal(axis1=1, axis2=2).clip(0)) + 1e-150
    aliased = np.linalg.eigvalsh(information / sizes[:, :, None] / sizes[:, None, :])[:, 0] < COLLINEAR
    information[aliased] = np.eye(raw.shape[1])
    inverse = np.linalg.inv(information) * ~aliased[:, None, None]
    return Freed((inverse @ pulls)[:, :, 0], regression.floored(inverse @ meat @ inverse, inverse), overlaps, aliased)


def _by_sums(regression: Regression) -> tuple[Array, ...]:
    """For each column: its overlaps with the basis, its information, and the score and the meat of what is its own.

    The residualised derivatives are never formed: their sums of squares expand into sums over X. One pass.
    """
    design, units = regression.fit.task.design.unweighted(), regression.units
    slopes, scores, (n, _, p) = regression.whitened.slopes, regression.scores, regression.basis.shape
    d, k = design.n_columns, slopes.shape[2]
    shared = scores[:, :, None] * (units.summing.T @ regression.influences)[:, None, :]
    linear = np.concatenate(
        [slopes.mT @ regression.basis, shared, slopes.mT @ regression.residuals[:, :, None]], axis=2
    )
    squared = np.hstack(
        [slopes.mT @ slopes, scores[:, :, None] * scores[:, None, :] / units.repeats.clip(1)[:, None, None]]
    )
    first, second = design.transpose_dot(linear.reshape(n, -1), squared.reshape(n, -1))
    overlaps, crossed, pulls = np.split(first.reshape(d, k, -1), [p, 2 * p], axis=2)
    raw, meat = np.split(second.reshape(d, -1, k), 2, axis=1)
    if units.groups is not None:
        meat = _grouped_squares(design, units, scores)
    mixed = overlaps @ (np.tensordot(overlaps, regression.covariance, 1) / 2 - crossed).mT
    return overlaps, raw, pulls, meat + mixed + mixed.mT


def _by_columns(regression: Regression) -> tuple[Array, ...]:
    """Likewise where risk sets tie the rows together, so that each column's derivatives must be formed. One pass."""
    design, whitened, (n, _, p) = regression.fit.task.design, regression.whitened, regression.basis.shape
    assert whitened.profile is not None
    k, basis, found = whitened.slopes.shape[2], whitened.of_eta(regression.basis), []
    for span in spans(design.n_columns, max(ENTRIES_AT_ONCE // (4 * n * k), 1)):
        values = design.columns(np.arange(span.start, span.stop))
        functions = (values[:, :, None] * whitened.slopes).reshape(n, 1, -1)
        bent = whitened.profile.curvature_times(plain := whitened.of_eta(functions))
        overlaps = bent.T @ basis
        pulls = whitened.residuals[:, 0] @ functions[:, 0] - overlaps @ regression.step
        own = whitened.scores(regression.units, regression.errors, functions) - regression.parts @ overlaps.T
        own, plain, bent = (one.reshape(len(one), -1, k) for one in (regression.units.summing @ own, plain, bent))
        raw, meat = np.einsum("ija,ijb->jab", plain, bent), np.einsum("ija,ijb->jab", own, own)
        found.append((overlaps.reshape(-1, k, p), raw, pulls.reshape(-1, k, 1), meat))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def _grouped_squares(design: Design, units: Units, scores: Array) -> Array:
    """Σ over groups of the outer square of Σᵢ zᵢⱼ scores[i], for each column j: (d, k, k). One pass, by columns."""
    weighted, squares = [units.summing.multiply(own).tocsr() for own in scores.T], []
    for span in spans(design.n_columns, ENTRIES_AT_ONCE // design.n_rows):
        values = design.columns(np.arange(span.start, span.stop))
        sums = np.stack([own @ values for own in weighted])
        squares.append(np.einsum("agj,bgj->jab", sums, sums))
    return np.concatenate(squares)


def _link_shapes(whitened: Whitened, indices: Array) -> Array:
    """An orthonormal basis of the link's changes, without those that only rescale or mix the indices.

    Those are left to the coefficients, whose tests are then the usual ones if the link is straight.
    """
    shrunk = whitened.link.reshape(whitened.residuals.size, -1)
    shares, axes = np.linalg.eigh(shrunk.T @ shrunk)
    kept = shares > LEAST_SHARE
    shapes = shrunk @ (axes[:, kept] / np.sqrt(shares[kept]))
    if not indices.size:
        return shapes
    return shapes @ linalg.null_space(_mixings(whitened, indices).T @ shapes)


def _mixings(whitened: Whitened, indices: Array) -> Array:
    """How the fit changes, beyond a constant, when index a gains a little of index b: column a·k + b."""
    size = whitened.residuals.size
    mixings = (whitened.slopes[:, :, :, None] * indices[:, None, None, :]).reshape(size, -1)
    constants = whitened.constants.reshape(size, -1)
    return mixings - constants @ np.linalg.lstsq(constants, mixings)[0]


def _idle_mixings(fit: Fit, whitened: Whitened, tangent: Tangent, steps: list[Array]) -> Array:
    """The part of each step that mixes the indices to no effect, as when u·v becomes 2u·v/2: (k, k, steps).

    It says nothing of any column, yet would swamp their variances.
    """
    indices, roots = fit.structure.indices, np.sqrt(fit.task.likelihood.weights)
    inverse = np.linalg.pinv(roots[:, None] * indices) * roots
    shares = np.vstack([inverse @ own @ step for own, step in zip(tangent.features, steps, strict=True)])
    sizes = np.linalg.norm(_mixings(whitened, indices), axis=0)[:, None] + 1e-150
    left, spreads, right = np.linalg.svd(sizes * shares, full_matrices=False)
    return (left * (spreads - MOST_MIXING).clip(0) @ right / sizes).reshape(fit.k, fit.k, -1)
