"""The columns on which a moment is worth computing, and a density for them.

Stein's identities hold for the marginal density of any set of columns that includes those on which y depends. So an
automatic density need only be learnt on the few that could matter, however wide X is.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._design.gathered import Gathered
from steinindex.densities import Density, Marginal
from steinindex.densities._resolve import is_auto, resolve


@dataclass(frozen=True)
class WorkingSet:
    columns: Array  # those of the whole design that `design` holds
    places: Array  # where those that were asked for stand among them
    design: Design
    density: Density


def working_set(design: Design, density: Any, columns: Array, whole_beyond: float = 0.5) -> WorkingSet:
    """These columns, or all if the density is joint or they are so large a share that gathering would copy X.

    `density` is "auto" or ready for the design.
    """
    if len(columns) >= whole_beyond * design.n_columns or not (is_auto(density) or isinstance(density, Marginal)):
        return WorkingSet(np.arange(design.n_columns), columns, design, resolve(density, design))
    gathered = Gathered(design, columns)
    density = resolve(density, gathered) if is_auto(density) else density._of(columns)
    return WorkingSet(columns, np.arange(len(columns)), gathered, density)
