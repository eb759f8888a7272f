"""Between an object and the fields that the schema gives it."""

from typing import Any

import sklearn
from sklearn.pipeline import Pipeline

from steinindex._model_files.schema import Kind

ROUTED = ("fit", "partial_fit", "predict", "score", "transform", "inverse_transform")


def fields_of(value: Any, kind: Kind) -> dict[str, Any]:
    fields = {name: getattr(value, name) for name in kind.arguments}
    fields |= {name: vars(value)[own] for name, own in kind.attributes.items() if own in vars(value)}
    # scikit-learn has no public way to ask what `set_output` was given.
    output = getattr(value, "_sklearn_output_config", {}).get("transform")
    return fields | {name: own for name, own in (("output", output), ("requests", _requests(value))) if own}


def built(kind: Kind, fields: dict[str, Any]) -> Any:
    if absent := sorted(kind.required.difference(fields)):
        raise ValueError(f"a {kind.class_name} lacks {absent}")
    arguments = {name: fields[name] for name in kind.arguments if name in fields}
    value = kind.type(**arguments) if kind.is_foreign else object.__new__(kind.type)
    vars(value).update({own: fields[name] for name, own in kind.attributes.items() if name in fields})
    if "output" in fields:
        value.set_output(transform=fields["output"])
    defaults = _requests(value)
    with sklearn.config_context(enable_metadata_routing=True):
        for method in ROUTED:
            if (asked := fields.get("requests", {}).get(method)) not in (None, defaults.get(method)):
                getattr(value, f"set_{method}_request")(**asked)
    return value


def _requests(value: Any) -> dict[str, dict[str, Any]]:
    """What `set_fit_request` and its like have been told."""
    methods = [method for method in ROUTED if hasattr(value, f"set_{method}_request")]
    if not methods or isinstance(value, Pipeline):
        return {}
    routing = value.get_metadata_routing()
    found = {method: dict(getattr(routing, method).requests) for method in methods}
    return {method: own for method, own in found.items() if any(alias is not None for alias in own.values())}
