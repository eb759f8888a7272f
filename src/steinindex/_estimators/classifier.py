"""IndexClassifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from steinindex._common.aliases import Array
from steinindex._estimators.index_model import IndexModel
from steinindex._estimators.projection import all_or_nothing
from steinindex._estimators.validation import checked_response, require_same_order
from steinindex._likelihoods import Multinomial
from steinindex._search.search import Result

MOST_CLASSES = 50


class IndexClassifier(ClassifierMixin, IndexModel):
    """Classification on a few linear combinations of the columns, with log odds that are smooth in them.

    The parameters and attributes are those of `IndexRegressor`, without `loss` and those that go with it. There may be
    up to 50 classes. `link="monotone"` needs two classes.

    Attributes
    ----------
    classes_ : array
        The labels, in the order of the columns of `predict_proba`.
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

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model to labels y of any type. The other arguments are as for `IndexRegressor.fit`."""
        require_same_order(X, y=y, sample_weight=sample_weight, groups=groups)
        design = self._design_to_fit(X, sample_weight)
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
        self._fit(design, Multinomial(codes, design.weights, len(classes)), None, groups)
        self.classes_ = classes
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
        labels = result.stack.task.likelihood.y[result.stack.folds.rows]
        return float(np.average(means.argmax(axis=1) == labels, weights=result.held_weights))
