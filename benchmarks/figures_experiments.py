"""The experiments of §5 and those that the paper omits. Each trial's one draw serves every link, estimator and n."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from steinindex import FirstOrderStein, NoSignalWarning, RobustSparsePCA, SecondOrderStein
from steinindex.datasets import DESIGNS, LINKS, cosine_distance, make_index_model, make_spiked, rotation_distance
from steinindex.densities import Gamma, Rayleigh, StudentT

PAPER, DEFAULTS = "paper's constants", "defaults"
SCORES = {"gamma": Gamma(5), "student_t": StudentT(5), "rayleigh": Rayleigh(scale=2)}
THREE_DESIGNS = tuple(SCORES)
# The paper's penalty can lie deep in the noise, where the solution is dense and a tight solve takes up to a minute.
ROUGH = {"tol": 1e-2, "max_iter": 30}


@dataclass(frozen=True)
class Experiment:
    title: str
    draw: Callable  # (design, links, n, seed) gives X, a y for each link, and the true components
    paper: Callable  # (design, X, y) gives the estimator with the paper's constants
    default: Callable
    designs: tuple[str, ...]
    links: tuple[str, ...]
    sizes: tuple[int, ...]
    trials: int
    rate: Callable  # of n, the theorem's bound up to a constant
    rate_label: str
    error: Callable = cosine_distance

    def run(self, trials: int) -> pd.DataFrame:
        rows = (row for design in self.designs for seed in range(trials) for row in self._trial(design, seed))
        return pd.DataFrame(rows, columns=["design", "link", "n", "method", "error", "stopped_short"])

    def _trial(self, design: str, seed: int) -> Iterator[tuple]:
        X, responses, truth = self.draw(design, self.links, max(self.sizes), seed)
        for link, y in zip(self.links, responses, strict=True):
            for n in self.sizes:
                for method, model in ((PAPER, self.paper(design, X[:n], y[:n])), (DEFAULTS, self.default())):
                    with warnings.catch_warnings(record=True) as caught:
                        warnings.simplefilter("always", ConvergenceWarning)
                        warnings.simplefilter("ignore", NoSignalWarning)  # an empty estimate scores the worst error
                        model.fit(X[:n], y[:n])
                    short = any(warning.category is ConvergenceWarning for warning in caught)
                    yield design, link, n, method, self.error(model.components_, truth), short


def index_model(shape, **structure):
    def draw(design, links, n, seed):
        X, y, truth = make_index_model(n, shape, link=links[0], design=design, random_state=seed, **structure)
        indices = truth.reshape(len(truth), -1) @ X.reshape(n, -1).T
        noise = y - LINKS[links[0]](*indices)
        return X, [LINKS[link](*indices) + noise for link in links], truth

    return draw


def spikes(design, links, n, seed):
    X, truth = make_spiked(n, 200, n_components=2, df=5, random_state=seed)
    return X, [np.zeros(n)], truth


def fourth_moment(design, X, y):
    """M of Assumption 3.1, from the sample. The entries of X are alike, so 20 of each row serve for the score."""
    score = SCORES[design].score(X.reshape(len(X), -1)[:, :20])
    return max(np.mean(y**4), np.mean(score**4))


def sparse_paper(design, X, y):
    """λ from §5, and τ from Theorem 3.2 with its misprint corrected."""
    n, d = X.shape
    tau = 2 * (fourth_moment(design, X, y) * n / np.log(d)) ** 0.25
    return FirstOrderStein(density=DESIGNS[design], alpha=4 * np.sqrt(np.log(d) / n), truncation=tau, center=False)


def low_rank_paper(design, X, y):
    """λ from §5, and κ from Theorem 3.3 with its misprint corrected."""
    n, sides = len(X), 2 * np.sqrt(X[0].size)  # every unfolding here is square
    kappa = 2 * np.sqrt(np.log(sides) / (n * sides * fourth_moment(design, X, y)))
    alpha = 2 * np.sqrt(sides * np.log(sides) / n)
    return FirstOrderStein(density=DESIGNS[design], alpha=alpha, truncation=kappa, center=False)


def second_order_paper(k, **solver):
    def build(design, X, y):
        alpha = 4 * np.sqrt(np.log(X.shape[1]) / len(X))
        return SecondOrderStein(k, density=DESIGNS[design], alpha=alpha, truncation=20.0, center=False, **solver)

    return build


def pca_paper(design, X, y):
    """Theorem 4.4 with C₁ = C₂ = 1, and M from the sample."""
    moment, ratio = np.mean(np.square(X * X)), np.log(X.shape[1]) / len(X)
    return RobustSparsePCA(2, alpha=np.sqrt(moment * ratio), truncation=(moment / ratio) ** 0.25, center=False)


EXPERIMENTS = {
    "sparse": Experiment(
        "Figure 3: sparse vector, d = 2000, s = 5",
        index_model(2000),
        sparse_paper,
        FirstOrderStein,
        THREE_DESIGNS,
        ("f1", "f2"),
        sizes=(250, 500, 1000, 2000),
        trials=200,
        rate=lambda n: np.sqrt(5 * np.log(2000) / n),
        rate_label="√(s log d / n)",
    ),
    "low-rank": Experiment(
        "Figure 4: 20 × 20 matrix, rank 3",
        index_model((20, 20), rank=3),
        low_rank_paper,
        FirstOrderStein,
        THREE_DESIGNS,
        ("f1", "f2"),
        sizes=(750, 1500, 3000),
        trials=200,
        rate=lambda n: np.sqrt(3 * 40 * np.log(40) / n),
        rate_label="√(r (d₁+d₂) log(d₁+d₂) / n)",
    ),
    "second-order": Experiment(
        "Figure 5: second order, d = 500, s = 5",
        index_model(500),
        second_order_paper(1, **ROUGH),
        SecondOrderStein,
        ("gamma", "rayleigh"),
        ("f3", "f4", "f5"),
        sizes=(1000, 2000, 4000),
        trials=100,
        rate=lambda n: 5 * np.sqrt(np.log(500) / n),
        rate_label="s √(log d / n)",
    ),
    "tensor": Experiment(
        "5 × 5 × 5 × 5 tensor, CP rank 2",
        index_model((5, 5, 5, 5), rank=2),
        low_rank_paper,
        FirstOrderStein,
        ("student_t",),
        ("f1",),
        sizes=(1000, 2000, 4000, 8000),
        trials=20,
        rate=lambda n: np.sqrt(2 * 50 * np.log(50) / n),
        rate_label="√(2r d² log(2d²) / n)",
        error=rotation_distance,
    ),
    "several-indices": Experiment(
        "Two indices, d = 100, s = 6",
        index_model(100, n_nonzero=3),
        second_order_paper(2),
        lambda: SecondOrderStein(2),
        ("gaussian",),
        ("bowl",),
        sizes=(2000, 4000, 8000, 16000),
        trials=20,
        rate=lambda n: 6 * np.sqrt(np.log(100) / n),
        rate_label="s √(log d / n)",
        error=rotation_distance,
    ),
    "sparse-pca": Experiment(
        "Sparse PCA, k = 2, d = 200, s = 20",
        spikes,
        pca_paper,
        lambda: RobustSparsePCA(2),
        ("student_t",),
        ("spikes",),
        sizes=(1000, 2000, 4000, 8000, 16000),
        trials=20,
        rate=lambda n: 20 * np.sqrt(np.log(200) / n),
        rate_label="s √(log d / n)",
        error=rotation_distance,
    ),
}
