"""The records of a model of one response or of several."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from steinindex._estimators.pipelines import last_step, progress, require_index_model
from steinindex._estimators.responses import leaders
from steinindex._estimators.training import Training


@dataclass(frozen=True, eq=False)
class Trainings:
    model: Any
    arguments: tuple[Any, ...]  # of `Training.of`
    in_time: bool = False

    @classmethod
    def of(
        cls, model: Any, X: Any, y: Any, sample_weight: Any, groups: Any, exposure: Any, in_time: bool = False
    ) -> Self:
        require_index_model(estimator := last_step(model)[0])
        return cls(estimator, (model, X, y, sample_weight, groups, exposure), in_time)

    @property
    def names(self) -> list[Any]:
        """Of the responses; empty if there is only one."""
        return list(getattr(self.model, "estimators_", ()))

    def one(self, response: Any = None) -> Training:
        return Training.of(*self.arguments, response=response, in_time=self.in_time)

    def by_response(
        self, doing: str, table: Callable[[Training], pd.DataFrame], applies: Callable[[Any], Any] = lambda model: True
    ) -> pd.DataFrame:
        """For several responses, the tables of those whose model it `applies` to, under a column `response`."""
        # Where it applies to none, the first says why.
        names = [name for name in self.names if applies(self.model.estimators_[name])] or self.names[:1] or [None]
        parts = [(name, table(self.one(name))) for name in progress(self.model, names, doing)]
        return stacked(parts).reset_index(drop=True) if self.names else parts[0][1]

    def by_indices(self, doing: str, table: Callable[[list[Training]], pd.DataFrame], counter: str) -> pd.DataFrame:
        """The table of the shared indices, with None as its `response`, and those of any responses with their own.

        The column `counter` runs on from each table to the next.
        """
        parts, start = [], 0
        for name, trainings in progress(self.model, self.of_indices(), doing):
            part = table(trainings)
            parts.append((name, part.assign(**{counter: part[counter] + start})))
            start += trainings[0].model.n_components_ if counter == "component" else part[counter].nunique()
        return stacked(parts) if self.names else parts[0][1]

    def of_indices(self) -> Iterator[tuple[Any, list[Training]]]:
        """For each set of indices, the name of the one response that has them or None, and those that use them."""
        if not self.names:
            yield None, [self.one()]
            return
        shares = self.model.shares_indices_
        for place in leaders(shares):
            if shares[place]:
                yield None, [self.one(name) for name, does in zip(self.names, shares, strict=True) if does]
            else:
                yield self.names[place], [self.one(self.names[place])]


def stacked(parts: list[tuple[Any, pd.DataFrame]]) -> pd.DataFrame:
    """Tables, each with the name of its response."""
    table = pd.concat([own for _, own in parts if len(own)] or [parts[0][1]])
    names = [name for name, own in parts for _ in range(len(own))]
    table.insert(0, "response", pd.Series(names, table.index, object))
    return table
