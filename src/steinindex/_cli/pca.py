"""`steinindex pca`."""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

import steinindex
from steinindex._cli.as_json import json_text, sizes
from steinindex._cli.inputs import read_options, require_writable, roles_of
from steinindex._cli.results import column_names, component_columns, csv_bytes, deliver, model_file, warnings_as_notes
from steinindex._cli.text import pca_text
from steinindex._tables import Dataset, dataset_from, read_table
from steinindex._text.progress import progress

FILES = ("model.npz", "summary.json", "loadings.csv", "scores.csv")
UNLIKE_SPREADS = 30  # the ratio of standard deviations past which the widest columns decide everything


def run(arguments: Namespace) -> None:
    if arguments.out is not None:
        require_writable([arguments.out / name for name in FILES], [arguments.table], overwrite=arguments.overwrite)
    with progress(arguments.quiet) as announce:
        announce("Reading")
        options = read_options(arguments, [arguments.id], verbatim=[arguments.id, *arguments.categorical])
        table = read_table(arguments.table, options)
        dataset = dataset_from(table, roles_of(arguments))
        announce("Fitting")
        model = _fitted(arguments, dataset)
        loadings = _loadings(model, column_names(dataset, table.features))
        summary = sizes(dataset, model) | {
            "coefficients": dict(zip(loadings.index, loadings.to_numpy().tolist(), strict=True)),
            "explained_variance_ratio": model.explained_variance_ratio_.tolist(),
            "notes": dataset.notes,
        }
        files = {}
        if arguments.out is not None:
            announce("Writing")
            tables = loadings.reset_index(names="feature"), _scores(model, dataset)
            contents = model_file(dataset, model, table.features), json_text(summary).encode(), *map(csv_bytes, tables)
            files = dict(zip(FILES, contents, strict=True))
    text = json_text(summary) if arguments.json else pca_text(dataset, loadings, model.explained_variance_ratio_)
    deliver(text, files, arguments)


def _fitted(arguments: Namespace, dataset: Dataset) -> Any:
    X = dataset.encoded
    if isinstance(X, pd.DataFrame) and (spreads := X.std()).max() > UNLIKE_SPREADS * np.quantile(spreads, 0.25):
        dataset.notes.append(f"{spreads.idxmax()!r} varies far more than most columns; --standardize evens out units.")
    model = steinindex.RobustSparsePCA(arguments.n_components, n_nonzero=arguments.n_nonzero)
    with warnings_as_notes(dataset.notes):
        return model.fit(X, sample_weight=dataset.weights)


def _loadings(model: Any, names: list[str]) -> pd.DataFrame:
    """Of the features in use, the largest first."""
    values = model.components_.reshape(-1, len(names)).T
    order = np.argsort(-(values**2).sum(axis=1), kind="stable")[: values.any(axis=1).sum()]
    return component_columns(values).set_axis(names).iloc[order]


def _scores(model: Any, dataset: Dataset) -> pd.DataFrame:
    names = [] if dataset.identifiers is None else [dataset.identifiers.reset_index(drop=True)]
    return pd.concat([*names, component_columns(model.transform(dataset.encoded))], axis=1)
