"""Assignment 1. Baselines

Goal     Write two baselines for REINFORCE, and measure how much noise each takes out of its gradient.
Reading  skim.py as far as `agent_objective`. The thesis's algorithm 3 and the start of 2.2.4.1. In Xiong's lecture,
         "Policy Gradient" and the loss L_rl of the summariser, which is self-critical.
Time     About 2 hours. A run takes about a minute.
Mark     Every check passes. With either baseline the agent reaches 95% at no more than 2.4 chunks on the toy.

An episode's return G is the sum of its rewards (γ is 1). Its log-probability log p is the sum of its actions' log π.
From a batch of B episodes, REINFORCE estimates the gradient of the expected return as

    g = (1/B) · Σ (G − b) · ∇log p

The baseline b changes the noise of g and not its mean, so long as b doesn't depend on that episode's own actions.

    none            b = 0
    leave one out   b = the mean G of the other episodes on the same text. skim uses this.
    running mean    b = m, which starts at 0. After each batch, m ← decay·m + (1 − decay)·(the batch's mean G).
    self-critical   b = the G of one more episode on the same text, played by the likeliest actions.

You write the last two, and `gradient_variance`.
To measure the noise, hold the weights still and compute g on N batches. Its variance, summed over all the weights, is

    Var = Σ_n ‖g_n − ḡ‖² / (N − 1),   where ḡ is the mean of g_1 ... g_N

Questions
1. Copy the table of variances that this file prints. Which differences hold up under another --seed, and why?
2. Why must the running mean be read before the batch is added to it? Take decay = 0 and a batch of one episode.
3. What does each baseline cost in episodes? Under the self-critical one, which episodes get no gradient at all?
"""

from collections.abc import Callable, Iterable

import lab
import torch
from torch import Tensor

import skim

# A baseline is called as baseline(agent, texts, labels, returns), and gives one number for each episode: (B,).
# `texts` is a list of B tensors of tokens. `labels` (B,) are the true labels, and `returns` (B,) the episodes' G.
# All four take the same arguments so that they can be swapped, and each ignores those that it doesn't need.
Baseline = Callable[[skim.Agent, list[Tensor], Tensor, Tensor], Tensor]


def episode_returns(episodes: skim.Episodes, labels: Tensor) -> Tensor:  # (B,) each episode's G
    return skim.reward_r1(episodes, labels, lab.ALPHA).sum(1)


def no_baseline(agent: skim.Agent, texts: list[Tensor], labels: Tensor, returns: Tensor) -> Tensor:
    return torch.zeros_like(returns)


def leave_one_out(agent: skim.Agent, texts: list[Tensor], labels: Tensor, returns: Tensor) -> Tensor:
    return skim.leave_one_out(returns[:, None], 1.0, lab.GROUP)[:, 0]


class RunningMean:
    def __init__(self, decay: float = 0.8) -> None:
        self.decay, self.mean = decay, 0.0

    def __call__(self, agent: skim.Agent, texts: list[Tensor], labels: Tensor, returns: Tensor) -> Tensor:
        """Gives a tensor (B,) filled with m as it was before this batch. Also updates m, which is `self.mean`."""
        # BEGIN SOLUTION
        baseline = torch.full_like(returns, self.mean)
        self.mean = self.decay * self.mean + (1 - self.decay) * returns.mean().item()
        return baseline
        # END SOLUTION


def self_critical(agent: skim.Agent, texts: list[Tensor], labels: Tensor, returns: Tensor) -> Tensor:
    """The return (B,) of one new episode on each of `texts`, played by the likeliest actions.

    See `skim.rollout` and its argument `choose`, and `episode_returns` above. Nothing learns from these episodes, so
    they need no gradient. Leave the agent's training mode as you found it.
    """
    # BEGIN SOLUTION
    with torch.no_grad():  # a baseline is a number to compare with, and nothing learns through it
        return episode_returns(skim.rollout(agent, texts, skim.most_likely), labels)
    # END SOLUTION


def gradient_variance(losses: Iterable[Tensor], weights: list[Tensor]) -> float:
    """Var, as above, where g_n is the gradient of the nth loss with respect to all of `weights`.

    The weights have different shapes. `torch.autograd.grad(loss, weights)` gives a gradient for each.
    """
    # BEGIN SOLUTION
    gradients = [torch.cat([g.flatten() for g in torch.autograd.grad(loss, weights)]) for loss in losses]
    return torch.stack(gradients).var(0).sum().item()
    # END SOLUTION


def policy_loss(agent: skim.Agent, texts: list[Tensor], labels: Tensor, baseline: Baseline) -> skim.Verdict:
    """Plays a batch. The loss's gradient is −g."""
    episodes = lab.play(agent, texts)
    returns = episode_returns(episodes, labels)
    advantages = returns - baseline(agent, texts, labels, returns)  # (B,)
    return -(advantages * episodes.log_probs.sum(1)).mean(), returns, episodes


def train(seed: int, baseline: Baseline, played: int = lab.GROUP) -> lab.Run:
    def objective(agent: skim.Agent, texts: list[Tensor], labels: Tensor, progress: float) -> skim.Verdict:
        loss, returns, episodes = policy_loss(agent, texts, labels, baseline if agent.training else no_baseline)
        return loss + lab.side_losses(episodes, labels, progress), returns, episodes

    return lab.fit(lab.reader(seed), objective, played=played)


ALGORITHMS = {
    "running mean": lambda seed: train(seed, RunningMean()),
    "self-critical": lambda seed: train(seed, self_critical, played=2 * lab.GROUP),
}


def variance(agent: skim.Agent, baseline: Baseline) -> float:
    """Of the gradient of the stop and next policies, over one epoch's batches. The agent doesn't learn."""
    agent.train()  # so that it samples its actions
    batches = list(skim.batches(lab.data()["train"], agent.config, lab.GROUP))
    for batch in batches[:20]:  # a running mean needs time to settle
        policy_loss(agent, *batch, baseline)
    weights: list[Tensor] = [*agent.stop_policy.parameters(), *agent.next_policy.parameters()]
    return gradient_variance((policy_loss(agent, *batch, baseline)[0] for batch in batches), weights)


def compare_variances(seed: int) -> None:
    names = ["none", "running mean", "self-critical", "leave one out"]
    print(f"{'Var of g':<16}" + "".join(f"{name:>15}" for name in names), flush=True)
    for stage in "before training", "after training":
        agent = lab.reader(seed) if stage == "before training" else lab.reinforce(seed).agent
        baselines: list[Baseline] = [no_baseline, RunningMean(), self_critical, leave_one_out]
        print(f"{stage:<16}" + "".join(f"{variance(agent, baseline):>15.4f}" for baseline in baselines), flush=True)


if __name__ == "__main__":
    seed = lab.seed_from_command_line()
    compare_variances(seed)
    lab.show(ALGORITHMS, seed)
