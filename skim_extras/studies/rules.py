"""Rules for the agent to beat. Each reads with the reader, and gets as many FLOPs as the agent used."""

import functools
import itertools
import math
import random
from statistics import fmean

import skim
from skim import Agent, Example, Figures

from .outcomes import Outcome, evaluate, score

THRESHOLDS = [1 - 0.9**k for k in range(70)] + [math.inf]  # of "sure": from 0 to nearly 1, and then never
CURVE_STEPS = 12
TENTHS = 10  # of a text. With its first chunk and its last, these are the places that `fitted` ranks.
RULES = {
    "confidence": "in order, until sure",
    "first": "the first chunks",
    "spread": "evenly spaced chunks",
    "shuffled": "in random order, until sure",
    "backwards": "from the end, until sure",
    "fitted": "best places first, until sure",
    "replay": "the agent's paths, read by stage 1's classifier",
}


def accuracies_of_rules(
    reader: Agent, examples: list[Example], outcomes: list[Outcome], wholes: list[Outcome], validation: list[Example]
) -> dict[str, float]:
    """Each rule's accuracy. `outcomes` are the agent's, and `wholes` the reader's on every chunk."""
    flops = fmean(outcome.flops for outcome in outcomes)
    accuracies = {
        "confidence": until_sure(wholes, examples, flops=flops),
        "first": fixed_schedule(reader, examples, wholes, flops, spread=False),
        "spread": fixed_schedule(reader, examples, wholes, flops, spread=True),
    }
    if reader.config.moves == "any":
        chance = random.Random(reader.config.seed)
        shuffled = [chance.sample(whole.path, len(whole.path)) for whole in wholes]
        backwards = [whole.path[::-1] for whole in wholes]
        worths = worths_of_places(reader, validation)
        fitted = [best_first(len(whole.path), worths) for whole in wholes]
        for name, paths in ("shuffled", shuffled), ("backwards", backwards), ("fitted", fitted):
            accuracies[name] = until_sure(evaluate(reader, examples, paths), examples, flops=flops)
    replayed = evaluate(reader, examples, [outcome.path for outcome in outcomes])
    accuracies["replay"] = score(replayed, examples)["accuracy"]
    return accuracies


def worths_of_places(reader: Agent, examples: list[Example]) -> list[float]:
    """The accuracy from one chunk alone: the first, one from the middle of each tenth, and the last."""
    counts = [len(skim.whole_path(example.tokens, reader.config)) for example in examples]
    depths = [0, *((tenth + 0.5) / TENTHS for tenth in range(TENTHS)), 1]
    worths = []
    for depth in depths:
        paths = [[min(count - 1, int(depth * count))] for count in counts]
        worths.append(score(evaluate(reader, examples, paths), examples)["accuracy"])
    return worths


def best_first(count: int, worths: list[float]) -> list[int]:
    """A path through all of a text's chunks, by the worths of their places."""
    first, *tenths, last = worths
    of_chunks = [tenths[int(TENTHS * (chunk + 0.5) / count)] for chunk in range(count)]
    of_chunks[0] = first
    of_chunks[-1] = last
    return sorted(range(count), key=of_chunks.__getitem__, reverse=True)


def until_sure(outcomes: list[Outcome], examples: list[Example], chunks: float = 0, flops: float = 0) -> float:
    """The accuracy of "read on until sure", with "sure" set so as to use `chunks`, or `flops`, on average."""
    budget = (flops or chunks) * len(examples)
    right = 0  # texts that are right after their first chunk
    further = []  # for each further read: the best confidence before it, its cost, and the right answers that it adds
    for outcome, example in zip(outcomes, examples):
        hits = [guess == example.label for guess in outcome.guesses]
        best = list(itertools.accumulate(outcome.confidences, max))
        costs = outcome.step_flops if flops else [1] * len(hits)
        right += hits[0]
        budget -= costs[0]
        for t in range(len(hits) - 1):
            further.append((best[t], costs[t + 1], hits[t + 1] - hits[t]))
    further.sort(key=lambda read: read[0])  # a rising threshold allows the reads in this order
    for _, cost, gain in further:
        right += gain if budget >= cost / 2 else 0  # the budget is rounded to the nearest read
        budget -= cost
    return right / len(examples)


def compare_returns(outcomes: list[Outcome], wholes: list[Outcome], on_validation: list[Outcome]) -> Figures:
    """The agent was trained for its return. So its rival gets the threshold with the best return, on validation."""
    threshold = max(THRESHOLDS, key=functools.partial(return_until_sure, on_validation))
    mine = fmean(outcome.returns[-1] for outcome in outcomes)
    return {"agent": mine, "confidence": return_until_sure(wholes, threshold)}


def return_until_sure(outcomes: list[Outcome], threshold: float) -> float:
    """The mean return of "read on until the confidence reaches the threshold"."""
    returns = []
    for outcome in outcomes:
        sure_steps = (t for t, confidence in enumerate(outcome.confidences) if confidence >= threshold)
        returns.append(outcome.returns[next(sure_steps, -1)])
    return fmean(returns)


def confidence_curve(wholes: list[Outcome], examples: list[Example]) -> list[list[float]]:
    """Mean chunks and accuracy under "read in order until sure", from one chunk to whole texts, in equal ratios."""
    most = fmean(len(whole.path) for whole in wholes)
    budgets = [most ** (step / CURVE_STEPS) for step in range(CURVE_STEPS + 1)]
    return [[chunks, until_sure(wholes, examples, chunks)] for chunks in budgets]


def fixed_schedule(reader: Agent, examples: list[Example], wholes: list[Outcome], flops: float, spread: bool) -> float:
    """The accuracy of k chunks a text, the first or evenly spread, interpolated to `flops`."""

    def path(whole: Outcome, k: int) -> list[int]:
        count = len(whole.path)
        if spread and k < count:
            return [i * count // k for i in range(k)]
        return whole.path[:k]

    def cost(k: int) -> float:
        return fmean(sum(whole.step_flops[chunk] for chunk in path(whole, k)) for whole in wholes)

    def accuracy(k: int) -> float:
        outcomes = evaluate(reader, examples, [path(whole, k) for whole in wholes])
        return score(outcomes, examples)["accuracy"]

    longest = max(len(whole.path) for whole in wholes)
    k = 1  # the most that `flops` can pay for
    while k < longest and cost(k + 1) < flops:
        k += 1
    left_over = max(0, flops - cost(k))
    next_cost = cost(k + 1) - cost(k)
    share = left_over / next_cost if next_cost else 0
    return (1 - share) * accuracy(k) + share * accuracy(k + 1)
