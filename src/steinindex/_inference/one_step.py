"""One Gauss–Newton step in the link and the directions, as a regression with a sandwich variance."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from steinindex._common.aliases import Array
from steinindex._common.linalg import block_spans
from steinindex._inference.adjustment import COLLINEAR
from steinindex._inference.sandwich import Units, Whitened, row_spans, through
from steinindex._search.refinement.task import Fit

LEAST_SHARE = 0.02  # a function of the link's basis that its penalty shrinks below this is not a nuisance
MOST_MIXING = 2.0  # times the standard error that one mixing of indices would have on its own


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
        shapes, widths = _link_shapes(fit, whitened), block_spans(tangent.features)
        # The basis is by far the largest array of a tall problem, so it is made in place.
        basis = np.empty((n, n_outputs, shapes.shape[1] + widths[-1].stop))
        for rows in row_spans(n, basis[0].size):
            moves = (whitened.slopes[rows, :, a, None] * own[rows, None] for a, own in enumerate(tangent.features))
            basis[rows] = np.concatenate([whitened.functions(fit.smooth.values, shapes, rows), *moves], axis=2)
        link, jacobian = np.hsplit(basis.reshape(n * n_outputs, -1), [shapes.shape[1]])
        blocks = list(row_spans(len(link), basis.shape[2]))
        sizes, overlaps = np.sqrt(np.einsum("ip,ip->p", jacobian, jacobian)) + 1e-150, link.T @ jacobian
        for rows in blocks:
            jacobian[rows] = (jacobian[rows] - link[rows] @ overlaps) / sizes
        spectrum, axes = np.linalg.eigh(jacobian.T @ jacobian)
        root = axes / np.sqrt(spectrum.clip(1e-3 * COLLINEAR))
        for rows in blocks:
            jacobian[rows] = jacobian[rows] @ root
        steps = [(root / sizes[:, None])[span] for span in widths]
        loadings = np.stack([moves @ own for moves, own in zip(tangent.moves, steps, strict=True)], axis=1)
        if fit.k:
            directions = fit.structure.directions(fit.task.design.n_columns)[tangent.columns]
            loadings -= np.tensordot(directions, _idle_mixings(fit, whitened, tangent, steps), (1, 1))
        loadings = np.pad(loadings, [(0, 0), (0, 0), (link.shape[1], 0)])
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
    def covariance(self) -> Array:
        """Of `step`."""
        return self.whitened.covariance(self.units, self.errors, self.basis)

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
        expected = np.einsum("ioa,iob->ab", slopes, slopes)
        for rows in row_spans(len(slopes), self.basis[0].size):
            absorbed = through(slopes[rows], self.basis[rows]) / np.sqrt(repeats[rows, None, None])
            expected -= np.tensordot(absorbed, absorbed, ((0, 2), (0, 2)))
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


def _link_shapes(fit: Fit, whitened: Whitened) -> Array:
    """Flat coefficients that make an orthonormal basis of the link's changes.

    Those that only rescale or mix the indices are left to the directions, whose tests are then the usual ones if the
    link is straight.
    """
    values, root = fit.smooth.values, fit.smooth.root.T
    shares, axes = np.linalg.eigh(root.T @ replace(whitened, profile=None).flat_information(values) @ root)
    shapes = root @ (axes[:, shares > LEAST_SHARE] / np.sqrt(shares[shares > LEAST_SHARE]))
    if not fit.k:
        return shapes
    mixings = _mixings(whitened, fit.structure.indices).reshape(*whitened.residuals.shape, -1)
    return shapes @ linalg.null_space(whitened.overlaps(values, mixings).T @ shapes)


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
