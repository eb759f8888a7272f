"""Words that depend on what is spoken of."""

from steinindex._analysis.analysis import Analysis


def feature_noun(analysis: Analysis) -> str:
    return "feature" if analysis.model.support_.ndim == 1 else "cell"


def has(count: int) -> str:
    return "has" if count == 1 else "have"
