"""Sentences on what a reviewer asks next: subgroups, interactions and proportional hazards."""

import numpy as np

from steinindex._analysis.analysis import LEADING, Analysis
from steinindex._common.wording import listed, p_text
from steinindex._inference.estimates import adjusted

SCALES = {"exp": " on the log scale", "softplus": " on the softplus scale", "expit": " in the log odds"}
SCALES |= dict.fromkeys(["softmax", "cumulative_logit"], " in the log odds")


def of_subgroups(analysis: Analysis) -> list[str]:
    if (table := analysis.subgroups) is None:
        return []
    table = table[~table["feature"].isin(np.array(analysis.training.labels)[analysis.adjusted_for[analysis.owners]])]
    tests = table.drop_duplicates([name for name in ("class", "feature") if name in table]).sort_values(
        "p_heterogeneity"
    )
    differing = tests["feature"][adjusted(tests["p_heterogeneity"].to_numpy()) < 1 - analysis.level].unique()
    if not len(differing):
        return [f"No effect differs clearly between the subgroups of {analysis.by_name}."]
    subject = f"effects of {listed(differing)} differ" if len(differing) > 1 else f"effect of {differing[0]} differs"
    return [f"The {subject} between the subgroups of {analysis.by_name}."]


def of_interactions(analysis: Analysis) -> list[str]:
    if not len(table := analysis.clear_pairs):
        return []
    pairs = (f"{feature} with {other}" for feature, other in zip(table["feature"], table["other"], strict=True))
    scale = " in the log hazard" if analysis.scale.is_hazard else SCALES.get(analysis.model.link_.inverse_link, "")
    opening = "There is a clear interaction" if len(table) == 1 else "There are clear interactions"
    return [f"{opening}{scale}, of {listed(pairs, LEADING + 2)}."]


def of_hazards(analysis: Analysis) -> list[str]:
    """The joint test and the columns' own share the level."""
    if (table := analysis.hazards) is None:
        return []
    columns, p_joint, bar = table.iloc[:-1].sort_values("p_value"), table["p_value"].iloc[-1], (1 - analysis.level) / 2
    names = columns["feature"][adjusted(columns["p_value"].to_numpy()) < bar].tolist()
    if not (names or p_joint < bar):
        return []
    which = (
        f" for {listed(names)}, so {'their ratios are averages' if names[1:] else 'its ratio is an average'} over time"
    )
    joint = p_text(p_joint)
    return [f"The hazards are not proportional{which * bool(names)} (joint p {'= ' * (joint[0] != '<')}{joint})."]
