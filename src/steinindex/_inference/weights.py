"""The weights of the indices: the regression on each column times the slope of the link."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import block_spans, side_by_side
from steinindex._design.storage import spans
from steinindex._inference.estimates import Estimates
from steinindex._inference.ratios import Ratios, Shares, length_of_rest, sum_of_rest
from steinindex._inference.regression import ENTRIES_AT_ONCE, Question, Regression
from steinindex._inference.slopes import Slopes, added
from steinindex._inference.splines import LinkBasis, spline_size
from steinindex._inference.tangent import Tangent

NONE = np.zeros(0, int)


class Direction(NamedTuple):
    """One direction's entries for the columns `inside`, as linear functions of some parameters."""

    entries: Estimates
    loadings: Array  # (inside, parameters)
    covariance: Array  # of the parameters


@dataclass(frozen=True, eq=False)
class Weights:
    slopes: Slopes
    tangent: Tangent
    excluded: Array  # mask of the design's columns that can have no weight

    @cached_property
    def inside(self) -> Array:
        """The columns whose weights are fitted together. Each of the others is added in turn."""
        training = self.slopes.predictor.training
        columns = np.arange(training.design.n_columns) if training.low_rank_moves else self.slopes.controls.held
        return columns[~self.excluded[columns]]

    @cached_property
    def coefficients(self) -> Estimates:
        """For the standardised columns, (d, k). Only their ratios within a direction mean anything."""
        training = self.slopes.predictor.training
        found = Estimates.unknown(*self._start.shape)
        if len(self.inside) < np.sum(~self.excluded):
            steps = added(self._regression, training.design, self.tangent.slopes, self.slopes.background)
            found.put(slice(None), steps._replace(value=steps.value[:, :, 0] + self._start))
        stacked = np.stack([direction.entries for direction in self._directions], axis=-1)
        found.put(self.inside, Estimates(*stacked))
        found.put(np.flatnonzero(self.excluded), Estimates.unknown(self.excluded.sum(), self._start.shape[1]))
        return found

    def ratios(self, scale: Array, shares: bool) -> Ratios:
        """For the coefficients divided by each column's `scale`: entries of unit directions, or their shares."""
        inside, background = self.inside, self.slopes.background
        found, rests = self.coefficients.times(1 / scale[:, None]), np.zeros((4, *self._start.shape))
        places = np.full(len(scale), len(inside))
        places[inside] = np.arange(len(inside))
        # The columns with a share were picked for its sign, so their sum alone would be too large.
        has_all = background is not None or (shares and len(inside) == np.sum(~self.excluded))
        for a, direction in enumerate(self._directions):
            is_member = (self._start[inside, a] != 0) | has_all
            is_known = ~np.isnan(direction.entries.value)
            entries = np.where(is_known, direction.entries.value, self._start[inside, a])
            loadings = direction.loadings * ((is_member & is_known) / scale[inside])[:, None]
            of_rest = sum_of_rest if shares else length_of_rest
            rests[:, :, a] = of_rest(is_member * entries / scale[inside], loadings, direction.covariance)[:, places]
            beyond, variance = self._length_beyond(a, scale)
            rest = np.sqrt(rests[0, :, a] ** 2 + beyond)
            rests[1, :, a] = (rests[0, :, a] ** 2 * rests[1, :, a] + variance / 4) / (rest**2 + 1e-300)
            rests[1, :, a] += (1e-12 * rest) ** 2 + 1e-300
            rests[2, :, a] *= rests[0, :, a] / (rest + 1e-300)
            rests[0, :, a] = rest
        return (Shares if shares else Ratios)(found.value, found.std_error**2 + 1e-300, *rests)

    def own_pulls(self) -> Array:
        """How far each row has moved its own indices, by one Newton step in the model's own weights: (n, k)."""
        working, pulls = self.tangent.working, np.zeros(self._centred.shape)
        for a, (values, _) in enumerate(self._moves):
            is_sparse = not self.slopes.predictor.training.low_rank_moves
            values = values[:, self._start[self.inside, a] != 0] if is_sparse else values
            slopes = working.embed(self.tangent.slopes[:, :, [a]])
            regression = Regression(working, working.embed_each(values, self.tangent.slopes[:, :, [a]]))
            scores = working.by_row(slopes * working.residuals / (1 - regression.leverages[:, None]))[:, 0]
            pulls[:, a] = np.sum((values @ regression.root) ** 2, axis=1) * scores / working.units.repeats.clip(1)
        return pulls

    def _length_beyond(self, a: int, scale: Array) -> tuple[float, float]:
        """The squared length of the entries that are not `inside`, and its variance."""
        training, background = self.slopes.predictor.training, self.slopes.background
        if background is None:
            return float(np.sum(np.delete(self._start[:, a] / scale, self.inside) ** 2)), 0.0
        # Many small entries are known only through the variance that they explain.
        regression = self._regression
        noise = np.sum(regression.residuals**2) / (regression.residual_df * regression.working.n_outputs)
        size = np.mean(np.sum((regression.working.roots @ self.tangent.slopes)[:, :, a] ** 2, axis=1))
        per_share = noise / size * np.mean(scale[training.strongest] ** -2.0)
        return per_share * background.share, per_share**2 * background.share_variance

    @cached_property
    def _start(self) -> Array:
        return self.slopes.predictor.training.directions * self.tangent.is_at_fit

    @cached_property
    def _centred(self) -> Array:
        """The indices that the regression starts from."""
        training = self.slopes.predictor.training
        return (training.indices - training.origin)[:, : None if self.tangent.is_at_fit else 0]

    @cached_property
    def _moves(self) -> list[tuple[Array, Array]]:
        """For each direction, how its parameters change its index and its entries.

        The link can undo a change of the indices' lengths or angles, so the moves are uncorrelated with them.
        """
        training, k, found = self.slopes.predictor.training, self._centred.shape[1], []
        controls = self.slopes.controls
        lines = controls.values[:, controls.lines[~self.excluded[controls.held]]]
        for a in range(self._start.shape[1]):
            moves = training.low_rank_moves[a] if training.low_rank_moves else None
            values = lines if moves is None else training.design.dot(moves)
            entries = np.eye(len(self.inside)) if moves is None else moves[self.inside]
            weighted = self.tangent.working.weights[:, None] * self._centred
            along = np.linalg.lstsq(weighted.T @ self._centred, weighted.T @ values)[0]
            rest = values - (along.T @ self._centred.T).T
            is_move = np.abs(rest).max(axis=0, initial=0) > 1e-7 * np.abs(values).max(axis=0, initial=0)
            rest[:, ~is_move] = 0
            found.append((rest, (entries - self._start[self.inside, :k] @ along) * is_move))
        return found

    @cached_property
    def _terms(self) -> Regression:
        """Under a straight link a column's term and its weight could share a line, so it all goes to the weight."""
        training, controls = self.slopes.predictor.training, self.slopes.controls
        working, termed = self.tangent.working.whitened(self.slopes.whitening), np.array(list(training.terms), int)
        indexed = np.intersect1d(training.columns.owners[~self.excluded], termed)
        if training.link.basis.block_sizes and self.tangent.is_at_fit:
            indexed = NONE
        for column in indexed.tolist() if self.tangent.is_at_fit else ():
            term = working.embed(training.term_at(column, training.numbers[column])[:, :, None])
            working = replace(working, residuals=working.residuals + working.curvature_times(term))
        return Regression(working, working.embed_each(controls.of_terms(termed, indexed)))

    @cached_property
    def _regression(self) -> Regression:
        training, working, slopes = self.slopes.predictor.training, self._terms.working, self.tangent.slopes
        functions = [self._terms.functions]
        if self._centred.size:
            size = spline_size(training.n_informative / working.n_outputs) // 2 * bool(training.link.basis.block_sizes)
            link = LinkBasis.of(self._centred, working.weights, size)(self._centred)
            functions += [working.embed_each(link), working.embed_each(self._centred, slopes)]
        functions += [working.embed_each(values, slopes[:, :, [a]]) for a, (values, _) in enumerate(self._moves)]
        return Regression(working, side_by_side(functions))

    @cached_property
    def _directions(self) -> list[Direction]:
        regression, blocks = self._regression, [values for values, _ in self._moves]
        first = regression.functions.shape[1] - sum(block.shape[1] for block in blocks)
        places = [np.arange(first + span.start, first + span.stop) for span in block_spans(blocks)]
        return [self._direction(a, own) for a, own in enumerate(places)]

    def _direction(self, a: int, places: Array) -> Direction:
        regression, loadings = self._regression, self._moves[a][1]
        whole = np.zeros((len(regression.inverse), len(loadings)))
        whole[places] = loadings.T
        is_determined = regression.are_determined(whole)
        duals = regression.functions @ regression.inverse[:, places]
        if self.tangent.is_at_fit:
            duals = np.hstack([duals, self._length_dual(a)])
            loadings = np.column_stack([loadings, self._start[self.inside, a]])
        values = self._start[self.inside, a] + loadings @ (duals.T @ regression.working.residuals[:, 0])
        entries = Estimates.unknown(len(loadings))
        for span in spans(len(loadings), ENTRIES_AT_ONCE // len(duals)):
            entries.put(span, regression.errors(duals @ loadings[span].T, regression.residuals).about(values[span]))
        entries.put(np.flatnonzero(~is_determined), Estimates.unknown(np.sum(~is_determined)))
        totals = regression.errors(duals, regression.residuals).totals[:, :, 0]
        return Direction(entries, loadings, totals.T @ totals)

    def _length_dual(self, a: int) -> Array:
        """Of a stretch of the whole direction under the same link. Its error says whether the index matters at all."""
        working = self._terms.working
        stretch = working.embed_each(self._centred[:, [a]], self.tangent.slopes[:, :, [a]])
        (partial,) = self._terms.partials([Question(stretch)])
        information = partial.regressors.T @ working.curvature_times(partial.regressors)
        return partial.regressors / (information + 1e-12 * partial.sizes + 1e-300)
