"""From findings to HTML. The template escapes every value, and a table escapes its own cells."""

import re
from pathlib import PurePath

from jinja2 import Environment, PackageLoader, StrictUndefined

from steinindex import _prose
from steinindex._describe import members_of
from steinindex._findings import MEASURES, Findings, Scores
from steinindex._report import figures
from steinindex._summary import MOST_SETS, effects_table, shares_table
from steinindex._wording import listed

NOTABLE = 0.02  # a smaller difference in a headline measure is within what another choice of folds would change
ADVICE = re.compile(r" \([^()]*--[a-z][^()]* overrides?\)")  # for whoever typed the command, and not for a reader


def report_html(findings: Findings, first_position: int = 1) -> str:
    """In pictures, features without names stand at their position, counted from `first_position`."""
    environment = Environment(
        loader=PackageLoader("steinindex._report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    sections = [_section(environment, own, first_position) for own in findings.each]
    page = environment.get_template("report.html")
    return page.render(target=listed(findings.targets), sharing=findings.sharing, sections=sections)


def _section(environment: Environment, findings: Findings, first_position: int) -> str:
    """On one response."""
    analysis, model = findings.analysis, findings.model
    assert analysis is not None
    return environment.get_template(
        "section.html"
    ).render(
        target=analysis.target,
        opening=PurePath(findings.opening).name,  # a report is passed on, and the folders are nobody else's business
        classes=listed(getattr(model, "classes_", ())),
        findings=_prose.findings(analysis) + ([_comparison(findings.scores)] if findings.scores else []),
        shares=shares_table(analysis) if analysis.is_mixture and model.n_components_ else None,
        effects=effects_table(analysis),
        model=" ".join(_prose.of_model(analysis)),
        link=analysis.link,
        index_pictures=list(figures.index_pictures(analysis, first_position)),
        lesser_parts=_prose.of_lesser_parts(analysis),
        term_pictures=list(figures.term_pictures(analysis)),
        terms_lead=analysis.terms_lead,
        stand_ins=list(map(members_of, analysis.stand_ins[:MOST_SETS])),
        further_sets=max(len(analysis.stand_ins) - MOST_SETS, 0),
        set_pictures=list(figures.set_pictures(analysis, first_position)),
        scores=findings.scores,
        residual_pictures=list(figures.residual_pictures(analysis)),
        methods=_prose.methods(analysis),
        notes=[ADVICE.sub("", note) for note in findings.notes],
    )


def _comparison(scores: Scores) -> str:
    measure = next(iter(scores.model))
    ours, linear = scores.model[measure], scores.linear[measure]
    verdict = "about as well as" if abs(ours - linear) < NOTABLE else "better than" if ours > linear else "worse than"
    if measure == "r2" and max(ours, linear) < NOTABLE:
        return f"On held-out data neither the model nor a linear one beats the mean: R² {ours:z.2f} and {linear:z.2f}."
    figures = f"{MEASURES[measure]} {ours:z.2f} against {linear:z.2f}"
    return f"On held-out data the model predicts {verdict} a linear model: {figures}."
