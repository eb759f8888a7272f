"""Linear regression under a prior that is learnt from the data: one normal, or a mixture of centred normals."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from steinindex._common.aliases import Array
from steinindex._common.linalg import inverse_cholesky

MOST_USED = 0.97  # of the rows, as a ridge fit's degrees of freedom; the evidence can be tempted to interpolate
VARIANCE_STEP = 3.0  # between the mixture's components
PRIOR_COLUMNS = 2.0  # that the mixture's shares are drawn towards a heavy tail by, so that no component dies out
MOST_OWN_SITES = 200  # columns with a variance of their own; a sweep costs the rank times the columns times this
MOST_SLOPE = 0.9  # of a posterior mean in its observation; a steeper one would need a site of negative variance
LEAST_NOISE = 0.3  # of the error on left-out rows; with less the sites of like columns do not settle
DAMPING = 0.4
EM_STEPS = 60  # in each sweep
TOLERANCE = 0.008  # of the noise's standard deviation, for a sweep's change in the fitted values


@dataclass(frozen=True, eq=False)
class Spectral:
    """response = design @ coefficients + noise, rotated so that the rows of `design` are orthogonal."""

    design: Array  # (rank, columns)
    response: Array  # (rank, outputs)
    outside: float  # the sum of squares that no coefficients can explain
    n: float  # the rows that the data are worth
    # Eigenvalues and how many each stands for, if `design` holds only the part that a ridge fit needs.
    density: tuple[Array, Array] | None = None

    @cached_property
    def spectrum(self) -> Array:
        return np.einsum("ij,ij->i", self.design, self.design)

    def noise(self, coefficients: Array, df: float) -> float:
        squares = self.outside + np.sum((self.response - self.design @ coefficients) ** 2)
        return max(float(squares) / self.response.shape[1] / max(self.n - df, (1 - MOST_USED) * self.n), 1e-14)


@dataclass(frozen=True, eq=False)
class Posterior:
    """The fit's hat matrix is diag(hats) + extra @ extraᵀ, on the rotated rows."""

    mean: Array  # (columns, outputs)
    hats: Array
    extra: Array
    df: float
    ratio: float  # the variance of a usual coefficient over that of the noise


class Sites(NamedTuple):
    """The normal distributions that stand in for the coefficients' priors."""

    means: Array  # (columns, outputs)
    variances: Array

    def mixed(self, mixing: Array) -> "Sites":
        """For the coefficients times this matrix."""
        return Sites(self.means @ mixing, self.variances * (mixing**2).sum(axis=0).mean())


def ridge(problem: Spectral) -> Posterior:
    """With the prior variance that has the most evidence."""
    spectrum, squares = problem.spectrum, (problem.response**2).mean(axis=1)
    nodes, counts = problem.density or (spectrum, np.ones(len(spectrum)))
    ratios = np.geomspace(1e-3, 1e12, 121)[:, None] / spectrum.max(initial=1e-9)
    unexplained = (squares / (1 + ratios * spectrum)).sum(axis=1) + problem.outside / problem.response.shape[1]
    costs = problem.n * np.log(unexplained + 1e-300) + np.log1p(ratios * nodes) @ counts
    dfs = (1 - 1 / (1 + ratios * nodes)) @ counts
    ratio = float(ratios[best := np.where(dfs <= max(MOST_USED * problem.n, dfs[0]), costs, np.inf).argmin(), 0])
    gains = ratio / (1 + ratio * spectrum)
    mean = problem.design.T @ (gains[:, None] * problem.response)
    return Posterior(mean, gains * spectrum, np.zeros((len(gains), 0)), float(dfs[best]), ratio)


def mixture(problem: Spectral, start: Posterior, sweeps: int, sites: Sites | None = None) -> tuple[Posterior, Sites]:
    """By expectation propagation from a ridge fit, with shares learnt by EM. A column's outputs share a variance.

    A normal *site* stands in for each coefficient's prior, and is chosen to give the same posterior mean and variance.
    """
    d, noise, squares = len(start.mean), problem.noise(start.mean, start.df), problem.design**2
    usual = start.ratio * noise
    # Among like columns each may claim the same signal, so together they are held to what the response can bear.
    total = (problem.outside + np.sum(problem.response**2)) / problem.response.shape[1]
    prior = _Mixture.about(usual, max(2 * usual, total / problem.spectrum.sum()), d)
    means, variances = sites or (np.zeros_like(start.mean), np.full(d, usual))
    fit, seen, cavity = _given_sites(problem, squares, means, variances, noise)
    for _ in range(sweeps):
        prior, gains, slopes = prior.learnt(seen, cavity)
        wanted = _pooled(cavity * slopes / (1 - slopes))
        pulls = (
            DAMPING * seen * (gains / wanted + (gains - 1) / cavity)[:, None]
            + (1 - DAMPING) * means / variances[:, None]
        )
        damped = 1 / (DAMPING / wanted + (1 - DAMPING) / variances)
        means, variances = pulls * damped[:, None], _pooled(damped)
        means += (means - seen) * ((variances - damped) / (damped + cavity))[:, None]  # the same posterior mean
        before, (fit, seen, cavity) = fit, _given_sites(problem, squares, means, variances, noise)
        latest = problem.noise(fit.mean, fit.df)
        noise = max(np.sqrt(noise * latest), LEAST_NOISE * latest / max(1 - fit.df / problem.n, 1 - MOST_USED))
        step = fit.mean - before.mean
        unseen = np.sum(step**2) * problem.spectrum.sum() / d if d > len(problem.design) else 0.0
        if np.sum((problem.design @ step) ** 2) + unseen < TOLERANCE**2 * noise * problem.n * step.shape[1]:
            break
    return fit, Sites(means, variances)


@dataclass(frozen=True, eq=False)
class _Mixture:
    variances: Array
    shares: Array
    usual_shares: Array  # a heavy tail, which the shares are drawn towards
    most: float  # for the variance of the whole mixture

    @classmethod
    def about(cls, usual: float, most: float, d: int) -> "_Mixture":
        """From next to zero, to what a single one of d coefficients would need to explain everything."""
        scales = np.r_[1e-3, 0.1 * VARIANCE_STEP ** np.arange(np.log(10 * d * most / usual) / np.log(VARIANCE_STEP))]
        shares = np.minimum(1, 1 / scales) / np.minimum(1, 1 / scales).sum()
        return cls(usual * scales, shares, shares, most)

    def learnt(self, seen: Array, cavity: Array) -> tuple["_Mixture", Array, Array]:
        """From each coefficient `seen` with variance `cavity`. Also returns its posterior mean's gain and slope."""
        (d, n_outputs), totals, sizes = seen.shape, self.variances[:, None] + cavity, (seen**2).sum(axis=1)
        densities = -0.5 * (n_outputs * np.log(totals) + sizes / totals)
        densities, shares = np.exp(densities - densities.max(axis=0)), self.shares
        for _ in range(EM_STEPS):
            counts = shares * (densities @ (1 / (shares @ densities))) + PRIOR_COLUMNS * self.usual_shares
            shares = counts / (d + PRIOR_COLUMNS)
        shares = shares * np.where(self.variances > self.most, min(self.most / (shares @ self.variances), 1), 1)
        chances, kept = shares[:, None] * densities / (shares @ densities), self.variances[:, None] / totals
        gains = (chances * kept).sum(axis=0)
        slopes = gains + ((chances * kept**2).sum(axis=0) - gains**2) * sizes / n_outputs / cavity
        slopes = np.maximum(slopes.clip(max=MOST_SLOPE), gains).clip(1e-12, 1 - 1e-12)
        return replace(self, shares=shares / shares.sum()), gains, slopes


def _pooled(variances: Array) -> Array:
    """All but the largest few take their mean, which the rotated rows make cheap to deal with."""
    if len(variances) <= MOST_OWN_SITES:
        return variances
    is_small = variances <= np.partition(variances, -MOST_OWN_SITES)[-MOST_OWN_SITES]
    return np.where(is_small, variances[is_small].mean(), variances)


def _given_sites(
    problem: Spectral, squares: Array, means: Array, variances: Array, noise: float
) -> tuple[Posterior, Array, Array]:
    """Also returns each coefficient as the data and the other sites see it, and the variance of that."""
    design, usual = problem.design, variances.min()
    own = np.flatnonzero(variances > usual * (1 + 1e-9))
    weights = 1 / (usual * problem.spectrum + noise)
    roots, excess = np.sqrt(weights)[:, None], variances[own] - usual
    rooted = roots * design.take(own, axis=1)
    gram = rooted.T @ rooted
    root = inverse_cholesky(gram + np.diag(1 / excess + 1e-12 * gram.diagonal()))
    # By Woodbury's identity, the response has the precision diag(weights) − low @ lowᵀ.
    low, errors = roots * (rooted @ root.T), problem.response - design @ means
    narrow = linalg.qr(low.T, mode="r")[0][: len(low)].T if len(own) > len(low) else low  # the same low @ lowᵀ
    pulls, loadings = design.T @ (weights[:, None] * errors - low @ (low.T @ errors)), narrow.T @ design
    information = weights @ squares - np.einsum("ij,ij->j", loadings, loadings)
    mean = means + variances[:, None] * pulls
    # The same for the columns of large variance, without the subtraction that would lose their digits.
    left = np.einsum("ij,ij->j", root, root) / excess
    large, sure = own[is_large := left < 0.5], root.T @ (low.T @ errors) / excess[:, None]
    information[large] = ((1 - left) / excess)[is_large]
    mean[large] = means[large] + variances[large, None] * sure[is_large]
    used = (variances * information).clip(1e-12, 1 - 1e-12)
    posterior = Posterior(mean, 1 - noise * weights, np.sqrt(noise) * narrow, float(used.sum()), usual / noise)
    return posterior, means + (mean - means) / used[:, None], variances * (1 - used) / used
