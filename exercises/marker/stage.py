"""Staged episodes, for checking an objective: `skim.rollout` gives drawn numbers in place of what an agent would do."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import lab
import torch
from torch import Tensor

import skim
from marker.draw import Draw
from marker.exact import Inputs, gradient, tracked

STATE_WIDTH = 2
TRACKED = ("log_probs", "logits", "bonuses", "states")  # the parts of an episode through which an agent learns


def episode_inputs(draw: Draw, rows: int) -> Inputs:
    """A batch of episodes with its labels, and the settings that any objective needs."""
    path = draw.paths(rows)
    mask = path != skim.STOP
    return dict(
        path=path,
        log_probs=draw.numbers(*mask.shape, high=-0.1) * mask,
        bonuses=draw.numbers(*mask.shape, low=0.1, high=1) * mask,
        logits=draw.numbers(*mask.shape, len(lab.LABELS)) * mask[:, :, None],
        states=draw.numbers(*mask.shape, STATE_WIDTH) * mask[:, :, None],
        labels=draw.integers(rows, high=len(lab.LABELS) - 1),
        elapsed=draw.fraction(),
        alpha=draw.fraction(),  # becomes agent.config.alpha
        entropy=draw.fraction(),  # becomes agent.config.entropy
    )


def numbered_texts(rows: int) -> list[Tensor]:
    """Toy texts whose tokens are all their row's number."""
    return [torch.full((20 * lab.CHUNKS,), row) for row in range(rows)]


class Stage:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.path = inputs["path"]
        self.parts = {name: tracked(inputs[name]) for name in TRACKED}
        self.texts = numbered_texts(len(self.path))
        self.choices: list[Any] = []  # the `choose` of each rollout so far

    def episodes(self, texts: list[Tensor], parts: dict[str, Tensor]) -> skim.Episodes:
        rows = torch.stack([text[0] for text in texts])
        lengths = (self.path[rows] != skim.STOP).sum(1)
        steps = rows, slice(int(lengths.max()))
        cost = (self.path[steps] != skim.STOP).float()
        shown: dict[str, Any] = {name: values[steps] for name, values in parts.items()}
        answers = skim.pick(shown["logits"], lengths - 1).argmax(1)
        return skim.Episodes(path=self.path[steps], answers=answers, flops=cost, cost=cost, **shown)

    def rollout(self, agent: skim.Agent, texts: list[Tensor], choose: Any = skim.sample) -> skim.Episodes:
        self.choices.append(choose)
        return self.episodes(texts, self.parts)

    @contextlib.contextmanager
    def set(self) -> Iterator[None]:
        self.agent = lab.new_agent(0)
        self.agent.config = replace(self.agent.config, alpha=self.inputs["alpha"], entropy=self.inputs["entropy"])
        with patch.object(lab, "reader", lambda seed: self.agent), patch.object(skim, "rollout", self.rollout):
            yield

    def gradients(self, loss: Tensor, what: str = "the loss") -> dict[str, Tensor]:
        return {f"the gradient of {what} by {name}": gradient(loss, values) for name, values in self.parts.items()}

    def verdict(self, objective: Any) -> tuple[Tensor, dict[str, Any]]:
        """The loss in training, and all that a check compares: in training, and then on validation."""
        arguments = self.texts, self.inputs["labels"], self.inputs["elapsed"]
        loss, returns, episodes = objective(self.agent.train(), *arguments)
        results = {
            "the returns": returns,
            "the episodes' path": episodes.path,
            "the loss": loss,
            **self.gradients(loss),
            "whether training samples its actions": self.choices[0] is skim.sample,
        }
        self.choices.clear()
        with torch.no_grad():  # as on validation in skim.fit
            _, results["the returns on validation"], _ = objective(self.agent.eval(), *arguments)
        results["whether validation takes the likeliest actions"] = self.choices[0] is skim.most_likely
        return loss, results
