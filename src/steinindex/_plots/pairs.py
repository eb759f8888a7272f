"""How the effect of one column changes with another."""

import numpy as np
from matplotlib.axes import Axes

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean, weighted_quantiles
from steinindex._common.wording import shortened
from steinindex._design.columns import NO_VALUE
from steinindex._estimators.training import Training
from steinindex._inference.interactions import Pair, Pairs
from steinindex._plots.drawing import Display, added_to, label, legend

ALONG, ACROSS = 6, 3  # bins of the two columns


def interaction(pairs: Pairs, pair: Pair, target: str, ax: Axes) -> Display:
    """Mean partial residuals along the column with more values, in a line for each part of the other's range."""
    training, (heights, precisions), lines = pairs.training, pairs.partial_residuals(pair), []
    across, along = sorted(pair, key=lambda column: len(np.unique(training.numbers_of(column))))
    places, parts = _bins(training, along, ALONG), _bins(training, across, ACROSS)
    numbers, heights = training.numbers_of(along), heights - weighted_mean(heights, precisions)
    for part in parts.values():
        cells = [rows for place in places.values() if (rows := np.flatnonzero(place & part)).size > 1]
        points = np.array([_mean_with_error(numbers[rows], heights[rows], precisions[rows]) for rows in cells])
        middles, means, errors = points.reshape(-1, 3).T
        lines.append(ax.errorbar(middles, means, 2 * errors, marker="o", markersize=4))
    if along in training.columns.levels:
        names = [shortened(name, 16) for name in places]
        ax.set_xticks(range(len(names)), names, parse_math=False, rotation=45 * (sum(map(len, names)) > 36))
    legend(ax, lines, [f"{shortened(training.column_labels[across], 14)}: {name}" for name in parts])
    label(ax, shortened(training.column_labels[along]), added_to(training.model, target))
    return Display(ax, lines_=lines)


def _bins(training: Training, column: int, count: int) -> dict[str, Array]:
    """Masks of the rows, by name."""
    numbers = np.where(training.weights > 0, training.numbers_of(column), np.nan)
    if (levels := training.columns.levels.get(column)) is not None:
        return {NO_VALUE if level is None else str(level): numbers == code for code, level in enumerate(levels)}
    is_seen = ~np.isnan(numbers)
    if len(distinct := np.unique(numbers[is_seen])) <= count:
        return {f"{value:g}": numbers == value for value in distinct}
    cuts = np.unique(weighted_quantiles(numbers[is_seen], training.weights[is_seen], np.arange(1, count) / count))
    masks = [is_seen & (np.searchsorted(cuts, numbers) == place) for place in range(len(cuts) + 1)]
    return {f"{numbers[mask].min():.4g} to {numbers[mask].max():.4g}": mask for mask in masks if mask.any()}


def _mean_with_error(numbers: Array, heights: Array, precisions: Array) -> tuple[float, float, float]:
    shares = precisions / precisions.sum()
    return numbers.mean(), shares @ heights, float(np.linalg.norm(shares * (heights - shares @ heights)))
