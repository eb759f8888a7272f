"""A second file with the target or further covariates, matched to the table's rows."""

from collections.abc import Iterable
from os.path import commonprefix

import pandas as pd

from steinindex._common.wording import counted, quoted
from steinindex._tables.cells import cell_text
from steinindex._tables.names import find_name
from steinindex._tables.plink import is_plink
from steinindex._tables.table import Table
from steinindex._tables.values import as_texts, level_key, number_unit, place, plain_numbers


def join_target(table: Table, other: Table, target: str | None, identifier: str | None) -> tuple[str, str | None]:
    """Offer the columns of `other` as extras of `table`. Returns the target's name, and the column matched on."""
    _align_names(table, other)
    chosen = None if target is None else other.find(target, "--target")
    keys = _shared_key(table, other, chosen, identifier)
    spare = [name for name in other.names if not keys or (name != keys[1] and (name, keys[1]) != ("FID", "IID"))]
    if chosen is None and len(spare) != 1:
        raise ValueError(f"{other.source} has {quoted(spare)}. Give it as --target-file, and one as --target.")
    chosen = chosen or spare[0]
    _add_extras(table, other, keys, chosen)
    return chosen if other.has_names else "target", keys[0] if keys else None


def join_columns(table: Table, other: Table, identifier: str | None) -> None:
    """Likewise for new rows, which have no target. Each must have a match."""
    _align_names(table, other)
    if (count := _add_extras(table, other, _shared_key(table, other, None, identifier), None).count(-1)) > 0:
        raise ValueError(
            f"{other.source} lacks {counted(count, 'sample')} of {table.source}. Add them, or leave them out."
        )


def as_covariates(table: Table, names: Iterable[str]) -> None:
    """Move those of the columns that are extras into the table itself. Each file's numbers keep its decimal mark."""
    moved = {}
    for name in (name for name in names if name in table.extras and name not in table.frame):
        column, spelling = table.extras.pop(name), table.spellings.pop(name, table.spelling)
        if column.dtype.kind not in "iuf" and spelling.decimal != table.spelling.decimal:
            numbers = plain_numbers(column, spelling)
            column = column if numbers is None else pd.Series(numbers)
        moved[name] = column.set_axis(table.frame.index)
    if moved:
        table.frame = pd.concat([table.frame, pd.DataFrame(moved)], axis=1)


def _add_extras(table: Table, other: Table, keys: tuple[str, str] | None, chosen: str | None) -> list[int]:
    """Returns each row's place in the other file, or -1."""
    table.notes += [f"In {other.file_name}: {note}" for note in other.notes if other.has_names]
    rows = _rows_by_key(table, other, *keys) if keys else _rows_in_order(table, other)
    table.value_labels = other.value_labels | table.value_labels
    for name in (name for name in other.names if not keys or name != keys[1]):
        renamed = name if other.has_names or name != chosen else "target"
        if name == chosen or renamed not in table.frame:
            column = other.column(name)  # a row without a match must not turn whole numbers into floats
            column = (column.convert_dtypes() if column.dtype.kind in "iu" else column).reindex(rows)
            table.extras[renamed] = column.rename(renamed).rename_axis(f"{other.source}, row")
            table.spellings[renamed] = other.spelling
    return rows


def _align_names(table: Table, other: Table) -> None:
    """Give the two files the same names for what identifies a sample."""
    if is_plink(table):  # PLINK's files may have no header, or one that starts with #
        names = {"#FID": "FID", "#IID": "IID"}
        if not other.has_names and len(other.names) > 2 and _keys(other, "column2").isin(_keys(table, "IID")).any():
            names = {"column1": "FID", "column2": "IID"}
        other.frame = other.frame.rename(columns=names)
    # Call the samples "LFQ intensity A1", "LFQ intensity B2" by what tells them apart, if the other file does.
    if table.frame.index.name == "column" and table.identifier and len(other.names) > 1:
        names, listed = table.frame[table.identifier], set(map(cell_text, other.frame.to_numpy().ravel()))
        head, tail = commonprefix(list(names)), commonprefix([name[::-1] for name in names])
        forms = [names.str[start : -end or None] for start in range(len(head) + 1) for end in range(len(tail) + 1)]
        table.frame[table.identifier] = max(forms, key=lambda form: form.isin(listed).sum())


def _keys(table: Table, name: str) -> pd.Index:
    texts = pd.Index(as_texts(table.column(name), table.spelling))
    folded = texts.map(level_key)
    return folded if folded.nunique() == texts.nunique() else texts


def _shared_key(table: Table, other: Table, target: str | None, identifier: str | None) -> tuple[str, str] | None:
    """The column of each file that names the same samples."""
    if is_plink(table) and is_plink(other) and identifier in (None, "IID"):
        return "IID", "IID"
    theirs = [name for name in other.names if name != target] if len(other.names) > 1 else []
    if identifier is not None:
        ours = [table.find(identifier, "--id")]
        if (same := find_name(ours[0], theirs)) is not None:
            return ours[0], same
    else:
        shared = theirs if table.has_names else []
        ours = [name for at, name in enumerate(table.frame) if at == 0 or name in shared or _is_text(table, name)]
    labelled = []
    for mine in ours:
        keys, text = _keys(table, mine), _is_text(table, mine)
        if 2 * keys.nunique() <= len(keys) and identifier is None:
            continue
        for name in theirs[:50]:
            comparable = text or identifier or (table.has_names and other.has_names and find_name(mine, [name]))
            if comparable and (others := _keys(other, name)).is_unique:
                if 2 * len(keys.intersection(others)) > min(keys.nunique(), len(others)):
                    return mine, name
                if text and _is_text(other, name):
                    labelled.append((mine, name))
    # Both files name their rows, but differently: the order is no safe guide, and matching says what is wrong.
    return labelled[0] if labelled else None


def _is_text(table: Table, name: str) -> bool:
    return number_unit(table.column(name), table.spelling) is None


def _rows_by_key(table: Table, other: Table, mine: str, theirs: str) -> list[int]:
    """For each of the table's rows, its place in the other file, or -1."""
    keys, others = _keys(table, mine), _keys(other, theirs)
    if mine == "IID" and is_plink(table) and not (keys.is_unique and others.is_unique):
        people = _keys(table, "FID") + " " + keys  # an IID need be unique only within its family
        if is_plink(other):
            keys, others = people, _keys(other, "FID") + " " + others
        elif people.nunique() > keys.nunique():
            raise ValueError(f"Families in {table.source} share IIDs, so {other.source} needs the columns FID and IID.")
    named = others != ""
    if (twice := others.duplicated() & named).any():
        raise ValueError(f"{other.source} names a sample again in {place(other.frame, int(twice.argmax()))}.")
    places = dict(zip(others[named], other.frame.index[named], strict=True))
    rows = [places.get(key, -1) for key in keys]
    if (found := sum(row >= 0 for row in rows)) <= min(len(keys), len(others)) / 2:
        in_header = others.map(level_key).isin(table.frame.columns.map(level_key))
        if 2 * in_header.sum() > min(table.frame.shape[1], len(others)):
            raise ValueError(f"The samples of {other.source} are columns in {table.source}. Give --transpose.")
        ours, its = (f"{n!r} of {t.source} ({quoted(t.column(n)[:2])})" for t, n in ((table, mine), (other, theirs)))
        advice = "choose columns with --samples" if table.frame.index.name == "column" else "remove them to go by order"
        raise ValueError(f"Most names in {ours} are not in {its}. Make them agree, or {advice}.")
    table.notes.append(f"Matched {counted(found, 'row')} of {len(rows):,} to {other.file_name} by {mine!r}.")
    return rows


def _rows_in_order(table: Table, other: Table) -> list[int]:
    if len(other.frame) != len(table.frame):
        cause = f"{table.source} has {counted(len(table.frame), 'row')} but {other.source} has {len(other.frame):,}"
        raise ValueError(f"{cause}, and no column names the samples in both. Check for gaps, --transpose and --id.")
    table.notes.append(f"Matched the rows of {other.file_name} by their order.")
    return list(other.frame.index)
