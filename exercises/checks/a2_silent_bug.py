from typing import Any
from unittest.mock import patch

import torch
from machinery.draw import Draw
from machinery.exact import Inputs, exact, gradient, tracked
from machinery.learning import Learning, first_negated
from torch import Tensor


def groups_of_episodes(draw: Draw) -> Inputs:
    group = draw.count(3)
    mask = draw.mask(group * draw.randint(1, min(3, draw.size)), draw.count())
    log_probs = draw.numbers(*mask.shape, high=-0.1) * mask
    return dict(log_probs=log_probs, rewards=draw.numbers(*mask.shape) * mask, mask=mask, group=group)


def as_now_given(student: Any, group: int) -> Any:
    """The first handout gave a `standardise` that counts the episode itself. Its students lose nothing by that."""
    scores = torch.arange(2.0 * group).square().view(2, group)
    as_first_given = (scores - scores.mean(1, keepdim=True)) / (scores.std(1, keepdim=True) + 0.5)
    if hasattr(student, "others_of") or not student.standardise(scores.flatten(), group).allclose(
        as_first_given.ravel()
    ):
        return student.standardise

    def standardise(scores: Tensor, group: int) -> Tensor:
        others = [torch.cat([row[:i], row[i + 1 :]]) for row in scores.view(-1, group) for i in range(group)]
        return torch.stack([(score - rest.mean()) / (rest.std() + 0.5) for score, rest in zip(scores, others)])

    return standardise


@exact(groups_of_episodes)
def the_loss_follows_its_equations(
    student: Any, log_probs: Tensor, rewards: Tensor, mask: Tensor, group: int
) -> Inputs:
    log_probs = tracked(log_probs)
    with patch.object(student, "standardise", as_now_given(student, group)):
        loss, returns = student.policy_loss(log_probs, rewards, mask.clone(), group)
    return {"the loss": loss, "its gradient by log_probs": gradient(loss, log_probs) * mask, "the returns": returns}


CHECKS = [the_loss_follows_its_equations, Learning("standardised returns", {"policy_loss": first_negated})]
