"""Markdown tables of the coursework's solutions, from the result files."""

from collections import Counter
from collections.abc import Callable
from statistics import fmean, stdev
from typing import Any

import plan
from results import Results, Runs, each_seed, mean, percent, table, values

GOOD_RETURN = -0.85  # on the harder toy: near the best, and out of reach of one hop
# From the lecture's slides: ROUGE-L and people's score for readability on CNN/Daily Mail, and a dialogue's turns.
SLIDES_SUMMARIES = {"ml": (35.49, 6.76), "rl": (39.08, 4.18), "mixed": (36.90, 7.04)}
SLIDES_TURNS = {"seq2seq": 2.68, "mmi": 3.40, "rl": 4.48}


def coursework(results: Results) -> str:
    solutions = results.files["coursework"]
    runs = [(name, run, each_seed([{"agent": run}])) for name, seeds in solutions.items() for run in seeds]
    [(usual, count)] = Counter(figures for _, _, figures in runs).most_common(1)
    others = [f"{figures} for {name} on seed {run['seed']}" for name, run, figures in runs if figures != usual]
    exceptions = f" The others end at {', and '.join(others)}." if others else ""
    seconds = max(run["cpu_seconds"] for _, run, _ in runs)
    sentence = f"Of {len(runs)} runs of {len(solutions)} solutions, {count} end at {usual}.{exceptions}"
    return f"{sentence} None takes over {seconds:.0f} CPU seconds."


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
                f"{percent(runs, 'accuracy')} @ {mean(runs, 'chunks'):.2f}",
                ", ".join(map(thousands_to_good, runs)),
            ]
        )
    header = f"assignment: method|return|accuracy|thousands of episodes to {GOOD_RETURN}"
    return table(header, rows)


def by_system(results: Results, task: str) -> dict[str, Runs]:
    """For each of the task's systems, and then in brackets each of its yardsticks, the figures of every seed."""
    runs = results.seeds(task)
    systems = {f"`{name}`": [run["systems"][name] for run in runs] for name in runs[0]["systems"]}
    return systems | {f"({name})": [run["yardsticks"][name] for run in runs] for name in runs[0].get("yardsticks", {})}


def seeds_of(runs: Runs, figure: str, scale: int = 100, digits: int = 1) -> str:
    """Each seed's figure, or just one if they are all alike."""
    found = [f"{scale * run[figure]:z.{digits}f}" for run in runs if figure in run]
    return ", ".join(found if len(set(found)) > 1 else found[:1])


def percent_if_any(runs: Runs, figure: str) -> str:
    """A blank for a yardstick that has no such figure."""
    return percent(runs, figure) if figure in runs[0] else ""


def method(results: Results, task: str) -> str:
    runs = results.seeds(task)
    script, dataset = plan.SYSTEMS[task]
    seeds = ", ".join(str(run["seed"]) for run in runs)
    machines = sorted({run["machine"]["processor"] for run in runs})
    return (
        f"`python exercises/{script} --dataset {dataset} --seed N`, for seeds {seeds}: {runs[0]['sizes']['train']:,} "
        f"training and {runs[0]['sizes']['test']:,} test rows. A run takes up to "
        f"{max(values(runs, 'cpu_seconds')) / 60:.0f} CPU minutes and "
        f"{max(values(runs, 'peak_memory_bytes')) / 1e9:.1f} GB ({'; '.join(machines)})."
    )


def summarise(results: Results) -> str:
    rows = []
    for name, runs in by_system(results, "summarise").items():
        reading = [percent_if_any(runs, "rouge2"), percent(runs, "repeated")]
        greedy = [percent_if_any(runs, figure) for figure in ("greedy_rougeL", "greedy_repeated")]
        slides = ", ".join(f"{figure:.1f}" for figure in SLIDES_SUMMARIES.get(name.strip("`"), ()))
        rows.append([name, seeds_of(runs, "rougeL"), *reading, *greedy, slides])
    header = "system|ROUGE-L|ROUGE-2|% repeated|greedy ROUGE-L|greedy % repeated|slides: ROUGE-L, readability"
    return f"{method(results, 'summarise')}\n\n{table(header, rows)}"


def answer(results: Results) -> str:
    systems = by_system(results, "answer")
    rows = [[name, seeds_of(runs, "exact"), seeds_of(runs, "f1")] for name, runs in systems.items()]
    return f"{method(results, 'answer')}\n\n{table('system|exact|F1', rows)}"


def converse(results: Results) -> str:
    rows = []
    for name, runs in by_system(results, "converse").items():
        judged = [seeds_of(runs, "coherence"), percent_if_any(runs, "distinct2")]
        slides = f"{SLIDES_TURNS[name.strip('`')]:.2f}" if name.strip("`") in SLIDES_TURNS else ""
        rows.append([name, seeds_of(runs, "turns", 1, 2), *judged, slides])
    header = "system|turns|% coherent|% distinct pairs of words|slides: turns"
    return f"{method(results, 'converse')}\n\n{table(header, rows)}"


def rlhf(results: Results) -> str:
    rows = []
    for name, runs in (by_system(results, "rlhf") | by_system(results, "dpo")).items():
        judged = [seeds_of(runs, "positive"), f"{mean(runs, 'reward'):.2f}"]
        rows.append([name, *judged, seeds_of(runs, "kl", 1), percent(runs, "distinct")])
    header = "system|% positive|reward|KL in nats|% distinct"
    return f"{method(results, 'rlhf')}\n{method(results, 'dpo')}\n\n{table(header, rows)}"


BLOCKS: list[Callable[[Results], str]] = [coursework, coursework_hard]
BLOCKS += [summarise, answer, converse, rlhf]
