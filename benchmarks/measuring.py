"""What the benchmark scripts share: clocks, peak allocation, choosing parts, and writing tables into the docs."""

import argparse
import os
import platform
import re
import time
import tracemalloc
from importlib.metadata import version
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def timed(call, repeats=1, budget=1.0):
    """The result, and the least wall time of up to so many calls. Repeats stop once `budget` seconds are spent."""
    seconds = []
    while len(seconds) < repeats and sum(seconds) < budget:
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def traced(call):
    """The result, the wall time, and the peak in MB of what Python and NumPy allocate. Tracing slows small steps."""
    tracemalloc.start()
    try:
        return *timed(call), tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def resident(field, process="self"):
    """A Linux process's resident memory in MB: "VmRSS" for the present, "VmHWM" for its peak."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process}/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6


def parser_of_parts(description, parts, default=None):
    """A parser whose `parts` attribute holds the functions that were named on the command line."""
    named = {part.__name__: part for part in parts}

    def look_up(name):
        if name not in named:
            raise argparse.ArgumentTypeError(f"choose from {', '.join(named)}")
        return named[name]

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", type=look_up, default=default or parts, help=", ".join(named))
    return parser


def machine(*packages):
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scikit-learn", *packages))
    return f"{os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}, {versions}"


def table_line(cells):
    return f"| {' | '.join(cells)} |"


def markdown_table(header, rows):
    """Prints each row as it arrives, and returns the whole table."""
    lines = [table_line(header), table_line(["---"] * len(header))]
    print(*lines, sep="\n")
    for row in rows:
        lines.append(table_line(row))
        print(lines[-1], flush=True)
    return "\n".join(lines)


def publish(page, name, text):
    """Replace what stands between `<!-- name: start -->` and `<!-- name: end -->` on a page of the docs."""
    path, start, end = DOCS / page, f"<!-- {name}: start -->", f"<!-- {name}: end -->"
    old = path.read_text(encoding="utf-8")
    new, count = re.subn(f"{start}.*{end}", lambda _: f"{start}\n\n{text}\n\n{end}", old, flags=re.DOTALL)
    if not count:
        raise SystemExit(f"{path} has no markers {start} and {end}.")
    path.write_text(new, encoding="utf-8")
