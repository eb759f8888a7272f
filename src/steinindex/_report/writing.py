"""`write_report`."""

import os
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from steinindex._analysis.analysis import Analysis
from steinindex._analysis.naming import target_name
from steinindex._common.writing import require_free, write_together
from steinindex._design.columns import as_frame
from steinindex._design.remote import as_dask_array, is_dask
from steinindex._estimators.pipelines import last_step
from steinindex._estimators.responses import responses_like
from steinindex._estimators.training import checked_target
from steinindex._estimators.trainings import Trainings
from steinindex._report.page import report_html
from steinindex._scoring.cross_validation import cross_validate
from steinindex._scoring.memory import require_room_for_folds
from steinindex._tables import Dataset, TablePreparer
from steinindex._text.findings import Findings
from steinindex._text.progress import progress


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
    by: Any = None,
    between: Any = None,
    prior: Any = None,
    folds: int | None = None,
    overwrite: bool = False,
) -> Path:
    """Write one HTML file that says what a fit found, how sure that is, and how well it predicts, with pictures.

    Parameters
    ----------
    model, X, y, sample_weight, groups, exposure, scale, by, between, prior
        As for `summary`.
    path : str or path
        The file. It appears whole or not at all, and loads nothing from elsewhere.
    folds : int, optional
        For the score beside a linear model's, which costs two fits a fold. 0 leaves it out. By default there are 5,
        but on many rows only as many are fitted as make the score precise.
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
    if folds is not None and (not isinstance(folds, Integral) or folds < 0 or folds == 1):
        raise ValueError(f"folds must be None, 0, or a whole number from 2; got {folds!r}.")
    require_free([path := Path(path).expanduser()], overwrite=overwrite)
    estimator, features, names = last_step(model, X)
    trainings = Trainings.of(estimator, features, y, sample_weight, groups, exposure)
    # In a pipeline the estimator may never have seen the names.
    names = None if names is None else list(map(str, names))
    steps = [step for _, step in model.steps[:-1]] if isinstance(model, Pipeline) else []
    preparer = steps[0] if len(steps) == 1 and isinstance(steps[0], TablePreparer) else None
    origin = (preparer and preparer.origin) or {}
    target = str(getattr(y, "name", None) or origin.get("target") or target_name(estimator, y))
    questions: dict[str, Any] = {"scale_name": scale, "by": by, "between": between, "prior": prior}
    analyses = Analysis.of_each(trainings, target, names, has_exposure=exposure is not None, **questions)
    design = analyses[0].training.design
    notes = list(origin.get("notes", []))
    if steps and preparer is None and folds != 0:
        notes.append("The pipeline's earlier steps were not refitted in each fold; if they use y, the scores flatter.")
    given = {"weights": sample_weight, "groups": groups, "exposure": exposure}
    per_row: dict[str, Any] = {
        name: np.broadcast_to(values, design.n_rows) for name, values in given.items() if values is not None
    }
    per_row["y"] = (
        responses_like(estimator, y, design.n_rows) if trainings.names else checked_target(estimator, y, design)
    )
    kinds = {"classify": is_classifier(estimator), "are_counts": estimator.weight_kind == "frequency"}
    dataset = Dataset("", _with_rows_to_take(features), preparer, notes, target=target, **kinds, **per_row)
    require_room_for_folds(dataset, folds)
    with progress(quiet=not estimator.verbose) as announce:
        scores = None if folds == 0 else cross_validate(estimator, dataset, folds, 0, announce)
        announce("Drawing the report")
        page = report_html(Findings.of(estimator, dataset, analyses, scores), first_position=0)
    write_together(path.parent, {path.name: page.encode()}, overwrite=overwrite)
    return path


def _with_rows_to_take(X: Any) -> Any:
    """X in a form from which a fold can take rows by their positions."""
    if is_dask(X) and not hasattr(X, "columns"):
        return as_dask_array(X)
    if sparse.issparse(X):
        return X.tocsr()
    if (frame := as_frame(X)) is not None:
        return frame
    is_array = getattr(X, "dtype", np.dtype(object)).kind != "O"  # of any kind, perhaps on disk
    return X if is_array else np.asarray(X, dtype=float)
