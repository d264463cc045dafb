from typing import Any
from unittest.mock import patch

from torch import Tensor

import skim
from marker.checks.critics import advantages_stop_where_an_episode_ends, critic_inputs  # noqa: F401 (it is run)
from marker.draw import Draw, linear
from marker.exact import Inputs, exact, gradient, tracked
from marker.handover import take_over
from marker.learning import Learning, first_negated, negated
from marker.stage import Stage, episode_inputs


def advantages_and_values(draw: Draw) -> Inputs:
    mask = draw.mask(draw.count(), draw.count())
    return dict(
        log_probs=draw.numbers(*mask.shape, high=-0.1) * mask,
        values=draw.numbers(*mask.shape),
        advantages=draw.numbers(*mask.shape) * mask,
        mask=mask,
    )


@exact(advantages_and_values, of=["actor_critic_losses"])
def the_actor_and_the_critic_each_learn_from_their_own_loss(
    student: Any, log_probs: Tensor, values: Tensor, advantages: Tensor, mask: Tensor
) -> Inputs:
    sources = dict(log_probs=tracked(log_probs), values=tracked(values), advantages=tracked(advantages))
    actor, critic = student.actor_critic_losses(*sources.values(), mask)
    results = {"the actor's loss": actor, "the critic's loss": critic}
    for what, loss in list(results.items()):
        results |= {f"the gradient of {what} by {name}": gradient(loss, x) * mask for name, x in sources.items()}
    return results


def episodes_and_a_critic(draw: Draw) -> Inputs:
    return episode_inputs(draw, draw.count()) | critic_inputs(draw) | dict(lam=draw.fraction_or_end())


@exact(episodes_and_a_critic, cases=40, of=["objective"])
def the_objective_joins_the_actor_the_critic_and_the_side_losses(
    student: Any, critic_weights: Tensor, critic_bias: Tensor, lam: float, **inputs: Any
) -> Inputs:
    stage = Stage(inputs)
    critic = linear(critic_weights, critic_bias)
    with stage.set(), patch.object(skim, "mlp", lambda *sizes: critic):
        training = take_over(lambda: student.train(0, lam), "fit")
        loss, results = stage.verdict(training.objective)
    return results | {"the gradient of the loss by critic_weights": gradient(loss, critic.weight)}


LEARNING = [Learning("A2C", {"gae": negated, "actor_critic_losses": first_negated})]
