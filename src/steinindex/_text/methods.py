"""The paragraph on methods, for a paper."""

from importlib.metadata import version

import numpy as np

from steinindex._analysis.analysis import Analysis
from steinindex._common.aliases import Array
from steinindex._common.wording import counted, listed
from steinindex._likelihoods import Cox, Likelihood
from steinindex._text.grammar import feature_noun
from steinindex._text.rows import of_rows

SCALES = {
    "identity": "The mean of {}",
    "exp": "The log of the mean of {}",
    "softplus": "The mean of {}, on a softplus scale that keeps its sign,",
    "expit": "The log odds of {}",
    "softmax": "The log odds of {}",
    "cumulative_logit": "The log odds of a higher {}",
}
LOSSES = {
    "squared_error": "least squares",
    "robust": "a heavy-tailed likelihood, which discounts rows that lie far from the curve",
    "poisson": "Poisson quasi-likelihood, in which the variance follows the mean",
    "negative_binomial": "negative binomial quasi-likelihood, in which the variance grows faster than the mean",
    "tweedie": "Tweedie quasi-likelihood, in which the variance is a power of the mean",
    "binomial": "binomial quasi-likelihood, for proportions",
    "log_loss": "logistic likelihood",
    "ordinal": "the likelihood of cumulative logits, in which the odds are proportional",
    "cox": "Cox's partial likelihood, with Efron's rule for ties",
}
GAPS = (
    "A missing number was filled by its regression on the other features, and a missing level was a level of its own. "
    "In the regression for the effects, rows with a gap had their own intercept and slopes."
)
EFFECTS = (
    "An effect is the coefficient of a feature in a partially linear regression (Robinson, 1988; Vansteelandt and "
    "Dukes, 2022), which holds the other features fixed with their curves and products, and involves no shrinkage."
)
WIDE_EFFECTS = (
    "An effect is the coefficient of a feature in a partially linear regression (Robinson, 1988; Vansteelandt and "
    "Dukes, 2022). The features were too many to hold all fixed, so the selected ones and their correlates were, or "
    "the rest entered as random effects. A feature counts as a discovery only if it also adds to the best model "
    "that could be found without it."
)


def methods(analysis: Analysis) -> str:
    """A paragraph for a paper."""
    model, training, adjusted = analysis.model, analysis.training, analysis.adjusted_for
    units, k = training.units, model.n_components_
    chosen = [column for column in analysis.terms if not adjusted[column]]
    subject = "The log hazard" if analysis.scale.is_hazard else SCALES[model.link_.inverse_link].format(analysis.target)
    shape = "a smooth" if training.link.basis.block_sizes or training.link.kernel else "a straight-line"
    indices = "one index, a weighted sum" if k == 1 else f"{k} indices, each a weighted sum"
    parts = [f"{shape} function of {indices} of the {feature_noun(analysis)}s"] * bool(k)
    parts += [f"a curve or levels of its own for {listed(analysis.names_of(np.array(chosen)), 8)}"] * bool(chosen)
    sentences = [
        f"{subject} was modelled on {counted(int(round(units.repeats.sum())), 'row')} as "
        f"{', plus '.join(parts) or 'a constant'}, by {LOSSES[model.loss_]} (steinindex {version('steinindex')})."
    ]
    sentences += _of_follow_up(training.likelihood, units.repeats)
    if getattr(model, "competing_", None) is not None:
        sentences.append("Events of other causes counted as censored, so the hazard is that of this cause alone.")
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
    sentences += of_rows(analysis)
    sentences += [GAPS] * bool(training.gap_shares.any())
    if "sample_weight" in model.fitted_with_:
        sentences.append(f"Rows carried {model.weight_kind} weights.")
    sentences.append(EFFECTS if analysis.inference.holds_all else WIDE_EFFECTS)
    if analysis.by is not None:
        sentences.append(
            f"That was repeated in each subgroup of {analysis.by_name}, and they were compared by Wald's test."
        )
    if analysis.prior is not None:
        sentences.append("Credible sets used the prior weights that were given.")
    dependence = (
        "treat rows as independent"
        if units.groups is None
        else f"allow for dependence within {int(units.count):,} groups"
    )
    is_studied = np.tile(~adjusted[analysis.owners] | adjusted.all(), analysis.scale.count)
    tests = counted(int(analysis.effects["p_value"][is_studied].notna().sum()), "test")
    sentences.append(
        f"Standard errors are of the sandwich kind, corrected for leverage, and {dependence}. "
        "An effect is called clear if its p-value, "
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
        "Censoring was taken to say nothing of the risk.",
        "Hazards were taken to be proportional, which was checked by Grambsch and Therneau's score test.",
    ]
