"""The paragraph on methods, for a paper."""

from importlib.metadata import version

import numpy as np

from steinindex._analysis.analysis import Analysis
from steinindex._common.aliases import Array
from steinindex._common.wording import counted, listed
from steinindex._likelihoods import Cox, Likelihood
from steinindex._text.grammar import feature_noun

SCALES = {
    "identity": "The mean of {}",
    "exp": "The log of the mean of {}",
    "softplus": "The mean of {}, on a softplus scale that keeps its sign,",
    "expit": "The log odds of {}",
    "softmax": "The log odds of {}",
}
LOSSES = {
    "squared_error": "least squares",
    "robust": "a heavy-tailed likelihood, which discounts rows that lie far from the curve",
    "poisson": "Poisson quasi-likelihood, in which the variance follows the mean",
    "negative_binomial": "negative binomial quasi-likelihood, in which the variance grows faster than the mean",
    "tweedie": "Tweedie quasi-likelihood, in which the variance is a power of the mean",
    "binomial": "binomial quasi-likelihood, for proportions",
    "log_loss": "logistic likelihood",
    "cox": "Cox's partial likelihood, with Efron's rule for ties",
}


def methods(analysis: Analysis) -> str:
    """A paragraph for a paper."""
    model, training, adjusted = analysis.model, analysis.training, analysis.adjusted_for
    weights, units, k = training.task.likelihood.weights, training.units, model.n_components_
    chosen = [column for column in analysis.terms if not adjusted[column]]
    subject = "The log hazard" if analysis.scale.is_hazard else SCALES[model.link_.inverse_link].format(analysis.target)
    shape = "a straight-line" if training.task.link == "linear" and not training.is_kernel else "a smooth"
    indices = "one index, a weighted sum" if k == 1 else f"{k} indices, each a weighted sum"
    parts = [f"{shape} function of {indices} of the {feature_noun(analysis)}s"] * bool(k)
    parts += [f"a curve or levels of its own for {listed(analysis.names_of(np.array(chosen)), 8)}"] * bool(chosen)
    sentences = [
        f"{subject} was modelled on {counted(int(round(units.repeats.sum())), 'row')} as "
        f"{', plus '.join(parts) or 'a constant'}, by {LOSSES[model.loss_]} (steinindex {version('steinindex')})."
    ]
    sentences += _of_follow_up(training.task.likelihood, units.repeats)
    sentences += ["The indices were fitted to all the responses at once."] * bool(analysis.shares_indices and k)
    if adjusted.any():
        names = listed(analysis.names_of(np.flatnonzero(adjusted)), 20)
        sentences.append(f"It was adjusted for {names}, by a smooth curve for a number and by levels for a category.")
    sentences += ["The weights of the index were not allowed to be negative."] * bool(model.positive)
    sentences += ["The weights were shrunk towards zero."] * (model.structure_ in ("dense", "kernel"))
    if len(unused := np.flatnonzero(~model.support_.ravel())) and model.support_.any():
        names = (
            listed(analysis.names_of(unused), 8) if len(unused) <= 8 else counted(len(unused), feature_noun(analysis))
        )
        sentences.append(f"The search left out {names}, as adding too little to the fit.")
    if model.members_["index"] < 1:
        sentences.append("Predictions come from a stack of this model and others, in shares chosen on held-out rows.")
    if count := int(((training.plain_design.weights > 0) & (weights == 0)).sum()):
        sentences.append(f"It set aside {counted(count, 'row')} whose {analysis.target} lies far from all others.")
    if "sample_weight" in model.fitted_with_:
        sentences.append(f"Rows carried {model.weight_kind} weights.")
    sentences.append(
        "An effect is the mean slope over the rows, or the mean difference between two values, with the other "
        f"{feature_noun(analysis)}s held fixed. Effects come from a refit that frees each {feature_noun(analysis)} of "
        "selection and shrinkage, so those that the model leaves out have one too."
    )
    dependence = (
        "treat rows as independent"
        if units.groups is None
        else f"allow for dependence within {int(units.count):,} groups"
    )
    tests = counted(int(analysis.effects["p_value"].notna().sum()), "test")
    sentences.append(
        f"Standard errors are of the sandwich kind, and {dependence}. An effect is called clear if its p-value, "
        f"adjusted over {tests} by Benjamini and Hochberg's method, is under {1 - analysis.level:.2g}. "
        "Effects are associations: they are causal only if nothing that is missing from the data confounds them."
    )
    return " ".join(sentences)


def _of_follow_up(likelihood: Likelihood, repeats: Array) -> list[str]:
    if not isinstance(likelihood, Cox):
        return []
    events, strata = round(float(repeats @ likelihood.y)), len(np.unique(likelihood.strata[repeats > 0]))
    censored = counted(round(float(repeats.sum())) - events, "censored time")
    return [
        f"The data hold {counted(events, 'event')} and {censored}.",
        *[f"Each of {strata:,} strata had a baseline hazard of its own."] * (strata > 1),
        *["A row was at risk only after its time of entry."] * bool(np.isfinite(likelihood.entry).any()),
        "Hazards were taken to be proportional over time, and censoring to say nothing of the risk.",
    ]
