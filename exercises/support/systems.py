"""What assignments 9 to 13 share: their datasets, a training loop, the command line and the report.

A system's file ends on `systems.main(experiment, DATASET)`, where `experiment(options)` gives a `Report`.
"""

import argparse
import functools
import itertools
import os
import random
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

import skim
from skim import progress_bar
from skim_extras.helpers import share_of_rate, this_machine, write_json, write_text
from skim_extras.saved.claims import claim_folder, release
from skim_extras.settings import has_bfloat16
from skim_extras.terminal import as_a_command, printable
from support import console
from support.memory import peak_bytes

Row = TypeVar("Row")

# ---- Datasets ------------------------------------------------------------------------------------


class Source(NamedTuple):
    hub_id: str
    splits: tuple[str, ...]
    columns: dict[str, str]  # our name for each, and the hub's


SOURCES = {
    "headlines": Source("sh0416/ag_news", ("train", "test"), dict(text="description", summary="title")),
    "squad": Source(
        "rajpurkar/squad", ("train", "validation"), dict(context="context", question="question", answers="answers")
    ),
    "dialogues": Source("OpenRL/daily_dialog", ("train", "test"), dict(turns="dialog")),
}


def load(name: str) -> dict[str, Any]:
    """Each split, as a `datasets.Dataset`. From the folder `name` in SKIM_DATA_DIR or, if that is unset, the hub."""
    return load_from(name, os.environ.get("SKIM_DATA_DIR", ""))


@functools.cache
def load_from(name: str, folder: str) -> dict[str, Any]:
    import datasets  # slow to import, and the toys don't need it

    datasets.disable_progress_bars()
    source = SOURCES[name]
    place = Path(os.path.expanduser(folder), name) if folder else source.hub_id
    remedy = f"set SKIM_DATA_DIR to a folder with a copy in {name}/, or leave out --dataset for the toy"
    try:
        loaded = datasets.load_dataset(place if isinstance(place, str) else str(place.resolve(strict=True)))
    except Exception as error:  # the library has many kinds
        raise skim.SkimError(f"can't load {place} ({textwrap.shorten(str(error), 160)}): {remedy}") from error
    splits = {}
    for split in source.splits:
        if split not in loaded:
            raise skim.SkimError(f"{place} has no {split} split: {remedy}")
        rows = loaded[split]
        for ours, theirs in source.columns.items():
            if ours in rows.column_names:
                continue
            if theirs not in rows.column_names:
                raise skim.SkimError(f"{place} has no column '{ours}': {remedy}")
            rows = rows.rename_column(theirs, ours)
        splits[split] = rows
    return splits


def hold_out(rows: Sequence[Row], count: int) -> tuple[list[Row], list[Row]]:
    """The rows to train on, and `count` others for validation: a fifth at most, and the same on every seed."""
    shuffled = random.Random(0).sample(list(rows), len(rows))
    count = min(count, len(rows) // 5)
    if not count:
        raise skim.SkimError(f"only {len(rows)} training rows can be used, which is too few: check the data's copy")
    return shuffled[count:], shuffled[:count]


# ---- Training ------------------------------------------------------------------------------------

POOL = 50  # batches that are sorted by length together
WARM_UP = 0.05  # the share of a stage's updates over which its learning rate rises
WATCHED = 250  # validation texts behind each point of a learning curve, at most


def set_seed(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)


def fastest_precision() -> str:
    return "bfloat16" if has_bfloat16("cpu") else "float32"


def batches(rows: Sequence[Row], size: int, length: Callable[[Row], Any], seed: int) -> Iterator[list[Row]]:
    """Batches without end, each of rows of like length, so that little is padding. A seed gives one order."""
    shuffler = random.Random(seed)
    while True:
        shuffled = shuffler.sample(list(rows), len(rows))
        for start in range(0, len(rows), POOL * size):
            pool = sorted(shuffled[start : start + POOL * size], key=length)
            cut = [pool[first : first + size] for first in range(0, len(pool), size)]
            yield from shuffler.sample(cut, len(cut))


class Curve:
    """Learning curves. `probe(model)` gives a few figures from validation texts, several times in each stage."""

    def __init__(self, probe: Callable[[Any], dict[str, float]], parts: int = 8) -> None:
        self.probe = probe
        self.parts = parts  # of a stage. It is measured at its start, and after each.
        self.points: list[dict[str, Any]] = []

    def visit(self, stage: str, model: Any, done: int, updates: int) -> None:
        if done not in {part * updates // self.parts for part in range(self.parts + 1)}:
            return
        was_training = model.training
        with torch.no_grad(), torch.random.fork_rng(devices=[]):  # being watched must change nothing in the training
            torch.manual_seed(0)
            figures = self.probe(model.eval())
        model.train(was_training)
        self.points.append(dict(stage=stage, update=model.earlier_updates + done) | figures)


def fit(
    stage: str,
    model: Any,
    objective: Callable[[Any, Any], Tensor],  # objective(model, batch) gives the loss
    batches: Iterator[Any],
    updates: int,
    rate: float,  # Adam's learning rate rises to this, and then falls in a line to 0
    dropout: bool = True,
    curve: Curve | None = None,
) -> None:
    """One stage of training, with a progress bar. It leaves the model ready for evaluation."""
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    model.train(dropout)
    model.earlier_updates = getattr(model, "earlier_updates", 0)  # a copy's curve goes on from its original's
    if curve:
        curve.visit(stage, model, 0, updates)
    for done, batch in zip(progress_bar(range(updates), stage), itertools.islice(batches, updates)):
        optimizer.param_groups[0]["lr"] = rate * share_of_rate(done, updates, WARM_UP)
        skim.update(optimizer, objective(model, batch))
        if curve:
            curve.visit(stage, model, done + 1, updates)
    model.earlier_updates += updates
    model.eval()


def in_parts(name: str, rows: Sequence[Row], size: int) -> Iterator[Sequence[Row]]:
    """All the rows in their order, `size` at a time, with a progress bar."""
    for start in progress_bar(range(0, len(rows), size), name):
        yield rows[start : start + size]


# ---- The report ----------------------------------------------------------------------------------

WIDTH = 110  # of a printed line


@dataclass
class Report:
    systems: dict[str, dict[str, float]]  # each system's figures. A share is a fraction, and prints as a percentage.
    sizes: dict[str, int]  # of the splits
    samples: list[dict[str, str]]  # a few inputs, each with every system's output. They stay out of result.json.
    not_shares: tuple[str, ...] = ()  # the figures that print as plain numbers
    legend: str = ""  # printed under the table
    details: dict[str, Any] = field(default_factory=dict)  # more for result.json, such as the settings
    yardsticks: dict[str, dict[str, float]] = field(default_factory=dict)  # more rows, such as people's own figures
    curve: list[dict[str, Any]] = field(default_factory=list)  # a Curve's points


def table(report: Report) -> str:
    rows = report.systems | {f"({name})": row for name, row in report.yardsticks.items()}
    figures = list(dict.fromkeys(figure for row in rows.values() for figure in row))
    cells = [["", *figures]]
    for system, row in rows.items():
        shown = {name: format(value, "z.2f" if name in report.not_shares else ".1%") for name, value in row.items()}
        cells.append([system, *(shown.get(figure, "-") for figure in figures)])
    first, *widths = (max(map(len, column)) for column in zip(*cells))
    lines = [name.ljust(first) + "".join(map(str.rjust, row, [width + 2 for width in widths])) for name, *row in cells]
    return "\n".join(lines)


def side_by_side(sample: dict[str, str]) -> str:
    """Each text beside its label. A line break in a text is kept."""
    margin = max(map(len, sample)) + 2
    lines = []
    for label, text in sample.items():
        parts = [printable(part) for part in text.split("\n")]
        wrapped = [line for part in parts for line in textwrap.wrap(part, WIDTH - margin) or [""]]
        lines += [start.ljust(margin) + line for start, line in itertools.zip_longest([label], wrapped, fillvalue="")]
    return "\n".join(line.rstrip() for line in lines)


def result(report: Report, options: "Options") -> dict[str, Any]:
    return dict(
        dataset=options.dataset,
        seed=options.seed,
        split=options.split,
        systems=report.systems,
        yardsticks=report.yardsticks,
        sizes=report.sizes,
        details=report.details,
        curve=report.curve,
        cpu_seconds=round(time.process_time(), 1),
        peak_memory_bytes=peak_bytes(),
        machine=this_machine(),
    )


# ---- The command line ----------------------------------------------------------------------------


class Options(NamedTuple):
    dataset: str = "toy"
    seed: int = 0
    split: str = "test"  # the one to report on: "validation" while settings are being chosen
    out: str = ""


def parse(dataset: str, argv: list[str] | None) -> Options:
    parser = argparse.ArgumentParser(description="Trains and compares the systems that the top of this file describes.")
    where = f"{dataset} comes from SKIM_DATA_DIR/{dataset} or, if that variable is unset, from the Hugging Face hub"
    parser.add_argument("--dataset", choices=["toy", dataset], default="toy", help=f"(default: toy) {where}")
    parser.add_argument("--seed", type=int, default=0, choices=range(1000), metavar="N", help="0 to 999 (default: 0)")
    parser.add_argument("--out", default="", metavar="DIR", help="for result.json (default: a new folder in runs/)")
    tuning = "the split to report on. Choose settings on validation. (default: test)"
    parser.add_argument("--split", choices=["validation", "test"], default="test", help=tuning)
    return Options(**vars(console.parse(parser, argv)))


def run(experiment: Callable[[Options], Report], options: Options) -> None:
    if options.dataset in SOURCES:
        load(options.dataset)  # missing data, like a folder in use, must stop the run before it trains
    folder, claim = claim_folder(options.out, options.dataset)
    print(f"{options.dataset}, seed {options.seed}: training...", flush=True)
    set_seed(options.seed)
    try:
        report_on(experiment(options), options, folder)
    finally:
        release(folder, claim)
        if not options.out and not any(folder.iterdir()):
            folder.rmdir()  # a student's failed tries shouldn't fill runs/ with empty folders


def report_on(report: Report, options: Options, folder: Path) -> None:
    samples = "\n\n".join(map(side_by_side, report.samples))
    sizes = ", ".join(f"{count:,} {split}" for split, count in report.sizes.items())
    try:
        print(f"\n{samples}\n\n{options.dataset} ({sizes}), on the {options.split} split\n{table(report)}")
        print(textwrap.fill(report.legend, WIDTH), flush=True)
    finally:  # a reader who has closed the pipe must not cost the run its result
        write_json(folder / "result.json", result(report, options), indent=1)
        write_text(folder / "samples.txt", f"{samples}\n")
    print(f"Wrote result.json and samples.txt to {folder}")


def main(experiment: Callable[[Options], Report], dataset: str, argv: list[str] | None = None) -> None:
    """Runs `experiment` on the toy or on `dataset`."""
    with as_a_command():
        run(experiment, parse(dataset, argv))
