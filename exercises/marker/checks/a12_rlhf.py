from typing import Any

from support.rlhf.gpt import PAD
from torch import Tensor

from marker.checks.language_models import learns_the_toy, logits_and_texts, logits_for, texts
from marker.draw import Draw
from marker.exact import Inputs, exact


def log_probs_for(draw: Draw, tokens: Tensor, start: int) -> Tensor:
    chosen = tokens[:, start:]
    return draw.numbers(*chosen.shape, low=-2, high=-0.5).masked_fill(chosen == PAD, 0)


def a_batch(draw: Draw) -> Inputs:
    """The fields of a Batch."""
    group = draw.randint(2, 2 + draw.size // 2)
    rows = group * draw.randint(1, 1 + draw.size // 2)
    written = texts(draw, rows)
    return written | dict(
        group=group,
        scores=draw.numbers(rows),
        old_log_probs=log_probs_for(draw, **written),
        reference_log_probs=log_probs_for(draw, **written),
    )


@exact(logits_and_texts, of=["continuation_log_probs"], by=["logits"])
def a_token_takes_its_log_probability_from_the_place_before(
    student: Any, tokens: Tensor, start: int, logits: Tensor
) -> Inputs:
    return {"the log-probabilities": student.continuation_log_probs(logits, tokens, start)}


def a_batch_and_log_probs(draw: Draw) -> Inputs:
    batch = a_batch(draw)
    return batch | dict(log_probs=log_probs_for(draw, batch["tokens"], batch["start"]), beta=draw.fraction_or_end())


@exact(a_batch_and_log_probs, of=["penalised_rewards"], by=["log_probs"])
def each_token_pays_for_straying_and_the_last_earns_the_score(
    student: Any, log_probs: Tensor, beta: float, **batch: Any
) -> Inputs:
    return {"the rewards": student.penalised_rewards(log_probs, student.Batch(**batch), beta)}


def a_batch_and_logits(draw: Draw) -> Inputs:
    batch = a_batch(draw)
    return batch | dict(logits=logits_for(draw, batch["tokens"]), beta=draw.fraction_or_end())


@exact(a_batch_and_logits, cases=60, of=["rloo_loss"], by=["logits"])
def rloo_judges_a_continuation_against_the_rest_of_its_group(
    student: Any, logits: Tensor, beta: float, **batch: Any
) -> Inputs:
    return {"the loss": student.rloo_loss(logits, student.Batch(**batch), beta)}


def scores_in_groups(draw: Draw) -> Inputs:
    """Now and then a group's scores are all alike. They are halves, so that no rounding error is divided by TINY."""
    group = draw.count(2)
    halves = draw.integers(draw.count(), group, low=-6, high=6) / 2
    if draw.random() < 0.3:
        halves[0] = draw.choice([0, 1])
    return dict(scores=halves.flatten(), group=group)


@exact(scores_in_groups, within=1e-3, of=["group_advantages"])
def scores_are_standardised_within_each_group(student: Any, scores: Tensor, group: int) -> Inputs:
    return {"the advantages": student.group_advantages(scores, group)}


def new_and_old_log_probs(draw: Draw) -> Inputs:
    rows, places = draw.count(), draw.count()
    log_probs, old_log_probs = draw.numbers(2, rows, places, low=-1.5, high=-0.5)
    return dict(log_probs=log_probs, old_log_probs=old_log_probs, advantages=draw.numbers(rows), clip=draw.fraction())


@exact(new_and_old_log_probs, of=["clipped_gains"], by=["log_probs"])
def the_clip_stops_only_the_changes_that_pay(
    student: Any, log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float
) -> Inputs:
    return {"the gains": student.clipped_gains(log_probs, old_log_probs, advantages, clip)}


def own_and_reference_log_probs(draw: Draw) -> Inputs:
    log_probs, reference_log_probs = draw.numbers(2, draw.count(), draw.count(), high=0)
    return dict(log_probs=log_probs, reference_log_probs=reference_log_probs)


@exact(own_and_reference_log_probs, of=["kl_estimates"], by=["log_probs"])
def the_kl_estimate_is_never_negative_and_keeps_its_gradient(
    student: Any, log_probs: Tensor, reference_log_probs: Tensor
) -> Inputs:
    return {"the estimates": student.kl_estimates(log_probs, reference_log_probs)}


def a_batch_logits_and_a_clip(draw: Draw) -> Inputs:
    inputs = a_batch_and_logits(draw)
    return inputs | dict(scores=(2 * inputs["scores"]).round() / 2, clip=draw.fraction())


@exact(a_batch_logits_and_a_clip, cases=60, within=1e-3, of=["grpo_loss"], by=["logits"])
def grpo_averages_over_each_continuations_own_tokens(
    student: Any, logits: Tensor, beta: float, clip: float, **batch: Any
) -> Inputs:
    return {"the loss": student.grpo_loss(logits, student.Batch(**batch), beta, clip)}


# ---- Learning

LEAST_POSITIVE = {"rloo": 0.75, "grpo": 0.65}
PARTS = {
    "rloo": ["continuation_log_probs", "penalised_rewards", "rloo_loss"],
    "grpo": ["group_advantages", "clipped_gains", "grpo_loss"],  # kl_estimates has no gradient yet, while π is π_ref
}

LEARNING = [learns_the_toy("rloo and grpo learn the toy and stay near the reference", LEAST_POSITIVE, PARTS)]
