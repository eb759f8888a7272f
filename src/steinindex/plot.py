"""Pictures of fitted models. Each function draws on `ax`, or on a new figure, and returns what it drew.

A model may be a Pipeline that ends in the estimator. Further keywords are `sample_weight`, `groups` and `exposure`,
and `response` to choose one of several.

Examples
--------
>>> from matplotlib.figure import Figure
>>> from steinindex import IndexRegressor, plot
>>> from steinindex.datasets import make_index_model
>>> X, y, _ = make_index_model(300, 20, link="f2")
>>> drawn = plot.link(IndexRegressor().fit(X, y), X, y, ax=Figure().subplots())
>>> drawn.lines_[0].set_color("black")
"""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from steinindex import _plots
from steinindex._analysis.naming import outcome_of, target_name
from steinindex._common.wording import quoted
from steinindex._estimators.pipelines import coefficient_labels, last_step
from steinindex._estimators.training import Training
from steinindex._estimators.validation import require_count, require_share
from steinindex._inference.band import Band
from steinindex._inference.inference import Inference
from steinindex._plots import Display
from steinindex._solvers.unfolding import square_unfolding

__all__ = [
    "Display",
    "coefficients",
    "credible_sets",
    "heat_map",
    "link",
    "loadings",
    "residuals",
    "surface",
    "survival",
    "term",
]

_KEYWORDS = ("sample_weight", "groups", "exposure", "response")
_MOST_SETS = 12  # in a legend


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
    training = _training(model, X, y, per_row)
    _require_component(training.model, component)
    band, name = Band(Inference(training)), _outcome(training.model, y, per_row)
    return _plots.link(training, band, name, component, level, simultaneous, _axes(ax))


def surface(
    model: Any, X: Any, y: Any, *, components: tuple[int, int] = (0, 1), ax: Axes | None = None, **per_row: Any
) -> Display:
    """The link over two indices (`surface_`, `colorbar_`) where there are data, and some rows (`points_`) by their y.

    Further indices are held at their mean. For more than two classes it shows the likeliest.
    """
    training = _training(model, X, y, per_row)
    model, axes = training.model, np.ravel(components).tolist()
    if len(axes) != 2 or axes[0] == axes[1]:
        raise ValueError(f"A surface needs two different components; got {components!r}.")
    for component in axes:
        _require_component(model, component)
    return _plots.surface(training, _outcome(model, y, per_row), axes, _axes(ax))


def term(
    model: Any, X: Any, y: Any, column: Any, *, level: float | None = 0.95, ax: Axes | None = None, **per_row: Any
) -> Display:
    """What one of `terms_` adds to η (`lines_`), with its band (`bands_`), over the values that it has (`points_`).

    A factor has a bar at each of its commonest levels. There is no band with `level=None`.
    """
    if level is not None:
        require_share("level", level)
    training = _training(model, X, y, per_row)
    name = target_name(training.model, y, per_row.get("response"))
    return _plots.term(Inference(training), column, name, level, _axes(ax))


def coefficients(table: pd.DataFrame, *, component: int = 0, top: int = 20, ax: Axes | None = None) -> Display:
    """From `infer`'s table, the `top` estimates with the least p-values (`points_`), and their `intervals_`."""
    _require_table(table, "coefficients", "infer", ["component", "feature", "estimate", "lower", "upper", "p_value"])
    require_count("top", top)
    own = table[table["component"] == component].dropna(subset="estimate")
    if own.empty:
        raise ValueError(f"The table has no estimates for component {component}; its notes say why.")
    return _plots.intervals(own.sort_values("p_value", kind="stable").head(top), "coefficient", _axes(ax))


def credible_sets(table: pd.DataFrame, positions: Any = None, *, ax: Axes | None = None) -> Display:
    """From the table of `credible_sets`, each member's probability against its position, with `points_` for each set.

    `positions` has one for each column of X, such as a marker's place on the genome; by default, columns are counted.
    """
    _require_table(table, "credible_sets", "credible_sets", ["set", "feature", "probability"])
    ax, points, names = _axes(ax), [], []
    for number, (_, own) in enumerate(table.groupby("set")):
        places = own.index if positions is None else np.asarray(positions)[own.index]
        ax.vlines(places, 0, own["probability"], color=f"C{number}", linewidth=0.8, alpha=0.5)
        points.append(ax.scatter(places, own["probability"], s=24, color=f"C{number}", zorder=3))
        names.append(f"{own['feature'].iloc[0]}" + f" and {len(own) - 1:,} more" * (len(own) > 1))
    if points:
        _plots.legend(ax, points[:_MOST_SETS], names[:_MOST_SETS])
    if positions is not None:
        ax.update_datalim([(np.min(positions), 0), (np.max(positions), 1)])
        ax.autoscale_view()
    ax.set_ylim(0, 1.05)
    _plots.label(ax, "position", "probability")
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
    _plots.label(ax, *(("column", "row") if values.ndim == 2 else sides[::-1]))
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(integer=True))
    return Display(ax, image_=image, colorbar_=ax.figure.colorbar(image, ax=ax, label="coefficient"))


def residuals(model: Any, X: Any, y: Any, *, ax: Axes | None = None, **per_row: Any) -> Display:
    """Observed less predicted, against predicted: the rows (`points_`), and their means in bins (`means_`).

    The bars span two standard errors. A classifier has only the means, which show how well its probabilities are
    calibrated. The rows may be new ones.
    """
    training = _training(model, X, y, per_row)
    return _plots.residuals(training, _outcome(training.model, y, per_row), _axes(ax))


def survival(model: Any, X: Any, y: Any, *, n_groups: int = 3, ax: Axes | None = None, **per_row: Any) -> Display:
    """Kaplan and Meier's curves (`lines_`) for groups of rising risk, with the model's mean curves (`predicted_`).

    The groups are of equal size, and pool any strata. The rows may be new ones; on its own, a model looks too good.
    """
    require_count("n_groups", n_groups)
    return _plots.survival(_training(model, X, y, per_row), n_groups, _axes(ax))


def loadings(model: Any, *, component: int = 0, top: int = 30, ax: Axes | None = None) -> Display:
    """The `top` nonzero entries of a component of `RobustSparsePCA`, or of any other estimator, as `bars_`."""
    require_count("top", top)
    model, _, names = last_step(model)
    _require_component(model, component)
    values, labels = model.components_[component].ravel(), coefficient_labels(model, names)
    order, ax = np.argsort(-np.abs(values), kind="stable")[: min(top, np.count_nonzero(values))], _axes(ax)
    places = _plots.named_rows(ax, [labels[column] for column in order])
    bars = ax.barh(places, values[order], color=["C0" if value > 0 else "C3" for value in values[order]])
    ax.set_xlabel(f"loading on component {component + 1}")
    return Display(ax, bars_=bars)


def _training(model: Any, X: Any, y: Any, per_row: dict[str, Any]) -> Training:
    if unknown := [name for name in per_row if name not in _KEYWORDS]:
        raise TypeError(f"Unexpected keyword {unknown[0]!r}. Those for the data are {quoted(_KEYWORDS)}.")
    return Training.of(model, X, y, **per_row)


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # only now, so that drawing on a given Axes never starts a window system

    return pyplot.subplots(layout="constrained")[1]


def _outcome(model: Any, y: Any, per_row: dict[str, Any]) -> str:
    return outcome_of(model, target_name(model, y, per_row.get("response")), per_row.get("exposure") is not None)


def _require_table(table: Any, function: str, maker: str, columns: list[str]) -> None:
    advice = f"plot.{function} draws the table of `{maker}`, as in plot.{function}({maker}(model, X, y))"
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"{advice}; got {type(table).__name__}.")
    if absent := [name for name in columns if name not in table]:
        raise ValueError(f"{advice}. This one has no {quoted(absent, conjunction='or')}.")
    if "response" in table and table["response"].nunique() > 1:
        raise ValueError("The table has several responses. Choose one, as in table[table['response'] == name].")


def _require_component(model: Any, component: int) -> None:
    if not hasattr(model, "fit"):
        raise TypeError(f"Expected a fitted model; got {type(model).__name__}.")
    check_is_fitted(model, "components_")
    if component not in range(count := len(model.components_)) or not isinstance(component, Integral):
        raise ValueError(f"There is no component {component!r}: the model has {count}, counted from 0.")
