"""Matrix and tensor samples whose correlation is a product of one correlation for each axis."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from steinindex._common.aliases import Array
from steinindex._design import Design
from steinindex._design.storage import Columns
from steinindex.densities._base import ROW_BLOCK_ENTRIES, Joint, SecondScore
from steinindex.densities._precision import are_dependent, precision_of, require_joint_size


@dataclass
class SeparableNormal(Joint):
    """A normal density for large images and tensors, with one small precision matrix for each axis, learnt from X.

    Attributes
    ----------
    mean, inverse_scale : ndarray of shape (d,)
        They standardise each entry of a flattened sample.
    precisions : tuple of ndarray
        Their Kronecker product is the precision of a standardised sample.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).standard_normal((5000, 2, 30)).cumsum(axis=1)
    >>> SeparableNormal().fit(X).precisions[0].round(1)
    array([[ 2. , -1.4],
           [-1.4,  2. ]])
    """

    mean: Any = None
    inverse_scale: Any = None
    precisions: Any = ()

    @property
    def _n_columns(self) -> int:
        return 0 if self.mean is None else len(self.mean)

    @property
    def _is_dependent(self) -> bool:
        return any(np.triu(precision, 1).any() for precision in self.precisions)

    def _score(self, rows: Array, columns: Columns) -> Array:
        tensors = ((rows - self.mean) * self.inverse_scale).reshape(len(rows), *map(len, self.precisions))
        for precision in self.precisions:
            tensors = np.tensordot(tensors, precision, (1, 0))  # moves the axis to the end, so all come round in order
        return tensors.reshape(rows.shape) * self.inverse_scale

    def _second_score(self, rows: Array, columns: Columns) -> SecondScore:
        require_joint_size(self._n_columns)
        precision = reduce(np.kron, self.precisions) * np.outer(self.inverse_scale, self.inverse_scale)
        return SecondScore([self._score(rows, columns)], [(np.ones((len(rows), 1)), precision)], np.zeros_like(rows))

    def _learn(self, design: Design) -> None:
        shape, statistics = design.sample_shape, design.statistics
        require_joint_size(max(shape))

        def products(rows: Array, shares: Array) -> Array:
            tensors = (design.standardise(rows) * np.sqrt(shares)[:, None]).reshape(-1, *shape)
            fibres = (np.moveaxis(tensors, axis, -1).reshape(-1, side) for axis, side in enumerate(shape, 1))
            return np.concatenate([(along.T @ along).ravel() / (design.n_columns / along.shape[1]) for along in fibres])

        sums = design.sum_rows(products, design.weights / design.total_weight, entries=ROW_BLOCK_ENTRIES)
        precisions = []
        for side, flat in zip(shape, np.split(sums, np.square(shape).cumsum()[:-1]), strict=True):
            correlation, n = flat.reshape(side, side), design.total_weight * design.n_columns / side
            precisions.append(precision_of(correlation, n, "auto") if are_dependent(correlation, n) else np.eye(side))
        self.mean, self.inverse_scale = statistics.mean, statistics.varies / statistics.scale
        self.precisions = tuple(precisions)
