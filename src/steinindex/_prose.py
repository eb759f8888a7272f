"""An analysis in plain sentences: what was found, what the model is, and how both were made."""

from importlib.metadata import version
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from steinindex._analysis import LEADING, Analysis
from steinindex._columns import NO_VALUE
from steinindex._describe import what_was_found
from steinindex._likelihoods import Cox, Likelihood
from steinindex._typing import Array
from steinindex._wording import counted, listed, number, p_text

MOST_SENTENCES = 4  # on single effects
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


def findings(analysis: Analysis) -> list[str]:
    """The opening of a report."""
    sentences = _of_mixture(analysis) if analysis.is_mixture else []
    adjusted, table = analysis.adjusted_for, analysis.clearest
    if table["p_value"].isna().all():
        return [*sentences, "No effect could be tested. The notes under the table of effects say why."]
    sentences += [_tally(analysis)] if not adjusted.all() else []
    leading = [position for position in analysis.listed if analysis.is_clear[position]]
    leading = [position for position in leading if not adjusted[analysis.owners[position]]]
    sentences += [_of_effect(analysis, position) for position in leading[: MOST_SENTENCES * (not analysis.is_mixture)]]
    if len(turning := np.flatnonzero(analysis.unsteady & ~analysis.clear & ~adjusted)):
        turning = turning[np.argsort(-analysis.model.feature_importances_.ravel()[turning], kind="stable")]
        names = listed(analysis.names_of(turning[:MOST_SENTENCES]) + ["others"] * (len(turning) > MOST_SENTENCES))
        one = len(turning) == 1
        sentences.append(
            f"{names} {'matters in a way' if one else 'matter in ways'} that a mean effect hides: {analysis.target} "
            f"moves one way with {'it' if one else 'each'} in some rows, and the other way in others."
        )
    if analysis.stand_ins:
        sentences.append(
            f"At least one of {listed(analysis.stand_ins[0])} matters, but they are too alike to tell which."
        )
    return sentences


def of_model(analysis: Analysis) -> list[str]:
    """What predicts, and why that need not be the same as what has a clear effect."""
    model, own = analysis.model, ~analysis.adjusted_for
    used, matters = model.support_.ravel() & own, analysis.clear | analysis.unsteady
    unused = np.flatnonzero(analysis.clear & own & ~used)
    if len(unused) and not model.support_.any():
        return ["The effects are too small to predict new rows clearly better than a constant, so the model is one."]
    found = what_was_found(model)
    sentences = [f"The model has {found[0].lower()}{found[1:]}" if model.support_.any() else found]
    if len(unused):
        sentences.append(
            f"It leaves out {listed(analysis.names_of(unused))}, which {_has(len(unused))} a clear effect all the "
            "same: effects are measured with every feature, and a model keeps only what it needs most to predict."
        )
    count = int((used & ~matters).sum())
    if model.structure_ in ("sparse", "additive") and count and analysis.effects["p_value"].notna().any():
        sentences.append(
            f"Of those that it uses, {count:,} {_has(count)} no clear effect alone, as happens when effects are small "
            "or features are correlated."
        )
    return sentences


def of_lesser_parts(analysis: Analysis) -> str:
    """The indices and terms that are not described one by one."""
    count, terms = (
        analysis.model.n_components_ - analysis.n_leading,
        list(analysis.terms)[len(analysis.leading_terms) :],
    )
    parts = [f"{count:,} {'further ' * bool(analysis.n_leading)}{'index' if count == 1 else 'indices'}"] * bool(count)
    parts += [f"the term{'s' * (len(terms) > 1)} of {listed(analysis.names_of(np.array(terms, int)), 8)}"] * bool(terms)
    return f"Less is added by {', and by '.join(parts)}." * bool(parts)


def methods(analysis: Analysis) -> str:
    """A paragraph for a paper."""
    model, training, adjusted = analysis.model, analysis.training, analysis.adjusted_for
    weights, units, k = training.task.likelihood.weights, training.units, model.n_components_
    chosen = [column for column in analysis.terms if not adjusted[column]]
    subject = "The log hazard" if analysis.scale.is_hazard else SCALES[model.link_.inverse_link].format(analysis.target)
    shape = "a straight-line" if training.task.link == "linear" and not training.is_kernel else "a smooth"
    indices = "one index, a weighted sum" if k == 1 else f"{k} indices, each a weighted sum"
    parts = [f"{shape} function of {indices} of the {_feature(analysis)}s"] * bool(k)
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
        names = listed(analysis.names_of(unused), 8) if len(unused) <= 8 else counted(len(unused), _feature(analysis))
        sentences.append(f"The search left out {names}, as adding too little to the prediction.")
    if count := int(((training.plain_design.weights > 0) & (weights == 0)).sum()):
        sentences.append(f"It set aside {counted(count, 'row')} whose {analysis.target} lies far from all others.")
    if "sample_weight" in model.fitted_with_:
        sentences.append(f"Rows carried {model.weight_kind} weights.")
    sentences.append(
        "An effect is the mean slope over the rows, or the mean difference between two values, with the other "
        f"{_feature(analysis)}s held fixed. Effects come from a refit that frees each {_feature(analysis)} of "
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


def comparison(analysis: Analysis, position: int) -> tuple[str, str] | None:
    """The two values of its column that a coefficient's effect compares, or None if the effect is per unit."""
    columns, design, column = analysis.training.task.columns, analysis.training.plain_design, analysis.owners[position]
    if (levels := columns.levels.get(column)) is not None:
        first, other = (levels[code] for code in (0, position - columns.coefficients_of(column)[0] + 1))
        return NO_VALUE if other is None else str(other), str(first)
    values = design.raw_columns(np.array([position]))[design.weights > 0, 0]
    values = np.unique(values[~np.isnan(values)])
    return (f"{values[1]:g}", f"{values[0]:g}") if len(values) == 2 and values[1] - values[0] == 1 else None


def measure(analysis: Analysis) -> str:
    """What an effect is, as the head of a column."""
    if analysis.scale.is_ratio and analysis.scale.is_hazard:
        return "hazard ratio"
    if analysis.scale.is_ratio:
        is_rate = analysis.has_exposure or analysis.model.loss_ in ("poisson", "negative_binomial")
        return "odds ratio" if analysis.scale.is_odds else "rate ratio" if is_rate else "ratio of means"
    return "change in probability" if is_classifier(analysis.model) else f"change in {analysis.outcome}"


def _tally(analysis: Analysis) -> str:
    """How many of the features that were not adjusted for have a clear effect."""
    own, target = ~analysis.adjusted_for, analysis.target
    total, count = int(own.sum()), int((analysis.clear & own).sum())
    after = _after_adjusting(analysis) * (not analysis.is_mixture)
    noun = "other " * bool(after) + _feature(analysis)
    features = f"the {'only' if total == 1 else f'{total:,}'} {noun}{'s' * (total > 1)}"
    if count:
        whole = features if total == 1 else f"both {noun}s" if total == 2 else f"all {total:,} {noun}s"
        subject = whole if count == total else f"{count:,} of {features}"
        held = ", with the others held fixed" * (total > 1)
        sentence = f"{after}{subject} {_has(count)} a clear effect on {target}{held}."
    else:
        subject = f"{features} has no" if total == 1 else f"none of {features} has a"
        none = f"{subject} clear {'mean ' * bool(analysis.unsteady.any())}effect"
        main = _mainstays(analysis) * (not analysis.is_mixture)
        sentence = f"{after}the model predicts {target} {main}, but {none}" if main else f"{after}{none} on {target}"
        sentence += " by itself." if total > 1 else "."
    return sentence[0].upper() + sentence[1:]


def _after_adjusting(analysis: Analysis) -> str:
    names = listed(analysis.names_of(np.flatnonzero(analysis.adjusted_for)))
    return f"After adjusting for {names}, " * bool(names)


def _mainstays(analysis: Analysis) -> str:
    """The few columns that carry half of the model, or words for many."""
    importances = analysis.model.feature_importances_.ravel() * ~analysis.adjusted_for
    order = np.argsort(-importances, kind="stable")[: np.count_nonzero(importances)]
    order = order[: max(np.searchsorted(importances[order].cumsum(), importances.sum() / 2) + 1, LEADING)]
    if len(order) > 2 * LEADING:
        return "from many small contributions"
    return f"mostly from {listed(analysis.names_of(order))}" * bool(len(order))


def _feature(analysis: Analysis) -> str:
    return "feature" if analysis.model.support_.ndim == 1 else "cell"


def _has(count: int) -> str:
    return "has" if count == 1 else "have"


def _change(analysis: Analysis, row: Any, when: str, against: str = "") -> str:
    """The outcome is higher or lower `when` something holds, and perhaps `against` something else."""
    model, subject, unit, factor = analysis.model, analysis.outcome, "", 1
    if is_classifier(model):
        label = f"{analysis.target} being {row['class'] if 'class' in row else model.classes_[1]}"
        other = f" rather than {model.classes_[0]}" * ("class" in row)
        subject = f"The odds of {label}{other}" if analysis.scale.is_ratio else f"The probability of {label}"
        unit, factor = " percentage points", 100
    if analysis.scale.is_hazard:
        subject = "The hazard" if analysis.scale.is_ratio else "The log hazard"
    ends = np.array([row["lower"], row["upper"]])
    if analysis.scale.is_ratio:
        subject = f"The odds of {subject}" if analysis.scale.is_odds and not is_classifier(model) else subject
        verb, near = "are" if analysis.scale.is_odds else "is", min(abs(row["estimate"] - 1), 1)
        size = f"{verb} {number(row['estimate'], near)} times as high {when}" + f" as {against}" * bool(against)
    else:
        ends, near = np.sort(factor * np.sign(row["estimate"]) * ends), None
        direction = "higher" if row["estimate"] > 0 else "lower"
        size = f"is {number(factor * abs(row['estimate']))}{unit} {direction} {when}" + f" than {against}" * bool(
            against
        )
    if np.isnan(ends).any():
        return f"{subject} {size}."
    return f"{subject} {size} ({100 * analysis.level:g}% interval {number(ends[0], near)} to {number(ends[1], near)})."


def _of_effect(analysis: Analysis, position: int) -> str:
    row, name = analysis.clearest.iloc[position], analysis.training.column_labels[analysis.owners[position]]
    if (values := comparison(analysis, position)) is None:
        return _change(analysis, row, f"for each further unit of {name}, on average")
    return _change(analysis, row, f"where {name} is {values[0]}", f"where it is {values[1]}")


def _of_mixture(analysis: Analysis) -> list[str]:
    table, count = analysis.index_effects, int((~analysis.adjusted_for).sum())
    row, subject = table.loc[table["p_value"].fillna(1).idxmin()], f"the mixture of {counted(count, 'feature')}"
    after, matters = _after_adjusting(analysis), row["p_index"] < 1 - analysis.level
    sentences = [
        f"{after}{'there' if after else 'There'} is {'clear' if matters else 'no clear'} evidence that {subject} "
        f"matters to {analysis.target} (p {'' if row['p_index'] < 1e-4 else '= '}{p_text(row['p_index'])})."
    ] * bool(row["p_index"] >= 0)
    if not analysis.model.n_components_:
        return sentences + ["It is too weak for its weights to be told, unless one index is asked for."] * bool(matters)
    if not np.isnan(row["estimate"]):
        sentences.append(_change(analysis, row, "at the third quartile of the mixture", "at the first"))
    shares = analysis.shares.query("estimate > 0").head(LEADING)
    largest = listed(f"{name} ({share:.0%})" for name, share in zip(shares["feature"], shares["estimate"], strict=True))
    return [*sentences, f"The largest {'share is that' if len(shares) == 1 else 'shares are those'} of {largest}."]
