"""`write_report`."""

import os
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from steinindex._analysis import Analysis
from steinindex._columns import as_frame
from steinindex._describe import target_name
from steinindex._design.remote import as_dask_array, is_dask
from steinindex._estimators.responses import responses_like
from steinindex._findings import Findings
from steinindex._inference.responses import Trainings
from steinindex._inference.training import checked_target, last_step
from steinindex._report.page import report_html
from steinindex._scoring import cross_validate, require_room_for_folds
from steinindex._tables import Dataset, TablePreparer
from steinindex._writing import require_free, write_together


def write_report(
    model: Any,
    X: Any,
    y: Any,
    path: str | os.PathLike[str],
    *,
    sample_weight: Any = None,
    groups: Any = None,
    exposure: Any = None,
    scale: str | None = None,
    folds: int = 5,
    overwrite: bool = False,
) -> Path:
    """Write one HTML file that says what a fit found, how sure that is, and how well it predicts, with pictures.

    Parameters
    ----------
    model, X, y, sample_weight, groups, exposure, scale
        As for `summary`.
    path : str or path
        The file. It appears whole or not at all, and loads nothing from elsewhere.
    folds : int
        For the score beside a linear model's, which costs two fits a fold. 0 leaves it out.
    overwrite : bool
        Whether to replace an existing file.

    Returns
    -------
    pathlib.Path

    Examples
    --------
    >>> import tempfile
    >>> from steinindex import IndexRegressor, write_report
    >>> from steinindex.datasets import make_index_model
    >>> X, y, _ = make_index_model(200, 20, link="f2")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     page = write_report(IndexRegressor().fit(X, y), X, y, f"{folder}/report.html", folds=0).read_text("utf-8")
    >>> "using 5 of 20 features" in page
    True
    """
    if not isinstance(folds, Integral) or folds < 0 or folds == 1:
        raise ValueError(f"folds must be 0, or a whole number from 2; got {folds!r}.")
    require_free([path := Path(path).expanduser()], overwrite=overwrite)
    estimator, features, names = last_step(model, X)
    trainings = Trainings.of(estimator, features, y, sample_weight, groups, exposure)
    # In a pipeline the estimator may never have seen the names.
    names = None if names is None else list(map(str, names))
    steps = [step for _, step in model.steps[:-1]] if isinstance(model, Pipeline) else []
    preparer = steps[0] if len(steps) == 1 and isinstance(steps[0], TablePreparer) else None
    origin = (preparer and preparer.origin) or {}
    target = str(getattr(y, "name", None) or origin.get("target") or target_name(estimator, y))
    analyses = Analysis.of_each(trainings, target, names, scale_name=scale, has_exposure=exposure is not None)
    design = analyses[0].training.task.design
    if is_dask(features) and not hasattr(features, "columns"):
        features = as_dask_array(features)
    elif sparse.issparse(features):
        features = features.tocsr()
    elif (frame := as_frame(features)) is not None:
        features = frame
    elif getattr(features, "dtype", np.dtype(object)).kind == "O":  # lists; arrays of any kind stay put
        features = np.asarray(features, dtype=float)
    notes = list(origin.get("notes", []))
    if steps and preparer is None and folds:
        notes.append("The pipeline's earlier steps were not refitted in each fold; if they use y, the scores flatter.")
    given = {"weights": sample_weight, "groups": groups, "exposure": exposure}
    per_row: dict[str, Any] = {
        name: np.broadcast_to(values, design.n_rows) for name, values in given.items() if values is not None
    }
    per_row["y"] = (
        responses_like(estimator, y, design.n_rows) if trainings.names else checked_target(estimator, y, design)
    )
    kinds = {"classify": is_classifier(estimator), "are_counts": estimator.weight_kind == "frequency"}
    dataset = Dataset("", features, preparer, notes, target=target, **kinds, **per_row)
    require_room_for_folds(dataset, folds)
    scores = cross_validate(_for_folds(estimator), dataset, folds, 0, lambda: None) if folds else None
    findings = Findings.of(Pipeline([("model", estimator)]), dataset, analyses, scores)
    write_together(path.parent, {path.name: report_html(findings, first_position=0).encode()}, overwrite=overwrite)
    return path


def _for_folds(estimator: Any) -> Any:
    """Folds have fewer rows, to which lists of rows no longer apply."""
    settings = estimator.get_params(deep=False) | {"verbose": False}
    if isinstance(estimator.cv, list | tuple):
        settings["cv"] = None
    return type(estimator)(**settings)
