"""IndexClassifier on planted and real problems."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from steinindex import IndexClassifier
from steinindex.datasets import make_index_model, subspace_sine


def planted(log_odds, n=1000, d=300, seed=0):
    X, eta, truth = make_index_model(n, d, link=log_odds, noise=0.0, random_state=seed)
    chance = special.expit(eta)
    return X, np.random.default_rng(seed + 100).random(n) < chance, chance, truth


def test_a_logistic_model_matches_maximum_likelihood_on_the_true_columns():
    X, y, _, truth = planted(lambda u: 3 * u)
    model, columns = IndexClassifier().fit(X, y), truth[0] != 0
    assert (model.support_ == columns).all()
    expected = LogisticRegression(C=1e6).fit(X[:, columns], y).predict_proba(X[:, columns])
    assert_allclose(model.predict_proba(X), expected, atol=0.02)


@pytest.mark.parametrize("log_odds", [lambda u: 3 * u**2 - 2, lambda u: 3 * u - 5], ids=["even", "imbalanced"])
def test_probabilities_are_near_the_true_ones(log_odds):
    X, y, chance, truth = planted(log_odds, n=1500)
    model = IndexClassifier().fit(X, np.where(y, "yes", "no"))
    assert model.classes_.tolist() == ["no", "yes"]
    assert subspace_sine(model.components_, truth) < 0.15
    assert np.abs(model.predict_proba(X)[:, 1] - chance).mean() < 0.035
    assert_allclose(model.predict_proba(X), model.link_(model.transform(X)))


def test_separable_classes():
    X, signal, truth = make_index_model(500, 1000, link="linear", noise=0.0)
    model = IndexClassifier().fit(X, signal > 0)
    assert (model.components_ @ truth.T).item() > 0.997
    assert model.score(X, signal > 0) > 0.98


def test_ordered_classes_share_one_index():
    X, signal, truth = make_index_model(900, 100, link="linear", noise=0.4)
    model = IndexClassifier().fit(X, np.digitize(signal, [-0.8, 0, 0.8]))
    assert model.n_components_ == 1
    assert subspace_sine(model.components_, truth) < 0.08


@pytest.mark.parametrize("load", [load_breast_cancer, load_iris, load_wine])
def test_real_data_is_as_well_calibrated_as_by_logistic_regression(load):
    X, y = load(return_X_y=True)
    X, X_new, y, y_new = train_test_split(scale(X), y, test_size=0.4, random_state=0)
    peer = LogisticRegression(max_iter=1000).fit(X, y)
    ours, theirs = (log_loss(y_new, model.predict_proba(X_new)) for model in (IndexClassifier().fit(X, y), peer))
    assert ours < theirs + 0.1


def test_a_class_with_one_member():
    X = np.random.default_rng(0).normal(size=(60, 4))
    y = np.r_[2, X[1:, 0] > 0]
    model = IndexClassifier().fit(X, y)
    assert model.predict_proba(X).shape == (60, 3)
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.zeros(200, int), {}, "one class"),
        (np.arange(200) // 3, {}, "67 classes"),
        (np.arange(200) % 3, {"link": "monotone"}, "two classes"),
    ],
)
def test_refusals(y, options, message):
    with pytest.raises(ValueError, match=message):
        IndexClassifier(**options).fit(np.random.default_rng(0).normal(size=(200, 3)), y)


def test_many_classes_on_two_indices_are_predicted_about_as_well_as_by_the_truth():
    rng, angles = np.random.default_rng(0), 2 * np.pi * np.arange(8) / 8
    X = rng.normal(size=(4000, 30))
    logits = 2 * np.column_stack([X[:, 0] + X[:, 1], X[:, 2] - X[:, 3]]) @ [np.cos(angles), np.sin(angles)]
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    model = IndexClassifier().fit(X[:800], y[:800])
    assert (model.n_components_, np.flatnonzero(model.support_).tolist()) == (2, [0, 1, 2, 3])
    best = log_loss(y[800:], special.softmax(logits[800:], axis=1))
    assert log_loss(y[800:], model.predict_proba(X[800:])) < best + 0.05
