"""Estimates with their intervals."""

import pandas as pd
from matplotlib.axes import Axes

from steinindex._plots.drawing import Display, named_rows


def intervals(table: pd.DataFrame, name: str, ax: Axes) -> Display:
    """Each row's estimate, with a bar where it has an interval."""
    places = named_rows(ax, table["feature"])
    bars = ax.hlines(places, table["lower"], table["upper"], color="C0")
    ax.hlines(places, 0, table["estimate"].where(table["lower"].isna()), color="0.8", linestyle=":")
    points = ax.scatter(table["estimate"], places, s=20, color="C0", zorder=3)
    ax.set_xlabel(name)
    return Display(ax, points_=points, intervals_=bars)
