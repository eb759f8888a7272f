"""Held-out scores as a table and as a sentence."""

from steinindex._common.wording import counted, number
from steinindex._scoring.measures import Scores
from steinindex._text.layout import TextTable

MEASURES = {
    "r2": "R²",
    "rmse": "RMS error",
    "auc": "AUC",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "concordance": "concordance",
}
NOTABLE = 0.02  # a smaller difference in a headline measure is within what another choice of folds would change
CLEAR_ERRORS = 2  # standard errors of the difference


def scores_table(scores: Scores) -> TextTable:
    rows = []
    for name, measures, kind in ("this model", scores.model, "model"), ("linear model", scores.linear, "linear"):
        first, *others = (number(value) if key == "rmse" else _decimals(value) for key, value in measures.items())
        rows.append([name, first, _decimals(scores.std_errors[kind]), *others])
    first, *others = (MEASURES[key] for key in scores.model)
    unit = "groups" if scores.grouped else "rows"
    title = f"On held-out {unit}, with the whole fit repeated in {scores.folds} folds:"
    if scores.is_partial:
        rows_of = f"{scores.rows:,} rows of held-out groups" if scores.grouped else f"{scores.rows:,} held-out rows"
        title = f"On {rows_of}, with the whole fit repeated without them ({counted(scores.folds, 'fold')} sufficed):"
    return TextTable(title, ["", first, "std. error", *others], rows)


def against_linear(scores: Scores) -> str:
    measure = scores.headline
    ours, linear = scores.model[measure], scores.linear[measure]
    if measure == "r2" and max(ours, linear) < NOTABLE:
        figures = f"R² {ours:z.2f} and {linear:z.2f}"
        return f"On held-out data neither the model nor a linear one clearly beats the mean: {figures}."
    if abs(ours - linear) < NOTABLE:
        verdict = "predicts about as well as"
    elif abs(ours - linear) > CLEAR_ERRORS * scores.std_errors["difference"]:
        verdict = "predicts better than" if ours > linear else "predicts worse than"
    else:
        verdict = "cannot be told from"
    return (
        f"On held-out data the model {verdict} a linear model: {MEASURES[measure]} {ours:z.2f} against {linear:z.2f}."
    )


def _decimals(value: float) -> str:
    return f"{value:z.3f}".replace("-", "−").replace("nan", "–")
