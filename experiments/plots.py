"""The pictures of docs/, from the result files."""

from itertools import product
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import plan
from results import Results, title, values
from speed_tables import points
from tables import study, sweep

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


def alphas(results: Results) -> Any:
    swept = [dataset for dataset, prices in plan.ALPHAS.items() if results.seeds("alpha", dataset, prices[0])]
    figure, axes = panels(1, len(swept), 6.5 * len(swept), 4, squeeze=False)
    for axis, dataset in zip(axes[0], swept):
        runs = sweep(results, dataset)
        chunks, accuracy = values(runs, "agent.chunks"), 100 * np.array(values(runs, "agent.accuracy"))
        axis.plot(chunks, accuracy, "o-", linewidth=2.5, label="agent, with its α")
        for name in ("confidence", "first", "spread"):
            axis.plot(chunks, 100 * np.array(values(runs, f"baselines.{name}")), ".--", label=name)
        whole = runs[0]["whole"]
        axis.plot(whole["chunks"], 100 * whole["accuracy"], "k*", markersize=11, label="whole")
        offsets = [(7, -3, "left"), *[(-3, 7, "right")] * len(runs)]  # the lowest price ends the line, on the right
        for run, point, (x, y, side) in zip(runs, zip(chunks, accuracy), offsets):
            axis.annotate(str(run["config"]["alpha"]), point, (x, y), textcoords="offset points", ha=side, fontsize=8)
        axis.margins(0.1)
        axis.set(title=study(runs), xlabel="chunks read", ylabel="test accuracy, %")
        axis.legend(frameon=False, loc="lower right")
    return figure


def speed(results: Results) -> Any:
    figure, axis = panels(1, 1, 8, 4.2)
    timed = points(results)
    kinds = {plan.GLANCE: "the agent with the glance", plan.SPEED: "the agent", "first": "the first chunks"}
    kinds |= {"last": "the last chunks", "head": "head and tail", "cascade": "a cascade from TF-IDF"}
    for start, label in (kinds | {name: name for name in ("every chunk", "one pass", "TF-IDF")}).items():
        line = [(1000 * point.seconds, 100 * point.accuracy) for name, point in timed.items() if name.startswith(start)]
        marker, size = ("*", 14) if start in (plan.GLANCE, plan.SPEED) else ("o", 6)
        axis.plot(*np.reshape(line, (-1, 2)).T, marker, markersize=size, label=label)
    axis.set(xscale="log", xlabel="milliseconds a text", ylabel="test accuracy, %", title="IMDB, fine-tuned RoBERTa")
    axis.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def looks(results: Results) -> Any:
    runs = results.seeds("free", "cnn")
    maps = {"before REINFORCE": runs[0]["looks"]["before"]}
    maps |= {f"after, seed {run['config']['seed']}": run["looks"]["after"] for run in runs}
    figure, axes = panels(1, len(maps), 4 + 2 * len(maps), 3.1, sharey=True)
    for axis, (name, shares) in zip(axes, maps.items()):
        image = axis.imshow(100 * np.array(shares), "Blues", vmin=0, vmax=60, extent=(0, 1, 8.5, 0.5), aspect="auto")
        axis.set(title=name, xlabel="place in the review", yticks=range(1, 9))
        axis.set_xticks([0.05, 0.5, 0.95], ["start", "middle", "end"])
    axes[0].set_ylabel("step")
    figure.colorbar(image, ax=axes, label="% of reviews", extend="max")
    figure.suptitle("Where the agent looks with free moves (IMDB, CNN, reviews of 10 chunks or more)")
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
    plots = [alphas, looks, coursework_hard, toy_paths, speed]
    figures |= {plot.__name__.replace("_", "-"): plot(results) for plot in plots}
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=90)
        plt.close(figure)
    collapse = [results.files[f"{name}-s{seed}"] for name in ("toy", "ablation-plain") for seed in plan.SEEDS]
    names = ["the default"] * len(plan.SEEDS) + ["plain REINFORCE"] * len(plan.SEEDS)
    skim_extras.plot.draw(collapse, folder / "collapse.png", names=names)
    tuned = results.seeds("rlhf") + results.seeds("dpo")
    skim_extras.plot.draw(tuned, folder / "reward-and-kl.png", view="kl", names=["IMDB"] * len(tuned))
