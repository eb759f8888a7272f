"""`steinindex predict`."""

import sys
from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from steinindex._cli.as_json import json_text
from steinindex._cli.inputs import read_beside, read_options, require_writable
from steinindex._cli.results import component_columns, csv_bytes, warnings_as_notes
from steinindex._common.aliases import Array
from steinindex._common.writing import write_together
from steinindex._estimators.pipelines import last_step
from steinindex._likelihoods import SCALING_LOSSES
from steinindex._model_files import load
from steinindex._tables import TablePreparer, csv_text, read_table
from steinindex._tables.joining import join_columns
from steinindex._tables.names import match_names
from steinindex._tables.new_rows import covariates_for, fitted_levels, name_by_order, plain_covariates
from steinindex._tables.plink import is_plink
from steinindex._tables.table import Table
from steinindex._tables.targets import per_row_values
from steinindex._tables.values import level_key
from steinindex._text.progress import progress


def run(arguments: Namespace) -> None:
    if arguments.out is not None:
        inputs = [arguments.table, arguments.model, arguments.model / "model.npz", arguments.covariates]
        require_writable([arguments.out], inputs, overwrite=arguments.overwrite)
    with progress(arguments.quiet) as announce:
        announce("Reading")
        model, preparer = load(arguments.model), None
        levels, origin = fitted_levels(model), getattr(model, "origin_", {})
        if isinstance(model, Pipeline) and isinstance(model[0], TablePreparer):
            model, preparer, origin = model[1:], model[0], model[0].origin or {}
        if strata := arguments.strata or origin.get("strata"):
            levels[strata] = list(_strata(model))
        table = _table(arguments, preparer, origin, levels)
        announce("Predicting")
        results = _predictions(arguments, model, preparer, origin, table)
        announce("Writing")
        if arguments.out is not None:
            content = json_text(results.to_dict("list")).encode() if arguments.json else csv_bytes(results)
            write_together(arguments.out.parent, {arguments.out.name: content}, overwrite=arguments.overwrite)
        text = "" if arguments.out else json_text(results.to_dict("list")) if arguments.json else csv_text(results)
    print(text, end="")
    for note in table.notes:
        print(f"Note: {note}", file=sys.stderr)


def _table(
    arguments: Namespace, preparer: TablePreparer | None, origin: dict[str, Any], levels: dict[str, list[str]]
) -> Table:
    """Read as the fitted table was, wherever neither the arguments nor the file itself say otherwise."""
    verbatim = [arguments.id or origin.get("id"), *(name for name in levels if levels[name])]
    options = read_options(arguments, preparer.columns[:20] if preparer else [], verbatim)
    fitted = origin.get("read_with", {})
    # A command's model without this record was fitted to labelled codes as they stood.
    options = replace(options, fitted=fitted, levels=levels, keep_codes=fitted.get("keep_codes", bool(origin)))
    if preparer and preparer.spelling:
        missing = (*options.spelling.missing, *preparer.spelling.missing)
        options = replace(options, spelling=replace(options.spelling, missing=missing))
    table = read_table(arguments.table, options)
    if preparer and not table.has_names:
        name_by_order(table, preparer)
    if arguments.covariates is not None:
        identifier = arguments.id or next(iter(match_names([origin.get("id", "")], table.names)), None)
        join_columns(table, read_beside(table, arguments.covariates, options), identifier)
    return table


def _predictions(
    arguments: Namespace, model: Any, preparer: TablePreparer | None, origin: dict[str, Any], table: Table
) -> pd.DataFrame:
    exposure = _exposure(table, arguments.exposure or origin.get("exposure"), model)
    with warnings_as_notes(table.notes):
        X = covariates_for(table, preparer) if preparer else plain_covariates(table, model)
        results = _results(model, X)
        if exposure is not None:
            rates = results[_columns(model, "prediction")].to_numpy()
            results[_columns(model, "rate")], results[_columns(model, "prediction")] = rates, rates * exposure[:, None]
        if arguments.times is not None or arguments.quantile is not None:
            results = results.assign(**_of_survival(arguments, model, X, table, origin))
        if arguments.interval is not None and arguments.times is None:
            ends = _intervals(model, X, arguments.interval, exposure)
            results[_columns(model, "lower", "upper")] = ends.reshape(len(ends), -1)
    usual = origin.get("id") if preparer else origin.get("id", table.identifier)
    if arguments.id or (usual and match_names([usual], table.names)):
        identifiers = table.identifiers(table.find(arguments.id or str(usual), "--id"))
        results.insert(0, "id" if identifiers.name in results else identifiers.name, identifiers.to_numpy())
        if identifiers.name == "IID" and is_plink(table) and not identifiers.is_unique:
            results.insert(0, "FID", table.identifiers("FID").to_numpy())
    return results


def _columns(model: Any, *kinds: str) -> list[str]:
    """Their names. Several responses have each kind once."""
    responses = getattr(last_step(model)[0], "estimators_", None)
    return [f"{kind}_{name}" for name in responses for kind in kinds] if responses else list(kinds)


def _of_survival(arguments: Namespace, model: Any, X: Any, table: Table, origin: dict[str, Any]) -> dict[str, Array]:
    estimator, X, _ = last_step(model, X)
    if not hasattr(estimator, "predict_survival"):
        raise ValueError(
            f"{'--times' if arguments.times else '--quantile'} is for a model of survival, fitted with --event."
        )
    strata = (
        None
        if None in estimator.baselines_
        else _strata_of_rows(model, table, arguments.strata or origin.get("strata"))
    )
    tables, times = {}, arguments.times
    if times is not None:
        tables["survival"] = estimator.predict_survival(X, times, strata)
        if arguments.interval is not None:
            ends = estimator.predict_survival_interval(X, times, arguments.interval, strata)
            tables |= {"lower": ends[:, :, 0], "upper": ends[:, :, 1]}
        if estimator.competing_ is not None:
            tables["incidence"] = estimator.predict_incidence(X, times, strata)
    columns = {f"{name}_{time:.12g}": values[:, at] for name, values in tables.items() for at, time in enumerate(times)}
    if arguments.quantile is not None:
        reached = estimator.predict_time(X, arguments.quantile, strata)
        columns[f"time_{arguments.quantile:g}"] = np.where(np.isinf(reached), None, reached)
    return columns


def _strata_of_rows(model: Any, table: Table, strata: str | None) -> list[Any]:
    if strata is None:
        raise ValueError("The model has strata. Say which column holds them, with --strata.")
    labels, name = _strata(model), table.find(strata, "--strata")
    table.spellings[name] = replace(table.spelling_of(name), not_missing=tuple(filter(None, labels)))
    given = per_row_values(table, name, "strata").tolist()
    return [labels.get(text, labels.get(level_key(text), text)) for text in given]


def _strata(model: Any) -> dict[str, Any]:
    """By the texts that a file may have for them. A model from Python may have had numbers or dates."""
    labels = {str(label): label for label in getattr(last_step(model)[0], "baselines_", ())}
    return {level_key(text.removesuffix(" 00:00:00")): label for text, label in labels.items()} | labels


def _results(model: Any, X: Any) -> pd.DataFrame:
    if not hasattr(model, "predict"):
        return component_columns(model.transform(X))
    is_survival = hasattr(last_step(model)[0], "predict_survival")
    results = pd.DataFrame(model.predict(X), columns=["risk"] if is_survival else _columns(model, "prediction"))
    if hasattr(model, "predict_proba"):
        results[[f"probability_{label}" for label in model.classes_]] = model.predict_proba(X)
    return results


def _intervals(model: Any, X: Any, level: float, exposure: Array | None) -> Array:
    estimator, X, _ = last_step(model, X)
    if not hasattr(estimator, "predict_interval"):
        raise ValueError(
            "--interval is for a model of a number. Classes get probabilities, and survival needs --times too."
        )
    return estimator.predict_interval(X, level, exposure)


def _exposure(table: Table, name: str | None, model: Any) -> Array | None:
    if not name:
        return None
    if not np.isin(getattr(last_step(model)[0], "loss_", ""), SCALING_LOSSES).all():
        raise ValueError("--exposure is for a model of counts, fitted with --exposure or --loss poisson.")
    return per_row_values(table, table.find(name, "--exposure"), "exposure")
