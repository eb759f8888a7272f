"""For tests of the parts of the search, which take a task and not an estimator."""

import numpy as np

from steinindex._design import Design
from steinindex._design.columns import Columns
from steinindex._search.refinement.task import Task
from steinindex._search.structures.sparse import Sparse


def task_of(X, likelihood, link="auto", forced=(), counts=None, reading=None):
    design = Design(X, likelihood.weights).read_as(reading)
    return Task(design, Columns(design.n_columns), likelihood, link, np.array(forced, int), counts=counts)


def directions_on(task, coefficients):
    """A sparse structure on the first columns, whose nonzero coefficients are free."""
    coefficients, columns = np.reshape(coefficients, (len(coefficients), -1)), np.arange(len(coefficients))
    return Sparse(columns, task.design.columns(columns), 1.0 * coefficients, coefficients != 0)
