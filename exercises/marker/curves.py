"""Trains every solution on several seeds, and records the results: on the toy, or on the harder toy."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lab
import torch
from support.comparisons import hard

from marker.catalogue import COURSE, FILES, load
from skim_extras.helpers import write_text

Row = dict[str, Any]


def read(path: Path) -> dict[str, list[dict[str, Any]]]:
    """The runs recorded so far. Raises ValueError if the file holds anything else."""
    runs = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    lists = isinstance(runs, dict) and all(isinstance(rows, list) for rows in runs.values())
    if not lists or not all(isinstance(row, dict) and "seed" in row for rows in runs.values() for row in rows):
        raise ValueError("it doesn't hold curves")
    return runs


def write(runs: dict[str, list[dict[str, Any]]], path: Path) -> None:
    """One run to a line. The file is replaced whole, so an interruption loses only the run in progress."""
    parts = [f"{json.dumps(name)}: [\n " + ",\n ".join(map(json.dumps, rows)) + "]" for name, rows in runs.items()]
    write_text(path, "{" + ",\n".join(parts) + "}\n")


def on_the_toy(train: Callable[[int], lab.Run], seed: int) -> Row:
    agent, curve = train(seed)
    accuracy, chunks = lab.measure(agent, "test")
    points = [[played, round(share, 4), round(read, 3)] for played, share, read in curve]
    return dict(accuracy=accuracy, chunks=chunks, curve=points)


def on_the_harder_toy(train: Callable[[int], hard.Run], seed: int) -> Row:
    agent, curve = train(seed)
    mean_return, accuracy, chunks = (round(figure, 4) for figure in hard.measure(agent, "test"))
    points = [[round(figure, 4) for figure in point] for point in curve]
    best_return = round(hard.best_return(), 4)
    return dict(accuracy=accuracy, chunks=chunks, mean_return=mean_return, best_return=best_return, curve=points)


def methods(study: str) -> dict[str, Callable[[int], Row]]:
    """What to run for each seed, by name."""
    easy: dict[str, Callable[[int], Row]] = {"REINFORCE": partial(on_the_toy, lab.reinforce)}
    harder: dict[str, Callable[[int], Row]] = {}
    for number, file in FILES.items():
        solution = load(COURSE / file)
        for name, train in getattr(solution, "ALGORITHMS", {}).items():  # the lecture's systems have toys of their own
            easy[name] = partial(on_the_toy, train)
        for name, train in getattr(solution, "HARD", {}).items():
            harder[f"{number}: {name}"] = partial(on_the_harder_toy, train)
    return easy if study == "toy" else harder


def timed(work: Callable[[int], Any], seed: int) -> tuple[Any, float]:
    started = time.process_time()
    return work(seed), time.process_time() - started


def record(runs: dict[str, list[Row]], path: Path, study: str = "toy") -> None:
    """Adds the runs that are missing, and saves after each."""
    write(runs, path)  # a path that can't be written should fail now, and not after the first run
    torch.set_num_threads(1)
    named = methods(study)
    for seed in range(hard.SEEDS):
        missing = [name for name in named if all(row["seed"] != seed for row in runs.get(name, []))]
        # The toy's reader is trained once, and charged to each user. The harder toy's is charged to its first.
        reader_seconds = timed(lab.shared_reader, seed)[1] if missing and study == "toy" else 0
        for name in missing:
            uses = lab.shared_reader.cache_info().hits
            figures, seconds = timed(named[name], seed)
            if lab.shared_reader.cache_info().hits > uses:
                seconds += reader_seconds
            row = dict(seed=seed, cpu_seconds=round(seconds, 1), **figures)
            runs.setdefault(name, []).append(row)
            write(runs, path)
            missed = study == "toy" and not lab.reaches_mark(row["accuracy"], row["chunks"])
            summary = "{accuracy:.1%} at {chunks:.2f} chunks, {cpu_seconds:.0f} CPU s".format(**row)
            print(f"{name}, seed {seed}: {summary}{', a miss' * missed}", flush=True)
