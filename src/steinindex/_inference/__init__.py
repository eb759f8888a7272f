"""How sure a fit is: intervals and tests, sets of columns that stand in for each other, and a band for its link."""

from steinindex._inference.band import link_band
from steinindex._inference.credible import credible_sets
from steinindex._inference.effects import effects
from steinindex._inference.hazards import proportional_hazards
from steinindex._inference.index_effects import index_effects
from steinindex._inference.interactions import interactions
from steinindex._inference.table import infer
from steinindex._inference.term_band import term_band

__all__ = [
    "credible_sets",
    "effects",
    "index_effects",
    "infer",
    "interactions",
    "link_band",
    "proportional_hazards",
    "term_band",
]
