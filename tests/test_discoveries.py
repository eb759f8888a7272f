"""Discoveries hold whichever structure the fit chose, and sets are named where single columns cannot be."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import steinindex
from steinindex import IndexClassifier, IndexRegressor, credible_sets, infer, link_band, plot, selection_frequencies
from steinindex._cli import main

pytestmark = pytest.mark.filterwarnings("ignore::steinindex.NoSignalWarning", "error::RuntimeWarning")


def discovered(model, X, y, **per_row):
    table = infer(model.fit(X, y, **per_row), X, y, **per_row)
    p_feature = table.groupby("feature")["p_feature"].first().fillna(1)
    return {*table.feature[table.p_adjusted < 0.05], *p_feature.index[stats.false_discovery_control(p_feature) < 0.05]}


def members(table):
    return [set(own["feature"]) for _, own in table.groupby("set")]


@pytest.mark.parametrize("structure", ["auto", "sparse", "dense"])
def test_a_gene_that_stands_in_for_others_is_no_discovery(structure):
    false = 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(60, 8)) @ rng.normal(size=(8, 800)) + 1.5 * rng.normal(size=(60, 800))
        y = stats.zscore(X[:, :10].sum(axis=1)) + 0.5 * rng.normal(size=60)
        false += bool(discovered(IndexRegressor(structure=structure), X, y) - set(range(10)))
    assert false <= 1


def test_skewed_noise_and_weights_make_no_discoveries():
    false = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X, e = rng.normal(size=(400, 30)), rng.normal(size=400)
        found = discovered(IndexRegressor(), X, np.exp(X[:, :3].sum(axis=1) / 3**0.5 + e))
        assert found >= {0, 1, 2}
        false += len(found) - 3 + len(discovered(IndexRegressor(), X, e, sample_weight=rng.lognormal(9, 1.2, 400)))
    assert false <= 5  # a rate of 5% gives about two


@pytest.mark.parametrize(("count", "noise"), [(1, 0), (3, 0.1), (3, 0)])
def test_products_of_binary_columns(count, noise):
    rng = np.random.default_rng(1)
    X = 1.0 * (rng.random((500, 20)) < 0.5)
    y = X[:, :count].prod(axis=1) + noise * rng.normal(size=500)
    assert discovered(IndexRegressor(), X, y) == set(range(count))


def test_separated_classes_do_not_vouch_for_the_correlates_of_their_cause():
    X = np.random.default_rng(0).normal(size=(300, 10)).cumsum(axis=1)
    assert discovered(IndexClassifier(), X, X[:, 4] > 0) == {4}


def test_all_the_indicators_of_a_factor_may_be_forced():
    rng = np.random.default_rng(0)
    X = np.c_[np.eye(4)[rng.integers(4, size=400)], rng.normal(size=(400, 3))]
    y = X @ [0, 0.5, 1, 0, 2, 1, 0] + rng.normal(size=400)
    strongest = infer(IndexRegressor(always_include=range(4)).fit(X, y), X, y).iloc[4]
    assert 0.6 < strongest.lower < strongest.upper < 0.95


def test_a_factor_is_tested_whole_as_by_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.normal(size=3000), "site": rng.choice(list("abcde"), 3000)})
    y = X.dose + 0.1 * X.site.isin(["a", "c"]) + rng.normal(size=3000)
    table = infer(IndexRegressor(link="linear").fit(X, y), X, y)
    small, large = (np.linalg.lstsq(np.c_[X.dose, own], y)[1].item() for own in (np.ones(3000), pd.get_dummies(X.site)))
    assert_allclose(np.log(table.p_feature[1:]), stats.f.logsf((small / large - 1) * 2994 / 4, 4, 2994), rtol=0.1)


def test_a_term_whose_column_has_a_twin_is_one_of_a_set():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(400, 6))
    Z[:, 5] = Z[:, 0] + 0.002 * rng.normal(size=400)
    X, y = np.exp(2.5 * Z), Z[:, :3].sum(axis=1) + 0.5 * rng.normal(size=400)
    assert discovered(model := IndexRegressor(), X, y) == {1, 2}
    assert model.terms_
    assert sorted(members(credible_sets(model, X, y)), key=min) == [{0, 5}, {1}, {2}]


@pytest.mark.parametrize("kind", ["line", "bowl", "counts", "amounts", "outliers", "two classes", "three classes"])
def test_identical_columns_share_their_probability_under_every_likelihood(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 40))
    X[:, [8, 9]], u, e = X[:, [0]] * [1, -3], X[:, 0] - X[:, 1], rng.normal(size=500)
    y = {
        "line": u + e,
        "bowl": u**2 + e,
        "counts": rng.poisson(np.exp(u / 2)),
        "amounts": np.exp(u / 2 + e / 2),
        "outliers": u + rng.standard_cauchy(500),
        "two classes": rng.random(500) < special.expit(2 * u),
        "three classes": np.digitize(u + e, [-1, 1]),
    }[kind]
    table = credible_sets((IndexClassifier if "classes" in kind else IndexRegressor)().fit(X, y), X, y)
    assert table.columns.tolist() == ["set", "feature", "probability", "purity"]
    assert sorted(members(table), key=min) == [{0, 8, 9}, {1}]
    assert_allclose(table.probability[[0, 8, 9]], 1 / 3, atol=0.01)


def test_one_effect_has_the_posterior_of_a_likelihood_ratio():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(300, 1)) + 0.06 * rng.normal(size=(300, 6))
    y = X[:, 0] + rng.normal(size=300)
    expected = special.softmax([-150 * np.log(1 - np.corrcoef(own, y)[0, 1] ** 2) for own in X.T])
    table = credible_sets(IndexRegressor(structure="sparse").fit(X, y), X, y, level=0.999)
    assert len(table) > 2
    assert_allclose(table.probability, expected[table.index], atol=0.06)


def test_columns_that_hide_each_other_in_a_steep_link_are_discovered():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(600, 200))
        y = X[:, :5].sum(axis=1) * 2.5 > rng.logistic(size=600)
        assert infer(IndexClassifier().fit(X, y), X, y)["p_adjusted"][:5].max() < 1e-4


def test_markers_are_discovered_where_a_free_link_leaves_them_no_interval():
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((600, 40)) < 0.4)
    index = stats.zscore(X[:, :3] @ [1, 1, -1])
    y = 2 * index + np.sin(3 * index) + 0.5 * rng.normal(size=600)
    table = infer(IndexRegressor().fit(X, y), X, y)
    assert table.query("p_adjusted < 0.001")["feature"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("link", [np.positive, np.square])
def test_sets_of_linked_markers_hold_the_causal_ones(link):
    holds, found = [], []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = 1.0 * ((rng.random((400, 30)) < 0.4).repeat(5, axis=1) ^ (rng.random((400, 150)) < 0.02))
        y = stats.zscore(link(stats.zscore(X[:, [0, 52, 104]].sum(axis=1)))) + rng.normal(size=400)
        sets = members(credible_sets(IndexRegressor().fit(X, y), X, y))
        holds += [bool(own & {0, 52, 104}) and len(own) <= 5 for own in sets]
        found += [any(marker in own for own in sets) for marker in (0, 52, 104)]
    assert min(np.mean(holds), np.mean(found)) > 0.85


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), level=st.sampled_from([0.9, 0.99]))
def test_each_set_reaches_its_level_with_no_member_to_spare(seed, level):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(150, 6)).repeat(3, axis=1) + 0.1 * rng.normal(size=(150, 18))
    y = X[:, 0] + X[:, 3] + rng.normal(size=150)
    shares = credible_sets(IndexRegressor().fit(X, y), X, y, level=level).groupby("set")["probability"]
    assert len(shares) >= 2
    assert ((shares.sum() >= level) & (shares.sum() <= 1 + 1e-9) & (shares.sum() - shares.min() < level)).all()


def test_noise_has_no_sets_even_in_dependent_rows():
    rng, groups = np.random.default_rng(0), np.arange(400) // 10
    X, y = rng.normal(size=(40, 20))[groups] + 0.1 * rng.normal(size=(400, 20)), rng.normal(size=40)[groups]
    table = credible_sets(IndexRegressor().fit(X, y, groups=groups), X, y, groups=groups)
    assert table.empty
    assert plot.credible_sets(table, ax=Figure().subplots()).points_ == []


def test_the_command_the_report_and_the_plot_show_stand_ins(tmp_path, capsys):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "c"]).assign(twin=lambda own: 2 * own.a)
    frame.assign(y=(y := frame.a + frame.b + rng.normal(size=200))).to_csv(tmp_path / "table.csv", index=False)
    assert main(f"fit {tmp_path}/table.csv --target y --folds 0 --out {tmp_path}/fit".split()) == 0
    for text in capsys.readouterr().out, (tmp_path / "fit" / "report.html").read_text("utf-8"):
        assert "a (50%) or twin (50%)" in text
    assert list(map(list, json.loads((tmp_path / "fit" / "summary.json").read_text())["credible_sets"])) == [
        ["a", "twin"]
    ]
    table = credible_sets(IndexRegressor().fit(frame, y), frame, y)
    drawn = plot.credible_sets(table, [10, 20, 30, 40], ax=Figure().subplots())
    assert sorted(own.get_offsets().round(2).tolist() for own in drawn.points_) == [[[10, 0.5], [40, 0.5]], [[20, 1]]]


rng = np.random.default_rng(0)
X = pd.DataFrame(rng.lognormal(size=(120, 3)), columns=["a", "b", "c"])
y = rng.poisson(2 * X.a)


def calls(model, X, y, path):
    return [
        lambda **given: infer(model, X, y, **given),
        lambda **given: credible_sets(model, X, y, **given),
        lambda **given: link_band(model, X, y, **given),
        lambda **given: selection_frequencies(model, X, y, n_subsamples=1, **given),
        lambda **given: plot.link(model, X, y, ax=Figure().subplots(), **given),
        lambda **given: plot.residuals(model, X, y, ax=Figure().subplots(), **given),
        lambda **given: steinindex.write_report(model, X, y, path, folds=2, overwrite=True, **given),
    ]


@pytest.mark.parametrize("name", ["sample_weight", "groups", "exposure"])
def test_a_model_remembers_what_it_was_fitted_with(name, tmp_path):
    given = {name: 1 + np.arange(120) // 10}
    steinindex.save(IndexRegressor(1).fit(X, y, **given), tmp_path / "model.npz")
    for call in calls(steinindex.load(tmp_path / "model.npz"), X, y, tmp_path / "report.html"):
        with pytest.raises(ValueError, match=f"fitted with {name}"):
            call()


@pytest.mark.parametrize(
    ("steps", "names"),
    [
        ([FunctionTransformer(np.log), StandardScaler()], ["a", "b", "c"]),
        ([StandardScaler(), FunctionTransformer(np.tanh), "passthrough"], [0, 1, 2]),
        ([make_pipeline(make_column_transformer(("passthrough", ["a"]), verbose_feature_names_out=False))], ["a"]),
    ],
)
def test_any_pipeline_will_do(steps, names, tmp_path):
    results = [call() for call in calls(make_pipeline(*steps, IndexRegressor(1)).fit(X, y), X, y, tmp_path / "r.html")]
    assert results[0].feature.tolist() == names
    assert results[1].feature.tolist() == names[:1]


def test_a_dask_array_of_unknown_chunk_sizes_will_do(tmp_path):
    lazy, kept = da.from_array(X.to_numpy(), chunks=50), X.b.to_numpy() > 0.3
    lazy, response = lazy[lazy[:, 1] > 0.3], da.from_array(y, chunks=50)[lazy[:, 1] > 0.3]
    model = IndexRegressor(1).fit(lazy, response)
    results = [call() for call in calls(model, lazy, response, tmp_path / "report.html")]
    pd.testing.assert_frame_equal(results[0], infer(model, X.to_numpy()[kept], y[kept]))
