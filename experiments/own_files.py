"""Does training work away from the benchmarks? Long texts, many labels, few rows and a rare label, by default.

    PYTHONPATH=. python experiments/own_files.py OUT.json [NAME ...]

OHSUMED, BBC and Banking77 are read from their folders in $SKIM_DATA_DIR. The other files are samples of a benchmark's
training texts. Their own test split is too small to measure with, so they are tested on more of the benchmark's texts.
Each run is written as it ends, and those that OUT.json already has are skipped.
"""

import json
import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import plan
import tfidf
from devices import verdicts
from results import rounded

import skim
from skim_extras.helpers import this_machine, write_json

Task = tuple[dict[str, Any], skim.Rows | None, skim.Rows | None]  # settings, the file's rows, and other test rows


def published(name: str, suffix: str, seed: int) -> Task:
    folder = Path(os.environ.get("SKIM_DATA_DIR", ""), name)
    return dict(dataset=str(folder / f"train.{suffix}"), test_file=str(folder / f"test.{suffix}")), None, None


def sample(dataset: str, count: int, seed: int) -> Task:
    """Each seed gets other rows, since they matter more than the weights do."""
    splits, _, _ = skim.load_data(skim.Config(dataset=dataset, train_size="all", test_size=2000))
    return {}, splits["train"][seed * count : (seed + 1) * count], splits["test"]


def verdicts_last(count: int, seed: int) -> Task:
    return {}, verdicts(count, seed), verdicts(500, seed=100)


def rare(seed: int) -> Task:
    """Business news, as 2% of 3,000 items and of 10,000 others to test on. Each seed gets other training rows."""
    splits, _, _ = skim.load_data(skim.Config(dataset="agnews", train_size="all"))
    business = [(text, "rare") for text, label in splits["train"] if label == "Business"]
    others = [(text, "common") for text, label in splits["train"] if label != "Business"]
    rows = others[2940 * seed : 2940 * (seed + 1)] + business[60 * seed : 60 * (seed + 1)]
    return {}, rows, others[-9800:] + business[-200:]


RARE = "3,000 AG News items at 98 to 2"
TASKS: dict[str, Callable[[int], Task]] = {
    "OHSUMED": partial(published, "ohsumed", "parquet"),
    "BBC": partial(published, "bbc", "parquet"),
    "Banking77": partial(published, "banking77", "csv"),
    "500 IMDB reviews": partial(sample, "imdb", 500),
    "500 AG News items": partial(sample, "agnews", 500),
    "280 verdicts": partial(verdicts_last, 280),
    RARE: rare,
}


def measure(task: Task, seed: int) -> dict[str, Any]:
    settings, rows, test = task
    with TemporaryDirectory() as folder:
        config = skim.Config(**settings, seed=seed, out=folder)
        experiment = skim.Experiment(config, rows)
        splits, _, _ = skim.load_data(config, rows)
        if test:
            splits["test"] = test
            experiment.data["test"] = skim.to_examples(experiment.untrained, test)
        experiment.train_reader()
        experiment.train_agent()
        figures = experiment.compare("test")
    del figures["confidence_curve"], figures["agent"]["recalls"]  # which no table shows
    sizes = {split: len(rows) for split, rows in splits.items()}
    texts, labels = tfidf.columns(splits["test"])
    figures |= dict(seed=seed, sizes=sizes, machine=this_machine(), tfidf=tfidf.train(splits).score(texts, labels))
    if "rare" in labels:
        lines = experiment.agent.predict(texts)
        mine = [line["label"] for line in lines]
        theirs = tfidf.train(splits, balanced=True).predict(texts)
        figures["rare"] = dict(agent=finds(mine, labels), tfidf=finds(theirs, labels))
        figures["rare"]["confidence"] = fmean([line["confidence"] for line in lines if line["label"] == "rare"] or [0])
    return figures


def finds(answers: Iterable[str], labels: list[str]) -> dict[str, int]:
    truths = [label for answer, label in zip(answers, labels) if answer == "rare"]
    return dict(named=len(truths), right=truths.count("rare"))


def main(out: Path, names: list[str]) -> None:
    found = json.loads(out.read_bytes()) if out.exists() else {}
    for name in names or TASKS:
        runs = found.setdefault(name, [])
        for seed in plan.SEEDS[len(runs) :]:
            runs.append(rounded(measure(TASKS[name](seed), seed)))
            write_json(out, {name: found[name] for name in TASKS if found.get(name)})


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
