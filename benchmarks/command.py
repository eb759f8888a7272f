"""The cost of `steinindex fit --out` on a CSV, beside reading it and one fit in Python. pace.py prints it."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from steinindex import IndexRegressor


def in_python(call):
    """The result, and the lesser CPU time of two calls."""
    seconds = []
    for _ in range(2):
        start = time.process_time()
        result = call()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def as_command(*arguments):
    """The CPU time, start-up included, and on Linux the peak memory in GB."""
    command = [sys.executable, "-m", "steinindex", *map(str, arguments), "--quiet"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def costs(n, d):
    """The CPU seconds of reading, of a fit and of the command, and the command's peak memory in GB."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    y = np.tanh(X[:, 0] + X[:, 1]) + 0.3 * rng.standard_normal(n)
    with tempfile.TemporaryDirectory() as folder:
        table, header = Path(folder, "table.csv"), ",".join([*(f"x{j}" for j in range(d)), "y"])
        np.savetxt(table, np.c_[X, y], "%.5f", ",", header=header, comments="")
        command, peak = as_command("fit", table, "--target", "y", "--out", folder)
        frame, reading = in_python(lambda: pd.read_csv(table))
    X = frame.drop(columns="y").copy()
    _, fit = in_python(lambda: IndexRegressor().fit(X, frame["y"]))
    return reading, fit, command, peak
