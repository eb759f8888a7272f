"""`credible_sets`."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from steinindex._common.aliases import Array
from steinindex._common.threads import one_blas_thread
from steinindex._estimators.training import progress
from steinindex._estimators.trainings import Trainings
from steinindex._estimators.validation import require_share
from steinindex._inference.controls import Controls
from steinindex._inference.estimates import simes
from steinindex._inference.linearised import Linearisation, Variables
from steinindex._inference.predictor import Predictor
from steinindex._inference.refit import refitted
from steinindex._inference.second_test import CONFIRMED, Moments, Selection
from steinindex._inference.slopes import Slopes
from steinindex._inference.splines import LinkBasis, spline_size
from steinindex._solvers.vectors import largest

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
        "credible sets", lambda each: sets_table(Linearisation(list(map(Predictor, each))), level), "set"
    )


def sets_table(linearisation: Linearisation, level: float) -> pd.DataFrame:
    training = linearisation.training
    if training.low_rank_moves:
        raise ValueError('A low-rank fit selects no columns. Use structure="sparse" to find sets of entries.')
    with one_blas_thread():
        effects = _confirmed(linearisation.predictors, _effects(linearisation, level), level)
    sets = {frozenset(members): (members, own) for own in effects[::-1] if len(members := _members(own, level))}
    kept = list(reversed(sets.values()))
    positions = np.concatenate([np.zeros(0, int), *(members for members, _ in kept)])
    columns = {
        "set": np.repeat(np.arange(len(kept)), [len(members) for members, _ in kept]).astype(int),
        "feature": [training.column_labels[position] for position in positions],
        "probability": np.concatenate([np.zeros(0), *(own[members] for members, own in kept)]),
    }
    return pd.DataFrame(columns, pd.Index(positions, name="position"))


def _effects(linearisation: Linearisation, level: float) -> list[Array]:
    """For each single effect, the clearest first, the probability of each input column."""
    training, variables = linearisation.training, linearisation.variables(np.zeros(0, int))
    if variables.n < 1 or not len(variables.owners):
        return []
    selection, count = Selection(variables), training.columns.count
    best = selection.best(np.ones(len(variables.owners), bool))
    inflation = linearisation.inflation(variables, best.residuals(variables))
    means = np.zeros((len(best.chosen) + SPARE_EFFECTS, len(variables.owners)))
    means[np.arange(len(best.chosen)), best.chosen] = best.coefficients
    probabilities, evidence = _single_effects(best.moments, variables, means, inflation)
    gram, leads = best.moments.gram, probabilities.argmax(axis=1)
    is_close = gram[leads] ** 2 > LEAST_IN_A_SET**2 * np.outer(gram.diagonal()[leads], gram.diagonal())
    probabilities *= is_close | (variables.owners == variables.owners[leads, None])

    def is_needed(own: Array) -> bool:
        """Single effects explore one mode of the posterior. Quite another set of columns may explain y as well."""
        shares = np.bincount(variables.owners, own, count)
        if not len(members := _members(shares, level)):
            return False
        # A near twin that just missed the set has had its share already, and is no alternative.
        weighed = np.union1d(members, np.flatnonzero(shares > (1 - level) / 10))
        lead = (selection.best(~np.isin(variables.owners, weighed)).cost - best.cost) / inflation
        return bool(lead / 2 > np.log(shares.max() / (1 - level)))

    probabilities = probabilities[[effect for effect in np.argsort(-evidence) if is_needed(probabilities[effect])]]
    if linearisation.tangent.is_at_fit and training.link.basis.block_sizes and len(linearisation.predictors) == 1:
        _through_the_link(linearisation.predictors[0], variables, probabilities)
    return [np.bincount(variables.owners, own, count) for own in probabilities]


def _confirmed(predictors: list[Predictor], effects: list[Array], level: float) -> list[Array]:
    """Single effects trust the likelihood, and a few rows with large noise can make a heavy-tailed column look sure.

    So a column that is a set by itself must pass its test, with the leaders of the other sets held fixed.
    """
    training, leaders = predictors[0].training, [int(effect.argmax()) for effect in effects]
    if len(predictors) > 1 or not any(effect.max() >= level for effect in effects):
        return effects
    is_held = (
        np.isin(training.columns.owners, np.r_[leaders, training.adjusted_for]) & training.design.statistics.varies
    )
    p_values = simes(Slopes(predictors[0], Controls.of(training, np.flatnonzero(is_held)), None).tests())
    return [effect for effect in effects if not (effect.max() >= level and p_values[effect.argmax()] > CONFIRMED)]


def _single_effects(moments: Moments, variables: Variables, means: Array, inflation: float) -> tuple[Array, Array]:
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
        noise = inflation * max(rest, 1e-11 * moments.total) / variables.n + 1e-300
        for effect in range(len(means)):
            scores, variances = (
                (moments.scores - fitted.sum(axis=0) + fitted[effect]) / noise,
                1 / (sizes / noise + 1 / priors),
            )
            factors = (np.log(variances / priors) + variances * scores**2) / 2
            size = int((averages := special.logsumexp(factors, axis=1)).argmax())
            evidence[effect] = averages[size] - np.log(variables.count)
            probabilities[effect] = special.softmax(factors[size]) * special.expit(evidence[effect])
            means[effect] = probabilities[effect] * variances[size] * scores
            squares[effect] = probabilities[effect] * ((variances[size] * scores) ** 2 + variances[size])
            fitted[effect] = gram @ means[effect]
        if np.abs(probabilities - before).max() < TOLERANCE:
            break
    return probabilities, evidence


def _through_the_link(predictor: Predictor, variables: Variables, probabilities: Array) -> None:
    """Share each effect's probability anew among its close correlates, by refitting the model with each in turn.

    Two markers differ by a whole step in the rows where they differ at all, and no tangent follows a curve so far.
    """
    training, design = predictor.training, predictor.training.design
    used, values = np.flatnonzero(training.directions.any(axis=1)), design.columns(variables.columns)
    for shares in progress(training.model, probabilities, "refitting with correlates"):
        lead = int(shares.argmax())
        correlations = design.weights * values[:, lead] @ values / design.total_weight
        closeness = np.abs(correlations) * (variables.parts == variables.parts[lead])
        close = largest(closeness * (closeness > LEAST_REFITTED), MOST_REFITS)
        present = close[np.isin(variables.columns[close], used)]
        if variables.parts[lead] < 0 or len(close) < 2 or len(present) != 1:
            continue
        lines, place, costs = design.columns(used), np.searchsorted(used, variables.columns[present[0]]), []
        for column in (np.sign(correlations[close] * correlations[present]) * values[:, close]).T:
            lines[:, place] = column
            costs.append(_cost_of(predictor, lines, training.directions[used]))
        shares[close] = shares[close].sum() * special.softmax(-np.array(costs) / 2)


def _cost_of(predictor: Predictor, lines: Array, directions: Array) -> float:
    """Minus twice the log likelihood with these columns in the indices, once the link and the weights have adapted."""
    training = predictor.training
    indices = lines @ directions + training.origin
    link = LinkBasis.of(indices, training.weights, spline_size(training.n_informative) // 2)(indices)
    moves = (lines[:, :, None] * predictor.slopes_at(indices)[:, :1]).reshape(len(lines), -1)
    values, eta = np.hstack([np.ones((len(lines), 1)), link, moves]), training.link.of_indices(indices)
    return training.likelihood.cost_at(refitted(training.likelihood, eta + training.term_eta, values, training.units))


def _members(probabilities: Array, level: float) -> Array:
    """The fewest columns that reach the level, and any that tie with the last; or none."""
    order = np.argsort(-probabilities.round(6), kind="stable")
    count = np.searchsorted(np.cumsum(probabilities[order]), level)
    return order[probabilities[order] >= probabilities[order[count]] * (1 - 1e-3)] if count < len(order) else order[:0]
