"""The pictures of docs/, from the result files."""

from itertools import product
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import plan
from results import Results, title, values

import skim_extras.plot

matplotlib.use("Agg")
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "font.size": 10})


def panels(rows: int, columns: int, width: float, height: float, **options: Any) -> tuple[Any, Any]:
    return plt.subplots(rows, columns, figsize=(width, height), layout="constrained", **options)


def curves(results: Results, dataset: str) -> Any:
    """The thesis's figures 5.4 to 5.12: four metrics by epoch. Seeds train for different lengths, so this is seed 0."""
    extractors = [extractor for extractor in plan.EXTRACTORS if results.seeds(dataset, extractor, "r1")]
    figure, axes = panels(len(extractors), 4, 12, 0.6 + 2.4 * len(extractors), sharey="row", squeeze=False)
    for (row, extractor), (column, metric) in product(
        enumerate(extractors), enumerate(["accuracy", "precision", "recall", "f1"])
    ):
        axis = axes[row, column]
        for (reward, colour), split in product((("r1", "C0"), ("r2", "C1")), ("train", "validation")):
            if not (runs := results.seeds(dataset, extractor, reward)):
                continue
            history = runs[0]["history"]
            line = 100 * np.array(values(history, f"{split}.{metric}"))
            reader = sum(epoch["stage"] == "reader" for epoch in history)
            style, epochs = ".--" if split == "train" else ".-", np.arange(1, len(line) + 1)
            axis.plot(epochs[reader:], line[reader:], style, color=colour, label=f"{reward.upper()}, {split}")
            if reward == "r1":
                axis.plot(epochs[:reader], line[:reader], style, color="0.3", label=f"reader, {split}")
        axis.set(title=f"{title(extractor)}: {metric.replace('f1', 'F1')}, %", xlabel="epoch")
        axis.xaxis.get_major_locator().set_params(integer=True, nbins=6)
    figure.legend(*axes[-1, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.suptitle(f"{title(dataset)}, seed 0: the reader's epochs, then those of REINFORCE")
    return figure


def reading(results: Results) -> Any:
    """A text with a line for each chunk, and beside those that were read, the step and the guess after it."""
    pieces, steps = results.files["traces"]["pieces"], results.files["traces"]["steps"]
    figure, axis = panels(1, 1, 11, 0.9 + 0.3 * len(pieces))
    axis.set(xlim=(0, 1), ylim=(len(pieces) + 0.8, -0.8))
    axis.axis("off")
    for chunk, piece in enumerate(pieces):
        is_read = any(step["chunk"] == chunk for step in steps)
        axis.text(0.03, chunk, piece, va="center", size=9.5, color="black" if is_read else "0.6")
    for number, step in enumerate(steps, 1):
        axis.axhspan(step["chunk"] - 0.45, step["chunk"] + 0.45, color="#ffe58a", lw=0)
        axis.text(0.008, step["chunk"], number, va="center", size=12, weight="bold")
        guess = "{label}? {confidence:.0%}".format(**step)
        axis.text(0.995, step["chunk"], guess, va="center", ha="right", weight="bold", color="#8a4b00")
    answer = "Who wrote the opinion? {label}, {confidence:.0%} sure".format(**steps[-1])
    axis.text(0.03, len(pieces) + 0.3, f"{answer}, from {len(steps)} of {len(pieces)} chunks.", size=13, weight="bold")
    return figure


def coursework_hard(results: Results) -> Any:
    titles = {"1": "Assignment 1: a baseline", "6": "Assignment 6: reusing episodes", "7": "Assignment 7: a memory"}
    figure, panel = panels(1, len(titles), 12, 4.4, sharey=True)
    axes = dict(zip(titles, panel))
    for name, runs in results.files["coursework_hard"].items():
        assignment, method = name.split(": ")
        curves = np.array([run["curve"] for run in runs])  # (seeds, points, figures)
        thousands = curves[0, :, 0] / 1000
        returns = curves[:, :, 1]
        (line,) = axes[assignment].plot(thousands, returns.mean(0), ".-", linewidth=2, label=method)
        axes[assignment].fill_between(
            thousands, returns.min(0), returns.max(0), color=line.get_color(), alpha=0.12, lw=0
        )
    for assignment, axis in axes.items():
        axis.axhline(runs[0]["best_return"], color="0.3", linestyle=":", label="the best policy")
        axis.set(title=titles[assignment], xlabel="thousands of episodes learned from", xlim=0, ylim=(-1.6, -0.7))
        axis.legend(frameon=False, loc="lower right")
    panel[0].set_ylabel("validation return")
    figure.suptitle("The harder toy: the mean of five seeds, and their range")
    return figure


def toy_paths(results: Results) -> Any:
    figure, axes = panels(1, 2, 10, 3.2, sharey=True)
    for axis, (when, paths) in zip(axes, results.files["toy_paths"].items()):
        for colour, (shift, (room, walks)) in zip(("C0", "C1", "C2"), zip((-0.14, 0, 0.14), paths.items())):
            for walk in walks:
                steps = np.arange(1, len(walk) + 1)
                axis.plot(np.array(walk) + shift, steps, "o-", color=colour, alpha=0.15, markersize=4)
            axis.plot([], [], "o-", color=colour, label=f"the clue says {room}")
        axis.set(title=f"{when} REINFORCE", ylim=(6.5, 0.5), xlim=(-0.5, 5.5))
        axis.set_xticks(range(6), ["0\nclue", "1\nkitchen", "2\ncellar", "3\nattic", "4", "5"])
    axes[0].set_ylabel("step")
    axes[1].legend(frameon=False, loc="lower right")
    return figure


def draw(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    figures = {f"curves-{dataset}": curves(results, dataset) for dataset in plan.DATASETS}
    plots = [reading, coursework_hard, toy_paths]
    figures |= {plot.__name__.replace("_", "-"): plot(results) for plot in plots}
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=90)
        plt.close(figure)
    collapse = [results.files[f"{name}-s{seed}"] for name in ("toy", "toy-plain") for seed in plan.SEEDS]
    names = ["the default"] * len(plan.SEEDS) + ["plain REINFORCE"] * len(plan.SEEDS)
    skim_extras.plot.draw(collapse, folder / "collapse.png", names=names)
    prices = [results.files[name] for name in plan.DRAWN["confidence_curve"]]
    skim_extras.plot.draw(prices, folder / "alphas.png", view="prices", names=["the agent"] * len(prices))
    tuned = results.seeds("rlhf") + results.seeds("dpo")
    skim_extras.plot.draw(tuned, folder / "reward-and-kl.png", view="kl", names=["IMDB"] * len(tuned))
