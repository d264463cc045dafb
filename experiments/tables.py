"""Markdown tables from the result files. The only figures typed here are the thesis's, and our targets."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from functools import reduce
from itertools import product
from operator import getitem
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import plan

Runs = list[dict[str, Any]]
NAMES = {"imdb": "IMDB", "agnews": "AG News", "cnn": "CNN", "distilbert": "DistilBERT", "roberta": "RoBERTa"}
CELLS = list(product(plan.DATASETS, plan.EXTRACTORS, plan.REWARDS))
# In the order of CELLS. The first two are from the thesis's table 5.1.
THESIS = dict(zip(CELLS, (76, 75, 81, 82, 84, 85, 86, 86, 92, 91, 90, 90)))
THESIS_WHOLE = dict(zip(CELLS, (82, 82, 89, 89, 90, 90, 91, 91, 95, 95, 94, 94)))
TARGETS = dict(zip(CELLS, (83, 86, 84, 86, 86, 88, 90, 91, 90.5, 91, 90.5, 91)))
FREE_TARGETS, FINETUNED_TARGETS = {"cnn": 87, "distilbert": 86}, {"imdb": 91, "agnews": 92}
MOST_CHUNKS = {"imdb": 5, "agnews": 1.5}  # the target under R1
GOOD_RETURN = -0.85  # on the coursework's harder toy: near the best, and out of reach of one hop
ABLATIONS = {
    "nothing": "everything on",
    "plain": "plain REINFORCE",
    "cold": "no warm start",
    "nobaseline": "no baseline",
    "noentropy": "no entropy bonus",
    "nomemory": "no memory",
}


class Results:
    def __init__(self, folder: Path) -> None:
        paths = sorted(folder.glob("*.json"))
        self.files = {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in paths}

    def seeds(self, *parts: Any) -> Runs:
        """The runs of one setting, such as ("imdb", "cnn", "r1")."""
        return [run for name, run in self.files.items() if name.rpartition("-s")[0] == "-".join(map(str, parts))]

    def tfidf(self, runs: Runs) -> str:
        return f"{100 * self.files['tfidf']['{dataset}-{train_size}'.format(**runs[0]['config'])]:.1f}"


def values(runs: Runs, path: str) -> list[float]:
    return [reduce(getitem, path.split("."), run) for run in runs]  # type: ignore[misc, arg-type]


def mean(runs: Runs, path: str) -> float:
    return fmean(values(runs, path))


def percent(runs: Runs, path: str) -> str:
    return f"{100 * mean(runs, path):.1f}"


def accuracy(runs: Runs) -> str:
    spread = f" ± {100 * stdev(values(runs, 'agent.accuracy')):.1f}" if len(runs) > 1 else ""
    return percent(runs, "agent.accuracy") + spread


def chunks(runs: Runs) -> str:
    return f"{mean(runs, 'agent.chunks'):.2f} of {mean(runs, 'whole.chunks'):.1f}"


def each_seed(runs: Runs) -> str:
    return ", ".join(f"{100 * run['agent']['accuracy']:.1f} @ {run['agent']['chunks']:.2f}" for run in runs)


def habit(runs: Runs) -> str:
    names = Counter(run["agent"]["behaviour"]["name"] or "varies" for run in runs)
    return ", ".join(name + (f" ({n})" if len(names) > 1 else "") for name, n in names.items())


def rivals(runs: Runs, *names: str) -> list[str]:
    return [percent(runs, "whole.accuracy" if name == "whole" else f"baselines.{name}") for name in names]


def training_rows(runs: Runs) -> str:
    return f"{runs[0]['sizes']['train']:,}"


def verdict(runs: Runs, target: float, most_chunks: float) -> str:
    misses = ["accuracy"] * (100 * mean(runs, "agent.accuracy") < target)
    misses += ["chunks"] * (mean(runs, "agent.chunks") > most_chunks)
    return f"{target}: " + (f"**missed** ({', '.join(misses)})" if misses else "met")


def title(*parts: str) -> str:
    return ", ".join(NAMES.get(part, part.upper()) for part in parts)


def table(header: str, rows: Iterable[Iterable[Any]]) -> str:
    columns = header.split("|")
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [columns, ["---"] * len(columns), *rows])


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
        most = MOST_CHUNKS[cell[0]] if cell[2] == "r1" else mean(runs, "whole.chunks") + 1.001
        rows.append(
            [
                title(*cell),
                training_rows(runs),
                f"**{accuracy(runs)}**",
                chunks(runs),
                habit(runs),
                *rivals(runs, "whole"),
                results.tfidf(runs),
                f"{THESIS[cell]} ({THESIS_WHOLE[cell]})",
                verdict(runs, TARGETS[cell], most),
            ]
        )
    return table("cell|training rows|agent|chunks|behaviour|whole|TF-IDF|thesis (its whole)|our target", rows)


def baselines(results: Results) -> str:
    names = "first", "spread", "confidence", "replay"
    cells = {cell: results.seeds(*cell) for cell in CELLS}
    rows = [[title(*cell), each_seed(runs), *rivals(runs, *names)] for cell, runs in cells.items()]
    return table("|".join(["cell", "agent, each seed", *names]), rows)


def costs(results: Results) -> str:
    rows = []
    for cell in CELLS:
        runs, times = results.seeds(*cell), results.files["benchmark"]["-".join(cell)]
        mine, whole = mean(runs, "agent.flops"), mean(runs, "whole.flops")
        ratios = [f"{ratio:.2f}" for ratio in (mine / whole, times["train"], times["predict"])]
        rows.append([title(*cell), f"{mine / 1e6:,.1f}", f"{whole / 1e6:,.1f}", *ratios, times["texts"]])
    return table("cell|MFLOPs, agent|MFLOPs, whole|FLOPs ratio|time to train|time to predict|texts timed", rows)


def defaults(results: Results) -> str:
    commands = {"toy": "no flags", "default": "`--dataset agnews --extractor distilbert`"}
    rows = [
        [command, "{train:,} and {test:,}".format(**runs[0]["sizes"]), each_seed(runs)]
        + rivals(runs, "whole", "confidence")
        for name, command in commands.items()
        for runs in [results.seeds(name)]
    ]
    return table("flags|training and test texts|agent, each seed|whole|confidence", rows)


def sweep(results: Results, dataset: str) -> Runs:
    return [results.seeds("alpha", dataset, alpha)[0] for alpha in plan.ALPHAS[dataset]]


def study(dataset: str) -> str:
    return f"{title(dataset, plan.STUDIES[dataset]['extractor'])}, {plan.STUDIES[dataset]['train_size']:,} rows"


def alphas(results: Results) -> str:
    rows = [
        [study(dataset), run["config"]["alpha"], each_seed([run]), habit([run])]
        for dataset in plan.ALPHAS
        for run in sweep(results, dataset)
    ]
    return table("cell|α|agent|behaviour", rows)


def ablations(results: Results) -> str:
    groups = {name: [results.seeds("ablation", task, name) for task in ("toy", "imdb")] for name in ABLATIONS}
    rows = [[ABLATIONS[name], *(f(runs) for runs in both for f in (each_seed, habit))] for name, both in groups.items()]
    return table(f"setting|toy|behaviour|{study('imdb')}|behaviour", rows)


def habits(results: Results) -> str:
    found = Counter(run["agent"]["behaviour"]["name"] for run in results.files.values() if "agent" in run)
    names = ["First-Chunk Focus", "Full-Read Tendency", "Skip-Twice Strategy", None]
    return table("behaviour|runs on this page", [[name or "none of these", found[name]] for name in names])


def free(results: Results) -> str:
    names = "whole", "confidence", "shuffled", "backwards", "replay"
    rows = [
        [title(extractor), training_rows(runs), f"**{accuracy(runs)}**", chunks(runs), each_seed(runs)]
        + [*rivals(runs, *names), results.tfidf(runs), verdict(runs, target, MOST_CHUNKS["imdb"])]
        for extractor, target in FREE_TARGETS.items()
        for runs in [results.seeds("free", extractor)]
    ]
    return table("|".join(["IMDB|training rows|agent|chunks|each seed", *names, "TF-IDF|our target"]), rows)


def finetuned(results: Results) -> str:
    rows = []
    for dataset in plan.DATASETS:
        runs = results.seeds("finetuned", dataset)
        config, names = runs[0]["config"], ("whole", "confidence", "shuffled", "backwards")
        figures = [rivals(runs, name)[0] if name in ["whole", *runs[0]["baselines"]] else "" for name in names]
        rows.append(
            [
                f"{title(dataset, config['extractor'])}, `--moves {config['moves']}`",
                training_rows(runs),
                f"**{accuracy(runs)}**",
                chunks(runs),
                *figures,
                results.tfidf(runs),
                f"{100 * results.files['tfidf'][f'{dataset}-all']:.1f}",
                verdict(runs, FINETUNED_TARGETS[dataset], MOST_CHUNKS[dataset]),
            ]
        )
    header = "seed 0|training rows|agent|chunks|whole|confidence|shuffled|backwards|TF-IDF|TF-IDF, all rows|our target"
    return table(header, rows)


def speed(results: Results) -> str:
    bench = results.files["benchmark"]["prediction"]
    rates, peaks = bench["texts_a_second"], bench["peak_megabytes"]
    words = {"agent": "the agent", "whole": "the encoder on whole texts", "pipeline": "`transformers.pipeline`"}
    rows = [[words[n], f"{rates[n]:.1f}", f"{rates['agent'] / rates[n]:.2f}", f"{peaks[n]:,.0f}"] for n in words]
    share = rates["agent"] / rates["whole"] / bench["flops_ratio"]
    return table("reader|texts a second|the agent's speed-up|peak memory so far, MB", rows) + (
        f"\n\nOn {bench['texts']} test reviews, in {bench['precision']}, on {results.files['benchmark']['threads']} "
        f"threads, the agent read {bench['chunks']:.2f} chunks a text. Whole texts take {bench['flops_ratio']:.2f} "
        f"times its FLOPs, and its speed-up is {share:.0%} of that. It spent {bench['outside']:.1%} of its time "
        "outside the tokeniser and the encoder."
    )


def traces(results: Results) -> str:
    quotes = []
    for trace in results.files["traces"]:
        order = {chunk: step for step, chunk in enumerate(trace["chunks"], 1)}
        pieces = [f"**({order[i]}) {piece}**" if i in order else piece for i, piece in enumerate(trace["pieces"])]
        quotes.append(f"> {' '.join(pieces)}\n>\n> Answer: `{trace['label']}`, {trace['confidence']:.0%} sure.")
    return "\n\n".join(quotes)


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


def headline(results: Results) -> str:
    settings = {
        "IMDB, CNN, `--moves any`": ("free", "cnn"),
        "IMDB, CNN": ("imdb", "cnn", "r1"),
        "IMDB, RoBERTa, `--moves any --finetune`": ("finetuned", "imdb"),
        "AG News, DistilBERT": ("agnews", "distilbert", "r1"),
        "AG News, DistilBERT, `--finetune`": ("finetuned", "agnews"),
    }
    thesis = {"-".join(cell): best for cell, best in THESIS.items()}
    rows = [
        [name, training_rows(runs), len(runs), f"**{accuracy(runs)}**", chunks(runs)]
        + [*rivals(runs, "whole", "confidence"), results.tfidf(runs), thesis.get("-".join(parts), "")]
        for name, parts in settings.items()
        for runs in [results.seeds(*parts)]
    ]
    header = "R1|training rows|seeds|agent|chunks read|reading it all|in order, until sure|TF-IDF|thesis"
    return table(header, rows)


def machine(results: Results) -> str:
    runs = [run for run in results.files.values() if "machine" in run]
    kinds = Counter("{processor}, {threads} thread(s), torch {torch}".format(**run["machine"]) for run in runs)
    precisions = {run["config"]["precision"] for run in runs if run["config"]["extractor"] != "cnn"}
    counts = "; ".join(f"{n} runs on {kind}" for kind, n in kinds.items())
    return f"Hardware: {counts}. Encoders ran in {' and '.join(sorted(precisions))}."


BLOCKS: list[Callable[[Results], str]] = [
    accuracies,
    baselines,
    costs,
    defaults,
    alphas,
    ablations,
    habits,
    free,
    finetuned,
    speed,
    traces,
    coursework,
    coursework_hard,
    coursework_news,
    headline,
    machine,
]
