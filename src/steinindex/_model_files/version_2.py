"""Bring the records of a version 2 file to those of version 3."""

import math
from typing import Any

import numpy as np


def migrated(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Version 2 predicted by one model, and counted a gap as its column's mean."""
    if kind == "reading":
        return {"reach": np.full(len(fields["centre"]), np.inf)} | fields
    if kind == "table":
        return fields | {"value_labels": None}
    if kind == "spelling":
        return fields | {"not_missing": ()}
    if kind in ("IndexRegressor", "IndexClassifier", "IndexSurvival"):
        scores = {"index": math.nan, "stack": math.nan}
        alone = {"members_": {"index": 1.0}, "held_out_scores_": scores, "stack": (), "imputation": None}
        return {"positive": False} | alone | fields
    return fields
