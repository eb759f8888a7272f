"""The report's pictures."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.figure import Figure
from sklearn.base import is_classifier

from steinindex import plot
from steinindex._findings import Findings

# Text stays text, so that the browser finds fonts for any script. The salt makes the file the same on every run.
STYLE: Any = [
    "default",
    {"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False},
]
WIDTH, HEIGHT = 5.2, 3.7  # inches
MOST_BARS = 20
MOST_TERMS = 12


@dataclass(frozen=True)
class Picture:
    source: str  # a data URI
    caption: str


def coefficient_pictures(findings: Findings, listed: pd.DataFrame, first_position: int) -> Iterator[Picture]:
    """`listed` holds rows of `infer`'s table, for standardised features."""
    model = findings.model
    for component in range(model.n_components_):
        subject = "Coefficients" + _of_index(model, component)
        own = listed[listed["component"] == component].dropna(subset="lower")
        if model.support_.ndim > 1:
            yield _picture(partial(plot.heat_map, model, component=component, first=first_position), f"{subject}.")
        elif len(own):
            yield _picture(
                partial(plot.coefficients, own, component=component, top=MOST_BARS),
                f"{subject} per standard deviation of each feature, with 95% intervals.",
                height=0.9 + 0.22 * min(len(own), MOST_BARS),
            )


def link_pictures(findings: Findings) -> Iterator[Picture]:
    model, (data, per_row) = findings.model, _arguments(findings)
    if model.n_components_ > 1:
        caption = "The prediction over the first two indices. Dots are rows, coloured by what was observed."
        yield _picture(partial(plot.surface, *data, **per_row), caption)
    dots = "the observed share in bins of rows" if is_classifier(model) else "rows"
    for component in range(model.n_components_):
        caption = f"The link{_of_index(model, component)}. Dots are {dots}"
        caption += ", at their held-out index" * (model.structure_ == "dense") + "."
        caption += " Other indices are held at their mean." * (model.n_components_ > 1)
        yield _picture(partial(plot.link, *data, component=component, **per_row), caption)


def term_pictures(findings: Findings) -> Iterator[Picture]:
    (model, X, y), _ = _arguments(findings)
    keys = {findings.column_names[column]: key for column, key in zip(model._term_columns, model.terms_, strict=True)}
    for name, shape in list(findings.terms.items())[:MOST_TERMS]:
        yield _picture(
            partial(plot.term, model, X, y, keys[name]), f"The term of {name}: {shape}.", height=0.8 * HEIGHT
        )


def set_pictures(findings: Findings, first_position: int) -> Iterator[Picture]:
    if len(sets := findings.sets):
        positions = np.arange(len(findings.column_names)) + first_position
        yield _picture(partial(plot.credible_sets, sets, positions), "Each feature's probability, coloured by its set.")


def residual_pictures(findings: Findings) -> Iterator[Picture]:
    if findings.model.support_.any():
        data, per_row = _arguments(findings)
        caption = "Errors on the fitted rows. Their means in bins, with two standard errors, should lie near zero."
        yield _picture(partial(plot.residuals, *data, **per_row), caption)


def _arguments(findings: Findings) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return (findings.model, findings.X, pd.Series(findings.y, name=findings.target)), findings.per_row


def _of_index(model: Any, component: int) -> str:
    return f" of index {component + 1}" if model.n_components_ > 1 else ""


def _picture(draw: Callable[..., Any], caption: str, height: float = HEIGHT) -> Picture:
    with style.context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure, svg = Figure((WIDTH, height), layout="constrained"), io.BytesIO()
        if getattr(draw(ax=figure.subplots()), "bands_", None):
            caption += " The shading is a pointwise 95% band."
        figure.savefig(svg, format="svg", dpi=160, metadata={"Date": None})
    return Picture(f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}", caption)
