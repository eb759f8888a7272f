"""Names for the columns of sparse rows and genotypes, which are fitted as bare arrays."""

import copy
from dataclasses import replace

import numpy as np
from sklearn.pipeline import Pipeline

from steinindex._cli.results import Files
from steinindex._findings import Findings
from steinindex._model_files import model_bytes


def with_feature_names(findings: Findings, files: Files, names: list[str]) -> tuple[Findings, Files]:
    """Only the saved model gets them, since one that has names warns of every array that it is given."""
    if not names:
        return findings, files
    saved = copy.copy(findings.model)
    saved.feature_names_in_ = np.array(names, dtype=object)
    return replace(findings, names=names), files | {"model.npz": lambda _: model_bytes(Pipeline([("model", saved)]))}
