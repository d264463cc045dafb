"""Experiment: skim's Run, with users' texts and encoders, fine-tuning, the cache on disk, and branches."""

import copy
import hashlib
import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch import nn

import skim
from skim import Config, Corpus, Environment, Example, Figures, Objective, Outcome, require

from ..encoders.cache import keep_on_disk
from ..encoders.checkpoints import finetune_once
from ..encoders.checks import check_encoder
from .corpus import gather
from .report import majority, report_further
from .rules import confidence_curve, more_rules

STAGE_2 = {"reward", "alpha", "gamma", "baseline", "entropy", "epochs", "batch_size", "seed", "out"}
OF_THE_AGENT = {"agent", "whole", "baselines", "returns", "majority", "curve", "confidence_curve"}  # in a result


class Experiment(skim.Run):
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
            config = config.resolved(own_rows=rows is not None)
            if extractor is None and config.extractor != "cnn":
                parts = skim.load_encoder(config)
                check_encoder(*parts, config.extractor)
                extractor = skim.Pretrained(config, parts)
            texts = [text for text, _ in corpus.splits["train"]]
            untrained = skim.build_agent(texts, corpus.labels, config, extractor, memory, environment)
            super().__init__(untrained, corpus)
        untrained.record["columns"] = columns
        counts = Counter(label for split in corpus.splits.values() for _, label in split)
        self.result["label_counts"] = {label: counts[label] for label in corpus.labels}
        self.result |= {"columns": columns, "left_out": left_out, "origins": origins(corpus), "seconds": self.seconds}

    def prepare(self) -> None:
        with self.timing("prepare"):
            extractor = self.untrained.extractor
            if skim.is_pretrained(extractor):
                if not extractor.is_frozen:
                    finetune_once(self.untrained, self.data)
                keep_on_disk(extractor)
            super().prepare()

    def train_reader(self) -> None:
        with self.timing("train"):
            super().train_reader()

    def train_agent(self, objective: Objective | None = None) -> None:
        self.require_step("reader", "train_reader")
        self.forget_agent()
        with self.timing("train"):
            super().train_agent(objective)

    def compare(self, split: str) -> Figures:
        """The agent and the rules on any split. Choose settings on "validation", and test once."""
        self.require_step("agent", "train_agent")
        examples = self.data[split]
        return self.judge(skim.evaluate(self.agent, examples), skim.read_whole(self.reader, examples), examples)

    def test(self) -> None:
        self.require_step("agent", "train_agent")
        with self.timing("test"):
            super().test()

    def judge(self, outcomes: list[Outcome], wholes: list[Outcome], examples: list[Example]) -> Figures:
        figures = super().judge(outcomes, wholes, examples)
        figures["baselines"] |= more_rules(self.reader, examples, outcomes, wholes)
        figures["confidence_curve"] = confidence_curve(wholes, examples)
        figures["majority"] = majority(examples)
        return figures

    def report(self) -> None:
        super().report()
        report_further(self.result, self.agent, self.data["test"])

    def save(self) -> None:
        self.require_step("agent", "train_agent")
        super().save()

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
            network.lean()  # which depends on the reward
        other.folder, other.claim = skim.claim_folder(other.config.out, other.config.dataset)
        other.result = copy.deepcopy(self.result)
        other.result["config"] = asdict(other.config)
        other.seconds = other.result["seconds"]
        other.forget_agent()
        return other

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
