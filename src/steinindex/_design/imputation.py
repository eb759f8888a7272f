"""Gaps are filled by their regression on the other columns, as if all were jointly normal."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from steinindex._common.aliases import Array
from steinindex._design.storage import spans

MOST_COLUMNS = 128  # that take part; a model stores their covariance
DRAWS = 16  # of each gap, from which its effect on a prediction is judged
ENTRIES_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Imputation:
    """Its methods take the values of its columns, with NaN for gaps."""

    columns: Array  # of X, increasing
    are_numbers: Array  # mask of those that it fills; the others are levels, which only inform
    had_gaps: Array  # mask of those with gaps in the fitted rows
    mean: Array
    scale: Array
    limits: Array  # the least and the greatest fitted value of each
    precision: Array  # of the standardised columns

    @classmethod
    def of(cls, columns: Array, values: Array, weights: Array, are_numbers: Array, had_gaps: Array) -> Self:
        """Each correlation comes from the rows that have both columns."""
        values, weights = values[weights > 0], weights[weights > 0]
        seen = ~np.isnan(values)
        mean = weights @ np.nan_to_num(values) / (weights @ seen)
        centred = np.nan_to_num(values - mean)
        scale = np.sqrt(weights @ centred**2 / (weights @ seen)) + 1e-300
        standardised = centred / scale
        pairs = (seen.T * weights) @ seen
        spectrum, axes = np.linalg.eigh((standardised.T * weights) @ standardised / pairs.clip(1e-300))
        # The ridge covers sampling error, and correlations from different rows that do not fit together.
        ridge = len(columns) / weights.sum() + 2 * max(-spectrum[0], 0)
        limits = np.array([np.nanmin(values, axis=0), np.nanmax(values, axis=0)])
        precision = axes * ((1 + ridge) / (spectrum + ridge)) @ axes.T
        return cls(columns, are_numbers, had_gaps, mean, scale, limits, precision)

    def among(self, columns: Array) -> Self:
        """For an X that has only these increasing columns."""
        return replace(self, columns=np.searchsorted(columns, self.columns))

    def filled(self, values: Array) -> Array:
        standardised = np.nan_to_num((values - self.mean) / self.scale)
        pulls = standardised @ self.precision
        for rows, gaps, blocks in self._by_gaps(values):
            standardised[rows, gaps] = -np.linalg.solve(blocks, pulls[rows, gaps][:, :, None])[:, :, 0]
        expected = (self.mean + self.scale * standardised).clip(*self.limits)
        return np.where(np.isnan(values) & self.are_numbers, expected, values)

    def errors(self, values: Array) -> Iterator[Array]:
        """Draws of how far the true values lie from the filled ones. A row gets the same ones alone or among others."""
        quantiles = special.ndtri((np.arange(DRAWS) + 0.5) / DRAWS)
        normals = np.random.default_rng(0).permuted(
            np.tile(quantiles / quantiles.std(), (len(self.columns), 1)), axis=1
        )
        for draw in normals.T:
            errors = np.zeros(values.shape)
            for rows, gaps, blocks in self._by_gaps(values):
                errors[rows, gaps] = np.linalg.solve(np.linalg.cholesky(blocks).mT, draw[gaps][:, :, None])[:, :, 0]
            yield errors * self.scale * self.are_numbers

    def _by_gaps(self, values: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Batches of rows with equally many gaps: the rows, the places of their gaps, and the precisions of those."""
        are_gaps = np.isnan(values)
        counts = are_gaps.sum(axis=1)
        for count in np.unique(counts[counts > 0]).tolist():
            alike = np.flatnonzero(counts == count)
            for span in spans(len(alike), ENTRIES_AT_ONCE // count**2):
                gaps = are_gaps[alike[span]].nonzero()[1].reshape(-1, count)
                yield alike[span, None], gaps, self.precision[gaps[:, :, None], gaps[:, None]]
