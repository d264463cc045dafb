"""Assignment 8. A reward learned from preferences

Goal     Do without R1. Learn a reward from a judge's choices between pairs of episodes, then train the agent on it.
Reading  The thesis's 5.4, which proposes learning from human feedback. The method is that of Christiano et al. (2017),
         "Deep Reinforcement Learning from Human Preferences". Our judge is simulated: it is the function `judge`.
Links    The thesis: https://research.sabanciuniv.edu/id/eprint/48877
         Christiano et al.: https://arxiv.org/abs/1706.03741
Time     About 3.5 hours. A run takes under half a minute.
Mark     Every check passes, and the agent reaches 95% at no more than 2.4 chunks on the toy.

A model gives each step a reward, and an episode's score is their sum. By the Bradley-Terry model, the judge prefers the
first of two episodes with a probability that depends on the difference:

    S = Σ_t model(the features of step t)
    P = σ(S_first − S_second)
    loss = − the mean over pairs of [μ·log P + (1 − μ)·log(1 − P)]

The verdict μ is 1 if the judge chose the first, 0 if the second, and ½ for a tie. The policies learn from the model's
reward alone. The classifier still learns from the labels.

Questions
1. From the table that this file prints, how many chunks is a right answer worth? The judge would trade none of its
   right answers for any number of chunks. Why is the model's figure finite?
2. What can be added to every episode's score without changing the loss? Can the same be added to every step's reward?
3. The pairs come from the untrained policy. What could go wrong as the policy improves, and what would you do about it?
"""

from functools import partial
from typing import NamedTuple

import lab
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import skim

SCALE = 0.5  # brings the model's rewards to about the size of R1's, which the bonus for exploring suits


class Seen(NamedTuple):
    """All that the reward model sees of n episodes."""

    features: Tensor  # (n, T, 3) for each step: is it a reread, a stop with a right answer, a stop with a wrong one?
    mask: Tensor  # (n, T) true at the steps that happened


def describe(episodes: skim.Episodes, labels: Tensor) -> Seen:
    right, last = (episodes.answers == labels)[:, None], episodes.last
    reread = F.pad(episodes.path[:, 1:] == episodes.path[:, :-1], (1, 0)) & episodes.mask
    return Seen(torch.stack([reread, last & right, last & ~right], 2).float(), episodes.mask)


def judge(first: skim.Episodes, second: skim.Episodes, labels: Tensor) -> Tensor:
    """A simulated judge's μ (n,). It wants a right answer, then a short episode. One time in ten it tosses a coin."""
    righter = (first.answers == labels).float() - (second.answers == labels).float()
    shorter = (second.mask.sum(1) - first.mask.sum(1)).sign()
    verdicts = (1 + torch.where(righter != 0, righter, shorter)) / 2
    return torch.where(torch.rand(len(labels)) < 0.1, torch.rand(len(labels)).round(), verdicts)


def step_rewards(model: nn.Module, seen: Seen) -> Tensor:
    """(n, T), and 0 after an episode's end. `model` takes features (..., 3) to (..., 1)."""
    # BEGIN SOLUTION
    return model(seen.features)[:, :, 0] * seen.mask
    # END SOLUTION


def preference_loss(first_scores: Tensor, second_scores: Tensor, verdicts: Tensor) -> Tensor:
    """From three tensors of (n,). It must stay finite when two scores are far apart."""
    # BEGIN SOLUTION
    return F.binary_cross_entropy_with_logits(first_scores - second_scores, verdicts)
    # END SOLUTION


def learn_reward(model: nn.Module, first: Seen, second: Seen, verdicts: Tensor) -> None:
    """Trains `model` until the loss on these pairs is at its least. Some 300 steps of Adam at 0.05 will do."""
    # BEGIN SOLUTION
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(300):
        scores = step_rewards(model, first).sum(1), step_rewards(model, second).sum(1)
        skim.update(optimizer, preference_loss(*scores, verdicts))
    # END SOLUTION


def ask_and_learn(agent: skim.Agent) -> nn.Module:
    """A reward model, from the judge's verdict on one pair of the agent's episodes for each training text."""
    examples = lab.data()["train"]
    texts, labels = [e.tokens for e in examples], torch.tensor([e.label for e in examples])
    with torch.no_grad():  # these episodes teach the reward model, and not the agent
        first, second = skim.rollout(agent, texts), skim.rollout(agent, texts)
    model = nn.Linear(3, 1)
    learn_reward(model, describe(first, labels), describe(second, labels), judge(first, second, labels))
    return model.requires_grad_(False)  # from here on, its rewards are numbers that come from outside


def objective(agent: skim.Agent, texts: list[Tensor], labels: Tensor, elapsed: float, model: nn.Module) -> skim.Verdict:
    """Plays a batch with `lab.play`. Gives the loss, each episode's return (B,), and the episodes.

    The rewards are the model's, times SCALE, and γ is 1. The loss is `skim.reinforce_loss` plus `lab.side_losses`. In
    training the baseline is `skim.leave_one_out`, over groups of `lab.GROUP`. Validation has no groups, and needs none.
    """
    # BEGIN SOLUTION
    episodes = lab.play(agent, texts)
    rewards = SCALE * step_rewards(model, describe(episodes, labels))
    baseline = skim.leave_one_out(rewards, 1.0, lab.GROUP) if agent.training else 0
    loss = skim.reinforce_loss(episodes.log_probs, rewards, 1.0, baseline)
    return loss + lab.side_losses(agent, episodes, labels, elapsed), rewards.sum(1), episodes
    # END SOLUTION


def train(seed: int) -> lab.Run:
    agent = lab.reader(seed)
    model = ask_and_learn(agent)
    curve = lab.fit(agent, partial(objective, model=model)).curve
    judged = 2 * len(lab.data()["train"])  # the episodes that the judge saw count too
    return lab.Run(agent, [(judged + played, accuracy, chunks) for played, accuracy, chunks in curve])


def show_reward(seed: int) -> None:
    rewards = ask_and_learn(lab.reader(seed))(torch.cat([torch.zeros(1, 3), torch.eye(3)]))[:, 0]
    print("The learned reward for a step:")
    for name, reward in zip(["read and go on", "reread and go on", "read, stop, right", "read, stop, wrong"], rewards):
        print(f"  {name:<19}{reward:+.2f}")


ALGORITHMS = {"learned reward": train}

if __name__ == "__main__":
    seed = lab.command_line().seed
    show_reward(seed)
    lab.show(ALGORITHMS, seed)
