"""NumPy and MATLAB files: one array of covariates, with vectors beside it for the target and the like."""

import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import io, sparse

from steinindex._tables.layout import named
from steinindex._tables.memory import require_memory
from steinindex._tables.names import find_name, suggestion
from steinindex._tables.table import ReadOptions, Table
from steinindex._wording import quoted

NAMES = "feature_names"


def read_arrays(path: Path, options: ReadOptions) -> Table:
    arrays = _load_matlab(path) if path.suffix.lower() == ".mat" else _load_numpy(path)
    vectors = {name: array.ravel() for name, array in arrays.items() if _is_vector(array)}
    labels = vectors.pop(NAMES, None)
    if len(arrays) > 1 and not options.variable and vectors.keys() == arrays.keys():
        if len(set(map(len, vectors.values()))) > 1:
            raise ValueError(f"{path} holds only vectors, of unequal lengths. Choose one with --variable.")
        return Table(str(path), _numbered(pd.DataFrame(vectors)), options.spelling)

    name = _covariates_name(arrays, vectors, path, options.variable)
    samples = vectors.pop(name)[:, None] if name in vectors else arrays[name]
    if samples.dtype.kind == "c":
        raise ValueError(f"{name!r} in {path} is complex. Give its real and imaginary parts as separate columns.")
    if samples.ndim < 2 or 0 in samples.shape:
        raise ValueError(f"{name!r} in {path} has shape {samples.shape}, and so holds no samples.")
    if options.transpose:
        samples = samples.T if samples.ndim == 2 else np.moveaxis(samples, -1, 0)

    table = Table(str(path), _numbered(pd.DataFrame(index=range(samples.shape[0]))), options.spelling)
    if sparse.issparse(samples) or samples.ndim > 2:
        table.samples = samples
    else:
        require_memory(2 * samples.nbytes, f"Reading {path}")
        given = labels is not None and len(labels) == samples.shape[1]
        names = list(labels) if given else [""] * samples.shape[1]
        table.frame = named(_numbered(pd.DataFrame(samples)), names, str(path), options, table.notes)
        table.has_names = given or bool(options.names)
    for other, vector in vectors.items():
        if len(vector) == samples.shape[0]:
            table.extras[other] = pd.Series(vector, table.frame.index, name=other)
        elif other in options.expected:
            raise ValueError(
                f"In {path}, {other!r} has {len(vector)} values, but {name!r} has shape {samples.shape}. "
                "Samples must lie along the first axis; give --transpose if they lie along the last."
            )
    return table


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _is_vector(array: Any) -> bool:
    return not sparse.issparse(array) and (array.ndim == 1 or (array.ndim == 2 and 1 in array.shape))


def _covariates_name(arrays: dict[str, Any], vectors: dict[str, Any], path: Path, wanted: str | None) -> str:
    if wanted is not None:
        if (name := find_name(wanted, list(arrays))) is None:
            raise ValueError(
                f"--variable: {path} has no array {wanted!r}. {suggestion(wanted, list(arrays), 'arrays')}"
            )
        return name
    candidates = [name for name, array in arrays.items() if name not in vectors and array.ndim > 1] or list(arrays)
    if len(candidates) == 1:
        return candidates[0]
    if "X" in candidates:
        return "X"
    raise ValueError(f"{path} holds {quoted(candidates) or 'no arrays'}. Name the covariates with --variable.")


def _load_numpy(path: Path) -> dict[str, Any]:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {name: loaded[name] for name in loaded.dtype.names} if loaded.dtype.names else {path.stem: loaded}
        with loaded, zipfile.ZipFile(path) as archive:
            require_memory(sum(member.file_size for member in archive.infolist()), f"Reading {path}")
            if {"format", "shape", "data"} <= set(loaded.files):
                return {path.stem: sparse.load_npz(path).tocsr()}
            return {name: array for name in loaded.files if isinstance(array := loaded[name], np.ndarray)}
    except ValueError as error:
        raise ValueError(
            f"{path} is cut short, is no NumPy file, or holds Python objects. Save arrays of numbers or of str."
        ) from error


def _load_matlab(path: Path) -> dict[str, Any]:
    try:
        dense = [shape for _, shape, kind in io.whosmat(path) if kind != "sparse"]
        require_memory(8 * sum(map(math.prod, dense)), f"Reading {path}")
        loaded = io.loadmat(path)
    except NotImplementedError as error:
        raise ValueError(f"{path} is in MATLAB's 7.3 format. Save it again with the option '-v7'.") from error
    except (io.matlab.MatReadError, ValueError, TypeError, IndexError, OSError) as error:
        raise ValueError(f"{path} is damaged, or is no MATLAB file ({error}).") from error
    arrays = {}
    for name, array in loaded.items():
        if name.startswith("__") or array.dtype.names:
            continue
        if array.dtype.kind == "O":  # a cell array, of use only if it lists labels
            if not all(np.size(cell) <= 1 for cell in array.flat):
                continue
            array = np.array([cell.item() if cell.size else None for cell in array.flat], object).reshape(array.shape)
        arrays[name] = array.tocsr() if sparse.issparse(array) else array
    return arrays
