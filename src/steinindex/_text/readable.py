"""Effects in the units that a reader would choose."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from steinindex._analysis.analysis import Analysis
from steinindex._design.columns import NO_VALUE

ENDS = "estimate", "lower", "upper"


def readable_step(analysis: Analysis, position: int) -> float:
    """The change in a number that its effect is shown for: a power of ten that is near its standard deviation."""
    return float(10 ** np.floor(np.log10(2 * analysis.training.design.statistics.scale[position])))


def readable_row(analysis: Analysis, position: int, found: pd.Series | None = None) -> dict[str, Any]:
    """A coefficient's row of the effects, or another row of it, for a readable step if it is of a number."""
    row = (analysis.clearest.iloc[position] if found is None else found).to_dict()
    step = 1.0 if comparison(analysis, position) else readable_step(analysis, position)
    ends, error = np.array([row[name] for name in ENDS], float), step * float(row["std_error"])
    if analysis.scale.is_ratio:
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            ends, error = ends**step, error * ends[0] ** (step - 1)
    else:
        ends *= step
    return row | dict(zip(ENDS, ends, strict=True)) | {"std_error": error}


def step_text(step: float) -> str:
    return "unit" if step == 1 else f"{step:,.0f} units" if 1 < step < 1e10 else f"{step:g} units"


def comparison(analysis: Analysis, position: int) -> tuple[str, str] | None:
    """The two values of its column that a coefficient's effect compares, or None if the effect is per unit."""
    columns, design, column = analysis.training.columns, analysis.training.design, analysis.owners[position]
    if (levels := columns.levels.get(column)) is not None:
        first, other = (levels[code] for code in (0, position - columns.coefficients_of(column)[0] + 1))
        return NO_VALUE if other is None else str(other), str(first)
    if not np.isnan((row := analysis.clearest.iloc[position]).get("start", np.nan)):
        return f"{row['end']:g}", f"{row['start']:g}"
    values = design.raw_columns(np.array([position]))[design.weights > 0, 0]
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return (f"{high:g}", f"{low:g}") if high - low == 1 and not ((low < values) & (values < high)).any() else None


def measure(analysis: Analysis) -> str:
    """What an effect is, as the head of a column."""
    if analysis.scale.is_ratio and analysis.scale.is_hazard:
        return "hazard ratio"
    if analysis.scale.is_cumulative:
        return "odds ratio of a higher class"
    if analysis.scale.is_ratio:
        is_rate = analysis.has_exposure or analysis.model.loss_ in ("poisson", "negative_binomial")
        return "odds ratio" if analysis.scale.is_odds else "rate ratio" if is_rate else "ratio of means"
    return "change in probability" if is_classifier(analysis.model) else f"change in {analysis.outcome}"
