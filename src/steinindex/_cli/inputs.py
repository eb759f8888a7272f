"""From parsed arguments to what the tables layer takes."""

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path

from steinindex._cli.arguments import DECIMALS
from steinindex._common.writing import require_free
from steinindex._tables import ReadOptions, Roles, Spelling, read_table
from steinindex._tables.table import Table


def read_options(arguments: Namespace, expected: Iterable[str | None], verbatim: Iterable[str | None]) -> ReadOptions:
    day_first = None if arguments.dates is None else arguments.dates == "day-first"
    return ReadOptions(
        separator=arguments.separator,
        encoding=arguments.encoding,
        sheet=arguments.sheet,
        variable=arguments.variable,
        header=arguments.header,
        names=arguments.names,
        transpose=arguments.transpose,
        samples=arguments.samples,
        drop=arguments.drop,
        spelling=Spelling(
            DECIMALS.get(arguments.decimal),
            day_first,
            tuple(arguments.missing),
            first_year=arguments.first_year,
            not_missing=tuple(arguments.not_missing),
        ),
        keep_codes=arguments.command != "predict" and arguments.keep_codes,
        expected=tuple(filter(None, expected)),
        verbatim=tuple(filter(None, verbatim)),
    )


def read_beside(table: Table, path: Path, options: ReadOptions, expected: str | None = None) -> Table:
    """A second file on the same samples. Only the options that are not about the first one's layout apply."""
    plain = ReadOptions(encoding=options.encoding, spelling=options.spelling, verbatim=options.verbatim)
    plain = replace(plain, keep_codes=options.keep_codes, levels=options.levels)
    if table.spelling.decimal == ",":  # or one column of 1,5 and 2,5 would be two
        plain = replace(plain, separators=plain.separators.replace(",", ""))
    return read_table(path, replace(plain, expected=(expected or "",)))


def roles_of(arguments: Namespace) -> Roles:
    given = vars(arguments) | {"identifier": arguments.id}
    values = {field.name: given[field.name] for field in fields(Roles) if field.name in given}
    return Roles(**values)


def require_writable(outputs: list[Path], inputs: Iterable[Path | None], *, overwrite: bool) -> None:
    """Checked before the work starts, so that none of it is wasted."""
    for source in filter(None, inputs):
        for output in outputs:
            if output.exists() and source.exists() and output.samefile(source):
                raise ValueError(f"{output} is an input, and is never written over. Choose another --out.")
    require_free(outputs, overwrite=overwrite, how="--overwrite")
