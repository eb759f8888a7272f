"""Index models, y = f(Bᵀx) + noise, with an unknown link f and a sparse or low-rank B."""

from importlib import import_module
from typing import Any

# Names load on first use, so that `steinindex --help` does not wait for scikit-learn.
_HOMES = {
    "FirstOrderStein": "_estimators.first_order",
    "IndexClassifier": "_estimators.classifier",
    "IndexRegressor": "_estimators.regressor",
    "NoSignalWarning": "_warnings",
    "RobustSparsePCA": "_estimators.sparse_pca",
    "SecondOrderStein": "_estimators.second_order",
    "infer": "_inference",
    "link_band": "_inference",
    "load": "_model_files",
    "save": "_model_files",
    "selection_frequencies": "_inference",
    "solve_fantope": "_solvers.fantope",
    "write_report": "_report",
}
_SUBMODULES = ("datasets", "densities", "plot")

__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
