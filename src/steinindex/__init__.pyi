from . import datasets, densities, plot
from ._common.warning_types import NoSignalWarning, OutlierWarning
from ._estimators.classifier import IndexClassifier
from ._estimators.first_order import FirstOrderStein
from ._estimators.regressor import IndexRegressor
from ._estimators.second_order import SecondOrderStein
from ._estimators.sparse_pca import RobustSparsePCA
from ._estimators.stability import selection_frequencies
from ._estimators.survival import IndexSurvival
from ._inference import (
    credible_sets,
    effects,
    index_effects,
    infer,
    interactions,
    link_band,
    proportional_hazards,
    term_band,
)
from ._model_files import load, save
from ._report import write_report
from ._solvers.fantope import solve_fantope
from ._text.summaries import summary

__all__ = [
    "FirstOrderStein",
    "IndexClassifier",
    "IndexRegressor",
    "IndexSurvival",
    "NoSignalWarning",
    "OutlierWarning",
    "RobustSparsePCA",
    "SecondOrderStein",
    "credible_sets",
    "datasets",
    "densities",
    "effects",
    "index_effects",
    "infer",
    "interactions",
    "link_band",
    "load",
    "plot",
    "proportional_hazards",
    "save",
    "selection_frequencies",
    "solve_fantope",
    "summary",
    "term_band",
    "write_report",
]
