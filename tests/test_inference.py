import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special, stats
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import steinindex
from steinindex import IndexClassifier, IndexRegressor, NoSignalWarning, infer, link_band, selection_frequencies
from steinindex._estimators import stability
from steinindex._estimators.training import Training
from steinindex._inference import regression, weights
from steinindex._inference.ratios import Ratios
from steinindex.datasets import make_index_model

NUMBERS = ["estimate", "std_error", "lower", "upper", "p_value", "p_adjusted", "p_feature"]


@cache
def fitted():
    X, y, truth = make_index_model(300, 60, link="f2", design="student_t", correlation=0.5)
    return IndexRegressor(1, loss="squared_error").fit(X, y), X, y, truth[0]


def plain(n=300, d=8, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, d)), rng.standard_normal(n), rng


def covers(table, truth):
    truth = np.ravel(truth) * np.sign(np.nansum(np.ravel(truth) * table["estimate"]))
    return ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()


def t_statistics(table, df):
    return stats.t.isf(table["p_value"] / 2, df)


def test_table_is_complete_and_consistent():
    model, X, y, truth = fitted()
    table = infer(model, X, y, 0.9)
    assert table.columns.tolist() == ["component", "feature", *NUMBERS, "note"]
    assert table["feature"].tolist() == list(range(60))
    assert np.isfinite(table[NUMBERS]).all(axis=None)
    assert ((table["lower"] > 0) | (table["upper"] < 0)).tolist() == (table["p_value"] < 0.1).tolist()
    assert (table["p_adjusted"] < 0.001).tolist() == (truth != 0).tolist()
    assert (table["p_feature"] < 0.001).tolist() == (truth != 0).tolist()
    np.testing.assert_allclose(table["p_adjusted"], stats.false_discovery_control(table["p_value"]))
    np.testing.assert_allclose(table["upper"] - table["lower"], 2 * 1.65 * table["std_error"], rtol=0.03)


def test_straight_link_gives_least_squares_with_robust_errors():
    X, noise, _ = plain(2000, 4)
    y = 0.4 * X[:, 0] + 0.3 * X[:, 1] + noise * (0.5 + np.abs(X[:, 1]))
    table = infer(IndexRegressor(link="linear", loss="squared_error", structure="sparse").fit(X, y), X, y)
    inverse = np.linalg.pinv(with_ones := np.column_stack([X, np.ones(len(X))]))
    slopes, residuals = (inverse @ y)[:4], y - with_ones @ inverse @ y
    np.testing.assert_allclose(table["estimate"][:2], slopes[:2] / np.linalg.norm(slopes[:2]), rtol=1e-4)
    robust = np.sqrt(inverse**2 @ residuals**2)[:4]
    assert robust[1] > 1.3 * robust[0]
    np.testing.assert_allclose(t_statistics(table, 1995)[1], slopes[1] / robust[1], rtol=0.02)


def test_a_column_outside_the_fit_gets_what_least_squares_would_give_it():
    X, noise, _ = plain(400, 200)
    y = X[:, 0] + X[:, 1] + noise * (0.3 + np.abs(X[:, 7]))
    table = infer(IndexRegressor(link="linear", loss="squared_error", structure="sparse").fit(X, y), X, y)
    inverse = np.linalg.pinv(with_ones := np.column_stack([X[:, [0, 1, 7]], np.ones(len(X))]))
    robust = np.sqrt(inverse[2] ** 2 @ (y - with_ones @ inverse @ y) ** 2)
    np.testing.assert_allclose(t_statistics(table, 397)[7], abs(inverse[2] @ y) / robust, rtol=0.03)


@pytest.mark.parametrize("kind", ["unequal noise", "outliers", "counts", "classes"])
def test_intervals_cover_and_null_p_values_are_uniform(kind):
    covered, alarms = [], []
    for seed in range(20):
        X, index, truth = make_index_model(400, 80, link=lambda u: u, noise=0.0, correlation=0.5, random_state=seed)
        rng, extra, model = np.random.default_rng(seed + 100), {}, IndexRegressor(1, structure="sparse")
        if kind == "classes":
            y, model = rng.random(400) < special.expit(3 * index), IndexClassifier(1, structure="sparse")
        elif kind == "counts":
            extra = {"exposure": rng.uniform(1, 20, 400)}
            y, model = rng.poisson(extra["exposure"] * np.exp(0.5 * index)), model.set_params(loss="poisson")
        else:
            spread = np.exp(0.5 * index) if kind == "unequal noise" else np.where(rng.random(400) < 0.05, 100, 1)
            y = 2 * index + np.sin(2 * index) + spread * rng.standard_normal(400)
        table = infer(model.fit(X, y, **extra), X, y, 0.8, **extra)
        covered.extend(covers(table, truth)[truth[0] != 0])
        alarms.extend(table["p_value"][truth[0] == 0] < 0.1)
    assert 0.68 < np.mean(covered) < 0.93
    assert 0.05 < np.mean(alarms) < 0.13


@pytest.mark.parametrize("d", [20, 100])
def test_groups_stop_false_alarms_from_dependent_rows(d):
    alarms = []
    for seed in range(400 // d):
        X, noise, rng = plain(400, d, seed)
        groups = np.arange(400) // 10
        X = 0.5 * X + rng.standard_normal((40, d))[groups]
        y = 3 * X[:, 0] + 3 * X[:, 1] + 0.5 * noise + rng.standard_normal(40)[groups]
        model = IndexRegressor(link="linear", n_nonzero=2, loss="squared_error", always_include=[0, 1]).fit(X, y)
        model.set_params(n_nonzero=None)
        alarms.append([(infer(model, X, y, groups=own)["p_value"][2:] < 0.05).mean() for own in (None, groups)])
    naive, robust = np.mean(alarms, axis=0)
    assert naive > 0.12
    assert 0.005 < robust < 0.1


def test_rare_columns_of_an_unbalanced_classifier_raise_no_alarms():
    X, _, rng = plain(1500, 300)
    X[:, 2:] = rng.random((1500, 298)) < 0.015
    y = rng.random(1500) < special.expit(X[:, 0] + X[:, 1] - 3.5)
    table = infer(IndexClassifier(1, structure="sparse").fit(X, y), X, y)
    assert (table["p_adjusted"] < 0.05).tolist() == [True, True] + [False] * 298


def test_several_indices_are_tested_free_of_their_rotation():
    X, y, truth = make_index_model(500, 25, link="saddle", n_nonzero=3)
    model = IndexRegressor(2, structure="sparse").fit(X, y)
    table = infer(model, X, y)
    assert table["component"].tolist() == [0] * 25 + [1] * 25
    assert (table["p_feature"][:25] < 1e-8).tolist() == truth.any(axis=0).tolist()
    overlaps = model.components_ @ truth.T
    assert covers(table, overlaps.round() @ truth).mean() > 0.85
    turn = np.array([[0.8, 0.6], [-0.6, 0.8]])
    model.components_, model.link_.mixing[:] = turn @ model.components_, turn @ model.link_.mixing
    turned = infer(model, X, y)["p_feature"]
    assert np.corrcoef(turned, table["p_feature"])[0, 1] > 0.95  # not 1, as the link is refitted along the new axes
    assert (turned < 1e-8).tolist() == (table["p_feature"] < 1e-8).tolist()


def test_three_classes():
    X, _, rng = plain(500)
    y = np.array(list("abc"))[(2 * X[:, :3] + rng.gumbel(size=(500, 3))).argmax(axis=1)]
    model = IndexClassifier(structure="sparse").fit(X, y)
    assert (infer(model, X, y)["p_feature"][:8] < 1e-4).tolist() == [True] * 3 + [False] * 5
    band = link_band(model, X, y, [[0.0, 0.0]])
    assert band["class"].tolist() == list("abc")
    assert ((band["lower"] > 0.1) & (band["lower"] < 1 / 3) & (band["upper"] > 1 / 3) & (band["upper"] < 0.6)).all()


def test_low_rank_entries_are_covered():
    X, y, truth = make_index_model(600, (10, 9), link="f2", rank=2)
    table = infer(IndexRegressor(structure="low_rank").fit(X, y), X, y, 0.8)
    assert table["feature"][10] == (1, 1)
    assert 0.68 < covers(table, truth).mean() < 0.92


@pytest.mark.parametrize(("n", "d"), [(400, 80), (200, 300)])
def test_shrunk_fits_are_debiased(n, d):
    X, y, truth = make_index_model(n, d, link=lambda u: 2 * u, n_nonzero=d // 2, correlation=0.4)
    table = infer(IndexRegressor(structure="dense").fit(X, y), X, y, 0.8)
    assert 0.7 < covers(table, truth).mean() < 0.92
    assert 0.75 < table["estimate"] @ truth[0] < 1.25
    assert table["note"].str.contains("on average").all() == (d > n)


def test_shrunk_fit_with_an_even_link_keeps_its_curve():
    X, y, truth = make_index_model(500, 50, link="f3", n_nonzero=40)
    model = IndexRegressor(1, structure="dense").fit(X, y)
    table = infer(model, X, y)
    assert covers(table, truth).mean() > 0.85
    assert table["std_error"].max() < 0.05
    band = link_band(model, X, y, [-1.5, 0, 1.5], level=0.99)
    assert ((band["lower"] < [2.25, 0.1, 2.25]) & (band["upper"] > [2.1, 0, 2.1])).all()


def test_weights_are_repeats_and_storage_does_not_matter(tmp_path):
    model, X, y, _ = fitted()
    counts = np.random.default_rng(0).integers(0, 3, len(y))
    weighted = infer(copy.copy(model).set_params(weight_kind="frequency"), X, y, sample_weight=counts)[NUMBERS[:4]]
    nearly = y.repeat(counts) + 1e-8 * np.arange(counts.sum())  # exact copies would count as one draw
    np.testing.assert_allclose(weighted, infer(model, X.repeat(counts, 0), nearly)[NUMBERS[:4]], atol=0.01)
    steinindex.save(model, tmp_path / "model.npz")
    np.save(tmp_path / "X.npy", X)
    expected = infer(model, X, y)
    for same in sparse.csr_array(X), np.load(tmp_path / "X.npy", mmap_mode="r"):
        pd.testing.assert_frame_equal(infer(steinindex.load(tmp_path / "model.npz"), same, y), expected, atol=1e-6)
    for weight in 0.01, 1000:
        pd.testing.assert_frame_equal(infer(model, X, y, sample_weight=np.full(len(y), weight)), expected, atol=1e-6)


def test_units_and_pipelines():
    _, X, y, _ = fitted()
    X = X.clip(-10, 10)  # the scaler would count an outlier that the fit clips
    frame = pd.DataFrame(X * np.geomspace(1e-6, 1e6, 60)).add_prefix("x")
    estimator = IndexRegressor(1, loss="squared_error")
    expected = infer(estimator.fit(X, y), X, y, standardize=True)[NUMBERS]
    np.testing.assert_allclose(infer(estimator.fit(frame, y), frame, y, standardize=True)[NUMBERS], expected, atol=1e-4)
    np.testing.assert_allclose(infer(estimator, frame, y)["p_value"], expected["p_value"], atol=1e-4)
    table = infer(make_pipeline(StandardScaler(), estimator).fit(frame, y), frame, y)
    assert table["feature"].tolist() == frame.columns.tolist()
    np.testing.assert_allclose(table[NUMBERS], expected, atol=1e-4)


def test_noise_gets_tests_and_an_index_that_is_forced_on_it_gets_wide_intervals():
    X, y, _ = plain(200, 100)
    with pytest.warns(NoSignalWarning):
        empty = IndexRegressor().fit(X, y)
    table = infer(empty, X, y)
    assert table["lower"].isna().all()
    assert table["note"].str.contains("No index stands out").all()
    assert stats.kstest(table["p_value"], "uniform").pvalue > 0.01
    forced = infer(IndexRegressor(1, structure="sparse").fit(X, y), X, y)
    assert (forced["upper"] - forced["lower"]).median() > 0.5
    assert forced["p_adjusted"].min() > 0.05
    with pytest.raises(ValueError, match="found no index"):
        link_band(empty, X, y)


def test_every_column_that_varies_has_an_interval():
    X, noise, _ = plain()
    odd, y = np.column_stack([X, X[:, 0], np.ones(len(X))]), X[:, 0] + X[:, 1] + noise
    table = infer(IndexRegressor(1, structure="sparse").fit(odd, y), odd, y)
    assert table["lower"].isna().tolist() == [False] * 9 + [True]
    assert table.loc[[0, 8], ["lower", "upper"]].to_numpy().tolist() == [[-1, 1]] * 2
    assert ["constant" in table["note"][9], "do not determine" in table["note"][0]] == [True, True]
    for model, target, groups in [
        (IndexRegressor(1), X[:, 0] ** 2 + noise, None),
        (IndexRegressor(2), y, None),
        (IndexClassifier(1), X[:, 0] > X[:, 1], None),
        (IndexRegressor(1), y, np.arange(len(X)) % 3),
    ]:
        table = infer(model.set_params(structure="sparse").fit(X, target), X, target, groups=groups)
        assert (table["lower"] <= table["upper"]).all()


def test_bad_input_is_named():
    model, X, y, _ = fitted()
    for error, message, call in [
        (ValueError, "level must", lambda: infer(model, X, y, 95)),
        (ValueError, "lengths must match", lambda: infer(model, X, y[1:])),
        (ValueError, "lengths must match", lambda: infer(model, X, y, groups=[1, 2])),
        (ValueError, "features", lambda: infer(model, X[:, 1:], y)),
        (ValueError, "infinity in column 0", lambda: infer(model, np.where(X[3, 0] == X, np.inf, X), y)),
        (ValueError, "exposure needs", lambda: infer(model, X, y, exposure=np.ones(len(y)))),
        (ValueError, "not fitted to", lambda: infer(IndexClassifier(1).fit(X, 1 * (y > 1)), X, 2 * (y > 1))),
        (ValueError, "1 indices a row", lambda: link_band(model, X, y, np.zeros((3, 2)))),
        (ValueError, "fraction must", lambda: selection_frequencies(model, X, y, fraction=1)),
        (ValueError, "selects no columns", lambda: selection_frequencies(IndexRegressor(rank=1), X, y)),
        (TypeError, "got StandardScaler", lambda: infer(StandardScaler(), X, y)),
        (NotFittedError, "not fitted", lambda: infer(IndexRegressor(), X, y)),
    ]:
        with pytest.raises(error, match=message):
            call()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.floats(-8, 8), st.floats(0.01, 8), st.floats(0.2, 3), st.floats(-0.9, 0.9))
def test_interval_holds_every_value_that_the_test_accepts(c, r, sd, correlation):
    lower, upper = Ratios(*np.array([c, sd**2, r, 1, correlation * sd, 0])[:, None]).interval(2.0)
    angles = np.linspace(-np.pi / 2, np.pi / 2, 4001)
    sine, cosine = np.sin(angles), np.cos(angles)
    rejected = (c * cosine - r * sine) ** 2 > 4 * ((sd * cosine) ** 2 - 2 * correlation * sd * sine * cosine + sine**2)
    # Accepted angles may wrap past ±90°, where they mean that all the other coefficients change sign.
    below, above = (sine[rejected & (side * (angles - np.arctan2(c, r)) > 0)] for side in (-1, 1))
    assert lower[0] == pytest.approx(below.max(initial=-1), abs=2e-3)
    assert upper[0] == pytest.approx(above.min(initial=1), abs=2e-3)


def test_a_length_that_may_be_all_noise_leaves_room_on_both_sides():
    lower, upper = Ratios(*np.array([0.1, 0.03**2, 1, 0.3**2, 0, 1.2])[:, None]).interval(2.0)
    assert 0 < lower[0] < 0.05
    assert upper[0] == 1


def test_band_covers_the_link_and_follows_the_noise():
    points, covered = np.linspace(-1.5, 1.5, 15), []
    for seed in range(25):
        X, noise, _ = plain(300, 1, seed)
        y = 2 * X[:, 0] + np.sin(2 * X[:, 0]) + noise * np.exp(0.5 * X[:, 0])
        model = IndexRegressor(1, structure="sparse", loss="squared_error").fit(X, y)
        band = link_band(model, X, y, points - X.mean(), level=0.8)
        truth = 2 * points + np.sin(2 * points)
        covered.extend((band["lower"] <= truth) & (truth <= band["upper"]))
    assert 0.75 < np.mean(covered) < 0.95
    widths = band["upper"] - band["lower"]
    assert widths.iloc[-1] > 1.5 * widths.iloc[0]
    whole = link_band(model, X, y, [*(points - X.mean()), 50], level=0.8, simultaneous=True)
    assert ((whole["upper"] - whole["lower"])[:-1] > 1.1 * widths).all()
    np.testing.assert_allclose(whole["estimate"][:-1], model.predict(points[:, None]))
    assert np.isnan(whole["lower"].iloc[-1])
    assert "Outside" in whole["note"].iloc[-1]


def test_frequencies_show_columns_that_stand_in_for_each_other():
    X, noise, rng = plain(200, 12)
    y = 2 * X[:, 0] + 2 * X[:, 2] + noise
    X[:, :2] = X[:, :1] + 0.02 * rng.standard_normal((200, 2))
    frame, model = pd.DataFrame(X).add_prefix("x"), IndexRegressor(1)
    table = selection_frequencies(model, frame, y, n_subsamples=20).set_index("feature")
    assert table["stand_in"][:3].tolist() == ["x1", "x0", None]
    assert table["frequency"][:2].between(0.05, 0.95).all()
    assert table["frequency_either"][:3].tolist() == [1, 1, 1]
    assert table["frequency"][3:].max() < 0.2
    assert not hasattr(model, "n_features_in_")
    in_parallel = selection_frequencies(model, frame, y, n_subsamples=20, n_jobs=2).set_index("feature")
    pd.testing.assert_frame_equal(in_parallel, table)


def test_subsamples_keep_groups_whole_and_classes_in_proportion():
    X, noise, rng = plain(100, 3)
    y, groups = X[:, 0] + noise > np.quantile(X[:, 0] + noise, 0.9), np.arange(100) // 5
    model = IndexClassifier(1).fit(X, y)
    by_rows, by_groups = (
        next(stability._subsamples(own.units, stability._strata(own), 0.5, 1, rng))
        for own in (Training.of(model, X, y), Training.of(model, X, y, groups=groups))
    )
    assert np.bincount(y, by_rows).tolist() == [45, 5]
    assert sorted(np.bincount(groups, by_groups)) == [0] * 10 + [5] * 10


def test_subsamples_find_a_column_without_a_trend_and_no_noise_that_groups_share():
    rng, groups = np.random.default_rng(0), np.arange(600) // 10
    X = rng.standard_normal((600, 40))
    X[:, 2:] = rng.standard_normal((60, 38))[groups]
    y = 2 * (X[:, 0] - X[:, 1]) ** 2 + rng.standard_normal(60)[groups] + 0.3 * rng.standard_normal(600)
    model = IndexRegressor(1, structure="sparse").fit(X, y, groups=groups)
    frequencies = selection_frequencies(model, X, y, groups=groups, n_subsamples=6)["frequency"]
    assert frequencies[:2].tolist() == [1, 1]
    assert frequencies[2:].sum() < 1


def test_subsamples_of_dependent_rows_count_as_fewer():
    X, noise, rng = plain(600, 40)
    groups = np.arange(600) // 15
    X[:, 1:] = X[groups, 1:]
    y = 3 * X[:, 0] + rng.standard_normal(40)[groups] + 0.3 * noise
    model = IndexRegressor(1, structure="sparse", link="linear", loss="squared_error").fit(X, y, groups=groups)
    frequencies = selection_frequencies(model, X, y, groups=groups, n_subsamples=10)["frequency"]
    assert frequencies[0] == 1
    assert frequencies[1:].sum() < 2


def test_few_rows_get_a_pointwise_band_but_no_simultaneous_one():
    X, y, _ = make_index_model(80, 10, link="f1", n_nonzero=3)
    model = IndexRegressor().fit(X, y)
    pointwise, whole = (steinindex.link_band(model, X, y, [0.0], simultaneous=flag) for flag in (False, True))
    assert pointwise["lower"].notna().all()
    assert whole["lower"].isna().all()
    assert "needs 200 rows" in whole["note"][0]


def test_the_size_of_batches_changes_nothing(monkeypatch):
    X, noise, _ = plain(1300, 170)
    y = 2 * np.tanh(X[:, 1] - X[:, 2]) + np.cos(2 * X[:, 0]) + 0.5 * noise
    model = IndexRegressor(1, structure="sparse", adjust_for=[0, 5, 6, 7, 8]).fit(X, y)
    reports = infer, steinindex.effects, link_band, lambda *data: steinindex.term_band(*data, 0)
    whole = [report(model, X, y) for report in reports]
    for module in regression, weights:
        monkeypatch.setattr(module, "ENTRIES_AT_ONCE", 20_000)
    for report, expected in zip(reports, whole, strict=True):
        pd.testing.assert_frame_equal(report(model, X, y), expected, rtol=1e-5, atol=1e-7)


def test_a_shrunk_fit_covers_columns_that_the_search_replaced_by_a_correlate():
    covered = []
    for seed in range(8):
        X, noise, rng = plain(150, 90, seed)
        X = stats.zscore(np.cumsum(X, axis=1) + 60 * rng.standard_normal((150, 1)))  # much alike, as spectra are
        y = 2 * X[:, [20, 45, 70]].sum(axis=1) / np.sqrt(3) + noise
        model = IndexRegressor(1, structure="dense", link="linear", loss="squared_error").fit(X, y)
        assert model.selected_.any()
        table = infer(model, X, y).iloc[[20, 45, 70]]
        covered.extend((table["lower"] <= 3**-0.5) & (table["upper"] >= 3**-0.5))
    assert np.mean(covered) > 0.85


def test_the_band_of_a_factor_in_an_index_is_as_wide_as_the_interval_of_a_mean():
    rng, codes = np.random.default_rng(0), np.arange(1200) % 30
    frame, y = pd.DataFrame({"site": pd.Categorical(codes)}), 3 * rng.standard_normal(30)[codes] + rng.normal(size=1200)
    model = IndexRegressor(1, structure="sparse", link="linear", loss="squared_error").fit(frame, y)
    band = link_band(model, frame, y, np.sort(model.transform(frame[:30])[:, 0])[1:-1])
    assert np.median(band["upper"] - band["lower"]) == pytest.approx(2 * 1.96 / np.sqrt(40), rel=0.15)


def test_a_verbose_model_shows_progress_and_another_is_silent(capsys):
    model, X, y, _ = fitted()
    for report, words in (infer, "intervals"), (steinindex.effects, "effects of columns"):
        report(model, X, y)
        assert not capsys.readouterr().err
        report(copy.copy(model).set_params(verbose=True), X, y)
        assert words in capsys.readouterr().err
