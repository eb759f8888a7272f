"""What all estimators share: `transform` projects centred samples on `components_`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._estimators.validation import checked_design

Arguments = ParamSpec("Arguments")
Fitted = TypeVar("Fitted")


def all_or_nothing(fit: Callable[Arguments, Fitted]) -> Callable[Arguments, Fitted]:
    """Decorates `fit`, so that one that is refused or interrupted leaves the estimator as it was."""

    @wraps(fit)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Fitted:
        state, before = vars(args[0]), dict(vars(args[0]))
        try:
            return fit(*args, **kwargs)
        except BaseException:
            state.clear()
            state.update(before)
            raise

    return guarded


class Projection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Base of estimators that learn `components_`, shaped (k, *sample shape), and `mean_`, shaped like a sample."""

    components_: Array
    mean_: Array

    def transform(self, X: Any) -> Array:
        """The indices (X − mean_) · components_, one column each; one zero column if there are no components."""
        design, mean = self._design_like_training(X), self.mean_.ravel()
        directions = np.zeros((mean.size, self._n_features_out))
        directions[:, : len(self.components_)] = self.components_.reshape(-1, mean.size).T
        with np.errstate(invalid="ignore"):
            indices = design.centred_dot(mean, directions)
            if not np.isfinite(indices).all():
                design.require_finite(np.column_stack(design.extremes))
        return indices

    def _design_like_training(self, X: Any, sample_weight: Any = None) -> Design:
        check_is_fitted(self, "components_")
        if self.mean_.ndim > 1:  # scikit-learn's own message would count the first axis alone
            self._require_shape(np.shape(X)[1:])
        design = self._checked_design(X, sample_weight)
        self._require_shape(design.sample_shape)
        return design

    def _checked_design(self, X: Any, sample_weight: Any) -> Design:
        return checked_design(self, X, sample_weight, reset=False)

    def _require_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self.mean_.shape:
            raise ValueError(f"Samples of X have shape {shape}, but those fitted had {self.mean_.shape}.")

    @property
    def _n_features_out(self) -> int:
        return max(len(self.components_), 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
