"""The only classes that a model file can hold. The names are part of the format; the places may change."""

from importlib import import_module

_ESTIMATORS = "FirstOrderStein IndexClassifier IndexRegressor RobustSparsePCA SecondOrderStein"
_DENSITIES = (
    "Beta Gamma GaussianCopula GaussianMixture Gumbel LogNormal Logistic MultivariateNormal MultivariateT Normal "
    "NormalMixture PerColumn Rayleigh SciPy ScoreMatching SeparableNormal StudentT Weibull"
)
_SPLITTERS = (
    "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut PredefinedSplit ShuffleSplit "
    "StratifiedGroupKFold StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit"
)

# Each name in a file, with the module that offers the class and its name there.
PLACES: dict[str, tuple[str, str]] = {
    f"{family}{name}": (module, name)
    for family, module, names in [
        ("", "steinindex", _ESTIMATORS),
        ("density.", "steinindex.densities", _DENSITIES),
        ("density.", "steinindex.densities._estimated", "Curves"),
        ("link.", "steinindex._links", "Basis Link Radial"),
        ("table.", "steinindex._tables", "Spelling TablePreparer"),
        ("sklearn.", "sklearn.model_selection", _SPLITTERS),
        ("sklearn.", "sklearn.pipeline", "Pipeline"),
        ("sklearn.", "sklearn.preprocessing", "StandardScaler"),
    ]
    for name in names.split()
}


def class_named(name: str) -> type:
    module, attribute = PLACES[name]
    return getattr(import_module(module), attribute)


def name_of(kind: type) -> str | None:
    """None for a class that is not listed, subclasses of listed ones included."""
    namesakes = (name for name, (_, attribute) in PLACES.items() if attribute == kind.__name__)
    return next((name for name in namesakes if class_named(name) is kind), None)
