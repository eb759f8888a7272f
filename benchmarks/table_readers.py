"""Compare pandas, polars and DuckDB as readers of users' tables: speed, and how many saved forms each reads unaided.

python benchmarks/table_readers.py
"""

import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl

from steinindex._tables import ReadOptions, read_table

READERS = {
    "pandas": lambda path: pd.read_csv(path, low_memory=False),
    "pandas, sep=None": lambda path: pd.read_csv(path, sep=None, engine="python"),
    "polars": lambda path: pl.read_csv(path, infer_schema_length=None).to_numpy(),
    "DuckDB": lambda path: duckdb.read_csv(str(path)).df(),
    "steinindex": lambda path: read_table(path, ReadOptions()).frame,
}


def saved_forms(frame: pd.DataFrame) -> dict[str, bytes]:
    plain = frame.to_csv(index=False)
    return {
        "plain": plain.encode(),
        "semicolons": plain.replace(",", ";").encode(),
        "tabs": plain.replace(",", "\t").encode(),
        "decimal commas": frame.to_csv(index=False, sep=";", decimal=",").encode(),
        "aligned": frame.to_string(index=False).encode(),
        "title": f"A title\n\n{plain}".encode(),
        "no header": frame.to_csv(index=False, header=False).encode(),
        "byte-order mark": plain.encode("utf-8-sig"),
        "Windows-1252": plain.encode("cp1252"),
        "UTF-16": plain.encode("utf-16"),
    }


def reads(reader, path: Path, frame: pd.DataFrame) -> bool:
    try:
        values = np.asarray(reader(path), dtype=float)
    except Exception:
        return False
    return values.shape == frame.shape and np.allclose(values, frame)


def main() -> None:
    rng = np.random.default_rng(0)
    small = pd.DataFrame(rng.normal(0, 30, (40, 3)).round(2), columns=["größe", "b", "c"])
    with tempfile.TemporaryDirectory() as folder:
        forms = {name: Path(folder, f"{name}.csv") for name in saved_forms(small)}
        for name, content in saved_forms(small).items():
            forms[name].write_bytes(content)
        large = {shape: Path(folder, f"{shape[0]}.csv") for shape in [(500, 20_000), (200_000, 50)]}
        for shape, path in large.items():
            pd.DataFrame(rng.normal(size=shape).round(5)).add_prefix("x").to_csv(path, index=False)
        for label, reader in READERS.items():
            print(f"{label:<18}", end="")
            for shape, path in large.items():
                start = time.process_time()
                assert reader(path).shape == shape
                print(f"{shape}: {time.process_time() - start:5.1f} s CPU   ", end="")
            missed = [name for name, path in forms.items() if not reads(reader, path, small)]
            print(f"reads {len(forms) - len(missed)} of {len(forms)}; misses {', '.join(missed) or 'none'}", flush=True)


if __name__ == "__main__":
    main()
