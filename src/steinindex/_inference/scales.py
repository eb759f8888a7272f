"""The scale that an effect is reported on, and the regression that measures it there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean
from steinindex._estimators.validation import require_choice
from steinindex._inference.controls import Controls
from steinindex._inference.predictor import Predictor
from steinindex._inference.refit import refitted
from steinindex._inference.regression import Regression
from steinindex._inference.working import Working
from steinindex._likelihoods import Counts, class_contrasts

LEAST_MEAN = 0.05  # of the average, where a link that can reach zero is put in logs


@dataclass(frozen=True)
class Scale:
    model: Any
    is_ratio: bool

    @classmethod
    def of(cls, model: Any, name: str) -> Self:
        require_choice("scale", name, ("response", "ratio"))
        scale = cls(model, name == "ratio")
        if scale.is_logged and model.link_.inverse_link == "identity" and 0.0 not in model.link_.support:
            raise ValueError('scale="ratio" needs classes or a y of one sign, but y is both negative and positive.')
        return scale

    @property
    def is_odds(self) -> bool:
        return self.is_ratio and self.model.link_.inverse_link in ("expit", "softmax", "cumulative_logit")

    @property
    def is_hazard(self) -> bool:
        return bool(self.model.loss_ == "cox")

    @property
    def is_logged(self) -> bool:
        """Whether the effects are ratios of means."""
        return self.is_ratio and not (self.is_odds or self.is_hazard)

    @property
    def is_of_means(self) -> bool:
        return not (self.is_ratio or self.is_hazard)

    @property
    def is_cumulative(self) -> bool:
        """Whether the effects are odds ratios for a higher class."""
        return self.is_ratio and self.model.loss_ == "ordinal"

    @property
    def reported(self) -> Array:
        """The positions of the classes that have effects. The reference has no odds, and of two it says nothing."""
        if not is_classifier(self.model):
            return np.zeros(1, int)
        classes = self.model.classes_
        return np.flatnonzero((classes != self.model.reference_) | (len(classes) > 2 and not self.is_ratio))

    @property
    def classes(self) -> Array | None:
        """Those that get a row each, if there are more than two."""
        many = is_classifier(self.model) and len(self.model.classes_) > 2 and not self.is_cumulative
        return self.model.classes_[self.reported] if many else None

    @property
    def count(self) -> int:
        """Of the outcomes that are reported."""
        return 1 if self.classes is None else len(self.classes)

    def means(self, eta: Array) -> Array:
        return self.model.link_.mean(eta).reshape(len(eta), -1)[:, self.reported]

    @property
    def to_odds(self) -> Array:
        """η @ this is the log odds of each class against the reference, or η itself."""
        if self.model.link_.inverse_link != "softmax":
            return np.eye(1)
        logits = class_contrasts(len(self.model.classes_))
        return logits[:, self.reported] - logits[:, self.model.classes_ == self.model.reference_]


@dataclass(frozen=True, eq=False)
class Problem:
    """A regression of y − m on some functions. Its coefficients run through the outputs of each in turn."""

    regression: Regression
    fitted: Array  # where it was linearised: (n, outputs, outcomes)
    predicted: Callable[[Array], Array]  # from the model's η to the like of `fitted`
    axes: Array  # (1, outputs, outputs); what each output's coefficient does

    @classmethod
    def on_scale(cls, scale: Scale, predictor: Predictor, controls: Controls, whitening: Array | None) -> Self:
        training, likelihood, values = predictor.training, predictor.training.likelihood, controls.values
        if scale.is_of_means:
            means, sizes = scale.means(predictor.eta), training.numeric.sizes if training.numeric else np.ones(1)
            observed = training.observed[:, None] if training.numeric else training.indicators[:, scale.reported]
            working = Working.least_squares(observed - means, training.weights, training.units, sizes / sizes.mean())
            working, axes = working.whitened(whitening), np.ones((1, 1, 1))
            return cls(_regression(working, values, axes), means[:, None], lambda eta: scale.means(eta)[:, None], axes)
        is_relinked = scale.is_logged and likelihood.inverse_link != "exp"
        if is_relinked:
            assert training.numeric is not None
            average = float(weighted_mean(training.observed, training.weights))
            likelihood = training.numeric.non_negative(Counts, 0.0, average)

        def predicted(eta: Array) -> Array:
            return (np.log((scale.means(eta) / average).clip(LEAST_MEAN)) if is_relinked else eta)[:, :, None]

        # Products could fit a rare level's few events, which would then set that level's weights. They take one step.
        eta = refitted(likelihood, predicted(predictor.eta)[:, :, 0], controls.additive, training.units)
        working = Working.of(likelihood, eta, training.units, whitening is None).whitened(whitening)
        axes = np.linalg.inv(scale.to_odds).T[None]
        return cls(_regression(working, values, axes), eta[:, :, None], predicted, axes)

    @classmethod
    def of_likelihood(cls, predictor: Predictor, values: Array, whitening: Array | None) -> Self:
        """On the scale of η, at the model's own fit."""
        training, axes = predictor.training, np.eye(predictor.eta.shape[1])[None]
        working = Working.of(training.likelihood, predictor.eta, training.units, whitening is None).whitened(whitening)
        return cls(_regression(working, values, axes), predictor.eta[:, :, None], lambda eta: eta[:, :, None], axes)

    @property
    def working(self) -> Working:
        return self.regression.working

    def embed(self, values: Array) -> Array:
        return self.working.embed_each(values, self.axes)

    def shift(self, eta: Array) -> Array:
        """What the working residuals gain when they are taken from the model at this η."""
        return self.working.embed(self.fitted - self.predicted(eta))

    def coefficients_of(self, places: Array) -> Array:
        n_outputs = self.working.n_outputs
        return (n_outputs * places[:, None] + np.arange(n_outputs)).ravel()


def _regression(working: Working, values: Array, axes: Array) -> Regression:
    return Regression(working, working.embed_each(values, axes))
