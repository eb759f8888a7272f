"""The members' shares: none is negative, they sum to 1, and their mix has the least held-out loss."""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from steinindex._common.aliases import Array
from steinindex._common.linalg import weighted_gram
from steinindex._search import constants

# From a mix of shape (rows, outputs): minus the gradient of half the weighted loss, and its curvature, of that shape.
Derivatives = Callable[[Array], tuple[Array, Array]]


def best_shares(predictions: Array, derivatives: Derivatives, covariance_of_sum: Callable[[Array], Array]) -> Array:
    """From held-out predictions of shape (rows, outputs, members). The answer is averaged over a bootstrap.

    A bootstrap of the rows changes the gradient of the loss by a sum of independent parts. That sum is drawn from its
    normal limit, so the shares do not depend on the order of the rows.
    """
    count = predictions.shape[-1]
    shares = np.eye(count)[0]  # under heavy tails the loss is not convex, and the first member is a sound start
    for _ in range(constants.MOST_ROUNDS):
        mix = predictions @ shares
        residuals, curvature = derivatives(mix)
        departures = predictions - mix[:, :, None]
        gram = weighted_gram(departures.reshape(-1, count), curvature.ravel())
        gradients = -np.einsum("io,ioa->ia", residuals, departures)
        gradient, before = gradients.sum(axis=0), shares
        loss = float(np.sum(residuals**2) / curvature.mean())
        shares = _on_simplex(gram, gradient, loss)
        if np.abs(shares - before).max() < 1e-3:
            break
    # Each row has also helped to predict the others, which doubles the variance.
    variances, axes = np.linalg.eigh(2 * covariance_of_sum(gradients))
    root = axes * np.sqrt(variances.clip(0)) @ axes.T
    normals = np.random.default_rng(0).standard_normal((constants.BOOTSTRAP_DRAWS // 2, count))
    draws = np.sqrt(len(normals)) * np.linalg.qr(normals).Q @ root  # with exactly that covariance
    return np.mean([_on_simplex(gram, gradient + draw, loss) for draw in np.vstack([draws, -draws])], axis=0)


def _on_simplex(gram: Array, gradient: Array, loss: float) -> Array:
    """The shares s that minimise sᵀ gram s + 2 gradientᵀ s.

    They sum to 1, so with a constant of the size of the `loss` added, that is the squared length of some A s.
    Non-negative least squares then finds the point of the convex hull of A's columns that is nearest to zero.
    """
    loss += 1e-14 * gram.trace() + 1e-300
    squares = gram + gradient + gradient[:, None] + 4 * loss
    lengths = np.sqrt(np.maximum(squares.diagonal(), loss))
    values, axes = np.linalg.eigh(squares / lengths / lengths[:, None])
    system = np.vstack([(axes * np.sqrt(values.clip(1e-12))).T, lengths.min() / lengths])
    shares = optimize.nnls(system, np.r_[np.zeros(len(gram)), 1.0], maxiter=1000)[0] / lengths
    return shares / shares.sum()
