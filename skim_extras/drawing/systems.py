"""The runs of assignments 9 to 13, each of which trains several systems: their curves, and reward against KL."""

from typing import Any

import numpy  # comes with matplotlib
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from .lines import Line, measures_of
from .views import add_legend, draw_seeds, new_figure

COLUMNS = 2  # of panels
LINEAR_KL = 10  # nats. Past this the axis is logarithmic, or a policy with no leash would squeeze the rest.
TICKS = (0, 2, 4, 6, 8, 10, 20, 50, 100, 200, 500)


def curves(lines: list[Line]) -> Any:
    """A panel for each measure. A line is drawn in those that its system has."""
    measures = list(dict.fromkeys(name for line in lines for name in measures_of(line.runs[0])))
    rows = -(-len(measures) // COLUMNS)
    figure, palette = new_figure(lines, 0.4 + 3 * rows)
    figure.suptitle("Training, measured on validation texts")
    handles = {}
    for place, measure in enumerate(measures, 1):
        panel = figure.add_subplot(rows, COLUMNS, place)
        for index, line in enumerate(lines):
            measured = [[point for point in run["curve"] if measure in point] for run in line.runs]
            if any(measured):
                handles[index] = draw_seeds(panel, [points for points in measured if points], measure, palette(index))
        panel.set(title=measure, xlabel="update")
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        panel.grid(alpha=0.3)
    key = "Band: lowest to highest run." if any(len(line.runs) > 1 for line in lines) else ""
    add_legend(figure, [handles[index] for index in range(len(lines))], lines, key)
    return figure


def reward_against_kl(lines: list[Line]) -> Any:
    figure, palette = new_figure(lines, 5)
    panel = figure.subplots()
    handles = []
    for index, line in enumerate(lines):
        curves = [numpy.array([(point["kl"], point["reward"]) for point in run["curve"]]) for run in line.runs]
        panel.scatter(*numpy.concatenate(curves).T, s=10, color=palette(index), alpha=0.5)
        shortest = min(map(len, curves))  # a run is measured at fixed shares of its training, however long that is
        means = numpy.mean([curve[:shortest] for curve in curves], axis=0)
        handles += panel.plot(*means.T, "o-", color=palette(index))
    furthest = max(point["kl"] for line in lines for run in line.runs for point in run["curve"])
    measure = "KL from the reference, in nats a continuation"
    if furthest > 2 * LINEAR_KL:
        measure += f" (logarithmic past {LINEAR_KL})"
        panel.set_xscale("symlog", linthresh=LINEAR_KL, linscale=2)
        panel.set_xticks([tick for tick in TICKS if tick <= furthest])
        panel.xaxis.set_major_formatter(ScalarFormatter())
    panel.set(title="Reward against KL during training, on validation texts", ylabel="reward")
    panel.set(xlabel=measure)
    panel.grid(alpha=0.3)
    add_legend(figure, handles, lines, "Large dot: the mean at one point of training. Small dot: one run.")
    return figure
