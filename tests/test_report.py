import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import steinindex
from steinindex import IndexClassifier, IndexRegressor, NoSignalWarning, effects, infer, write_report
from steinindex._cli import main
from steinindex.datasets import make_index_model

NAMES = ["<script>alert(1)</script>", '"><img src=x>', "$a_{$ {{ 7 * 7 }}", "温度 & \x07"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f" {data}"

    @property
    def pictures(self):
        """The words in each; parsing also shows that it is well formed."""
        assert all(address.startswith("data:image/svg+xml;base64,") for address in self.addresses)
        return ["".join(ElementTree.fromstring(base64.b64decode(own[26:])).itertext()) for own in self.addresses]


def test_report_states_the_findings_and_keeps_names_as_text(tmp_path):
    X, y, _ = make_index_model(200, 4, link="f2", n_nonzero=4)
    X, y = pd.DataFrame(X, columns=NAMES), pd.Series(y, name="</title><b>")
    model = IndexRegressor(always_include=NAMES[:1]).fit(X, y)
    page = Page(write_report(model, X, y, tmp_path / "new" / "fit.html", folds=2))
    assert not page.tags & {"script", "b", "link"}
    assert all(name in page.text for name in [*NAMES, y.name, "using 4 of 4", "predicts better than a linear model"])
    first = effects(model, X, y).iloc[0]
    assert f"{first['lower']:#.3g} to {first['upper']:#.3g}".replace("-", "−") in page.text
    assert len(page.pictures) == 4
    assert all(name in page.pictures[0] for name in NAMES[:3])


def test_an_earlier_file_is_kept_unless_asked(tmp_path):
    X, y, _ = make_index_model(100, 6, link="f1")
    model, path = IndexRegressor(1).fit(X, y), tmp_path / "report.html"
    path.write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_report(model, X, y, path, folds=0)
    with pytest.raises(ValueError, match="lengths must match"):
        write_report(model, X, y[1:], path, overwrite=True)
    assert path.read_text() == "mine"
    assert "No score" in Page(write_report(model, sparse.csc_array(X), y, path, folds=0, overwrite=True)).text


def test_noise_is_called_noise(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((100, 20)), rng.standard_normal(100)
    with pytest.warns(NoSignalWarning):
        model = IndexRegressor().fit(X, y)
    page = Page(write_report(model, X, y, tmp_path / "report.html", folds=2))
    assert "Nothing explains the target" in page.text
    assert "None of the 20 features has a clear mean effect" in page.text
    assert not page.pictures
    assert "higher" not in page.text


def test_two_indices_matrices_and_classes_get_their_own_pictures(tmp_path):
    X, y, _ = make_index_model(400, 6, link=lambda u, v: 2 * u + v**2, n_nonzero=2)
    two = Page(write_report(IndexRegressor(2).fit(X, y), X, y, tmp_path / "two.html", folds=0))
    assert "index 1" in two.pictures[4]
    assert "index 2" in two.pictures[4]
    X, y, _ = make_index_model(400, (5, 4), link=lambda u: 2 * u, rank=1)
    labels = np.where(y > 0, "up", "down")
    model = IndexClassifier(1, rank=1).fit(X, labels)
    matrix = Page(write_report(model, X, labels, tmp_path / "matrix.html", groups=np.arange(400) // 4, folds=2))
    assert "probability of up" in matrix.pictures[1]
    assert "column" in matrix.pictures[0]
    assert all(words in matrix.text for words in ["rank 1", "held-out groups", "dependence within 100 groups", "AUC"])


def test_the_only_column_of_an_index_is_in_its_picture(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((400, 4)), columns=["runs", "hits", "years", "walks"])
    y = 2 * (X.runs + X.hits) + np.cos(1.5 * X.years) + 0.1 * rng.standard_normal(400)
    model = IndexRegressor(2, structure="sparse").fit(X, y)
    assert np.flatnonzero(model.components_[1]).tolist() == [2]
    assert "years" in Page(write_report(model, X, y, tmp_path / "report.html", folds=0)).pictures[2]


def test_command_writes_a_report_and_its_model_serves_python(tmp_path):
    X, y, truth = make_index_model(120, 6, link="f1", n_nonzero=3)
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(patient=[f"p{i}" for i in range(120)], outcome=y)
    frame.loc[0, list("abcdef")[np.abs(truth[0]).argmin()]] = np.nan
    frame.to_csv(tmp_path / "trial.csv", index=False)
    assert (
        main(["fit", str(tmp_path / "trial.csv"), "--target", "outcome", "--out", str(tmp_path), "--folds", "2"]) == 0
    )
    pipeline = steinindex.load(tmp_path / "model.npz")
    for page in Page(tmp_path / "report.html"), Page(write_report(pipeline, frame, y, tmp_path / "b.html", folds=2)):
        assert all(words in page.text for words in ["explains outcome", "Left out 'patient'", "Filled 1", "2 folds"])
        assert str(tmp_path) not in page.text
    found = infer(pipeline, frame, y).query("p_adjusted < 1e-4")["feature"]
    assert found.tolist() == [name for name, value in zip("abcdef", truth[0], strict=True) if value]
