"""The table in a binary file: one frame or array of covariates, with vectors beside it for the target and the like."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from steinindex._common.wording import quoted
from steinindex._tables.assembling import assemble, named
from steinindex._tables.formats import NAMES, ROW_NAMES, Contents
from steinindex._tables.layout import Layout
from steinindex._tables.memory import require_memory
from steinindex._tables.names import require_name, unique_names
from steinindex._tables.table import ReadOptions, Table


def table_in(contents: Contents, path: Path, options: ReadOptions) -> Table:
    arrays = {name: own for name, own in contents.items() if getattr(own, "ndim", 0)}
    thin = (name for name, own in arrays.items() if isinstance(own, np.ndarray) and own.ndim == 2 and 1 in own.shape)
    flat = arrays | {name: arrays[name].ravel() for name in thin}
    vectors = {name: pd.Series(own) for name, own in flat.items() if own.ndim == 1}
    if len(labels := vectors.pop(NAMES, ())):
        vectors.pop("X", None)  # a single sample is still a row
    if len(arrays) > 1 and not options.variable and vectors.keys() == arrays.keys():
        if len(set(map(len, vectors.values()))) > 1:
            raise ValueError(f"{path} holds only vectors, of unequal lengths. Choose one with --variable.")
        return Table(str(path), _numbered(pd.DataFrame(vectors)), options.spelling)

    candidates = [name for name in arrays if name not in vectors and name != NAMES] or list(arrays)
    if len(candidates) != 1 and "X" not in candidates and not options.variable:
        raise ValueError(f"{path} holds {quoted(candidates) or 'no arrays'}. Name the covariates with --variable.")
    wanted = options.variable or ("X" if "X" in candidates else candidates[0])
    name = require_name(wanted, list(arrays), f"--variable: {path}", "array")
    samples = vectors.pop(name).to_numpy()[:, None] if name in vectors else arrays[name]
    if 0 in samples.shape:
        raise ValueError(f"{name!r} in {path} has shape {samples.shape}, and so no rows of data.")
    is_frame = isinstance(samples, pd.DataFrame)
    table = _of_frame(samples, path, options) if is_frame else _of_array(samples, list(labels), path, options)
    for other, vector in vectors.items():
        if len(vector) == len(table.frame) and other not in table.frame:
            table.extras[other] = vector.set_axis(table.frame.index).rename(other)
        elif other in options.expected and other not in table.frame:
            cause = f"In {path}, {other!r} has {len(vector)} values, but {name!r} has {len(table.frame)} samples"
            raise ValueError(f"{cause}. Give --transpose if they lie along its last axis.")
    table.identifier = next((own for own in ROW_NAMES if own in table.extras), table.identifier)
    return table


def _of_frame(body: pd.DataFrame, path: Path, options: ReadOptions) -> Table:
    for name in body.select_dtypes("timedelta"):
        body[name] /= pd.Timedelta(days=1)
    if indexed := any(body.index.names) or not pd.api.types.is_integer_dtype(body.index):
        body = body.reset_index(allow_duplicates=True)
    table = assemble(_numbered(body), list(body.columns), str(path), Layout(None, 1, 1, options.spelling, []), options)
    table.identifier = table.identifier or (table.frame.columns[0] if indexed else None)
    return table


def _of_array(samples: Any, labels: list[Any], path: Path, options: ReadOptions) -> Table:
    if samples.dtype.kind == "c":
        raise ValueError(f"The array in {path} is complex. Give its real and imaginary parts as separate columns.")
    if options.samples:
        raise ValueError(f"--samples chooses columns by name, and those of the array in {path} have none.")
    if options.transpose:
        samples = samples.T if samples.ndim == 2 else np.moveaxis(samples, -1, 0)
    labels = labels if samples.shape[1:] == (len(labels),) else []
    table = Table(str(path), _numbered(pd.DataFrame(index=range(samples.shape[0]))), options.spelling)
    if sparse.issparse(samples) or samples.ndim > 2 or path.suffix.lower() == ".bed":  # a frame would hold floats
        table.samples, table.features = samples.tocsr() if sparse.issparse(samples) else samples, unique_names(labels)
    else:
        require_memory(2 * samples.nbytes, f"Reading {path}")
        frame, table.has_names = _numbered(pd.DataFrame(samples)), bool(labels or options.names)
        table.frame = named(frame, labels or [""] * samples.shape[1], str(path), options, table.notes)
    return table


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))
