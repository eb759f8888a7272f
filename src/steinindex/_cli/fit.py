"""`steinindex fit`."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import steinindex
from steinindex._analysis.analysis import Analysis
from steinindex._cli.as_json import fit_summary, json_text
from steinindex._cli.fit_files import FILES, fit_files
from steinindex._cli.inputs import read_beside, read_options, require_writable, roles_of
from steinindex._cli.questions import class_settings, questions
from steinindex._cli.results import column_names, deliver, warnings_as_notes
from steinindex._cli.text import fit_text
from steinindex._estimators.trainings import Trainings
from steinindex._scoring.cross_validation import cross_validate
from steinindex._scoring.dependence import blocked_in_time, grouped_by_identifier
from steinindex._scoring.measures import Scores
from steinindex._scoring.memory import require_room_for_folds, require_room_to_fit
from steinindex._tables import Dataset, dataset_from, read_table
from steinindex._tables.names import expand
from steinindex._tables.table import Table
from steinindex._text.findings import Findings
from steinindex._text.progress import progress

FORM_OPTIONS = ("n_components", "n_nonzero", "rank", "structure", "link", "positive")


def run(arguments: Namespace) -> None:
    arguments.target, *arguments.further_targets = arguments.target or [None]
    if arguments.target_file is None and Path(arguments.target).suffix and Path(arguments.target).is_file():
        arguments.target_file, arguments.target = Path(arguments.target), None
    if arguments.out is not None:
        outputs = [arguments.out / name for name in FILES]
        require_writable(outputs, [arguments.table, arguments.target_file], overwrite=arguments.overwrite)
    with progress(arguments.quiet) as announce:
        announce("Reading")
        table, dataset = _dataset(arguments)
        if arguments.scale == "ratio":
            _require_one_sign(dataset)
        require_room_to_fit(dataset)
        require_room_for_folds(dataset, arguments.folds)
        names = column_names(dataset, table.features)
        asked = questions(arguments, names)
        announce("Fitting")
        dataset, model, scores = _fitted_and_scored(arguments, dataset, table, announce)
        announce("Measuring effects")
        findings = _findings(dataset, model, names, asked, scores)
        text = json_text(fit_summary(findings)) if arguments.json else fit_text(findings)
        files = {}
        if arguments.out is not None:
            announce("Drawing the report")
            files = fit_files(findings, table.features)
    deliver(text, files, arguments)


def _require_one_sign(dataset: Dataset) -> None:
    if not (dataset.classify or dataset.is_survival):
        for name, y in zip(dataset.targets or [dataset.target], np.atleast_2d(np.asarray(dataset.y).T), strict=True):
            if (y < 0).any() and (y > 0).any():
                raise ValueError(f"--scale ratio needs classes or one sign, but {name!r} has both signs.")


def _fitted_and_scored(
    arguments: Namespace, dataset: Dataset, table: Table, announce: Callable[[str], None]
) -> tuple[Dataset, Any, list[Scores] | None]:
    """The dataset with any groups that were found, the model, and its scores."""
    dataset, model, notes = _fitted_with_groups(arguments, dataset, table)
    scores = None if arguments.folds == 0 else cross_validate(model, dataset, arguments.folds, arguments.seed, announce)
    if scores and model.support_.any() and not any(each.beats_null(each.model) for each in scores):
        notes.append("On held-out rows the model does no better than a constant, so what it has found may be chance.")
    dataset.notes.extend(notes)
    return dataset, model, scores


def _findings(
    dataset: Dataset, model: Any, names: list[str], asked: dict[str, Any], scores: list[Scores] | None
) -> Findings:
    trainings = Trainings.of(
        model, dataset.encoded, dataset.y, dataset.weights, dataset.groups, dataset.exposure, dataset.in_time
    )
    has_exposure = dataset.exposure is not None
    analyses = Analysis.of_each(trainings, str(dataset.target), names, has_exposure=has_exposure, **asked)
    return Findings.of(model, dataset, analyses, scores)


def _fitted_noting(estimator: Any, dataset: Dataset) -> tuple[Any, list[str]]:
    """With its warnings, which are shown only if this is the model that is kept."""
    notes: list[str] = []
    with warnings_as_notes(notes):
        return dataset.fit(estimator), notes


def _fitted_with_groups(arguments: Namespace, dataset: Dataset, table: Table) -> tuple[Dataset, Any, list[str]]:
    """The fit's own choices are made on held-out rows too, so they need the groups even with --folds 0."""
    if dataset.groups is None and not arguments.independent:
        dataset = grouped_by_identifier(dataset, table)
    model, notes = _fitted_noting(_estimator(arguments, dataset), dataset)
    if dataset.groups is None and not arguments.independent:
        with warnings_as_notes([]):
            dataset = blocked_in_time(dataset, table, model, arguments.folds or 0)
        if dataset.groups is not None:
            model, notes = _fitted_noting(_estimator(arguments, dataset), dataset)
    return dataset, model, notes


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
    if dataset.classify:
        settings |= class_settings(arguments, dataset)
    if arguments.competing:
        settings["cause"] = 1
    if dataset.are_counts:
        settings["weight_kind"] = "frequency"
    settings |= {name: list(own) for name in ("always_include", "adjust_for") if (own := getattr(dataset, name))}
    kind = steinindex.IndexClassifier if dataset.classify else steinindex.IndexRegressor
    return (steinindex.IndexSurvival if dataset.is_survival else kind)(random_state=arguments.seed, **settings)
