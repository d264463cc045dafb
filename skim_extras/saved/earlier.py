"""The networks and tokens of formats 1 to 4, so that runs that were saved in them give the answers that they gave.

Each class is today's, less what has changed since. A user's own subclass of one of skim's parts was built on the
earlier part too, so these are mixed in beneath it.
"""

import re

import torch
import torch.nn.functional as F
from torch import Tensor

import skim

from .. import words


class WithoutPrior(skim.Environment):
    """Up to format 4, the stop policy started from even odds."""

    def observe(self, step: int, rows: Tensor, position: Tensor) -> skim.Observation:
        seen = super().observe(step, rows, position)
        seen.left = torch.zeros_like(rows)
        return seen


class WithoutEnd(WithoutPrior):
    """Up to format 3, the last chunk may be reread, and the counts of progress have no ceiling."""

    horizon = 10**9

    def is_unfinished(self, rows: Tensor, position: Tensor) -> Tensor:
        return torch.ones_like(rows, dtype=torch.bool)


class MeanMemory(skim.Memory):
    """Format 4 has the mean of the chunks beside the LSTM."""

    def forward(self, vectors: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        if not self.lstm:
            return vectors, vectors
        parts = [*self.parts, 1]
        if past is None:
            past = vectors.new_zeros(len(vectors), sum(parts))
        output, cell, total, count = past.split(parts, 1)
        output, cell = self.lstm(vectors, (output, cell))
        total = total + vectors
        count = count + 1
        return torch.cat([output, total / count], 1), torch.cat([output, cell, total, count], 1)


class LSTMAlone(skim.Memory):
    """The memory up to format 3."""

    def forward(self, vectors: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        summary, present = super().forward(vectors, past)
        return summary[:, : self.width], present


class WithoutSigns(words.CNN):
    """The tokens of formats 2 to 4."""

    @staticmethod
    def split(text: str) -> tuple[list[str], list[int]]:
        word = f"[A-Za-z0-9_][A-Za-z0-9_{words.MARK}{words.JOINER}]*"
        found = re.finditer(f"{word}(?:'{word})?|{words.TOKEN_BY_ITSELF}", words.stand_ins(text))
        return words.words_at([token.span() for token in found], text)


class WithReLU(WithoutSigns):
    """Up to format 3."""

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        return F.relu(super().forward(tokens, lengths))  # which is the same as before the maximum


class WithoutScripts(WithReLU):
    """Format 1 cuts words at combining marks, and drops emoji."""

    @staticmethod
    def split(text: str) -> tuple[list[str], list[int]]:
        found = list(re.finditer(r"\w+(?:'\w+)?", text))
        return [word[0].lower() for word in found], [word.start() for word in found]


class MLPAlone(skim.Classifier):
    """The classifier up to format 3."""

    def __init__(self, inputs: int, labels: int) -> None:
        super().__init__(inputs, labels)
        del self.direct

    def forward(self, summary: Tensor) -> Tensor:
        return self.deep(summary) / self.temperature


def make_earlier(agent: skim.Agent, network: int, tokeniser: int) -> skim.Agent:
    """An untrained agent like this one of today's. Network 1 is that of formats 1 to 3, and 2 that of format 4."""
    cnn = WithReLU if network == 1 else WithoutSigns
    for part in agent.modules():
        if isinstance(part, words.CNN):
            part.__class__ = beneath(type(part), WithoutScripts if tokeniser == 1 else cnn)
        if isinstance(part, skim.Memory):
            part.__class__ = beneath(type(part), LSTMAlone if network == 1 else MeanMemory)
        if isinstance(part, LSTMAlone) and part.lstm:
            part.width = part.lstm.hidden_size
    environment = beneath(agent.environment, WithoutEnd if network == 1 else WithoutPrior)  # type: ignore[arg-type]
    agent = skim.Agent(agent.extractor, agent.memory, agent.labels, agent.config, environment)
    if network == 1:
        agent.stop_view = slice(None)  # the whole state
        agent.stop_policy = skim.mlp(agent.state_width, 2)
        agent.classifier_policy = MLPAlone(agent.memory.width, len(agent.labels))
        agent.policy_flops = skim.matrix_flops(agent.stop_policy, agent.next_policy, agent.classifier_policy)
    return agent


def beneath(kind: type, earlier: type) -> type:
    """`kind`, with the earlier part in place of the one of skim's that it is, or builds on."""
    if issubclass(kind, earlier):
        return kind
    if issubclass(earlier, kind):
        return earlier
    return type(kind.__name__, (kind, earlier), {})


def renamed(weights: dict[str, Tensor], number: int) -> dict[str, Tensor]:
    """The weights of the format of that number, under today's names."""
    if number < 4:  # the classifier was an MLP, and its confidence was left as it came
        weights = {re.sub(r"^(classifier_policy)", r"\1.deep", name): value for name, value in weights.items()}
        return weights | {"classifier_policy.temperature": torch.tensor(1.0)}
    if number == 4:  # the lift of rare labels stood apart. It is 0 in an earlier run that was saved again.
        lift = weights.pop("classifier_policy.offsets", torch.tensor(0.0))
        if lift.any():
            weights["classifier_policy.direct.bias"] += lift
    return weights
