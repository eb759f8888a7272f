"""The semidefinite program (4.7): sparse leading eigenvectors of a symmetric matrix."""

from steinindex._solvers.fantope.matrices import DenseMatrix, SymmetricMatrix, TiledMatrix
from steinindex._solvers.fantope.solution import FantopeSolution
from steinindex._solvers.fantope.solve import solve_fantope
from steinindex._solvers.fantope.working_set import maximise

__all__ = ["DenseMatrix", "FantopeSolution", "SymmetricMatrix", "TiledMatrix", "maximise", "solve_fantope"]
