"""Reads a folder of result files, and words their figures for the tables and pictures."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from functools import reduce
from operator import getitem
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import court

import skim
from skim_extras.studies.thesis import as_flags

Runs = list[dict[str, Any]]
NAMES = {
    "toy": "the toy",
    court.SETTINGS["dataset"]: "Court",
    "imdb": "IMDB",
    "agnews": "AG News",
    "ohsumed": "OHSUMED",
    "cnn": "CNN",
    "distilbert": "DistilBERT",
    "roberta": "RoBERTa",
}


class Results:
    def __init__(self, folder: Path) -> None:
        self.files = {path.stem: json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json"))}

    def seeds(self, *parts: Any) -> Runs:
        """The runs of one setting, such as ("imdb", "cnn", "r1")."""
        return [run for name, run in self.files.items() if name.rpartition("-s")[0] == "-".join(map(str, parts))]

    def tfidf(self, runs: Runs) -> str:
        """TF-IDF's accuracy, with the training and test texts of these runs."""
        accuracy = self.files.get("tfidf", {}).get(texts_of(runs[0]["config"]))
        return "" if accuracy is None else f"{100 * accuracy:.1f}"


def texts_of(config: dict[str, Any]) -> str:
    """A name for the texts that a run with these settings learns from and is tested on."""
    return "-".join(str(config[name]) for name in ("dataset", "train_size", "finetune_size", "test_size"))


def rounded(value: Any) -> Any:
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 5))


def command(run: dict[str, Any]) -> str:
    """What repeats a run, but for its seed. Sizes and α are always given, since their defaults may change."""
    config = run["config"]
    if config["dataset"] == court.SETTINGS["dataset"]:
        return "./run_all.sh court"
    chosen = {name: config[name] for name in ("dataset", "extractor", "alpha")}  # what other defaults follow
    defaults = asdict(skim.Config(**chosen, device="cpu").resolved())
    always = ["dataset", "extractor", "train_size", "test_size"] + ["alpha"] * (config["reward"] == "r1")
    never = ["seed", "device", "precision", "out", "data_dir"]
    names = [name for name in config if name in always or name not in never and config[name] != defaults[name]]
    names.sort(key=lambda name: name not in ("dataset", "extractor"))
    return f"python skim.py {as_flags({name: config[name] for name in names})}"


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


def title(*parts: str) -> str:
    return ", ".join(NAMES.get(part, part.capitalize()) for part in parts)


def table(header: str, rows: Iterable[Iterable[Any]]) -> str:
    columns = header.split("|")
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [columns, ["---"] * len(columns), *rows])
