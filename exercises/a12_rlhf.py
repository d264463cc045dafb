"""Assignment 12. RLHF on a laptop

Goal     Tune a language model against a reward model, by RLOO and by GRPO, and see what it does with no leash.
Reading  Ziegler et al. (2019), "Fine-Tuning Language Models from Human Preferences"; Ahmadian et al. (2024), "Back to
         Basics", for RLOO; Shao et al. (2024), "DeepSeekMath", for GRPO. Then support/rlhf/gpt.py, and
         support/corpora/reviews.py.
Links    Ziegler et al.: https://arxiv.org/abs/1909.08593
         Ahmadian et al.: https://arxiv.org/abs/2402.14740
         Shao et al.: https://arxiv.org/abs/2402.03300
Time     About 4 hours, after assignment 6. A run on the toy takes under half a minute, and `--dataset imdb`
         about 12 minutes.
Mark     Every check passes. On the toy `rloo` is 75% positive and `grpo` 65%, each at a KL of 1.5 nats or less.

The policy π goes on from the first words of a review, x. An action is a token, and an episode is a continuation y. A
reward model gives the text a score r, which is high for praise. On IMDB the policy is distilgpt2, and the reward model
is a skim agent. But a reward model is right only about texts like those that it learned from, and a policy will find
the others. So π also pays for straying from the reference, π_ref, which is the model as it was before:

    J = E[r] − β·KL(π ‖ π_ref)          KL = E[Σ_t log π(y_t) − log π_ref(y_t)]

π(y_t) is short for π(y_t | x, y_1 ... y_(t−1)). The sums and |y| count END, and neither the prompt nor any padding.
Both algorithms sample a group of continuations for each prompt, and judge each against the rest of its group.

RLOO is skim's algorithm, REINFORCE with a leave-one-out baseline and γ = 1. The penalty is a part of the reward:

    R_t = −β·(log π(y_t) − log π_ref(y_t)),   and r on top at the last token
    L_rloo = − (G − the mean G of the group's others) · Σ_t log π(y_t),   where G = Σ_t R_t

GRPO divides by the group's spread, and has the penalty in the loss. It makes several updates on each batch, so it
clips the ratio to π_old, the policy that sampled the batch, as PPO does:

    A = (r − the group's mean r) / (the group's standard deviation + TINY)
    gain_t = min(ρ_t·A, clip(ρ_t, 1 − ε, 1 + ε)·A),   where ρ_t = π(y_t) / π_old(y_t)
    k_t = q_t − log q_t − 1,   where q_t = π_ref(y_t) / π(y_t)
    L_grpo = (1/|y|) · Σ_t (β·k_t − gain_t)

`no_kl` is RLOO with β = 0. The table's `positive` comes from a judge that no training sees.

Departures from the papers
- The human feedback is the reviewers' own ratings. Assignment 8 learns a reward from comparisons, as the papers do.
- There is no supervised stage, only the top block learns, and a continuation has 15 tokens at most.
- distilgpt2 keeps only 4,000 tokens: the reviews' commonest whole words and marks, less a few unfit for a classroom.

Questions
1. What does `no_kl` write, on the toy and on IMDB? Which columns give it away, and which would have fooled you?
2. J is highest for π(y) ∝ π_ref(y)·exp(r(y) / β). From the toy's `GO_ON` and `MOODS`, how often does that policy praise
   after "so", at β = 0.7? With no limit on the adjectives, below which β would there be no best policy?
3. Show that r − the group's mean is a fixed multiple of r − the others' mean. What does GRPO's division then change?
   Compare a group with the scores 0.1, 0.1, 0.9 and 0.9 with one that has 0.98, 0.98, 0.99 and 0.99.
4. Why not put β·(log π(y_t) − log π_ref(y_t)) straight into the loss? Work out its expected gradient at one place, and
   then that of k_t. How hard can k_t push back on a token that π has made far too likely?
5. Set GRPO's `passes` to 1. What are ρ_t and the clip then? Why can't the two βs be compared, and how would you compare
   the two algorithms fairly?
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from support import systems
from support.measures import continuations
from support.rlhf.gpt import GPT, PAD
from support.rlhf.tasks import Task
from torch import Tensor

import skim


class Plan(NamedTuple):
    prompts: int  # in a batch
    group: int  # continuations of each prompt. They are neighbours in the batch.
    batches: int  # that each system samples
    rate: float  # the learning rate, which the updates on one batch share between them
    rloo_beta: float
    grpo_beta: float  # weighed against an advantage, and not against a reward
    passes: int  # GRPO's updates on each batch
    clip: float = 0.2  # ε


PLANS = {
    "toy": Plan(prompts=24, group=4, batches=50, rate=4e-3, rloo_beta=0.7, grpo_beta=0.6, passes=2),
    "imdb": Plan(prompts=8, group=4, batches=80, rate=1e-3, rloo_beta=0.02, grpo_beta=0.2, passes=2),
}


class Batch(NamedTuple):
    """B texts that the policy wrote. Each is a prompt of P tokens, and then T places for the continuation."""

    tokens: Tensor  # (B, P + T) with PAD after a continuation's END
    start: int  # P
    group: int
    scores: Tensor  # (B,) r, from the reward model
    old_log_probs: Tensor  # (B, T) log π_old: of each token when it was sampled, and 0 at PAD
    reference_log_probs: Tensor  # (B, T) log π_ref, and 0 at PAD
    states: Tensor = torch.empty(0)  # `model(states)` gives the logits

    @property
    def mask(self) -> Tensor:  # (B, T) true at the tokens that the policy chose, END included
        return self.tokens[:, self.start :] != PAD


# ---- The policy's log-probabilities --------------------------------------------------------------


def continuation_log_probs(logits: Tensor, tokens: Tensor, start: int) -> Tensor:
    """(B, T) log π of each of `tokens` (B, P + T) from place `start` on, and 0 at PAD. `start` is P, and at least 1.

    `logits` (B, P + T, V) are a language model's: those at a place are for the token that comes after it.
    """
    # BEGIN SOLUTION
    chosen = tokens[:, start:]  # (B, T)
    policy = logits[:, start - 1 : -1].log_softmax(2)  # (B, T, V) from the place before each
    log_probs = policy.gather(2, chosen[:, :, None])[:, :, 0]
    return log_probs.masked_fill(chosen == PAD, 0)
    # END SOLUTION


# ---- RLOO ----------------------------------------------------------------------------------------


def penalised_rewards(log_probs: Tensor, batch: Batch, beta: float) -> Tensor:
    """(B, T) R_t. The policy's `log_probs` are 0 at PAD, as R_t must be. They carry a gradient, and R_t must not."""
    # BEGIN SOLUTION
    # Detached: to REINFORCE a reward is a number that came from outside.
    log_ratios = log_probs.detach() - batch.reference_log_probs
    lengths = batch.mask.sum(1, keepdim=True)
    last = torch.arange(log_probs.shape[1]) == lengths - 1  # (B, T) its END, unless it ran out of places
    return batch.scores[:, None] * last - beta * log_ratios
    # END SOLUTION


def rloo_loss(logits: Tensor, batch: Batch, beta: float) -> Tensor:
    """L_rloo, as a mean over the batch. It is skim's own algorithm: see `skim.reinforce_loss` and `leave_one_out`."""
    # BEGIN SOLUTION
    log_probs = continuation_log_probs(logits, batch.tokens, batch.start)
    rewards = penalised_rewards(log_probs, batch, beta)
    baseline = skim.leave_one_out(rewards, 1.0, batch.group)
    return skim.reinforce_loss(log_probs, rewards, 1.0, baseline)
    # END SOLUTION


# ---- GRPO ----------------------------------------------------------------------------------------

TINY = 1e-4  # added to a standard deviation, which is 0 in a group whose scores are all alike


def group_advantages(scores: Tensor, group: int) -> Tensor:
    """(B,) A. The standard deviation is that of `Tensor.std`, whose variance divides by `group` − 1."""
    # BEGIN SOLUTION
    by_prompt = scores.view(-1, group)
    centred = by_prompt - by_prompt.mean(1, keepdim=True)
    spread = by_prompt.std(1, keepdim=True)
    return (centred / (spread + TINY)).flatten()
    # END SOLUTION


def clipped_gains(log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """(B, T) gain_t, at every place. All the tokens of a continuation share its one advantage, from (B,)."""
    # BEGIN SOLUTION
    ratios = (log_probs - old_log_probs).exp()
    clipped = ratios.clamp(1 - clip, 1 + clip)
    return torch.minimum(ratios * advantages[:, None], clipped * advantages[:, None])
    # END SOLUTION


def kl_estimates(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """(B, T) k_t, at every place. It is a part of the loss and no reward, so it keeps its gradient."""
    # BEGIN SOLUTION
    log_q = reference_log_probs - log_probs
    return log_q.exp() - log_q - 1
    # END SOLUTION


def grpo_loss(logits: Tensor, batch: Batch, beta: float, clip: float) -> Tensor:
    """L_grpo, as a mean over the batch."""
    # BEGIN SOLUTION
    log_probs = continuation_log_probs(logits, batch.tokens, batch.start)
    advantages = group_advantages(batch.scores, batch.group)
    gains = clipped_gains(log_probs, batch.old_log_probs, advantages, clip)
    penalties = kl_estimates(log_probs, batch.reference_log_probs)
    losses = (beta * penalties - gains) * batch.mask  # (B, T)
    return (losses.sum(1) / batch.mask.sum(1)).mean()
    # END SOLUTION


# ---- Training ------------------------------------------------------------------------------------


@torch.no_grad()  # nothing in a batch has a gradient: a loss gets that from fresh logits
def play(model: GPT, task: Task, openings: list[str], group: int) -> Batch:
    """The model goes on from each opening `group` times. The reward model and the reference then read the texts."""
    prompts = task.vocabulary.encode(openings)
    start = prompts.shape[1]
    tokens, states, old_log_probs = model.write(prompts, group)
    scores = torch.tensor(task.reward_model(task.vocabulary.decode(tokens)))
    reference_log_probs = continuation_log_probs(task.reference(states), tokens, start)
    return Batch(tokens, start, group, scores, old_log_probs, reference_log_probs, states)


def batches(model: GPT, task: Task, plan: Plan, passes: int, seed: int) -> Iterator[Batch]:
    """Each is sampled only when it is needed, by the model as it then is, and is given `passes` times."""
    for openings in systems.batches(task.openings["train"], plan.prompts, lambda opening: 0, seed):
        yield from passes * [play(model, task, openings, plan.group)]


def train(task: Task, plan: Plan, seed: int, curve: systems.Curve | None = None) -> dict[str, GPT]:
    """Three copies of the reference. Each samples as many texts, from the same openings, and has its own loss."""

    def tuned(stage: str, loss: Callable[[Tensor, Batch], Tensor], passes: int = 1) -> GPT:
        model = copy.deepcopy(task.reference).only_the_top_learns()
        played = batches(model, task, plan, passes, seed)
        updates = plan.batches * passes
        rate = plan.rate / passes
        systems.fit(stage, model, lambda own, batch: loss(own(batch.states), batch), played, updates, rate, curve=curve)
        return model

    return dict(
        reference=task.reference,
        no_kl=tuned("no_kl", partial(rloo_loss, beta=0.0)),
        rloo=tuned("rloo", partial(rloo_loss, beta=plan.rloo_beta)),
        grpo=tuned("grpo", partial(grpo_loss, beta=plan.grpo_beta, clip=plan.clip), plan.passes),
    )


def experiment(options: systems.Options) -> systems.Report:
    return continuations.compare(train, PLANS[options.dataset], options)


if __name__ == "__main__":
    systems.main(experiment, "imdb")
