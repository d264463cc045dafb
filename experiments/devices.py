"""What each device of training is worth: skim with that device switched off, and all else as it is.

    PYTHONPATH=. python experiments/devices.py TASK OUT.json [DEVICE ...]

TASK is toy, agnews, court, ohsumed or verdicts. The figures are the agent's on validation texts, since they decide
which devices stay. Each run is written as it ends, and those that OUT.json already has are skipped.
"""

import json
import os
import random
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest import mock

import court
import plan
import torch
from results import rounded

import skim
from skim import Figures
from skim_extras.helpers import write_json
from skim_extras.saved import earlier
from skim_extras.studies import rare

OHSUMED = Path(os.environ.get("SKIM_DATA_DIR", ""), "ohsumed")
TASKS: plan.Plan = {
    "toy": {},
    "agnews": dict(dataset="agnews", extractor="distilbert", test_size=1),
    "court": court.SETTINGS,
    "ohsumed": dict(dataset=str(OHSUMED / "train.parquet"), test_file=str(OHSUMED / "test.parquet")),
    "verdicts": {},
}
EVERYTHING = "everything on"
Replacement = tuple[object, str, object]  # what owns a part, the part's name, and what takes its place


def verdicts(count: int, seed: int = 0) -> skim.Rows:
    """Texts of 1 or 24 chunks, in which only the last word matters."""
    chance = random.Random(seed)
    filler = "the report was filed on a day in spring and then sent to an office for review by staff".split()
    rows = []
    for verdict in chance.choices(["approved", "refused"], k=count):
        words = chance.choices(filler, k=20 * chance.choice([1, 24]) - 4)
        rows.append((" ".join([*words, "the claim is", verdict]), verdict))
    return rows


class Device(NamedTuple):
    """How to switch a device off. One that stage 1 doesn't feel shares the reader of the run with everything on."""

    tasks: str  # on which it is tried
    replacements: tuple[Replacement, ...] = ()
    change: Callable[[skim.Agent], None] = lambda agent: None  # to the agent, before stage 2
    is_felt_by_reader: bool = False


def replacing(tasks: str, owner: object = skim, stage: int = 1, **parts: object) -> Device:
    for name in parts:  # skim.py only forwards some of its names, and to patch one of those would change nothing
        assert name in vars(owner), f"{name} isn't defined in {owner}"
    return Device(tasks, tuple((owner, name, part) for name, part in parts.items()), is_felt_by_reader=stage == 1)


def with_settings(tasks: str, **settings: object) -> Device:
    return Device(tasks, change=lambda agent: vars(agent.config).update(settings))


def copy_weights(means: dict[Any, Any], updates: int, epoch_length: int) -> None:
    for weights, mean in means.items():
        mean.data.copy_(weights.data)


def widen_stop_view(agent: skim.Agent) -> None:
    agent.stop_view = slice(None)
    with skim.seeded(agent.config):
        agent.stop_policy[0] = skim.mlp(agent.state_width, 2)[0]


def without_short_cut(classifier: skim.Classifier, summary: torch.Tensor) -> torch.Tensor:
    return (classifier.deep(summary) + classifier.direct.bias) / classifier.temperature  # the bias lifts rare labels


def never_finished(environment: skim.Environment, rows: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
    return torch.ones_like(rows, dtype=torch.bool)


def even_odds(seen: skim.Observation, prior: Any = skim.prior) -> torch.Tensor:
    return prior(replace(seen, left=0 * seen.left))


# Each is tried on the toy and AG News, where it does anything. One that gains nothing there is tried on more.
EVERYWHERE = "toy agnews ohsumed verdicts"
DEVICES = {
    EVERYTHING: Device(" ".join(TASKS)),
    "the warm start": with_settings("toy agnews", cold_start=True),
    "the baseline": with_settings("toy agnews", baseline="none"),
    "the bonus": with_settings("toy agnews", entropy=0.0),
    "the prior": replacing("toy agnews court verdicts", stage=2, prior=even_odds),
    "the end at the last chunk": replacing(EVERYWHERE, skim.Environment, stage=2, is_unfinished=never_finished),
    "the stop policy's narrow view": Device(EVERYWHERE, change=widen_stop_view),
    "the maximum, for a mean": replacing("toy agnews court", Memory=earlier.MeanMemory),
    "the linear layer round the MLP": replacing("toy agnews ohsumed", skim.Classifier, forward=without_short_cut),
    "word dropout": replacing("toy ohsumed", WORD_DROPOUT=0.0),
    "the words' own rate": replacing("toy ohsumed", WORD_RATE=skim.RATE),
    "repeats of rare labels": replacing("ohsumed", rare, copies_of_labels=lambda examples: {}),
    "calibration": replacing("agnews", TEMPERATURES=[1.0]),  # on the toy the best temperature is often 1
    "the running mean of the weights": replacing("toy agnews ohsumed", draw_towards=copy_weights),
}


def with_reader(task: str, seed: int, folder: str) -> skim.Experiment:
    rows = verdicts(280) if task == "verdicts" else None
    experiment = skim.Experiment(skim.Config(**TASKS[task], seed=seed, out=folder), rows)
    experiment.prepare()
    experiment.train_reader()
    return experiment


def measure(experiment: skim.Experiment, device: Device) -> Figures:
    device.change(experiment.reader)  # of which stage 2 trains a copy
    device.change(experiment.untrained)  # or, after a cold start, of this
    experiment.train_agent()
    examples = experiment.data["validation"]
    outcomes = skim.evaluate(experiment.agent, examples)
    figures = {name: skim.score(outcomes, examples)[name] for name in ("accuracy", "f1", "chunks")}
    figures["return"] = fmean(outcome.returns[-1] for outcome in outcomes)
    figures["checksum"] = sum(weights.sum().item() for weights in experiment.agent.stop_policy.parameters())
    return rounded(figures | {"texts": len(examples)})


def main(task: str, out: Path, names: list[str]) -> None:
    found = json.loads(out.read_bytes()) if out.exists() else {}
    if task == "court":
        court.make_tables()
    for seed in plan.SEEDS:
        usual = None
        for name in [EVERYTHING, *names] if names else DEVICES:
            device = DEVICES[name]
            runs = found.get(name, [])
            if not (names or task in device.tasks.split()) or len(runs) > seed:
                continue
            with TemporaryDirectory() as folder, ExitStack() as switched_off:
                if not device.is_felt_by_reader:
                    trained = usual = usual or with_reader(task, seed, f"{folder}/reader")
                for replacement in device.replacements:
                    switched_off.enter_context(mock.patch.object(*replacement))
                if device.is_felt_by_reader:
                    trained = with_reader(task, seed, f"{folder}/reader")
                figures = measure(trained.branch(out=f"{folder}/agent"), device)
            if name != EVERYTHING and figures == found[EVERYTHING][seed]:
                sys.exit(f"switching off {name} changed nothing on {task}")
            found[name] = [*runs, figures]
            write_json(out, found)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
