"""IndexClassifier."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from steinindex._common.aliases import Array
from steinindex._common.wording import quoted
from steinindex._estimators.index_model import IndexModel
from steinindex._estimators.projection import all_or_nothing
from steinindex._estimators.validation import checked_response, require_same_order
from steinindex._likelihoods import Multinomial, Ordinal, class_probabilities
from steinindex._search.search import Result

MOST_CLASSES = 50


class IndexClassifier(ClassifierMixin, IndexModel):
    """Classification on a few linear combinations of the columns, with log odds that are smooth in them.

    The parameters and attributes are those of `IndexRegressor`, without `loss` and those that go with it. There may be
    up to 50 classes. `link="monotone"` needs two classes, or ordered ones.

    Ordered classes get cumulative logits: the log odds that y is above the k-th class are η − θₖ. So one index and one
    curve serve all classes, and each feature has one odds ratio.

    Parameters
    ----------
    order : list, optional
        The classes from the lowest to the highest. By default it is that of y, if y is an ordered `Categorical`.
    reference : label, optional
        The class that odds are against. Of two classes, effects are on the other one. By default it is the lowest, or
        the first in sorted order. It leaves predictions as they are.

    Attributes
    ----------
    classes_ : array
        The labels, sorted, in the order of the columns of `predict_proba`.
    order_ : array or None
        The labels from the lowest to the highest, if `loss_` is "ordinal". `link_.cutpoints` then holds θ.
    reference_ : label
    link_ : callable
        Such that `predict_proba(X)` is `link_(transform(X))`.

    Examples
    --------
    >>> from steinindex import IndexClassifier
    >>> from steinindex.datasets import make_index_model
    >>> X, signal, truth = make_index_model(400, 1000, link=lambda u: u, noise=0.0)
    >>> model = IndexClassifier().fit(X, signal > 0)  # one bit of each measurement
    >>> bool((model.support_ == (truth[0] != 0)).all())
    True
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        structure: str = "auto",
        link: str = "auto",
        order: Any = None,
        reference: Any = None,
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
        self.order = order
        self.reference = reference

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model to labels y of any type. The other arguments are as for `IndexRegressor.fit`."""
        require_same_order(X, y=y, sample_weight=sample_weight, groups=groups)
        design = self._design_to_fit(X, sample_weight)
        order = _order_of(y) if self.order is None else self.order
        y = checked_response(self, y, design, dtype=None)
        check_classification_targets(y)
        classes = np.unique(y[design.weights > 0])
        if len(classes) == 1:
            raise ValueError(f"y is constant: it has one class ({classes[0]}), and at least two are needed.")
        if len(classes) > MOST_CLASSES:
            raise ValueError(
                f"y has {len(classes)} classes, and the limit is {MOST_CLASSES}. Is it a quantity or an ID?"
            )
        codes = np.searchsorted(classes, y).clip(max=len(classes) - 1)
        ranks = None if order is None else _ranks(order, classes)
        self.reference_ = classes[_reference(self.reference, classes, ranks)]
        self.classes_, self.order_ = classes, None
        if ranks is None or len(classes) == 2:
            self._fit(design, Multinomial(codes, design.weights, len(classes)), None, groups)
        else:
            self.order_ = classes[np.argsort(ranks)]
            result, setting = self._fit(design, Ordinal.of(ranks[codes], design.weights, len(classes)), None, groups)
            assert isinstance(fitted := setting.task.likelihood, Ordinal)
            cutpoints = fitted.profile(result.eta_as_for_new_rows).values
            self.link_ = replace(self.link_, inverse_link="cumulative_logit", cutpoints=cutpoints, ranks=ranks)
        self._remember(design, groups)
        return self

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, of shape (n, classes)."""
        indices = self._link_input(X)
        return self.link_(indices)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted."""
        require_same_order(X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """The most probable class."""
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]

    def _held_out_score(self, result: Result, means: Array) -> float:
        likelihood = result.stack.folds.held_out(result.stack.task).likelihood
        if isinstance(likelihood, Ordinal):
            means = class_probabilities(means, likelihood.profile(means[:, None]).values)
        return float(np.average(means.argmax(axis=1) == likelihood.y, weights=result.held_weights))


def _order_of(y: Any) -> list[Any] | None:
    dtype = y.dtypes.iloc[0] if isinstance(y, pd.DataFrame) and y.shape[1] == 1 else getattr(y, "dtype", None)
    return dtype.categories.tolist() if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered else None


def _ranks(order: Any, classes: Array) -> Array:
    """The place of each class among them. The order may name others too, as a fold may lack some."""
    if np.ndim(order) != 1 or len(set(order)) < len(order):
        raise ValueError(f"order must list each class once, from the lowest to the highest; got {order!r}.")
    places = pd.Index(list(order), dtype=object).get_indexer(classes.astype(object))
    if (places < 0).any():
        raise ValueError(f"y has classes that are not in order: {quoted(classes[places < 0])}.")
    return np.argsort(np.argsort(places))


def _reference(label: Any, classes: Array, ranks: Array | None) -> int:
    if label is None:
        return 0 if ranks is None else int(ranks.argmin())
    if ranks is not None and len(classes) > 2:
        raise ValueError("Ordered classes have no reference, since their odds are those of a higher class.")
    if label not in classes.tolist():
        raise ValueError(f"reference={label!r} is not among the classes of y, which are {quoted(classes)}.")
    return classes.tolist().index(label)
