"""Markdown tables of the coursework's solutions, from the result files."""

from collections.abc import Callable
from statistics import fmean, stdev
from typing import Any

from results import Results, accuracy, each_seed, mean, percent, table, values

GOOD_RETURN = -0.85  # on the harder toy: near the best, and out of reach of one hop


def coursework(results: Results) -> str:
    rows = [
        [name, each_seed([{"agent": run} for run in runs]), f"{max(run['cpu_seconds'] for run in runs):.0f}"]
        for name, runs in results.files["coursework"].items()
    ]
    return table("solution|each seed|CPU seconds, at most", rows)


def coursework_hard(results: Results) -> str:
    def thousands_to_good(run: dict[str, Any]) -> str:
        reached = [episodes for episodes, mean_return, *_ in run["curve"] if mean_return >= GOOD_RETURN]
        return f"{reached[0] / 1000:.0f}" if reached else "never"

    rows = []
    for name, runs in results.files["coursework_hard"].items():
        returns = values(runs, "mean_return")
        rows.append(
            [
                name,
                f"**{fmean(returns):.2f} ± {stdev(returns):.2f}**",
                ", ".join(f"{value:.2f}" for value in returns),
                f"{percent(runs, 'accuracy')} @ {mean(runs, 'chunks'):.2f}",
                ", ".join(map(thousands_to_good, runs)),
                f"{sum(values(runs, 'cpu_seconds')):.0f}",
            ]
        )
    header = f"assignment: method|return|each seed|accuracy|thousands of episodes to {GOOD_RETURN}|CPU seconds, in all"
    return table(header, rows)


def coursework_news(results: Results) -> str:
    rows = []
    for name, runs in results.files["coursework_news"].items():
        agents = [{"agent": run} for run in runs]
        figures = [f"**{accuracy(agents)}**", each_seed(agents), percent(runs, "confidence"), percent(runs, "whole")]
        cost = [f"{mean(runs, 'flops') / 1e6:.1f}", f"{max(values(runs, 'cpu_seconds')):.0f}"]
        rows.append([name, *figures, *cost])
    return table("assignment: part|agent|each seed|confidence|whole|million FLOPs a text|CPU seconds, at most", rows)


BLOCKS: list[Callable[[Results], str]] = [coursework, coursework_hard, coursework_news]
