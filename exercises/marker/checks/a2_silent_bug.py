from typing import Any

from torch import Tensor

from marker.draw import Draw
from marker.exact import Inputs, exact, gradient, tracked
from marker.learning import Learning, first_negated


def groups_of_episodes(draw: Draw) -> Inputs:
    group = draw.count(3)
    mask = draw.mask(group * draw.randint(1, min(3, draw.size)), draw.count())
    log_probs = draw.numbers(*mask.shape, high=-0.1) * mask
    return dict(log_probs=log_probs, rewards=draw.numbers(*mask.shape) * mask, mask=mask, group=group)


@exact(groups_of_episodes, of=["policy_loss"])
def the_loss_follows_its_equations(
    student: Any, log_probs: Tensor, rewards: Tensor, mask: Tensor, group: int
) -> Inputs:
    log_probs = tracked(log_probs)
    loss, returns = student.policy_loss(log_probs, rewards, mask, group)
    return {"the loss": loss, "its gradient by log_probs": gradient(loss, log_probs) * mask, "the returns": returns}


LEARNING = [Learning("standardised returns", {"policy_loss": first_negated})]
