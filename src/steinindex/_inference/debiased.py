"""Estimates for a shrunk fit with too many columns to refit: ridge, debiased one column at a time.

Each column is fitted without shrinkage while the others stay random effects, as in a linear mixed model. So the
standard error includes the bias that their shrinkage leaves, on average over the columns.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_covariance
from steinindex._design import Design
from steinindex._inference.adjustment import COLLINEAR, independent
from steinindex._inference.estimates import Estimates, Ratios, wald_statistics
from steinindex._inference.freed import map_standardised
from steinindex._inference.sandwich import Units
from steinindex._inference.second_test import second_test
from steinindex._inference.structured import ALIASED
from steinindex._inference.training import Training
from steinindex._inference.working import is_wide

MOST_ROWS = 5000  # the work is an n × n eigenproblem
SHARES = np.linspace(0.005, 0.995, 100)  # of the variance that the random effects may explain
BEYOND_DOUBT = 0.05  # a p-value, times the number of columns
ON_AVERAGE = "Debiased ridge: the interval holds on average over columns."
ONLY_JOINT = "A shrunk fit to several classes, on this many columns, has only a test for the whole column."


@dataclass(frozen=True, eq=False)
class Debiased:
    coefficients: Array  # of the standardised columns, (d, responses); NaN for a collinear one
    variances: Array  # (d,), in units of the noise
    noise: Array  # its covariance between the responses
    df: float
    selected: Array  # the columns that were not shrunk
    posterior: Array  # of each of `SHARES`
    noises: Array  # the total variance under each

    @classmethod
    def of(
        cls, design: Design, units: Units, responses: Array, weights: Array, selected: Array, terms: list[Array]
    ) -> Self:
        """The `selected` columns and the `terms` are not shrunk."""
        rows = np.flatnonzero(weights)
        roots, units = np.sqrt(weights[rows] / weights[rows].mean())[:, None], units.on_rows(rows)
        selected = independent(design, selected[: len(rows) // 4])
        terms = [np.sum(terms, axis=0)] if len(terms) * responses.shape[1] > len(rows) // 4 else terms
        terms = [own.reshape(len(own), -1)[:, -responses.shape[1] :] for own in terms]
        fixed = roots * np.column_stack([np.ones(design.n_rows), design.columns(selected), *terms])[rows]
        responses = roots * responses[rows]
        spectrum, axes = np.linalg.eigh(roots * design.row_kernel()[np.ix_(rows, rows)] * roots.T)
        posterior, noises = _restricted_likelihood(spectrum, axes.T @ fixed, axes.T @ responses)
        share = posterior @ SHARES
        whitening = axes / np.sqrt(1 - share + share * spectrum) @ axes.T
        fixed, responses = whitening @ fixed, whitening @ responses
        basis, duals = np.linalg.qr(fixed)[0], np.linalg.pinv(fixed)[1 : 1 + len(selected)].T
        residuals, df = responses - basis @ (basis.T @ responses), len(rows) - fixed.shape[1]
        noise = residuals.T @ residuals / df
        errors = residuals * np.sqrt(len(rows) / df / noise.trace())
        summing = Units(np.ones(len(rows)), units.groups).summing
        weighted = [summing.multiply(own).tocsr() for own in errors.T]

        own_share = share / design.statistics.varies.sum()
        projection = (whitening - basis @ (basis.T @ whitening)) * roots.T

        def estimated(contrasts: Array) -> Array:
            """The coefficients that these combinations of the rows give, and last their variances over the noise's."""
            sandwich = sum(((own @ contrasts) ** 2).sum(axis=0) for own in weighted)
            plain = (contrasts**2).sum(axis=0)
            # A column's own random effect is part of what is estimated, and no error.
            without_own = (plain - own_share).clip(1e-3 * plain)
            return np.column_stack([contrasts.T @ responses, without_own * np.maximum(sandwich / plain, 1)])

        def of_columns(values: Array) -> Array:
            values = projection @ values[rows]
            sizes = (values**2).sum(axis=0)
            return estimated(values / np.where(sizes > COLLINEAR * len(rows), sizes, np.nan))

        found = map_standardised(design, of_columns)
        found[selected] = estimated(duals)
        coefficients, variances = found[:, :-1], found[:, -1]
        return cls(coefficients, variances, noise, min(df, units.df(0)), selected, posterior, noises)


def unshrunk_columns(training: Training) -> Array:
    """The design's columns that ridge leaves free, strongest first: confounders, factors, and what the model needs.

    Of a wide X the last must be beyond doubt. One that the search chose in place of a column that matters, or for
    fitting noise, would hide that column or that noise, and the intervals of the others would miss.
    """
    model, task, columns = training.model, training.task, training.task.columns
    chosen = model.selected_.ravel() | np.isin(np.arange(columns.count), list(training.free_terms))
    if is_wide(task) and chosen.any():
        selected = training.selected
        least, of_terms = second_test(training.refittable, selected, np.zeros(len(selected)))
        p_values = np.ones(columns.count)
        np.minimum.at(p_values, columns.owners[selected], least[selected])
        p_values[list(of_terms)] = list(of_terms.values())
        chosen = p_values * columns.count < BEYOND_DOUBT
    chosen[training.adjusted_for] = True
    chosen |= np.bincount(columns.owners, minlength=columns.count) > 1
    order = training.strongest
    order = order[np.argsort(~np.isin(columns.owners[order], training.adjusted_for), kind="stable")]
    return order[chosen[columns.owners[order]]]


def debiased_estimates(training: Training, scale: Array) -> Estimates:
    """For coefficients of the standardised columns divided by `scale`."""
    design, d = training.task.design, training.task.design.n_columns
    responses, weights = training.task.likelihood.linear_problem()
    free, terms = training.once(unshrunk_columns), list(training.model._terms_on(design).values())
    found = Debiased.of(design, training.units, responses, weights, free[design.statistics.varies[free]], terms)
    coefficients, variances, noise, df = found.coefficients, found.variances, found.noise, found.df
    selected, posterior = found.selected, found.posterior
    lost = np.isnan(variances)
    wald = np.full(d, np.nan)
    wald[~lost] = wald_statistics(coefficients[~lost], variances[~lost, None, None] * noise)
    notes = np.where(lost, ALIASED, ON_AVERAGE if len(noise) == 1 else ONLY_JOINT).astype(object)[:, None]
    if len(noise) > 1:
        return Estimates(None, wald, len(noise), df, notes)

    # The sign of the model's index. Among collinear columns, single coefficients are far too noisy to tell it.
    sign = np.sign(weighted_covariance(np.hstack([responses, training.indices]), weights)[0, 1])
    coefficients, variances = sign * coefficients / scale, variances[:, None] * noise / scale**2
    strong = (coefficients**2 - variances)[selected].clip(0)
    # The length of the many small coefficients is known only through the variance that they explain.
    weak = found.noises * SHARES * np.mean(scale[design.statistics.varies] ** -2.0)
    others = 1 - np.eye(len(selected) + 1, len(selected))  # a last row serves the columns that were shrunk
    lengths, places = np.sqrt(others @ strong + weak), np.full(d, len(selected))
    places[selected] = np.arange(len(selected))
    squares, means = lengths**2 @ posterior, lengths @ posterior
    spreads = squares - means**2 + (others @ (strong * variances[selected]))[:, 0] / squares + 1e-12 * squares
    rest, rest_variance, zeros = np.sqrt(squares)[places, None], spreads[places, None], np.zeros((d, 1))
    return Estimates(Ratios(coefficients, variances, rest, rest_variance, zeros, zeros), wald, 1, df, notes)


def _restricted_likelihood(spectrum: Array, fixed: Array, responses: Array) -> tuple[Array, Array]:
    """For each of `SHARES`, its likelihood, scaled to sum to 1, and the total variance. Rows are along eigenvectors."""
    n_outputs, df = responses.shape[1], len(fixed) - fixed.shape[1]
    costs, noises = np.zeros((2, len(SHARES)))
    for position, share in enumerate(SHARES):
        spreads = np.sqrt(1 - share + share * spectrum)[:, None]
        basis, triangle = np.linalg.qr(fixed / spreads)
        whitened = responses / spreads
        noises[position] = ((whitened - basis @ (basis.T @ whitened)) ** 2).sum() / df + 1e-300
        volume = np.log(spreads).sum() + np.log(np.abs(triangle.diagonal())).sum()
        costs[position] = n_outputs * (df * np.log(noises[position]) / 2 + volume)
    likelihoods = np.exp(costs.min() - costs)
    return likelihoods / likelihoods.sum(), noises
