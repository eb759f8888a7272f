"""Bring the records of a version 1 file to version 2."""

from typing import Any

import numpy as np

from steinindex._design.columns import Columns
from steinindex._design.reading import WHOLE, Reading

FIRST_YEAR = 1977  # version 1 read two digits as within fifty years of the day's date, which was in 2027
RENAMED = {
    "link.Link": "link",
    "link.Basis": "basis",
    "link.Radial": "radial",
    "table.TablePreparer": "table",
    "table.Spelling": "spelling",
    "density.Curves": "score_curves",
}


def migrated(name: str, state: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Version 1 held each object's class and attributes. What it lacked gets the value that predicts the same."""
    kind, fields = RENAMED.get(name, name), {key.removeprefix("_"): value for key, value in state.items()}
    if output := fields.get("sklearn_output_config", {}).get("transform"):
        fields["output"] = output
    if kind == "link":
        fields |= {"support": (-np.inf, np.inf), "ceiling": np.inf, "has_terms": False}
    elif kind == "table":
        fields["numeric"] = True  # the estimator after it was fitted to indicators and filled values
        fields["first_years"] = dict.fromkeys(fields["dates"] or (), FIRST_YEAR)
    elif kind == "spelling":
        fields |= {"percent": 1.0, "first_year": None}  # 47% was 47
    elif kind in ("IndexRegressor", "IndexClassifier"):
        mean, names = fields["mean_"].ravel(), fields.get("feature_names_in_")
        fields |= {"adjust_for": None, "additive": "auto", "weight_kind": "sampling", "terms_": {}}
        fields |= {"variance_shape_": 0.0, "fitted_with_": ()}
        fields["columns"] = Columns(len(mean), None if names is None else tuple(names))
        endless = np.full(len(mean), np.inf)
        fields["reading"] = Reading(mean, endless, np.full(len(mean), WHOLE), np.zeros(len(mean), bool), endless)
    return kind, fields
