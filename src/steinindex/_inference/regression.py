"""The one regression: least squares on a working problem, with errors that assume little of the noise.

Every estimate is Σᵢ aᵢ yᵢ for some dual vector a. Its variance is the sandwich Σ (a e)², summed within each unit, with
the residuals e corrected for leverage.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import blas, lapack

from steinindex._common.aliases import Array
from steinindex._common.linalg import block_spans, in_row_blocks, inverse_cholesky, row_products, side_by_side
from steinindex._design import Design
from steinindex._design.storage import spans
from steinindex._inference.estimates import Estimates
from steinindex._inference.working import Working

COLLINEAR = 1e-7  # the share of a function's size that earlier ones must leave unexplained
MOST_LEVERAGE = 0.9  # beyond it a residual holds too little to be scaled back up
POOLED_DF = 30  # a sandwich with so many degrees of freedom is raised half way to a larger pooled variance
ENTRIES_AT_ONCE = 2**21


class Question(NamedTuple):
    """The coefficients of some regressors, with all the regression's functions held fixed but those `dropped`."""

    regressors: Array  # embedded
    shift: Array | float = 0.0  # added to the working residuals; embedded, with a column for each outcome
    dropped: Array = np.zeros(0, int)


class Partial(NamedTuple):
    """What the functions that are held fixed leave of a question."""

    regressors: Array
    residuals: Array
    sizes: Array  # the regressors' squared lengths before


class Tests(NamedTuple):
    p_values: Array
    explained: float  # the sum of squares that all the regressors would save


class Errors(NamedTuple):
    """Of some estimates, each for every outcome."""

    totals: Array  # (units, estimates, outcomes); their products estimate the covariance
    variances: Array  # (estimates, outcomes)
    df: Array

    def about(self, values: Array) -> Estimates:
        return Estimates(values, np.sqrt(self.variances), self.df)

    def covariance(self, outcome: int = 0) -> Array:
        """The sandwich's correlations, with the variances."""
        totals = self.totals[:, :, outcome]
        totals = totals * np.sqrt(self.variances[:, outcome] / (np.sum(totals**2, axis=0) + 1e-300))
        return totals.T @ totals


@dataclass(frozen=True, eq=False)
class Regression:
    """Of the working residuals on some functions. One that the earlier ones span gets no coefficient."""

    working: Working
    functions: Array  # embedded

    @cached_property
    def _gram(self) -> Array:
        return self.functions.T @ self.working.curvature_times(self.functions)

    @cached_property
    def _sizes(self) -> Array:
        return np.einsum("ip,ip->p", self.functions, self.functions)

    @cached_property
    def root(self) -> Array:
        """R, such that functions @ R is an orthonormal basis."""
        return inverse_root(self._gram, self._sizes)

    @cached_property
    def inverse(self) -> Array:
        return self.root @ self.root.T

    @cached_property
    def coefficients(self) -> Array:
        return self.inverse @ (self.functions.T @ self.working.residuals)

    @cached_property
    def residuals(self) -> Array:
        return self.working.residuals - self.working.curvature_times(self.functions @ self.coefficients)

    def are_determined(self, loadings: Array, among: int | None = None) -> Array:
        """Whether each column's combination of the coefficients is, if the first functions are all that may vary."""
        spanned = np.flatnonzero(self.inverse.diagonal()[:among] == 0)
        null = np.eye(len(self.inverse))[:, spanned] - self.inverse @ self._gram[:, spanned]
        lengths = np.sqrt(self._sizes)[:, None] + 1e-150
        limits = 1e-3 * np.outer(np.linalg.norm(null * lengths, axis=0), np.linalg.norm(loadings / lengths, axis=0))
        return ~(np.abs(null.T @ loadings) > limits).any(axis=0)

    # Estimates

    def contrasts(self, loadings: Array, influence: Array | None = None) -> Estimates:
        """Combinations of the coefficients, one for each column of `loadings`. For `influence`, see `errors`."""
        found = Estimates.unknown(loadings.shape[1], self.residuals.shape[1])
        for span in spans(loadings.shape[1], ENTRIES_AT_ONCE // self.residuals.size):
            duals = self.functions @ (self.inverse @ loadings[:, span])
            errors = self.errors(duals, self.residuals, None if influence is None else influence[:, span])
            found.put(span, errors.about(loadings[:, span].T @ self.coefficients))
        return found

    def partials(self, questions: Iterable[Question]) -> Iterator[Partial]:
        """Questions are asked in batches, as large as memory allows, which share their passes over the rows."""
        batch, size = [], 0
        for question in questions:
            batch.append(question)
            size += question.regressors.size + self.working.residuals.size
            if size > max(ENTRIES_AT_ONCE, self.functions.size // 6):
                yield from self._partials(batch)
                batch, size = [], 0
        if batch:
            yield from self._partials(batch)

    def _partials(self, questions: Sequence[Question]) -> list[Partial]:
        """By Frisch, Waugh and Lovell's theorem."""
        working, blocks = self.working, []
        for question in questions:
            blocks += [question.regressors, np.broadcast_to(question.shift, working.residuals.shape)]
        table, places = side_by_side(blocks), block_spans(blocks)
        sizes = np.einsum("ip,ip->p", table, table)
        coefficients = self.inverse @ (self.functions.T @ working.curvature_times(table))
        for question, regressors, shift in zip(questions, places[::2], places[1::2], strict=True):
            coefficients[:, shift] += self.coefficients
            both = slice(regressors.start, shift.stop)
            coefficients[:, both] = self.without(question.dropped, coefficients[:, both])
        table = blas.dgemm(-1.0, self.functions, coefficients, 1.0, table, overwrite_c=True)
        return [
            Partial(
                table[:, regressors], working.residuals + working.curvature_times(table[:, shift]), sizes[regressors]
            )
            for regressors, shift in zip(places[::2], places[1::2], strict=True)
        ]

    def without(self, dropped: Array, coefficients: Array) -> Array:
        """What coefficients become when some of the functions are dropped."""
        if not len(dropped := dropped[self.inverse.diagonal()[dropped] > 0]):
            return coefficients
        block = self.inverse[np.ix_(dropped, dropped)]
        return coefficients - self.inverse[:, dropped] @ np.linalg.solve(block, coefficients[dropped])

    def slopes(
        self, partial: Partial, loadings: Array | None = None, influence: Array | None = None
    ) -> tuple[Array, Errors]:
        """The coefficients of a question's regressors, or combinations of them: (estimates, outcomes)."""
        regressors, bent = partial.regressors, self.working.curvature_times(partial.regressors)
        root = inverse_root(regressors.T @ bent, partial.sizes)
        duals = regressors @ (root @ root.T)
        values = duals.T @ partial.residuals
        residuals = partial.residuals - bent @ values
        if loadings is None:
            return np.where(np.any(root, axis=1, keepdims=True), values, np.nan), self.errors(duals, residuals)
        size = ENTRIES_AT_ONCE // residuals.size if influence is None else loadings.shape[1]
        parts = [
            self.errors(duals @ loadings[:, span], residuals, influence) for span in spans(loadings.shape[1], size)
        ]
        return loadings.T @ values, Errors(*(np.concatenate(each, axis=-2) for each in zip(*parts, strict=True)))

    def score_tests(self, partial: Partial, count: int) -> Tests:
        """That the first `count` regressors have no coefficients, and that none has, with the residuals of the null.

        Neither a few large residuals nor a few rows that happen to have none can make one significant, since it takes
        the larger of the sandwich and the pooled variance.
        """
        working, regressors = self.working, partial.regressors
        information = regressors.T @ working.curvature_times(regressors)
        # The root is triangular, so its first columns are a basis of the first regressors.
        root = inverse_root(information, partial.sizes)
        centred = working.centred(regressors)
        totals = self._totals(regressors, centred, partial.residuals)[:, :, 0]
        pooled = self._dispersions(partial.residuals)[0] * (centred.T @ centred if working.profile else information)
        scores, sizes = (
            partial.residuals[:, 0] @ regressors @ root,
            np.array([root[:count].any(axis=1).sum(), len(root.T)]),
        )
        statistics = [
            _nested_statistics(scores, root.T @ variance @ root)[sizes] for variance in (totals.T @ totals, pooled)
        ]
        p_values = np.where(sizes, special.chdtrc(sizes, np.minimum(*statistics)), np.nan)
        return Tests(p_values, float(scores @ scores))

    def each_added(self, design: Design, slopes: Array) -> tuple[Estimates, Array]:
        """The coefficients that each column of Z would get, times each of the `slopes`, if it alone were added.

        They are of shape (d, k, outcomes), and come with each one's information. One pass, made where X lies.
        """
        working, k, shape = self.working, slopes.shape[2], self.residuals.shape

        def of_some(values: Array) -> Array:
            added = working.embed_each(values, slopes)
            sizes = np.einsum("ip,ip->p", added, added).reshape(-1, k) + 1e-300
            added = added - self.functions @ (self.inverse @ (self.functions.T @ working.curvature_times(added)))
            bent, added = working.curvature_times(added).reshape(shape[0], -1, k), added.reshape(shape[0], -1, k)
            information = np.einsum("ija,ijb->jab", added, bent)
            least = np.linalg.eigvalsh(information / np.sqrt(sizes[:, :, None]) / np.sqrt(sizes[:, None]))[:, 0]
            aliased = least < COLLINEAR
            information[aliased] = np.eye(k)
            inverse = np.linalg.inv(information)
            duals = (added * inverse[:, 0] if k == 1 else np.einsum("ija,jab->ijb", added, inverse)).reshape(
                shape[0], -1
            )
            found = self.errors(duals, self.residuals).about(duals.T @ self.residuals)
            precisions = np.broadcast_to(1 / inverse.diagonal(axis1=1, axis2=2).reshape(-1, 1), found.value.shape)
            table = np.array([*found, precisions]).reshape(4, len(aliased), -1)
            table[:, aliased] = np.nan
            return table.mT.reshape(-1, len(aliased))

        def of_columns(values: Array, columns: Array) -> Array:
            parts = spans(len(columns), ENTRIES_AT_ONCE // (8 * k * self.residuals.size))
            return np.hstack([of_some(design.standardise(values[span].T, columns[span])) for span in parts])

        _ = design.statistics, self.residuals, self._unshrinking  # before the function travels
        table = design.map_columns(of_columns, np.arange(design.n_columns))
        *found, precisions = table.reshape(4, k, shape[1], -1).transpose(0, 3, 1, 2)
        return Estimates(*found), precisions

    # Errors

    def errors(self, duals: Array, residuals: Array, influence: Array | None = None) -> Errors:
        """`influence` is each row's on the estimates through its x alone, of shape (n, estimates).

        A sandwich that rests on few rows is often far too small, as when a small group has no events. So it is raised
        towards the pooled variance, the further the fewer degrees of freedom it has. Those are Satterthwaite's.
        """
        working, units, centred = self.working, self.working.units, self.working.centred(duals)
        totals = self._totals(duals, centred, residuals, influence)
        sandwich = np.einsum("iqc,iqc->qc", totals, totals)
        squares = working.by_row(centred**2)
        sums = squares.sum(axis=0)
        shares = squares * self._weights_per_draw[:, None]
        shares /= shares.sum(axis=0) + 1e-300
        n_behind = 1 / (np.einsum("i,iq,iq->q", 1 / units.repeats.clip(1), shares, shares) + 1e-300)
        noise_df = np.outer(n_behind, 2 / np.maximum(self._kurtoses(residuals) - 1, 2))
        df = np.minimum(n_behind + 2, self.residual_df)
        if units.groups is not None:
            n_groups = 1 / ((units.totals(shares) ** 2).sum(axis=0) + 1e-300)
            df = np.minimum(n_groups.clip(2), max(units.count - 1, 1))
            noise_df = np.minimum(noise_df, n_groups[:, None])
        shortfall = (np.outer(sums, self._dispersions(residuals)) - sandwich).clip(0)
        variances = sandwich + shortfall * POOLED_DF / (POOLED_DF + noise_df)
        return Errors(totals, variances, np.broadcast_to(df[:, None], variances.shape))

    @cached_property
    def residual_df(self) -> float:
        return max(self.working.units.repeats.sum() - self.root.shape[1] / self.working.n_outputs, 1.0)

    @cached_property
    def leverages(self) -> Array:
        """Of one draw of each embedded row."""
        squares = in_row_blocks(lambda rows: np.sum((rows @ self.root) ** 2, axis=1), self._centred)
        return (squares / self.working.units.repeats.clip(1).repeat(self.working.n_outputs)).clip(max=MOST_LEVERAGE)

    def _totals(self, duals: Array, centred: Array, residuals: Array, influence: Array | None = None) -> Array:
        working = self.working
        parts = working.by_row(row_products(self._unshrunk(centred), residuals))
        if working.profile:
            parts += working.through_profile(duals, centred)
        if influence is not None:
            parts += influence
        totals = working.units.totals(parts)
        return totals.reshape(len(totals), duals.shape[1], residuals.shape[1])

    def _unshrunk(self, duals: Array) -> Array:
        """With the leverage correction of Bell and McCaffrey (2002), which is unbiased if the noise is even."""
        if isinstance(self._unshrinking, np.ndarray):
            return duals * self._unshrinking[:, None]
        result = duals.copy()
        for rows, axes, gains in self._unshrinking:
            result[rows] += axes @ (gains[:, :, None] * (axes.mT @ duals[rows]))
        return result

    @cached_property
    def _unshrinking(self) -> Array | list[tuple[Array, Array, Array]]:
        """(I − H)^(-1/2) for each unit's block H of the hat matrix; for groups, I + axes diag(gains) axesᵀ."""
        if (groups := self.working.units.groups) is None:
            return 1 / np.sqrt(1 - self.leverages)
        # Noise that groups share is fitted away faster than even noise, so the power moves towards the jackknife's.
        power = (3 - np.min(self.working.share_within_groups(self.working.residuals))) / 4
        basis, found = self._centred @ self.root, []
        for rows in _rows_by_group(groups.repeat(self.working.n_outputs)):
            axes, singular_values, _ = np.linalg.svd(basis[rows], full_matrices=False)
            found.append((rows, axes, (1 - (singular_values**2).clip(max=MOST_LEVERAGE)) ** -power - 1))
        return found

    @property
    def _centred(self) -> Array:
        return self.working.centred(self.functions)

    @cached_property
    def _weights_per_draw(self) -> Array:
        return self.working.weights / self.working.units.repeats.clip(1)

    def _dispersions(self, residuals: Array) -> Array:
        """The variance of the rows' scores over their information.

        Sampling weights may follow y, as when all cases are kept. So it takes the weight of a typical surprising row.
        """
        working, repeats = self.working, self.working.units.repeats
        squares = np.sum(working.gradients(residuals) ** 2, axis=1)
        weighted = working.weights @ squares
        typical_weight = weighted / (repeats @ squares + 1e-300)
        dispersions = typical_weight * weighted / working.total_curvature * repeats.sum() / self.residual_df
        least = working.has_unit_dispersion * self._weights_per_draw[repeats > 0].min()
        return np.maximum(dispersions, least) * working.share_within_groups(residuals)

    def _kurtoses(self, residuals: Array) -> Array:
        weights, squares = self.working.weights, np.sum(self.working.gradients(residuals) ** 2, axis=1)
        squares /= weights @ squares + 1e-300
        return weights.sum() * weights @ squares**2


def inverse_root(gram: Array, sizes: Array) -> Array:
    """R, such that RRᵀ inverts the Gram matrix. It has zeros for the functions that earlier ones span."""
    lengths = np.sqrt(sizes) + 1e-150
    scaled = gram / lengths / lengths[:, None]
    kept = _independent(scaled)
    root = np.zeros((len(gram), kept.sum()))
    root[kept] = inverse_cholesky(scaled[kept][:, kept]).T / lengths[kept, None]
    return root


def _nested_statistics(scores: Array, covariance: Array) -> Array:
    """sᵀV⁻¹s for the first 0, 1, 2, … scores. One whose variance the earlier ones exhaust adds nothing."""
    root, squares = inverse_root(covariance, covariance.diagonal().clip(0)), np.zeros(len(scores) + 1)
    squares[1:][root.any(axis=1)] = (scores @ root) ** 2
    return squares.cumsum()


def _independent(gram: Array) -> Array:
    """Mask of the functions that earlier ones do not span, by a Cholesky factorisation that skips the others."""
    upper, failure = lapack.dpotrf(gram) if len(gram) else (gram, 0)
    if not failure and (upper.diagonal() ** 2 > COLLINEAR).all():
        return np.ones(len(gram), bool)
    upper = np.zeros(gram.shape)
    for j in range(len(gram)):
        rest = gram[j, j:] - upper[:j, j] @ upper[:j, j:]
        if rest[0] > COLLINEAR:
            upper[j, j:] = rest / np.sqrt(rest[0])
    return upper.diagonal() > 0


def _rows_by_group(groups: Array) -> Iterator[Array]:
    """The rows of equally large groups, with a group in each line."""
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    starts = sizes.cumsum() - sizes
    for size in np.unique(sizes[sizes > 0]):
        yield order[starts[sizes == size, None] + np.arange(size)]
