"""Printing and saving what a command found."""

import copy
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from steinindex._common.aliases import Array
from steinindex._common.warning_types import NoSignalWarning
from steinindex._common.writing import write_together
from steinindex._model_files import model_bytes
from steinindex._tables import Dataset, csv_text


@contextmanager
def warnings_as_notes(notes: list[str]) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("ignore", NoSignalWarning)  # the result itself says so
        yield
    notes += dict.fromkeys(" ".join(str(warning.message).split()) for warning in caught)


def column_names(dataset: Dataset, names: list[str]) -> list[str]:
    """Unless the file gave `names`, the entries of an array are called by their place, counted from 1."""
    if isinstance(dataset.encoded, pd.DataFrame):
        return list(map(str, dataset.encoded.columns))
    return names or [f"[{','.join(str(i + 1) for i in place)}]" for place in np.ndindex(dataset.encoded.shape[1:])]


def component_columns(values: Array) -> pd.DataFrame:
    return pd.DataFrame(np.asarray(values)).rename(columns=lambda axis: f"component_{axis + 1}")


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """With a byte-order mark only where Excel needs one to show the letters."""
    text = csv_text(frame)
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def model_file(dataset: Dataset, model: Any, names: list[str]) -> bytes:
    """The model with the table's preparation, or with the `names` that its file gave to the columns of an array."""
    if names:  # only the saved model gets them, since one that has names warns of every array that it is given
        model = copy.copy(model)
        vars(model)["feature_names_in_"] = np.array(names, dtype=object)
    if dataset.preparer is not None:
        return model_bytes(Pipeline([("prepare", dataset.preparer), ("model", model)]))
    pipeline = Pipeline([("model", model)])
    pipeline.origin_ = dataset.origin
    return model_bytes(pipeline)


def deliver(text: str, files: dict[str, bytes], arguments: Namespace) -> None:
    """Save first, so that a reader who closes the pipe early loses nothing."""
    if files:
        write_together(arguments.out, files, overwrite=arguments.overwrite)
    print(text, end="")
    if files and not arguments.quiet:
        print(f"Wrote {', '.join(files)} to {arguments.out}", file=sys.stderr)
