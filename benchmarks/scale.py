"""IndexRegressor on a memory map, a sparse matrix and a Dask cluster, and how the costs of fits and reports grow.

With --publish, rewrites the tables in docs/benchmarks.md. At full size it needs 8 GB of temporary disk space.
"""

import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from measuring import machine, markdown_table, parser_of_parts, publish, resident, timed, traced
from scipy import sparse

from steinindex import (
    FirstOrderStein,
    IndexClassifier,
    IndexRegressor,
    RobustSparsePCA,
    SecondOrderStein,
    credible_sets,
    effects,
    index_effects,
    infer,
    link_band,
    summary,
    term_band,
)
from steinindex._design import Design
from steinindex.datasets import LINKS, make_index_model, make_spiked, subspace_sine

PLANTED = 5
WORKER_MEMORY = 1.5e9


def planted(rng, columns_of, d):
    """A response whose index has unit variance, and its direction."""
    support, truth = np.sort(rng.choice(d, PLANTED, replace=False)), np.zeros(d)
    truth[support] = rng.choice([-1, 1], PLANTED)
    index = columns_of(support) @ truth[support]
    return LINKS["f1"]((index - index.mean()) / index.std()) + rng.standard_normal(len(index)), truth


@contextmanager
def spied_on(name):
    original = getattr(Design, name)
    with mock.patch.object(Design, name, autospec=True, side_effect=original) as spy:
        yield spy.call_args_list


def fitted_row(name, X, y, truth):
    with spied_on("__init__") as made, spied_on("raw_columns") as gathers:
        model, seconds, peak = traced(partial(IndexRegressor().fit, X, y))
    found = (model.support_ & (truth != 0)).sum()
    return [
        f"{name}, {X.shape[0]:,} × {X.shape[1]:,}",
        f"{found} of {PLANTED}, and {model.support_.sum() - found} more",
        f"{subspace_sine(model.components_, truth):.4f}",
        str(made[0].args[0].passes),
        f"{len(gathers)}, of up to {max(len(call.args[1]) for call in gathers)}",
        f"{seconds:.0f}",
        f"{peak:.0f}",
    ]


def memory_map(share, folder):
    rng, (n, d) = np.random.default_rng(0), (10_000, int(200_000 * share))
    X = np.lib.format.open_memmap(folder / "genotypes.npy", "w+", np.int8, (n, d))
    frequencies = rng.integers(13, 128, d, np.uint8)  # of the rarer allele, in 256ths
    for row in X:
        row[:] = (rng.integers(0, 256, (2, d), np.uint8) < frequencies).sum(axis=0, dtype=np.int8)
    X.flush()
    X = np.load(folder / "genotypes.npy", mmap_mode="r")
    return fitted_row("int8 memory map", X, *planted(rng, lambda columns: X[:, columns], d))


def sparse_matrix(share, folder):
    rng, (n, d) = np.random.default_rng(0), (200_000, int(100_000 * share))
    X = sparse.random_array((n, d), density=0.001, format="csr", rng=rng, data_sampler=rng.standard_normal)
    return fitted_row("CSR with 0.1% nonzeros", X, *planted(rng, lambda columns: X[:, columns].toarray(), d))


def cluster(share, folder):
    import dask.array as da
    from distributed import Client, LocalCluster

    rng, (n, d) = np.random.default_rng(0), (100_000, int(10_000 * share))
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "local_directory": folder}
    with LocalCluster(n_workers=2, memory_limit=WORKER_MEMORY, **options) as workers, Client(workers) as client:
        drawn = da.random.default_rng(0).standard_normal((n, d), chunks=(10_000, 1000))
        drawn.to_zarr(folder / "X.zarr", compressors=None)  # noise does not compress
        X = da.from_zarr(folder / "X.zarr")
        y, truth = planted(rng, lambda columns: X[:, columns].compute(), d)
        row = fitted_row(f"{X.nbytes / 1e9:.0f} GB of Zarr on two workers of 1.5 GB", X, y, truth)
        row[-1] += f"; workers {max(client.run(resident, 'VmHWM').values()):.0f} resident"
        return row


def growth_rows(share):
    def index_model(link):
        return lambda n, d: make_index_model(n, d, link=link)[:2]

    def two_classes(n, d):
        X, y = index_model("f1")(n, d)
        return X, y > 0

    n, d = max(int(4000 * share), 400), max(int(1000 * share), 100)
    for model, problem in [
        (IndexRegressor(), index_model("f2")),
        (IndexClassifier(), two_classes),
        (FirstOrderStein(), index_model("f1")),
        (SecondOrderStein(), index_model("f3")),
        (RobustSparsePCA(), lambda n, d: make_spiked(n, d)[:1]),
    ]:
        costs = []
        for shape in (n, d), (10 * n, d), (n, 10 * d):
            fit = partial(model.fit, *problem(*shape))
            costs.append(np.array([timed(fit, 3)[1], traced(fit)[2]]))
        ratios = [f"{ratio:.1f}" for cost in costs[1:] for ratio in cost / costs[0]]
        yield [f"`{type(model).__name__}`, {n:,} × {d:,}", f"{costs[0][0]:.2f}", f"{costs[0][1]:.0f}", *ratios]


def growth(share, folder):
    header = ["From", "Seconds", "MB", "Rows × 10: time", "memory", "Columns × 10: time", "memory"]
    return markdown_table(header, growth_rows(share))


def study(n=2000, d=20, levels=0, classes=0, responses=0, group_size=0):
    """A fitted model of one index and one term, its data, and what else it was given."""
    rng, kind, link = np.random.default_rng(0), IndexRegressor, "auto"
    X = pd.DataFrame(rng.standard_normal((n, d))).add_prefix("x")
    index = X[["x1", "x2", "x3"]].to_numpy() @ [0.7, -0.5, 0.5]
    eta = 2 * index + np.sin(2 * index) + np.cos(X["x0"].to_numpy())
    if levels:
        X["site"] = pd.Categorical(codes := rng.integers(levels, size=n))
        eta += rng.standard_normal(levels)[codes]
    y = eta[:, None] + rng.standard_normal((n, responses)) if responses else eta + rng.standard_normal(n)
    if classes:
        y, kind, link = pd.qcut(y, classes, labels=False), IndexClassifier, "linear"
    given = {"groups": np.arange(n) // group_size} if group_size else {}
    return kind(1, structure="sparse", link=link, adjust_for=["x0"]).fit(X, y, **given), X, y, given


def inference(share, folder):
    """Seconds, and peak MB, of each report at a usual size and at ten times it."""
    reports = [infer, credible_sets, effects, index_effects, link_band, term_band, summary]
    sizes = {"n": (2000, 20_000, int(200_000 * share)), "d": (200, 2000), "levels": (10, 100), "classes": (3, 30)}

    def row(name, size):
        model, X, y, given = study(**{name: size})
        calls = (partial(own, model, X, y, *["x0"] * (own is term_band), **given) for own in reports)
        return [f"{name} = {size:,}", *("{:.2f} s, {:.0f} MB".format(*traced(call)[1:]) for call in calls)]

    sizes |= {"responses": (3, 30), "group_size": (2,)}
    rows = (row(name, size) for name, own in sizes.items() for size in own)
    return markdown_table(["2,000 × 20, but", *(f"`{own.__name__}`" for own in reports)], rows)


def run(part, share):
    with tempfile.TemporaryDirectory() as folder:
        return part(share, Path(folder))


def main():
    large = [memory_map, sparse_matrix, cluster]
    parser = parser_of_parts(__doc__, [*large, growth, inference])
    parser.add_argument("--share", type=float, default=1.0, help="of the full size")
    parser.add_argument("--publish", action="store_true", help="write each complete table into the docs")
    options, tables = parser.parse_args(), {}
    if chosen := [part for part in large if part in options.parts]:
        header = ["X", "Columns found", "Sine", "Passes", "Reads of columns", "Seconds", "Peak MB allocated"]
        table = markdown_table(header, (run(part, options.share) for part in chosen))
        if chosen == large:
            tables["large"] = f"{table}\n\nMeasured on {machine('dask')}."
    if growth in options.parts:
        tables["growth"] = run(growth, options.share)
    if inference in options.parts:
        tables["inference"] = run(inference, options.share)
    for name, table in tables.items() if options.publish else ():
        publish("benchmarks.md", name, table)


if __name__ == "__main__":
    main()
