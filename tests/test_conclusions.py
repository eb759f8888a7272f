"""Honest data that invite a wrong conclusion, each beside an independent answer."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from sklearn.model_selection import KFold

from steinindex import (
    IndexClassifier,
    IndexRegressor,
    IndexSurvival,
    NoSignalWarning,
    credible_sets,
    effects,
    infer,
    summary,
)


def effects_of(X, y, model=None, scale="response", **given):
    with warnings.catch_warnings(action="ignore", category=NoSignalWarning):
        model = (model or IndexRegressor()).fit(X, y, **given)
    return effects(model, X, y, scale=scale, **given).set_index("feature")


def least_squares(X, y, **options):
    return sm.OLS(np.asarray(y, float), sm.add_constant(np.asarray(X, float), prepend=False)).fit(**options)


def generators(count):
    return map(np.random.default_rng, range(count))


def test_a_count_that_piles_up_at_zero_is_as_clear_as_in_cox_regression():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"nodes": rng.poisson(rng.gamma(0.5, 5, 1000)), "age": rng.normal(size=1000)})
    time = rng.exponential(np.exp(-0.7 * np.log1p(X.nodes) - 0.3 * X.age))
    y = pd.DataFrame({"event": time < 1, "time": time.clip(max=1)})
    row, cox = effects_of(X, y, IndexSurvival()).loc["nodes"], sm.PHReg(y.time, X, y.event).fit()
    assert row.estimate / row.std_error > 0.5 * cox.tvalues[0] > 5


def test_twelve_randomised_schools_have_the_error_of_their_means():
    rng, school = np.random.default_rng(0), np.repeat(np.arange(12), 30)
    X = pd.DataFrame({"treated": school % 2, "age": rng.normal(size=360)})
    y = 2 * X.treated + X.age + rng.normal(0, 0.5, 12)[school] + rng.normal(size=360)
    means = least_squares(np.arange(12) % 2, (y - X.age).groupby(school).mean())
    row = effects_of(X, y, groups=school).loc["treated"]
    assert [row.lower, row.upper] == pytest.approx(means.conf_int()[0], abs=0.06)


def test_pairs_have_the_error_of_their_differences():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(20), 2)
    X = pd.DataFrame({"after": np.tile([0.0, 1.0], 20)})
    y = 0.5 * X.after.to_numpy() + rng.normal(0, 3, 20)[subject] + rng.normal(0, 0.3, 40)
    row, expected = effects_of(X, y, groups=subject).loc["after"], stats.ttest_rel(y[1::2], y[::2])
    assert [row.lower, row.upper] == pytest.approx(expected.confidence_interval(), abs=0.02)


@pytest.mark.parametrize("kind", ["straight", "curved", "factor"])
def test_gaps_in_a_confounder_give_a_treatment_no_effect(kind):
    scores = []
    for rng in generators(8):
        severity = rng.normal(size=500)
        severity = severity.round().clip(-1, 1) if kind == "factor" else severity
        X = pd.DataFrame({"severity": severity, "treated": rng.random(500) < special.expit(2 * severity)}, dtype=float)
        y = 2 * (np.exp(severity / 2) if kind == "curved" else severity) + rng.normal(size=500)
        X.loc[rng.random(500) < 0.3, "severity"] = np.nan
        table = effects_of(X.astype({"severity": "category"}) if kind == "factor" else X, y)
        scores.append(table.estimate["treated"] / table.std_error["treated"])
    assert abs(np.mean(scores)) < 1


def test_a_saving_from_rare_large_costs_is_the_difference_of_the_means():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random(1500) < 0.5, rng.normal(size=1500)])
    y = 100 + 10 * X[:, 1] + 5000 * (rng.random(1500) < 0.15 - 0.1 * X[:, 0]) * rng.lognormal(0, 0.2, 1500)
    row, expected = effects_of(X, y).loc[0], least_squares(X, y, cov_type="HC2")
    assert [row.estimate, row.std_error] == pytest.approx([expected.params[0], expected.bse[0]], rel=0.05)


def test_a_heavy_tailed_column_that_moves_only_the_noise_is_no_discovery():
    p_values = []
    for rng in generators(12):
        X = np.column_stack([rng.normal(size=300), rng.standard_t(2, 300)])
        y = X[:, 0] + rng.normal(size=300) * (0.3 + np.abs(X[:, 1]))
        model = IndexRegressor(1).fit(X, y)
        p_values += [effects(model, X, y).p_value[1], infer(model, X, y).p_feature[1]]
        assert 1 not in credible_sets(model, X, y).feature.tolist()
    assert min(p_values) > 0.002


@pytest.mark.parametrize("scale", ["response", "ratio"])
def test_no_events_in_a_small_arm_is_no_clearer_than_by_fishers_test(scale):
    X, y = pd.DataFrame({"treated": np.arange(420) >= 400}, dtype=float), np.arange(420) < 40
    fisher = stats.fisher_exact([[0, 20], [40, 360]]).pvalue
    assert effects_of(X, y, IndexClassifier(), scale).p_value.iloc[0] > fisher / 3


def test_confounders_are_no_hypotheses():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 9))
    table = effects_of(X, 0.15 * X[:, 0] + rng.normal(size=300), IndexRegressor(adjust_for=list(range(1, 9))))
    assert table.p_adjusted[0] == table.p_value[0]


def test_a_case_cohort_sample_gives_the_hazard_ratios_of_its_cohort():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 3))
    time = rng.exponential(300 * np.exp(-0.4 * X[:, 0]))
    y = pd.DataFrame({"event": time < 1, "time": time.clip(max=1)})
    kept = y.event | (rng.random(60_000) < 0.01)
    table = effects_of(X[kept], y[kept], IndexSurvival(), sample_weight=np.where(y.event[kept], 1, 100))
    expected = sm.PHReg(y.time, X, y.event).fit().params
    assert (np.abs(table.estimate - expected) < 3 * np.sqrt(1 / 600)).all()
    # The variance is about one over the cases, plus one over the sampled others.
    assert table.std_error[1] == pytest.approx(np.sqrt(1 / y.event.sum() + 1 / 600), rel=0.25)


def test_a_shuffling_splitter_says_nothing_of_time():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = 0.4 * X[:, 0] + rng.normal(size=400)
    table = effects_of(X[np.argsort(y)], np.sort(y), IndexRegressor(cv=KFold(5, shuffle=True, random_state=0)))
    assert table.std_error[0] == pytest.approx(least_squares(X, y).bse[0], rel=0.15)


def test_four_centres_are_a_factor():
    rng, centre = np.random.default_rng(0), np.repeat(np.arange(4), 60)
    X = pd.DataFrame({"treated": rng.random(240) < 0.5, "age": rng.normal(size=240)}, dtype=float)
    y = 0.6 * X.treated.to_numpy() + rng.normal(0, 2, 4)[centre] + rng.normal(size=240)
    model = IndexRegressor().fit(X, y, groups=centre)
    found, expected = summary(model, X, y, groups=centre), least_squares(np.c_[X, np.eye(4)[centre, 1:]], y)
    assert model.n_components_ == 1
    assert found.effects.loc[0, ["lower", "upper"]].tolist() == pytest.approx(expected.conf_int()[0], abs=0.03)
    assert all("4 groups are too few" in text for text in (found.findings[-1], found.methods))


def test_the_findings_name_what_the_sets_are_sure_of():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 300))
    X[:, 1] = X[:, 0]
    y = X[:, 0] + X[:, 5] + rng.normal(size=200)
    findings = " ".join(summary(IndexRegressor().fit(X, y), X, y).findings)
    assert "unit of [5]" in findings
    assert "At least one of [0] and [1] matters" in findings


def test_responses_that_are_never_seen_together_are_sure_of_no_null_column():
    rng = np.random.default_rng(1002)
    X = rng.standard_normal((750, 100))
    Y = X[:, :4].sum(axis=1, keepdims=True) / 2 + rng.standard_normal((750, 10))
    Y[np.arange(750)[:, None] % 10 != np.arange(10)] = np.nan
    with warnings.catch_warnings(action="ignore"):
        sure = credible_sets(IndexRegressor().fit(X, Y), X, Y).query("probability > 0.95")
    assert set(sure.feature) == {0, 1, 2, 3}


def test_a_clear_effect_is_of_a_column_that_matters():
    for rng in generators(6):
        X = rng.normal(size=(300, 1)) + 0.4 * rng.normal(size=(300, 4))
        y = np.exp(X[:, 0] / 2) + 0.3 * X[:, 1] + 0.5 * rng.normal(size=300)
        model = IndexRegressor().fit(X, y)
        assert (infer(model, X, y).p_feature[:4] <= 3 * effects(model, X, y).p_value + 1e-12).all()


def test_a_factor_that_the_other_columns_nearly_determine_keeps_its_effect():
    rng = np.random.default_rng(0)
    is_large = rng.random(400) < 0.4
    X = pd.DataFrame({"large": 1.0 * is_large, "length": 5 * is_large + rng.normal(size=400)})
    y = 2 * X.large + X.length + rng.normal(0, 0.5, 400)
    row = effects_of(X, y).loc["large"]
    assert row.lower < 2 < row.upper
    assert row.lower > 0.8


def test_findings_come_by_size_in_readable_units_and_tell_of_gaps():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"grams": rng.normal(3000, 800, 2000), "dose": rng.normal(size=2000), "age": rng.normal(size=2000)}
    )
    X["twin"] = X.grams / 800 + 0.2 * rng.normal(size=2000)  # so that the largest effect is not the clearest
    y = 0.002 * X.grams + X.dose + rng.normal(size=2000)
    X.loc[:199, "age"] = np.nan
    found = summary(IndexRegressor().fit(X, y), X, y)
    assert "for each further 1,000 units of grams" in found.findings[1]
    assert float(found.findings[1].split()[2]) == pytest.approx(1000 * found.effects.estimate[0], rel=0.01)
    assert all("no value of age (10%)" in text for text in (found.findings[-1], found.methods))


def test_carriers_of_a_rare_marker_whose_gaps_were_filled_are_data():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(500) < 20, rng.normal(size=500)])
    X[-3:, 0] = 0.04
    y = 3 * X[:, 0] + X[:, 1] + rng.normal(size=500)
    assert effects_of(X, y).estimate[0] == pytest.approx(least_squares(X, y).params[0], rel=0.03)
