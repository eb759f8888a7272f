"""The options of each command."""

import argparse
import difflib
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "whitespace": " ", "space": " "}
DECIMALS = {"point": ".", "comma": ",", ".": ".", ",": ","}
LOSSES = ("auto", "squared_error", "robust", "poisson", "negative_binomial", "tweedie", "binomial")
TABLE_HELP = (
    "CSV, TSV or white-space text (perhaps compressed), a workbook, Parquet (a file or a folder), Stata, SPSS, SAS, R, "
    "ARFF, AnnData, PLINK .bed, .npy, .npz or .mat"
)
COLUMNS_HELP = "COLUMNS are names, positions from 1, or patterns with *, separated by commas."


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\nSee '{self.prog} --help'.\n")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser(prog="steinindex", description="Find which columns drive a response, and through what curve.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary, add_options in [
        ("fit", "fit an index model to a table", _fit),
        ("predict", "apply a saved model to new rows", _predict),
        ("pca", "find robust sparse principal components", _pca),
    ]:
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)
        add_options(command)
        _reading(command)
        command.add_argument("--overwrite", action="store_true", help="let --out replace an earlier result")
        command.add_argument("--quiet", action="store_true", help="show no progress, and no list of the files written")
        command.add_argument("--traceback", action="store_true", help="show where an error arose")

    arguments, unknown = parser.parse_known_args(_with_codes_attached(sys.argv[1:] if argv is None else argv))
    if arguments.version:
        from importlib.metadata import version

        print(f"steinindex {version('steinindex')}")
        parser.exit()
    if arguments.command is None:
        parser.error("give a command: fit, predict or pca")
    command = commands.choices[arguments.command]
    if unknown:
        close = difflib.get_close_matches(unknown[0], re.findall(r"--[a-z-]+", command.format_help()), n=1, cutoff=0.7)
        command.error(f"did not expect {unknown[0]!r}." + "".join(f" Did you mean {option}?" for option in close))
    if arguments.command == "fit" and arguments.target is None and arguments.target_file is None:
        command.error("say what to explain, with --target COLUMN or --target-file FILE")
    if arguments.command != "predict" and arguments.weights and arguments.counts:
        command.error("give --weights for sampling weights or --counts for repeats of a row, not both")
    if arguments.samples and not arguments.transpose:
        command.error("--samples chooses among the columns of a table with variables in rows; give --transpose too")
    if arguments.command == "fit" and arguments.groups and arguments.independent:
        command.error("give --groups or --independent, not both")
    if (
        arguments.command == "fit"
        and (arguments.entry or arguments.strata or arguments.competing)
        and not arguments.event
    ):
        command.error("--entry, --strata and --competing are for survival times; give --event too")
    if arguments.command == "fit" and arguments.event and (arguments.task or arguments.loss or arguments.exposure):
        command.error("--event fits survival times, to which --task, --loss and --exposure do not apply")
    if arguments.command == "fit" and (arguments.order or arguments.reference):
        if arguments.event or arguments.task == "regression":
            command.error("--order and --reference are for a target of classes")
        arguments.task = "classification"
    return arguments


def _with_codes_attached(words: Sequence[str]) -> list[str]:
    """argparse takes -999 for a value, but -1e30 and -9,9 for options."""
    joined: list[str] = []
    for word in words:
        if joined[-1:] == ["--missing"] and re.match(r"-[^-]", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _fit(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s TABLE --target COLUMN [--out DIR] [--json] [options]"
    parser.add_argument("table", type=_path, metavar="TABLE", help=TABLE_HELP)
    target = "what to explain: a column, several as a,b or with *, or a file that holds it"
    parser.add_argument("--target", action="append", metavar="COLUMN", help=target)
    parser.add_argument(
        "--target-file", type=_path, metavar="FILE", help="a second file with --target, and perhaps covariates"
    )
    _results(parser)
    columns = _columns(parser)
    columns.add_argument("--groups", metavar="COLUMN", help="rows with one value here are never split between folds")
    columns.add_argument(
        "--independent", action="store_true", help="shuffle rows into folds, whatever identifiers or time order suggest"
    )
    columns.add_argument(
        "--exposure", metavar="COLUMN", help="the time or size behind each count; implies Poisson loss"
    )
    _add_columns(columns, "--always-include", "keep these in the model, whatever the evidence")
    _add_columns(columns, "--adjust-for", "confounders: each gets a curve or levels of its own, and enters no index")
    baseline = "the category that the others are compared with (default: the first in sorted order)"
    columns.add_argument(
        "--baseline", type=_baseline, action="extend", nargs="+", default=[], metavar="COLUMN=LEVEL", help=baseline
    )

    add = parser.add_argument_group("survival", "With --event, the target is a time that may be censored.").add_argument
    add("--event", metavar="COLUMN[=CODE]", help="says whether the time is that of an event; 1, true or yes by default")
    add("--competing", type=_names, default=(), metavar="CODE,...", help="codes of --event that end the risk of it")
    add("--entry", metavar="COLUMN", help="the time after which each row was at risk")
    add("--strata", metavar="COLUMN", help="each value has a baseline hazard of its own")

    add = parser.add_argument_group("further questions").add_argument
    add("--by", metavar="COLUMN", help="also give the effects within its levels or quartiles, and test if they differ")
    between = "give a number's effect between two of its values, or 'quartiles' for every number's"
    add("--between", type=_between, action="extend", nargs="+", default=[], metavar="COLUMN=A,B", help=between)
    add("--prior", type=_path, metavar="FILE", help="a table of features and their prior weights, for credible sets")

    add = parser.add_argument_group("model").add_argument
    add("--order", type=_names, metavar="LOW,...,HIGH", help="the target's classes are ordered, from the lowest")
    add("--reference", metavar="CLASS", help="the class that odds are against (default: the first in sorted order)")
    add("--task", choices=["regression", "classification"], help="default: classes if the target is text or two-valued")
    add("--n-components", type=_count, metavar="K", help="the number of indices (default: chosen)")
    add("--n-nonzero", type=_count, metavar="N", help="the number of features to select (default: chosen)")
    add("--rank", type=_count, metavar="R", help="the rank of a matrix or tensor coefficient (default: chosen)")
    add("--structure", choices=["auto", "sparse", "low_rank", "dense"], help="what is assumed of the coefficients")
    add("--link", choices=["auto", "linear", "monotone"], help="what is assumed of the curve")
    add("--positive", action="store_true", default=None, help="one index without negative weights, as for a mixture")
    add(
        "--scale",
        choices=["response", "ratio"],
        help="effects as changes, or as odds, rate or hazard ratios (default: ratios only for survival and --order)",
    )
    add("--loss", choices=LOSSES, metavar="NAME", help=f"for regression: {', '.join(LOSSES)}")
    folds = "folds of the cross-validated score; 0 skips it (default: 5, or as few as make it precise)"
    add("--folds", type=_folds, metavar="N", help=folds)
    add("--seed", type=_seed, default=0, metavar="N", help="seeds the folds and the search (default: 0)")


def _predict(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL TABLE [--id COLUMN] [--out FILE] [options]"
    parser.add_argument("model", type=_path, metavar="MODEL", help="a model file, or the folder given to 'fit --out'")
    parser.add_argument("table", type=_path, metavar="TABLE", help=TABLE_HELP)
    parser.add_argument(
        "--id", metavar="COLUMN", help="copy this column beside the predictions (default: as in the fit)"
    )
    parser.add_argument(
        "--exposure", metavar="COLUMN", help="turns predicted rates into counts (default: as in the fit)"
    )
    interval = (
        "add an interval that holds a new value, or the survival at --times, with this probability (default: 0.9)"
    )
    parser.add_argument("--interval", type=_level, nargs="?", const=0.9, metavar="LEVEL", help=interval)
    times = "for a model of survival, add the chance of no event by each of these times"
    parser.add_argument("--times", type=_times, metavar="T1,T2,...", help=times)
    quantile = "for a model of survival, add the time by which this share has had the event, such as 0.5"
    parser.add_argument("--quantile", type=_level, metavar="SHARE", help=quantile)
    parser.add_argument("--strata", metavar="COLUMN", help="the stratum of each row (default: as in the fit)")
    parser.add_argument(
        "--covariates", type=_path, metavar="FILE", help="a second file with further columns, such as a sample sheet"
    )
    _add_columns(parser, "--drop", "with --transpose, columns that are not samples")
    parser.add_argument("--out", type=_path, metavar="FILE", help="write here, and not to standard output")
    parser.add_argument("--json", action="store_true", help="one JSON object, with a list for each column, and not CSV")


def _pca(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s TABLE [--n-components K] [--out DIR] [--json] [options]"
    parser.add_argument("table", type=_path, metavar="TABLE", help=TABLE_HELP)
    _results(parser)
    _columns(parser)
    add = parser.add_argument_group("model").add_argument
    add("--n-components", type=_count, default=1, metavar="K", help="the number of components (default: 1)")
    add("--n-nonzero", type=_count, metavar="N", help="features in each component (default: chosen)")
    add("--standardize", action="store_true", help="scale columns to unit variance first, as unlike units call for")


def _results(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=_path, metavar="DIR", help="save the model and the results in this folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object, and not text")


def _columns(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("columns", COLUMNS_HELP)
    _add_columns(group, "--drop", "leave these out; with --transpose, also columns that are not samples")
    _add_columns(group, "--only", "use no others")
    _add_columns(group, "--keep", "use these, though they would be left out as identifiers or the like")
    _add_columns(group, "--categorical", "take these for categories, though they look like numbers or dates")
    group.add_argument("--id", metavar="COLUMN", help="names the rows; not a covariate")
    group.add_argument("--weights", metavar="COLUMN", help="sampling weights, such as a survey's; any scale will do")
    group.add_argument("--counts", metavar="COLUMN", help="how many times each row was observed")
    codes = "a target of -9, 999 or the like, or a code labelled Refused or the like, is a real value"
    group.add_argument("--keep-codes", action="store_true", help=codes)
    group.add_argument(
        "--incomplete", choices=["fill", "drop", "refuse"], default="fill", help="for rows with gaps (default: fill)"
    )
    return group


def _add_columns(group: Any, option: str, summary: str) -> None:
    group.add_argument(option, action="extend", nargs="+", default=[], metavar="COLUMNS", help=summary)


def _reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the table", "Each is worked out from the file unless given.").add_argument
    add("--transpose", action="store_true", help="samples are in columns, or along an array's last axis")
    samples = 'with --transpose, the columns that are samples, such as "LFQ intensity *"'
    add("--samples", action="extend", nargs="+", default=[], metavar="COLUMNS", help=samples)
    add("--sheet", metavar="NAME", help="a workbook's sheet, by name or position")
    add(
        "--variable", metavar="NAME", help="the covariates in an .npz, .mat or R file, an R list, or a layer of AnnData"
    )
    add("--header", type=_header, metavar="ROW", help="the row with the column names, from 1, or 'none'")
    add("--names", type=_names, default=(), metavar="A,B,...", help="names for all the columns, in order")
    add("--separator", type=_separator, metavar="SEP", help="comma, semicolon, tab, whitespace, or one character")
    add("--decimal", choices=DECIMALS, metavar="{point,comma}", help="the decimal mark")
    add("--dates", choices=["day-first", "month-first"], help="how to read 01/02/2024")
    add("--first-year", type=_year, metavar="YEAR", help="the earliest year that two digits may stand for")
    add("--missing", action="append", default=[], metavar="WORD", help="another word or number for a missing value")
    add("--not-missing", action="append", default=[], metavar="WORD", help="a word such as NA that is a category")
    add("--encoding", type=_encoding, metavar="NAME", help="needed only beyond UTF-8, UTF-16 and Windows-1252")


def _whole(text: str, least: int, most: float = math.inf) -> int:
    if not text.isdecimal() or not least <= int(text) <= most:
        limit = "or more" if most == math.inf else f"to {most}"
        raise argparse.ArgumentTypeError(f"expected a whole number, {least} {limit}; got {text!r}")
    return int(text)


def _count(text: str) -> int:
    return _whole(text, 1)


def _seed(text: str) -> int:
    return _whole(text, 0, 2**32 - 1)


def _year(text: str) -> int:
    return _whole(text, 1700, 2100)


def _folds(text: str) -> int:
    return 0 if text == "0" else _whole(text, 2)


def _header(text: str) -> int:
    return 0 if text.lower() == "none" else _whole(text, 1)


def _level(text: str) -> float:
    try:
        level = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        level = math.nan
    if not 0 < level < 1:
        raise argparse.ArgumentTypeError(f"expected a probability, such as 0.9 or 90%; got {text!r}")
    return level


def _times(text: str) -> list[float]:
    try:
        times = [float(part) for part in text.split(",")]
    except ValueError:
        times = [math.nan]
    if not all(0 <= time < math.inf for time in times):
        raise argparse.ArgumentTypeError(f"expected times of 0 or more, such as 365,1825; got {text!r}")
    return list(dict.fromkeys(times))


def _baseline(text: str) -> tuple[str, str]:
    column, _, level = text.partition("=")
    if not column or not level:
        raise argparse.ArgumentTypeError(f"expected COLUMN=LEVEL, such as site=north; got {text!r}")
    return column, level


def _between(text: str) -> tuple[str, tuple[str, ...]]:
    column, _, values = text.rpartition("=")
    if text != "quartiles" and not (column and len(values.split(",")) == 2):
        raise argparse.ArgumentTypeError(f"expected COLUMN=A,B, such as nodes=0,3, or quartiles; got {text!r}")
    return column, tuple(values.split(","))


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split(","))


def _separator(text: str) -> str:
    if len(separator := SEPARATORS.get(text.lower(), text)) != 1:
        raise argparse.ArgumentTypeError(f"expected comma, semicolon, tab, whitespace or one character; got {text!r}")
    return separator


def _encoding(text: str) -> str:
    try:
        "a".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"there is no encoding {text!r}") from None
    return text
