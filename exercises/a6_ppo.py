"""Assignment 6. Proximal policy optimisation, with a curriculum

Goal     Make several updates from each batch of episodes, safely, and train on short texts before long ones.
         Each time through the batch is called a pass.
Reading  The tutorial's section 7, and the thesis's 2.2.4.2 with algorithm 5.
         In Xiong's lecture, the dialogue agents, which train by a curriculum.
Links    The thesis: https://research.sabanciuniv.edu/id/eprint/48877
         The lecture: https://web.stanford.edu/class/archive/cs/cs224n/cs224n.1184/lectures/lecture16-guest.pdf
         Schulman et al. (2017), for more on PPO: https://arxiv.org/abs/1707.06347
Time     About 4.5 hours, after assignment 5. A run takes under half a minute; with --hard, up to six minutes.
Mark     Every check passes, and the agent reaches 95% at no more than 2.4 chunks on the toy.

After one update the episodes come from a policy that is no longer ours. PPO weighs each action by how much likelier it
has become, and stops rewarding a change once it is large:

    r_t = π(a_t | s_t) / π_old(a_t | s_t)
    loss = − the mean over episodes of Σ_t min(r_t·A_t, clip(r_t, 1 − ε, 1 + ε)·A_t)       (2.13)

Equation 2.13 takes a mean over steps. We sum over each episode, to keep the scale of the other assignments' losses.
A_t is assignment 5's. The state comes from a memory that is learning too, so old states can't be reused: to get the new
π(a_t | s_t), the agent has to read the same chunks again.

The curriculum cuts each training text to its first few chunks. Each length from `shortest` to `longest` gets an equal
share of training, in rising order. Validation and test texts are never cut.

Questions
1. For A_t > 0 and for A_t < 0, sketch the term inside the sum against r_t. Where is its gradient 0, and why the min?
2. Show that the first update on a batch has the gradient of assignment 5's actor.
3. Compare `train(seed)` with `train(seed, shortest=lab.CHUNKS)` on three seeds. Does the curriculum help here? What
   would go wrong with `shortest=2`?
4. Run with --hard (see support/comparisons/hard.py), and copy the table. What share of the episodes do four passes
   save? Does a larger learning rate do as much? What do the passes cost, and when is that a good trade?
5. What do the curves show of four passes without clipping? Explain it by your sketch in question 1.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import lab
import torch
import torch.nn.functional as F
from support.comparisons import hard
from torch import Tensor, nn

import skim

PASSES = 2  # over each batch: algorithm 5's K
PARTS = 2  # minibatches in a pass
EPSILON = 0.2
LAMBDA = 0.8


def gae(rewards: Tensor, values: Tensor, mask: Tensor, gamma: float, lam: float) -> Tensor:
    """Paste yours from assignment 5, so that this file stands alone."""
    # BEGIN SOLUTION
    values = values * mask
    next_values = F.pad(values[:, 1:], (0, 1))
    errors = rewards + gamma * next_values - values  # δ
    return skim.discounted_returns(errors, gamma * lam)
    # END SOLUTION


def retrace(path: Tensor) -> Callable[[Tensor, skim.Observation], Tensor]:
    """A `choose` for skim.rollout that repeats old episodes, given their `path` (B, T).

    It gets the policy and a skim.Observation, and gives the action (b,) of each episode that is still unfinished.
    The observation's `rows` says which episodes those are, and its `step` how many chunks they have read: 0 at the
    opening move. An episode that fills its row of `path` must be told to stop too.
    """
    # BEGIN SOLUTION
    actions = F.pad(path, (0, 1), value=skim.STOP)  # the longest episode's stop has no column in `path`
    return lambda policy, seen: actions[seen.rows, seen.step]
    # END SOLUTION


def clipped_loss(log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, mask: Tensor, epsilon: float) -> Tensor:
    """From four tensors of (B, T). Only `log_probs` has a gradient. All are rubbish where `mask` is false."""
    # BEGIN SOLUTION
    ratios = (log_probs - old_log_probs).exp()
    clipped = ratios.clamp(1 - epsilon, 1 + epsilon)
    gains = torch.minimum(ratios * advantages, clipped * advantages)
    return -(gains * mask).sum(1).mean()
    # END SOLUTION


def curriculum(texts: list[Tensor], elapsed: float, shortest: int, longest: int, chunk_size: int) -> list[Tensor]:
    """The texts, cut to the length that is due at `elapsed`, from 0 to 1 inclusive. Lengths are in chunks."""
    # BEGIN SOLUTION
    stages = longest - shortest + 1
    chunks = min(longest, shortest + int(elapsed * stages))
    return [text[: chunks * chunk_size] for text in texts]
    # END SOLUTION


class Batch(NamedTuple):
    """B episodes, and all that stays fixed through the passes over them. None of it has a gradient."""

    texts: list[Tensor]
    labels: Tensor  # (B,)
    path: Tensor  # (B, T)
    log_probs: Tensor  # (B, T) log π_old
    advantages: Tensor  # (B, T)
    targets: Tensor  # (B, T) the critic's y_t, as in assignment 5


def collect(agent: skim.Agent, critic: nn.Module, texts: list[Tensor], labels: Tensor) -> Batch:
    """Samples an episode on each text. The rewards are `skim.reward_r1`'s at the price `agent.config.alpha`.

    The critic is as in assignment 5, with γ = 1 and λ = LAMBDA.
    """
    # BEGIN SOLUTION
    with torch.no_grad():  # π_old, the advantages and the critic's targets are numbers to aim at
        old = skim.rollout(agent, texts)
        rewards = skim.reward_r1(old, labels, agent.config.alpha)
        values = critic(old.states)[:, :, 0]
        advantages = gae(rewards, values, old.mask, 1.0, LAMBDA)
    return Batch(texts, labels, old.path, old.log_probs, advantages, targets=advantages + values)
    # END SOLUTION


def objective(
    agent: skim.Agent, critic: nn.Module, batch: Batch, rows: Tensor, elapsed: float, epsilon: float
) -> Tensor:
    """The loss on the episodes that `rows` (n,) numbers: the clipped loss, the critic's, and `lab.side_losses`.

    Retrace them, and use what the agent makes of them now. They may all be shorter than the batch's longest. The
    critic's loss is the mean, over the steps that happened, of (V(s_t) − y_t)², and must not change the memory.
    """
    # BEGIN SOLUTION
    texts = [batch.texts[row] for row in rows]
    new = skim.rollout(agent, texts, retrace(batch.path[rows]))
    steps = rows, slice(new.path.shape[1])
    actor_loss = clipped_loss(new.log_probs, batch.log_probs[steps], batch.advantages[steps], new.mask, epsilon)
    values = critic(new.states.detach())[:, :, 0]  # detached as in assignment 5
    errors = values - batch.targets[steps]
    critic_loss = errors[new.mask].square().mean()
    return actor_loss + critic_loss + lab.side_losses(agent, new, batch.labels[rows], elapsed)
    # END SOLUTION


def learner(agent: skim.Agent, passes: int, parts: int, epsilon: float, speed: float) -> lab.Learn:
    """PPO, with a new critic. `speed` multiplies the usual learning rates."""
    critic = skim.mlp(agent.state_width, 1)
    optimizer = lab.adam(lab.rates(agent, critic), speed)

    def learn(texts: list[Tensor], labels: Tensor, elapsed: float) -> None:
        batch = collect(agent, critic, texts, labels)
        for _ in range(passes):
            for rows in torch.randperm(len(texts)).chunk(parts):
                skim.update(optimizer, objective(agent, critic, batch, rows, elapsed, epsilon))

    return learn


def train(seed: int, shortest: int = lab.SHORTEST) -> lab.Run:
    agent = lab.reader(seed)
    learn = learner(agent, PASSES, PARTS, EPSILON, speed=0.5)

    def learn_in_stages(texts: list[Tensor], labels: Tensor, elapsed: float) -> None:
        cut = curriculum(texts, elapsed, shortest, lab.CHUNKS, agent.config.chunk_size)
        learn(cut, labels, elapsed)

    return lab.loop(agent, learn_in_stages, epochs=4, group=lab.GROUP)


def train_hard(seed: int, passes: int, epsilon: float, speed: float) -> hard.Run:
    """With few episodes to learn from, and no curriculum. A critic needs only one episode on each text."""
    agent = hard.reader(seed)
    learn = learner(agent, passes, parts=1, epsilon=epsilon, speed=speed)
    return hard.loop(agent, learn, batches=200, texts=64, group=1)


ALGORITHMS = {"PPO": train}
HARD = {
    "one pass (A2C)": lambda seed: train_hard(seed, passes=1, epsilon=EPSILON, speed=hard.SPEED),
    "one pass, double rate": lambda seed: train_hard(seed, passes=1, epsilon=EPSILON, speed=2 * hard.SPEED),
    "four passes (PPO)": lambda seed: train_hard(seed, passes=4, epsilon=EPSILON, speed=hard.SPEED),
    "four passes, no clip": lambda seed: train_hard(seed, passes=4, epsilon=math.inf, speed=hard.SPEED),
}

if __name__ == "__main__":
    options = lab.command_line("hard")
    if options.hard:
        hard.show(HARD, options.seed)
    else:
        lab.show(ALGORITHMS, options.seed)
