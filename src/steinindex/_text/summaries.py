"""`summary`."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from steinindex._analysis.analysis import Analysis
from steinindex._analysis.naming import target_name
from steinindex._estimators.trainings import Trainings, stacked
from steinindex._estimators.validation import require_share
from steinindex._text import sentences
from steinindex._text.description import members_of, of_lesser_parts, of_model, sharing
from steinindex._text.layout import TextTable, paragraph_html, paragraph_text
from steinindex._text.methods import methods
from steinindex._text.tables import effects_table, shares_table, subgroups_table, weights_table

MOST_SETS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `summary` returns. It prints as text, and shows as HTML in a notebook.

    Attributes
    ----------
    effects : pandas.DataFrame
        The whole table of `effects`.
    findings : list of str
        The main results, in sentences.
    methods : str
        A paragraph on what was fitted, adjusted for and left out.
    """

    effects: pd.DataFrame
    findings: list[str]
    methods: str
    _parts: list[TextTable | str]

    def __repr__(self) -> str:
        return "\n\n".join(own.text() if isinstance(own, TextTable) else paragraph_text(own) for own in self._parts)

    def _repr_html_(self) -> str:
        paragraphs = (own.html() if isinstance(own, TextTable) else paragraph_html(own) for own in self._parts)
        return "<div>\n" + "\n".join(paragraphs) + "\n</div>"


def summary(
    model: Any,
    X: Any,
    y: Any,
    *,
    level: float = 0.95,
    scale: str | None = None,
    by: Any = None,
    between: Any = None,
    prior: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    exposure: Any = None,
) -> Summary:
    """What a fit found: the findings by size, the index with its weights and its curve, and each feature's effect.

    A long table lists only the features that are selected or significant. With `positive=True` the effect of the whole
    index and its shares come first.

    Parameters
    ----------
    model, X, y, level, scale, by, between, sample_weight, groups, exposure
        As for `effects`. The scale is "ratio" for survival and ordered classes, and otherwise "response", unless it
        is given. `by` adds a table of the subgroups to that of all rows.
    prior : array, optional
        As for `credible_sets`.

    Returns
    -------
    Summary
        It prints as text, and shows as HTML in a notebook. Its `effects` is the whole table as a frame, its `findings`
        are sentences, and its `methods` is a paragraph on what was fitted, adjusted for and left out.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from steinindex import IndexRegressor, summary
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> "for each further unit of bmi" in summary(IndexRegressor().fit(X, y), X, y).findings[1]
    True
    """
    require_share("level", level)
    trainings = Trainings.of(model, X, y, sample_weight, groups, exposure)
    options: dict[str, Any] = {"scale_name": scale, "level": level, "has_exposure": exposure is not None}
    options |= {"by": by, "between": between, "prior": prior}
    analyses = Analysis.of_each(trainings, target_name(trainings.model, y), **options)
    if not trainings.names:
        return summary_of(analyses[0])
    opening, each = sharing(trainings.model, [own.target for own in analyses]), list(map(summary_of, analyses))
    effects = stacked([(name, own.effects) for name, own in zip(trainings.names, each, strict=True)])
    parts = [part for analysis, own in zip(analyses, each, strict=True) for part in (heading(analysis), *own._parts)]
    findings, paragraphs = [line for own in each for line in own.findings], "\n\n".join(own.methods for own in each)
    return Summary(effects.reset_index(drop=True), [opening, *findings], paragraphs, [opening, *parts])


def heading(analysis: Analysis) -> str:
    """Of the part on one of several responses."""
    return f"== {analysis.target} =="


def summary_of(analysis: Analysis) -> Summary:
    model, findings = analysis.model, sentences.findings(analysis)
    parts: list[TextTable | str | None] = ["\n".join(findings)]
    if analysis.has_shares:
        parts.append(shares_table(analysis))
    parts.append(" ".join(of_model(analysis)))
    if analysis.n_leading and not (analysis.is_mixture or model.structure_ == "low_rank"):
        parts.append(weights_table(analysis))
    if analysis.n_leading:
        parts.append(f"Link: {analysis.link}.")
    if terms := analysis.leading_terms:
        lines = [f"  {analysis.training.column_labels[column]}: {analysis.term_shape(column)}" for column in terms]
        parts.append("\n".join(["Terms, the strongest first:", *lines]))
    parts += [of_lesser_parts(analysis), effects_table(analysis), subgroups_table(analysis)]
    if analysis.stand_ins:
        title = f"These cannot be told apart. On each line one matters, with a probability of {analysis.level:.0%}:"
        parts.append("\n".join([title, *_at_most([f"  {members_of(own)}" for own in analysis.stand_ins], MOST_SETS)]))
    return Summary(analysis.effects, findings, methods(analysis), list(filter(None, parts)))


def _at_most(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most + 1 else [*lines[:most], f"  and {len(lines) - most:,} more"]
