"""Which columns drive a response, and through what curve? One real table, and one simulation with a known answer."""

import tempfile
from pathlib import Path
from subprocess import run
from sys import executable

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

from steinindex import IndexRegressor
from steinindex.datasets import LINKS, make_index_model, subspace_sine

print("1. Real data: the progress of diabetes in 442 patients (Efron et al., 2004; it ships with scikit-learn)\n")
print("$ steinindex fit diabetes.csv --target target", flush=True)
with tempfile.TemporaryDirectory() as folder:
    load_diabetes(as_frame=True, scaled=False).frame.to_csv(Path(folder) / "diabetes.csv", index=False)
    run([executable, "-m", "steinindex", "fit", "diabetes.csv", "--target", "target"], cwd=folder, check=True)

print("\n2. Simulated: 300 rows of 2,000 skewed columns, and y = 3u + 10 sin(u) + noise for an index u of five\n")
X, y, truth = make_index_model(300, 2000, link="f1", design="gamma")
model = IndexRegressor().fit(X, y)
estimate = model.components_[0] * np.sign(model.components_[0] @ truth[0])
columns = np.flatnonzero(model.support_ | (truth[0] != 0))
print(
    pd.DataFrame({"column": columns, "truth": truth[0, columns], "estimate": estimate[columns]})
    .round(3)
    .to_string(index=False)
)
print(f"\nSine of the angle between them: {subspace_sine(model.components_, truth):.3f}\n")

grid = np.linspace(-4, 4, 9)
points = model.mean_ + grid[:, None] * truth[0]
curve = {"u": points @ truth[0], "true link": LINKS["f1"](points @ truth[0]), "fitted link": model.predict(points)}
print(pd.DataFrame(curve).round(2).to_string(index=False))
