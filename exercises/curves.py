"""Trains every solution on five seeds, and records the learning curves."""

import json
import time
from pathlib import Path
from typing import Any

import grade
import lab
import torch

SEEDS = range(5)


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
    partial = path.with_name(path.name + ".part")
    partial.write_text("{" + ",\n".join(parts) + "}\n", encoding="utf-8")
    partial.replace(path)


def record(runs: dict[str, list[dict[str, Any]]], path: Path) -> None:
    """Adds the runs that are missing, and saves after each."""
    write(runs, path)  # a path that can't be written should fail now, and not after the first run
    torch.set_num_threads(1)
    algorithms: dict[str, Any] = {"REINFORCE": lab.reinforce}
    for file in grade.FILES.values():
        algorithms |= grade.load(grade.HERE / file).ALGORITHMS
    for seed in SEEDS:
        reader_seconds = 0.0
        for name, train in algorithms.items():
            if any(row["seed"] == seed for row in runs.get(name, [])):
                continue
            if not reader_seconds:
                started = time.process_time()
                lab.shared_reader(seed)
                reader_seconds = time.process_time() - started
            uses, started = lab.shared_reader.cache_info().hits, time.process_time()
            agent, curve = train(seed)
            seconds = time.process_time() - started
            if lab.shared_reader.cache_info().hits > uses:  # the reader is trained once, and charged to each user
                seconds += reader_seconds
            accuracy, chunks = lab.measure(agent, "test")
            points = [[played, round(share, 4), round(read, 3)] for played, share, read in curve]
            row = dict(seed=seed, accuracy=accuracy, chunks=chunks, cpu_seconds=round(seconds, 1), curve=points)
            runs.setdefault(name, []).append(row)
            write(runs, path)
            miss = "" if lab.reaches_mark(accuracy, chunks) else ", a miss"
            print(f"{name}, seed {seed}: {accuracy:.1%} at {chunks:.2f} chunks, {seconds:.0f} CPU s{miss}", flush=True)
