"""What is predicted of survival beyond a risk score, against scikit-survival, statsmodels and direct sums."""

import io
import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import as_integrated_brier_score_scorer
from sksurv.nonparametric import cumulative_incidence_competing_risks, kaplan_meier_estimator
from sksurv.util import Surv

from steinindex import IndexRegressor, IndexSurvival, NoSignalWarning, load, proportional_hazards, save, summary
from steinindex._cli import main

N, TIMES = 500, [0.2, 0.5, 1.0]
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(N, 2)), columns=["dose", "age"])
OWN, OTHER, LEAVING = rng.exponential([np.exp(-0.8 * X.dose), np.exp(-0.5 * X.age), np.full(N, 3)])
Y = pd.DataFrame({"event": OWN < LEAVING, "time": np.minimum(OWN, LEAVING)})
CAUSES = pd.DataFrame(
    {"event": np.argmin([LEAVING, OWN, OTHER], axis=0), "time": np.min([LEAVING, OWN, OTHER], axis=0)}
)
PLAIN = {"link": "linear", "structure": "sparse", "always_include": ["dose", "age"]}


@cache
def straight():
    return IndexSurvival(**PLAIN).fit(X, Y)


@cache
def competing():
    return IndexSurvival(cause=1).fit(X, CAUSES)


def test_an_interval_is_as_wide_as_the_bootstrap_of_cox_regression():
    y, generator, logs = Surv.from_dataframe("event", "time", Y), np.random.default_rng(1), []
    new = pd.DataFrame({"dose": [0.0, 2.0], "age": [0.0, -2.0]})
    for rows in generator.integers(N, size=(80, N)):
        curves = CoxPHSurvivalAnalysis().fit(X.iloc[rows], y[rows]).predict_cumulative_hazard_function(new)
        logs.append([np.log(curve(TIMES)) for curve in curves])
    ends = np.log(-np.log(straight().predict_survival_interval(new, TIMES)))
    assert_allclose((ends[..., 0] - ends[..., 1]) / 2 / 1.96, np.std(logs, axis=0), rtol=0.22)


def test_without_a_signal_the_interval_is_that_of_kaplan_and_meier():
    with pytest.warns(NoSignalWarning):
        model = IndexSurvival(structure="sparse").fit(X[["age"]], Y)
    times, _, ends = kaplan_meier_estimator(Y.event, Y.time, conf_type="log-log")
    found = model.predict_survival_interval(pd.DataFrame({"age": [0.0]}), TIMES)[0]
    assert_allclose(found, ends.T[np.searchsorted(times, TIMES) - 1], atol=0.004)


def test_copies_in_groups_leave_an_interval_as_wide():
    rows = np.tile(np.arange(N), 3)
    copied = IndexSurvival(**PLAIN).fit(X.iloc[rows], Y.iloc[rows], groups=rows)
    widths = [np.diff(model.predict_survival_interval(X[:5], TIMES)) for model in (copied, straight())]
    assert_allclose(*widths, rtol=0.15)


@given(st.floats(0.02, 0.98))
def test_a_predicted_time_is_where_the_curve_crosses(quantile):
    for model in straight(), competing():
        times = model.predict_time(X[:8], quantile)
        ends = np.where(np.isfinite(times), times, 1e9)
        after, before = (model.predict_incidence(X[:8], each).diagonal() for each in (ends, 0.999 * ends))
        assert ((after > quantile - 1e-3) == np.isfinite(times))[np.abs(after - quantile) > 1e-3].all()
        assert (before < quantile + 1e-3).all()


def test_the_brier_scorer_of_scikit_survival_works():
    y = Surv.from_dataframe("event", "time", Y)
    ours, theirs = (
        as_integrated_brier_score_scorer(model, TIMES).fit(X, y).score(X, y)
        for model in (IndexSurvival(**PLAIN), CoxPHSurvivalAnalysis())
    )
    assert ours == pytest.approx(theirs, abs=5e-4)


def test_the_mean_incidence_is_that_of_aalen_and_johansen():
    times, expected = cumulative_incidence_competing_risks(CAUSES.event.to_numpy(), CAUSES.time.to_numpy())
    of_any, of_first, _ = expected[:, np.searchsorted(times, TIMES) - 1]
    assert_allclose(competing().predict_incidence(X, TIMES).mean(axis=0), of_first, atol=0.015)
    assert_allclose(competing().predict_survival(X, TIMES).mean(axis=0), 1 - of_any, atol=0.015)
    assert_allclose(straight().predict_incidence(X, TIMES), 1 - straight().predict_survival(X, TIMES), atol=1e-12)


def test_competing_risks_take_words_and_strata_and_are_saved(tmp_path):
    sites = np.resize(["north", "south"], N)
    y = CAUSES.assign(event=np.array(["censored", "relapse", "death"])[CAUSES.event], stratum=sites)
    save(IndexSurvival(cause="relapse").fit(X, y), tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    found = model.predict_incidence(X[:4], TIMES, sites[:4])
    assert_allclose(found[1], model.predict_incidence(X[1:2], TIMES, "south")[0])
    assert_allclose(found, competing().predict_incidence(X[:4], TIMES), atol=0.1)
    ends, survival = model.predict_survival_interval(X, TIMES, strata=sites), model.predict_survival(X, TIMES, sites)
    assert ((ends[..., 0] < survival) & (survival < ends[..., 1])).all()


@pytest.mark.parametrize(
    ("cause", "words"), [(None, "name that code as the `cause`"), (3, "no events of cause 3"), (0, "0 is for")]
)
def test_a_wrong_cause_is_named(cause, words):
    with pytest.raises(ValueError, match=words):
        IndexSurvival(cause=cause).fit(X, CAUSES)


def test_the_test_of_proportional_hazards_is_the_score_test_of_a_changing_coefficient():
    order = np.argsort(Y.time.to_numpy())
    values, events = X.to_numpy()[order], Y.event.to_numpy()[order]
    ratios = np.exp(values @ sm.PHReg(Y.time, X, Y.event).fit().params)
    clock = 1 - np.r_[1, np.cumprod(1 - events / np.arange(N, 0, -1))]
    score, information = np.zeros(4), np.zeros((4, 4))
    for row in np.flatnonzero(events):
        at_risk = np.hstack([values[row:], clock[row] * values[row:]])
        score += at_risk[0] - np.average(at_risk, 0, ratios[row:])
        information += np.cov(at_risk.T, aweights=ratios[row:], ddof=0)
    masks = [[0, 1, 2], [0, 1, 3], [0, 1, 2, 3]]
    statistics = [score[mask] @ np.linalg.solve(information[np.ix_(mask, mask)], score[mask]) for mask in masks]
    table = proportional_hazards(straight(), X, Y)
    assert table.feature.tolist() == ["dose", "age", "(all)"]
    assert_allclose(table.p_value, stats.chi2.sf(statistics, [1, 1, 2]), rtol=0.01)


@pytest.mark.parametrize("given", [{}, {"groups": np.arange(N) // 5, "sample_weight": np.resize([1, 3], N)}])
def test_the_summary_tells_of_crossing_hazards(given):
    y = Y.assign(event=True, time=OWN ** np.where(X.age > 0, 1.6, 0.6))
    findings = summary(IndexSurvival().fit(X, y, **given), X, y, **given).findings
    assert any(line.startswith("The hazards are not proportional for age") for line in findings)
    assert not any("proportional" in line for line in summary(straight(), X, Y).findings)


def test_only_survival_has_hazards():
    with pytest.raises(TypeError, match="needs an IndexSurvival"):
        proportional_hazards(IndexRegressor().fit(X, Y.time), X, Y.time)


def test_times_that_differ_by_rounding_error_are_ties():
    exact = Y.assign(time=np.ceil(10 * Y.time) / 10)
    start = np.random.default_rng(1).uniform(40, 80, N)
    rounded = exact.assign(time=(start + exact.time) - start)
    assert rounded.time.nunique() > exact.time.nunique()
    assert_allclose(*(IndexSurvival(**PLAIN).fit(X, y).predict(X) for y in (rounded, exact)), atol=1e-9)


def test_the_command(tmp_path, capsys):
    X.assign(status=CAUSES.event, years=CAUSES.time).to_csv(table := tmp_path / "table.csv", index=False)
    assert not main(
        f"fit {table} --target years --event status --competing 2 --folds 2 --json --out {tmp_path}/fit".split()
    )
    found = json.loads(capsys.readouterr().out)
    assert found["proportional_hazards"][-1]["feature"] == "(all)"
    assert found["cross_validation"]["model"]["concordance"] > 0.65
    assert not main(f"predict {tmp_path}/fit {table} --times 1 --interval 0.95 --quantile 0.5".split())
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert_allclose(found.incidence_1, competing().predict_incidence(X, 1)[:, 0], atol=1e-6)
    assert_allclose(found[["lower_1", "upper_1"]], competing().predict_survival_interval(X, 1)[:, 0], atol=1e-6)
    assert_allclose(found["time_0.5"].fillna(np.inf), competing().predict_time(X), atol=1e-6)
