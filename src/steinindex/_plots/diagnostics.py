"""How the predictions compare with what was observed."""

from matplotlib import colormaps
from matplotlib.axes import Axes
from sklearn.base import is_classifier

from steinindex._analysis.survival_curves import curves_by_risk
from steinindex._common.wording import shortened
from steinindex._estimators.training import Training
from steinindex._plots.drawing import DOTS, Display, class_colour, label, legend, shown_classes
from steinindex._plots.points import binned, curvature, some_rows


def residuals(training: Training, outcome: str, ax: Axes) -> Display:
    model, weights = training.model, training.weights
    predicted = model.link_(training.link_input).reshape(len(weights), -1)
    observed = training.indicators if is_classifier(model) else training.observed
    errors, lines, points = observed.reshape(predicted.shape) - predicted, [], None
    if is_survival := model.loss_ == "cox":
        errors = errors * curvature(training)[:, None]
    ax.axhline(0, color="0.7", linewidth=0.8)
    if not is_classifier(model):
        rows = some_rows(weights)
        points = ax.scatter(predicted[rows], errors[rows], color="0.45", alpha=0.5, **DOTS)
    for position in shown_classes(model) if is_classifier(model) else [0]:
        middles, means, spreads = binned(predicted[:, position], errors[:, position], weights)
        lines.append(
            ax.errorbar(middles, means, 2 * spreads, fmt="o", markersize=4, color=class_colour(position, model))
        )
    if len(lines) > 1:
        legend(ax, lines, model.classes_)
    outcome = "probability" if model.loss_ == "ordinal" else outcome
    label(ax, f"predicted {shortened(outcome, 40)}", "events − expected" if is_survival else "observed − predicted")
    return Display(ax, points_=points, means_=lines)


def survival(training: Training, count: int, ax: Axes) -> Display:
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
    label(ax, "time", "share without an event")
    return Display(ax, lines_=lines, predicted_=predicted)
