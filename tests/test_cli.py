"""The command, as a user types it."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import Pipeline

from steinindex import IndexRegressor, load, save
from steinindex._cli import main

N = 150
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(rng.normal(size=(N, 5)).round(3), columns=list("abcde"))
FRAME["site"] = rng.choice(["north", "south", "west"], N)
FRAME["name"] = [f"{i:04}" for i in rng.permutation(N)[: N - 1]] + ["=1+1"]
FRAME["y"] = ((FRAME.a - FRAME.b) ** 2 + 0.1 * rng.normal(size=N)).round(3)
FRAME.loc[[2, 7], "y"] = np.nan
FRAME.loc[5, "c"] = np.nan


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    FRAME.to_csv(folder / "table.csv", index=False)
    assert main(f"fit {folder}/table.csv --target y --id name --folds 0 --out {folder}/fit".split()) == 0
    return folder / "fit"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, frame=FRAME, failing=False):
        frame.to_csv("table.csv", index=False)
        capsys.readouterr()
        try:
            code = main(line.split())
        except SystemExit as exit:
            code = exit.code
        out, err = capsys.readouterr()
        assert bool(code) == failing, err
        if out.startswith("{"):
            return SimpleNamespace(**json.loads(out))
        return SimpleNamespace(out=out, err=err, csv=lambda: pd.read_csv(io.StringIO(out), dtype={"name": str}))

    return run


def test_fit_says_what_it_found(run):
    text = run("fit table.csv --target Y --id name --folds 2").out
    for words in "148 rows", "Dropped 2 rows", "'site' as categories", "Filled 1", "U-shaped", "linear model":
        assert words in text
    assert {"a", "b"} <= {line.split()[0] for line in text.splitlines() if line}


@pytest.mark.parametrize("grouped", [False, True])
def test_scores_are_those_of_scikit_learns_cross_validation(run, grouped):
    frame = FRAME.drop(columns="name").assign(y=np.exp(FRAME.a / 2) + FRAME.b).round(3)
    frame.loc[::9, "a"] = np.nan
    found = run(f"fit table.csv --target y --folds 3 --json {'--groups' if grouped else '--drop'} site", frame)
    X, y, folds = frame[list("abcde")], frame.y, (GroupKFold if grouped else KFold)(3, shuffle=True, random_state=0)
    for name, model in ("model", IndexRegressor()), ("linear", IndexRegressor(link="linear", structure="dense")):
        predictions = np.empty(len(y))
        for train, test in folds.split(X, y, frame.site if grouped else None):
            model.fit(X.iloc[train], y.iloc[train], groups=frame.site.iloc[train] if grouped else None)
            predictions[test] = model.predict(X.iloc[test])
        assert found.cross_validation[name]["r2"] == pytest.approx(r2_score(y, predictions), abs=1e-6)


def test_saved_files(saved):
    summary, pipeline = json.loads((saved / "summary.json").read_text()), load(saved / "model.npz")
    assert (summary["n_samples"], summary["n_components"]) == (148, 1)
    assert abs(summary["coefficients"]["a"][0]) == pytest.approx(0.5**0.5, abs=0.05)
    assert isinstance(pipeline, Pipeline)
    assert pipeline.score(FRAME.dropna(subset="y"), FRAME.y.dropna()) > 0.95
    assert pipeline[0].origin["notes"] == summary["notes"]
    table = pd.read_csv(saved / "coefficients.csv", index_col="feature")
    assert table.index_1["a"] == pytest.approx(summary["coefficients"]["a"][0])


def test_predict_by_name(run, saved):
    expected = load(saved).predict(FRAME)
    result = run(f"predict {saved} table.csv", FRAME.drop(columns="y").iloc[:, ::-1].assign(more=1)).csv()
    assert list(result) == ["name", "prediction"]
    assert list(result.name) == [*FRAME.name[:-1], "'=1+1"]
    assert_allclose(result.prediction, expected, rtol=1e-12)
    assert run(f"predict {saved} table.csv --json", FRAME[:1]).name == [FRAME.name[0]]
    unseen = run(f"predict {saved} table.csv", FRAME[:3].assign(site="east"))
    assert len(unseen.csv()) == 3
    assert "'east'" in unseen.err


def test_predict_without_a_header(run, saved):
    for frame in FRAME, FRAME.drop(columns="y"):
        frame[:-1].to_csv("bare.csv", index=False, header=False)
        assert_allclose(run(f"predict {saved} bare.csv").csv().prediction, load(saved).predict(FRAME[:-1]))
    FRAME.iloc[:, 2:].to_csv("bare.csv", index=False, header=False)
    assert "--names" in run(f"predict {saved} bare.csv", failing=True).err


def test_predict_with_a_model_from_python(run):
    frame = FRAME.dropna()
    for X in frame[["b", "a"]], frame[["b", "a"]].to_numpy():
        save(model := IndexRegressor().fit(X, frame.y), "model.npz", overwrite=True)
        assert_allclose(run("predict model.npz table.csv", frame[["b", "a"]]).csv().prediction, model.predict(X))


def test_classes(run):
    frame = FRAME[["a", "b", "c"]].assign(y=np.where(FRAME.a > 0, "ill", "well"))
    found = run("fit table.csv --target y --folds 2 --json --out fit", frame)
    assert (found.task, found.classes) == ("classification", ["ill", "well"])
    assert found.cross_validation["model"]["auc"] > 0.95
    result = run("predict fit table.csv", frame).csv()
    assert (result.prediction == frame.y).mean() > 0.9
    assert ((result.probability_ill > 0.5) == (result.prediction == "ill")).all()
    assert "probabilities" in run("predict fit table.csv --interval", frame, failing=True).err


def test_a_class_of_one_row_does_not_break_the_folds(run):
    frame = FRAME[["a", "b"]].assign(y=["rare"] + ["usual"] * (N - 1))
    assert run("fit table.csv --target y --folds 2 --json", frame).cross_validation["model"]["accuracy"] > 0.95


def test_weights_and_always_include(run):
    frame = FRAME.dropna()[["a", "b", "e", "y"]].assign(w=lambda frame: np.resize([1, 2], len(frame)))
    run("fit table.csv --target y --weights w --always-include e --folds 0 --out fit", frame)
    model = IndexRegressor(always_include=["e"]).fit(frame[["a", "b", "e"]], frame.y, sample_weight=frame.w)
    assert_allclose(load("fit")[-1].components_, model.components_, atol=1e-6)
    assert model.support_[2]


def test_counts_are_repeated_rows(run):
    frame = FRAME.dropna()[["a", "b", "site", "y"]].assign(n=lambda frame: np.resize([1, 3, 2, 0], len(frame)))
    run("fit table.csv --target y --counts n --folds 0 --out counted", frame)
    run(
        "fit table.csv --target y --drop n --independent --folds 0 --out repeated",
        frame.loc[frame.index.repeat(frame.n)],
    )
    assert load("counted").score(frame, frame.y) > 0.95
    assert_allclose(load("counted").predict(frame), load("repeated").predict(frame), atol=1e-4)
    assert "whole numbers" in run("fit table.csv --target y --counts n", frame.assign(n=0.5), failing=True).err
    assert "not both" in run("fit table.csv --target y --counts n --weights n", frame, failing=True).err


def test_the_scale_of_weights_changes_nothing(run):
    frame = FRAME.dropna()[["a", "b", "e", "y"]].assign(w=lambda frame: np.resize([1, 2, 5], len(frame)))
    line = "fit table.csv --target y --weights w --folds 2 --json"
    small, large = (run(line, frame.assign(w=frame.w * scale)) for scale in (2**-10, 2**13))
    assert set(small.coefficients) == set(large.coefficients) == {"a", "b"}
    assert_allclose(pd.DataFrame(small.coefficients), pd.DataFrame(large.coefficients), atol=1e-8)
    assert small.cross_validation["model"] == pytest.approx(large.cross_validation["model"])


def test_terms_factors_and_gaps(run):
    frame = FRAME[["a", "b", "d", "site"]].assign(b=FRAME.b.where(FRAME.index % 5 > 0))
    effects = frame.site.map({"north": 0, "south": 1, "west": -1}) + frame.b.fillna(3)
    frame["y"] = np.cos(2 * frame.a) + effects + 0.05 * np.random.default_rng(1).normal(size=N)
    run("fit table.csv --target y --folds 0 --json --out fit", frame)
    table = pd.read_csv("fit/coefficients.csv", index_col="feature")
    assert {"site=south", "site=west"} == {name for name in table.index if name.startswith("site")}
    assert table.selected["a"]
    new = pd.DataFrame({"a": 0.0, "b": [0, 0, np.nan], "d": 0.0, "site": ["north", "south", "north"]})
    assert_allclose(run("predict fit table.csv", new).csv().prediction, [1, 2, 4], atol=0.15)


@pytest.mark.parametrize("loss", ["robust", "negative_binomial", "tweedie", "binomial"])
def test_losses(run, loss):
    frame = FRAME[["a", "b"]].assign(y=np.random.default_rng(1).binomial(20, 1 / (1 + np.exp(-FRAME.a))))
    frame["y"] /= 20 if loss == "binomial" else 1
    found = run(f"fit table.csv --target y --loss {loss} --link monotone --folds 0 --json", frame)
    assert (found.loss, list(found.coefficients)) == (loss, ["a"])


def visits(**labels):
    """40 patients of 10 rows each. X tells them apart, and says nothing else of y."""
    own, patient = np.random.default_rng(2), np.repeat(np.arange(40), 10)
    values = own.normal(size=(40, 9))[patient] + 0.3 * own.normal(size=(400, 9))
    return pd.DataFrame(values, columns=[*"abcdefgh", "y"]).assign(**{name: f(patient) for name, f in labels.items()})


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ({"patient_id": lambda p: p + 100}, ""),
        ({"patient_id": lambda p: p, "visit_id": lambda p: np.arange(400) % 10}, "--drop patient_id"),
        ({"hhid": lambda p: p // 2, "pat_no": lambda p: p}, ""),
        ({"Subject": lambda p: p, "sample_id": lambda p: np.arange(400) // 2}, ""),
        ({"who": lambda p: [chr(65 + own % 26) + "ab"[own // 26] * 3 for own in p]}, ""),
        ({"key": lambda p: pd.array([None, *(2**60 + p[1:])], "Int64")}, "--id key"),
    ],
)
def test_an_identifier_that_repeats_groups_the_folds(run, labels, options):
    found = run(f"fit table.csv --target y --folds 3 --json {options}", visits(**labels).sample(frac=1, random_state=0))
    assert found.cross_validation["grouped"]
    assert found.cross_validation["model"]["r2"] < 0.1
    assert any(note.startswith(f"{next(iter(labels))!r} repeats") for note in found.notes)


def test_factors_and_independent_rows_are_not_grouped(run):
    frame = visits(patient_id=lambda p: p)
    leaked = run("fit table.csv --target y --independent --link linear --folds 2 --json", frame).cross_validation
    assert not leaked["grouped"]
    frame = FRAME[["a", "b"]].assign(region=np.resize([f"r{i}" for i in range(25)], N), arm_id=np.arange(N) % 3)
    found = run("fit table.csv --target y --folds 0 --json", frame.assign(y=FRAME.a + 0.1 * FRAME.e))
    assert (found.n_features, any("repeats" in note for note in found.notes)) == (3, False)


WALKS = pd.DataFrame(np.random.default_rng(3).normal(size=(300, 6)).cumsum(axis=0), columns=[*"abcde", "y"])
DAYS = pd.date_range("2020-01-01", periods=300)


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (WALKS.assign(day=DAYS), ""),
        (WALKS.assign(day=DAYS).sample(frac=1, random_state=0), "--drop day"),
        (WALKS, ""),
        (WALKS.assign(day=DAYS, y=np.where(WALKS.y > WALKS.y.median(), "up", "down")), ""),
    ],
    ids=["dated", "shuffled", "undated", "classes"],
)
def test_dependent_rows_are_held_out_in_blocks(run, frame, options):
    found = run(f"fit table.csv --target y --json {options}", frame)
    assert any("blocks of consecutive rows" in note for note in found.notes)
    assert found.cross_validation["grouped"]
    if found.task == "regression":  # this walk of classes is one of the few that show a signal; see test_time_order.py
        assert found.cross_validation["model"]["r2"] < 0.1
        assert (found.found[:7], found.coefficients) == ("Nothing", {})


def test_a_real_effect_outlasts_the_blocks(run):
    frame = WALKS.assign(day=DAYS, a=WALKS.a.diff(), y=20 * WALKS.a.diff() + WALKS.y / 3)
    found = run("fit table.csv --target y --folds 2 --only a,b --json", frame)
    assert any("blocks of consecutive rows" in note for note in found.notes)
    assert found.cross_validation["model"]["r2"] > 0.8
    assert "a" in found.coefficients


def test_order_alone_makes_no_blocks(run):
    noise = np.random.default_rng(4).normal(size=300)
    for frame in WALKS.assign(day=DAYS, y=WALKS.a + noise), WALKS.assign(y=WALKS.a + 3 * noise).sort_values("y"):
        found = run("fit table.csv --target y --folds 0 --json", frame)
        assert "a" in found.coefficients
        assert not any("blocks" in note for note in found.notes)


def test_codes_as_options_and_as_categories(run):
    codes = np.resize(["1E2", "10E1", "1.10", "1.1", "01", "1"], N)
    frame = pd.DataFrame({"a": FRAME.a.mask(FRAME.index < 9, -1e30), "code": codes})
    frame["y"] = np.resize(np.arange(6), N) + 0.02 * FRAME.b
    found = run("fit table.csv --target y --missing -1e30 --categorical co* --folds 0 --json --out fit", frame)
    assert any("'a' (9)" in note for note in found.notes)
    assert_allclose(run("predict fit table.csv", frame[:6]).csv().prediction, np.arange(6), atol=0.1)


def test_a_workbook_and_a_csv_agree_on_percentages(run):
    shares = np.arange(N) % 80 + 10
    frame = pd.DataFrame({"share": [f"{own}%" for own in shares], "y": shares / 10 + 0.01 * FRAME.a})
    frame.assign(share=shares / 100).to_excel("table.xlsx", index=False)  # as a spreadsheet stores them
    for fitted, new in ("csv", "xlsx"), ("xlsx", "csv"):
        run(f"fit table.{fitted} --target y --folds 0 --out {fitted}", frame)
        assert_allclose(run(f"predict {fitted} table.{new}", frame).csv().prediction, shares / 10, atol=0.05)


def test_a_version_1_model_reads_cells_as_it_did():
    preparer = load(Path(__file__).parent / "model_files/version_1/kinds/command_classes.npz")[0]
    preparer.units, preparer.dates["day"] = {"a": "%"}, True
    row = pd.DataFrame({"a": "47%", "b": 0, "site": "west", "flag": True, "day": ["01/01/77", "01/01/76"]})
    assert preparer.parse(row)[["a", "day"]].to_numpy().tolist() == [[47, 2557], [47, 38716]]


def test_exposure(run):
    years = rng.uniform(1, 9, N).round(2)
    frame = FRAME[["a", "b"]].assign(years=years, y=rng.poisson(years * np.exp(FRAME.a)))
    found = run("fit table.csv --target y --exposure years --folds 2 --json", frame)
    assert (found.loss, found.cross_validation["model"]["r2"] > 0.7) == ("poisson", True)
    run("fit table.csv --target y --exposure years --folds 0 --out fit", frame)
    result = run("predict fit table.csv", frame).csv()
    assert_allclose(result.prediction, result.rate * years)
    model = IndexRegressor(loss="poisson").fit(frame[["a", "b"]], frame.y, exposure=years)
    assert model.support_[0]
    assert_allclose(result.prediction, model.predict(frame[["a", "b"]], years), rtol=1e-6)
    ends = run("predict fit table.csv --interval", frame).csv()[["lower", "upper"]]
    assert_allclose(ends, model.predict_interval(frame[["a", "b"]], 0.9, years))


def test_effects_reach_the_terminal_the_csv_and_the_json(run):
    frame = FRAME[["a", "b", "site"]].assign(y=2 * FRAME.a + 5 * (FRAME.site == "west") + FRAME.d)
    text = run("fit table.csv --target y --adjust-for b --baseline site=WEST --folds 0 --out fit", frame).out
    table, found = pd.read_csv("fit/effects.csv", index_col="feature"), json.loads(Path("fit/summary.json").read_text())
    assert_allclose(table.estimate[["a", "site=north", "site=south"]], [2, -5, -5], atol=0.5)
    assert f"{table.lower['a']:.2f} to {table.upper['a']:.2f}" in text
    assert "north vs west" in text
    assert_allclose([row["p_value"] for row in found["effects"]], table.p_value)
    assert "b" in found["terms"]
    weights, row = pd.read_csv("fit/coefficients.csv", index_col="feature"), found["weights"][0]
    assert row["lower"] < row["estimate"] < row["upper"] == pytest.approx(weights.upper_1[row["feature"]])


def test_a_mixture_with_covariates_from_a_sample_sheet(run):
    names = [f"s{i}" for i in range(N)]
    sheet = pd.DataFrame({"sample": names, "age": FRAME.d, "site": FRAME.site, "unused": 1})
    sheet["y"] = FRAME.a + 0.5 * FRAME.b + 3 * sheet.age + 0.2 * FRAME.e
    sheet[::-1].to_csv("sheet.csv", index=False, sep=";", decimal=",")
    frame = FRAME[["a", "b"]].assign(sample=names)
    options = "--target y --adjust-for age,site --positive --folds 0 --json --out fit"
    found = run(f"fit table.csv --target-file {Path.cwd()}/sheet.csv {options}", frame)
    assert Path.cwd().name not in Path("fit/report.html").read_text("utf-8")
    assert_allclose([row["estimate"] for row in found.shares], [2 / 3, 1 / 3], atol=0.05)
    assert found.index_effects[0]["p_index"] < 1e-9
    assert any("Did not use 'unused'" in note for note in found.notes)
    assert "--covariates" in run("predict fit table.csv", frame, failing=True).err
    result = run("predict fit table.csv --covariates sheet.csv --interval 80%", frame).csv()
    assert ((result.lower <= sheet.y) & (sheet.y <= result.upper)).mean() == pytest.approx(0.8, abs=0.06)
    sheet[1:].to_csv("short.csv", index=False)
    assert "lacks 1 sample" in run("predict fit table.csv --covariates short.csv", frame, failing=True).err


def test_matrix_covariates(run):
    X = rng.normal(size=(N, 4, 3))
    np.save("X.npy", X)
    np.savetxt("y.txt", y := X[:, 0, 2] + 0.05 * rng.normal(size=N))
    found = run("fit X.npy --target y.txt --folds 2 --json --out fit")
    assert found.n_features == 12
    assert r2_score(y, run("predict fit X.npy").csv().prediction) > 0.95
    assert "samples are not rows" in run("predict fit table.csv", failing=True).err


def test_target_file_with_decimal_commas(run):
    frame = FRAME.dropna()
    frame[["a", "b"]].to_csv("X.csv", index=False, sep=";", decimal=",")
    frame.y.to_csv("y.csv", index=False, sep=";", decimal=",")
    apart = run("fit X.csv --target y.csv --folds 0 --json")
    assert apart.coefficients == run("fit table.csv --target y --only a,b --folds 0 --json", frame).coefficients != {}


def test_pca(run):
    frame = FRAME.drop(columns="y").assign(b=FRAME.a + 0.1 * FRAME.b, day=pd.date_range("2024-01-01", periods=N))
    found = run("pca table.csv --n-nonzero 2 --id name --json --out pca", frame)
    assert (found.n_samples, found.n_features, set(found.coefficients)) == (N, 5, {"a", "b"})
    scores = pd.read_csv("pca/scores.csv")
    assert abs(np.corrcoef(scores.component_1, frame.a)[0, 1]) > 0.99
    assert_allclose(run("predict pca table.csv", frame).csv().component_1, scores.component_1)
    frame["e"] *= 1000
    assert "--standardize" in run("pca table.csv --id name", frame).out
    assert set(run("pca table.csv --id name --n-nonzero 2 --standardize --json", frame).coefficients) == {"a", "b"}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "give a command"),
        ("fit table.csv", "--target"),
        ("fit table.csv --target y --wieghts a", "Did you mean --weights?"),
        ("fit table.csv --target y --folds 1", "2 or more"),
        ("fit tabel.csv --target y", "Did you mean 'table.csv'?"),
        ("fit table.csv --target sight --json", "Did you mean 'site'?"),
        ("fit table.csv --target y --drop a,nane", "Did you mean 'name'?"),
        ("fit table.csv --target y --keep y", "--target"),
        ("fit table.csv --target site --id name --loss poisson", "holds classes"),
        ("fit table.csv --target y --id name --n-nonzero 99", "exceeds"),
        ("fit table.csv --target y --out table.csv", "is a file"),
        ("fit table.csv --target y --samples a", "--transpose"),
        ("fit table.csv --target y --groups site --independent", "not both"),
        ("fit table.csv --target y --baseline site", "COLUMN=LEVEL"),
        ("fit table.csv --target y --id name --baseline site=wets", "Did you mean 'west'?"),
        ("fit table.csv --target y --adjust-for y", "--target"),
        ("fit table.csv --target y --id name --positive", "levels of 'site'"),
        ("fit table.csv --target a --id name --scale ratio", "both signs"),
        ("predict {saved} table.csv --interval 90", "such as 0.9"),
        ("predict table.csv table.csv", "not a steinindex model"),
        ("predict absent.npz table.csv", "absent.npz: No such file"),
        ("predict {saved} table.csv --out table.csv --overwrite", "is an input"),
        ("predict {saved} table.csv --out {saved}/model.npz --overwrite", "is an input"),
        ("fit table.csv --target y --out {saved}", "--overwrite"),
    ],
)
def test_mistakes(run, saved, line, words):
    result = run(line.format(saved=saved), failing=True)
    assert words in result.err
    assert len(result.err.splitlines()) <= 2
    assert not result.out
    assert os.listdir() == ["table.csv"]


def test_missing_columns_are_named(run, saved):
    assert "'a' and 'site'" in run(f"predict {saved} table.csv", FRAME.drop(columns=["a", "site"]), failing=True).err


@pytest.mark.parametrize(
    "command", ["fit table.csv --target y --folds 0", "pca table.csv --n-nonzero 2", "predict {} table.csv"]
)
@pytest.mark.parametrize(("is_terminal", "option"), [(True, ""), (True, "--quiet"), (False, "")])
def test_progress_shows_only_on_a_terminal(run, saved, monkeypatch, command, is_terminal, option):
    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setattr("steinindex._text.progress.TICK", 0.0)
    with contextlib.redirect_stderr(screen := Screen()):
        run(f"{command.format(saved)} --id name {option}")
    assert ("[00:0" in screen.getvalue()) == (is_terminal and not option)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "steinindex", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in done.stdout
    assert "argparse" in done.stderr
    assert "numpy" not in done.stderr


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_interruption_leaves_nothing(run, monkeypatch, sent):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(sent))
    result = run("fit table.csv --target y --only a b --folds 0 --out fit", failing=True)
    signal.signal(signal.SIGINT, earlier)
    assert result.err == "steinindex: interrupted\n"
    assert not Path("fit").exists()


def test_a_command_that_finds_nothing_in_drifting_series_saves_a_model_without_an_index(run):
    found = run("fit table.csv --target y --json --out fit", WALKS)
    assert found.found.startswith("Nothing explains")
    assert load("fit")[-1].n_components_ == found.n_components == 0
    assert "no index to report" in Path("fit/report.html").read_text("utf-8")


def test_the_command_saves_what_the_library_fits(run):
    frame = FRAME[list("abde")].assign(y=FRAME.a * FRAME.b + FRAME.d + 0.3 * np.random.default_rng(0).normal(size=N))
    found = run("fit table.csv --target y --folds 2 --json --out fit", frame)
    model = IndexRegressor().fit(frame[list("abde")], frame.y)
    assert_allclose(load("fit").predict(frame), model.predict(frame[list("abde")]), atol=1e-6)
    assert found.members == pytest.approx(model.members_, abs=1e-6)
    assert found.held_out_scores == pytest.approx(model.held_out_scores_, abs=1e-6)
