"""Draw the paper's Figures 1 to 5 and the rate plots that it omits, and print the mean errors behind them."""

import argparse
import io
import time
from pathlib import Path

import numpy as np
import pandas as pd
from figures_experiments import DEFAULTS, EXPERIMENTS, PAPER
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from PIL import Image

from steinindex.datasets import LINKS
from steinindex.densities import Gamma

ROOT = Path(__file__).parent.parent
QUICK_TRIALS = 3
RATES = "tensor", "several-indices", "sparse-pca"
COLOURS = {"gamma": "#0072B2", "student_t": "#D55E00", "rayleigh": "#009E73", "gaussian": "#555555"}
NAMES = {"gamma": "Gamma(5)", "student_t": "t(5)", "rayleigh": "Rayleigh(2)", "gaussian": "Gaussian"}
STYLES = {PAPER: {"linestyle": "--", "marker": "o", "markerfacecolor": "white"}, DEFAULTS: {"marker": "o"}}


def panels(count, **options):
    figure = Figure(figsize=(8.4 if count < 3 else 9.6, 3.9), layout="constrained")
    axes = figure.subplots(1, count, **options)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def scores_and_links():
    figure, (left, right) = panels(2)
    sample = np.random.default_rng(0).gamma(5, 0.2, (10_000, 1))
    score = Gamma(5, scale=0.2).score(sample)
    bins = np.arange(score.min(), 6, 0.5)
    left.hist(score, bins, log=True, color=COLOURS["gamma"], alpha=0.5, label="score of the same sample")
    left.hist(sample, bins, log=True, color="black", label="Gamma(5, scale 0.2)")
    left.set(title="Figure 1: a score has a heavy tail", xlabel="value", ylabel="count among 10,000")
    u = np.linspace(-6, 6, 400)
    for link, formula in (("f1", "3u + 10 sin u"), ("f2", "√2 u + 4 exp(−2u²)")):
        right.plot(u, LINKS[link](u), label=f"{link} = {formula}")
    right.set(title="Figure 2: the first-order links", xlabel="u", ylabel="f(u)")
    left.legend(frameon=False, loc="upper left")
    right.legend(frameon=False, loc="lower right", fontsize=9)
    return figure


def draw_curves(ax, experiment, results):
    for (design, method), rows in results.groupby(["design", "method"], sort=False):
        means = rows.groupby("n").error.mean()
        label = f"{NAMES[design]}, {method}"
        ax.plot(experiment.rate(means.index), means, color=COLOURS[design], label=label, markersize=4, **STYLES[method])
    ax.set(yscale="log", xlabel=experiment.rate_label)
    ax.grid(axis="y", color="0.92")
    ax.yaxis.set_major_formatter("{x:g}")
    # Within two decades the powers of ten are too few to read a value by.
    ax.yaxis.set_minor_formatter(
        lambda value, _: f"{value:g}" if f"{value:e}"[0] in "25" and np.ptp(np.log10(ax.get_ylim())) < 2 else ""
    )


def by_link(experiment, results, trials):
    figure, axes = panels(len(experiment.links), sharey=True)
    for ax, link in zip(axes, experiment.links, strict=True):
        draw_curves(ax, experiment, results[results.link == link])
        ax.set_title(f"link {link}")
    axes[0].set_ylabel("mean cosine distance")
    figure.suptitle(f"{experiment.title}; {trials} trials")
    handles = axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=len(experiment.designs), frameon=False)
    return figure


def rates(results):
    figure, axes = panels(len(RATES))
    for ax, name in zip(axes, RATES, strict=True):
        experiment = EXPERIMENTS[name]
        draw_curves(ax, experiment, results[name])
        along = experiment.rate(np.array(experiment.sizes))
        lowest = results[name].groupby(["method", "n"]).error.mean().min()
        ax.plot(along, 0.8 * lowest * along / along[-1], ":", color="black", label="slope 1")
        ax.set_xscale("log")
        ax.set_title(experiment.title, fontsize=10)
        ax.set_xticks(along, [f"{value:.2f}" for value in along])
        ax.xaxis.set_minor_formatter(NullFormatter())
        ax.legend(frameon=False, fontsize=8, loc="upper left")
    axes[0].set_ylabel("mean distance up to rotation")
    return figure


def save(figure, path):
    """A palette makes the file a third of the size."""
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=100)
    Image.open(buffer).convert("RGB").quantize(64, method=Image.Quantize.FASTOCTREE).save(path, optimize=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help=f"{QUICK_TRIALS} trials, drawn into build/ and not docs/")
    parser.add_argument("--redraw", action="store_true", help="reuse any errors that an earlier run left in build/")
    arguments = parser.parse_args()
    records = ROOT / "build" / ("figures-quick" if arguments.quick else "figures")
    pictures = records if arguments.quick else ROOT / "docs" / "figures"
    for folder in (records, pictures):
        folder.mkdir(parents=True, exist_ok=True)

    save(scores_and_links(), pictures / "score-and-links.png")
    results = {}
    for name, experiment in EXPERIMENTS.items():
        trials, start = QUICK_TRIALS if arguments.quick else experiment.trials, time.process_time()
        record = records / f"{name}.csv"
        if not (arguments.redraw and record.exists()):
            experiment.run(trials).to_csv(record, index=False)
        results[name] = rows = pd.read_csv(record)
        means = rows.pivot_table("error", ["link", "design", "method"], "n")
        means["slope"] = np.polyfit(np.log(experiment.rate(means.columns)), np.log(means.T), 1)[0]
        print(f"\n{experiment.title}: {trials} trials, {time.process_time() - start:.0f} s of processor time")
        print(means.to_string(float_format="{:.2g}".format))
        print(f"Solves that stopped short: {rows.groupby('method').stopped_short.sum().to_dict()}", flush=True)
        if name not in RATES:
            save(by_link(experiment, rows, trials), pictures / f"{name}.png")
    save(rates(results), pictures / "rates.png")
    print(f"\nThe pictures are in {pictures}")


if __name__ == "__main__":
    main()
