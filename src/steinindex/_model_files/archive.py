"""The .npz file around an encoded model."""

import io
import json
import math
import os
import zipfile
import zlib
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import numpy as np
import psutil
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from steinindex._common.aliases import Array
from steinindex._common.writing import write_together
from steinindex._model_files.codec import Encoder, UnreadableError, decode

FORMAT, FORMAT_VERSION = "steinindex model", 4
MANIFEST = "manifest.json"
FOREIGN = "is not a steinindex model file."
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
)


def save(model: BaseEstimator, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a fitted model to a file of arrays and JSON. The file appears whole or not at all.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of this package, or a `Pipeline` of them.
    path : str or path
        Used as it is; by custom it ends in ``.npz``. Missing folders are made.
    overwrite : bool, default=False
        Whether an earlier file may be replaced.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> from steinindex import RobustSparsePCA
    >>> X = np.random.default_rng(0).normal(size=(100, 4)) * [5, 1, 1, 1]
    >>> model = RobustSparsePCA().fit(X)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(model, f"{folder}/model.npz")
    ...     np.array_equal(load(f"{folder}/model.npz").transform(X), model.transform(X))
    True
    """
    if not isinstance(model, BaseEstimator):
        raise TypeError(f"save takes the model and then the path, but its first argument is a {type(model).__name__}.")
    write_together(Path(path).parent, {Path(path).name: model_bytes(model)}, overwrite=overwrite)


def model_bytes(model: BaseEstimator) -> bytes:
    check_is_fitted(model)
    encoder = Encoder()
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "steinindex_version": version("steinindex"),
        "model": encoder.encode(model, type(model).__name__),
        "objects": encoder.objects,
    }
    buffer = io.BytesIO()
    # Members carry no date, so the same model always gives the same bytes.
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open(MANIFEST, "w") as member:
            member.write(json.dumps(manifest, allow_nan=False).encode())
        for name, array in encoder.arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return buffer.getvalue()


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` or ``steinindex fit --out`` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path
        The model file, or the folder given as ``--out``.

    Returns
    -------
    estimator
        The model as it was saved. One fitted by the command is a `Pipeline` that takes the table's raw frame.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model file, or was written in a newer format.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> from steinindex import RobustSparsePCA
    >>> X = np.random.default_rng(0).normal(size=(100, 4)) * [5, 1, 1, 1]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(RobustSparsePCA().fit(X), f"{folder}/model.npz")
    ...     load(f"{folder}/model.npz")
    RobustSparsePCA()
    """
    path = Path(path, "model.npz") if Path(path).is_dir() else Path(path)
    with path.open("rb") as file:
        try:
            return _model_in(file)
        except UnreadableError as error:
            raise ValueError(f"{path} {error}") from None
        except DAMAGE as error:
            raise ValueError(f"{path} is damaged or cut short ({error}). Copy or save it again.") from error


def _model_in(file: IO[bytes]) -> BaseEstimator:
    if (start := file.read(2)) != b"PK":
        raise UnreadableError("is empty or cut short." if len(start) < 2 else FOREIGN)
    with zipfile.ZipFile(file) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > psutil.virtual_memory().available:
            raise UnreadableError(f"would unpack to {size:,} bytes, more than the memory that is free.")
        manifest, arrays = _manifest_in(archive), _arrays_in(archive)
    model = decode(manifest["model"], manifest["objects"], arrays, manifest["format_version"])
    check_is_fitted(model)
    return model


def _manifest_in(archive: zipfile.ZipFile) -> dict[str, Any]:
    manifest = json.loads(archive.read(MANIFEST)) if MANIFEST in archive.namelist() else None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise UnreadableError(FOREIGN)
    if manifest["format_version"] > FORMAT_VERSION:
        raise UnreadableError(
            f"is in a newer format (version {manifest['format_version']}) than this steinindex "
            f"reads (version {FORMAT_VERSION}). Upgrade steinindex to load it."
        )
    return manifest


def _arrays_in(archive: zipfile.ZipFile) -> dict[str, Array]:
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    # Reading a member whole is what checks its checksum.
    return {name[:-4]: _array_from(archive.read(name)) for name in names}


def _array_from(content: bytes) -> Array:
    """NumPy would take the memory that the header asks for before it found the data missing."""
    file, npy = io.BytesIO(content), np.lib.format
    shape, _, dtype = (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)
    if math.prod(shape) * max(dtype.itemsize, 1) != len(content) - file.tell():
        raise ValueError(f"an array of shape {shape} has {len(content) - file.tell():,} bytes")
    return np.load(io.BytesIO(content), allow_pickle=False)
