"""IndexSurvival, against statsmodels' Cox model and against sums over every pair."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.model_selection import cross_val_score
from sklearn.utils import estimator_checks
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight
from tasks import directions_on, task_of

import steinindex
from steinindex import IndexRegressor, IndexSurvival, NoSignalWarning, effects, infer, plot
from steinindex._cli import main
from steinindex._estimators.survival_times import checked_times, cox_likelihood
from steinindex._predictor.baseline import Baseline
from steinindex._search.refinement.refine import left_out, refine


def cohort(n=300, d=3, seed=0, extras=(), link=lambda X: X[:, 0] - 0.7 * X[:, 1], ties=True):
    """Column 1 goes with the stratum and column 0 with the entry, so that ignoring either would show."""
    rng = np.random.default_rng(seed)
    X, stratum = rng.standard_normal((n, d)), rng.integers(3, size=n) * ("stratum" in extras)
    X[:, 1] += stratum - stratum.mean()
    entry = (rng.uniform(0, 1, n) + (X[:, 0] > 0)).round(1) * ("entry" in extras)
    time, leaving = rng.exponential(np.exp(stratum - link(X))), rng.exponential(3, n)
    seen = np.minimum(time, leaving)
    # Tied times fall between the entries, where no convention decides who is at risk.
    y = pd.DataFrame({"event": time < leaving, "time": entry + (np.floor(10 * seen) / 10 + 0.05 if ties else seen)})
    return X, y.round(9).assign(**{name: {"entry": entry, "stratum": stratum}[name] for name in extras})


def reference(X, y, ties="efron"):
    return PHReg(y["time"], X, y["event"], y.get("entry"), y.get("stratum"), ties=ties)


def likelihood_of(y, weights=None, are_counts=False):
    return cox_likelihood(checked_times(y, len(y)), np.ones(len(y)) if weights is None else weights, are_counts)


EXTRAS = [(), ("entry",), ("stratum",), ("entry", "stratum")]
SMALL = settings(max_examples=25, deadline=None, derandomize=True)


@pytest.mark.parametrize("extras", EXTRAS)
def test_likelihood_score_and_information_are_efrons(extras):
    X, y = cohort(120, extras=extras)
    own, theirs, beta = likelihood_of(y), reference(X, y), np.array([1.5, -0.5, 0.3])
    eta = (X := X - X.mean(axis=0)) @ beta[:, None]
    assert own.null_deviance - own.deviance(eta) == pytest.approx(2 * (theirs.loglike(beta) - theirs.loglike(0 * beta)))
    np.testing.assert_allclose(X.T @ own.weighted_derivatives(eta)[0][:, 0], theirs.score(beta), atol=1e-8)
    np.testing.assert_allclose(X.T @ own.profile(eta).curvature_times(X), -theirs.hessian(beta), rtol=1e-6)


@SMALL
@given(st.integers(0, 10**6), st.sampled_from(EXTRAS))
def test_counts_are_repeated_rows(seed, extras):
    (X, y), counts = cohort(30, seed=seed, extras=extras), np.random.default_rng(seed).integers(4, size=30)
    rows = np.repeat(np.arange(30), counts)
    weighted, repeated = likelihood_of(y, 1.0 * counts, True), likelihood_of(y.iloc[rows])
    np.testing.assert_allclose(weighted.deviances(X[:, :1])[rows], repeated.deviances(X[rows, :1]), atol=1e-8)
    assert np.isfinite(weighted.deviances(X[:, :1])).all()


@SMALL
@given(st.integers(0, 10**6), st.sampled_from(EXTRAS))
def test_score_residuals_are_the_derivatives_in_the_weights(seed, extras):
    X, y = cohort(25, seed=seed, extras=extras, ties=False)
    weights, move = np.random.default_rng(seed).uniform(0.5, 2, (2, 25))

    def score(weights):
        return weights * (y["event"] - likelihood_of(y, weights).profile(X[:, :1]).expected) @ X

    expected = (score(weights + 1e-6 * move) - score(weights - 1e-6 * move)) / 2e-6
    found = move @ likelihood_of(y, weights).profile(X[:, :1]).score_residuals(X)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_level_of_eta_is_held_by_a_penalty_that_the_derivatives_share():
    X, y = cohort(60)
    own, eta, move = likelihood_of(y), 1 + X[:, :1], 1e-5 * (1 + X[:, 1:2])
    assert own.deviance(eta) - own.deviance(eta - eta.mean()) == pytest.approx(y["event"].sum() * eta.mean() ** 2)
    assert own.deviance(eta - move) - own.deviance(eta + move) == pytest.approx(4 * np.vdot(own.residuals(eta), move))
    change = own.residuals(eta - move) - own.residuals(eta + move)
    np.testing.assert_allclose(change, 2 * own.profile(eta).curvature_times(move), rtol=1e-5, atol=1e-12)


def test_the_expected_curvature_adds_up_to_the_events_of_each_stratum():
    X, y = cohort(extras=("stratum",))
    chances = likelihood_of(y).expected_curvature(X[:, :1]).ravel()
    np.testing.assert_allclose(np.bincount(y["stratum"], chances), np.bincount(y["stratum"], y["event"]), rtol=1e-3)


def test_rows_are_left_out_of_an_index_as_of_the_cox_regression_that_it_is():
    X, y = cohort(120, ties=False)
    task = task_of(X, likelihood_of(y), "linear")
    fit = refine(task, directions_on(task, [1, -0.7, 0.1]), 20)
    fit = refine(task, fit.structure, 0, fit.smooth.eta)  # so that its curvature is taken at its own η
    values, profile = np.column_stack([np.ones(120), fit.structure.values]), task.likelihood.profile(fit.smooth.eta)
    root = np.linalg.cholesky(np.linalg.inv(values.T @ profile.curvature_times(values)))
    expected = fit.smooth.eta - profile.own_pull(values @ root, np.ones(120))
    np.testing.assert_allclose(left_out(fit), expected.clip(fit.smooth.eta.min(), fit.smooth.eta.max()), atol=2e-3)


def test_strata_of_very_unlike_risk_do_not_disturb_each_other():
    X, y = cohort(90, extras=("entry", "stratum"))
    own, shifted = likelihood_of(y), X[:, :1] + 40.0 * y[["stratum"]].to_numpy()
    np.testing.assert_allclose(own.losses(shifted), own.losses(X[:, :1]), atol=1e-9)


@SMALL
@given(st.integers(0, 10**6), st.sampled_from(EXTRAS))
def test_concordance_is_that_of_every_pair(seed, extras):
    (X, y), weights = cohort(40, seed=seed, extras=extras), np.random.default_rng(seed).integers(3, size=40) / 2
    risk, (event, time) = X[:, 0].round(), (y[name].to_numpy() for name in ("event", "time"))
    entry, stratum = (np.asarray(y.get(name, np.zeros(40))) for name in ("entry", "stratum"))
    outlasts = (time > time[:, None]) | ((time == time[:, None]) & ~event)
    pairs = (
        event[:, None] * outlasts * (entry < time[:, None]) * (stratum == stratum[:, None]) * np.outer(*[weights] * 2)
    )
    expected = np.average((1 + np.sign(risk[:, None] - risk)) / 2, weights=pairs)
    assert likelihood_of(y, weights).risk_sets.concordance(risk, weights) == pytest.approx(expected)


@pytest.mark.parametrize("extras", EXTRAS)
def test_hazard_ratios_and_errors_are_those_of_cox_regression(extras):
    X, y = cohort(800, extras=extras, ties="entry" not in extras)
    model, theirs = (
        IndexSurvival(link="linear", always_include=[0, 1, 2], structure="sparse").fit(X, y),
        reference(X, y),
    )
    table, theirs = effects(model, X, y, scale="ratio"), theirs.fit()
    np.testing.assert_allclose(np.log(table["estimate"]), theirs.params, atol=1e-4)
    np.testing.assert_allclose(table["std_error"] / table["estimate"], theirs.bse, rtol=0.12)
    np.testing.assert_allclose(model.predict(X), (X - X.mean(axis=0)) @ theirs.params, atol=0.03)
    np.testing.assert_allclose(infer(model, X, y)["p_value"][2], theirs.pvalues[2], atol=0.05)


def test_errors_of_groups_allow_for_repeated_rows():
    X, y = cohort(400, ties=False)
    rows = np.tile(np.arange(400), 3)
    once = effects(IndexSurvival(link="linear").fit(X, y), X, y)
    model = IndexSurvival(link="linear").fit(X[rows], y.iloc[rows], groups=rows)
    np.testing.assert_allclose(effects(model, X[rows], y.iloc[rows], groups=rows)["std_error"], once["std_error"], 0.08)


def test_matched_pairs_have_the_errors_of_the_conditional_logit():
    X, y = cohort(1200, ties=False)
    y = y.assign(stratum=np.arange(1200) // 2)
    errors = effects(IndexSurvival(link="linear").fit(X, y), X, y)["std_error"]
    np.testing.assert_allclose(errors, reference(X, y).fit().bse, rtol=0.1)


@pytest.mark.parametrize("size", [2, 120])
def test_one_step_gives_the_loss_of_refitting_without_each_row(size):
    X, y = cohort(120, ties=False)
    y = y.assign(stratum=np.arange(120) // size)
    own, beta = likelihood_of(y), reference(X, y).fit().params
    eta, exact = (X := X - X.mean(axis=0)) @ beta[:, None], np.empty((120, 1))
    for row in range(120):
        rest, moved = own.reweighted(1.0 * (np.arange(120) != row)), beta.copy()
        for _ in range(4):
            profile = rest.profile(X @ moved[:, None])
            centred = X - rest.weights @ X / 119
            score = rest.weights * (rest.y - profile.expected) @ X
            moved += np.linalg.solve(centred.T @ profile.curvature_times(centred), score)
        exact[row] = X[row] @ moved
    root = np.linalg.cholesky(np.linalg.inv(X.T @ own.profile(eta).curvature_times(X)))
    rises = [
        own.losses(one).sum() - own.losses(eta).sum()
        for one in (exact, eta - own.profile(eta).own_pull(X @ root, np.ones(120)))
    ]
    assert rises[0] > 3
    assert rises[1] == pytest.approx(rises[0], rel=0.25)


def test_split_follow_up_changes_nothing():
    X, y = cohort(200, ties=False)
    middle = y["time"] / 2
    halves = pd.concat([y.assign(event=False, time=middle, entry=0.0), y.assign(entry=middle)])
    whole, split = likelihood_of(y), likelihood_of(halves)
    eta = X[:, :1] - X[:, 0].mean()
    gain = split.null_deviance - split.deviance(np.vstack([eta, eta]))
    assert gain == pytest.approx(whole.null_deviance - whole.deviance(eta))


def test_finds_a_u_among_many_columns_and_its_survival():
    X, y = cohort(1200, 150, link=lambda X: (X[:, 0] - X[:, 1]) ** 2 / 2, ties=False)
    model = IndexSurvival().fit(X[:500], y[:500])
    assert np.flatnonzero(model.support_).tolist() == [0, 1]
    truth = np.exp(-np.outer(np.exp((X[500:, 0] - X[500:, 1]) ** 2 / 2), [0, 0.2, 1]))
    assert np.abs(model.predict_survival(X[500:], [0, 0.2, 1]) - truth).mean() < 0.03
    assert infer(model, X[:500], y[:500]).query("p_adjusted < 0.01")["feature"].tolist() == [0, 1]
    assert steinindex.credible_sets(model, X[:500], y[:500])["feature"].sort_values().tolist() == [0, 1]


def test_without_signal_each_stratum_has_the_nelson_aalen_curve():
    X, y = cohort(150, extras=("stratum",), link=lambda X: 0, ties=False)
    with pytest.warns(NoSignalWarning):
        model = IndexSurvival(additive=False).fit(np.column_stack([y["stratum"], X[:, 2]]), y)
    for stratum, own in y.groupby("stratum"):
        theirs = SurvfuncRight(own["time"], own["event"])
        expected = np.exp(-np.cumsum(theirs.n_events / theirs.n_risk))
        np.testing.assert_allclose(model.predict_survival(X[:1, :2], theirs.surv_times, stratum)[0], expected, 1e-6)
    for strata, message in (None, "pass strata"), (7, "no baseline for '7'"), ([0, 1], "lengths must match"):
        with pytest.raises(ValueError, match=message):
            model.predict_survival(X[:, :2], 1.0, strata)


def test_a_long_baseline_is_thinned_and_keeps_its_large_steps():
    times, events = np.arange(1.0, 5001), np.where(np.arange(5000) == 1234, 500.0, 1.0)
    baseline = Baseline.of(times, events / 5000, events)
    assert len(baseline.times) <= 200
    np.testing.assert_allclose(baseline(times), np.cumsum(events) / 5000, atol=3e-4)
    assert baseline([0.5, np.inf]).tolist() == pytest.approx([0, 5499 / 5000])


def test_a_faint_signal_in_several_columns_is_not_taken_for_none():
    X, y = cohort(250, 8, seed=1, link=lambda X: 0.12 * X.sum(axis=1))
    fresh = cohort(2000, 8, seed=4, link=lambda X: 0.12 * X.sum(axis=1))
    assert IndexSurvival().fit(X, y).score(*fresh) > 0.55


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: y.assign(event=False), "no events"),
        (lambda y: y.assign(time=y["time"] - 1), "time is negative in row"),
        (lambda y: y.assign(time=y["time"].where(y.index != 4)), "time is missing in row 4"),
        (lambda y: y.assign(time=np.inf), "infinite"),
        (lambda y: y.assign(time=pd.to_timedelta(y["time"], "D")), "count of days"),
        (lambda y: y.assign(event=y["event"] + 1), "status == 2"),
        (lambda y: y.assign(entry=y["time"]), "entry must come before"),
        (lambda y: y.assign(event=True, time=1.0), "no order"),
        (lambda y: y.assign(strata=1), "'strata'"),
        (lambda y: y["time"], 'columns "event" and "time"'),
        (lambda y: y[:-1].to_records(index=False), "lengths must match"),
    ],
)
def test_bad_times_are_named(change, message):
    X, y = cohort(30)
    with pytest.raises(ValueError, match=message):
        IndexSurvival().fit(X, change(y))


def test_forms_of_y_agree_and_other_estimators_point_here():
    X, y = cohort(150)
    records = y.set_axis(["dead", "days"], axis=1).to_records(index=False)
    model = IndexSurvival(link="linear")
    np.testing.assert_allclose(
        model.fit(X, records).predict(X), model.fit(X, y.astype(float)[["time", "event"]]).predict(X)
    )
    assert cross_val_score(model, X, records, cv=2).min() > 0.65
    for own in y, records:
        with pytest.raises(ValueError, match="Use IndexSurvival"):
            IndexRegressor().fit(X, own)


class OnNumbers(IndexSurvival):
    """scikit-learn's checks pass a plain y, which is taken for times that all end in an event."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, self._timed(y), sample_weight)

    def score(self, X, y, sample_weight=None):
        return super().score(X, self._timed(y), sample_weight)

    @staticmethod
    def _timed(y):
        return y if y is None else pd.DataFrame({"event": True, "time": np.abs(np.asarray(y, float).ravel())})


@pytest.mark.filterwarnings("ignore::steinindex.NoSignalWarning")
@estimator_checks.parametrize_with_checks([OnNumbers(weight_kind="frequency", additive=False)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_files_summary_and_plots(tmp_path):
    X, y = cohort(400, 4, extras=("entry", "stratum"))
    X = pd.DataFrame(X, columns=[*"abcd"]).assign(site=y["stratum"].map({0: "x", 1: "y", 2: "z"}))
    model = IndexSurvival(adjust_for=["c"]).fit(X, y)
    steinindex.save(model, tmp_path / "model.npz")
    curves = [own.predict_survival(X, [1, 2], y["stratum"]) for own in (model, steinindex.load(tmp_path / "model.npz"))]
    np.testing.assert_array_equal(*curves)
    found = steinindex.summary(model, X, y)
    assert "hazard ratio" in str(found)
    assert "3 strata" in found.methods
    assert found.effects["note"].iloc[-1].startswith("The column is constant within each stratum")
    band = steinindex.term_band(model, X, y, "c", [-1.0, 1.0])
    assert ((band["lower"] < 0) & (band["upper"] > 0)).all()
    low, high = plot.survival(model, X, y, n_groups=2, ax=Figure().subplots()).lines_
    assert np.interp(2, *low.get_data()) > np.interp(2, *high.get_data())
    with pytest.raises(ValueError, match="needs the same"):
        effects(model, X, y.drop(columns="entry"))


def test_the_plotted_curve_is_kaplan_and_meiers():
    X, y = cohort(100)
    (line,) = plot.survival(IndexSurvival(link="linear").fit(X, y), X, y, n_groups=1, ax=Figure().subplots()).lines_
    np.testing.assert_allclose(line.get_ydata()[1:-1], SurvfuncRight(y["time"], y["event"]).surv_prob, atol=1e-12)


def test_command(tmp_path, capsys):
    X, y = cohort(250, extras=("entry", "stratum"))
    table = pd.DataFrame(X, columns=[*"abc"]).assign(**y).assign(event=np.where(y["event"], "relapse", "none"))
    table.to_csv(path := str(tmp_path / "cohort.csv"), index=False)
    command = [
        "fit",
        path,
        "--target",
        "time",
        "--entry",
        "entry",
        "--strata",
        "stratum",
        "--link",
        "linear",
        "--event",
    ]
    assert main([*command, "event"]) != 0
    assert "--event event=relapse" in capsys.readouterr().err
    assert main([*command, "event=relapse", "--folds", "2", "--json", "--out", str(tmp_path / "out")]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["task"], found["n_features"], found["scale"]) == ("survival", 3, "ratio")
    assert found["cross_validation"]["model"]["concordance"] > 0.65
    ratios = pd.read_csv(tmp_path / "out" / "effects.csv")["estimate"]
    np.testing.assert_allclose(np.log(ratios), reference(X, y).fit().params, atol=1e-3)
    assert "Kaplan and Meier" in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert main(["predict", str(tmp_path / "out"), path, "--times", "1,2.5", "--json"]) == 0
    predicted = json.loads(capsys.readouterr().out)
    expected = IndexSurvival(link="linear").fit(X, y).predict_survival(X, 2.5, y["stratum"])[:, 0]
    assert list(predicted) == ["risk", "survival_1", "survival_2.5"]
    np.testing.assert_allclose(predicted["survival_2.5"], expected, atol=1e-6)
