"""Held-out scores, their standard errors, and the search for dependent rows."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats
from sklearn import metrics
from sklearn.model_selection import KFold, cross_val_predict

from steinindex import IndexClassifier, IndexRegressor
from steinindex._estimators.survival_times import structured
from steinindex._scoring import cross_validation, linear
from steinindex._scoring.dependence import blocked_in_time
from steinindex._scoring.folds import folds_of
from steinindex._scoring.measures import Amounts, Classes, Scores, Times
from steinindex._tables import Dataset, Spelling
from steinindex._tables.table import Table
from steinindex._text.scores import against_linear, scores_table


def rows(y, X=None, **given):
    return Dataset("", X, None, [], y=y, **given)


def scored(model, dataset, folds=None):
    return cross_validation.cross_validate(dataset.fit(model), dataset, folds, 0, lambda _: None)[0]


def scores(ours, theirs, error=0.01, measure="r2", null_loss=1.0):
    errors = {"model": 0.123, "linear": 0.456, "difference": error}
    return Scores({measure: ours}, {measure: theirs}, errors, null_loss, 5, 100, False, False)


def test_weighted_measures_are_scikit_learns():
    rng = np.random.default_rng(0)
    y, weights = rng.normal(size=200), rng.exponential(size=200)
    mean, given = y / 2 + rng.normal(size=200) / 3, {"sample_weight": weights}
    assert Amounts(rows(y + 9, weights=weights)).measures(mean[:, None] + 9) == pytest.approx(
        {"r2": metrics.r2_score(y, mean, **given), "rmse": metrics.root_mean_squared_error(y, mean, **given)}
    )
    for count in 2, 3:
        labels, chances = rng.integers(count, size=200), rng.dirichlet(np.ones(count), 200)
        expected = {"auc": metrics.roc_auc_score(labels, chances[:, 1], **given)} if count == 2 else {}
        expected["accuracy"] = metrics.accuracy_score(labels, chances.argmax(axis=1), **given)
        expected["log_loss"] = metrics.log_loss(labels, chances, **given)
        held = Classes(rows(labels, weights=weights))
        assert held.measures(chances) == pytest.approx(expected)
        assert held.headline(chances, weights) == pytest.approx(next(iter(expected.values())))
        assert held.null_loss == pytest.approx(stats.entropy(np.bincount(labels, weights)))


def test_knowing_the_level_of_each_period_earns_nothing():
    rng, periods = np.random.default_rng(0), np.repeat(np.arange(4), 50)
    y, labels = 5.0 * periods + rng.normal(size=200), 1 * (rng.random(200) < (periods + 0.5) / 4)
    means, shares = (pd.Series(own).groupby(periods).transform("mean").to_numpy() for own in (y, labels))
    in_time, chances = {"groups": periods, "in_time": True}, np.c_[1 - shares, shares]
    assert Amounts(rows(y, groups=periods)).measures(means[:, None])["r2"] > 0.9
    assert Amounts(rows(y, **in_time)).measures(means[:, None])["r2"] == pytest.approx(0)
    assert Classes(rows(labels)).measures(chances)["auc"] > 0.7
    found = (held := Classes(rows(labels, **in_time))).measures(chances)
    assert (found["auc"], found["log_loss"]) == pytest.approx((0.5, held.null_loss))


def test_concordance_counts_the_pairs_within_folds():
    rng = np.random.default_rng(0)
    time, event, folds = rng.exponential(size=40), rng.random(40) < 0.7, np.arange(40) % 2
    risk, weights = rng.normal(size=40) - time + 9 * folds, rng.exponential(size=40)
    pairs = [(i, j) for i, j in product(range(40), repeat=2) if event[i] and time[i] < time[j] and folds[i] == folds[j]]
    expected = np.average([risk[i] > risk[j] for i, j in pairs], weights=[weights[i] * weights[j] for i, j in pairs])
    held = Times(rows(structured({"event": event, "time": time}), weights=weights), folds)
    assert held.measures(risk[:, None]) == pytest.approx({"concordance": expected})
    assert held.null_loss == pytest.approx(1 - held.measures(np.zeros((40, 1)))["concordance"])


@pytest.mark.parametrize("kind", ["rows", "groups", "counts"])
def test_standard_errors_are_the_spread_over_new_samples(kind):
    rng, values, errors = np.random.default_rng(0), [], []
    for _ in range(300):
        if kind == "counts":  # four distinct rows, each observed many times
            (x, noise), given = np.array([[0, 0, 2, 2], [-1, 1, 0, 3.0]]), {"are_counts": True}
            given["weights"] = 1.0 * rng.multinomial(400, [0.25] * 4)
        else:
            groups = np.arange(400) // (5 if kind == "groups" else 1)
            (x, noise), given = rng.normal(size=(2, 400))[:, groups], {"groups": groups} if kind == "groups" else {}
        held, pair = Amounts(rows(x + noise, **given)), (x[:, None], 0.6 * x[:, None])
        ours, theirs = (held.measures(own)["r2"] for own in pair)
        values.append([ours, theirs, ours - theirs])
        errors.append(list(held.std_errors(*pair).values()))
    assert_allclose(np.sqrt(np.mean(np.square(errors), axis=0)), np.std(values, axis=0), rtol=0.12)


def test_every_observation_is_held_out_once():
    y, counts = np.arange(30.0), 1.0 + np.arange(30) % 4
    held = np.zeros(30)
    for training, test in folds_of(rows(y, y, weights=counts, are_counts=True), 3, 0):
        parts = [np.bincount(own.y.astype(int), own.weights, 30) for own in (training, test)]
        assert_allclose(sum(parts), counts)
        held += parts[1]
    assert_allclose(held, counts)
    for training, test in folds_of(rows(y, y, groups=np.arange(30) // 5), 3, 0):
        assert set(training.groups).isdisjoint(test.groups)
    assert [test.y.sum() for _, test in folds_of(rows(1 * (y < 5), y, classify=True), 5, 0)] == [1] * 5


@pytest.mark.filterwarnings("ignore::steinindex.OutlierWarning")
def test_folds_stop_only_once_the_score_is_precise():
    rng = np.random.default_rng(0)
    X, noise, model = rng.normal(size=(25_000, 2)), rng.normal(size=25_000), IndexRegressor(link="linear")
    strong = rows(X[:, 0] + 0.3 * noise, X)
    quick, whole = scored(model, strong), scored(model, strong, 5)
    assert (quick.folds, quick.rows, whole.folds, whole.rows) == (1, 5000, 5, 25_000)
    assert quick.model["r2"] == pytest.approx(1 / 1.09, abs=3 * quick.std_errors["model"])
    assert "5,000 held-out rows" in scores_table(quick).title
    weak = scored(model, rows(X[:, 0] + noise, X))
    assert weak.folds > 2
    assert weak.folds == 5 or weak.std_errors["model"] <= 0.005
    assert scored(model, replace(strong, groups=np.arange(25_000) // 10)).folds == 5
    # A far value of y that is not yet held out would change the score.
    strong.y[next(KFold(5, shuffle=True, random_state=0).split(X))[0][0]] = 300
    assert scored(model, strong).model["r2"] < 0.3


def test_the_linear_score_is_that_of_a_shrunk_line():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 100))
    y = X @ rng.normal(size=100) / 5 + rng.normal(size=200)
    peer, folds = IndexRegressor(link="linear", structure="dense"), KFold(4, shuffle=True, random_state=0)
    expected = metrics.r2_score(y, cross_val_predict(peer, X, y, cv=folds))
    assert scored(IndexRegressor(structure="dense"), rows(y, X), 4).linear["r2"] == pytest.approx(expected, abs=1e-3)


def test_the_linear_model_selects_only_where_shrinking_is_costly_and_the_fit_is_sparse(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 100))
    y = X[:, 0] + 0.1 * rng.normal(size=60)
    few, many = IndexRegressor().fit(X, y), IndexRegressor(structure="dense").fit(X, y)
    assert linear.linear_like(few, 60).structure == "dense"
    monkeypatch.setattr(linear, "MOST_SHRUNK_WORK", 0)
    structures = [linear.linear_like(*own).structure for own in [(few, 60), (many, 60), (few, 200)]]
    assert structures == ["sparse", "dense", "dense"]


def test_a_class_that_a_fold_lacks_keeps_its_column():
    X = np.linspace(-1, 1, 61)[:, None]
    y = np.array(["a"] + ["b"] * 30 + ["c"] * 30)
    assert scored(IndexClassifier(link="linear"), rows(y, X, classify=True), 2).model["accuracy"] > 0.9


def test_a_difference_is_claimed_only_beyond_its_standard_error():
    assert "better than" in against_linear(scores(0.6, 0.5, error=0.04))
    assert "worse than" in against_linear(scores(0.5, 0.6, error=0.04))
    assert "cannot be told from" in against_linear(scores(0.6, 0.5, error=0.06))
    assert "about as well" in against_linear(scores(0.51, 0.5, error=0.001))
    assert [row[1:] for row in scores_table(scores(0.6, 0.5)).rows] == [["0.600", "0.123"], ["0.500", "0.456"]]


def blocked(noise, dates=None, is_smooth=False):
    """With a model that leaves exactly this noise."""
    x = np.random.default_rng(0).normal(size=(len(noise), 1))
    x = x.cumsum(axis=0) if is_smooth else x
    frame = pd.DataFrame({} if dates is None else {"day": pd.to_datetime(dates, unit="D")}, range(len(x)))
    model = IndexRegressor(link="linear").fit(x, x[:, 0])
    dataset = rows(x[:, 0] + noise, x, used=np.ones(len(x), bool))
    return blocked_in_time(dataset, Table("", frame, Spelling()), model, 0)


def autoregression(rho, shape):
    return signal.lfilter([1], [1, -rho], np.random.default_rng(1).normal(size=shape), axis=0)


@pytest.mark.parametrize(("rho", "by_dates", "by_file"), [(0.15, False, False), (0.4, True, False), (0.7, True, True)])
def test_how_much_dependence_makes_blocks(rho, by_dates, by_file):
    noise, order = autoregression(rho, 3000), np.random.default_rng(2).permutation(3000)
    dated = blocked(noise[order], order)
    assert (dated.in_time, blocked(noise, is_smooth=True).in_time) == (by_dates, by_file)
    assert not blocked(noise).in_time
    if by_dates:
        assert f"autocorrelation {stats.spearmanr(noise[1:], noise[:-1])[0]:.2f}" in dated.notes[0]
        assert_allclose(dated.groups, order // 600)


def test_dependence_in_a_panel_is_one_date_back():
    assert blocked(autoregression(0.7, (100, 6)).ravel(), np.arange(600) // 6).in_time


def test_few_rows_need_more_dependence():
    noise = autoregression(0.5, 30)
    assert 0.25 < stats.spearmanr(noise[1:], noise[:-1])[0] < 0.6
    assert not blocked(noise, np.arange(30)).in_time


def test_a_file_sorted_by_its_target_is_in_no_order_of_time():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 1))
    y = X[:, 0] + 0.7 * rng.normal(size=500)
    X, y, table = X[np.argsort(y)], np.sort(y), Table("", pd.DataFrame(index=range(500)), Spelling())
    model = IndexRegressor(link="linear").fit(X, X[:, 0] / 20)  # which leaves most of y, and so its order
    assert not blocked_in_time(rows(y, X), table, model, 0).in_time
    assert blocked_in_time(rows(y + 0.01 * rng.normal(size=500), X), table, model, 0).in_time
