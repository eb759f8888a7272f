"""IndexRegressor with several responses: shared indices, and a model of one response for each."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import r2_score

from steinindex._common.aliases import Array
from steinindex._common.warning_types import NoSignalWarning
from steinindex._common.wording import counted, quoted
from steinindex._design import Design
from steinindex._design.columns import as_frame
from steinindex._design.remote import is_dask, require_fixed_order
from steinindex._estimators.index_model import LEAST_ROWS, IndexModel
from steinindex._estimators.planning import Setting
from steinindex._estimators.survival_times import is_survival
from steinindex._estimators.validation import as_evidence, checked_weights, unmasked
from steinindex._likelihoods import MOST_OUTPUTS, Combinations, Response
from steinindex._predictor.several import Links
from steinindex._search.shared import Shared, leaves_signal, with_shared_index

INHERITED = "n_features_in_", "feature_names_in_", "_columns"


def are_several(y: Any) -> bool:
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1 and not is_survival(y)


def checked_responses(y: Any, n_rows: int) -> tuple[Array, list[Any]]:
    """With NaN for gaps; and their names, or else their positions."""
    if is_dask(y):
        require_fixed_order(y, "y")
        y = y.compute()
    if sparse.issparse(y):
        raise ValueError("y is a sparse matrix. Pass y.toarray(), with NaN for any gaps.")
    frame = pd.DataFrame(np.asarray(unmasked(y))) if (frame := as_frame(y)) is None else frame
    if len(frame) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has shape {frame.shape}: the lengths must match.")
    if not frame.columns.is_unique:
        raise ValueError(f"y has several columns named {quoted(frame.columns[frame.columns.duplicated()].unique())}.")
    values = np.empty(frame.shape)
    for place, (name, column) in enumerate(frame.items()):
        numbers = pd.to_numeric(column, errors="coerce")
        if column.dtype.kind in "mMc" or (numbers.isna() & column.notna()).any():
            raise ValueError(f"Several responses must all be numbers, but {name!r} is not.")
        values[:, place] = numbers.to_numpy(np.float64, na_value=np.nan)
        if (infinite := np.isinf(values[:, place])).any():
            raise ValueError(f"Response {name!r} contains infinity, first in row {infinite.argmax()}.")
    return values, frame.columns.tolist()


def responses_like(model: Any, y: Any, n_rows: int) -> Array:
    """In the order of a fitted model's. They are matched by name if both have names."""
    values, names = checked_responses(y, n_rows) if are_several(y) else (np.zeros(0), [0])
    fitted, positions = list(model.estimators_), list(range(len(names)))
    if set(names) == set(fitted):
        return values[:, [names.index(name) for name in fitted]]
    if len(names) != len(fitted) or positions not in (names, fitted):
        found = quoted(names) if names != positions else counted(len(names), "column")
        raise ValueError(f"The model was fitted to the responses {quoted(fitted)}, but y has {found}.")
    return values


def mean_r2(values: Array, predictions: Array, weights: Any) -> float:
    """Over the responses that have two values or more, each in its own rows."""
    weights = np.ones(len(values)) if weights is None else checked_weights(weights, len(values))
    scores = [
        r2_score(y[seen], own[seen], sample_weight=weights[seen])
        for y, own in zip(values.T, predictions.T, strict=True)
        if (seen := ~np.isnan(y) & (weights > 0)).sum() > 1
    ]
    return float(np.mean(scores)) if scores else np.nan


def responses_of(model: Any, values: Array, names: list[Any], weights: Array, exposure: Array | None) -> list[Response]:
    """Each has no weight in its gaps."""
    responses = []
    for name, y in zip(names, values.T, strict=True):
        own = weights * ~np.isnan(y)
        if (count := int(own.sum() + 1e-9 if model.weight_kind == "frequency" else np.count_nonzero(own))) < LEAST_ROWS:
            raise ValueError(f"Response {name!r} has {counted(count, 'value')}, and at least {LEAST_ROWS} are needed.")
        if not np.ptp(y[own > 0]):
            raise ValueError(f"Response {name!r} is constant, so there is nothing to explain.")
        try:
            own = as_evidence(own, model.weight_kind)
            responses.append(Response.of(y, own, exposure, model.loss, model.link == "linear"))
        except ValueError as error:
            raise ValueError(f"In response {name!r}: {error}") from error
    return responses


def fit_responses(model: Any, design: Design, y: Any, groups: Any, exposure: Array | None) -> None:
    """Find the shared indices, and give each response a link on them, or its own search if that predicts better."""
    if model.link == "monotone" or model.positive:
        raise ValueError('link="monotone" and positive=True are for one response. Fit each column of y by itself.')
    values, names = checked_responses(y, design.n_rows)
    responses = responses_of(model, values, names, design.weights, exposure)
    used = design.reweighted(as_evidence(design.weights * ~np.isnan(values).all(axis=1), model.weight_kind))
    combinations = Combinations.of(responses, used.weights)
    likelihood = combinations.pilot()
    with model._working() as announce:
        setting = model._setting(used, likelihood, likelihood.filled[:, 0], groups)
        shared = Shared.of(setting.task, combinations, setting.outliers, setting.plan, setting.folds, announce)
        found = [_member(model, design, shared, setting, own, len(names), groups, announce) for own in responses]
    members, shares, cautions = zip(*found, strict=True)
    for member in members:
        member._remember(design, groups, exposure)
    _gather(model, members, names, np.array(shares))
    for name, own in zip(names, cautions, strict=True):
        for caution in own:
            if not isinstance(caution, NoSignalWarning):
                warnings.warn(type(caution)(f"In response {name!r}: {caution}"), stacklevel=4)
    if all(any(isinstance(caution, NoSignalWarning) for caution in own) for own in cautions):
        warnings.warn(cautions[0][-1], stacklevel=4)


def _member(
    model: Any,
    design: Design,
    shared: Shared,
    setting: Setting,
    response: Response,
    count: int,
    groups: Any,
    announce: Callable[[str], None],
) -> tuple[IndexModel, bool, list[Warning]]:
    """The model of one response, whether it uses the shared indices, and what to warn of."""
    announce("fitting a response")
    member = type(model)(**model.get_params(deep=False))
    vars(member).update({name: vars(model)[name] for name in INHERITED if name in vars(model)})
    result = shared.linked(response)
    is_open = model.n_components == model.structure == model.link == "auto" and not (model.n_nonzero or model.rank)
    # Few responses can each afford a search and a stack. Of many, one gets them only on a sign that it needs them.
    if not (is_open and (count <= MOST_OUTPUTS or leaves_signal(result, count))):
        return member, True, member._finish(result, response, setting, announce)
    setting = member._setting(design.reweighted(response.weights), response.pilot(), response.y, groups)
    alone = setting.search(response, announce)
    shares = not shared.falls_short(result, alone, response)
    return (
        member,
        shares,
        member._finish(with_shared_index(alone, result) if shares else alone, response, setting, announce),
    )


def leaders(shares: Array) -> Array:
    """The responses whose indices make up `components_`: the first that shares them, and those with their own."""
    return np.r_[np.flatnonzero(shares)[:1], np.flatnonzero(~shares)]


def _gather(model: Any, members: Sequence[Any], names: list[Any], shares: Array) -> None:
    """Set the attributes of the whole."""
    first, order = members[leaders(shares)[0]], leaders(shares).tolist()
    ends = np.cumsum([members[place].n_components_ for place in order])
    spans = {place: np.arange(end - members[place].n_components_, end) for place, end in zip(order, ends, strict=True)}
    inputs, width = [], int(ends[-1])
    for place, member in enumerate(members):
        own = np.r_[spans.get(place, spans[order[0]]), np.arange(width, width := width + member.link_.has_terms)]
        inputs.append(own if len(own) else np.zeros(1, int))  # a constant takes one column, and ignores it
    importances = np.sum([member.feature_importances_ for member in members], axis=0)
    model.estimators_, model.shares_indices_ = dict(zip(names, members, strict=True)), shares
    model.components_ = np.concatenate([members[place].components_ for place in order])
    model.n_components_ = len(model.components_)
    model.link_ = Links(tuple(member.link_ for member in members), tuple(inputs), max(width, 1))
    model.terms_ = {name: member.terms_ for name, member in model.estimators_.items() if member.terms_}
    model.support_ = np.any([member.support_ for member in members], axis=0)
    model.selected_ = np.any([member.selected_ for member in members], axis=0)
    model.feature_importances_ = importances / max(importances.sum(), 1e-300)
    model.loss_ = tuple(member.loss_ for member in members)
    model.variance_shape_ = tuple(member.variance_shape_ for member in members)
    structures = {member.structure_ for member in members if member.support_.any()} or {"none"}
    model.structure_ = structures.pop() if len(structures) == 1 else "mixed"
    model.rank_, model.factors_ = (first.rank_, first.factors_) if shares.all() else (None, None)
    model.mean_, model._columns, model._reading = first.mean_, first._columns, first._reading
    model._stack, model._imputation = (), first._imputation
    model.members_ = pd.DataFrame([member.members_ for member in members]).fillna(0).mean().to_dict()
    model.held_out_scores_ = pd.DataFrame([member.held_out_scores_ for member in members]).mean().to_dict()


def link_input(model: Any, design: Design) -> Array:
    """The shared indices, those of single responses, and then the rest of η for each response that has any."""
    members, shares = list(model.estimators_.values()), model.shares_indices_
    read, first = [member._read(design) for member in members], leaders(shares)[0]
    k = members[first].n_components_
    for place in np.flatnonzero(shares):  # their readings of outliers and gaps may differ a little
        read[place].indices[:, :k] = read[first].indices[:, :k]
    indices, parts = zip(*(member._parts(rows) for member, rows in zip(members, read, strict=True)), strict=True)
    rests = [sum(of_member.values()) for of_member in parts if of_member]
    table = np.column_stack([*(indices[place] for place in leaders(shares)), *rests])
    return table if table.shape[1] else np.zeros((design.n_rows, 1))
