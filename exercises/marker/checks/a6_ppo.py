from typing import Any
from unittest.mock import patch

import lab
import torch
from torch import Tensor

import skim
from marker.checks.critics import advantages_stop_where_an_episode_ends, critic_inputs  # noqa: F401 (it is run)
from marker.draw import Draw, linear
from marker.exact import Inputs, exact, gradient, tracked
from marker.failure import Failure
from marker.handover import take_over
from marker.learning import Learning, negated
from marker.stage import Stage, episode_inputs, numbered_texts

ROLLOUT = skim.rollout  # the real one, for when a stage has taken its place


@exact(lambda draw: dict(path=draw.paths(draw.count())), cases=40, of=["retrace"])
def retracing_repeats_episodes_of_different_lengths(student: Any, path: Tensor) -> Inputs:
    episodes = skim.rollout(lab.new_agent(0), numbered_texts(len(path)), student.retrace(path))
    return {"the new episodes' path": episodes.path}


def old_and_new_policies(draw: Draw) -> Inputs:
    mask = draw.mask(draw.count(), draw.count())
    old = draw.numbers(*mask.shape, high=-1)
    return dict(
        log_probs=old + draw.numbers(*mask.shape, low=-1, high=1),
        old_log_probs=old,
        advantages=draw.numbers(*mask.shape),
        mask=mask,
        epsilon=draw.fraction(),
    )


@exact(old_and_new_policies, of=["clipped_loss"], by=["log_probs"])
def clipping_stops_only_the_changes_that_pay(
    student: Any, log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, mask: Tensor, epsilon: float
) -> Inputs:
    return {"the loss": student.clipped_loss(log_probs, old_log_probs, advantages, mask, epsilon)}


def texts_to_cut(draw: Draw) -> Inputs:
    shortest, chunk_size = draw.count(), draw.count()
    longest = shortest + draw.count(0)
    # No share of training ends on one of these, where rounding would decide.
    elapsed = draw.choice([0.0, 1.0]) if draw.random() < 0.2 else (draw.randrange(100) + 0.5) / 100
    lengths = [draw.randint(1, (longest + 2) * chunk_size) for _ in range(draw.count())]
    texts = [torch.arange(length) for length in [*lengths, (longest + 1) * chunk_size]]
    return dict(texts=texts, elapsed=elapsed, shortest=shortest, longest=longest, chunk_size=chunk_size)


@exact(texts_to_cut, of=["curriculum"])
def the_curriculum_gives_each_length_an_equal_share(
    student: Any, texts: list[Tensor], elapsed: float, shortest: int, longest: int, chunk_size: int
) -> Inputs:
    cut = student.curriculum(texts, elapsed, shortest, longest, chunk_size)
    return {"the texts' lengths": [len(text) for text in cut], "their tokens": torch.cat(list(cut))}


class Restaged(Stage):
    """Sampling gives the old episodes. Retracing them gives the same, but for their log-probabilities and states."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.old = self.parts | {name: tracked(inputs[f"old_{name}"]) for name in ("log_probs", "states")}

    def rollout(self, agent: skim.Agent, texts: list[Tensor], choose: Any = skim.sample) -> skim.Episodes:
        if choose is skim.sample:
            return self.episodes(texts, self.old)
        episodes = self.episodes(texts, self.parts)
        path = ROLLOUT(agent, texts, choose).path
        if not torch.equal(path, episodes.path):
            raise Failure(f"expected the paths {episodes.path.tolist()} to be retraced, got {path.tolist()}")
        return episodes


def episodes_played_twice(draw: Draw) -> Inputs:
    inputs = episode_inputs(draw, draw.count())
    mask = inputs["path"] != skim.STOP
    old_log_probs = inputs["log_probs"] - draw.numbers(*mask.shape, low=-0.1, high=1) * mask
    old_states = draw.numbers(*inputs["states"].shape) * mask[:, :, None]
    settings = dict(passes=draw.randint(1, 2), parts=draw.randint(1, min(3, draw.size)), epsilon=draw.fraction())
    return inputs | dict(old_log_probs=old_log_probs, old_states=old_states) | critic_inputs(draw) | settings


@exact(episodes_played_twice, cases=40, of=["collect", "objective"])
def the_objective_holds_the_old_policy_and_the_targets_still(
    student: Any, critic_weights: Tensor, critic_bias: Tensor, passes: int, parts: int, epsilon: float, **inputs: Any
) -> Inputs:
    """Each update is on a random part of the batch. Here it only adds 1 to the critic's bias."""
    stage = Restaged(inputs)
    critic = linear(critic_weights, critic_bias)
    results: Inputs = {}
    losses = []

    def update(optimizer: Any, loss: Tensor) -> None:
        losses.append(loss)
        what = f"update {len(losses)}'s loss"
        results[what] = loss
        results.update(stage.gradients(loss, what))
        results[f"the gradient of {what} by old_log_probs"] = gradient(loss, stage.old["log_probs"])
        results[f"the gradient of {what} by critic_weights"] = gradient(loss, critic.weight)
        critic.bias.data += 1

    with (
        stage.set(),
        patch.multiple(skim, mlp=lambda *sizes: critic, update=update),
        patch.multiple(student, PASSES=passes, PARTS=parts, EPSILON=epsilon),
    ):
        training = take_over(lambda: student.train(0, lab.CHUNKS), "loop")
        torch.manual_seed(0)
        training.learn(stage.texts, inputs["labels"], inputs["elapsed"])
    return {"the number of updates": len(losses)} | results


def in_order(retrace: Any, path: Tensor) -> Any:
    """Episodes as long as the old ones, which read chunk 0 twice, then chunk 1 twice, and so on."""
    return retrace(torch.where(path == skim.STOP, skim.STOP, torch.arange(path.shape[1]) // 2))


def first_chunks(curriculum: Any, texts: list[Tensor], *arguments: Any, **named: Any) -> list[Tensor]:
    return [text[:20] for text in texts]


LEARNING = [
    Learning("PPO", {"gae": negated, "retrace": in_order, "clipped_loss": negated, "curriculum": first_chunks}, "loop")
]
