"""Weights of one sign, their shares, and the effect of a whole index."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from steinindex import IndexClassifier, IndexRegressor, NoSignalWarning, index_effects, infer, load, save, summary

SHARES = np.array([0.4, 0.3, 0.15, 0.1, 0.05, 0])
SPREAD = np.sqrt(0.5 + 0.5 * SHARES @ SHARES)  # of the index


def mixture(seed, n=400, curve=lambda u: 2 * np.tanh(u)):
    """Correlated exposures, and last a confounder."""
    rng = np.random.default_rng(seed)
    age = rng.standard_normal(n)
    exposures = (0.6 * age + 0.8 * rng.standard_normal(n))[:, None] / np.sqrt(2) + rng.normal(0, np.sqrt(0.5), (n, 6))
    return np.column_stack([exposures, age]), curve(exposures @ SHARES) + age + 0.7 * rng.standard_normal(n)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([1, -1]))
def test_a_straight_link_is_non_negative_least_squares(seed, sign):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((120, 7)) + rng.standard_normal((120, 1))
    y = X @ np.r_[2, 1, rng.normal(0, 0.3, 5)] + rng.standard_normal(120)
    model = IndexRegressor(positive=True, link="linear", loss="squared_error").fit(X, sign * y)
    expected = optimize.nnls(X - X.mean(axis=0), y - y.mean())[0]
    assert_allclose(model.components_[0], expected / np.linalg.norm(expected), atol=0.01)
    assert (model.components_ >= 0).all()
    assert np.sign(np.diff(model.link_([0, 1]))) == sign


@pytest.mark.parametrize("link", ["auto", "monotone"])
def test_a_falling_link_keeps_the_weights_and_their_intervals_positive(link):
    X, y = mixture(0, 1500, lambda u: -2 * np.tanh(1.5 * u))
    model = IndexRegressor(positive=True, link=link, adjust_for=[6]).fit(X, y)
    table = infer(model, X, y, shares=True)[:6]
    assert_allclose(table.estimate, SHARES, atol=0.05)
    assert table.estimate.sum() == pytest.approx(1)
    assert (table.lower[:3] > 0).all()
    assert index_effects(model, X, y).upper[0] < 0


def test_small_weights_are_kept_and_the_intervals_cover():
    kept, shares, scores, truth = [], [], [], 4 * np.tanh(stats.norm.ppf(0.75) * SPREAD)
    for seed in range(30):
        X, y = mixture(seed)
        model = IndexRegressor(positive=True, adjust_for=[6]).fit(X, y)
        table, whole = infer(model, X, y, shares=True)[:6], index_effects(model, X, y).iloc[0]
        kept.append(model.support_[3])
        shares.append([(table.lower <= SHARES) & (table.upper >= SHARES), table.upper - table.lower])
        scores.append((whole.estimate - truth) / whole.std_error)
    covered, width = np.mean(shares, axis=(0, 2))
    assert np.mean(kept) > 0.9
    assert covered > 0.9
    assert width < 0.2
    assert abs(np.mean(scores)) < 0.6
    assert 0.4 < np.median(np.abs(scores)) < 1


def test_the_test_of_the_index_holds_its_level_when_an_index_is_forced_on_noise():
    p_values = []
    for seed in range(25):
        X, y = mixture(seed, 150, lambda u: 0 * u)
        model = IndexRegressor(1, positive=True, link="linear", adjust_for=[6]).fit(X, y)
        row = index_effects(model, X, y).iloc[0]
        assert row.p_value >= row.p_index
        p_values.append(row.p_index)
    assert np.sum(np.array(p_values) < 0.05) <= 3


def test_a_link_without_a_trend_still_matters_and_noise_has_no_index():
    X, y = mixture(0, curve=lambda u: u**2)
    model = IndexRegressor(positive=True, adjust_for=[6]).fit(X, y)
    assert index_effects(model, X, y).p_index[0] < 1e-6
    X, y = mixture(0, curve=lambda u: 0 * u)
    with pytest.warns(NoSignalWarning):
        model.fit(X, y)
    assert "no clear evidence" in summary(model, X, y).findings[0]


def test_wide_x_keeps_only_the_columns_of_one_sign():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 400))
    y = np.tanh(X[:, 0] + X[:, 1] + X[:, 2] - 0.8 * X[:, 3]) + 0.2 * rng.standard_normal(300)
    model = IndexRegressor(positive=True).fit(X, y)
    assert np.flatnonzero(model.support_).tolist() == [0, 1, 2]
    row = infer(model, X, y).iloc[3]
    assert (row.estimate, "negative weight" in row.note) == (0, True)


def test_two_indices_classes_and_files(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((800, 6))
    u, v = X[:, 0] + 0.5 * X[:, 1], X[:, 2] + X[:, 3]
    two = IndexRegressor(2, positive=True).fit(X, v**2 - 2 * u + 0.3 * rng.standard_normal(800))
    assert (two.components_ >= 0).all()
    assert sorted(np.flatnonzero(own > 0.1).tolist() for own in two.components_) == [[0, 1], [2, 3]]
    y = rng.logistic(size=800) > 2 * u
    save(IndexClassifier(positive=True, link="linear").fit(X, y), tmp_path / "model.npz")
    odds = index_effects(load(tmp_path / "model.npz"), X, y, scale="ratio").iloc[0]
    assert odds.lower < np.exp(-2 * 2 * stats.norm.ppf(0.75) * np.sqrt(1.25)) < odds.upper < 0.15


def test_mistakes():
    X, y = mixture(0, 100)
    frame = pd.DataFrame(X).add_prefix("x").assign(site=np.resize(list("abc"), 100))
    for options, words in [
        ({}, "levels of 'site'"),
        ({"structure": "dense"}, "sparse fits"),
        ({"positive": "yes"}, "True"),
    ]:
        with pytest.raises(ValueError, match=words):
            IndexRegressor(**{"positive": True} | options).fit(frame, y)
    model = IndexRegressor(1).fit(X, y)
    with pytest.raises(ValueError, match="needs a model with positive=True"):
        infer(model, X, y, shares=True)
    with pytest.raises(ValueError, match="two increasing numbers"):
        index_effects(model, X, y, quantiles=(0.75, 0.25))
