"""The network of formats 1 to 3, so that runs that were saved in them give the answers that they gave.

Each class is today's, less what has changed since. A user's own subclass of one of skim's parts was built on the
earlier part too, so these are mixed in beneath it.
"""

import re

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import skim

from .. import words


class Environment(skim.Environment):
    """The last chunk may be reread, and the counts of progress have no ceiling."""

    horizon = 10**9

    def is_unfinished(self, rows: Tensor, position: Tensor) -> Tensor:
        return torch.ones_like(rows, dtype=torch.bool)


class Memory(skim.Memory):
    """The LSTM alone."""

    def forward(self, vectors: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        if not self.lstm:
            return vectors, vectors
        summary_and_cell = None if past is None else past.unbind(1)
        summary, cell = self.lstm(vectors, summary_and_cell)
        return summary, torch.stack([summary, cell], 1)


class CNN(words.CNN):
    """With a ReLU before the maximum."""

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        return F.relu(super().forward(tokens, lengths))  # which is the same as before it


class FirstCNN(CNN):
    """Format 1's tokeniser cuts words at combining marks, and drops emoji."""

    def tokenize(self, text: str) -> tuple[list[int], list[int]]:
        found = list(re.finditer(r"\w+(?:'\w+)?", text))
        return [self.ids.get(word[0].lower(), 0) for word in found], [word.start() for word in found]


class Classifier(skim.Classifier):
    """The MLP alone."""

    def __init__(self, inputs: int, labels: int) -> None:
        super().__init__(inputs, labels)
        del self.direct

    def forward(self, summary: Tensor) -> Tensor:
        return self.deep(summary) / self.temperature


class Agent(skim.Agent):
    """Its stop policy sees the whole state."""

    def __init__(
        self,
        extractor: nn.Module,
        memory: nn.Module,
        labels: list[str],
        config: skim.Settings,
        environment: type[skim.Environment] | None = None,
    ) -> None:
        for part in [*extractor.modules(), *memory.modules()]:
            make_earlier(part)
        super().__init__(extractor, memory, labels, config, beneath(environment or skim.Environment, Environment))
        self.stop_view = slice(None)
        self.stop_policy = skim.mlp(self.state_width, 2)
        self.classifier_policy = Classifier(self.memory.width, len(labels))
        self.policy_flops = skim.matrix_flops(self.stop_policy, self.next_policy, self.classifier_policy)


def make_earlier(part: nn.Module) -> None:
    if isinstance(part, words.CNN):
        part.__class__ = beneath(type(part), CNN)
    if isinstance(part, skim.Memory):
        part.__class__ = beneath(type(part), Memory)
        if part.lstm:
            part.width = part.lstm.hidden_size


def beneath(kind: type, earlier: type) -> type:
    """`kind`, with the earlier part in place of the one of skim's that it is, or builds on."""
    if issubclass(kind, earlier):
        return kind
    if issubclass(earlier, kind):
        return earlier
    return type(kind.__name__, (kind, earlier), {})


def renamed(weights: dict[str, Tensor], agent: skim.Agent) -> dict[str, Tensor]:
    """The weights of a format before 4, under today's names. Its confidence is left as it is."""
    classifier = re.compile(r"^classifier_policy\.")
    moved = {classifier.sub("classifier_policy.deep.", name): value for name, value in weights.items()}
    return {"classifier_policy.temperature": torch.tensor(1.0)} | moved
