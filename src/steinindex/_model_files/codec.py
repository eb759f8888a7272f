"""Between a model and plain JSON with arrays beside it.

None, booleans, integers, finite floats, text and lists stand for themselves. Any other value is a JSON object
with one key, which names its kind.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from steinindex._common.aliases import Array
from steinindex._model_files import version_1, version_2, version_3
from steinindex._model_files.labels import LABELS
from steinindex._model_files.records import built, fields_of
from steinindex._model_files.schema import SCHEMA, name_of
from steinindex.densities import SciPy, as_density


class UnreadableError(Exception):
    """Why a file holds no model that this version can read, in words that follow the file's name."""


def _scipy_families() -> dict[str, stats.rv_continuous]:
    return {name: family for name, family in vars(stats).items() if isinstance(family, stats.rv_continuous)}


class Encoder:
    """Gathers `arrays` and `objects`. An object met twice is stored once, and is one object again when loaded."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.objects: list[dict[str, Any]] = []
        self._seen: dict[int, tuple[int, Any]] = {}  # holding each object keeps its id from being used again

    def encode(self, value: Any, where: str) -> Any:
        match value:
            case np.generic():
                return {"scalar": self._array(np.asarray(value), where)}
            case None | bool() | int() | str():
                return value
            case float():
                return value if math.isfinite(value) else {"float": str(value)}
            case list():
                return [self.encode(item, where) for item in value]
            case tuple() | range() | set() | frozenset():
                return {"tuple": self.encode(list(value), where)}
            case dict():
                return {"dict": [self.encode([key, item], where) for key, item in value.items()]}
            case pd.Index() | pd.Series():
                return self.encode(value.to_numpy(), where)
            case np.ndarray() if value.dtype.kind in "OT":
                return {"object_array": [self.encode(value.ravel().tolist(), where), list(value.shape)]}
            case np.ndarray():
                return {"array": self._array(value, where)}
            case np.random.RandomState():
                return {"random_state": self.encode(value.get_state(legacy=False), where)}
        for name, label in LABELS.items():
            if isinstance(value, label.type):
                return {"label": [name, self.encode(label.parts(value), where)]}
        if id(value) not in self._seen:
            record = self._record(value, where)
            self._seen[id(value)] = len(self.objects), value
            self.objects.append(record)
        return {"object": self._seen[id(value)][0]}

    def _array(self, array: Array, where: str) -> str:
        self.arrays[name := f"{len(self.arrays)}-{where.rpartition('.')[2]}"] = array
        return name

    def _record(self, value: Any, where: str) -> dict[str, Any]:
        kind = type(value)
        if (name := name_of(kind)) is not None:
            fields = fields_of(value, SCHEMA[name])
            return {"kind": name, "fields": {key: self.encode(own, f"{where}.{key}") for key, own in fields.items()}}
        family = getattr(value, "dist", value)
        if name := next((name for name, known in _scipy_families().items() if type(known) is type(family)), None):
            frozen = None if family is value else self.encode([value.args, value.kwds], where)
            return {"scipy": name, "frozen": frozen}
        if kind.__module__.startswith("scipy.stats") and not isinstance(density := as_density(value), SciPy):
            return self._record(density, where)
        raise TypeError(
            f"Cannot save {where}, a {kind.__name__}: a model file holds only this package's estimators and densities, "
            "SciPy's named distributions, scikit-learn's splitters and plain values."
        )


def decode(root: Any, records: list[dict[str, Any]], arrays: Mapping[str, Array], version: int) -> Any:
    """Each record refers only to earlier ones, so one pass builds them all."""
    objects: list[Any] = []

    def value_of(node: Any) -> Any:
        match node:
            case list():
                return [value_of(item) for item in node]
            case {"scalar": name}:
                return arrays[name][()]
            case {"float": text}:
                return float(text)
            case {"tuple": items}:
                return tuple(value_of(items))
            case {"dict": pairs}:
                return dict(value_of(pairs))
            case {"object_array": [items, shape]}:
                return np.fromiter(value_of(items), dtype=object).reshape(shape)
            case {"array": name}:
                return arrays[name]
            case {"random_state": state}:
                generator = np.random.RandomState()
                generator.set_state(value_of(state))
                return generator
            case {"label": [name, parts]}:
                return LABELS[name].build(*value_of(parts))
            case {"object": position}:
                return objects[position]
            case dict():
                raise ValueError(f"unknown kind of value {list(node)}")
        return node

    for record in records:
        if "scipy" in record:
            family, frozen = _scipy_families()[record["scipy"]], value_of(record["frozen"])
            objects.append(family if frozen is None else family(*frozen[0], **frozen[1]))
            continue
        kind, nodes = (record["class"], record["state"]) if version == 1 else (record["kind"], record["fields"])
        fields = {key: value_of(node) for key, node in nodes.items()}
        kind, fields = version_1.migrated(kind, fields) if version == 1 else (kind, fields)
        fields = version_2.migrated(kind, fields) if version <= 2 else fields
        fields = version_3.migrated(kind, fields) if version <= 3 else fields
        if kind not in SCHEMA:
            raise UnreadableError(f"holds a {kind}, which this steinindex does not know. A newer version may.")
        objects.append(built(SCHEMA[kind], fields))
    return value_of(root)
