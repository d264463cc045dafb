"""What the assignments share: the toy, a small agent, two ways to train it, and the mark to reach.

A toy text has 6 chunks. Chunk 0 says which of chunks 1 to 3 names the animal, which is the label. The best policy
reads 2 chunks and is always right. Reading in order takes 3 on average, so the mark lies between the two.
Shapes are as in skim.py: B episodes, of which b are unfinished; T steps; C chunks; L tokens; S a state's width.
"""

import argparse
import copy
import functools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from support import console
from torch import Tensor, nn

import skim

# ---- The toy, and the mark -----------------------------------------------------------------------

CHUNKS, SHORTEST = 6, 4  # in a text, and how many of the first of them can matter
ALPHA = 0.2  # the toy's price of a chunk, in nats. Other texts have others: an objective reads `agent.config.alpha`.
KEYWORDS = ["kitchen", "cellar", "attic", "cat", "dog", "fox", "owl"]  # the words that matter
MIN_ACCURACY, MAX_CHUNKS = 0.95, 2.4


def stories(count: int, seed: int) -> skim.Rows:
    return skim.toy(count, CHUNKS, seed)


def ids_of(texts: Iterable[str], most: int = 20_000) -> dict[str, int]:
    """A number for each of the commonest words. 0 is left for padding, and any other word."""
    counts = Counter(word for text in texts for word in skim.WordCNN.split(text)[0])
    return {word: i for i, (word, _) in enumerate(sorted(counts.most_common(most)), 1)}


TEST_SEED = 2  # a marker's test texts come from a later one
STORIES = {  # keep each count a multiple of GROUP
    "train": stories(1024, seed=0),
    "validation": stories(192, seed=1),
    "test": stories(1000, seed=TEST_SEED),
}
LABELS = sorted({label for _, label in STORIES["train"]})
IDS = ids_of(text for text, _ in STORIES["train"])
WORDS = list(IDS)

# ---- A small agent -------------------------------------------------------------------------------

EPOCHS = 8
GROUP = skim.EPISODES  # episodes for each training text. They are neighbours in a batch.
ENTROPY = 0.4  # the bonus for exploring at the start of training


class Extractor(nn.Module):
    """Knows a vocabulary. A subclass adds `width`, `forward` and `flops` (see skim.py's extractors)."""

    def __init__(self, ids: dict[str, int] = IDS) -> None:
        super().__init__()
        self.ids = ids

    def tokenize(self, text: str) -> tuple[list[int], list[int]]:
        words, starts = skim.WordCNN.split(text)
        return [self.ids.get(word, 0) for word in words], starts


class BagOfWords(Extractor):
    """The sum of a chunk's word vectors. The toy needs no more, and a run takes seconds."""

    width = 32

    def __init__(self, ids: dict[str, int] = IDS) -> None:
        super().__init__(ids)
        self.embedding = nn.EmbeddingBag(len(ids) + 1, self.width, mode="sum", padding_idx=0)
        nn.init.normal_(self.embedding.weight, std=0.2)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        return self.embedding(tokens)

    def flops(self, lengths: Tensor) -> Tensor:
        return torch.zeros_like(lengths)  # skim counts matrix products, and here there are none


def new_agent(seed: int, extractor: Callable[[], Any] = BagOfWords, memory: Callable[..., Any] = skim.Memory) -> Any:
    """An untrained skim.Agent, with the parts that `extractor()` and `memory(width)` make."""
    torch.manual_seed(seed)
    config = skim.Config(
        seed=seed, device="cpu", alpha=ALPHA, entropy=ENTROPY, batch_size=32, reader_epochs=10, epochs=EPOCHS
    )
    part = extractor()
    return skim.Agent(part, memory(part.width), LABELS, config)


@functools.cache
def data() -> dict[str, list[skim.Example]]:
    with torch.random.fork_rng(devices=[]):  # the first call must leave the random numbers as later calls do
        return {split: skim.to_examples(new_agent(0), rows) for split, rows in STORIES.items()}


def train_reader(agent: skim.Agent, examples: skim.Data) -> None:
    """Teaches the extractor, the memory and the classifier to classify."""
    parts = dict.fromkeys([agent.extractor, agent.memory, agent.classifier_policy], 2e-3)
    skim.fit(agent, examples, skim.reader_objective, parts, agent.config.reader_epochs, "reader", repeats=1)


@functools.cache
def shared_reader(seed: int) -> skim.Agent:
    agent = new_agent(seed)
    train_reader(agent, data())
    return agent


def reader(seed: int) -> skim.Agent:
    """A fresh agent that can name the animal once it has read of it, but has not learned where to read."""
    agent = copy.deepcopy(shared_reader(seed))
    random.seed(seed)
    torch.manual_seed(seed)
    return agent


# ---- Training ------------------------------------------------------------------------------------

# objective(agent, texts, labels, elapsed) plays a batch, and gives the loss, each episode's return (B,), and the
# episodes. `elapsed` is the share of the time for exploring that has passed, from 0 to 1. Here all training explores.
Objective = Callable[[skim.Agent, list[Tensor], Tensor, float], skim.Verdict]
Learn = Callable[[list[Tensor], Tensor, float], None]  # learn(texts, labels, elapsed) makes its own updates


class Run(NamedTuple):
    agent: skim.Agent
    curve: list[tuple[int, float, float]]  # after each epoch: episodes played, validation accuracy and chunks


def play(agent: skim.Agent, texts: list[Tensor]) -> skim.Episodes:
    """Samples its actions in training, and takes the likeliest on validation."""
    return skim.rollout(agent, texts, skim.sample if agent.training else skim.most_likely)


def side_losses(agent: skim.Agent, episodes: skim.Episodes, labels: Tensor, elapsed: float) -> Tensor:
    """What goes with any policy gradient here: the classifier's own loss, less skim's fading bonus for exploring."""
    classifier_loss = episodes.cross_entropy(labels)[episodes.last].mean()
    bonus = agent.config.entropy * (1 - elapsed) * episodes.bonuses.sum(1).mean()
    return classifier_loss - bonus


def rates(agent: skim.Agent, critic: nn.Module | None = None) -> dict[nn.Module, float]:
    """Learning rates. Unlike in skim.py the reader goes on learning, since this small one may have lost the clue."""
    slow = dict.fromkeys([agent.extractor, agent.memory, agent.classifier_policy], 1e-3)
    return slow | {part: 2e-3 for part in (agent.stop_policy, agent.next_policy, critic) if part is not None}


def adam(rates: dict[nn.Module, float], speed: float) -> torch.optim.Optimizer:
    """For each part, at `speed` times its learning rate."""
    groups = [{"params": part.parameters(), "lr": speed * rate} for part, rate in rates.items()]
    return torch.optim.Adam(groups, fused=True)


def fit(agent: skim.Agent, objective: Objective, critic: nn.Module | None = None, played: int = GROUP) -> Run:
    """For one update a batch: skim.fit. The curve counts `played` episodes for each text in each epoch."""
    history = skim.fit(agent, data(), objective, rates(agent, critic), EPOCHS, "agent", GROUP)
    episodes = played * len(data()["train"])
    rows = [(row["epoch"], row["validation"]) for row in history]
    return Run(agent, [(epoch * episodes, row["accuracy"], row["chunks"]) for epoch, row in rows])


def loop(agent: skim.Agent, learn: Learn, epochs: int, group: int) -> Run:
    """For algorithms that make their own updates: calls `learn(texts, labels, elapsed)` on each batch."""
    curve, played = [], 0
    for _ in range(epochs):
        agent.train()
        for texts, labels in skim.batches(data()["train"], agent.config, group):
            learn(texts, labels, played / (epochs * group * len(data()["train"])))
            played += len(texts)
        curve.append((played, *measure(agent, "validation")))
    return Run(agent, curve)


def reinforce(seed: int, *parts: Any) -> Run:
    """skim's own reader and objective, to compare with. `parts` are an extractor and a memory, as for `new_agent`."""
    if parts:
        train_reader(agent := new_agent(seed, *parts), data())
    else:
        agent = reader(seed)
    return fit(agent, skim.agent_objective)


# ---- Results -------------------------------------------------------------------------------------


def measure(agent: skim.Agent, split: str) -> tuple[float, float]:
    """The accuracy and the mean chunks read, by the likeliest actions."""
    figures = skim.score(skim.evaluate(agent, data()[split]), data()[split])
    return figures["accuracy"], figures["chunks"]


def reaches_mark(accuracy: float, chunks: float) -> bool:
    return accuracy >= MIN_ACCURACY and chunks <= MAX_CHUNKS


def command_line(*comparisons: str, **own: dict[str, Any]) -> argparse.Namespace:
    """`seed`, those of `hard` and `news` that `comparisons` names, and an assignment's `own` options for argparse."""
    console.escape_what_cannot_be_shown()
    parser = argparse.ArgumentParser(description="Runs this assignment. Its instructions are at the top of its file.")
    parser.add_argument("--seed", type=int, default=0, choices=range(1000), metavar="N", help="0 to 999 (default: 0)")
    for name, settings in own.items():
        parser.add_argument(f"--{name}", **settings)
    helps = {"hard": "compare on the harder toy, on five seeds from --seed on", "news": "compare on AG News"}
    if comparisons:
        one_of = parser.add_mutually_exclusive_group()
        for name in comparisons:
            one_of.add_argument(f"--{name}", action="store_true", help=helps[name])
    return console.parse(parser)


def show(algorithms: Mapping[str, Callable[[int], Run]], seed: int) -> None:
    """Trains with each algorithm, and prints its learning curves and its result."""
    for name, train in algorithms.items():
        print(f"\n{name}, seed {seed}: training...", flush=True)
        agent, curve = train(seed)
        print(f"{'episodes':>9}   {'validation accuracy':<29} chunks read")
        for played, accuracy, chunks in curve:
            bars = "#" * round(20 * accuracy), "#" * round(4 * chunks)
            print(f"{played:>9,}   {accuracy:6.1%} {bars[0]:<22} {chunks:.2f} {bars[1]}")
        accuracy, chunks = measure(agent, "test")
        verdict = "reaches" if reaches_mark(accuracy, chunks) else "misses"
        print(f"test: {accuracy:.1%} at {chunks:.2f} chunks, which {verdict} {MIN_ACCURACY:.0%} at {MAX_CHUNKS}")
