"""IndexRegressor."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from steinindex._estimators.index_model import LEAST_ROWS, IndexModel
from steinindex._estimators.projection import all_or_nothing
from steinindex._estimators.validation import (
    checked_design,
    checked_per_row,
    checked_response,
    require_choice,
    require_rows,
    require_varying,
)
from steinindex._linalg import weighted_mean
from steinindex._losses import Loss, Poisson, RectifiedPoisson, SquaredError
from steinindex._search.constants import MOST_TIES
from steinindex._search.probes import tamed
from steinindex._typing import Array


class IndexRegressor(RegressorMixin, IndexModel):
    """Regression on a few linear combinations of the columns, through a smooth link that is learnt from the data.

    The model is y = f(Bᵀx) + noise. By default the fit chooses the number of indices, the columns or the rank,
    the smoothness of f and the loss, and turns to ridge and lasso where those predict better.

    Parameters
    ----------
    n_components : int or "auto"
        The number of indices. "auto" chooses from 0 to 8. An integer always gives that many, the best found.
    structure : {"auto", "sparse", "low_rank", "dense"}
        A short list of columns, a matrix or tensor of low rank, or small weights on many columns.
    link : {"auto", "linear", "monotone"}
        "auto" is any smooth function, and a straight line unless the data say otherwise. The others use one index.
    loss : {"auto", "squared_error", "robust", "poisson"}
        "auto" discounts outliers if there are any, still predicts the mean when the noise is skewed, and treats
        counts with many zeros as Poisson.
        "robust" predicts the centre of the bulk. "poisson" is for counts and never predicts below zero.
    density : "auto", a density, or one for each column
        The distribution of X, as in `steinindex.densities`. Its score gives a further start; "auto"
        uses the Gaussian score alone, which finds as much.
    n_nonzero : int, optional
        Use exactly this many columns.
    rank : int, optional
        Give each direction exactly this rank.
    always_include : names, positions or a mask, optional
        Columns that stay in the model. Constant columns never do.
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
        0 if nothing explains y; the fit then issues a `NoSignalWarning` and predicts a constant.
    mean_ : array shaped like a sample
        What `transform` subtracts.
    link_ : callable
        f, such that `predict(X)` is `link_(transform(X))`.
    support_ : mask shaped like a sample
        The columns that prediction uses.
    selected_ : mask shaped like a sample
        The short list of the sparse search, even when the model is dense.
    feature_importances_ : array shaped like a sample
        Each column's typical effect per standard deviation, scaled to sum to 1.
    structure_ : {"sparse", "low_rank", "dense", "none"}
    loss_ : {"squared_error", "robust", "poisson"}
    rank_ : int or None
        The largest rank of a direction, if the structure is of low rank.
    factors_ : (left, right) or None
        Of shapes (n_components_, d₁, rank_) and (n_components_, d₂, rank_): direction a, or a tensor's squarest
        unfolding, is `left[a] @ right[a].T`.

    Examples
    --------
    >>> from steinindex import IndexRegressor
    >>> from steinindex.datasets import make_index_model
    >>> X, y, truth = make_index_model(300, 1000, link="f2")
    >>> model = IndexRegressor().fit(X, y)
    >>> bool((model.support_ == (truth[0] != 0)).all())
    True
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        structure: str = "auto",
        link: str = "auto",
        loss: str = "auto",
        density: Any = "auto",
        n_nonzero: int | None = None,
        rank: int | None = None,
        always_include: Any = None,
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_components,
            structure=structure,
            link=link,
            density=density,
            n_nonzero=n_nonzero,
            rank=rank,
            always_include=always_include,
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
        y : array of shape (n,)
        sample_weight : array of shape (n,), optional
            A weight of 2 acts as a repeated row.
        groups : array of shape (n,), optional
            Labels of rows that belong together, such as one subject's. They are held out together.
        exposure : array of shape (n,), optional
            With `loss="poisson"`, the time or size over which each count arose.
        """
        require_choice("loss", self.loss, ("auto", "squared_error", "robust", "poisson"))
        design = checked_design(self, X, sample_weight, reset=True)
        y = checked_response(self, y, design)
        require_rows(design, LEAST_ROWS)
        require_varying(y, design)
        exposure = self._checked_exposure(exposure, design.n_rows)
        y = np.where(design.weights > 0, y, y[design.weights.argmax()])  # rows without weight must not matter at all
        loss, shift, scale = self._scaled_loss(y, design.weights, exposure)
        self._fit(design, loss, self.loss, groups, [exposure, y])
        self.link_ = replace(self.link_, shift=shift, scale=scale)
        return self

    def predict(self, X: Any, exposure: Any = None) -> Array:
        """The expected y. For counts it is per unit of exposure, unless `exposure` is given."""
        indices = self._indices(X)
        return self.link_(indices) * self._checked_exposure(exposure, len(indices))

    def _scaled_loss(self, y: Array, weights: Array, exposure: Array) -> tuple[Loss, float, float]:
        """A loss whose means are of order 1, with the shift and scale that return them to the units of y."""
        if self.loss == "poisson" or (self.loss == "auto" and self.link != "linear" and _are_low_counts(y, weights)):
            if y.min() < 0:
                raise ValueError(f'loss="poisson" needs counts, but y is negative in row {y.argmin()}.')
            rate = float(weights @ y / (weights @ exposure))
            return (Poisson if self.loss == "poisson" else RectifiedPoisson)(y, weights, rate * exposure), 0.0, rate
        bulk = tamed(y, weights)
        centre = float(weighted_mean(bulk, weights))
        size = np.abs(bulk - centre).max()  # so that the squares neither overflow nor vanish
        scale = float(size * np.sqrt(weighted_mean(((bulk - centre) / size) ** 2, weights)))
        return SquaredError((y - centre) / scale, weights), centre, scale

    def _checked_exposure(self, exposure: Any, n_rows: int) -> Array:
        if exposure is None:
            return np.ones(n_rows)
        if self.loss != "poisson":
            raise ValueError(f'exposure needs loss="poisson"; got loss={self.loss!r}.')
        exposure = checked_per_row(exposure, "exposure", n_rows)
        if exposure.min() <= 0:
            raise ValueError(f"exposure must be positive, but is {exposure.min()} in row {exposure.argmin()}.")
        return exposure


def _are_low_counts(y: Array, weights: Array) -> bool:
    """Counts that are often zero. Their variance follows their mean, and a robust loss would settle on the zeros."""
    seen = y[weights > 0]
    return bool(
        seen.min() == 0 and seen.max() > 1 and not (seen % 1).any() and weighted_mean(y == 0, weights) > MOST_TIES
    )
