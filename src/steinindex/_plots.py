"""The drawing behind `plot` and the report, from parts that the caller has worked out once."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from scipy.spatial import KDTree
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from steinindex._inference.band import Band
from steinindex._inference.effects import Effects
from steinindex._inference.term_band import seen_numbers, term_table
from steinindex._inference.training import Training
from steinindex._survival_curves import curves_by_risk
from steinindex._typing import Array
from steinindex._wording import shortened

_MOST_POINTS = 4000  # more only blot the picture
_BINS = 12
_SURFACE_REACH = 0.6  # standard deviations from the nearest row; further off, the link is a guess
_DOTS: dict[str, Any] = {"s": 10, "linewidths": 0, "rasterized": True}


class Display(SimpleNamespace):
    """What was drawn: `ax_`, `figure_`, and the artists that each function names."""

    def __init__(self, ax: Axes, **artists: Any) -> None:
        super().__init__(ax_=ax, figure_=ax.figure, **artists)


def link(
    training: Training, band: Band, outcome: str, component: int, level: float | None, simultaneous: bool, ax: Axes
) -> Display:
    table = band.at(band.along(component, among_rows=True), level, simultaneous)
    moved = np.where(np.arange(len(band.origin)) == component, band.indices, band.origin)
    model, weights, index = training.model, band.fit.task.likelihood.weights, band.indices[:, component]
    terms = training.link_input[band.rows, len(band.origin) :]
    heights = training.observed[band.rows] + model.link_(moved) - model.link_(np.hstack([band.indices, terms]))
    lines, bands, points, ends = [], [], [], table[f"index_{component + 1}"].iloc[[0, -1]].to_numpy()
    ax.set_xlim(ends + np.array([-0.04, 0.04]) * np.ptp(ends))
    if is_classifier(model):
        curves = [own for _, own in table.groupby("class", sort=False)]
        shown = {position: curves[position] for position in _shown_classes(model)}
        for position in shown:
            middles, shares, _ = _binned(index, heights[:, position], weights)
            points.append(ax.scatter(middles, shares.clip(0, 1), s=16, color=_colour(position, model), zorder=3))
    elif model.loss_ == "cox":  # a single row says too little of its hazard
        shown, (middles, means, _) = {0: table}, _binned(index, heights, weights * _curvature(training)[band.rows])
        points.append(ax.scatter(middles, means, s=16, color="0.45", zorder=3))
    else:
        shown, rows = {0: table}, _some_rows(weights)
        points.append(ax.scatter(index[rows], heights[rows], color="0.45", alpha=0.5, **_DOTS))
        _limit_to_bulk(ax, heights[rows][index[rows] == index[rows].clip(*ends)], table)
    for position, curve in shown.items():
        grid, colour = curve[f"index_{component + 1}"], _colour(position, model)
        lines += ax.plot(grid, curve["estimate"], color=colour)
        if curve["lower"].notna().any():
            bands.append(ax.fill_between(grid, curve["lower"], curve["upper"], color=colour, alpha=0.25, linewidth=0))
    if len(lines) > 1:
        legend(ax, lines, model.classes_)
    label(ax, _index_name(model, component), shortened(outcome, 48))
    return Display(ax, lines_=lines, bands_=bands, points_=points)


def surface(training: Training, outcome: str, axes: list[int], ax: Axes) -> Display:
    model = training.model
    rows = _some_rows(training.task.likelihood.weights)
    seen, observed = training.link_input[rows][:, axes], training.observed[rows]
    grid = np.stack(np.meshgrid(*np.linspace(seen.min(axis=0), seen.max(axis=0), 120).T), axis=-1)
    points = np.tile(training.origin, (grid[..., 0].size, 1))
    points[:, axes] = grid.reshape(-1, 2)
    far = KDTree(seen / seen.std(axis=0)).query(grid / seen.std(axis=0))[0] > _SURFACE_REACH
    heights = model.link_(points).reshape(*far.shape, -1)
    if is_regions := heights.shape[2] > 2:
        colours = [_colour(position, model) for position in range(heights.shape[2])]
        heights, observed = heights.argmax(axis=2), observed.argmax(axis=1)
        scale: dict[str, Any] = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(colours) - 0.5}
        legend(ax, [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours], model.classes_)
    else:
        heights, observed = heights[:, :, -1], observed.reshape(len(rows), -1)[:, -1]
        scale = {"cmap": "viridis", "vmin": heights[~far].min(), "vmax": heights[~far].max()}
    masked, opacity = np.ma.masked_array(heights, far), 0.3 if is_regions else 1
    mesh = ax.pcolormesh(grid[..., 0], grid[..., 1], masked, alpha=opacity, rasterized=True, **scale)
    observed = model.link_(training.link_input[rows]) if model.loss_ == "cox" else observed
    dots = ax.scatter(seen[:, 0], seen[:, 1], 14, observed, edgecolors="w", linewidths=0.3, rasterized=True, **scale)
    colorbar = None if is_regions else ax.figure.colorbar(mesh, ax=ax)
    if colorbar is not None:
        colorbar.set_label(shortened(outcome, 48), parse_math=False)
    label(ax, *(_index_name(model, component) for component in axes))
    return Display(ax, surface_=mesh, points_=dots, colorbar_=colorbar)


def term(effects: Effects, key: Any, target: str, level: float | None, ax: Axes) -> Display:
    model, (column, seen) = effects.training.model, seen_numbers(effects.training, key)
    table, levels = term_table(effects, key, None, level), model.terms_[key].levels
    curves = [own for _, own in table.groupby("class", sort=False)] if "class" in table else [table]
    lines, bands, points = [], list[Any](), None
    if is_discrete := levels is not None or len(curves[0]) == 2:
        counts = np.bincount(seen.astype(int), minlength=len(levels)) if levels else np.ones(2)
        shown = np.sort(np.argsort(-counts, kind="stable")[:_BINS])
        names = [shortened(value if levels else f"{value:g}", 16) for value in curves[0]["value"].iloc[shown]]
        tilt: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 36 else {}
        ax.set_xticks(range(len(shown)), names, parse_math=False, **tilt)
        ax.set_xlim(-0.6, len(shown) - 0.4)
    else:
        rows = _some_rows(np.ones(len(seen)))
        rug: dict[str, Any] = {"marker": "|", "color": "0.45", "alpha": 0.4, "linewidths": 0.6, "rasterized": True}
        points = ax.scatter(seen[rows], np.full(len(rows), 0.02), transform=ax.get_xaxis_transform(), **rug)
    for position, curve in enumerate(curves):
        colour, curve = _colour(position, model), curve.iloc[shown] if is_discrete else curve
        places = np.arange(len(curve)) + 0.6 * ((position + 0.5) / len(curves) - 0.5) if is_discrete else curve["value"]
        lines += ax.plot(places, curve["estimate"], "o" if is_discrete else "-", color=colour)
        ends = places, curve["lower"], curve["upper"]
        if curve["lower"].notna().any() and is_discrete:
            bands.append(ax.vlines(*ends, color=colour))
        elif curve["lower"].notna().any():
            bands.append(ax.fill_between(*ends, color=colour, alpha=0.25 / len(curves) ** 0.5, linewidth=0))
    ax.axhline(0, color="0.7", linewidth=0.8, zorder=0)
    if len(lines) > 1:
        legend(ax, lines, model.classes_)
    name = shortened(target, 24)
    scales = {
        "identity": "the log hazard" if model.loss_ == "cox" else name,
        "exp": f"log {name}",
        "softplus": f"{name} (softplus scale)",
    }
    of_column = shortened(effects.training.column_labels[column])
    label(ax, of_column, f"added to {scales.get(model.link_.inverse_link, 'the log odds')}")
    return Display(ax, lines_=lines, bands_=bands, points_=points)


def intervals(table: pd.DataFrame, name: str, ax: Axes) -> Display:
    """Each row's estimate, with a bar where it has an interval."""
    places = named_rows(ax, table["feature"])
    bars = ax.hlines(places, table["lower"], table["upper"], color="C0")
    ax.hlines(places, 0, table["estimate"].where(table["lower"].isna()), color="0.8", linestyle=":")
    points = ax.scatter(table["estimate"], places, s=20, color="C0", zorder=3)
    ax.set_xlabel(name)
    return Display(ax, points_=points, intervals_=bars)


def residuals(training: Training, outcome: str, ax: Axes) -> Display:
    model, weights = training.model, training.task.likelihood.weights
    predicted = model.link_(training.link_input).reshape(len(weights), -1)
    errors, lines, points = training.observed.reshape(predicted.shape) - predicted, [], None
    if is_survival := model.loss_ == "cox":
        errors = errors * _curvature(training)[:, None]
    ax.axhline(0, color="0.7", linewidth=0.8)
    if not is_classifier(model):
        rows = _some_rows(weights)
        points = ax.scatter(predicted[rows], errors[rows], color="0.45", alpha=0.5, **_DOTS)
    for position in _shown_classes(model) if is_classifier(model) else [0]:
        middles, means, spreads = _binned(predicted[:, position], errors[:, position], weights)
        lines.append(ax.errorbar(middles, means, 2 * spreads, fmt="o", markersize=4, color=_colour(position, model)))
    if len(lines) > 1:
        legend(ax, lines, model.classes_)
    label(ax, f"predicted {shortened(outcome, 40)}", "events − expected" if is_survival else "observed − predicted")
    return Display(ax, points_=points, means_=lines)


def survival(training: Training, count: int, time: str, ax: Axes) -> Display:
    curves, lines, predicted = list(curves_by_risk(training, count)), [], []
    for number, curve in enumerate(curves):
        colour = colormaps["plasma"](0.8 * number / max(len(curves) - 1, 1))
        lines += ax.step(curve.times, curve.observed, where="post", color=colour)
        predicted += ax.plot(curve.grid, curve.predicted, color=colour, linestyle="--", linewidth=1)
    names = [f"group {number}" for number in range(1, len(curves) + 1)]
    names = (
        ["all"]
        if len(curves) == 1
        else ["lowest risk", *(["middle"] if len(curves) == 3 else names[1:-1]), "highest risk"]
    )
    legend(ax, lines, [f"{name} (n = {curve.size:,})" for name, curve in zip(names, curves, strict=True)])
    ax.set(xlim=(0, None), ylim=(0, 1.03))
    label(ax, shortened(time), "share without an event")
    return Display(ax, lines_=lines, predicted_=predicted)


def require_component(model: Any, component: int) -> None:
    check_is_fitted(model, "components_")
    if component not in range(count := len(model.components_)):
        raise ValueError(f"There is no component {component!r}: the model has {count}, counted from 0.")


def label(ax: Axes, x: str, y: str) -> None:
    """Names come from users, so dollar signs in them are not mathematics."""
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def legend(ax: Axes, handles: list[Any], names: Any) -> None:
    drawn = ax.legend(handles, [" "] * len(handles), fontsize="small", ncols=1 + len(handles) // 13)
    for text, name in zip(drawn.get_texts(), names, strict=True):
        text.set(text=shortened(name), parse_math=False)


def named_rows(ax: Axes, names: Any) -> Array:
    places = np.arange(len(names))
    ax.set_yticks(places, [shortened(name) for name in names], parse_math=False)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.axvline(0, color="0.7", linewidth=0.8)
    return places


def _curvature(training: Training) -> Array:
    """That by which a working η was made from each row's residual."""
    eta = training.model.link_.linear_predictor(training.link_input)
    return training.task.likelihood.expected_curvature(eta)[:, 0, 0]


def _index_name(model: Any, component: int) -> str:
    return "index" if model.n_components_ == 1 else f"index {component + 1}"


def _shown_classes(model: Any) -> range:
    return range(len(model.classes_) == 2, len(model.classes_))


def _colour(position: int, model: Any) -> Any:
    count = len(getattr(model, "classes_", ()))
    return "C0" if count <= 2 else f"C{position}" if count <= 10 else colormaps["turbo"](position / (count - 1))


def _some_rows(weights: Array) -> Array:
    return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(weights))[:_MOST_POINTS])


def _binned(x: Array, y: Array, weights: Array) -> Array:
    """In bins of x that hold about equally many rows: the means of x and y, and the standard error of the second."""
    bins = np.searchsorted(np.quantile(x[weights > 0], np.arange(1, _BINS) / _BINS), x)
    totals = np.bincount(bins, weights)
    x, y, squares = (np.bincount(bins, weights * own)[totals > 0] / totals[totals > 0] for own in (x, y, y**2))
    return np.array([x, y, np.sqrt((squares - y**2).clip(0) / totals[totals > 0])])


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
