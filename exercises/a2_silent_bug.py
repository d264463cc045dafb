"""Assignment 2. The silent bug

Goal     The training below runs without an error and learns the wrong thing. Find out why from its curves, and mend it.
Reading  The thesis's 4.4. `Episodes` and `reward_r1` in skim.py.
Links    The thesis: https://research.sabanciuniv.edu/id/eprint/48877
Time     About 1.5 hours. A run takes under half a minute.
Mark     Every check passes, and the agent reaches 95% at no more than 2.4 chunks on the toy. The mend is one line.

The method is REINFORCE, with each episode's return standardised by the other episodes on its text. For episode i:

    G_i = Σ_t R1_t
    A_i = (G_i − the others' mean G) / (the others' standard deviation of G + 0.5)
    loss = − the mean over episodes of A_i · Σ_t log π(a_t | s_t)

As in assignment 1, neither the mean nor the spread may count episode i, since its actions are what they judge.
The 0.5 keeps a group whose returns hardly differ from having its noise blown up.

Run this file before you read its code, and write down what the curves tell you. A wrong gradient seldom crashes. But
an agent does get good at whatever it is paid for, so ask what payment would make this behaviour the best.

Questions
1. What do the curves show? Name two causes that would fit them, and an experiment that tells the two apart.
2. Write down what the faulty code maximises. By that measure, what are these worth: the best policy, and an agent
   that reads 8 chunks? Give both a cross-entropy of 0.05 at the stop.
3. Write a test of a few lines, with no training in it, that would have caught the bug.
"""

import lab
import torch
from torch import Tensor

import skim

# The bug is somewhere between here and `train`.


def over_steps(values: Tensor, mask: Tensor) -> Tensor:
    """From a number for each step (B, T) to one for each episode (B,), leaving out the steps after its end."""
    return (values * mask).sum(1)  # HANDOUT: return (values * mask).sum(1) / mask.sum(1)


def others_of(scores: Tensor, group: int) -> Tensor:
    """For each episode, the scores of the others on its text: from (B,) to (B, group − 1)."""
    grouped = scores.view(-1, group)
    turns = [grouped.roll(shift, dims=1).flatten() for shift in range(1, group)]
    return torch.stack(turns, 1)


def standardise(scores: Tensor, group: int) -> Tensor:
    others = others_of(scores, group)
    return (scores - others.mean(1)) / (others.std(1) + 0.5)


def policy_loss(log_probs: Tensor, rewards: Tensor, mask: Tensor, group: int) -> tuple[Tensor, Tensor]:
    """The loss and the returns (B,), from three tensors of (B, T)."""
    returns = over_steps(rewards, mask)
    advantages = standardise(returns, group)[:, None]
    return -(advantages * log_probs * mask).sum(1).mean(), returns


def objective(agent: skim.Agent, texts: list[Tensor], labels: Tensor, elapsed: float) -> skim.Verdict:
    episodes = lab.play(agent, texts)
    rewards = skim.reward_r1(episodes, labels, agent.config.alpha)
    loss, returns = policy_loss(episodes.log_probs, rewards, episodes.mask, lab.GROUP)
    return loss + lab.side_losses(agent, episodes, labels, elapsed), returns, episodes


def train(seed: int) -> lab.Run:
    return lab.fit(lab.reader(seed), objective)


ALGORITHMS = {"standardised returns": train}

if __name__ == "__main__":
    lab.show(ALGORITHMS, lab.command_line().seed)
