import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

from steinindex import (
    IndexClassifier,
    IndexRegressor,
    IndexSurvival,
    RobustSparsePCA,
    infer,
    link_band,
    plot,
    term_band,
)
from steinindex._plots.points import binned
from steinindex.datasets import make_index_model, make_spiked


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), format="png", dpi=30)  # some faults show only in drawing


@pytest.fixture(scope="module")
def single():
    X, y, _ = make_index_model(200, 12, link="f2", design="rayleigh")
    X, y = pd.DataFrame(X).add_prefix("$a_{").add_suffix("$"), pd.Series(y, name=r"$\bad$")
    return IndexRegressor(1, structure="sparse").fit(X, y), X, y


def test_link_shows_the_rows_the_curve_and_its_band(single, ax):
    model, X, y = single
    drawn = plot.link(model, X, y, ax=ax)
    assert (drawn.ax_, drawn.figure_, ax.get_ylabel()) == (ax, ax.figure, y.name)
    assert_allclose(drawn.points_[0].get_offsets(), np.column_stack([model.transform(X), y]), atol=1e-9)
    grid, curve = drawn.lines_[0].get_data()
    assert_allclose(curve, model.link_(grid))
    assert drawn.bands_[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(link_band(model, X, y)["upper"].max())
    assert plot.link(model, X, y, level=None, ax=ax).bands_ == []


def test_a_new_figure_is_made_if_none_is_given(single):
    matplotlib.use("agg")
    from matplotlib import pyplot

    drawn = plot.residuals(*single)
    assert drawn.figure_ is pyplot.gcf()
    pyplot.close(drawn.figure_)


def test_residuals(single, ax):
    model, X, y = single
    expected = np.column_stack([model.predict(X), y - model.predict(X)])
    assert_allclose(plot.residuals(model, X, y, ax=ax).points_.get_offsets(), expected, atol=1e-9)


def test_coefficients_are_the_most_significant_with_their_intervals(single, ax):
    table = infer(*single)
    drawn, best = plot.coefficients(table, top=4, ax=ax), table.nsmallest(4, "p_value")
    assert [label.get_text() for label in ax.get_yticklabels()] == best["feature"].tolist()
    assert_allclose(np.array(drawn.intervals_.get_segments())[:, :, 0], best[["lower", "upper"]])


def test_surface_is_the_link_where_there_are_data(ax):
    X, y, _ = make_index_model(400, 8, link=lambda u, v: 2 * u + v**2, n_nonzero=2)
    model = IndexRegressor(2, structure="sparse").fit(X, y)
    mesh = plot.surface(model, X, y, ax=ax).surface_
    corners, heights = mesh.get_coordinates(), mesh.get_array()
    centres = (corners[1:, 1:] + corners[:-1, :-1]) / 2
    assert 0.05 < heights.mask.mean() < 0.7
    assert_allclose(heights.compressed(), model.link_(centres[~heights.mask]), atol=1e-6)
    along_second = plot.link(model, X, y, component=1, ax=ax).points_[0].get_offsets()
    at_mean = model.link_(np.column_stack([np.zeros(400), along_second[:, 0]]))
    assert_allclose(along_second[:, 1] - at_mean, y - model.predict(X), atol=1e-6)


@pytest.mark.parametrize(("n_classes", "n_curves"), [(2, 1), (3, 3)])
def test_classes_get_a_curve_each(n_classes, n_curves, ax):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 4))
    y = np.array(["_a", "$b_{$", "c"])[(2 * X[:, :n_classes] + rng.gumbel(size=(300, n_classes))).argmax(axis=1)]
    model = IndexClassifier(structure="sparse").fit(X, y)
    assert len(plot.link(model, X, y, ax=ax).bands_) == len(plot.residuals(model, X, y, ax=ax).means_) == n_curves
    if n_classes == 3:
        assert set(plot.surface(model, X, y, ax=ax).surface_.get_array().compressed()) == {0, 1, 2}
        assert [text.get_text() for text in ax.get_legend().get_texts()] == model.classes_.tolist()


def test_a_term_has_its_band(single, ax):
    _, X, y = single
    X = X.assign(site=np.resize(list("abc"), len(X)))
    model = IndexRegressor(1, adjust_for=[X.columns[0], "site"]).fit(X, y)
    curve, band = plot.term(model, X, y, X.columns[0], ax=ax), term_band(model, X, y, X.columns[0])
    assert curve.bands_[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(band["upper"].max())
    bars = np.array(plot.term(model, X, y, "site", ax=ax).bands_[0].get_segments())[:, :, 1]
    assert_allclose(bars, term_band(model, X, y, "site")[["lower", "upper"]])
    assert plot.term(model, X, y, "site", level=None, ax=ax).bands_ == []


def test_heat_map_is_centred_on_zero(ax):
    X, y, _ = make_index_model(300, (4, 6), link="f1", rank=1)
    model = IndexRegressor(1, rank=1).fit(X, y)
    image = plot.heat_map(model, ax=ax).image_
    np.testing.assert_array_equal(image.get_array(), model.components_[0])
    assert image.norm(0) == 0.5


def test_loadings(ax):
    model = RobustSparsePCA(2, n_nonzero=4).fit(make_spiked(200, 30, n_components=2)[0])
    widths = [bar.get_width() for bar in plot.loadings(model, component=1, ax=ax).bars_]
    assert widths == sorted(model.components_[1][model.components_[1] != 0], key=abs, reverse=True)


def test_the_wrong_picture_for_a_model_is_refused(single, ax):
    with pytest.raises(ValueError, match="no component 1"):
        plot.surface(*single, ax=ax)
    with pytest.raises(ValueError, match="fitted to vectors"):
        plot.heat_map(single[0], ax=ax)
    with pytest.raises(ValueError, match="no estimates for component 3"):
        plot.coefficients(infer(*single), component=3, ax=ax)


def test_a_surface_stays_visible_and_mistakes_are_explained():
    X, y, _ = make_index_model(1500, 4, link=lambda u, v: 2 * u + v**2, n_nonzero=2)
    model, ax = IndexRegressor(2).fit(X, y), Figure().subplots()
    assert len(plot.surface(model, X, y, ax=ax).points_.get_offsets()) == 400
    with pytest.raises(TypeError, match=r"plot.coefficients\(infer\(model, X, y\)\); got IndexRegressor"):
        plot.coefficients(model, ax=ax)
    with pytest.raises(ValueError, match="has no 'set' or 'probability'"):
        plot.credible_sets(infer(model, X, y), ax=ax)
    with pytest.raises(TypeError, match="'weights'.*'sample_weight'"):
        plot.residuals(model, X, y, weights=y, ax=ax)
    with pytest.raises(ValueError, match="two different"):
        plot.surface(model, X, y, components=(0, 1, 1), ax=ax)


def test_binned_means_have_their_standard_errors():
    rng = np.random.default_rng(0)
    x, y = np.repeat(np.arange(12.0), 50) + rng.random(600), 3 + rng.normal(size=600)
    middles, means, errors = binned(x, y, np.ones(600))
    assert_allclose([middles, means], [own.reshape(12, 50).mean(axis=1) for own in (x, y)])
    assert_allclose(errors, y.reshape(12, 50).std(axis=1) / 50**0.5)


def test_residual_bars_span_two_standard_errors(single, ax):
    model, X, y = single
    (bars,) = plot.residuals(model, X, y, ax=ax).means_[0].lines[2]
    _, means, errors = binned(model.predict(X), y - model.predict(X), np.ones(len(y)))
    assert_allclose(np.array(bars.get_segments())[:, :, 1], np.c_[means - 2 * errors, means + 2 * errors], atol=1e-9)


def test_survival_curves_are_kaplan_and_meiers(ax):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = pd.DataFrame({"event": rng.random(200) < 0.7, "time": rng.exponential(np.exp(-X[:, 0])).round(1) + 0.1})
    model = IndexSurvival(link="linear").fit(X, y)
    drawn, is_low = plot.survival(model, X, y, n_groups=2, ax=ax), model.predict(X) < np.median(model.predict(X))
    for line, predicted, rows in zip(drawn.lines_, drawn.predicted_, [is_low, ~is_low], strict=True):
        expected = stats.ecdf(stats.CensoredData.right_censored(y.time[rows], ~y.event[rows])).sf
        assert_allclose(line.get_ydata(), expected.evaluate(line.get_xdata()), atol=1e-9)
        assert_allclose(predicted.get_ydata(), model.predict_survival(X[rows], predicted.get_xdata()).mean(axis=0))
