"""The curve or the levels of one term."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from steinindex._common.wording import shortened
from steinindex._inference.inference import Inference
from steinindex._inference.term_band import seen_numbers, term_table
from steinindex._plots.drawing import Display, added_to, class_colour, label, legend
from steinindex._plots.points import BINS, some_rows


def term(inference: Inference, key: Any, target: str, level: float | None, ax: Axes) -> Display:
    model, (column, seen) = inference.training.model, seen_numbers(inference.training, key)
    table, levels = term_table(inference, key, None, level), model.terms_[key].levels
    curves = [own for _, own in table.groupby("class", sort=False)] if "class" in table else [table]
    lines, bands, points = [], list[Any](), None
    if is_discrete := levels is not None or len(curves[0]) == 2:
        counts = np.bincount(seen.astype(int), minlength=len(levels)) if levels else np.ones(2)
        shown = np.sort(np.argsort(-counts, kind="stable")[:BINS])
        names = [shortened(value if levels else f"{value:g}", 16) for value in curves[0]["value"].iloc[shown]]
        tilt: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 36 else {}
        ax.set_xticks(range(len(shown)), names, parse_math=False, **tilt)
        ax.set_xlim(-0.6, len(shown) - 0.4)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=bool((seen == seen.round()).all())))
        rows = some_rows(np.ones(len(seen)))
        rug: dict[str, Any] = {"marker": "|", "color": "0.45", "alpha": 0.4, "linewidths": 0.6, "rasterized": True}
        points = ax.scatter(seen[rows], np.full(len(rows), 0.02), transform=ax.get_xaxis_transform(), **rug)
    for position, curve in enumerate(curves):
        colour, curve = class_colour(position, model), curve.iloc[shown] if is_discrete else curve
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
    label(ax, shortened(inference.training.column_labels[column]), added_to(model, target))
    return Display(ax, lines_=lines, bands_=bands, points_=points)
