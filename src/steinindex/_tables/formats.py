"""Binary files, each opened by the library that knows its format. A loader gives frames and arrays by name."""

import datetime
import re
import warnings
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow.dataset
from scipy import io, sparse

from steinindex._tables.arff import read_arff
from steinindex._tables.memory import require_memory
from steinindex._tables.plink import marker_names
from steinindex._tables.table import OBS, VALUE_LABELS, Contents, Unreadable, UnsupportedError

NAMES, ROW_NAMES = "feature_names", ("IID", "obs_names")  # the vectors that name the columns and the rows of a matrix
MARKERS = "markers of the .bim"
STATISTICAL = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".por": "por", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def _library(name: str, extra: str, path: Path) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(f'Reading {path} needs {name}: pip install "steinindex[{extra}]".') from error


def _parquet(path: Path) -> Contents:
    for log, kind in TABLE_LOGS.items() if path.is_dir() else ():
        if any(path.rglob(log)) or any(path.resolve().parent.glob(log)):
            cause = f"{path} holds files of a table in {kind} format, some of which may be superseded"
            raise UnsupportedError(f"{cause}. Export its current rows as plain Parquet.")
    found = pyarrow.dataset.dataset(path).get_fragments()
    files = sorted(found, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.path))
    require_memory(sum(24 * file.count_rows() * len(file.physical_schema) for file in files), f"Reading {path}")
    parts = [file.to_table() for file in files]
    whole = pyarrow.concat_tables(parts, promote_options="permissive")
    frame = whole.to_pandas(integer_object_nulls=True)  # as floats, long identifiers would become equal
    folders = (Path(file.path).relative_to(path).as_posix() for file in files)
    keys = pd.DataFrame([dict(re.findall("([^/=]+)=([^/]*)/", folder)) for folder in folders])
    for name in [name for name in keys if name not in frame]:  # a file's own column says more than its folder
        values = keys[name].mask(keys[name] == "__HIVE_DEFAULT_PARTITION__").map(unquote, na_action="ignore")
        frame[name] = values.repeat(list(map(len, parts))).to_numpy()
    for column in (whole.schema.pandas_metadata or {}).get("columns", ()):
        if column["pandas_type"] == "categorical" and column["name"] in frame:  # Arrow restores only those of text
            frame[column["name"]] = frame[column["name"]].astype("category")
    return {path.stem: frame.reset_index(drop=True) if frame.index.name == "__null_dask_index__" else frame}


def _statistical(path: Path) -> Contents:
    kind = STATISTICAL[path.suffix.lower()]
    read = getattr(_library("pyreadstat", "stats", path), f"read_{kind}")
    frame, about = read(path)
    firsts = frame.select_dtypes(exclude="number").bfill()[:1]
    if times := [name for name, cells in firsts.items() if any(isinstance(cell, datetime.time) for cell in cells)]:
        stored = read(path, usecols=times, disable_datetime_conversion=True)[0]  # a time of day wraps at 24 hours
        frame[times] = stored[times].apply(pd.to_timedelta, unit="ms" if kind == "dta" else "s")
    singles = [name for name in frame.select_dtypes(float) if about.readstat_variable_types[name] == "float"]
    frame = frame.astype(dict.fromkeys(singles, np.float32))
    frame.attrs[VALUE_LABELS] = [about.variable_value_labels.get(name) for name in frame]
    return {path.stem: frame}


def _r(path: Path) -> Contents:
    try:
        with warnings.catch_warnings(action="ignore"):  # the parser's are about the file's extension
            parsed = _library("rdata", "stats", path).parser.parse_file(path)
    except (NotImplementedError, ValueError) as error:
        if "RObjectType" not in str(error):
            raise
        cause = f"{path} holds an object that cannot be parsed, such as raw bytes or one of base R's functions"
        raise UnsupportedError(f"{cause} ({error}). Save the data alone, with saveRDS.") from error
    from steinindex._tables.r_objects import RObject

    root = RObject(parsed.object, parsed.extra.encoding or "utf-8")
    is_list = root.type in ("LIST", "VEC") and "data.frame" not in root.classes
    return root.contents("" if is_list else path.stem)


def _anndata(path: Path) -> Contents:
    with warnings.catch_warnings(action="ignore"):  # on repeated names, which are numbered later
        data = _library("anndata", "bio", path).read_h5ad(path)
    matrices = {"X": data.X, **data.layers, NAMES: data.var_names.array, "obs_names": data.obs_names.array}
    return {OBS + name if name in matrices else name: column.array for name, column in data.obs.items()} | matrices


def _plink(path: Path) -> Contents:
    """bed-reader would want tabs in the .bim, where PLINK takes any white space."""
    require_memory(4 * path.stat().st_size, f"Reading {path}")
    bim, fam = (
        pd.read_csv(path.with_suffix(suffix), sep=r"\s+", header=None, dtype=str, na_filter=False)
        for suffix in (".bim", ".fam")
    )
    position = bim[0].str.removeprefix("chr") + ":" + bim[3]
    markers = pd.DataFrame({"id": bim[1], "position": position, "counted": bim[4], "other": bim[5]})
    people = {"IID": fam[1], "FID": fam[0], "SEX": fam[4], "PHENOTYPE": fam[5]}
    with _library("bed_reader", "bio", path).open_bed(path, iid_count=len(fam), sid_count=len(bim)) as bed:
        return people | {"X": bed.read(dtype="int8"), NAMES: marker_names(markers), MARKERS: markers}


def _numpy(path: Path) -> Contents:
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {name: loaded[name] for name in loaded.dtype.names} if loaded.dtype.names else {path.stem: loaded}
    with loaded, zipfile.ZipFile(path) as archive:
        require_memory(sum(member.file_size for member in archive.infolist()), f"Reading {path}")
        return {path.stem: sparse.load_npz(path)} if {"format", "shape", "data"} <= set(loaded) else dict(loaded)


def _matlab(path: Path) -> Contents:
    dense = [shape for _, shape, kind in io.whosmat(path) if kind != "sparse"]
    require_memory(8 * sum(map(np.prod, dense)), f"Reading {path}")
    arrays = {name: array for name, array in io.loadmat(path).items() if name[:2] != "__"}
    for name, cells in arrays.items():
        if cells.dtype.kind == "O" and all(np.size(cell) <= 1 for cell in cells.flat):  # a list of labels
            arrays[name] = np.frompyfunc(lambda cell: cell.item() if cell.size else None, 1, 1)(cells)
        elif cells.dtype.kind in "OV":
            arrays[name] = Unreadable("a MATLAB struct" if cells.dtype.names else "a MATLAB cell array")
    return arrays


# By extension: the loader, and what a file must be for it.
FORMATS = {
    **dict.fromkeys([".parquet", ".pq"], (_parquet, "Parquet")),
    **dict.fromkeys(STATISTICAL, (_statistical, "Stata, SPSS or SAS data")),
    **dict.fromkeys([".rds", ".rda", ".rdata"], (_r, "R data")),
    **dict.fromkeys([".npy", ".npz"], (_numpy, "NumPy arrays of numbers or of str")),
    ".mat": (_matlab, "a MATLAB file saved with '-v7' or earlier"),
    ".arff": (read_arff, "ARFF of numbers, dates, text and categories"),
    ".h5ad": (_anndata, "AnnData"),
    ".bed": (_plink, "PLINK genotypes"),
}
