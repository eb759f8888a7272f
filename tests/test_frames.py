"""Frames as users hold them: text, categories, dates and gaps, from pandas and polars."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import get_scorer, r2_score
from sklearn.pipeline import make_pipeline

from steinindex import (
    FirstOrderStein,
    IndexClassifier,
    IndexRegressor,
    IndexSurvival,
    infer,
    load,
    save,
    selection_frequencies,
)
from steinindex._design.columns import Columns

rng = np.random.default_rng(0)
N, SITES = 400, np.array(["east", "north", "south", "west"])
codes = rng.integers(4, size=N)
X = pd.DataFrame(
    {"dose": rng.normal(size=N), "site": SITES[codes], "smoker": rng.random(N) < 0.4, "idle": rng.normal(size=N)}
)
y = X.dose + np.array([0, 2, -1, 0])[codes] + X.smoker + 0.3 * rng.normal(size=N)


@pytest.fixture(scope="module")
def model():
    return IndexRegressor().fit(X, y)


def test_a_factor_is_chosen_whole_with_its_first_level_as_the_baseline(model):
    names = ["dose", "site=north", "site=south", "site=west", "smoker=True", "idle"]
    assert model.coefficient_names_.tolist() == infer(model, X, y).feature.tolist() == names
    assert model.support_.tolist() == model.selected_.tolist() == [True, True, True, False]
    assert model.feature_importances_.shape == (4,)
    assert_allclose(model.components_[0] / model.components_[0, 0], [1, 2, -1, 0, 1, 0], atol=0.12)
    assert selection_frequencies(model, X, y, n_subsamples=2).frequency.tolist() == [1, 1, 1, 0]


@settings(max_examples=8)
@given(order=st.permutations(range(4)))
def test_codes_in_a_category_are_not_numbers_and_their_order_changes_nothing(model, order):
    coded = X.assign(site=pd.Categorical(codes, categories=[*order, 9]))
    other = IndexRegressor().fit(coded, y)
    assert other.coefficient_names_[1] == f"site={order[1]}"
    assert_allclose(other.predict(coded), model.predict(X), atol=1e-3)
    assert_allclose(other.predict(X.assign(site=codes)), model.predict(X), atol=1e-3)


@pytest.mark.parametrize(
    "frame",
    [
        X.convert_dtypes(),
        X.astype(object),
        X.convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas(X),
        pl.from_pandas(X).cast({"site": pl.Categorical}),
        pl.from_pandas(X).cast({"site": pl.Enum(SITES.tolist())}),
        pa.Table.from_pandas(X),
    ],
    ids=["nullable", "object", "arrow", "polars", "categorical", "enum", "table"],
)
def test_every_kind_of_frame_gives_the_same_model(model, frame):
    other = IndexRegressor().fit(frame, y)
    assert_array_equal(other.coefficient_names_, model.coefficient_names_)
    assert_allclose(other.components_, model.components_, atol=1e-9)
    assert_allclose(model.predict(frame), model.predict(X))


def test_a_new_level_is_the_average_one(model):
    with pytest.warns(UserWarning, match="'mars'"):
        predicted = model.predict(X[:1].assign(site="mars"))
    assert_allclose(predicted, model.predict(X.assign(dose=X.dose[0], smoker=X.smoker[0])).mean(), atol=0.02)


def test_a_gap_in_a_factor_is_a_level():
    model = IndexRegressor().fit(gappy := X.assign(site=X.site.where(X.site != "north")), y)
    assert "site=(missing)" in model.coefficient_names_
    assert model.score(gappy, y) > 0.95


def test_masks_nulls_and_nat_are_gaps():
    days, absent = rng.integers(19_000, 20_000, N), np.arange(N) % 10 == 0
    response, plain = days / 300 + X.dose + 0.3 * rng.normal(size=N), np.c_[np.where(absent, np.nan, days), X.dose]
    expected = IndexRegressor().fit(plain, response).predict(plain)
    dates = pd.Series(pd.to_datetime(days, unit="D")).mask(absent)
    for same in [
        np.ma.masked_array(np.c_[np.where(absent, 5, days), X.dose], np.isnan(plain)),
        sparse.csr_array(plain),
        X[["dose"]].assign(day=pd.Series(days, dtype="Int64").mask(absent))[["day", "dose"]],
        pd.DataFrame({"day": dates, "dose": X.dose}),
        pd.DataFrame({"day": dates.dt.tz_localize("UTC"), "dose": X.dose}),
        pd.DataFrame({"day": dates - dates.min(), "dose": X.dose}),
        pl.from_pandas(pd.DataFrame({"day": dates, "dose": X.dose})).cast({"day": pl.Date}),
    ]:
        assert_allclose(IndexRegressor().fit(same, response).predict(same), expected, atol=1e-6)


def test_a_factor_of_many_levels_is_encoded_sparsely():
    frame = pd.DataFrame({"a": np.arange(200.0), "zip": pd.Categorical(np.arange(200) % 50), "b": 1.0})
    encoded = Columns.learn(frame).encode(frame)
    assert sparse.issparse(encoded)
    assert_array_equal(encoded.toarray(), np.c_[frame.a, pd.get_dummies(frame.zip), frame.b])


def test_identifiers_are_left_out_and_numbers_in_text_are_refused(model):
    with pytest.warns(UserWarning, match="Left out 'name'"):
        named = IndexRegressor().fit(X.assign(name=[f"p{i}" for i in range(N)]), y)
    assert_allclose(named.predict(X.assign(name="new")), model.predict(X), atol=1e-6)
    with pytest.raises(ValueError, match=r"'dose' holds numbers written as text, and '\?'"):
        IndexRegressor().fit(X.assign(dose=X.dose.astype(str).mask(X.index == 3, "?")), y)
    with pytest.raises(ValueError, match="'dose' was fitted as numbers"):
        model.predict(X.assign(dose="high"))


def test_the_stein_estimators_do_not_take_codes_for_numbers():
    with pytest.raises(ValueError, match=r"\['site'\] of X do not hold numbers"):
        FirstOrderStein().fit(X.assign(site=pd.Categorical(codes)), y)


def test_an_index_in_another_order_is_refused(model):
    shuffled = y.sample(frac=1, random_state=0)
    for call in [
        lambda: IndexRegressor().fit(X, shuffled),
        lambda: IndexClassifier().fit(X, shuffled > 0),
        lambda: IndexRegressor().fit(X, y, sample_weight=shuffled.abs()),
        lambda: model.score(X, shuffled),
        lambda: infer(model, X, shuffled),
    ]:
        with pytest.raises(ValueError, match="index of X in another order"):
            call()
    assert model.score(X.set_axis(X.index + 7), y) == model.score(X, y)


def test_a_masked_response_is_refused():
    with pytest.raises(ValueError, match="y contains NaN"):
        IndexRegressor().fit(X, np.ma.masked_array(y, y > 3))


def test_an_arrow_table_serves_wherever_a_frame_does(model):
    numbers = X[["dose", "idle"]]
    from_arrow = FirstOrderStein().fit(pa.Table.from_pandas(numbers), y)
    assert_allclose(from_arrow.coef_, FirstOrderStein().fit(numbers, y).coef_)
    assert from_arrow.feature_names_in_.tolist() == ["dose", "idle"]
    pd.testing.assert_frame_equal(infer(model, pa.Table.from_pandas(X), y), infer(model, X, y))


def test_times_of_day_are_numbers():
    frame = pd.DataFrame({"at": pd.date_range("2020", periods=8, freq="3h").time})
    assert_allclose(Columns.learn(frame).encode(frame)[:, 0], np.arange(8) / 8)


TIMES = pd.DataFrame({"event": codes > 0, "time": np.random.default_rng(1).exponential(np.exp(X.dose))})


@pytest.mark.parametrize("name", ["censored", "is_censored", "CNSR", "alive"])
def test_a_flag_of_censoring_is_not_taken_for_the_event(name):
    times = TIMES.rename(columns={"event": name})
    for form in times, times.to_records(index=False):
        with pytest.raises(ValueError, match=f"'{name}' in y suggests that True marks a censored time"):
            IndexSurvival().fit(X, form)


def test_scikit_survivals_cens_is_the_event():
    model = IndexSurvival(link="linear", structure="dense").fit(X[["dose"]], TIMES)
    records = TIMES.rename(columns={"event": "cens"}).to_records(index=False)
    assert model.score(X[["dose"]], records) == model.score(X[["dose"]], TIMES)


DAYS = pd.Series(pd.to_datetime(codes % 2 * 400, unit="D"))


@pytest.mark.parametrize(
    "strata",
    [pd.cut(X.idle, 2), pd.cut(DAYS, 2), DAYS, DAYS.dt.tz_localize("Asia/Tokyo"), DAYS.dt.date]
    + [DAYS.dt.to_period("Q"), DAYS - DAYS[0]],
)
def test_strata_of_intervals_and_dates_are_saved(tmp_path, strata):
    model = IndexSurvival(link="linear", structure="dense").fit(X[["dose"]], TIMES.assign(stratum=strata))
    save(model, tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert_array_equal(loaded.predict_survival(X[["dose"]], 1, strata), model.predict_survival(X[["dose"]], 1, strata))


def test_a_scorer_is_not_given_rates_for_counts():
    years, dose = 1.0 + codes, X[["dose"]]
    counts = np.random.default_rng(1).poisson(years * np.exp(X.dose))
    model = IndexRegressor(link="linear", structure="dense", loss="poisson").fit(dose, counts, exposure=years)
    for estimator in model, make_pipeline(model):
        with pytest.raises(ValueError, match="rates with counts"):
            get_scorer("r2")(estimator, dose, counts)
    assert model.score(dose, counts, exposure=years) == r2_score(counts, years * model.predict(dose))
