"""Time, error and memory of `solve_fantope` and `RobustSparsePCA`.

python benchmarks/fantope.py [solver] [noise] [accuracy] [wide]
"""

from functools import partial

import numpy as np
from measuring import parser_of_parts, timed, traced
from scipy import sparse
from sklearn.decomposition import PCA, SparsePCA

from steinindex import RobustSparsePCA, solve_fantope
from steinindex.datasets import make_spiked, subspace_sine


def solver():
    """Penalties are multiples of the noise level √(log d / n)."""
    print("| d | k | Signal | Penalty | Seconds | In products S @ v | Columns used | Gap |")
    for d, k, strength, multiple in [
        (1000, 1, 5, 1),
        (1000, 3, 5, 1),
        (5000, 1, 5, 1),
        (5000, 3, 5, 1),
        (300, 2, 5, 0.3),
        (1000, 1, 0, 1),
        (5000, 1, 0, 1),
        (500, 2, 0, 0.5),
    ]:
        X, _ = make_spiked(d, d, n_components=k, strength=strength)
        S = X.T @ X / d
        solve = partial(solve_fantope, S, k, multiple * np.sqrt(np.log(d) / d))
        solution, seconds = timed(solve, repeats=4)
        _, product = timed(partial(np.dot, S, X[0]), repeats=20)
        print(
            f"| {d} | {k} | {strength} | {multiple} | {seconds:.3f} | {seconds / product:.0f} "
            f"| {solution.support.sum()} | {solution.gap:.0e} |"
        )


def noise():
    """Without a signal the time depends on the draw: on how far the largest variance stands above the rest."""
    print("| Draw of 5,000 × 5,000 | Seconds | Columns in the working set | Gap |")
    for seed in range(6):
        X, _ = make_spiked(5000, 5000, n_components=1, strength=0, random_state=seed)
        solution, seconds = timed(partial(solve_fantope, X.T @ X / 5000, 1, np.sqrt(np.log(5000) / 5000)))
        print(f"| {seed} | {seconds:.1f} | {len(solution._iterate.columns)} | {solution.gap:.0e} |", flush=True)


def accuracy():
    """Median sine over 10 draws; SparsePCA gets whichever of its penalties does best."""
    print("| n | d | Noise | Default | (4.10) at the same penalty | SparsePCA, best of 4 | PCA |")
    for n, d, df in [(500, 500, None), (100, 500, None), (500, 500, 4), (500, 500, 2.5)]:
        errors = []
        for seed in range(10):
            X, truth = make_spiked(n, d, n_components=2, df=df, random_state=seed)
            default = RobustSparsePCA(2).fit(X)
            peers = [SparsePCA(2, alpha=alpha, method="cd", max_iter=100, random_state=0) for alpha in (2, 3, 4.5, 7)]
            others = [RobustSparsePCA(2, alpha=default.alpha_), *peers, PCA(2, random_state=0)]
            errors.append([subspace_sine(m.components_, truth) for m in [default, *(m.fit(X) for m in others)]])
        ours, program, *tuned, plain = np.median(errors, axis=0)
        noise = f"t({df})" if df else "normal"
        print(f"| {n} | {d} | {noise} | {ours:.2f} | {program:.2f} | {min(tuned):.2f} | {plain:.2f} |")


def wide():
    print("| X | Seconds | Peak MB | Sine |")
    for name, (X, truth) in {
        "500 × 50,000, t(4) noise": make_spiked(500, 50_000, n_components=2, df=4),
        "20,000 × 50,000, 0.1% nonzero": sparse_problem(20_000, 50_000),
    }.items():
        model, seconds, peak = traced(partial(RobustSparsePCA(2).fit, X))
        print(f"| {name} | {seconds:.0f} | {peak:.0f} | {subspace_sine(model.components_, truth):.2f} |")


def sparse_problem(n, d):
    """Two factors that are each active in one row of 100, among rare noise."""
    rng = np.random.default_rng(0)
    truth = make_spiked(1, d, n_components=2)[1]
    factors = sparse.random_array((n, 2), density=0.01, rng=rng, data_sampler=rng.standard_normal)
    noise = sparse.random_array((n, d), density=0.001, rng=rng, data_sampler=rng.standard_normal)
    return sparse.csr_array(noise + factors @ sparse.csr_array(2 * truth)), truth


if __name__ == "__main__":
    for part in parser_of_parts(__doc__, [solver, noise, accuracy, wide]).parse_args().parts:
        part()
