"""Learning checks for the lecture's systems, which train networks of their own, in stages, through `systems.fit`.

1. The check watches the training. At the start of a stage it spoils each of the submission's functions in turn, and
   sees that the first batch then teaches something else.
2. Nothing but each stage's weights, from before it and after it, leaves the submission's process.
3. The marker sees that every stage started where it should: from its own untrained network, or from an earlier stage.
4. It puts the weights in networks of its own, and tests those on texts of its own.
"""

import contextlib
import copy
import functools
import inspect
import itertools
import operator
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch
from support import systems
from torch import Tensor, nn

from marker.failure import Failure
from marker.learning import LEAST_CHANGE, SEEDS, Spoiler, Weights, holding
from marker.stand_ins import holder

FIT = systems.fit  # as it is before a submission has run
Record = dict[str, dict[str, Weights]]  # for each stage, its weights "before" and "after"


@dataclass
class Trained:
    """What one stage must do."""

    after: str | None = None  # the stage whose weights it starts from, or None for the untrained network's
    spoilers: dict[str, Spoiler] = field(default_factory=dict)  # for each function that must do its training


class Watch:
    """Stands in for `systems.fit`, and for the functions that it has to spoil."""

    def __init__(self, stages: dict[str, Trained]) -> None:
        self.stages = stages
        self.record: Record = {}
        self.spoiling: dict[str, Spoiler] = {}

    def stand_in(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments, **named: self.spoiling.get(name, operator.call)(function, *arguments, **named)

    @contextlib.contextmanager
    def over(self, student: Any) -> Iterator[None]:
        with contextlib.ExitStack() as patches:
            patches.enter_context(patch.object(systems, "fit", self.fit))
            for name in {name for stage in self.stages.values() for name in stage.spoilers}:
                owner, attribute = holder(student, name)
                patches.enter_context(patch.object(owner, attribute, self.stand_in(name, getattr(owner, attribute))))
            yield

    def fit(self, *positional: Any, **named: Any) -> None:
        call = inspect.signature(FIT).bind(*positional, **named)
        call.apply_defaults()
        given = call.arguments
        stage, model = given["stage"], given["model"]
        if stage not in self.stages:
            return FIT(**given)
        before = copy.deepcopy(model.state_dict())
        batch = next(given["batches"])
        model.train(given["dropout"])
        self.spoil_each(self.stages[stage], functools.partial(first_gradient, model, given["objective"], batch))
        given["batches"] = itertools.chain([batch], given["batches"])
        FIT(**given)
        self.record[stage] = dict(before=dict(before), after=dict(copy.deepcopy(model.state_dict())))

    def spoil_each(self, stage: Trained, gradient: Callable[[], Tensor]) -> None:
        usual = gradient()
        for name, spoiler in stage.spoilers.items():
            with patch.dict(self.spoiling, {name: spoiler}):
                change = (gradient() - usual).norm()
            if change <= LEAST_CHANGE * usual.norm():
                raise Failure(f"expected your {name} to drive the training, but spoiling it changed little or nothing")


def first_gradient(model: nn.Module, objective: Callable[[Any, Any], Tensor], batch: Any) -> Tensor:
    """Flat. It puts the random numbers back, so that every call draws the same ones, and so does the training."""
    state = random.getstate()
    with torch.random.fork_rng(devices=[]):
        loss = objective(model, batch)
    random.setstate(state)
    weights = [weights for weights in model.parameters() if weights.requires_grad]
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, weights, materialize_grads=True)])


def same(first: Weights, second: Weights) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


@dataclass
class SystemLearning:
    name: str
    train: Callable[[Any, int], Any]  # train(module, seed) runs the module's training on the toy
    untrained: Callable[[Any, int], nn.Module]  # untrained(module, seed) is the network that this starts from
    stages: dict[str, Trained]  # by the names that `systems.fit` is given. Any other stage runs unwatched.
    # miss(module, the network after each stage, a seed for the test texts) says what was expected and came, or is "".
    miss: Callable[[Any, dict[str, Any], int], str]
    kind = "learning"

    def run(self, student: Any, seed: int) -> Record:
        """In the submission's process."""
        watch = Watch(self.stages)
        systems.set_seed(seed)
        with watch.over(student):
            self.train(student, seed)
        for stage in self.stages:
            if stage not in watch.record:
                raise Failure(f"expected the stage '{stage}' to go through systems.fit, as it did in the handout")
        return watch.record

    def judge(self, ask: Callable[[int], Record], key: Any) -> None:
        """In the marker's process. `ask(seed)` has the submission `run`. `key` is one of those in keys.py."""
        misses = []
        for seed in SEEDS:
            record = ask(seed)
            networks = {stage: self.rebuild(key.module, seed, record, stage) for stage in self.stages}
            with torch.no_grad():  # a test must teach nothing
                miss = self.miss(key.module, networks, key.seed)
            if not miss:
                return
            misses.append(f"on seed {seed}, {miss}")
        raise Failure("\n".join(misses))

    def rebuild(self, module: Any, seed: int, record: Record, stage: str) -> nn.Module:
        systems.set_seed(seed)
        network = self.untrained(module, seed)
        earlier = self.stages[stage].after
        if not same(record[stage]["before"], record[earlier]["after"] if earlier else network.state_dict()):
            start = f"where '{earlier}' ended" if earlier else "from the untrained network that you were given"
            raise Failure(f"expected the stage '{stage}' to start {start}, got other weights")
        return holding(network, record[stage]["after"]).eval()
