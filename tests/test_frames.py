"""Frames as users hold them: text, categories, dates and gaps, from pandas and polars."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from steinindex import FirstOrderStein, IndexClassifier, IndexRegressor, infer, selection_frequencies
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
    ],
    ids=["nullable", "object", "arrow", "polars", "categorical", "enum"],
)
def test_every_kind_of_frame_gives_the_same_model(model, frame):
    other = IndexRegressor().fit(frame, y)
    assert_array_equal(other.coefficient_names_, model.coefficient_names_)
    assert_allclose(other.components_, model.components_, atol=1e-9)
    assert_allclose(model.predict(frame), model.predict(X))


def test_a_new_level_is_the_average_one(model):
    with pytest.warns(UserWarning, match="'mars'"):
        predicted = model.predict(X[:1].assign(site="mars"))
    assert_allclose(predicted, model.predict(X.assign(dose=X.dose[0], smoker=X.smoker[0])).mean())


def test_a_gap_in_a_factor_is_a_level():
    model = IndexRegressor().fit(gappy := X.assign(site=X.site.where(X.site != "north")), y)
    assert "site=(missing)" in model.coefficient_names_
    assert model.score(gappy, y) > 0.95


def test_masks_nulls_and_nat_are_gaps():
    days, absent = rng.integers(19_000, 20_000, N), np.arange(N) % 10 == 0
    response, plain = days / 300 + X.dose, np.c_[np.where(absent, np.nan, days), X.dose]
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
