"""R's objects as frames and arrays. rdata parses the file, but its own conversion drops what attributes say."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import rdata

from steinindex._tables.names import unique_names
from steinindex._tables.table import VALUE_LABELS, Contents, Unreadable

VECTORS = ("LGL", "INT", "REAL", "CPLX", "STR")
SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86400, "weeks": 604800}
# The classes whose stored values mean what they say.
PLAIN = {"AsIs", "array", "basis", "character", "haven_labelled", "integer", "labelled", "logical", "matrix"}
PLAIN |= {"impute", "noquote", "numeric", "table", "ts", "yearmon", "yearqtr", "zoo"}


class RObject:
    """A node of the parsed file. Only what is asked for is converted, so a function beside the data does no harm."""

    def __init__(self, node: Any, encoding: str) -> None:
        self.node, self.encoding = node.referenced_object or node, encoding
        self.type = self.node.info.type.name
        self.attributes = dict(self._pairs(self.node.attributes))
        self.classes = self.attribute("class") or []

    def _pairs(self, node: Any) -> Iterator[tuple[str, "RObject"]]:
        while node is not None and node.info.type.name == "LIST":
            yield str(rdata.conversion.convert(node.tag, default_encoding=self.encoding)), self._child(node.value[0])
            node = node.value[1]

    def _child(self, node: Any) -> "RObject":
        return RObject(node, self.encoding)

    def _stored(self) -> Any:
        bare = replace(self.node, attributes=None)
        values = rdata.conversion.convert(bare, default_encoding=self.encoding)
        return np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else values

    def attribute(self, name: str) -> Any:
        found = self.attributes.get(name)
        return found._stored().tolist() if found and found.type in VECTORS else None

    def members(self) -> list[tuple[str, "RObject"]]:
        """Of a list or a workspace."""
        if self.type == "LIST":
            return list(self._pairs(self.node))
        names = self.attribute("names") or [""] * len(self.node.value)
        return list(zip(names, map(self._child, self.node.value), strict=True))

    def contents(self, name: str) -> Contents:
        """With the members of a list called list$member."""
        if "data.frame" in self.classes:
            scope = name[: name.rfind("$") + 1]
            outcomes = (member.contents(scope + key) for key, member in self.members() if member._is_survival)
            return {name: self._frame()} | {key: part for outcome in outcomes for key, part in outcome.items()}
        if self.type in ("VEC", "LIST"):
            members = self.members()
            keys = (f"{name}${key}".lstrip("$") for key in unique_names(key for key, _ in members))
            parts = (member.contents(key) for key, (_, member) in zip(keys, members, strict=True))
            return {key: value for part in parts for key, value in part.items() if key != ".Random.seed"}
        if self.type not in VECTORS:
            return {name: Unreadable(f"an R {self.classes[0]}")} if self.type == "S4" else {}
        values, shape = self._vector(), self.attribute("dim") or []
        rows, columns = self._dimnames()
        if self._is_survival:
            return {column.name: column.set_axis(rows) if rows else column for column in self._columns(name, 0)}
        if len(shape) < 2 or shape[1:] == [1]:
            return {name: values.set_axis(rows) if rows else values}
        array = values.to_numpy().reshape(shape, order="F")
        return {name: pd.DataFrame(array, rows, columns) if len(shape) == 2 and (rows or columns) else array}

    @property
    def _is_survival(self) -> bool:
        return "Surv" in self.classes and self.attribute("type") in (["right"], ["counting"])

    def _dimnames(self) -> list[Any]:
        axes = self.attributes["dimnames"].members() if "dimnames" in self.attributes else []
        names = [axis._stored().tolist() if axis.type == "STR" else None for _, axis in axes]
        return [*(names or [self.attribute("names")]), None][:2]

    def _frame(self) -> pd.DataFrame:
        """Without its Surv columns, which are outcomes."""
        rows = self.attribute("row.names")
        count = int(abs(rows[1])) if len(rows) == 2 and pd.isna(rows[0]) else len(rows)  # how R writes 1 to n
        members = [(name, member) for name, member in self.members() if not member._is_survival]
        columns = [column for name, member in members for column in member._columns(name, count)]
        frame = pd.DataFrame(dict(enumerate(columns)), range(count)).set_axis([part.name for part in columns], axis=1)
        frame.attrs[VALUE_LABELS] = [column.attrs.get(VALUE_LABELS) for column in columns]
        return frame.set_axis(rows) if count and isinstance(rows[0], str) else frame

    def _columns(self, name: str, count: int) -> list[pd.Series]:
        """A matrix in a frame gives several."""
        if self.type not in VECTORS:
            return [pd.Series([Unreadable(f"an R {[*self.classes, 'list'][0]}")] * count, name=name)]
        values, height = self._vector(), (self.attribute("dim") or [0])[0]
        if height in (0, len(values)):
            return [values.rename(name)]
        keys = self._dimnames()[1] or range(1, len(values) // height + 1)
        parts = values.to_numpy().reshape(-1, height)
        return [pd.Series(part, name=f"{name}.{key}") for key, part in zip(keys, parts, strict=True)]

    def _vector(self) -> pd.Series:
        values = pd.Series(self._stored())
        if self.type == "LGL" and "dim" not in self.attributes:
            return values.astype("boolean")
        if "factor" in self.classes:
            return values.map(dict(enumerate(self.attribute("levels"), 1))).astype("category")
        if "Date" in self.classes or "POSIXct" in self.classes:
            return pd.to_datetime(values.astype(float), unit="D" if "Date" in self.classes else "s")
        if "difftime" in self.classes:
            return pd.to_timedelta(values * float(SECONDS[self.attribute("units")[0]]), unit="s")
        if "integer64" in self.classes:
            whole = values.to_numpy(float).view(np.int64)
            return pd.Series(pd.arrays.IntegerArray(whole, whole == np.iinfo(np.int64).min))
        if self.classes and PLAIN.isdisjoint(self.classes) and not self._is_survival:
            return pd.Series([Unreadable(f"an R {self.classes[0]}")] * len(values))
        if codes := self.attribute("labels"):
            labels = self.attributes["labels"].attribute("names") or ()
            values.attrs[VALUE_LABELS] = {code: label for code, label in zip(codes, labels, strict=False) if label}
        if limits := self.attribute("na_range"):
            values = values.mask(values.between(*limits))
        return values.mask(values.isin(declared)) if (declared := self.attribute("na_values")) else values
