"""How the values of a column are read, by the fit and by prediction alike."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design.storage import Columns

WHOLE = float(np.finfo(float).max)  # a distance that only infinity exceeds
FAR = 3.0  # times the furthest fitted value, beyond which a number that looks like a code is one
FURTHEST = 20.0  # likewise, where a new value is clipped
# As surveys and instruments write them: 77, 888, 9999, and 97, 996, 9998, with a tenth or a hundredth of those.
_REPEATED = [int(str(digit) * length) for digit in (6, 7, 8, 9) for length in range(2, 11)]
_NINES = [10**length - less for length in range(2, 11) for less in (2, 3, 4, 5)]
CODES = np.unique([*_REPEATED, *_NINES, 9, 99.9, 999.9, 9999.9, 99.99, 999.99, 9999.99]).astype(np.float32)


def look_like_codes(values: Array) -> Array:
    """Of either sign, and in single or double precision."""
    return np.isin(np.abs(values).clip(max=1e30).astype(np.float32), CODES)


@dataclass(frozen=True, eq=False)
class Reading:
    """Per column. A value is clipped at `clip` from `centre`, and is a gap if it is NaN or further than `gap`."""

    centre: Array
    clip: Array
    gap: Array
    applies: Array  # mask of the columns that may hold such values; the others are read as they are
    reach: Array  # the distance of the furthest fitted value

    def of(self, columns: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[columns] for field in fields(self)))

    def with_reaches(self, column: int, clip: float, gap: float) -> Self:
        is_changed = np.arange(len(self.clip)) == column
        return replace(self, clip=np.where(is_changed, clip, self.clip), gap=np.where(is_changed, gap, self.gap))

    def are_gaps(self, values: Array, columns: Columns | int) -> Array:
        distances = np.abs(values - self.centre[columns])
        gaps = ~(distances <= self.gap[columns])
        if (are_far := distances > FAR * self.reach[columns]).any():
            gaps[are_far] |= look_like_codes(values[are_far])
            # These are common codes too, but also points that a trend may be followed to.
            is_limited = np.isfinite(self.clip[columns]) & (distances > FURTHEST * self.reach[columns])
            gaps |= is_limited & np.isin(values, (0, -1))
        return gaps

    def applied(self, values: Array, columns: Columns) -> Array:
        """The values as they are read, with NaN for gaps."""
        return np.where(self.are_gaps(values, columns), np.nan, self._clipped(values, columns))

    def centred(self, values: Array, columns: Columns, origin: Array, out: Array | None = None) -> Array:
        """The values as they are read, less `origin`, with gaps at zero."""
        if not (special := self.applies[columns]).any():
            return np.subtract(values, origin[columns], out=out)
        places = slice(None) if special.all() else np.flatnonzero(special)
        part, positions = values[..., places], np.arange(len(origin))[columns][places]
        read = np.where(self.are_gaps(part, positions), 0.0, self._clipped(part, positions) - origin[positions])
        out = np.subtract(values, origin[columns], out=out)
        out[..., places] = read
        return out

    def _clipped(self, values: Array, columns: Columns) -> Array:
        centre, clip = self.centre[columns], self.clip[columns]
        return np.minimum(np.maximum(values, centre - clip), centre + clip)
