"""IndexSurvival."""

from typing import Any, Self

import numpy as np
import pandas as pd

from steinindex._common.aliases import Array
from steinindex._common.wording import quoted
from steinindex._design import Design
from steinindex._estimators.index_model import IndexModel
from steinindex._estimators.projection import all_or_nothing
from steinindex._estimators.survival_times import (
    checked_times,
    cox_likelihood,
    require_comparisons,
    strata_of,
    within_strata,
)
from steinindex._estimators.validation import checked_weights, require_same_order
from steinindex._likelihoods import Cox, Likelihood
from steinindex._predictor.baseline import Baseline
from steinindex._search.search import Result


class IndexSurvival(IndexModel):
    """Censored times to an event, with a log hazard that is smooth in a few linear combinations of the columns.

    The hazard is λ₀(t) exp(η), with η = Σⱼ gⱼ(xⱼ) + f(Bᵀx) and a baseline λ₀ of any shape for each stratum. The fit
    maximises Cox's partial likelihood, with Efron's rule for ties. The parameters and attributes are those of
    `IndexRegressor`, without `loss` and those that go with it.

    Attributes
    ----------
    baselines_ : dict
        For each stratum, or for None if there are no strata, a function from times to the cumulative hazard at η = 0.
    link_ : callable
        Such that `predict(X)` is `link_(transform(X))`.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from steinindex import IndexSurvival
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((400, 200))
    >>> time = rng.exponential(np.exp(X[:, 1] - X[:, 0]))
    >>> model = IndexSurvival().fit(X, pd.DataFrame({"event": time < 2, "time": time.clip(max=2)}))
    >>> np.flatnonzero(model.support_).tolist(), model.predict_survival(X, [0.5, 1.0]).shape
    ([0, 1], (400, 2))
    """

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X, sample_weight, groups
            As for `IndexRegressor.fit`.
        y : frame or structured array
            `event` is true where the event happened at `time`, and false where the row was censored then. With `entry`,
            a row is at risk only after that time. With `stratum`, each of its labels has a baseline of its own.
            scikit-survival's array of a Boolean and a time may have any names.
        """
        require_same_order(X, y=y, sample_weight=sample_weight, groups=groups)
        design = self._design_to_fit(X, sample_weight)
        times = checked_times(y, design.n_rows)
        likelihood = cox_likelihood(times, design.weights, self.weight_kind == "frequency")
        require_comparisons(likelihood)
        result, setting = self._fit(design, likelihood, None, groups)
        assert isinstance(fitted := setting.task.likelihood, Cox)
        self.baselines_ = _baselines(fitted, _as_for_new_rows(result), strata_of(times)[1])
        self._remember(design, groups)
        self._fields = times.dtype.names
        return self

    def predict(self, X: Any) -> Array:
        """The risk score η: the log of the hazard, less its mean over the fitted rows. Higher means sooner."""
        indices = self._link_input(X)
        return self.link_(indices)

    def predict_survival(self, X: Any, times: Any, strata: Any = None) -> Array:
        """The chance of no event up to and including each of the `times`, of shape (n, times).

        It stays level after the last event that was fitted. A model with strata needs `strata`: one label, or one for
        each row.
        """
        require_same_order(X, strata=strata)
        risk = self.predict(X)
        return self._survival(risk, _checked_horizons(times), *self._strata_for(strata, len(risk)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance: how often, of two rows at risk in one stratum, the first to fail has more risk."""
        require_same_order(X, y=y, sample_weight=sample_weight)
        risk = self.predict(X)
        weights = np.ones(len(risk)) if sample_weight is None else checked_weights(sample_weight, len(risk))
        likelihood = cox_likelihood(checked_times(y, len(risk)), weights)
        require_comparisons(likelihood)
        return likelihood.risk_sets.concordance(risk, weights)

    def _held_out_score(self, result: Result, means: Array) -> float:
        assert isinstance(likelihood := result.stack.folds.held_out(result.stack.task).likelihood, Cox)
        return likelihood.risk_sets.concordance(means, likelihood.weights)

    def _survival(self, risk: Array, times: Array, codes: Array, labels: list[Any]) -> Array:
        baselines = np.array([self.baselines_[label](times) for label in labels])
        return np.exp(-np.exp(risk.clip(-300, 300))[:, None] * baselines[codes])

    def _informative(self, design: Design, likelihood: Likelihood) -> Design:
        assert isinstance(likelihood, Cox)
        return within_strata(design, likelihood.strata)

    def _strata_for(self, strata: Any, n_rows: int) -> tuple[Array, list[Any]]:
        if (strata is None) != (None in self.baselines_):
            if strata is None:
                raise ValueError(f"The model has strata, so pass strata too: {quoted(self.baselines_)}.")
            raise ValueError("The model was fitted without a stratum in y, so strata must be None.")
        given = np.asarray(strata, object)
        if given.shape not in ((), (n_rows,)):
            raise ValueError(f"X has {n_rows} rows, but strata has shape {given.shape}: the lengths must match.")
        if strata is None:
            return np.zeros(n_rows, int), [None]
        codes, labels = pd.factorize(np.broadcast_to(given, n_rows), use_na_sentinel=False)
        if unknown := [label for label in labels if label not in self.baselines_]:
            raise ValueError(f"The model has no baseline for {quoted(unknown)}, only for {quoted(self.baselines_)}.")
        return codes, labels.tolist()


def _as_for_new_rows(result: Result) -> Array:
    """η of the fitted rows. A shrunk fit orders those too well, which would make the baseline too steep."""
    stack = result.stack
    eta = np.sum([share * stack.members[name].model.eta for name, share in stack.shares.items()], axis=0)
    if len(stack.members) > 1 or result.model.structure == "dense":
        eta[result.held_rows, 0] = stack.held_out_means["stack"]
    return eta


def _baselines(likelihood: Cox, eta: Array, labels: list[Any]) -> dict[Any, Baseline]:
    sets, profile = likelihood.risk_sets, likelihood.profile(eta)
    steps = sets.times, profile.increments * np.exp(-profile.level), sets.over_events(likelihood.weights)
    ends = np.searchsorted(sets.strata, np.arange(len(labels) + 1))
    return {
        labels[code]: Baseline.of(*(own[ends[code] : ends[code + 1]] for own in steps))
        for code in np.unique(likelihood.strata[likelihood.weights > 0])
    }


def _checked_horizons(times: Any) -> Array:
    given = np.atleast_1d(times)
    if given.ndim > 1 or given.dtype.kind not in "iuf" or not (given >= 0).all():
        raise ValueError(f"times must be a number or a list of numbers, none negative or NaN; got {times!r}.")
    return given.astype(np.float64)
