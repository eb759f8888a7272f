"""Write version 3 files of stacks, with all that each should answer.

Run `python -m model_files.make_version_3` in tests/, with commit 24bce29 installed.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from model_files.make_version_2_kinds import every_answer

from steinindex import IndexClassifier, IndexRegressor, IndexSurvival, save

FOLDER = Path(__file__).parent / "version_3"
NAMES = "steps", "counts", "classes", "survival", "responses"


def make():
    warnings.simplefilter("ignore")
    rng, n = np.random.default_rng(0), 200
    X = pd.DataFrame((0.6 * rng.normal(size=(n, 1)) + 0.8 * rng.normal(size=(n, 3))).round(3), columns=list("abc"))
    X["arm"] = rng.choice(["x", "y", "z"], n)
    u, noise = X.a - X.b + (X.arm == "z"), rng.normal(size=n)
    steps, counts = u + 2 * (X.a > 0) * (X.c > 0) + 0.3 * noise, rng.poisson(np.exp(u / 2))
    entry, time = rng.uniform(0, 0.2, n).round(1), rng.exponential(np.exp(-u)).round(1) + 0.1
    times = {"event": time < 3, "time": entry + time.clip(max=3), "entry": entry}
    times["stratum"] = rng.choice(["north", "south"], n)
    X.loc[[2, 40, 90], "a"], X.loc[[5, 60], "b"] = np.nan, -999
    fits = [
        IndexRegressor().fit(X, steps),
        IndexRegressor().fit(X, counts),
        IndexClassifier().fit(X, np.digitize(steps, [0, 1.5])),
        IndexSurvival(adjust_for=["arm"]).fit(X, pd.DataFrame(times)),
        IndexRegressor().fit(X, pd.DataFrame({"level": steps.mask(X.index < 20), "count": counts})),
    ]
    FOLDER.mkdir(exist_ok=True)
    X[:12].assign(c=X.c * np.resize([1, 4], n)).to_csv(FOLDER / "table.csv", index=False)
    answers = {}
    for name, model in zip(NAMES, fits, strict=True):
        save(model, FOLDER / f"{name}.npz", overwrite=True)
        answers |= every_answer(name, model, pd.read_csv(FOLDER / "table.csv"))
    np.savez_compressed(FOLDER / "answers.npz", **answers)


if __name__ == "__main__":
    make()
