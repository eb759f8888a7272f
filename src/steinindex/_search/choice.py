"""The whole search: a sparse or low-rank fit first, then shrinkage unless that fit is beyond doubt."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from steinindex._design.wild import without_wild_values
from steinindex._linalg import weighted_covariance, weighted_mean
from steinindex._search import constants, noise
from steinindex._search.blend import Blend, blend
from steinindex._search.dense import Relaxed, relaxed
from steinindex._search.growth import SPARSE
from steinindex._search.heldout import Folds
from steinindex._search.model import Model
from steinindex._search.refine import left_out
from steinindex._search.rotation import sparser_mixing
from steinindex._search.shrinkage import LeastSquares, Linear, lasso, ridge
from steinindex._search.sparse import Sparse, column_worths, score_statistics
from steinindex._search.structured import Plan, structured_fit
from steinindex._search.task import Fit, Task
from steinindex._typing import Array


@dataclass(frozen=True, eq=False)
class Result:
    model: Model
    structured: Fit  # the sparse or low-rank fit, whether or not it was chosen


@dataclass(frozen=True, eq=False)
class Validation:
    """The structured search repeated on each training set."""

    cost: float  # on the held-out rows
    gain: float  # over a constant, discounted for dependence between rows
    linear: Array  # the held-out predictions of a straight line through each fold's indices


def search(task: Task, plan: Plan, folds: Folds, announce: Callable[[str], None]) -> Result:
    """`announce` is told of each stage as it begins."""
    announce("searching for directions")
    guarded, validation = replace(task, design=without_wild_values(task.design)), None
    if folds.dependent:
        announce("weighing dependent rows")
        guarded, validation = _tempered(task, guarded, plan, folds)
    fit = structured_fit(guarded, plan)
    may_skip = plan.shrinkage == "auto" and not folds.dependent
    if plan.shrinkage == "never" or not task.n_varying or (may_skip and _is_decisive(fit)):
        return Result(_finished(fit, plan), fit)

    def validated(task: Task) -> Validation:
        announce("comparing on held-out rows")
        return validation or _validated(task, guarded, plan.narrowed_to(fit), folds)

    announce("fitting ridge and lasso")
    problem = LeastSquares(task.reweighted(task.loss.weights * ~noise.absurd_rows(fit)), folds)
    return Result(_better_rival(fit, problem, plan, validated) or _finished(fit, plan), fit)


def _better_rival(fit: Fit, problem: LeastSquares, plan: Plan, validated: Callable[[Task], Validation]) -> Model | None:
    """A shrunk or a constant model, if it predicts better than the fit. The cheapest evidence is tried first."""
    task, independent = problem.task, not problem.folds.dependent
    members = [ridge(problem), lasso(problem)]
    linear = blend(problem, members, plan.fewest_indices, plan.most_indices)
    # As the only evidence of a signal, the gain must not rest on a few rows.
    if (
        plan.shrinkage == "auto"
        and linear
        and linear.gain < constants.DENSE_SIGNAL * (1 if fit.k else linear.unevenness)
    ):
        linear = None
    shrunk = _cheapest(linear, _through_the_link(task, fit, linear, plan) if independent else None)
    if plan.shrinkage == "always" or not fit.k or (plan.fewest_indices and not shrunk):
        return shrunk.model() if shrunk else None

    null, allowance = SPARSE.null_fit(task), constants.BLEND_PRICE * (1 - task.scarcity)
    if independent:
        # Leaving out rows overlooks what the search itself gained from them; the fit's price makes up for that.
        cost, price = task.loss.cost_at(left_out(fit)), fit.structure.price(fit.task)
        if task.n_varying * constants.TALL_ROWS <= task.loss.n:
            # Shrinkage can do all that a straight fit does, so there it gets the benefit of the doubt.
            charge = price if fit.task.link == "linear" else constants.RIVAL_REBATE * price
            is_behind = shrunk and shrunk.cost + allowance < cost + charge
            return shrunk.model() if shrunk and is_behind else None
        is_ahead = cost + (1 + task.scarcity) * price < (shrunk.cost if shrunk else null.smooth.cost)
        if is_ahead and (_is_cheap(fit) or _leaves_plain_noise(fit)):
            return None

    validation = validated(task)
    if not shrunk:
        # On independent rows the search's own prices are evidence too, so only a clear loss overrules them.
        return None if validation.gain > constants.DENSE_SIGNAL * (-1 if independent else 1) else Model.from_fit(null)
    line = fit.structure.directions(task.design.n_columns) @ _slopes(task, fit.structure.indices)
    mixed = blend(problem, [*members, Linear(line, validation.linear)], plan.fewest_indices, plan.most_indices)
    best = _cheapest(shrunk, mixed) or shrunk
    # With few rows and like columns, a short list often wins by luck, and a blend that includes it is the safer bet.
    margin = 0.0 if _leaves_plain_noise(fit) else 2 * constants.DENSE_SIGNAL * task.scarcity
    return None if validation.cost + margin < best.cost + allowance else best.model()


def _cheapest(*rivals: Blend | Relaxed | None) -> Blend | Relaxed | None:
    return min((rival for rival in rivals if rival), key=lambda rival: rival.cost, default=None)


def _through_the_link(task: Task, fit: Fit, linear: Blend | None, plan: Plan) -> Relaxed | None:
    """Worth trying if a dense signal goes through a curve, or if the short list leaves much in the other columns."""
    if linear and linear.fit.task.link != "linear" and linear.fit.k >= fit.k:
        return relaxed(task, linear.coefficients)
    if (
        fit.k
        and fit.task.link != "linear"
        and (plan.shrinkage == "always" or _leftover(fit) > constants.LEFTOVER_SIGNAL)
    ):
        return relaxed(task, fit.structure.directions(task.design.n_columns))
    return None


def _finished(fit: Fit, plan: Plan) -> Model:
    mixing = sparser_mixing(fit.structure.coefficients) if isinstance(fit.structure, Sparse) else None
    model = Model.from_fit(fit if plan.loss_policy == "robust" else noise.for_the_mean(fit), mixing)
    return replace(model, loss=fit.task.loss.name)


def _is_decisive(fit: Fit) -> bool:
    """Whether every column chosen is far above the price, and nothing is left in the others."""
    if not fit.k or not _is_cheap(fit):
        return False
    if isinstance(fit.structure, Sparse):
        worths = column_worths(fit)[~np.isin(fit.structure.columns, fit.task.forced)]
        if worths.min(initial=np.inf) < constants.DECISIVE:
            return False
    return _leaves_plain_noise(fit)


def _is_cheap(fit: Fit) -> bool:
    """Whether the search had too little freedom to explain much of the noise."""
    return fit.structure.price(fit.task) < constants.CHEAP_PRICE * fit.task.loss.n


def _leaves_plain_noise(fit: Fit) -> bool:
    """Too little left over is as telling as too much: the chosen columns then stand in for others."""
    return abs(_leftover(fit)) <= constants.LEFTOVER_LIMIT


def _leftover(fit: Fit) -> float:
    """How far the unused columns' statistics sum beyond those of independent noise. In standard deviations."""
    count = max(fit.task.n_varying * fit.k - fit.structure.df - fit.k, 0)
    total = score_statistics([fit])[0].sum() / fit.score_dispersion
    return float((total - count) / (np.sqrt(2 * fit.k * count) + fit.df / constants.LEFTOVER_LIMIT))


def _slopes(task: Task, indices: Array) -> Array:
    """Of the least-squares fit of the task's responses on these indices: (k, outputs)."""
    responses, weights = task.loss.linear_problem()
    covariance, k = weighted_covariance(np.hstack([indices, responses]), weights), indices.shape[1]
    return np.linalg.lstsq(covariance[:k, :k], covariance[:k, k:])[0]


def _validated(task: Task, guarded: Task, plan: Plan, folds: Folds) -> Validation:
    """The search runs on `guarded`; its predictions are scored on `task`, from X as it stands."""
    etas, levels, lines = [], [], []
    for training, test in zip(folds.training.T, folds.tests, strict=True):
        fold = task.reweighted(task.loss.weights * training)
        fit = structured_fit(guarded.reweighted(guarded.loss.weights * training), plan)
        etas.append(_finished(fit, plan).eta(task.design, test))
        levels.append(np.tile(fold.loss.constant(), (len(test), 1)))
        indices = fit.structure.indices - weighted_mean(fit.structure.indices, fit.task.loss.weights)
        lines.append(indices[test] @ _slopes(fold, indices))
    held, eta, level = folds.loss(task.loss), np.vstack(etas), np.vstack(levels)
    effect = folds.design_effect(held.deviances(level) - held.deviances(eta), held.weights)
    return Validation(held.cost_at(eta), (held.cost_at(level) - held.cost_at(eta)) / effect, np.vstack(lines))


def _tempered(task: Task, guarded: Task, plan: Plan, folds: Folds) -> tuple[Task, Validation]:
    """Dependent rows hold less evidence than their number suggests. Find how much by held-out error."""
    best: tuple[Task, Validation] | None = None
    for share in constants.TEMPERINGS:
        tempered = guarded.reweighted(share * guarded.loss.weights)
        if best is not None and tempered.loss.n < constants.LEAST_TEMPERED_ROWS:
            break
        validation = _validated(task, tempered, replace(plan, efforts=plan.efforts[:2]), folds)
        if best is not None and validation.cost > best[1].cost - 1:
            break
        best = tempered, validation
    assert best is not None
    return best
