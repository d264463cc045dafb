from typing import Any

import torch
from torch import Tensor

from marker.checks.language_models import learns_the_toy, logits_and_texts, logits_for, texts
from marker.draw import Draw
from marker.exact import Inputs, exact


@exact(logits_and_texts, of=["text_log_probs"], by=["logits"])
def a_continuations_log_probability_is_the_sum_of_its_tokens(
    student: Any, tokens: Tensor, start: int, logits: Tensor
) -> Inputs:
    return {"the log-probabilities": student.text_log_probs(logits, tokens, start)}


def rewards_of_pairs(draw: Draw) -> Inputs:
    winning, losing = draw.numbers(2, draw.count()) * draw.choice([1, 1, 100])
    return dict(winning=winning, losing=losing)


@exact(rewards_of_pairs, of=["bradley_terry_loss"], by=["winning", "losing"])
def bradley_terry_wants_the_winner_ahead(student: Any, winning: Tensor, losing: Tensor) -> Inputs:
    return {"the loss": student.bradley_terry_loss(winning, losing)}


def own_and_reference_log_probs(draw: Draw) -> Inputs:
    log_probs, reference_log_probs = draw.numbers(2, draw.count(), high=0)
    return dict(log_probs=log_probs, reference_log_probs=reference_log_probs, beta=draw.fraction())


@exact(own_and_reference_log_probs, of=["implicit_rewards"], by=["log_probs"])
def the_implicit_reward_is_what_the_policy_adds_to_the_reference(
    student: Any, log_probs: Tensor, reference_log_probs: Tensor, beta: float
) -> Inputs:
    return {"the rewards": student.implicit_rewards(log_probs, reference_log_probs, beta)}


def a_batch_and_logits(draw: Draw) -> Inputs:
    rows = draw.count(2)
    written = texts(draw, rows)
    winners, losers = torch.tensor([draw.sample(range(rows), 2) for _ in range(draw.count())]).T
    pairs = dict(reference_log_probs=draw.numbers(rows, high=0), winners=winners, losers=losers)
    return written | pairs | dict(logits=logits_for(draw, written["tokens"]), beta=draw.fraction())


@exact(a_batch_and_logits, cases=60, of=["dpo_loss"], by=["logits"])
def dpo_fits_the_implicit_rewards_to_the_pairs(student: Any, logits: Tensor, beta: float, **batch: Any) -> Inputs:
    return {"the loss": student.dpo_loss(logits, student.Batch(**batch), beta)}


# ---- Learning

LEAST_POSITIVE = {"dpo": 0.7}
PARTS = {"dpo": ["text_log_probs", "bradley_terry_loss", "implicit_rewards", "dpo_loss"]}

LEARNING = [learns_the_toy("dpo learns the toy and stays near the reference", LEAST_POSITIVE, PARTS)]
