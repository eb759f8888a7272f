"""IndexSurvival."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from steinindex._common.aliases import Array
from steinindex._common.warning_types import NO_SIGNAL_IGNORED
from steinindex._common.wording import quoted
from steinindex._design import Design
from steinindex._design.dependence import FEWEST_GROUPS
from steinindex._design.units import Units
from steinindex._estimators.index_model import IndexModel
from steinindex._estimators.planning import Setting
from steinindex._estimators.projection import all_or_nothing
from steinindex._estimators.survival_times import (
    checked_times,
    cox_likelihood,
    require_comparisons,
    strata_of,
    with_events,
    within_strata,
)
from steinindex._estimators.validation import checked_groups, checked_weights, require_same_order, require_share
from steinindex._likelihoods import Cox, Likelihood
from steinindex._predictor.baseline import Baseline
from steinindex._predictor.hazard_errors import HazardErrors
from steinindex._predictor.incidence import Causes, incidence, time_of_incidence
from steinindex._search.search import Result

ROWS_PER_COEFFICIENT, MOST_COEFFICIENTS = 10, 60  # whose errors an interval allows for
BENDS = 2  # degrees of freedom of a typical fitted curve, beyond its line


class IndexSurvival(IndexModel):
    """Censored times to an event, with a log hazard that is smooth in a few linear combinations of the columns.

    The hazard is λ₀(t) exp(η), with η = Σⱼ gⱼ(xⱼ) + f(Bᵀx) and a baseline λ₀ of any shape for each stratum. The fit
    maximises Cox's partial likelihood, with Efron's rule for ties. The parameters and attributes are those of
    `IndexRegressor`, without `loss` and those that go with it.

    Parameters
    ----------
    cause : label, optional
        For competing risks. `event` then holds 0 for a censored time and a code for each cause, and the model is that
        of this cause's hazard. All the other causes together get a second model, which predictions allow for.

    Attributes
    ----------
    competing_ : IndexSurvival or None
        That second model.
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

    _errors: HazardErrors | None  # None in a model that was saved without them

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        structure: str = "auto",
        link: str = "auto",
        cause: Any = None,
        n_nonzero: int | None = None,
        rank: int | None = None,
        always_include: Any = None,
        adjust_for: Any = None,
        additive: str | bool = "auto",
        positive: bool = False,
        weight_kind: str = "sampling",
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_components,
            structure=structure,
            link=link,
            n_nonzero=n_nonzero,
            rank=rank,
            always_include=always_include,
            adjust_for=adjust_for,
            additive=additive,
            positive=positive,
            weight_kind=weight_kind,
            cv=cv,
            random_state=random_state,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.cause = cause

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
        times = checked_times(y, design.n_rows, self.cause)
        likelihood = cox_likelihood(times, design.weights, self.weight_kind == "frequency")
        require_comparisons(likelihood)
        result, setting = self._fit(design, likelihood, None, groups)
        assert isinstance(fitted := setting.task.likelihood, Cox)
        eta, labels = result.eta_as_for_new_rows, strata_of(times)[1]
        self.baselines_ = _baselines(fitted, eta, labels)
        self._errors = self._errors_of(setting, eta, labels, checked_groups(groups, design.n_rows))
        self._remember(design, groups)
        self._fields, self.competing_ = times.dtype.names, None
        if (competes := times["event"] == 2).any():
            others = with_events(times, competes)
            # That other causes have no signal is no reason to warn of this one.
            with NO_SIGNAL_IGNORED.held():
                self.competing_ = clone(self).set_params(cause=None).fit(X, others, sample_weight, groups)
        return self

    def predict(self, X: Any) -> Array:
        """The risk score η: the log of the hazard, less its mean over the fitted rows. Higher means sooner."""
        indices = self._link_input(X)
        return self.link_(indices)

    def predict_survival(self, X: Any, times: Any, strata: Any = None) -> Array:
        """The chance of no event up to and including each of the `times`, of shape (n, times).

        With competing causes it is the chance of no event of any cause. It stays level after the last event that was
        fitted. A model with strata needs `strata`: one label, or one for each row.
        """
        require_same_order(X, strata=strata)
        risks, times = [model.predict(X) for model in self._causes], _checked_horizons(times)
        return self._survival(risks, times, *self._strata_for(strata, len(risks[0])))

    def predict_survival_function(self, X: Any, strata: Any = None) -> Array:
        """For each row, a function from times to its chance of no event, as scikit-survival's scorers expect."""
        require_same_order(X, strata=strata)
        risks = np.array([model.predict(X) for model in self._causes])
        codes, labels = self._strata_for(strata, risks.shape[1])

        def of_row(row: int, times: Any) -> Array:
            survival = self._survival(
                list(risks[:, [row]]), _checked_horizons(times), np.zeros(1, int), [labels[codes[row]]]
            )
            return survival.reshape(np.shape(times))

        return np.array([partial(of_row, row) for row in range(len(codes))], object)

    def predict_survival_interval(self, X: Any, times: Any, level: float = 0.95, strata: Any = None) -> Array:
        """Pointwise confidence intervals for `predict_survival`, of shape (n, times, 2).

        They allow for the errors of the baseline, of the coefficients and of the curves, and for gaps in X. Of many
        columns, only the most important count.
        """
        require_share("level", level)
        require_same_order(X, strata=strata)
        design, times = self._design_like_training(X), _checked_horizons(times)
        by_stratum = self._strata_for(strata, design.n_rows)
        parts = [model._hazards_with_errors(design, times, *by_stratum) for model in self._causes]
        hazards, errors = np.array(parts).swapaxes(0, 1)
        total = hazards.sum(axis=0)
        reach = stats.norm.isf((1 - level) / 2) * np.linalg.norm(hazards / (total + 1e-300) * errors, axis=0)
        return np.exp(-total[:, :, None] * np.exp(np.multiply.outer(reach.clip(max=100), [1, -1])))

    def predict_incidence(self, X: Any, times: Any, strata: Any = None) -> Array:
        """The chance of an event of the `cause` by each of the `times`, when others may come first: (n, times)."""
        times = _checked_horizons(times)
        return self._by_stratum(X, strata, lambda causes: incidence(causes, times))

    def predict_time(self, X: Any, quantile: float = 0.5, strata: Any = None) -> Array:
        """The time by which this share of such rows has had the event, or infinity if the fitted times never get there.

        With competing causes it is the time at which `predict_incidence` reaches that share.
        """
        require_share("quantile", quantile)
        return self._by_stratum(X, strata, lambda causes: time_of_incidence(causes, quantile))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance: how often, of two rows at risk in one stratum, the first to fail has more risk."""
        require_same_order(X, y=y, sample_weight=sample_weight)
        risk = self.predict(X)
        weights = np.ones(len(risk)) if sample_weight is None else checked_weights(sample_weight, len(risk))
        likelihood = cox_likelihood(checked_times(y, len(risk), self.cause), weights)
        require_comparisons(likelihood)
        return likelihood.risk_sets.concordance(risk, weights)

    def _held_out_score(self, result: Result, means: Array) -> float:
        assert isinstance(likelihood := result.stack.folds.held_out(result.stack.task).likelihood, Cox)
        return likelihood.risk_sets.concordance(means, likelihood.weights)

    @property
    def _causes(self) -> list["IndexSurvival"]:
        check_is_fitted(self, "baselines_")
        return [self] if self.competing_ is None else [self, self.competing_]

    def _hazards(self, risk: Array, times: Array, codes: Array, labels: list[Any]) -> Array:
        """Cumulative, of this model's cause."""
        baselines = np.array([self.baselines_[label](times) for label in labels])
        return _ratios(risk)[:, None] * baselines[codes]

    def _survival(self, risks: list[Array], times: Array, codes: Array, labels: list[Any]) -> Array:
        hazards = [model._hazards(risk, times, codes, labels) for model, risk in zip(self._causes, risks, strict=True)]
        return np.exp(-np.sum(hazards, axis=0))

    def _by_stratum(self, X: Any, strata: Any, function: Callable[[Causes], Array]) -> Array:
        require_same_order(X, strata=strata)
        ratios = [(_ratios(model.predict(X)), model.baselines_) for model in self._causes]
        codes, labels = self._strata_for(strata, len(ratios[0][0]))
        parts = [
            function([(each[rows], baselines[labels[code]]) for each, baselines in ratios])
            for code, rows in _rows_by_code(codes).items()
        ]
        return np.concatenate(parts)[np.argsort(np.argsort(codes, kind="stable"))]

    def _errors_of(self, setting: Setting, eta: Array, labels: list[Any], groups: Array | None) -> HazardErrors:
        design, likelihood = setting.whole, setting.task.likelihood
        assert isinstance(likelihood, Cox)
        # The fit has a column for every level of a factor, and the stored model has one less.
        contrasts = setting.task.columns.contrasts_of(np.arange(self._columns.count))
        order = np.argsort(-self.feature_importances_.ravel()[self._columns.owners], kind="stable")
        room = int(min(likelihood.n_informative / ROWS_PER_COEFFICIENT, MOST_COEFFICIENTS))
        is_wanted = design.statistics.varies[contrasts] & (
            self.support_.ravel()[self._columns.owners] | (len(order) <= room)
        )
        positions = np.sort(order[is_wanted[order]][:room])
        values = design.columns(contrasts[positions]) * design.statistics.scale[contrasts[positions]]
        n_curves = len(self.terms_) + self.n_components_ * bool(self.link_.basis.block_sizes)
        units, weights = Units.of(likelihood.weights, self.weight_kind == "frequency", groups)
        units = units if units.count >= FEWEST_GROUPS else replace(units, groups=None)
        return HazardErrors.of(likelihood.reweighted(weights), units, positions, values, eta, BENDS * n_curves, labels)

    def _hazards_with_errors(
        self, design: Design, times: Array, codes: Array, labels: list[Any]
    ) -> tuple[Array, Array]:
        """The standard errors are of their logs."""
        if (errors := self._errors) is None:
            raise ValueError("This model was saved without what intervals need. Fit it again.")
        rows, directions = self._read(design), np.zeros((self.mean_.size, errors.root.shape[1]))
        risk = self.link_(self._joined(*self._parts(rows)))
        directions[errors.positions] = errors.root[:-1]
        projections = replace(self._reader, directions=directions).read(design).indices
        variances = np.zeros((len(risk), len(times))) + self._gap_variances(design)[:, None]
        for code, members in _rows_by_code(codes).items():
            variances[members] += errors.variances(projections[members], risk[members], times, labels[code])
        return self._hazards(risk, times, codes, labels), np.sqrt(variances)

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


def _ratios(risk: Array) -> Array:
    return np.exp(risk.clip(-300, 300))


def _rows_by_code(codes: Array) -> dict[int, Array]:
    return pd.Series(codes).groupby(codes).indices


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
