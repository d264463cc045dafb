"""What the glancing agent has to beat: rules with its bag and its encoder, and no learning of where to read."""

from statistics import fmean
from typing import Any

import torch
from torch import Tensor

import skim

BUDGETS = (20, 40, 80)  # the rules are also given the FLOPs of so many tokens, in full chunks
TELLING = -2  # where Glancing.observe puts that among a place's numbers
Outcomes = list[Any]  # as `skim.evaluate` gives them. The first step of each is the glance.


def most_telling(seen: skim.Observation) -> Tensor:
    return seen.places[:, :, TELLING]


def backwards(seen: skim.Observation) -> Tensor:
    return torch.ones_like(most_telling(seen)).cumsum(1)


def shuffled(seen: skim.Observation) -> Tensor:
    return torch.rand_like(most_telling(seen))


def only(outcome: Any, steps: slice, step_flops: list[int]) -> Any:
    """A rule that can answer only after these steps, which cost that much."""
    kept = dict(guesses=outcome.guesses[steps], confidences=outcome.confidences[steps])
    return outcome._replace(**kept, step_flops=step_flops)


def from_the_first_chunk(outcomes: Outcomes, is_glance_used: bool) -> Outcomes:
    """With no answer before a chunk is read. If the order came from the glance, that chunk pays for it."""
    later = []
    for outcome in outcomes:
        glance, first, *rest = outcome.step_flops
        later.append(only(outcome, slice(1, None), [first + glance * is_glance_used, *rest]))
    return later


def cascade(glances: Outcomes, wholes: Outcomes) -> Outcomes:
    """Two steps: the bag's answer, and the answer after every chunk."""
    both = []
    for glance, whole in zip(glances, wholes):
        guesses = [glance.guesses[0], whole.guesses[-1]]
        confidences = [glance.confidences[0], whole.confidences[-1]]
        costs = [glance.step_flops[0], sum(whole.step_flops[1:])]
        both.append(whole._replace(guesses=guesses, confidences=confidences, step_flops=costs))
    return both


def at_flops(outcomes: Outcomes, examples: list[skim.Example], flops: float) -> float | None:
    """The accuracy of reading on until sure, or None if even the first step costs more."""
    is_affordable = fmean(outcome.step_flops[0] for outcome in outcomes) <= flops
    return skim.until_sure(outcomes, examples, flops=flops) if is_affordable else None


def figures(outcomes: Outcomes, examples: list[skim.Example], chunk_size: int) -> dict[str, float]:
    """skim's, where `chunks` and `tokens` are those that the encoder read."""
    paths = [outcome.path[1:] for outcome in outcomes]
    texts = [example.tokens.split(chunk_size) for example in examples]
    tokens = fmean(sum(len(text[chunk]) for chunk in path) for text, path in zip(texts, paths))
    unread = fmean(not path for path in paths)
    return skim.score(outcomes, examples) | dict(chunks=fmean(map(len, paths)), tokens=tokens, unread=unread)


def compare(agent: Any, blind: Any, examples: list[skim.Example]) -> dict[str, Any]:
    """`blind` is an agent whose tally has learned to do without the bag's belief."""
    size = agent.config.chunk_size
    orders = {"backwards": backwards, "most telling first": most_telling, "shuffled": shuffled}
    led = {name: skim.evaluate(agent.led_by(order), examples) for name, order in orders.items()}
    encoder_alone = skim.evaluate(blind.led_by(backwards), examples)
    glances = [only(one, slice(1), one.step_flops[:1])._replace(path=one.path[:1]) for one in led["backwards"]]
    rules = {
        "backwards": from_the_first_chunk(encoder_alone, False),
        "most telling first": from_the_first_chunk(skim.evaluate(blind.led_by(most_telling), examples), True),
        "cascade to the encoder": cascade(glances, encoder_alone),
        "cascade to both": cascade(glances, led["backwards"]),
    }
    rules |= {f"belief, then {name}": outcomes for name, outcomes in led.items()}
    ends = dict(agent=skim.evaluate(agent, examples), bag=glances, encoder=encoder_alone, both=led["backwards"])
    result: dict[str, Any] = {name: figures(outcomes, examples, size) for name, outcomes in ends.items()}
    token = agent.extractor.flops(torch.tensor(size)).item() / size
    budgets = dict(agent=result["agent"]["flops"]) | {str(tokens): tokens * token for tokens in BUDGETS}
    result["rules"] = {
        name: {budget: at_flops(outcomes, examples, flops) for budget, flops in budgets.items()}
        for name, outcomes in rules.items()
    }
    return result
