"""Estimates for a shrunk fit with too many columns to refit: ridge, debiased one column at a time.

Each column is fitted without shrinkage while the others stay random effects, as in a linear mixed model. So the
standard error includes the bias that their shrinkage leaves, on average over the columns.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from steinindex._design import Design
from steinindex._design.row_kernel import row_kernel
from steinindex._inference.adjustment import COLLINEAR, independent
from steinindex._inference.estimates import Estimates, Ratios, wald_statistics
from steinindex._inference.freed import map_standardised
from steinindex._inference.sandwich import Units
from steinindex._inference.structured import COLLINEAR as COLLINEAR_NOTE
from steinindex._search.task import Task
from steinindex._typing import Array

MOST_ROWS = 5000  # the work is an n × n eigenproblem
SHARES = np.linspace(0.005, 0.995, 100)  # of the variance that the random effects may explain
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
        spectrum, axes = np.linalg.eigh(roots * row_kernel(design)[np.ix_(rows, rows)] * roots.T)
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


def debiased_estimates(
    task: Task, units: Units, selected: Array, terms: list[Array], direction: Array, scale: Array
) -> Estimates:
    """`direction` gives the sign, and `scale` the units."""
    design, d = task.design, task.design.n_columns
    found = Debiased.of(design, units, *task.likelihood.linear_problem(), selected, terms)
    coefficients, variances, noise, df = found.coefficients, found.variances, found.noise, found.df
    selected, posterior = found.selected, found.posterior
    lost = np.isnan(variances)
    wald = np.full(d, np.nan)
    wald[~lost] = wald_statistics(coefficients[~lost], variances[~lost, None, None] * noise)
    notes = np.where(lost, COLLINEAR_NOTE, ON_AVERAGE if len(noise) == 1 else ONLY_JOINT).astype(object)[:, None]
    if len(noise) > 1:
        return Estimates(None, wald, len(noise), df, notes)

    coefficients *= np.sign(np.nansum(coefficients[:, 0] * direction)) / scale
    variances = variances[:, None] * noise / scale**2
    strong = np.zeros((d, 1))
    strong[selected] = (coefficients**2 - variances)[selected].clip(0)
    # The length of the many small coefficients is known only through the variance that they explain.
    weak = found.noises * SHARES * np.mean(scale[design.statistics.varies] ** -2.0)
    lengths = np.sqrt(strong.sum() + weak)
    rest = np.sqrt((strong.sum() - strong).clip(0) + posterior @ weak)
    spread = (
        posterior @ (lengths - posterior @ lengths) ** 2 + (strong * variances)[selected].sum() / lengths.mean() ** 2
    )
    rest_variance, zeros = np.full((d, 1), spread + 1e-12 * lengths.mean() ** 2), np.zeros((d, 1))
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
