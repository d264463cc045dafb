"""Markdown tables of skim's own runs, from the result files. The only figures typed here are the thesis's."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import product

import plan
from results import Results, Runs, accuracy, chunks, command, each_seed, mark, mean, percent, table, title

CELLS = list(product(plan.DATASETS, plan.EXTRACTORS, plan.REWARDS))
# The thesis's table 5.1, in the order of CELLS: its best run, and its whole-reading model.
THESIS = dict(zip(CELLS, (76, 75, 81, 82, 84, 85, 86, 86, 92, 91, 90, 90)))
THESIS_WHOLE = dict(zip(CELLS, (82, 82, 89, 89, 90, 90, 91, 91, 95, 95, 94, 94)))
THESIS_MEANS = {  # from its sections 5.2 and 5.3, which don't part the two rewards
    "imdb": {"cnn": "76 ± 0.8", "distilbert": "81 ± 1.1", "roberta": "84 ± 0.8"},
    "agnews": {"cnn": "85 ± 1.3", "distilbert": "91 ± 0.7", "roberta": "90 ± 0.4"},
}
HEADLINES = [
    ("finetuned", "imdb"),
    ("free", "cnn"),
    ("imdb", "cnn", "r1"),
    ("agnews", "distilbert", "r1"),
    ("finetuned", "agnews"),
]
ABLATIONS = {
    "nothing": "everything on",
    "plain": "plain REINFORCE",
    "cold": "no warm start",
    "nobaseline": "no baseline",
    "noentropy": "no entropy bonus",
    "nomemory": "no memory",
}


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
    return ", ".join(parts) + mark(runs)


def summary(results: Results, names: Iterable[str]) -> str:
    found = {name: [results.files[name]] for name in names if name in results.files}
    rows = [
        [f"{name:24}", accuracy(runs), f"{chunks(runs):>13}", *rivals(runs, "whole", "confidence"), habit(runs)]
        for name, runs in found.items()
    ]
    return table("run|accuracy|chunks|whole|confidence rule|behaviour", rows)


def accuracies(results: Results) -> str:
    rows = []
    for cell in CELLS:
        runs = results.seeds(*cell)
        dataset, extractor, _ = cell
        ours = [f"**{accuracy(runs)}**", chunks(runs), *rivals(runs, "whole"), results.tfidf(runs)]
        theirs = [THESIS_MEANS[dataset][extractor], THESIS[cell], THESIS_WHOLE[cell]]
        rows.append([title(*cell) + mark(runs), training_rows(runs), *ours, *theirs])
    return table("cell|training rows|agent|chunks|whole|TF-IDF|thesis: mean|its best|its whole", rows)


def baselines(results: Results) -> str:
    names = "first", "spread", "confidence", "replay"
    cells = {cell: results.seeds(*cell) for cell in CELLS if cell[2] == "r1"}
    rows = [
        [title(*cell) + mark(runs), runs[0]["config"]["alpha"], each_seed(runs), *rivals(runs, *names), habit(runs)]
        for cell, runs in cells.items()
    ]
    return table("|".join(["cell", "α", "agent, each seed", *names, "behaviour"]), rows)


def reading_on(results: Results) -> str:
    rows = []
    for cell in CELLS[1::2]:
        runs = results.seeds(*cell)
        before = rereads = "not measured"
        if "untrained" in runs[0]:
            before = f"{percent(runs, 'untrained.accuracy')} @ {mean(runs, 'untrained.chunks'):.2f}"
            rereads = percent(runs, "rereads")
        whole = f"{percent(runs, 'whole.accuracy')} @ {mean(runs, 'whole.chunks'):.2f}"
        rows.append([title(*cell) + mark(runs), before, each_seed(runs), whole, rereads, habit(runs)])
    return table("cell|before REINFORCE|after, each seed|whole|% of texts with a reread|behaviour", rows)


def defaults(results: Results) -> str:
    commands = {"toy": "no flags", "default": "`--dataset agnews --extractor distilbert`"}
    rows = [
        [flags + mark(runs), "{train:,} and {test:,}".format(**runs[0]["sizes"]), each_seed(runs)]
        + rivals(runs, "whole", "confidence")
        for name, flags in commands.items()
        for runs in [results.seeds(name)]
    ]
    return table("flags|training and test texts|agent, each seed|whole|confidence", rows)


def sweep(results: Results, dataset: str) -> Runs:
    return [results.seeds("alpha", dataset, alpha)[0] for alpha in plan.ALPHAS[dataset]]


def study(runs: Runs) -> str:
    return f"{title(runs[0]['config']['dataset'], runs[0]['config']['extractor'])}, {training_rows(runs)} rows"


def ablations(results: Results) -> str:
    rows = []
    for name, words in ABLATIONS.items():
        both = [results.seeds("ablation", task, name) for task in ("toy", "imdb")]
        rows.append([words, *(each_seed(runs) + mark(runs) for runs in both)])
    return table(f"setting|toy|{study(both[1])}", rows)


def habits(results: Results) -> str:
    """A run that serves in two tables counts once."""
    runs = {(command(run), run["config"]["seed"]): run for run in results.files.values() if "agent" in run}
    found = Counter(run["agent"]["behaviour"]["name"] for run in runs.values())
    names = ["First-Chunk Focus", "Full-Read Tendency", "Skip-Twice Strategy"]
    counts = ", ".join(f"{found[name]} the {name}" for name in names)
    return f"Of the {len(runs)} different runs behind this page, {counts.replace(' the', ' show the', 1)}."


def additions(results: Results) -> str:
    names = "whole", "confidence", "shuffled", "backwards", "replay"
    settings = [("finetuned", dataset) for dataset in plan.DATASETS] + [("free", name) for name in plan.FREE_ALPHAS]
    rows = [
        [described(runs), training_rows(runs), runs[0]["config"]["alpha"], each_seed(runs)]
        + [", ".join(f"{run['tokens']:.0f}" for run in runs if "tokens" in run)]
        + [*rivals(runs, *names), results.tfidf(runs)]
        for runs in (results.seeds(*parts) for parts in settings)
    ]
    return table("|".join(["under R1|training rows|α|agent, each seed|tokens read", *names, "TF-IDF"]), rows)


def traces(results: Results) -> str:
    quotes = []
    for trace in results.files["traces"]:
        order = {chunk: step for step, chunk in enumerate(trace["chunks"], 1)}
        pieces = [f"**({order[i]}) {piece}**" if i in order else piece for i, piece in enumerate(trace["pieces"])]
        quotes.append(f"> {' '.join(pieces)}\n>\n> Answer: `{trace['label']}`, {trace['confidence']:.0%} sure.")
    return "\n\n".join(quotes)


def headline(results: Results) -> str:
    rows = []
    for number, parts in enumerate(HEADLINES, 1):
        runs = results.seeds(*parts)
        thesis = THESIS_MEANS[parts[0]][parts[1]] if parts in CELLS else ""
        ours = [training_rows(runs), len(runs), f"**{accuracy(runs)}**", chunks(runs)]
        others = [*rivals(runs, "whole", "confidence", "shuffled"), results.tfidf(runs), thesis]
        rows.append([f"{number}. {described(runs)}", *ours, *others])
    return table("under R1|training rows|seeds|agent|chunks read|whole|in order|shuffled|TF-IDF|thesis", rows)


def commands(results: Results) -> str:
    lines = [f"{command(results.seeds(*parts)[0])}  # {number}" for number, parts in enumerate(HEADLINES, 1)]
    return "\n".join(["```sh", *lines, "```"])


def machine(results: Results) -> str:
    runs = [run for run in results.files.values() if "agent" in run]
    kinds = Counter("{processor}, {threads} thread(s), torch {torch}".format(**run["machine"]) for run in runs)
    precisions = {run["config"]["precision"] for run in runs if run["config"]["extractor"] != "cnn"}
    counts = "; ".join(f"{n} runs on {kind}" for kind, n in kinds.items())
    return f"Hardware: {counts}. Encoders ran in {' and '.join(sorted(precisions))}."


BLOCKS: list[Callable[[Results], str]] = [
    accuracies,
    baselines,
    reading_on,
    defaults,
    ablations,
    habits,
    additions,
    traces,
    headline,
    commands,
    machine,
]
