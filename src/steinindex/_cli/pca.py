"""`steinindex pca`."""

from argparse import Namespace

import numpy as np
import pandas as pd

import steinindex
from steinindex._cli.inputs import read_options, require_writable, roles_of
from steinindex._cli.naming import column_names, with_feature_names
from steinindex._cli.predict import component_columns
from steinindex._cli.results import COMMON_FILES, Files, csv_bytes, deliver, findings_of, warnings_as_notes
from steinindex._cli.text import pca_text
from steinindex._findings import Findings
from steinindex._tables import dataset_from, read_table

UNLIKE_SPREADS = 30  # the ratio of standard deviations past which the widest columns decide everything


def _loadings(findings: Findings) -> bytes:
    selected = findings.coefficients.iloc[findings.selected]
    frame = component_columns(selected.to_numpy())
    frame.insert(0, "feature", selected.index)
    return csv_bytes(frame)


def run(arguments: Namespace) -> None:
    def scores(findings: Findings) -> bytes:
        names = [] if dataset.identifiers is None else [dataset.identifiers.reset_index(drop=True)]
        return csv_bytes(pd.concat([*names, component_columns(findings.model.transform(findings.X))], axis=1))

    files: Files = COMMON_FILES | {"loadings.csv": _loadings, "scores.csv": scores}
    if arguments.out is not None:
        require_writable([arguments.out / name for name in files], [arguments.table], overwrite=arguments.overwrite)
    table = read_table(
        arguments.table, read_options(arguments, [arguments.id], verbatim=[arguments.id, *arguments.categorical])
    )
    dataset = dataset_from(table, roles_of(arguments))
    X = dataset.encoded
    if isinstance(X, pd.DataFrame) and (spreads := X.std()).max() > UNLIKE_SPREADS * np.quantile(spreads, 0.25):
        dataset.notes.append(f"{spreads.idxmax()!r} varies far more than most columns; --standardize evens out units.")
    model = steinindex.RobustSparsePCA(arguments.n_components, n_nonzero=arguments.n_nonzero)
    with warnings_as_notes(dataset.notes):
        model.fit(X, sample_weight=dataset.weights)
    findings = findings_of(dataset, model, column_names(dataset, table.features))
    deliver(findings, pca_text(findings), with_feature_names(files, model, table.features), arguments)
