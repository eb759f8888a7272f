"""Signals that the first and second moments of y miss, or show only faintly."""

import numpy as np
import pytest
from scipy import special
from sklearn.metrics import r2_score
from tasks import task_of

from steinindex import IndexClassifier, IndexRegressor
from steinindex._likelihoods import Gaussian
from steinindex._search.structures.even import even_direction
from steinindex.datasets import subspace_sine


@pytest.mark.parametrize("link", [np.abs, lambda u: 3 * np.exp(-(u**2))], ids=["rising", "falling"])
def test_a_dense_even_link_at_three_rows_a_column(link):
    rng = np.random.default_rng(0)
    X, truth = rng.normal(size=(300, 100)), rng.normal(size=(1, 100))
    model = IndexRegressor().fit(X, link(X @ truth[0] / np.linalg.norm(truth)) + 0.1 * rng.normal(size=300))
    assert (model.structure_, model.n_components_) == ("dense", 1)
    assert subspace_sine(model.components_, truth) < 0.15


def direction_for(X, y):
    return even_direction(task_of(X, Gaussian(y, np.ones(len(y)))), y)


def test_an_even_start_is_found_through_much_noise_and_seldom_in_noise_alone():
    rng = np.random.default_rng(0)
    X, truth = rng.normal(size=(3000, 40)), rng.normal(size=(1, 40)) / 40**0.5
    assert subspace_sine(direction_for(X, (X @ truth[0]) ** 2 + 4 * rng.normal(size=3000)).T, truth) < 0.5
    assert sum(direction_for(X[:200], rng.normal(size=200)) is not None for _ in range(20)) <= 2


@pytest.mark.parametrize("count", [2, 3])
def test_the_parity_of_binary_columns(count):
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((1500, 60)) < 0.5)
    chance = special.expit(4 * (X[:, 3 : 3 + count].sum(axis=1) % 2) - 2)
    model = IndexClassifier().fit(X[:500], rng.random(500) < chance[:500])
    assert np.flatnonzero(model.support_).tolist() == list(range(3, 3 + count))
    assert r2_score(chance[500:], model.predict_proba(X[500:])[:, 1]) > 0.9


@pytest.mark.parametrize("slope", [0.0, 1.0])
def test_a_product_of_three_columns(slope):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 300))
    mean = X[:, 5:8].prod(axis=1) + slope * (X[:, 0] - X[:, 1])
    model = IndexRegressor().fit(X[:1000], mean[:1000] + 0.3 * rng.normal(size=1000))
    assert np.flatnonzero(model.support_).tolist() == [0, 1] * bool(slope) + [5, 6, 7]
    assert r2_score(mean[1000:], model.predict(X[1000:])) > 0.95
