"""The links of several responses, as one function."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from steinindex._common.aliases import Array
from steinindex._predictor.link import Link


@dataclass(frozen=True, eq=False)
class Links:
    """Call it on what `transform` gives. It returns the predicted means, of shape (n, responses)."""

    links: tuple[Link, ...]
    inputs: tuple[Array, ...]  # for each link, the columns that it takes
    width: int

    def __call__(self, indices: Any) -> Array:
        indices = np.asarray(indices, dtype=np.float64)
        indices = indices.reshape(-1, 1) if indices.ndim < 2 else indices
        if indices.shape[1:] != (self.width,):
            raise ValueError(f"The link takes {self.width} values a row, as from transform; got shape {indices.shape}.")
        return np.column_stack([link(indices[:, own]) for link, own in zip(self.links, self.inputs, strict=True)])
