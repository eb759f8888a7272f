"""What a user should be warned of after a fit."""

from collections.abc import Iterator

import numpy as np

from steinindex._common.warning_types import NoSignalWarning, OutlierWarning
from steinindex._common.wording import counted, listed
from steinindex._design.outliers import Outliers
from steinindex._search.refinement.task import Task
from steinindex._search.search import Result


def cautions_for(result: Result, task: Task, outliers: Outliers) -> Iterator[Warning]:
    model, n_adjusted = result.model, len(np.unique(task.terms.owners))
    coded = np.flatnonzero(model.support[task.columns.owners] & (outliers.spread.furthest > result.reading.gap))
    if len(coded):
        where = listed(map(task.design.label, coded.tolist()))
        message = f"Values that stand far apart from all others, as codes and slips do, count as gaps, in {where}."
        yield OutlierWarning(message)
    if count := int(result.set_aside.sum()):
        message = (
            f"Left out {counted(count, 'row')} whose y stands far apart from all others, and which X does not "
            'explain. The loss "squared_error" keeps every row.'
        )
        yield OutlierWarning(message)
    if not model.directions.size and len(model.terms) == n_adjusted:
        subject, rest = ("other ", "has only the terms of adjust_for") if n_adjusted else ("", "is a constant")
        message = f"No {subject}column or direction of X explains y better than chance, so the index model {rest}."
        yield NoSignalWarning(message)
