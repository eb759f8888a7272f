"""How sure a fit is: intervals and tests, sets of columns that stand in for each other, and a band for its link."""

from steinindex._inference.band import link_band
from steinindex._inference.credible import credible_sets
from steinindex._inference.effects import effects
from steinindex._inference.stability import selection_frequencies
from steinindex._inference.table import infer

__all__ = ["credible_sets", "effects", "infer", "link_band", "selection_frequencies"]
