"""Turn an average of fits into one model: terms that hold the main effects, and a link for their interactions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import quadratic_sum, regularised, weighted_covariance, weighted_mean
from steinindex._design.reading import Reading
from steinindex._predictor.link import Link
from steinindex._search import constants
from steinindex._search.candidates.kernel_fit import KernelFit
from steinindex._search.candidates.model import Model
from steinindex._search.refinement.task import Task
from steinindex._search.sampling import representatives
from steinindex._smooths import Basis, Term, along


def as_one_model(models: Sequence[Model], kernel: KernelFit, shares: Array, task: Task, reading: Reading) -> Model:
    """Only the first model may have indices. The last share is the kernel's, and `reading` is that of new rows."""
    first, columns, likelihood = models[0], task.columns, task.likelihood
    constant, weights = (1 - shares.sum()) * likelihood.constant(), likelihood.weights
    terms = task.terms.fitted(shares[-1] * kernel.fit.smooth.term_coefficients @ first.link.units, columns)
    for share, model in zip(shares, models, strict=False):
        _add(terms, {column: term.scaled(share) for column, term in model.terms.items()})

    level = constant + shares[1:] @ [*(model.link.coefficients[0] for model in models[1:]), kernel.level]
    spanning, mixing = _common_span(task, first.directions, kernel.axes.directions)
    own, others = np.hsplit(mixing, [first.directions.shape[1]])
    scaled = replace(kernel.kernel, mixing=others, coefficients=shares[-1] * kernel.kernel.coefficients)
    link = replace(first.link.scaled(shares[0], level).of_other_indices(own), kernel=scaled, has_terms=True)

    contrasts = columns.contrasts_of(np.arange(columns.count))
    on_z = np.zeros((task.design.n_columns, spanning.shape[1]))
    on_z[contrasts] = spanning
    indices = task.design.dot(on_z)
    main_effects = _main_effects(kernel, link.of_indices(indices))
    _add(terms, _as_terms(kernel, main_effects @ link.units, task, reading))
    link = replace(link, kernel=replace(scaled, main_effects=main_effects))

    eta, squares = link.of_indices(indices), np.zeros(columns.count)
    rest = eta - (level := weighted_mean(eta, weights))
    for column, term in terms.items():
        values = term.at(columns.value_of(column, task.design.raw_columns(columns.coefficients_of(column))))
        part = values.reshape(len(values), -1) @ np.linalg.pinv(link.units)
        eta, squares[column] = eta + part, weighted_mean(part**2, weights).sum()
    effect = quadratic_sum(rest, likelihood.weighted_derivatives(eta)[1]) / likelihood.n
    if effect < constants.NEGLIGIBLE_LINK * likelihood.dispersion(likelihood.deviance(eta)):
        structure, directions, link, eta = "additive", spanning[:, :0], _level_link(link, level), eta - rest
    else:
        rotation, gradients = _by_gradients(link, indices, weights)
        structure, directions = "kernel", spanning @ rotation / task.design.statistics.scale[contrasts, None]
        largest = directions[np.abs(directions).argmax(axis=0), np.arange(directions.shape[1])]
        directions /= (lengths := np.linalg.norm(directions, axis=0) * np.sign(largest))
        link = link.of_other_indices(np.linalg.inv(rotation / lengths))
        np.add.at(squares, columns.owners[contrasts], ((spanning @ gradients) * spanning).sum(axis=1).clip(0))
    link = link.reaching(eta[weights > 0])
    support = np.isin(np.arange(columns.count), [*terms, *columns.owners[contrasts][directions.any(axis=1)]])
    importances = np.sqrt(squares) / max(np.sqrt(squares).sum(), 1e-300)
    return Model(structure, directions, first.mean, link, dict(sorted(terms.items())), support, importances, eta)


def _add(terms: dict[int, Term], others: dict[int, Term]) -> None:
    terms.update({column: terms[column].plus(term) if column in terms else term for column, term in others.items()})


def _common_span(task: Task, of_x: Array, of_z: Array) -> tuple[Array, Array]:
    """An orthonormal basis for both sets of directions, over the standardised contrasts; and how it gives them."""
    scale, columns = task.design.statistics.scale[:, None], task.columns
    both = (
        np.hstack([of_x, columns.from_baselines(of_z / scale)]) * scale[columns.contrasts_of(np.arange(columns.count))]
    )
    used = np.flatnonzero(both.any(axis=1))
    basis = np.zeros((len(used), 0))
    # By Gram and Schmidt, the single columns first. Singular vectors would be left to rounding error.
    for vector in (both[used] / (np.linalg.norm(both, axis=0) + 1e-300)).T[::-1]:
        for _ in range(2):
            vector = vector - basis @ (vector @ basis)
        if (length := np.linalg.norm(vector)) > 1e-9:
            basis = np.column_stack([basis, vector / length])
    spanning = np.zeros((len(both), basis.shape[1]))
    spanning[used] = basis
    return spanning, spanning.T @ both


def _main_effects(fit: KernelFit, eta: Array) -> Array:
    """The broken lines on the axes that are columns whose sum is nearest to η, under the kernel's prior for them."""
    kernel, likelihood = fit.kernel, fit.fit.task.likelihood
    own, eta = slice(len(kernel.knots) - len(fit.axes.columns), None), eta[fit.rows]
    warps = kernel.warps[own]
    warped = along(fit.axes.values[fit.rows][:, own], kernel.knots[own], warps)
    sample, counts = np.arange(len(warped)), likelihood.weights
    if likelihood.n > constants.ROWS_FOR_WIDTHS:
        sample, counts = representatives(warped, counts, constants.ROWS_FOR_WIDTHS)
    axes, places = np.nonzero(widths := np.diff(warps, axis=1))
    roots = np.sqrt(widths[axes, places])
    ramps = (warped[sample][:, axes] - warps[axes, places]).clip(0, roots**2) / roots
    gram, pulls = np.hsplit(weighted_covariance(np.hstack([ramps, eta[sample]]), counts)[: len(axes)], [len(axes)])
    ridge = constants.MAIN_EFFECT_RIDGE * gram.trace() / likelihood.n + 1e-12
    steps = np.zeros((*warps.shape, eta.shape[1]))
    steps[axes, places + 1] = roots[:, None] * np.linalg.solve(gram + ridge * np.eye(len(gram)), pulls)
    tables = steps.cumsum(axis=1)
    for output in tables.T:
        output -= weighted_mean(along(warped, warps, output.T), likelihood.weights)
    return np.pad(tables, [(own.start, 0), (0, 0), (0, 0)])


def _as_terms(fit: KernelFit, tables: Array, task: Task, reading: Reading) -> dict[int, Term]:
    """In the units of X, from a table of shape (knots, outputs) for each axis."""
    columns, statistics = task.columns, task.design.statistics
    terms: dict[int, Term] = {}
    for axis, position in enumerate(fit.axes.columns.tolist(), len(tables) - len(fit.axes.columns)):
        column, mean = int(columns.owners[position]), statistics.mean[position]
        knots = mean + fit.kernel.knots[axis] * statistics.scale[position] / fit.axes.directions[position, axis]
        knots, places = np.unique(knots, return_index=True)
        values = tables[axis, places] if tables.shape[2] > 1 else tables[axis, places, 0]
        known = reading.centre[position] + np.array([-1, 1]) * reading.gap[position]
        term = Term(knots, values, np.zeros(values.shape[1:]), known)
        term = replace(term, gap=np.array(term.at(np.array([mean]))[0]))
        if (levels := columns.levels.get(column)) is not None:
            codes = np.arange(float(len(levels)))
            code = columns.value_of(column, 1.0 * (columns.coefficients_of(column) == position)[None])
            term = Term(codes, term.at(1.0 * (codes == code)), term.gap, codes[[0, -1]], levels)
        _add(terms, {column: term})
    return terms


def _level_link(link: Link, level: Array) -> Link:
    """Of no indices."""
    link = replace(link, basis=Basis(0), coefficients=level[None], mixing=np.eye(0), kernel=None)
    return replace(link, low=np.zeros(0), high=np.zeros(0), trend=link.trend[:0], bend_range=np.array([level, level]))


def _by_gradients(link: Link, indices: Array, weights: Array) -> tuple[Array, Array]:
    """The rotation to uncorrelated indices, in the order of the link's change along them; and its squared gradient.

    The gradient is a difference over one standard deviation, since an index may have few values.
    """
    k, (sample, counts) = indices.shape[1], representatives(indices, weights, constants.GRADIENT_ROWS)
    root = np.linalg.cholesky(regularised(weighted_covariance(indices, weights), constants.WHITENING_RIDGE))
    points = indices[sample][:, None, None] + np.array([0.5, -0.5])[:, None, None] * root.T
    ahead, behind = link.of_indices(points.reshape(-1, k)).reshape(len(sample), 2, k, -1).swapaxes(0, 1)
    squares = np.einsum("i,iao,ibo->ab", counts / counts.sum(), ahead - behind, ahead - behind, optimize=True)
    whitening = np.linalg.inv(root).T
    rotation = whitening @ np.linalg.eigh(squares)[1][:, ::-1]
    return rotation, whitening @ squares @ whitening.T
