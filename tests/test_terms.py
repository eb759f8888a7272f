"""Terms beside the indices: when they are added, what they hold, and what is left unpenalised."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.linear_model import LinearRegression

from steinindex import IndexClassifier, IndexRegressor, NoSignalWarning, infer, link_band, plot, write_report
from steinindex.datasets import subspace_sine

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

rng = np.random.default_rng(0)
Z, e = rng.normal(size=(600, 6)), rng.normal(size=600)
SKEWED = pd.DataFrame(np.exp(2.5 * Z), columns=list("abcdef"))
SUM = Z[:, :3].sum(axis=1)


def study(seed=0, n=800):
    """Exposures that age and site confound."""
    rng = np.random.default_rng(seed)
    age, site = rng.uniform(20, 80, n), rng.integers(3, size=n)
    X = pd.DataFrame(rng.normal(size=(n, 5)) + (age[:, None] - 50) / 20, columns=list("abcde"))
    y = 2 * np.tanh(X.a + X.b) + ((age - 50) / 20) ** 2 + np.array([0, 1, -1])[site] + 0.5 * rng.normal(size=n)
    return X.assign(age=age, site=np.array(["north", "south", "west"])[site]), y


@pytest.fixture(scope="module")
def logs():
    return IndexRegressor().fit(SKEWED, 10 + 3 * SUM + e)


def test_skewed_columns_get_their_logs_as_terms(logs):
    assert (logs.structure_, logs.n_components_, list(logs.terms_)) == ("sparse", 1, ["a", "b", "c"])
    assert logs.support_.tolist() == logs.selected_.tolist() == (logs.feature_importances_ > 0.3).tolist()
    assert_allclose(logs.terms_["a"](np.exp([-2.5, 0, 2.5])), 3 * (np.array([-1, 0, 1]) - Z[:, 0].mean()), atol=0.35)


def test_the_parts_add_up_to_the_prediction(logs):
    parts = logs.predict_terms(SKEWED[5:])
    assert (list(parts), parts.index[0]) == (["a", "b", "c", "(stack)", "(link)"], 5)
    assert_allclose(parts.sum(axis=1), logs.predict(SKEWED[5:]))
    assert_allclose(logs.transform(SKEWED[5:])[:, -1], parts.iloc[:, :-1].sum(axis=1))
    assert_allclose(logs.link_(logs.transform(SKEWED)), logs.predict(SKEWED))
    assert_allclose(logs.predict_terms(SKEWED).a.mean(), 0, atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_parts_of_a_classifier_are_logits(n_classes):
    labels = np.digitize(SUM + 0.5 * e, [-0.5, 0.7][: n_classes - 1])
    model = IndexClassifier().fit(SKEWED, labels)
    parts, probabilities = model.predict_terms(SKEWED), model.predict_proba(SKEWED)
    assert set("abc") <= set(model.terms_)
    if n_classes == 2:
        assert_allclose(special.expit(parts.sum(axis=1)), probabilities[:, 1])
    else:
        assert_allclose(special.softmax(parts.T.groupby(level=1).sum().T, axis=1), probabilities)
    assert_allclose(model.link_(model.transform(SKEWED)), probabilities)
    assert len(model.get_feature_names_out()) == model.transform(SKEWED).shape[1]


def test_the_parts_of_counts_add_up_to_the_log_mean():
    model = IndexRegressor(loss="poisson").fit(SKEWED, np.random.default_rng(1).poisson(5 * np.exp(SUM / 3)))
    assert model.terms_
    assert_allclose(np.exp(model.predict_terms(SKEWED).sum(axis=1)), model.predict(SKEWED))


@pytest.mark.parametrize(
    "options", [{"additive": False}, {"n_components": 1}, {"n_nonzero": 3}, {"structure": "sparse"}, {"link": "linear"}]
)
def test_no_term_is_added_to_a_model_that_the_user_has_shaped(options):
    assert IndexRegressor(**options).fit(SKEWED, SUM + e).terms_ == {}


@pytest.mark.parametrize("noise", [0.3, 3])
def test_a_straight_line_is_one_index(noise):
    model = IndexRegressor().fit(Z, Z @ [3, 2, 1, 0.5, 0.2, 0] + noise * e)
    assert (model.n_components_, model.terms_) == (1, {})


def test_a_gap_may_have_an_effect_of_its_own():
    X, absent = Z.copy(), rng.random(600) < 0.2
    X[absent, 0] = np.nan
    model = IndexRegressor().fit(X, np.where(absent, 3, Z[:, 0]) + Z[:, 1] + 0.3 * e)
    assert_allclose(model.predict([[np.nan, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0]]), [3, 1], atol=0.1)


@pytest.mark.parametrize("structure", ["auto", "dense"])
def test_confounders_get_terms_and_stay_out_of_the_index(structure):
    X, y = study()
    model = IndexRegressor(structure=structure, adjust_for=["age", "site"]).fit(X, y)
    assert list(model.terms_) == ["age", "site"]
    assert not model.components_[:, 5:].any()
    assert subspace_sine(model.components_, [[1, 1, 0, 0, 0, 0, 0, 0]]) < 0.1
    assert_allclose(np.diff(model.terms_["site"](["north", "south", "west"])), [1, -2], atol=0.15)
    assert_allclose(np.diff(model.terms_["age"]([30, 50, 70])), [-1, 1], atol=0.25)


def test_a_confounder_alone_is_no_signal():
    X, _ = study()
    with pytest.warns(NoSignalWarning, match="only the terms of adjust_for"):
        model = IndexRegressor(adjust_for="age").fit(X, X.age / 10 + np.resize(e, len(X)))
    assert X.columns[model.support_].tolist() == ["age"]


def test_inference_plots_and_the_report_allow_for_terms(tmp_path):
    X, y = study()
    X["idle"] = rng.normal(size=len(X))
    model = IndexRegressor(adjust_for=["age", "site", "idle"]).fit(X, y)
    table = infer(model, X, y).set_index("feature")
    assert table.index[table.p_feature < 1e-4].tolist() == ["a", "b", "age", "site=south", "site=west"]
    assert table.lower["a"] < 0.5**0.5 < table.upper["a"]
    assert "has a term" in table.note["age"]
    band = link_band(model, X, y, [-1, 1])
    assert (band.upper - band.lower).max() < 0.6
    assert np.ptp(plot.term(model, X, y, "age").lines_[0].get_ydata()) == pytest.approx(2.25, abs=0.5)
    assert "The term of site" in write_report(model, X, y, tmp_path / "report.html", folds=0).read_text("utf-8")


def test_the_test_of_a_useless_term_is_uniform():
    p_values = []
    for seed in range(30):
        X, y = study(seed, 200)
        X = X.assign(level=np.resize(list("pqrs"), 200))
        model = IndexRegressor(1, structure="sparse", adjust_for=["age", "site", "e", "level"]).fit(X, y)
        p_values += infer(model, X, y).set_index("feature").p_feature[["e", "level=q"]].tolist()
    assert stats.kstest(p_values, "uniform").pvalue > 0.005


@pytest.mark.parametrize("d", [40, 400])
def test_a_forced_column_is_not_shrunk_in_a_dense_fit(d):
    X = np.random.default_rng(1).normal(size=(200, d))
    y = 0.5 * X[:, 0] + e[:200] + X[:, 1:].sum(axis=1) * (0.3 / d) ** 0.5

    def slope(**options):
        model = IndexRegressor(structure="dense", link="linear", **options).fit(X, y)
        return np.diff(model.predict(np.outer([0, 1], np.arange(d) == 0))).item(), y - model.predict(X)

    (forced, residuals), (shrunk, _) = slope(always_include=[0]), slope()
    # Least squares would find nothing more in a column that has no penalty.
    assert abs(LinearRegression().fit(X[:, :1], residuals).coef_[0]) < 0.01
    assert forced > shrunk + 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"adjust_for": ["height"]}, "adjust_for names columns"),
        ({"adjust_for": ["a"], "always_include": [0]}, "'a' cannot be in both"),
        ({"additive": "yes"}, "additive must be"),
        ({"weight_kind": "survey"}, "weight_kind must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        IndexRegressor(**options).fit(SKEWED, SUM)
