"""Markdown tables of what benchmark.py timed, beside the accuracy that each reader has."""

from collections.abc import Callable
from statistics import fmean, median
from typing import Any, NamedTuple

import plan
from results import Results, mean, percent, table, title
from tables import cells

AGENTS = {plan.GLANCE: "the agent with the glance", plan.SPEED: "the agent"}


class Point(NamedTuple):
    seconds: float  # for a text
    accuracy: float
    tokens: float  # that the encoder reads


def timed_part(results: Results, part: str) -> dict[str, Any]:
    return results.files[f"benchmark-{part}"][part]


def points(results: Results) -> dict[str, Point]:
    """Each timed reader."""
    measured = timed_part(results, "speed")
    return {name: Point(median(times), **measured["tested"][name]) for name, times in measured["seconds"].items()}


def speed(results: Results) -> str:
    timed, measured = points(results), timed_part(results, "speed")
    rows = []
    for name, point in timed.items():
        rounds = [1000 * seconds for seconds in measured["seconds"][name]]
        times = f"{median(rounds):.3g} ({min(rounds):.3g} to {max(rounds):.3g})"
        costs = [times, f"{timed['every chunk'].seconds / point.seconds:.1f}", f"{measured['megabytes'][name]:,.0f}"]
        rows.append([AGENTS.get(name, name), f"{100 * point.accuracy:.1f}", f"{point.tokens:.0f}", *costs])
    header = "reader|accuracy|tokens encoded|ms a text (range)|speed-up on every chunk|peak MB"
    timing = "Timed on {texts} reviews and {threads} thread(s) ({processor})".format(**results.files["benchmark-speed"])
    precision = "{precision} on the {device}".format(**measured)
    one_pass = results.files["rivals"]["one pass"]
    outside = " and ".join(f"{measured['profiles'][name]['outside']:.1%}" for name in AGENTS)
    return (
        f"{table(header, rows)}\n\n{timing}, in {precision}. The peak is of a process that loads one reader, "
        f"and answers {measured['memory_texts']} reviews. The two agents spend {outside} of their time outside "
        "the tokeniser, the glance and the encoder. "
        f"One pass was tested on only the first {one_pass['texts']:,} reviews, where every chunk gets "
        f"{100 * one_pass['every chunk']:.1f}."
    )


def glance(results: Results) -> str:
    runs = results.seeds("glance")
    names = dict(agent="**the agent**", bag="the bag alone", encoder="the encoder on every chunk")
    rows = []
    for name, words in (names | dict(both="the bag, and the encoder on every chunk")).items():
        seeds = ", ".join(f"{100 * run[name]['accuracy']:.1f} @ {run[name]['tokens']:.0f}" for run in runs)
        rows.append([words, percent(runs, f"{name}.accuracy"), f"{mean(runs, f'{name}.tokens'):.0f}", seeds])
    rows.append(["TF-IDF", f"{100 * results.files['tfidf']['imdb-all']:.1f}", "0", ""])
    return table("reader|accuracy|tokens encoded|each seed", rows)


def glance_rules(results: Results) -> str:
    runs = results.seeds("glance")
    rows = []
    for name, budgets in runs[0]["rules"].items():
        figures = ([run["rules"][name][budget] for run in runs] for budget in budgets)
        rows.append([name, *("" if None in seeds else f"{100 * fmean(seeds):.1f}" for seeds in figures)])
    _, *tokens = budgets
    return table("|".join(["until sure, at the FLOPs of", "the agent", *(f"{n} tokens" for n in tokens)]), rows)


def ratio(times: dict[str, Any], task: str) -> str:
    return f"{times[task]:.2f} ({min(times['rounds'][task]):.2f} to {max(times['rounds'][task]):.2f})"


def costs(results: Results) -> str:
    """The times are in the table once benchmark.py has measured every cell's."""
    measured = {"-".join(cell): (title(*cell), runs[:1]) for cell, runs in cells(results, "r1").items()}
    tasks = ["train", "predict"] if all(f"benchmark-{name}" in results.files for name in measured) else []
    rows = []
    for name, (words, runs) in measured.items():
        mine, whole = mean(runs, "agent.flops"), mean(runs, "whole.flops")
        times = [ratio(timed_part(results, name), task) for task in tasks]
        rows.append([words, f"{mine / 1e6:,.1f}", f"{mine / whole:.2f}", *times])
    return table("|".join(["cell|the agent's million FLOPs|FLOPs ratio", *(f"time to {task}" for task in tasks)]), rows)


def growth(results: Results) -> str:
    rows = []
    for job, (small, large) in results.files["growth"]["jobs"].items():
        sizes = f"{small['size']:,} and {large['size']:,}"
        times = f"{small['seconds']:.2f} and {large['seconds']:.2f} ({large['seconds'] / small['seconds']:.1f}×)"
        memory = (
            f"{small['megabytes']:,.0f} and {large['megabytes']:,.0f} ({large['megabytes'] / small['megabytes']:.2f}×)"
        )
        rows.append([job, sizes, times, memory])
    return table("job|sizes|CPU seconds|the process's peak MB", rows)


BLOCKS: list[Callable[[Results], str]] = [speed, glance, glance_rules, costs, growth]
