"""The shape of a link or a term in a few words, which claim no more than its band supports."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._design.columns import NO_VALUE
from steinindex._inference.band import Band
from steinindex._inference.inference import Inference
from steinindex._inference.regression import Errors
from steinindex._inference.term_band import term_estimates

GRID_POINTS = 21
GRID_TAIL = 0.02  # the share of rows left out at each end, where a curve rests on few of them
CHANCE = 0.005  # for one rise, fall or bend; a curve offers about ten independent ones
WIGGLE = 0.08  # of the curve's range: a reversal or bend that is smaller goes unmentioned, however sure
ARM = 0.3  # of the range, which both arms of a U or a hump must have
NEAREST_ROWS = 50
INTERACTION = 0.05  # the share of a slope's mean square that must be owed to the other indices
NO_TREND = "no clear trend"


@dataclass(frozen=True, eq=False)
class Curve:
    """Estimates at evenly spaced points."""

    values: Array
    covariance: Array
    df: float = np.inf

    @classmethod
    def of(cls, values: Array, errors: Errors, kept: slice = slice(None)) -> Self:
        return cls(values, errors.covariance()[kept, kept], float(np.median(errors.df)))

    def exceeds(self, contrast: Array, share: float) -> bool:
        """Whether the contrast is surely positive, and more than this share of the range."""
        margin = stats.t.isf(CHANCE / 2, self.df) * np.sqrt(max(contrast @ self.covariance @ contrast, 0))
        return bool(contrast @ self.values > max(margin, share * np.ptp(self.values)))


def curve_shape(curve: Curve) -> str:
    legs = _legs(curve)
    match np.sign(legs).tolist():
        case []:
            return NO_TREND
        case [direction]:
            return _monotone_shape(curve, int(direction))
        case [-1, 1] if min(np.abs(legs)) >= ARM:
            return "U-shaped: falls, then rises"
        case [1, -1] if min(np.abs(legs)) >= ARM:
            return "hump-shaped: rises, then falls"
        case [_, _]:
            return ", then ".join(("rises" if leg > 0 else "falls") + " a little" * (abs(leg) < ARM) for leg in legs)
        case [first, _, _]:
            return "rises, dips, then rises again" if first > 0 else "falls, rebounds, then falls again"
    return f"wavy, with {len(legs) - 1} turns"


def _legs(curve: Curve) -> list[float]:
    """Each stretch that surely rises or falls, as a signed share of the range."""
    values, picks = curve.values, np.eye(len(curve.values))
    legs, start = list[float](), 0  # where the last leg has got to
    for point in range(1, len(values)):
        if legs and (values[point] - values[start]) * legs[-1] >= 0:
            legs[-1], start = legs[-1] + values[point] - values[start], point
            continue
        # The ends of a curve are its least certain points, so any earlier point of the stretch may show the change.
        for sign in [-np.sign(legs[-1])] if legs else [1, -1]:
            if any(curve.exceeds(sign * (picks[point] - before), WIGGLE) for before in picks[start:point]):
                legs.append(sign * np.max(sign * (values[point] - values[start:point])))
                start = point
                break
    return [float(leg / np.ptp(values)) for leg in legs]


def _monotone_shape(curve: Curve, direction: int) -> str:
    verb, count = "rises" if direction > 0 else "falls", len(curve.values)
    above_chord = np.eye(count)
    above_chord[:, 0] -= np.linspace(1, 0, count)
    above_chord[:, -1] -= np.linspace(0, 1, count)
    over, under = (
        np.flatnonzero([curve.exceeds(side * direction * contrast, WIGGLE / 2) for contrast in above_chord])
        for side in (1, -1)
    )
    if len(over) and len(under):
        return f"S-shaped: {verb} fastest in the middle" if under[0] < over[0] else f"{verb}, slowest in the middle"
    if len(over) or len(under):
        return f"{verb} ever more slowly" if len(over) else f"{verb} ever faster"
    return f"{verb}, with no clear bend"


def link_shape(band: Band, most: int) -> str:
    """How the prediction depends on the first `most` indices."""
    model, axes = band.training.model, range(len(band.origin))[:most]
    classes = model.classes_ if band.training.has_class_curves else None
    if model.link_.kernel:
        return "a kernel, which has no simple shape"
    if classes is not None and len(classes) > 2:
        return "the likeliest class is " + _by_index([_likeliest_classes(band, axis) for axis in axes])
    shapes = _by_index([curve_shape(_average_curve(band, axis)) for axis in axes])
    joint = "; the indices interact" if any(_interacts(band, axis) for axis in axes) else ""
    if model.loss_ == "ordinal":
        return f"log odds of a higher class: {shapes}{joint}"
    return ("" if classes is None else f"log odds of {str(classes[1])!r}: ") + shapes + joint


def term_shape(inference: Inference, column: int, matters: bool) -> str:
    """`matters` is the verdict of the column's test, which spares a band if it has levels and is in no index."""
    training, term = inference.training, inference.training.terms[column]
    seen, classes = training.numbers[column][training.weights > 0], getattr(training.model, "classes_", None)
    gaps = ~((term.known[0] <= seen) & (seen <= term.known[1]))
    distinct = np.unique(seen[~gaps])
    points = term.knots if term.levels is not None else distinct if len(distinct) <= 2 else _grid(seen[~gaps])
    values = term.at(points).reshape(len(points), training.link.units.shape[1])
    if len(points) < 2:
        return "only whether it is missing counts"
    output = int(np.ptp(values, axis=0).argmax())
    subject = f"most for {str(classes[output])!r}: " if classes is not None and values.shape[1] > 1 else ""
    if is_indexed := training.directions[training.columns.coefficients_of(column)].any():
        subject = f"beside its part in the indices, {subject}"

    def refitted_at(points: Array) -> Curve:
        refit, errors = term_estimates(inference, column, points)
        return Curve.of(refit[:, output], errors, slice(output, None, values.shape[1]))

    if term.levels is None and len(distinct) > 2:
        return subject + curve_shape(refitted_at(points))
    high, low = values[:, output].argmax(), values[:, output].argmin()
    if not matters or (is_indexed and not refitted_at(points[[low, high]]).exceeds(np.array([-1, 1]), 0)):
        return f"{subject}no clear difference between its values"
    if term.levels is None:
        return f"{subject}higher at {points[high]:g} than at {points[low]:g}"
    names = [NO_VALUE if level is None else str(level) for level in term.levels]
    return f"{subject}highest at {names[high]!r}, lowest at {names[low]!r}"


def _grid(values: Array) -> Array:
    low, high = np.quantile(values, [GRID_TAIL, 1 - GRID_TAIL])
    return np.linspace(*((low, high) if high > low else (values.min(), values.max())), GRID_POINTS)


def _steps(band: Band, axis: int) -> Array:
    """The indices before and after each step of one index through its range: (2, steps, rows, k).

    The other indices are those of the rows nearest to the step, so the link is asked only where there are data.
    """
    indices = band.indices[band.training.weights > 0]
    index = indices[:, axis]
    grid, order, count = _grid(index), np.argsort(index), min(len(index), NEAREST_ROWS)
    starts = (np.searchsorted(index[order], grid[1:]) - count // 2).clip(0, len(index) - count)
    points = np.stack([indices[order[starts[:, None] + np.arange(count)]]] * 2)
    points[..., axis] = np.stack([grid[:-1], grid[1:]])[:, :, None]
    return points


def _changes(band: Band, axis: int) -> tuple[Array, Array]:
    """Of the mean, or the log odds, at each step and row; and their gradients in the band's regression."""
    link, points = band.training.link, _steps(band, axis)
    heights, gradients = band.eta_at(points.reshape(-1, points.shape[-1]))
    if not band.training.likelihood.is_of_classes:
        slopes = (link.mean(heights + 1e-5) - link.mean(heights - 1e-5)).reshape(-1, 1) / 2e-5
        heights, gradients = link.mean(heights), slopes * gradients
    heights, gradients = heights.reshape(points.shape[:3]), gradients.reshape(*points.shape[:3], -1)
    return heights[1] - heights[0], gradients[1] - gradients[0]


def _contrast_curve(band: Band, values: Array, gradients: Array) -> Curve:
    regression = band.regression
    duals = regression.functions @ (regression.inverse @ gradients.T)
    return Curve.of(values, regression.errors(duals, regression.residuals))


def _average_curve(band: Band, axis: int) -> Curve:
    """Apley and Zhu's accumulated local effects."""
    changes, gradients = (each.mean(axis=1).cumsum(axis=0) for each in _changes(band, axis))
    return _contrast_curve(band, np.r_[0, changes], np.vstack([0 * gradients[0], gradients]))


def _interacts(band: Band, axis: int) -> bool:
    """Were the link a sum of one curve for each index, a step would change it equally at every row."""
    if len(band.origin) == 1:
        return False
    changes, gradients = _changes(band, axis)
    deviations = changes - changes.mean(axis=1, keepdims=True)
    spread = _contrast_curve(band, np.array([np.sum(deviations**2)]), np.tensordot(deviations, gradients)[None])
    return bool(np.mean(deviations**2) > INTERACTION * np.mean(changes**2)) and spread.exceeds(np.ones(1), 0)


def _likeliest_classes(band: Band, axis: int) -> str:
    model, points = band.training.model, _steps(band, axis)[0]
    probabilities = model.link_(points.reshape(-1, points.shape[-1])).reshape(*points.shape[:2], -1)
    winners = model.classes_[probabilities.mean(axis=1).argmax(axis=1)]
    names = list(dict.fromkeys(repr(str(label)) for label in winners))
    return ", then ".join(names) if len(names) > 1 else f"{names[0]} throughout"


def _by_index(shapes: list[str]) -> str:
    return shapes[0] if len(shapes) == 1 else "; ".join(f"(index {a}) {shape}" for a, shape in enumerate(shapes, 1))
