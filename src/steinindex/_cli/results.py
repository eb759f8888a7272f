"""Printing and saving what `fit` and `pca` found."""

import json
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
from sklearn.pipeline import Pipeline

from steinindex._analysis import Analysis
from steinindex._findings import Findings, Scores
from steinindex._inference.responses import Trainings
from steinindex._model_files import model_bytes
from steinindex._tables import Dataset, csv_text
from steinindex._warnings import NoSignalWarning
from steinindex._writing import write_together

Files = dict[str, Callable[[Findings], bytes]]  # how to make each file of --out


def json_text(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """With a byte-order mark only where Excel needs one to show the letters."""
    text = csv_text(frame)
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


COMMON_FILES: Files = {
    "model.npz": lambda findings: model_bytes(findings.pipeline),
    "summary.json": lambda findings: json_text(findings.summary()).encode(),
}


@contextmanager
def warnings_as_notes(notes: list[str]) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("ignore", NoSignalWarning)  # the result itself says so
        yield
    notes += dict.fromkeys(" ".join(str(warning.message).split()) for warning in caught)


def findings_of(
    dataset: Dataset, model: Any, names: list[str], scale: str | None = None, scores: list[Scores] | None = None
) -> Findings:
    """`names` are those of the input columns."""
    steps = [("model", model)] if dataset.preparer is None else [("prepare", dataset.preparer), ("model", model)]
    if dataset.target is None:
        return Findings(Pipeline(steps), dataset.encoded, dataset.source, dataset.notes, names)
    trainings = Trainings.of(model, dataset.encoded, dataset.y, dataset.weights, dataset.groups, dataset.exposure)
    analyses = Analysis.of_each(
        trainings, dataset.target, names, scale_name=scale, has_exposure=dataset.exposure is not None
    )
    return Findings.of(Pipeline(steps), dataset, analyses, scores)


def deliver(findings: Findings, text: str, files: Files, arguments: Namespace) -> None:
    """Save first, so that a reader who closes the pipe early loses nothing."""
    if arguments.out is not None:
        contents = {name: make(findings) for name, make in files.items()}
        write_together(arguments.out, contents, overwrite=arguments.overwrite)
    print(json_text(findings.summary()) if arguments.json else text, end="")
    if arguments.out is not None:
        print(f"Wrote {', '.join(files)} to {arguments.out}", file=sys.stderr)
