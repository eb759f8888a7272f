"""IndexRegressor with several responses."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.linalg import subspace_angles

import steinindex
from steinindex import IndexRegressor, NoSignalWarning, effects, infer, plot
from steinindex._cli import main
from steinindex._likelihoods import Combinations, Gaussian, Response
from steinindex._likelihoods.multivariate import Multivariate


def shared_problem(n=200, d=60, m=12, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X, truth = rng.standard_normal((n, d)), np.kron(np.eye(d // 3, 2), np.ones((3, 1))) / np.sqrt(3)
    means = np.tanh(X @ truth @ rng.standard_normal((2, m)))
    return X, means + noise * rng.standard_normal((n, m)), truth, means


@pytest.fixture(scope="module")
def fitted():
    X, Y, truth, means = shared_problem()
    Y[np.random.default_rng(1).random(Y.shape) < 0.1] = np.nan
    return IndexRegressor().fit(X, Y), X, Y, truth, means


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 4))
def test_a_row_with_gaps_has_the_marginal_normal_likelihood(seed, m):
    """Its precision is the inverse of the noise's covariance among the responses that it has."""
    rng, weights = np.random.default_rng(seed), np.ones(80)
    Y, seen = rng.uniform(-1, 1, (80, m)) @ (np.eye(m) + 0.3), rng.random((80, m)) < 0.8
    seen[0] = True
    own = Combinations.of(
        [Response.of(y, 1.0 * w, None, "squared_error", False) for y, w in zip(Y.T, seen.T, strict=True)], weights
    )
    axes = np.linalg.lstsq(seen, own.grams.reshape(80, -1) * own.floor)[0].reshape(m, m, m)
    axes = np.array([np.linalg.eigh(outer)[1][:, -1] for outer in axes])
    noise = np.cov(rng.standard_normal((m, 9)))
    covariance = axes @ noise @ axes.T + own.floor * np.eye(m)
    for kept, precision in zip(seen, own._given(noise)[0], strict=True):
        expected = axes[kept].T @ np.linalg.inv(covariance[np.ix_(kept, kept)]) @ axes[kept]
        np.testing.assert_allclose(precision, expected, atol=1e-6)


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_the_noise_of_several_responses_is_whitened(gaps):
    rng, ones = np.random.default_rng(0), np.ones(3000)
    Y, seen = rng.normal(size=(3000, 3)).cumsum(axis=1), rng.random((3000, 3)) >= [0, gaps, gaps]
    responses = [Response.of(y, 1.0 * own, None, "squared_error", False) for y, own in zip(Y.T, seen.T, strict=True)]
    combinations = Combinations.of(responses, ones)
    np.testing.assert_allclose(np.linalg.eigvalsh(combinations._total), np.linalg.eigvalsh(np.corrcoef(Y.T)), rtol=0.05)
    own = combinations.likelihood(np.zeros((3000, 3)), np.arange(3000))
    scores, dispersion = own.residuals(np.zeros((3000, 3))), own.dispersion(own.null_deviance)
    np.testing.assert_allclose(np.cov(scores.T) / dispersion, own.precisions.mean(axis=0), atol=0.005)


def test_the_dispersion_and_the_cost_count_every_output():
    y, ones = np.random.default_rng(0).normal(0, 2, (50, 3)), np.ones(50)
    several = Multivariate(y, ones, np.tile(np.eye(3), (50, 1, 1)), 3 * ones, y)
    stacked = Gaussian(y.ravel(), np.ones(150))
    assert several.dispersion(several.deviance(0 * y), 12) == pytest.approx(stacked.dispersion(np.sum(y**2), 12))
    assert several.cost(400) == pytest.approx(stacked.cost(400))


def test_weak_responses_with_gaps_reveal_their_indices_together(fitted):
    model, X, Y, truth, means = fitted
    assert model.shares_indices_.all()
    assert np.sin(subspace_angles(model.components_.T, truth).max()) < 0.25
    assert np.mean((model.predict(X) - means) ** 2) < 0.1  # separate fits find next to nothing, and leave about 0.4
    np.testing.assert_allclose(model.transform(X), (X - model.mean_) @ model.components_.T)
    np.testing.assert_allclose(model.estimators_[3].predict(X), model.predict(X)[:, 3])
    lower, upper = model.predict_interval(X, 0.8).T
    assert ((lower.T < Y) & (upper.T > Y))[~np.isnan(Y)].mean() == pytest.approx(0.8, abs=0.04)


def test_units_and_order_of_the_responses_change_nothing(fitted):
    model, X, Y, *_ = fitted
    units = 10.0 ** np.arange(-6, 6)
    other = IndexRegressor().fit(X, (Y * units)[:, ::-1])
    np.testing.assert_allclose(other.predict(X)[:, ::-1] / units, model.predict(X), atol=1e-4)


def test_inference_pools_the_responses(fitted):
    model, X, Y, *_ = fitted
    table = infer(model, X, Y)
    assert table["response"].isna().all()
    assert sorted(set(table.query("p_feature < 1e-4")["feature"])) == list(range(6))
    assert sorted(steinindex.credible_sets(model, X, Y)["feature"]) == list(range(6))


def test_effects_are_those_of_least_squares_on_the_rows_that_each_response_has():
    X, Y, *_ = shared_problem(300, 6, 3, 0.5)
    Y = pd.DataFrame(Y, columns=[*"abc"]).assign(b=lambda own: own["b"].where(X[:, 0] > -0.5))
    table = effects(IndexRegressor(link="linear").fit(X, Y), X, Y[[*"cab"]])
    for name, own in table.groupby("response"):
        theirs = sm.OLS(Y[name], sm.add_constant(X), missing="drop").fit(cov_type="HC3")
        np.testing.assert_allclose(own["estimate"], theirs.params[1:], atol=1e-6)
        np.testing.assert_allclose(own["std_error"], theirs.bse[1:], rtol=0.12)


def test_each_response_has_its_own_likelihood_and_may_leave_the_others(tmp_path):
    X, Y, truth, _ = shared_problem(400, 30, 8, 0.3)
    rng = np.random.default_rng(2)
    Y[:, 0], Y[:, 1] = rng.poisson(np.exp(X @ truth[:, 0])), X[:, 20] ** 2 + 0.3 * rng.standard_normal(400)
    model = IndexRegressor(adjust_for=[29]).fit(X, Y)
    assert model.loss_[0] in ("poisson", "negative_binomial")
    assert model.predict(X)[:, 0].min() >= 0
    assert np.mean((model.predict(X)[:, 1] - X[:, 20] ** 2) ** 2) < 0.03
    np.testing.assert_allclose(
        model.predict(X), np.column_stack([own.predict(X) for own in model.estimators_.values()])
    )
    np.testing.assert_allclose(model.predict_terms(X)[4].sum(axis=1), model.predict(X)[:, 4])
    assert len(model.get_feature_names_out()) == model.transform(X).shape[1]
    assert infer(model, X, Y)["component"].max() == model.n_components_ - 1
    steinindex.save(model, tmp_path / "model.npz")
    np.testing.assert_array_equal(
        steinindex.load(tmp_path / "model.npz").predict_interval(X), model.predict_interval(X)
    )


def test_copies_of_noise_are_no_evidence():
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((100, 40)), rng.standard_normal((100, 1)) + 0.05 * rng.standard_normal((100, 20))
    with pytest.warns(NoSignalWarning):
        model = IndexRegressor().fit(X, Y)
    np.testing.assert_allclose(model.predict(X[:1])[0], Y.mean(axis=0), atol=1e-6)
    assert model.fit(X, X[:, 0]).predict(X).shape == (100,)


@pytest.mark.parametrize(
    ("column", "message"),
    [(1.0, "'b' is constant"), (np.nan, "'b' has 0 values"), (np.inf, "'b' contains infinity"), ("x", "'b' is not")],
)
def test_bad_responses_are_named(column, message):
    X = np.random.default_rng(0).standard_normal((30, 3))
    with pytest.raises(ValueError, match=message):
        IndexRegressor().fit(X, pd.DataFrame({"a": X[:, 0], "b": column}))


def test_a_plot_needs_one_response(fitted):
    model, X, Y, *_ = fitted
    with pytest.raises(ValueError, match="Pass response="):
        plot.link(model, X, Y)
    drawn = plot.residuals(model, X, Y, response=2, ax=Figure().subplots())
    assert len(drawn.points_.get_offsets()) == np.count_nonzero(~np.isnan(Y[:, 2]))


def test_command(tmp_path, capsys):
    X, Y, *_ = shared_problem(120, 6, 2, 0.2)
    Y[:5, 0] = np.nan
    table = pd.DataFrame(np.hstack([X, Y]), columns=[*"abcdef", "y1", "<y2>"])
    table.to_csv(path := str(tmp_path / "table.csv"), index=False)
    options = ["--link", "linear", "--folds", "2", "--out", str(tmp_path / "out")]
    assert main(["fit", path, "--target", "y1,<y2>", *options]) == 0
    assert "each has its own link" in " ".join(capsys.readouterr().out.split())
    found = json.loads((tmp_path / "out" / "summary.json").read_text("utf-8"))
    assert found["n_features"] == 6
    assert min(own["cross_validation"]["model"]["r2"] for own in found["responses"].values()) > 0.4
    assert pd.read_csv(tmp_path / "out" / "effects.csv")["response"].tolist() == ["y1"] * 6 + ["<y2>"] * 6
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "What explains &lt;y2&gt;?" in page
    assert "<y2>" not in page
    assert main(["predict", str(tmp_path / "out"), path, "--interval", "--json"]) == 0
    predicted = pd.DataFrame(json.loads(capsys.readouterr().out))
    assert (predicted["lower_y1"] < predicted["prediction_y1"]).all()
    np.testing.assert_allclose(predicted.filter(like="prediction"), IndexRegressor(link="linear").fit(X, Y).predict(X))
