"""Time `steinindex fit --out` on a tall and on a wide CSV, beside pandas' reading of it and one fit in Python.

python benchmarks/command.py [tall] [wide]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import machine, markdown_table, parser_of_parts

from steinindex import IndexRegressor

HEADER = ["Table", "`read_csv`", "One fit", "Goal", "`fit --out`", "Its peak memory", "`predict`"]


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


def row(n, d, readings):
    """The goal is so many `readings` and four fits."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    y = np.tanh(X[:, 0] + X[:, 1]) + 0.3 * rng.standard_normal(n)
    with tempfile.TemporaryDirectory() as folder:
        table, header = Path(folder, "table.csv"), ",".join([*(f"x{j}" for j in range(d)), "y"])
        np.savetxt(table, np.c_[X, y], "%.5f", ",", header=header, comments="")
        command, peak = as_command("fit", table, "--target", "y", "--out", folder)
        prediction, _ = as_command("predict", folder, table)
        frame, reading = in_python(lambda: pd.read_csv(table))
    X = frame.drop(columns="y").copy()
    _, fit = in_python(lambda: IndexRegressor().fit(X, frame["y"]))
    seconds = [f"{own:.2f} s" for own in (reading, fit, readings * reading + 4 * fit, command)]
    return [f"{n:,} × {d:,}", *seconds, f"{peak:.1f} GB", f"{prediction:.2f} s"]


def tall():
    return row(200_000, 20, readings=1)


def wide():
    return row(500, 20_000, readings=3)


if __name__ == "__main__":
    parts = parser_of_parts(__doc__, [tall, wide]).parse_args().parts
    print(f"CPU seconds on {machine('pandas')}. `--help` takes {as_command('fit', '--help')[0]:.2f} s.\n")
    markdown_table(HEADER, (part() for part in parts))
