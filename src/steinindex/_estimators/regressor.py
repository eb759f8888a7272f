"""IndexRegressor."""

from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean
from steinindex._design import Design
from steinindex._estimators.index_model import IndexModel
from steinindex._estimators.projection import all_or_nothing
from steinindex._estimators.responses import are_several, fit_responses, link_input, mean_r2, responses_like
from steinindex._estimators.validation import (
    checked_per_row,
    checked_response,
    refuse_rates_to_scorers,
    require_choice,
    require_same_order,
    require_share,
    require_varying,
)
from steinindex._likelihoods import LOSSES, SCALING_LOSSES, Response
from steinindex._search.search import Result


class IndexRegressor(RegressorMixin, IndexModel):
    """Regression on a few linear combinations of the columns, through a smooth link that is learnt from the data.

    The index model is y ~ likelihood(η), with η = Σⱼ gⱼ(xⱼ) + f(Bᵀx). By default the fit chooses the likelihood, the
    indices with their columns or rank, the terms gⱼ and every smoothness. The fitted attributes describe that model.
    Predictions come from a stack, which mixes it with ridge, a kernel and other members by their held-out loss. If you
    fix the form, by `n_components`, `structure`, `link`, `n_nonzero`, `rank`, `additive` or `positive`, the index
    model predicts alone.

    Parameters
    ----------
    n_components : int or "auto"
        The number of indices. "auto" chooses from 0 to 8. An integer always gives that many, the best found.
    structure : {"auto", "sparse", "low_rank", "dense"}
        A short list of columns, a matrix or tensor of low rank, or small weights on many columns.
    link : {"auto", "linear", "monotone"}
        "auto" is any smooth function, and a straight line unless the data say otherwise. The others use one index.
    loss : {"auto", "squared_error", "robust", "poisson", "negative_binomial", "tweedie", "binomial"}
        The likelihood. "auto" chooses from y's support and the evidence, and predicts the mean. "robust" predicts the
        centre of the bulk. The next three are for counts and amounts, and "binomial" is for proportions.
    n_nonzero : int, optional
        Use exactly this many columns. Each level that is picked from a factor counts as one.
    rank : int, optional
        Give each direction exactly this rank.
    always_include : names, positions or a mask, optional
        Columns that stay in the indices, without a penalty. Constant columns never do.
    adjust_for : names, positions or a mask, optional
        Columns that always get a term and never enter an index, such as confounders.
    additive : "auto" or False
        Whether terms are added where the indices leave evidence for them, and the stack predicts.
    positive : bool
        Whether the directions may have no negative entry, as for a mixture of exposures. The link may rise or fall.
        "auto" then gives at most one index, and among a few columns only the constraint sets a weight to zero.
    weight_kind : {"sampling", "frequency"}
        The scale of sampling weights changes nothing. A frequency weight of 2 is a repeated row. Repeats that
        cannot be chance, as of a continuous y, are held out together and count once as evidence for the form.
    cv : int, splitter or list of (train, test), optional
        Folds for the internal choices; 5 by default. Pass a splitter when rows are dependent, as in a time series.
    random_state : int, RandomState or None
        Decides the folds of rows that tie in y.
    n_jobs : int, optional
        Threads for passes over a large X, with -1 for all cores. By default, as many as BLAS may use.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    components_ : array of shape (n_components_, *sample shape)
        Directions of unit norm, in the units of X, the most influential first.
    n_components_ : int
        If a test at 5% finds no signal it is 0, and the fit issues a `NoSignalWarning`.
    coefficient_names_ : array shaped like a component
        Such as "dose" or "site=south". A factor has a coefficient for each level but the first.
    terms_ : dict
        For each column with a term, by name or else position, a function from its values to what they add to η.
    mean_ : array shaped like a component
        What `transform` subtracts.
    link_ : callable
        f, such that `predict(X)` is `link_(transform(X))`.
    support_ : mask shaped like a sample
        The columns that the index model uses, in an index or a term. The stack may use all of them.
    selected_ : mask shaped like a sample
        The short list of columns, even when the model is dense.
    feature_importances_ : array shaped like a sample
        Each column's typical effect per standard deviation, scaled to sum to 1.
    structure_ : {"sparse", "low_rank", "dense", "additive", "none"}
        That of the indices. "additive" has only terms.
    members_ : dict
        Each member's share of the prediction, the largest first. The names are "index", "constant", "short list",
        "ridge", "prior", "terms" and "kernel". A member that is the index model is listed only as "index".
    held_out_scores_ : dict
        For "index" and "stack", the measure of `score` on rows that the fit held out. The shares were chosen on those
        rows, so the stack's is a little high in small samples.
    loss_ : str
        The likelihood that was used.
    variance_shape_ : float
        a in the variance μ + a μ² of "negative_binomial", or μᵃ of "tweedie"; otherwise 0.
    fitted_with_ : tuple
        Which of "sample_weight", "groups" and "exposure" the fit used. Inference, plots and the report need the same.
    rank_ : int or None
        The largest rank of a direction, if the structure is of low rank.
    factors_ : (left, right) or None
        Of shapes (n_components_, d₁, rank_) and (n_components_, d₂, rank_): direction a, or a tensor's squarest
        unfolding, is `left[a] @ right[a].T`.
    estimators_ : dict
        Only with several responses: for each, by name or else position, a fitted model of that response alone.
        `terms_` then has a dict for each response with terms, `loss_` and `variance_shape_` are tuples, and
        `structure_` is "mixed" if the responses differ in it. `members_` and `held_out_scores_` are their means.
    shares_indices_ : mask of the responses
        Likewise: those that use the shared indices, which come first in `components_`. Any other was predicted better
        by a search of its own, and its indices follow.

    Examples
    --------
    >>> from steinindex import IndexRegressor
    >>> from steinindex.datasets import make_index_model
    >>> X, y, truth = make_index_model(300, 1000, link="f2")
    >>> model = IndexRegressor().fit(X, y)
    >>> bool((model.support_ == (truth[0] != 0)).all())
    True
    """

    estimators_: dict[Any, Self]

    # So that with metadata routing, an exposure reaches the score as well as the fit.
    __metadata_request__fit = __metadata_request__score = {"exposure": True}

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        structure: str = "auto",
        link: str = "auto",
        loss: str = "auto",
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
        self.loss = loss

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, exposure: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (n, d), or an array of shape (n, d₁, d₂, …)
            NaN, NaT and masked cells are gaps. Text, category and Boolean columns of a frame are factors.
        y : array of shape (n,), or an array or frame of shape (n, responses)
            Several responses may be in unlike units, and have NaN for gaps.
        sample_weight : array of shape (n,), optional
            Read as `weight_kind` says.
        groups : array of shape (n,), optional
            Labels of rows that belong together, such as one subject's. They are held out together.
        exposure : array of shape (n,), optional
            The time or size over which each count or amount arose.
        """
        require_choice("loss", self.loss, LOSSES)
        require_same_order(X, y=y, sample_weight=sample_weight, groups=groups, exposure=exposure)
        design = self._design_to_fit(X, sample_weight)
        exposure = None if exposure is None else checked_exposure(exposure, design.n_rows)
        # An earlier fit may have had another number of responses.
        for name in "estimators_", "shares_indices_", "_spread":
            self.__dict__.pop(name, None)
        if are_several(y):
            fit_responses(self, design, y, groups, exposure)
        else:
            y = checked_response(self, y, design)
            require_varying(y, design)
            response = Response.of(y, design.weights, exposure, self.loss, self.link == "linear")
            self._fit(design, response.pilot(), response, groups)
        self._remember(design, groups, exposure)
        return self

    def predict(self, X: Any, exposure: Any = None) -> Array:
        """The expected y. If the fit had an exposure it is per unit of that, unless `exposure` is given."""
        require_same_order(X, exposure=exposure)
        indices = self._link_input(X)
        return (self.link_(indices).T * self._exposure_for(exposure, len(indices))).T

    def predict_terms(self, X: Any) -> pd.DataFrame:
        """What each term adds to η, then as "(stack)" what the other members do, and as "(link)" what the indices do.

        They sum to η, the mean of y for `loss_` "squared_error" and "robust". `link_.inverse_link` names the scale.
        With several responses, the columns have a first level that names the response.
        """
        if not self._has_several:
            return super().predict_terms(X)
        return pd.concat({name: own.predict_terms(X) for name, own in self.estimators_.items()}, axis=1)

    def predict_interval(self, X: Any, level: float = 0.9, exposure: Any = None) -> Array:
        """For each row, the lower and the upper end of an interval that holds a new y with probability `level`.

        The width follows the prediction, and any columns that move the spread of y. It comes from the residuals of
        held-out rows, or of held-out groups if the fit had groups, so it includes the model's own error. It is wider
        for a row with gaps, or past the fitted range. The ends keep to the support of y, and are whole numbers if y's
        are. `exposure` is as for `predict`. Several responses give an array of shape (n, responses, 2).

        Examples
        --------
        >>> from steinindex import IndexRegressor
        >>> from steinindex.datasets import make_index_model
        >>> X, y, _ = make_index_model(4000, 20, link="f2")
        >>> lower, upper = IndexRegressor().fit(X[:2000], y[:2000]).predict_interval(X[2000:], level=0.9).T
        >>> round(float(((lower <= y[2000:]) & (y[2000:] <= upper)).mean()), 1)
        0.9
        """
        require_share("level", level)
        require_same_order(X, exposure=exposure)
        design = self._design_like_training(X)
        if self._has_several:
            return np.stack([own._interval(design, level, exposure) for own in self.estimators_.values()], axis=1)
        return self._interval(design, level, exposure)

    def _interval(self, design: Design, level: float, exposure: Any) -> Array:
        if not hasattr(self, "_spread"):
            raise ValueError("The model was saved by a version without prediction intervals. Fit it again.")
        rows, exposure = self._read(design), self._exposure_for(exposure, design.n_rows)
        mean = self.link_(self._joined(*self._parts(rows))) * exposure
        low, high = self.link_.support
        if self._spread.is_binary:
            share, tail = (mean - low) / (high - low), (1 - level) / 2
            return np.where(np.column_stack([share >= 1 - tail, share > tail]), high, low)
        numbers = self._numbers_of(design, np.array(list(self._spread.terms), int))
        of_gaps = self._gap_variances(design) * exposure**2
        return self._spread.interval(mean, numbers, level, rows.remoteness, of_gaps).clip(low, high)

    def _held_out_score(self, result: Result, means: Array) -> float:
        response, rows = result.stack.response, result.stack.folds.rows
        assert response is not None
        weights, unit = result.held_weights, response.gaussian.scale
        y, errors = response.y[rows] / unit, (response.y[rows] - means * response.sizes[rows]) / unit
        return float(1 - weights @ errors**2 / (weights @ (y - weighted_mean(y, weights)) ** 2 + 1e-300))

    def score(self, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None) -> float:
        """R² of the expected y, or its mean over several responses. A fit with an exposure needs one here too."""
        require_same_order(X, y=y, sample_weight=sample_weight)
        predictions = self.predict(X, exposure)
        if "exposure" in self.fitted_with_ and exposure is None:
            raise ValueError(
                "The model predicts rates, so score needs the exposure of these rows, or exposure=1 if y holds rates. "
                "In cross-validation, call sklearn.set_config(enable_metadata_routing=True) and pass "
                'params={"exposure": ...}.'
            )
        if not self._has_several:
            return float(r2_score(y, predictions, sample_weight=sample_weight))
        return mean_r2(responses_like(self, y, len(predictions)), predictions, sample_weight)

    @property
    def _has_several(self) -> bool:
        return hasattr(self, "estimators_")

    def _link_input(self, X: Any) -> Array:
        return link_input(self, self._design_like_training(X)) if self._has_several else super()._link_input(X)

    @property
    def _n_features_out(self) -> int:
        return vars(self)["link_"].width if self._has_several else super()._n_features_out

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _exposure_for(self, exposure: Any, n_rows: int) -> Array:
        if exposure is not None and "exposure" not in self.fitted_with_ and self.loss not in SCALING_LOSSES:
            raise ValueError('exposure needs a model that was fitted with one, or with loss="poisson".')
        if exposure is None and "exposure" in self.fitted_with_:
            refuse_rates_to_scorers()
        return checked_exposure(1.0 if exposure is None else exposure, n_rows)


def checked_exposure(exposure: Any, n_rows: int) -> Array:
    exposure = checked_per_row(
        np.full(n_rows, exposure) if isinstance(exposure, Real) else exposure, "exposure", n_rows
    )
    if exposure.min() <= 0:
        raise ValueError(f"exposure must be positive, but is {exposure.min()} in row {exposure.argmin()}.")
    return exposure
