"""Subgroups, contrasts, interactions and fine-mapping, against statsmodels and planted truths."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

from steinindex import IndexClassifier, IndexRegressor, credible_sets, effects, interactions, summary, write_report
from steinindex._cli import main

N = 900
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(N, 3)), columns=["dose", "age", "idle"])
X["sex"], X["nodes"] = rng.choice(["f", "m"], N), rng.poisson(rng.gamma(0.7, 4, N))
NOISE, GROUPS, WEIGHTS = rng.normal(size=N), np.arange(N) // 15, rng.uniform(0.5, 2, N)
Y = (X.dose * np.where(X.sex == "f", 1, 0.4) + 0.5 * X.age + np.log1p(X.nodes) + NOISE).rename("y")
STRAIGHT = {"link": "linear", "loss": "squared_error"}


@cache
def fitted():
    return IndexRegressor().fit(X, Y)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weights"])
def test_subgroups_are_least_squares_with_every_interaction(weights):
    model = IndexRegressor(**STRAIGHT).fit(X, Y, weights)
    table = effects(model, X, Y, by="sex", sample_weight=weights).set_index(["feature", "group"])
    formula = "y ~ sex * (dose + age + idle + nodes)"
    expected = smf.wls(formula, X.assign(y=Y), weights=1.0 if weights is None else weights).fit(cov_type="HC2")
    assert table.index.tolist() == [(name, sex) for name in ("dose", "age", "idle", "nodes") for sex in "fm"]
    assert table.estimate["dose", "f"] == pytest.approx(expected.params["dose"])
    assert table.estimate["dose", "m"] == pytest.approx(expected.params[["dose", "sex[T.m]:dose"]].sum())
    assert table.p_heterogeneity["age", "m"] == pytest.approx(expected.pvalues["sex[T.m]:age"], abs=0.02)
    assert table.p_heterogeneity["dose", "f"] < 1e-8


def test_what_a_group_shares_cancels_between_its_subgroups():
    frame = X[["sex"]].assign(treated=1.0 * (GROUPS % 2))
    y = frame.treated * np.where(X.sex == "f", 1, 1.3) + np.random.default_rng(1).normal(0, 2, 60)[GROUPS] + 0.3 * NOISE
    table = effects(IndexRegressor(1, **STRAIGHT).fit(frame, y, groups=GROUPS), frame, y, by="sex", groups=GROUPS)
    expected = smf.ols("y ~ sex * treated", frame.assign(y=y)).fit(cov_type="cluster", cov_kwds={"groups": GROUPS})
    ratio = np.diff(table.estimate)[0] / special.ndtri(1 - table.p_heterogeneity[0] / 2) / expected.bse.iloc[-1]
    assert 0.9 < abs(ratio) < 1.3
    assert expected.bse.iloc[-1] < table.std_error.min() / 1.5


def test_a_number_is_cut_at_its_quartiles():
    y = X.dose * X.age + NOISE
    table = effects(IndexRegressor().fit(X, y), X, y, by="age").query("feature == 'dose'")
    assert table.group.str[0].tolist() == list("<((>")
    assert_allclose(table.estimate, X.age.groupby(pd.qcut(X.age, 4)).mean(), atol=0.2)


@pytest.mark.parametrize("scale", ["response", "ratio"])
def test_a_straight_contrast_is_the_slope_times_the_distance(scale):
    y = Y if scale == "response" else Y > 1
    model = (IndexRegressor(**STRAIGHT) if scale == "response" else IndexClassifier(link="linear")).fit(X, y)
    slope, change = (effects(model, X, y, scale=scale, between=ends).iloc[4] for ends in (None, {"nodes": (4, 1)}))
    ends = slope[["estimate", "upper", "lower"]].to_numpy(float)
    expected = -3 * ends if scale == "response" else ends**-3
    assert_allclose(change[["estimate", "lower", "upper"]].to_numpy(float), expected, rtol=0.02)
    assert (change.start, change.end) == (4, 1)


@settings(max_examples=5)
@given(st.lists(st.integers(0, 8), min_size=3, max_size=3, unique=True))
def test_changes_follow_the_curve_and_add_up(points):
    a, b, c = points
    rows = [effects(fitted(), X, Y, between={"nodes": ends}).iloc[4] for ends in ((a, b), (b, c), (a, c))]
    assert rows[0].estimate + rows[1].estimate == pytest.approx(rows[2].estimate)
    assert abs(rows[2].estimate - np.log((1 + c) / (1 + a))) < 3.5 * rows[2].std_error < 0.7


def test_quartiles_are_those_of_every_number():
    frame = X.assign(rare=1.0 * (np.arange(N) < 60))
    table = effects(IndexRegressor().fit(frame, Y), frame, Y, between="quartiles").set_index("feature")
    assert_allclose(
        table.loc[["dose", "nodes"], ["start", "end"]], X[["dose", "nodes"]].quantile([0.25, 0.75]).T, atol=0.01
    )
    assert table.loc["rare", ["start", "end"]].tolist() == [0, 1]
    assert np.isnan(table.start["sex=m"])
    assert table.estimate["age"] == pytest.approx(0.5 * 1.349, abs=2.5 * table.std_error["age"])


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({"by": "height"}, "by must name a column"),
        ({"between": {"nodes": (0, 300)}}, "'nodes', but its values run only from 0"),
        ({"between": {"nodes": (2, 2)}}, "two different values of 'nodes'"),
        ({"between": {"sex": ("f", "m")}}, "'sex' is a factor"),
        ({"between": "tertiles"}, "between must be"),
    ],
)
def test_bad_questions_are_named(question, words):
    with pytest.raises(ValueError, match=words):
        effects(fitted(), X, Y, **question)


def test_a_tiny_subgroup_is_named():
    frame = X.assign(sex=X.sex.mask(X.index < 3, "x"))
    with pytest.raises(ValueError, match="subgroup 'x' of 'sex' has 3 rows"):
        effects(IndexRegressor(**STRAIGHT).fit(frame, Y), frame, Y, by="sex")


def test_the_planted_pair_is_found_with_its_strength():
    table = interactions(fitted(), X, Y)
    assert len(table) == 10
    assert table.query("p_adjusted < 0.01")[["feature", "other"]].to_numpy().tolist() == [["dose", "sex"]]
    assert table.strength[0] == pytest.approx(0.3, abs=0.06)


def test_the_test_of_two_factors_is_that_of_the_analysis_of_variance():
    frame = pd.DataFrame({"site": np.resize(list("abc"), N), "sex": X.sex})
    y = (frame.site == "a") + 0.35 * ((frame.site == "b") & (X.sex == "f")) + NOISE
    small, large = (smf.ols(f"y ~ site {sign} sex", frame.assign(y=y)).fit() for sign in "+*")
    found = interactions(IndexRegressor(1).fit(frame, y), frame, y).p_value[0]
    assert np.log(found) == pytest.approx(np.log(large.compare_f_test(small)[1]), rel=0.1)


def test_a_bend_or_another_pair_is_not_taken_for_an_interaction():
    frame = X[["dose", "age", "idle"]].assign(twin=X.dose + 0.4 * np.roll(NOISE, 1))
    y = frame.dose**2 + frame.dose * frame.age + NOISE
    clear = interactions(IndexRegressor().fit(frame, y), frame, y).query("p_adjusted < 0.05")
    assert clear[["feature", "other"]].to_numpy().tolist() == [["dose", "age"]]


def test_wide_data_has_the_pairs_of_its_selected_columns():
    wide = np.random.default_rng(1).normal(size=(300, 400))
    y = wide[:, 1] + wide[:, 2] + wide[:, 1] * wide[:, 2] + wide[:, 7] + 0.5 * NOISE[:300]
    table = interactions(model := IndexRegressor().fit(wide, y), wide, y)
    assert {*table.feature, *table.other} == set(np.flatnonzero(model.selected_))
    assert table.iloc[0, :2].tolist() == [1, 2]


@cache
def region():
    markers = np.random.default_rng(2).normal(size=(400, 60))
    markers[:, 1], markers[:, 9] = markers[:, 0], markers[:, 8] + 0.05 * markers[:, 9]
    y = markers[:, 0] + 0.5 * markers[:, 8] + markers[:, 20] + NOISE[:400]
    return IndexRegressor().fit(markers, y), markers, y


def test_purity_and_probabilities():
    sets, markers = credible_sets(*region()), region()[1]
    assert_allclose(sets.purity[[0, 8, 20]], [1, np.corrcoef(markers[:, 8], markers[:, 9])[0, 1], 1])
    probabilities = np.array(sets.attrs["probabilities"])
    assert_allclose(probabilities[sets.index], sets.probability, atol=0.02)
    assert np.delete(probabilities, sets.index).max() < 0.3
    assert len(pd.concat([sets, credible_sets(*region(), level=0.9)])) > len(sets)


@pytest.mark.parametrize("odds", [3, 10_000])
def test_identical_columns_have_the_odds_of_their_prior_weights(odds):
    prior = np.r_[1, odds, np.ones(58)]
    sets = credible_sets(*region(), prior=prior)
    assert sets.attrs["probabilities"][1] == pytest.approx(odds / (1 + odds), abs=0.02)
    assert (0 in sets.index, 1 in sets.index) == (odds == 3, True)


@pytest.mark.parametrize(("prior", "words"), [([1, 2], "60 columns, but prior has 2"), (-np.ones(60), "not negative")])
def test_a_bad_prior_is_named(prior, words):
    with pytest.raises(ValueError, match=words):
        credible_sets(*region(), prior=prior)


def test_the_summary_and_the_report_tell_the_answers(tmp_path):
    asked = {"by": "sex", "between": {"nodes": (0, 3)}}
    found = summary(fitted(), X, Y, **asked)
    change = effects(fitted(), X, Y, between=asked["between"]).estimate[4]
    assert any(f"y is {change:.2f} higher where nodes is 3 than where it is 0" in line for line in found.findings)
    assert "The effect of dose differs between the subgroups of sex." in found.findings
    assert "There is a clear interaction, of dose with sex." in found.findings
    page = write_report(fitted(), X, Y, tmp_path / "report.html", folds=0, **asked).read_text("utf-8")
    assert all(words in page for words in ("How dose and sex interact", "Effects within the subgroups of sex"))


def test_the_command_asks_them_too(tmp_path, capsys):
    X.assign(y=Y, copy=X.age).to_csv(tmp_path / "table.csv", index=False)
    weights = pd.DataFrame({"feature": [*X, "Copy"], "weight": [1, 1, 1, 1, 1, 4]})
    weights.to_csv(tmp_path / "prior.csv", sep=";", index=False)
    options = f"--target y --by SEX --between nodes=0,3 --prior {tmp_path}/prior.csv --folds 0 --json"
    assert not main(["fit", str(tmp_path / "table.csv"), *options.split()])
    found = json.loads(capsys.readouterr().out)
    assert {row["feature"]: row["end"] for row in found["effects"]}["nodes"] == 3
    assert {row["group"] for row in found["subgroups"]} == {"f", "m"}
    assert (found["interactions"][0]["feature"], found["interactions"][0]["other"]) == ("dose", "sex")
    assert found["probabilities"]["copy"] == pytest.approx(0.8, abs=0.03)


def test_a_column_that_one_subgroup_lacks_is_shown_without_an_effect():
    frame = X.assign(idle=X.idle * (X.sex == "f"))
    text = str(summary(IndexRegressor(**STRAIGHT).fit(frame, Y), frame, Y, by="sex"))
    assert "(a) Collinear with other columns in these rows" in text
