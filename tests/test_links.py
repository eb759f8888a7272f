"""Links and small solvers against finite differences, SciPy and brute force."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, optimize
from sklearn.linear_model import LogisticRegression

from steinindex._design import Design
from steinindex._design.columns import Columns
from steinindex._design.outliers import Outliers
from steinindex._likelihoods import Counts, Gaussian, Multinomial
from steinindex._predictor.link import Link
from steinindex._smooths import Basis, Radial, TermBasis, basis_for, fit_smooth, pieces_of
from steinindex._solvers.beam import beam_search
from steinindex._solvers.stepwise import SubsetPenalty, Sweep, select
from steinindex._solvers.varimax import varimax

seeds = st.integers(0, 10_000)


def differences(function, points, step=1e-5):
    """Central differences in each column of `points`, along a new last axis."""
    shifts = step * np.eye(points.shape[1])
    return np.stack([function(points + shift) - function(points - shift) for shift in shifts], axis=-1) / (2 * step)


@given(k=st.integers(1, 3), outputs=st.integers(1, 2), seed=seeds)
def test_a_basis_is_evaluated_with_its_gradients(k, outputs, seed):
    rng = np.random.default_rng(seed)
    indices = rng.normal(size=(200, k))
    basis = basis_for(indices, np.ones(200), "auto", outputs)
    coefficients = rng.normal(size=(basis.values(indices).shape[1], outputs))
    expected = differences(lambda points: basis.values(points) @ coefficients, indices)
    values, gradients = basis.evaluated(indices, coefficients)
    assert_allclose(values, basis.values(indices) @ coefficients, atol=1e-8)
    assert_allclose(gradients, expected, atol=1e-5)


def test_a_radial_term_is_a_natural_spline_whose_roughness_is_its_sum_of_squares():
    rng = np.random.default_rng(0)
    knots, coefficients = np.sort(rng.normal(size=8)), rng.normal(size=6)
    radial, grid = Radial.at((0,), knots[:, None]), np.linspace(knots[0], knots[-1], 20_001)
    spline = interpolate.CubicSpline(knots, radial.values(knots[:, None]).T @ coefficients, bc_type="natural")
    assert_allclose(radial.values(grid[:, None]).T @ coefficients, spline(grid), atol=1e-8)
    assert_allclose(integrate.trapezoid(spline(grid, 2) ** 2, grid), coefficients @ coefficients, rtol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_straight_link_is_logistic_regression(n_classes):
    rng = np.random.default_rng(0)
    indices, weights = rng.normal(size=(400, 2)), rng.integers(1, 4, 400).astype(float)
    y = (indices @ rng.normal(size=(2, n_classes)) + rng.gumbel(size=(400, n_classes))).argmax(axis=1)
    smooth = fit_smooth(Basis(2), indices, classes := Multinomial(y, weights, n_classes))
    expected = LogisticRegression(C=1e6).fit(indices, y, weights).predict_proba(indices)
    assert_allclose(Link.from_smooth(smooth, indices, classes)(indices), expected, atol=0.01)


@given(seed=seeds)
def test_a_monotone_link_never_falls(seed):
    rng = np.random.default_rng(seed)
    indices, ones = rng.normal(size=(150, 1)), np.ones(150)
    loss = Gaussian(indices[:, 0] + np.sin(4 * indices[:, 0]) + 0.1 * rng.normal(size=150), ones)
    smooth = fit_smooth(basis_for(indices, ones, "monotone", 1), indices, loss, monotone=True)
    values = Link.from_smooth(smooth, indices, loss)(np.linspace(-10, 10, 5000))
    assert np.diff(values).min() > -1e-9
    assert smooth.deviance < 0.3 * 150 * loss.y.var()


def wave(n=120):
    rng = np.random.default_rng(0)
    indices, weights = rng.normal(size=(n, 1)), rng.permutation(np.linspace(0.5, 1.5, n))
    return indices, Gaussian(indices[:, 0] + np.sin(3 * indices[:, 0]) + 0.3 * rng.normal(size=n), weights)


def test_the_cost_is_the_marginal_likelihood_and_the_penalty_maximises_it():
    indices, loss = wave()
    basis, roots = basis_for(indices, loss.weights, "monotone", 1), np.sqrt(loss.weights)
    smooth, y = fit_smooth(basis, indices, loss), roots * loss.y
    free, curves = np.hsplit(roots[:, None] * basis.values(indices), [2])

    def cost(log_penalty):
        """With a normal prior on the curve, a flat one on the line, and the best noise variance."""
        precision = np.linalg.inv(np.eye(len(y)) + curves @ curves.T / np.exp(log_penalty))
        rest = y - free @ np.linalg.solve(information := free.T @ precision @ free, free.T @ precision @ y)
        volume = np.linalg.slogdet(information)[1] - np.linalg.slogdet(precision)[1]
        return len(y) * (np.log(rest @ precision @ rest / len(y)) + 1) + volume

    assert smooth.cost == pytest.approx(cost(np.log(smooth.penalties[0])), abs=1e-3)
    best = optimize.minimize_scalar(cost, bounds=(-10, 5))
    assert np.log(smooth.penalties[0]) == pytest.approx(best.x, abs=0.2)
    gram = smooth.values.T * loss.weights @ smooth.values
    assert smooth.df == pytest.approx(np.linalg.solve(gram + np.diag(smooth.precisions), gram).trace(), rel=1e-4)


def test_parameters_spent_on_the_indices_raise_the_penalty_as_they_do_the_noise():
    indices, loss = wave()
    basis = basis_for(indices, loss.weights, "monotone", 1)
    for spent in 0, 60:
        smooth = fit_smooth(basis, indices, loss, other_df=spent)
        noise, variance = (
            smooth.deviance / (120 - smooth.df - spent),
            np.sum(smooth.coefficients[2:] ** 2) / (smooth.df - 2),
        )
        assert smooth.penalties[0] == pytest.approx(noise / variance, rel=0.2)


def test_a_step_that_overshoots_is_halved():
    flags, ones = 1.0 * (np.arange(200) < 2), np.ones(200)
    loss = Counts(1 + 1000 * flags, ones, ones, inverse_link="exp")  # Newton's first step would be to exp(90)
    assert_allclose(np.exp(fit_smooth(Basis(1), flags[:, None], loss).eta[:, 0]), loss.y, rtol=0.05)


def test_a_faint_term_borrows_its_variance_from_others_of_its_kind():
    rng, ones = np.random.default_rng(0), np.ones(300)
    X, noise = rng.normal(size=(300, 8)), rng.normal(size=300)
    y = X[:, 1:].sum(axis=1) + noise
    y -= X[:, 0] * np.linalg.lstsq(np.column_stack([X, ones]), y)[0][0]  # alone, it would get no variance at all
    reading = Outliers.of(design := Design(X)).reading
    pieces = pieces_of(design, Columns(8), reading, np.arange(8), 5)
    lines = TermBasis.of([piece for own in pieces for piece in own if piece.kind == "line"])
    penalties = fit_smooth(Basis(0), X[:, :0], Gaussian(y, ones), terms=lines).penalties
    assert 2 < penalties[0] / penalties[1:].mean() < 10


def test_a_monotone_link_is_the_best_of_those_that_keep_to_the_bounds():
    indices, loss = wave()
    smooth = fit_smooth(basis := basis_for(indices, loss.weights, "monotone", 1), indices, loss, monotone=True)
    flat, bounds = smooth.coefficients[:, 0], basis.slope_bounds
    gradient = smooth.precisions * flat - smooth.values.T @ loss.weighted_residuals(smooth.eta)[:, 0]
    # By Karush, Kuhn and Tucker, only the bounds that are met may hold the fit back.
    assert (bounds @ flat).min() > -1e-6
    assert optimize.nnls(bounds[bounds @ flat < 1e-6].T, gradient)[1] < 1e-4 * np.linalg.norm(gradient)


@pytest.mark.parametrize("side", [-1, 1])
def test_far_out_a_link_follows_its_edge_or_its_trend_whichever_is_gentler(side):
    indices, ones = np.linspace(-2, 2, 101)[:, None], np.ones(101)
    loss = Gaussian(indices[:, 0] + 0.2 * indices[:, 0] ** 2, ones)  # the edges have slopes of 0.2 and 1.8
    link = Link.from_smooth(fit_smooth(Basis(1, True), indices, loss), indices, loss)
    assert np.diff(link(side * np.array([2, 2.001])))[0] * side == pytest.approx(0.001 * (1 + 0.8 * side), rel=0.01)
    assert np.diff(link(side * np.array([50, 51])))[0] * side == pytest.approx(min(1 + 0.8 * side, 1), rel=0.01)


@pytest.mark.parametrize("curved", [False, True])
def test_an_exponential_mean_follows_its_tangent_past_the_rows_and_levels_off_if_curved(curved):
    indices, ones = np.linspace(-2, 2, 101)[:, None], np.ones(101)
    loss = Counts(np.exp(indices[:, 0]), ones, ones, inverse_link="exp")
    link = Link.from_smooth(fit_smooth(Basis(1, curved), indices, loss), indices, loss)
    assert_allclose(link([2, 2.1, 12]) / np.exp(2), [1, 1.1, 2 if curved else 11], rtol=0.01)


def explained(X, y, subset):
    return y @ X[:, subset] @ np.linalg.lstsq(X[:, subset], y)[0]


@given(seed=seeds)
def test_sweeps_are_least_squares(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(30, 6)), rng.normal(size=30)
    sweep = Sweep(X.T @ X, X.T @ y, rng.random(6) < 0.5)
    for which in rng.integers(6, size=8):
        sweep.toggle(which)
    assert_allclose(sweep.solution[sweep.active], np.linalg.lstsq(X[:, sweep.active], y)[0], atol=1e-8)
    changes = [explained(X, y, sweep.active ^ flip) - explained(X, y, sweep.active) for flip in np.eye(6, dtype=bool)]
    assert_allclose(sweep.worth(), np.abs(changes), atol=1e-8)


def test_selection_escapes_a_decoy():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 8))
    X[:, 2] = X[:, 0] + X[:, 1] + 0.5 * X[:, 2]
    y, none = X[:, 0] + X[:, 1] + 0.1 * rng.normal(size=100), np.zeros(8, bool)
    sweep = Sweep(X.T @ X, X.T @ y, none)
    select(sweep, SubsetPenalty(np.arange(8), 0.0, 0.0, none, 2, 2))
    best = max(combinations(range(8), 2), key=lambda subset: explained(X, y, list(subset)))
    assert tuple(np.flatnonzero(sweep.active)) == best == (0, 1)


@given(seed=seeds)
def test_selection_ends_where_no_single_change_is_worth_its_penalty(seed):
    rng = np.random.default_rng(seed)
    X, columns, kept = rng.normal(size=(40, 10)), np.arange(10) // 2, np.arange(10) == 0
    y = X @ rng.normal(0, 0.4, 10) + rng.normal(size=40)
    sweep = Sweep(X.T @ X, X.T @ y, rng.random(10) < 0.5)
    select(sweep, SubsetPenalty(columns, 8.0, 2.0, kept, 0, 5))

    def objective(active):
        return explained(X, y, active) - 2 * active.sum() - (8 - 2) * len(set(columns[active]))

    assert sweep.active[0]
    assert max(objective(sweep.active ^ flip) for flip in np.eye(10, dtype=bool)[1:]) < objective(sweep.active) + 1e-4


@given(seed=seeds)
def test_a_wide_beam_is_exhaustive(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(60, 5)), rng.normal(size=60)
    first, second, covariance, cumulants = y @ X, (X.T * y) @ X, X.T @ X / 60, rng.random(5)

    def statistic(v):
        return (first @ v) ** 2 / (v @ covariance @ v) + (v @ second @ v) ** 2 / (
            2 * (v @ covariance @ v) ** 2 + cumulants @ v**2
        )

    every = [np.array(v) for v in product((-1, 0, 1), repeat=5) if np.count_nonzero(v) == 3]
    value, vector = beam_search(first, second, covariance, cumulants, 100, 3, 1)[-1]
    assert_allclose([value, statistic(vector)], max(map(statistic, every)), rtol=1e-4)


def test_varimax_undoes_an_even_mixture():
    simple = np.kron(np.eye(2), np.full((4, 1), 0.5))
    mixed = simple @ np.array([[1, 1], [1, -1]]) / np.sqrt(2)
    assert_allclose(np.sort(np.abs(mixed @ varimax(mixed)), axis=1), [[0, 0.5]] * 8, atol=1e-8)


def test_a_poor_start_does_not_leave_the_link_at_the_constant():
    u, ones = np.linspace(-2, 2, 101)[:, None], np.ones(101)
    counts = Counts(np.exp(u[:, 0]), ones, ones, inverse_link="exp")
    assert_allclose(fit_smooth(Basis(1), u, counts, eta=u - 5).eta, u, atol=0.05)
