"""`steinindex fit`."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

import steinindex
from steinindex._cli.inputs import read_beside, read_options, require_writable, roles_of
from steinindex._cli.naming import column_names, with_feature_names
from steinindex._cli.results import COMMON_FILES, Files, csv_bytes, deliver, findings_of, warnings_as_notes
from steinindex._cli.text import fit_text
from steinindex._dependence import blocked_in_time, grouped_by_identifier
from steinindex._findings import MEASURES, Findings, Scores
from steinindex._inference.responses import stacked
from steinindex._scoring import (
    cross_validate,
    error_measure,
    fitted,
    linear_like,
    require_room_for_folds,
    require_room_to_fit,
    trails_linear,
)
from steinindex._tables import Dataset, dataset_from, read_table
from steinindex._tables.names import expand
from steinindex._tables.table import Table
from steinindex._wording import listed

FORM_OPTIONS = ("n_components", "n_nonzero", "rank", "structure", "link", "positive")


def _coefficients(findings: Findings) -> pd.DataFrame:
    """Every feature that prediction uses, and not only the short list."""
    model, analysis = findings.model, findings.analysis
    assert analysis is not None
    owners, k = analysis.owners, model.n_components_
    columns = {"feature": findings.names} | {
        f"index_{a + 1}": own.to_numpy() for a, own in findings.coefficients.items()
    }
    columns |= {f"standardized_{a + 1}": own for a, own in enumerate(analysis.standardized.T)}
    columns |= {"selected": model.selected_.ravel()[owners], "term": np.isin(owners, model._term_columns)}
    for a in range(k):
        own = analysis.weights.query("component == @a")[["estimate", "std_error", "lower", "upper", "p_value"]]
        columns |= {f"{name}_{a + 1}": values.to_numpy() for name, values in own.items() if values.notna().any()}
    columns["p_feature"] = analysis.weights["p_feature"].to_numpy()[: len(owners)]
    return pd.DataFrame(columns)[(model.support_ | model.selected_).ravel()[owners]]


def _effects(findings: Findings) -> pd.DataFrame:
    assert findings.analysis is not None
    return findings.analysis.effects


def _csv(table: Callable[[Findings], pd.DataFrame], findings: Findings) -> bytes:
    tables = [(name, table(own)) for name, own in zip(findings.targets, findings.each, strict=True)]
    return csv_bytes(stacked(tables) if findings.parts else tables[0][1])


def _report(findings: Findings) -> bytes:
    from steinindex._report import report_html  # only now, so that a fit without --out does not wait for matplotlib

    return report_html(findings).encode()


FILES: Files = COMMON_FILES | {
    "effects.csv": partial(_csv, _effects),
    "coefficients.csv": partial(_csv, _coefficients),
    "report.html": _report,
}


def run(arguments: Namespace) -> None:
    arguments.target, *arguments.further_targets = arguments.target or [None]
    if arguments.target_file is None and Path(arguments.target).suffix and Path(arguments.target).is_file():
        arguments.target_file, arguments.target = Path(arguments.target), None
    if arguments.out is not None:
        outputs = [arguments.out / name for name in FILES]
        require_writable(outputs, [arguments.table, arguments.target_file], overwrite=arguments.overwrite)
    # disable=None shows the bar on a terminal alone, and the delay spares quick jobs.
    with tqdm(desc="Reading", total=3 + arguments.folds, disable=None, delay=0.5, leave=False, unit="step") as bar:
        table, dataset = _dataset(arguments)
        if arguments.scale == "ratio" and not (dataset.classify or dataset.is_survival):
            for name, y in zip(
                dataset.targets or [dataset.target], np.atleast_2d(np.asarray(dataset.y).T), strict=True
            ):
                if (y < 0).any() and (y > 0).any():
                    raise ValueError(f"--scale ratio needs classes or one sign, but {name!r} has both signs.")
        require_room_to_fit(dataset)
        require_room_for_folds(dataset, arguments.folds)
        bar.set_description("Fitting", refresh=False)
        bar.update()
        dataset, model, notes = _fitted_with_groups(arguments, dataset, table)
        bar.set_description("Cross-validating", refresh=False)
        bar.update()
        scores = (
            cross_validate(model, dataset, arguments.folds, arguments.seed, bar.update) if arguments.folds else None
        )
        if scores and all(trails_linear(own, model) for own in scores):
            model, scores, notes = _linear_instead(arguments, dataset, model, scores, notes)
        if scores and all(own.model.get("r2", 1.0) <= 0 for own in scores) and model.support_.any():
            notes.append(
                "On held-out rows the model does no better than a mean, so what it has found may well be chance."
            )
        dataset.notes.extend(notes)
        bar.set_description("Measuring effects")
        findings = findings_of(dataset, model, column_names(dataset, table.features), arguments.scale, scores)
        text = fit_text(findings)
    deliver(findings, text, with_feature_names(FILES, model, table.features), arguments)


def _fitted_noting(estimator: Any, dataset: Dataset) -> tuple[Any, list[str]]:
    """With its warnings, which are shown only if this is the model that is kept."""
    notes: list[str] = []
    with warnings_as_notes(notes):
        return fitted(estimator, dataset), notes


def _fitted_with_groups(arguments: Namespace, dataset: Dataset, table: Table) -> tuple[Dataset, Any, list[str]]:
    """The fit's own choices are made on held-out rows too, so they need the groups even with --folds 0."""
    if dataset.groups is None and not arguments.independent:
        dataset = grouped_by_identifier(dataset, table)
    model, notes = _fitted_noting(_estimator(arguments, dataset), dataset)
    if dataset.groups is None and not arguments.independent:
        with warnings_as_notes([]):
            dataset = blocked_in_time(dataset, table, model, arguments.folds)
        if dataset.groups is not None:
            model, notes = _fitted_noting(_estimator(arguments, dataset), dataset)
    return dataset, model, notes


def _linear_instead(
    arguments: Namespace, dataset: Dataset, model: Any, scores: list[Scores], notes: list[str]
) -> tuple[Any, list[Scores], list[str]]:
    """A model whose form the user has fixed is kept all the same."""
    measure = error_measure(scores[0])
    gap = f"{MEASURES[measure]} " + listed(
        f"{own.model[measure]:.3f} against {own.linear[measure]:.3f}" for own in scores
    )
    if fixed := [name for name in FORM_OPTIONS if getattr(arguments, name) not in (None, "auto")]:
        options = listed(f"--{name.replace('_', '-')}" for name in fixed)
        notes.append(f"This model predicts held-out rows far worse than the linear one ({gap}); try without {options}.")
        return model, scores, notes
    model, notes = _fitted_noting(linear_like(model), dataset)
    notes.append(
        f"The model that the search chose predicted held-out rows far worse than the linear one ({gap}), "
        "so the linear one is shown and saved."
    )
    return model, [replace(own, model=own.linear) for own in scores], notes


def _dataset(arguments: Namespace) -> tuple[Table, Dataset]:
    expected = [arguments.target if arguments.target_file is None else None, arguments.id]
    arguments.categorical += [column for column, _ in arguments.baseline]
    options = read_options(
        arguments, expected, verbatim=[arguments.id, arguments.groups, arguments.strata, *arguments.categorical]
    )
    table, target_table = read_table(arguments.table, options), None
    if arguments.target_file is not None:
        target_table = read_beside(table, arguments.target_file, options, arguments.target)
    typed = filter(None, [arguments.target, *arguments.further_targets])
    arguments.target, *arguments.further_targets = dict.fromkeys(expand(typed, (target_table or table).names)) or [None]
    if arguments.further_targets and (arguments.event or arguments.task == "classification"):
        raise ValueError("Several targets must all be numbers. Survival times and classes take one --target.")
    return table, dataset_from(table, roles_of(arguments), target_table)


def _estimator(arguments: Namespace, dataset: Dataset) -> Any:
    settings = {name: value for name in (*FORM_OPTIONS, "loss") if (value := getattr(arguments, name)) is not None}
    if dataset.classify and (arguments.loss or arguments.exposure):
        raise ValueError(f"--loss and --exposure are for regression, but {dataset.target!r} holds classes; see --task.")
    if arguments.exposure:
        settings.setdefault("loss", "poisson")
    if dataset.are_counts:
        settings["weight_kind"] = "frequency"
    settings |= {name: list(own) for name in ("always_include", "adjust_for") if (own := getattr(dataset, name))}
    kind = steinindex.IndexClassifier if dataset.classify else steinindex.IndexRegressor
    return (steinindex.IndexSurvival if dataset.is_survival else kind)(random_state=arguments.seed, **settings)
