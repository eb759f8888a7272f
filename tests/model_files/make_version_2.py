"""Write version 2 model files, with what each should answer. Run it only while version 2 is the current format."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import steinindex
from steinindex import FirstOrderStein, IndexClassifier, IndexRegressor, RobustSparsePCA
from steinindex._cli import main

FOLDER = Path(__file__).parent / "version_2"


def make():
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 4)).round(3), columns=list("abcd"))
    u, noise = X.a - X.b, rng.normal(size=400)
    table = X.assign(site=rng.choice(["north", "south", "west"], 400), flag=rng.random(400) < 0.5)
    y = u + np.cos(2 * X.c) + (table.site == "west") + 0.3 * noise
    table.loc[[1, 30, 50], "a"], table.loc[[2, 40], "b"] = np.nan, -999
    fits = {
        "terms": IndexRegressor(adjust_for=["c", "site"]).fit(table, y),
        "terms_of_classes": IndexClassifier(adjust_for=["site"]).fit(table, np.digitize(y, [-1, 1])),
        "amounts": IndexRegressor().fit(table, np.exp(y / 2 + 0.5 * noise) * (y > -1)),
        "counts": IndexRegressor().fit(table, rng.poisson(np.exp(y / 2) * rng.gamma(2, size=400))),
        "proportions": IndexRegressor().fit(table, rng.binomial(10, 1 / (1 + np.exp(-y))) / 10),
        "dense": IndexRegressor(structure="dense").fit(table, y),
        "several_indices": IndexRegressor().fit(X, u * (X.c + X.d) + 0.3 * noise),
        "first_order": FirstOrderStein().fit(X, y),
        "sparse_pca": RobustSparsePCA(2).fit(X),
    }
    FOLDER.mkdir(exist_ok=True)
    for name, model in fits.items():
        steinindex.save(model, FOLDER / f"{name}.npz", overwrite=True)
    table.assign(y=y).to_csv(path := FOLDER / "table.csv", index=False)
    assert main(["fit", str(path), "--target", "y", "--folds", "0", "--out", str(FOLDER / "out")]) == 0
    (FOLDER / "out" / "model.npz").replace(FOLDER / "command.npz")
    shutil.rmtree(FOLDER / "out")
    fits["command"] = steinindex.load(FOLDER / "command.npz")
    new = table[3:23].assign(d=X.d * np.geomspace(1, 100, 400)[::-1], c=X.c * np.resize([1, 3], 400))
    pd.concat([table[:3].fillna({"a": 0}), new]).to_csv(path, index=False)
    answers, new = {}, pd.read_csv(path)
    for name, model in fits.items():
        method = next(own for own in ("predict_proba", "predict", "transform") if hasattr(model, own))
        answers[name] = np.asarray(getattr(model, method)(new[list(getattr(model, "feature_names_in_", new))]))
    np.savez_compressed(FOLDER / "answers.npz", **answers)


if __name__ == "__main__":
    make()
