"""Reading a file by its extension."""

import datetime
import lzma
import zipfile
import zlib
from itertools import islice
from pathlib import Path

import pandas as pd
import python_calamine as calamine

from steinindex._common.wording import quoted
from steinindex._tables.assembling import assemble
from steinindex._tables.contents import table_in
from steinindex._tables.delimited import REMARK, read_delimited
from steinindex._tables.formats import FORMATS
from steinindex._tables.layout import HEAD_ROWS, filled_width, find_layout
from steinindex._tables.memory import require_memory
from steinindex._tables.names import did_you_mean, match_names, require_name
from steinindex._tables.table import ReadOptions, Table, UnsupportedError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DAMAGE = (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pd.errors.ParserError)


def read_table(path: Path, options: ReadOptions) -> Table:
    if not path.exists():
        hint = did_you_mean(path.name, [other.name for other in path.parent.glob("*")])
        raise FileNotFoundError(f"There is no file {path}. {hint}")
    if path.is_file() and not path.stat().st_size:
        raise ValueError(f"{path} is empty.")
    suffix = ".parquet" if path.is_dir() else path.suffix.lower()
    if (options.sheet and suffix not in WORKBOOKS) or (options.variable and suffix not in FORMATS):
        raise ValueError(f"{'--sheet' if options.sheet else '--variable'} does not apply to a file like {path}.")
    load, kind = FORMATS.get(suffix, (None, "the kind of file that its name says"))
    try:
        if load is None:
            return (_read_workbook if suffix in WORKBOOKS else read_delimited)(path, options)
        contents = load(path)
    except Exception as error:  # each library has errors of its own for a file that it cannot parse
        is_clear = isinstance(error, ImportError | MemoryError | UnsupportedError) or getattr(error, "errno", None)
        if is_clear or not (load or isinstance(error, (*DAMAGE, calamine.CalamineError))):
            raise
        raise ValueError(f"{path} is damaged, or is not {kind} ({str(error)[:200]}).") from error
    return table_in(contents, path, options)


def _read_workbook(path: Path, options: ReadOptions) -> Table:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            require_memory(4 * sum(member.file_size for member in archive.infolist()), f"Reading {path}")
    with path.open("rb") as file, calamine.load_workbook(file) as book:
        visible_first = sorted(book.sheets_metadata, key=lambda s: s.visible != calamine.SheetVisibleEnum.Visible)
        names = [s.name for s in visible_first if s.typ == calamine.SheetTypeEnum.WorkSheet]
        usual = options.fitted.get("sheet", "")
        wanted = [names[at] for at in match_names([usual], names).values()] or names
        wanted = [require_name(options.sheet, names, f"--sheet: {path}", "sheet")] if options.sheet else wanted
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in wanted}
        filled = [name for name, sheet in sheets.items() if sheet.height] or list(sheets)
        # A notes sheet often stands before the data, and is told from it by having a single column.
        name, *rivals = [name for name in filled if sheets[name].width > 1] or filled[:1]
        if usual and rivals:
            raise ValueError(f"The model was fitted to sheet {usual!r}, but {path} has {quoted(filled)}. Give --sheet.")
        grid = sheets[name].to_python(skip_empty_area=False)
    source = f"{path} (sheet {name!r})" if len(names) > 1 else str(path)
    if others := [other for other in filled if other != name]:
        source = f"{path} (sheet {name!r}; --sheet chooses {quoted(others, conjunction='or')})"

    rows = {number: own for number, own in enumerate(grid, 1) if filled_width(own) and not REMARK.match(str(own[0]))}
    layout = find_layout(dict(islice(rows.items(), HEAD_ROWS)), source, options)
    data = {number: [None if c == "" else c for c in cells] for number, cells in rows.items() if number >= layout.start}
    body = pd.DataFrame(list(data.values()), index=pd.Index(list(data), name="row"))
    for position in body.select_dtypes(exclude="number"):
        body[position] = _with_long_durations(body[position])
    table = assemble(body, rows[layout.header] if layout.header else None, source, layout, options)
    table.read_with = {"sheet": name} if options.sheet else {}
    return table


def _with_long_durations(column: pd.Series) -> pd.Series:
    """In a format such as h:mm, a duration of a day or more comes as a date in 1900."""
    dates = [cell for cell in column.dropna() if isinstance(cell, datetime.date)]
    if not dates or any(date.year != 1900 for date in dates):
        return column
    # Spreadsheets count a 29 February in 1900.
    durations = {date: pd.Timestamp(date) - pd.Timestamp(1899, 12, 31 if date.month < 3 else 30) for date in dates}
    return column.map(lambda cell: durations.get(cell, cell))
