"""How each text was read, step by step, and what that comes to."""

from collections import Counter
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

import skim
from skim import Agent, Chooser, Episodes, Example, Figures, Settings


class Outcome(NamedTuple):
    """How one text was read. Each list has an entry for every step."""

    path: list[int]
    guesses: list[int]  # the likeliest label after each step; the last is the answer
    confidences: list[float]
    stops: list[float]
    returns: list[float]  # what the episode would have earned by ending at each step
    step_flops: list[int]

    @property
    def flops(self) -> int:
        return sum(self.step_flops)


@torch.no_grad()  # nothing is learned here
def evaluate(
    agent: Agent, examples: list[Example], paths: list[list[int]] | None = None, choose: Chooser | None = None
) -> list[Outcome]:
    """Reads each text: by the agent's most likely actions or, if they are given, along `paths` or by `choose`."""
    agent.eval()
    # A guess leans towards a rare label. Its confidence must not, or it wouldn't be the chance of being right.
    leaning = torch.as_tensor(agent.record.get("leaning", 0.0), device=agent.config.device)
    outcomes = {}
    for group in skim.progress_bar(group_by_length(examples), "reading"):
        texts = [examples[i].tokens for i in group]
        labels = torch.tensor([examples[i].label for i in group], device=agent.config.device)
        if paths:
            episodes = skim.follow(agent, texts, [paths[i] for i in group])
        else:
            episodes = skim.rollout(agent, texts, choose or skim.most_likely)
        guesses = episodes.logits.argmax(2)
        chances = (episodes.logits - leaning).softmax(2)
        confidences = chances.gather(2, guesses[:, :, None])[:, :, 0]
        returns = returns_by_ending(episodes, labels, agent.config)
        tables = [episodes.path, guesses, confidences, episodes.stops, returns, episodes.flops]  # Outcome's fields
        lists = [table.tolist() for table in tables]
        for row, steps in enumerate(episodes.mask.sum(1).tolist()):
            outcomes[group[row]] = Outcome(*(table[row][:steps] for table in lists))
    return [outcomes[i] for i in range(len(examples))]


def group_by_length(examples: list[Example], size: int = 256) -> list[list[int]]:
    """The texts' numbers in groups of `size`, or of fewer where texts are long: a batch is padded to its longest."""
    long = 1000  # tokens
    lengths = [len(example.tokens) for example in examples]
    groups: list[list[int]] = []
    for i in sorted(range(len(lengths)), key=lengths.__getitem__):
        most = size * long / max(long, lengths[i])
        if not groups or len(groups[-1]) + 1 > most:
            groups.append([])
        groups[-1].append(i)
    return groups


def returns_by_ending(episodes: Episodes, labels: Tensor, config: Settings) -> Tensor:
    """(B, T) The return under R1 or R2, had the episode ended at each step."""
    discount = skim.discounts(episodes.cost, config.gamma)
    if config.reward == "r2":
        right = episodes.logits.argmax(2) == labels[:, None]
        return discount * torch.where(right, 1.0, -1.0)
    paid = (discount * config.alpha * episodes.cost).cumsum(1)
    return -paid - discount * episodes.cross_entropy(labels)


def read_whole(reader: Agent, examples: list[Example]) -> list[Outcome]:
    paths = [skim.whole_path(example.tokens, reader.config) for example in examples]
    return evaluate(reader, examples, paths)


def score(outcomes: list[Outcome], examples: list[Example], names: list[str] | None = None) -> Figures:
    """The metrics, the accuracy's standard error, a text's mean chunks and FLOPs and, by `names`, each recall."""
    answers = [outcome.guesses[-1] for outcome in outcomes]
    labels = [example.label for example in examples]
    figures = skim.metrics(answers, labels)
    figures["chunks"] = fmean(len(outcome.path) for outcome in outcomes)
    figures["flops"] = fmean(outcome.flops for outcome in outcomes)
    if names:
        true = Counter(labels)
        found = Counter(label for answer, label in zip(answers, labels) if answer == label)
        figures["recalls"] = {names[label]: found[label] / true[label] for label in sorted(true)}
    return figures
