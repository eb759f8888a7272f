"""Directions on all the columns under a learnt prior, fitted through the link and the likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_covariance
from steinindex._search import constants
from steinindex._search.members.model import Description
from steinindex._search.members.spectral import Regression, Solution
from steinindex._search.refinement.refine import link_left_out, refine
from steinindex._search.refinement.task import Fit, Task
from steinindex._search.structures.sparse import Sparse, as_sparse
from steinindex._search.structures.structured import with_simplest_link
from steinindex._solvers.mixture_prior import Sites, mixture, ridge


@dataclass(frozen=True, eq=False)
class Shrunk:
    fit: Fit  # of the link alone
    coefficients: Array  # for Z, (d, k)
    shifts: Array  # from the indices of `fit` to those with each row left out
    df: float  # of the coefficients
    sites: Sites | None  # for the indices, unless ridge was all that there was room for
    link: str  # the kind that was allowed
    rounds: int = 1

    def repeated(self, regression: Regression, fewest: int) -> "Shrunk | None":
        """From a fold's least squares. It starts afresh, since these sites show what held-out rows favour."""
        return shrunk_fit(regression, fewest, self.fit.k, constants.FOLD_SWEEPS[: self.rounds])

    @property
    def task(self) -> Task:
        return self.fit.task

    @cached_property
    def left_out(self) -> Array:
        eta = link_left_out(self.fit) + (self.fit.sensitivity.slopes @ self.shifts[:, :, None])[:, :, 0]
        return self.task.likelihood.without_tuning(eta, constants.PRIOR_DF, self.task.draws)

    def predicted(self, rows: Array | slice) -> Array:
        link = self.fit.link()
        return link.damped(link.of_indices(self._indices[rows]) + self.fit.moderated.term_eta[rows])

    def model(self) -> Description:
        support = np.count_nonzero(self.coefficients, axis=1) > 0
        support[self.task.forced] = True
        model = Description.build("dense", self.fit, self.coefficients, support)
        return replace(model, eta=self.predicted(slice(None)))

    @cached_property
    def _indices(self) -> Array:
        return self.task.design.dot(self.coefficients)


def shrunk_fit(
    regression: Regression, fewest: int, most: int, sweeps: Sequence[int] = constants.SWEEPS
) -> Shrunk | None:
    """A fit with from `fewest` to `most` indices. None if the data have not that many to offer.

    `regression` gives the first directions. Each further round takes the link and the likelihood to be linear about
    the last round's indices, and starts from its sites. `sweeps` limits the effort of each round.
    """
    task, best, sites = regression.task, None, None
    for rounds, count in enumerate(sweeps, 1):
        if (latest := _with_link(regression, count, sites, fewest, most)) is None:
            break
        gain = np.inf if best is None else _loss(best) - _loss(latest)
        best = replace(latest, rounds=rounds) if gain > 0 else best
        is_plain = latest.task.link == "linear" and task.likelihood.is_quadratic
        # With more columns than rows, classes set each other's weights, and a left-out row would still be seen.
        may_separate = task.likelihood.is_of_classes and task.n_varying > task.likelihood.n
        if is_plain or may_separate or gain < constants.CURVE_PENALTY * latest.fit.dispersion:
            break
        regression, sites = Regression.linearised(latest.fit.expected), latest.sites
    return best


def _loss(shrunk: Shrunk) -> float:
    return float(shrunk.task.likelihood.weights @ shrunk.task.likelihood.losses(shrunk.left_out))


def _solved(regression: Regression, sweeps: int, sites: Sites | None) -> tuple[Solution, Sites | None]:
    """Few rows cannot tell a sparse prior from a dense one, so the mixture's fit is averaged with ridge's."""
    problem = regression.spectral
    found = regression.completed(start := ridge(problem))
    if problem.density is not None or len(problem.spectrum) < 2:
        return found, None
    posterior, sites = mixture(problem, start, sweeps, sites)
    other = regression.completed(posterior)
    share = _share(found.residuals, other.residuals - found.residuals, regression.task.draws, problem.n)
    return Solution(*(own + share * (theirs - own) for own, theirs in zip(found, other, strict=True))), sites


def _share(errors: Array, changes: Array, draws: Array, n: float) -> float:
    """How much of `changes` to add to the errors. A prior draws it towards a half."""
    pull, size = -np.sum(errors * changes), np.sum(changes**2) + 1e-300
    squares = (errors + np.clip(pull / size, 0, 1) * changes) ** 2
    # The noise is measured where the fits differ, since a few extreme rows often decide the share.
    noise = max(np.vdot(squares / draws[:, None], changes**2) / size, squares.sum() / n / errors.shape[1])
    stiffness = noise / constants.SHARE_SPREAD**2
    return float(np.clip((pull + stiffness / 2) / (size + stiffness), 0, 1))


def _with_link(regression: Regression, sweeps: int, sites: Sites | None, fewest: int, most: int) -> Shrunk | None:
    task, roots = regression.task, regression.roots
    (coefficients, indices, left_out, residuals, df), sites = _solved(regression, sweeps, sites)
    k, errors = indices.shape[1], residuals / np.where(roots, roots, np.inf)[:, None]
    covariance = weighted_covariance(np.hstack([left_out, errors]), roots**2)
    # With several outputs, the combinations of them that are predicted best come first.
    strengths, axes = (own[..., ::-1] for own in np.linalg.eigh(covariance[:k, :k]))
    available = min(
        int((strengths > 1e-12 * max(strengths[0], 1e-20)).sum()), np.linalg.matrix_rank(coefficients), most
    )
    shared, noise = (np.einsum("ak,ab,bk->k", axes, block, axes) for block in (covariance[:k, k:], covariance[k:, k:]))
    correlations = (strengths + shared) / np.sqrt((strengths * (strengths + 2 * shared + noise)).clip(1e-300))
    # A link could turn round an index that points the wrong way on left-out rows, which is no signal.
    is_useful = np.sqrt(task.likelihood.n) * correlations > constants.USEFUL_AXIS * (np.arange(k) > 0)
    count = min(max(int(np.cumprod(is_useful).sum()), fewest), available)
    if count < max(fewest, 1):
        return None
    # An index of many parameters looks too good on its own rows. One of few may have few values, and then a link
    # could read a row's own y from how its left-out index differs from them.
    used = indices if df * constants.TALL_ROWS < task.likelihood.n_informative else left_out
    straight = refine(replace(task, link="linear"), Sparse.of_indices(used @ axes[:, :count]), 0)
    fit = with_simplest_link(refine(task, straight.structure, 0, straight.smooth.eta), 0)
    mixing = axes[:, :count] @ as_sparse(fit).coefficients
    shifts, sites = (left_out - used) @ mixing, sites and sites.mixed(mixing)
    return Shrunk(fit, coefficients @ mixing, shifts, float(df), sites, task.link)
