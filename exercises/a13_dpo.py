"""Assignment 13. DPO: RLHF without the RL

Goal     Tune assignment 12's language model on a fixed set of ranked pairs, with one supervised loss.
Reading  Rafailov et al. (2023), "Direct Preference Optimization", sections 3, 4 and 6.1. Then support/rlhf/gpt.py.
Links    Rafailov et al.: https://arxiv.org/abs/2305.18290
Time     About 2.5 hours, after assignment 12. A run on the toy takes under half a minute, and `--dataset imdb`
         about 5 minutes.
Mark     Every check passes. On the toy `dpo` is 70% positive, at a KL of 1.5 nats or less.

The policy π goes on from an opening x, and writes a continuation y. The aim is that of assignment 12: to earn a reward
r without straying far from the reference π_ref, which is the model as it was before.

    J = E[r] − β·KL(π ‖ π_ref)

But here nobody gives the learner r. It gets pairs of continuations of one opening, each with a winner y_w and a loser
y_l. The Bradley-Terry model says how rewards would explain those verdicts, and so gives a loss for any guess at them.
In it σ is the sigmoid.

    p(y_w beats y_l) = σ(r(y_w) − r(y_l))          L_bt = − log σ(r(y_w) − r(y_l))

RLHF fits a reward model by L_bt, and then samples to find the policy that is best for it. But that policy is known:
π(y) = π_ref(y)·exp(r(y) / β) / Z(x), where Z(x) makes it sum to 1. Solve that for r, and any policy is seen to be the
best one for some reward, its implicit reward. Direct preference optimisation, DPO, fits that reward by L_bt:

    r̂(y) = β·(log π(y) − log π_ref(y))          L_dpo = − log σ(r̂(y_w) − r̂(y_l))

log π(y) is the sum of its tokens' log π. That counts END, and neither the prompt nor any padding. Verdicts say nothing
of r's scale, so this β can't be compared with assignment 12's.

Before training starts, the reference writes a group of continuations for each opening, and assignment 12's reward model
ranks them. It stands in for people. The table's `positive` comes from a judge that no training sees.

Departures from the paper
- The reference has no supervised stage, only the top block learns, and a continuation has 15 tokens at most.
- distilgpt2 keeps only 4,000 tokens, and writes as many texts as each system of assignment 12 does.

Questions
1. Solve π(y) = π_ref(y)·exp(r(y) / β) / Z(x) for r. Why may r̂ leave out Z(x)? Could a pair then have two openings?
2. Why does DPO need no sampling in training, when RLOO does? What does it never get to see, as a result?
3. What is L_dpo before the first update? Work out its gradient at any later point. Which pairs count most in it?
4. Our ranking is never in doubt: the higher score always wins. To what does L_dpo then drive r̂(y_w) − r̂(y_l), and what
   does that leave of β's leash? Treble the toy's `passes`, and see.
5. Run this and assignment 12 with `--dataset imdb` and one seed. Then `python -m skim_extras.plot RUN RUN --view kl
   --out kl.png` draws both. Which method earns most at a KL of 4? Why is that a fairer test than the tables' rows?
"""

import copy
import random
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from support import systems
from support.measures import continuations
from support.rlhf.gpt import GPT, PAD
from support.rlhf.tasks import Task
from torch import Tensor

import skim
from skim import progress_bar


class Plan(NamedTuple):
    prompts: int  # in a batch
    group: int  # continuations of each prompt
    batches: int  # that the reference writes, before the training
    passes: int  # over all of them
    rate: float
    beta: float


PLANS = {
    "toy": Plan(prompts=24, group=4, batches=50, passes=1, rate=3e-3, beta=2.0),
    "imdb": Plan(prompts=8, group=4, batches=80, passes=2, rate=5e-4, beta=0.2),
}


class Batch(NamedTuple):
    """B texts that the reference wrote, and N pairs among them."""

    tokens: Tensor  # (B, P + T) a prompt, a continuation, and then PAD
    start: int  # P
    reference_log_probs: Tensor  # (B,) log π_ref(y)
    winners: Tensor  # (N,) the row of each pair's y_w
    losers: Tensor  # (N,) and of its y_l
    states: Tensor = torch.empty(0)  # `model(states)` gives the logits


# ---- The loss ------------------------------------------------------------------------------------


def text_log_probs(logits: Tensor, tokens: Tensor, start: int) -> Tensor:
    """(B,) log π(y), where y is `tokens` (B, P + T) from place `start` on, without PAD. Assignment 12 did most of this.

    `logits` (B, P + T, V) are a language model's: those at a place are for the token that comes after it.
    """
    # BEGIN SOLUTION
    before_each = logits[:, start - 1 : -1]  # (B, T, V)
    losses = F.cross_entropy(before_each.mT, tokens[:, start:], ignore_index=PAD, reduction="none")
    return -losses.sum(1)
    # END SOLUTION


def bradley_terry_loss(winning: Tensor, losing: Tensor) -> Tensor:
    """L_bt, as a mean over N pairs, from their two rewards (N,). It must stay finite when those differ by hundreds."""
    # BEGIN SOLUTION
    return -F.logsigmoid(winning - losing).mean()
    # END SOLUTION


def implicit_rewards(log_probs: Tensor, reference_log_probs: Tensor, beta: float) -> Tensor:
    """(B,) r̂, from each continuation's log π and log π_ref. Unlike a reward in REINFORCE, it keeps its gradient."""
    # BEGIN SOLUTION
    return beta * (log_probs - reference_log_probs)
    # END SOLUTION


def dpo_loss(logits: Tensor, batch: Batch, beta: float) -> Tensor:
    """L_dpo, as a mean over the batch's pairs."""
    # BEGIN SOLUTION
    log_probs = text_log_probs(logits, batch.tokens, batch.start)
    rewards = implicit_rewards(log_probs, batch.reference_log_probs, beta)
    return bradley_terry_loss(rewards[batch.winners], rewards[batch.losers])
    # END SOLUTION


# ---- Training ------------------------------------------------------------------------------------


def ranked_pairs(scores: Tensor, group: int) -> tuple[Tensor, Tensor]:
    """The rows of the winners and of the losers, for every pair within a group. A tie is no pair."""
    prompt = torch.arange(len(scores)) // group
    same_prompt = prompt[:, None] == prompt
    beats = scores[:, None] > scores
    winners, losers = (same_prompt & beats).nonzero(as_tuple=True)
    return winners, losers


def preferences(task: Task, plan: Plan, seed: int) -> list[Batch]:
    """All the sampling that DPO needs, and all that it asks of the reward model."""
    in_order = systems.batches(task.openings["train"], plan.prompts, lambda opening: 0, seed)
    batches = []
    for _, openings in zip(progress_bar(range(plan.batches), "sampling"), in_order):
        prompts = task.vocabulary.encode(openings)
        tokens, states, log_probs = task.reference.write(prompts, plan.group)
        scores = torch.tensor(task.reward_model(task.vocabulary.decode(tokens)))
        winners, losers = ranked_pairs(scores, plan.group)
        if len(winners) > 0:
            batches.append(Batch(tokens, prompts.shape[1], log_probs.sum(1), winners, losers, states))
    if not batches:
        raise skim.SkimError("no group has two different scores, so there are no pairs: raise `group` or `batches`")
    return batches


def reshuffled(batches: list[Batch], seed: int) -> Iterator[Batch]:
    shuffler = random.Random(seed)
    while True:
        yield from shuffler.sample(batches, len(batches))


def train(task: Task, plan: Plan, seed: int, curve: systems.Curve | None = None) -> dict[str, GPT]:
    def loss(model: GPT, batch: Batch) -> Tensor:
        return dpo_loss(model(batch.states), batch, plan.beta)

    batches = preferences(task, plan, seed)
    model = copy.deepcopy(task.reference).only_the_top_learns()
    systems.fit("dpo", model, loss, reshuffled(batches, seed), plan.passes * len(batches), plan.rate, curve=curve)
    return dict(reference=task.reference, dpo=model)


def experiment(options: systems.Options) -> systems.Report:
    return continuations.compare(train, PLANS[options.dataset], options)


if __name__ == "__main__":
    systems.main(experiment, "imdb")
