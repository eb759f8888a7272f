"""The model near its fit, as a regression in which a column enters through the slopes of the link."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._inference.predictor import Predictor
from steinindex._inference.working import Working


@dataclass(frozen=True, eq=False)
class Tangent:
    working: Working
    slopes: Array  # of η in each index, (n, outputs, k); without an index, in each output
    is_at_fit: bool  # if not, it is a straight line from zero

    @classmethod
    def of(cls, predictor: Predictor, with_profile: bool = True) -> Self:
        training = predictor.training
        if predictor.is_memorised:
            return cls.straight(predictor)
        working = Working.of(training.likelihood, predictor.eta, training.units, with_profile)
        return cls(working, predictor.slopes if predictor.slopes.size else _each_output(predictor), True)

    @classmethod
    def straight(cls, predictor: Predictor) -> Self:
        """Least squares, along the link's trend. By Stein's identity its slopes point along the directions."""
        training = predictor.training
        responses, weights = training.likelihood.linear_problem()
        weights = weights * training.weights.sum() / weights.sum()
        roots = np.sqrt(weights)[:, None, None]
        residuals = (roots[:, 0] * responses).reshape(-1, 1)
        working = Working(roots * np.eye(responses.shape[1]), residuals, training.weights, training.units)
        if not (training.trend.size and training.has_trend):
            return cls(working, _each_output(predictor), False)
        return cls(working, np.broadcast_to(training.trend.T, (len(roots), *training.trend.T.shape)), False)

    @classmethod
    def pooled(cls, tangents: list[Self]) -> Self:
        """Of responses that share their indices: in each row, the sums of their scores and of their information."""
        if len(tangents) == 1:
            return tangents[0]
        n, k = len(tangents[0].slopes), min(tangent.slopes.shape[2] for tangent in tangents)
        scores, information = np.zeros((n, k, 1)), np.zeros((n, k, k))
        for tangent in tangents:
            working = tangent.working
            noise = np.sqrt(np.sum(working.residuals**2) / working.weights.sum()) + 1e-150
            slopes = working.roots @ tangent.slopes[:, :, :k] / noise
            scores += slopes.mT * working.residuals[:, :, None] / noise
            information += slopes.mT @ slopes
        weights = np.max([tangent.working.weights for tangent in tangents], axis=0)
        lower = np.linalg.cholesky(information + (1e-9 * information.mean(axis=0).trace() + 1e-300) * np.eye(k))
        units = replace(working.units, repeats=np.max([tangent.working.units.repeats for tangent in tangents], axis=0))
        roots = lower.mT * (weights > 0)[:, None, None]
        working = Working(roots, np.linalg.solve(lower, scores).reshape(-1, 1), weights, units)
        return cls(working, np.broadcast_to(np.eye(k), (n, k, k)), all(tangent.is_at_fit for tangent in tangents))


def _each_output(predictor: Predictor) -> Array:
    n, n_outputs = predictor.eta.shape
    return np.broadcast_to(np.eye(n_outputs), (n, n_outputs, n_outputs))
