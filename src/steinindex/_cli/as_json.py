"""Findings as the plain values that `--json` prints."""

import json
import math
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from steinindex._common.aliases import Array
from steinindex._scoring.measures import Scores
from steinindex._tables import Dataset
from steinindex._text import sentences
from steinindex._text.description import what_was_found
from steinindex._text.findings import Findings, ResponseFindings
from steinindex._text.methods import methods

LEAST_PROBABILITY = 0.001  # that a feature matters, for it to be listed


def json_text(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def sizes(dataset: Dataset, model: Any) -> dict[str, int]:
    n_rows, *shape = dataset.encoded.shape
    return {"n_samples": n_rows, "n_features": math.prod(shape), "n_components": len(model.components_)}


def fit_summary(findings: Findings) -> dict[str, Any]:
    model, dataset = findings.model, findings.dataset
    each = [_of_response(own, dataset) for own in findings.responses]
    if not findings.has_several:
        return each[0]
    return sizes(dataset, model) | {
        "found": findings.sharing,
        "shares_indices": dict(zip(findings.targets, model.shares_indices_.tolist(), strict=True)),
        "responses": dict(zip(findings.targets, each, strict=True)),
        "notes": dataset.notes,
    }


def _of_response(findings: ResponseFindings, dataset: Dataset) -> dict[str, Any]:
    analysis, selected = findings.analysis, findings.selected
    model, names = analysis.model, analysis.training.labels
    listed, columns = [names[position] for position in analysis.listed], analysis.training.column_labels
    probabilities = analysis.fine_mapping.probabilities

    def of_selected(values: Array) -> dict[str, list[float]]:
        return {names[position]: values[position].tolist() for position in selected}

    def rows_of(table: pd.DataFrame, wanted: Array) -> list[dict[str, Any]]:
        return _records(table[np.isin(table.index % len(names), wanted)])

    return sizes(dataset, model) | {
        "coefficients": of_selected(findings.coefficients),
        "standardized_coefficients": of_selected(analysis.standardized),
        "target": analysis.target,
        "task": "classification" if is_classifier(model) else "survival" if dataset.is_survival else "regression",
        "classes": model.classes_.tolist() if is_classifier(model) else None,
        "order": None if getattr(model, "order_", None) is None else model.order_.tolist(),
        "structure": model.structure_,
        "rank": model.rank_ and int(model.rank_),
        "loss": model.loss_,
        "findings": sentences.findings(analysis),
        "scale": analysis.scale_name,
        "effects": rows_of(analysis.effects, analysis.listed),
        "subgroups": None if (table := analysis.subgroups) is None else _records(table[table["feature"].isin(listed)]),
        "interactions": _records(analysis.interactions),
        "proportional_hazards": None if analysis.hazards is None else _records(analysis.hazards),
        "weights": rows_of(analysis.weights.dropna(subset="estimate"), selected),
        "index_effects": _records(analysis.index_effects) if analysis.is_mixture else None,
        "shares": _records(analysis.shares) if analysis.has_shares else None,
        "found": what_was_found(model),
        "members": model.members_,
        "held_out_scores": model.held_out_scores_,
        "link": analysis.link,
        "terms": dict(zip(analysis.names_of(analysis.terms), map(analysis.term_shape, analysis.terms), strict=True)),
        "credible_sets": analysis.stand_ins,
        "sets": _records(analysis.sets),
        "probabilities": {
            columns[j]: float(probabilities[j]) for j in np.flatnonzero(probabilities >= LEAST_PROBABILITY)
        },
        "methods": methods(analysis),
        "cross_validation": findings.scores and _of_scores(findings.scores),
        "notes": dataset.notes,
    }


def _of_scores(scores: Scores) -> dict[str, Any]:
    plain = {key: getattr(scores, key) for key in ("folds", "rows", "grouped", "model", "linear")}
    return plain | {
        "std_errors": {name: own if math.isfinite(own) else None for name, own in scores.std_errors.items()}
    }


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """With null for a number that JSON lacks. Indices count from 1."""
    table = table.assign(component=table["component"] + 1) if "component" in table else table
    table = table.replace([np.inf, -np.inf], np.nan)
    return table.astype(object).where(table.notna(), None).to_dict("records")
