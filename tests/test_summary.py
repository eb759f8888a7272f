"""The sentences and tables say what the numbers say."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steinindex import IndexClassifier, IndexRegressor, effects, infer, summary, write_report
from steinindex._common.wording import number

N = 500
rng = np.random.default_rng(0)
X = pd.DataFrame({"dose": rng.normal(size=N), "<b>": rng.normal(size=N), "smoker": rng.integers(0, 2, N)})
X["site"], NOISE = rng.choice(["north", "south"], N), rng.normal(size=N)
WEIGHT = pd.Series(3000 + 100 * X.dose - 400 * X.smoker + 20 * NOISE, name="weight")


def test_sentences_table_and_html_agree_with_effects():
    model = IndexRegressor(adjust_for=["site"], loss="squared_error").fit(X, WEIGHT)
    found, row = summary(model, X, WEIGHT), effects(model, X, WEIGHT).iloc[2]
    assert found.findings[0].startswith("After adjusting for site, 2 of the 3 other features have a clear effect")
    ends = f"{-row.upper:.0f} to {-row.lower:.0f}"
    assert (
        f"weight is {-row.estimate:.0f} lower where smoker is 1 than where it is 0 (95% interval {ends})."
        in found.findings
    )
    line = next(own for own in str(found).splitlines() if own.startswith("  smoker") and " vs " in own)
    assert line.split()[:5] == ["smoker", "1", "vs", "0", f"{row.estimate:.0f}"]
    assert "&lt;b&gt;" in found._repr_html_()
    assert "<b>" not in found._repr_html_()
    assert all(words in found.methods for words in ["500 rows", "adjusted for site", "left out <b>", "least squares"])


def test_a_clear_effect_that_the_model_lacks_is_explained():
    text = " ".join(str(summary(IndexRegressor(n_nonzero=1).fit(X, WEIGHT), X, WEIGHT)).split())
    assert "2 of the 4 features have a clear effect" in text
    assert "using 1 of 4 features. It leaves out dose, which has a clear effect all the same" in text


def test_an_effect_that_averages_out_is_not_called_absent():
    y = X.dose**2 + 0.2 * NOISE
    found = summary(IndexRegressor().fit(X, y), X, y)
    assert found.effects.p_adjusted[0] > 0.05
    assert found.findings[0].endswith("dose matters, though not by a clear mean effect.")


def test_odds_ratios_name_the_class():
    y = pd.Series(np.where(rng.logistic(size=N) < 1.5 * X.smoker - 1, "ill", "fit"), name="state")
    found = summary(IndexClassifier(link="linear").fit(X, y), X, y, scale="ratio", level=0.9)
    ratio = f"{found.effects.estimate[2]:.2f}"
    assert found.findings[1].startswith(f"The odds of state being ill are {ratio} times as high where smoker is 1")
    assert "90% interval" in found.findings[1]


def test_a_wide_table_and_many_terms_are_cut_short():
    wide = np.random.default_rng(1).standard_normal((N, 300))
    y = wide[:, 200] + np.cos(wide[:, :12]) @ np.linspace(3, 1, 12) + 0.3 * NOISE
    text = str(summary(IndexRegressor(1, adjust_for=range(12), structure="sparse").fit(wide, y), wide, y))
    assert text.index("\n  [200]") < text.index("\n  [0] (")
    assert "Not shown: 287 further effects, none of them clear." in text
    assert text.count("hump-shaped") == 7
    assert "Less is added by the terms of" in text


def test_a_table_that_needs_the_kernel_has_effects_an_index_and_a_report(tmp_path):
    own = np.random.default_rng(0)
    X, population = (own.uniform(0, 2, (n, 8)) for n in (700, 100_000))

    def mean(X):
        return (
            np.sin(2 * X[:, 0] * X[:, 1]) + np.abs(X[:, 2] - X[:, 3]) * X[:, 4] + np.maximum(X[:, 5], X[:, 6] * X[:, 0])
        )

    y = mean(X) + 0.3 * own.standard_normal(700)
    model = IndexRegressor().fit(X, y)
    assert model.members_["kernel"] > 0.3
    truth = np.linalg.lstsq(population - 1, mean(population) - mean(population).mean())[0]
    table = summary(model, X, y).effects
    assert (np.abs(table.estimate - truth) < 3 * table.std_error).all()
    assert table.std_error.max() < 0.16
    tests = infer(model, X, y)
    assert tests.lower.notna().any()
    assert tests.p_feature[4] < 1e-6 < 0.01 < tests.p_feature[7]
    assert "the index model alone has an R² of" in write_report(
        model, X, y, tmp_path / "report.html", folds=0
    ).read_text("utf-8")


@settings(max_examples=200, derandomize=True)
@given(st.floats(1e-30, 1e30), st.sampled_from([1, -1]))
def test_numbers_keep_three_digits(size, sign):
    assert float(number(sign * size).replace(",", "").replace("−", "-")) == pytest.approx(sign * size, rel=0.005)


def test_a_factor_of_many_levels_shows_its_clearest_and_leaves_room():
    rng = np.random.default_rng(0)
    codes, x = np.arange(1800) % 60, rng.normal(size=1800)
    X = pd.DataFrame({"site": [f"s{code:02}" for code in codes], "x": x})
    y = (codes > 0) + 9.0 * (codes == 57) + 0.05 * x + 0.2 * rng.normal(size=1800)
    found = summary(IndexRegressor(link="linear", always_include=["site", "x"]).fit(X, y), X, y)
    assert "site is s57" in found.findings[1]
    assert "unit of x" in found.findings[2]
    assert (str(found).count(" vs s00"), str(found).count("per unit")) == (10, 1)


def test_a_feature_is_shown_for_the_class_that_it_moves():
    chances = np.where(X.smoker.to_numpy()[:, None], [0.15, 0.15, 0.7], [0.45, 0.45, 0.1])
    y = pd.Series(np.array(list("abc"))[np.random.default_rng(1).multinomial(1, chances).argmax(axis=1)], name="state")
    found = summary(IndexClassifier(link="linear").fit(X, y), X, y)
    change = found.effects.query("feature == 'smoker' and `class` == 'c'").estimate.item()
    assert change == pytest.approx(0.6, abs=0.1)
    assert found.findings[1].startswith(
        f"The probability of state being c is {100 * change:.1f} percentage points higher"
    )


def test_weights_are_of_unit_length_for_standardized_columns():
    text = str(summary(IndexRegressor(link="linear").fit(X, WEIGHT), X, WEIGHT))
    weights = re.search(r"95% interval\n  smoker +(\S+).*\n  dose +(\S+)", text).groups()
    assert np.abs(np.array(weights, float)) == pytest.approx(np.array([2, 1]) / 5**0.5, abs=0.02)
