"""What the checks of assignments 5 and 6 share. A handout may have either without the other."""

from typing import Any

from torch import Tensor

from marker.draw import Draw
from marker.exact import Inputs, exact
from marker.stage import STATE_WIDTH


def rewards_and_values(draw: Draw) -> Inputs:
    mask = draw.mask(draw.count(), draw.count())
    return dict(
        rewards=draw.numbers(*mask.shape) * mask,
        values=draw.numbers(*mask.shape),
        mask=mask,
        gamma=draw.fraction_or_end(),
        lam=draw.fraction_or_end(),
    )


@exact(rewards_and_values, of=["gae"])
def advantages_stop_where_an_episode_ends(
    student: Any, rewards: Tensor, values: Tensor, mask: Tensor, gamma: float, lam: float
) -> Inputs:
    return {"the advantages": student.gae(rewards, values, mask, gamma, lam)}


def critic_inputs(draw: Draw) -> Inputs:
    """A linear critic, which takes the place of `skim.mlp`."""
    return dict(critic_weights=draw.numbers(1, STATE_WIDTH, low=-1, high=1), critic_bias=draw.numbers(1))
