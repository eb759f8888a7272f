"""Directions that are matrices of low rank, or tensors whose squarest unfolding is, and the search for the ranks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import block_spans
from steinindex._design import Design
from steinindex._search import constants
from steinindex._search.constants import Effort
from steinindex._search.refinement.refine import coarse_error, refine
from steinindex._search.refinement.task import Fit, Structure, Task
from steinindex._search.structures import probes
from steinindex._solvers.unfolding import square_unfolding


class Matrices:
    """A design's samples as centred matrices. They share one scale: a scale for each entry would spoil a low rank."""

    def __init__(self, design: Design) -> None:
        statistics = design.statistics
        self.design, self.unfolding = design.unweighted(), square_unfolding(design.sample_shape)
        self.shape: tuple[int, int] = self.unfolding.shape
        self.spread = statistics.scale * statistics.varies / np.sqrt(np.mean(statistics.scale[statistics.varies] ** 2))

    def of(self, block: Array) -> Array:
        return self.unfolding.unfold(self.design.standardise(block) * self.spread)

    def combine(self, factors: Array) -> Array:
        """Σᵢ factors[i, a] Xᵢ for each a. One pass."""
        return self.unfolding.unfold(self.design.transpose_dot(factors)[0].T * self.spread)

    def coefficients(self, matrices: Array) -> Array:
        """The same directions for Z, of shape (d, k)."""
        return (self.unfolding.fold(matrices) * self.spread).T

    def components(self, matrices: list[Array], ranks: list[int]) -> list["Component"]:
        """The best approximations of these ranks, with their tangent features. One pass."""
        factors = [
            (u[:, :rank], s[:rank], vt.T) for (u, s, vt), rank in zip(map(np.linalg.svd, matrices), ranks, strict=True)
        ]

        def tangent(block: Array) -> list[Array]:
            samples, n = self.of(block), len(block)
            return [
                np.hstack([
                    (samples.reshape(-1, len(v)) @ v[:, : len(s)]).reshape(n, -1),
                    ((u.T @ samples).reshape(-1, len(v)) @ v[:, len(s) :]).reshape(n, -1),
                ])
                for u, s, v in factors
            ]  # fmt: skip

        features = zip(*self.design.map_rows(tangent), strict=True)
        return [Component(u, s, v, np.vstack(own)) for (u, s, v), own in zip(factors, features, strict=True)]


@dataclass(frozen=True, eq=False)
class Component:
    """U diag(s) Vᵀ, where V is the first columns of an orthogonal matrix [V, W]. It can move by A Vᵀ + U C Wᵀ."""

    left: Array
    singular: Array
    right: Array  # [V, W]
    features: Array  # for the entries of A, then of C

    @property
    def rank(self) -> int:
        return len(self.singular)

    @property
    def matrix(self) -> Array:
        return (self.left * self.singular) @ self.right[:, : self.rank].T

    @property
    def index(self) -> Array:
        return self.features[:, : self.left.size] @ (self.left * self.singular).ravel()

    def after(self, step: Array) -> Array:
        a, c = step[: self.left.size].reshape(self.left.shape), step[self.left.size :].reshape(self.rank, -1)
        return self.matrix + np.hstack([a, self.left @ c]) @ self.right.T


@dataclass(frozen=True, eq=False)
class LowRank(Structure):
    samples: Matrices
    components: list[Component]

    name = "low_rank"

    @classmethod
    def empty(cls, task: Task) -> Self:
        return cls(Matrices(task.design), [])

    @property
    def ranks(self) -> list[int]:
        return [component.rank for component in self.components]

    @cached_property
    def indices(self) -> Array:
        return np.reshape([component.index for component in self.components], (-1, self.samples.design.n_rows)).T

    @property
    def features(self) -> list[Array]:
        return [component.features for component in self.components]

    @property
    def df(self) -> float:
        return float(sum(own.shape[1] - 1 for own in self.features))

    def moved(self, step: Array) -> Self:
        spans = block_spans(self.features)
        matrices = [component.after(step[span]) for component, span in zip(self.components, spans, strict=True)]
        return replace(self, components=self.samples.components(matrices, self.ranks))

    def scaled(self, factors: Array) -> Self:
        pairs = zip(self.components, factors, strict=True)
        return replace(self, components=[replace(own, singular=own.singular * factor) for own, factor in pairs])

    def penalty(self, task: Task) -> float:
        return (
            sum(rank_penalty(self.samples.shape, rank) for own in self.ranks for rank in range(own))
            + len(self.ranks) * constants.INDEX_PENALTY
        )

    def directions(self, n_columns: int) -> Array:
        return self.samples.coefficients(np.reshape([own.matrix for own in self.components], (-1, *self.samples.shape)))

    def support(self, n_columns: int) -> Array:
        return np.full(n_columns, bool(self.components))

    def with_component(self, position: int, component: Component) -> Self:
        return replace(self, components=[*self.components[:position], component, *self.components[position + 1 :]])

    def has_room(self, task: Task, rank: int) -> bool:
        """Whether a component of this rank can have one more."""
        spent = self.df + sum(self.samples.shape) - 2 * rank
        return rank < min(self.samples.shape) and spent < min(
            constants.MOST_RANK_SHARE * task.likelihood.n, 2 * constants.MOST_PARAMETERS
        )


def as_low_rank(fit: Fit) -> LowRank:
    assert isinstance(fit.structure, LowRank)
    return fit.structure


def rank_penalty(shape: tuple[int, int], rank: int) -> float:
    """What one more rank must gain: a little over the largest squared singular value of noise."""
    return float((np.sqrt(shape[0] - rank) + np.sqrt(shape[1] - rank) + constants.RANK_MARGIN) ** 2)


def low_rank_starts(fit: Fit, effort: Effort, only_promising: bool) -> list[LowRank]:
    """The fit's directions, each time with one more."""
    structure, residuals = as_low_rank(fit), probes.residuals(fit)
    has_been_tried = effort.beam > constants.EFFORTS[1].beam  # there is no wider search for a low rank
    if has_been_tried or (only_promising and not structure.has_room(fit.task, 0)):
        return []
    moments = np.concatenate(
        [_first_order(fit, residuals), *([_second_order(fit, residuals[:, 0])] if effort.beam else [])]
    )
    # Each moment is scaled so that its entries would be standard normal without a signal.
    singular = np.linalg.svd(moments, compute_uv=False)
    penalty = rank_penalty(structure.samples.shape, 0)
    least = penalty if only_promising or not effort.beam else 0.0
    best = [
        own for own in np.argsort(-singular[:, 0])[:2] if singular[own, 0] ** 2 >= max(least, singular.max() ** 2 / 2)
    ]
    most = max(int(constants.MOST_RANK_SHARE / 2 * fit.task.likelihood.n / sum(structure.samples.shape)), 1)
    ranks = [
        int(np.clip((singular[own] ** 2 > constants.RANK_PROMISE * penalty).sum(), 1, min(most, constants.START_RANK)))
        for own in best
    ]
    return (
        [structure.with_component(fit.k, own) for own in structure.samples.components(list(moments[best]), ranks)]
        if best
        else []
    )


def _first_order(fit: Fit, residuals: Array) -> Array:
    return as_low_rank(fit).samples.combine(
        fit.task.likelihood.weights[:, None] * probes.products(fit, residuals)
    ) / np.sqrt(fit.task.likelihood.n)


def _second_order(fit: Fit, residual: Array) -> Array:
    """Power iterations with Σᵢ rᵢ xᵢxᵢᵀ, kept at low rank, towards its most convex and most concave directions.

    They start from the leading eigenvectors of the moment's two partial traces.
    """
    samples, weights, n = as_low_rank(fit).samples, fit.task.likelihood.weights, fit.task.likelihood.n

    def traces(block: Array, factor: Array) -> list[Array]:
        matrices = samples.of(block)
        return [np.tensordot(factor[:, None, None] * matrices, matrices, ((0, axis), (0, axis))) for axis in (2, 1)]

    left, right = samples.design.sum_rows(traces, weights * residual)
    left, right = np.linalg.eigh(left)[1], np.linalg.eigh(right)[1]
    ends = [(0, 0), (0, 1), (1, 0), (-1, -1), (-1, -2), (-2, -1)]
    current = np.array([np.outer(left[:, i], right[:, j]) for i, j in ends])
    signs = np.array([1.0 if i < 0 else -1.0 for i, _ in ends])
    for _ in range(constants.POWER_STEPS):
        indices = probes.standardised(samples.design.dot(samples.coefficients(current)), weights)
        pulled = samples.combine(signs * (weights * residual)[:, None] * indices)
        u, s, vt = np.linalg.svd(
            pulled / np.linalg.norm(pulled, axis=(1, 2), keepdims=True).clip(1e-300) + constants.POWER_SHIFT * current,
            False,
        )
        current = (u * (s * (np.arange(s.shape[1]) < constants.POWER_RANK))[:, None]) @ vt
        current /= np.linalg.norm(current, axis=(1, 2), keepdims=True)
    strengths = np.abs((weights * residual) @ indices**2) / np.sqrt(2 * n)
    return current * strengths[:, None, None]


def develop_low_rank(
    task: Task,
    starts: list[LowRank],
    leniencies: tuple[float, ...] = (),
    eta: Array | None = None,
    size: int | None = None,
) -> Fit:
    """Refine the best start while its ranks rise and fall. `size` fixes every rank."""
    # The other indices need few steps, and so a start for a further one soon shows what it is worth.
    steps, index_error = (
        2 * constants.ROUGH_STEPS if len(starts[0].components) == 1 else 1,
        coarse_error(task, starts[0]),
    )
    fit = min((refine(task, start, steps, eta, index_error) for start in starts), key=lambda fit: fit.criterion)
    if index_error:
        fit = refine(task, fit.structure, constants.ROUGH_STEPS, fit.smooth.eta)
    for position in range(fit.k) if size or not leniencies else [fit.k - 1]:
        fit = _with_rank(fit, position, size) if size else _with_best_rank(fit, position)
    return refine(task, fit.structure, constants.FINAL_STEPS, fit.smooth.eta)


def _with_rank(fit: Fit, position: int, rank: int) -> Fit:
    while (present := as_low_rank(fit).ranks[position]) != rank:
        fit = _raised(fit, position, _steepest(fit, position)[0]) if present < rank else _lowered(fit, position)
    return fit


def _with_best_rank(fit: Fit, position: int) -> Fit:
    """A missing rank blurs the link and hides the gain from the next, so a poor fit looks past one failure."""
    task, likelihood = fit.task, fit.task.likelihood

    def is_better(one: Fit, other: Fit) -> bool:
        surcharge = (min(one.unevenness, other.unevenness) - 1) * (
            one.structure.penalty(task) - other.structure.penalty(task)
        )
        return one.criterion + surcharge < other.criterion

    best, failures = fit, 0
    while (structure := as_low_rank(fit)).has_room(task, rank := structure.ranks[position]):
        direction, gain = _steepest(fit, position)
        is_poor = fit.k == 1 and likelihood.cost(
            likelihood.null_deviance
        ) - best.smooth.cost < constants.POOR_RANK_FIT * best.structure.penalty(task)
        is_promising = gain > constants.RANK_PROMISE * fit.score_dispersion * rank_penalty(
            structure.samples.shape, rank
        )
        if failures > is_poor or not (is_poor or is_promising):
            break
        fit = _raised(fit, position, direction)
        best, failures = (fit, 0) if is_better(fit, best) else (best, failures + 1)
    while _may_be_spare(best, position) and is_better(lower := _lowered(best, position), best):
        best = lower
    return best


def _steepest(fit: Fit, position: int) -> tuple[Array, float]:
    """The best rank-one step outside the tangent space, and the deviance that it would save on independent entries."""
    structure, sensitivity = as_low_rank(fit), fit.sensitivity
    own = structure.components[position]
    gradient, rest = structure.samples.combine(sensitivity.scores[:, [position]])[0], own.right[:, own.rank :]
    u, s, vt = np.linalg.svd((gradient - own.left @ (own.left.T @ gradient)) @ rest, full_matrices=False)
    length = s[0] / (sensitivity.curvature[:, position, position].sum() + 1e-300)
    return length * np.outer(u[:, 0], rest @ vt[0]), float(length * s[0])


def _may_be_spare(fit: Fit, position: int) -> bool:
    """Whether the weakest rank is small enough for a refit without it to be worth trying."""
    structure = as_low_rank(fit)
    own = structure.components[position]
    loss = own.singular[-1] ** 2 * fit.sensitivity.curvature[:, position, position].sum()
    return own.rank > 1 and loss < constants.SPARE_RANK * fit.dispersion * rank_penalty(
        structure.samples.shape, own.rank - 1
    )


def _raised(fit: Fit, position: int, step: Array) -> Fit:
    structure = as_low_rank(fit)
    own = structure.components[position]
    # Correlated entries would make the whole step far too long, and refinement finds the right length anyway.
    (raised,) = structure.samples.components([own.matrix + constants.STEP_LENGTHS[-1] * step], [own.rank + 1])
    return refine(fit.task, structure.with_component(position, raised), 2 * constants.ROUGH_STEPS, fit.smooth.eta)


def _lowered(fit: Fit, position: int) -> Fit:
    structure = as_low_rank(fit)
    own = structure.components[position]
    (lowered,) = structure.samples.components([own.matrix], [own.rank - 1])
    return refine(fit.task, structure.with_component(position, lowered), constants.ROUGH_STEPS, fit.smooth.eta)
