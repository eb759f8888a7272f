"""The main findings in plain sentences: which features matter, and by how much."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from steinindex._analysis.analysis import LEADING, Analysis
from steinindex._common.wording import counted, listed, number, p_text
from steinindex._text.description import share_of_score
from steinindex._text.grammar import feature_noun, has
from steinindex._text.questions import of_hazards, of_interactions, of_subgroups
from steinindex._text.readable import comparison, readable_row, readable_step, step_text
from steinindex._text.rows import of_rows

MOST_SENTENCES = 4  # on single effects, and likewise on credible sets
MOST_NAMED = 30  # in one sentence
MAIN_SHARE = 0.8  # of the squared length of a direction


def findings(analysis: Analysis) -> list[str]:
    """The opening of a report: what matters, by size; then the index; then what was done to the rows."""
    sentences = _of_mixture(analysis) if analysis.is_mixture else []
    if analysis.clearest["p_value"].isna().all():
        sentences.append("No effect could be tested. The notes under the table of effects say why.")
    elif not analysis.adjusted_for.all():
        sentences += [_tally(analysis), *_of_clear_effects(analysis), *_of_other_columns(analysis)]
    # Where no effect is clear, what is sure comes first.
    if not analysis.is_mixture and not (analysis.clear & ~analysis.adjusted_for).any():
        sentences = sentences[1:] + sentences[:1]
    sentences += [*of_subgroups(analysis), *of_interactions(analysis), *of_hazards(analysis)]
    return sentences + _of_first_index(analysis) + of_rows(analysis)


def _of_clear_effects(analysis: Analysis) -> list[str]:
    owners, studied = analysis.owners, ~analysis.adjusted_for
    clear = analysis.listed[(analysis.is_clear & studied[owners])[analysis.listed]]
    largest = pd.Series(analysis.sizes[clear], clear).groupby(owners[clear], sort=False).idxmax()
    leading = largest.to_numpy(int)[: 0 if analysis.is_mixture else MOST_SENTENCES]
    sentences = [_of_effect(analysis, position) for position in leading]
    if others := analysis.in_order(analysis.clear & studied & ~np.isin(np.arange(len(studied)), owners[leading])):
        size = "smaller " * bool(sentences)
        sentences.append(
            f"There is a {size}clear effect of {'each of ' * (len(others) > 1)}{listed(others, MOST_NAMED)}."
        )
    return sentences


def _of_other_columns(analysis: Analysis) -> list[str]:
    """Those that a test or a credible set is sure of, though no mean effect is clear."""
    sentences, studied = [], ~analysis.adjusted_for
    if names := analysis.in_order(analysis.matters & ~analysis.clear & studied):
        sentences.append(
            f"A test that allows for curves and interactions shows that {listed(names, MOST_NAMED)} "
            f"{'matter' if names[1:] else 'matters'}, though not by a clear mean effect."
        )
    if names := analysis.in_order(analysis.singled_out & ~analysis.matters):
        sentences.append(
            f"If few features matter, {listed(names, MOST_NAMED)} {'are' if names[1:] else 'is'} among them, with a "
            f"probability over {analysis.level:.0%}."
        )
    for members in analysis.stand_ins[:MOST_SENTENCES]:
        sentences.append(f"At least one of {listed(members)} matters, but they are too alike to tell which.")
    if (count := len(analysis.stand_ins) - MOST_SENTENCES) > 0:
        sentences.append(f"The same holds of {counted(count, 'further set')} of features.")
    return sentences


def _of_first_index(analysis: Analysis) -> list[str]:
    model = analysis.model
    if not model.n_components_ or analysis.is_mixture or model.link_.kernel:
        return []
    squares = analysis.training.columns.summed(analysis.weight_sizes(0) ** 2)
    order = np.argsort(-squares, kind="stable")
    count = int(np.searchsorted(squares[order].cumsum(), MAIN_SHARE * squares.sum())) + 1
    members = listed(analysis.names_of(order[:count])) if count <= 2 * LEADING else f"many {feature_noun(analysis)}s"
    subject = "One index" if model.n_components_ == 1 else f"The first of {model.n_components_} indices"
    extent = "mostly " * bool(count < np.count_nonzero(squares) and count <= 2 * LEADING)
    sentence = f"{subject} is made {extent}of {members}."
    if (share := share_of_score(model, analysis.training)) is not None:
        sentence += f" The index model carries {share:.0%} of the held-out score of the whole predictor."
    return [sentence]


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
        others_matter = (analysis.matters & own).any() or len(analysis.sets)
        held = " that can be told from those of the others" * bool(total > 1 and others_matter)
        sentence = f"{after}{subject} clear mean effect on {target}{held}."
    return sentence[0].upper() + sentence[1:]


def _after_adjusting(analysis: Analysis) -> str:
    names = listed(analysis.names_of(np.flatnonzero(analysis.adjusted_for)))
    return f"After adjusting for {names}, " * bool(names)


def _change(analysis: Analysis, row: Any, when: str, against: str = "") -> str:
    """The outcome is higher or lower `when` something holds, and perhaps `against` something else."""
    estimate, ends = row["estimate"], np.array([row["lower"], row["upper"]])
    if analysis.scale.is_ratio:
        verb, near = "are" if analysis.scale.is_odds else "is", min(abs(estimate - 1), 1)
        size, joint = f"{verb} {number(estimate, near)} times as high", "as"
    else:
        factor, unit = (100, " percentage points") if is_classifier(analysis.model) else (1, "")
        ends, near = np.sort(factor * np.sign(estimate) * ends), None
        size, joint = f"is {number(factor * abs(estimate))}{unit} {'higher' if estimate > 0 else 'lower'}", "than"
    sentence = f"{_subject(analysis, row)} {size} {when}" + f" {joint} {against}" * bool(against)
    if np.isnan(ends).any():
        return f"{sentence}."
    return f"{sentence} ({100 * analysis.level:g}% interval {number(ends[0], near)} to {number(ends[1], near)})."


def _subject(analysis: Analysis, row: Any) -> str:
    """What an effect changes."""
    model, scale = analysis.model, analysis.scale
    if scale.is_hazard:
        return "The hazard" if scale.is_ratio else "The log hazard"
    if scale.is_cumulative:
        return f"The odds of a higher {analysis.target}"
    if not is_classifier(model):
        return f"The odds of {analysis.outcome}" if scale.is_odds else analysis.outcome
    event = f"{analysis.target} being {row['class'] if 'class' in row else model.classes_[scale.reported[0]]}"
    if not scale.is_ratio:
        return f"The probability of {event}"
    return f"The odds of {event}" + f" rather than {model.reference_}" * ("class" in row)


def _of_effect(analysis: Analysis, position: int) -> str:
    row, name = readable_row(analysis, position), analysis.training.column_labels[analysis.owners[position]]
    if (values := comparison(analysis, position)) is None:
        step = step_text(readable_step(analysis, position))
        return _change(analysis, row, f"for each further {step} of {name}, on average")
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
