"""A loaded model is the model that was saved, and a file that is not one says so."""

import io
import json
import os
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from model_files.make_version_2_kinds import KINDS, every_answer
from model_files.make_version_3 import FOLDER as VERSION_3
from model_files.make_version_3 import NAMES
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from steinindex import (
    FirstOrderStein,
    IndexClassifier,
    IndexRegressor,
    RobustSparsePCA,
    SecondOrderStein,
    densities,
    infer,
    load,
    save,
)
from steinindex._common.writing import write_together
from steinindex._model_files.codec import Encoder, decode
from steinindex._model_files.schema import SCHEMA, name_of

VERSION_1 = Path(__file__).parent / "model_files" / "version_1"
VERSION_2 = VERSION_1.with_name("version_2")
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.gamma(5, size=(150, 6)), columns=["a", "b", "größe", "d", "e", "=f"])
y = np.tanh((X.a - X.b) / 3) + 0.1 * rng.normal(size=len(X))
MATRICES = X.to_numpy().reshape(-1, 2, 3)
TABLE = X.assign(site=np.resize(["a", "b", None], len(X)), flag=X.e > 5, e=X.e.mask(X.index < 9))

CASES = {
    "regressor": (IndexRegressor(always_include=["d"]).set_output(transform="pandas"), X, y),
    "two indices": (IndexRegressor(2, cv=KFold(3), random_state=np.random.RandomState(1)), X, y + (X.d - 5) ** 2 / 9),
    "counts": (IndexRegressor(loss="poisson"), X, rng.poisson(np.exp(2 * y))),
    "terms": (IndexRegressor(adjust_for=["d", "site"]), TABLE, y + (TABLE.site == "b")),
    "terms of classes": (IndexClassifier(adjust_for=["d", "site"]), TABLE, np.digitize(y, [-0.3, 0.3])),
    "amounts": (IndexRegressor(), X, np.exp(2 * y + 0.3 * rng.normal(size=len(X)))),
    "dense": (IndexRegressor(structure="dense"), X, y),
    "low rank": (IndexRegressor(rank=1), MATRICES, y),
    "text classes": (IndexClassifier(), X, pd.cut(y, 3, labels=["low", "middle", "high"]).astype(object)),
    "boolean classes": (IndexClassifier(), X, y > 0),
    "first order": (FirstOrderStein(), X, y),
    "correlated": (FirstOrderStein(), X.cumsum(axis=1), y),
    "first order matrices": (FirstOrderStein(density=densities.Gamma(5)), MATRICES, y),
    "density list": (FirstOrderStein(density=["auto", stats.chi2(9), *[stats.gamma(5, scale=1)] * 4]), X, y),
    "joint density": (FirstOrderStein(density=densities.GaussianMixture(2)), X, y),
    "second order": (SecondOrderStein(), X, y**2),
    "sparse pca": (RobustSparsePCA(2), X, None),
    "pipeline": (make_pipeline(StandardScaler(), IndexRegressor()), X, y),
}


def answers(model, X):
    return [getattr(model, name)(X) for name in ("predict_proba", "predict", "transform") if hasattr(model, name)]


def assert_same(loaded, saved):
    assert type(loaded) is type(saved)
    if isinstance(saved, np.ndarray):
        assert_array_equal(loaded, saved, strict=True)
    elif isinstance(saved, list | tuple):
        for pair in zip(loaded, saved, strict=True):
            assert_same(*pair)
    elif isinstance(saved, dict):
        assert_same(list(loaded.items()), list(saved.items()))
    elif isinstance(saved, np.random.RandomState):
        assert_same(loaded.get_state(), saved.get_state())
    elif hasattr(saved, "dist"):
        assert (loaded.dist.name, loaded.args, loaded.kwds) == (saved.dist.name, saved.args, saved.kwds)
    elif hasattr(saved, "__dict__"):
        for name in vars(saved):
            assert_same(getattr(loaded, name), getattr(saved, name))
    else:
        assert repr(loaded) == repr(saved)


@pytest.mark.parametrize("case", CASES)
def test_round_trip(case, tmp_path):
    model, X, y = CASES[case]
    save(model.fit(X, y), tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert_same(loaded, model)
    for ours, theirs in zip(answers(loaded, X), answers(model, X), strict=True):
        assert type(ours) is type(theirs)
        assert_array_equal(ours, theirs)
        assert len(np.unique(ours)) > 1
    assert repr(clone(loaded)).count("=") == repr(model).count("=")


@pytest.mark.filterwarnings("ignore::steinindex.NoSignalWarning")
def test_empty_model(tmp_path):
    model = IndexRegressor().fit(np.tile([[0], [0], [1], [1]], (10, 1)), np.tile([0.0, 1, 0, 1], 10))
    assert model.n_components_ == 0
    save(model, tmp_path / "model")
    assert_same(load(tmp_path / "model"), model)


def test_scipy_normal_keeps_its_parameters(tmp_path):
    save(FirstOrderStein(density=stats.Normal(mu=5, sigma=2)).fit(X, y), tmp_path / "model.npz")
    assert load(tmp_path / "model.npz").density == densities.Normal(5, 2)


def test_every_listed_class_exists_and_every_density_is_listed():
    assert [name_of(kind.type) for kind in SCHEMA.values()] == list(SCHEMA)
    kinds = [kind for kind in vars(densities).values() if isinstance(kind, type) and not kind.__abstractmethods__]
    assert len(kinds) > 10
    assert all(map(name_of, kinds))


@pytest.mark.parametrize("name", ["regressor", "classifier", "first_order", "second_order", "sparse_pca", "command"])
def test_version_1_files_still_load(name):
    with np.load(VERSION_1 / "answers.npz") as expected:
        X = pd.read_csv(VERSION_1 / "table.csv") if name == "command" else expected["X"]
        assert_allclose(answers(load(VERSION_1 / f"{name}.npz"), X)[0], expected[name], rtol=1e-9, atol=1e-12)


@pytest.mark.filterwarnings("ignore::steinindex.OutlierWarning")
@pytest.mark.parametrize("name", sorted({path.stem for path in VERSION_2.glob("*.npz")} - {"answers"}))
def test_version_2_files_still_load(name):
    model, X = load(VERSION_2 / f"{name}.npz"), pd.read_csv(VERSION_2 / "table.csv")
    with np.load(VERSION_2 / "answers.npz") as expected:
        answer = answers(model, X[list(getattr(model, "feature_names_in_", X))])[0]
        assert_allclose(answer, expected[name], rtol=1e-9, atol=1e-9)
    assert clone(model).get_params().keys() == model.get_params().keys()


def assert_answers_as_stored(folder, name, model):
    with np.load(folder / "answers.npz") as expected:
        found = every_answer(name, model, pd.read_csv(folder / "table.csv"))
        assert found.keys() == {key for key in expected if key.startswith(f"{name}.")}
        for key, answer in found.items():
            assert_allclose(answer, expected[key], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_version_2_model_still_answers_every_question(name):
    model = load(VERSION_2 / "kinds" / f"{name}.npz")
    assert KINDS[name](model)
    assert_answers_as_stored(VERSION_2 / "kinds", name, model)


@pytest.mark.filterwarnings("ignore::steinindex.OutlierWarning")
@pytest.mark.parametrize("name", NAMES)
def test_version_3_stacks_still_answer_every_question(name):
    model = load(VERSION_3 / f"{name}.npz")
    assert {"index", "ridge", "kernel"} <= set(model.members_)
    assert_answers_as_stored(VERSION_3, name, model)


@pytest.mark.filterwarnings("ignore:'site' has categories")
@pytest.mark.parametrize("name", sorted({path.stem for path in VERSION_1.glob("kinds/*.npz")} - {"answers"}))
def test_every_kind_of_version_1_model_is_migrated_whole(name, tmp_path):
    model = load(VERSION_1 / "kinds" / f"{name}.npz")
    with np.load(VERSION_1 / "kinds" / "answers.npz") as stored:
        X, expected = stored["X"], stored[name]
    X = pd.read_csv(VERSION_1 / "kinds" / "table.csv") if name.startswith("command") else X
    X = pd.DataFrame(X, columns=list("abcdef")) if name == "frame" else X.reshape(-1, 2, 3) if name == "low_rank" else X
    assert_allclose(answers(model, X)[0], expected, rtol=1e-9, atol=1e-9)
    save(model, tmp_path / "again.npz")
    assert_same(load(tmp_path / "again.npz"), model)
    assert clone(model).get_params().keys() == model.get_params().keys()
    if isinstance(model, IndexRegressor):
        assert_allclose(model.link_(model.transform(X)), expected, rtol=1e-9, atol=1e-9)
        assert len(infer(model, X[:15], np.abs(expected[:15]) + np.arange(15))) >= 6
    if name == "frame":
        assert isinstance(model.transform(X), pd.DataFrame)


def test_requests_for_metadata_are_kept(tmp_path):
    with sklearn.config_context(enable_metadata_routing=True):
        model = IndexRegressor().set_fit_request(sample_weight="w", exposure=False).fit(X, y)
    save(model, tmp_path / "model.npz")
    requests = load(tmp_path / "model.npz").get_metadata_routing().fit.requests
    assert requests == {"sample_weight": "w", "exposure": False, "groups": None}


def test_an_absurd_array_header_takes_no_memory(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**9,)})
    with zipfile.ZipFile(rewritten(tmp_path / "model.npz"), "a") as archive:
        archive.writestr("huge.npy", header.getvalue())
    tracemalloc.start()
    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path / "model.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


def test_the_docs_state_every_field_of_the_schema():
    page = (Path(__file__).parent.parent / "docs" / "model-files.md").read_text("utf-8")
    for name in (
        "link",
        "basis",
        "radial",
        "term",
        "columns",
        "reading",
        "imputation",
        "predictor",
        "table",
        "spelling",
    ):
        (row,) = [line for line in page.splitlines() if line.startswith(f"| `{name}` |")]
        assert all(f"`{field}`" in row for field in SCHEMA[name].attributes)


def rewritten(path, **changes):
    with zipfile.ZipFile(VERSION_1 / "regressor.npz") as source, zipfile.ZipFile(path, "w") as copy:
        for name in source.namelist():
            content = source.read(name)
            copy.writestr(name, json.dumps(json.loads(content) | changes) if name == "manifest.json" else content)
    return path


def test_bad_files(tmp_path):
    path, whole = tmp_path / "model.npz", (VERSION_1 / "regressor.npz").read_bytes()
    for content, message in [
        (b"", "cut short"),
        (whole[: len(whole) // 2], "cut short"),
        (whole[:-5], "cut short"),
        (whole[:100] + bytes(8) + whole[108:], "damaged"),
        (b"a,b\n1,2\n", "not a steinindex model"),
        ((VERSION_1 / "answers.npz").read_bytes(), "not a steinindex model"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            load(path)
    with pytest.raises(ValueError, match="newer format"):
        load(rewritten(path, format_version=5))
    with pytest.raises(ValueError, match="holds a collections.Counter"):
        load(rewritten(path, objects=[{"class": "collections.Counter", "state": {}}]))


def test_refusals_leave_no_file(tmp_path):
    class Mine(RobustSparsePCA):
        pass

    with pytest.raises(NotFittedError):
        save(IndexRegressor(), tmp_path / "model.npz")
    with pytest.raises(TypeError, match="Cannot save Mine"):
        save(Mine().fit(X), tmp_path / "model.npz")
    assert not os.listdir(tmp_path)


def test_overwrites_only_when_asked(tmp_path):
    path = tmp_path / "model.npz"
    save(RobustSparsePCA(1).fit(X), path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        save(RobustSparsePCA(2).fit(X), path)
    assert load(path).n_components == 1
    save(RobustSparsePCA(2).fit(X), path, overwrite=True)
    assert load(path).n_components == 2


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("folder", [".", "new/deeper"])
def test_files_appear_together_or_not_at_all(tmp_path, monkeypatch, failure, step, folder):
    (tmp_path / "a").write_text("earlier")
    calls, real = [], getattr(os, step)

    def fail_third(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise failure
        return real(*arguments)

    monkeypatch.setattr(os, step, fail_third)
    with pytest.raises(failure):
        write_together(tmp_path / folder, dict.fromkeys("abc", b"new"), overwrite=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "earlier"}


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.floats(width=32).map(np.float32)
ARRAYS = arrays(st.sampled_from([np.float32, np.int8, bool, "U3"]), st.sampled_from([(), (0, 2), (2, 3)]))
VALUES = st.recursive(
    LEAVES | ARRAYS,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.integers() | st.text(), inner),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(VALUES)
def test_any_plain_value_survives_strict_json(value):
    encoder = Encoder()
    text = json.dumps(encoder.encode(value, "value"), allow_nan=False)
    assert_same(decode(json.loads(text), encoder.objects, encoder.arrays, 2), value)
