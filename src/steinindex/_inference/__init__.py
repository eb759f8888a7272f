"""How sure a fit is: intervals and tests for its directions, a band for its link, and the stability of its columns."""

from steinindex._inference.band import link_band
from steinindex._inference.stability import selection_frequencies
from steinindex._inference.table import infer

__all__ = ["infer", "link_band", "selection_frequencies"]
