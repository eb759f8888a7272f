"""The model in plain sentences: its indices, its terms, and the features that they use."""

from typing import Any

import numpy as np

from steinindex._analysis.analysis import Analysis
from steinindex._common.linalg import weighted_mean
from steinindex._common.wording import counted, listed
from steinindex._estimators.training import Training
from steinindex._text.grammar import has

LEAST_LEAD = 0.02
MEMBERS = {
    "constant": "a constant",
    "short list": "a short list of features",
    "ridge": "a ridge fit",
    "prior": "shrunk weights",
    "terms": "a curve for each feature",
    "kernel": "a kernel",
}


def what_was_found(model: Any) -> str:
    """A sentence on the indices, the terms and the columns that they use."""
    total = counted(model.support_.size, "feature" if model.support_.ndim == 1 else "cell")
    if model.n_components_ == 0 and model.terms_:
        return f"No index, but a term of its own for {len(model.terms_):,} of {total}."
    if model.n_components_ == 0:
        return "Nothing explains the target better than chance would, so there is no index to report."
    one = model.n_components_ == 1
    subject = "One index" if one else f"{model.n_components_} indices"
    subject += f" and {counted(len(model.terms_), 'term')}" * bool(model.terms_)
    if model.structure_ == "low_rank":
        shape = " × ".join(map(str, model.support_.shape))
        return f"{subject}, with {shape} coefficients of rank {model.rank_}."
    used = int(model.support_.sum())
    if model.structure_ == "kernel":
        terms = counted(len(model.terms_), "term")
        return f"{terms}, and {model.n_components_} indices for the interactions, using {used:,} of {total}."
    if model.structure_ == "dense" and used != model.selected_.sum():
        share = "all" if used == model.support_.size else f"{used:,} of"
        return f"{subject}, spread over {share} {total}, with shrunk weights."
    return f"{subject}, using {used:,} of {total}."


def sharing(model: Any, names: list[str]) -> str:
    """A sentence on which of several responses share their indices."""
    shares, members = model.shares_indices_, list(model.estimators_.values())
    together, apart = (listed(name for name, own in zip(names, shares, strict=True) if own == side) for side in (1, 0))
    if not shares.any():
        return "Each response is predicted better by a model of its own than by indices that they would share."
    first, subject = (
        members[shares.argmax()],
        f"All {len(names)} responses" if len(names) > 2 and shares.all() else together,
    )
    rest = f" A model of its own does better for {apart}." * bool(apart)
    if not (k := first.n_components_):
        return f"No shared index explains {together} better than chance would.{rest}"
    used = counted(int(first.components_.any(axis=0).sum()), "coefficient")
    indices = f"{'one index' if k == 1 else f'{k} indices'} of {used}"
    if shares.sum() == 1:
        return f"The model of {together} has {indices}, found from all the responses.{rest}"
    return f"{subject} share {indices}, and each has its own link.{rest}"


def of_model(analysis: Analysis) -> list[str]:
    """What predicts, and why that need not be the same as what has a clear effect."""
    model, own = analysis.model, ~analysis.adjusted_for
    used, matters = model.support_.ravel() & own, analysis.matters
    unused = np.flatnonzero(analysis.clear & own & ~used)
    if len(unused) and not model.support_.any():
        return ["Taken together the effects are too small to give an index.", *of_stack(model)]
    found = what_was_found(model)
    sentences = [f"The index model has {found[0].lower()}{found[1:]}" if model.support_.any() else found]
    if len(unused):
        sentences.append(
            f"It leaves out {listed(analysis.names_of(unused))}, which {has(len(unused))} a clear effect all the "
            "same: effects are measured with every feature, and an index keeps only the strongest."
        )
    count = int((used & ~matters).sum())
    if model.structure_ in ("sparse", "additive") and count and analysis.effects["p_value"].notna().any():
        sentences.append(
            f"Of those that it uses, {count:,} {has(count)} no clear effect alone, as happens when effects are small "
            "or features are correlated."
        )
    return sentences + of_stack(model)


def of_stack(model: Any) -> list[str]:
    """How much the index model leaves out, if other members help to predict."""
    shares, alone, mixed = model.members_, model.held_out_scores_["index"], model.held_out_scores_["stack"]
    if shares["index"] == 1:
        return []
    measure = {"log_loss": "an accuracy", "ordinal": "an accuracy", "cox": "a concordance"}.get(model.loss_, "an R²")
    subject = "the index model" if model.support_.any() else "a constant"
    members = listed(f"{MEMBERS.get(name, subject)} ({share:.0%})" for name, share in shares.items() if share >= 0.005)
    return [
        f"Predictions mix {members}.",
        f"On held-out rows {subject} alone has {measure} of {alone:z.2f}, and the mix {mixed:z.2f}.",
    ]


def share_of_score(model: Any, training: Training) -> float | None:
    """How much of the stack's held-out lead over a constant the index model has. None if there is none to share."""
    chance = 0.5 if model.loss_ == "cox" else 0.0
    if training.likelihood.is_of_classes and training.numeric is None:
        chance = float(weighted_mean(training.indicators, training.weights).max())
    alone, mixed = (model.held_out_scores_[name] - chance for name in ("index", "stack"))
    return float(np.clip(alone / mixed, 0, 1)) if model.members_["index"] < 1 and mixed > LEAST_LEAD else None


def of_lesser_parts(analysis: Analysis) -> str:
    """The indices and terms that are not described one by one."""
    count, terms = (
        analysis.model.n_components_ - analysis.n_leading,
        analysis.terms[len(analysis.leading_terms) :],
    )
    parts = [f"{count:,} {'further ' * bool(analysis.n_leading)}{'index' if count == 1 else 'indices'}"] * bool(count)
    parts += [f"the term{'s' * (len(terms) > 1)} of {listed(analysis.names_of(np.array(terms, int)), 8)}"] * bool(terms)
    return f"Less is added by {', and by '.join(parts)}." * bool(parts)


def members_of(probabilities: dict[str, float]) -> str:
    """A credible set in words."""
    return listed((f"{name} ({share:.0%})" for name, share in probabilities.items()), conjunction="or")
