"""What to call the response, and what a model predicts of it."""

from typing import Any


def target_name(model: Any, y: Any, response: Any = None) -> str:
    """What to call y, or one of several responses."""
    if response is not None:
        return response if isinstance(response, str) else f"response {response}"
    return "survival" if getattr(model, "loss_", None) == "cox" else str(getattr(y, "name", None) or "y")


def outcome_of(model: Any, target: str, has_exposure: bool) -> str:
    """What the link predicts."""
    if model.loss_ == "cox":
        return "log hazard"
    if model.loss_ == "ordinal":
        return f"log odds of a higher {target}"
    if (classes := getattr(model, "classes_", None)) is None:
        return target + " per unit of exposure" * has_exposure
    return f"probability of {classes[1]}" if len(classes) == 2 else "probability"
