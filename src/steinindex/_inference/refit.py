"""The model refitted with a free line in every column, so that an effect owes nothing to selection or shrinkage.

    η = f(Bᵀx) + Φ(x) γ

The fitted link f is an offset, whatever its form. Φ has a constant, the lines, the bases of the terms and of a link
on the leading indices, and the moves of those indices. A mean of the refit then equals the model's own plus the
residuals weighted by that mean's Riesz representer within Φ, so an error of the model enters only times an error of
the representer. With a straight link it is the unpenalised generalised linear model.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import regularised
from steinindex._inference.features import Features
from steinindex._inference.one_step import Regression
from steinindex._inference.sandwich import Whitened, flat_information, row_spans, whitening
from steinindex._likelihoods import Likelihood

SEPARATED = 100.0  # a variance of η that only a coefficient on its way to infinity has
MOST_STEPS = 30


class Moved(NamedTuple):
    """The refit at other values of x."""

    eta: Array
    changes: list[tuple[Array | slice, Array]]  # some of the features, and how far each has moved at each row


@dataclass(frozen=True, eq=False)
class Refit:
    features: Features
    coefficients: Array  # (features, outputs)
    eta: Array
    regression: Regression  # its basis is the whitened features times `root`
    root: Array  # R, such that R Rᵀ inverts the penalised information of the flat coefficients
    undetermined: Array  # the moves of those that change nothing in the fit, in columns
    precisions: Array  # flat

    @classmethod
    def of(cls, features: Features, with_prior: bool = False) -> Self:
        fit, values, training = features.fit, features.values, features.training
        likelihood, (n, n_outputs) = fit.task.likelihood, features.offset.shape
        precisions = np.tile(features.precisions(with_prior), n_outputs)
        start = training.model.link_.linear_predictor(training.link_input)
        centre = np.zeros((values.shape[1], n_outputs))
        if with_prior:  # it draws the whole of an effect towards zero, and not only what a line adds to the model's
            slopes = np.tensordot(likelihood.weights / likelihood.n, features.slopes, 1)
            centre[features.spans["lines"]] = -training.directions[features.held] @ slopes.T
        least = 1e-3 * likelihood.least_penalty
        coefficients = centre + _fitted(
            likelihood, values, features.offset + values @ centre, precisions + least, start
        )
        eta = features.offset + values @ coefficients
        residuals, factors = whitening(likelihood, eta, np.ones(n))
        profile = likelihood.profile(eta)
        information = flat_information(profile, values, factors.mT @ factors) + np.diag(precisions)
        sizes = np.sqrt(information.diagonal())[:, None] + 1e-150
        spectrum, axes = np.linalg.eigh(information / sizes / sizes.T)
        known = spectrum > (1e-8 if profile else 1e-12) * spectrum[-1]
        root = axes[:, known] / sizes / np.sqrt(spectrum[known])
        may_separate = (likelihood.inverse_link != "identity" or profile is not None) and not with_prior
        if may_separate and _largest_variance(values, root, likelihood.weights > 0) > SEPARATED:
            return cls.of(features, with_prior=True)
        whitened = Whitened(residuals, factors, factors, profile)
        basis = whitened.functions(values, root)
        whole = replace(fit, task=replace(fit.task, design=training.plain_design.reweighted(likelihood.weights)))
        regression = Regression(whole, training.units, whitened, basis, np.zeros(0))
        return cls(features, coefficients, eta, regression, root, axes[:, ~known] / sizes, precisions)

    def moved(self, places: Array, steps: Array, shifts: Array | None = None) -> Moved:
        """With the lines at `places` moved by `steps`. Unless their `shifts` are given, the indices follow."""
        features = self.features
        shifts = steps.dot(features.training.directions[features.held[places]]) if shifts is None else shifts
        offset, changes = features.moved(places, steps, shifts)
        return Moved(self.eta + offset + sum(own.dot(self.coefficients[where]) for where, own in changes), changes)

    def with_column_at(self, column: int, numbers: Array, lines: Array) -> Moved:
        """With an input column at these numbers, or positions among its levels, whose part of Z is `lines`."""
        features = self.features
        places = np.flatnonzero(features.training.task.columns.owners[features.held] == column)
        eta, changes = self.moved(places, lines - features.lines[:, places])
        if (found := features.term_functions(column)) is None:
            return Moved(eta, changes)
        change = found[1].at(numbers).reshape(len(eta), -1) - features.values[:, found[0]]
        return Moved(eta + change @ self.coefficients[found[0]], [*changes, (found[0], change)])


def _largest_variance(values: Array, root: Array, kept: Array) -> float:
    """Of any output of η, at the rows of a mask."""
    roots = np.vsplit(root, len(root) // values.shape[1])
    parts = (values[rows][kept[rows]] @ own for rows in row_spans(*values.shape) for own in roots)
    return max(float(np.einsum("ip,ip->i", own, own).max(initial=0)) for own in parts)


def _fitted(likelihood: Likelihood, values: Array, offset: Array, precisions: Array, eta: Array) -> Array:
    """Penalised, iteratively reweighted least squares, from the coefficients that come nearest to `eta`."""
    n_outputs, flat, least = eta.shape[1], np.zeros(len(precisions)), np.inf
    for number in range(MOST_STEPS):
        residuals, curvature = likelihood.weighted_derivatives(eta)
        if (profile := likelihood.profile(eta)) and not number:
            residuals = profile.curvature_times(eta - offset)
        elif not number:
            residuals = residuals * likelihood.is_quadratic + np.einsum("iab,ib->ia", curvature, eta - offset)
        gradient = (residuals.T @ values).ravel() - precisions * flat
        information = regularised(flat_information(profile, values, curvature) + np.diag(precisions), 1e-13)
        step = np.linalg.solve(information, gradient)
        for length in 0.5 ** np.arange(20):
            trial = flat + length * step
            eta = offset + values @ trial.reshape(n_outputs, -1).T
            if (cost := likelihood.deviance(eta) + precisions @ trial**2) <= least:
                break
        flat, gain, least = trial, least - cost, cost
        if likelihood.is_quadratic or gain < 1e-5 * likelihood.dispersion(cost):
            break
    return flat.reshape(n_outputs, -1).T
