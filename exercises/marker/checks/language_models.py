"""What the checks of assignments 12 and 13 share: made-up texts and logits, and the mark on the toy."""

from functools import partial
from typing import Any

from support.measures.continuations import measure
from support.rlhf import tasks
from support.rlhf.gpt import END, PAD
from torch import Tensor

from marker.draw import Draw
from marker.exact import Inputs
from marker.learning import negated
from marker.system_learning import SystemLearning, Trained

MOST_KL = 1.5  # nats a continuation. With no penalty it is ten times that.
WORDS = 2  # in the made-up vocabulary, beside PAD and END


def texts(draw: Draw, rows: int) -> Inputs:
    """A continuation closes with END, unless it takes every place: then it may or may not."""
    start, places = draw.count(), draw.count()
    tokens = draw.integers(rows, start + places, low=END + 1, high=END + WORDS)
    for row in tokens:
        length = draw.randint(1, places + 1)
        row[start + length - 1 :] = PAD
        row[start + length - 1 : start + length] = END
    return dict(tokens=tokens, start=start)


def logits_for(draw: Draw, tokens: Tensor) -> Tensor:
    return draw.numbers(*tokens.shape, END + WORDS + 1, low=-1, high=1)


def logits_and_texts(draw: Draw) -> Inputs:
    written = texts(draw, draw.count())
    return written | dict(logits=logits_for(draw, written["tokens"]))


def train(module: Any, seed: int) -> None:
    module.train(tasks.toy(tasks.pretrained_toy_model(seed)), module.PLANS["toy"], seed)


def miss(least_positive: dict[str, float], module: Any, networks: dict[str, Any], seed: int) -> str:
    """`least_positive` has a share for each stage. The reference is positive half the time."""
    task = tasks.toy(networks["pretraining"])
    for stage, least in least_positive.items():
        _, figures = measure(networks[stage], task, task.openings["test"], seed)
        if figures["positive"] < least or figures["kl"] > MOST_KL:
            mark = f"{least:.0%} positive at a KL of {MOST_KL} or less"
            return f"expected {stage} to be {mark}, got {figures['positive']:.1%} at {figures['kl']:.2f}"
    return ""


def learns_the_toy(name: str, least_positive: dict[str, float], parts: dict[str, list[str]]) -> SystemLearning:
    """`parts` has the functions that must drive each stage after the pretraining."""
    stages = {"pretraining": Trained()}
    stages |= {stage: Trained("pretraining", dict.fromkeys(names, negated)) for stage, names in parts.items()}
    return SystemLearning(name, train, lambda *_: tasks.untrained_toy_model(), stages, partial(miss, least_positive))
