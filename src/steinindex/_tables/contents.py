"""The table in a binary file: one frame or array of covariates, with vectors beside it for the target and the like."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from steinindex._common.wording import quoted
from steinindex._tables.assembling import assemble, named
from steinindex._tables.formats import MARKERS, NAMES, ROW_NAMES
from steinindex._tables.joining import as_covariates, join_target
from steinindex._tables.layout import Layout
from steinindex._tables.memory import require_memory
from steinindex._tables.names import require_name, unique_names
from steinindex._tables.table import OBS, VALUE_LABELS, Contents, ReadOptions, Table, Unreadable
from steinindex._tables.value_labels import decoded


def table_in(contents: Contents, path: Path, options: ReadOptions) -> Table:
    markers = contents.pop(MARKERS, None)
    arrays = {name: array for name, array in contents.items() if getattr(array, "ndim", 0)}
    thin = (name for name, array in arrays.items() if isinstance(array, np.ndarray) and array.ndim == 2)
    flat = arrays | {name: arrays[name].ravel() for name in thin if 1 in arrays[name].shape}
    vectors = {name: pd.Series(array, name=name) for name, array in flat.items() if array.ndim == 1}
    if len(labels := vectors.pop(NAMES, ())):
        vectors.pop("X", None)  # a single sample is still a row
    name, *others = _covariates({key: array for key, array in arrays.items() if key != NAMES}, vectors, path, options)
    scope, samples = name[: name.rfind("$") + 1], arrays[name]
    if isinstance(samples, Unreadable):
        raise ValueError(f"{name!r} in {path} is {samples.kind}, which is not read. Save a plain matrix or table.")
    if (vector := vectors.pop(name, None)) is not None and others:
        samples = vector.to_frame(name.removeprefix(scope))
        samples.attrs[VALUE_LABELS] = [arrays[name].attrs.get(VALUE_LABELS) if hasattr(arrays[name], "attrs") else None]
    elif vector is not None and samples.shape != (1, len(labels)):
        samples = vector.to_numpy()[:, None]
    if 0 in samples.shape:
        raise ValueError(f"{name!r} in {path} has shape {samples.shape}, and so no rows of data.")
    is_frame = isinstance(samples, pd.DataFrame)
    table = _of_frame(samples, path, options) if is_frame else _of_array(samples, list(labels), path, options)
    for key in sorted(vectors, key=lambda key: key.startswith(scope)):  # those of the same R list come last, and win
        vector = vectors[key].rename(key.removeprefix(scope))
        if value_labels := getattr(arrays[key], "attrs", {}).get(VALUE_LABELS):
            vector = decoded(vector, value_labels, options, table)
        if vector.name in table.frame and (is_frame or np.array_equal(vector, table.frame[vector.name])):
            continue
        try:
            _add_vector(table, vector, name)
        except ValueError:
            if vector.name in options.expected or key in others:
                raise
    as_covariates(table, [key.removeprefix(scope) for key in others])
    table.identifier = next((key for key in ROW_NAMES if key in table.extras), table.identifier)
    table.markers = markers
    if options.variable:
        table.read_with = {"variable": scope[:-1] if others else name, "beside_x": "X" in arrays}
    return table


def _covariates(arrays: Contents, vectors: Contents, path: Path, options: ReadOptions) -> list[str]:
    """The name of one matrix, or those of several vectors. An R list can be named in place of its members."""
    wanted = options.variable or options.fitted.get("variable")
    found = [name for name in arrays if name == wanted or f"${wanted}$" in f"${name}$"]
    if options.variable and not found:
        found = [require_name(options.variable, list(arrays), f"--variable: {path}", "array")]
    pool = [wanted] if wanted in arrays else found or list(arrays)
    matrices = [name for name in pool if name not in vectors]
    # A struct or a fitted model beside a matrix is no rival to it, but one of R's sparse matrices is.
    rivals = [name for name in matrices if not isinstance(arrays[name], Unreadable) or "Matrix" in arrays[name].kind]
    candidates = rivals or matrices or sorted(pool, key=lambda name: isinstance(vectors[name].index, pd.RangeIndex))
    if wanted and not found and (len(rivals) > 1 or (rivals == ["X"] and options.fitted["beside_x"])):
        raise ValueError(f"The model was fitted to {wanted!r}, but {path} holds {quoted(rivals)}. Give --variable.")
    scopes = {name[: name.rfind("$") + 1] for name in candidates}
    if (usual := f"{min(scopes)}X" if len(scopes) == 1 else "X") in matrices:
        return [usual]
    if len(scopes) != 1 or (matrices and len(candidates) > 1):
        raise ValueError(f"{path} holds {quoted(candidates) or 'no arrays'}. Name the covariates with --variable.")
    if not matrices and len({len(vectors[name]) for name in candidates}) > 1:
        raise ValueError(f"{path} holds only vectors, of unequal lengths. Choose one with --variable.")
    return candidates


def _add_vector(table: Table, vector: pd.Series, matrix: str) -> None:
    """By its names, if it has any."""
    name = OBS + vector.name if vector.name in table.frame else vector.name
    if not isinstance(vector.index, pd.RangeIndex):
        frame = _numbered(vector.rename(name).rename_axis(f"names({name})").reset_index())
        join_target(table, Table(repr(name), frame, table.spelling), name, table.identifier)
    elif len(vector) == len(table.frame):
        table.extras[name] = vector.set_axis(table.frame.index).rename(name)
    else:
        cause = f"In {table.source}, {name!r} has {len(vector)} values, but {matrix!r} has {len(table.frame)} samples"
        raise ValueError(f"{cause}. Give --transpose if they lie along its last axis.")


def _of_frame(body: pd.DataFrame, path: Path, options: ReadOptions) -> Table:
    read = Table(str(path), body, options.spelling)
    for position, labels in enumerate(body.attrs.pop(VALUE_LABELS, ())):
        if labels:
            body.isetitem(position, decoded(body.iloc[:, position], labels, options, read))
    if indexed := any(body.index.names) or not pd.api.types.is_integer_dtype(body.index):
        body = body.reset_index(allow_duplicates=True)
    layout = Layout(None, 1, 1, options.spelling, read.notes)
    table = assemble(_numbered(body), list(body.columns), str(path), layout, options)
    table.identifier = table.identifier or (table.frame.columns[0] if indexed else None)
    table.value_labels = read.value_labels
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
