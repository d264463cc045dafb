"""What a tuned language model writes, in assignments 12 and 13: its figures, its learning curve and its report."""

from collections.abc import Callable
from itertools import pairwise
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from support import systems
from support.rlhf import tasks
from support.rlhf.gpt import END, GPT, PAD
from support.rlhf.tasks import Task
from support.rlhf.vocabulary import Vocabulary

Measured = tuple[list[str], dict[str, float]]  # a system's texts, and their figures
WATCHED = 128  # validation openings behind each point of a learning curve
LEGEND = (
    "positive: the judge's share. reward: the reward model's mean score. kl: from the reference, in nats a"
    " continuation. distinct: different pairs of neighbouring tokens, as a share of all. tokens: in a continuation."
)
SHOWN = 4  # openings
EVERYDAY = 300  # an opening that is shown has only tokens from among this many of the commonest
RULE = f"Shown is each system's first sample, for the first {SHOWN} openings made of the {EVERYDAY} commonest tokens."


@torch.no_grad()  # a test must teach nothing
def sample(model: GPT, task: Task, openings: list[str]) -> Measured:
    """The model goes on from each opening `task.tries` times."""
    texts, continuations, divergences = [], [], []
    for part in systems.in_parts("writing", openings, 32):
        prompts = task.vocabulary.encode(part)
        tokens, states, _ = model.write(prompts, task.tries)
        own, reference = (network(states).log_softmax(2) for network in (model, task.reference))
        at_each_place = (own.exp() * (own - reference)).sum(2)  # over all the tokens that might have come next
        was_chosen = (tokens != PAD) & (torch.arange(tokens.shape[1]) >= prompts.shape[1])
        divergences.append(at_each_place[was_chosen.roll(-1, 1)].sum().item())
        continuations.append(tokens[:, prompts.shape[1] :])
        texts += task.vocabulary.decode(tokens)
    written = torch.cat(continuations)
    return texts, dict(
        reward=fmean(task.reward_model(texts)),
        kl=sum(divergences) / len(texts),
        distinct=distinct(written),
        tokens=(written != PAD).sum().item() / len(texts),
    )


def measure(model: GPT, task: Task, openings: list[str], seed: int) -> Measured:
    """With the judge's verdict too. A seed gives every system the same random numbers."""
    systems.set_seed(seed)
    texts, figures = sample(model, task, openings)
    return texts, dict(positive=fmean(task.judge(texts))) | figures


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


def compare(train: Callable[..., dict[str, GPT]], plan: Any, options: systems.Options) -> systems.Report:
    """Measures each of the models that `train(task, plan, seed, curve)` gives."""
    seed, split = options.seed, options.split
    task = tasks.toy(tasks.pretrained_toy_model(seed)) if options.dataset == "toy" else tasks.imdb(seed)
    curve = systems.Curve(lambda model: sample(model, task, task.openings["validation"][:WATCHED])[1], parts=5)
    models = train(task, plan, seed, curve)
    measured = {name: measure(model, task, task.openings[split], seed) for name, model in models.items()}
    samples = shown(task.openings[split], {name: texts for name, (texts, _) in measured.items()}, task.vocabulary)
    return systems.Report(
        {name: figures for name, (_, figures) in measured.items()},
        sizes={name: len(set(rows)) for name, rows in task.openings.items()},
        samples=samples,
        not_shares=("reward", "kl", "tokens"),
        legend=f"{LEGEND} {task.legend} {RULE}",
        details=plan._asdict() | task.details | dict(tries=task.tries, samples=samples, rule=RULE),
        curve=curve.points,
    )
