"""The link, along one index or over two."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from scipy.spatial import KDTree

from steinindex._common.aliases import Array
from steinindex._common.wording import shortened
from steinindex._estimators.training import Training
from steinindex._inference.band import Band
from steinindex._plots.drawing import DOTS, Display, class_colour, label, legend, shown_classes
from steinindex._plots.points import binned, curvature, some_rows

SURFACE_POINTS = 400  # more would hide the surface under them
SURFACE_REACH = 0.6  # standard deviations from the nearest row; further off, the link is a guess


def link(
    training: Training, band: Band, outcome: str, component: int, level: float | None, simultaneous: bool, ax: Axes
) -> Display:
    table = band.at(band.along(component, among_rows=True), level, simultaneous)
    moved = np.where(np.arange(len(band.origin)) == component, band.indices, band.origin)
    model, weights, index = training.model, training.weights, band.indices[:, component]
    terms = training.link_input[:, len(band.origin) :]
    heights = training.observed + training.link(moved) - training.link(np.hstack([band.indices, terms]))
    lines, bands, points, ends = [], [], [], table[f"index_{component + 1}"].iloc[[0, -1]].to_numpy()
    ax.set_xlim(ends + np.array([-0.04, 0.04]) * np.ptp(ends))
    if training.has_class_curves:
        curves = [own for _, own in table.groupby("class", sort=False)]
        shown = {position: curves[position] for position in shown_classes(model)}
        for position in shown:
            middles, shares, _ = binned(index, heights[:, position], weights)
            points.append(ax.scatter(middles, shares.clip(0, 1), s=16, color=class_colour(position, model), zorder=3))
    elif training.numeric is None:  # a single row says too little of its hazard or its odds
        shown, (middles, means, _) = {0: table}, binned(index, heights, weights * curvature(training))
        points.append(ax.scatter(middles, means, s=16, color="0.45", zorder=3))
    else:
        shown, rows = {0: table}, some_rows(weights)
        points.append(ax.scatter(index[rows], heights[rows], color="0.45", alpha=0.5, **DOTS))
        _limit_to_bulk(ax, heights[rows][index[rows] == index[rows].clip(*ends)], table)
    for position, curve in shown.items():
        grid, colour = curve[f"index_{component + 1}"], class_colour(position, model)
        lines += ax.plot(grid, curve["estimate"], color=colour)
        if curve["lower"].notna().any():
            bands.append(ax.fill_between(grid, curve["lower"], curve["upper"], color=colour, alpha=0.25, linewidth=0))
    if len(lines) > 1:
        legend(ax, lines, model.classes_)
    label(ax, _index_name(model, component), shortened(outcome, 48))
    return Display(ax, lines_=lines, bands_=bands, points_=points)


def surface(training: Training, outcome: str, axes: list[int], ax: Axes) -> Display:
    model = training.model
    rows = some_rows(training.weights)
    seen, observed = training.link_input[rows][:, axes], training.observed[rows]
    grid = np.stack(np.meshgrid(*np.linspace(seen.min(axis=0), seen.max(axis=0), 120).T), axis=-1)
    points = np.tile(training.origin, (grid[..., 0].size, 1))
    points[:, axes] = grid.reshape(-1, 2)
    far = KDTree(seen / seen.std(axis=0)).query(grid / seen.std(axis=0))[0] > SURFACE_REACH
    heights = training.link(points).reshape(*far.shape, -1)
    if is_regions := heights.shape[2] > 2:
        colours = [class_colour(position, model) for position in range(heights.shape[2])]
        heights, observed = heights.argmax(axis=2), observed.argmax(axis=1)
        scale: dict[str, Any] = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(colours) - 0.5}
        legend(ax, [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours], model.classes_)
    else:
        heights, observed = heights[:, :, -1], observed.reshape(len(rows), -1)[:, -1]
        scale = {"cmap": "viridis", "vmin": heights[~far].min(), "vmax": heights[~far].max()}
    masked, opacity = np.ma.masked_array(heights, far), 0.3 if is_regions else 1
    mesh = ax.pcolormesh(grid[..., 0], grid[..., 1], masked, alpha=opacity, rasterized=True, **scale)
    observed = training.link(training.link_input[rows]) if model.loss_ in ("cox", "ordinal") else observed
    few = some_rows(np.ones(len(rows)), SURFACE_POINTS)
    first, second = seen[few].T
    dots = ax.scatter(first, second, 14, observed[few], edgecolors="w", linewidths=0.3, rasterized=True, **scale)
    colorbar = None if is_regions else ax.figure.colorbar(mesh, ax=ax)
    if colorbar is not None:
        colorbar.set_label(shortened(outcome, 48), parse_math=False)
    label(ax, *(_index_name(model, component) for component in axes))
    return Display(ax, surface_=mesh, points_=dots, colorbar_=colorbar)


def _index_name(model: Any, component: int) -> str:
    return "index" if model.n_components_ == 1 else f"index {component + 1}"


def _limit_to_bulk(ax: Axes, heights: Array, table: pd.DataFrame) -> None:
    """Gross outliers, or a band where rows are few, would flatten the curve. The outliers are counted in a corner."""
    curve = table["estimate"].to_numpy()
    ends = np.r_[np.quantile(heights if len(heights) else curve, [0.1, 0.9]), curve]
    near = np.abs(heights - heights.clip(ends.min(), ends.max())) <= 2 * np.ptp(ends)
    shown = np.r_[heights[near], curve]
    band = table[["lower", "upper"]].dropna().to_numpy().ravel()
    shown = np.r_[shown, band.clip(shown.min() - np.ptp(shown) / 4, shown.max() + np.ptp(shown) / 4)]
    if np.ptp(shown):
        ax.set_ylim(shown.min() - 0.05 * np.ptp(shown), shown.max() + 0.05 * np.ptp(shown))
    if not near.all():
        ax.text(0.99, 0.01, f"{(~near).sum():,} off the scale", transform=ax.transAxes, ha="right", va="bottom", size=8)
