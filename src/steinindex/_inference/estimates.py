"""Estimates with their errors, and the intervals and p-values that follow."""

from typing import NamedTuple, Self

import numpy as np
from scipy import stats

from steinindex._common.aliases import Array

NEGLIGIBLE = 1e-7  # a p-value; below it two tests differ by their approximations, which says nothing of an interval


class Estimates(NamedTuple):
    """Arrays of one shape. NaN marks what the data do not determine."""

    value: Array
    std_error: Array
    df: Array

    @classmethod
    def unknown(cls, *shape: int) -> Self:
        return cls(*np.full((3, *shape), np.nan))

    def put(self, places: Array | slice, other: "Estimates") -> None:
        for mine, theirs in zip(self, other, strict=True):
            mine[places] = theirs.reshape(mine[places].shape)

    def times(self, factors: Array | float) -> "Estimates":
        return Estimates(self.value * factors, self.std_error * np.abs(factors), self.df)

    @property
    def p_values(self) -> Array:
        return 2 * stats.t.sf(np.abs(self.value) / (self.std_error + 1e-300), self.df)

    def quantiles(self, level: float) -> Array:
        return stats.t.isf((1 - level) / 2, self.df)

    def widening(self, least_p: Array | float) -> Array:
        """The factor by which each error must grow for its p-value to be no less than another test's."""
        factors = np.ones(self.value.shape)
        least_p = np.broadcast_to(least_p, factors.shape)
        doubted = (least_p > self.p_values) & (least_p > NEGLIGIBLE)
        allowed = stats.t.isf(least_p[doubted].clip(max=1 - 1e-9) / 2, self.df[doubted])
        factors[doubted] = np.abs(self.value[doubted]) / (self.std_error[doubted] + 1e-300) / allowed
        return factors

    def columns(self, level: float, is_ratio: bool = False, least_p: Array | float = 0.0) -> dict[str, Array]:
        """Of a table, with the last axis slowest. A ratio's estimates are in logs.

        Where another test allows no p-value under `least_p`, the interval reaches towards zero to agree with it.
        """
        value, error, widening = self.value, self.std_error, self.widening(least_p)
        reach = self.quantiles(level) * error
        inward = np.minimum(widening * reach, np.abs(value) + reach)
        lower, upper = value - np.where(value > 0, inward, reach), value + np.where(value > 0, reach, inward)
        p_value = np.maximum(self.p_values, least_p)
        if is_ratio:
            with np.errstate(over="ignore"):
                value, error, lower, upper = np.exp(value), np.exp(value) * error, np.exp(lower), np.exp(upper)
        table = {"estimate": value, "std_error": error, "lower": lower, "upper": upper, "p_value": p_value}
        return {name: column.T.ravel() for name, column in table.items()}


def adjusted(p_values: Array) -> Array:
    """Benjamini and Hochberg's adjustment, over the p-values that exist."""
    result, known = np.array(p_values), ~np.isnan(p_values)
    result[known] = stats.false_discovery_control(result[known])
    return result


def simes(p_values: Array, owners: Array | None = None, count: int | None = None) -> Array:
    """Simes's test that all of an owner's hypotheses hold. By default each row is an owner. NaN is no test."""
    owners = np.arange(len(p_values)) if owners is None else owners
    combined = np.full(len(p_values) if count is None else count, np.nan)
    owners, p_values = np.repeat(owners, p_values.size // max(len(owners), 1)), p_values.ravel()
    order = np.lexsort([p_values, owners])
    order = order[~np.isnan(p_values[order])]
    owners = owners[order]
    ranks = 1 + np.arange(len(order)) - np.searchsorted(owners, owners)
    np.fmin.at(combined, owners, p_values[order] * np.bincount(owners)[owners] / ranks)
    return combined
