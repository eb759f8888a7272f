"""How the values of a column are read, by the fit and by prediction alike."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design.storage import Columns

WHOLE = float(np.finfo(float).max)  # a reach that only infinity exceeds


@dataclass(frozen=True, eq=False)
class Reading:
    """Per column. A value is clipped at `clip` from `centre`, and is a gap if it is NaN or further than `gap`."""

    centre: Array
    clip: Array
    gap: Array
    applies: Array  # mask of the columns that may hold such values; the others are read as they are

    def of(self, columns: Array) -> Self:
        return type(self)(self.centre[columns], self.clip[columns], self.gap[columns], self.applies[columns])

    def with_reaches(self, column: int, clip: float, gap: float) -> Self:
        is_own = np.arange(len(self.clip)) == column
        return replace(self, clip=np.where(is_own, clip, self.clip), gap=np.where(is_own, gap, self.gap))

    def are_gaps(self, values: Array, columns: Columns | int) -> Array:
        return ~(np.abs(values - self.centre[columns]) <= self.gap[columns])

    def centred(self, values: Array, columns: Columns, origin: Array, out: Array | None = None) -> Array:
        """The values as they are read, less `origin`, with gaps at zero."""
        if not (special := self.applies[columns]).any():
            return np.subtract(values, origin[columns], out=out)
        places = slice(None) if special.all() else np.flatnonzero(special)
        centre, clip, gap, own = (array[columns][places] for array in (self.centre, self.clip, self.gap, origin))
        part = values[..., places]
        read = np.where(
            np.abs(part - centre) <= gap, np.minimum(np.maximum(part, centre - clip), centre + clip) - own, 0.0
        )
        out = np.subtract(values, origin[columns], out=out)
        out[..., places] = read
        return out
