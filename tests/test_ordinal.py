"""Ordered classes, against statsmodels' cumulative logits and finite differences."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special
from sklearn.metrics import log_loss
from statsmodels.miscmodels.ordinal_model import OrderedModel

from steinindex import IndexClassifier, effects, index_effects, infer, link_band, load, save, summary, write_report
from steinindex._cli import main
from steinindex._likelihoods import Ordinal

N, ORDER, CUTS = 800, ["none", "mild", "bad", "worst"], np.array([-1.5, 0.5, 3])
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(N, 3)), columns=["dose", "age", "idle"])
NOISE = rng.logistic(size=N)


def graded(eta):
    return pd.Series(pd.Categorical.from_codes(np.digitize(eta + NOISE, CUTS), ORDER, ordered=True), name="pain")


Y = graded(2 * X.dose - X.age)


@cache
def reference():
    return OrderedModel(Y, X, distr="logit").fit(method="newton", disp=False, cov_type="HC0")


@given(st.integers(0, 10_000), st.integers(3, 6))
def test_the_profile_has_the_derivatives_of_its_deviance(seed, count):
    generator = np.random.default_rng(seed)
    likelihood = Ordinal.of(generator.integers(count, size=30), generator.uniform(0.2, 2, 30), count)
    eta, change = generator.normal(0, 2, (2, 30, 1))
    below, middle, above = (likelihood.deviance(eta + step * change) / 2 for step in (-1e-2, 0, 1e-2))
    profile = likelihood.profile(eta)
    slope = likelihood.weights @ profile.score_residuals(change)[:, 0]
    assert (below - above) / 2e-2 == pytest.approx(np.vdot(likelihood.weighted_residuals(eta), change), abs=2e-3)
    assert (below - above) / 2e-2 == pytest.approx(slope, abs=0.1)  # the rows' scores lack that of the prior
    assert (below - 2 * middle + above) / 1e-4 == pytest.approx(
        np.vdot(change, profile.curvature_times(change)), rel=2e-3
    )


def test_a_straight_link_gives_the_proportional_odds_model():
    model = IndexClassifier(link="linear", structure="sparse", always_include=list(X)).fit(X, Y)
    assert (model.loss_, model.order_.tolist(), model.classes_.tolist()) == ("ordinal", ORDER, sorted(ORDER))
    table = effects(model, X, Y, scale="ratio")
    assert_allclose(np.log(table.estimate), reference().params[:3], atol=1e-3)
    assert_allclose(table.std_error / table.estimate, reference().bse[:3], rtol=0.05)
    expected = pd.DataFrame(reference().predict(X).to_numpy(), columns=ORDER)[model.classes_]
    assert_allclose(model.predict_proba(X), expected, atol=0.005)
    changes = effects(model, X, Y).query("feature == 'dose'").set_index("class").estimate
    assert changes["worst"] == pytest.approx(sm.OLS(Y == "worst", sm.add_constant(X)).fit().params["dose"], abs=0.01)
    assert changes.sum() == pytest.approx(0, abs=1e-9)


def test_a_curve_is_found_and_predicts_as_the_truth_does():
    eta = 1.2 * (X.dose - X.age) ** 2 / 2 - 1
    y, half = graded(eta), N // 2
    model = IndexClassifier().fit(X[:half], y[:half])
    truth = np.diff(special.expit(np.r_[-np.inf, CUTS, np.inf] - eta.to_numpy()[half:, None]))
    least = -np.log(truth[np.arange(half), y.cat.codes[half:]]).mean()
    assert log_loss(y[half:].astype(str), model.predict_proba(X[half:])) < least + 0.04
    assert_allclose(model.link_(model.transform(X)), model.predict_proba(X))
    assert "U-shaped" in str(summary(model, X[:half], y[:half]))


def test_everything_that_takes_a_model_takes_this_one(tmp_path):
    weights, groups = np.resize([1, 2], N), np.arange(N) // 8
    given = {"sample_weight": weights, "groups": groups}
    model = IndexClassifier(order=ORDER, adjust_for=["idle"]).fit(X, y := Y.astype(str), **given)
    save(model, tmp_path / "model.npz")
    assert_allclose(load(tmp_path / "model.npz").predict_proba(X), model.predict_proba(X))
    assert infer(model, X, y, **given).estimate[0] == pytest.approx(2 / 5**0.5, abs=0.04)
    band = link_band(model, X, y, [-1, 1], **given)
    assert np.diff(band.estimate)[0] == pytest.approx(2 * 5**0.5, abs=0.7)
    assert np.log(index_effects(model, X, y, scale="ratio", **given).estimate[0]) == pytest.approx(
        1.349 * 5**0.5, abs=0.5
    )
    page = write_report(model, X, y, tmp_path / "report.html", folds=2, **given).read_text("utf-8")
    assert all(
        words in page for words in ("The odds of a higher pain", "none &lt; mild", "cumulative logits", "log loss")
    )


def test_a_class_of_one_row_does_no_harm():
    y = Y.cat.add_categories("dead").mask(X.index == X.dose.argmax(), "dead")
    model = IndexClassifier(cv=3).fit(X, y, groups=np.arange(N) // 4)
    assert model.predict_proba(X)[:, model.classes_ == "dead"].mean() < 0.01
    assert model.score(X, y) > 0.55


def test_the_reference_class_turns_the_odds():
    y = Y.astype(str)
    model = IndexClassifier(link="linear", reference="none").fit(X, y)
    table = effects(model, X, y, scale="ratio").query("feature == 'dose'").set_index("class")
    expected = sm.MNLogit(Y.cat.codes, sm.add_constant(X)).fit(disp=0).params.loc["dose"]
    assert_allclose(np.log(table.estimate[ORDER[1:]]), expected, rtol=0.01)
    two = np.where(Y > "mild", "case", "control")
    model = IndexClassifier(reference="control").fit(X, two)
    assert summary(model, X, two).findings[1].startswith("The probability of y being case is")
    assert effects(model, X, two).estimate[0] > 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"order": ["none", "mild"]}, "not in order: 'bad' and 'worst'"),
        ({"order": "low"}, "order must list"),
        ({"reference": "severe"}, "reference='severe' is not among"),
        ({"order": ORDER, "reference": "bad"}, "Ordered classes have no reference"),
    ],
)
def test_mistakes(options, words):
    with pytest.raises(ValueError, match=words):
        IndexClassifier(**options).fit(X, Y.astype(str))


def test_the_command(tmp_path, capsys):
    X.assign(pain=Y.cat.codes).to_csv(tmp_path / "table.csv", index=False)
    assert not main(f"fit {tmp_path}/table.csv --target pain --order 3,2,1,0 --folds 0 --json".split())
    found = json.loads(capsys.readouterr().out)
    assert (found["loss"], found["order"], found["scale"]) == ("ordinal", [3, 2, 1, 0], "ratio")
    assert np.log(found["effects"][0]["estimate"]) == pytest.approx(-reference().params["dose"], abs=0.1)
    assert main(f"fit {tmp_path}/table.csv --target pain --order 0,1,2,4".split())
    assert "has no class '4'" in capsys.readouterr().err
