"""From findings to HTML. The template escapes every value, and a table escapes its own cells."""

import re
from pathlib import PurePath
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from steinindex._common.wording import listed
from steinindex._report import figures
from steinindex._tables import Dataset
from steinindex._text import sentences
from steinindex._text.description import members_of, of_lesser_parts, of_model
from steinindex._text.findings import Findings, ResponseFindings
from steinindex._text.methods import methods
from steinindex._text.scores import against_linear, scores_table
from steinindex._text.summaries import MOST_SETS
from steinindex._text.tables import effects_table, shares_table, subgroups_table

ADVICE = re.compile(r" \([^()]*--[a-z][^()]* overrides?\)")  # for whoever typed the command, and not for a reader


def report_html(findings: Findings, first_position: int = 1) -> str:
    """In pictures, features without names stand at their position, counted from `first_position`."""
    environment = Environment(
        loader=PackageLoader("steinindex._report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    section = environment.get_template("section.html")
    sections = [section.render(_contents(own, findings.dataset, first_position)) for own in findings.responses]
    page = environment.get_template("report.html")
    return page.render(target=listed(findings.targets), sharing=findings.sharing, sections=sections)


def _contents(findings: ResponseFindings, dataset: Dataset, first_position: int) -> dict[str, Any]:
    """Of the section on one response."""
    analysis, scores = findings.analysis, findings.scores
    source = PurePath(dataset.source).name  # a report is passed on, and the folders are nobody else's business
    return {
        "target": analysis.target,
        "opening": ": ".join(filter(None, [source, dataset.size])),
        "classes": listed(getattr(analysis.model, "classes_", ())),
        "findings": sentences.findings(analysis) + ([against_linear(scores)] if scores else []),
        "scores": scores and scores_table(scores),
        "methods": methods(analysis),
        "notes": [ADVICE.sub("", note) for note in dataset.notes],
        "shares": shares_table(analysis) if analysis.has_shares else None,
        "effects": effects_table(analysis),
        "subgroups": subgroups_table(analysis),
        "pair_pictures": list(figures.pair_pictures(analysis)),
        "model": " ".join(of_model(analysis)),
        "link": analysis.link,
        "index_pictures": list(figures.index_pictures(analysis, first_position)),
        "lesser_parts": of_lesser_parts(analysis),
        "term_pictures": list(figures.term_pictures(analysis)),
        "stand_ins": list(map(members_of, analysis.stand_ins[:MOST_SETS])),
        "further_sets": max(len(analysis.stand_ins) - MOST_SETS, 0),
        "set_pictures": list(figures.set_pictures(analysis, first_position)),
        "residual_pictures": list(figures.residual_pictures(analysis)),
    }
