"""The stack: a fixed list of members, mixed in the shares that predict held-out rows best."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_mean
from steinindex._likelihoods import Multinomial, Quasi, Response
from steinindex._search import constants
from steinindex._search.heldout import Folds
from steinindex._search.refinement.task import Task
from steinindex._search.stacking.member import Member, Members
from steinindex._search.stacking.shares import Derivatives, best_shares
from steinindex._search.structures.sparse import Sparse, search_df


def members_beside(index: Member, members: Members, announce: Callable[[str], None]) -> dict[str, Member]:
    """The whole list, by name. A fit that has come to the same as an earlier one is left out."""
    fits = members.fits
    announce("fitting all columns")
    found = {"index": index, "constant": members.constant, "short list": members.short_list}
    found["ridge"] = replace(members.of(lambda fits: fits.ridge), doubt=-constants.HEAD_START)
    if index.fit is not fits.prior:
        found["prior"] = members.of(lambda fits: fits.prior, has_chosen_columns=True)
    if fits.plan.additive:
        announce("fitting terms and a kernel")
        if fits.is_narrow:
            found["terms"] = members.of(lambda fits: fits.terms, has_chosen_columns=True)
        found["kernel"] = members.of(lambda fits: fits.kernel, has_chosen_columns=True)
    name, fit = "index" if index is members.short_list else "short list", fits.short_list.fit
    if found[name].in_folds is None and fit.k and isinstance(fit.structure, Sparse):
        found[name] = replace(found[name], doubt=search_df(fit))
    first_names = {member.fit: name for name, member in reversed(found.items())}
    return {name: member for name, member in found.items() if first_names[member.fit] == name}


@dataclass(frozen=True, eq=False)
class Stack:
    members: dict[str, Member]
    task: Task
    folds: Folds
    response: Response | None

    @property
    def index(self) -> Member:
        return self.members["index"]

    @cached_property
    def shares(self) -> dict[str, float]:
        if len(self.members) == 1:
            return {"index": 1.0}
        task = self.folds.held_out(self.task)
        predictions, derivatives = self._loss(task)
        levelled = np.stack([self.folds.levelled(task, values, derivatives) for values in predictions], axis=-1)
        shares = best_shares(levelled, derivatives, lambda parts: self.folds.covariance_of_sum(parts, task))
        return dict(zip(self.members, shares.tolist(), strict=True))

    @cached_property
    def held_out_means(self) -> dict[str, Array]:
        """What the index model and the stack predict at the folds' stacked rows, for a unit of exposure."""
        means = {name: member.model.link.mean(member.held_out) for name, member in self.members.items()}
        return {"index": means["index"], "stack": np.sum([self.shares[name] * means[name] for name in means], axis=0)}

    def _doubted(self, member: Member) -> Array:
        """Its held-out means, as they would be with its `doubt` in further parameters."""
        if not member.doubt:
            return member.model.link.mean(member.held_out)
        task = self.folds.held_out(member.fit.task)
        return member.model.link.mean(task.likelihood.without_tuning(member.held_out, member.doubt, task.draws))

    def _loss(self, task: Task) -> tuple[list[Array], Derivatives]:
        """The members' held-out predictions, and the loss that judges their mix.

        Where η is itself the prediction, that is the deviance. Otherwise it is the squared error of the probabilities,
        or that of the mean over its variance, without which a few large amounts would decide.
        """
        likelihood, means = task.likelihood, list(map(self._doubted, self.members.values()))
        if isinstance(likelihood, Multinomial):
            return means, _squared_error(np.eye(likelihood.n_classes)[likelihood.y], likelihood.weights)
        scaled = [(mean[:, None] - likelihood.shift) / likelihood.scale for mean in means]
        if not isinstance(likelihood, Quasi):
            return scaled, likelihood.diagonal_derivatives
        assert self.response is not None
        # The likelihood has capped the very largest amounts, but the members add up to the whole of y.
        weights, observed = likelihood.weights, self.response.y[self.folds.rows]
        sizes = likelihood.size / self.response.sizes[self.folds.rows]
        total = weights @ (sizes * (observed - likelihood.shift) / likelihood.scale)
        rates = likelihood.y / likelihood.size * (total / (weights @ likelihood.y + 1e-300))
        typical = 0.9 * np.mean(scaled, axis=0)[:, 0] + 0.1 * weighted_mean(rates, weights)
        precisions = likelihood.size**2 / (likelihood.variance(likelihood.size * typical) + 1e-300)
        return scaled, _squared_error(rates[:, None], weights * precisions)


def _squared_error(observed: Array, weights: Array) -> Derivatives:
    curvature = np.broadcast_to(weights[:, None], observed.shape)
    return lambda mix: (curvature * (observed - mix), curvature)
