"""Default estimators beside tuned lasso and ridge, on the same folds. Rewrites that table of docs/accuracy.md."""

import argparse
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from measuring import markdown_table, publish
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LassoCV, RidgeCV
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from steinindex import IndexClassifier, IndexRegressor


def pooled_score(model, X, y, seed):
    """R², or AUC for two classes, of the held-out predictions together; and the fitted models."""
    folds = cross_validate(
        model, X, y, cv=KFold(5, shuffle=True, random_state=seed), return_estimator=True, return_indices=True
    )
    predictions = np.empty(len(y))
    for fitted, rows in zip(folds["estimator"], folds["indices"]["test"], strict=True):
        predictions[rows] = (
            fitted.predict_proba(X[rows])[:, 1] if hasattr(fitted, "classes_") else fitted.predict(X[rows])
        )
    return (roc_auc_score if len(np.unique(y)) == 2 else r2_score)(y, predictions), folds["estimator"]


def row(name, X, y):
    flat, seeds = X.reshape(len(X), -1), range(3 if len(y) < 150 else 1)
    lasso = LassoCV(
        alphas=30, eps=1e-2 if flat.shape[1] > len(X) else 1e-3, tol=1e-3, cv=KFold(5, shuffle=True, random_state=0)
    )
    peers = [make_pipeline(StandardScaler(), peer) for peer in (lasso, RidgeCV(np.logspace(-4, 6, 41)))]
    linear = [np.mean([pooled_score(peer, flat, y, seed)[0] for seed in seeds]) for peer in peers]
    model = IndexClassifier() if len(np.unique(y)) == 2 else IndexRegressor()
    scores, fits = zip(*(pooled_score(model, X, y, seed) for seed in seeds), strict=True)
    (((structure, k), _),) = Counter((fit.structure_, fit.n_components_) for own in fits for fit in own).most_common(1)
    figures = [f"{score:.3f}" for score in (*linear, np.mean(scores))]
    return name, " × ".join(map(str, X.shape)), *figures, f"{np.mean(scores) - max(linear):+.3f}", f"{structure}, {k}"


def data_sets(paths):
    yield "diabetes", *load_diabetes(return_X_y=True)
    yield "breast_cancer", *load_breast_cancer(return_X_y=True)
    for path in paths:
        with np.load(path) as arrays:
            yield path.stem, arrays["X"].astype(float), arrays["y"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="*", type=Path, help=".npz files of X and y, beside scikit-learn's two data sets"
    )
    warnings.simplefilter("ignore")  # mostly LassoCV's, about convergence
    header = "Data", "X", "Lasso", "Ridge", "steinindex", "Gain", "Usual structure, indices"
    rows = (row(*data) for data in data_sets(parser.parse_args().files))
    publish("accuracy.md", "real", markdown_table(header, rows))
