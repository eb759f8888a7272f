"""Folds, the standard error of a lead, and the test of a signal."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from tasks import task_of

from steinindex._design.outliers import Outliers, for_new_rows
from steinindex._likelihoods import Gaussian, Multinomial
from steinindex._search.heldout import dealt_folds, given_folds, lead
from steinindex._search.members.additive import TermPool
from steinindex._search.members.fits import Fits
from steinindex._search.stacking.signal import has_trends
from steinindex._search.structures.growth import SPARSE
from steinindex._search.structures.structured import Plan


def noise_task(weights, counts=None, seed=0):
    rng = np.random.default_rng(seed)
    return task_of(rng.normal(size=(len(weights), 20)), Gaussian(rng.normal(size=len(weights)), weights), counts=counts)


def folds_of(task, groups=None):
    return dealt_folds(task.design, task.likelihood.y, task.draws, 5, groups, 0)


def two_valued(n):
    """Gains of which most are at their greatest, so that no cap changes them."""
    return np.where(np.random.default_rng(1).random(n) < 0.75, 1.0, -2.0)


def test_a_lead_is_the_mean_gain_over_its_robust_standard_error():
    gains, weights, clusters = two_valued(120), np.linspace(0.5, 2, 120), np.arange(120) // 20
    task, peer = noise_task(weights), sm.WLS(gains, np.ones(120), weights)
    assert lead(gains, task) == pytest.approx(peer.fit(cov_type="HC0").tvalues[0])
    clustered = peer.fit(cov_type="cluster", cov_kwds={"groups": clusters}).tvalues[0]
    assert lead(gains, task, clusters) == pytest.approx(clustered)
    # Twice a lead is a t statistic, and keeps its tail probability on the normal scale.
    assert stats.norm.logsf(2 * folds_of(task, clusters).lead(gains, task)) == pytest.approx(
        stats.t.logsf(2 * clustered, 5)
    )


def test_a_lead_takes_counts_for_repeated_rows():
    gains, counts = two_valued(60), 1 + np.arange(60) % 4
    expected = lead(gains.repeat(counts), noise_task(np.ones(counts.sum())))
    assert lead(gains, noise_task(1.0 * counts, 1.0 * counts)) == pytest.approx(expected)


def test_one_huge_gain_hides_no_lead_and_one_huge_loss_is_not_forgiven():
    gains, task = np.random.default_rng(0).normal(0.5, size=400), noise_task(np.ones(400))
    assert lead(np.r_[1e4, gains[1:]], task) > 0.9 * lead(gains, task) > 7
    assert lead(np.r_[-1e4, gains[1:]], task) < 0


@pytest.mark.parametrize("copies", [1, 6])
def test_the_design_effect_of_copied_rows_is_their_number(copies):
    rng, groups = np.random.default_rng(0), np.arange(1800) // 6
    rows = np.arange(1800) // copies
    task = task_of(rng.normal(size=(1800, 20))[rows], Gaussian(rng.normal(size=1800)[rows], np.ones(1800)))
    assert folds_of(task, groups).design_effect(task, np.zeros((1800, 1))) == pytest.approx(copies, rel=0.1)


def test_folds_hold_out_each_draw_once_and_share_out_the_classes():
    rng = np.random.default_rng(0)
    y, counts = rng.integers(3, size=90), 1.0 * rng.integers(0, 8, 90)
    task = task_of(rng.normal(size=(90, 2)), Multinomial(y, counts, 3), counts=counts)
    folds, eta = folds_of(task), rng.normal(size=(90, 2))
    held = counts[:, None] * (1 - folds.training)
    assert_allclose(held.sum(axis=1), counts)
    assert np.ptp(np.eye(3)[y].T @ held, axis=1).max() < 1.001
    assert_allclose(folds.losses(task, eta[folds.rows]), (counts > 0) * task.likelihood.losses(eta))


def test_a_test_set_of_a_splitter_earns_nothing_for_its_level():
    task, held = noise_task(np.ones(900)), np.eye(3, dtype=bool).repeat(300, axis=0)
    folds, levels = given_folds(~held, held, None), np.array([1.0, -2, 3]).repeat(300)[:, None]
    assert folds.losses(task, levels).mean() == pytest.approx(task.likelihood.y.var(), rel=0.01)


def test_the_global_test_holds_its_level_and_sees_many_small_trends():
    nulls = [noise_task(np.ones(100), seed=seed) for seed in range(150)]
    assert 0.1 < np.mean([has_trends(SPARSE.null_fit(task), 0.2) for task in nulls]) < 0.3
    wide = (np.random.default_rng(seed).normal(size=(50, 501)) for seed in range(150))
    tasks = (task_of(X[:, 1:], Gaussian(X[:, 0], np.ones(50))) for X in wide)
    assert 0.1 < np.mean([has_trends(SPARSE.null_fit(task), 0.2) for task in tasks]) < 0.3
    X = np.random.default_rng(0).normal(size=(400, 21))
    assert has_trends(SPARSE.null_fit(task_of(X[:, 1:], Gaussian(0.1 * X.sum(axis=1) + X[:, 0], np.ones(400)))), 0.01)


def fits_of(X, y):
    task = task_of(X, Gaussian(y, np.ones(len(y))))
    outliers = Outliers.of(task.design)
    task = task_of(X, task.likelihood, reading=outliers.reading)
    pool = TermPool(task, for_new_rows(outliers.reading, "auto"), {})
    return Fits(task, Plan((SPARSE,), 0, 1, None, "auto", True), task.likelihood, pool, None)


@pytest.fixture(scope="module")
def with_and_without_a_nudge():
    rng = np.random.default_rng(0)
    X, nudge = rng.normal(size=(250, 6)), (np.arange(250) < 50) * rng.choice([-0.2, 0.2], 250)
    y = np.tanh(X[:, 0] - X[:, 1]) + 0.5 * np.abs(X[:, 2]) + 0.3 * rng.normal(size=250)
    return fits_of(X, y), fits_of(X, y + nudge), nudge[:50]


@pytest.mark.parametrize("name", ["short_list", "ridge", "prior", "terms", "kernel"])
def test_a_held_out_y_does_not_move_its_own_prediction(with_and_without_a_nudge, name):
    *both, nudge = with_and_without_a_nudge
    rows, shares = np.arange(50), 1.0 * (np.arange(250) >= 50)

    def pull(before, after):
        assert np.corrcoef(before[:, 0], both[0].task.likelihood.y[rows])[0, 1] > 0.7
        return (after - before)[:, 0] @ nudge / (nudge @ nudge)

    fitted = pull(*(getattr(fits, name).predicted(rows) for fits in both))
    assert abs(pull(*(getattr(fits.on_shares(shares), name).predicted(rows) for fits in both))) < 0.05 * fitted
    assert pull(*(getattr(fits, name).left_out[rows] for fits in both)) < 0.5 * fitted
