"""Learning curves, and accuracy against chunks."""

from typing import Any

import numpy  # comes with matplotlib
from matplotlib import colormaps
from matplotlib.figure import Figure  # not pyplot, which would open windows and keep every figure
from matplotlib.ticker import MaxNLocator

from skim import Figures

from .lines import Line

STAGES = {"agent": "REINFORCE", "reader": "The reader's training"}
MEASURES = ["return", "accuracy", "chunks", "entropy"]


def new_figure(lines: list[Line], height: float) -> tuple[Any, Any]:
    """With room for the legend, and a palette in which no two lines share a colour."""
    legend_rows = sum(line.name.count("\n") + 1 for line in lines)
    palette = colormaps["tab10"] if len(lines) <= 10 else colormaps["turbo"].resampled(len(lines))
    return Figure(figsize=(9, height + 0.2 * legend_rows), layout="constrained"), palette


def add_legend(figure: Any, handles: list[Any], lines: list[Line], key: str) -> None:
    names = [line.name for line in lines]
    figure.legend(handles, names, loc="outside lower center", frameon=False, title=key, title_fontsize="small")


def curves(lines: list[Line], stage: str) -> Any:
    figure, palette = new_figure(lines, 6.4)
    figure.suptitle(f"{STAGES[stage]}, measured on the validation texts")
    for panel, measure in zip(figure.subplots(2, 2).flat, MEASURES):
        handles = []
        for index, line in enumerate(lines):
            handles.append(draw_seeds(panel, [points_of(run, stage) for run in line.runs], measure, palette(index)))
        panel.set(title=measure, xlabel="update")
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        panel.ticklabel_format(axis="y", useOffset=False)
        panel.grid(alpha=0.3)
    key = "Star: the weights that a run kept."
    if any(len(line.runs) > 1 for line in lines):
        key += " Band: lowest to highest run. Dashes: some runs have stopped, and count with their last value."
    add_legend(figure, handles, lines, key)
    return figure


def points_of(run: Figures, stage: str) -> list[Figures]:
    return sorted((point for point in run["curve"] if point["stage"] == stage), key=lambda point: point["update"])


def draw_seeds(panel: Any, runs: list[list[Figures]], measure: str, colour: Any) -> Any:
    """Draws one measure of the runs of one line, and returns the line."""
    updates = numpy.unique([point["update"] for curve in runs for point in curve])
    # `interp` holds a run's last value after it has stopped. If the run left the mean, that would jump.
    rows = []
    for curve in runs:
        rows.append(numpy.interp(updates, [point["update"] for point in curve], [point[measure] for point in curve]))
    values = numpy.array(rows)  # (runs, updates)
    mean = values.mean(axis=0)

    first_stop = min(curve[-1]["update"] for curve in runs)
    before, after = updates <= first_stop, updates >= first_stop
    marker = "o" if before.sum() == 1 else None  # a line through one point would be invisible
    [line] = panel.plot(updates[before], mean[before], color=colour, marker=marker)
    if after.sum() > 1:
        panel.plot(updates[after], mean[after], color=colour, linestyle="--")
    if len(runs) > 1:
        panel.fill_between(updates, values.min(axis=0), values.max(axis=0), color=colour, alpha=0.2, linewidth=0)
    kept = [point for curve in runs for point in curve if point.get("kept")]
    star = dict(s=90, color=colour, marker="*", zorder=3)
    panel.scatter([point["update"] for point in kept], [point[measure] for point in kept], **star)
    return line


def prices(lines: list[Line]) -> Any:
    figure, palette = new_figure(lines, 5.4)
    panel = figure.subplots()
    handles = []
    for index, line in enumerate(lines):
        draw_rule(panel, line.runs, palette(index))
        handles.append(draw_prices(panel, line.runs, palette(index)))
    panel.set(title="Accuracy against reading, on the test texts", xlabel="chunks read", ylabel="accuracy")
    panel.grid(alpha=0.3)
    key = "Large dot: the mean at one price, α. Small dot: one run. Dashes: the same readers, in order until sure."
    add_legend(figure, handles, lines, key)
    return figure


def draw_rule(panel: Any, runs: list[Figures], colour: Any) -> None:
    rules = [numpy.array(run["confidence_curve"]) for run in runs]  # each has rows of chunks and accuracy
    chunks = rules[0][:, 0]
    accuracy = numpy.mean([numpy.interp(chunks, *rule.T) for rule in rules], axis=0)
    panel.plot(chunks, accuracy, "--", color=colour, alpha=0.6, zorder=1)


def draw_prices(panel: Any, runs: list[Figures], colour: Any) -> Any:
    """Draws the agents of one line, and returns the line."""
    by_price: dict[str, list[tuple[float, float]]] = {}
    for run in sorted(runs, key=lambda run: -run["config"]["alpha"]):
        price = f"{run['config']['alpha']:g}" if run["config"].get("reward") != "r2" else "R2"
        by_price.setdefault(price, []).append((run["agent"]["chunks"], run["agent"]["accuracy"]))
    means = {price: numpy.mean(points, axis=0) for price, points in by_price.items()}
    for price, points in by_price.items():
        panel.scatter(*zip(*points), s=10, color=colour, alpha=0.6)
        panel.annotate(price, means[price], (6, 6), textcoords="offset points", fontsize="small", color=colour)
    [line] = panel.plot(*zip(*means.values()), "o-", color=colour)
    return line
