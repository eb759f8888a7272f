"""Pictures of fitted models. Each function draws on `ax`, or on a new figure, and returns what it drew.

A model may be a Pipeline that ends in the estimator. Further keywords are `sample_weight`, `groups` and `exposure`.

Examples
--------
>>> from matplotlib.figure import Figure
>>> from steinindex import IndexRegressor, plot
>>> from steinindex.datasets import make_index_model
>>> X, y, _ = make_index_model(300, 20, link="f2")
>>> drawn = plot.link(IndexRegressor().fit(X, y), X, y, ax=Figure().subplots())
>>> drawn.lines_[0].set_color("black")
"""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy.spatial import KDTree
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from steinindex._columns import NO_VALUE
from steinindex._estimators.validation import require_share
from steinindex._inference.band import Band
from steinindex._inference.training import Training, coefficient_labels, last_step
from steinindex._solvers.unfolding import square_unfolding
from steinindex._typing import Array
from steinindex._wording import quoted, shortened

__all__ = ["Display", "coefficients", "credible_sets", "heat_map", "link", "loadings", "residuals", "surface", "term"]

_MOST_POINTS = 4000  # more only blot the picture
_BINS = 12
_SURFACE_REACH = 0.6  # standard deviations from the nearest row; further off, the link is a guess
_DOTS: dict[str, Any] = {"s": 10, "linewidths": 0, "rasterized": True}


class Display(SimpleNamespace):
    """What was drawn: `ax_`, `figure_`, and the artists that each function names."""

    def __init__(self, ax: Axes, **artists: Any) -> None:
        super().__init__(ax_=ax, figure_=ax.figure, **artists)


def link(
    model: Any,
    X: Any,
    y: Any,
    *,
    component: int = 0,
    level: float | None = 0.95,
    simultaneous: bool = False,
    ax: Axes | None = None,
    **per_row: Any,
) -> Display:
    """y against one index, with the link (`lines_`), its band (`bands_`) and the data (`points_`).

    Other indices and any terms are held at their mean, and their fitted effect is taken out of the points. Classes are
    shown as their share in bins of rows, and a model with many parameters has its rows at their held-out index. There
    is no band with `level=None`, or where `link_band` has none.
    """
    if level is not None:
        require_share("level", level)
    training = Training.of(model, X, y, **per_row)
    band = Band.of(training)
    _require_component(training.model, component)
    table = band.at(band.along(component), level, simultaneous)
    moved = np.where(np.arange(band.fit.k) == component, band.indices, band.origin)
    model, weights, index = training.model, band.fit.task.likelihood.weights, band.indices[:, component]
    terms = training.link_input[band.rows, band.fit.k :]
    heights = training.observed[band.rows] + model.link_(moved) - model.link_(np.hstack([band.indices, terms]))
    ax, lines, bands, points = _axes(ax), [], [], []
    if is_classifier(model):
        curves = [own for _, own in table.groupby("class", sort=False)]
        shown = {position: curves[position] for position in _shown_classes(model)}
        for position in shown:
            middles, shares, _ = _binned(index, heights[:, position], weights)
            points.append(ax.scatter(middles, shares.clip(0, 1), s=16, color=_colour(position, model), zorder=3))
    else:
        shown, rows = {0: table}, _some_rows(weights)
        points.append(ax.scatter(index[rows], heights[rows], color="0.45", alpha=0.5, **_DOTS))
        _limit_to_bulk(ax, heights[rows], table["estimate"].to_numpy())
    for position, curve in shown.items():
        grid, colour = curve[f"index_{component + 1}"], _colour(position, model)
        lines += ax.plot(grid, curve["estimate"], color=colour)
        if curve["lower"].notna().any():
            bands.append(ax.fill_between(grid, curve["lower"], curve["upper"], color=colour, alpha=0.25, linewidth=0))
    if len(lines) > 1:
        _legend(ax, lines, model.classes_)
    _label(ax, _index_name(model, component), _response_name(model, y, per_row))
    return Display(ax, lines_=lines, bands_=bands, points_=points)


def surface(
    model: Any, X: Any, y: Any, *, components: tuple[int, int] = (0, 1), ax: Axes | None = None, **per_row: Any
) -> Display:
    """The link over two indices (`surface_`, `colorbar_`) where there are data, with rows (`points_`) coloured by y.

    Further indices are held at their mean. For more than two classes it shows the likeliest.
    """
    training = Training.of(model, X, y, **per_row)
    model, axes = training.model, list(components)
    for component in axes:
        _require_component(model, component)
    if len(set(axes)) != 2:
        raise ValueError(f"A surface needs two different components; got {components!r}.")
    rows = _some_rows(training.task.likelihood.weights)
    seen, observed = training.link_input[rows][:, axes], training.observed[rows]
    grid = np.stack(np.meshgrid(*np.linspace(seen.min(axis=0), seen.max(axis=0), 120).T), axis=-1)
    points = np.tile(training.origin, (grid[..., 0].size, 1))
    points[:, axes] = grid.reshape(-1, 2)
    far = KDTree(seen / seen.std(axis=0)).query(grid / seen.std(axis=0))[0] > _SURFACE_REACH
    heights, ax = model.link_(points).reshape(*far.shape, -1), _axes(ax)
    if is_regions := heights.shape[2] > 2:
        colours = [_colour(position, model) for position in range(heights.shape[2])]
        heights, observed = heights.argmax(axis=2), observed.argmax(axis=1)
        scale: dict[str, Any] = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(colours) - 0.5}
        _legend(ax, [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours], model.classes_)
    else:
        heights, observed = heights[:, :, -1], observed.reshape(len(rows), -1)[:, -1]
        scale = {"cmap": "viridis", "vmin": heights[~far].min(), "vmax": heights[~far].max()}
    masked, opacity = np.ma.masked_array(heights, far), 0.3 if is_regions else 1
    mesh = ax.pcolormesh(grid[..., 0], grid[..., 1], masked, alpha=opacity, rasterized=True, **scale)
    dots = ax.scatter(seen[:, 0], seen[:, 1], 14, observed, edgecolors="w", linewidths=0.3, rasterized=True, **scale)
    colorbar = None if is_regions else ax.figure.colorbar(mesh, ax=ax)
    if colorbar is not None:
        colorbar.set_label(_response_name(model, y, per_row), parse_math=False)
    _label(ax, *(_index_name(model, component) for component in axes))
    return Display(ax, surface_=mesh, points_=dots, colorbar_=colorbar)


def term(model: Any, X: Any, y: Any, column: Any, *, ax: Axes | None = None) -> Display:
    """What one of `terms_` adds to η (`lines_`), over the values that its column has in X (`points_`)."""
    model, X, _ = last_step(model, X)
    if column not in model.terms_:
        raise ValueError(f"{column!r} has no term. The model has terms for: {quoted(model.terms_) or 'no column'}.")
    own, columns, ax, points = model.terms_[column], model._columns, _axes(ax), None
    position = model._term_columns[list(model.terms_).index(column)]
    seen = columns.value_of(position, model._design_like_training(X).raw_columns(columns.coefficients_of(position)))
    seen = seen[(own.known[0] <= seen) & (seen <= own.known[1])]
    if own.levels is None:
        grid = np.unique(own.knots.clip(seen.min(), seen.max())) if len(seen) else own.knots
        lines, rows = ax.plot(grid, own.at(grid)), _some_rows(np.ones(len(seen)))
        rug: dict[str, Any] = {"marker": "|", "color": "0.45", "alpha": 0.4, "linewidths": 0.6, "rasterized": True}
        points = ax.scatter(seen[rows], np.full(len(rows), 0.02), transform=ax.get_xaxis_transform(), **rug)
    else:
        shown = np.sort(np.argsort(-np.bincount(seen.astype(int), minlength=len(own.levels)), kind="stable")[:_BINS])
        lines = ax.plot(own.values[shown], "o")
        names = [shortened(NO_VALUE if own.levels[code] is None else own.levels[code], 16) for code in shown]
        ax.set_xticks(range(len(shown)), names, parse_math=False, rotation=45, ha="right")
    ax.axhline(0, color="0.7", linewidth=0.8, zorder=0)
    if len(lines) > 1:
        _legend(ax, lines, model.classes_)
    name = shortened(getattr(y, "name", None) or "y")
    scales = {"identity": name, "exp": f"log {name}", "softplus": f"the softplus scale of {name}"}
    _label(ax, shortened(column), f"added to {scales.get(model.link_.inverse_link, 'the log odds')}")
    return Display(ax, lines_=lines, points_=points)


def coefficients(table: pd.DataFrame, *, component: int = 0, top: int = 20, ax: Axes | None = None) -> Display:
    """From `infer`'s table, the `top` estimates with the least p-values (`points_`), and their `intervals_`."""
    own = table[table["component"] == component].dropna(subset="estimate")
    if own.empty:
        raise ValueError(f"The table has no estimates for component {component}; its notes say why.")
    own, ax = own.sort_values("p_value", kind="stable").head(top), _axes(ax)
    places = _named_rows(ax, own["feature"])
    intervals = ax.hlines(places, own["lower"], own["upper"], color="C0")
    points = ax.scatter(own["estimate"], places, s=20, color="C0", zorder=3)
    ax.set_xlabel("coefficient")
    return Display(ax, points_=points, intervals_=intervals)


def credible_sets(table: pd.DataFrame, positions: Any = None, *, ax: Axes | None = None) -> Display:
    """From the table of `credible_sets`, each member's probability against its position, with `points_` for each set.

    `positions` has one for each column of X, such as a marker's place on the genome; by default, columns are counted.
    """
    ax, points, names = _axes(ax), [], []
    for number, (_, own) in enumerate(table.groupby("set")):
        places = own.index if positions is None else np.asarray(positions)[own.index]
        ax.vlines(places, 0, own["probability"], color=f"C{number}", linewidth=0.8, alpha=0.5)
        points.append(ax.scatter(places, own["probability"], s=24, color=f"C{number}", zorder=3))
        names.append(f"{own['feature'].iloc[0]}" + f" and {len(own) - 1:,} more" * (len(own) > 1))
    if points:
        _legend(ax, points[:_BINS], names[:_BINS])
    if positions is not None:
        ax.update_datalim([(np.min(positions), 0), (np.max(positions), 1)])
        ax.autoscale_view()
    ax.set_ylim(0, 1.05)
    _label(ax, "position", "probability")
    return Display(ax, points_=points)


def heat_map(model: Any, *, component: int = 0, first: int = 0, ax: Axes | None = None) -> Display:
    """A matrix coefficient, or a tensor's unfolding (`image_`, `colorbar_`). Places count from `first`."""
    model = last_step(model)[0]
    _require_component(model, component)
    values = model.components_[component]
    if values.ndim < 2:
        raise ValueError("A heat map needs a model of matrix or tensor samples, but this one was fitted to vectors.")
    unfolding, limit, ax = square_unfolding(values.shape), np.abs(values).max() or 1, _axes(ax)
    matrix = unfolding.unfold(values.ravel())
    aspect: Any = "equal" if max(matrix.shape) <= 4 * min(matrix.shape) else "auto"
    extent = (first - 0.5, first + matrix.shape[1] - 0.5, first + len(matrix) - 0.5, first - 0.5)
    image = ax.imshow(
        matrix, extent=extent, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest", aspect=aspect
    )
    sides = [" × ".join(f"axis {a + 1}" for a in own) for own in np.split(unfolding.axes, [unfolding.n_row_axes])]
    _label(ax, *(("column", "row") if values.ndim == 2 else sides[::-1]))
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(integer=True))
    return Display(ax, image_=image, colorbar_=ax.figure.colorbar(image, ax=ax, label="coefficient"))


def residuals(model: Any, X: Any, y: Any, *, ax: Axes | None = None, **per_row: Any) -> Display:
    """Observed less predicted, against predicted: the rows (`points_`), and their means in bins (`means_`).

    The bars span two standard errors. A classifier has only the means, which show how well its probabilities are
    calibrated. The rows may be new ones.
    """
    training = Training.of(model, X, y, **per_row)
    model, weights, ax = training.model, training.task.likelihood.weights, _axes(ax)
    predicted = model.link_(training.link_input).reshape(len(weights), -1)
    errors, lines, points = training.observed.reshape(predicted.shape) - predicted, [], None
    ax.axhline(0, color="0.7", linewidth=0.8)
    if not is_classifier(model):
        rows = _some_rows(weights)
        points = ax.scatter(predicted[rows], errors[rows], color="0.45", alpha=0.5, **_DOTS)
    for position in _shown_classes(model) if is_classifier(model) else [0]:
        middles, means, spreads = _binned(predicted[:, position], errors[:, position], weights)
        lines.append(ax.errorbar(middles, means, 2 * spreads, fmt="o", markersize=4, color=_colour(position, model)))
    if len(lines) > 1:
        _legend(ax, lines, model.classes_)
    _label(ax, f"predicted {_response_name(model, y, per_row)}", "observed − predicted")
    return Display(ax, points_=points, means_=lines)


def loadings(model: Any, *, component: int = 0, top: int = 30, ax: Axes | None = None) -> Display:
    """The `top` nonzero entries of a component of `RobustSparsePCA`, or of any other estimator, as `bars_`."""
    model, _, names = last_step(model)
    _require_component(model, component)
    values, labels = model.components_[component].ravel(), coefficient_labels(model, names)
    order, ax = np.argsort(-np.abs(values), kind="stable")[: min(top, np.count_nonzero(values))], _axes(ax)
    places = _named_rows(ax, [labels[column] for column in order])
    bars = ax.barh(places, values[order], color=["C0" if value > 0 else "C3" for value in values[order]])
    ax.set_xlabel(f"loading on component {component + 1}")
    return Display(ax, bars_=bars)


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # only now, so that drawing on a given Axes never starts a window system

    return pyplot.subplots(layout="constrained")[1]


def _require_component(model: Any, component: int) -> None:
    check_is_fitted(model, "components_")
    if component not in range(count := len(model.components_)):
        raise ValueError(f"There is no component {component!r}: the model has {count}, counted from 0.")


def _label(ax: Axes, x: str, y: str) -> None:
    """Names come from users, so dollar signs in them are not mathematics."""
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def _legend(ax: Axes, handles: list[Any], names: Any) -> None:
    legend = ax.legend(handles, [" "] * len(handles), fontsize="small", ncols=1 + len(handles) // 13)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=shortened(name), parse_math=False)


def _named_rows(ax: Axes, names: Any) -> Array:
    places = np.arange(len(names))
    ax.set_yticks(places, [shortened(name) for name in names], parse_math=False)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.axvline(0, color="0.7", linewidth=0.8)
    return places


def _index_name(model: Any, component: int) -> str:
    return "index" if model.n_components_ == 1 else f"index {component + 1}"


def _response_name(model: Any, y: Any, per_row: dict[str, Any]) -> str:
    if is_classifier(model):
        return f"probability of {shortened(model.classes_[1])}" if len(model.classes_) == 2 else "probability"
    name = shortened(getattr(y, "name", None) or "y")
    return name if per_row.get("exposure") is None else f"{name} per unit of exposure"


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


def _limit_to_bulk(ax: Axes, heights: Array, curve: Array) -> None:
    """Gross outliers would flatten the curve to a line. They are counted in a corner instead."""
    ends = np.r_[np.quantile(heights, [0.1, 0.9]), curve]
    near = np.abs(heights - heights.clip(ends.min(), ends.max())) <= 2 * np.ptp(ends)
    if not near.all():
        shown = np.r_[heights[near], curve]
        ax.set_ylim(shown.min() - 0.05 * np.ptp(shown), shown.max() + 0.05 * np.ptp(shown))
        ax.text(0.99, 0.01, f"{(~near).sum():,} off the scale", transform=ax.transAxes, ha="right", va="bottom", size=8)
