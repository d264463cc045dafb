"""Assignment 5. Advantage actor-critic, with generalised advantage estimation

Goal     Learn a baseline: a critic V that says what a state is worth, so that each step is judged by itself.
Reading  The tutorial's section 7. The thesis's 2.2.4.1 with algorithm 4, and equation 2.14.
Links    The thesis: https://research.sabanciuniv.edu/id/eprint/48877
         Schulman et al. (2015), for more on the advantages: https://arxiv.org/abs/1506.02438
Time     About 3 hours. A run takes under half a minute; with --hard, up to three minutes.
Mark     Every check passes, and the agent reaches 95% at no more than 2.4 chunks on the toy.

    δ_t = R_t + γ·V(s_(t+1)) − V(s_t),   where V is 0 after an episode's end
    A_t = δ_t + γλ·δ_(t+1) + (γλ)²·δ_(t+2) + ...                                         (2.14)
    actor's loss  = − the mean over episodes of Σ_t A_t · log π(a_t | s_t)
    critic's loss = the mean, over all the steps that happened, of (V(s_t) − y_t)²,   where y_t = A_t + V(s_t)

A_t and y_t are numbers to aim at: no gradient passes through either. After an episode's end its rewards, advantages
and log-probabilities are 0, but the critic's values are rubbish.

The thesis's algorithm 4 weights log π by an action's value, which is the mean return after it, and subtracts nothing.
So it has no advantage in it. Its critic also discounts by γ^t where γ is meant. Follow the equations above.

Questions
1. What does A_t come to at λ = 0, and at λ = 1? Which of the two is biased when the critic is wrong?
2. The critic sees the agent's state, and never the label. Would showing it the label bias the gradient at λ = 1?
3. What can a critic do that leave-one-out can't, and what does it cost?
4. Run with --hard (see support/comparisons/hard.py), and draw the curves of both tables. With a critic that learns,
   which λs differ by more than the seeds do? With one that never learns, how many chunks does each λ read, and why
   does even λ = 1 fall short? Explain both by question 1. To try other λs, add for example `--lam 0.5 0.95`.
"""

from functools import partial

import lab
import torch.nn.functional as F
from support import console
from support.comparisons import hard
from torch import Tensor, nn

import skim

LAMBDA = 0.8


def gae(rewards: Tensor, values: Tensor, mask: Tensor, gamma: float, lam: float) -> Tensor:
    """A_t (B, T), from three tensors of that shape. It is 0 where `mask` is false, and `values` there are rubbish."""
    # BEGIN SOLUTION
    values = values * mask
    next_values = F.pad(values[:, 1:], (0, 1))
    errors = rewards + gamma * next_values - values  # δ
    return skim.discounted_returns(errors, gamma * lam)
    # END SOLUTION


def actor_critic_losses(log_probs: Tensor, values: Tensor, advantages: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The actor's loss and the critic's, from four tensors of (B, T). `advantages` may arrive with a gradient."""
    # BEGIN SOLUTION
    # Detached, or the actor would train the critic to flatter it, and the critic would move its own target.
    weights = advantages.detach()
    targets = (advantages + values).detach()
    actor_loss = -(weights * log_probs).sum(1).mean()
    critic_loss = F.mse_loss(values[mask], targets[mask])
    return actor_loss, critic_loss
    # END SOLUTION


def objective(
    agent: skim.Agent, texts: list[Tensor], labels: Tensor, elapsed: float, critic: nn.Module, lam: float
) -> skim.Verdict:
    """Plays a batch with `lab.play`. Gives the loss, each episode's return (B,), and the episodes.

    The rewards are `skim.reward_r1`'s at the price `agent.config.alpha`, and γ is 1. The loss is the actor's, plus the
    critic's, plus `lab.side_losses`. `critic` takes `episodes.states` (B, T, S) to (B, T, 1). It only watches: its loss
    must not change the memory that made those states.
    """
    # BEGIN SOLUTION
    episodes = lab.play(agent, texts)
    rewards = skim.reward_r1(episodes, labels, agent.config.alpha)
    values = critic(episodes.states.detach())[:, :, 0]  # detached: the critic watches, and doesn't bend the memory
    advantages = gae(rewards, values, episodes.mask, 1.0, lam)
    actor_loss, critic_loss = actor_critic_losses(episodes.log_probs, values, advantages, episodes.mask)
    loss = actor_loss + critic_loss + lab.side_losses(agent, episodes, labels, elapsed)
    return loss, rewards.sum(1), episodes
    # END SOLUTION


def train(seed: int, lam: float = LAMBDA) -> lab.Run:
    agent = lab.reader(seed)
    critic = skim.mlp(agent.state_width, 1)
    return lab.fit(agent, partial(objective, critic=critic, lam=lam), critic)


def train_hard(seed: int, lam: float, critic_learns: bool) -> hard.Run:
    """With few episodes to learn from. A critic needs only one on each text."""
    agent = hard.reader(seed)
    critic = skim.mlp(agent.state_width, 1).requires_grad_(critic_learns)
    return hard.fit(agent, partial(objective, critic=critic, lam=lam), critic, batches=200, texts=64, group=1)


ALGORITHMS = {"A2C": train}

if __name__ == "__main__":
    fraction = console.limited(float, lambda lam: 0 <= lam <= 1, "from 0 to 1")
    meaning = f"one lambda or several, from 0 to 1 (default: {LAMBDA}, and with --hard also 0 and 1)"
    options = lab.command_line("hard", lam=dict(type=fraction, nargs="+", help=meaning))
    lams = options.lam or ([0, LAMBDA, 1] if options.hard else [LAMBDA])
    if options.hard:
        for title, learns in ("A critic that learns", True), ("A critic that never learns", False):
            print(f"\n{title}")
            methods = {f"lam {lam:g}": partial(train_hard, lam=lam, critic_learns=learns) for lam in lams}
            hard.show(methods, options.seed)
    else:
        lab.show({f"A2C, lam {lam:g}": partial(train, lam=lam) for lam in lams}, options.seed)
