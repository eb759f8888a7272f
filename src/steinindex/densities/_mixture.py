"""Rows that come from several normal populations (§1.2)."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from scipy import special
from sklearn.cluster import KMeans

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._design.storage import Columns
from steinindex.densities._base import ROW_BLOCK_ENTRIES, Joint, SecondScore
from steinindex.densities._elliptical import MultivariateNormal
from steinindex.densities._precision import require_method

MOST_ROUNDS = 100
# Each population's covariance borrows this share of the whole's, so that none collapses on a few rows or a tied column.
BORROWED = 1e-4


@dataclass
class GaussianMixture(Joint):
    """A mixture of multivariate normal densities, for clustered rows.

    Parameters
    ----------
    n_components : int
        How many populations `fit` looks for.
    method : {"auto", "sparse", "shrunk"}
        How each precision is learnt; see `MultivariateNormal`.
    weights : array-like of shape (n_components,), optional
    components : sequence of MultivariateNormal, optional
        Give both to state the mixture instead of learning it.

    Examples
    --------
    >>> apart = MultivariateNormal([-9, 0], [[1, 0], [0, 1]]), MultivariateNormal([9, 0], [[1, 0], [0, 1]])
    >>> GaussianMixture(weights=[0.5, 0.5], components=apart).score([[10.0, 2.0]])
    array([[1., 2.]])
    """

    n_components: int = 2
    method: str = "auto"
    weights: Any = None
    components: Any = ()
    heights: tuple[float, ...] = field(default=(), repr=False)  # derived from the two above

    def __post_init__(self) -> None:
        require_method(self.method)
        self.components = tuple(self.components)
        if self.components or self.weights is not None:
            self.weights, self.n_components = np.asarray(self.weights, dtype=np.float64), len(self.components)
            widths = {part._n_columns if isinstance(part, MultivariateNormal) else 0 for part in self.components}
            if len(widths) != 1 or 0 in widths:
                raise ValueError("components must be MultivariateNormal densities with parameters, all of one size.")
            if self.weights.shape != (self.n_components,) or not ((self.weights > 0) & (self.weights < np.inf)).all():
                raise ValueError("weights must have one positive number for each component.")
        if not isinstance(self.n_components, Integral) or self.n_components < 1:
            raise ValueError(f"n_components must be a positive integer; got {self.n_components!r}.")
        self._set_heights()

    def _set_heights(self) -> None:
        """The log of each weighted component's density at its own mean, up to a constant."""
        blocks = (part.precision[np.ix_(*[part.precision.diagonal() > 0] * 2)] for part in self.components)
        self.heights = tuple(
            float(np.log(self.weights[c]) + np.linalg.slogdet(block).logabsdet / 2) for c, block in enumerate(blocks)
        )

    @property
    def _n_columns(self) -> int:
        return self.components[0]._n_columns if self.components else 0

    def _parts(self, rows: Array) -> tuple[Array, Array]:
        """Along a new first axis, each component's chance of having given the row, and its own score."""
        scores, distances = map(np.array, zip(*(part._pull(rows) for part in self.components), strict=True))
        return special.softmax(np.array(self.heights)[:, None] - distances / 2, axis=0), scores

    def _score(self, rows: Array, columns: Columns) -> Array:
        return np.einsum("ci,cij->ij", *self._parts(rows))

    def _second_score(self, rows: Array, columns: Columns) -> SecondScore:
        chances, scores = self._parts(rows)
        roots = np.sqrt(chances)[:, :, None]
        couplings = [(root, part.precision) for root, part in zip(roots, self.components, strict=True)]
        return SecondScore(list(roots * scores), couplings, np.zeros_like(rows))

    def _learn(self, design: Design) -> None:
        """EM, from k-means."""
        chances = self._clusters(design)
        for _ in range(MOST_ROUNDS):
            counts = chances @ design.weights
            self.weights = np.maximum(counts, 1e-9) / design.total_weight
            self.components = tuple(MultivariateNormal(method=self.method) for _ in counts)
            for part, chance, count, share in zip(self.components, chances, counts, self.weights, strict=True):
                part._match_moments(design, design.weights * (chance + BORROWED * share), max(count, 1))
            self._set_heights()
            blocks = design.map_rows(lambda rows: self._parts(rows)[0], entries=ROW_BLOCK_ENTRIES)
            previous, chances = chances, np.hstack(list(blocks))
            if np.average(np.abs(chances - previous).sum(axis=0), weights=design.weights) < 1e-3:
                break

    def _clusters(self, design: Design) -> Array:
        """Each row's membership, 0 or 1, in clusters found on evenly spaced rows."""
        rows = np.flatnonzero(design.weights)
        if len(rows) < 2 * self.n_components:
            raise ValueError(f"Too few rows: {self.n_components} components need at least {2 * self.n_components}.")
        rows = rows[:: -(-len(rows) // 5000)]
        sample = design.standardise(design.raw_rows(rows))
        model = KMeans(self.n_components, n_init=4, random_state=0).fit(sample, sample_weight=design.weights[rows])
        centres = model.cluster_centers_
        nearest = (design.dot(centres.T) - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        return np.eye(self.n_components)[:, nearest]
