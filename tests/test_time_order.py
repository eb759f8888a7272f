"""A splitter says that rows may depend on their neighbours, for the fit and for inference alike."""

import warnings

import numpy as np
from scipy import signal
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

from steinindex import IndexClassifier, IndexRegressor, NoSignalWarning, effects
from steinindex.datasets import make_index_model, subspace_sine


def in_time(X, y):
    with warnings.catch_warnings(action="ignore", category=NoSignalWarning):
        return effects(IndexRegressor(cv=TimeSeriesSplit(4), structure="sparse").fit(X, y), X, y)


def test_unrelated_walks_have_no_clear_effect():
    walks = np.random.default_rng(0).standard_normal((4, 300, 6)).cumsum(axis=1)
    assert not any((in_time(own[:, 1:], own[:, 0]).p_adjusted < 0.05).any() for own in walks)


def test_classes_that_drift_seldom_show_a_signal():
    walks = [np.random.default_rng(seed).standard_normal((300, 4)).cumsum(axis=0) for seed in range(20, 44)]
    with warnings.catch_warnings(action="ignore"):
        fits = [IndexClassifier(cv=KFold(5)).fit(walk[:, 1:], walk[:, 0] > np.median(walk[:, 0])) for walk in walks]
    assert sum(model.support_.any() for model in fits) <= 3


def test_errors_allow_for_autocorrelation():
    series = signal.lfilter([0.6], [1, -0.8], np.random.default_rng(0).standard_normal((3000, 4)), axis=0)
    errors = in_time(series[:, 1:], series[:, 1] + series[:, 0]).std_error
    # For two AR(1) series of unit variance, the variance of a slope is (1 + ρ²) / (1 − ρ²) / n.
    assert np.abs(np.log(errors / np.sqrt(1.64 / 0.36 / 3000))).max() < 0.3


def test_independent_rows_lose_nothing_to_a_splitter():
    X, y, _ = make_index_model(400, 10, link="f2")
    plain = effects(IndexRegressor(structure="sparse").fit(X, y), X, y)
    np.testing.assert_allclose(in_time(X, y).std_error, plain.std_error, rtol=0.1)


def test_five_test_sets_are_enough_to_keep_a_strong_low_rank_signal():
    X, y, truth = make_index_model(1500, (16, 16), link="f3", rank=2)
    assert subspace_sine(IndexRegressor(structure="low_rank", cv=KFold(5)).fit(X, y).components_, truth) < 0.2


def test_one_split_will_do():
    X, y, truth = make_index_model(400, 10, link="f2")
    model = IndexRegressor(cv=ShuffleSplit(1, test_size=0.3, random_state=0)).fit(X, y)
    assert subspace_sine(model.components_, truth) < 0.1
