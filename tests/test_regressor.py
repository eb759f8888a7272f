"""The conventions, options, invariances and refusals of the index estimators."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from steinindex import IndexClassifier, IndexRegressor
from steinindex.datasets import make_index_model

pytestmark = pytest.mark.filterwarnings("ignore::steinindex.NoSignalWarning", "error::RuntimeWarning")

X, y, truth = make_index_model(300, 20, link="f2", design="gamma", n_nonzero=3)
curved = 4 * np.tanh((X - 5) @ truth[0] / 2) + 0.3 * np.random.default_rng(0).normal(size=300)


# These checks read weights as frequencies.
@estimator_checks.parametrize_with_checks([kind(weight_kind="frequency") for kind in (IndexRegressor, IndexClassifier)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("estimator", [IndexRegressor(), IndexClassifier()], ids=str)
@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_dataframe_column_names_consistency",
    ],
)
def test_frames_and_feature_names(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_search_over_a_pipeline_of_frames(frame):
    table = frame({f"x{j}": column for j, column in enumerate(X.T)})
    pipeline = make_pipeline(StandardScaler(), IndexRegressor(always_include=["x0"])).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"indexregressor__link": ["linear", "auto"]}, cv=2).fit(table, curved)
    assert search.best_params_ == {"indexregressor__link": "auto"}
    assert_allclose(pickle.loads(pickle.dumps(search)).predict(table), search.predict(table))


def test_importances_select_the_true_columns():
    assert (SelectFromModel(IndexRegressor()).fit(X, y).get_support() == (truth[0] != 0)).all()


def test_prediction_is_the_link_of_the_indices_and_stays_sensible_far_out():
    model = IndexRegressor().fit(X, y - y.mean())
    assert_allclose(model.transform(X)[:, :1], (X - model.mean_) @ model.components_.T, atol=1e-12)
    assert_allclose(model.predict(X), model.link_(model.transform(X)))
    assert_allclose(np.linalg.norm(model.components_), 1)
    assert_allclose(np.diff(model.link_([-2e3, -1e3, 1e3, 2e3]))[::2] / 1e3, np.sqrt(2), rtol=0.4)
    level = IndexRegressor().fit(X, np.tanh(2 * (X - 5) @ truth[0]))
    assert np.abs(level.link_([-30, 30])).max() < 1.5


@settings(max_examples=12)
@given(seed=st.integers(0, 1000), structure=st.sampled_from(["auto", "dense"]))
def test_units_order_and_sign_change_nothing(seed, structure):
    rng = np.random.default_rng(seed)
    X, y, _ = make_index_model(120, 12, link="f2", n_nonzero=3, random_state=seed)
    units, rows, scale = 10.0 ** rng.integers(-8, 9, 12), rng.permutation(120), -(10.0 ** rng.integers(-100, 100))
    expected = IndexRegressor(structure=structure).fit(X, y).predict(X)
    changed = IndexRegressor(structure=structure).fit((X[rows] + 100) * units, scale * y[rows])
    assert_allclose(changed.predict((X + 100) * units) / scale, expected, atol=1e-3)


@settings(max_examples=12)
@example(seed=876, kind="outliers")
@given(seed=st.integers(0, 1000), kind=st.sampled_from(["plain", "dense", "outliers", "classes"]))
def test_a_weight_is_a_number_of_repeats(seed, kind):
    rng = np.random.default_rng(seed)
    X, y, _ = make_index_model(150, 10, link="f2", n_nonzero=3, random_state=seed)
    repeats = rng.integers(0, 4, 150)
    y = {"outliers": y + 50 * (rng.random(150) < 0.05), "classes": y > np.median(y)}.get(kind, y)
    model = IndexClassifier() if kind == "classes" else IndexRegressor(structure="dense" if kind == "dense" else "auto")
    expected = model.fit(X.repeat(repeats, axis=0), y.repeat(repeats)).transform(X)
    model.set_params(weight_kind="frequency")
    assert_allclose(model.fit(sparse.csr_array(X), y, repeats).transform(X), expected, atol=1e-5)


def test_weights_count_draws_of_discrete_rows():
    rng = np.random.default_rng(0)
    flags = rng.integers(2, size=(100, 3))
    response = (0.4 * flags[:, 0] + rng.normal(size=100)).round()
    repeated = IndexRegressor().fit(flags.repeat(9, axis=0), response.repeat(9))
    assert repeated.n_components_ > 0
    weighted = IndexRegressor(weight_kind="frequency").fit(flags, response, np.full(100, 9))
    assert_allclose(weighted.predict(flags), repeated.predict(flags))


def test_a_row_without_weight_may_hold_anything():
    counts = np.random.default_rng(0).poisson(np.exp((y - y.mean()) / y.std() - 1))
    model = IndexRegressor().fit(X, np.r_[-1e300, counts[1:]], np.arange(300) > 0)
    assert_allclose(model.predict(X[1:]).mean(), counts[1:].mean(), rtol=0.02)


def test_a_refused_fit_leaves_the_model_as_it_was():
    model = IndexRegressor().fit(X, y)
    expected = model.predict(X)
    with pytest.raises(ValueError, match="constant"):
        model.fit(X[:, :7], np.ones(300))
    assert_allclose(model.predict(X), expected)


@pytest.mark.parametrize("total", [1.0, 1e7])
def test_the_scale_of_survey_weights_is_not_evidence(total):
    weights = np.random.default_rng(0).uniform(1, 3, 300)
    assert (IndexRegressor().fit(X, y, total * weights / weights.sum()).support_ == (truth[0] != 0)).all()


@pytest.mark.parametrize(
    "columns",
    [X @ truth.T, np.c_[X, np.ones(300), np.full(300, 0.1)], np.c_[X, X, -X]],
    ids=["one", "constant", "repeated"],
)
def test_awkward_columns(columns):
    model = IndexRegressor().fit(columns, y)
    assert model.score(columns, y) > 0.85
    assert not model.support_[20:].any()


def test_only_constant_columns_give_the_mean():
    assert_allclose(IndexRegressor().fit(np.ones((300, 3)), y).predict(np.zeros((1, 3))), y.mean())


def test_a_response_of_mostly_ties():
    tied = np.maximum(y - np.quantile(y, 0.85), 0)
    assert IndexRegressor().fit(X, tied).score(X, tied) > 0.6


def test_a_response_without_noise():
    model = IndexRegressor().fit(X, X[:, :2] @ [3, -4])
    assert_allclose(model.components_[0], np.r_[0.6, -0.8, np.zeros(18)], atol=1e-7)


def test_indicators_beside_continuous_columns():
    flags = np.random.default_rng(0).random((300, 2)) < [0.5, 0.03]
    model = IndexRegressor().fit(np.c_[flags, X], flags @ [2, 6] + y - y.mean())
    assert model.support_[:2].all()


@pytest.mark.parametrize("n_components", [1, 2])
@pytest.mark.parametrize("n_nonzero", [2, 3, 11, 20])
def test_n_nonzero_is_exact(n_components, n_nonzero):
    model = IndexRegressor(n_components, n_nonzero=n_nonzero).fit(X, y)
    assert model.support_.sum() == model.components_.any(axis=0).sum() == n_nonzero
    assert model.support_[truth[0] != 0].sum() >= min(n_nonzero - n_components + 1, 3)


@pytest.mark.parametrize("structure", ["auto", "sparse", "dense"])
def test_always_include(structure):
    idle = np.flatnonzero(truth[0] == 0)[:2]
    model = IndexRegressor(structure=structure, always_include=idle).fit(X, y)
    assert model.components_[0, idle].all()
    assert model.support_[truth[0] != 0].all()


@pytest.mark.parametrize("sign", [1, -1])
def test_link_shapes_on_request(sign):
    grid = np.linspace(-30, 30, 2000)
    monotone, linear = (IndexRegressor(link=link).fit(X, sign * curved) for link in ("monotone", "linear"))
    assert np.diff(monotone.link_(grid)).min() > -1e-9
    assert_allclose(np.diff(linear.link_(grid), 2), 0, atol=1e-9)
    assert monotone.score(X, sign * curved) > linear.score(X, sign * curved) > 0.7


def spoilt(array, value):
    array = array.astype(type(value))
    array.flat[43] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spoilt(X, -np.inf), y), "infinity in column 3, first in row 2"),
        ((sparse.csr_array(spoilt(X, np.inf)), y), "infinity in column 3"),
        ((pd.DataFrame(spoilt(X, np.inf)).add_prefix("x"), y), "infinity in column 'x3'"),
        ((spoilt(X, 1j), y), "Complex"),
        ((X, spoilt(y, 1j)), "Complex"),
        ((X, spoilt(y, np.nan)), "y contains NaN"),
        ((X, np.where(y > 0, "yes", "no")), "use IndexClassifier"),
        ((X, y[1:]), "300 rows, but y"),
        ((X[:3], y[:3]), "Too few rows"),
        ((X, np.ones(300)), "y is constant"),
        ((X, y, -np.ones(300)), "negative"),
        ((X, y, None, np.zeros(300)), "groups has one value"),
    ],
)
def test_bad_data_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        IndexRegressor().fit(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0}, "n_components must be"),
        ({"n_components": 21}, "exceeds the number of columns"),
        ({"n_components": 2, "link": "monotone"}, "link='monotone'"),
        ({"structure": "lasso"}, "structure must be one of"),
        ({"rank": 2}, "needs matrix or tensor samples"),
        ({"n_nonzero": 21}, "n_nonzero=21"),
        ({"n_nonzero": 1, "always_include": [0, 1]}, "leaves no room"),
        ({"always_include": ["age"]}, "does not have"),
        ({"always_include": [20]}, "positions from 0 to 19"),
        ({"loss": "poisson"}, "y is negative"),
        ({"cv": 1}, "at least 2 folds"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        IndexRegressor(**options).fit(X, y - y.mean())


def test_new_samples_must_match_in_shape_and_be_finite():
    model = IndexRegressor().fit(X.reshape(300, 4, 5), y)
    with pytest.raises(ValueError, match=r"shape \(4, 4\)"):
        model.predict(np.ones((2, 4, 4)))
    with pytest.raises(ValueError, match=r"fitted had \(4, 5\)"):
        model.predict(X)
    row, column = np.argwhere(model.support_)[0]
    with pytest.raises(ValueError, match=rf"infinity in entry \({row}, {column}\)"):
        model.predict(np.where(model.support_, np.inf, X.reshape(300, 4, 5)))
