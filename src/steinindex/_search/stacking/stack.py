"""The stack: a fixed list of members, mixed in the shares that predict held-out rows best."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steinindex._common.aliases import Array
from steinindex._likelihoods import Multinomial, Response
from steinindex._search.heldout import Folds
from steinindex._search.refinement.task import Task
from steinindex._search.stacking.member import Member, Members
from steinindex._search.stacking.shares import Derivatives, best_shares


def members_beside(index: Member, members: Members, announce: Callable[[str], None]) -> dict[str, Member]:
    """The whole list, by name. A fit that has come to the same as an earlier one is left out."""
    fits = members.fits
    announce("fitting all columns")
    found = {"index": index, "constant": members.constant, "short list": members.short_list}
    found["ridge"] = members.of(lambda fits: fits.ridge)
    if index.fit is not fits.prior:
        found["prior"] = members.of(lambda fits: fits.prior, has_chosen_columns=True)
    if fits.plan.additive:
        announce("fitting terms and a kernel")
        if fits.is_narrow:
            found["terms"] = members.of(lambda fits: fits.terms)
        found["kernel"] = members.of(lambda fits: fits.kernel)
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
        mix = np.sum([share * self._means[name] for name, share in self.shares.items()], axis=0)
        return {"index": self._means["index"], "stack": mix}

    @cached_property
    def _means(self) -> dict[str, Array]:
        return {name: member.model.link.mean(member.held_out) for name, member in self.members.items()}

    def _loss(self, task: Task) -> tuple[list[Array], Derivatives]:
        """The members' held-out predictions, and the loss that judges their mix.

        That is the squared error of the mean. Where η is itself the prediction it is the deviance, which differs only
        for heavy tails, where single rows would rule a squared error, and for Cox, which has no mean.
        """
        likelihood, means = task.likelihood, list(self._means.values())
        if likelihood.inverse_link == "identity":
            etas = [(mean[:, None] - likelihood.shift) / likelihood.scale for mean in means]
            return etas, likelihood.diagonal_derivatives
        if self.response is None:
            assert isinstance(likelihood, Multinomial)
            observed = np.eye(likelihood.n_classes)[likelihood.y]
        else:
            rows, unit = self.folds.rows, self.response.gaussian.scale
            observed = self.response.y[rows, None] / unit
            means = [(mean * self.response.sizes[rows] / unit)[:, None] for mean in means]
        weights = np.broadcast_to(likelihood.weights[:, None], observed.shape)
        return means, lambda mix: (weights * (observed - mix), weights)
