"""The unknown functions: penalised bases for the link and the terms, their fit, and the forms that predict."""

from steinindex._links.basis import Basis, Radial, basis_for
from steinindex._links.kernel import Kernel, KernelBasis, along, similarities
from steinindex._links.link import Link
from steinindex._links.smoother import Penalised, Quadratic, Smooth, fit_smooth, fit_values, penalised_fit
from steinindex._links.term import Term
from steinindex._links.term_basis import NO_TERMS, Piece, TermBasis, pieces_of

__all__ = [
    "NO_TERMS",
    "Basis",
    "Kernel",
    "KernelBasis",
    "Link",
    "Penalised",
    "Piece",
    "Radial",
    "Quadratic",
    "Smooth",
    "Term",
    "TermBasis",
    "along",
    "basis_for",
    "fit_smooth",
    "fit_values",
    "penalised_fit",
    "pieces_of",
    "similarities",
]
