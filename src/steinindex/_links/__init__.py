"""The unknown link f: a penalised basis in any number of indices, its fit, and the function that predicts."""

from steinindex._links.basis import Basis, Radial, basis_for
from steinindex._links.link import Link
from steinindex._links.smoother import Smooth, fit_smooth

__all__ = ["Basis", "Link", "Radial", "Smooth", "basis_for", "fit_smooth"]
