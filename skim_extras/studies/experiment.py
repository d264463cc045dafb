"""Experiment: the steps of skim's run, with users' texts and encoders, the rules, saving, and branches."""

import copy
import hashlib
import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

import skim
from skim import Environment, Figures, Objective, require

from ..building import build_agent, custom_parts, name_of, to_examples
from ..encoders.cache import keep_on_disk
from ..encoders.checkpoints import finetune_once
from ..encoders.checks import check_encoder
from ..encoders.pretrained import Pretrained, is_pretrained, load_encoder
from ..helpers import write_whole
from ..saved.claims import claim_folder, release
from ..saved.saving import save
from ..settings import Config
from . import rare, rules
from .corpus import Corpus, digests_learned, gather
from .outcomes import evaluate, group_by_length, read_whole, score
from .report import majority, report, show_next

STAGE_2 = {"reward", "alpha", "gamma", "baseline", "entropy", "epochs", "batch_size", "seed", "out"}
OF_THE_AGENT = {"agent", "untrained", "whole", "baselines", "returns", "majority", "curve", "confidence_curve"}


def run(
    config: Config,
    rows: Iterable[tuple[str, str]] | None = None,
    objective: Objective | None = None,
    extractor: nn.Module | None = None,
    memory: nn.Module | None = None,
    environment: type[Environment] | None = None,
) -> Figures:
    """A whole run, with any rows, objective or parts of your own. Gives what result.json holds."""
    experiment = Experiment(config, rows, extractor, memory, environment)
    with experiment.claim:
        experiment.prepare()
        experiment.train_reader()
        experiment.train_agent(objective)
        with suppress(skim.SkimError):  # if the disk is full, the report still comes, and the second try says so
            experiment.save()  # now, so that a kill in the test loses no training
        experiment.test()
        try:
            report(experiment.result, experiment.agent, experiment.data["test"])
        finally:  # even if nobody is reading the report
            experiment.save()
    show_next(experiment.result)
    return experiment.result


class Experiment:
    """The steps of a run, to call in order. Making one loads the data and builds the untrained agent."""

    def __init__(
        self,
        config: Config,
        rows: Iterable[tuple[str, str]] | None = None,
        extractor: nn.Module | None = None,
        memory: nn.Module | None = None,
        environment: type[Environment] | None = None,
    ) -> None:
        self.given = config
        self.seconds = {"prepare": 0.0, "train": 0.0, "test": 0.0}
        with self.timing("prepare"):
            corpus, columns, left_out = gather(config, rows)
            self.config = config = config.resolved(own_rows=rows is not None)
            if extractor is None and config.extractor != "cnn":
                parts = load_encoder(config)
                check_encoder(*parts, config.extractor)
                extractor = Pretrained(config, parts)
            texts = [text for text, _ in corpus.splits["train"]]
            self.untrained = build_agent(texts, corpus.labels, config, extractor, memory, environment)
            self.folder, self.claim = claim_folder(config.out, config.dataset)
            self.data = {split: to_examples(self.untrained, rows) for split, rows in corpus.splits.items()}
            trained_on = torch.tensor(sorted(digests_learned(corpus)))  # for later tests to leave out
        self.untrained.record = {"trained_on": trained_on, "columns": columns}
        self.untrained.record["leaning"] = rare.leaning(self.data["train"], len(corpus.labels))
        counts = Counter(label for split in corpus.splits.values() for _, label in split)
        self.result: Figures = {
            "config": asdict(config),
            "custom": custom_parts(self.untrained),
            "labels": corpus.labels,
            "label_counts": {label: counts[label] for label in corpus.labels},
            "sizes": {split: len(rows) for split, rows in corpus.splits.items()},
            "available": corpus.available,
            "columns": columns,
            "left_out": left_out,
            "origins": origins(corpus),
            "seconds": self.seconds,
        }

    def prepare(self) -> None:
        extractor = self.untrained.extractor
        with self.timing("prepare"):
            if is_pretrained(extractor):
                if not extractor.is_frozen:
                    finetune_once(self.untrained, self.data)
                keep_on_disk(extractor)
            if skim.is_encoder(extractor):
                skim.prepare_encoder(extractor, self.data, self.config)

    def train_reader(self) -> None:
        with self.timing("train"):
            self.reader = skim.twin(self.untrained)
            self.reader_history = skim.train_reader(self.reader, rare.with_rare_repeated(self.data))
            rare.calibrate_again(self.reader, self.data)
        self.result["history"] = self.reader_history

    def train_agent(self, objective: Objective | None = None) -> None:
        self.require_step("reader", "train_reader")
        self.forget_agent()
        agent = skim.twin(self.start())
        agent.curve = self.reader.curve
        with self.timing("train"):
            history = skim.train_agent(agent, rare.with_rare_repeated(self.data), objective)
        self.result["history"] = self.reader_history + history
        self.result["curve"] = agent.curve
        self.result["custom"] = custom_parts(agent) | ({"objective": name_of(objective)} if objective else {})
        self.agent = agent

    def start(self) -> skim.Agent:
        """The agent before REINFORCE."""
        return self.untrained if self.config.cold_start else self.reader

    def compare(self, split: str) -> Figures:
        """The agent and the rules on any split. Choose settings on "validation", and test once."""
        self.require_step("agent", "train_agent")
        examples = self.data[split]
        groups = [[examples[i] for i in group] for group in group_by_length(examples)]
        figures = skim.run_test(self.agent, self.reader, groups)
        outcomes = evaluate(self.agent, examples)
        wholes = read_whole(self.reader, examples)
        on_validation = read_whole(self.reader, self.data["validation"])
        figures["agent"]["recalls"] = score(outcomes, examples, self.agent.labels)["recalls"]
        with skim.seeded(self.config):
            before = evaluate(self.start(), examples, choose=skim.sample)
        return figures | {
            "untrained": score(before, examples),
            "baselines": rules.accuracies_of_rules(self.reader, examples, outcomes, wholes, self.data["validation"]),
            "returns": rules.compare_returns(outcomes, wholes, on_validation),
            "confidence_curve": rules.confidence_curve(wholes, examples),
            "majority": majority(examples),
        }

    def test(self) -> None:
        with self.timing("test"):
            self.result |= self.compare("test")

    def save(self) -> None:
        self.require_step("agent", "train_agent")
        if self.claim is None:  # this is a copy, and must not save over its original
            self.folder, self.claim = claim_folder(self.config.out, self.config.dataset)
        self.result["config"]["out"] = str(self.folder)
        save(self.agent, self.folder)
        text = json.dumps(self.result, indent=1, allow_nan=False)
        write_whole(self.folder / "result.json", text.encode(), "model.pt is saved")
        release(self.folder, self.claim)

    def branch(self, **settings: Any) -> "Experiment":
        """After train_reader: an experiment with this one's data and reader, other settings, and no agent yet."""
        self.require_step("reader", "train_reader")
        require(settings.keys() <= STAGE_2, f"a branch shares the reader, so it can change only {sorted(STAGE_2)}")
        other = copy.copy(self)
        settings.setdefault("out", None)
        other.given = replace(self.given, dataset=self.config.dataset, **settings)
        other.config = other.given.resolved()
        other.untrained = skim.twin(self.untrained)
        other.reader = skim.twin(self.reader)
        for network in other.untrained, other.reader:
            network.config = other.config
        other.folder, other.claim = claim_folder(other.config.out, other.config.dataset)
        other.result = copy.deepcopy(self.result)
        other.result["config"] = asdict(other.config)
        other.seconds = other.result["seconds"]
        other.forget_agent()
        return other

    def __getstate__(self) -> Figures:
        """For a copy, or a worker process. The claim on the folder stays with the original."""
        return vars(self) | {"claim": None}

    def forget_agent(self) -> None:
        """So that no agent or figure is ever saved under settings that didn't make it."""
        vars(self).pop("agent", None)
        for name in OF_THE_AGENT:
            self.result.pop(name, None)
        self.result["history"] = self.reader_history
        self.result["custom"].pop("objective", None)

    def require_step(self, network: str, step: str) -> None:
        require(network in vars(self), f"this experiment has no {network} yet: call {step}() first")

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[step] += time.perf_counter() - started


def origins(corpus: Corpus) -> str:
    """A hash of skim.py and of the texts. With the settings, it tells whether two runs differ only in their seeds."""
    hashed = hashlib.sha256(Path(skim.__file__).read_bytes())
    for split, rows in corpus.splits.items():
        for row in rows:
            hashed.update(json.dumps([split, row]).encode())
    return hashed.hexdigest()[:16]
