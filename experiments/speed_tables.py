"""Markdown tables of what benchmark.py timed, beside the accuracy that each reader has."""

from collections.abc import Callable
from itertools import combinations
from statistics import median
from typing import Any, NamedTuple

import plan
from results import OUTDATED, Results, each_seed, mark, mean, table, title
from tables import CELLS


class Point(NamedTuple):
    seconds: float  # for a text
    accuracy: float


def timed_part(results: Results, part: str) -> dict[str, Any]:
    return results.files[f"benchmark-{part}"][part]


def points(results: Results) -> dict[str, Point]:
    """Each timed reader. There are none until both the times and the accuracies are in."""
    if not {"benchmark-speed", "truncation"} <= results.files.keys():
        return {}
    times = timed_part(results, "speed")
    accuracies = {name: results.files[name]["agent"]["accuracy"] for name in times if name.startswith("speed-")}
    accuracies |= results.files["truncation"]
    accuracies["TF-IDF"] = results.files["tfidf"]["{dataset}-{train_size}".format(**plan.SPEED)]
    return {name: Point(median(rounds), accuracies[name]) for name, rounds in times.items()}


def seconds_to_reach(accuracy: float, readers: list[Point]) -> float | None:
    """The least time in which these readers get that accuracy: one alone, or two that share the texts at random."""
    times = [reader.seconds for reader in readers if reader.accuracy >= accuracy]
    for worse, better in combinations(sorted(readers, key=lambda reader: reader.accuracy), 2):
        if worse.accuracy < accuracy < better.accuracy:
            share = (accuracy - worse.accuracy) / (better.accuracy - worse.accuracy)
            times.append(worse.seconds + share * (better.seconds - worse.seconds))
    return min(times, default=None)


def speed(results: Results) -> str:
    timed = points(results)
    if not timed:
        return "This comparison has not been run yet."
    whole = timed["whole"]
    cuts = [timed[name] for name in plan.CUTS]
    rows = []
    for name, point in timed.items():
        rounds = [1000 * seconds for seconds in timed_part(results, "speed")[name]]
        against_cuts = ""
        if run := results.files.get(name):
            name = f"agent, α {run['config']['alpha']}, {run['agent']['chunks']:.2f} chunks"
            theirs = seconds_to_reach(point.accuracy, cuts)
            against_cuts = f"{theirs / point.seconds:.2f}" if theirs else "no cut is as accurate"
        times = f"{median(rounds):.3g} ({min(rounds):.3g} to {max(rounds):.3g})"
        rows.append([name, f"{100 * point.accuracy:.1f}", times, f"{whole.seconds / point.seconds:.2f}", against_cuts])
    header = "reader|accuracy|ms a text (range)|speed-up on whole|speed-up on a cut of equal accuracy"
    agents = [point for name, point in timed.items() if name.startswith("speed-")]
    near = {kind: seconds_to_reach(whole.accuracy - 0.01, group) for kind, group in (("agent", agents), ("cut", cuts))}
    verdicts = [
        f"the best {kind} is {whole.seconds / seconds:.2f} times as fast" if seconds else f"there is no {kind}"
        for kind, seconds in near.items()
    ]
    verdict = f"Within a point of whole reading's accuracy, {', and '.join(verdicts)}."
    timing = "Timed on {texts} reviews and {threads} thread(s) ({processor})".format(**results.files["benchmark-speed"])
    precision = results.seeds("speed", plan.SPEED_ALPHAS[0])[0]["config"]["precision"]
    picture = "![Accuracy against time](pictures/speed.png)"
    return "\n\n".join([picture, table(header, rows), f"{timing}, in {precision}. {verdict}"])


def pipeline(results: Results) -> str:
    bench = timed_part(results, "prediction")
    rates, peaks = bench["texts_a_second"], bench["peak_megabytes"]
    run = results.seeds("free", "distilbert")[0]
    old = OUTDATED * ("benchmark-prediction" in results.outdated["commits"])
    return (
        f"The free-moves DistilBERT agent of seed 0{old}, on "
        f"{bench['texts']} reviews and {results.files['benchmark-prediction']['threads']} thread(s), is "
        f"{rates['agent'] / rates['whole']:.1f} times as fast as one pass of its encoder over whole texts, and "
        f"{rates['agent'] / rates['pipeline']:.1f} times as fast as `transformers.pipeline`. That is not at equal "
        f"accuracy: it gets {each_seed([run])}, where its own reader gets {100 * run['whole']['accuracy']:.1f} on "
        f"every chunk. It takes {peaks['agent']:,.0f} MB, and spends {bench['outside']:.1%} of its time outside the "
        "tokeniser and the encoder."
    )


def ratio(times: dict[str, Any], task: str) -> str:
    return f"{times[task]:.2f} ({min(times['rounds'][task]):.2f} to {max(times['rounds'][task]):.2f})"


def costs(results: Results) -> str:
    rows = []
    for cell in CELLS:
        runs, times = results.seeds(*cell), timed_part(results, "-".join(cell))
        mine, whole = mean(runs, "agent.flops"), mean(runs, "whole.flops")
        ratios = [f"{mine / whole:.2f}", ratio(times, "train"), ratio(times, "predict")]
        rows.append([title(*cell) + mark(runs), f"{mine / 1e6:,.1f}", *ratios, times["texts"]])
    return table("cell|the agent's MFLOPs|FLOPs ratio|time to train|time to predict|texts timed", rows)


BLOCKS: list[Callable[[Results], str]] = [speed, pipeline, costs]
