"""Binary files, each opened by the library that knows its format. A loader gives frames and arrays by name."""

import re
import warnings
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.dataset
from scipy import io, sparse

from steinindex._tables.memory import require_memory

Contents = dict[str, Any]
NAMES, ROW_NAMES = "feature_names", ("IID", "obs_names")  # the vectors that name the columns and the rows of a matrix
NO_CALL = -127  # a missing genotype
STATISTICAL = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".por": "por", ".sas7bdat": "sas7bdat", ".xpt": "xport"}


def _library(name: str, extra: str, path: Path) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(f'Reading {path} needs {name}: pip install "steinindex[{extra}]".') from error


def _parquet(path: Path) -> Contents:
    found = pyarrow.dataset.dataset(path, partitioning="hive")
    files = sorted(found.files, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    schemas = [found.schema, *(part.physical_schema for part in found.get_fragments())]  # pyarrow goes by the first
    schema = pyarrow.unify_schemas(schemas, promote_options="permissive")
    parts = pyarrow.dataset.dataset(files, schema, partitioning="hive", partition_base_dir=str(path))
    require_memory(24 * parts.count_rows() * len(schema), f"Reading {path}")
    frame = parts.to_table().to_pandas(integer_object_nulls=True)  # as floats, long identifiers would become equal
    return {path.stem: frame.reset_index(drop=True) if frame.index.name == "__null_dask_index__" else frame}


def _statistical(path: Path) -> Contents:
    """A column whose values all have labels holds categories. In any other the labels are remarks on numbers."""
    frame, about = getattr(_library("pyreadstat", "stats", path), f"read_{STATISTICAL[path.suffix.lower()]}")(path)
    for name, labels in about.variable_value_labels.items():
        if frame[name].dropna().isin(labels).all():
            frame[name] = frame[name].map(labels).astype("category")
    return {path.stem: frame}


def _r(path: Path) -> Contents:
    classes = dict((rdata := _library("rdata", "stats", path)).conversion.DEFAULT_CLASS_MAP)
    for name, unit in ("Date", "D"), ("POSIXct", "s"):
        classes[name] = lambda values, _, unit=unit: pd.to_datetime(pd.Series(values, dtype=float), unit=unit).array
    with warnings.catch_warnings(action="ignore"):  # that a tibble, say, is read as the data frame which it also is
        loaded = rdata.read_rds(path, constructor_dict=classes)  # from an .rda too, as a dict
    objects = loaded if isinstance(loaded, dict) else {path.stem: loaded}
    flat = [pair for name, own in objects.items() for pair in (own.items() if isinstance(own, dict) else [(name, own)])]
    return {str(name): own.to_pandas() if hasattr(own, "dims") and own.ndim < 3 else own for name, own in flat}


def _arff(path: Path) -> Contents:
    records, about = io.arff.loadarff(path)
    nominal = [name for name, kind in zip(about.names(), about.types(), strict=True) if kind == "nominal"]
    return {path.stem: pd.DataFrame(records).astype(dict.fromkeys(nominal, "category"))}


def _anndata(path: Path) -> Contents:
    with warnings.catch_warnings(action="ignore"):  # on repeated names, which are numbered later
        data = _library("anndata", "bio", path).read_h5ad(path)
    matrices = {"X": data.X, **data.layers, NAMES: data.var_names.array, "obs_names": data.obs_names.array}
    return {name: own.array for name, own in data.obs.items()} | matrices


def _plink(path: Path) -> Contents:
    """With the names of a .raw file, which say the allele that is counted."""
    require_memory(4 * path.stat().st_size, f"Reading {path}")
    with _library("bed_reader", "bio", path).open_bed(path) as bed:
        is_status = np.isin(bed.pheno, ["-9", "0", "1", "2", "NA"]).all()  # in which 0 too means unknown
        phenotype = np.where(np.isin(bed.pheno, ["-9", "0"] if is_status else ["-9"]), "", bed.pheno)
        people = {"IID": bed.iid, "FID": bed.fid, "SEX": bed.sex, "PHENOTYPE": phenotype}
        return people | {"X": bed.read(dtype="int8"), NAMES: np.char.add(np.char.add(bed.sid, "_"), bed.allele_1)}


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
    arrays = {name: own for name, own in io.loadmat(path).items() if name[:2] != "__" and not own.dtype.names}
    for name in [name for name, own in arrays.items() if own.dtype.kind == "O"]:
        cells = arrays.pop(name)
        if all(np.size(cell) <= 1 for cell in cells.flat):  # a cell array is of use only if it lists labels
            arrays[name] = np.frompyfunc(lambda cell: cell.item() if cell.size else None, 1, 1)(cells)
    return arrays


# By extension: the loader, and what a file must be for it.
FORMATS = {
    **dict.fromkeys([".parquet", ".pq"], (_parquet, "Parquet")),
    **dict.fromkeys(STATISTICAL, (_statistical, "Stata, SPSS or SAS data")),
    **dict.fromkeys([".rds", ".rda", ".rdata"], (_r, "R data")),
    **dict.fromkeys([".npy", ".npz"], (_numpy, "NumPy arrays of numbers or of str")),
    ".mat": (_matlab, "a MATLAB file saved with '-v7' or earlier"),
    ".arff": (_arff, "dense ARFF of numbers, dates and ASCII categories"),
    ".h5ad": (_anndata, "AnnData"),
    ".bed": (_plink, "PLINK genotypes"),
}
