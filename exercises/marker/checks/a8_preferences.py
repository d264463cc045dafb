from typing import Any
from unittest.mock import patch

import lab
import torch
from torch import Tensor, nn

from marker.draw import Draw, linear, with_random_weights
from marker.exact import Inputs, exact, gradient
from marker.handover import take_over
from marker.learning import Learning, negated
from marker.stage import Stage, episode_inputs

GO_ON, RIGHT, WRONG = [0.0, 0, 0], [0.0, 1, 0], [0.0, 0, 1]  # the features of a step


def model_inputs(draw: Draw) -> Inputs:
    return dict(model_weights=draw.numbers(1, 3), model_bias=draw.numbers(1))


def a_model_and_steps(draw: Draw) -> Inputs:
    mask = draw.mask(draw.count(), draw.count())
    features = draw.integers(*mask.shape, 3, high=1).float() * mask[:, :, None]
    return model_inputs(draw) | dict(features=features, mask=mask)


@exact(a_model_and_steps, of=["step_rewards"])
def only_the_steps_that_happened_are_rewarded(
    student: Any, model_weights: Tensor, model_bias: Tensor, features: Tensor, mask: Tensor
) -> Inputs:
    model = linear(model_weights, model_bias)
    rewards = student.step_rewards(model, student.Seen(features, mask))
    return {"the rewards": rewards, "the gradient of their sum by model_weights": gradient(rewards, model.weight)}


def scores_and_verdicts(draw: Draw) -> Inputs:
    pairs = draw.count()
    scale = draw.choice([1, 1, 100])
    return dict(
        first_scores=scale * draw.numbers(pairs),
        second_scores=scale * draw.numbers(pairs) + 0.05,  # never equal, where some right formulas have a kink
        verdicts=draw.integers(pairs, high=2) / 2,
    )


@exact(scores_and_verdicts, of=["preference_loss"], by=["first_scores", "second_scores"])
def the_preference_loss_allows_ties_and_large_scores(
    student: Any, first_scores: Tensor, second_scores: Tensor, verdicts: Tensor
) -> Inputs:
    return {"the loss": student.preference_loss(first_scores, second_scores, verdicts)}


def verdicts_on_two_rivals(draw: Draw) -> Inputs:
    """A right answer in one step meets each rival several times. It wins once at least, and loses once."""

    def verdicts() -> Tensor:
        return torch.tensor([1, 0, *draw.choices([1, 1, 0.5, 0], k=draw.count())]).float()

    return dict(weights_seed=draw.weights_seed(), against_wrong=verdicts(), against_longer=verdicts())


@exact(verdicts_on_two_rivals, cases=8, within=0.05, of=["learn_reward"], changes=nn.Module)
def the_learned_reward_matches_the_odds_of_the_verdicts(
    student: Any, weights_seed: int, against_wrong: Tensor, against_longer: Tensor
) -> Inputs:
    wrong, longer = len(against_wrong), len(against_longer)
    first = student.Seen(torch.tensor([[RIGHT]] * (wrong + longer)), torch.ones(wrong + longer, 1, dtype=torch.bool))
    features = torch.tensor([[WRONG, GO_ON]] * wrong + [[GO_ON, RIGHT]] * longer)
    second = student.Seen(features, torch.tensor([[True, False]] * wrong + [[True, True]] * longer))
    model = with_random_weights(nn.Linear(3, 1), weights_seed, scale=0.5)
    student.learn_reward(model, first, second, torch.cat([against_wrong, against_longer]))
    rewards = model(torch.tensor([RIGHT, WRONG, GO_ON]))[:, 0]
    return {"a right answer's reward less a wrong one's": rewards[0] - rewards[1], "one more step's reward": rewards[2]}


def episodes_and_a_model(draw: Draw) -> Inputs:
    return episode_inputs(draw, lab.GROUP * draw.randint(1, min(2, draw.size))) | model_inputs(draw)


@exact(episodes_and_a_model, cases=40, of=["objective"])
def the_objective_is_reinforce_on_the_learned_reward(
    student: Any, model_weights: Tensor, model_bias: Tensor, **inputs: Any
) -> Inputs:
    stage = Stage(inputs)
    model = linear(model_weights, model_bias).requires_grad_(False)
    with stage.set(), patch.object(student, "ask_and_learn", lambda agent: model):
        training = take_over(lambda: student.train(0), "fit")
        _, results = stage.verdict(training.objective)
    return results


def the_other_way_round(learn_reward: Any, model: nn.Module, first: Any, second: Any, verdicts: Tensor) -> None:
    learn_reward(model, first, second, 1 - verdicts)


def upside_down_for_the_policy(step_rewards: Any, model: nn.Module, seen: Any) -> Tensor:
    """Only once the model has learned: until then, it would just learn to undo the change."""
    learning = any(weights.requires_grad for weights in model.parameters())
    return step_rewards(model, seen) if learning else negated(step_rewards, model, seen)


LEARNING = [
    Learning("learned reward", {"learn_reward": the_other_way_round, "step_rewards": upside_down_for_the_policy})
]
