"""The members of a fitted stack. Each is a link of some indices plus some terms, and their means are mixed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import block_spans
from steinindex._predictor.link import Link
from steinindex._smooths.term import Term


@dataclass(frozen=True, eq=False)
class Predictor:
    share: float
    directions: Array  # (coefficients, indices)
    offset: Array  # added to its indices, if it was fitted about another mean than the index model was
    link: Link
    terms: dict[int, Term]  # by input column

    def mean(self, indices: Array, numbers: dict[int, Array]) -> Array:
        """`numbers` has the values of each column of `terms`."""
        eta = self.link.of_indices(indices + self.offset)
        if self.terms:
            total = np.sum([term.at(numbers[column]) for column, term in self.terms.items()], axis=0)
            eta = eta + total.reshape(len(eta), -1) @ np.linalg.pinv(self.link.units)
        return self.link.mean(eta)


def mixed_mean(members: Sequence[Predictor], indices: Array, numbers: dict[int, Array]) -> Array:
    """`indices` are those of all the members, side by side."""
    spans = block_spans([member.directions for member in members])
    means = [member.share * member.mean(indices[:, span], numbers) for member, span in zip(members, spans, strict=True)]
    return np.sum(means, axis=0)
