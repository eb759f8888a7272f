"""Dask arrays against NumPy: the design layer on any chunks, and the estimators on a cluster of worker processes."""

import os
import pickle
import signal
import subprocess
import sys
from functools import cache

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.base import clone

import steinindex
from steinindex import (
    FirstOrderStein,
    IndexClassifier,
    IndexRegressor,
    IndexSurvival,
    RobustSparsePCA,
    SecondOrderStein,
    densities,
)
from steinindex._design import Design, distributed
from steinindex._inference import linearised
from steinindex.datasets import make_index_model, make_spiked, subspace_sine


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def on_cluster(client):
    with dask.config.set(scheduler="dask.distributed"):
        yield


@pytest.fixture(autouse=True)
def _in_process_by_default():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def fetched(monkeypatch):
    """The size in bytes of each result that reaches the client."""
    sizes, compute = [], dask.base.compute

    def measured(*arguments, **options):
        result = compute(*arguments, **options)
        sizes.append(len(pickle.dumps(result)))
        return result

    monkeypatch.setattr(dask.base, "compute", measured)
    return sizes


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@settings(max_examples=6, phases=[Phase.generate])
@given(n=st.integers(4, 30), d=st.integers(2, 12), seed=st.integers(0, 1000))
def test_passes_match_numpy_on_any_chunks(form, n, d, seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(n, d)), np.r_[1.0, 1.0, rng.integers(0, 3, n - 2)]
    V, B, some = rng.normal(size=(n, 2)), rng.normal(size=(d, 3)), rng.integers(0, d, 3)
    chunks = [tuple(np.diff([0, *np.sort(rng.integers(0, size, 2)), size]).tolist()) for size in (n, d)]  # may be empty
    design = Design(da.from_array(X, chunks=tuple(chunks)).map_blocks(form, dtype=float), weights)
    spread = np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal())
    Z = (X - np.average(X, 0, weights)) / spread
    assert_allclose(design.transpose_dot(V, V), [(weights * Z.T) @ V, (weights * Z.T**2) @ V], atol=1e-9)
    assert_allclose(design.dot(B), Z @ B, atol=1e-9)
    assert_allclose(design.columns(some), Z[:, some], atol=1e-9)
    assert_array_equal(design.extremes, [X[weights > 0].min(axis=0), X[weights > 0].max(axis=0)])
    assert_allclose(design.sum_rows(lambda block, own: block.T @ own, V, columns=some), X[:, some].T @ V, atol=1e-9)
    assert_array_equal(np.vstack(list(design.map_rows(lambda block: block, entries=20))), X)
    assert_allclose(design.map_columns(lambda values, own: values.sum(1) + own, some), X.sum(0)[some] + some)
    assert np.vstack(list(design.map_rows(lambda block: block, columns=some[:0]))).shape == (n, 0)


def vectors(link="f2", **options):
    return make_index_model(600, 40, link=link, n_nonzero=3, noise=0.3, **options)


def with_wild_values():
    X, y, truth = vectors()
    X[5, truth[0].nonzero()[0][0]] = 1e5
    return X, y, truth


def classes():
    X, y, truth = vectors("f1")
    return X, (y > np.median(y)).astype(int), truth


def matrices():
    return make_index_model(1500, (6, 5), rank=1)


def spiked():
    X, truth = make_spiked(600, 40, df=4)
    return X, None, truth


CASES = {
    "regressor": (IndexRegressor(), with_wild_values),
    "even link": (IndexRegressor(1), lambda: vectors("f3")),
    "shrinkage": (IndexRegressor(1, structure="dense"), lambda: make_index_model(300, 8)),
    "low rank": (IndexRegressor(1, rank=1), matrices),
    "classifier": (IndexClassifier(1, structure="sparse"), classes),
    "first order": (FirstOrderStein(), lambda: vectors("f1", correlation=0.5)),
    "first order, matrices": (FirstOrderStein(density=stats.norm()), matrices),
    "second order": (SecondOrderStein(), lambda: vectors("f3")),
    "sparse PCA": (RobustSparsePCA(), spiked),
}


@pytest.mark.parametrize("case", CASES)
def test_estimators_on_a_cluster_match_numpy(case, on_cluster):
    estimator, problem = CASES[case]
    X, y, truth = problem()
    weights = np.random.default_rng(0).integers(1, 3, len(X)).astype(float)
    lazy = da.from_array(X, chunks=(len(X) // 2 + 7, *X.shape[1:]))
    lazy_y = None if y is None else da.from_array(y, chunks=100)
    local = clone(estimator).fit(X, y, weights)
    remote = clone(estimator).fit(lazy, lazy_y, da.from_array(weights, chunks=250))
    assert subspace_sine(local.components_, truth) < 0.4
    assert_allclose(remote.components_, local.components_, atol=1e-6)
    for method in ("transform", "predict"):
        if hasattr(local, method):
            assert_allclose(getattr(remote, method)(lazy), getattr(local, method)(X), rtol=1e-4, atol=1e-4)


def test_a_worker_killed_in_mid_fit_changes_nothing(client, on_cluster, monkeypatch, tmp_path):
    X, y, _ = vectors()
    expected, order = IndexRegressor(1).fit(X, y), tmp_path / "order"

    def read(chunk):
        try:
            order.unlink()
        except FileNotFoundError:
            return chunk
        return os.kill(os.getpid(), signal.SIGKILL)  # this worker dies in the middle of its task

    passes, computed = [], distributed._computed

    def fatal_third_pass(tasks):
        passes.append(None)
        if len(passes) == 3:
            order.touch()
        return computed(tasks)

    monkeypatch.setattr(distributed, "_computed", fatal_third_pass)
    before = set(client.run(os.getpid).values())
    lazy = client.persist(da.from_array(X, chunks=(150, -1))).map_blocks(read, meta=X[:0])
    model = IndexRegressor(1).fit(lazy, y)
    client.wait_for_workers(2, timeout=60)
    assert len(before - set(client.run(os.getpid).values())) == 1
    assert_allclose(model.components_, expected.components_, atol=1e-8)


@pytest.mark.parametrize(
    ("estimator", "link"),
    [(IndexRegressor(), "f2"), (FirstOrderStein(), "f1"), (SecondOrderStein(), "f3"), (RobustSparsePCA(), "f1")],
)
def test_x_is_not_gathered(estimator, link, fetched, monkeypatch):
    monkeypatch.setattr(distributed, "LOCAL_ENTRIES", 0)
    X, y, truth = make_index_model(4000, 400, link=link, design="student_t")
    X += 2 * np.outer(X @ truth[0], truth[0])
    model = estimator.fit(lazy := da.from_array(X, chunks=(2000, 200)), y)
    model.transform(lazy)
    assert subspace_sine(model.components_, truth) < 0.3
    assert 0 < max(fetched) < X.nbytes / 3


@cache
def study(kind, n=400, d=12):
    """A fitted model, its X and y, and what else it was given. Column 0 acts through a curve, and 4 is a factor's."""
    rng, given = np.random.default_rng(0), {}
    X = rng.standard_normal((n, d))
    X[:, 4] = rng.random(n) < 0.4
    eta = 2 * np.tanh(X[:, 1] - X[:, 2]) + np.cos(2 * X[:, 0]) + X[:, 4]
    y, model = eta + 0.5 * rng.standard_normal(n), IndexRegressor(1, structure="sparse", adjust_for=[0])
    if kind == "survival":
        y = pd.DataFrame({"event": rng.random(n) < 0.8, "time": rng.exponential(np.exp(-eta))})
        model = IndexSurvival(
            **{name: model.get_params()[name] for name in ("n_components", "structure", "adjust_for")}
        )
    elif kind == "groups":
        given["groups"] = np.arange(n) // 4
    elif kind == "gaps":
        X[::9, 1] = np.nan
    elif kind == "shrunk":
        y += X @ rng.standard_normal(d) / np.sqrt(d)
        model.set_params(structure="dense")
    return model.fit(X, y, **given), X, y, given


REPORTS = {
    "infer": steinindex.infer,
    "credible_sets": steinindex.credible_sets,
    "effects": steinindex.effects,
    "index_effects": steinindex.index_effects,
    "link_band": lambda *data, **given: steinindex.link_band(*data, [-1, 1], simultaneous=True, **given),
    "term_band": lambda *data, **given: steinindex.term_band(*data, 0, [-1, 1], **given),
    "selection_frequencies": lambda *data, **given: steinindex.selection_frequencies(*data, n_subsamples=1, **given),
}


@pytest.mark.parametrize("storage", ["memory map", "dask"])
@pytest.mark.parametrize("kind", ["survival", "groups", "gaps"])
def test_terms_survival_and_inference_do_not_depend_on_the_storage(kind, storage, tmp_path):
    model, X, y, given = study(kind)
    np.save(tmp_path / "X.npy", X)
    held = da.from_array(X, chunks=(250, 7)) if storage == "dask" else np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_allclose(clone(model).fit(held, y, **given).predict_terms(held), model.predict_terms(X), atol=1e-5)
    for name, report in REPORTS.items():
        found, expected = (report(model, own, y, **given) for own in (held, X))
        assert expected.select_dtypes(float).notna().any(axis=None)
        pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-7, obj=name)


@pytest.mark.parametrize("kind", ["survival", "groups", "shrunk"])
def test_inference_on_a_cluster_does_not_fetch_x(kind, on_cluster, fetched, monkeypatch):
    monkeypatch.setattr(linearised, "POOL", 10)  # so that an X this small is more than a working set
    model, X, y, given = study(kind, 400, 1500)
    lazy = da.from_array(X, chunks=(230, 1500))
    for report in steinindex.infer, steinindex.effects:
        fetched.clear()
        found, expected = (report(model, own, y, **given) for own in (lazy, X))
        assert expected["lower"].notna().mean() > 0.9
        pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-7)
        assert sum(fetched) < 0.9 * X.nbytes


def test_a_dask_frame_with_a_factor_is_refused_in_words():
    frame = pd.DataFrame({"dose": np.arange(20.0), "site": ["north", "south"] * 10})
    for own in frame, frame.astype({"site": "category"}), frame.assign(site=pd.Categorical([1, 2] * 10)):
        with pytest.raises(ValueError, match="'site'.* only in a pandas or polars frame"):
            IndexRegressor().fit(dd.from_pandas(own, npartitions=2), frame["dose"])


def test_a_design_travels_without_x_or_the_weights():
    X = np.random.default_rng(0).normal(size=(5000, 4))
    design = Design(da.from_array(X, chunks=1000))
    expected = design.columns(np.arange(4))
    message = cloudpickle.dumps(design.reweighted(np.ones(5000)).standardise)
    assert len(message) < 2000
    assert_array_equal(pickle.loads(message)(X), expected)


@pytest.mark.parametrize("density", [densities.GaussianCopula, densities.MultivariateT, densities.ScoreMatching])
def test_densities_learn_from_dask_arrays(density, on_cluster, fetched):
    X = np.random.default_rng(0).gamma(5, size=(4000, 3)).cumsum(axis=1)
    learnt = density().fit(da.from_array(X, chunks=(2500, 2)))
    assert_allclose(learnt.score(X[:5]), density().fit(X).score(X[:5]), rtol=1e-5)
    assert max(fetched) < X.nbytes / 2


def test_a_frame_keeps_its_names_and_needs_no_known_lengths():
    X, y, _ = vectors()
    frame = pd.DataFrame(X).add_prefix("gene").assign(y=y)
    lazy = dd.from_pandas(frame, npartitions=3).query("gene0 > -1")
    model = IndexRegressor(1).fit(lazy.drop(columns="y"), lazy["y"])
    kept = frame.query("gene0 > -1")
    expected = IndexRegressor(1).fit(kept.drop(columns="y"), kept["y"])
    assert_array_equal(model.feature_names_in_, expected.feature_names_in_)
    assert_allclose(model.components_, expected.components_, atol=1e-8)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(lazy)


REORDERED = {
    "merge": lambda left, right: left.merge(right, on="key"),
    "broadcast merge": lambda left, right: left.merge(right, on="key", broadcast=True),
    "shuffle": lambda left, right: left.shuffle("key"),
    "shuffle by tasks": lambda left, right: left.shuffle("key", shuffle_method="tasks"),
    "sort": lambda left, right: left.sort_values("key"),
}


@pytest.mark.parametrize(("scheduler", "method"), [("threads", "disk"), ("dask.distributed", "p2p")])
@pytest.mark.parametrize("step", REORDERED)
def test_rows_without_a_fixed_order_are_refused_until_persisted(step, scheduler, method, client):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"]).assign(key=rng.permutation(200))
    frame["y"] = 2 * frame.a + 0.01 * rng.normal(size=200)
    model = IndexRegressor(1, link="linear", structure="sparse")
    with dask.config.set({"scheduler": scheduler, "dataframe.shuffle.method": method}):
        lazy = REORDERED[step](dd.from_pandas(frame, npartitions=3), dd.from_pandas(frame[["key"]], npartitions=2))
        X = lazy[["a", "b"]]
        for rows, name in (X, "X"), (X.to_dask_array(), "X"), (frame[["a", "b"]], "y"):
            with pytest.raises(ValueError, match=f"{name} comes from a Dask merge.*persist"):
                model.fit(rows, lazy.y)
        lazy = lazy.persist()
        assert model.fit(lazy[["a", "b"]], lazy.y).score(frame[["a", "b"]], frame.y) > 0.999


def test_an_array_with_its_rows_rearranged_is_accepted(on_cluster):
    X, y, _ = vectors()
    order = np.random.default_rng(0).permutation(len(X))
    lazy = da.from_array(X, chunks=(200, 20))[order].rechunk((300, 40), method="p2p")
    assert_allclose(FirstOrderStein().fit(lazy, y[order]).components_, FirstOrderStein().fit(X, y).components_)


def test_bad_input_is_named(on_cluster):
    X, y, _ = vectors()
    X[450, 31] = np.inf
    lazy = da.from_array(X, chunks=(200, 20))
    for bad, response, message in [
        (lazy, y, "infinity in column 31, first in row 450"),
        (lazy.astype(complex), y, "Complex"),
        (lazy[:, 0], y, "2D array"),
        (lazy[:0], y[:0], "empty"),
        (lazy, da.from_array(y[1:]), "lengths must match"),
    ]:
        with pytest.raises(ValueError, match=message):
            IndexRegressor().fit(bad, response)


def test_dask_is_not_imported_for_other_arrays():
    script = (
        "import sys, steinindex; X, y, _ = steinindex.datasets.make_index_model(50, 5);"
        "steinindex.IndexRegressor().fit(X, y).predict(X); sys.exit('dask' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_program_that_never_imports_distributed_can_fit():
    program = (
        "import dask.array as da, numpy as np, steinindex; X = np.random.default_rng(0).normal(size=(200, 3));"
        "print(steinindex.IndexRegressor(n_nonzero=1).fit(da.from_array(X, 100), X[:, 1]).support_)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[False  True False]\n", done.stderr
