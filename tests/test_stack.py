"""The index model that describes, and the stack that predicts."""

import cvxpy
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import r2_score
from sklearn.preprocessing import scale
from tasks import task_of

from steinindex import IndexClassifier, IndexRegressor, IndexSurvival, summary
from steinindex._estimators.index_model import IndexModel
from steinindex._likelihoods import Gaussian
from steinindex._search.members.ridge import Ridge
from steinindex._search.stacking.shares import best_shares

pytestmark = pytest.mark.filterwarnings("ignore::steinindex.NoSignalWarning", "error::RuntimeWarning")


def shares_for(predictions, y, spread):
    def derivatives(mix):
        return y[:, None] - mix, np.ones(mix.shape)

    return best_shares(predictions[:, None], derivatives, lambda parts: spread * np.cov(parts.T) * len(y))


@given(seed=st.integers(0, 1000), count=st.integers(2, 6))
def test_without_sampling_error_the_shares_are_those_of_a_convex_solver(seed, count):
    rng = np.random.default_rng(seed)
    predictions = rng.normal(size=(60, count))
    y = predictions @ rng.normal(0.3, 0.5, count) + rng.normal(size=60)
    shares = cvxpy.Variable(count, nonneg=True)
    cvxpy.Problem(cvxpy.Minimize(cvxpy.sum_squares(y - predictions @ shares)), [cvxpy.sum(shares) == 1]).solve()
    assert_allclose(shares_for(predictions, y, 0), shares.value, atol=1e-4)


def test_the_shares_agree_with_a_bootstrap_of_the_rows():
    rng = np.random.default_rng(0)
    predictions, noise = 0.1 * rng.normal(size=(300, 2)), rng.normal(size=300)
    difference = predictions[:, 0] - predictions[:, 1]
    y = predictions[:, 0] + noise - difference * (noise @ difference) / (difference @ difference)
    counts = rng.multinomial(150, np.full(300, 1 / 300), 4000)  # half the rows, for twice the variance
    firsts = counts @ ((y - predictions[:, 1]) * difference) / (counts @ difference**2)
    assert shares_for(predictions, y, 0)[0] == pytest.approx(1)
    assert shares_for(predictions, y, 1)[0] == pytest.approx(firsts.clip(0, 1).mean(), abs=0.04)


def test_the_ridge_member_is_about_level_with_tuned_ridge():
    rng = np.random.default_rng(0)
    X = scale(rng.normal(size=(1150, 200)) + rng.normal(size=(1150, 1)))
    mean = X @ rng.normal(size=200) / 14
    y, seen = mean + 0.7 * rng.normal(size=1150), np.arange(1150) < 150
    ridge = Ridge.on_task(task_of(X, Gaussian(y, 1.0 * seen)))
    peer = RidgeCV(np.logspace(0, 4, 17)).fit(X[seen], y[seen]).predict(X[~seen])
    assert r2_score(mean[~seen], ridge.eta[~seen, 0]) > r2_score(mean[~seen], peer) - 0.03
    assert r2_score(y[seen], ridge.left_out[seen, 0]) == pytest.approx(r2_score(y[~seen], peer), abs=0.12)


def test_wide_classes_with_weak_signals_keep_up_with_ridge():
    rng = np.random.default_rng(0)
    y = np.arange(660) % 4
    X = 0.2 * rng.normal(size=(4, 1500))[y] + rng.normal(size=(660, 1500))
    models = IndexClassifier(), LogisticRegression(C=0.1)
    ours, peer = (r2_score(np.eye(4)[y[60:]], m.fit(X[:60], y[:60]).predict_proba(X[60:])) for m in models)
    assert ours > peer - 0.04
    assert peer > 0.5


def test_a_small_cohort_without_a_clear_signal_is_still_ranked():
    scores = []
    for rng in map(np.random.default_rng, range(5)):
        X = rng.normal(size=(1060, 6))
        y = pd.DataFrame({"event": True, "time": rng.exponential(np.exp(0.15 * X.sum(axis=1)))})
        scores.append(IndexSurvival().fit(X[:60], y[:60]).score(X[60:], y[60:]))
    assert min(scores) > 0.5
    assert np.mean(scores) > 0.54


def table(n, kind):
    """An index, with a step that it cannot describe."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n, 5)), columns=list("abcde")).assign(site=rng.choice(list("pqr"), n))
    eta = (X.a + X.b + 1.5 * (X.c > 0) * (X.d > 0) * (X.site != "q")).to_numpy()
    noisy = eta + 0.5 * rng.normal(size=n)
    ys = {
        "number": noisy,
        "adjusted": noisy,
        "counts": rng.poisson(np.exp(eta / 2)),
        "proportions": rng.binomial(20, special.expit(eta)) / 20,
        "two classes": noisy > 0,
        "three classes": np.digitize(noisy, [-0.5, 1]),
        "survival": pd.DataFrame({"event": True, "time": rng.exponential(np.exp(-eta))}),
    }
    estimator = IndexSurvival if kind == "survival" else IndexClassifier if "classes" in kind else IndexRegressor
    return X, ys[kind], estimator(adjust_for=["e"] if kind == "adjusted" else None)


@pytest.mark.parametrize(
    "kind", ["number", "adjusted", "counts", "proportions", "two classes", "three classes", "survival"]
)
def test_the_prediction_is_the_mix_of_the_members_and_scores_as_promised(kind, monkeypatch):
    results, store = [], IndexModel._store
    monkeypatch.setattr(IndexModel, "_store", lambda *given: results.append(given[1]) or store(*given))
    X, y, model = table(2500, kind)
    model.fit(X[:500], y[:500])
    members, rows = results[0].stack.members, np.arange(500)
    means = {name: member.model.link.mean(member.fit.predicted(rows)) for name, member in members.items()}
    predict = model.predict_proba if "classes" in kind else model.predict
    assert_allclose(predict(X[:500]), sum(model.members_[name] * means[name] for name in means), rtol=2e-3, atol=1e-6)
    assert_allclose(model.link_(model.transform(X)), predict(X))
    assert sum(model.members_.values()) == pytest.approx(1)
    assert min(model.members_.values()) >= 0
    assert model.held_out_scores_["stack"] == pytest.approx(model.score(X[500:], y[500:]), abs=0.08)
    assert model.structure_ in ("sparse", "dense")


def test_the_summary_sets_the_index_models_score_beside_the_stacks():
    X, y, model = table(500, "number")
    scores = model.fit(X, y).held_out_scores_
    text = " ".join(str(summary(model, X, y)).split())
    assert scores["stack"] > scores["index"]
    assert f"alone has an R² of {scores['index']:.2f}, and the mix {scores['stack']:.2f}" in text


@pytest.mark.parametrize("form", [{"n_components": 1}, {"link": "linear"}, {"structure": "dense"}, {"additive": False}])
def test_a_form_that_the_caller_fixes_predicts_alone(form):
    X, y, _ = table(300, "number")
    model = IndexRegressor(**form).fit(X, y)
    assert model.members_ == {"index": 1.0}
    assert model.transform(X).shape[1] == model.n_components_


def test_a_search_of_wide_noise_gains_nothing():
    signals = []
    for rng in map(np.random.default_rng, range(6)):
        X, y = rng.normal(size=(580, 400)) + rng.normal(size=(580, 1)), rng.normal(size=80)
        model = IndexRegressor().fit(X[:80], y)
        assert model.predict(X[80:]).var() < 0.08
        signals.append(model.n_components_ > 0)
    assert sum(signals) <= 1


def test_a_kernel_cannot_learn_a_subject_from_rows_that_are_held_out():
    rng, subjects = np.random.default_rng(0), np.arange(300) // 6
    X = np.column_stack([rng.normal(size=(50, 3))[subjects], rng.normal(size=300)])
    model = IndexRegressor().fit(X, rng.normal(size=50)[subjects] + 0.1 * rng.normal(size=300), groups=subjects)
    assert model.held_out_scores_["stack"] < 0.1


def test_each_of_several_responses_has_a_stack_around_the_shared_index():
    X, y, _ = table(400, "number")
    model = IndexRegressor().fit(X, np.column_stack([y, np.tanh(y / 2) + np.random.default_rng(1).normal(size=400)]))
    assert all(len(single.members_) > 1 for single in model.estimators_.values())
    assert sum(model.members_.values()) == pytest.approx(1)
    assert_allclose(model.predict(X), np.column_stack([single.predict(X) for single in model.estimators_.values()]))


def test_a_response_that_is_seen_on_one_side_of_x_is_predicted_about_its_own_mean():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 6))
    Y = X[:, :2].sum(axis=1, keepdims=True) + 0.05 * X[:, 2:3] + 0.3 * rng.normal(size=(600, 2))
    seen = X[:, 0] > 0.5
    model = IndexRegressor().fit(X, np.where(np.column_stack([seen, np.ones(600, bool)]), Y, np.nan))
    assert model.shares_indices_.all()
    assert model.estimators_[0].members_["index"] < 0.9
    assert np.mean((model.predict(X) - Y)[seen, 0]) == pytest.approx(0, abs=0.03)


def test_terms_are_held_out_on_the_scale_that_they_were_fitted_on():
    rng, groups = np.random.default_rng(0), np.arange(1200) // 2
    X = rng.uniform(size=(1200, 6))
    y = rng.poisson(np.exp(np.sin(6 * X).sum(axis=1)))
    model = IndexRegressor().fit(X[:600], y[:600], groups=groups[:600])
    assert model.held_out_scores_["stack"] == pytest.approx(model.score(X[600:], y[600:]), abs=0.05)
    assert model.members_["terms"] > 0.5
