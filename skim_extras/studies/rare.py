"""A rare label would never be named. So its texts are repeated, and its logit is lifted."""

import itertools
import math
from collections import Counter

import torch
from torch import Tensor

import skim
from skim import Agent, Data, Example

LIFTS = [k / 2 for k in range(13)]  # from 0 to 6


def copies_of_labels(examples: list[Example]) -> dict[int, int]:
    """How often to count each label's texts: the square root of its rarity, from 1 to 10."""
    counts = Counter(example.label for example in examples)
    even_share = len(examples) / len(counts)
    roots = {label: math.sqrt(even_share / count) for label, count in counts.items()}
    return {label: min(10, max(1, round(root))) for label, root in roots.items()}


def leaning(examples: list[Example], labels: int) -> Tensor:
    """(K,) What the repeats add to each label's logit: its odds are as many times too high as it has copies."""
    copies = copies_of_labels(examples)
    return torch.tensor([copies.get(label, 1) for label in range(labels)]).log()


def with_rare_repeated(data: Data) -> Data:
    """The texts for training and its validation, with those of a rare label several times over."""
    copies = copies_of_labels(data["train"])
    repeated: Data = {"train": [], "validation": []}
    for split, examples in repeated.items():
        for example in data[split]:
            examples += [example] * copies.get(example.label, 1)
    return repeated


@torch.no_grad()  # this measures the reader, and teaches it nothing
def calibrate_again(reader: Agent, data: Data) -> None:
    """Chooses the temperature together with a `lift`, which times the log of a label's copies is added to its logit."""
    rarity = leaning(data["train"], len(reader.labels)).to(reader.config.device)
    if not rarity.any():
        return
    unseen = with_rare_repeated(data)["validation"]
    classifier = reader.classifier_policy
    classifier.temperature.fill_(1)
    logits, labels = skim.guesses_of(reader, unseen)

    def error(choice: tuple[float, float]) -> float:
        temperature, lift = choice
        return skim.surprise((logits + lift * rarity) / temperature, labels, len(unseen))

    temperature, lift = min(itertools.product(skim.TEMPERATURES, LIFTS), key=error)
    classifier.direct.bias.add_(lift * rarity)
    classifier.temperature.fill_(temperature)
