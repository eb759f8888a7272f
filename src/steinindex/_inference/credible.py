"""`credible_sets`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from steinindex._common.aliases import Array
from steinindex._common.threads import one_blas_thread
from steinindex._estimators.validation import require_share
from steinindex._inference.conditional import Conditional
from steinindex._inference.responses import Trainings
from steinindex._inference.second_test import Moments, Selection
from steinindex._inference.training import Training, progress
from steinindex._inference.working import Working
from steinindex._search.constants import ROUGH_STEPS
from steinindex._search.refinement.refine import refine
from steinindex._search.structures.sparse import as_sparse, largest

SPARE_EFFECTS = 2  # beyond those that forward selection finds
EFFECT_SIZES = np.geomspace(1e-4, 1, 9)  # prior variances, as shares of the response's
MOST_ROUNDS = 100
LEAST_REFITTED = 0.6  # the correlation below which a column is plainly another, however the link bends
LEAST_IN_A_SET = 0.3  # and that below which it may not pad out a set that falls short of its level
MOST_REFITS = 40  # for each effect
TOLERANCE = 1e-3  # of a probability


def credible_sets(
    model: Any,
    X: Any,
    y: Any,
    *,
    level: float = 0.95,
    sample_weight: Any = None,
    groups: Any = None,
    exposure: Any = None,
) -> pd.DataFrame:
    """Small sets of columns, each of which holds a column that matters, where the data cannot tell which one it is.

    The model's link and likelihood are kept, and its columns are chosen anew as a sum of single effects.

    Parameters
    ----------
    model, X, y, sample_weight, groups, exposure
        As for `infer`.
    level : float
        The least probability with which each set holds a column that matters.

    Returns
    -------
    pandas.DataFrame
        A row for each member: its `set`, numbered from 0 with the clearest first; the `feature`, by name or position;
        and the `probability` that it is the one. The index holds the column's position. A set of one is a column that
        the data single out, and identical columns share their probability. `response` is as for `infer`.

    Examples
    --------
    >>> import numpy as np
    >>> from steinindex import IndexRegressor, credible_sets
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((300, 50))
    >>> X[:, 7] = X[:, 0]
    >>> y = np.tanh(2 * X[:, 0] - X[:, 1]) + 0.2 * rng.standard_normal(300)
    >>> credible_sets(IndexRegressor().fit(X, y), X, y).round(2).to_numpy().tolist()
    [[0.0, 0.0, 0.5], [0.0, 7.0, 0.5], [1.0, 1.0, 1.0]]
    """
    require_share("level", level)
    return Trainings.of(model, X, y, sample_weight, groups, exposure).by_indices(
        "credible sets", lambda own: sets_table(own, level), "set"
    )


def sets_table(training: Training, level: float) -> pd.DataFrame:
    if training.model.structure_ == "low_rank":
        raise ValueError('A low-rank fit selects no columns. Use structure="sparse" to find sets of entries.')
    with one_blas_thread():
        effects = _effects(training.refittable, level) if (training.task.n_varying or training.free_terms) else []
    sets = {frozenset(members): (members, own) for own in effects[::-1] if len(members := _members(own, level))}
    kept = list(reversed(sets.values()))
    if training.is_kernel:  # the effects are those of terms, which may stand in for an interaction of other columns
        tests, least = Conditional(training), (1 - level) / training.task.columns.count
        with one_blas_thread():
            kept = [(members, own) for members, own in kept if np.fmin(*tests.p_values(members)) < least]
    positions = np.concatenate([np.zeros(0, int), *(members for members, _ in kept)])
    columns = {
        "set": np.repeat(np.arange(len(kept)), [len(members) for members, _ in kept]).astype(int),
        "feature": [training.column_labels[position] for position in positions],
        "probability": np.concatenate([np.zeros(0), *(own[members] for members, own in kept)]),
    }
    return pd.DataFrame(columns, pd.Index(positions, name="position"))


def _effects(training: Training, level: float) -> list[Array]:
    """For each single effect, the clearest first, the probability of each input column."""
    working = Working.of(training, np.zeros(0, int))
    if training.units.are_too_few or working.n < 1:
        return []
    selection, count = Selection(working), training.task.columns.count
    best = selection.best(np.ones(len(working.owners), bool))
    residuals = working.response - working.values[:, best.chosen] @ best.coefficients
    inflation = working.inflation(np.sqrt(best.moments.weights) * residuals, training.units)
    means = np.zeros((len(best.chosen) + SPARE_EFFECTS, len(working.owners)))
    means[np.arange(len(best.chosen)), best.chosen] = best.coefficients
    probabilities, evidence = _single_effects(best.moments, working, means, inflation)
    gram, leads = best.moments.gram, probabilities.argmax(axis=1)
    is_close = gram[leads] ** 2 > LEAST_IN_A_SET**2 * np.outer(gram.diagonal()[leads], gram.diagonal())
    probabilities *= is_close | (working.owners == working.owners[leads, None])

    def is_needed(own: Array) -> bool:
        """Single effects explore one mode of the posterior. Quite another set of columns may explain y as well."""
        shares = np.bincount(working.owners, own, count)
        if not len(members := _members(shares, level)):
            return False
        # A near twin that just missed the set has had its share already, and is no alternative.
        weighed = np.union1d(members, np.flatnonzero(shares > (1 - level) / 10))
        lead = (selection.best(~np.isin(working.owners, weighed)).cost - best.cost) / inflation
        return bool(lead / 2 > np.log(shares.max() / (1 - level)))

    probabilities = probabilities[[effect for effect in np.argsort(-evidence) if is_needed(probabilities[effect])]]
    if training.model.structure_ == "sparse" and training.task.link != "linear":
        _through_the_link(training, working, probabilities)
    return [np.bincount(working.owners, own, count) for own in probabilities]


def _single_effects(moments: Moments, working: Working, means: Array, inflation: float) -> tuple[Array, Array]:
    """Wang, Sarkar, Carbonetto and Stephens' iterative Bayesian stepwise selection, from these posterior means.

    Returns each effect's probabilities, which leave room for its being absent, and its log Bayes factor.
    """
    gram, sizes = moments.gram, moments.gram.diagonal() + 1e-300
    probabilities, squares, evidence = np.zeros(means.shape), means**2, np.zeros(len(means))
    fitted, priors = means @ gram, EFFECT_SIZES[:, None] * moments.total / sizes
    for _ in range(MOST_ROUNDS):
        total, before = means.sum(axis=0), probabilities.copy()
        rest = (
            moments.total
            - total @ (2 * moments.scores - fitted.sum(axis=0))
            + (squares @ sizes).sum()
            - np.vdot(means, fitted)
        )
        noise = inflation * max(rest, 1e-11 * moments.total) / working.n + 1e-300
        for effect in range(len(means)):
            scores, variances = (
                (moments.scores - fitted.sum(axis=0) + fitted[effect]) / noise,
                1 / (sizes / noise + 1 / priors),
            )
            factors = (np.log(variances / priors) + variances * scores**2) / 2
            size = int((averages := special.logsumexp(factors, axis=1)).argmax())
            evidence[effect] = averages[size] - np.log(working.n_variables)
            probabilities[effect] = special.softmax(factors[size]) * special.expit(evidence[effect])
            means[effect] = probabilities[effect] * variances[size] * scores
            squares[effect] = probabilities[effect] * ((variances[size] * scores) ** 2 + variances[size])
            fitted[effect] = gram @ means[effect]
        if np.abs(probabilities - before).max() < TOLERANCE:
            break
    return probabilities, evidence


def _through_the_link(training: Training, working: Working, probabilities: Array) -> None:
    """Share each effect's probability anew among its close correlates, by refitting the model with each in turn.

    Two markers differ by a whole step in the rows where they differ at all, and no tangent follows a curve so far.
    """
    design, used = training.task.design, np.flatnonzero(training.directions.any(axis=1))
    values, fit = design.columns(working.columns), None
    for own in progress(training.model, probabilities, "refitting with correlates"):
        lead = int(own.argmax())
        correlations = design.weights * values[:, lead] @ values / design.total_weight
        closeness = np.abs(correlations) * (working.parts == working.parts[lead])
        close = largest(closeness * (closeness > LEAST_REFITTED), MOST_REFITS)
        present = close[np.isin(working.columns[close], used)]
        if working.parts[lead] < 0 or len(close) < 2 or len(present) != 1:
            continue
        fit = fit or training.fitted(training.on_columns(used, training.directions[used] != 0), ROUGH_STEPS)
        structure, place, costs = as_sparse(fit), np.searchsorted(used, working.columns[present[0]]), []
        for column in (np.sign(correlations[close] * correlations[present]) * values[:, close]).T:
            swapped = np.column_stack([structure.values[:, :place], column, structure.values[:, place + 1 :]])
            costs.append(
                refine(fit.task, replace(structure, values=swapped), 2 * ROUGH_STEPS, fit.smooth.eta).smooth.cost
            )
        own[close] = own[close].sum() * special.softmax(-np.array(costs) / (2 * fit.unevenness))


def _members(probabilities: Array, level: float) -> Array:
    """The fewest columns that reach the level, and any that tie with the last; or none."""
    order = np.argsort(-probabilities.round(6), kind="stable")
    count = np.searchsorted(np.cumsum(probabilities[order]), level)
    return order[probabilities[order] >= probabilities[order[count]] * (1 - 1e-3)] if count < len(order) else order[:0]
