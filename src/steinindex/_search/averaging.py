"""The average of a model with terms on every column and a kernel link, and the one model that this adds up to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from scipy import linalg, optimize

from steinindex._design.reading import Reading
from steinindex._likelihoods import Likelihood
from steinindex._linalg import regularised, weighted_covariance, weighted_mean
from steinindex._links import Link, Term, along
from steinindex._search import constants
from steinindex._search.kernel_fit import KernelFit, kernel_fit, representatives, standardised_axes
from steinindex._search.model import Model
from steinindex._search.sparse import largest
from steinindex._search.task import Structure, Task
from steinindex._typing import Array


class Predictor(Protocol):
    """A fit of any kind, on all the rows or on a fold's."""

    @property
    def task(self) -> Task:
        """Its likelihood gives η its meaning."""

    @property
    def left_out(self) -> Array:
        """Each row's η from the finished fit without that row. It overlooks the search."""

    def predicted(self, rows: Array) -> Array:
        """η at rows that had no weight."""

    def model(self) -> Model: ...


@dataclass(frozen=True, eq=False)
class Average:
    """η is a constant, plus a share of each member's departure from it. The kernel is the last member."""

    plain: tuple[Predictor, ...]  # only the first may have indices
    kernel: KernelFit
    directions: Array  # the coefficients of Z that give the kernel's axes
    columns: Array  # of Z: the last axes, one each
    reading: Reading  # of new rows
    given_shares: Array | None = None

    @classmethod
    def of(cls, plain: Sequence[Predictor], structure: Structure, importances: Array, reading: Reading) -> Self:
        """The axes are the structure's indices, and the columns of the design that have the largest importances."""
        task = plain[0].task
        indices = structure.directions(task.design.n_columns)
        columns = largest(importances, constants.MOST_AXES)[: constants.MOST_AXES]
        directions = np.pad(indices, [(0, 0), (0, len(columns))])
        directions[columns, indices.shape[1] :] = np.eye(len(columns))
        used = np.flatnonzero(directions.any(axis=1))
        is_few = len(used) <= constants.MOST_PARAMETERS
        values = task.design.columns(used) @ directions[used] if is_few else task.design.dot(directions)
        axes, factors = standardised_axes(values, task.likelihood.weights)
        importances = np.r_[np.full(indices.shape[1], 1 / max(indices.shape[1], 1)), importances[columns]]
        return cls(tuple(plain), kernel_fit(task, axes, importances, structure.df), directions * factors, columns, reading)

    @property
    def task(self) -> Task:
        return self.plain[0].task

    @property
    def members(self) -> list[Predictor | KernelFit]:
        return [*self.plain, self.kernel]

    @cached_property
    def shares(self) -> Array:
        if self.given_shares is not None:
            return self.given_shares
        return best_shares(self.task.likelihood, [member.left_out for member in self.members])

    @cached_property
    def left_out(self) -> Array:
        return self._combined([member.left_out for member in self.members])

    def predicted(self, rows: Array) -> Array:
        return self._combined([member.predicted(rows) for member in self.members])

    def _combined(self, etas: list[Array]) -> Array:
        return np.tensordot(self.shares, etas, 1) + (1 - self.shares.sum()) * self.task.likelihood.constant()

    def model(self) -> Model:
        """Its terms hold the main effects of the kernel's columns, so that the link is left with their interactions."""
        task, shares, models = self.task, self.shares, [member.model() for member in self.plain]
        first, weights, columns = models[0], task.likelihood.weights, task.columns
        eta = self._combined([*(model.eta for model in models), self.kernel.predicted(slice(None))])
        terms = task.terms.fitted(shares[-1] * self.kernel.fit.smooth.term_coefficients @ first.link.units, columns)
        for share, model in zip(shares, models, strict=False):
            _add(terms, {column: term.scaled(share) for column, term in model.terms.items()})

        wanted = np.hstack([first.directions, columns.from_baselines(self.directions / self._scale[:, None])])
        scale = self._scale[columns.contrasts_of(np.arange(columns.count)), None]
        used = np.flatnonzero(wanted.any(axis=1))
        spanning = np.zeros((len(wanted), 0))
        spanning = np.pad(spanning, [(0, 0), (0, (basis := _orthonormal((wanted * scale)[used])).shape[1])])
        spanning[used] = basis
        mixing, k = spanning.T @ (wanted * scale), first.directions.shape[1]
        indices = self._indices(spanning / scale)

        level = (1 - shares.sum()) * task.likelihood.constant() + shares[-1] * self.kernel.level
        level += sum(share * model.link.coefficients[0] for share, model in zip(shares[1:], models[1:], strict=False))
        kernel = self.kernel.kernel
        kernel = replace(kernel, mixing=mixing[:, k:], coefficients=shares[-1] * kernel.coefficients)
        link = replace(first.link.scaled(shares[0], level), mixing=mixing[:, :k] @ first.link.mixing, kernel=kernel)
        main_effects = self._main_effects(link.of_indices(indices))
        _add(terms, self._terms_of(main_effects @ link.units))
        ceiling = float(eta[weights > 0].max()) if link.inverse_link == "exp" else np.inf
        link = replace(link, kernel=replace(kernel, main_effects=main_effects), ceiling=ceiling, has_terms=True)

        rotation, gradients = _by_gradients(link, indices, weights)
        directions = spanning @ rotation / scale
        directions /= (lengths := np.linalg.norm(directions, axis=0))
        link = link.of_other_indices(np.linalg.inv(rotation / lengths))
        squares = np.bincount(
            columns.owners[columns.contrasts_of(np.arange(columns.count))],
            ((spanning @ gradients) * spanning).sum(axis=1).clip(0),
            columns.count,
        )
        for column, term in terms.items():
            values = term.at(columns.value_of(column, task.design.raw_columns(columns.coefficients_of(column))))
            squares[column] += weighted_mean(
                (values.reshape(len(values), -1) @ np.linalg.pinv(link.units)) ** 2, weights
            ).sum()
        importances = np.sqrt(squares) / max(np.sqrt(squares).sum(), 1e-300)
        support = np.any([squares > 0, *(model.support for model in models)], axis=0)
        return Model("kernel", directions, first.mean, link, dict(sorted(terms.items())), support, importances, eta)

    @property
    def _scale(self) -> Array:
        return self.task.design.statistics.scale

    def _indices(self, directions: Array) -> Array:
        """From directions in the units of X, with each factor's first level as its baseline."""
        design, columns = self.task.design, self.task.columns
        whole = np.zeros((design.n_columns, directions.shape[1]))
        whole[columns.contrasts_of(np.arange(columns.count))] = directions
        return design.dot(whole * self._scale[:, None])

    def _main_effects(self, eta: Array) -> Array:
        """The sum of broken lines on the columns' axes that is nearest to η, under the kernel's own prior for them."""
        kernel, weights = self.kernel.kernel, self.task.likelihood.weights[self.kernel.rows]
        own, eta = slice(len(kernel.knots) - len(self.columns), None), eta[self.kernel.rows]
        warps, warped = (
            kernel.warps[own],
            along(self.kernel.axes[self.kernel.rows][:, own], kernel.knots[own], kernel.warps[own]),
        )
        sample, counts = representatives(warped, weights, constants.ROWS_FOR_WIDTHS)
        axes, places = np.nonzero(widths := np.diff(warps, axis=1))
        roots = np.sqrt(widths[axes, places])
        ramps = (warped[sample][:, axes] - warps[axes, places]).clip(0, roots**2) / roots
        covariance = weighted_covariance(np.hstack([ramps, eta[sample]]), counts)
        gram, pulls = np.hsplit(covariance[: len(axes)], [len(axes)])
        ridge = constants.MAIN_EFFECT_RIDGE * gram.trace() / self.task.likelihood.n
        steps = np.zeros((*warps.shape, eta.shape[1]))
        steps[axes, places + 1] = roots[:, None] * np.linalg.solve(gram + (ridge + 1e-12) * np.eye(len(gram)), pulls)
        tables = steps.cumsum(axis=1)
        for output in tables.T:
            output -= weighted_mean(along(warped, warps, output.T), weights)
        return np.pad(tables, [(own.start, 0), (0, 0), (0, 0)])

    def _terms_of(self, tables: Array) -> dict[int, Term]:
        """In the units of X, from a table of shape (knots, outputs) for each axis."""
        columns, statistics = self.task.columns, self.task.design.statistics
        terms: dict[int, Term] = {}
        first = len(tables) - len(self.columns)
        for axis, position in enumerate(self.columns.tolist(), first):
            column, mean = int(columns.owners[position]), statistics.mean[position]
            knots = mean + self.kernel.kernel.knots[axis] * statistics.scale[position] / self.directions[position, axis]
            knots, places = np.unique(knots, return_index=True)
            values = tables[axis, places] if tables.shape[2] > 1 else tables[axis, places, 0]
            known = self.reading.centre[position] + np.array([-1, 1]) * self.reading.gap[position]
            term = Term(knots, values, np.zeros(values.shape[1:]), known)
            term = replace(term, gap=np.array(term.at(np.array([mean]))[0]))
            if (levels := columns.levels.get(column)) is not None:
                codes = np.arange(float(len(levels)))
                own = columns.value_of(column, 1.0 * (columns.coefficients_of(column) == position)[None])
                term = Term(codes, term.at(1.0 * (codes == own)), term.gap, codes[[0, -1]], levels)
            _add(terms, {column: term})
        return terms


def best_shares(likelihood: Likelihood, etas: Sequence[Array]) -> Array:
    """Those that are most probable for these held-out η. None is negative, and a prior draws them towards equality."""
    constant, count = likelihood.constant(), len(etas)
    departures, shares = np.stack(etas, axis=-1) - constant[:, None], np.full(count, 1 / count)
    prior = np.eye(count) / constants.SHARE_SPREAD**2 + 1 / constants.TOTAL_SHARE_SPREAD**2
    for _ in range(1 if likelihood.is_quadratic else 5):
        eta = constant + departures @ shares
        residuals, curvature = likelihood.weighted_derivatives(eta)
        dispersion, flat = likelihood.dispersion(likelihood.deviance(eta)), departures.reshape(-1, count)
        gram = flat.T @ (curvature @ departures).reshape(-1, count) / dispersion
        pulls = residuals.ravel() @ flat / dispersion + gram @ shares + prior.mean(axis=1)
        root = np.linalg.cholesky(regularised(gram + prior))
        shares = optimize.nnls(root.T, np.linalg.solve(root, pulls))[0]
    return shares


def _add(terms: dict[int, Term], others: dict[int, Term]) -> None:
    terms.update({column: terms[column].plus(term) if column in terms else term for column, term in others.items()})


def _orthonormal(vectors: Array) -> Array:
    return linalg.orth(vectors / (np.linalg.norm(vectors, axis=0) + 1e-300), 1e-9)


def _by_gradients(link: Link, indices: Array, weights: Array) -> tuple[Array, Array]:
    """The rotation to uncorrelated indices, those along which the link changes most first; and its mean squared gradient.

    The gradient is a difference over one standard deviation, since an index may have few values.
    """
    k, (sample, counts) = indices.shape[1], representatives(indices, weights, constants.GRADIENT_ROWS // 2)
    root = np.linalg.cholesky(regularised(weighted_covariance(indices, weights), constants.WHITENING_RIDGE))
    points = indices[sample][:, None, None] + np.array([0.5, -0.5])[:, None, None] * root.T
    ahead, behind = link.of_indices(points.reshape(-1, k)).reshape(len(sample), 2, k, -1).swapaxes(0, 1)
    squares = np.einsum("i,iao,ibo->ab", counts / counts.sum(), ahead - behind, ahead - behind, optimize=True)
    whitening = np.linalg.inv(root).T
    rotation = whitening @ np.linalg.eigh(squares)[1][:, ::-1]
    signs = np.sign(rotation[np.abs(rotation).argmax(axis=0), np.arange(k)])
    return rotation * signs, whitening @ squares @ whitening.T
