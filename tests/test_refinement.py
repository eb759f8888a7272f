"""Steps, left-out rows and penalties, against explicit Jacobians, real refits and the rates that noise reaches."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from tasks import directions_on, task_of

from steinindex._likelihoods import Counts, Gaussian, Multinomial
from steinindex._search import constants
from steinindex._search.refinement.refine import Linearised, derivatives_of, left_out, linearise, refine
from steinindex._search.structures.dense import Dense
from steinindex._search.structures.low_rank import rank_penalty
from steinindex._search.structures.sparse import column_worths, score_statistics
from steinindex._search.structures.sparse_starts import discriminant_start
from steinindex.datasets import subspace_sine


@pytest.mark.parametrize(("outputs", "functions"), [(1, 2), (1, 9), (3, 2), (3, 9)])
def test_derivatives_are_those_of_the_jacobian(outputs, functions):
    rng, n = np.random.default_rng(0), 1100
    values, features = rng.normal(size=(n, functions)), [rng.normal(size=(n, width)) for width in (3, 4)]
    residuals, roots, slopes = (rng.normal(size=(n, outputs, *rest)) for rest in ((), (outputs,), (2,)))
    jacobian = np.concatenate([slopes[:, :, [a]] * own[:, None] for a, own in enumerate(features)], axis=2)
    bent = (curvature := roots @ roots.mT) @ jacobian
    found = derivatives_of(values, features, residuals, curvature, slopes)
    assert_allclose(found.coupling, np.einsum("if,ioj->ofj", values, bent).reshape(-1, 7), atol=1e-8)
    assert_allclose(found.information, np.einsum("ioj,iok->jk", jacobian, bent), atol=1e-8)
    assert_allclose(found.gradient, np.einsum("io,ioj->j", residuals, jacobian), atol=1e-8)


def parabola(n=200):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3)) + rng.exponential(size=(n, 1))
    u = X @ [1, -0.6, 0.3]
    return task_of(X, Gaussian((u + u**2 / 2 + rng.normal(size=n)) / 3, rng.uniform(0.5, 1.5, n)), "quadratic")


def test_the_step_is_that_of_the_directions_and_the_link_together():
    task = parabola(2000)
    fit = refine(task, directions_on(task, [1, -0.3, 0.6]), 0)
    smooth, structure, roots = fit.smooth, fit.structure, np.sqrt(task.likelihood.weights)[:, None]
    u, (_, slope, bend) = structure.indices, smooth.coefficients[:, 0]
    moves = np.linalg.svd(structure.coefficients)[0][:, 1:]  # all but a change of scale, which the link undoes
    jacobian = roots * np.hstack([u**0, u, u**2, (slope + 2 * bend * u) * structure.values @ moves])
    joint = jacobian.T @ jacobian + np.diag(np.r_[smooth.precisions, 0, 0])
    model = linearise(fit, structure.features, 1.0)
    residuals = roots[:, 0] * (task.likelihood.y - smooth.eta[:, 0])
    step = np.linalg.solve(joint, np.r_[0, 0, 0, residuals @ jacobian[:, 3:]])
    assert_allclose(model.step() @ moves, step[3:], rtol=0.02)
    assert model.step() @ model.gradient == pytest.approx(step @ joint @ step, rel=0.02)


def test_a_signed_step_is_bounded_least_squares():
    rng, signs = np.random.default_rng(0), np.array([1.0, 1, 1, -1, -1, -1])
    A, b, start = rng.normal(size=(20, 6)), rng.normal(size=20), signs * rng.random(6)
    step = Linearised(A.T @ A, A.T @ (b - A @ start), None).signed_step(start, signs)
    expected = optimize.lsq_linear(A, b, np.sort([0 * signs, np.inf * signs], axis=0), method="bvls").x
    assert 0 < np.count_nonzero(expected) < 6
    assert_allclose(start + step, expected, atol=1e-8)


def test_refinement_ends_at_the_least_squares_fit():
    task = parabola()
    fit, Z = refine(task, directions_on(task, [1, 0.1, 0.1]), constants.FINAL_STEPS), task.design.columns(np.arange(3))

    def errors(own):
        return np.sqrt(task.likelihood.weights) * (task.likelihood.y - np.polyval(own[:3], Z @ np.r_[1, own[3:]]))

    best = optimize.least_squares(errors, [0.1, 1, 0, -0.5, 0.3])
    assert subspace_sine(fit.structure.coefficients[:, 0], np.r_[1, best.x[3:]]) < 0.003
    assert fit.smooth.deviance == pytest.approx(2 * best.cost, rel=1e-3)


def straight(kind, n=150):
    """A generalised linear model on four columns, with one index for each output."""
    rng = np.random.default_rng(1)
    X, counts = rng.normal(size=(n, 4)), 1.0 + np.arange(n) % 3
    logits = X @ [[0, 1, -0.5], [0, 0.5, 1], [0, -0.4, 0.3], [0, 0.3, 0.3]]
    likelihood = {
        "normal": Gaussian(logits[:, 1] + rng.normal(size=n), counts),
        "counts": Counts(1.0 * rng.poisson(np.exp(logits[:, 1] / 2)), counts, np.ones(n), inverse_link="exp"),
        "classes": Multinomial((logits + rng.gumbel(size=(n, 3))).argmax(axis=1), counts, 3),
    }[kind]
    task = task_of(X, likelihood, "linear", counts=counts)
    start = [[1, 0], [0, 1], [0.1, 0.1], [0.1, 0.1]] if kind == "classes" else [1, 0.5, -0.4, 0.3]
    return refine(task, directions_on(task, start), constants.FINAL_STEPS)


def maximum_likelihood(likelihood, Z):
    """η, by Newton's method."""
    values, eta = np.column_stack([np.ones(len(Z)), Z]), np.zeros((len(Z), len(likelihood.constant())))
    for _ in range(8):
        residuals, curvature = likelihood.weighted_derivatives(eta)
        information = np.einsum("iab,ij,ik->jakb", curvature, values, values)
        eta += values @ np.linalg.tensorsolve(information, values.T @ residuals)
    return eta


@pytest.mark.parametrize("directions_too", [True, False])
@pytest.mark.parametrize("kind", ["normal", "counts", "classes"])
def test_a_left_out_row_is_as_in_a_refit_without_one_draw_of_it(kind, directions_too):
    fit, rows = straight(kind), np.arange(30)
    likelihood, Z = fit.task.likelihood, fit.structure.values if directions_too else fit.structure.indices
    refits = (likelihood.reweighted(likelihood.weights - (np.arange(len(Z)) == row)) for row in rows)
    exact = np.array([maximum_likelihood(own, Z)[row] for row, own in enumerate(refits)])
    whole = maximum_likelihood(likelihood, Z)
    exact = exact.clip(whole.min(axis=0), whole.max(axis=0)) - whole[rows]
    found = (left_out(fit, directions_too) - fit.smooth.eta)[rows]
    assert np.linalg.norm(found - exact) < (0.005 if kind == "normal" else 0.05) * np.linalg.norm(exact)


def test_a_prior_on_the_direction_makes_the_step_one_of_ridge_regression():
    fit = straight("normal")
    own, precisions = fit.structure, np.array([1.0, 50, 100, 200])
    model = linearise(replace(fit, structure=Dense(*astuple(own), precisions, 3.0)), own.features, 1.0)
    plain, penalty = linearise(fit, own.features, 1.0), fit.dispersion * precisions
    start = own.coefficients[:, 0]
    expected = np.linalg.solve(plain.information + np.diag(penalty), plain.information @ start + plain.gradient)
    assert_allclose(start + model.step(), expected)


@pytest.mark.parametrize("power", [0, 1])
def test_a_useless_column_gains_more_if_the_noise_is_largest_where_the_link_is_steep(power):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 400))
    y = X[:, 0] ** 2 + np.abs(X[:, 0]) ** power * rng.normal(size=1500)
    task = task_of(X, Gaussian(y, np.ones(1500)), "quadratic")
    fit = refine(task, directions_on(task, [1]), 0)
    assert fit.unevenness == pytest.approx(3**power, rel=0.2)
    assert score_statistics([fit])[0][1:].mean() == pytest.approx(fit.dispersion * fit.unevenness, rel=0.2)


def test_a_column_is_worth_the_deviance_that_it_saves():
    fit = straight("normal")
    likelihood, Z = fit.task.likelihood, fit.structure.values
    without = [likelihood.deviance(maximum_likelihood(likelihood, np.delete(Z, j, 1))) for j in range(4)]
    unit = fit.task.column_penalty * fit.dispersion * fit.unevenness
    assert_allclose(column_worths(fit)[2:] * unit, np.array(without[2:]) - fit.smooth.deviance, rtol=0.15)
    smaller = refine(fit.task, fit.structure.without([3]), constants.FINAL_STEPS)
    assert score_statistics([smaller])[0][3, 0] == pytest.approx(without[3] - fit.smooth.deviance, rel=0.1)


@pytest.mark.parametrize(("n", "d"), [(100, 10), (400, 2000)])
def test_the_best_of_the_useless_columns_seldom_earns_its_penalty(n, d):
    rng = np.random.default_rng(0)
    task = task_of(rng.normal(size=(n, d)), Gaussian(rng.normal(size=n), np.ones(n)))
    for tries, penalty in (d, task.column_penalty), (5 * d, task.first_penalty(5)), (3, task.entry_penalty(3)):
        assert 0.005 < tries * stats.chi2.sf(penalty, 1) < 0.1
    assert task.entry_penalty(2) < task.entry_penalty(3) <= task.column_penalty


def test_a_structure_pays_for_its_columns_its_further_entries_and_its_indices():
    task = task_of(np.random.default_rng(0).normal(size=(100, 50)), Gaussian(np.arange(100.0), np.ones(100)))
    structure = directions_on(task, [[1, 0], [1, 1], [0, 1]])
    expected = 3 * task.column_penalty + task.entry_penalty(2) + 2 * constants.INDEX_PENALTY
    assert structure.penalty(task) == pytest.approx(expected)
    assert structure.penalty(replace(task, forced=np.array([0]))) == pytest.approx(expected - task.column_penalty)
    assert structure.df == 2


def test_the_criterion_adds_the_penalty_and_more_as_the_rows_run_out():
    fits = straight("normal", 1500), straight("normal", 15)
    many, few = ((fit.criterion - fit.smooth.cost) / fit.structure.penalty(fit.task) for fit in fits)
    assert many == pytest.approx(1, abs=0.01)
    assert few == pytest.approx(np.mean(1 / (1 - np.linspace(0, 5, 1000) / 30)), rel=1e-3)


@pytest.mark.parametrize(("shape", "rank"), [((6, 6), 0), ((30, 10), 0), ((20, 20), 12)])
def test_a_rank_costs_a_little_more_than_noise_offers(shape, rank):
    noise = np.random.default_rng(0).normal(size=(300, shape[0] - rank, shape[1] - rank))
    largest = np.linalg.norm(noise, 2, axis=(1, 2)).max()
    assert largest < np.sqrt(rank_penalty(shape, rank)) < largest + 1.5


@pytest.mark.parametrize("forced", [(), (30,)])
def test_the_start_for_many_classes_is_fishers_discriminant_on_the_columns_that_matter(forced):
    rng = np.random.default_rng(0)
    X, y, angles = rng.normal(size=(1200, 40)), rng.integers(7, size=1200), 2 * np.pi * np.arange(7) / 7
    X[:, :3] += np.column_stack([np.cos(angles), np.sin(angles), np.cos(angles) + np.sin(angles)])[y]
    X[:, 3] += X[:, 0]  # differs between the classes, but adds nothing
    start = discriminant_start(task_of(X, Multinomial(y, np.ones(1200), 7), forced=forced), 6)
    assert start.columns.tolist() == [0, 1, 2, *forced]
    peer = LinearDiscriminantAnalysis().fit(start.values, y).scalings_[:, :2]
    assert start.coefficients.shape == peer.shape
    assert subspace_sine(start.coefficients.T, peer.T) < 1e-4
