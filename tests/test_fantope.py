import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg
from sklearn.exceptions import ConvergenceWarning

from steinindex import solve_fantope
from steinindex._solvers.fantope import DenseMatrix, TiledMatrix, lanczos, maximise
from steinindex._solvers.fantope.admm import cold_start, solve_block
from steinindex._solvers.fantope.certificate import Adjusted, Thresholded, upper_bound
from steinindex._solvers.fantope.lanczos import leading_eigenpairs
from steinindex.datasets import make_spiked, subspace_sine

pytestmark = pytest.mark.filterwarnings("error")


def symmetric_noise(d, seed=0):
    noise = np.random.default_rng(seed).standard_normal((d, d))
    return (noise + noise.T) / np.sqrt(2)


def spiked_covariance(n, d, k=2, **options):
    X, truth = make_spiked(n, d, n_components=k, **options)
    return X.T @ X / n, truth


def tiled(S, **options):
    return TiledMatrix(len(S), lambda rows, columns: S[np.ix_(rows, columns)], **options)


def best_by_cvxpy(S, k, alpha):
    W = cp.Variable(S.shape, PSD=True)
    objective = cp.Maximize(cp.sum(cp.multiply(S, W)) - alpha * cp.sum(cp.abs(W)))
    return cp.Problem(objective, [np.eye(len(S)) - W >> 0, cp.trace(W) == k]).solve(cp.SCS, eps=1e-7)


def assert_feasible(solution, S, k, alpha):
    W = solution.to_dense()
    values = linalg.eigvalsh(W)
    assert -1e-9 <= values[0] <= values[-1] <= 1 + 1e-9
    assert values.sum() == pytest.approx(k)
    assert solution.objective == pytest.approx((S * W).sum() - alpha * np.abs(W).sum(), abs=1e-9 * np.abs(S).max())
    np.testing.assert_array_equal(solution.support, W.any(axis=0))
    np.testing.assert_allclose(solution.components @ solution.components.T, np.eye(k), atol=1e-9)
    assert np.trace(solution.components @ W @ solution.components.T) == pytest.approx(values[-k:].sum())


PROBLEMS = {
    "spikes": (spiked_covariance(200, 44, n_nonzero=5)[0], 2, 0.3),
    "more spikes than components": (spiked_covariance(200, 60, 4, n_nonzero=5)[0], 1, 0.1),
    "no signal": (symmetric_noise(50), 2, 1.8),
    "no signal, small alpha": (symmetric_noise(20), 3, 0.3),
    "negative definite": (-spiked_covariance(100, 45)[0], 2, 0.15),
    "tied blocks": (np.kron(np.eye(12), np.ones((4, 4))), 2, 0.1),
    "identity": (np.eye(45), 3, 0.1),
    "zero": (np.zeros((45, 45)), 2, 0.5),
    "alpha 0": (symmetric_noise(20), 3, 0.0),
    "huge alpha": (symmetric_noise(45), 3, 1e3),
    "k = d": (symmetric_noise(6), 6, 0.4),
    "one column": (np.array([[-2.0]]), 1, 0.5),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_matches_cvxpy_whichever_way_s_is_held(name):
    S, k, alpha = PROBLEMS[name]
    best = best_by_cvxpy(S, k, alpha)
    for held in (S, tiled(S, side=16), DenseMatrix(S), tiled(S, side=7)):
        solution = solve_fantope(held, k, alpha, tol=1e-6)
        assert_feasible(solution, S, k, alpha)
        assert solution.gap <= 1e-6
        assert solution.objective == pytest.approx(best, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_iter": 3}, {"max_columns": 5}])
def test_stopping_short_warns_and_the_gap_still_bounds_the_loss(limit):
    S, _ = spiked_covariance(100, 24)
    with pytest.warns(ConvergenceWarning, match="duality gap of"):
        solution = solve_fantope(S, 2, 0.05, **limit)
    assert not solution.converged
    assert_feasible(solution, S, 2, 0.05)
    assert 0 < best_by_cvxpy(S, 2, 0.05) - solution.objective <= solution.gap * abs(solution.objective)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 10_000), st.integers(1, 3), st.floats(2, 4), st.floats(0, 3), st.integers(1, 40))
def test_no_bound_falls_below_a_feasible_value(seed, k, alpha, strength, max_iter):
    truth = make_spiked(1, 150, n_components=3, n_nonzero=6, random_state=seed)[1]
    S = symmetric_noise(150, seed) + 12 * strength * truth.T @ truth
    rough, close = (maximise(DenseMatrix(S), k, alpha, tol=1e-6, max_iter=limit) for limit in (max_iter, 300))
    assert_feasible(close, S, k, alpha)
    for one, other in ((rough, close), (close, rough)):
        assert other.objective - one.objective <= one.gap * max(abs(one.objective), 0.01 * np.abs(S).max()) + 1e-9


def test_finds_a_block_that_the_first_working_set_misses():
    # Thresholding flatters a large block of random signs, whose entries a sparse W cannot use all at once.
    decoy = np.sign(symmetric_noise(120)) * (1 - np.eye(120)) * 1.3
    S = linalg.block_diag(decoy, 2.2 * (1 - np.eye(5)), np.zeros((200, 200)))
    assert linalg.eigvalsh(np.sign(decoy) * 0.3)[-1] > 4 * 1.2
    solution = solve_fantope(S, 1, 1.0)
    np.testing.assert_array_equal(np.flatnonzero(solution.support), np.arange(120, 125))
    assert solution.objective == pytest.approx(4 * 1.2 - 1, rel=1e-4)


def test_alpha_zero_is_an_eigenproblem():
    S = symmetric_noise(300)
    assert subspace_sine(solve_fantope(S, 3, 0).components, linalg.eigh(S)[1][:, -3:].T) < 1e-5


def test_huge_alpha_picks_the_largest_diagonal_entries():
    S = symmetric_noise(300)
    solution = solve_fantope(S, 3, 1e12)
    np.testing.assert_allclose(solution.components, np.eye(300)[np.argsort(-S.diagonal())[:3]], atol=1e-9)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_do_not_matter(unit):
    S, _ = spiked_covariance(200, 200)
    np.testing.assert_allclose(
        solve_fantope(unit * S, 2, unit * 0.15).to_dense(), solve_fantope(S, 2, 0.15).to_dense(), atol=1e-8
    )


def test_warm_starts_reach_the_same_path_in_fewer_iterations():
    S, _ = spiked_covariance(60, 120, 3)
    warm, saved = None, 0
    for alpha in np.geomspace(0.3, 0.2, 12):
        warm, cold = solve_fantope(S, 3, alpha, warm_start=warm), solve_fantope(S, 3, alpha)
        assert warm.objective == pytest.approx(cold.objective, rel=1e-4)
        saved += cold.n_iter - warm.n_iter
    assert saved > 0


def test_lanczos_finds_every_copy_of_a_tied_eigenvalue():
    diagonal = np.r_[np.linspace(-9, 1, 497), 2, 2, 2]
    values, _, _ = leading_eigenpairs(lambda block: diagonal[:, None] * block, 500, 3, 4, 1e-8)
    np.testing.assert_allclose(values[:3], 2)


def test_tiles_never_hold_the_whole_matrix_and_one_sweep_serves_a_path():
    X, truth = make_spiked(300, 4000, n_components=2, strength=8)
    computed = []

    def block(rows, columns):
        computed.append(len(rows) * len(columns))
        return X[:, rows].T @ X[:, columns] / len(X)

    tracemalloc.start()
    matrix = TiledMatrix(4000, block, side=256)
    for alpha in (0.2, 0.25, 0.3):
        assert subspace_sine(solve_fantope(matrix, 2, alpha).components, truth) < 0.2
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 8 * 4000**2
    assert sum(computed) < 0.6 * 4000**2


def test_tiles_keep_the_largest_entries_and_refuse_a_smaller_alpha():
    S = symmetric_noise(100)
    matrix = tiled(S, side=16, capacity=200)
    least = matrix.least_alpha(0.1)
    assert 100 <= (np.abs(np.triu(S, 1)) > least).sum() <= 200
    np.testing.assert_array_equal(matrix.excess(least).toarray(), DenseMatrix(S).excess(least).toarray())
    with pytest.raises(ValueError, match="too small for 100 columns"):
        solve_fantope(matrix, 1, 0.1)


@pytest.mark.parametrize(
    ("S", "k", "alpha", "message"),
    [
        (np.ones((2, 3)), 1, 0.1, "square"),
        (np.triu(np.ones((3, 3))), 1, 0.1, "symmetric"),
        (np.diag([1, np.nan]), 1, 0.1, "NaN"),
        (np.diag([1, np.inf]), 1, 0.1, "infinity"),
        (np.eye(2) * 1j, 1, 0.1, "Complex"),
        (np.eye(2), 3, 0.1, "n_components"),
        (np.eye(2), 1, -1, "alpha"),
        (np.eye(2), 1, np.nan, "alpha"),
    ],
)
def test_bad_input_is_named(S, k, alpha, message):
    with pytest.raises(ValueError, match=message):
        solve_fantope(S, k, alpha)


@pytest.mark.parametrize("held", [DenseMatrix, tiled])
def test_every_adjustment_keeps_the_dual_feasible_and_they_lower_the_bound(held):
    S, alpha = spiked_covariance(600, 600, 1, strength=0)[0], np.sqrt(np.log(600) / 600) * 0.9
    columns = np.sort(np.argsort(-S.diagonal())[:20])
    block = S[np.ix_(columns, columns)]
    solution = solve_block(block, 1, alpha, cold_start(columns, block, 1, alpha), 1e-6, 500)
    adjusted = Adjusted(Thresholded.of(held(S), alpha), block, solution.iterate)

    def spectrum():
        dual = S - adjusted.multiply(np.eye(600))
        np.testing.assert_allclose(dual, dual.T, atol=1e-12)
        np.testing.assert_allclose(dual.diagonal(), 0, atol=1e-12)
        assert np.abs(dual).max() <= alpha + 1e-12
        return linalg.eigh(S - dual, subset_by_index=(599, 599))

    adjusted.decouple(solution.vectors, 0.0)
    plain, _ = spectrum()
    adjusted.relieve_hubs(solution.bound)
    relieved, vector = spectrum()
    adjusted.lower(vector, np.array([0.01]))
    assert solution.value <= spectrum()[0] < relieved < plain
    adjusted.lower(vector, np.array([1e3]))
    assert solution.value <= spectrum()[0]


def test_noise_is_certified_without_taking_its_columns_in():
    S = spiked_covariance(2000, 2000, 1, strength=0, random_state=4)[0]
    assert solve_fantope(S, 1, np.sqrt(np.log(2000) / 2000), max_columns=400).converged


def test_a_bound_allows_for_lanczos_having_stopped_early(monkeypatch):
    S, alpha, columns = symmetric_noise(400), 2.5, np.arange(5)
    solution = solve_block(S[:5, :5], 1, alpha, cold_start(columns, S[:5, :5], 1, alpha), 1e-6, 500)
    arguments = Thresholded.of(DenseMatrix(S), alpha), S[:5, :5], solution, 1, 1e-9
    converged = upper_bound(*arguments)[0]
    monkeypatch.setattr(lanczos, "MAX_STEPS", 12)
    assert upper_bound(*arguments)[0] > converged + 1e-6
