"""Assignment 6. Proximal policy optimisation, with a curriculum

Goal     Make several updates from each batch of episodes, safely, and train on short texts before long ones.
Reading  The thesis's 2.2.4.2 with algorithm 5. In Xiong's lecture, the dialogue agents, which train by a curriculum.
Time     About 3 hours, after assignment 5. A run takes under half a minute.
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
"""

from collections.abc import Callable

import lab
import torch
import torch.nn.functional as F
from torch import Tensor

import skim

PASSES, PARTS, EPSILON = 2, 2, 0.2  # passes over each batch (algorithm 5's K), minibatches in a pass, and ε


def gae(rewards: Tensor, values: Tensor, mask: Tensor, gamma: float, lam: float) -> Tensor:
    """Paste yours from assignment 5, so that this file stands alone."""
    # BEGIN SOLUTION
    values = values * mask
    errors = rewards + gamma * F.pad(values[:, 1:], (0, 1)) - values
    return skim.discounted_returns(errors * mask, gamma * lam)
    # END SOLUTION


def retrace(path: Tensor) -> Callable[[Tensor, skim.Observation], Tensor]:
    """A `choose` for skim.rollout that repeats old episodes, given their `path` (B, T).

    It gets the policy and a skim.Observation, and gives the action (b,) of each episode that is still unfinished.
    """
    # BEGIN SOLUTION
    actions = F.pad(path, (0, 1), value=skim.STOP)  # the longest episode's stop has no column in `path`
    return lambda policy, seen: actions[seen.rows, seen.step]
    # END SOLUTION


def clipped_loss(log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, mask: Tensor, epsilon: float) -> Tensor:
    """From four tensors of (B, T). Only `log_probs` has a gradient."""
    # BEGIN SOLUTION
    ratios = (log_probs - old_log_probs).exp()
    gains = torch.minimum(ratios * advantages, ratios.clamp(1 - epsilon, 1 + epsilon) * advantages)
    return -(gains * mask).sum(1).mean()
    # END SOLUTION


def curriculum(texts: list[Tensor], progress: float, shortest: int, longest: int, chunk_size: int) -> list[Tensor]:
    """The texts, cut to the length that is due at `progress`, from 0 to 1 inclusive. Lengths are in chunks."""
    # BEGIN SOLUTION
    chunks = min(longest, shortest + int(progress * (longest - shortest + 1)))
    return [text[: chunks * chunk_size] for text in texts]
    # END SOLUTION


def train(seed: int, shortest: int = lab.SHORTEST) -> lab.Run:
    agent = lab.reader(seed)
    critic = skim.mlp(agent.state_width, 1)
    rates = lab.rates(agent) | {critic: 2e-3}  # halved below, since a batch now makes several updates
    optimizer = torch.optim.Adam([{"params": m.parameters(), "lr": lr / 2} for m, lr in rates.items()], fused=True)

    def learn(texts: list[Tensor], labels: Tensor, progress: float) -> None:
        texts = curriculum(texts, progress, shortest, lab.CHUNKS, agent.config.chunk_size)
        with torch.no_grad():  # π_old, the advantages and the critic's targets stay fixed through the passes
            old = skim.rollout(agent, texts)
            values = critic(old.states)[:, :, 0]
            advantages = gae(skim.reward_r1(old, labels, lab.ALPHA), values, old.mask, 1.0, 0.8)
        for rows in (part for _ in range(PASSES) for part in torch.randperm(len(texts)).chunk(PARTS)):
            new = skim.rollout(agent, [texts[i] for i in rows], retrace(old.path[rows]))
            steps = rows, slice(new.path.shape[1])  # these episodes may be shorter than the batch's longest
            actor_loss = clipped_loss(new.log_probs, old.log_probs[steps], advantages[steps], new.mask, EPSILON)
            errors = critic(new.states.detach())[:, :, 0] - (advantages + values)[steps]  # detached as in assignment 5
            critic_loss = errors[new.mask].square().mean()
            skim.update(optimizer, actor_loss + critic_loss + lab.side_losses(new, labels[rows], progress))

    return lab.loop(agent, learn, epochs=4, group=lab.GROUP)


ALGORITHMS = {"PPO": train}

if __name__ == "__main__":
    lab.show(ALGORITHMS, lab.seed_from_command_line())
