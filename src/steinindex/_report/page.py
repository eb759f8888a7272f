"""From findings to HTML. The template escapes every value."""

from importlib.metadata import version
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from steinindex._describe import members_of
from steinindex._findings import MEASURES, Findings, Scores
from steinindex._inference import infer
from steinindex._inference.table import adjusted
from steinindex._report import figures
from steinindex._wording import counted, listed

MOST_FEATURES, MOST_CELLS = 40, 12  # in the table; the heat map tells more of a matrix
FALSE_DISCOVERY_RATE = 0.05
NOTABLE = 0.02  # a smaller difference in R², AUC or accuracy is within what another choice of folds would change
LOSSES = {
    "robust": "The fit discounts rows that lie far from the curve.",
    "poisson": "The target is treated as counts.",
    "negative_binomial": "The target is treated as counts that vary more than Poisson ones.",
    "tweedie": "The target is treated as amounts whose spread grows with their mean.",
    "binomial": "The target is treated as proportions.",
}


def report_html(findings: Findings, first_position: int = 1) -> str:
    """Features without names are called by their position, counted from `first_position`."""
    model, table = findings.model, infer(findings.model, findings.X, findings.y, standardize=True, **findings.per_row)
    names = findings.feature_names
    if first_position == 0 and not isinstance(findings.X, pd.DataFrame):
        names = [str(list(place)) for place in np.ndindex(model.support_.shape)]
    selected = findings.of_owners(model.selected_)
    k, q_values = max(model.n_components_, 1), adjusted(table["p_feature"].to_numpy()[: len(names)])
    table = table.assign(
        feature=names * k,
        q_value=np.tile(q_values, k),
        selected=np.tile(selected, k),
        fitted=model.components_.ravel() if model.n_components_ else np.nan,
        standardized=findings.standardized.to_numpy().T.ravel() if model.n_components_ else np.nan,
    )
    worthy = selected | (q_values < FALSE_DISCOVERY_RATE)
    order = np.argsort(table["p_feature"].to_numpy()[: len(names)], kind="stable")
    columns = (order[worthy[order]] if worthy.any() else order[:5])[
        : MOST_FEATURES if model.support_.ndim == 1 else MOST_CELLS
    ]
    shown = table.iloc[(columns[:, None] + len(names) * np.arange(k)).ravel()]
    footnotes = [note for note in dict.fromkeys(shown["note"]) if note]

    environment = Environment(
        loader=PackageLoader("steinindex._report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"score": _score, "number": _number, "p_value": _p_value, "counted": counted}
    return environment.get_template(
        "report.html"
    ).render(
        findings=findings,
        model=model,
        opening=PurePath(findings.opening).name,  # a report is passed on, and the folders are nobody else's business
        version=version("steinindex"),
        classes=listed(getattr(model, "classes_", ())),
        summary=_summary(findings, [names[j] for j in order if selected[j]]),
        evidence=_evidence(q_values, selected),
        features=[shown.iloc[start : start + k].to_dict("records") for start in range(0, len(shown), k)],
        has_intervals=shown["estimate"].notna().any(),
        omitted=max(int(worthy.sum()) - len(columns), 0),
        footnotes=footnotes,
        measures=MEASURES,
        coefficient_pictures=list(figures.coefficient_pictures(findings, shown, first_position)),
        link_pictures=list(figures.link_pictures(findings)),
        stand_ins=list(map(members_of, findings.stand_ins)),
        set_pictures=list(figures.set_pictures(findings, first_position)),
        term_pictures=list(figures.term_pictures(findings)),
        residual_pictures=list(figures.residual_pictures(findings)),
    )


def _summary(findings: Findings, strongest: list[str]) -> list[str]:
    model, sentences = findings.model, [findings.headline]
    if strongest:
        sentences.append(f"In order of evidence: {listed(strongest, 8)}.")
    link = f"Link: {findings.link}. " * bool(model.n_components_)
    if model.support_.any() and (words := link + LOSSES.get(model.loss_, "")):
        sentences.append(words)
    if findings.scores is not None:
        sentences.append(_comparison(findings.scores))
    return sentences


def _comparison(scores: Scores) -> str:
    measure = next(iter(scores.model))
    ours, linear = scores.model[measure], scores.linear[measure]
    verdict = "about as well as" if abs(ours - linear) < NOTABLE else "better than" if ours > linear else "worse than"
    if measure == "r2" and max(ours, linear) < NOTABLE:
        return f"On held-out data neither it nor a linear model beats the mean: R² {ours:z.2f} and {linear:z.2f}."
    return (
        f"On held-out data it predicts {verdict} a linear model: {MEASURES[measure]} {ours:z.2f} against {linear:z.2f}."
    )


def _evidence(q_values: Any, selected: Any) -> str:
    if np.isnan(q_values).all():
        return "No feature could be tested."
    passing, rate = q_values < FALSE_DISCOVERY_RATE, f"at a false discovery rate of {FALSE_DISCOVERY_RATE:.0%}"
    if not passing.any():
        return f"No feature is significant on its own {rate}."
    sentence = f"{counted(int(passing.sum()), 'feature')} {'is' if passing.sum() == 1 else 'are'} significant {rate}."
    if doubtful := int((selected & ~passing).sum()):
        sentence += (
            f" Of those selected, {doubtful:,} {'is' if doubtful == 1 else 'are'} not: the evidence is weak, or"
            " correlated features would do as well."
        )
    return sentence


def _number(value: float) -> str:
    return "–" if np.isnan(value) else f"{value:#.3g}".rstrip(".").replace("-", "−") if value else "0"


def _score(value: float, measure: str) -> str:
    return _number(value) if measure == "rmse" else f"{value:z.3f}".replace("-", "−")


def _p_value(value: float) -> str:
    return "–" if np.isnan(value) else "< 0.0001" if value < 1e-4 else f"{value:#.2g}"
