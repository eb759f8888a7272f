"""The options of `steinindex fit` that name classes, columns and values, as the library takes them."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steinindex._common.aliases import Array
from steinindex._common.wording import quoted
from steinindex._tables import Dataset, ReadOptions, read_table
from steinindex._tables.names import find_name
from steinindex._tables.values import as_labels, as_numbers, level_key


def class_settings(arguments: Namespace, dataset: Dataset) -> dict[str, Any]:
    classes = {level_key(str(label)): label for label in np.unique(np.asarray(dataset.y)).tolist()}

    def found(text: str, option: str) -> Any:
        if level_key(text) not in classes:
            raise ValueError(f"{option}: {dataset.target!r} has no class {text!r}. It has {quoted(classes.values())}.")
        return classes[level_key(text)]

    order = arguments.order and [found(text, "--order") for text in arguments.order]
    return {
        "order": order,
        "reference": None if arguments.reference is None else found(arguments.reference, "--reference"),
    }


def questions(arguments: Namespace, names: list[str]) -> dict[str, Any]:
    """The options of an `Analysis`. `names` are those of the features."""

    def feature(text: str, option: str) -> str:
        if (name := find_name(text, names)) is None:
            raise ValueError(f"{option}: {text!r} is not among the features, which are {quoted(names)}.")
        return name

    between: Any = {feature(text, "--between"): _values(pair, text) for text, pair in arguments.between if text}
    if any(not text for text, _ in arguments.between):
        if between:
            raise ValueError("--between takes either quartiles, or columns with their values.")
        between = "quartiles"
    return {
        "scale_name": arguments.scale,
        "by": arguments.by and feature(arguments.by, "--by"),
        "between": between or None,
        "prior": arguments.prior and _prior(arguments.prior, names),
    }


def _values(pair: tuple[str, ...], column: str) -> Any:
    try:
        return list(map(float, pair))
    except ValueError:
        if (dates := pd.to_datetime(list(pair), format="ISO8601", errors="coerce")).isna().any():
            raise ValueError(
                f"--between: expected numbers or dates like 2024-12-31 for {column!r}; got {quoted(pair)}."
            ) from None
        return dates


def _prior(path: Path, names: list[str]) -> Array:
    """From a table of a name and a weight in each row."""
    table = read_table(path, ReadOptions())
    if len(table.names) != 2:
        raise ValueError(
            f"--prior: {table.source} needs two columns, a feature and its weight; it has {len(table.names)}."
        )
    features, weights = table.names
    given = as_labels(table.column(features), table.spelling_of(features))
    prior = pd.Series(as_numbers(table.column(weights), table.spelling_of(weights)), map(level_key, given))
    if not prior.index.is_unique:
        raise ValueError(f"--prior: {table.source} names {quoted(given[prior.index.duplicated()])} more than once.")
    if absent := [name for name in names if level_key(name) not in prior.index]:
        raise ValueError(f"--prior: {table.source} has no weight for {quoted(absent)}.")
    return prior[list(map(level_key, names))].to_numpy()
