"""More rules for the agent to beat. Each reads with the reader, and gets as many FLOPs as the agent used."""

import random
from statistics import fmean

from skim import Agent, Example, Outcome, evaluate, score, until_sure

CURVE_STEPS = 12
RULES = {
    "first": "the first chunks",
    "spread": "evenly spaced chunks",
    "shuffled": "in random order, until sure",
    "backwards": "from the end, until sure",
    "replay": "the agent's paths, read by stage 1's classifier",
}


def more_rules(
    reader: Agent, examples: list[Example], outcomes: list[Outcome], wholes: list[Outcome]
) -> dict[str, float]:
    """Each rule's accuracy. `outcomes` are the agent's, and `wholes` the reader's on every chunk."""
    flops = fmean(outcome.flops for outcome in outcomes)
    accuracies = {
        "first": fixed_schedule(reader, examples, wholes, flops, spread=False),
        "spread": fixed_schedule(reader, examples, wholes, flops, spread=True),
    }
    if reader.config.moves == "any":
        chance = random.Random(reader.config.seed)
        shuffled = [chance.sample(whole.path, len(whole.path)) for whole in wholes]
        backwards = [whole.path[::-1] for whole in wholes]
        for name, paths in ("shuffled", shuffled), ("backwards", backwards):
            accuracies[name] = until_sure(evaluate(reader, examples, paths), examples, flops=flops)
    replayed = evaluate(reader, examples, [outcome.path for outcome in outcomes])
    accuracies["replay"] = score(replayed, examples)["accuracy"]
    return accuracies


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
