"""The report's pictures."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from sklearn.base import is_classifier

from steinindex import _plots, plot
from steinindex._analysis.analysis import Analysis
from steinindex._common.wording import counted
from steinindex._inference.interactions import Pairs

# Text stays text, so that the browser finds fonts for any script. The salt makes the file the same on every run.
STYLE: Any = [
    "default",
    {"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False},
]
WIDTH, HEIGHT = 5.2, 3.5  # inches
MOST_BARS = 14
RISK_GROUPS = 3


@dataclass(frozen=True)
class Picture:
    source: str  # a data URI
    caption: str


def index_pictures(analysis: Analysis, first_position: int) -> Iterator[Picture]:
    """For each leading index, what it is made of and what it does."""
    model, k = analysis.model, analysis.model.n_components_
    dots = "the observed share in bins of rows" if is_classifier(model) else "rows"
    dots = "what the classes in bins of rows show" if model.loss_ == "ordinal" else dots
    dots = "what the events in bins of rows show" if analysis.scale.is_hazard else dots
    for a in range(analysis.n_leading):
        name = "the mixture" if analysis.is_mixture else "the index" if k == 1 else f"index {a + 1}"
        if model.support_.ndim > 1:
            yield _picture(partial(plot.heat_map, model, component=a, first=first_position), f"The weights of {name}.")
        else:
            yield _weights_picture(analysis, a, name)
        caption = f"How the prediction follows {name}. Dots are {dots}"
        caption += ", at their held-out index" * analysis.band.is_held_out + "."
        caption += " The rest of the model is held at its mean." * bool(k > 1 or model.terms_)
        draw = partial(_plots.link, analysis.training, analysis.band, analysis.outcome, a, analysis.level, False)
        yield _picture(draw, caption)
    if analysis.n_leading > 1:
        caption = "The prediction over the first two indices. Dots are a sample of the rows"
        caption += "." if model.loss_ in ("cox", "ordinal") else ", coloured by what was observed."
        yield _picture(partial(_plots.surface, analysis.training, analysis.outcome, [0, 1]), caption)


def term_pictures(analysis: Analysis) -> Iterator[Picture]:
    columns, names = analysis.training.columns, analysis.training.column_labels
    for column in analysis.leading_terms:
        draw = partial(_plots.term, analysis.inference, columns.key(column), analysis.target, analysis.level)
        yield _picture(draw, f"The term of {names[column]}: {analysis.term_shape(column)}.", height=0.85 * HEIGHT)


def pair_pictures(analysis: Analysis) -> Iterator[Picture]:
    """The strongest interaction, unless η has several outputs."""
    if len(table := analysis.clear_pairs) and analysis.training.eta.shape[1] == 1:
        caption = (
            f"How {table['feature'].iloc[0]} and {table['other'].iloc[0]} interact, with the other features taken out. "
            "Without an interaction the lines would be parallel. Bars are two standard errors."
        )
        pairs = Pairs.of_summary(analysis.inference)
        yield _picture(partial(_plots.interaction, pairs, table.index[0], analysis.target), caption)


def set_pictures(analysis: Analysis, first_position: int) -> Iterator[Picture]:
    """Positions mean something only among many columns, such as markers."""
    if (
        len(sets := analysis.sets)
        and analysis.stand_ins
        and (count := len(analysis.training.column_labels)) > 10 * MOST_BARS
    ):
        draw = partial(plot.credible_sets, sets, np.arange(count) + first_position)
        yield _picture(draw, "Each feature's probability, coloured by its set.")


def residual_pictures(analysis: Analysis) -> Iterator[Picture]:
    if analysis.scale.is_hazard:
        caption = "Survival of the fitted rows by predicted risk: observed (Kaplan and Meier), and predicted in dashes."
        yield _picture(partial(_plots.survival, analysis.training, RISK_GROUPS), caption)
    if analysis.model.support_.any():
        caption = "Errors on the fitted rows. Their means in bins, with two standard errors, should lie near zero."
        yield _picture(partial(_plots.residuals, analysis.training, analysis.outcome), caption)


def _weights_picture(analysis: Analysis, a: int, name: str) -> Picture:
    table, label = analysis.leading_weights(a), "weight, per standard deviation"
    if analysis.is_mixture:
        table, label = analysis.shares, "share of the mixture"
    caption = f"What {name} is made of, with {100 * analysis.level:g}% intervals"
    caption += f". Not shown: {counted(len(table) - MOST_BARS, 'smaller weight')}" * (len(table) > MOST_BARS)
    return _picture(partial(_plots.intervals, table.head(MOST_BARS), label), f"{caption}.")


def _picture(draw: Callable[..., Any], caption: str, height: float = HEIGHT) -> Picture:
    with style.context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure, svg = Figure((WIDTH, height), layout="constrained"), io.BytesIO()
        if getattr(draw(ax=figure.subplots()), "bands_", None):
            caption += " Intervals are pointwise, at 95%."
        figure.savefig(svg, format="svg", dpi=160, metadata={"Date": None})
    return Picture(f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}", caption)
