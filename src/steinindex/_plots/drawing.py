"""Labels, legends and colours, alike in every picture."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from steinindex._common.aliases import Array
from steinindex._common.wording import shortened

DOTS: dict[str, Any] = {"s": 10, "linewidths": 0, "rasterized": True}


class Display(SimpleNamespace):
    """What was drawn: `ax_`, `figure_`, and the artists that each function names."""

    def __init__(self, ax: Axes, **artists: Any) -> None:
        super().__init__(ax_=ax, figure_=ax.figure, **artists)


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


def shown_classes(model: Any) -> range:
    return range(len(model.classes_) == 2, len(model.classes_))


def class_colour(position: int, model: Any) -> Any:
    count = len(getattr(model, "classes_", ()))
    return "C0" if count <= 2 else f"C{position}" if count <= 10 else colormaps["turbo"](position / (count - 1))


def added_to(model: Any, target: str) -> str:
    """The label of an axis in the units of η."""
    name = shortened(target, 24)
    scales = {
        "identity": "the log hazard" if model.loss_ == "cox" else name,
        "exp": f"log {name}",
        "softplus": f"{name} (softplus scale)",
    }
    return f"added to {scales.get(model.link_.inverse_link, 'the log odds')}"
