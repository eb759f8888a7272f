"""The main findings in plain sentences: which features matter, and by how much."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from steinindex._analysis.analysis import LEADING, Analysis
from steinindex._common.wording import counted, listed, number, p_text
from steinindex._design.columns import NO_VALUE
from steinindex._text.grammar import feature_noun, has

MOST_SENTENCES = 4  # on single effects


def findings(analysis: Analysis) -> list[str]:
    """The opening of a report."""
    sentences = _of_mixture(analysis) if analysis.is_mixture else []
    adjusted, table = analysis.adjusted_for, analysis.clearest
    if table["p_value"].isna().all():
        return [*sentences, "No effect could be tested. The notes under the table of effects say why."]
    sentences += [_tally(analysis)] if not adjusted.all() else []
    is_leading = analysis.is_clear & ~adjusted[analysis.owners]
    leading = analysis.first_levels(analysis.listed[is_leading[analysis.listed]], MOST_SENTENCES // 2)
    sentences += [_of_effect(analysis, position) for position in leading[: MOST_SENTENCES * (not analysis.is_mixture)]]
    if len(turning := np.flatnonzero(analysis.non_monotone & ~analysis.clear & ~adjusted)):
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


def comparison(analysis: Analysis, position: int) -> tuple[str, str] | None:
    """The two values of its column that a coefficient's effect compares, or None if the effect is per unit."""
    columns, design, column = analysis.training.task.columns, analysis.training.plain_design, analysis.owners[position]
    if (levels := columns.levels.get(column)) is not None:
        first, other = (levels[code] for code in (0, position - columns.coefficients_of(column)[0] + 1))
        return NO_VALUE if other is None else str(other), str(first)
    values = design.raw_columns(np.array([position]))[design.weights > 0, 0]
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return (f"{high:g}", f"{low:g}") if high - low == 1 and not ((low < values) & (values < high)).any() else None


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
    noun = "other " * bool(after) + feature_noun(analysis)
    features = f"the {'only' if total == 1 else f'{total:,}'} {noun}{'s' * (total > 1)}"
    if count:
        whole = features if total == 1 else f"both {noun}s" if total == 2 else f"all {total:,} {noun}s"
        subject = whole if count == total else f"{count:,} of {features}"
        held = ", with the others held fixed" * (total > 1)
        sentence = f"{after}{subject} {has(count)} a clear effect on {target}{held}."
    else:
        subject = f"{features} has no" if total == 1 else f"none of {features} has a"
        none = f"{subject} clear {'mean ' * bool(analysis.non_monotone.any())}effect"
        main = _main_features(analysis) * (not analysis.is_mixture)
        sentence = f"{after}the model predicts {target} {main}, but {none}" if main else f"{after}{none} on {target}"
        sentence += " by itself." if total > 1 else "."
    return sentence[0].upper() + sentence[1:]


def _after_adjusting(analysis: Analysis) -> str:
    names = listed(analysis.names_of(np.flatnonzero(analysis.adjusted_for)))
    return f"After adjusting for {names}, " * bool(names)


def _main_features(analysis: Analysis) -> str:
    """The few columns that carry half of the model, or words for many."""
    importances = analysis.model.feature_importances_.ravel() * ~analysis.adjusted_for
    order = np.argsort(-importances, kind="stable")[: np.count_nonzero(importances)]
    order = order[: max(np.searchsorted(importances[order].cumsum(), importances.sum() / 2) + 1, LEADING)]
    if len(order) > 2 * LEADING:
        return "from many small contributions"
    return f"mostly from {listed(analysis.names_of(order))}" * bool(len(order))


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
