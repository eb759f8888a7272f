"""The unknown functions: penalised bases for the link and the terms, and their fit."""

from steinindex._smooths.basis import Basis, Radial, basis_for
from steinindex._smooths.kernel import Kernel, KernelBasis, along, similarities
from steinindex._smooths.smoother import Penalised, Quadratic, Smooth, fit_smooth, fit_values, penalised_fit
from steinindex._smooths.term import Term
from steinindex._smooths.term_basis import NO_TERMS, Piece, TermBasis, pieces_of

__all__ = [
    "NO_TERMS",
    "Basis",
    "Kernel",
    "KernelBasis",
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
