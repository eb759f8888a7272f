"""Write the version 1 model files beside this script, with what each should answer.

They stand for users' saved models: once version 1 is released, never write them again.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import steinindex
from steinindex._cli import main

FOLDER = Path(__file__).parent / "version_1"


def answer(model, X):
    return next(getattr(model, name) for name in ("predict_proba", "predict", "transform") if hasattr(model, name))(X)


def make():
    rng = np.random.default_rng(0)
    X = rng.gamma(5, size=(200, 6)).round(3)
    y = np.tanh((X[:, 0] - X[:, 1]) / 3) + 0.1 * rng.normal(size=len(X))
    models = {
        "regressor": steinindex.IndexRegressor().fit(X, y),
        "classifier": steinindex.IndexClassifier().fit(X, np.where(y > 0, "high", "low")),
        "first_order": steinindex.FirstOrderStein(density=stats.gamma(5)).fit(X, y),
        "second_order": steinindex.SecondOrderStein().fit(X, y**2),
        "sparse_pca": steinindex.RobustSparsePCA(2).fit(X),
    }
    for name, model in models.items():
        steinindex.save(model, FOLDER / f"{name}.npz", overwrite=True)
    answers = {name: answer(model, X[:20]) for name, model in models.items()}

    site = rng.choice(["north", "south", "west"], len(X))
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "site": site, "y": (y + (site == "west")).round(3)})
    frame.loc[3, "a"] = np.nan
    frame.to_csv(table := FOLDER / "table.csv", index=False)
    assert main(["fit", str(table), "--target", "y", "--out", str(FOLDER / "out")]) == 0
    (FOLDER / "out" / "model.npz").replace(FOLDER / "command.npz")
    shutil.rmtree(FOLDER / "out")
    frame[:20].to_csv(table, index=False)
    answers["command"] = steinindex.load(FOLDER / "command.npz").predict(frame[:20])
    np.savez(FOLDER / "answers.npz", X=X[:20], **answers)


if __name__ == "__main__":
    make()
