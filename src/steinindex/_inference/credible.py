"""`credible_sets`."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype
from scipy import special

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_gram
from steinindex._common.threads import one_blas_thread
from steinindex._common.wording import quoted
from steinindex._estimators.pipelines import progress
from steinindex._estimators.training import Training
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
TWIN = 0.9  # a correlation
MOST_FAVOURED = 200  # columns that are examined for their prior weight alone
MOST_REFITS = 40  # for each effect
TOLERANCE = 1e-3  # of a probability


def credible_sets(
    model: Any,
    X: Any,
    y: Any,
    *,
    level: float = 0.95,
    prior: Any = None,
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
    prior : array of shape (d,) or Series, optional
        How likely each column is to matter before y is seen, on any scale. A Series is matched to the columns by name.

    Returns
    -------
    pandas.DataFrame
        A row for each member: its `set`, numbered from 0 with the clearest first; the `feature`, by name or position;
        and the `probability` that it is the one. The index holds the column's position. A set of one is a column that
        the data single out, and identical columns share their probability. `purity` is the least absolute correlation
        between two members. `response` is as for `infer`.

        `attrs["probabilities"]` is a tuple with the probability that each column matters, in the order of X. With
        several responses it is the largest over them.

    Examples
    --------
    >>> import numpy as np
    >>> from steinindex import IndexRegressor, credible_sets
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((300, 50))
    >>> X[:, 7] = X[:, 0]
    >>> y = np.tanh(2 * X[:, 0] - X[:, 1]) + 0.2 * rng.standard_normal(300)
    >>> credible_sets(IndexRegressor().fit(X, y), X, y).round(2).iloc[:, :3].to_numpy().tolist()
    [[0.0, 0.0, 0.5], [0.0, 7.0, 0.5], [1.0, 1.0, 1.0]]
    """
    require_share("level", level)
    probabilities = []

    def table_of(trainings: list[Training]) -> pd.DataFrame:
        sets = Sets.of(Linearisation(list(map(Predictor, trainings))), level, prior)
        probabilities.append(sets.probabilities)
        return sets.table

    table = Trainings.of(model, X, y, sample_weight, groups, exposure).by_indices("credible sets", table_of, "set")
    # pandas compares attrs with == when it joins frames, which an array would not bear.
    table.attrs["probabilities"] = tuple(np.max(probabilities, axis=0).tolist())
    return table


class Sets(NamedTuple):
    table: pd.DataFrame
    probabilities: Array  # that each input column matters

    @classmethod
    def of(cls, linearisation: Linearisation, level: float, prior: Any = None, p_features: Array | None = None) -> Self:
        """`p_features`, if they are at hand, spare the tests of the columns that they confirm."""
        training = linearisation.training
        if training.low_rank_moves:
            raise ValueError('A low-rank fit selects no columns. Use structure="sparse" to find sets of entries.')
        with one_blas_thread():
            effects = _effects(linearisation, level, None if prior is None else _checked_prior(prior, training))
            effects = _confirmed(linearisation.predictors, effects, level, p_features)
        found = ((members, effect) for effect in effects[::-1] if len(members := _members(effect, level)))
        kept = list(reversed({frozenset(members): (members, effect) for members, effect in found}.values()))
        positions = np.concatenate([np.zeros(0, int), *(members for members, _ in kept)])
        sizes = np.array([len(members) for members, _ in kept], int)
        columns = {
            "set": np.repeat(np.arange(len(kept)), sizes),
            "feature": [training.column_labels[position] for position in positions],
            "probability": np.concatenate([np.zeros(0), *(effect[members] for members, effect in kept)]),
            "purity": np.repeat([_purity(training, members) for members, _ in kept], sizes),
        }
        return cls(
            pd.DataFrame(columns, pd.Index(positions, name="position")), 1 - np.prod(1 - effects.clip(0, 1), axis=0)
        )


def _checked_prior(prior: Any, training: Training) -> Array:
    """With a mean of 1."""
    labels = training.column_labels
    if isinstance(prior, pd.Series) and not is_integer_dtype(prior.index):
        if absent := [label for label in labels if label not in prior.index]:
            raise ValueError(f"prior has no weight for {quoted(absent)}.")
        prior = prior[labels]
    weights = np.asarray(prior, float).ravel()
    if len(weights) != len(labels):
        raise ValueError(f"X has {len(labels):,} columns, but prior has {len(weights):,} weights.")
    if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise ValueError(
            f"prior must be finite and not negative, but is {weights[wrong][0]} for {labels[wrong.argmax()]!r}."
        )
    if not weights.any():
        raise ValueError("prior is zero for every column.")
    return weights / weights.mean()


def _purity(training: Training, members: Array) -> float:
    """A factor counts by the level that is most like the other member."""
    design, positions = training.design, training.columns.coefficients_of(members)
    correlations = np.abs(weighted_gram(design.columns(positions), design.weights)) / design.total_weight
    starts = np.unique(training.columns.owners[positions], return_index=True)[1]
    closest = np.maximum.reduceat(np.maximum.reduceat(correlations, starts), starts, axis=1)
    np.fill_diagonal(closest, 1)
    return float(closest.min())


def _effects(linearisation: Linearisation, level: float, prior: Array | None = None) -> Array:
    """For each single effect, the clearest first, the probability of each input column."""
    training, count = linearisation.training, linearisation.training.columns.count
    favoured = np.zeros(0, int) if prior is None else largest(prior * (prior > 1), MOST_FAVOURED)
    variables = linearisation.variables(favoured, prior)
    if variables.n < 1 or not len(variables.owners):
        return np.zeros((0, count))
    selection = Selection(variables)
    best = selection.best(np.ones(len(variables.owners), bool))
    inflation = linearisation.inflation(variables, best.residuals(variables))
    means = np.zeros((len(best.chosen) + SPARE_EFFECTS, len(variables.owners)))
    means[np.arange(len(best.chosen)), best.chosen] = best.coefficients
    probabilities, evidence = _single_effects(best.moments, variables, means, inflation)
    probabilities = probabilities[np.argsort(-evidence)]
    gram, leads = best.moments.gram, probabilities.argmax(axis=1)
    is_close = gram[leads] ** 2 > LEAST_IN_A_SET**2 * np.outer(gram.diagonal()[leads], gram.diagonal())
    probabilities *= is_close | (variables.owners == variables.owners[leads, None])

    def chance_of_need(effect: Array) -> float:
        """Single effects explore one mode of the posterior. Quite another set of columns may explain y as well."""
        shares = np.bincount(variables.owners, effect, count)
        if not len(members := _members(shares, level)):
            return 1.0
        # A near twin that just missed the set has had its share already, and is no alternative.
        weighed = np.union1d(members, np.flatnonzero(shares > (1 - level) / 10))
        lead = (selection.best(~np.isin(variables.owners, weighed)).cost - best.cost) / inflation
        chance = float(special.expit(lead / 2 - np.log(shares.max())))
        return 1.0 if chance > level else chance

    probabilities *= np.array(list(map(chance_of_need, probabilities)))[:, None]
    if linearisation.tangent.is_at_fit and training.link.basis.block_sizes and len(linearisation.predictors) == 1:
        for effect in progress(training.model, probabilities, "refitting with correlates"):
            if effect.sum() >= level:
                _through_the_link(linearisation.predictors[0], variables, effect)
    return np.array([np.bincount(variables.owners, effect, count) for effect in probabilities])


def _confirmed(predictors: list[Predictor], effects: Array, level: float, p_features: Array | None) -> Array:
    """Single effects trust the likelihood, and a few rows with large noise can make a heavy-tailed column look sure.

    So a column that is a set by itself must pass its test, with the leaders of the other sets held fixed. One that
    fails is left an even chance.
    """
    training, leaders, is_alone = predictors[0].training, effects.argmax(axis=1), effects.max(axis=1) >= level
    is_alone &= True if p_features is None else ~(p_features[leaders] < CONFIRMED)
    if len(predictors) > 1 or not is_alone.any():
        return effects
    held = np.r_[leaders[effects.sum(axis=1) >= level], training.adjusted_for]
    is_held = np.isin(training.columns.owners, held) & training.design.statistics.varies
    p_values = simes(Slopes(predictors[0], Controls.of(training, np.flatnonzero(is_held)), None).tests())
    failed = [place for place in np.flatnonzero(is_alone) if p_values[leaders[place]] > CONFIRMED]
    for place in failed:
        effects[place] *= 1.0 if _has_twin_in_model(training, leaders[place]) else level / 2
    return effects


def _has_twin_in_model(training: Training, column: int) -> bool:
    """Such a twin has taken the column's effect, so that its test can show nothing."""
    design, positions = training.design, training.columns.coefficients_of(column)
    correlations = np.abs(design.transpose_dot(design.columns(positions))[0]) / design.total_weight
    correlations[positions] = 0
    return bool((correlations[training.directions.any(axis=1)] > TWIN).any())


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
            factors = (np.log(variances / priors) + variances * scores**2) / 2 + variables.log_priors
            largest_factor = factors.max()
            ratios = np.exp(factors - largest_factor)
            size = int((sums := ratios.sum(axis=1)).argmax())
            evidence[effect] = largest_factor + np.log(sums[size] / variables.count)
            # An effect that is best taken for negligible would only hand the prior back.
            presence = 0.0 if size == 0 and evidence[effect] < 1 else special.expit(evidence[effect])
            probabilities[effect] = presence * ratios[size] / sums[size]
            means[effect] = probabilities[effect] * variances[size] * scores
            squares[effect] = probabilities[effect] * ((variances[size] * scores) ** 2 + variances[size])
            fitted[effect] = gram @ means[effect]
        if np.abs(probabilities - before).max() < TOLERANCE:
            break
    return probabilities, evidence


def _through_the_link(predictor: Predictor, variables: Variables, shares: Array) -> None:
    """Share an effect's probability among its close correlates, in place, by refitting the model with each in turn.

    Two markers differ by a whole step in the rows where they differ at all, and no tangent follows a curve so far.
    """
    training, design, lead = predictor.training, predictor.training.design, int(shares.argmax())
    used, values = np.flatnonzero(training.directions.any(axis=1)), design.columns(variables.columns)
    correlations = design.weights * values[:, lead] @ values / design.total_weight
    closeness = np.abs(correlations) * (variables.parts == variables.parts[lead])
    close = largest(closeness * (closeness > LEAST_REFITTED), MOST_REFITS)
    present = close[np.isin(variables.columns[close], used)]
    if variables.parts[lead] < 0 or len(close) < 2 or len(present) != 1:
        return
    lines, place, costs = design.columns(used), np.searchsorted(used, variables.columns[present[0]]), []
    for column in (np.sign(correlations[close] * correlations[present]) * values[:, close]).T:
        lines[:, place] = column
        costs.append(_cost_of(predictor, lines, training.directions[used]))
    shares[close] = shares[close].sum() * special.softmax(variables.log_priors[close] - np.array(costs) / 2)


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
    return order[probabilities[order] >= probabilities[order[count]] * (1 - 1e-4)] if count < len(order) else order[:0]
