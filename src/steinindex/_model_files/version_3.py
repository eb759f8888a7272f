"""Bring the records of a version 3 file to the present schema."""

from typing import Any


def migrated(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Version 3 had no ordered classes, competing risks or errors of survival curves."""
    if kind == "IndexClassifier":
        return fields | {"order": None, "reference": None, "order_": None, "reference_": fields["classes_"][0]}
    if kind == "IndexSurvival":
        return fields | {"cause": None, "competing_": None, "errors": None}
    return fields
