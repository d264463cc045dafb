"""Learning checks: the submission's own functions must train an agent that reaches the mark.

1. The check takes over the training, and sees that it starts from the untrained reader.
2. It spoils each of the submission's functions in turn, and sees that one batch then teaches something else.
3. It runs the training, and nothing but the weights leaves the submission's process.
4. The marker puts those in an agent of its own, and tests that on texts of its own.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import lab
import torch
from torch import Tensor

import skim
from marker.failure import Failure
from marker.handover import Handover, take_over
from marker.stand_ins import holder

SEEDS = (0, 1)  # a check passes on the first that reaches the mark: room for one unlucky seed
TEST_TEXTS = 1000
LEAST_CHANGE = 0.25  # spoiling a function must change a batch's update by this share of its size
ELAPSED = 0.9  # when that batch comes: late, so that the bonus for exploring is small

Weights = dict[str, Tensor]
Spoiler = Callable[..., Any]  # spoiler(function, *arguments) stands in for function(*arguments)


def negated(function: Callable[..., Tensor], *arguments: Any, **named: Any) -> Tensor:
    return -function(*arguments, **named)


def first_negated(function: Callable[..., Any], *arguments: Any, **named: Any) -> tuple[Tensor, Tensor]:
    first, second = function(*arguments, **named)
    return -first, second


@dataclass
class Learning:
    """For an algorithm that trains `lab.reader`. A subclass can change what is trained, and how it is rebuilt."""

    algorithm: str  # a key of the assignment's ALGORITHMS
    spoilers: dict[str, Spoiler] = field(default_factory=dict)  # for each function that must do the training
    trainer: str = "fit"  # or "loop"
    kind = "learning"

    @property
    def name(self) -> str:
        return f"{self.algorithm} learns the toy"

    # ---- In the submission's process

    def run(self, student: Any, seed: int) -> Weights:
        self.spoil_each(student, seed)
        training = self.start(student, seed)
        training.train()
        return self.weights(training.agent)

    def spoil_each(self, student: Any, seed: int) -> None:
        usual = self.one_update(student, seed)
        for name, spoiler in self.spoilers.items():
            change = (self.spoiled_update(student, seed, name, spoiler) - usual).norm()
            if change <= LEAST_CHANGE * usual.norm():
                raise Failure(f"expected your {name} to drive the training, but spoiling it changed little or nothing")

    def start(self, student: Any, seed: int) -> Handover:
        untrained = lab.reader(seed)
        training = take_over(lambda: student.ALGORITHMS[self.algorithm](seed), self.trainer)
        if not self.is_untrained(training.agent, untrained):
            raise Failure("expected the training to start from lab.reader(seed), got an agent with other weights")
        return training

    def is_untrained(self, agent: Any, reader: skim.Agent) -> bool:
        weights = agent.state_dict()
        return all(torch.equal(weights[name], values) for name, values in reader.state_dict().items())

    def decisions(self, agent: Any) -> Tensor:
        """A flat copy of the numbers that choose the agent's actions."""
        weights = [*agent.stop_policy.parameters(), *agent.next_policy.parameters()]
        return torch.nn.utils.parameters_to_vector(weights).detach()

    def weights(self, agent: Any) -> Weights:
        return dict(agent.state_dict())

    def one_update(self, student: Any, seed: int) -> Tensor:
        """How `decisions` move on one batch, which is always the same."""
        training = self.start(student, seed)
        agent = training.agent.train()
        before = self.decisions(agent)
        random.seed(seed)
        torch.manual_seed(seed)
        texts, labels = next(skim.batches(lab.data()["train"], agent.config, lab.GROUP))
        if training.learn:
            training.learn(texts, labels, ELAPSED)
        else:
            loss, _, _ = training.objective(agent, texts, labels, ELAPSED)
            skim.update(torch.optim.SGD(agent.parameters(), lr=1.0), loss)
        return self.decisions(agent) - before

    def spoiled_update(self, student: Any, seed: int, name: str, spoiler: Spoiler) -> Tensor:
        owner, attribute = holder(student, name)
        function = getattr(owner, attribute)
        with patch.object(owner, attribute, lambda *arguments, **named: spoiler(function, *arguments, **named)):
            return self.one_update(student, seed)

    # ---- In the marker's process

    def judge(self, ask: Callable[[int], Weights], key: Any) -> None:
        """`ask(seed)` has the submission `run`. `key` is one of those in keys.py."""
        misses = []
        for seed in SEEDS:
            weights = ask(seed)
            module = key.module
            try:
                figures = test(self.rebuild(module, weights), key.seed)
            except (RuntimeError, KeyError, TypeError, IndexError) as error:
                raise Failure(f"expected the weights of the network that you were given: {error!s:.300}") from error
            if lab.reaches_mark(figures["accuracy"], figures["chunks"]):
                return
            misses.append(f"{figures['accuracy']:.1%} at {figures['chunks']:.2f} on seed {seed}")
        mark = f"{lab.MIN_ACCURACY:.0%} at no more than {lab.MAX_CHUNKS} chunks"
        raise Failure(f"expected {mark}, got {' and '.join(misses)}")

    def rebuild(self, module: Any, weights: Weights) -> skim.Agent:
        return holding(lab.new_agent(0), weights)


@dataclass
class PartLearning(Learning):
    """For a part of the network, which the check itself trains. Its weights must then work in the marker's copy."""

    parts: Callable[[Any], tuple[Any, ...]] = lambda module: ()  # a module's extractor and memory, for lab.new_agent

    def run(self, student: Any, seed: int) -> Weights:
        return self.weights(lab.reinforce(seed, *self.parts(student)).agent)

    def rebuild(self, module: Any, weights: Weights) -> skim.Agent:
        return holding(lab.new_agent(0, *self.parts(module)), weights)


def holding(agent: Any, weights: Weights) -> Any:
    """The agent, with those of `weights` that it has a place for."""
    if not all(values.isfinite().all() for values in weights.values()):
        raise Failure("expected finite weights after training, got NaN or infinity")
    agent.load_state_dict({name: weights[name] for name in agent.state_dict()})
    return agent


def test(agent: skim.Agent, seed: int) -> dict[str, Any]:
    examples = skim.to_examples(agent, lab.stories(TEST_TEXTS, lab.TEST_SEED + seed))
    return skim.score(skim.evaluate(agent, examples), examples)
