"""Markdown tables of skim's own runs, from the result files. The only figures typed here are the thesis's."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import product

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
HEADLINES += [("finetuned", "imdb")]
ABLATIONS = {
    "plain": "plain REINFORCE",
    "cold": "no warm start",
    "nobaseline": "no baseline",
    "noentropy": "no entropy bonus",
    "nomemory": "no memory",
}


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


def baselines(results: Results) -> str:
    names = "first", "spread", "confidence", "shuffled", "backwards"
    settings = [
        *cells(results, "r1").values(),
        *filter(None, (results.seeds("free", name) for name in plan.FREE_ALPHAS)),
        *(results.seeds("finetuned", dataset) for dataset in plan.FINETUNED),
    ]
    rows = [
        [described(runs), runs[0]["config"]["alpha"], each_seed(runs), accuracy(runs), *rivals(runs, *names)]
        for runs in settings
    ]
    return table("|".join(["under R1", "α", "agent, each seed", "mean", *names]), rows)


def reading_on(results: Results) -> str:
    rows = []
    for cell, runs in cells(results, "r2").items():
        before = f"{percent(runs, 'untrained.accuracy')} @ {mean(runs, 'untrained.chunks'):.2f}"
        whole = f"{percent(runs, 'whole.accuracy')} @ {mean(runs, 'whole.chunks'):.2f}"
        rows.append([title(*cell), before, each_seed(runs), whole, habit(runs)])
    return table("cell|before REINFORCE|after, each seed|whole|behaviour", rows)


def sweep(results: Results, dataset: str) -> Runs:
    runs = [results.files[f"alpha-{dataset}-{alpha}-s0"] for alpha in plan.ALPHAS[dataset]]
    return sorted([*runs, results.files[f"{dataset}-distilbert-r1-s0"]], key=lambda run: run["config"]["alpha"])


def study(runs: Runs) -> str:
    return f"{title(runs[0]['config']['dataset'], runs[0]['config']['extractor'])}, {training_rows(runs)} rows"


def ablations(results: Results) -> str:
    default = results.seeds("toy")
    alike = Counter(each_seed([run]) for run in default)
    rows = [["everything on", ", ".join(f"{figures} on {count} of {len(default)}" for figures, count in alike.items())]]
    rows += [[words, each_seed(runs)] for name, words in ABLATIONS.items() if (runs := results.seeds("ablation", name))]
    return table("on the toy|each seed", rows)


def large(results: Results) -> str:
    names = "whole", "confidence"
    rows = [
        [described(runs), training_rows(runs), accuracy(runs), chunks(runs), *rivals(runs, *names), results.tfidf(runs)]
        for runs in (results.seeds("large", name) for name in plan.LARGE)
    ]
    return table("|".join(["under R1|training rows|agent|chunks", *names, "TF-IDF"]), rows)


def own_files(results: Results) -> str:
    rows = []
    for name, runs in results.files["own_files"].items():
        wholes = ", ".join(f"{100 * run['whole']['accuracy']:.1f}" for run in runs)
        agent = f"{percent(runs, 'agent.accuracy')} @ {mean(runs, 'agent.chunks'):.2f}"
        rereads = f"{100 * max(values(runs, 'agent.behaviour.rereads')):.1f}"
        figures = [
            wholes,
            agent,
            percent(runs, "agent.f1"),
            *rivals(runs, "confidence"),
            percent(runs, "tfidf"),
            rereads,
        ]
        rows.append([name, *figures, f"{max(values(runs, 'cpu_seconds')):.0f}"])
    header = "file|whole, each seed|agent|its macro F1|confidence|TF-IDF|% with a reread, at most|CPU seconds, at most"
    return table(header, rows)


def traces(results: Results) -> str:
    quotes = []
    for trace in results.files["traces"]:
        order = {chunk: step for step, chunk in enumerate(trace["chunks"], 1)}
        pieces = [f"**({order[i]}) {piece}**" if i in order else piece for i, piece in enumerate(trace["pieces"])]
        quotes.append(f"> {' '.join(pieces)}\n>\n> Answer: `{trace['label']}`, {trace['confidence']:.0%} sure.")
    return "\n\n".join(quotes)


def headline(results: Results) -> str:
    rows = []
    for runs in (results.seeds(*parts) for parts in HEADLINES):
        rules = [mean(runs, f"baselines.{name}") for name in runs[0]["baselines"] if name != "replay"]
        others = [f"{100 * max(rules):.1f}", *rivals(runs, "whole"), results.tfidf(runs)]
        rows.append([described(runs), training_rows(runs), len(runs), f"**{accuracy(runs)}**", chunks(runs), *others])
    return table("setting|training texts|seeds|agent|chunks read|best simple rule|every chunk|TF-IDF", rows)


def commands(results: Results) -> str:
    return "\n".join(["```sh", *(command(results.seeds(*parts)[0]) for parts in HEADLINES), "```"])


def machine(results: Results) -> str:
    runs = [run for run in results.files.values() if "config" in run]
    kinds = Counter("{processor}, {threads} thread(s), torch {torch}".format(**run["machine"]) for run in runs)
    precisions = Counter(run["config"]["precision"] for run in runs if run["config"]["extractor"] != "cnn")
    counts = "; ".join(f"{n} runs on {kind}" for kind, n in kinds.items())
    encoders = " and ".join(f"{n} in {precision}" for precision, n in precisions.most_common())
    return f"Hardware: {counts}. Runs with an encoder: {encoders}."


BLOCKS: list[Callable[[Results], str]] = [
    accuracies,
    baselines,
    reading_on,
    ablations,
    own_files,
    large,
    traces,
    headline,
    commands,
    machine,
]
