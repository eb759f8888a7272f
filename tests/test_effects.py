"""Effects, against statsmodels where the link is straight and against planted truths where it is not."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

from steinindex import IndexClassifier, IndexRegressor, effects, term_band

N = 600
rng = np.random.default_rng(0)
FRAME = pd.DataFrame({"dose": rng.uniform(0, 60, N), "age": rng.normal(50, 9, N), "idle": rng.normal(size=N)})
FRAME["smoker"], FRAME["site"] = 1.0 * (rng.random(N) < special.expit(FRAME.age / 9 - 6)), rng.choice(list("abc"), N)
MATRIX = sm.add_constant(pd.get_dummies(FRAME, prefix_sep="=", drop_first=True, dtype=float))
ETA = 0.03 * (FRAME.dose - 30) - 0.02 * (FRAME.age - 50) + 0.6 * FRAME.smoker + 0.3 * (FRAME.site == "c")
GROUPS, WEIGHTS, YEARS = np.arange(N) // 10, rng.uniform(0.3, 3, N), rng.uniform(1, 4, N)
SHARED = np.repeat(rng.normal(0, 0.5, N // 10), 10)
FAMILIES = {
    "gaussian": (
        sm.families.Gaussian(),
        ETA + SHARED + rng.normal(size=N) * (1 + FRAME.smoker),
        {"loss": "squared_error"},
    ),
    "logistic": (sm.families.Binomial(), 1 * (rng.random(N) < special.expit(ETA + SHARED)), None),
    "poisson": (sm.families.Poisson(), rng.poisson(np.exp(ETA + SHARED)), {"loss": "poisson"}),
}


def straight(family, **more):
    options = FAMILIES[family][2]
    return (
        IndexClassifier(link="linear", **more) if options is None else IndexRegressor(link="linear", **options, **more)
    )


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("ours", "theirs", "errors"),
    [
        ({}, {}, {"cov_type": "HC0"}),
        ({"sample_weight": WEIGHTS}, {"var_weights": WEIGHTS}, {"cov_type": "HC0"}),
        ({"groups": GROUPS}, {}, {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS}}),
    ],
    ids=["plain", "weights", "clusters"],
)
def test_a_straight_link_gives_the_generalised_linear_model(family, ours, theirs, errors):
    kind, y, _ = FAMILIES[family]
    model = straight(family, n_nonzero=1).fit(FRAME, y, **ours)
    assert model.support_.sum() == 1
    table = effects(model, FRAME, y, scale="response" if family == "gaussian" else "ratio", **ours).set_index("feature")
    expected = sm.GLM(y, MATRIX, kind, **theirs).fit(**errors)
    estimates, spreads = table.estimate, table.std_error
    if family != "gaussian":
        estimates, spreads = np.log(estimates), spreads / estimates
    assert_allclose(estimates, expected.params[table.index], rtol=1e-3)
    # Ours are corrected for leverage.
    assert_allclose(spreads / expected.bse[table.index], 1.04, atol=0.07)


def test_changes_in_probability_are_those_of_the_linear_probability_model():
    y, columns = FAMILIES["logistic"][1], ["dose", "age", "smoker"]
    table = effects(straight("logistic").fit(FRAME[columns], y), FRAME[columns], y)
    expected = sm.OLS(y, MATRIX[[*columns, "const"]]).fit(cov_type="HC2")
    assert_allclose((table.estimate - expected.params[:3].to_numpy()) / table.std_error, 0, atol=0.1)
    assert_allclose(table.std_error, expected.bse[:3], rtol=0.05)


def test_rate_ratios_allow_for_exposure():
    y = np.random.default_rng(1).poisson(YEARS * np.exp(ETA))
    model = straight("poisson").fit(FRAME, y, exposure=YEARS)
    expected = sm.GLM(y, MATRIX, sm.families.Poisson(), exposure=YEARS).fit()
    ratios, changes = (effects(model, FRAME, y, exposure=YEARS, scale=own) for own in ("ratio", "response"))
    assert_allclose(ratios.estimate, np.exp(expected.params[ratios.feature]), rtol=1e-4)
    assert changes.estimate[0] == pytest.approx(sm.WLS(y / YEARS, MATRIX, YEARS).fit().params["dose"], rel=0.01)


def test_several_classes_match_the_multinomial_logit():
    X = FRAME[["dose", "age", "idle"]]
    logits = np.column_stack([0 * ETA, ETA, 0.05 * (FRAME.age - 50)]) + np.random.default_rng(1).gumbel(size=(N, 3))
    y = np.array(["low", "mid", "top"])[logits.argmax(axis=1)]
    model, expected = IndexClassifier(link="linear").fit(X, y), sm.MNLogit(y, sm.add_constant(X)).fit(disp=0)
    odds, changes = effects(model, X, y, scale="ratio"), effects(model, X, y)
    assert odds["class"].tolist() == ["mid"] * 3 + ["top"] * 3
    assert_allclose(np.log(odds.estimate), expected.params[1:].T.to_numpy().ravel(), rtol=1e-3, atol=1e-6)
    assert_allclose(changes.estimate, expected.get_margeff().margeff.T.ravel(), rtol=0.04)
    assert_allclose(changes.std_error, expected.get_margeff().margeff_se.T.ravel(), rtol=0.1)


def test_counts_are_repeated_rows():
    y, counts = FAMILIES["gaussian"][1], np.resize([1, 3, 0, 2], N)
    counted = straight("gaussian", weight_kind="frequency").fit(FRAME, y, counts)
    rows = np.repeat(np.arange(N), counts)
    nearly = y.iloc[rows] + 1e-10 * np.arange(len(rows))  # exact copies would count as one draw
    repeated = effects(straight("gaussian").fit(FRAME.iloc[rows], nearly), FRAME.iloc[rows], nearly)
    pd.testing.assert_frame_equal(effects(counted, FRAME, y, sample_weight=counts), repeated, rtol=1e-5)


def curved(rng, n, d):
    """With the mean slope of each column."""
    X = rng.standard_normal((n, d))
    X[:, 2] = 0.6 * X[:, 0] + 0.8 * X[:, 2]
    weights = np.r_[1, -0.5, 0.2, np.zeros(d - 3)]
    index = np.random.default_rng(0).normal(0, np.sqrt(1.12**2 + 0.25 + 0.16**2), 10**5)
    return X, 2 * np.tanh(X @ weights) + rng.standard_normal(n), weights * np.mean(2 / np.cosh(index) ** 2)


@pytest.mark.parametrize(
    ("d", "options"),
    [
        (6, {"structure": "sparse"}),
        (6, {"n_nonzero": 1}),
        (150, {"structure": "sparse"}),
        (150, {"structure": "dense"}),
    ],
    ids=["curved", "left out", "wide", "wide and shrunk"],
)
def test_intervals_cover(d, options):
    scores = []
    for seed in range(6 if options.get("structure") == "dense" else 20):
        X, y, truth = curved(np.random.default_rng(seed), 250, d)
        table = effects(IndexRegressor(1, **options).fit(X, y), X, y)
        scores.append(((table.estimate - truth) / table.std_error)[:6])
        assert table.lower[0] > 0
    assert np.abs(np.mean(scores, axis=0)).max() < 3.5 / np.sqrt(len(scores))
    assert 0.75 < np.std(scores) < 1.25


def test_a_term_gives_its_mean_slope_and_gaps_are_left_out_of_that():
    own = np.random.default_rng(2)
    X = pd.DataFrame({"x": own.uniform(0, 3, 1500), "z": own.normal(size=1500)})
    y = X.x**2 + X.z + 0.2 * own.normal(size=1500)
    y[:300], X.loc[:299, "x"] = y[:300] + 5, np.nan
    model = IndexRegressor(adjust_for=["x"]).fit(X, y)
    row = effects(model, X, y).iloc[0]
    assert row.estimate == pytest.approx(2 * X.x.mean(), abs=0.12)
    band = term_band(model, X, y, "x", [1, 2, 9])
    assert band.estimate[1] - band.estimate[0] == pytest.approx(3, abs=0.2)
    assert ((band.upper - band.lower)[:2] < 0.6).all()
    assert band.note.tolist() == ["", "", "Outside the range of the data."]


def test_the_band_of_a_factor_is_that_of_least_squares():
    y = FAMILIES["gaussian"][1]
    band = term_band(straight("gaussian", adjust_for=["site"]).fit(FRAME, y), FRAME, y, "site")
    contrasts = pd.DataFrame(0.0, list("abc"), MATRIX.columns)
    contrasts[["site=b", "site=c"]] = np.eye(3)[:, 1:] - MATRIX[["site=b", "site=c"]].mean().to_numpy()
    expected = sm.OLS(y, MATRIX).fit(cov_type="HC2").t_test(contrasts).conf_int()
    assert band.value.tolist() == list("abc")
    assert_allclose(band[["lower", "upper"]], expected, atol=0.005)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.floats(-3, 3), st.floats(-3, 3), st.floats(-100, 100))
def test_effects_follow_the_units(log_x, log_y, shift):
    X, y, _ = curved(np.random.default_rng(0), 200, 4)
    model = IndexRegressor(1, structure="sparse", loss="squared_error")
    plain = effects(model.fit(X, y), X, y)
    X, y = (X + shift) * 10**log_x, (y + shift) * 10**log_y
    moved, numbers = effects(model.fit(X, y), X, y), ["estimate", "lower", "upper"]
    assert_allclose(moved[numbers], plain[numbers] * 10 ** (log_y - log_x), rtol=1e-3)


def test_sparse_x_gives_the_same():
    X, y, _ = curved(np.random.default_rng(0), 150, 80)
    model = IndexRegressor(1, structure="sparse").fit(X, y)
    pd.testing.assert_frame_equal(effects(model, sparse.csr_array(X), y), effects(model, X, y), rtol=1e-5)


def test_a_level_without_events_keeps_a_finite_and_honest_interval():
    X = FRAME[["dose", "site"]].assign(site=np.where(np.arange(N) < 12, "z", FRAME.site))
    y = np.where(X.site == "z", 0, FAMILIES["logistic"][1])
    row = effects(straight("logistic").fit(X, y), X, y, scale="ratio").iloc[-1]
    others = y[X.site == "a"]
    exact = stats.contingency.odds_ratio([[0, 12], [others.sum(), len(others) - others.sum()]]).confidence_interval()
    assert 0 < row.lower < 0.001
    assert exact.high / 2 < row.upper < 1


def test_what_cannot_be_measured_says_why():
    X, y = FRAME.assign(twice=2 * FRAME.age, same=1.0), FAMILIES["gaussian"][1]
    table = effects(straight("gaussian").fit(X, y), X, y).set_index("feature")
    assert table.index[table.estimate.isna()].tolist() == ["age", "twice", "same"]
    assert [note.split()[0] for note in table.note[["age", "same"]]] == ["Collinear", "The"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scale": "odds"}, "scale must be one of"),
        ({"scale": "ratio"}, "negative and positive"),
        ({"level": 95}, "level"),
    ],
)
def test_mistakes(options, words):
    y = FAMILIES["gaussian"][1]
    with pytest.raises(ValueError, match=words):
        effects(straight("gaussian").fit(FRAME, y), FRAME, y, **options)
