"""The one definition of an outlier, and the reading of X that follows from it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design.design import Design
from steinindex._design.reading import FAR, FURTHEST, WHOLE, Reading, look_like_codes

BULK = 0.8  # the share of the distinct values, nearest to their median, that sets the radius
REACH = 10.0  # radii, beyond which a value is an outlier: 13 standard deviations of a normal column
VOID = 4.0  # outliers stand apart if they are this many times as far out as the value before them
MOST_SLIPS = 2  # different values that stand apart, besides any that look like codes; more are a tail
SCREENING_ROWS = (32, 160, 1024)  # in turn, they tell which columns are worth sorting
ENTRIES_AT_ONCE = 2**21


class Spread(NamedTuple):
    """For each of several variables. All but `centre` are distances from it."""

    centre: Array
    fence: Array  # where outliers begin
    void: Array  # where the codes and slips begin; infinite if there are none
    furthest: Array


def spread_of(values: Array) -> Spread:
    """Each row of `values` is one variable, and NaN is ignored.

    Ties count once. So a code such as −999 is an outlier however common it is, and a mass of zeros makes none.
    """
    distinct = np.sort(values, axis=1)
    if (ties := distinct[:, 1:] == distinct[:, :-1]).any():
        distinct[:, 1:][ties] = np.nan
        distinct.sort(axis=1)
    rows, counts = np.arange(len(values)), (~np.isnan(distinct)).sum(axis=1).clip(1)
    centre = np.nan_to_num(distinct[rows, (counts - 1) // 2] / 2 + distinct[rows, counts // 2] / 2)
    distances = np.sort(np.abs(distinct - centre[:, None]), axis=1)
    fence = REACH * np.nan_to_num(distances[rows, (BULK * counts - 1 + 1e-9).astype(int).clip(0)])
    furthest, void = np.nan_to_num(distances[rows, counts - 1]), np.full(len(values), np.inf)
    # Two values make no bulk. A rare marker whose gaps were filled by its mean has two close ones, and its carriers.
    if len(few := np.flatnonzero((counts == 3) & (furthest > fence))):
        are_far = np.abs(values[few] - centre[few, None]) > fence[few, None]
        common = few[(are_far & ~look_like_codes(values[few])).sum(axis=1) > MOST_SLIPS]
        fence[common] = furthest[common]
    if (far := furthest > fence).any():
        void[far] = _voids(distinct[far], centre[far], fence[far])
    return Spread(centre, fence, void, furthest)


def _voids(distinct: Array, centre: Array, fence: Array) -> Array:
    """For each row of distinct values, the middle of the nearest jump past which lie only codes and a slip or two."""
    distances = np.abs(distinct - centre[:, None])
    order = np.argsort(distances, axis=1)
    distances = np.take_along_axis(distances, order, axis=1)
    after, before = distances[:, 1:], distances[:, :-1]
    are_plain = after > fence[:, None]
    are_plain[are_plain] = ~look_like_codes(np.take_along_axis(distinct, order[:, 1:], axis=1)[are_plain])
    n_beyond = np.cumsum(are_plain[:, ::-1], axis=1)[:, ::-1]
    is_void = (after > fence[:, None]) & (after > VOID * before) & (n_beyond <= MOST_SLIPS)
    return np.where(is_void, np.sqrt(after) * np.sqrt(before), np.inf).min(axis=1, initial=np.inf)


@dataclass(frozen=True, eq=False)
class Outliers:
    """What each column of X holds."""

    spread: Spread  # without outliers, the fence is infinite
    have_gaps: Array  # mask of the columns with NaN, codes or slips

    @classmethod
    def of(cls, design: Design) -> Self:
        """One pass, and a sort of the columns that may have gaps or outliers."""
        low, high = design.extremes
        design.require_finite(np.where(np.isinf(low) | np.isinf(high), np.inf, 0.0))
        has_gaps, none = _has_gaps(design), np.full(design.n_columns, np.inf)
        table = np.array([low / 2 + high / 2, none, none, high / 2 - low / 2])
        if len(columns := np.flatnonzero(has_gaps | _suspects(design))):
            table[:, columns] = design.map_columns(partial(_examined, design.weights > 0), columns)
            design.require_finite(table[3])
        spread = Spread(*table)
        have_gaps = has_gaps | np.isfinite(spread.void)
        return cls(spread._replace(fence=np.where(spread.furthest > spread.fence, spread.fence, np.inf)), have_gaps)

    @property
    def reading(self) -> Reading:
        """Codes and slips are gaps. Other outliers are clipped."""
        centre, fence, void, furthest = self.spread
        reach = np.where(furthest > 0, furthest, np.inf)
        return Reading(centre, fence, np.minimum(void, WHOLE), self.have_gaps | np.isfinite(fence), reach)


def for_new_rows(reading: Reading, link: str) -> Reading:
    """The same for fitted values. Only a link that was asked to be straight is followed without end."""
    reach = np.where(np.isfinite(reading.reach), np.minimum(reading.gap, reading.reach), np.inf)
    clip = reading.clip if link == "linear" else np.minimum(reading.clip, FURTHEST * reach)
    return replace(reading, clip=clip, reach=reach)


def read_again(design: Design, reading: Reading) -> tuple[Design, Array, Array]:
    """New rows under a fitted reading. Refuses infinity.

    Also returns the distance of each column's furthest value, and a mask of the columns that have their first codes.
    """
    low, high = design.extremes
    design.require_finite(np.where(np.isinf(low) | np.isinf(high), np.inf, 0.0))
    furthest, have_codes = np.maximum(high - reading.centre, reading.centre - low), np.zeros(design.n_columns)
    is_irregular = ~(furthest <= np.minimum(FAR * reading.reach, reading.gap))
    if len(columns := np.flatnonzero(is_irregular)):
        furthest[columns], have_codes[columns] = design.map_columns(
            partial(_furthest, reading, design.weights > 0), columns
        )
        design.require_finite(furthest)
    applies = _has_gaps(design) | is_irregular | (furthest > reading.clip)
    return design.read_as(replace(reading, applies=applies)), furthest, (have_codes > 0) & ~reading.applies


def _furthest(reading: Reading, kept: Array, values: Array, columns: Array) -> Array:
    """The greatest distance that is no gap, and whether any number is one."""
    values = values[:, kept].T
    are_codes = reading.are_gaps(values, columns) & np.isfinite(values)
    distances = np.where(are_codes, 0.0, np.abs(values - reading.centre[columns]))
    return np.array([np.fmax.reduce(distances, axis=0, initial=0.0), are_codes.any(axis=0)])


def _has_gaps(design: Design) -> Array:
    """Anything counts that is not finite in a row without weight, since 0 · NaN would spoil a sum too."""
    absent = design.weights == 0
    return np.isnan(design.extremes[0]) | (absent.any() and ~np.isfinite(design.extremes_among(absent)).all(axis=0))


def _suspects(design: Design) -> Array:
    """Mask of the columns in which, judged by a sample of rows, the bulk may be narrow enough to leave outliers."""
    kept, (low, high) = np.flatnonzero(design.weights), design.extremes
    columns, suspects = np.flatnonzero(low < high), np.zeros(design.n_columns, bool)
    for size in SCREENING_ROWS:
        if not len(columns) or (size > SCREENING_ROWS[0] and (2 * size > len(kept) or size * design.n_columns > 2**22)):
            break
        rows = kept[np.unique(np.linspace(0, len(kept) - 1, size).astype(int))]
        sample = np.sort(design.raw_rows(rows).T[columns], axis=1)
        fresh = np.diff(sample, axis=1, prepend=-np.inf) > 0
        ranks = np.cumsum(fresh, axis=1, dtype=np.int16)
        counts = ranks[:, -1]
        centre = sample[np.arange(len(sample)), (2 * ranks >= counts[:, None]).argmax(axis=1)]
        radius = np.maximum(high[columns] - centre, centre - low[columns]) / REACH
        within = (fresh & (np.abs(sample - centre[:, None]) <= radius[:, None])).sum(axis=1)
        # Three standard errors of a share, where the sample's values are not simply all that the column has.
        is_narrow = within >= np.floor(BULK * counts) - 3 * np.sqrt(BULK * (1 - BULK) * counts) * counts / len(rows)
        # Very many columns of mostly one value are counts or indicators, which it would take long to sort.
        are_tied = (sample == sample[:, [len(rows) // 2]]).mean(axis=1) > BULK
        is_many = np.count_nonzero(are_tied) * design.n_rows > ENTRIES_AT_ONCE
        columns = columns[np.where(are_tied, not is_many, is_narrow & (within > 1))]
    suspects[columns] = True
    return suspects


def _examined(kept: Array, values: Array, columns: Array) -> Array:
    values = values if kept.all() else values[:, kept]
    with np.errstate(invalid="ignore"):
        table = np.array(spread_of(values))
    table[3, np.isinf(values).any(axis=1)] = np.inf
    return table
