"""Turn the parameters of an index estimator into what the search needs, refusing those that cannot be met."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv

from steinindex._common.aliases import Array
from steinindex._common.wording import quoted
from steinindex._design import Design
from steinindex._design.columns import Columns
from steinindex._design.copies import merged_copies
from steinindex._design.outliers import Outliers, for_new_rows
from steinindex._estimators.validation import checked_groups, require_choice, require_count
from steinindex._likelihoods import Cox, Likelihood, Response
from steinindex._search import constants
from steinindex._search.heldout import Folds, dealt_folds, given_folds
from steinindex._search.members.additive import adjusting_terms
from steinindex._search.refinement.task import Task
from steinindex._search.search import Result
from steinindex._search.structures.growth import LOW_RANK, SPARSE, Family
from steinindex._search.structures.structured import Plan
from steinindex._search.tall.samples import search_by_samples
from steinindex._solvers.unfolding import square_unfolding

MOST_ADJUSTED = 2000  # coefficients; each refit of the link costs n times the square of this


class Setting(NamedTuple):
    """What a search starts from."""

    task: Task
    whole: Design  # the task's, before any columns were taken out of it
    outliers: Outliers
    plan: Plan
    folds: Folds

    def search(self, response: Response | None, announce: Callable[[str], None]) -> Result:
        weights = self.task.likelihood.weights
        response = response if response is None or response.weights is weights else response.reweighted(weights)
        return search_by_samples(self.task, response, self.outliers, self.plan, self.folds, announce)


def task_for(estimator: Any, design: Design, columns: Columns, outliers: Outliers, likelihood: Likelihood) -> Task:
    """The columns of `adjust_for` leave the design, and become its terms."""
    if not isinstance(estimator.positive, bool | np.bool_):
        raise ValueError(f"positive must be True or False; got {estimator.positive!r}.")
    adjusted, forced = adjusted_for(estimator, design, columns), forced_columns(estimator, design, columns)
    counts = design.weights if estimator.weight_kind == "frequency" else None
    task = Task(design, columns, likelihood, estimator.link, forced, counts=counts, positive=bool(estimator.positive))
    terms = adjusting_terms(task, for_new_rows(outliers.reading, estimator.link), adjusted)
    # The other levels of a forced factor span its first.
    spanned = np.setdiff1d(columns.coefficients_of(columns.owners[forced]), forced)
    return replace(task, design=design.without(np.r_[columns.coefficients_of(adjusted), spanned]), terms=terms)


def plan_for(estimator: Any, task: Task) -> Plan:
    design, n_outputs, n_forced = task.design, len(task.likelihood.constant()), len(task.forced)
    n_components, link, n_nonzero = estimator.n_components, estimator.link, estimator.n_nonzero
    require_count("n_components", n_components, "auto")
    require_choice("link", link, ("auto", "linear", "monotone"))
    structure = _positive_structure(estimator, task) if task.positive else estimator.structure
    families = _families(structure, n_nonzero, estimator.rank, design, n_forced)
    if link == "monotone" and n_outputs > 1:
        raise ValueError('link="monotone" needs two classes; more have no single direction to increase in.')

    limits = {
        "the number of columns of X that vary": int(design.statistics.varies.sum()),
        "the number of rows less two": int(task.draws @ (design.weights > 0)) - 2,
    }
    if n_nonzero:
        _require_within("n_nonzero", n_nonzero, limits)
        if n_nonzero < n_forced:
            raise ValueError(f"n_nonzero={n_nonzero} leaves no room for the {n_forced} columns of always_include.")
        limits["n_nonzero"] = n_nonzero
    if link != "auto":
        limits[f"what link={link!r} can use"] = n_outputs
    size = n_nonzero or estimator.rank
    if n_components == "auto":
        fewest, most = int(bool(size or n_forced)), min(*limits.values(), max(constants.MOST_INDICES, n_outputs))
        most = min(most, n_outputs) if task.positive else most
    else:
        _require_within("n_components", n_components, limits)
        fewest = most = int(n_components)
    shrinkage = {"dense": "always", "auto": "never" if size else "auto"}.get(structure, "never")
    if estimator.additive not in ("auto", False):
        raise ValueError(f'additive must be "auto" or False; got {estimator.additive!r}.')
    is_open = shrinkage == "auto" and n_components == link == estimator.additive == "auto"
    return Plan(families, fewest, most, size, shrinkage, is_open and len(design.sample_shape) == 1, is_open)


def with_copies_merged(task: Task) -> Task:
    """Copies that cannot be chance become one row, so that they are held out together and count once as evidence."""
    likelihood = task.likelihood
    if (merged := merged_copies(task.design, likelihood.outcomes, task.counts)) is None:
        return task
    likelihood = replace(likelihood, are_counts=False) if isinstance(likelihood, Cox) else likelihood
    return replace(task, likelihood=likelihood, counts=merged[1]).reweighted(merged[0])


def named_columns(estimator: Any, parameter: str, columns: Columns) -> Array:
    """The input columns that a parameter gives by name, by position or as a mask."""
    given = getattr(estimator, parameter)
    wanted, d = np.atleast_1d([] if given is None else list(given) if isinstance(given, set) else given), columns.count
    if wanted.dtype == bool:
        if wanted.size != d:
            raise ValueError(f"{parameter} is a mask of {wanted.size} values, but X has {d} columns.")
        wanted = np.flatnonzero(wanted)
    elif wanted.dtype.kind in "OU":
        positions = {name: position for position, name in enumerate(columns.names or ())}
        if unknown := [str(name) for name in wanted if name not in positions]:
            raise ValueError(f"{parameter} names columns that X does not have: {unknown}.")
        wanted = np.array([positions[name] for name in wanted])
    elif wanted.size and (wanted.dtype.kind not in "iu" or wanted.min() < 0 or wanted.max() >= d):
        raise ValueError(f"{parameter} must hold names, a mask, or positions from 0 to {d - 1}.")
    return np.unique(wanted.astype(int))


def forced_columns(estimator: Any, design: Design, columns: Columns) -> Array:
    """The design's columns for `always_include`, less any constant ones."""
    own = columns.contrasts_of(named_columns(estimator, "always_include", columns))
    return own[design.statistics.varies[own]]


def adjusted_for(estimator: Any, design: Design, columns: Columns) -> Array:
    """The input columns of `adjust_for`."""
    wanted = named_columns(estimator, "adjust_for", columns)
    if len(wanted) and len(design.sample_shape) > 1:
        raise ValueError("adjust_for needs a table, but the samples of X are matrices or tensors.")
    if len(both := np.intersect1d(wanted, named_columns(estimator, "always_include", columns))):
        raise ValueError(f"Column {columns.key(both[0])!r} cannot be in both adjust_for and always_include.")
    if (size := len(columns.contrasts_of(wanted))) > (most := min(MOST_ADJUSTED, design.total_weight - 2)) and size:
        raise ValueError(f"adjust_for needs {size:,} coefficients, and the limit for these rows is {int(most):,}.")
    return wanted


def folds_for(estimator: Any, task: Task, y: Array, groups: Any, seed: int) -> Folds:
    design, cv = task.design, constants.FOLDS if estimator.cv is None else estimator.cv
    rows, weights, groups = np.arange(design.n_rows), design.weights, checked_groups(groups, design.n_rows)
    if groups is not None and len(np.unique(groups[weights > 0])) < 2:
        raise ValueError("groups has one value only; at least two are needed to hold one out.")
    if isinstance(cv, Integral):
        if int(cv) < 2:
            raise ValueError(f"cv must be at least 2 folds, a splitter or a list of splits; got {cv!r}.")
        return dealt_folds(design, y, task.draws, int(cv), groups, seed)
    splits = check_cv(cv, y, classifier=is_classifier(estimator)).split(rows[:, None], y, groups)
    usable = [(rows[train], rows[test]) for train, test in splits if weights[train].any() and weights[test].any()]
    if not usable:
        raise ValueError("cv gives no split with rows on both sides.")
    training, held = (np.column_stack([np.isin(rows, split[side]) for split in usable]) for side in (0, 1))
    return given_folds(training, held, groups)


def _positive_structure(estimator: Any, task: Task) -> str:
    if estimator.structure not in ("auto", "sparse") or estimator.rank:
        raise ValueError('positive=True is for sparse fits; leave structure at "auto" or "sparse", and rank at None.')
    columns = task.columns
    if len(factors := np.flatnonzero(columns.summed(task.design.statistics.varies) > 1)):
        names = quoted(map(columns.key, factors.tolist()))
        raise ValueError(
            f"positive=True needs columns with a direction, but the levels of {names} "
            "have none. Adjust for such factors, drop them, or give them as numbers."
        )
    return "sparse"


def _families(
    structure: str, n_nonzero: int | None, rank: int | None, design: Design, n_forced: int
) -> tuple[Family, ...]:
    require_choice("structure", structure, ("auto", "sparse", "low_rank", "dense"))
    for name, value, own in (("n_nonzero", n_nonzero, "sparse"), ("rank", rank, "low_rank")):
        require_count(name, value, None)
        if value and structure not in ("auto", own):
            raise ValueError(f"{name} applies to structure={own!r}, not to structure={structure!r}.")
    if n_nonzero and rank:
        raise ValueError("Give n_nonzero for a sparse fit or rank for a low-rank one, not both.")
    shape = design.sample_shape
    sides = square_unfolding(shape).shape if len(shape) > 1 else (1, *shape)
    if rank or structure == "low_rank":
        if min(sides) == 1:
            raise ValueError(f"A low-rank fit needs matrix or tensor samples, but they have shape {shape}.")
        if rank and rank > min(sides):
            raise ValueError(f"rank={rank} exceeds {min(sides)}, the most that samples of shape {shape} allow.")
        return (LOW_RANK,)
    has_rows_for_a_rank = min(sides) > 1 and np.count_nonzero(design.weights) > 2 * sum(sides)
    return (
        (LOW_RANK, SPARSE) if has_rows_for_a_rank and structure == "auto" and not (n_nonzero or n_forced) else (SPARSE,)
    )


def _require_within(name: str, asked: int, limits: dict[str, int]) -> None:
    for reason, limit in limits.items():
        if asked > limit:
            raise ValueError(f"{name}={asked} exceeds {reason}, which is {limit}.")


def holds_out_periods(model: Any, y: Array) -> bool:
    """Whether each test set of `cv` is a stretch of rows. A splitter that shuffles says that order means nothing."""
    if isinstance(model.cv, Integral | None):
        return False
    splits = check_cv(model.cv, y, classifier=is_classifier(model)).split(np.zeros((len(y), 1)), y)
    tests = (np.arange(len(y))[test] for _, test in splits)
    return all(np.ptp(test) < len(test) for test in tests if len(test))
