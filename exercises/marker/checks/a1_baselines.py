from dataclasses import replace
from typing import Any

import lab
import torch
from torch import Tensor

from marker.draw import Draw, with_random_weights
from marker.exact import Inputs, exact
from marker.handover import take_over
from marker.learning import Learning
from marker.stage import Stage, episode_inputs, numbered_texts


def batches_of_returns(draw: Draw) -> Inputs:
    return dict(decay=draw.fraction_or_end(), batches=[draw.numbers(draw.count()) for _ in range(draw.count(2))])


@exact(batches_of_returns, of=["RunningMean"])
def the_running_mean_lags_one_batch_behind(student: Any, decay: float, batches: list[Tensor]) -> Inputs:
    baseline = student.RunningMean(decay)
    results = {}
    for n, returns in enumerate(batches, 1):
        texts = numbered_texts(len(returns))
        labels = torch.zeros(len(returns), dtype=torch.long)
        results[f"the baseline for batch {n}"] = baseline(None, texts, labels, returns)
    return results


def an_agent_and_texts(draw: Draw) -> Inputs:
    rows = draw.count()
    return dict(
        weights_seed=draw.weights_seed(),
        texts=[draw.integers(draw.randint(1, 24 * draw.size), low=1, high=len(lab.IDS)) for _ in range(rows)],
        labels=draw.integers(rows, high=len(lab.LABELS) - 1),
        alpha=draw.fraction(),  # becomes agent.config.alpha
        training=draw.random() < 0.7,
    )


@exact(an_agent_and_texts, cases=40, of=["self_critical"])
def the_self_critical_baseline_is_the_return_of_the_likeliest_actions(
    student: Any, weights_seed: int, texts: list[Tensor], labels: Tensor, alpha: float, training: bool
) -> Inputs:
    agent = with_random_weights(lab.new_agent(0), weights_seed, scale=0.25).train(training)
    agent.config = replace(agent.config, alpha=alpha)
    baseline = student.self_critical(agent, texts, labels, torch.zeros(len(texts)))
    return {
        "the baseline": baseline,
        "whether it has a gradient": getattr(baseline, "requires_grad", False),
        "agent.training afterwards": agent.training,
    }


def gradients_to_measure(draw: Draw) -> Inputs:
    shapes = [[draw.count() for _ in range(draw.randint(1, 2))] for _ in range(draw.randint(1, min(3, draw.size)))]
    return dict(gradients=[[draw.numbers(*shape) for shape in shapes] for _ in range(draw.count(2))])


@exact(gradients_to_measure, of=["gradient_variance"])
def the_variance_is_summed_over_all_the_weights(student: Any, gradients: list[list[Tensor]]) -> Inputs:
    weights = [torch.ones_like(part, requires_grad=True) for part in gradients[0]]
    losses = (sum((part * w).sum() for part, w in zip(parts, weights)) for parts in gradients)
    return {"the variance": student.gradient_variance(losses, weights)}


def episodes_and_a_baseline(draw: Draw) -> Inputs:
    rows = draw.count()
    return episode_inputs(draw, rows) | dict(baseline=draw.numbers(rows))


@exact(episodes_and_a_baseline, cases=40, of=["policy_loss", "objective"])
def the_objective_weighs_each_episode_against_its_baseline(student: Any, baseline: Tensor, **inputs: Any) -> Inputs:
    stage = Stage(inputs)
    calls = []

    def given(agent: Any, texts: list[Tensor], labels: Tensor, returns: Tensor) -> Tensor:
        calls.append((agent.training, labels, returns))
        return baseline.clone()

    with stage.set():
        training = take_over(lambda: student.train(0, given), "fit")
        _, results = stage.verdict(training.objective)
    results["the baseline's calls in training, and on validation"] = [
        sum(in_training == mode for in_training, _, _ in calls) for mode in (True, False)
    ]
    for _, labels, returns in calls[:1]:
        results |= {"the labels that the baseline is given": labels, "the returns that it is given": returns}
    return results


def mirrored(baseline: Any, *arguments: Any, **named: Any) -> Tensor:
    """A baseline on the other side of the returns, which turns every advantage round."""
    returns = named["returns"] if "returns" in named else arguments[-1]
    return 2 * returns - baseline(*arguments, **named)


LEARNING = [
    Learning("running mean", {"RunningMean.__call__": mirrored}),
    Learning("self-critical", {"self_critical": mirrored}),
]
