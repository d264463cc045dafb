"""What each device of training is worth: skim with that device switched off, and all else as it is.

    python experiments/devices.py TASK OUT.json [DEVICE ...]

TASK is toy, agnews, ohsumed or reviews. The figures are the agent's on validation texts, since they decide which
devices stay. Each run is written as it ends, and those that OUT.json already has are skipped.
"""

import json
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest import mock

import plan
from results import rounded
from torch import Tensor, nn

import skim
from skim import Figures
from skim_extras.helpers import write_json
from skim_extras.saved import earlier

OHSUMED = Path(os.environ.get("SKIM_DATA_DIR", ""), "ohsumed")
TASKS: plan.Plan = {
    "toy": {},
    "agnews": dict(dataset="agnews", extractor="distilbert"),
    "ohsumed": dict(dataset=str(OHSUMED / "train.parquet"), test_file=str(OHSUMED / "test.parquet")),
    "reviews": dict(dataset="imdb", train_size=500),  # a small file, on which only one device is tried
}
USUAL = ("toy", "agnews", "ohsumed")
EVERYTHING = "everything on"


Replacement = tuple[object, str, object]  # what owns a part, the part's name, and what takes its place


class Device(NamedTuple):
    """How to switch a device off. One that stage 1 doesn't feel shares the reader of the run with everything on."""

    replacements: tuple[Replacement, ...] = ()
    change: Callable[[skim.Agent], None] = lambda agent: None  # to the agent, before stage 2
    is_felt_by_reader: bool = False
    tasks: tuple[str, ...] = USUAL  # on which it does something, and is tried


def in_stage_1(tasks: tuple[str, ...] = USUAL, **parts: object) -> Device:
    replacements = tuple((skim, name, part) for name, part in parts.items())
    return Device(replacements, is_felt_by_reader=True, tasks=tasks)


def in_stage_2(owner: object = skim, **parts: object) -> Device:
    return Device(tuple((owner, name, part) for name, part in parts.items()))


def with_settings(**settings: object) -> Device:
    return Device(change=lambda agent: vars(agent.config).update(settings))


class LSTMAlone(earlier.Memory):
    def __init__(self, inputs: int, kind: str) -> None:
        super().__init__(inputs, kind)
        self.width = skim.LSTM_WIDTH


def copy_weights(agent: skim.Agent, average: skim.Agent, updates: int, epoch_length: int) -> None:
    for weights, mean in zip(agent.parameters(), average.parameters()):
        if weights.grad is not None:
            mean.data.copy_(weights.data)


def widen_stop_view(agent: skim.Agent) -> None:
    agent.stop_view = slice(None)
    with skim.seeded(agent.config):
        agent.stop_policy = skim.mlp(agent.state_width, 2)
    agent.lean()


def remove_leanings(agent: skim.Agent) -> None:
    for policy in agent.stop_policy, agent.next_policy:
        nn.init.zeros_(policy[-1].bias)


def weigh_evenly(episodes: skim.Episodes) -> Tensor:
    return episodes.mask / episodes.mask.sum(1, keepdim=True)


def joint_entropy(policy: Tensor, actions: Tensor) -> Tensor:
    return skim.entropy(policy)


WITH_CNN = ("toy", "ohsumed")
DEVICES = {
    EVERYTHING: Device(tasks=tuple(TASKS)),
    "the warm start": with_settings(cold_start=True),
    "the baseline": with_settings(baseline="none"),
    "the entropy bonus": with_settings(entropy=0.0),
    "the entropy of each choice": in_stage_2(entropy_of_choices=joint_entropy),
    "the leanings": Device(change=remove_leanings),
    "the end at the last chunk": in_stage_2(skim.Environment, is_unfinished=earlier.Environment.is_unfinished),
    "the stop policy's narrow view": Device(change=widen_stop_view),
    "the policies' own texts": in_stage_1(tuple(TASKS), share_out=lambda examples: (examples, examples), PASSES=1),
    "the mean round the LSTM": in_stage_1(Memory=LSTMAlone),
    "the linear layer round the MLP": in_stage_1(Classifier=earlier.Classifier),
    "the last step's weight": in_stage_1(weigh_steps=weigh_evenly),
    "no ReLU in the CNN": in_stage_1(WITH_CNN, CNN=earlier.CNN),
    "word dropout": in_stage_1(WITH_CNN, WORD_DROPOUT=0.0),
    "dropout": in_stage_1(DROPOUT=0.0),
    "the words' own rate": in_stage_1(WITH_CNN, WORD_RATE=skim.RATE),
    "repeats of rare labels": in_stage_1(("ohsumed",), copies_of_labels=lambda examples: {}),
    "calibration": in_stage_1(calibrate=lambda reader, examples, copies: None),
    "the running mean of the weights": in_stage_1(draw_towards=copy_weights),
}


def with_reader(task: str, seed: int, folder: str) -> skim.Experiment:
    experiment = skim.Experiment(skim.Config(**TASKS[task], seed=seed, out=folder))
    experiment.prepare()
    experiment.train_reader()
    return experiment


def measure(experiment: skim.Experiment, device: Device) -> Figures:
    device.change(experiment.reader)  # of which stage 2 trains a copy
    experiment.train_agent()
    examples = experiment.data["validation"]
    outcomes = skim.evaluate(experiment.agent, examples)
    agent = skim.score(outcomes, examples)
    whole = skim.score(skim.read_whole(experiment.reader, examples), examples)
    mean_return = fmean(outcome.returns[-1] for outcome in outcomes)
    figures = {name: agent[name] for name in ("accuracy", "f1", "chunks")}
    return figures | {"return": mean_return, "whole": whole["accuracy"], "texts": len(examples)}


def main(task: str, out: Path, names: list[str]) -> None:
    found = json.loads(out.read_bytes()) if out.exists() else {}
    for seed in plan.SEEDS:
        usual = None
        for name in names or DEVICES:
            device = DEVICES[name]
            runs = found.get(name, [])
            if task not in device.tasks or len(runs) > seed:
                continue
            with TemporaryDirectory() as folder, ExitStack() as switched_off:
                if not device.is_felt_by_reader:
                    trained = usual = usual or with_reader(task, seed, f"{folder}/reader")
                for replacement in device.replacements:
                    switched_off.enter_context(mock.patch.object(*replacement))
                if device.is_felt_by_reader:
                    trained = with_reader(task, seed, f"{folder}/reader")
                figures = measure(trained.branch(out=f"{folder}/agent"), device)
            found[name] = [*runs, rounded(figures)]
            write_json(out, found)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
