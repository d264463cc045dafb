"""Markdown tables of skim's own runs, from the result files. The only figures typed here are the thesis's."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import product
from math import sqrt
from statistics import fmean, stdev

import plan
from results import Results, Runs, accuracy, chunks, command, each_seed, mean, percent, table, title, values

CELLS = list(product(plan.DATASETS, plan.EXTRACTORS, plan.REWARDS))
# The thesis's table 5.1, in the order of CELLS: its best run, and its whole-reading model.
THESIS = dict(zip(CELLS, (76, 75, 81, 82, 84, 85, 86, 86, 92, 91, 90, 90)))
THESIS_WHOLE = dict(zip(CELLS, (82, 82, 89, 89, 90, 90, 91, 91, 95, 95, 94, 94)))
THESIS_MEANS = {  # from its sections 5.2 and 5.3, which don't part the two rewards
    "imdb": {"cnn": "76 ± 0.8", "distilbert": "81 ± 1.1", "roberta": "84 ± 0.8"},
    "agnews": {"cnn": "85 ± 1.3", "distilbert": "91 ± 0.7", "roberta": "90 ± 0.4"},
}
HEADLINES = [("agnews", "distilbert", "r1"), ("agnews", "cnn", "r1"), ("imdb", "cnn", "r1"), ("free", "cnn")]
LEAST_GAP = 0.002  # in the return. On the toy the seeds agree so well that any rounding is beyond their noise.
ABLATIONS = {"plain": "plain REINFORCE", "nomemory": "no memory"}


def cells(results: Results, *rewards: str) -> dict[tuple[str, str, str], Runs]:
    """The cells that have been run."""
    return {cell: runs for cell in CELLS if cell[2] in rewards and (runs := results.seeds(*cell))}


def habit(runs: Runs) -> str:
    names = Counter(run["agent"]["behaviour"]["name"] or "varies" for run in runs)
    return ", ".join(name + (f" ({n})" if len(names) > 1 else "") for name, n in names.items())


def rivals(runs: Runs, *names: str) -> list[str]:
    """The accuracy of each of these rules, or a blank where it doesn't apply."""
    paths = {"whole": "whole.accuracy"} | {name: f"baselines.{name}" for name in runs[0]["baselines"]}
    return [percent(runs, paths[name]) if name in paths else "" for name in names]


def training_rows(runs: Runs) -> str:
    sizes = runs[0]["sizes"]
    return f"{sizes['train'] + sizes.get('finetune', 0):,}"


def described(runs: Runs) -> str:
    """What sets a run apart from the thesis's setting."""
    config = runs[0]["config"]
    parts = [title(config["dataset"], config["extractor"])]
    parts += ["fine-tuned"] * config["finetune"] + ["free moves"] * (config["moves"] == "any")
    parts += [f"chunks of {config['chunk_size']}"] * (config["chunk_size"] != 20)
    return ", ".join(parts)


def summary(results: Results, names: Iterable[str]) -> str:
    found = {name: [results.files[name]] for name in names if name in results.files}
    rows = [
        [f"{name:24}", accuracy(runs), f"{chunks(runs):>13}", *rivals(runs, "whole", "confidence"), habit(runs)]
        for name, runs in found.items()
    ]
    return table("run|accuracy|chunks|whole|confidence rule|behaviour", rows)


def accuracies(results: Results) -> str:
    rows = []
    for cell, runs in cells(results, "r1", "r2").items():
        dataset, extractor, _ = cell
        ours = [f"**{accuracy(runs)}**", chunks(runs), *rivals(runs, "whole"), results.tfidf(runs)]
        theirs = [THESIS_MEANS[dataset][extractor], THESIS[cell], THESIS_WHOLE[cell]]
        rows.append([title(*cell), training_rows(runs), len(runs), *ours, *theirs])
    return table("cell|training rows|seeds|agent|chunks|whole|TF-IDF|thesis: mean|its best|its whole", rows)


def returns(runs: Runs) -> list[str]:
    return [f"{mean(runs, f'returns.{name}'):.3f}" for name in ("agent", "confidence")]


def baselines(results: Results) -> str:
    names = "first", "spread", "confidence", "backwards"
    settings = [results.seeds("toy")[:3], *cells(results, "r1").values(), results.seeds("free", "cnn")]
    rows = [
        [described(runs), runs[0]["config"]["alpha"], each_seed(runs), *rivals(runs, *names), *returns(runs)]
        for runs in settings
    ]
    return table("|".join(["under R1|α|agent, each seed", *names, "agent's return|confidence's return"]), rows)


def finetuned(results: Results) -> str:
    runs = results.seeds("finetuned", "imdb")
    figures = [each_seed(runs), f"{mean(runs, 'tokens'):.0f}", *rivals(runs, "backwards", "whole"), results.tfidf(runs)]
    return f"`{command(runs[0])}`\n\n" + table("agent, each seed|tokens read|backwards|whole|TF-IDF", [figures])


def reading_on(results: Results) -> str:
    rows = []
    for cell, runs in cells(results, "r2").items():
        before = f"{percent(runs, 'untrained.accuracy')} @ {mean(runs, 'untrained.chunks'):.2f}"
        rows.append([title(*cell), before, each_seed(runs), percent(runs, "agent.behaviour.rereads"), habit(runs)])
    return table("cell|before REINFORCE|after, each seed|% of texts with a reread|behaviour", rows)


def sweep(results: Results, dataset: str) -> Runs:
    runs = [run for alpha in plan.ALPHAS[dataset] for run in results.seeds("alpha", dataset, alpha)]
    return sorted([*runs, results.files[f"{dataset}-distilbert-r1-s0"]], key=lambda run: run["config"]["alpha"])


def study(runs: Runs) -> str:
    return f"{title(runs[0]['config']['dataset'], runs[0]['config']['extractor'])}, {training_rows(runs)} rows"


def ablations(results: Results) -> str:
    default = results.seeds("toy")
    alike = Counter(each_seed([run]) for run in default)
    rows = [["everything on", ", ".join(f"{figures} on {count} of {len(default)}" for figures, count in alike.items())]]
    rows += [[words, each_seed(runs)] for name, words in ABLATIONS.items() if (runs := results.seeds("ablation", name))]
    return table("on the toy|each seed", rows)


def device_cell(runs: Runs, usual: Runs) -> str:
    """The mean return, in bold where the loss, seed by seed, is over twice its standard error."""
    mine = values(runs, "return")
    losses = [theirs - own for own, theirs in zip(mine, values(usual, "return"))]
    noise = stdev(losses) / sqrt(len(losses))
    mark = "**" if fmean(losses) > max(2 * noise, LEAST_GAP) else ""
    figures = f"{percent(runs, 'accuracy')} @ {mean(runs, 'chunks'):.2f}"
    return f"{mark}{fmean(mine):.3f}{mark} ±{stdev(mine):.3f}, {figures}"


def devices(results: Results) -> str:
    tasks = [results.files[f"devices-{task}"] for task in plan.DEVICE_TASKS]
    rows = []
    for name in results.files["devices-ohsumed"]:
        cells = [device_cell(task[name], task["everything on"]) if name in task else "" for task in tasks]
        rows.append([name, *cells])
    header = "switched off|the toy|AG News, DistilBERT|OHSUMED, CNN|500 reviews, CNN"
    return table(header, rows).replace("everything on", "nothing")


def own_files(results: Results) -> str:
    rows = []
    for name, runs in results.files["own_files"].items():
        figures = [each_seed(runs), *rivals(runs, "confidence", "whole"), percent(runs, "tfidf"), *returns(runs)]
        rows.append([name, "{train:,} and {test:,}".format(**runs[0]["sizes"]), *figures])
    header = "file|training and test texts|agent, each seed|confidence|whole|TF-IDF|agent's return|confidence's return"
    return table(header, rows)


def rare_label(results: Results) -> str:
    runs = [run["rare"] for runs in results.files["own_files"].values() for run in runs if "rare" in run]
    names = {"agent": "the agent", "tfidf": "TF-IDF, with its labels balanced"}
    rows = [[words, *("{right} of {named}".format(**run[name]) for run in runs)] for name, words in names.items()]
    seeds = [f"seed {seed}" for seed in range(len(runs))]
    return table("|".join(["right, of the times that it names the rare label", *seeds]), rows)


def against_ppo(results: Results) -> str:
    measured = results.files["against_ppo"]
    rows = [
        [name, f"{point['episodes']:,}", f"{point['cpu_seconds']:.0f}", f"{point['return']:.3f}"]
        for name, point in measured["algorithms"].items()
    ]
    machine = "Both ran on one thread of an {processor}, with seed 0.".format(**measured["machine"])
    return table("algorithm|episodes|CPU seconds|return", rows) + f"\n\n{machine}"


def traces(results: Results) -> str:
    quotes = []
    for trace in results.files["traces"]:
        order = {chunk: step for step, chunk in enumerate(trace["chunks"], 1)}
        pieces = [f"**({order[i]}) {piece}**" if i in order else piece for i, piece in enumerate(trace["pieces"])]
        quotes.append(f"> {' '.join(pieces)}\n>\n> Answer: `{trace['label']}`, {trace['confidence']:.0%} sure.")
    return "\n\n".join(quotes)


def headlines(results: Results) -> list[Runs]:
    return [runs for parts in HEADLINES if (runs := results.seeds(*parts))]


def headline(results: Results) -> str:
    rows = []
    for runs in headlines(results):
        rules = [mean(runs, f"baselines.{name}") for name in runs[0]["baselines"] if name != "replay"]
        others = [f"{100 * max(rules):.1f}", *rivals(runs, "whole"), results.tfidf(runs)]
        rows.append([described(runs), training_rows(runs), len(runs), f"**{accuracy(runs)}**", chunks(runs), *others])
    return table("setting|training texts|seeds|agent|chunks read|best simple rule|every chunk|TF-IDF", rows)


def commands(results: Results) -> str:
    return "\n".join(["```sh", *(command(runs[0]) for runs in headlines(results)), "```"])


def machine(results: Results) -> str:
    runs = [run for run in results.files.values() if "config" in run and not run["config"].get("finetune")]
    kinds = Counter("{processor}, {threads} thread(s), torch {torch}".format(**run["machine"]) for run in runs)
    precisions = Counter(run["config"]["precision"] for run in runs if run["config"]["extractor"] != "cnn")
    counts = "; ".join(f"{n} runs on {kind}" for kind, n in kinds.items())
    encoders = " and ".join(f"{n} in {precision}" for precision, n in precisions.most_common())
    return f"The hardware was this: {counts}. The runs with an encoder were {encoders}."


BLOCKS: list[Callable[[Results], str]] = [
    accuracies,
    baselines,
    reading_on,
    ablations,
    own_files,
    rare_label,
    devices,
    against_ppo,
    finetuned,
    traces,
    headline,
    commands,
    machine,
]
