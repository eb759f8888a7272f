"""Write further kinds of version 1 model file, with what each should answer. Run it on commit 945337f alone."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import steinindex
from steinindex import FirstOrderStein, IndexClassifier, IndexRegressor, densities
from steinindex._cli import main

FOLDER = Path(__file__).parent / "version_1" / "kinds"


def answer(model, X):
    return next(getattr(model, name) for name in ("predict_proba", "predict", "transform") if hasattr(model, name))(X)


def make():
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(400, 6)).round(3), rng.normal(size=400)
    new = np.vstack([X[:15], 4 * X[:10], 100 * X[:5]])  # the later rows test the extrapolation
    u, v = X[:, 0] - X[:, 1], X[:, 2] + X[:, 3]
    frame = pd.DataFrame(X, columns=list("abcdef"))
    joint = [densities.MultivariateT(), densities.GaussianCopula(), densities.GaussianMixture(2)]
    fits = {
        "several_indices": (IndexRegressor(cv=KFold(3)), X, u * v + 0.3 * noise),
        "dense": (IndexRegressor(structure="dense"), X, np.tanh(X.sum(axis=1) / 2) + 0.2 * noise),
        "monotone": (IndexRegressor(link="monotone"), X, np.exp(u / 2) + 0.2 * noise),
        "linear": (IndexRegressor(link="linear", always_include=[5]), X, u + noise),
        "robust": (IndexRegressor(), X, u + rng.standard_cauchy(400)),
        "poisson": (IndexRegressor(loss="poisson"), X, rng.poisson(np.exp(u / 2))),
        "low_counts": (IndexRegressor(), X, rng.poisson(np.exp(u / 2 - 1))),
        "low_rank": (IndexRegressor(rank=1), X.reshape(-1, 2, 3), u + 0.3 * noise),
        "many_classes": (IndexClassifier(), X, (3 * X[:, :5] + rng.gumbel(size=(400, 5))).argmax(axis=1)),
        "no_signal": (IndexRegressor(), X, noise),
        "no_signal_classes": (IndexClassifier(), X, noise > 0),
        "frame": (IndexRegressor(always_include=["f"]).set_output(transform="pandas"), frame, u**2 + noise),
        "pipeline": (make_pipeline(StandardScaler(), IndexRegressor(density=stats.norm())), X, u + noise),
        "estimated_density": (FirstOrderStein(density=densities.ScoreMatching().fit(X)), X, u + noise),
        **{type(own).__name__: (FirstOrderStein(density=own.fit(X)), X, u + noise) for own in joint},
    }
    answers = {}
    for name, (model, given, y) in fits.items():
        steinindex.save(model.fit(given, y), FOLDER / f"{name}.npz", overwrite=True)
        rows = pd.DataFrame(new, columns=frame.columns) if given is frame else new.reshape(-1, *given.shape[1:])
        answers[name] = answer(model, rows)

    site = rng.choice(["north", "south", "west", ""], 400)
    table = frame[["a", "b"]].assign(site=site, flag=noise > 0, day=pd.date_range("2024-01-01", periods=400))
    table["y"] = np.where(u + (site == "west") + (noise > 0) + np.arange(400) / 200 > 1.5, "ill", "well")
    table.loc[3, "a"] = np.nan
    table.to_csv(path := FOLDER / "table.csv", index=False)
    for name, line in {
        "command_classes": f"fit {path} --target y --folds 0",
        "command_pca": f"pca {path} --keep site --standardize --n-components 2",
    }.items():
        assert main([*line.split(), "--out", str(FOLDER / "out")]) == 0
        (FOLDER / "out" / "model.npz").replace(FOLDER / f"{name}.npz")
        shutil.rmtree(FOLDER / "out")
    table = table[:20].assign(site=["east", *site[1:20]])
    table.to_csv(path, index=False)
    for name in "command_classes", "command_pca":
        answers[name] = np.asarray(answer(steinindex.load(FOLDER / f"{name}.npz"), pd.read_csv(path)))
    np.savez_compressed(FOLDER / "answers.npz", X=new, **answers)


if __name__ == "__main__":
    make()
