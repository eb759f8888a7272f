"""One known density p₀ for every column, as in the paper."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_quantiles
from steinindex._design import Design
from steinindex._design.storage import Columns
from steinindex.densities._base import Density, Marginal

POOLED_VALUES = 20_000  # pins a few parameters to about 1%, and far better as quantiles of more
POOLED_ENTRIES = 2**21


def midpoints(count: int) -> Array:
    return (np.arange(count) + 0.5) / count


def pooled_values(design: Design) -> Array:
    """Equally weighted values that stand for all entries of X: its quantiles, over evenly spaced rows if it is huge."""
    rows = np.flatnonzero(design.weights)
    rows = rows[:: -(-len(rows) * design.n_columns // POOLED_ENTRIES)]
    values, weights = design.raw_rows(rows).ravel(), design.weights[rows].repeat(design.n_columns)
    count = min(max(len(values), round(weights.sum())), POOLED_VALUES)
    pooled = weighted_quantiles(values, weights, midpoints(count).tolist())
    if pooled[0] == pooled[-1]:
        raise ValueError(f"X is constant (every value is {pooled[0]:g}), so it has no density.")
    return pooled


class Univariate(Marginal):
    """A density on an interval, given by s₀ = −p₀′/p₀ and s₀′."""

    @abstractmethod
    def _s(self, x: Array) -> Array: ...

    @abstractmethod
    def _ds(self, x: Array) -> Array: ...

    @abstractmethod
    def _typical_values(self) -> Array:
        """A few hundred equally likely values."""

    def _score(self, values: Array, columns: Columns) -> Array:
        return self._within_support(self._s, values)

    def _derivative(self, values: Array, columns: Columns) -> Array:
        return self._within_support(self._ds, values)

    def _within_support(self, function: Callable[[Array], Array], values: Array) -> Array:
        result, (low, high) = function(values), self._support(0)  # the checks come second, when the tile is in cache
        below = low > -np.inf and values.min(initial=np.inf) <= low
        if below or (high < np.inf and values.max(initial=-np.inf) >= high):
            result[(values <= low) | (values >= high)] = np.nan
        return result

    def _score_scale(self, design: Design) -> Array:
        return np.full(design.n_columns, np.sqrt(np.mean(self._s(self._typical_values()) ** 2)))


class Distribution(Univariate):
    """A density of which SciPy knows the logarithm and the quantiles."""

    @abstractmethod
    def _log_density(self, x: Array) -> Array: ...

    @abstractmethod
    def _quantiles(self, levels: Array) -> Array: ...

    def _typical_values(self) -> Array:
        return self._quantiles(midpoints(200))

    def _for(self, design: Design) -> Density:
        """Proposition 2.1 integrates by parts, so p₀ must fall to zero at a finite end of its support."""
        median = self._quantiles(np.array([0.5]))[0]
        for end in filter(np.isfinite, self._support(0)):
            with np.errstate(all="ignore"):
                nearer, near = self._log_density(end + (median - end) * np.array([1e-9, 1e-6]))
            if nearer > -np.inf and nearer > near - 0.01:
                raise ValueError(
                    f"Stein's identity fails for {self!r}: the density does not fall to zero at {end:g}, an end of its "
                    "support. Use density='auto', which needs no such condition."
                )
        return self


class Family(Distribution):
    """A named family. Its dataclass fields are the shapes of `_scipy` in order, and `loc` and `scale`."""

    _scipy: ClassVar[Any]
    _ends: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # of the support, at loc 0 and scale 1
    loc: float
    scale: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if np.ndim(value):
                raise ValueError(f"{name} must be one number; for unlike columns pass a list of densities.")
            if not np.isfinite(value) or (name != "loc" and value <= 0):
                wanted = "finite" if name == "loc" else "positive and finite"
                raise ValueError(f"{type(self).__name__}'s {name} must be {wanted}; got {value!r}.")

    @property
    def _shapes(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if name not in ("loc", "scale")}

    def _log_density(self, x: Array) -> Array:
        return self._scipy.logpdf(x, *self._shapes.values(), self.loc, self.scale)

    def _quantiles(self, levels: Array) -> Array:
        return self._scipy.ppf(levels, *self._shapes.values(), self.loc, self.scale)

    def _support(self, column: int) -> tuple[float, float]:
        return self.loc + self.scale * self._ends[0], self.loc + self.scale * self._ends[1]

    def _learn(self, design: Design) -> None:
        """Maximum likelihood on all entries, with the support held fixed."""
        if np.isfinite(self._ends[0]):
            self._require_possible(design)
        values = pooled_values(design)
        # SciPy's optimiser has absolute tolerances, so it is given values of size about 1.
        origin = self.loc if np.isfinite(self._ends[0]) else np.median(values)
        unit = self.scale if np.isfinite(self._ends[1]) else np.abs(values - origin).mean()
        fixed = {name: end for name, end in zip(("floc", "fscale"), self._ends, strict=True) if np.isfinite(end)}
        *shapes, loc, scale = self._scipy.fit((values - origin) / unit, **fixed)
        vars(self).update(zip(self._shapes, map(float, shapes), strict=True))
        self.loc, self.scale = float(origin + unit * loc), float(unit * scale)

    def _shifted(self, x: Array) -> Array:
        return x - self.loc if self.loc else x
