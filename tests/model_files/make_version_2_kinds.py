"""Write version 2 files of kernel, survival and several-response models, with all that each should answer.

Run it only while version 2 is the current format.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from steinindex import IndexClassifier, IndexRegressor, IndexSurvival, save

FOLDER = Path(__file__).parent / "version_2" / "kinds"
# What each model is kept for.
KINDS = {
    "kernel": lambda model: model.structure_ == "kernel",
    "kernel_of_classes": lambda model: model.structure_ == "kernel" and len(model.classes_) == 3,
    "survival": lambda model: list(model.baselines_) == ["north", "south"] and model.terms_,
    "responses": lambda model: len(set(model.loss_)) == 2 and model.terms_,
}
METHODS = "predict_proba", "predict", "transform", "predict_terms", "predict_interval"


def every_answer(name, model, X):
    answers = {method: getattr(model, method)(X) for method in METHODS if hasattr(model, method)}
    if isinstance(model, IndexSurvival):
        answers["predict_survival"] = model.predict_survival(X, [0.2, 1, 5], np.resize(["north", "south"], len(X)))
    return {f"{name}.{method}": np.asarray(answer) for method, answer in answers.items()}


def make():
    rng, n = np.random.default_rng(0), 300
    X = pd.DataFrame((0.6 * rng.normal(size=(n, 1)) + 0.8 * rng.normal(size=(n, 4))).round(3), columns=list("abcd"))
    X["arm"] = rng.choice(["x", "y", "z"], n)
    u, up, noise = X.a - X.b + (X.arm == "z"), X[list("abcd")] > 0, rng.normal(size=n)
    steps = 2 * up.a * up.b - 2 * up.c * up.d * (X.arm != "y") + 0.3 * noise
    entry, time = rng.uniform(0, 0.2, n).round(1), rng.exponential(np.exp(-u)).round(1) + 0.1
    times = {"event": time < 3, "time": entry + time.clip(max=3), "entry": entry}
    times["stratum"] = rng.choice(["north", "south"], n)
    responses = {"level": (u + 0.5 * noise).mask(X.index < 30), "count": rng.poisson(np.exp(u / 2))}
    fits = {
        "kernel": IndexRegressor().fit(X, steps),
        "kernel_of_classes": IndexClassifier().fit(X, np.digitize(steps, [-0.3, 0.3])),
        "survival": IndexSurvival(adjust_for=["arm"]).fit(X, pd.DataFrame(times)),
        "responses": IndexRegressor(adjust_for=["arm"]).fit(X, pd.DataFrame(responses)),
    }
    FOLDER.mkdir(exist_ok=True)
    X[:12].assign(a=X.a * np.resize([1, 3], n), c=X.c.mask(X.index == 2)).to_csv(FOLDER / "table.csv", index=False)
    answers = {}
    for name, model in fits.items():
        assert KINDS[name](model), name
        save(model, FOLDER / f"{name}.npz", overwrite=True)
        answers |= every_answer(name, model, pd.read_csv(FOLDER / "table.csv"))
    np.savez_compressed(FOLDER / "answers.npz", **answers)


if __name__ == "__main__":
    make()
