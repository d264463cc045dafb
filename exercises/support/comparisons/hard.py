"""A harder toy, on which the algorithms differ. A text has six chunks of 10 words, and is one of three kinds:

    kind     share   chunk 0                        the best policy                                   its return
    plain    1/4     Look, here sits our fox!       answers at once                                   −α
    cold     1/4     The animal left no trace.      guesses at once                                   −α − ln 4
    trail    1/2     A noise in the cellar!         goes to that room, and then where the tracks go   −3α

The texts are of unequal difficulty, so a return says more about the text than about the episode's actions. And a trail
takes two hops. Chunks 1 to 3 are the rooms, and the right one tells whether the animal is tame or wild, and where it
went. Chunks 4 and 5 are the barn and the garden, and the right one tells whether it barks. It takes both to name it.

    chunk 2: These tracks look quite wild. They lead to the garden.        chunk 5: Something barking is hiding here.
"""

import copy
import functools
import math
import random
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any, NamedTuple

import lab
import torch
from torch import Tensor, nn

import skim

# ---- The texts -----------------------------------------------------------------------------------

SHARES = {"plain": 0.25, "cold": 0.25, "trail": 0.5}
ROOMS = ["kitchen", "cellar", "attic"]
HIDEOUTS = ["barn", "garden"]
TRAITS = {"cat": ("tame", "quiet"), "dog": ("tame", "barking"), "fox": ("wild", "barking"), "owl": ("wild", "quiet")}
THINGS = ["lamp", "floor", "clock", "door"]
STATES = ["old", "cold", "dusty", "dark"]
SIZES = {"train": 9600, "validation": 512, "test": 2000}
ALPHA = 0.2
BEST_RETURNS = {"plain": -ALPHA, "cold": -ALPHA - math.log(len(TRAITS)), "trail": -3 * ALPHA}


class Story(NamedTuple):
    kind: str
    text: str
    animal: str


def story(rng: random.Random, kind: str) -> Story:
    animal = rng.choice(list(TRAITS))
    places = ["start", *ROOMS, *HIDEOUTS]
    first = dict.fromkeys(places, "Nothing at all is here.")  # each chunk's first sentence, and its second
    second = {place: f"The {rng.choice(THINGS)} is very {rng.choice(STATES)}." for place in places}
    if kind == "plain":
        first["start"] = f"Look, here sits our {animal}!"
    elif kind == "cold":
        first["start"] = "The animal left no trace."
    else:
        room = rng.choice(ROOMS)
        hideout = rng.choice(HIDEOUTS)
        nature, voice = TRAITS[animal]
        first["start"] = f"A noise in the {room}!"
        first[room] = f"These tracks look quite {nature}."
        second[room] = f"They lead to the {hideout}."
        first[hideout] = f"Something {voice} is hiding here."
    return Story(kind, " ".join(f"{first[place]} {second[place]}" for place in places), animal)


@functools.cache
def stories(split: str) -> list[Story]:
    """Each kind has exactly its share, so the best return is the same in every split."""
    rng = random.Random(split)
    return [story(rng, kind) for kind, share in SHARES.items() for _ in range(round(share * SIZES[split]))]


def best_return() -> float:
    return sum(share * BEST_RETURNS[kind] for kind, share in SHARES.items())


# ---- Training ------------------------------------------------------------------------------------

POINTS = 10  # on a learning curve
SPEED = 2  # times lab's learning rates


class Point(NamedTuple):
    episodes: int  # that the agent has learned from
    mean_return: float
    accuracy: float
    chunks: float


class Run(NamedTuple):
    agent: skim.Agent  # as training left it
    curve: list[Point]  # on the validation texts


@functools.cache
def ids() -> dict[str, int]:
    return lab.ids_of(one.text for one in stories("train"))


def new_agent(seed: int, memory: Callable[[int], Any] = skim.Memory) -> skim.Agent:
    torch.manual_seed(seed)
    config = skim.Config(
        seed=seed, device="cpu", chunk_size=10, max_skip=4, alpha=ALPHA, entropy=0.2, batch_size=32, reader_epochs=2
    )
    extractor = lab.BagOfWords(ids())
    agent = skim.Agent(extractor, memory(extractor.width), list(TRAITS), config)
    # A cold text and a trail leave the same doubt, so here the stop policy needs the summary to tell them apart.
    agent.stop_view = slice(None)
    agent.stop_policy[0] = skim.mlp(agent.state_width, 2)[0]  # a wider first layer. The last still starts at 0.
    return agent


@functools.cache
def data() -> skim.Data:
    with torch.random.fork_rng(devices=[]):  # the first call must leave the random numbers as later calls do
        agent = new_agent(0)
    return {split: skim.to_examples(agent, [(one.text, one.animal) for one in stories(split)]) for split in SIZES}


@functools.cache
def shared_reader(seed: int, memory: Callable[[int], Any]) -> skim.Agent:
    agent = new_agent(seed, memory)
    lab.train_reader(agent, data())
    return agent


def reader(seed: int, memory: Callable[[int], Any] = skim.Memory) -> skim.Agent:
    """A fresh agent that has learned to classify, and not yet where to read. `memory(width)` makes its memory."""
    agent = copy.deepcopy(shared_reader(seed, memory))
    random.seed(seed)
    torch.manual_seed(seed)
    return agent


def as_batch(examples: list[skim.Example]) -> tuple[list[Tensor], Tensor]:
    return [example.tokens for example in examples], torch.tensor([example.label for example in examples])


def loop(agent: skim.Agent, learn: lab.Learn, batches: int = 400, texts: int = 32, group: int = lab.GROUP) -> Run:
    """Calls `learn` on batches of so many random `texts`, each `group` times over."""
    curve = []
    for batch in range(batches):
        drawn = random.sample(data()["train"], texts)
        agent.train()
        learn(*as_batch([example for example in drawn for _ in range(group)]), batch / batches)
        if (batch + 1) % (batches // POINTS) == 0:
            curve.append(Point((batch + 1) * texts * group, *measure(agent, "validation")))
    return Run(agent, curve)


def fit(agent: skim.Agent, objective: lab.Objective, critic: nn.Module | None = None, **sizes: int) -> Run:
    """For one update a batch. The `sizes` are `loop`'s."""
    optimizer = lab.adam(lab.rates(agent, critic), SPEED)

    def learn(texts: list[Tensor], labels: Tensor, elapsed: float) -> None:
        loss, _, _ = objective(agent, texts, labels, elapsed)
        skim.update(optimizer, loss)

    return loop(agent, learn, **sizes)


# ---- Results -------------------------------------------------------------------------------------

SEEDS = 5


@torch.no_grad()  # nothing is learned here
def measure(agent: skim.Agent, split: str) -> tuple[float, float, float]:
    """The mean return, the accuracy and the mean chunks read, by the likeliest actions."""
    texts, labels = as_batch(data()[split])
    episodes = skim.rollout(agent.eval(), texts, skim.most_likely)
    returns = skim.reward_r1(episodes, labels, ALPHA).sum(1)
    right = episodes.answers == labels
    chunks = episodes.mask.sum(1)
    return returns.mean().item(), right.float().mean().item(), chunks.float().mean().item()


def show(methods: Mapping[str, Callable[[int], Run]], first_seed: int) -> None:
    """Trains with each method on five seeds, and prints the mean learning curves and each seed's result."""
    torch.set_num_threads(1)  # these networks are too small to gain from more
    seeds = range(first_seed, first_seed + SEEDS)
    runs: dict[str, list[Run]] = {name: [] for name in methods}
    results: dict[str, list[float]] = {name: [] for name in methods}
    for seed in seeds:
        for name, train in methods.items():
            run = train(seed)
            mean_return, accuracy, chunks = measure(run.agent, "test")
            runs[name].append(run)
            results[name].append(mean_return)
            print(f"{name}, seed {seed}: {accuracy:.1%} at {chunks:.2f} chunks", flush=True)

    def print_row(title: str, cells: list[Any], form: str = ".3f") -> None:
        print(f"{title:>9}" + "".join(f"{cell:>23{form}}" for cell in cells))

    print(f"\nThe validation return, as the mean of {SEEDS} seeds. The best policy gets {best_return():.3f}.")
    print_row("episodes", list(methods), form="")
    for i, point in enumerate(run.curve):
        print_row(f"{point.episodes:,}", [fmean(one.curve[i].mean_return for one in runs[name]) for name in methods])
    print("The test return at the end")
    for i, seed in enumerate(seeds):
        print_row(f"seed {seed}", [results[name][i] for name in methods])
