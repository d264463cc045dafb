"""Markdown tables of skim's own runs, from the result files."""

from collections import Counter
from collections.abc import Callable, Iterable
from math import sqrt
from statistics import fmean, median, stdev

import plan
from results import Results, Runs, accuracy, chunks, command, each_seed, mean, percent, table, title, values

from skim_extras.studies import thesis

HEADLINES = ("court", "card", "agnews-distilbert-r1", "free-roberta")
AGAINST_RULES = ("court", "card", "imdb-cnn-r1", "free-cnn", "free-roberta")
RULES = ("first", "spread", "confidence", "backwards", "fitted")
LEAST_GAP = 0.002  # in the return. On the toy the seeds agree so well that any rounding is beyond their noise.
ABLATIONS = {
    "toy": "the toy",
    "toy-plain": "the toy, plain REINFORCE",
    "toy-nomemory": "the toy, no memory",
    "card": "AG News, DistilBERT",
    "card-plain": "AG News, DistilBERT, plain REINFORCE",
}


def cells(results: Results, *rewards: str) -> dict[tuple[str, str, str], Runs]:
    """The cells that have been run."""
    return {cell: runs for cell in plan.CELLS if cell[2] in rewards and (runs := results.seeds(*cell))}


def habit(runs: Runs) -> str:
    names = Counter(run["agent"]["behaviour"]["name"] or "varies" for run in runs)
    return ", ".join(name + (f" ({n})" if len(names) > 1 else "") for name, n in names.items())


def rivals(runs: Runs, *names: str) -> list[str]:
    """The accuracy of each of these rules, or a blank where it doesn't apply."""
    paths = {"whole": "whole.accuracy"} | {name: f"baselines.{name}" for name in runs[0]["baselines"]}
    return [percent(runs, paths[name]) if name in paths else "" for name in names]


def returns(runs: Runs) -> str:
    return f"{mean(runs, 'returns.agent'):.3f}, {mean(runs, 'returns.confidence'):.3f}"


def before(runs: Runs) -> str:
    return f"{percent(runs, 'untrained.accuracy')} @ {mean(runs, 'untrained.chunks'):.2f}"


def flops(runs: Runs) -> str:
    return f"{mean(runs, 'agent.flops') / mean(runs, 'whole.flops'):.0%}"


def training_rows(runs: Runs) -> str:
    sizes = runs[0]["sizes"]
    return f"{sizes['train'] + sizes.get('finetune', 0):,}"


def described(runs: Runs) -> str:
    """What sets a run apart from the thesis's setting."""
    config = runs[0]["config"]
    parts = [title(config["dataset"], config["extractor"])]
    parts += ["fine-tuned"] * config["finetune"] + ["free moves"] * (config["moves"] == "any")
    return ", ".join(parts)


def in_the_thesis(runs: Runs) -> int | str:
    cell = thesis.cell_of(runs[0]["config"])
    return cell.best[runs[0]["config"]["reward"]] if cell else ""


def summary(results: Results, names: Iterable[str]) -> str:
    found = {name: [results.files[name]] for name in names if name in results.files}
    rows = [
        [f"{name:24}", accuracy(runs), f"{chunks(runs):>13}", *rivals(runs, "whole", "confidence"), habit(runs)]
        for name, runs in found.items()
    ]
    return table("run|accuracy|chunks|whole|confidence rule|behaviour", rows)


def headline(results: Results) -> str:
    rows = []
    for runs in filter(None, map(results.seeds, HEADLINES)):
        best_rule = max(mean(runs, f"baselines.{name}") for name in runs[0]["baselines"] if name != "replay")
        others = [f"{100 * best_rule:.1f}", *rivals(runs, "whole"), results.tfidf(runs), in_the_thesis(runs)]
        rows.append([described(runs), training_rows(runs), f"**{accuracy(runs)}**", chunks(runs), *others])
    return table("setting|training texts|agent|chunks read|best rule|every chunk|TF-IDF|thesis", rows)


def baselines(results: Results) -> str:
    rows = []
    commands = []
    for runs in filter(None, map(results.seeds, AGAINST_RULES)):
        rows.append([described(runs), before(runs), each_seed(runs), *rivals(runs, *RULES, "whole"), returns(runs)])
        commands.append(command(runs[0]))
    figures = table("|".join(["setting|before RL|agent", *RULES, "whole|returns"]), rows)
    return "\n".join([figures, "", "```sh", *commands, "```"])


def accuracies(results: Results) -> str:
    rows = []
    for cell, runs in cells(results, "r1", "r2").items():
        ours = [f"**{accuracy(runs)}**", chunks(runs), flops(runs), before(runs), *rivals(runs, "confidence", "whole")]
        rows.append([title(*cell), in_the_thesis(runs), *ours, results.tfidf(runs)])
    commands = [command(runs[0]) for runs in cells(results, "r1").values()]
    figures = table("cell|thesis|agent|chunks|FLOPs|before RL|confidence|whole|TF-IDF", rows)
    return "\n".join([figures, "", "```sh", *commands, "```"])


def ablations(results: Results) -> str:
    rows = []
    for name, words in ABLATIONS.items():
        alike = Counter(each_seed([run]) for run in results.seeds(name))
        rows.append([words, ", ".join(figures + f" on {n} seeds" * (n > 1) for figures, n in alike.items())])
    return table("setting|agent", rows)


def device_cell(runs: Runs, usual: Runs) -> str:
    """The mean return, in bold where the loss, seed by seed, is over twice its standard error."""
    mine = values(runs, "return")
    losses = [theirs - own for own, theirs in zip(mine, values(usual, "return"))]
    noise = stdev(losses) / sqrt(len(losses))
    mark = "**" if fmean(losses) > max(2 * noise, LEAST_GAP) else ""
    return f"{mark}{fmean(mine):.3f}{mark}, {percent(runs, 'accuracy')}@{mean(runs, 'chunks'):.1f}"


def devices(results: Results) -> str:
    tasks = {task: results.files[name] for task in plan.DEVICE_TASKS if (name := f"devices-{task}") in results.files}
    rows = []
    for name in dict.fromkeys(name for runs in tasks.values() for name in runs):
        cells = [device_cell(runs[name], runs["everything on"]) if name in runs else "" for runs in tasks.values()]
        rows.append([name, *cells])
    header = [f"{title(task)}, {len(runs['everything on'])} seeds" for task, runs in tasks.items()]
    return table("|".join(["switched off", *header]), rows).replace("everything on", "nothing")


def own_files(results: Results) -> str:
    rows = []
    for name, runs in results.files["own_files"].items():
        figures = [each_seed(runs), flops(runs), *rivals(runs, "confidence", "whole"), percent(runs, "tfidf")]
        rows.append([name, "{train:,}, {test:,}".format(**runs[0]["sizes"]), *figures, returns(runs)])
    return table("file|training, test texts|agent|FLOPs|confidence|whole|TF-IDF|returns", rows)


def rare_label(results: Results) -> str:
    runs = [run["rare"] for runs in results.files["own_files"].values() for run in runs if "rare" in run]
    right = "{right} of {named}"
    rows = [
        ["the agent is right", *(right.format(**run["agent"]) for run in runs)],
        ["its mean confidence", *(f"{run['confidence']:.0%}" for run in runs)],
        ["TF-IDF, balanced, is right", *(right.format(**run["tfidf"]) for run in runs)],
    ]
    return table("|".join(["in naming the rare label", *(f"seed {seed}" for seed in range(len(runs)))]), rows)


def glance(results: Results) -> str:
    run = results.files[plan.GLANCE]
    names = dict(agent="**the agent with the glance**", bag="the bag alone", encoder="the encoder on every chunk")
    rows = [[words, percent([run], f"{name}.accuracy"), f"{run[name]['tokens']:.0f}"] for name, words in names.items()]
    for name in "belief, then backwards", "cascade to both":
        as_the_agent, *_ = run["rules"][name].values()
        rows.append([name, f"{100 * as_the_agent:.1f}", "as the agent"])
    return table("reader|accuracy|tokens encoded", rows)


def speed(results: Results) -> str:
    measured = results.files["benchmark"]
    whole = median(measured["seconds"]["every chunk"])
    rows = []
    for name, rounds in measured["seconds"].items():
        times = f"{1000 * median(rounds):.3g} ({1000 * min(rounds):.3g} to {1000 * max(rounds):.3g})"
        rows.append([name, f"{100 * measured['accuracies'][name]:.1f}", times, f"{whole / median(rounds):.1f}"])
    method = "These were timed on {timed} reviews in {precision}, on {threads} thread(s) of an {processor}."
    return table("reader|accuracy|ms a text (range)|speed-up", rows) + "\n\n" + method.format(**measured)


def machine(results: Results) -> str:
    runs = [run for run in results.files.values() if "config" in run]
    kinds = {"{processor}, {threads} thread(s), torch {torch}".format(**run["machine"]) for run in runs}
    precisions = {run["config"]["precision"] for run in runs if run["config"]["extractor"] != "cnn"}
    return f"The runs were made on {'; '.join(sorted(kinds))}, with the encoders in {' or '.join(sorted(precisions))}."


BLOCKS: list[Callable[[Results], str]] = [headline, baselines, accuracies, ablations, devices]
BLOCKS += [own_files, rare_label, glance, speed, machine]
