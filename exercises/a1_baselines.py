"""Assignment 1. Baselines

Goal     Write REINFORCE and two baselines for it. Measure how much noise each takes out, and what that is worth.
Reading  The tutorial, and skim.py as far as `agent_objective`. The thesis's algorithm 3 and the start of 2.2.4.1.
         In Xiong's lecture, "Policy Gradient" and the loss L_rl of its summarisation model, which is self-critical.
Links    The thesis: https://research.sabanciuniv.edu/id/eprint/48877
         The lecture: https://web.stanford.edu/class/archive/cs/cs224n/cs224n.1184/lectures/lecture16-guest.pdf
Time     About 3.5 hours. A run takes about a minute; with --hard or --news, up to six minutes.
Mark     Every check passes. With either baseline the agent reaches 95% at no more than 2.4 chunks on the toy.

An episode's return G is the sum of its rewards (γ is 1). Its log-probability log p is the sum of its actions' log π.
From a batch of B episodes, REINFORCE estimates the gradient of the expected return as

    g = (1/B) · Σ (G − b) · ∇log p

The baseline b changes the noise of g and not its mean, so long as b doesn't depend on that episode's own actions.

    none            b = 0
    leave one out   b = the mean G of the other episodes on the same text. skim uses this.
    running mean    b = m, which starts at 0. After each batch, m ← decay·m + (1 − decay)·(the batch's mean G).
    self-critical   b = the G of one more episode on the same text, played by the likeliest actions.

You write the last two, `gradient_variance`, and the `policy_loss` and `objective` that put a baseline to work.
To measure the noise, hold the weights still and compute g on N batches. Its variance, summed over all the weights, is

    Var = Σ_n ‖g_n − ḡ‖² / (N − 1),   where ḡ is the mean of g_1 ... g_N

Questions
1. Copy the table of variances that this file prints. Which differences hold up under another --seed, and why? The
   harder toy's texts are of unequal difficulty (see support/comparisons/hard.py): which baselines gain from that?
2. Why must the running mean be read before the batch is added to it? Take decay = 0 and a batch of one episode.
3. What does each baseline cost in episodes? Under the self-critical one, which episodes get no gradient at all?
4. Run with --hard, and copy the table. Which curves differ by more than the seeds do? Does less variance always buy
   faster learning?
5. Run with --news, which trains on AG News with your objective and with skim's. Do they differ by more than the
   standard error? Does either beat `confidence`? Why might the choice of a baseline count for less here?
"""

from collections.abc import Callable, Iterable
from functools import partial

import lab
import torch
from support.comparisons import hard, news
from torch import Tensor

import skim

# A baseline is called as baseline(agent, texts, labels, returns), and gives one number for each episode: (B,).
# `texts` is a list of B tensors of tokens. `labels` (B,) are the true labels, and `returns` (B,) the episodes' G.
# All four take the same arguments so that they can be swapped, and each ignores those that it doesn't need.
Baseline = Callable[[skim.Agent, list[Tensor], Tensor, Tensor], Tensor]


def episode_returns(agent: skim.Agent, episodes: skim.Episodes, labels: Tensor) -> Tensor:  # (B,) each episode's G
    return skim.reward_r1(episodes, labels, agent.config.alpha).sum(1)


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
        batch_mean = returns.mean().item()
        self.mean = self.decay * self.mean + (1 - self.decay) * batch_mean
        return baseline
        # END SOLUTION


def self_critical(agent: skim.Agent, texts: list[Tensor], labels: Tensor, returns: Tensor) -> Tensor:
    """The return (B,) of one new episode on each of `texts`, played by the likeliest actions.

    See `skim.rollout` and its argument `choose`, and `episode_returns` above. Nothing learns from these episodes, so
    they need no gradient. Leave the agent's training mode as you found it.
    """
    # BEGIN SOLUTION
    with torch.no_grad():  # a baseline is a number to compare with, and nothing learns through it
        likeliest = skim.rollout(agent, texts, skim.most_likely)
    return episode_returns(agent, likeliest, labels)
    # END SOLUTION


def gradient_variance(losses: Iterable[Tensor], weights: list[Tensor]) -> float:
    """Var, as above, where g_n is the gradient of the nth loss with respect to all of `weights`.

    The weights have different shapes. `torch.autograd.grad(loss, weights)` gives a gradient for each.
    """
    # BEGIN SOLUTION
    gradients = []
    for loss in losses:
        parts = torch.autograd.grad(loss, weights)
        gradients.append(torch.cat([part.flatten() for part in parts]))
    return torch.stack(gradients).var(0).sum().item()
    # END SOLUTION


def policy_loss(agent: skim.Agent, texts: list[Tensor], labels: Tensor, baseline: Baseline) -> skim.Verdict:
    """Plays a batch with `lab.play`. Gives the loss, the returns (B,) and the episodes. The loss's gradient is −g.

    `episodes.log_probs` (B, T) has each action's log π, and 0 after an episode's end.
    """
    # BEGIN SOLUTION
    episodes = lab.play(agent, texts)
    returns = episode_returns(agent, episodes, labels)
    advantages = returns - baseline(agent, texts, labels, returns)  # (B,)
    log_p = episodes.log_probs.sum(1)  # (B,)
    return -(advantages * log_p).mean(), returns, episodes
    # END SOLUTION


def objective(
    agent: skim.Agent, texts: list[Tensor], labels: Tensor, elapsed: float, baseline: Baseline
) -> skim.Verdict:
    """As `policy_loss`, with `lab.side_losses` added to the loss.

    `elapsed` is the share of the time for exploring that has passed, from 0 to 1. The bonus for exploring fades by it.
    The objective is also called on validation texts, where `agent.training` is false. Those must not reach `baseline`,
    or a running mean would learn from them: use `no_baseline` there.
    """
    # BEGIN SOLUTION
    chosen = baseline if agent.training else no_baseline
    loss, returns, episodes = policy_loss(agent, texts, labels, chosen)
    loss = loss + lab.side_losses(agent, episodes, labels, elapsed)
    return loss, returns, episodes
    # END SOLUTION


def train(seed: int, baseline: Baseline, played: int = lab.GROUP) -> lab.Run:
    return lab.fit(lab.reader(seed), partial(objective, baseline=baseline), played=played)


def train_hard(seed: int, baseline: Baseline) -> hard.Run:
    return hard.fit(hard.reader(seed), partial(objective, baseline=baseline))


ALGORITHMS = {
    "running mean": lambda seed: train(seed, RunningMean()),
    "self-critical": lambda seed: train(seed, self_critical, played=2 * lab.GROUP),
}
HARD = {
    "no baseline": lambda seed: train_hard(seed, no_baseline),
    "running mean": lambda seed: train_hard(seed, RunningMean()),
    "self-critical": lambda seed: train_hard(seed, self_critical),
    "leave one out": lambda seed: train_hard(seed, leave_one_out),
}
NEWS = {"self-critical": lambda texts: dict(objective=partial(objective, baseline=self_critical))}


def variance(agent: skim.Agent, baseline: Baseline, examples: list[skim.Example]) -> float:
    """Of the gradient of the stop and next policies, over one epoch's batches. The agent doesn't learn."""
    agent.train()  # so that it samples its actions
    batches = list(skim.batches(examples, agent.config, lab.GROUP))
    for batch in batches[:20]:  # a running mean needs time to settle
        policy_loss(agent, *batch, baseline)
    weights: list[Tensor] = [*agent.stop_policy.parameters(), *agent.next_policy.parameters()]
    return gradient_variance((policy_loss(agent, *batch, baseline)[0] for batch in batches), weights)


def compare_variances(seed: int) -> None:
    names = ["none", "running mean", "self-critical", "leave one out"]
    print(f"{'Var of g':<28}" + "".join(f"{name:>15}" for name in names), flush=True)

    def print_row(title: str, agent: skim.Agent, examples: list[skim.Example]) -> None:
        baselines: list[Baseline] = [no_baseline, RunningMean(), self_critical, leave_one_out]
        variances = [variance(agent, baseline, examples) for baseline in baselines]
        print(f"{title:<28}" + "".join(f"{value:>15.6f}" for value in variances), flush=True)

    print_row("toy, before training", lab.reader(seed), lab.data()["train"])
    print_row("toy, after training", lab.reinforce(seed).agent, lab.data()["train"])
    print_row("harder toy, after training", train_hard(seed, leave_one_out).agent, hard.data()["test"])


if __name__ == "__main__":
    options = lab.command_line("hard", "news")
    if options.hard:
        hard.show(HARD, options.seed)
    elif options.news:
        news.show(NEWS, options.seed)
    else:
        compare_variances(options.seed)
        lab.show(ALGORITHMS, options.seed)
