"""The rows to fit, with everything that goes with them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit

from steinindex._common.aliases import Array
from steinindex._common.wording import counted
from steinindex._tables.preparer import TablePreparer


@dataclass(frozen=True)
class Dataset:
    """The rows to fit. Without a `preparer`, `encoded` is an array of tensors, sparse rows or genotypes."""

    source: str
    encoded: Any  # what the estimator takes
    preparer: TablePreparer | None  # fitted to all these rows
    notes: list[str]
    identifiers: pd.Series | None = None
    target: str | None = None
    y: Array | None = None
    classify: bool = False
    weights: Array | None = None
    groups: Array | None = None
    exposure: Array | None = None
    are_counts: bool = False  # whether the weights are
    in_time: bool = False  # whether the groups are blocks in time
    always_include: tuple[str, ...] = ()
    adjust_for: tuple[str, ...] = ()
    labels: list[str] = field(default_factory=list)  # the columns that identify rows or subjects, and are not fitted
    used: Array | None = None  # mask of the table's rows
    targets: tuple[str, ...] = ()  # the names of the columns of y, if it has several
    origin: dict[str, Any] = field(default_factory=dict)  # as in `TablePreparer`

    @property
    def is_survival(self) -> bool:
        return self.y is not None and self.y.dtype.names is not None

    @property
    def n_rows(self) -> int:
        return int(self.encoded.shape[0]) if self.y is None else len(self.y)

    @property
    def row_weights(self) -> Array:
        return np.ones(self.n_rows) if self.weights is None else self.weights

    @property
    def size(self) -> str:
        """In words."""
        shape = self.encoded.shape[1:]
        sample = counted(shape[0], "feature") if len(shape) == 1 else f"{' × '.join(map(str, shape))} values"
        return f"{counted(self.n_rows, 'row')} of {sample}"

    def fit(self, estimator: Any) -> Any:
        y = pd.DataFrame(self.y, columns=list(self.targets)) if self.targets else self.y
        given = {"sample_weight": self.weights, "groups": self.groups, "exposure": self.exposure}
        if self.in_time:  # unlike groups, the test sets of a splitter may each have drifted to a level of their own
            estimator.set_params(cv=PredefinedSplit(given.pop("groups")))
        return estimator.fit(self.encoded, y, **{name: own for name, own in given.items() if own is not None})

    def on_rows(self, rows: Array) -> Self:
        X = self.encoded
        X = X if X is None else X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]
        return replace(self, encoded=X, **{name: getattr(self, name)[rows] for name in self._per_row})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of all the parts, without their covariates."""
        values: dict[str, Any] = {
            name: np.concatenate([getattr(own, name) for own in parts]) for name in parts[0]._per_row
        }
        return replace(parts[0], encoded=None, **values)

    @property
    def _per_row(self) -> list[str]:
        return [name for name in ("y", "weights", "groups", "exposure") if getattr(self, name) is not None]
