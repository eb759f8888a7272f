"""The columns on which a moment is worth computing, and a density for them.

Stein's identities hold for the marginal density of any set of columns that includes those on which y depends. So an
automatic density need only be learnt on the few that could matter, however wide X is.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from steinindex._design import Design
from steinindex._design.gathered import Gathered
from steinindex._moments.linear_part import strongest
from steinindex._typing import Array
from steinindex.densities import Density, Marginal
from steinindex.densities._resolve import is_auto, resolve

SPARE_COLUMNS = 50


@dataclass(frozen=True)
class WorkingSet:
    columns: Array  # of the whole design
    design: Design
    density: Density


def promising(strengths: Array, passed: Array) -> Array:
    """The strongest columns: twice as many as passed a test, and some spare."""
    return strongest(strengths, 2 * int(passed.sum()) + SPARE_COLUMNS)


def working_set(design: Design, density: Any, columns: Array) -> WorkingSet:
    """`density` is "auto" or ready for the design. All columns are kept if that is no dearer, or the density joint."""
    if 2 * len(columns) > design.n_columns or not (is_auto(density) or isinstance(density, Marginal)):
        return WorkingSet(np.arange(design.n_columns), design, resolve(density, design))
    gathered = Gathered(design, columns)
    return WorkingSet(columns, gathered, resolve(density, gathered) if is_auto(density) else density._of(columns))
