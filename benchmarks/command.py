"""Time `steinindex --help`, and a wide CSV from file to saved model and on to predictions.

python benchmarks/command.py
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from measuring import timed

from steinindex.datasets import make_index_model

ROWS, COLUMNS = 500, 20_000


def report(label: str, *arguments: object) -> None:
    command, before = [sys.executable, "-m", "steinindex", *map(str, arguments)], os.times()
    _, seconds = timed(partial(subprocess.run, command, check=True, capture_output=True))
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    print(f"{label:<44}{seconds:6.2f} s wall {cpu:6.2f} s CPU", flush=True)


def main() -> None:
    report("--help", "--help")
    X, y, _ = make_index_model(ROWS, COLUMNS, link="f2")
    frame = pd.DataFrame(X).add_prefix("gene")
    targets = {"planted index": y, "many weak effects": X[:, ::10].mean(axis=1), "pure noise": y[::-1]}
    with tempfile.TemporaryDirectory() as folder:
        table, out = Path(folder, "wide.csv"), Path(folder, "fit")
        for label, target in targets.items():
            frame.assign(y=target).round(5).to_csv(table, index=False)
            report(f"fit, {ROWS} x {COLUMNS:,}, {label}", "fit", table, "--target", "y", "--out", out, "--overwrite")
        report("predict", "predict", out, table)


if __name__ == "__main__":
    main()
