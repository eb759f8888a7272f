"""Reading a file by its extension."""

import lzma
import zipfile
import zlib
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow
import pyarrow.parquet
import python_calamine

from steinindex._tables.arrays import read_arrays
from steinindex._tables.delimited import read_delimited
from steinindex._tables.layout import HEAD_ROWS, Layout, assemble, filled_width, find_layout
from steinindex._tables.memory import require_memory
from steinindex._tables.names import did_you_mean, find_name, suggestion
from steinindex._tables.table import ReadOptions, Table
from steinindex._wording import quoted

DAMAGE = (
    EOFError,
    OSError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
    pd.errors.ParserError,
    pyarrow.ArrowInvalid,
    python_calamine.CalamineError,
)


def read_table(path: Path, options: ReadOptions) -> Table:
    if not path.exists():
        neighbours = [other.name for other in path.parent.glob("*")]
        raise FileNotFoundError(f"There is no file {path}. {did_you_mean(path.name, neighbours)}")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give the file that holds the table.")
    if path.is_file() and not path.stat().st_size:
        raise ValueError(f"{path} is empty.")
    reader = READERS.get(path.suffix.lower(), read_delimited)
    for option, value, served in (
        ("--sheet", options.sheet, _read_workbook),
        ("--variable", options.variable, read_arrays),
    ):
        if value is not None and reader is not served:
            raise ValueError(f"{option} does not apply to a file like {path}.")
    try:
        return reader(path, options)
    except DAMAGE as error:
        if getattr(error, "errno", None):  # the system's own complaint, and not a decompressor's
            raise
        raise ValueError(f"{path} is damaged, or is not the kind of file that its name says ({error}).") from error


def _read_workbook(path: Path, options: ReadOptions) -> Table:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            require_memory(4 * sum(member.file_size for member in archive.infolist()), f"Reading {path}")
    with path.open("rb") as file, python_calamine.load_workbook(file) as book:
        visible_first = sorted(
            book.sheets_metadata, key=lambda s: s.visible != python_calamine.SheetVisibleEnum.Visible
        )
        names = [s.name for s in visible_first if s.typ == python_calamine.SheetTypeEnum.WorkSheet]
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False)
            for name in _sheets_wanted(names, options.sheet, path)
        }
        filled = [name for name, sheet in sheets.items() if sheet.height] or list(sheets)
        # A notes sheet often stands before the data, and is told from it by having a single column.
        name = next((name for name in filled if sheets[name].width > 1), filled[0])
        grid = sheets[name].to_python(skip_empty_area=False)
    source = f"{path} (sheet {name!r})" if len(names) > 1 else str(path)
    if others := [other for other in filled if other != name]:
        source = f"{path} (sheet {name!r}; --sheet chooses {quoted(others, conjunction='or')})"

    rows = {number: cells for number, cells in enumerate(grid, 1) if filled_width(cells)}
    layout = find_layout(dict(islice(rows.items(), HEAD_ROWS)), source, options)
    data = {number: [None if c == "" else c for c in cells] for number, cells in rows.items() if number >= layout.start}
    body = pd.DataFrame(list(data.values()), index=pd.Index(list(data), name="row"))
    return assemble(body, rows[layout.header] if layout.header else None, source, layout, options)


def _sheets_wanted(names: list[str], wanted: str | None, path: Path) -> list[str]:
    if wanted is None:
        return names
    if (name := find_name(wanted, names)) is None:
        raise ValueError(f"--sheet: {path} has no sheet {wanted!r}. {suggestion(wanted, names, 'sheets')}")
    return [name]


def _read_parquet(path: Path, options: ReadOptions) -> Table:
    with path.open("rb") as file:
        stored = pyarrow.parquet.ParquetFile(file)
        require_memory(24 * stored.metadata.num_rows * stored.metadata.num_columns, f"Reading {path}")
        body = stored.read().to_pandas()
    if body.empty:
        raise ValueError(f"{path} has no rows of data.")
    for name in body.select_dtypes("timedelta"):
        body[name] /= pd.Timedelta(days=1)
    if indexed := any(body.index.names) or not pd.api.types.is_integer_dtype(body.index):
        body = body.reset_index(allow_duplicates=True)
    body.index = pd.RangeIndex(1, len(body) + 1, name="row")
    table = assemble(body, list(body.columns), str(path), Layout(None, 1, 1, options.spelling, []), options)
    table.identifier = table.identifier or (table.frame.columns[0] if indexed else None)
    return table


READERS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], _read_workbook),
    **dict.fromkeys([".parquet", ".pq"], _read_parquet),
    **dict.fromkeys([".npy", ".npz", ".mat"], read_arrays),
}
