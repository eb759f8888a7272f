"""Names for the columns of arrays, which have none in the estimator."""

import copy

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from steinindex._cli.results import Files
from steinindex._model_files import model_bytes
from steinindex._tables import Dataset


def column_names(dataset: Dataset, names: list[str]) -> list[str]:
    """Unless the file gave `names`, the entries of an array are called by their place, counted from 1."""
    if isinstance(dataset.encoded, pd.DataFrame):
        return list(map(str, dataset.encoded.columns))
    return names or [f"[{','.join(str(i + 1) for i in place)}]" for place in np.ndindex(dataset.encoded.shape[1:])]


def with_feature_names(files: Files, model: object, names: list[str]) -> Files:
    """Only the saved model gets them, since one that has names warns of every array that it is given."""
    if not names:
        return files
    saved = copy.copy(model)
    vars(saved)["feature_names_in_"] = np.array(names, dtype=object)
    return files | {"model.npz": lambda _: model_bytes(Pipeline([("model", saved)]))}
