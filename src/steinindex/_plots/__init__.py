"""The drawing behind `plot` and the report, from parts that the caller has worked out once."""

from steinindex._plots.diagnostics import residuals, survival
from steinindex._plots.drawing import Display, label, legend, named_rows
from steinindex._plots.links import link, surface
from steinindex._plots.pairs import interaction
from steinindex._plots.terms import term
from steinindex._plots.weights import intervals

__all__ = [
    "Display",
    "interaction",
    "intervals",
    "label",
    "legend",
    "link",
    "named_rows",
    "residuals",
    "surface",
    "survival",
    "term",
]
