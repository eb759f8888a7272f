"""The shape of a link or a term, in a few words."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np
from scipy import special

from steinindex._common.aliases import Array
from steinindex._design.columns import NO_VALUE
from steinindex._smooths import Term

GRID_POINTS = 41
GRID_TAIL = 0.02  # the share of rows left out at each end, where a link rests on few of them
WIGGLE = 0.08  # of the curve's range: a reversal or bend that is smaller goes unmentioned
NEAREST_ROWS = 50
INTERACTION = 0.05  # the share of a slope's mean square that must be owed to the other indices


def curve_shape(values: Array) -> str:
    """The shape of a curve in a few words, from its values at evenly spaced points."""
    if np.ptp(values) == 0:
        return "flat"
    curve = (values - values.min()) / np.ptp(values)
    match _legs(curve):
        case [-1, 1]:
            return "U-shaped: falls, then rises"
        case [1, -1]:
            return "hump-shaped: rises, then falls"
        case [1, -1, 1] | [-1, 1, -1] as legs:
            return "rises, dips, then rises again" if legs[0] > 0 else "falls, rebounds, then falls again"
        case [direction]:
            return _monotone_shape(direction * curve, "rises" if direction > 0 else "falls")
        case legs:
            return f"wavy, with {len(legs) - 1} turns"


def _legs(curve: Array) -> list[int]:
    """+1 for each stretch that rises and −1 for each that falls."""
    legs: list[int] = []
    low = high = curve[0]
    for value in curve:
        low, high = min(low, value), max(high, value)
        direction = 1 if value - low > WIGGLE else -1 if high - value > WIGGLE else 0
        if direction:
            legs.append(direction)
            low = high = value
    return [direction for direction, _ in groupby(legs)]


def _monotone_shape(rising: Array, verb: str) -> str:
    above_chord = rising - np.linspace(rising[0], rising[-1], len(rising))
    over, under = above_chord.max() > WIGGLE / 2, above_chord.min() < -WIGGLE / 2
    if over and under:
        steepest_inside = above_chord.argmin() < above_chord.argmax()
        return f"S-shaped: {verb} fastest in the middle" if steepest_inside else f"{verb}, slowest in the middle"
    if over or under:
        return f"{verb}, then levels off" if over else f"{verb} ever faster"
    return f"{verb} in a straight line"


def link_shape(model: Any, indices: Array, most: int | None = None) -> str:
    """How the prediction depends on the first `most` indices, given all those of the training rows."""
    k, classes = model.n_components_, getattr(model, "classes_", None)
    if k == 0:
        return "flat"
    if classes is not None and len(classes) > 2:
        shapes = [_likeliest_classes(_steps(model.link_, indices, axis)[0], classes) for axis in range(k)[:most]]
        return "the likeliest class is " + _by_index(shapes)

    def response(points: Array) -> Array:
        values = model.link_(points)
        return values if classes is None else special.logit(values[:, 1].clip(1e-15, 1 - 1e-15))

    steps = [_steps(response, indices, axis) for axis in range(k)[:most]]
    changes = [after - before for before, after in steps]
    shapes = list(map(_average_shape, changes))
    # Were the link a sum of one curve for each index, a step would change it equally at every row.
    interact = any(change.var(axis=1).mean() > INTERACTION * np.mean(change**2) for change in changes)
    joint = "" if k == 1 else "; the indices interact" if interact else "; their effects add up"
    return ("" if classes is None else f"log odds of {str(classes[1])!r}: ") + _by_index(shapes) + joint


def term_shape(term: Term, seen: Array, classes: Array | None) -> str:
    """How a term depends on its column, given the training rows' numbers, or their positions among the levels."""
    gaps = ~((term.known[0] <= seen) & (seen <= term.known[1]))
    distinct = np.unique(seen[~gaps])
    if term.levels is None and len(distinct):
        values = term.at(distinct if len(distinct) == 2 else _grid(seen[~gaps]))
    else:
        values = term.values
    subject, gap = "", term.gap
    if classes is not None and values.ndim > 1:
        moved = np.ptp(np.vstack([values, gap]), axis=0).argmax()
        subject, values, gap = f"most for {str(classes[moved])!r}: ", values[:, moved], gap[moved]
    if term.levels is not None:
        names = [NO_VALUE if level is None else str(level) for level in term.levels]
        return f"{subject}highest at {names[values.argmax()]!r}, lowest at {names[values.argmin()]!r}"
    differs = gaps.any() and abs(gap) > WIGGLE * np.ptp(values)
    shape = curve_shape(values)
    if len(distinct) == 2 and np.ptp(values):
        shape = f"higher at {distinct[values.argmax()]:g} than at {distinct[values.argmin()]:g}"
    return subject + shape + f"; {'higher' if gap > 0 else 'lower'} where it is missing" * bool(differs)


def _grid(values: Array) -> Array:
    low, high = np.quantile(values, [GRID_TAIL, 1 - GRID_TAIL])
    return np.linspace(*((low, high) if high > low else (values.min(), values.max())), GRID_POINTS)


def _steps(function: Callable[[Array], Array], indices: Array, axis: int) -> Array:
    """The function before and after each step of one index through its range, of shape (2, steps, rows, ...).

    The other indices are those of the rows nearest to the step, so the link is asked only where there are data.
    """
    index = indices[:, axis]
    grid, order, count = _grid(index), np.argsort(index), min(len(index), NEAREST_ROWS)
    starts = (np.searchsorted(index[order], grid[1:]) - count // 2).clip(0, len(index) - count)
    points = np.stack([indices[order[starts[:, None] + np.arange(count)]]] * 2).astype(float)
    points[..., axis] = np.stack([grid[:-1], grid[1:]])[:, :, None]
    values = function(points.reshape(-1, indices.shape[1]))
    return values.reshape(*points.shape[:3], *values.shape[1:])


def _average_shape(changes: Array) -> str:
    curve = np.r_[0, changes.mean(axis=1).cumsum()]
    cancels = np.abs(changes.mean(axis=1)).sum() < 0.3 * np.abs(changes).mean(axis=1).sum()  # as in a product
    return "no steady trend" if cancels else curve_shape(curve)


def _likeliest_classes(probabilities: Array, classes: Array) -> str:
    winners = list(dict.fromkeys(repr(str(label)) for label in classes[probabilities.mean(axis=1).argmax(axis=1)]))
    return ", then ".join(winners) if len(winners) > 1 else f"{winners[0]} throughout"


def _by_index(shapes: list[str]) -> str:
    return shapes[0] if len(shapes) == 1 else "; ".join(f"(index {a}) {shape}" for a, shape in enumerate(shapes, 1))
