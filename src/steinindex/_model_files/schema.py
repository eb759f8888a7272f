"""The kinds of record in a model file, and the fields of each. These names are the format; the code's may change."""

from dataclasses import dataclass
from importlib import import_module
from inspect import signature


@dataclass(frozen=True)
class Kind:
    """Each field is written as `name`, or as `name=attribute` if the two differ. A `?` marks one that may be absent."""

    module: str
    class_name: str
    listing: str
    is_foreign: bool = False  # another library's: it is made by its constructor, whose arguments are fields too

    @property
    def type(self) -> type:
        return getattr(import_module(self.module), self.class_name)

    @property
    def arguments(self) -> list[str]:
        return list(signature(self.type).parameters) if self.is_foreign else []

    @property
    def attributes(self) -> dict[str, str]:
        """By the name of the field."""
        entries = [entry.rstrip("?").split("=") for entry in self.listing.split()]
        return {entry[0]: entry[-1] for entry in entries}

    @property
    def required(self) -> set[str]:
        return {entry.split("=")[0] for entry in self.listing.split() if not entry.endswith("?")}


_INPUT = "n_features_in_ feature_names_in_?"
_PROJECTION = f"{_INPUT} components_ mean_ support_"
_INDEX_MODEL = (
    "n_components structure link n_nonzero rank always_include adjust_for additive weight_kind cv random_state "
    f"n_jobs verbose {_PROJECTION} n_components_ link_ terms_ selected_ feature_importances_ structure_ loss_ rank_ "
    "positive factors_ fitted_with_ columns=_columns reading=_reading members_ held_out_scores_ stack=_stack "
    "imputation=_imputation"
)
_INDEX_ESTIMATORS = {
    "IndexRegressor": f"{_INDEX_MODEL} loss variance_shape_ spread=_spread? estimators_? shares_indices_?",
    "IndexClassifier": f"{_INDEX_MODEL} classes_ order reference order_ reference_",
    "IndexSurvival": f"{_INDEX_MODEL} baselines_ fields=_fields cause competing_ errors=_errors",
}
_ESTIMATORS = {
    "FirstOrderStein": f"density alpha truncation center {_PROJECTION} coef_ rank_?",
    "SecondOrderStein": f"n_components density alpha truncation center tol max_iter {_PROJECTION} n_iter_",
    "RobustSparsePCA": (
        f"n_components alpha n_nonzero truncation center tol max_iter {_PROJECTION} alpha_ truncation_ n_iter_ "
        "explained_variance_ explained_variance_ratio_"
    ),
}
_DENSITIES = {
    **dict.fromkeys(["Normal", "Rayleigh", "Logistic", "Gumbel"], "loc scale"),
    **dict.fromkeys(["Gamma", "Weibull"], "shape loc scale"),
    "StudentT": "df loc scale",
    "Beta": "a b loc scale",
    "LogNormal": "sigma loc scale",
    "NormalMixture": "weights means scales",
    "SciPy": "distribution",
    "ScoreMatching": "curves information",
    "PerColumn": "densities",
    "MultivariateNormal": "mean precision method",
    "MultivariateT": "mean precision df method df_was_learnt=_df_was_learnt?",
    "GaussianCopula": "method margins to_normal precision",
    "GaussianMixture": "n_components method weights components heights?",
    "SeparableNormal": "mean inverse_scale precisions",
}
_SPLITTERS = (
    "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut PredefinedSplit ShuffleSplit "
    "StratifiedGroupKFold StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit"
)

SCHEMA: dict[str, Kind] = {
    **{name: Kind("steinindex", name, own) for name, own in _INDEX_ESTIMATORS.items()},
    **{name: Kind("steinindex", name, listing) for name, listing in _ESTIMATORS.items()},
    "link": Kind(
        "steinindex._predictor.link",
        "Link",
        "basis coefficients mixing low high trend bend_range inverse_link shift scale support ceiling has_terms "
        "kernel? cutpoints? ranks?",
    ),
    "links": Kind("steinindex._predictor.several", "Links", "links inputs width"),
    "kernel": Kind("steinindex._smooths", "Kernel", "mixing knots warps centres coefficients main_effects"),
    "basis": Kind("steinindex._smooths", "Basis", "n_indices quadratic radials cubic?"),
    "radial": Kind("steinindex._smooths", "Radial", "axes centres mixing"),
    "term": Kind("steinindex._smooths", "Term", "knots values gap known levels"),
    "spread": Kind(
        "steinindex._predictor.spread",
        "Spread",
        "variance of_mean terms limits means logits quantiles is_whole is_binary",
    ),
    "baseline": Kind("steinindex._predictor.baseline", "Baseline", "times before after"),
    "hazard_errors": Kind(
        "steinindex._predictor.hazard_errors", "HazardErrors", "positions root origin of_curves strata"
    ),
    "variance": Kind("steinindex._predictor.spread", "Variance", "power quadratic origin unit least"),
    "columns": Kind("steinindex._design.columns", "Columns", "count names levels baselines"),
    "reading": Kind("steinindex._design.reading", "Reading", "centre clip gap applies reach"),
    "imputation": Kind(
        "steinindex._design.imputation", "Imputation", "columns are_numbers had_gaps mean scale limits precision"
    ),
    "predictor": Kind("steinindex._predictor.stack", "Predictor", "share directions offset link terms"),
    "table": Kind(
        "steinindex._tables",
        "TablePreparer",
        "columns levels dates first_years units spelling numeric standardize origin range_? fill_? scale_? "
        "value_labels",
    ),
    "spelling": Kind("steinindex._tables", "Spelling", "decimal day_first missing percent first_year not_missing"),
    "score_curves": Kind("steinindex.densities._estimated", "Curves", "mean scale coefficients"),
    **{f"density.{name}": Kind("steinindex.densities", name, listing) for name, listing in _DENSITIES.items()},
    **{f"sklearn.{name}": Kind("sklearn.model_selection", name, "", True) for name in _SPLITTERS.split()},
    "sklearn.Pipeline": Kind("sklearn.pipeline", "Pipeline", "origin_?", True),
    "sklearn.StandardScaler": Kind(
        "sklearn.preprocessing", "StandardScaler", f"{_INPUT} n_samples_seen_ mean_ var_ scale_", True
    ),
}


def name_of(kind: type) -> str | None:
    """None for a class that is not listed, subclasses of listed ones included."""
    return next((name for name, own in SCHEMA.items() if own.class_name == kind.__name__ and own.type is kind), None)
