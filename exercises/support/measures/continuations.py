"""How varied assignment 12's continuations are, and which of them a run shows."""

from itertools import pairwise

from torch import Tensor

from support.rlhf.gpt import END
from support.rlhf.vocabulary import Vocabulary

LEGEND = (
    "positive: the judge's share. reward: the reward model's mean score. kl: from the reference, in nats a"
    " continuation. distinct: different pairs of neighbouring tokens, as a share of all. tokens: in a continuation."
)
SHOWN = 4  # openings
EVERYDAY = 300  # an opening that is shown has only tokens from among this many of the commonest
RULE = f"Shown is each system's first sample, for the first {SHOWN} openings made of the {EVERYDAY} commonest tokens."


def distinct(continuations: Tensor) -> float:
    """Of all the pairs of neighbouring tokens in these rows, the share that are different pairs."""
    pairs = [pair for row in continuations.tolist() for pair in pairwise(row) if min(pair) > END]
    return len(set(pairs)) / max(1, len(pairs))


def shown(openings: list[str], texts: dict[str, list[str]], vocabulary: Vocabulary) -> list[dict[str, str]]:
    """What `RULE` picks, from each system's `texts`: as many for each opening, in the openings' order.

    Everyday words hold no names and no shocks. The rule never looks at what was written, so it flatters no system.
    """
    everyday = (vocabulary.encode(openings) <= END + EVERYDAY).all(1)  # IMDB's vocabulary starts at the commonest
    samples = []
    for row in everyday.nonzero()[:SHOWN, 0].tolist():
        firsts = {name: written[row * len(written) // len(openings)] for name, written in texts.items()}
        samples.append(dict(opening=openings[row]) | firsts)
    return samples
