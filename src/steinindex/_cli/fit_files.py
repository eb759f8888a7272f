"""The files of `steinindex fit --out`."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from steinindex._cli.as_json import fit_summary, json_text
from steinindex._cli.results import csv_bytes, model_file
from steinindex._estimators.trainings import stacked
from steinindex._text.findings import Findings, ResponseFindings

FILES = ("model.npz", "summary.json", "effects.csv", "coefficients.csv", "report.html")


def fit_files(findings: Findings, names: list[str]) -> dict[str, bytes]:
    """`names` are as for `model_file`."""
    from steinindex._report import report_html  # only now, so that a fit without --out does not wait for matplotlib

    contents = (
        model_file(findings.dataset, findings.model, names),
        json_text(fit_summary(findings)).encode(),
        _csv(findings, lambda own: own.analysis.effects),
        _csv(findings, _coefficients),
        report_html(findings).encode(),
    )
    return dict(zip(FILES, contents, strict=True))


def _csv(findings: Findings, table: Callable[[ResponseFindings], pd.DataFrame]) -> bytes:
    tables = [(own.analysis.target, table(own)) for own in findings.responses]
    return csv_bytes(stacked(tables) if findings.has_several else tables[0][1])


def _coefficients(findings: ResponseFindings) -> pd.DataFrame:
    """Every feature that prediction uses, and not only the selected ones."""
    analysis = findings.analysis
    model, owners = analysis.model, analysis.owners
    columns = {"feature": np.array(analysis.training.labels, object)}
    columns |= {f"index_{a + 1}": own for a, own in enumerate(findings.coefficients.T)}
    columns |= {f"standardized_{a + 1}": own for a, own in enumerate(analysis.standardized.T)}
    columns |= {"selected": model.selected_.ravel()[owners], "term": np.isin(owners, analysis.terms)}
    for a in range(model.n_components_):
        own = analysis.weights.query("component == @a")[["estimate", "std_error", "lower", "upper", "p_value"]]
        columns |= {f"{name}_{a + 1}": values.to_numpy() for name, values in own.items() if values.notna().any()}
    columns["p_feature"] = analysis.weights["p_feature"].to_numpy()[: len(owners)]
    return pd.DataFrame(columns)[(model.support_ | model.selected_).ravel()[owners]]
